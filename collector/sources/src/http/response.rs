//! Responses, in JSON or in OTLP's format.

use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use data_encoding::BASE64;
use prost::Message;
use serde_json::{Value, json};
use tollbook_otlp::Encoding;

use crate::encode::Counts;
use crate::sink::{Receipt, Refusal};

pub(super) const PROTOBUF: &str = "application/x-protobuf";

pub(super) struct HttpError {
    pub status: StatusCode,
    pub cause: String,
}

/// `google.rpc.Status`, of which OTLP uses the message alone.
#[derive(Message)]
struct RpcStatus {
    #[prost(string, tag = "2")]
    message: String,
}

impl HttpError {
    pub(super) fn new(status: StatusCode, cause: impl Into<String>) -> Self {
        Self { status, cause: cause.into() }
    }

    pub(super) fn bad(cause: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, cause)
    }

    /// Never 500, which makes an OTLP exporter drop its batch.
    pub(super) fn unavailable(cause: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, cause.to_string())
    }

    pub(super) fn in_encoding(self, otlp: Option<Encoding>) -> Response {
        let advice = match self.status {
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => Some((header::RETRY_AFTER, "1")),
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
            _ => None,
        };
        let body = match otlp {
            None => as_json(&json!({"error": self.cause})),
            Some(Encoding::Json) => as_json(&json!({"message": self.cause})),
            Some(Encoding::Protobuf) => as_protobuf(RpcStatus { message: self.cause }.encode_to_vec()),
        };
        (self.status, advice.map(|advice| [advice]), body).into_response()
    }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        self.in_encoding(None)
    }
}

impl From<Refusal> for HttpError {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::KeyReused => Self::new(StatusCode::UNPROCESSABLE_ENTITY, refusal.to_string()),
            Refusal::Unavailable(_) | Refusal::Outdated => Self::unavailable(refusal),
        }
    }
}

pub(super) fn accepted(receipt: &Receipt, counts: &Counts, otlp: Option<Encoding>) -> Response {
    let counts = receipt.counts.as_ref().unwrap_or(counts);
    let (first, last) = first_and_last(receipt).unzip();
    let body = match otlp {
        Some(encoding) => exported(encoding),
        None => as_json(&json!({
            "first_seq": first,
            "last_seq": last,
            "checkpoint": *receipt.checkpoint,
            "duplicate": receipt.is_repeat,
            "events": counts.events,
            "run_records": counts.run_records,
            "unparsed": counts.unparsed,
            "skipped": counts.skipped.values().sum::<u64>(),
            "masked": counts.masked,
            "known": counts.known,
            "errors": counts.unparsed_lines.iter().map(|(line, cause)| json!({"line": line, "cause": cause})).collect::<Value>(),
        })),
    };
    (receipt_headers(receipt), body).into_response()
}

/// OTLP's reply to a request that was accepted whole.
pub(super) fn exported(encoding: Encoding) -> Response {
    match encoding {
        Encoding::Protobuf => as_protobuf(Vec::new()),
        Encoding::Json => as_json(&json!({})),
    }
}

/// An OTLP reply cannot carry a receipt, so every reply has it in headers.
pub(super) fn receipt_headers(receipt: &Receipt) -> HeaderMap {
    let seqs = first_and_last(receipt).map(|(first, last)| ("tollbook-seq", format!("{first}-{last}")));
    let all = seqs.into_iter().chain([("tollbook-checkpoint", BASE64.encode(receipt.checkpoint.as_bytes()))]);
    all.filter_map(|(name, value)| Some((HeaderName::from_static(name), HeaderValue::try_from(value).ok()?))).collect()
}

fn first_and_last(receipt: &Receipt) -> Option<(u64, u64)> {
    (!receipt.seqs.is_empty()).then(|| (receipt.seqs.start, receipt.seqs.end - 1))
}

pub(super) fn as_json(value: &Value) -> Response {
    ([(header::CONTENT_TYPE, "application/json"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")], format!("{value}\n"))
        .into_response()
}

fn as_protobuf(message: Vec<u8>) -> Response {
    ([(header::CONTENT_TYPE, PROTOBUF)], message).into_response()
}
