//! A job that autoscales, under a load that a test sets. Its bolt sleeps, and so needs no CPU.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use squall::Gauge;
use squall::prelude::*;

pub const JOB: &str = "elastic";
/// A task of `work` can take 100 tuples a second.
const WORK: Duration = Duration::from_millis(10);

pub fn topology(folder: &str) -> Topology {
    let (mut job, queue) = (Topology::new(JOB), Queue(folder.into()));
    job.autoscale_workers(1..=4).resources(1.0, 64 << 20);
    job.spout("queue", move || Reader { queue: queue.clone(), open: None })
        .stream_fields("default", &["n"]);
    job.bolt("work", || Sleep).autoscale(1..=16).shuffle("queue");
    job
}

/// Fills whether or not the job runs. Its files say how fast, and how much has been taken.
#[derive(Clone)]
pub struct Queue(PathBuf);

impl Queue {
    pub fn create(folder: &Path, per_second: f64) -> Self {
        fs::write(folder.join("taken"), 0_u64.to_le_bytes()).unwrap();
        let queue = Self(folder.to_owned());
        queue.schedule(0.0, per_second);
        queue
    }

    pub fn set_rate(&self, per_second: f64) {
        self.schedule(self.arrived(), per_second);
    }

    pub fn backlog(&self) -> u64 {
        (self.arrived() as u64).saturating_sub(self.taken())
    }

    fn schedule(&self, arrived: f64, per_second: f64) {
        let draft = self.0.join("draft");
        fs::write(&draft, serde_json::to_vec(&[now(), arrived, per_second]).unwrap()).unwrap();
        fs::rename(draft, self.0.join("schedule")).unwrap();
    }

    fn arrived(&self) -> f64 {
        let [since, before, per_second]: [f64; 3] =
            serde_json::from_slice(&fs::read(self.0.join("schedule")).unwrap()).unwrap();
        before + (now() - since) * per_second
    }

    fn taken(&self) -> u64 {
        u64::from_le_bytes(fs::read(self.0.join("taken")).unwrap().try_into().unwrap())
    }
}

fn now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

struct Reader {
    queue: Queue,
    open: Option<(File, Gauge)>,
}

impl Spout for Reader {
    fn open(&mut self, context: &TaskContext) -> Result<()> {
        let taken = File::options().write(true).open(self.queue.0.join("taken"))?;
        self.open = Some((taken, context.gauge("lag")));
        Ok(())
    }

    fn next(&mut self, out: &mut SpoutOutput) -> Result<Next> {
        let (taken, lag) = self.open.as_ref().expect("it has been opened");
        let (n, backlog) = (self.queue.taken(), self.queue.backlog());
        lag.set(backlog as f64);
        if backlog == 0 {
            return Ok(Next::After(WORK));
        }
        out.emit(n, (n,));
        taken.write_all_at(&(n + 1).to_le_bytes(), 0)?;
        Ok(Next::More)
    }

    fn fail(&mut self, _: u64, _: &Failure) {}
}

struct Sleep;

impl Bolt for Sleep {
    type Input<'a> = Row<'a>;

    fn execute(&mut self, _: Row, _: &mut Output) -> Result<()> {
        std::thread::sleep(WORK);
        Ok(())
    }
}
