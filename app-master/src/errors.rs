//! A bounded account of what has gone wrong, by kind.

use std::collections::BTreeMap;

use squall_executor::error_kind;
use squall_protocol::UnixMillis;
use squall_protocol::job::ErrorReport;

const MAX_KINDS: usize = 100;

#[derive(Clone, Default)]
pub struct Errors(BTreeMap<(String, String), ErrorReport>);

impl Errors {
    /// The latest of a kind stands for all of it. The kind seen longest ago makes way for a new one.
    pub fn add(&mut self, error: &ErrorReport) {
        let kind = (error.component.clone(), error_kind(&error.cause));
        let known = self.0.entry(kind).or_insert_with(|| ErrorReport { count: 0, ..error.clone() });
        let count = known.count.saturating_add(error.count);
        if error.last_seen >= known.last_seen {
            *known = error.clone();
        }
        known.count = count;
        if self.0.len() > MAX_KINDS {
            let oldest = self.0.iter().min_by_key(|(_, error)| error.last_seen);
            if let Some(kind) = oldest.map(|(kind, _)| kind.clone()) {
                self.0.remove(&kind);
            }
        }
    }

    pub fn add_crash(&mut self, component: &str, cause: &str, at: UnixMillis) {
        self.add(&ErrorReport {
            component: component.to_owned(),
            cause: cause.to_owned(),
            count: 1,
            last_seen: at,
            sample: None,
            backtrace: None,
        });
    }

    /// The latest first.
    pub fn list(&self) -> Vec<ErrorReport> {
        let mut errors: Vec<_> = self.0.values().cloned().collect();
        errors.sort_by_key(|error| std::cmp::Reverse(error.last_seen));
        errors
    }
}
