//! Relays calls of functions to the masters of the jobs that serve them.

use std::time::Duration;

use squall_protocol::drpc::{CallFailure, Drpc, LONGEST_DEADLINE, Outcome};
use squall_protocol::master::Invoke;
use squall_protocol::{JobId, Refusal, TenantName};
use squall_transport::Result;
use tokio::time::{Instant, sleep, timeout_at};

use super::Exchange;
use super::sessions::Party;
use crate::words::clean;

/// A call that its job cannot take yet is offered again after a quarter of its wait so far.
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

impl Exchange<'_> {
    pub(super) async fn drpc(&mut self, call: Drpc) -> Result<()> {
        let tenant = self.caller.tenant(call.tenant.clone());
        let deadline = Instant::now() + call.within.min(LONGEST_DEADLINE);
        let outcome = match self.server.limits.open_function_call(&tenant, call.args.len()) {
            Err(refusal) => Err(CallFailure::Busy(refusal.to_string())),
            Ok(_counted) => tokio::select! {
                () = self.sender.abandoned() => return Ok(()),
                relayed = timeout_at(deadline, self.relay(&tenant, call, deadline)) => {
                    relayed.unwrap_or(Ok(Err(CallFailure::TimedOut)))?
                }
            },
        };
        self.sender.reply::<Drpc>(&outcome).await
    }

    async fn relay(
        &self,
        tenant: &TenantName,
        call: Drpc,
        deadline: Instant,
    ) -> Result<Outcome, Refusal> {
        let started = Instant::now();
        loop {
            let jobs = self.server.replica.read().state.jobs_serving(tenant, &call.function)?;
            if jobs.is_empty() {
                return Ok(Err(CallFailure::Unknown(format!(
                    "no job of tenant {tenant} serves the function {:?}: see `squall list`",
                    call.function
                ))));
            }
            for job in jobs {
                let call = Drpc { within: deadline - Instant::now(), ..call.clone() };
                if let Some(outcome) = self.offer(job, call).await {
                    return Ok(outcome);
                }
            }
            sleep((started.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
            self.server.await_term().await?;
        }
    }

    /// `None` if the call has not run.
    async fn offer(&self, job: JobId, call: Drpc) -> Option<Outcome> {
        let reply = self.server.links.to(Party::Master(job))?.offer(Invoke(call)).await?;
        let mut outcome = reply.unwrap_or(Err(CallFailure::Interrupted));
        if let Err(CallFailure::Failed(cause)) = &mut outcome {
            clean(cause, &self.server.replica.read().state.secret_values(job));
        }
        Some(outcome)
    }
}
