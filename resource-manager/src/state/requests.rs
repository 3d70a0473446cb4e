//! The answers to recent writes, so that a retry does not apply twice.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};
use squall_protocol::RequestId;

/// A client retries for seconds, and a tenant may make a thousand requests in each.
const REQUESTS_REMEMBERED: usize = 20_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Requests {
    answers: BTreeMap<RequestId, u64>,
    oldest_first: VecDeque<RequestId>,
}

impl Requests {
    pub fn answer(&self, request: RequestId) -> Option<u64> {
        self.answers.get(&request).copied()
    }

    pub fn remember(&mut self, request: RequestId, answer: u64) {
        if self.oldest_first.len() == REQUESTS_REMEMBERED {
            self.answers.remove(&self.oldest_first.pop_front().expect("it is full"));
        }
        self.answers.insert(request, answer);
        self.oldest_first.push_back(request);
    }
}
