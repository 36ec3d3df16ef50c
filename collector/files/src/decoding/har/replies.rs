//! Which parts of each entry's URL came from an earlier response in the same archive.

use data_encoding::BASE64_MIME;
use jiff::Timestamp;
use serde_json::Value;
use tollbook_schemas::{Event, Kind, time};

use tollbook_formats::url;
use tollbook_formats::value_origins::{MAX_REPLY_BYTES, ValueOrigins, Words, is_source_of_values};

const MAX_PENDING_BYTES: usize = 4 * MAX_REPLY_BYTES;
const MAX_PENDING_RESPONSES: usize = 1024;

#[derive(Default)]
pub(super) struct Replies {
    origins: ValueOrigins,
    /// Responses that had not ended when the latest request began, with their ends. They may be echoes of it.
    pending: Vec<(Timestamp, String)>,
    /// The latest end of a response that has been noted.
    noted_until: Timestamp,
}

impl Replies {
    /// The `from_reply` of the entry on `line`. `body` is the start of its response's text, with its JSON escapes.
    pub(super) fn next_entry(&mut self, line: &[u8], body: &[u8]) -> String {
        let entry: Value = serde_json::from_slice(line).unwrap_or_default();
        let (request, response) = (&entry["request"], &entry["response"]);
        let Ok(started) = time::parse(text(&entry["startedDateTime"]), None) else { return String::new() };
        for (end, reply) in self.pending.extract_if(.., |(end, _)| *end <= started) {
            Words::of(&reply, |word| self.origins.note_received(word));
            self.noted_until = self.noted_until.max(end);
        }

        let mut target = Event::new(started, Kind::Http, None);
        url::set_url(&mut target, text(&request["url"]));
        let (path, query) = (target.path.unwrap_or_default(), target.query.unwrap_or_default());
        let from_reply = self.origins.request(&path, &query);
        let sent = values(&request["headers"]).chain(values(&request["postData"]["params"]));
        let messages =
            items(&entry["_webSocketMessages"]).filter(|it| it["type"] == "send").map(|it| text(&it["data"]));
        for sent in sent.chain([text(&request["postData"]["text"])]).chain(messages) {
            Words::of(sent, |word| self.origins.note_sent(word));
        }

        let mut reply: String = values(&response["headers"]).flat_map(|value| [value, "\n"]).collect();
        if is_source_of_values(text(&request["method"]), &path, text(&response["content"]["mimeType"])) {
            reply += &decoded(body, response["content"]["encoding"] == "base64").unwrap_or_default();
        }
        let pending_bytes: usize = self.pending.iter().map(|(_, reply)| reply.len()).sum();
        if pending_bytes < MAX_PENDING_BYTES && self.pending.len() < MAX_PENDING_RESPONSES {
            self.pending.extend(end_of(&entry, started).map(|end| (end, reply)));
        }
        // An entry that is out of order may have been sent before a response that is already noted.
        if started < self.noted_until { String::new() } else { from_reply }
    }
}

fn end_of(entry: &Value, started: Timestamp) -> Option<Timestamp> {
    let timings = &entry["timings"];
    let phase = |name: &str| timings[name].as_f64().unwrap_or_default().max(0.0);
    // mitmproxy, which gives no `dns`, connects before `startedDateTime` and still counts that in `time`.
    let before_start = if timings["dns"].is_null() { phase("connect") + phase("ssl") } else { 0.0 };
    let milliseconds = (entry["time"].as_f64().unwrap_or_default() - before_start).max(0.0);
    started.checked_add(std::time::Duration::try_from_secs_f64(milliseconds / 1000.0).ok()?).ok()
}

fn decoded(body: &[u8], is_base64: bool) -> Option<String> {
    // A body that was cut may end inside an escape, so it is cut again at a space or a comma.
    let is_cut = body.len() == MAX_REPLY_BYTES && !is_base64;
    let body = if is_cut { &body[..memchr::memrchr2(b' ', b',', body)?] } else { body };
    let text: String = serde_json::from_slice(&[b"\"", body, b"\""].concat()).ok()?;
    if !is_base64 {
        return Some(text);
    }
    Some(String::from_utf8_lossy(&BASE64_MIME.decode(text.as_bytes()).ok()?).into())
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn values(pairs: &Value) -> impl Iterator<Item = &str> {
    items(pairs).map(|pair| text(&pair["value"]))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
