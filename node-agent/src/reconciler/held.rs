//! Launches that have overtaken their grants, since masters and agents hear of a grant at once.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use squall_protocol::container::{EnvValue, Launch};
use squall_protocol::{Epoch, GrantId, JobId};

use super::Master;

pub const HOLD_TIME: Duration = Duration::from_secs(10);
pub const MAX_BYTES_PER_JOB: usize = 32 << 20;

pub struct Held {
    pub master: Master,
    pub launch: Launch,
}

#[derive(Default)]
pub struct HeldLaunches {
    launches: BTreeMap<(GrantId, JobId), (Held, Instant)>,
    bytes: BTreeMap<JobId, usize>,
}

impl HeldLaunches {
    /// Keeps the newest launch for each grant. Gives the launch back if its job holds too much.
    pub fn hold(&mut self, grant: GrantId, held: Held, now: Instant) -> Result<(), Box<Held>> {
        let job = held.master.job;
        let previous = self.launches.get(&(grant, job));
        if previous.is_some_and(|(previous, _)| previous.launch.epoch > held.launch.epoch) {
            return Ok(());
        }
        self.take(grant, job);
        let bytes = self.bytes.get(&job).unwrap_or(&0) + weight(&held.launch);
        if bytes > MAX_BYTES_PER_JOB {
            return Err(Box::new(held));
        }
        self.bytes.insert(job, bytes);
        self.launches.insert((grant, job), (held, now + HOLD_TIME));
        Ok(())
    }

    /// A launch of a later revision stays held.
    pub fn take_up_to(&mut self, grant: GrantId, job: JobId, revision: u32) -> Option<Held> {
        let (held, _) = self.launches.get(&(grant, job))?;
        if held.launch.revision > revision { None } else { self.take(grant, job) }
    }

    fn take(&mut self, grant: GrantId, job: JobId) -> Option<Held> {
        let (held, _) = self.launches.remove(&(grant, job))?;
        let bytes = self.bytes.remove(&job).expect("it was counted") - weight(&held.launch);
        if bytes > 0 {
            self.bytes.insert(job, bytes);
        }
        Some(held)
    }

    pub fn cancel(&mut self, grant: GrantId, master: Master, epoch: Epoch) -> Option<Held> {
        let (held, _) = self.launches.get(&(grant, master.job))?;
        if held.master != master || held.launch.epoch != epoch {
            return None;
        }
        self.take(grant, master.job)
    }

    pub fn expire(&mut self, now: Instant) -> Vec<(GrantId, Held)> {
        let overdue = self.launches.iter().filter(|(_, (_, deadline))| *deadline <= now);
        let overdue: Vec<_> = overdue.map(|(key, _)| *key).collect();
        overdue.into_iter().filter_map(|(id, job)| Some((id, self.take(id, job)?))).collect()
    }
}

/// Roughly the memory that a launch takes.
fn weight(launch: &Launch) -> usize {
    let process = &launch.process;
    let args = process.args.iter().map(String::len);
    let env = process.env.iter().map(|(name, value)| match value {
        EnvValue::Text(text) => name.len() + text.len(),
        EnvValue::Secret(_) => name.len(),
    });
    1024 + process.definition.len() + args.chain(env).map(|bytes| bytes + 64).sum::<usize>()
}
