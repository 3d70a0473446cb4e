//! Shares of the manager itself: request rates, connections and streams.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use squall_protocol::access::{Identity, Role};
use squall_protocol::manager::ManagerCall;
use squall_protocol::{GrantId, JobId, Refusal, TenantName};

use super::authorize::{Caller, Who};
use crate::state::State;

const STRANGERS_CONNECTED: usize = 4096;
const CONNECTIONS_PER_TENANT: usize = 1024;
const CONNECTIONS_PER_CONTAINER: usize = 8;
/// A quarter of the streams on an agent's connection.
const RELAYS_PER_TENANT: usize = 64;
const WATCHES_PER_TENANT: usize = 2048;
const FUNCTION_CALLS_PER_TENANT: usize = 2048;
/// A call counts once more for each this much of its text.
const FUNCTION_CALL_BYTES: usize = 64 << 10;
const LEAST_FUNCTION_CALL_RATE: u32 = 20_000;
/// Each holds a file open.
const UPLOADS_PER_TENANT: usize = 16;
const UPLOADS: usize = 256;
/// A second's worth of requests may come at once, and never fewer than one command makes.
const SMALLEST_BURST: u32 = 10;
/// A job of this many tasks can have each upload its state once a second.
const LEAST_TRANSFER_RATE: u32 = 2000;

/// A job pays for its own requests, so that it cannot lock its tenant's users out.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Payer {
    Tenant(TenantName),
    Job(JobId),
    /// Of a job's state, apart so that they cannot crowd its master out.
    Transfers(JobId),
    /// Apart, so that a popular function cannot lock its owners out.
    FunctionCalls(TenantName),
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Pool {
    Strangers,
    TenantConnections(TenantName),
    ContainerConnections(GrantId),
    Relays(TenantName),
    Watches(TenantName),
    FunctionCalls(TenantName),
    TenantUploads(TenantName),
    JobUploads(JobId),
    Uploads,
}

#[derive(Default)]
pub struct Limits {
    /// The time by which each payer's requests so far will have been earned at its rate.
    paid_until: Mutex<HashMap<Payer, Instant>>,
    in_use: Mutex<HashMap<Pool, usize>>,
}

/// One place in a pool, until dropped.
pub struct Counted<'a> {
    limits: &'a Limits,
    pool: Pool,
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        let mut in_use = self.limits.in_use.lock();
        let count = in_use.get_mut(&self.pool).expect("counted");
        *count -= 1;
        if *count == 0 {
            in_use.remove(&self.pool);
        }
    }
}

impl Limits {
    pub fn charge_request(
        &self,
        state: &State,
        caller: &Caller,
        call: &ManagerCall,
        now: Instant,
    ) -> Result<(), Refusal> {
        let is_transfer = matches!(call, ManagerCall::Upload(_) | ManagerCall::Download(_));
        let (payer, tenant) = match &caller.who {
            Who::Container { tenant, job, .. } if is_transfer => (Payer::Transfers(*job), tenant),
            Who::Member(Role::User(own)) if matches!(call, ManagerCall::Drpc(_)) => {
                (Payer::FunctionCalls(own.clone()), own)
            }
            Who::Member(Role::User(own) | Role::Viewer(own)) => (Payer::Tenant(own.clone()), own),
            Who::Container { tenant, job, .. } => (Payer::Job(*job), tenant),
            Who::Member(_) | Who::Stranger => return Ok(()),
        };
        let rate = state.tenant(tenant)?.quota.requests_per_second.max(match payer {
            Payer::Transfers(_) => LEAST_TRANSFER_RATE,
            Payer::FunctionCalls(_) => LEAST_FUNCTION_CALL_RATE,
            Payer::Tenant(_) | Payer::Job(_) => 0,
        });
        let cost = Duration::from_secs(1) / rate;
        let allowance = cost * rate.max(SMALLEST_BURST);
        let mut paid_until = self.paid_until.lock();
        if paid_until.len() == paid_until.capacity() {
            paid_until.retain(|_, until| *until > now);
        }
        let until = paid_until.entry(payer.clone()).or_insert(now);
        // Debts from a lower rate do not outlast its raising.
        *until = (*until).clamp(now, now + allowance);
        if *until + cost <= now + allowance {
            *until += cost;
            return Ok(());
        }
        let text = format!(
            "tenant {tenant} is over its rate limit of {rate} requests a second: \
             slow down, or ask an admin to raise it"
        );
        // A master should wait and try again, not give up.
        Err(if let Payer::Job(_) | Payer::Transfers(_) = payer {
            Refusal::Unavailable(text)
        } else {
            Refusal::Limit(text)
        })
    }

    fn take(&self, pool: Pool, limit: usize, what: &str) -> Result<Counted<'_>, Refusal> {
        let mut in_use = self.in_use.lock();
        let count = in_use.entry(pool.clone()).or_default();
        if *count >= limit {
            return Err(Refusal::Limit(format!("{limit} {what} are open already: close some")));
        }
        *count += 1;
        Ok(Counted { limits: self, pool })
    }

    pub fn open_connection(&self, peer: Option<&Identity>) -> Result<Option<Counted<'_>>, Refusal> {
        let (pool, limit) = match peer {
            None => (Pool::Strangers, STRANGERS_CONNECTED),
            Some(Identity::Member { role: Role::User(own) | Role::Viewer(own), .. }) => {
                (Pool::TenantConnections(own.clone()), CONNECTIONS_PER_TENANT)
            }
            Some(Identity::Container { grant, .. }) => {
                (Pool::ContainerConnections(*grant), CONNECTIONS_PER_CONTAINER)
            }
            Some(Identity::Member { .. }) => return Ok(None),
        };
        self.take(pool, limit, "connections like this one").map(Some)
    }

    pub fn open_watch(&self, tenant: TenantName) -> Result<Counted<'_>, Refusal> {
        self.take(Pool::Watches(tenant), WATCHES_PER_TENANT, "watches of this tenant's jobs")
    }

    pub fn open_function_call(
        &self,
        tenant: &TenantName,
        bytes: usize,
    ) -> Result<Vec<Counted<'_>>, Refusal> {
        let what = "calls of this tenant's functions";
        let take =
            |_| self.take(Pool::FunctionCalls(tenant.clone()), FUNCTION_CALLS_PER_TENANT, what);
        (0..=bytes / FUNCTION_CALL_BYTES).map(take).collect()
    }

    /// Uploads end soon, so the caller is asked to try again.
    pub fn open_upload(
        &self,
        tenant: TenantName,
        job: Option<JobId>,
    ) -> Result<[Counted<'_>; 2], Refusal> {
        let busy = |refusal: Refusal| Refusal::Unavailable(refusal.to_string());
        let own = self.take(
            job.map_or(Pool::TenantUploads(tenant), Pool::JobUploads),
            UPLOADS_PER_TENANT,
            "of your uploads",
        );
        Ok([own.map_err(busy)?, self.take(Pool::Uploads, UPLOADS, "uploads").map_err(busy)?])
    }

    pub fn open_relay(&self, tenant: TenantName) -> Result<Counted<'_>, Refusal> {
        self.take(Pool::Relays(tenant), RELAYS_PER_TENANT, "streams of this tenant's logs and taps")
    }
}
