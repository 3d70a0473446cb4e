//! The routes, and their description.

mod cluster;
mod drpc;
mod jobs;
mod state;
mod streams;
mod strict;
mod submit;
mod tenants;

use std::sync::Arc;

use axum::body::Bytes;
use axum::http::header::*;
use axum::http::{HeaderValue, Method, StatusCode};
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, Ref, ResponseBuilder};
use utoipa::{OpenApi, openapi};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::failure::{Failure, Result};
use crate::{Shared, dashboard};

/// Nothing runs or loads but our own files, and no text can become markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                      connect-src 'self'; base-uri 'none'; form-action 'none'; \
                      frame-ancestors 'none'; require-trusted-types-for 'script'; \
                      trusted-types 'none'";

#[derive(OpenApi)]
#[openapi(
    info(title = "Squall", description = "CPU is in cores, memory in bytes and time in RFC 3339."),
    security(("token" = [])),
    components(schemas(Failure))
)]
struct Description;

pub fn router(shared: Arc<Shared>) -> Router {
    let (router, mut description) = OpenApiRouter::with_openapi(Description::openapi())
        .routes(routes!(cluster::whoami))
        .routes(routes!(cluster::managers))
        .routes(routes!(cluster::nodes))
        .routes(routes!(cluster::audit))
        .routes(routes!(cluster::scrape))
        .routes(routes!(cluster::health))
        .routes(routes!(cluster::readiness))
        .routes(routes!(tenants::list_tenants, tenants::apply_tenants))
        .routes(routes!(tenants::set_tenant, tenants::remove_tenant))
        .routes(routes!(tenants::list_secrets))
        .routes(routes!(tenants::set_secret, tenants::remove_secret))
        .routes(routes!(jobs::list_jobs, submit::submit))
        .routes(routes!(submit::check))
        .routes(routes!(submit::upload))
        .routes(routes!(jobs::top))
        .routes(routes!(jobs::status))
        .routes(routes!(jobs::errors))
        .routes(routes!(jobs::activate))
        .routes(routes!(jobs::deactivate))
        .routes(routes!(jobs::rebalance))
        .routes(routes!(jobs::rollback))
        .routes(routes!(jobs::kill))
        .routes(routes!(state::list_state))
        .routes(routes!(state::export_state, state::remove_state))
        .routes(routes!(streams::logs))
        .routes(routes!(streams::tap))
        .routes(routes!(drpc::call_without_args, drpc::call_with_body))
        .routes(routes!(drpc::call_with_path))
        .split_for_parts();
    complete(&mut description);
    let paths = Arc::new(description.paths.clone());
    let description = Bytes::from(description.to_json().expect("a description is plain data"));
    let describe = async move || ([(CONTENT_TYPE, "application/json")], description);
    router
        .route_layer(from_fn_with_state(paths, strict::refuse_extras))
        .merge(dashboard::router())
        .route("/api/openapi.json", get(describe))
        .route("/drpc/{function}/", get(drpc::call_without_args).post(drpc::call_with_body))
        .fallback(async || Failure::not_found("there is no such route: see /api/openapi.json"))
        .method_not_allowed_fallback(async |method: Method| {
            let text = format!("this route takes no {method}: see /api/openapi.json");
            Failure::new(StatusCode::METHOD_NOT_ALLOWED, "INVALID", text)
        })
        .layer(map_response(guard))
        .with_state(shared)
}

fn listed<T, V: for<'a> From<&'a T>>(reply: squall_client::Result<Vec<T>>) -> Result<Json<Vec<V>>> {
    Ok(Json(reply?.iter().map(V::from).collect()))
}

fn done(reply: squall_client::Result<()>) -> Result<StatusCode> {
    Ok(reply.map(|()| StatusCode::NO_CONTENT)?)
}

/// Adds what every route has in common.
fn complete(description: &mut openapi::OpenApi) {
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    description.components.get_or_insert_default().add_security_scheme("token", bearer);
    let failure = ResponseBuilder::new()
        .description("The request was refused, or failed.")
        .content("application/json", Content::new(Some(Ref::from_schema_name("Failure"))))
        .build();
    // OpenAPI has no mark for a parameter that may hold slashes.
    let paths = std::mem::take(&mut description.paths.paths).into_iter();
    description.paths.paths = paths.map(|(path, item)| (path.replace("{*", "{"), item)).collect();
    for item in description.paths.paths.values_mut() {
        let operations =
            [&mut item.get, &mut item.post, &mut item.put, &mut item.patch, &mut item.delete];
        for operation in operations.into_iter().flatten() {
            operation.responses.responses.insert("default".to_owned(), failure.clone().into());
        }
    }
}

async fn guard(mut response: Response) -> Response {
    for (name, value) in [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "no-referrer"),
        (CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
