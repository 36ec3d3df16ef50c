//! OTLP over gRPC: three unary calls, each a POST whose outcome is in its trailers.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use http_body_util::BodyExt;

use super::App;
use super::body::{self, Content};
use super::response::{self, HttpError};

const STATUS: HeaderName = HeaderName::from_static("grpc-status");
const HEADERS: [(&str, &str); 2] = [("content-type", "application/grpc"), ("grpc-accept-encoding", "identity,gzip")];
/// A message's flag and length, with nothing after them.
const EMPTY_MESSAGE: &[u8] = &[0; 5];

pub(super) fn routes(app: Arc<App>) -> Router {
    let export = |service| format!("/opentelemetry.proto.collector.{service}/Export");
    Router::new()
        .route(&export("logs.v1.LogsService"), post(|app, request| call(app, true, request)))
        .route(&export("trace.v1.TraceService"), post(|app, request| call(app, false, request)))
        .route(&export("metrics.v1.MetricsService"), post(|app, request| call(app, false, request)))
        .fallback(async || {
            refused(&HttpError::new(StatusCode::NOT_FOUND, "only OTLP's logs, traces and metrics are taken"))
        })
        .with_state(app)
}

async fn call(State(app): State<Arc<App>>, is_logs: bool, request: Request) -> Response {
    let headers = request.headers();
    let is_one_of =
        |name, wanted: [&str; 2]| headers.get(name).map(|value| wanted.iter().any(|wanted| value == wanted));
    let is_grpc = is_one_of("content-type", ["application/grpc", "application/grpc+proto"]) == Some(true);
    let is_readable = is_one_of("grpc-encoding", ["identity", "gzip"]) != Some(false);
    if !is_grpc {
        return HttpError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "Content-Type must be application/grpc")
            .into_response();
    }
    if !is_readable {
        return refused(&HttpError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "grpc-encoding may be identity or gzip"));
    }
    let receipt = if is_logs {
        body::store(&app, Content::Grpc, request).await.map(|(receipt, _)| response::receipt_headers(&receipt))
    } else {
        body::discard(&app, request).await.map(|()| HeaderMap::new())
    };
    let trailers = HeaderMap::from_iter([(STATUS, HeaderValue::from(0))]);
    let reply = Body::new(Body::from(EMPTY_MESSAGE).with_trailers(std::future::ready(Some(Ok(trailers)))));
    receipt.map_or_else(|refusal| refused(&refusal), |receipt| (HEADERS, receipt, reply).into_response())
}

/// Exporters send again after DEADLINE_EXCEEDED and UNAVAILABLE, and drop their batch after the others.
fn refused(refusal: &HttpError) -> Response {
    let code = match refusal.status {
        StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY => 3, // INVALID_ARGUMENT
        StatusCode::REQUEST_TIMEOUT => 4,                                // DEADLINE_EXCEEDED
        StatusCode::FORBIDDEN => 7,                                      // PERMISSION_DENIED
        StatusCode::PAYLOAD_TOO_LARGE => 8,                              // RESOURCE_EXHAUSTED
        StatusCode::NOT_FOUND | StatusCode::UNSUPPORTED_MEDIA_TYPE => 12, // UNIMPLEMENTED
        StatusCode::UNAUTHORIZED => 16,                                  // UNAUTHENTICATED
        _ => 14,                                                         // UNAVAILABLE
    };
    let message: String = url::form_urlencoded::byte_serialize(refusal.cause.as_bytes()).collect();
    let outcome = [(STATUS, code.to_string()), (HeaderName::from_static("grpc-message"), message.replace('+', " "))];
    (HEADERS, outcome, Body::empty()).into_response()
}
