use std::collections::{BTreeMap, VecDeque};
use std::io::Write;
use std::time::{Duration, Instant};

use squall_topology::{Bolt, Guarantee, Kept, Output, Readiness, Result, Row, TaskContext, Value};

use crate::Shell;
use crate::backlog::{Backlog, Unread};
use crate::cause::Cause;
use crate::handshake::seconds;
use crate::message::Emission;
use crate::supervisor::{Ending, Event, Supervisor};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// How long one turn of reading lasts, and how long a busy child's output is left to gather.
const TURN: Duration = Duration::from_millis(1);
/// A child with this many tuples ahead of it is busy for longer than a turn.
const BUSY_BACKLOG: usize = 200;
const MAX_HELD: usize = 500_000;

/// A bolt that runs in a child process. The topology declares its streams.
pub struct ShellBolt {
    shell: Shell,
    task: Option<Task>,
}

impl ShellBolt {
    pub fn new(shell: Shell) -> Self {
        Self { shell, task: None }
    }

    fn task(&mut self) -> &mut Task {
        self.task.as_mut().expect("`prepare` comes first")
    }
}

impl Bolt for ShellBolt {
    type Input<'a> = Row<'a>;

    fn prepare(&mut self, context: &TaskContext) -> Result<()> {
        self.task = Some(Task::new(Supervisor::start(&self.shell, context)?));
        context.waker().wake_by_ref();
        Ok(())
    }

    fn execute(&mut self, row: Row, out: &mut Output) -> Result<()> {
        self.task().execute(row, out)
    }

    fn tick(&mut self, _: &mut Output) -> Result<()> {
        self.task().tick()
    }

    fn wake(&mut self, out: &mut Output) -> Result<()> {
        self.task().wake(out)
    }

    fn end_batch(&mut self) -> Result<()> {
        self.task().child.flush()
    }

    fn readiness(&self) -> Readiness {
        self.task.as_ref().map_or(Readiness::Ready, Task::readiness)
    }

    fn finish(&mut self, out: &mut Output) -> Result<()> {
        self.task().finish(out);
        Ok(())
    }

    fn cleanup(&mut self) {
        if let Some(task) = self.task.take() {
            task.child.stop();
        }
    }
}

struct Task {
    child: Supervisor,
    /// For each input, the members of a tuple's message that name it.
    sources: Vec<String>,
    tracked: bool,
    /// Tuples count up from 1. Ticks and heartbeats count down from -1.
    last_id: i64,
    last_system_id: i64,
    backlog: Backlog,
    /// What a dead child had not come to.
    orphans: VecDeque<Unread>,
    /// Tuples that the child has yet to ack or fail, and since when.
    held: BTreeMap<i64, (Kept, Instant)>,
    /// The latest ack waits for the child's next step, in case it goes on to anchor to that tuple.
    last_acked: Option<(i64, Kept)>,
    /// The child's `error`, to be the cause of the `fail`s that follow.
    error: Option<Cause>,
    /// A tuple has failed of it, and so the job's errors have it.
    error_is_listed: bool,
    /// pystorm follows an `error` with a `sync` that answers nothing.
    after_error: bool,
    /// The child's last act was to fail a tuple, which would explain its exit.
    just_failed: bool,
    /// Unanswered heartbeats up to the one behind the latest tick.
    tick_behind: usize,
    upkeep_at: Instant,
    frontier_at_upkeep: i64,
}

impl Task {
    fn new(child: Supervisor) -> Self {
        let context = &child.context;
        let source = |input| {
            let (component, stream) = context.source(input);
            format!(r#""comp":{},"stream":{}"#, Value::from(component), Value::from(stream))
        };
        Self {
            sources: (0..context.component().inputs.len()).map(source).collect(),
            tracked: context.plan().settings.guarantee != Guarantee::AtMostOnce
                || context.plan().components.iter().any(|it| it.function.is_some()),
            child,
            last_id: 0,
            last_system_id: 0,
            backlog: Backlog::default(),
            orphans: VecDeque::new(),
            held: BTreeMap::new(),
            last_acked: None,
            error: None,
            error_is_listed: false,
            after_error: false,
            just_failed: false,
            tick_behind: 0,
            upkeep_at: Instant::now(),
            frontier_at_upkeep: 0,
        }
    }

    fn readiness(&self) -> Readiness {
        if !self.child.is_ready() || self.backlog.is_full() || !self.orphans.is_empty() {
            Readiness::Full
        } else if self.backlog.unread().len() > 0 {
            Readiness::Occupied
        } else if !self.held.is_empty() || self.last_acked.is_some() {
            Readiness::Working
        } else {
            Readiness::Ready
        }
    }

    fn execute(&mut self, row: Row, out: &mut Output) -> Result<()> {
        self.last_id += 1;
        let (id, origin) = (self.last_id, out.origin());
        let (source, task) = (&self.sources[origin.input], origin.task);
        let mut json = Vec::with_capacity(256);
        write!(json, r#"{{"id":"{id}",{source},"task":{task},"tuple":["#)?;
        for (column, value) in row.values().enumerate() {
            json.extend((column > 0).then_some(b','));
            value.write_json(&mut json)?;
        }
        json.extend(b"]}");
        let now = Instant::now();
        if self.tracked {
            self.held.insert(id, (out.keep(), now));
        }
        self.feed(id, json, now);
        Ok(())
    }

    fn feed(&mut self, id: i64, json: Vec<u8>, now: Instant) {
        self.child.send(&json);
        self.backlog.push(id, json, now);
        if self.backlog.wants_heartbeat() {
            self.heartbeat();
        }
    }

    fn tick(&mut self) -> Result<()> {
        // Ticks do not pile up behind one that the child has not come to.
        if self.child.is_ready() && self.tick_behind == 0 {
            let interval = seconds(self.child.context.component().tick.unwrap_or_default());
            self.send_system(&format!(
                r#""comp":"__system","stream":"__tick","tuple":[{interval}]"#
            ));
            self.heartbeat();
            self.tick_behind = self.backlog.unanswered_heartbeats();
        }
        self.child.flush()
    }

    fn heartbeat(&mut self) {
        if self.backlog.unanswered_heartbeats() == 0 {
            self.child.expect_answer();
        }
        self.send_system(r#""comp":null,"stream":"__heartbeat","tuple":[]"#);
        self.backlog.heartbeat_sent();
    }

    fn send_system(&mut self, members: &str) {
        self.last_system_id -= 1;
        self.child.send(format!(r#"{{"id":"{}","task":-1,{members}}}"#, self.last_system_id));
    }

    fn wake(&mut self, out: &mut Output) -> Result<()> {
        let began = Instant::now();
        let (mut heard, mut waits_for_us, mut drained) = (false, false, false);
        while !drained && began.elapsed() < TURN {
            match self.child.poll(self.backlog.unanswered_heartbeats() > 0) {
                Some(event) => {
                    heard = true;
                    waits_for_us |= matches!(&event, Event::Emit(emission) if emission.needs_tasks);
                    self.handle(event, out);
                }
                // Such a child stops at every emit. Waiting here saves it a second wake-up each time.
                None if waits_for_us && self.backlog.unread().len() > 0 => {
                    self.child.wait(TURN.saturating_sub(began.elapsed()));
                }
                None => drained = true,
            }
        }
        while self.child.is_ready() && !self.backlog.is_full() {
            let Some(Unread { id, json, .. }) = self.orphans.pop_front() else { break };
            self.feed(id, json, began);
        }
        let upkeep_due = began >= self.upkeep_at;
        if upkeep_due {
            self.upkeep(began);
        }
        let probe = upkeep_due || self.last_acked.is_some();
        if probe && self.child.is_ready() && self.backlog.unanswered_heartbeats() == 0 {
            self.heartbeat();
        }
        self.child.flush()?;

        if !drained {
            self.child.context.waker().wake_by_ref();
        } else if heard && !waits_for_us && self.backlog.unread().len() >= BUSY_BACKLOG {
            // The child pays for each write that wakes a reader.
            out.wake_after(TURN);
        } else {
            self.child.wake_on_output()?;
        }
        out.wake_after(self.upkeep_at.saturating_duration_since(began));
        if !self.child.is_ready() {
            out.wake_after(self.child.patience());
        }
        Ok(())
    }

    fn upkeep(&mut self, now: Instant) {
        self.upkeep_at = now + HEARTBEAT_INTERVAL;
        let frontier = self.orphans.front().map_or(i64::MAX, |tuple| tuple.id);
        let frontier = frontier.min(self.backlog.frontier());
        // Waiting in a queue that moves is not being stuck.
        if std::mem::replace(&mut self.frontier_at_upkeep, frontier) != frontier {
            for (_, (kept, since)) in self.held.range_mut(frontier..) {
                kept.extend_timeout();
                *since = now;
            }
        }
        let timeout = self.child.context.plan().settings.message_timeout;
        let limit = timeout.map_or(Duration::MAX, |timeout| timeout.saturating_mul(2));
        while let Some((&id, (_, since))) = self.held.first_key_value()
            && id < frontier
            && (now.duration_since(*since) > limit || self.held.len() > MAX_HELD)
            && let Some((kept, _)) = self.held.remove(&id)
        {
            kept.fail("the child neither acked nor failed the tuple");
        }
    }

    /// Takes in what the child emits after its last ack.
    fn finish(&mut self, out: &mut Output) {
        self.heartbeat();
        while self.child.is_ready() && self.backlog.unanswered_heartbeats() > 0 {
            match self.child.poll(true) {
                Some(event) => self.handle(event, out),
                None => self.child.wait(Duration::MAX),
            }
        }
        self.close_error(out);
    }

    fn handle(&mut self, event: Event, out: &mut Output) {
        let after_error = std::mem::take(&mut self.after_error);
        match event {
            Event::Emit(_) | Event::Ack(_) | Event::Error(_) => self.close_error(out),
            Event::Sync if !after_error => self.close_error(out),
            _ => {}
        }
        match event {
            Event::Started => self.heartbeat(),
            Event::Emit(emission) => self.emit(&emission, out),
            Event::Ack(id) => {
                self.just_failed = false;
                if let Some(settled) = self.settle(&id, "acked", out) {
                    self.last_acked = Some(settled);
                }
            }
            Event::Fail(id) => {
                self.just_failed = true;
                if let Some((_, kept)) = self.settle(&id, "failed", out) {
                    self.error_is_listed = true;
                    match &self.error {
                        Some(cause) => kept.fail(cause),
                        None => kept.fail("the child failed the tuple"),
                    }
                }
            }
            Event::Sync => {
                self.release_ack();
                self.tick_behind = self.tick_behind.saturating_sub(1);
                match self.backlog.heartbeat_answered() {
                    // It proves nothing, so ask again.
                    Some(_) if after_error => self.heartbeat(),
                    Some(id) => {
                        self.just_failed = false;
                        self.backlog.mark_read(id, Instant::now());
                    }
                    None => {}
                }
            }
            Event::Error(cause) => {
                (self.error, self.error_is_listed, self.after_error) = (Some(cause), false, true);
            }
            Event::Complaint(cause) => out.report(cause, None),
            Event::Ended(cause, ending) => self.recover(&cause, ending, out),
            Event::Handled => {}
        }
    }

    /// The child has moved on from its `error`, which is listed now unless a tuple failed of it.
    fn close_error(&mut self, out: &mut Output) {
        if let Some(cause) = self.error.take().filter(|_| !self.error_is_listed) {
            out.report(format_args!("the child reported: {cause}"), None);
        }
    }

    /// The tuple that the child means, unless it is a tick or nothing is tracked.
    fn named(&mut self, id: &Value) -> Option<i64> {
        let id = match id {
            Value::Text(text) => text.parse().unwrap_or(0),
            Value::Int(id) => *id,
            _ => 0,
        };
        if id <= self.last_id {
            self.backlog.mark_read(id, Instant::now());
        }
        (self.tracked && id >= 0).then_some(id)
    }

    fn settle(&mut self, id: &Value, verb: &str, out: &mut Output) -> Option<(i64, Kept)> {
        self.release_ack();
        let id = self.named(id)?;
        let held = self.held.remove(&id);
        if held.is_none() {
            out.report(format_args!("the child {verb} {NOT_HELD}"), None);
        }
        held.map(|(kept, _)| (id, kept))
    }

    fn release_ack(&mut self) {
        if let Some((_, kept)) = self.last_acked.take() {
            kept.ack();
        }
    }

    fn emit(&mut self, emission: &Emission, out: &mut Output) {
        self.just_failed = false;
        let ids: Vec<_> = emission.anchors.iter().filter_map(|id| self.named(id)).collect();
        let mut anchors = Vec::with_capacity(ids.len());
        for id in ids {
            match (self.held.get(&id), &self.last_acked) {
                (Some((kept, _)), _) => anchors.push(kept),
                (None, Some((acked, kept))) if *acked == id => {
                    out.report("the child anchored to a tuple after acking it: emit first", None);
                    anchors.push(kept);
                }
                _ => out.report(format_args!("the child anchored to {NOT_HELD}"), None),
            }
        }
        if let Some(tasks) = emission.send(out.anchored_to(anchors)) {
            self.child.send(tasks);
            // The emit may have waited for room, and the child with it.
            self.child.expect_answer();
        }
    }

    /// Fails what the dead child was working on. The rest goes to the next child, so that one bad
    /// tuple does not use up the attempts of those behind it.
    fn recover(&mut self, cause: &Cause, ending: Ending, out: &mut Output) {
        self.release_ack();
        let mut unread = self.backlog.reset();
        let queued = unread.len();
        unread.append(&mut self.orphans);
        let frontier =
            |unread: &VecDeque<Unread>| unread.front().map_or(i64::MAX, |tuple| tuple.id);
        let explained = self.just_failed || self.held.range(..frontier(&unread)).next().is_some();
        if !self.tracked {
            // It may have read any of these, and none may be done twice.
            unread.drain(..queued);
        } else if !explained && queued > 0 {
            unread.pop_front();
        }
        let spared = self.held.split_off(&frontier(&unread));
        let lost = std::mem::replace(&mut self.held, spared);
        let of_error = ending == Ending::OfItsError && self.error.take().is_some();
        self.close_error(out);
        if of_error && self.error_is_listed {
            self.child.context.log(&cause.gist);
        } else if lost.is_empty() {
            out.report(cause, None);
        }
        lost.into_values().for_each(|(kept, _)| kept.fail(cause));
        (self.orphans, self.just_failed, self.tick_behind) = (unread, false, 0);
    }
}

const NOT_HELD: &str = "a tuple that it does not hold: one already acked, failed or timed out";
