//! Serving a function: each call becomes a message, and is answered when its tree is done.

use std::collections::VecDeque;
use std::time::{Instant, SystemTime};

use hashbrown::HashMap;
use squall_protocol::Name;
use squall_protocol::drpc::{CallFailure, MAX_ANSWER_BYTES, Outcome};
use tokio::sync::oneshot;

use crate::{Failure, Next, Result, Spout, SpoutOutput, Streams, TaskContext, Tuple};

/// The calls that one task has open, and again those that wait for it.
pub(crate) const MAX_CALLS: usize = 1024;
/// A task's own part of a request's id. With the task's number, it fits JavaScript's 53 bits.
const SERIAL_BITS: u32 = 39;

/// What [`Requests`] emits.
#[derive(Clone, Copy, Debug, Tuple)]
#[tuple(crate = crate)]
pub struct Request<'a> {
    /// Tells it from the job's other requests.
    pub request: i64,
    pub args: &'a str,
}

pub(crate) struct Call {
    pub args: String,
    pub deadline: Instant,
    /// `None` says that it has not run, and can be offered again.
    pub reply: oneshot::Sender<Option<Outcome>>,
}

/// The spout that receives the calls of a function. Any bolt can [answer](crate::Output::answer)
/// while it executes a tuple that came of one.
///
/// The caller hears once all of those tuples are acked, or one has failed. Nothing is replayed, and
/// a failed request does not roll an exactly-once job back.
pub struct Requests {
    function: String,
    rounds: u32,
    context: Option<TaskContext>,
    active: bool,
    serial: i64,
    open: HashMap<i64, Open>,
    /// A request, a round, and whether that is to be worked out or only forgotten.
    due: VecDeque<(i64, u32, bool)>,
}

struct Open {
    reply: oneshot::Sender<Option<Outcome>>,
    round: u32,
    answer: Option<String>,
}

impl Requests {
    pub fn new(function: impl Into<String>) -> Self {
        let (rounds, context, active, serial, open, due) = Default::default();
        Self { function: function.into(), rounds, context, active, serial, open, due }
    }

    /// For requests that fan out and are gathered again. Once all that a request has led to is
    /// acked, it is emitted on [`Self::round`] 1 as `request` and `wanted`; when all that this led
    /// to is acked, on round 2; and so on. A bolt that gathers reads its round too, and then emits
    /// what it has of that request, or drops it if it is not wanted.
    pub fn rounds(self, rounds: u32) -> Self {
        Self { rounds, ..self }
    }

    /// The name of a round's stream.
    pub fn round(round: u32) -> String {
        format!("round-{round}")
    }

    fn conclude(&mut self, request: i64, failure: Option<String>) {
        let Some(Open { reply, round, answer }) = self.open.remove(&request) else { return };
        self.due.extend((round + 1..=self.rounds).map(|round| (request, round, false)));
        let outcome = failure.map(CallFailure::Failed).map_or(Ok(answer.unwrap_or_default()), Err);
        reply.send(Some(outcome)).ok();
    }
}

impl Spout for Requests {
    fn declare(&self, streams: &mut Streams) -> Result<()> {
        self.function.parse::<Name>()?;
        streams.emits::<Request>();
        for round in 1..=self.rounds {
            streams.fields(&Self::round(round), &["request", "wanted"]);
        }
        Ok(())
    }

    fn function(&self) -> Option<&str> {
        Some(&self.function)
    }

    fn open(&mut self, context: &TaskContext) -> Result<()> {
        // From the clock, since bolts may still hold something of an earlier value's requests.
        self.serial = SystemTime::UNIX_EPOCH.elapsed()?.as_micros() as i64;
        self.context = Some(context.clone());
        Ok(())
    }

    fn next(&mut self, out: &mut SpoutOutput) -> Result<Next> {
        if let Some((request, round, wanted)) = self.due.pop_front() {
            let emit = if wanted { out.message(request as u64) } else { out.untracked() };
            emit.stream(&Self::round(round)).emit((request, wanted));
            return Ok(Next::More);
        }
        let context = self.context.as_ref().filter(|_| self.open.len() < MAX_CALLS);
        let Some((task, call)) = context.and_then(|it| Some((it.task(), it.take_call()?))) else {
            return Ok(Next::Waiting);
        };
        let Call { args, deadline, reply } = call;
        if deadline <= out.now() || reply.is_closed() {
            reply.send(Some(Err(CallFailure::TimedOut))).ok();
        } else if self.active {
            self.serial = (self.serial + 1) % (1 << SERIAL_BITS);
            let request = i64::from(task) << SERIAL_BITS | self.serial;
            out.emit(request as u64, Request { request, args: &args });
            self.open.insert(request, Open { reply, round: 0, answer: None });
        } else {
            reply.send(None).ok();
        }
        Ok(Next::More)
    }

    fn answered(&mut self, id: u64, line: &str) {
        let Some(Open { answer, .. }) = self.open.get_mut(&(id as i64)) else { return };
        answer.iter_mut().for_each(|earlier| earlier.push('\n'));
        let answer = answer.get_or_insert_default();
        answer.push_str(line);
        if answer.len() > MAX_ANSWER_BYTES {
            self.conclude(id as i64, Some(too_long()));
        }
    }

    fn ack(&mut self, id: u64) {
        let request = id as i64;
        match self.open.get_mut(&request).filter(|open| open.round < self.rounds) {
            Some(open) if open.reply.is_closed() => self.conclude(request, None),
            Some(open) => {
                open.round += 1;
                self.due.push_back((request, open.round, true));
            }
            None => self.conclude(request, None),
        }
    }

    fn fail(&mut self, id: u64, failure: &Failure) {
        self.conclude(id as i64, Some(failure.to_string()));
    }

    /// It has nothing to emit again.
    fn rewinds(&self) -> bool {
        true
    }

    fn activate(&mut self) {
        self.active = true;
    }

    fn deactivate(&mut self) {
        self.active = false;
    }
}

pub(crate) fn too_long() -> String {
    format!("its answer is over the limit of {MAX_ANSWER_BYTES} bytes")
}
