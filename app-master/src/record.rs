//! What a master stores for its successors: a version byte, then postcard.

use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};
use squall_protocol::master::Record;
use squall_state::Checkpoint;

use crate::commands::Progress;
use crate::master::Action;
use crate::topology::History;

const VERSION: u8 = 1;

/// An update can change the kind of a job, and a name can be used again for another kind.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Stored {
    #[default]
    Nothing,
    Commands(Progress),
    Topology(History),
}

impl Stored {
    pub fn decode(bytes: &[u8]) -> anyhow::Result<Self> {
        match bytes {
            [] => Ok(Self::Nothing),
            [VERSION, rest @ ..] => {
                postcard::from_bytes(rest).context("the job's record is damaged")
            }
            [newer, ..] => {
                bail!("the job's record is of version {newer}; this build reads {VERSION}")
            }
        }
    }

    /// If there is anything in it that should outlive the job.
    pub fn checkpoint(&self) -> Option<&Checkpoint> {
        let Self::Topology(History { checkpoint, .. }) = self else { return None };
        let mut components = checkpoint.components.values();
        components
            .any(|saved| !checkpoint.closed || !saved.segments.is_empty())
            .then_some(checkpoint)
    }

    /// Where its segments are, unless they are on the managers.
    pub fn bucket(&self) -> Option<&str> {
        if let Self::Topology(history) = self { history.bucket() } else { None }
    }

    pub fn encode(&self) -> Record {
        let bytes = postcard::to_extend(self, vec![VERSION]).expect("a record encodes");
        let none = Checkpoint::default();
        let kept = self.checkpoint().unwrap_or(&none);
        Record {
            version: 0,
            bytes,
            checkpoint: kept.number,
            blobs: if self.bucket().is_some() { Default::default() } else { kept.blobs() },
            state_bytes: kept.bytes(),
        }
    }
}

/// Keeps the record up to date, with one write in flight at most.
#[derive(Default)]
pub struct Recorder {
    pub outdated: bool,
    writing: bool,
}

impl Recorder {
    /// Returns whether a write began.
    pub fn write(&mut self, value: impl FnOnce() -> Stored, actions: &mut Vec<Action>) -> bool {
        let begins = self.outdated && !self.writing;
        if begins {
            *self = Self { outdated: false, writing: true };
            actions.push(Action::WriteRecord(value().encode()));
        }
        begins
    }

    pub fn written(&mut self) {
        self.writing = false;
    }

    /// Whether the stored record has everything.
    pub fn is_settled(&self) -> bool {
        !self.outdated && !self.writing
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_still_opens_and_a_later_one_is_refused() {
        let topology = include_bytes!("../golden/topology-record-1");
        let stored = Stored::decode(topology).unwrap();
        let count = &stored.checkpoint().unwrap().components["count"];
        assert_eq!((count.segments[0].groups.clone(), count.watermark), (0..65_536, Some(5)));
        assert_eq!(stored.encode().bytes, topology);
        let commands = include_bytes!("../golden/commands-record-1");
        assert_eq!(Stored::decode(commands).unwrap().encode().bytes, commands);
        assert!(Stored::decode(&[2, 0]).unwrap_err().to_string().contains("of version 2"));
    }
}
