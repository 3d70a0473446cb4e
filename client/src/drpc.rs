//! Calling a function that a topology serves.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use squall_protocol::drpc::{CallFailure, DEFAULT_DEADLINE, Drpc, LONGEST_DEADLINE, Outcome};
use squall_transport::{Error, new_request_id};
use tokio::time::{Instant, timeout_at};

use crate::{Client, Result};

impl Client {
    /// Calls a function of the caller's own tenant, and waits up to 30 s for its answer.
    pub async fn call_function(&self, function: &str, args: &str) -> Result<Outcome> {
        let (function, args) = (function.to_owned(), args.to_owned());
        self.drpc(Drpc { tenant: None, function, args, within: DEFAULT_DEADLINE }).await
    }

    /// Unlike other calls, this is tried again only if it is known not to have run.
    pub async fn drpc(&self, call: Drpc) -> Result<Outcome> {
        let deadline = Instant::now() + call.within.min(LONGEST_DEADLINE);
        let (call, may_have_run) = (&call, &AtomicBool::new(false));
        let attempts = self.on_leader(move |connection| async move {
            if may_have_run.load(Relaxed) {
                return Ok(Err(CallFailure::Interrupted));
            }
            let call = Drpc { within: deadline - Instant::now(), ..call.clone() };
            let (_, mut replies) = self.start(&connection, new_request_id(), call).await?;
            may_have_run.store(true, Relaxed);
            let reply = replies.expect().await;
            may_have_run.store(!matches!(reply, Err(Error::Refused(_))), Relaxed);
            Ok(reply?)
        });
        timeout_at(deadline, attempts).await.unwrap_or(Ok(Err(CallFailure::TimedOut)))
    }
}
