//! The entries of an HTTP Archive, which `tollbook_files::decode` has turned into one line each.

use jiff::tz::TimeZone;
use tollbook_schemas::{Flag, Kind, Layer};

use super::json::{Fields, has_keys};
use super::plain::{Plain, Read};
use super::{Parsed, common_fields};
use crate::url;

pub(super) static FORMAT: Plain = Plain {
    name: "har",
    layer: Layer::Proxy,
    blind_spots: &[
        "who sent a request, unless --run says",
        "whether a policy allowed it",
        "sizes that the recorder left out",
    ],
    claims: |line| has_keys(line, &["\"startedDateTime\"", "\"request\""]),
    is_diagnostic: |_| false,
    read,
};

const NOT_MODIFIED: u16 = 304;

fn read(line: &str, zone: Option<&TimeZone>) -> Read {
    let mut entry = Fields::parse(line)?;
    let mut event = common_fields::event(Some(entry.required_time("startedDateTime", zone)?), Kind::Http, Layer::Proxy);
    common_fields::lasted(&mut event, entry.duration("time", common_fields::MILLISECOND)?);
    event.method = entry.text("request.method")?.map(common_fields::method);
    let target = entry.text("request.url")?.ok_or("`request.url` is missing")?;
    if ["data:", "blob:", "about:"].iter().any(|scheme| target.starts_with(scheme)) {
        return Ok(Parsed::Skipped("URLs that a browser answers itself"));
    }
    url::set_owned_url(&mut event, &target);
    event.dst_ip = common_fields::socket(entry.text("serverIPAddress")?.as_deref()).0;
    // Recorders write -1, or null, for what they do not know.
    event.status = entry.nonzero("response.status").unwrap_or_default();
    event.detail = entry.first_text(&["response._error", "response._failureText"])?;
    // The decoder empties a body once it has read it. An archive that has none cannot show where values came from.
    let has_replies = entry.get("response.content.text").is_some_and(|text| text == "");
    event.from_reply = entry.text("_fromReply")?.or(has_replies.then_some("".into()));
    let mut size = |name| entry.count::<i64>(name).unwrap_or_default();

    // No message is empty, so a sum of 0 is unknown too. A body of known size counts even if the headers' is not known.
    let total = |headers: Option<i64>, body: Option<i64>| Some(headers.unwrap_or(0) + body?).filter(|sum| *sum > 0);
    event.bytes_out = total(size("request.headersSize"), size("request.bodySize"));
    let (headers, body) = (size("response.headersSize"), size("response.bodySize"));
    // Firefox gives the size of a body that came from its cache.
    let body = if event.status == Some(NOT_MODIFIED) || headers == Some(0) { Some(0) } else { body };
    event.bytes_in = size("response._transferSize").filter(|size| *size > 0).or(total(headers, body));

    let mut scan_only = common_fields::headers(&mut event, entry.items("request.headers"));
    // The parameters repeat the text, where there is any.
    let has_text = entry.peek("request.postData.text").is_some_and(|text| !text.is_empty());
    scan_only
        .extend(entry.scan_only("body", &[if has_text { "request.postData.text" } else { "request.postData.params" }]));
    for mut message in entry.items("_webSocketMessages").filter(|message| message.peek("type") == Some("send")) {
        scan_only.extend(message.scan_only("body", &["data"]));
    }
    if entry.has("_truncated") {
        event.flag(Flag::Truncated);
    }
    Ok(Parsed::Event { event, scan_only })
}
