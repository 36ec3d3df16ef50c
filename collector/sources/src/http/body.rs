//! From a request's body to sealed records, within limits on memory and on work.

use std::io::{Cursor, Read};
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderMap, StatusCode, Uri, header};
use http_body_util::BodyExt;
use hyper::body::Body as _;
use jiff::Timestamp;
use serde_json::{Map, Value};
use tollbook_config::Scope;
use tollbook_formats::{Labels, ParserState, Reader, formats};
use tollbook_listener::{Evicted, Share};
use tollbook_otlp::{self as otlp, Encoding};
use tollbook_schemas::RunKind;
use tollbook_secrets::Scanner;

use super::App;
use super::access::Caller;
use super::response::HttpError;
use crate::copies::{Lines, LogKind, LogReading, Provenance, Text};
use crate::encode::{Counts, Encoded, encode_run_record};
use crate::options::{ReadOptions, format_options};
use crate::sink::{Idempotency, Receipt, Refusal, RequestKey, Submission};
use crate::status::SourceStatus;

const MAX_LINES: usize = 250_000;
const MAX_KEY_BYTES: usize = 255;
/// The time limit for a whole body, however steadily it arrives.
const BODY_TIME: Duration = Duration::from_mins(2);
/// How long a request waits for a worker before it is told to retry.
const WORKER_TIME: Duration = Duration::from_secs(2);
/// Enough for any format's header. To try every format on more would cost more than reading the request.
const SNIFFED_LINES: usize = 32;
/// Each OTLP record repeats its resource's attributes.
const OTLP_GROWTH: usize = 4;

/// The kind of a request's body.
#[derive(Clone)]
pub(super) enum Content {
    Lines,
    Otlp(Encoding),
    /// OTLP in protobuf, as one gRPC message.
    Grpc,
    /// The attributes of one run record.
    Run(RunKind, String),
}

impl Content {
    pub(super) fn otlp(&self) -> Option<Encoding> {
        match self {
            Self::Otlp(encoding) => Some(*encoding),
            Self::Grpc => Some(Encoding::Protobuf),
            Self::Lines | Self::Run(..) => None,
        }
    }
}

struct Request {
    content: Content,
    options: ReadOptions,
    is_trusted: bool,
    body: Arc<[u8]>,
    max_body: usize,
}

/// Seals a request's records.
pub(super) async fn store(
    app: &App,
    content: Content,
    request: axum::extract::Request,
) -> Result<(Receipt, Counts), HttpError> {
    let (head, body) = request.into_parts();
    let caller = app.access.caller(&head.headers)?;
    let sealed = seal(app, caller, content, (head.uri, head.headers, body)).await;
    sealed.inspect_err(|_| count(app, caller, |status| status.refused += 1))
}

/// Receives an export of traces or metrics, within the limits on any body, and only counts it.
pub(super) async fn discard(app: &App, request: axum::extract::Request) -> Result<(), HttpError> {
    let caller = app.access.caller(request.headers())?;
    let received = async {
        caller.require(Scope::Events)?;
        receive(app, request.into_body()).await.map(drop)
    };
    let outcome = received.await;
    count(app, caller, |status| *if outcome.is_ok() { &mut status.discarded } else { &mut status.refused } += 1);
    outcome
}

fn count(app: &App, caller: &Caller, change: impl FnOnce(&mut SourceStatus)) {
    if let Some(source) = caller.source {
        app.shared.status.source(source, change);
    }
}

async fn seal(
    app: &App,
    caller: &Caller,
    content: Content,
    (uri, headers, body): (Uri, HeaderMap, Body),
) -> Result<(Receipt, Counts), HttpError> {
    caller.require(if matches!(content, Content::Run(..)) { Scope::Runs } else { Scope::Events })?;
    let (options, key) = (options(&uri, caller)?, headers.get("idempotency-key").map(|key| key.as_bytes()));
    if key.is_some_and(|key| key.is_empty() || key.len() > MAX_KEY_BYTES) {
        return Err(HttpError::bad(format!("an Idempotency-Key has 1 to {MAX_KEY_BYTES} bytes")));
    }
    let known: &[&str] = if content.otlp().is_some() { &["identity", "gzip"] } else { &["identity", "gzip", "zstd"] };
    if headers
        .get(header::CONTENT_ENCODING)
        .is_some_and(|it| !known.iter().any(|name| it.as_bytes().eq_ignore_ascii_case(name.as_bytes())))
    {
        return Err(HttpError::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            format!("Content-Encoding may be {}", known.join(", ")),
        ));
    }
    if let Some(cause) = app.shared.status.paused() {
        return Err(HttpError::unavailable(cause));
    }
    let (body, _room) = receive(app, body).await?;
    let body = if matches!(content, Content::Grpc) { grpc_message(&body)?.into() } else { body.into() };
    let request =
        Arc::new(Request { content, options, is_trusted: caller.may(Scope::Runs), body, max_body: app.max_body });
    loop {
        let worker =
            tokio::time::timeout(WORKER_TIME, app.workers.clone().acquire_owned()).await.map_err(|_| overloaded())?;
        let (masked_by, request, shared) = (app.shared.scanner(), request.clone(), app.shared.clone());
        let (scanner, sender, key, target) =
            (masked_by.clone(), caller.name.clone(), key.map(<[u8]>::to_vec), uri.to_string());
        let read = tokio::task::spawn_blocking(move || {
            let _worker = worker;
            let text = request.text()?;
            // Hash the decompressed text: compressing it again need not give the same bytes.
            let key = key.map(|key| RequestKey::new(&scanner, &sender, &key, &target, &text));
            let read =
                request.read(text, key.is_some(), &scanner).map_err(|cause| HttpError::bad(shared.describe(&cause)))?;
            Ok::<_, HttpError>((read, key))
        });
        let ((records, lines), key) = read.await.map_err(HttpError::unavailable)??;
        let counts = lines.as_deref().map_or(&records.counts, Lines::counts).clone();
        if counts.refused_runs > 0 {
            caller.require(Scope::Runs)?;
        }
        let idempotency = match key {
            Some(key) => Idempotency::Key(key, lines),
            None => lines.map_or(Idempotency::None, Idempotency::Digests),
        };
        match app
            .shared
            .sink
            .submit_or_give_up(Submission { source: caller.source, records, masked_by, idempotency })
            .await
        {
            Err(Refusal::Outdated) => {}
            answer => return Ok((answer?, counts)),
        }
    }
}

/// The query's parameters are `ingest`'s flags.
fn options(uri: &Uri, caller: &Caller) -> Result<ReadOptions, HttpError> {
    const NAMES: [&str; 6] = ["format", "logformat", "timezone", "source", "node", "run"];
    let mut values = NAMES.map(|_| None);
    for (name, value) in url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()) {
        let at = NAMES.iter().position(|known| *known == name);
        values[at.ok_or_else(|| HttpError::bad(format!("the query may have only {}", NAMES.join(", "))))?] =
            Some(value.into_owned());
    }
    let [format, logformat, timezone, source, node, run_id] = values;
    if run_id.is_some() {
        caller.require(Scope::Runs)?;
    }
    // Events carry their token's name, so that one sender cannot impersonate another.
    let source = match (caller.has_token(), source) {
        (true, source) => Some(source.map_or(caller.name.clone(), |source| format!("{}/{source}", caller.name))),
        (false, source) => source,
    };
    Ok(ReadOptions {
        format: format_options(format, logformat, timezone.as_deref()).map_err(HttpError::bad)?,
        labels: Labels { source, node: caller.node.clone().or(node), run_id },
        ..ReadOptions::default()
    })
}

/// Memory is reserved as bytes arrive, so a large `Content-Length` alone reserves none.
async fn receive(app: &App, mut body: Body) -> Result<(Vec<u8>, Share), HttpError> {
    let (mut bytes, room) = (Vec::new(), app.room.join());
    let deadline = tokio::time::Instant::now() + BODY_TIME;
    loop {
        if bytes.len() as u64 + body.size_hint().lower() > app.max_body as u64 {
            return Err(too_large(app.max_body));
        }
        let frame = tokio::time::timeout_at(deadline.min(tokio::time::Instant::now() + app.idle), body.frame());
        // Not 408, which makes an OTLP exporter drop its batch.
        let frame = room.wait_for_peer(frame).await.map_err(|Evicted| {
            HttpError::new(
                StatusCode::TOO_MANY_REQUESTS,
                "the body was slow and was evicted for another; send it again",
            )
        })?;
        let frame = frame.map_err(|_| HttpError::new(StatusCode::REQUEST_TIMEOUT, "the body came too slowly"))?;
        let Some(frame) = frame.transpose().map_err(|_| HttpError::bad("the body was cut short"))? else {
            return Ok((bytes, room));
        };
        let data = frame.into_data().unwrap_or_default();
        room.credit(data.len());
        if !room.take(data.len()).await {
            return Err(overloaded());
        }
        bytes.extend_from_slice(&data);
    }
}

impl Request {
    fn text(&self) -> Result<Vec<u8>, HttpError> {
        let stored = Box::new(Cursor::new(self.body.clone()));
        let plain: std::io::Result<Box<dyn Read + Send>> = match self.content.otlp() {
            Some(_) if self.body.starts_with(&[0x1f, 0x8b]) => Ok(Box::new(flate2::read::MultiGzDecoder::new(stored))),
            Some(_) => Ok(stored),
            None => tollbook_files::decode(stored).map(|(text, _)| text),
        };
        let mut text = Vec::with_capacity(self.body.len());
        let read = plain.and_then(|plain| plain.take(self.max_body as u64 + 1).read_to_end(&mut text));
        if read.map_err(|cause| HttpError::bad(format!("cannot decode the body: {cause}")))? > self.max_body {
            return Err(too_large(self.max_body));
        }
        if let Some(encoding) = self.content.otlp() {
            text = otlp::to_lines(&text, encoding, OTLP_GROWTH * self.max_body).map_err(|cause| match cause {
                otlp::Error::TooLarge { .. } => HttpError::new(StatusCode::PAYLOAD_TOO_LARGE, cause.to_string()),
                _ => HttpError::bad(cause.to_string()),
            })?;
        }
        match memchr::memchr_iter(b'\n', &text).nth(MAX_LINES) {
            Some(_) => Err(HttpError::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("a request may have {MAX_LINES} lines or records"),
            )),
            None => Ok(text),
        }
    }

    /// Parses the body as a run record or as a log's lines.
    fn read(&self, text: Vec<u8>, has_key: bool, scanner: &Scanner) -> anyhow::Result<(Encoded, Option<Box<Lines>>)> {
        let labels = self.options.labels_for("".as_ref(), scanner)?;
        let reader = match &self.content {
            Content::Run(kind, run_id) => {
                let sender = labels.source.clone();
                return Ok((encode_run_record(&declaration(*kind, run_id, &text, labels)?, sender, scanner)?, None));
            }
            _ if text.trim_ascii().is_empty() => return Ok(Default::default()),
            // Bad records are kept as unparsed, since an exporter would not resend them.
            Content::Otlp(_) | Content::Grpc => {
                let options = formats::Options { format: Some("otlp".into()), ..self.options.format.clone() };
                Reader::detect(b"", &options, labels.clone())
            }
            Content::Lines => {
                let end = memchr::memchr_iter(b'\n', &text).nth(SNIFFED_LINES).unwrap_or(text.len());
                let detect = |sample| Reader::detect(sample, &self.options.format, labels.clone());
                detect(&text[..end]).or_else(|_| detect(&text))
            }
        };
        let reader = reader?.live(self.is_trusted);
        let kind = LogKind::Request { bytes: blake3::hash(&self.body), has_key };
        let logformat = self.options.format.logformat.as_deref();
        let provenance = Provenance { labels: &labels, logformat, is_trusted: self.is_trusted };
        let reading = Arc::new(LogReading::new(scanner, "http", kind, provenance));
        let text = Arc::new(Text::new(Arc::new(reader), &mut ParserState::default(), 1, text));
        let mut lines = Lines::read(&reading, vec![text], scanner)?;
        lines.has_end = true;
        Ok((Encoded::default(), Some(Box::new(lines))))
    }
}

/// A message follows its length, and a flag that says whether it is compressed.
fn grpc_message(body: &[u8]) -> Result<&[u8], HttpError> {
    match body.split_first_chunk::<5>() {
        Some(([0 | 1, length @ ..], message)) if u32::from_be_bytes(*length) as usize == message.len() => Ok(message),
        _ => Err(HttpError::bad("the body is not one whole gRPC message")),
    }
}

fn declaration(kind: RunKind, run_id: &str, body: &[u8], labels: Labels) -> anyhow::Result<String> {
    let mut fields: Map<String, Value> =
        if body.trim_ascii().is_empty() { Map::new() } else { serde_json::from_slice(body)? };
    fields.extend([("kind".into(), kind.as_str().into()), ("run_id".into(), run_id.into())]);
    fields.entry("time").or_insert_with(|| Timestamp::now().to_string().into());
    fields.entry("node").or_insert(labels.node.into());
    Ok(Value::Object(fields).to_string())
}

fn overloaded() -> HttpError {
    HttpError::new(StatusCode::TOO_MANY_REQUESTS, "more is arriving than can be sealed; send it again")
}

fn too_large(limit: usize) -> HttpError {
    HttpError::new(StatusCode::PAYLOAD_TOO_LARGE, format!("a body may have {limit} bytes, once decompressed"))
}
