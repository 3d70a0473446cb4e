use std::collections::VecDeque;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use squall_topology::{Failure, Next, Result, Spout, SpoutOutput, TaskContext, Value, fatal};

use crate::Shell;
use crate::message::Emission;
use crate::supervisor::{Ending, Event, Supervisor};

/// A round of commands grows while the child gets through it sooner than this.
const TARGET_ROUND: Duration = Duration::from_millis(10);
const MAX_NEXTS: usize = 256;
const MAX_NOTICES: usize = 4 * MAX_NEXTS;
const FIRST_IDLE: Duration = Duration::from_millis(1);
const MAX_IDLE: Duration = Duration::from_millis(100);

/// A spout that runs in a child process. The topology declares its streams.
///
/// A child that exits with status 0 has come to the end of its input.
pub struct ShellSpout {
    shell: Shell,
    task: Option<Task>,
}

impl ShellSpout {
    pub fn new(shell: Shell) -> Self {
        Self { shell, task: None }
    }

    fn task(&mut self) -> &mut Task {
        self.task.as_mut().expect("`open` comes first")
    }
}

impl Spout for ShellSpout {
    fn open(&mut self, context: &TaskContext) -> Result<()> {
        let child = Supervisor::start(&self.shell, context)?;
        let (last_id, pending, active, put_off, session) = Default::default();
        self.task = Some(Task { child, last_id, pending, active, put_off, session });
        Ok(())
    }

    fn next(&mut self, out: &mut SpoutOutput) -> Result<Next> {
        self.task().next(out)
    }

    fn ack(&mut self, id: u64) {
        self.task().settle(id, "ack");
    }

    fn fail(&mut self, id: u64, _: &Failure) {
        self.task().settle(id, "fail");
    }

    fn activate(&mut self) {
        self.task().set_active(true);
    }

    fn deactivate(&mut self) {
        self.task().set_active(false);
    }

    fn close(&mut self) {
        if let Some(mut task) = self.task.take() {
            task.deliver_notices();
            task.child.stop();
        }
    }
}

struct Task {
    child: Supervisor,
    last_id: u64,
    /// The child's id of each message. It may use one twice, so ours are the keys.
    pending: HashMap<u64, Value>,
    active: bool,
    /// What came while there was no output to act on it with.
    put_off: VecDeque<Event>,
    session: Session,
}

/// The conversation with one child.
#[derive(Default)]
struct Session {
    /// Commands other than `next`, not yet sent.
    notices: VecDeque<(&'static str, Value)>,
    /// Commands whose `sync` is still to come.
    unanswered: VecDeque<&'static str>,
    /// `None` until it first emits.
    needs_tasks: Option<bool>,
    /// When the round under way began, if it has a `next`.
    round: Option<Instant>,
    emitted_in_round: bool,
    nexts: usize,
    idle: Duration,
    rest_until: Option<Instant>,
    exhausted: bool,
}

impl Task {
    fn settle(&mut self, id: u64, command: &'static str) {
        if let Some(id) = self.pending.remove(&id) {
            self.notify(command, id);
        }
    }

    fn set_active(&mut self, active: bool) {
        if std::mem::replace(&mut self.active, active) != active {
            self.notify(if active { "activate" } else { "deactivate" }, "".into());
        }
    }

    fn notify(&mut self, command: &'static str, id: Value) {
        self.session.notices.push_back((command, id));
        if !self.active {
            self.deliver_notices();
        } else if self.session.notices.len() == 1 {
            self.child.context.waker().wake_by_ref();
        }
    }

    /// Blocks until the child has heard them, for when `next` is not being called. A child that
    /// waits for task ids meanwhile has to wait until it is.
    fn deliver_notices(&mut self) {
        let stuck = |event: &Event| match event {
            Event::Emit(emission) => emission.needs_tasks,
            Event::Ended(..) => true,
            _ => false,
        };
        while self.child.is_ready()
            && self.put_off.len() < MAX_NOTICES
            && !self.put_off.back().is_some_and(stuck)
        {
            if self.session.unanswered.is_empty() && !self.send_round(0) {
                return;
            }
            match self.child.poll(true) {
                Some(Event::Sync) => drop(self.session.unanswered.pop_front()),
                Some(Event::Handled) => {}
                Some(event) => self.put_off.push_back(event),
                None => self.child.wait(Duration::MAX),
            }
        }
    }

    fn next(&mut self, out: &mut SpoutOutput) -> Result<Next> {
        if self.session.exhausted {
            let Session { notices, unanswered, .. } = &mut self.session;
            if notices
                .drain(..)
                .map(|notice| notice.0)
                .chain(unanswered.drain(..))
                .any(|c| c == "fail")
            {
                return Err(fatal(
                    "a message failed, and the child exited before it could replay it",
                ));
            }
            return Ok(Next::Done);
        }
        let owed = !self.session.unanswered.is_empty();
        if let Some(event) = self.put_off.pop_front().or_else(|| self.child.poll(owed)) {
            self.handle(event, out);
            // The child may be waiting for task ids, and the next call may be long in coming.
            self.child.flush()?;
            return Ok(Next::More);
        }
        if self.child.is_ready() && !owed {
            let rest = self.session.end_round(Instant::now());
            // A round of several would overshoot a cap on pending messages.
            let capped = self.child.context.plan().settings.max_pending.is_some();
            let nexts = if capped { 1 } else { self.session.nexts };
            if !self.send_round(if rest.is_zero() { nexts } else { 0 }) {
                return Ok(Next::After(rest));
            }
        }
        self.child.flush()?;
        self.child.wake_on_output()?;
        Ok(Next::After(self.child.patience()))
    }

    /// Whether there was anything to send.
    fn send_round(&mut self, nexts: usize) -> bool {
        let session = &mut self.session;
        // Storm sends one command at a time, so a child may take whatever follows an emit for its
        // task ids. One that asks for none cannot tell that several were sent at once.
        let limit = if session.needs_tasks == Some(false) { MAX_NOTICES + MAX_NEXTS } else { 1 };
        let nexts = std::iter::repeat_n(("next", "".into()), nexts);
        let notices = std::iter::from_fn(|| session.notices.pop_front());
        for (command, id) in notices.chain(nexts).take(limit) {
            self.child.send(format!(r#"{{"command":"{command}","id":{id}}}"#));
            session.unanswered.push_back(command);
        }
        if session.unanswered.back() == Some(&"next") {
            (session.round, session.emitted_in_round) = (Some(Instant::now()), false);
        }
        self.child.expect_answer();
        !session.unanswered.is_empty()
    }

    fn handle(&mut self, event: Event, out: &mut SpoutOutput) {
        match event {
            Event::Emit(emission) => self.emit(emission, out),
            Event::Sync => drop(self.session.unanswered.pop_front()),
            Event::Ack(_) | Event::Fail(_) => {
                out.report("the child sent `ack` or `fail`, which only a bolt may", None);
            }
            Event::Error(cause) => out.report(format_args!("the child reported: {cause}"), None),
            Event::Complaint(cause) => out.report(cause, None),
            Event::Ended(_, Ending::Clean) => self.session.exhausted = true,
            Event::Ended(mut cause, ending) => {
                if let Some(command) = self.session.unanswered.front() {
                    cause.gist += &format!("; it owed the `sync` of `{command}`");
                }
                match ending {
                    Ending::OfItsError => self.child.context.log(cause.gist),
                    _ => out.report(cause, None),
                }
                // The next child knows nothing of this one's messages.
                self.pending.clear();
                self.session = Session::default();
                self.notify("activate", "".into());
            }
            Event::Started | Event::Handled => {}
        }
    }

    fn emit(&mut self, mut emission: Emission, out: &mut SpoutOutput) {
        *self.session.needs_tasks.get_or_insert(false) |= emission.needs_tasks;
        self.session.emitted_in_round = true;
        let emit = match emission.id.take() {
            Some(id) => {
                self.last_id += 1;
                self.pending.insert(self.last_id, id);
                out.message(self.last_id)
            }
            None => out.untracked(),
        };
        if let Some(tasks) = emission.send(emit) {
            self.child.send(tasks);
            self.child.expect_answer();
        }
    }
}

impl Session {
    /// Sizes the next round, and says how long to rest before it.
    fn end_round(&mut self, now: Instant) -> Duration {
        if let Some(began) = self.round.take() {
            let brisk = self.emitted_in_round && now.duration_since(began) < TARGET_ROUND;
            self.nexts = if brisk { self.nexts * 2 } else { self.nexts / 2 };
            self.idle = match self.emitted_in_round {
                true => Duration::ZERO,
                false => (self.idle * 2).clamp(FIRST_IDLE, MAX_IDLE),
            };
            self.rest_until = Some(now + self.idle);
        }
        self.nexts = self.nexts.clamp(1, MAX_NEXTS);
        self.rest_until.map_or(Duration::ZERO, |until| until.saturating_duration_since(now))
    }
}
