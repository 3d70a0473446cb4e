//! Uploading, checking and submitting.

use std::sync::Arc;

use axum::Json;
use axum::body::{Body, HttpBody};
use axum::extract::State;
use axum::http::StatusCode;
use serde::Deserialize;
use squall_protocol::job::{FIRST_REVISION, JobRef};
use squall_protocol::manager::{Revised, Submit, Update, Upload, UploadStep, WhoAmI};
use utoipa::IntoParams;

use super::jobs::{Deadline, conclude};
use crate::Shared;
use crate::extract::{Caller, Input, Path, Pieces, Query, Scope};
use crate::failure::{Failure, Result};
use crate::packing::{Packed, Recipe};
use crate::views::{Rights, Submitted};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Manner {
    /// Replace the live job of that name, if there is one, and wait for the outcome.
    update: Option<bool>,
    /// Drop the state that is kept under its name.
    fresh: Option<bool>,
}

/// Spares the host the work of packing for someone who could not submit.
async fn pack(shared: &Shared, Caller(client): &Caller, recipe: &Recipe) -> Result<Packed> {
    if Rights::from(client.call(WhoAmI).await?).read_only {
        let text = "permission denied: this token is read-only";
        return Err(squall_protocol::Refusal::Denied(text.to_owned()).into());
    }
    shared.packer.pack(recipe).await
}

/// Submit a job. The answer comes once it is stored.
#[utoipa::path(
    post, path = "/api/jobs", params(Scope, Manner, Deadline), request_body = Recipe,
    responses((status = OK, body = Submitted)),
)]
pub async fn submit(
    State(shared): State<Arc<Shared>>,
    caller: Caller,
    Query(Scope { tenant }): Query<Scope>,
    Query(Manner { update, fresh }): Query<Manner>,
    Query(deadline): Query<Deadline>,
    Input(recipe): Input<Recipe>,
) -> Result<Json<Submitted>> {
    let Packed { name, spec, platform, blobs } = pack(&shared, &caller, &recipe).await?;
    let (client, job) = (caller.0, JobRef { tenant: tenant.clone(), name: name.clone() });
    let blobs = Vec::from_iter(blobs.iter().map(|(hash, file)| (*hash, file.as_path())));
    let submit = Submit { job: job.clone(), spec, platform, fresh: fresh.unwrap_or_default() };
    let revised = if update.unwrap_or_default() {
        let update = Update { submit, patience: deadline.patience() };
        client.call_with_blobs(update, tenant.as_ref(), &blobs).await?
    } else {
        let job = client.call_with_blobs(submit, tenant.as_ref(), &blobs).await?;
        Revised { job, revision: FIRST_REVISION }
    };
    let submitted = Submitted::new(&name, revised.job, revised.revision);
    if revised.revision > FIRST_REVISION {
        conclude(&client, job, revised).await?;
    }
    Ok(Json(submitted))
}

/// Validate a job without submitting it.
#[utoipa::path(post, path = "/api/check", request_body = Recipe, responses((status = NO_CONTENT)))]
pub async fn check(
    State(shared): State<Arc<Shared>>,
    caller: Caller,
    Input(recipe): Input<Recipe>,
) -> Result<StatusCode> {
    pack(&shared, &caller, &recipe).await.map(|_| StatusCode::NO_CONTENT)
}

/// Upload an executable, or an archive of a job's files.
#[utoipa::path(
    put, path = "/api/artifacts/{hash}",
    params(("hash" = String, Path, description = "The body's BLAKE3 hash, in hex."), Scope),
    request_body(content_type = "application/octet-stream"), responses((status = NO_CONTENT)),
)]
pub async fn upload(
    Caller(client): Caller,
    Path(hash): Path<String>,
    Query(Scope { tenant }): Query<Scope>,
    body: Body,
) -> Result<StatusCode> {
    let bytes = body.size_hint().exact().ok_or_else(|| {
        Failure::new(StatusCode::LENGTH_REQUIRED, "INVALID", "send a Content-Length")
    })?;
    let mut session = client.open(Upload { tenant, hash: hash.parse()?, bytes }).await?;
    let is_wanted = session.replies.expect().await? == UploadStep::Send;
    let mut pieces = Pieces::new(body, bytes);
    while let Some(piece) = pieces.next().await? {
        // If the manager has stopped reading, its reply says why.
        if is_wanted && session.sender.raw().write_chunk(piece).await.is_err() {
            break;
        }
    }
    drop(session.sender);
    if is_wanted {
        session.replies.expect().await?;
    }
    Ok(StatusCode::NO_CONTENT)
}
