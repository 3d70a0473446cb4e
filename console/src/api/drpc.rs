//! Storm's DRPC routes.

use axum::body::Body;
use axum::http::StatusCode;
use serde::Deserialize;
use squall_client::Client;
use squall_protocol::TenantName;
use squall_protocol::drpc::{CallFailure, DEFAULT_DEADLINE, Drpc, MAX_ARGS_BYTES};
use utoipa::IntoParams;

use crate::extract::{Caller, Path, Query, Written, whole};
use crate::failure::{Failure, Result};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Options {
    /// By default the token's own, or `default`.
    #[param(value_type = Option<String>)]
    tenant: Option<TenantName>,
    /// How long the answer may take, such as `5s`.
    #[param(value_type = Option<String>)]
    timeout: Option<Written>,
}

/// Call a DRPC function with no arguments.
#[utoipa::path(get, path = "/drpc/{function}", params(("function" = String, Path), Options), responses((status = OK, body = String)))]
pub async fn call_without_args(
    Caller(client): Caller,
    Path(function): Path<String>,
    Query(options): Query<Options>,
) -> Result<String> {
    call(&client, function, String::new(), options).await
}

/// Call a DRPC function, with the rest of the path as its arguments.
#[utoipa::path(
    get, path = "/drpc/{function}/{*args}",
    params(("function" = String, Path), ("args" = String, Path), Options),
    responses((status = OK, body = String)),
)]
pub async fn call_with_path(
    Caller(client): Caller,
    Path((function, args)): Path<(String, String)>,
    Query(options): Query<Options>,
) -> Result<String> {
    call(&client, function, args, options).await
}

/// Call a DRPC function, with the body as its arguments.
#[utoipa::path(
    post, path = "/drpc/{function}", params(("function" = String, Path), Options),
    request_body = String, responses((status = OK, body = String)),
)]
pub async fn call_with_body(
    Caller(client): Caller,
    Path(function): Path<String>,
    Query(options): Query<Options>,
    body: Body,
) -> Result<String> {
    let args = String::from_utf8(whole(body, MAX_ARGS_BYTES).await?)
        .map_err(|_| Failure::invalid("the arguments must be text, in UTF-8"))?;
    call(&client, function, args, options).await
}

async fn call(client: &Client, function: String, args: String, options: Options) -> Result<String> {
    let within = options.timeout.map_or(DEFAULT_DEADLINE, |written| written.0);
    let answer = client.drpc(Drpc { tenant: options.tenant, function, args, within }).await?;
    answer.map_err(|failure| match failure {
        CallFailure::Unknown(_) => Failure::not_found(failure),
        CallFailure::Failed(_) => Failure::new(StatusCode::BAD_REQUEST, "FAILED_REQUEST", failure),
        CallFailure::TimedOut => {
            Failure::new(StatusCode::GATEWAY_TIMEOUT, "SERVER_TIMEOUT", failure)
        }
        CallFailure::Busy(_) => Failure::new(StatusCode::SERVICE_UNAVAILABLE, "BUSY", failure),
        CallFailure::Interrupted => Failure::unavailable(failure),
    })
}
