//! The dashboard's files, which are part of the binary. They hold no data, so they need no token.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::{MethodRouter, get};

macro_rules! embedded {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../dashboard/", $name)))),*] };
}

pub fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let modules = embedded![
        "actions.js",
        "api.js",
        "chart.js",
        "cluster.js",
        "components.js",
        "dom.js",
        "format.js",
        "graph.js",
        "job.js",
        "jobs.js",
        "layout.js",
        "logs.js",
        "main.js",
        "panels.js",
        "parts.js",
        "table.js",
        "tenants.js"
    ];
    let mut router = Router::new()
        .route("/", file("text/html; charset=utf-8", include_str!("../dashboard/index.html")))
        .route("/dashboard/icon.svg", file("image/svg+xml", include_str!("../dashboard/icon.svg")))
        .route("/dashboard/style.css", file("text/css", include_str!("../dashboard/style.css")));
    for (name, text) in modules {
        router = router.route(&format!("/dashboard/{name}"), file("text/javascript", text));
    }
    router
}

fn file<S: Clone + Send + Sync + 'static>(
    kind: &'static str,
    text: &'static str,
) -> MethodRouter<S> {
    get(async move || ([(CONTENT_TYPE, kind)], text))
}
