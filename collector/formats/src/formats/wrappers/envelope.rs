//! JSON around a line, as journald, Loki, CloudWatch and log shippers write it.

use serde_json::Value;

use super::Unwrapped;
use crate::formats::json::Fields;
use crate::formats::{prefix, written_time};

/// The members that may hold a line, likeliest first. Others are not tried, since a client may have chosen their text.
#[rustfmt::skip]
const LINES: [&str; 27] = [
    "message", "log", "line", "msg", "textpayload", "jsonpayload", "raw", "original", "short_message", "logmessage", "logentry",
    "body", "content", "text", "event", "data", "payload", "record", "entry", "source", "result", "attributes",
    "properties", "json", "log_processed", "full_log", "value",
];
#[rustfmt::skip]
const TIMES: [&str; 15] = [
    "_SOURCE_REALTIME_TIMESTAMP", "__REALTIME_TIMESTAMP", "time", "tsNs", "timeEpochNs", "@timestamp", "timestamp", "Timestamp", "ts",
    "_time", "Time", "TimeGenerated", "date", "Date", "datetime",
];
/// Ids come before names.
#[rustfmt::skip]
const CONTAINERS: [&str; 23] = [
    "CONTAINER_ID_FULL", "CONTAINER_ID", "container_id", "container.id", "ContainerId", "kubernetes.container_id",
    "kubernetes.docker_id", "docker.container_id", "_container_id", "ContainerID",
    "CONTAINER_NAME", "container_name", "container.name", "kubernetes.container_name", "kubernetes.container.name",
    "resource.labels.container_name", "labels.container", "labels.container_name", "fields.container", "container",
    "_container_name", "ContainerName", "containerName",
];
const FILES: [&str; 6] = ["log.file.path", "file", "filename", "labels.filename", "path", "source"];

/// The members of these lines that may hold another line. Case, and a leading `@` or `_`, make no difference.
pub(super) fn members(lines: &[Unwrapped]) -> Vec<String> {
    let mut found = std::collections::BTreeSet::new();
    for Fields(object) in lines.iter().filter_map(|line| object(&line.text)) {
        for (name, _) in object.as_object().into_iter().flatten().filter(|(_, value)| as_line(value).is_some()) {
            let bare = name.strip_prefix(['@', '_']).unwrap_or(name);
            found.extend(LINES.iter().position(|it| it.eq_ignore_ascii_case(bare)).map(|rank| (rank, name.clone())));
        }
    }
    found.into_iter().map(|(_, name)| name).take(LINES.len()).collect()
}

pub(super) fn member(line: &str, name: &str) -> Option<Unwrapped> {
    let mut fields = object(line)?;
    let mut text = as_line(fields.0.get(name)?)?;
    let time = TIMES.iter().find_map(|name| fields.text(name).ok()?).map(String::from);
    let time = time.or_else(|| Some(prefix::split_time(line)?.0.to_owned())).or_else(|| any_time(&fields));
    // The kernel's and dnsmasq's own messages are known by their tag, so the journal's line is written as syslog would.
    if let Some(program) = fields.peek("SYSLOG_IDENTIFIER").filter(|it| !it.contains([' ', '"', '{', '\n']))
        && let Some(time) = time.as_deref().and_then(|time| tollbook_schemas::time::parse(time, None).ok())
    {
        text = format!("{time} - {program}: {text}");
    }
    let container = CONTAINERS.iter().find_map(|name| fields.peek(name).filter(|it| !it.is_empty()));
    // As in `containerd://ID` and Docker's `/NAME`.
    let container = container.map(|it| it.rsplit('/').next().unwrap_or(it).to_owned());
    let file = FILES.iter().find_map(|name| fields.peek(name)).map(str::to_owned);
    Some(Unwrapped { text, time, container, file })
}

/// The first member that is named like a time and holds one, such as rsyslog's `timereported` or syslog-ng's `ISODATE`.
fn any_time(fields: &Fields) -> Option<String> {
    let is_time = |name: &str, text: &str| {
        let name = name.to_ascii_lowercase();
        (name.contains("time") || name.contains("date") || name.ends_with("_at"))
            && written_time::find(text).is_some_and(|time| time.text == text)
    };
    let mut texts = fields.0.as_object()?.iter().filter_map(|(name, value)| Some((name, value.as_str()?)));
    texts.find(|(name, text)| is_time(name, text)).map(|(_, text)| text.to_owned())
}

fn object(line: &str) -> Option<Fields> {
    // `jq` without `-r` prints a line as a JSON string, and a document may be an array of those.
    if line.starts_with('"') {
        return Some(Fields(serde_json::json!({"line": serde_json::from_str::<String>(line).ok()?})));
    }
    // Fluent Bit's files have `[TIME, RECORD]`.
    if let Some((time, record)) = line.strip_prefix('[').and_then(|it| it.strip_suffix(']')?.split_once(", ")) {
        let mut fields = Fields::parse(record).ok()?;
        fields.0.as_object_mut()?.entry("date").or_insert(time.into());
        return Some(fields);
    }
    // `aws logs … --output text` sorts the columns by name, so these two come last.
    if let Some(columns) = line.strip_prefix("EVENTS\t") {
        return Some(Fields::from_pairs(["timestamp", "message"].into_iter().zip(columns.rsplit('\t'))));
    }
    // `journalctl -o json-seq` starts each with a record separator.
    let line = line.trim_start_matches('\u{1e}');
    Fields::parse(prefix::unwrapped(line).find(|message| message.starts_with('{'))?).ok()
}

/// A shipper may have parsed a line of JSON. journald writes a line that is not printable as an array of bytes.
fn as_line(value: &Value) -> Option<String> {
    let text = match value {
        Value::String(text) => text.trim().to_owned(),
        Value::Object(_) => value.to_string(),
        Value::Array(items) => {
            let bytes: Option<Vec<u8>> = items.iter().map(|item| item.as_u64()?.try_into().ok()).collect();
            String::from_utf8_lossy(&bytes?).trim().to_owned()
        }
        _ => return None,
    };
    match text.contains('\n') {
        // Several lines of text stay in their wrapper, and are kept whole as unparsed.
        true => text.starts_with('{').then(|| text.replace('\n', " ")),
        false => Some(text),
    }
}
