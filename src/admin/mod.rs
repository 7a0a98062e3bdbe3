//! The admin HTTP routes.

mod connections;
mod guard;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde_json::json;

use crate::env::BoxFuture;
use crate::protocol::Port;
use crate::security::Gate;
use crate::status::Status;

pub(crate) const STATUS_ROUTE: &str = "/api/v1/status";

/// Serves until it is dropped, which also closes its connections. `status` gives `None` once the node has stopped.
pub(crate) async fn serve(
    port: Port,
    gate: Arc<Gate>,
    status: impl Fn() -> BoxFuture<'static, Option<Status>> + Clone + Send + Sync + 'static,
) {
    let ask = move || {
        let answer = tokio::time::timeout(connections::STATUS_TIME_LIMIT, status());
        async { answer.await.ok().flatten().ok_or_else(|| error(StatusCode::SERVICE_UNAVAILABLE, "not serving")) }
    };
    let ask_health = ask.clone();
    let routes = Router::new()
        .route("/healthz", get(async move || ask_health().await.map(|_| "ok\n")))
        .route(STATUS_ROUTE, get(async move || ask().await.map(Json)))
        .fallback(async || error(StatusCode::NOT_FOUND, "no such route; try /healthz or /api/v1/status"))
        .method_not_allowed_fallback(async || error(StatusCode::METHOD_NOT_ALLOWED, "this route takes only GET"));
    connections::accept(port, guard::protect(routes, gate.clone()), gate).await;
}

fn error(code: StatusCode, cause: &str) -> Response {
    (code, Json(json!({ "error": cause }))).into_response()
}
