//! Tollbook's own JSON Lines: events and run records by their column names.

use std::borrow::Cow;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::Value;
use tollbook_schemas::{Bind, Event, Kind, Layer, RunAttributes, RunKind, RunRecord, UnknownWord};
use tollbook_text::shell_join;

use super::json::Fields;
use super::{Format, Parsed, common_fields};
use crate::url;

pub(super) struct Native {
    pub zone: Option<TimeZone>,
}

impl Format for Native {
    fn name(&self) -> &'static str {
        "native"
    }

    fn layer(&self) -> Option<Layer> {
        None
    }

    fn blind_spots(&self) -> Vec<&'static str> {
        Vec::new()
    }

    fn claims(&self, line: &str) -> bool {
        line.starts_with('{') && line.contains("\"kind\"")
    }

    fn parse<'a>(&self, line: &'a str, out: &mut Vec<Parsed<'a>>) -> Result<(), String> {
        out.push(self.read(Fields::parse(line)?)?);
        Ok(())
    }
}

impl Native {
    pub(super) fn read(&self, mut fields: Fields) -> Result<Parsed<'static>, String> {
        let kind = fields.text("kind")?.ok_or("`kind` is missing")?;
        let time = fields.required_time("time", self.zone.as_ref())?;
        match (kind.parse::<Kind>(), kind.parse::<RunKind>()) {
            (Ok(kind), _) => self.event(fields, time, kind),
            (_, Ok(kind)) => Ok(Parsed::Run(Box::new(run(fields, time, kind)?))),
            (Err(unknown), _) => Err(format!("`kind`: {unknown}, run_start, run_phase, run_end")),
        }
    }

    fn event<'a>(&self, mut fields: Fields, time: Timestamp, kind: Kind) -> Result<Parsed<'a>, String> {
        let mut event = Event::new(time, kind, word(&mut fields, "layer")?);
        event.end_time = fields.time("end_time", self.zone.as_ref())?;
        event.verdict = word(&mut fields, "verdict")?;
        (event.src_ip, event.dst_ip) = (fields.address("src_ip")?, fields.address("dst_ip")?);
        (event.src_port, event.status) = (fields.count("src_port")?, fields.count("status")?);
        (event.bytes_out, event.bytes_in) = (fields.count("bytes_out")?, fields.count("bytes_in")?);
        (event.pid, event.parent_pid) = (fields.count("pid")?, fields.count("parent_pid")?);
        event.dropped = fields.count("dropped")?;
        event.method = fields.text("method")?.map(common_fields::method);
        if let Some(Value::Array(words)) = fields.get("command") {
            let words: Vec<String> =
                words.iter().map(|word| word.as_str().map_or_else(|| word.to_string(), Into::into)).collect();
            fields.0["command"] = shell_join(words).into();
        }
        address(&mut fields, &mut event)?;
        for (name, field) in event.texts_mut() {
            // Input may not set `source`. Like `seq` and `secrets`, it ends up in `extra`.
            if !matches!(name, "source" | "extra") {
                *field = fields.text(name)?.or(field.take());
            }
        }
        let mut scan_only = fields.scan_only("header", &["headers", "request_headers"]);
        scan_only.extend(fields.scan_only("body", &["body", "request_body"]));
        event.extra = fields.rest().map(Cow::Owned);
        Ok(Parsed::Event { event, scan_only })
    }
}

/// Fills in the destination from `url`. Parts that are given by name override it.
fn address(fields: &mut Fields, event: &mut Event<'_>) -> Result<(), String> {
    let (whole, host, path) = (fields.text("url")?, fields.text("host")?, fields.text("path")?);
    url::with_owned_parts(event, |parts| {
        if let Some(whole) = &whole {
            url::set_url(parts, whole.trim());
        }
        if let Some(host) = &host {
            url::set_authority(parts, host.trim());
        }
        match path.as_deref() {
            Some(path) if path.contains('?') => url::set_target(parts, path),
            Some(path) => parts.path = Some(path.into()),
            None => {}
        }
    });
    event.dst_port = fields.count("dst_port")?.or(event.dst_port);
    if let Some(query) = fields.string("query")? {
        event.query = Some(query.strip_prefix('?').unwrap_or(&query).to_owned().into());
    }
    Ok(())
}

fn run(mut fields: Fields, time: Timestamp, kind: RunKind) -> Result<RunRecord, String> {
    let bind = match fields.take("bind") {
        Some(bind) => Some(binding(Fields(bind))?),
        None => None,
    };
    let browsing = match fields.text("browsing")?.map(|text| text.trim().to_ascii_lowercase()).as_deref() {
        None => None,
        Some("true" | "yes" | "1") => Some(true),
        Some("false" | "no" | "0") => Some(false),
        Some(other) => return Err(format!("`browsing` is {other:?}, which is neither true nor false")),
    };
    let [credentials, skills, mcp_servers] =
        ["credentials", "skills", "mcp_servers"].map(|name| list(&mut fields, name));
    let mut text = |name| fields.text(name).map(|text| text.map(Cow::into_owned));
    let (run_id, phase) = (text("run_id")?.ok_or("`run_id` is missing")?, text("phase")?);
    if kind == RunKind::Phase && phase.is_none() {
        return Err("`phase` is missing".into());
    }
    let attributes = RunAttributes {
        task: text("task")?,
        person: text("person")?,
        repo: text("repo")?,
        trigger: text("trigger")?,
        harness: text("harness")?,
        model: text("model")?,
        isolation: text("isolation")?,
        node: text("node")?,
        browsing,
        credentials: credentials?,
        skills: skills?,
        mcp_servers: mcp_servers?,
        bind,
        extra: fields.rest(),
    };
    Ok(RunRecord { time, kind, run_id, phase, declared_by: None, attributes })
}

fn binding(mut fields: Fields) -> Result<Bind, String> {
    let is_object = fields.0.is_object();
    let [ip, tap, container, proxy_user, conversation] = [
        fields.address("ip")?,
        fields.text("tap")?,
        fields.text("container")?,
        fields.text("proxy_user")?,
        fields.text("conversation")?,
    ]
    .map(|text| text.map(Cow::into_owned));
    // A misspelt key would leave the run's traffic unattributed, and nobody would know why.
    match fields.rest() {
        None if is_object => Ok(Bind { ip, tap, container, proxy_user, conversation }),
        rest => Err(format!(
            "`bind` takes ip, tap, container, proxy_user and conversation, not {}",
            rest.as_deref().unwrap_or("a bare value")
        )),
    }
}

fn list(fields: &mut Fields, name: &str) -> Result<Option<Vec<String>>, String> {
    match fields.take(name) {
        Some(Value::String(one)) => Ok(Some(vec![one])),
        other => {
            other.map(serde_json::from_value).transpose().map_err(|_| format!("`{name}` must be a list of strings"))
        }
    }
}

pub(super) fn word<T: std::str::FromStr<Err = UnknownWord>>(
    fields: &mut Fields,
    name: &str,
) -> Result<Option<T>, String> {
    fields.text(name)?.map(|text| text.parse().map_err(|unknown| format!("`{name}`: {unknown}"))).transpose()
}
