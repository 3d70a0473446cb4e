//! What has happened to each job while this manager has led. It is stored when the job ends.

use std::collections::VecDeque;

use squall_protocol::JobId;
use squall_protocol::job::{JobChange, JobEvent, JobState};

use super::{Leader, Now};
use crate::scheduler::RELEASED;
use crate::state::{Change, Job, State};
use crate::words::clip;

const EVENTS_REMEMBERED: usize = 40;
const MAX_EVENT_BYTES: usize = 400;

/// As much of a job as its timeline has told of.
#[derive(Clone, PartialEq)]
pub struct Told {
    state: JobState,
    is_killed: bool,
    change: Option<JobChange>,
}

impl Told {
    pub fn of(id: JobId, job: &Job) -> Self {
        let state = job.summary(id, String::new()).state;
        Self { state, is_killed: job.kill.is_some(), change: job.changes.last().cloned() }
    }
}

fn push(events: &mut VecDeque<JobEvent>, mut text: String, now: Now) {
    clip(&mut text, MAX_EVENT_BYTES);
    if events.len() == EVENTS_REMEMBERED {
        events.pop_front();
    }
    events.push_back(JobEvent { at: now.unix, text });
}

impl Leader {
    pub(super) fn note_change(&mut self, state: &State, change: &Change, now: Now) {
        match change {
            Change::Job(id) | Change::Successor(id) | Change::Revised(id) => {
                self.note_progress(state, *id, now);
            }
            Change::GrantEnded { grant, reason, .. } if &**reason != RELEASED => {
                self.note_container(grant.job, grant.slot, "ended", reason, now);
            }
            _ => {}
        }
    }

    pub(super) fn note_container(
        &mut self,
        id: JobId,
        slot: Option<u32>,
        verb: &str,
        reason: &str,
        now: Now,
    ) {
        let which = slot.map_or("the master".to_owned(), |slot| format!("container {slot}"));
        push(&mut self.watch(id).report.events, format!("{which} {verb}: {reason}"), now);
    }

    fn note_progress(&mut self, state: &State, id: JobId, now: Now) {
        let Some((job, watch)) = state.jobs.get(&id).zip(self.jobs.get_mut(&id)) else { return };
        let before = std::mem::replace(&mut watch.told, Told::of(id, job));
        let (told, events) = (&watch.told, &mut watch.report.events);
        if let Some(change) = told.change.as_ref().filter(|_| told.change != before.change) {
            push(events, change.to_string(), now);
        }
        if let Some(kill) = job.kill.as_ref().filter(|_| !before.is_killed) {
            push(events, kill.reason.clone(), now);
        }
        let text = match (before.state, told.state) {
            (before, after) if before == after => return,
            (_, JobState::Inactive) => "deactivated",
            (JobState::Inactive, _) => "activated",
            (_, JobState::Running) => "running",
            _ => "pending",
        };
        push(events, text.to_owned(), now);
    }
}
