//! Refuses what a route would ignore: a misspelt `tenant` must not act on another tenant's job.

use std::sync::Arc;

use axum::body::HttpBody;
use axum::extract::{MatchedPath, Request, State};
use axum::http::Method;
use axum::middleware::Next;
use axum::response::Response;
use serde_json::Value;
use utoipa::openapi::Paths;

use crate::extract::Query;
use crate::failure::{Failure, Result};

pub async fn refuse_extras(
    State(paths): State<Arc<Paths>>,
    route: MatchedPath,
    Query(given): Query<Vec<(String, String)>>,
    request: Request,
    next: Next,
) -> Result<Response> {
    let route = route.as_str().replace("{*", "{");
    // Storm's routes take what Storm's clients send.
    let item = paths.paths.get(&route).filter(|_| route.starts_with("/api/"));
    let operation = item.and_then(|item| match *request.method() {
        Method::GET | Method::HEAD => item.get.as_ref(),
        Method::POST => item.post.as_ref(),
        Method::PUT => item.put.as_ref(),
        Method::PATCH => item.patch.as_ref(),
        Method::DELETE => item.delete.as_ref(),
        _ => None,
    });
    let Some(operation) = operation else { return Ok(next.run(request).await) };
    let parameters = serde_json::to_value(&operation.parameters).unwrap_or(Value::Null);
    let in_query = parameters.as_array().into_iter().flatten().filter(|it| it["in"] == "query");
    let known = Vec::from_iter(in_query.filter_map(|it| it["name"].as_str()));
    let takes = || if known.is_empty() { "none".to_owned() } else { known.join(", ") };
    if let Some((key, _)) = given.iter().find(|(key, _)| !known.contains(&key.as_str())) {
        let problem = format!("this route has no parameter {key:?}; it has {}", takes());
        return Err(Failure::invalid(problem));
    }
    if operation.request_body.is_none() && !request.body().is_end_stream() {
        let problem = format!("this route takes no body; its query's parameters are {}", takes());
        return Err(Failure::invalid(problem));
    }
    Ok(next.run(request).await)
}
