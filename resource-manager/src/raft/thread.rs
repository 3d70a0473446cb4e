//! The thread that Raft has to itself, with a socket of its own to dial from.
//!
//! A leader with thousands of agents can have more tasks ready than it runs in an election timeout.
//! Heartbeats that queued behind those would cost it the lead.

use std::io;

use squall_transport::Endpoint;
use tokio::runtime::{Builder, Handle, Runtime};

pub struct RaftThread {
    runtime: Option<Runtime>,
    dialler: Endpoint,
}

impl RaftThread {
    /// `dialler` opens its socket when it is first used, which must be on this thread.
    pub fn start(dialler: Endpoint) -> io::Result<Self> {
        let mut builder = Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).thread_name("raft").enable_all().build()?;
        Ok(Self { runtime: Some(runtime), dialler })
    }

    pub fn handle(&self) -> &Handle {
        self.runtime.as_ref().expect("it runs until it is dropped").handle()
    }

    /// What `work` spawns stays on the thread.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> T {
        let ended = self.handle().spawn(work).await;
        ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic.into_panic()))
    }

    /// Returns once its tasks have let go of the log.
    pub async fn stop(mut self) {
        let dialler = self.dialler.clone();
        self.run(async move { dialler.close().await }).await;
        let runtime = self.runtime.take();
        tokio::task::spawn_blocking(move || drop(runtime)).await.ok();
    }
}

impl Drop for RaftThread {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
