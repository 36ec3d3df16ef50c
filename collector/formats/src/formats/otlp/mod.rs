//! OpenTelemetry log records: the lines that [`to_lines`] makes, and the Collector's file exporter's whole requests.

mod conventions;
pub(super) mod outline;

use std::borrow::Cow;

use jiff::Timestamp;
use serde_json::{Map, Value};
use tollbook_harness::{Entry, telemetry};
use tollbook_otlp::{Encoding, LINE_START, to_lines};
use tollbook_schemas::{Bind, Kind, Layer, RunKind};

use super::json::{Fields, has_keys};
use super::native::Native;
use super::plain::Read;
use super::{FORMATS, Format, Options, Parsed, claims, codex, common_fields, iron_proxy, parse_line};
use crate::framing::{Record, records};

/// The most that one request may expand to, once its resource's attributes are copied to every record.
const MAX_EXPANDED_BYTES: usize = 16 << 20;
/// Attributes of a record or its resource that fill a column which the record leaves empty.
const RUN_ID: &[&str] = &["run_id", "run.id", "tollbook.run_id"];
const NODE: &[&str] = &["node", "tollbook.node"];
/// Events about a model's calls. Their `server.address` names its vendor, wherever the call really went.
const MODEL_EVENTS: &str = "gen_ai.";
const UNKNOWN: &str = "neither the record's body nor its attributes are in a known format";

struct Otlp {
    native: Native,
    /// The formats that a record's body may be in.
    formats: Vec<Box<dyn Format>>,
}

pub(super) fn variants(options: &Options) -> Result<Vec<Box<dyn Format>>, String> {
    let mut formats = Vec::new();
    for (_, variants) in FORMATS.iter().filter(|(name, _)| *name != "otlp") {
        // Squid's first variant parses all of its layouts.
        formats.extend(variants(options, b"")?.into_iter().next());
    }
    Ok(vec![Box::new(Otlp { native: Native { zone: options.zone.clone() }, formats })])
}

/// Whether a line is OTLP of any signal, whatever log it turns up in.
pub(super) fn is_otlp(line: &str) -> bool {
    let first_key = line.strip_prefix('{').and_then(|rest| rest.trim_start().strip_prefix('"')?.split_once('"'));
    let keys = ["timeUnixNano", "resourceLogs", "resource_logs", "resourceSpans", "resource_spans"];
    first_key.is_some_and(|(key, _)| keys.contains(&key))
}

impl Format for Otlp {
    fn name(&self) -> &'static str {
        "otlp"
    }

    fn layer(&self) -> Option<Layer> {
        None
    }

    fn blind_spots(&self) -> Vec<&'static str> {
        vec!["what its sender's own log cannot", "what an exporter dropped from its queue"]
    }

    fn claims(&self, line: &str) -> bool {
        line.starts_with(LINE_START) || has_keys(line, &["\"resourceLogs\""]) || has_keys(line, &["\"resource_logs\""])
    }

    fn is_diagnostic(&self, line: &str) -> bool {
        line.starts_with("{\"resourceSpans\"") || line.starts_with("{\"resourceMetrics\"")
    }

    fn parse<'a>(&self, line: &'a str, out: &mut Vec<Parsed<'a>>) -> Result<(), String> {
        if line.starts_with(LINE_START) {
            return self.record(line).map(|parsed| out.extend(parsed));
        } else if !self.claims(line) {
            return Err("it has no `resourceLogs`".into());
        }
        let lines = to_lines(line.as_bytes(), Encoding::Json, MAX_EXPANDED_BYTES).map_err(|error| error.to_string())?;
        if lines.is_empty() {
            out.push(Parsed::Skipped("requests with no records"));
        }
        for Record { text, .. } in records(&lines) {
            out.extend(self.record(&text).unwrap_or_else(|cause| vec![outline::unparsed(&text, cause)]));
        }
        Ok(())
    }
}

impl Otlp {
    /// Parses one record. Of a record in no known format, only the outline is kept. No error quotes a value.
    fn record(&self, line: &str) -> Result<Vec<Parsed<'static>>, String> {
        let mut record = Fields::parse(line)?;
        let nanos = record.text("timeUnixNano")?.filter(|nanos| nanos != "0");
        let time = nanos.map(|nanos| tollbook_schemas::time::parse(&nanos, None)).transpose();
        let time = time.map_err(|_| "`timeUnixNano` is not a time between 1970 and 2200")?;
        let mut object = |name| record.object(name).unwrap_or(Fields(Map::new().into()));
        let (attributes, resource) = (object("attributes"), object("resource"));
        let label = |names: &[&str]| {
            let mut values = [&attributes, &resource].into_iter().flat_map(|it| names.iter().map(|name| it.peek(name)));
            values.find_map(|value| value.filter(|text| !text.is_empty()).map(str::to_owned))
        };
        let (run_id, node) = (label(RUN_ID), label(NODE));

        let mut parsed = self
            .content(record, attributes, time, run_id.as_deref())
            .unwrap_or_else(|cause| vec![outline::unparsed(line, cause)]);
        for item in &mut parsed {
            item.date(|| time);
            match item {
                Parsed::Event { event, .. } | Parsed::Numbered(event, _) => {
                    event.run_id = event.run_id.take().or_else(|| run_id.clone().map(Into::into));
                    event.node = event.node.take().or_else(|| node.clone().map(Into::into));
                }
                Parsed::Run(run) | Parsed::Conversation(run) => {
                    run.attributes.node = run.attributes.node.take().or_else(|| node.clone())
                }
                Parsed::Skipped(_) => {}
            }
        }
        Ok(parsed)
    }

    fn content(
        &self,
        mut record: Fields,
        attributes: Fields,
        time: Option<Timestamp>,
        run_id: Option<&str>,
    ) -> Result<Vec<Parsed<'static>>, String> {
        let name = attributes.peek("event.name").or(record.peek("eventName")).unwrap_or_default();
        let zone = self.native.zone.as_ref();
        if name == codex::DECISION {
            return read_as("codex", codex::read(attributes, time, zone));
        } else if let Some((agent, name)) = telemetry::sender(name, record.peek("scope").unwrap_or_default()) {
            return Ok(agents_event(telemetry::read(agent, name, &attributes.0, time)?, run_id));
        } else if name.starts_with(MODEL_EVENTS) {
            return Err("it describes an agent's work, and not its traffic".into());
        } else if record.peek("scope") == Some("iron-proxy/audit") {
            return read_as("iron-proxy", iron_proxy::read(attributes, time, zone));
        }
        let body = match record.take("body") {
            Some(Value::String(text)) if text.starts_with('{') && text.contains("\"kind\"") => {
                Fields::parse(&text).ok().filter(is_native).map_or(text.into(), |fields| fields.0)
            }
            body => body.unwrap_or_default(),
        };
        let body = Fields(body);
        if is_native(&body) {
            return read_as("native", self.native(body, time, run_id));
        } else if is_native(&attributes) {
            return read_as("native", self.native(attributes, time, run_id).map(with_extra_in_outline));
        }
        // Envoy's exporter, for one, gives the keys of a JSON log as attributes.
        let as_line = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let from_body = self.line(&as_line(&body.0));
        match from_body {
            Some(Ok(parsed)) => Ok(parsed),
            _ if conventions::is_traffic(&attributes) => {
                read_as("semantic conventions", conventions::read(attributes, time))
            }
            _ => from_body.or_else(|| self.line(&as_line(&attributes.0))).unwrap_or_else(|| Err(UNKNOWN.into())),
        }
    }

    fn native(&self, mut fields: Fields, time: Option<Timestamp>, run_id: Option<&str>) -> Read {
        let given = [("time", time.map(|time| time.to_string())), ("run_id", run_id.map(str::to_owned))];
        for (name, value) in given {
            if !fields.has(name) {
                fields.0[name] = value.into();
            }
        }
        self.native.read(fields)
    }

    /// `None` if no format reads it or claims it.
    fn line(&self, text: &str) -> Option<Result<Vec<Parsed<'static>>, String>> {
        let mut refusal = None;
        for format in &self.formats {
            let mut parsed = Vec::new();
            match parse_line(&**format, text.trim(), &mut parsed) {
                Ok(()) => return Some(Ok(parsed.into_iter().map(common_fields::owned).collect())),
                Err(cause) if refusal.is_none() && claims(&**format, text) => {
                    refusal = Some(read_as(format.name(), Err(cause)));
                }
                Err(_) => {}
            }
        }
        refusal
    }
}

/// `run_id` is the run that the sender's attributes name. The conversation is then a part of that run.
fn agents_event(entries: Vec<Entry>, run_id: Option<&str>) -> Vec<Parsed<'static>> {
    let mut parsed: Vec<Parsed> = entries.into_iter().map(Parsed::from).collect();
    for (item, run_id) in parsed.iter_mut().filter_map(|item| Some((item, run_id?.to_owned()))) {
        match item {
            Parsed::Event { event, .. } | Parsed::Numbered(event, _) => event.run_id = Some(run_id.into()),
            Parsed::Conversation(run) => {
                let conversation = Some(std::mem::replace(&mut run.run_id, run_id));
                run.attributes.bind = Some(Bind { conversation, ..Bind::default() });
            }
            Parsed::Run(_) | Parsed::Skipped(_) => {}
        }
    }
    if parsed.iter().all(|item| matches!(item, Parsed::Numbered(..))) {
        parsed.insert(0, Parsed::Skipped("agents' events that are not about a tool call or a run"));
    }
    parsed
}

fn is_native(fields: &Fields) -> bool {
    fields.peek("kind").is_some_and(|kind| kind.parse::<Kind>().is_ok() || kind.parse::<RunKind>().is_ok())
}

fn read_as(reader: &str, read: Read) -> Result<Vec<Parsed<'static>>, String> {
    read.map(|parsed| vec![parsed]).map_err(|cause| format!("as {reader}: {}", outline::without_values(&cause)))
}

/// SDKs and agents add attributes of their own, such as `user.email`, to whatever a program logs.
fn with_extra_in_outline(mut parsed: Parsed<'static>) -> Parsed<'static> {
    let sizes = |extra: &str| outline::sizes_of(extra).to_string();
    match &mut parsed {
        Parsed::Event { event, scan_only } => {
            if let Some(extra) = event.extra.take() {
                event.extra = Some(Cow::Owned(sizes(&extra)));
                scan_only.push(("extra", extra));
            }
        }
        Parsed::Run(run) => run.attributes.extra = run.attributes.extra.as_deref().map(sizes),
        _ => {}
    }
    parsed
}
