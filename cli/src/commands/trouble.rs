//! Tells someone who waits for a job why it is not getting on.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use squall_client::Watch;
use squall_console::views::role_name;
use squall_protocol::container::ContainerRole;
use squall_protocol::job::{JobState, JobStatus};
use tokio::time::{Instant, timeout_at};

use super::status::{describe, indented};
use crate::output::note;

/// Every job is pending for a moment, which is no news.
const PENDING_GRACE: Duration = Duration::from_secs(2);
/// A job can fail in endless ways, and its output must stay readable.
const MAX_TOPICS: usize = 20;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Topic {
    Pending(String),
    Restarts(ContainerRole, u32),
    Failures { component: String, cause: String },
}

/// A [`Watch`] that notes trouble on stderr.
pub struct Commentary {
    watch: Watch,
    tells_of_waiting: bool,
    /// Why the job is pending, and when that becomes worth saying.
    pending: Option<(String, Instant)>,
    /// The count at which each topic was last brought up.
    told: BTreeMap<Topic, u64>,
}

impl Commentary {
    pub fn on_failures(watch: Watch) -> Self {
        Self { watch, tells_of_waiting: false, pending: None, told: BTreeMap::new() }
    }

    pub fn on_failures_and_waiting(watch: Watch) -> Self {
        Self { tells_of_waiting: true, ..Self::on_failures(watch) }
    }

    /// Cancel-safe.
    pub async fn next(&mut self) -> Result<JobStatus> {
        let status = loop {
            let Some((reason, due)) = self.pending.clone() else { break self.watch.next().await? };
            if let Ok(status) = timeout_at(due, self.watch.next()).await {
                break status?;
            }
            self.pending = None;
            self.tell(Topic::Pending(reason.clone()), 1, || format!("pending: {reason}"));
        };
        let job = &status.summary;
        let due = self.pending.take().map_or(Instant::now() + PENDING_GRACE, |(_, due)| due);
        if self.tells_of_waiting && job.state == JobState::Pending && !job.reason.is_empty() {
            self.pending = Some((indented(&job.reason, 2), due));
        }
        if !job.state.has_ended() {
            self.tell_of_failures(&status);
        }
        Ok(status)
    }

    fn tell_of_failures(&mut self, status: &JobStatus) {
        for it in &status.containers {
            self.tell(Topic::Restarts(it.role, it.slot), it.restarts.into(), || {
                let (role, reason) = (role_name(it.role), indented(&it.reason, 2));
                format!("{role} {} was restarted ({} so far): {reason}", it.slot, it.restarts)
            });
        }
        // An error that ends the job is told with its outcome.
        for error in status.report.errors.iter().filter(|error| error.count > 1) {
            let (component, cause) = (error.component.clone(), error.cause.clone());
            self.tell(Topic::Failures { component, cause }, error.count, || describe(error));
        }
    }

    /// Speaks at first, and again each time the count has grown tenfold.
    fn tell(&mut self, topic: Topic, count: u64, text: impl FnOnce() -> String) {
        let is_news = match self.told.get(&topic) {
            Some(told) => count / 10 >= *told,
            None => count > 0 && self.told.len() < MAX_TOPICS,
        };
        if is_news {
            self.told.insert(topic, count);
            note(format_args!("squall: {}", text()));
        }
    }
}
