//! The state that jobs have stored.

use std::sync::Arc;

use axum::Json;
use axum::extract;
use axum::http::StatusCode;
use axum::response::Response;
use futures::stream::{iter, try_unfold};
use futures::{StreamExt, TryStreamExt};
use squall_client::{Client, Error};
use squall_protocol::Refusal;
use squall_protocol::job::JobRef;
use squall_protocol::manager::{ListState, ReadState, RemoveState};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::streams::respond;
use super::{done, listed};
use crate::Shared;
use crate::extract::{Caller, Named, Query, Scope};
use crate::failure::{Failure, Result};
use crate::views::State;

/// Only the caller can reach a bucket, by running `squall COMMAND`. Were the cluster merely to
/// forget the state, no command could find its objects afterwards.
pub async fn refuse_bucket(
    shared: &Shared,
    client: &Client,
    job: &JobRef,
    command: &str,
) -> Result<()> {
    let (tenant, record) = match client.call(ReadState { job: job.clone() }).await {
        Err(Error::Refused(Refusal::NotFound(_))) => return Ok(()),
        read => read?,
    };
    let Some(url) = shared.checkpoints.bucket(&record) else { return Ok(()) };
    let name = &job.name;
    let text = format!(
        "the state of {name} is in {url}, which this API does not reach: run \
         `squall {command} {name} --tenant {tenant}` with that bucket's AWS_ variables"
    );
    Err(Refusal::Conflict(text).into())
}

/// List the state of running jobs, and what ended ones have left.
#[utoipa::path(get, path = "/api/state", params(Scope), responses((status = OK, body = [State])))]
pub async fn list_state(
    Caller(client): Caller,
    Query(scope): Query<Scope>,
) -> Result<Json<Vec<State>>> {
    listed(client.call(ListState { tenant: scope.tenant }).await)
}

/// Give each key of a job's last checkpoint.
#[utoipa::path(
    get, path = "/api/state/{name}", params(("name" = String, Path), Scope),
    responses((status = OK, body = Object, content_type = "application/x-ndjson")),
)]
pub async fn export_state(
    extract::State(shared): extract::State<Arc<Shared>>,
    Caller(client): Caller,
    Named(job): Named,
) -> Result<Response> {
    refuse_bucket(&shared, &client, &job, "state export").await?;
    let (sender, pieces) = mpsc::channel(1);
    let mut task = JoinSet::new();
    task.spawn(async move {
        let _turn = shared.exports.acquire().await;
        shared.checkpoints.export(client, job, sender).await
    });
    let mut pieces = Box::pin(try_unfold((pieces, task), |(mut pieces, mut task)| async move {
        if let Some(piece) = pieces.recv().await {
            return Ok(Some((piece, (pieces, task))));
        }
        let ended = task.join_next().await.expect("one was spawned").map_err(Failure::internal)?;
        ended.map(|()| None).map_err(|error| match error.downcast::<Error>() {
            Ok(error) => Failure::from(error),
            Err(error) => Failure::internal(format_args!("{error:#}")),
        })
    }));
    // Until the first piece, a failure can still have its own status.
    let first = pieces.try_next().await?;
    Ok(respond(iter(first.map(Ok)).chain(pieces)))
}

/// Delete the state that an ended job has left.
#[utoipa::path(
    delete, path = "/api/state/{name}", params(("name" = String, Path), Scope),
    responses((status = NO_CONTENT)),
)]
pub async fn remove_state(
    extract::State(shared): extract::State<Arc<Shared>>,
    Caller(client): Caller,
    Named(job): Named,
) -> Result<StatusCode> {
    refuse_bucket(&shared, &client, &job, "state remove").await?;
    done(client.call(RemoveState { job }).await)
}
