//! The HTTP source's routes and their handlers.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use serde_json::json;
use tollbook_config::Scope;
use tollbook_otlp::Encoding;
use tollbook_schemas::RunKind;

use super::body::{self, Content};
use super::response::{self, HttpError, PROTOBUF};
use super::{App, metrics};

type AppState = State<Arc<App>>;

pub(super) fn all(app: Arc<App>) -> Router {
    let unknown = "the routes are POST /v1/events, /v1/logs, /v1/traces, /v1/metrics and /v1/runs/ID/start, phase and \
                   end, and GET /healthz, /metrics, /v1/status and /v1/checkpoint";
    Router::new()
        .route("/v1/events", post(|app, request| write(app, Content::Lines, request)))
        .route("/v1/logs", post(logs))
        .route("/v1/traces", post(discard))
        .route("/v1/metrics", post(discard))
        .route(
            "/v1/runs/{id}/start",
            post(|app, Path(id), request| write(app, Content::Run(RunKind::Start, id), request)),
        )
        .route(
            "/v1/runs/{id}/phase",
            post(|app, Path(id), request| write(app, Content::Run(RunKind::Phase, id), request)),
        )
        .route("/v1/runs/{id}/end", post(|app, Path(id), request| write(app, Content::Run(RunKind::End, id), request)))
        .route("/healthz", get(health))
        .route("/metrics", get(|app, headers| read(app, headers, |app| Ok(metrics::of(&app.shared.status.read())))))
        .route(
            "/v1/status",
            get(|app, headers| read(app, headers, |app| Ok(response::as_json(&json!(app.shared.status.read()))))),
        )
        .route("/v1/checkpoint", get(|app, headers| read(app, headers, checkpoint)))
        .fallback(move || async move { HttpError::new(StatusCode::NOT_FOUND, unknown) })
        .with_state(app)
}

async fn logs(app: AppState, request: Request) -> Result<Response, HttpError> {
    Ok(write(app, Content::Otlp(otlp_encoding(request.headers())?), request).await)
}

async fn discard(State(app): AppState, request: Request) -> Result<Response, HttpError> {
    let encoding = otlp_encoding(request.headers())?;
    let outcome = body::discard(&app, request).await;
    Ok(outcome.map_or_else(|refused| refused.in_encoding(Some(encoding)), |()| response::exported(encoding)))
}

fn otlp_encoding(headers: &HeaderMap) -> Result<Encoding, HttpError> {
    let media_type = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
    match media_type.map(|it| it.trim().to_ascii_lowercase()).as_deref() {
        Some(PROTOBUF | "application/protobuf") => Ok(Encoding::Protobuf),
        Some("application/json") => Ok(Encoding::Json),
        _ => {
            let cause = format!("Content-Type must be {PROTOBUF} or application/json");
            Err(HttpError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, cause))
        }
    }
}

async fn write(State(app): AppState, content: Content, request: Request) -> Response {
    let otlp = content.otlp();
    match body::store(&app, content, request).await {
        Ok((receipt, counts)) => response::accepted(&receipt, &counts, otlp),
        Err(refused) => refused.in_encoding(otlp),
    }
}

async fn read(
    State(app): AppState,
    headers: HeaderMap,
    answer: fn(&App) -> anyhow::Result<Response>,
) -> Result<Response, HttpError> {
    app.access.caller(&headers)?.require(Scope::Read)?;
    answer(&app).map_err(HttpError::unavailable)
}

fn checkpoint(app: &App) -> anyhow::Result<Response> {
    Ok(app.shared.data.read_checkpoint()?.to_string().into_response())
}

/// This route needs no token, so it does not reveal why `serve` is unhealthy.
async fn health(State(app): AppState) -> (StatusCode, &'static str) {
    match app.shared.status.paused() {
        None if app.shared.is_stopping() => (StatusCode::SERVICE_UNAVAILABLE, "stopping\n"),
        None => (StatusCode::OK, "ok\n"),
        Some(_) => (StatusCode::SERVICE_UNAVAILABLE, "paused\n"),
    }
}
