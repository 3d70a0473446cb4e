//! Positions for a spout whose messages have rising ids, in a form that survives a rebalance.

use serde::Serialize;
use serde::de::DeserializeOwned;
use squall_topology::{Positions, Result, TaskContext};

use crate::Retries;

/// The input is dealt to this many lanes, and the lanes to the tasks. Further tasks get none.
const LANES: u64 = 64;

/// One task's lanes, and the id at which each resumes.
#[derive(Clone, Debug, Default)]
pub struct Lanes {
    resume_at: Vec<Option<u64>>,
}

impl Lanes {
    /// `fits` is given what a lane was saved with. If it says no, that lane starts again.
    pub fn open<M: DeserializeOwned>(
        context: &TaskContext,
        mut fits: impl FnMut(M) -> Result<bool>,
    ) -> Result<Self> {
        let resume_at = (0..LANES as usize).map(|lane| {
            if lane % context.parallelism() != context.index() {
                return Ok(None);
            }
            let Some((id, mark)) = context.position(&key(lane))? else { return Ok(Some(0)) };
            Ok(Some(if fits(mark)? { id } else { 0 }))
        });
        Ok(Self { resume_at: resume_at.collect::<Result<_>>()? })
    }

    /// Where that lane resumes, if it is this task's. Lanes go round.
    #[inline]
    pub fn resume_at(&self, lane: u64) -> Option<u64> {
        self.resume_at[(lane % LANES) as usize]
    }

    /// Where the first of them resumes, if the task has any.
    pub fn start(&self) -> Option<u64> {
        self.resume_at.iter().flatten().copied().min()
    }

    /// `next` is the lowest id that the task has yet to emit.
    pub fn save(
        &self,
        positions: &mut Positions,
        retries: &Retries,
        next: u64,
        mark: impl Serialize,
    ) {
        let oldest =
            positions.unacked().iter().copied().chain(retries.waiting()).fold(next, u64::min);
        for (lane, resumed_at) in self.resume_at.iter().enumerate() {
            resumed_at.inspect(|&at| positions.set(key(lane), (at.max(oldest), &mark)));
        }
    }
}

fn key(lane: usize) -> String {
    format!("lane {lane}")
}
