//! Keeps one child running for a task, and deals with the messages that spouts and bolts share.

use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use squall_topology::{Error, Result, TaskContext, Value};

use crate::Shell;
use crate::cause::Cause;
use crate::child::{Child, Read};
use crate::message::{self, Emission, Message, excerpt};

const TIMEOUT_KEY: &str = "topology.subprocess.timeout.secs";
const DEFAULT_TIMEOUT_SECONDS: f64 = 30.0;
/// Loading a program can take much longer than answering a message.
const START_TIMEOUTS: u32 = 10;
const FIRST_RESTART_DELAY: Duration = Duration::from_millis(50);
const MAX_RESTART_DELAY: Duration = Duration::from_secs(10);

/// What a component has to act on.
pub enum Event {
    /// The child has answered the handshake.
    Started,
    Emit(Emission),
    Ack(Value),
    Fail(Value),
    Sync,
    /// The child reported an error, and lives on for now.
    Error(Cause),
    /// The child did something wrong that does no harm.
    Complaint(String),
    /// The child is gone, and another will be started.
    Ended(Cause, Ending),
    /// The child logged something, say.
    Handled,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// It exited with status 0, and had nothing to complain of.
    Clean,
    /// It exited because of its last [`Event::Error`].
    OfItsError,
    Unforeseen,
}

pub struct Supervisor {
    pub context: TaskContext,
    shell: Shell,
    timeout: Duration,
    child: Option<Child>,
    started: bool,
    /// Since when the child has owed a message.
    quiet_since: Instant,
    restart_at: Instant,
    restart_delay: Duration,
    /// The child's `error`, if it has done no work since.
    last_error: Option<Cause>,
    /// A message that came behind a stray line.
    put_off: Option<Message>,
}

impl Supervisor {
    /// Blocks until the first child speaks, so that one which cannot start fails the job.
    pub fn start(shell: &Shell, context: &TaskContext) -> Result<Self> {
        let seconds = match shell.config.get(TIMEOUT_KEY) {
            Some(own) => own.as_f64(),
            None => context.config(TIMEOUT_KEY)?.or(Some(DEFAULT_TIMEOUT_SECONDS)),
        };
        let timeout = seconds.filter(|seconds| (0.001..=1e9).contains(seconds));
        let timeout = timeout.with_context(|| format!("`{TIMEOUT_KEY}` must be above zero"))?;
        let child = Child::spawn(shell, context)?;
        let mut supervisor = Self {
            context: context.clone(),
            shell: shell.clone(),
            timeout: Duration::from_secs_f64(timeout),
            child: Some(child),
            started: false,
            quiet_since: Instant::now(),
            restart_at: Instant::now(),
            restart_delay: FIRST_RESTART_DELAY,
            last_error: None,
            put_off: None,
        };
        loop {
            match supervisor.read(true) {
                Ok(true) => return Ok(supervisor),
                Ok(false) => supervisor.wait(Duration::MAX),
                Err(trouble) => bail!("{}", supervisor.end(trouble).0.gist),
            }
        }
    }

    /// Whether there is a child that can be sent messages.
    pub fn is_ready(&self) -> bool {
        self.started
    }

    pub fn send(&mut self, json: impl AsRef<[u8]>) {
        if let Some(child) = &mut self.child {
            child.send(json.as_ref());
        }
    }

    /// Starts the clock on a child that owed nothing.
    pub fn expect_answer(&mut self) {
        self.quiet_since = Instant::now();
    }

    pub fn flush(&mut self) -> Result<()> {
        self.child.as_mut().map_or(Ok(()), Child::flush)
    }

    pub fn wake_on_output(&self) -> Result<()> {
        self.child.as_ref().map_or(Ok(()), Child::wake_on_output)
    }

    /// How long until a silent child is given up, or the next is started.
    pub fn patience(&self) -> Duration {
        let deadline = match self.child {
            Some(_) => self.quiet_since + self.allowed_silence(),
            None => self.restart_at,
        };
        deadline.saturating_duration_since(Instant::now())
    }

    /// Blocks until the child does something, for `limit` at most.
    pub fn wait(&mut self, limit: Duration) {
        let limit = limit.min(self.patience());
        if let Some(child) = &mut self.child {
            // A pipe that cannot be watched shows as silence.
            child.wait(limit).ok();
        }
    }

    /// `owed` says whether silence counts against the child.
    pub fn poll(&mut self, owed: bool) -> Option<Event> {
        self.try_poll(owed).unwrap_or_else(|trouble| {
            let (cause, ending) = self.end(trouble);
            self.restart_at = Instant::now() + self.restart_delay;
            self.restart_delay = MAX_RESTART_DELAY.min(self.restart_delay * 2);
            Some(Event::Ended(cause, ending))
        })
    }

    /// Ends the child, and lets its last lines reach the log.
    pub fn stop(self) {
        self.child.map(Child::end);
    }

    fn allowed_silence(&self) -> Duration {
        if self.started { self.timeout } else { self.timeout * START_TIMEOUTS }
    }

    fn try_poll(&mut self, owed: bool) -> Result<Option<Event>> {
        if let Some(message) = self.put_off.take() {
            return Ok(Some(self.handle(message)));
        }
        if self.child.is_none() && self.patience().is_zero() {
            let mut child = Child::spawn(&self.shell, &self.context)?;
            child.flush()?;
            self.child = Some(child);
            self.expect_answer();
        }
        if !self.read(owed)? {
            return Ok(None);
        }
        let Some(frame) = self.child.as_mut().and_then(|child| child.frames.take()) else {
            return Ok(None);
        };
        self.quiet_since = Instant::now();
        let (message, stray) = message::decode(frame)?;
        if let Some(stray) = stray {
            self.context.log(String::from_utf8_lossy(stray));
            let advice = "which is for the protocol alone: print to stderr";
            let complaint = format!("the child printed {} on stdout, {advice}", excerpt(stray));
            self.put_off = Some(message);
            return Ok(Some(Event::Complaint(complaint)));
        }
        Ok(Some(self.handle(message)))
    }

    /// Whether a whole frame is there.
    fn read(&mut self, owed: bool) -> Result<bool> {
        let Some(child) = &mut self.child else { return Ok(false) };
        match child.read()? {
            Read::Frame => Ok(true),
            Read::Closed => Err(Closed.into()),
            Read::NothingYet if (owed || !self.started) && self.patience().is_zero() => {
                let limit = self.allowed_silence();
                bail!("it sent no message for {limit:?} (see `{TIMEOUT_KEY}`)")
            }
            Read::NothingYet => Ok(false),
        }
    }

    fn handle(&mut self, message: Message) -> Event {
        match message {
            Message::Pid if !self.started => {
                self.started = true;
                return Event::Started;
            }
            Message::Emit(emission) => {
                self.last_error = None;
                return Event::Emit(emission);
            }
            Message::Ack(id) => {
                self.last_error = None;
                return Event::Ack(id);
            }
            Message::Fail(id) => return Event::Fail(id),
            Message::Sync => {
                if self.last_error.is_none() {
                    self.restart_delay = FIRST_RESTART_DELAY;
                }
                return Event::Sync;
            }
            Message::Error(text) => {
                self.context.log(&text);
                return Event::Error(self.last_error.insert(Cause::of(&text)).clone());
            }
            Message::Unknown(command) => {
                return Event::Complaint(format!(
                    "the child sent the unknown command {command:.60}"
                ));
            }
            Message::Log { level, text } => self.context.log(format_args!("{level}: {text}")),
            Message::Metric { name, value: Value::Int(count @ 0..) } => {
                self.context.counter(&name).add(count as u64);
            }
            Message::Metric { name, value: Value::Float(level) } if level.is_finite() => {
                self.context.gauge(&name).set(level);
            }
            Message::Metric { .. } | Message::Pid => {}
        }
        Event::Handled
    }

    /// Says what became of the child.
    fn end(&mut self, trouble: Error) -> (Cause, Ending) {
        let unforeseen = |gist| (Cause::plain(gist), Ending::Unforeseen);
        let started = std::mem::take(&mut self.started);
        let last_error = self.last_error.take();
        let Some(child) = self.child.take() else { return unforeseen(format!("{trouble:#}")) };
        let printed = match child.frames.rest().trim_ascii() {
            // Half a message tells nothing.
            [] | [b'{', b'"', ..] => String::new(),
            stray => format!(", after printing {} on stdout", excerpt(stray)),
        };
        if !trouble.is::<Closed>() {
            child.end();
            return unforeseen(format!("the child was stopped: {trouble:#}{printed}"));
        }
        child.await_exit();
        let (status, stderr) = child.end();
        let ending = match (&last_error, status.and_then(|status| status.code())) {
            (None, Some(0)) if started => Ending::Clean,
            (Some(_), Some(_)) => Ending::OfItsError,
            _ => Ending::Unforeseen,
        };
        let when = if started { "" } else { " before its handshake" };
        let status = status.map(|status| format!(" ({status})")).unwrap_or_default();
        let Cause { gist, trace } = last_error.unwrap_or_else(|| Cause::of(&stderr));
        let colon = if gist.is_empty() { "" } else { ": " };
        let gist = format!("the child ended{when}{status}{printed}{colon}{gist}");
        (Cause { gist, trace }, ending)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("its stdout closed")]
struct Closed;
