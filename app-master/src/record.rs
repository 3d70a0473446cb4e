//! What a master stores for its successors: a version byte, then postcard.

use anyhow::{Context, bail};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::master::Action;

const VERSION: u8 = 1;

/// A job's first master finds an empty record, which reads as the default.
pub fn decode<T: Default + DeserializeOwned>(bytes: &[u8]) -> anyhow::Result<T> {
    match bytes {
        [] => Ok(T::default()),
        [VERSION, rest @ ..] => postcard::from_bytes(rest).context("the job's record is damaged"),
        [newer, ..] => bail!("the job's record is of version {newer}; this master reads {VERSION}"),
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
    pub fn write(&mut self, value: &impl Serialize, actions: &mut Vec<Action>) -> bool {
        let begins = self.outdated && !self.writing;
        if begins {
            *self = Self { outdated: false, writing: true };
            let bytes = postcard::to_extend(value, vec![VERSION]).expect("a record encodes");
            actions.push(Action::WriteRecord(bytes));
        }
        begins
    }

    pub fn written(&mut self) {
        self.writing = false;
    }
}
