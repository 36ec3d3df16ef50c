//! The entries of an HTTP Archive, which `tollbook_files::decode` has turned into one line each.

use jiff::tz::TimeZone;
use tollbook_schemas::{Event, Flag, Kind, Layer, Verdict};

use super::json::{Fields, has_keys};
use super::plain::{Plain, Read};
use super::{Parsed, common_fields};
use crate::url;

pub(super) static FORMAT: Plain = Plain {
    name: "har",
    layer: Layer::Proxy,
    blind_spots: &[
        "who sent a request, unless --run says",
        "whether a policy allowed it, unless the browser itself blocked it",
        "sizes that the recorder left out",
    ],
    claims: |line| has_keys(line, &["\"startedDateTime\"", "\"request\""]),
    is_diagnostic: |_| false,
    read,
};

const NOT_MODIFIED: u16 = 304;
const BINARY_FRAME: u8 = 2;
/// Chromium's errors for a request that an extension, a script's route or a policy stopped before it was sent.
const BLOCKED: [&str; 3] = ["ERR_BLOCKED_BY_CLIENT", "ERR_BLOCKED_BY_ADMINISTRATOR", "ERR_BLOCKED_BY_CSP"];

fn read(line: &str, zone: Option<&TimeZone>) -> Read {
    let mut entry = Fields::parse(line)?;
    let mut event = common_fields::event(Some(entry.required_time("startedDateTime", zone)?), Kind::Http, Layer::Proxy);
    common_fields::lasted(&mut event, entry.duration("time", common_fields::MILLISECOND)?);
    event.method = entry.text("request.method")?.map(common_fields::method);
    let target = entry.text("request.url")?.ok_or("`request.url` is missing")?;
    let is_cached = matches!(entry.peek("_fromCache"), Some("disk" | "memory"));
    if is_cached || ["data:", "blob:", "about:"].iter().any(|scheme| target.starts_with(scheme)) {
        return Ok(Parsed::Skipped("URLs that a browser answers itself"));
    }
    url::set_owned_url(&mut event, &target);
    event.dst_ip = common_fields::socket(entry.first_text(&["serverIPAddress", "_ip_addr"])?.as_deref()).0;
    // Recorders write -1, or null, for what they do not know.
    event.status = entry.nonzero("response.status").unwrap_or_default();
    event.detail = entry.first_text(&["response._error", "response._failureText"])?;
    // The decoder empties a body once it has read it. An archive that has none cannot show where values came from.
    let has_replies = entry.get("response.content.text").is_some_and(|text| text == "");
    event.from_reply = entry.text("_fromReply")?.or(has_replies.then_some("".into()));
    // Playwright marks a request that one of its routes stopped or answered.
    let was_routed = ["_wasAborted", "_wasFulfilled"].iter().any(|name| entry.get(name).is_some_and(|it| *it == true));
    if was_routed || event.detail.as_deref().is_some_and(|error| BLOCKED.iter().any(|name| error.contains(name))) {
        event.verdict = Some(Verdict::Denied);
    }

    let mut scan_only = common_fields::headers(&mut event, entry.items("request.headers"));
    let text_bytes = entry.peek("request.postData.text").map(|text| text.len() as i64).filter(|bytes| *bytes > 0);
    let shown_bytes = common_fields::content_length(&scan_only).max(text_bytes);
    sizes(&mut entry, &mut event, shown_bytes);
    // The parameters repeat the text, where there is any.
    let body = if text_bytes.is_some() { "request.postData.text" } else { "request.postData.params" };
    scan_only.extend(entry.scan_only("body", &[body]));
    for mut message in entry.items("_webSocketMessages") {
        let is_sent = message.peek("type") == Some("send");
        let total = if is_sent { &mut event.bytes_out } else { &mut event.bytes_in };
        *total = Some(total.unwrap_or(0) + message_bytes(&mut message));
        if is_sent {
            scan_only.extend(message.scan_only("body", &["data"]));
        }
    }
    if entry.has("_truncated") {
        event.flag(Flag::Truncated);
    }
    Ok(Parsed::Event { event, scan_only })
}

/// `shown_bytes` is the size of the request's body as its headers or its text show it.
fn sizes(entry: &mut Fields, event: &mut Event, shown_bytes: Option<i64>) {
    let mut size = |name| entry.count::<i64>(name).unwrap_or_default();
    // No message is empty, so a sum of 0 is unknown too. A body of known size counts even if the headers' is not known.
    let total = |headers: Option<i64>, body: Option<i64>| Some(headers.unwrap_or(0) + body?).filter(|sum| *sum > 0);
    // Some recorders write 0 for a body that they did not measure.
    let body = size("request.bodySize");
    event.bytes_out = total(size("request.headersSize"), body.filter(|size| *size > 0).or(shown_bytes).or(body));

    let (headers, body) = (size("response.headersSize"), size("response.bodySize"));
    // Firefox gives the size of a body that came from its cache. It then has no headers, and no request was sent.
    let is_cached = event.status == Some(NOT_MODIFIED) || (headers == Some(0) && event.bytes_out.is_none());
    let body = if is_cached { Some(0) } else { body };
    event.bytes_in = size("response._transferSize").filter(|size| *size > 0).or(total(headers, body));
    // WebPageTest has its own.
    (event.bytes_out, event.bytes_in) = (event.bytes_out.or(size("_bytesOut")), event.bytes_in.or(size("_bytesIn")));
}

/// The size of a WebSocket message, whose data is in Base64 if it is binary.
fn message_bytes(message: &mut Fields) -> i64 {
    let is_binary = message.count("opcode") == Ok(Some(BINARY_FRAME));
    let data = message.peek("data").unwrap_or_default();
    (if is_binary { data.trim_end_matches('=').len() * 3 / 4 } else { data.len() }) as i64
}
