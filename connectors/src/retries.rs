//! What a spout does about failed messages: backoff, and then dead letters or a stop.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use squall_topology::value::{Cell, ToValue};
use squall_topology::{DEFAULT_STREAM, Failure, Next, Result, SpoutOutput, Streams, Tuple, fatal};

use crate::columns::Appended;

/// Has the fields of the spout's default stream, and then `cause`.
pub const DEAD_LETTER_STREAM: &str = "dead-letter";

const FIRST_DELAY: Duration = Duration::from_millis(25);
const MAX_DELAY: Duration = Duration::from_secs(10);
/// With this many messages failing, a spout starts no new ones, so that its memory stays flat.
const MAX_FAILING: usize = 50_000;

/// What becomes of a message that keeps failing. `attempts` counts the first one too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnFailure {
    /// Try for ever.
    #[default]
    Retry,
    /// Emit it on [`DEAD_LETTER_STREAM`]. If it fails there too, it is retried there for ever.
    DeadLetter { attempts: u32 },
    /// Fail the job.
    Stop { attempts: u32 },
}

/// The retry schedule of one spout task. It holds ids only: the spout finds each message again.
///
/// ```
/// use squall_connectors::Retries;
/// use squall_topology::{Failure, Next, Result, Spout, SpoutOutput, Streams};
///
/// struct Squares {
///     next: u64,
///     retries: Retries,
/// }
///
/// impl Spout for Squares {
///     fn declare(&self, streams: &mut Streams) -> Result<()> {
///         self.retries.declare(streams, &["square"]);
///         Ok(())
///     }
///
///     fn next(&mut self, out: &mut SpoutOutput) -> Result<Next> {
///         if let Some(retry) = self.retries.due(out.now())? {
///             let square = retry.id * retry.id;
///             retry.emit(out, (square,));
///         } else if self.next == 100 || self.retries.is_full() {
///             return Ok(self.retries.pause(Next::Done, out.now()));
///         } else {
///             out.emit(self.next, (self.next * self.next,));
///             self.next += 1;
///         }
///         Ok(Next::More)
///     }
///
///     fn ack(&mut self, id: u64) {
///         self.retries.ack(id);
///     }
///
///     fn fail(&mut self, id: u64, failure: &Failure) {
///         self.retries.fail(id, failure);
///     }
/// }
/// ```
#[derive(Clone, Debug, Default)]
pub struct Retries {
    policy: OnFailure,
    /// Every message that has failed and is not yet acked.
    failing: HashMap<u64, History>,
    /// Those that used up their attempts in rollbacks, before this task began.
    condemned: HashMap<u64, History>,
    /// Failed since the last look at the clock.
    unscheduled: Vec<u64>,
    schedule: BinaryHeap<Reverse<(Instant, u64)>>,
}

#[derive(Clone, Debug)]
struct History {
    failures: u32,
    /// The last failure before the attempts ran out.
    cause: Failure,
}

/// A message to emit again now.
#[must_use = "the message is lost unless it is emitted"]
#[derive(Debug, PartialEq, Eq)]
pub struct Retry {
    pub id: u64,
    dead_of: Option<String>,
}

impl Retry {
    pub fn is_dead_letter(&self) -> bool {
        self.dead_of.is_some()
    }

    /// Sends the message's tuple where it now belongs.
    pub fn emit(self, out: &mut SpoutOutput, tuple: impl Tuple) {
        match &self.dead_of {
            None => out.emit(self.id, tuple),
            Some(cause) => {
                let cause: Cell = cause.cell();
                out.dead_letter(self.id).stream(DEAD_LETTER_STREAM).emit(Appended(tuple, cause));
            }
        }
    }
}

impl Retries {
    pub fn new(policy: OnFailure) -> Self {
        Self { policy, ..Self::default() }
    }

    /// Declares the default stream, and that of the dead letters if there can be any.
    pub fn declare(&self, streams: &mut Streams, fields: &[&str]) {
        streams.fields(DEFAULT_STREAM, fields);
        if let OnFailure::DeadLetter { .. } = self.policy {
            streams.fields(DEAD_LETTER_STREAM, &[fields, &["cause"]].concat());
        }
    }

    #[inline]
    pub fn ack(&mut self, id: u64) {
        if !self.failing.is_empty() {
            self.failing.remove(&id);
        }
    }

    pub fn fail(&mut self, id: u64, failure: &Failure) {
        let attempts = self.attempts();
        let fresh = || History { failures: 0, cause: failure.clone() };
        let history = self.failing.entry(id).or_insert_with(fresh);
        if history.failures < attempts {
            history.cause = failure.clone();
        }
        history.failures = history.failures.saturating_add(1);
        self.unscheduled.push(id);
    }

    /// For a message that no attempt could mend. It becomes a dead letter at once, and if there
    /// are none, the error fails the job.
    pub fn give_up(&mut self, id: u64, cause: Failure) -> Result<()> {
        let OnFailure::DeadLetter { attempts } = self.policy else {
            return Err(fatal(cause.cause));
        };
        self.failing.insert(id, History { failures: attempts, cause });
        self.unscheduled.push(id);
        Ok(())
    }

    /// Pass on [`Spout::failed_earlier`](squall_topology::Spout::failed_earlier).
    pub fn failed_earlier(&mut self, id: u64, failure: &Failure, times: u32) {
        let failures = self.attempts();
        if times >= failures {
            self.condemned.insert(id, History { failures, cause: failure.clone() });
        }
    }

    /// Whether a new message has no attempts left, and is [due](Self::due) at once instead.
    #[inline]
    pub fn diverts(&mut self, id: u64) -> bool {
        if self.condemned.is_empty() {
            return false;
        }
        let Some(history) = self.condemned.remove(&id) else { return false };
        self.failing.insert(id, history);
        self.unscheduled.push(id);
        true
    }

    /// The messages that have failed and are not in flight again, which no position may pass.
    pub fn waiting(&self) -> impl Iterator<Item = u64> {
        self.unscheduled.iter().copied().chain(self.schedule.iter().map(|&Reverse((_, id))| id))
    }

    /// Ask before each new message. The error of [`OnFailure::Stop`] fails the job.
    #[inline]
    pub fn due(&mut self, now: Instant) -> Result<Option<Retry>> {
        if self.failing.is_empty() { Ok(None) } else { self.next_due(now) }
    }

    /// Whether new messages must wait until some of the failing ones are through.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.failing.len() >= MAX_FAILING
    }

    /// What `next` returns when it has nothing to emit: `wanted`, unless retries come first.
    pub fn pause(&self, wanted: Next, now: Instant) -> Next {
        let soonest = self.schedule.peek().map(|Reverse((at, _))| at.duration_since(now));
        match (wanted, soonest) {
            // An ack makes room, and does not end a wait.
            _ if self.is_full() => Next::Idle,
            (Next::After(delay), Some(soonest)) => Next::After(delay.min(soonest)),
            (Next::Done | Next::Waiting, Some(soonest)) => Next::After(soonest),
            _ => wanted,
        }
    }

    fn attempts(&self) -> u32 {
        match self.policy {
            OnFailure::Retry => u32::MAX,
            OnFailure::DeadLetter { attempts } | OnFailure::Stop { attempts } => attempts.max(1),
        }
    }

    fn next_due(&mut self, now: Instant) -> Result<Option<Retry>> {
        let attempts = self.attempts();
        while let Some(id) = self.unscheduled.pop() {
            let Some(History { failures, cause }) = self.failing.get(&id) else { continue };
            let delay = match self.policy {
                _ if *failures < attempts => backoff(*failures),
                OnFailure::Stop { .. } => {
                    let cause =
                        format!("a message failed on attempt {attempts} of {attempts}, in {cause}");
                    return Err(fatal(cause));
                }
                _ => backoff(failures - attempts),
            };
            self.schedule.push(Reverse((now + delay, id)));
        }
        let Some(&Reverse((_, id))) = self.schedule.peek().filter(|next| next.0.0 <= now) else {
            return Ok(None);
        };
        self.schedule.pop();
        let dead = self.failing.get(&id).filter(|history| history.failures >= attempts);
        Ok(Some(Retry { id, dead_of: dead.map(|history| history.cause.to_string()) }))
    }
}

pub(crate) fn backoff(failures: u32) -> Duration {
    match failures {
        0 => Duration::ZERO,
        _ => FIRST_DELAY.saturating_mul(2u32.saturating_pow(failures - 1)).min(MAX_DELAY),
    }
}

#[cfg(test)]
mod tests {
    use squall_topology::Fatal;

    use super::*;

    /// Fails message 7 once more, and gives its wait and its retry.
    fn fail(retries: &mut Retries, cause: &str) -> Result<(Duration, Retry)> {
        let now = Instant::now();
        retries.fail(7, &Failure { component: "parse".into(), cause: cause.into() });
        if let Some(retry) = retries.due(now)? {
            return Ok((Duration::ZERO, retry));
        }
        let Next::After(wait) = retries.pause(Next::Done, now) else { panic!("the spout ended") };
        Ok((wait, retries.due(now + wait)?.unwrap()))
    }

    #[test]
    fn the_wait_doubles_up_to_a_limit_and_an_ack_resets_it() {
        let mut retries = Retries::default();
        let waits: Vec<_> = (0..50).map(|_| fail(&mut retries, "no").unwrap().0).collect();
        assert_eq!(waits[..3], [25, 50, 100].map(Duration::from_millis));
        assert_eq!(waits[49], MAX_DELAY);
        retries.ack(7);
        assert_eq!(retries.pause(Next::Done, Instant::now()), Next::Done);
        assert_eq!(fail(&mut retries, "no").unwrap().0, FIRST_DELAY);
    }

    #[test]
    fn a_dead_letter_that_fails_is_retried_with_its_first_cause() {
        let mut retries = Retries::new(OnFailure::DeadLetter { attempts: 2 });
        let causes = ["first", "second", "the sink is down"]
            .map(|cause| fail(&mut retries, cause).unwrap().1.dead_of);
        assert_eq!(causes, [None, Some("parse: second".into()), Some("parse: second".into())]);
    }

    #[test]
    fn stop_fails_the_job_after_the_last_attempt() {
        let mut retries = Retries::new(OnFailure::Stop { attempts: 2 });
        assert!(fail(&mut retries, "no").is_ok());
        let error = fail(&mut retries, "still no").unwrap_err();
        assert!(error.is::<Fatal>() && error.to_string().contains("parse: still no"));
    }

    #[test]
    fn new_messages_wait_while_too_many_fail() {
        let mut retries = Retries::default();
        let failure = Failure { component: "parse".into(), cause: "no".into() };
        (0..MAX_FAILING as u64).for_each(|id| retries.fail(id, &failure));
        assert!(retries.is_full());
        assert_eq!(retries.pause(Next::Done, Instant::now()), Next::Idle);
        retries.ack(0);
        assert!(!retries.is_full());
    }
}
