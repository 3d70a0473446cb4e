//! Word count's shape, with a last bolt that stops for a while once the job is at full speed.

use std::time::Duration;

use squall::connectors::Split;
use squall::prelude::*;

const STALL_AT: u64 = 10_000_000;

#[derive(Default)]
struct Stalling(u64);

impl Bolt for Stalling {
    type Input<'a> = Row<'a>;

    fn execute(&mut self, _: Row, _: &mut Output) -> Result<()> {
        self.0 += 1;
        if self.0 == STALL_AT {
            std::thread::sleep(Duration::from_secs(5));
        }
        Ok(())
    }

    fn cleanup(&mut self) {
        println!("{}", self.0);
    }
}

pub fn job(path: &str) -> Topology {
    let (mut job, path) = (Topology::new("stall"), path.to_owned());
    job.spout("lines", move || FileSpout::new(&path));
    job.bolt("split", || Split::new("line")).parallelism(2).shuffle("lines");
    job.bolt("count", Stalling::default).parallelism(2).fields("split", &["word"]);
    job
}
