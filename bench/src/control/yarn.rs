//! YARN, whose daemons and application master are in `bench/peers/yarn`.

use std::fs;

use anyhow::Result;
use squall_tests::wait_until;

use super::meter::{Stopwatch, pause};
use super::ours::SLEEP;
use super::{RollCall, Stage};
use crate::peers::jvm::{Jvm, Link, Tuning};
use crate::peers::{Peer, Rivals};
use crate::report::{Sample, median};

pub const YARN: &str = "YARN";
/// Enough to have the daemons compile the path of a container.
const WARM_UP_TASKS: u64 = 100;

struct Yarn {
    jvm: Jvm,
    client: Link,
    roll_call: RollCall,
}

/// A run is the median of `repeats` applications, each of so many tasks.
pub fn rivals(stage: &Stage, tasks: usize, repeats: usize) -> Result<Rivals<'static>> {
    let mut rivals = Rivals::default();
    if stage.bench.wants(Peer::Yarn) {
        let yarn = Yarn::start(stage)?;
        yarn.start_tasks(stage.bench.shrunk(WARM_UP_TASKS) as usize)?;
        rivals.add(YARN, move || {
            let samples = (0..repeats).map(|_| yarn.start_tasks(tasks));
            let samples = samples.collect::<Result<Vec<_>>>()?;
            let value = median(samples.iter().map(|it| it.value)).expect("there are repeats");
            Ok(vec![Sample { value, ..samples[0] }])
        });
    }
    Ok(rivals)
}

impl Yarn {
    fn start(stage: &Stage) -> Result<Self> {
        let options =
            format!("{} --add-opens=java.base/java.lang=ALL-UNNAMED", Tuning::StartUp.options());
        let (jvm, client) = Jvm::start(stage.bench, Peer::Yarn, &options, None)?;
        let roll_call = RollCall::open(jvm.home())?;
        fs::write(jvm.home().join("task"), roll_call.script("job", "TASK_INDEX", SLEEP))?;
        jvm.awake(&[], || client.ask("rehearse"))?;
        Ok(Self { jvm, client, roll_call })
    }

    /// The milliseconds from the client's call until every task has run. It then ends them.
    fn start_tasks(&self, tasks: usize) -> Result<Sample> {
        let script = self.jvm.home().join("task");
        self.jvm.awake(&[], || {
            pause(150);
            let stopwatch = Stopwatch::start()?;
            self.client.send(&format!("submit\t{tasks}\t{}", script.display()))?;
            self.roll_call.expect("job", 0..tasks)?;
            let sample = stopwatch.sample(stopwatch.seconds() * 1e3, &[self.client.pid]);
            self.client.receive()?;
            self.client.ask("kill")?;
            wait_until("YARN's containers to end", || self.jvm.processes().len() == 1);
            // It has yet to delete their folders.
            pause(300 + 5 * tasks as u64);
            sample
        })
    }
}
