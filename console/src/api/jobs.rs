//! Looking at jobs, and changing them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::Deserialize;
use squall_client::{Client, Concluded, WAITING_PATIENCE, check_is_same};
use squall_protocol::Refusal;
use squall_protocol::job::{JobRef, JobState, Layout};
use squall_protocol::manager::{self, ListJobs, Revised, SetActive};
use utoipa::{IntoParams, ToSchema};

use super::state::refuse_bucket;
use super::{done, listed};
use crate::Shared;
use crate::extract::{Caller, Input, Named, Query, Scope, Written};
use crate::failure::Result;
use crate::views::{Activity, Job, JobError, Status};

const DEFAULT_DEADLINE: Duration = Duration::from_secs(60);
const DEFAULT_DRAIN: Duration = Duration::from_secs(30);

/// List jobs.
#[utoipa::path(get, path = "/api/jobs", params(Scope), responses((status = OK, body = [Job])))]
pub async fn list_jobs(
    Caller(client): Caller,
    Query(scope): Query<Scope>,
) -> Result<Json<Vec<Job>>> {
    listed(client.call(ListJobs { tenant: scope.tenant }).await)
}

/// List jobs with their rates, latency, lag and bottleneck.
#[utoipa::path(get, path = "/api/top", params(Scope), responses((status = OK, body = [Activity])))]
pub async fn top(
    Caller(client): Caller,
    Query(scope): Query<Scope>,
) -> Result<Json<Vec<Activity>>> {
    let mut jobs = Vec::new();
    client.survey(scope.tenant, |digest| jobs.push(Activity::from(&digest))).await?;
    Ok(Json(jobs))
}

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Milestone {
    Ready,
    Ended,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Waiting {
    /// Answer only once the job is no longer pending, or has ended.
    #[param(inline)]
    until: Option<Milestone>,
}

/// Show a job's state, containers, components and events.
#[utoipa::path(
    get, path = "/api/jobs/{name}", params(("name" = String, Path), Scope, Waiting),
    responses((status = OK, body = Status)),
)]
pub async fn status(
    Caller(client): Caller,
    Named(job): Named,
    Query(Waiting { until }): Query<Waiting>,
) -> Result<Json<Status>> {
    let is_due = |state: JobState| match until {
        None => true,
        Some(Milestone::Ready) => state != JobState::Pending,
        Some(Milestone::Ended) => state.has_ended(),
    };
    let mut status = client.call(manager::Status { job: job.clone(), watch: false }).await?;
    let (id, mut watch) = (status.summary.id, client.with_patience(WAITING_PATIENCE).watch(job));
    while !is_due(status.summary.state) {
        status = watch.next().await?;
        check_is_same(&status.summary, id)?;
    }
    Ok(Json(Status::from(&status)))
}

/// Show why a job's tuples failed, most frequent first.
#[utoipa::path(
    get, path = "/api/jobs/{name}/errors", params(("name" = String, Path), Scope),
    responses((status = OK, body = [JobError])),
)]
pub async fn errors(Caller(client): Caller, Named(job): Named) -> Result<Json<Vec<JobError>>> {
    Ok(Json(JobError::all_in(&client.call(manager::Status { job, watch: false }).await?)))
}

/// Resume a topology's spouts.
#[utoipa::path(
    post, path = "/api/jobs/{name}/activate", params(("name" = String, Path), Scope),
    responses((status = NO_CONTENT)),
)]
pub async fn activate(Caller(client): Caller, Named(job): Named) -> Result<StatusCode> {
    done(client.call(SetActive { job, active: true }).await)
}

/// Pause a topology's spouts.
#[utoipa::path(
    post, path = "/api/jobs/{name}/deactivate", params(("name" = String, Path), Scope),
    responses((status = NO_CONTENT)),
)]
pub async fn deactivate(Caller(client): Caller, Named(job): Named) -> Result<StatusCode> {
    done(client.call(SetActive { job, active: false }).await)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Deadline {
    /// How long the job has to hand over, and then the new revision to become ready: `60s`.
    #[param(value_type = Option<String>)]
    deadline: Option<Written>,
}

impl Deadline {
    pub fn patience(&self) -> Duration {
        self.deadline.map_or(DEFAULT_DEADLINE, |written| written.0)
    }
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Rebalance {
    /// The number of workers, or of a command job's tasks.
    workers: Option<u32>,
    /// The number of tasks, by component.
    parallelism: BTreeMap<String, u32>,
    /// First drop what earlier rebalances have set.
    reset: bool,
}

/// Change a job's workers or parallelism, and wait for the outcome.
#[utoipa::path(
    post, path = "/api/jobs/{name}/rebalance", params(("name" = String, Path), Scope, Deadline),
    request_body = Rebalance, responses((status = OK, body = Status)),
)]
pub async fn rebalance(
    Caller(client): Caller,
    Named(job): Named,
    Query(deadline): Query<Deadline>,
    Input(Rebalance { workers, parallelism, reset }): Input<Rebalance>,
) -> Result<Json<Status>> {
    let layout = Layout { workers, parallelism };
    if layout == Layout::default() && !reset {
        return Err(Refusal::Invalid("give `workers`, `parallelism` or `reset`".to_owned()).into());
    }
    let call =
        manager::Rebalance { job: job.clone(), layout, reset, patience: deadline.patience() };
    conclude(&client, job, client.call(call).await?).await.map(Json)
}

/// Return a job to what it was before its last change, and wait for the outcome.
#[utoipa::path(
    post, path = "/api/jobs/{name}/rollback", params(("name" = String, Path), Scope, Deadline),
    responses((status = OK, body = Status)),
)]
pub async fn rollback(
    Caller(client): Caller,
    Named(job): Named,
    Query(deadline): Query<Deadline>,
) -> Result<Json<Status>> {
    let call = manager::Rollback { job: job.clone(), patience: deadline.patience() };
    conclude(&client, job, client.call(call).await?).await.map(Json)
}

pub async fn conclude(client: &Client, job: JobRef, revised: Revised) -> Result<Status> {
    let Concluded { status, failed } = client.await_change(job, revised).await?;
    let why = match failed {
        None => return Ok(Status::from(&status)),
        Some(_) if status.summary.state.has_ended() => {
            format!("the job has ended: {}", status.summary.reason)
        }
        Some(change) => change.to_string(),
    };
    Err(Refusal::Conflict(why).into())
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Ending {
    /// The longest that it may drain: `30s`.
    #[param(value_type = Option<String>)]
    wait: Option<Written>,
    /// Delete its state too.
    purge: Option<bool>,
}

/// Drain a job, and wait until it has ended.
#[utoipa::path(
    post, path = "/api/jobs/{name}/kill", params(("name" = String, Path), Scope, Ending),
    responses((status = NO_CONTENT)),
)]
pub async fn kill(
    State(shared): State<Arc<Shared>>,
    Caller(client): Caller,
    Named(job): Named,
    Query(Ending { wait, purge }): Query<Ending>,
) -> Result<StatusCode> {
    let wait = wait.map_or(DEFAULT_DRAIN, |written| written.0);
    let purge = purge.unwrap_or_default();
    if purge {
        refuse_bucket(&shared, &client, &job, "kill --purge").await?;
    }
    done(client.kill(job, wait, purge).await)
}
