//! The read routes of Storm UI's REST API.

use axum::extract::{Path, Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};
use squall_client::Error;
use squall_protocol::Refusal;

use super::cluster::{Cluster, Topology, now};
use super::pages;

struct Failure(StatusCode, String);

type Page = Result<Json<Value>, Failure>;

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let body = json!({"error": self.0.to_string(), "errorMessage": self.1});
        (self.0, Json(body)).into_response()
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Refused(Refusal::Denied(_)) => StatusCode::FORBIDDEN,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self(status, error.to_string())
    }
}

fn not_found(message: impl Into<String>) -> Failure {
    Failure(StatusCode::NOT_FOUND, message.into())
}

pub fn routes(cluster: Cluster) -> Router {
    Router::new()
        .route("/api/v1/cluster/summary", get(cluster_summary))
        .route("/api/v1/supervisor/summary", get(supervisor_summary))
        .route("/api/v1/topology/summary", get(topology_summary))
        .route("/api/v1/topology/{id}", get(topology))
        .route("/api/v1/topology/{id}/component/{name}", get(component))
        .fallback(async || not_found("Squall's gateway does not have this route"))
        .layer(middleware::from_fn(only_for_loopback))
        .with_state(cluster)
}

/// The user's own browser can be led here by a web page whose name resolves to loopback.
async fn only_for_loopback(request: Request, next: Next) -> Result<Response, Failure> {
    if let Some(host) = request.headers().get(header::HOST) {
        let name = host.to_str().unwrap_or_default().split(':').next().unwrap_or_default();
        if !["localhost", "127.0.0.1"].contains(&name.to_lowercase().as_str()) {
            return Err(Failure(StatusCode::FORBIDDEN, "ask for localhost or 127.0.0.1".into()));
        }
    }
    Ok(next.run(request).await)
}

async fn cluster_summary(State(cluster): State<Cluster>) -> Page {
    Ok(Json(pages::cluster(&cluster.supervisors().await?, &cluster.topologies().await?)))
}

async fn supervisor_summary(State(cluster): State<Cluster>) -> Page {
    Ok(Json(pages::supervisors(&cluster.supervisors().await?)))
}

async fn topology_summary(State(cluster): State<Cluster>) -> Page {
    Ok(Json(pages::topologies(&cluster.topologies().await?, now())))
}

async fn find(cluster: &Cluster, id: &str) -> Result<Topology, Failure> {
    let absent = || not_found(format!("no topology has the id `{id}`: see topology/summary"));
    cluster.topology_by_id(id).await?.ok_or_else(absent)
}

async fn topology(State(cluster): State<Cluster>, Path(id): Path<String>) -> Page {
    Ok(Json(pages::topology(&find(&cluster, &id).await?, now())))
}

async fn component(
    State(cluster): State<Cluster>,
    Path((id, name)): Path<(String, String)>,
) -> Page {
    let page = pages::component(&find(&cluster, &id).await?, &name, now());
    page.map(Json).ok_or_else(|| not_found(format!("{id} has no component `{name}`")))
}
