//! Zeek's conn, dns, http, ssl and capture_loss logs, as tab-separated text or JSON. A record's fields tell which log it is from.

use jiff::tz::TimeZone;
use tollbook_schemas::{Event, Kind, Layer};

use super::json::{Fields, has_keys};
use super::plain::Read;
use super::table::{Line, Table, without_columns};
use super::{Format, Options, Parsed, common_fields, prefix};
use crate::framing::{records, rewrite};
use crate::{ParserState, url};

#[rustfmt::skip]
const COLUMNS: &[&str] = &[
    "ts", "uid", "id.orig_h", "id.orig_p", "id.resp_h", "id.resp_p", "proto",
    "service", "duration", "conn_state", "orig_bytes", "resp_bytes", "orig_ip_bytes", "resp_ip_bytes",
    "trans_id", "query", "qtype_name", "rcode_name", "answers", "rtt",
    "trans_depth", "method", "host", "uri", "user_agent", "status_code", "request_body_len", "response_body_len",
    "referrer", "username", "password",
    "server_name", "established", "resumed",
    "local_orig", "local_resp", "ts_delta", "peer", "gaps", "acks", "percent_lost", "call_id",
];
const PREAMBLE: [&str; 8] =
    ["#separator ", "#set_separator", "#empty_field", "#unset_field", "#path", "#open", "#types", "#close"];
const OTHER_LOGS: Parsed = Parsed::Skipped("Zeek logs other than conn, dns, http and ssl");
const HEADER: Parsed = Parsed::Skipped("headers");
/// The logs in which packages repeat, every so often, the totals so far of connections that are still open.
const RUNNING_LOGS: [&str; 4] = ["open_conn", "open_ssl", "open_http", "conn_long"];
const RUNNING_TOTALS: &str = "running totals of open connections, which Zeek logs again at the end";
/// What `normalize` puts in place of a row of those logs. They have the same columns as the ordinary ones.
const RUNNING_ROW: &str = "#open connection";

pub(super) struct Zeek {
    table: Table,
    zone: Option<TimeZone>,
    /// Whether the file is named as one of [`RUNNING_LOGS`]. Zeek's JSON has nothing else to tell those by.
    is_running_log: bool,
}

impl Format for Zeek {
    fn name(&self) -> &'static str {
        "zeek"
    }

    fn layer(&self) -> Option<Layer> {
        Some(Layer::Network)
    }

    fn blind_spots(&self) -> Vec<&'static str> {
        vec![
            "whether a policy allowed it",
            "paths and queries inside TLS",
            "sizes, except in conn.log once a connection has ended",
        ]
    }

    fn claims(&self, line: &str) -> bool {
        is_json(line) || line.starts_with("#separator ") || line.starts_with("#fields\t")
    }

    fn parse<'a>(&self, line: &'a str, out: &mut Vec<Parsed<'a>>) -> Result<(), String> {
        let bare = without_columns(line);
        out.push(if bare == RUNNING_ROW {
            Parsed::Skipped(RUNNING_TOTALS)
        } else if PREAMBLE.iter().any(|word| bare.starts_with(word)) {
            HEADER
        } else if is_json(bare) {
            self.record(Fields::parse(bare)?)?
        } else if !self.table.is_described(line) {
            return Err("no #fields line has named its columns".into());
        } else {
            match self.table.read(line, unescape)? {
                Line::Header => HEADER,
                // Such as loaded_scripts.log, which has no column that is used.
                Line::Row(fields) if fields.0.as_object().is_some_and(|it| it.is_empty()) => OTHER_LOGS,
                Line::Row(fields) => self.record(fields)?,
            }
        });
        Ok(())
    }

    fn skips_file(&self, path: &str) -> Option<&'static str> {
        names_running_log(path).then_some(RUNNING_TOTALS)
    }

    fn normalize(&self, carry: &mut ParserState, text: Vec<u8>) -> Vec<u8> {
        let text = without_running_totals(&mut carry.in_running_totals, text);
        self.table.normalize(carry, text)
    }
}

impl Zeek {
    pub(super) fn new(options: &Options, sample: &[u8]) -> Self {
        let messages = records(sample).map(|record| prefix::message(&record.text).to_owned());
        let first = messages.take_while(|line| line.starts_with('#')).find_map(|line| header(&line));
        let table = Table::new(COLUMNS, |row| row.split('\t').collect(), header, &first.unwrap_or_default());
        let is_running_log = options.file_name.as_deref().is_some_and(names_running_log);
        Self { table, zone: options.zone.clone(), is_running_log }
    }

    fn record(&self, mut fields: Fields) -> Read {
        let time = fields.required_time("ts", self.zone.as_ref())?;
        let mut event = Event::new(time, Kind::Connection, self.layer());
        let mut scan_only = Vec::new();
        let has = |names: [&str; 2]| names.iter().any(|name| fields.has(name));
        // Only conn.log gives sizes. The other logs describe the same bytes, which a sum would count twice.
        if fields.peek("_path").map_or(self.is_running_log, |path| RUNNING_LOGS.contains(&path)) {
            return Ok(Parsed::Skipped(RUNNING_TOTALS));
        } else if fields.has("conn_state") {
            connection(&mut fields, &mut event)?;
        } else if has(["query", "qtype_name"]) || (fields.has("trans_id") && fields.has("proto")) {
            (event.kind, event.host, event.detail) = (Kind::Dns, fields.text("query")?, fields.text("rcode_name")?);
            common_fields::lasted(&mut event, fields.duration("rtt", common_fields::SECOND)?);
            event.extra = fields.extra(&["uid", "qtype_name", "answers"]);
        } else if fields.has("call_id") {
            // sip.log has most of http.log's fields.
            return Ok(OTHER_LOGS);
        } else if fields.has("request_body_len") || (fields.has("trans_depth") && has(["host", "status_code"])) {
            (event.kind, event.method) = (Kind::Http, fields.text("method")?);
            url::set_owned_request(&mut event, fields.text("host")?.as_deref(), fields.text("uri")?.as_deref());
            (event.user_agent, event.status) = (fields.text("user_agent")?, fields.nonzero("status_code")?);
            event.extra = fields.extra(&["uid", "request_body_len", "response_body_len"]);
            scan_only = fields.scan_only("header", &["referrer", "username", "password"]);
        } else if has(["server_name", "resumed"]) {
            (event.host, event.protocol) = (fields.text("server_name")?, Some("tls".into()));
            event.extra = fields.extra(&["uid", "established"]);
        } else if fields.has("percent_lost") {
            return capture_loss(fields, event);
        } else {
            return Ok(OTHER_LOGS);
        }
        let names = [
            ["id.orig_h", "id_orig_h"],
            ["id.orig_p", "id_orig_p"],
            ["id.resp_h", "id_resp_h"],
            ["id.resp_p", "id_resp_p"],
        ];
        let names = names.map(|names| fields.spelling(names));
        common_fields::request_endpoints(&mut event, &mut fields, names)?;
        event.protocol = event.protocol.or(fields.text("proto")?);
        // For ICMP, Zeek puts the type and the code where the ports go.
        if event.protocol.as_deref() == Some("icmp") {
            (event.src_port, event.dst_port) = (None, None);
        }
        let is_local = |end| fields.get(end).map(|value| value == "T" || *value == true);
        match is_local("local_orig") {
            // A sandbox with a public address may well ask a private resolver.
            _ if event.kind == Kind::Dns => {}
            Some(true) => {}
            Some(false) if is_local("local_resp") == Some(true) => common_fields::reverse_inbound(&mut event),
            _ => common_fields::reverse_if_from_outside(&mut event),
        }
        Ok(Parsed::Event { event, scan_only })
    }
}

fn connection(fields: &mut Fields, event: &mut Event) -> Result<(), String> {
    common_fields::lasted(event, fields.duration("duration", common_fields::SECOND)?);
    // `orig_bytes` is worked out from sequence numbers, which the guest chooses.
    event.bytes_out = fields.count(fields.spelling(["orig_ip_bytes", "orig_bytes"]))?;
    event.bytes_in = fields.count(fields.spelling(["resp_ip_bytes", "resp_bytes"]))?;
    (event.detail, event.extra) = (fields.text("conn_state")?, fields.extra(&["uid", "service"]));
    Ok(())
}

/// A row is written at the end of the interval that it measures.
fn capture_loss(mut fields: Fields, mut event: Event<'static>) -> Read {
    let (Some(gaps @ 1..), acks) = (fields.count::<u64>("gaps")?, fields.count::<u64>("acks")?) else {
        return Ok(Parsed::Skipped("intervals in which Zeek missed nothing"));
    };
    common_fields::ended_after(&mut event, fields.duration("ts_delta", common_fields::SECOND)?);
    let of_all = acks.map(|acks| format!(" of {acks}")).unwrap_or_default();
    event.detail = Some(format!("Zeek's capture missed the data of {gaps}{of_all} TCP acknowledgements").into());
    (event.kind, event.extra) = (Kind::Gap, fields.extra(&["peer", "percent_lost"]));
    Ok(Parsed::event(event))
}

/// Rotation and packages add to a file's name at either end.
fn names_running_log(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    let is_whole = |(_, after): (&str, &str)| !after.starts_with(char::is_alphabetic);
    RUNNING_LOGS.iter().any(|log| name.split_once(log).is_some_and(is_whole))
}

fn without_running_totals(is_inside: &mut bool, text: Vec<u8>) -> Vec<u8> {
    let paths = || memchr::memmem::find_iter(&text, b"#path").map(|at| &text[at..text.len().min(at + 20)]);
    let is_running =
        |start: &[u8]| RUNNING_LOGS.iter().any(|name| memchr::memmem::find(start, name.as_bytes()).is_some());
    if !*is_inside && !paths().any(is_running) {
        return text;
    }
    rewrite(text, crate::MAX_LINE_BYTES, |line| {
        let line = prefix::message(line);
        if let Some(path) = line.strip_prefix("#path\t") {
            *is_inside = RUNNING_LOGS.contains(&path.trim());
        }
        (*is_inside && !line.starts_with(['#', '{'])).then(|| RUNNING_ROW.into())
    })
}

fn is_json(line: &str) -> bool {
    has_keys(line, &["\"ts\""]) && ["orig_h\"", "\"percent_lost\"", "\"_path\""].iter().any(|key| line.contains(key))
}

fn header(line: &str) -> Option<Vec<String>> {
    let dotted = |name: &str| name.strip_prefix("id_").map_or_else(|| name.to_owned(), |rest| format!("id.{rest}"));
    Some(line.strip_prefix("#fields\t")?.split('\t').map(dotted).collect())
}

/// Zeek writes `\\` for a backslash, and `\xNN` for a byte that is not printable.
fn unescape(text: &str) -> String {
    if text == "(empty)" {
        return String::new();
    } else if !text.as_bytes().contains(&b'\\') {
        return text.into();
    }
    let (mut bytes, mut rest) = (Vec::with_capacity(text.len()), text);
    while let Some((before, after)) = rest.split_once('\\') {
        let hex = after.strip_prefix('x').and_then(|digits| u8::from_str_radix(digits.get(..2)?, 16).ok());
        bytes.extend(before.bytes().chain([hex.unwrap_or(b'\\')]));
        rest = if hex.is_some() { &after[3..] } else { after.strip_prefix('\\').unwrap_or(after) };
    }
    bytes.extend(rest.bytes());
    String::from_utf8_lossy(&bytes).into_owned()
}
