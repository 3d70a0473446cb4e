//! The one place that decides who may make which call.

use squall_protocol::access::{Identity, Role, TokenRole};
use squall_protocol::manager::ManagerCall;
use squall_protocol::{CredentialId, GrantId, JobId, ManagerId, NodeId, Refusal, TenantName};

use crate::state::{State, hashes, removed, revoked};

#[derive(Clone, Debug, PartialEq)]
pub enum Who {
    Stranger,
    Member(Role),
    Container { tenant: TenantName, job: JobId, is_master: bool },
}

/// Someone whose call has been allowed.
#[derive(Clone, Debug, PartialEq)]
pub struct Caller {
    pub who: Who,
    pub credential: Option<CredentialId>,
}

/// A refusal depends only on the caller and the call, so it tells nothing of what others have.
pub fn authorize(
    state: &State,
    identity: Option<&Identity>,
    call: &ManagerCall,
) -> Result<Caller, Refusal> {
    let caller = identify(state, identity)?;
    let who = &caller.who;
    let is_admin = *who == Who::Member(Role::Admin);
    let node = match who {
        Who::Member(Role::Agent(node)) => state.nodes.get(node),
        _ => None,
    };
    let within = |own: &TenantName, named: &Option<TenantName>| {
        named.as_ref().is_none_or(|named| own.contains(named))
    };
    let uses =
        |tenant: &_| is_admin || matches!(who, Who::Member(Role::User(own)) if within(own, tenant));
    let views = |tenant| {
        uses(tenant)
            || *who == Who::Member(Role::Observer)
            || matches!(who, Who::Member(Role::Viewer(own)) if within(own, tenant))
    };

    use ManagerCall::*;
    let allowed = match call {
        Redeem(_) => true,
        DescribeCluster(_) | WatchManagers(_) => *who != Who::Stranger,
        ReadClock(_) => matches!(who, Who::Member(_)),
        RemoveManager(_) | Backup(_) => is_admin,
        Renew(_) => matches!(who, Who::Member(_)) && !caller.is_bearer(state),
        WhoAmI(_) | ShowAuthority(_) => matches!(who, Who::Member(_)),

        CreateToken(_) | ListTokens(_) | RevokeToken(_) | SetTenants(_) | RemoveTenant(_) => {
            is_admin
        }

        DrainNode(_) | RemoveNode(_) | WatchNode(_) => is_admin,

        ReadAudit(call) => uses(&call.tenant),
        SetSecret(call) => uses(&call.tenant),
        ListSecrets(call) => uses(&call.tenant),
        RemoveSecret(call) => uses(&call.tenant),
        ReadState(call) => uses(&call.job.tenant),
        RemoveState(call) => uses(&call.job.tenant),
        Upload(call) => match who {
            Who::Container { tenant, .. } => call.tenant.as_ref().is_none_or(|it| it == tenant),
            _ => uses(&call.tenant),
        },
        Submit(call) => uses(&call.job.tenant),
        SetActive(call) => uses(&call.job.tenant),
        Kill(call) => uses(&call.job.tenant),
        Update(call) => uses(&call.submit.job.tenant),
        Rebalance(call) => uses(&call.job.tenant),
        Rollback(call) => uses(&call.job.tenant),
        Drpc(call) => uses(&call.tenant),

        ListTenants(_) | ListNodes(_) => views(&None),
        ListState(call) => views(&call.tenant),
        ListJobs(call) => views(&call.tenant),
        Survey(call) => views(&call.tenant),
        Status(call) => views(&call.job.tenant),
        Logs(call) => views(&call.job.tenant),
        Tap(call) => views(&call.job.tenant),

        ServeNode(_) => matches!(who, Who::Member(Role::Agent(_))),
        Provision(call) => node.is_some_and(|node| node.grants.contains(&call.grant)),
        Download(call) if let Who::Container { tenant, job, .. } = who => {
            *tenant == call.tenant && state.jobs[job].saved.blobs.contains(&call.hash)
        }
        Download(call) if uses(&Some(call.tenant.clone())) => {
            state.saved_in(&call.tenant).any(|(_, saved, _)| saved.blobs.contains(&call.hash))
        }
        Download(call) => node.into_iter().flat_map(|node| &node.grants).any(|grant| {
            let job = &state.jobs[&state.grants[grant].job];
            let mut needed = job.specs().flat_map(|spec| hashes(&spec.artifacts));
            job.tenant == call.tenant && needed.any(|hash| hash == call.hash)
        }),

        // These name no job: a master can speak only of its own.
        RunJob(_) | ReadRecord(_) | WriteRecord(_) | Rescale(_) => {
            matches!(who, Who::Container { is_master: true, .. })
        }

        Peer(_) | Bearer(_) => matches!(who, Who::Member(Role::Manager(_))),
    };
    if allowed { Ok(caller) } else { Err(denial(who, call)) }
}

fn identify(state: &State, identity: Option<&Identity>) -> Result<Caller, Refusal> {
    match identity {
        None => Ok(Caller { who: Who::Stranger, credential: None }),
        Some(Identity::Member { credential, role }) => {
            if state.has_revoked(*credential) {
                return Err(if let Role::Manager(_) = role { removed() } else { revoked() });
            }
            // A follower may not have heard of a manager yet, and must hear from it to catch up.
            if !state.credentials.contains_key(credential) && !matches!(role, Role::Manager(_)) {
                return Err(behind());
            }
            Ok(Caller { who: Who::Member(role.clone()), credential: Some(*credential) })
        }
        Some(Identity::Container { tenant, job, grant }) => {
            let is_master = live_grant_is_master(state, *job, *grant)?;
            let who = Who::Container { tenant: tenant.clone(), job: *job, is_master };
            Ok(Caller { who, credential: None })
        }
    }
}

fn live_grant_is_master(state: &State, job: JobId, grant: GrantId) -> Result<bool, Refusal> {
    match state.grants.get(&grant) {
        Some(grant) if grant.job == job => Ok(grant.slot.is_none()),
        None if grant.0 > state.last.grant => Err(behind()),
        _ => Err(Refusal::Stale("this container's grant has ended".to_owned())),
    }
}

/// A leader that has been replaced, and has yet to notice, must not turn newcomers away for good.
fn behind() -> Refusal {
    Refusal::Unavailable("this manager has not heard of your credentials".to_owned())
}

fn denial(who: &Who, call: &ManagerCall) -> Refusal {
    let call = call.name();
    Refusal::Denied(match who {
        Who::Stranger => format!("{call} needs a certificate: run `squall login TOKEN`"),
        Who::Member(Role::User(tenant)) => format!(
            "permission denied ({call}): you are a user of tenant {tenant}, and can work only \
             with its own jobs and secrets; ask an admin"
        ),
        Who::Member(Role::Viewer(tenant)) => format!(
            "permission denied ({call}): you are a viewer of tenant {tenant}, and can only look \
             at its own jobs; ask an admin"
        ),
        Who::Member(Role::Observer) => {
            format!("permission denied ({call}): this token is read-only")
        }
        Who::Member(Role::Agent(_)) => {
            format!("permission denied ({call}): an agent acts only for the grants on its node")
        }
        Who::Member(Role::Admin | Role::Manager(_)) | Who::Container { .. } => {
            format!("permission denied ({call}): this call is for another role")
        }
    })
}

impl Caller {
    fn is_bearer(&self, state: &State) -> bool {
        let token = self.credential.and_then(|id| state.credentials.get(&id)?.token);
        token.is_some_and(|id| matches!(state.tokens[&id].role, TokenRole::Http { .. }))
    }

    /// The tenant named, or else the caller's own. `None` is an admin's view of them all.
    pub fn scope(&self, named: Option<TenantName>) -> Option<TenantName> {
        named.or_else(|| match &self.who {
            Who::Member(Role::User(own) | Role::Viewer(own)) => Some(own.clone()),
            Who::Container { tenant, .. } => Some(tenant.clone()),
            _ => None,
        })
    }

    pub fn tenant(&self, named: Option<TenantName>) -> TenantName {
        self.scope(named).unwrap_or_default()
    }

    pub fn node(&self) -> NodeId {
        let Who::Member(Role::Agent(node)) = self.who else { unreachable!("an agent's call") };
        node
    }

    pub fn job(&self) -> JobId {
        self.container_of().expect("a master's call")
    }

    pub fn container_of(&self) -> Option<JobId> {
        if let Who::Container { job, .. } = self.who { Some(job) } else { None }
    }

    pub fn manager(&self) -> ManagerId {
        let Who::Member(Role::Manager(id)) = self.who else { unreachable!("a manager's call") };
        id
    }
}
