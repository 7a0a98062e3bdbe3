//! The table of routes, the console's files, and the probes.

use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::routing::{MethodRouter, get};
use bytes::Bytes;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::handle::AdminHandle;
use super::input::{MAX_BODY_BYTES, error};
use super::{actions, backup, lists, messages, metrics, openapi, send, views};
use crate::operations::status::Status;
use crate::operations::{Rejection, RejectionKind, Request};

/// The start of the API's paths.
pub(crate) const API: &str = "/api/v1/";

/// The console loads nothing from elsewhere, and runs no script that is not one of its files.
const CONTENT_POLICY: &str = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

const SCRIPT: &str = "text/javascript; charset=utf-8";

/// The path, the content type and the content of each of the console's files.
const CONSOLE: [(&str, &str, &str); 10] = [
    ("/", "text/html; charset=utf-8", include_str!("console/index.html")),
    ("/console/icon.svg", "image/svg+xml", include_str!("console/icon.svg")),
    ("/console/style.css", "text/css; charset=utf-8", include_str!("console/style.css")),
    ("/console/main.js", SCRIPT, include_str!("console/main.js")),
    ("/console/api.js", SCRIPT, include_str!("console/api.js")),
    ("/console/dom.js", SCRIPT, include_str!("console/dom.js")),
    ("/console/mesh.js", SCRIPT, include_str!("console/mesh.js")),
    ("/console/lists.js", SCRIPT, include_str!("console/lists.js")),
    ("/console/destination.js", SCRIPT, include_str!("console/destination.js")),
    ("/console/send.js", SCRIPT, include_str!("console/send.js")),
];

/// The routes under [`API`]. Listing a handler here both serves it and adds it to the OpenAPI document.
fn api() -> OpenApiRouter<AdminHandle> {
    OpenApiRouter::default()
        .routes(routes!(views::status))
        .routes(routes!(views::explain))
        .routes(routes!(views::trace))
        .routes(routes!(views::drain_progress))
        .routes(routes!(lists::nodes))
        .routes(routes!(lists::links))
        .routes(routes!(lists::replicas))
        .routes(routes!(lists::destinations))
        .routes(routes!(lists::consumers))
        .routes(routes!(lists::subscriptions))
        .routes(routes!(lists::connections))
        .routes(routes!(lists::branches))
        .routes(routes!(send::send))
        .routes(routes!(messages::browse))
        .routes(routes!(messages::purge))
        .routes(routes!(messages::move_to))
        .routes(routes!(messages::retry))
        .routes(routes!(messages::delete))
        .routes(routes!(actions::drop_subscription))
        .routes(routes!(actions::settle_branch))
        .routes(routes!(actions::settle_doubt))
        .routes(routes!(actions::drain))
        .routes(routes!(actions::resume))
        .routes(routes!(actions::forget))
        .routes(routes!(actions::forget_broker))
        .routes(routes!(actions::accept_store))
        .routes(routes!(actions::reload))
        .routes(routes!(backup::backup))
}

pub(super) fn all(handle: AdminHandle) -> Router {
    let (api, described) = api().split_for_parts();
    let mut routes = Router::new()
        .route("/healthz", get(health))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics::scrape))
        .nest(API, api.route("/openapi.json", file("application/json", openapi::document(described).into())));
    for (path, content_type, content) in CONSOLE {
        routes = routes.route(path, file(content_type, content.into()));
    }
    routes
        .fallback(async || error(StatusCode::NOT_FOUND, "no such route; /api/v1/openapi.json lists them"))
        .method_not_allowed_fallback(async || {
            error(StatusCode::METHOD_NOT_ALLOWED, "this route does not take that method")
        })
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(handle)
}

fn file(content_type: &'static str, content: Bytes) -> MethodRouter<AdminHandle> {
    let headers = [
        (CONTENT_TYPE, content_type),
        (CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-cache"),
    ];
    get(async move || (headers, content))
}

async fn health(State(handle): State<AdminHandle>) -> Result<&'static str, Rejection> {
    // Another replica takes over from one whose store is stuck, and a restart would not help the group.
    if handle.group.is_set() {
        return Ok("ok\n");
    }
    match handle.ask::<Status>(Request::Summary).await?.store_stuck {
        Some(cause) => Err(RejectionKind::Unavailable.because(cause)),
        None => Ok("ok\n"),
    }
}

/// Whether clients should come here. A link that is down does not matter, because messages wait for it.
async fn readiness(State(handle): State<AdminHandle>) -> Result<&'static str, Rejection> {
    let require_lead = || match handle.group.status().and_then(|group| group.why_not_serving()) {
        Some(cause) => Err(RejectionKind::Unavailable.because(cause)),
        None => Ok(()),
    };
    require_lead()?;
    let status = handle.ask(Request::Summary).await?;
    // If this replica has lost the lead meanwhile, the answer may be its successor's.
    require_lead()?;
    match status {
        Status { draining: true, .. } => Err(RejectionKind::Unavailable.because("the node is being drained")),
        Status { store_open: false, .. } => Err(RejectionKind::Unavailable.because("the store takes no messages")),
        _ => Ok("ok\n"),
    }
}
