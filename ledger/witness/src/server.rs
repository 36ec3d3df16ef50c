//! The witness over HTTP.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use tokio::net::TcpListener;
use tokio::sync::Mutex;
use tollbook_listener::http::{self, ConnectionLimits};

use crate::protocol::{MAX_BODY_BYTES, SIZE_TYPE};
use crate::state::{Refusal, WitnessState};

/// For a request's head, and again for its body.
const READ_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_CONNECTIONS: usize = 256;

#[derive(Clone)]
struct Shared {
    /// Locked for a whole request, so that checking against the latest checkpoint and replacing it are atomic.
    state: Arc<Mutex<WitnessState>>,
    alarm: fn(&str),
}

/// Serves until the process ends. `alarm` is called for each refused fork and each failure to store.
pub async fn serve(listener: TcpListener, state: WitnessState, alarm: fn(&str)) {
    let routes = Router::new()
        .route("/add-checkpoint", post(|State(shared), body| answer(shared, body, WitnessState::add_checkpoint)))
        .route(
            "/add-rotation",
            post(|State(shared), body| {
                answer(shared, body, |state, note| state.add_rotation(note).map(|()| String::new()))
            }),
        )
        .route("/{origin_hash}/checkpoint", get(latest));
    let routes = routes.with_state(Shared { state: Arc::new(Mutex::new(state)), alarm });
    let limits =
        ConnectionLimits { max_connections: MAX_CONNECTIONS, idle: READ_TIMEOUT, stopping: Default::default() };
    http::serve(listener, None, routes, limits).await;
}

async fn latest(State(shared): State<Shared>, Path(origin_hash): Path<String>) -> Result<String, StatusCode> {
    shared.state.lock().await.latest(&origin_hash).map(ToString::to_string).ok_or(StatusCode::NOT_FOUND)
}

async fn answer(shared: Shared, body: Body, judge: fn(&mut WitnessState, &str) -> Result<String, Refusal>) -> Response {
    let body = match tokio::time::timeout(READ_TIMEOUT, axum::body::to_bytes(body, MAX_BODY_BYTES)).await {
        Ok(Ok(body)) => body,
        Ok(Err(_)) => return StatusCode::PAYLOAD_TOO_LARGE.into_response(),
        Err(_) => return StatusCode::REQUEST_TIMEOUT.into_response(),
    };
    let judged = tokio::task::spawn_blocking(move || {
        let text = std::str::from_utf8(&body).map_err(|_| Refusal::Malformed("the body is not UTF-8".into()))?;
        judge(&mut shared.state.blocking_lock(), text)
    });
    let (status, cause) = match judged.await.unwrap_or_else(|failed| Err(Refusal::Storage(failed.into()))) {
        Ok(reply) => return reply.into_response(),
        Err(Refusal::OtherSize(size)) => {
            return (StatusCode::CONFLICT, [(header::CONTENT_TYPE, SIZE_TYPE)], format!("{size}\n")).into_response();
        }
        Err(Refusal::Malformed(cause)) => (StatusCode::BAD_REQUEST, cause),
        Err(Refusal::Unsigned(cause)) => (StatusCode::FORBIDDEN, cause),
        Err(Refusal::UnknownOrigin) => (StatusCode::NOT_FOUND, "this witness does not know that ledger".into()),
        Err(Refusal::Inconsistent(cause)) => {
            (shared.alarm)(&format!("refused: {cause}"));
            (StatusCode::UNPROCESSABLE_ENTITY, cause)
        }
        Err(Refusal::Storage(cause)) => {
            (shared.alarm)(&format!("{cause:#}"));
            (StatusCode::SERVICE_UNAVAILABLE, "the witness cannot store it".into())
        }
    };
    (status, format!("{cause}\n")).into_response()
}
