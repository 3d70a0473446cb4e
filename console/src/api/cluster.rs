//! The cluster as a whole, and its monitoring.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use squall_protocol::manager::{DescribeCluster, ListNodes, ListTenants, ReadAudit, WhoAmI};
use tokio::time::timeout;

use super::listed;
use crate::Shared;
use crate::extract::{Caller, Query, Scope};
use crate::failure::{Failure, Result};
use crate::metrics::Scrape;
use crate::views::{AuditEntry, Cluster, Node, Rights};

const READINESS_PATIENCE: Duration = Duration::from_secs(2);

/// Show what the token may do.
#[utoipa::path(get, path = "/api/whoami", responses((status = OK, body = Rights)))]
pub async fn whoami(Caller(client): Caller) -> Result<Json<Rights>> {
    Ok(Json(client.call(WhoAmI).await?.into()))
}

/// List the managers.
#[utoipa::path(get, path = "/api/cluster", responses((status = OK, body = Cluster)))]
pub async fn managers(Caller(client): Caller) -> Result<Json<Cluster>> {
    Ok(Json(client.call(DescribeCluster).await?.into()))
}

/// List the nodes, with what they offer and what is in use.
#[utoipa::path(get, path = "/api/nodes", responses((status = OK, body = [Node])))]
pub async fn nodes(Caller(client): Caller) -> Result<Json<Vec<Node>>> {
    listed(client.call(ListNodes).await)
}

/// Show who changed what, oldest first.
#[utoipa::path(get, path = "/api/audit", params(Scope), responses((status = OK, body = [AuditEntry])))]
pub async fn audit(
    Caller(client): Caller,
    Query(scope): Query<Scope>,
) -> Result<Json<Vec<AuditEntry>>> {
    listed(client.call(ReadAudit { tenant: scope.tenant }).await)
}

/// Give the metrics of all that the token may see, for Prometheus.
#[utoipa::path(get, path = "/metrics", params(Scope), responses((status = OK, body = String)))]
pub async fn scrape(
    Caller(client): Caller,
    Query(Scope { tenant }): Query<Scope>,
) -> Result<impl IntoResponse> {
    let (cluster, nodes, mut tenants) = tokio::try_join!(
        client.call(DescribeCluster),
        client.call(ListNodes),
        client.call(ListTenants)
    )?;
    tenants.retain(|it| tenant.as_ref().is_none_or(|within| within.contains(&it.name)));
    let mut scrape = Scrape::of_cluster(&cluster, &nodes, &tenants);
    client.survey(tenant, |digest| scrape.add_job(&digest)).await?;
    let text = tokio::task::spawn_blocking(|| scrape.render()).await.map_err(Failure::internal)?;
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
}

/// Answer for as long as this process runs.
#[utoipa::path(get, path = "/healthz", security(()), responses((status = OK, body = String)))]
pub async fn health() -> &'static str {
    "ok\n"
}

/// Succeed if a leader with a quorum answers this process.
#[utoipa::path(get, path = "/readyz", security(()), responses((status = OK, body = String)))]
pub async fn readiness(State(shared): State<Arc<Shared>>) -> Result<&'static str> {
    match timeout(READINESS_PATIENCE, shared.callers.own().call(DescribeCluster)).await {
        Ok(Ok(_)) => Ok("ok\n"),
        _ => Err(Failure::unavailable("no leader answers: check that most managers are running")),
    }
}
