//! The records that a spout has taken in, and that are not yet acked.

use std::sync::Arc;
use std::time::Instant;

use squall_topology::{Failure, Next, Positions, Result, SpoutOutput, Streams, TaskContext};

use super::decoder::Decoder;
use super::held::Held;
use super::{Decoding, Record};
use crate::Retries;

/// With this much payload unacked, a task takes in no more.
const MAX_HELD_BYTES: usize = 32 << 20;

/// Emits one task's records, and retries them from memory, so that a retry needs nothing of the
/// server. Pass on the spout's `declare`, `open`, `ack`, `fail` and `failed_earlier`.
pub struct Intake<R> {
    decoder: Decoder<R>,
    retries: Retries,
    component: Arc<str>,
    held: Held<R>,
    held_bytes: usize,
}

impl<R: Record> Intake<R> {
    pub fn new(decoding: Decoding) -> Self {
        let (retries, decoder) = (Retries::new(decoding.on_failure), Decoder::new(decoding));
        Self { decoder, retries, component: "".into(), held: Held::default(), held_bytes: 0 }
    }

    pub fn declare(&self, streams: &mut Streams) -> Result<()> {
        self.decoder.declare(streams)
    }

    pub fn open(&mut self, context: &TaskContext) {
        self.decoder.fit_into(context.plan().settings.max_tuple_bytes);
        self.component = context.component().name.as_str().into();
    }

    /// Call it first in `next`. Returns whether a retry was due, and has been emitted.
    #[inline]
    pub fn replay(&mut self, out: &mut SpoutOutput) -> Result<bool> {
        let Some(retry) = self.retries.due(out.now())? else { return Ok(false) };
        let record = self.held.get(retry.id).expect("only what is held is retried");
        let tuple = match retry.is_dead_letter() {
            true => self.decoder.as_it_came(record),
            false => self.decoder.decode(record)?,
        };
        retry.emit(out, tuple);
        Ok(true)
    }

    /// Whether new records must wait for acks.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.held_bytes >= MAX_HELD_BYTES || self.retries.is_full()
    }

    /// Emits a new record, under an id that no held one has. If it cannot be decoded it becomes a
    /// dead letter, and if there are none, the error fails the job.
    #[inline]
    pub fn offer(&mut self, id: u64, record: R, out: &mut SpoutOutput) -> Result<()> {
        let emitted = self.decoder.decode(&record).map(|tuple| {
            let is_wanted = !self.retries.diverts(id);
            is_wanted.then(|| out.emit(id, tuple)).is_some()
        });
        let emitted = emitted.map_err(|why| format!("{} {why}", record.origin()));
        self.held_bytes += payload_bytes(&record);
        self.held.insert(id, record);
        match emitted {
            Ok(true) => return Ok(()),
            Ok(false) => {}
            Err(cause) => {
                let failure = Failure { component: self.component.clone(), cause: cause.into() };
                self.retries.give_up(id, failure)?;
            }
        }
        // At once, so that no checkpoint falls between taking the record and emitting it.
        self.replay(out).map(drop)
    }

    /// Gives the record back, for the spout to acknowledge to its server.
    #[inline]
    pub fn ack(&mut self, id: u64) -> Option<R> {
        self.retries.ack(id);
        self.held.remove(id).inspect(|record| self.held_bytes -= payload_bytes(record))
    }

    pub fn fail(&mut self, id: u64, failure: &Failure) {
        if self.held.get(id).is_some() {
            self.retries.fail(id, failure);
        }
    }

    pub fn failed_earlier(&mut self, id: u64, failure: &Failure, times: u32) {
        self.retries.failed_earlier(id, failure, times);
    }

    /// What `next` returns when it has nothing to emit: `wanted`, unless retries come first.
    pub fn pause(&self, wanted: Next, now: Instant) -> Next {
        // An ack makes room, and does not end a wait.
        if self.is_full() { Next::Idle } else { self.retries.pause(wanted, now) }
    }

    /// The records that no saved position may pass, in no order.
    pub fn unsettled<'a>(
        &'a self,
        positions: &Positions<'a>,
    ) -> impl Iterator<Item = &'a R> + use<'a, R> {
        let ids = positions.unacked().iter().copied().chain(self.retries.waiting());
        self.held.among(ids)
    }
}

#[inline]
fn payload_bytes(record: &impl Record) -> usize {
    record.payload().map_or(0, <[u8]>::len)
}
