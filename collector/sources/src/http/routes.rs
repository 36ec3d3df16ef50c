//! The HTTP source's routes and their handlers.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use serde_json::json;
use tollbook_config::Scope;
use tollbook_formats::otlp::Encoding;
use tollbook_schemas::RunKind;

use super::body::{self, Content};
use super::response::{self, HttpError, PROTOBUF};
use super::{App, metrics};

type AppState = State<Arc<App>>;

pub(super) fn all(app: Arc<App>) -> Router {
    let unknown = "the routes are POST /v1/events, /v1/logs and /v1/runs/ID/start, phase and end, and GET /healthz, /metrics, \
                   /v1/status and /v1/checkpoint";
    Router::new()
        .route("/v1/events", post(|app, request| write(app, Content::Lines, request)))
        .route("/v1/logs", post(logs))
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

async fn logs(app: AppState, request: Request) -> Response {
    let media_type =
        request.headers().get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
    let encoding = match media_type.map(|it| it.trim().to_ascii_lowercase()).as_deref() {
        Some(PROTOBUF | "application/protobuf") => Encoding::Protobuf,
        Some("application/json") => Encoding::Json,
        _ => {
            let cause = format!("Content-Type must be {PROTOBUF} or application/json");
            return HttpError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, cause).into_response();
        }
    };
    write(app, Content::Otlp(encoding), request).await
}

async fn write(State(app): AppState, content: Content, request: Request) -> Response {
    let otlp = if let Content::Otlp(encoding) = content { Some(encoding) } else { None };
    let (head, bytes) = request.into_parts();
    let caller = match app.access.caller(&head.headers) {
        Ok(caller) => caller,
        Err(refused) => return refused.in_encoding(otlp),
    };
    match body::seal(&app, caller, content, (head.uri, head.headers, bytes)).await {
        Ok((receipt, counts)) => response::accepted(&receipt, &counts, otlp),
        Err(refused) => {
            caller.source.inspect(|source| app.shared.status.source(*source, |status| status.refused += 1));
            refused.in_encoding(otlp)
        }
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
