//! A connection that is made again, with backoff, whenever it breaks.

use std::time::{Duration, Instant};

use anyhow::Context;
use squall_topology::{Result, TaskContext};

use crate::retries::backoff;

/// A server that is silent for this long counts as lost.
pub const TIMEOUT: Duration = Duration::from_secs(20);

/// An outside system, and how to reach it.
pub trait Server {
    type Connection;

    /// Starts each of its errors, as in `Redis at db:6379`. It must hold no secret.
    fn label(&self) -> String;

    /// Gives up after about [`TIMEOUT`], as the connection's calls should.
    fn connect(&self) -> Result<Self::Connection>;
}

/// One task's connection to a [`Server`]. While it is down, `squall status` shows why.
pub struct Link<S: Server> {
    server: S,
    connection: Option<S::Connection>,
    context: Option<TaskContext>,
    /// Since the last success.
    failures: u32,
    retry_at: Option<Instant>,
}

impl<S: Server> Link<S> {
    pub fn new(server: S) -> Self {
        Self { server, connection: None, context: None, failures: 0, retry_at: None }
    }

    pub fn server(&self) -> &S {
        &self.server
    }

    /// Call it from `open` or `prepare`. It connects at once, so that a wrong address or password
    /// fails a job that is starting.
    pub fn open(&mut self, context: &TaskContext) -> Result<()> {
        self.context = Some(context.clone());
        self.attempt(Instant::now(), |_| Ok(()))
    }

    /// How long to wait before the next attempt, if one has just failed.
    #[inline]
    pub fn wait(&self, now: Instant) -> Option<Duration> {
        self.retry_at.filter(|&at| at > now).map(|at| at - now)
    }

    /// Runs `work`, after connecting if need be. Any error ends the connection.
    pub fn attempt<T>(
        &mut self,
        now: Instant,
        work: impl FnOnce(&mut S::Connection) -> Result<T>,
    ) -> Result<T> {
        let fresh = self.connection.is_none();
        let outcome = self.connection().and_then(work).with_context(|| self.server.label());
        match &outcome {
            Ok(_) if fresh => {
                (self.failures, self.retry_at) = (0, None);
                self.context.iter().for_each(|context| context.clear_trouble());
            }
            Ok(_) => {}
            Err(error) => {
                self.connection = None;
                self.failures = self.failures.saturating_add(1);
                self.retry_at = Some(now + backoff(self.failures));
                self.context.iter().for_each(|context| context.set_trouble(format!("{error:#}")));
            }
        }
        outcome
    }

    fn connection(&mut self) -> Result<&mut S::Connection> {
        match &mut self.connection {
            Some(connection) => Ok(connection),
            none => Ok(none.insert(self.server.connect().context("cannot connect")?)),
        }
    }
}
