//! Requests in both encodings. The protobuf is written by `prost`, apart from the code that reads it.

use prost::Message;
use serde_json::{Value, json};
use tollbook_otlp::{Encoding, Error, to_lines};

use crate::support::{Log, credential, fixture, in_2026, items, named, read, reader, try_read};

#[derive(Clone, PartialEq, Message)]
struct Request {
    #[prost(message, repeated, tag = "1")]
    resource_logs: Vec<ResourceLogs>,
}

#[derive(Clone, PartialEq, Message)]
struct ResourceLogs {
    #[prost(message, optional, tag = "1")]
    resource: Option<Pairs>,
    #[prost(message, repeated, tag = "2")]
    scope_logs: Vec<ScopeLogs>,
}

#[derive(Clone, PartialEq, Message)]
struct ScopeLogs {
    #[prost(message, repeated, tag = "2")]
    log_records: Vec<LogRecord>,
}

#[derive(Clone, PartialEq, Message)]
struct LogRecord {
    #[prost(message, optional, tag = "5")]
    body: Option<AnyValue>,
    #[prost(message, repeated, tag = "6")]
    attributes: Vec<KeyValue>,
    #[prost(fixed32, tag = "8")]
    flags: u32,
    #[prost(fixed64, tag = "11")]
    observed_time_unix_nano: u64,
}

#[derive(Clone, PartialEq, Message)]
struct Pairs {
    #[prost(message, repeated, tag = "1")]
    values: Vec<KeyValue>,
}

#[derive(Clone, PartialEq, Message)]
struct Items {
    #[prost(message, repeated, tag = "1")]
    values: Vec<AnyValue>,
}

#[derive(Clone, PartialEq, Message)]
struct KeyValue {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(message, optional, tag = "2")]
    value: Option<AnyValue>,
}

#[derive(Clone, PartialEq, Message)]
struct AnyValue {
    #[prost(string, optional, tag = "1")]
    string: Option<String>,
    #[prost(bool, optional, tag = "2")]
    truth: Option<bool>,
    #[prost(int64, optional, tag = "3")]
    int: Option<i64>,
    #[prost(double, optional, tag = "4")]
    double: Option<f64>,
    #[prost(message, optional, tag = "5")]
    array: Option<Items>,
    #[prost(message, optional, tag = "6")]
    map: Option<Pairs>,
}

const NANOS: u64 = 1_770_000_010_000_000_001;

fn any(value: &Value) -> AnyValue {
    AnyValue {
        string: value.as_str().map(Into::into),
        truth: value.as_bool(),
        int: value.as_i64(),
        double: value.as_f64().filter(|_| value.is_f64()),
        array: value.as_array().map(|items| Items { values: items.iter().map(any).collect() }),
        map: value.is_object().then(|| Pairs { values: pairs(value) }),
    }
}

fn pairs(object: &Value) -> Vec<KeyValue> {
    object
        .as_object()
        .unwrap()
        .iter()
        .map(|(key, value)| KeyValue { key: key.clone(), value: Some(any(value)) })
        .collect()
}

pub(crate) fn protobuf(resource: &Value, body: &Value, attributes: &Value, copies: usize) -> Vec<u8> {
    let record =
        LogRecord { body: Some(any(body)), attributes: pairs(attributes), flags: 1, observed_time_unix_nano: NANOS };
    let scope_logs = vec![ScopeLogs { log_records: vec![record; copies] }];
    Request { resource_logs: vec![ResourceLogs { resource: any(resource).map, scope_logs }] }.encode_to_vec()
}

fn request(records: &str) -> String {
    format!(r#"{{"resourceLogs":[{{"scopeLogs":[{{"logRecords":[{records}]}}]}}]}}"#)
}

#[test]
fn every_kind_of_value_comes_through_protobuf_exactly() {
    let attributes =
        json!({"text": "a\n\"b\"", "no": false, "int": i64::MIN + 1, "double": 0.5, "list": [1, {"none": null}]});
    let body = protobuf(&json!({"run_id": "r1"}), &json!("hello"), &attributes, 2);
    let line = json!({"timeUnixNano": NANOS.to_string(), "body": "hello", "attributes": attributes, "resource": {"run_id": "r1"}});
    assert_eq!(to_lines(&body, Encoding::Protobuf, 1 << 20), Ok(format!("{line}\n").repeat(2).into()));
}

#[test]
fn a_64_bit_value_is_the_same_as_a_string_or_a_number() {
    let record = |number: &str| format!(r#"{{"timeUnixNano":{number},"body":{{"intValue":{number}}}}}"#);
    let body = request(&[record(&NANOS.to_string()), record(&format!("\"{NANOS}\""))].join(","));
    let lines = to_lines(body.as_bytes(), Encoding::Json, 1 << 20).unwrap();
    assert_eq!(lines, format!("{{\"timeUnixNano\":\"{NANOS}\",\"body\":{NANOS}}}\n").repeat(2).as_bytes());
    assert_eq!(
        read(lines).rows("time"),
        json!([["2026-02-02T02:40:10.000000001Z"], ["2026-02-02T02:40:10.000000001Z"]])
    );
}

#[test]
fn a_request_reads_the_same_over_http_as_in_a_file_on_one_line_or_indented() {
    let file = fixture("otlp.jsonl");
    let indented: String = file.lines().map(|line| format!("{:#}\n", line.parse::<Value>().unwrap())).collect();
    assert_eq!(read(to_lines(file.as_bytes(), Encoding::Json, 1 << 20).unwrap()), read(&file));
    assert_eq!(read(indented), read(&file));
}

#[test]
fn a_batch_too_long_for_a_line_is_read_record_by_record() {
    let record = json!({"timeUnixNano": NANOS, "attributes": [{"key": "url.full", "value": {"stringValue": format!("https://a.example/{}", "p".repeat(4000))}}]});
    assert_eq!(read(request(&vec![record.to_string(); 300].join(",")) + "\n").count("http"), 300);
}

#[test]
fn a_resource_repeated_on_every_record_stops_at_the_limit() {
    let body = protobuf(&json!({"padding": "p".repeat(10_000)}), &Value::Null, &json!({}), 1000);
    assert_eq!(to_lines(&body, Encoding::Protobuf, 1 << 20), Err(Error::TooLarge { limit: 1 << 20 }));
}

#[test]
fn what_is_not_a_logs_request_is_malformed_and_is_not_quoted() {
    let whole = protobuf(&json!({}), &json!("hello"), &json!({}), 1);
    let deep = protobuf(&json!({}), &(0..60).fold(json!(1), |inner, _| json!([inner])), &json!({}), 1);
    for (body, encoding) in [
        (whole[..whole.len() - 1].to_vec(), Encoding::Protobuf),
        (deep, Encoding::Protobuf),
        (b"{\"resourceLogs\":[".into(), Encoding::Json),
        (b"{\"resourceSpans\":[]}".into(), Encoding::Json),
        (request(&json!({"attributes": credential()}).to_string()).into(), Encoding::Json),
    ] {
        let outcome = to_lines(&body, encoding, 1 << 20);
        assert!(matches!(&outcome, Err(Error::Malformed(cause)) if !cause.contains(&credential())), "{outcome:?}");
    }
    assert_eq!(
        [to_lines(b"", Encoding::Protobuf, 0), to_lines(b"{}", Encoding::Json, 0)],
        [Ok(Vec::new()), Ok(Vec::new())]
    );
}

const PROMPT: &str = "rename the confidential module";
const EMAIL: &str = "dev@corp.example";

fn json_value(value: &Value) -> Value {
    match value {
        Value::String(text) => json!({"stringValue": text}),
        Value::Array(items) => json!({"arrayValue": {"values": items.iter().map(json_value).collect::<Value>()}}),
        Value::Object(_) => json!({"kvlistValue": {"values": json_pairs(value)}}),
        number => json!({"intValue": number}),
    }
}

fn json_pairs(object: &Value) -> Value {
    object.as_object().unwrap().iter().map(|(key, value)| json!({"key": key, "value": json_value(value)})).collect()
}

fn resource() -> Value {
    json!({"process.command_args": ["gemini", "-p", PROMPT]})
}

/// A request of one record, with private text in its resource and its scope.
fn json_request(body: &Value, attributes: &Value) -> String {
    let record = json!({"timeUnixNano": NANOS, "body": json_value(body), "attributes": json_pairs(attributes)});
    let scope = json!({"scope": {"attributes": json_pairs(&json!({"user.email": EMAIL}))}, "logRecords": [record]});
    json!({"resourceLogs": [{"resource": {"attributes": json_pairs(&resource())}, "scopeLogs": [scope]}]}).to_string()
}

/// What a record becomes, which must be the same from a JSON file as from protobuf, and hold no private text.
#[track_caller]
fn kept(body: Value, attributes: Value) -> Value {
    let lines = to_lines(&protobuf(&resource(), &body, &attributes, 1), Encoding::Protobuf, 1 << 20).unwrap();
    let mut log = read(json_request(&body, &attributes));
    assert_eq!(log, read(lines));
    assert_nothing_private(&log.items);
    log.items.remove(0)
}

#[track_caller]
fn assert_nothing_private(items: &[Value]) {
    let text = json!(items).to_string();
    assert!(!items.is_empty() && !text.contains("confidential") && !text.contains(EMAIL), "{text:.2000}");
}

fn outline(event: &Value) -> Value {
    event["raw"].as_str().unwrap().parse().unwrap()
}

#[test]
fn an_unknown_record_keeps_its_time_names_and_sizes_and_no_value() {
    let files = json!({"/src/confidential.rs": "fn main() {}"});
    let event =
        kept(json!(PROMPT), json!({"event.name": "user_prompt", "user.email": EMAIL, "files": files, EMAIL: 12}));
    assert_eq!((&event["kind"], &event["time"]), (&json!("unparsed"), &json!("2026-02-02T02:40:10.000000001Z")));
    assert_eq!(
        outline(&event),
        json!({
            "event": "user_prompt",
            "body": PROMPT.len(),
            "attributes": {"event.name": 11, "user.email": EMAIL.len(), "files": files.to_string().len(), "(other)": 2},
            "resource": {"process.command_args": resource()["process.command_args"].to_string().len()},
        })
    );
}

#[test]
fn a_credential_in_a_value_that_is_dropped_is_still_reported() {
    let event = kept(json!("a message"), json!({"output": format!("{PROMPT} {}", credential())}));
    assert_eq!(event["secrets"][0]["kind"], "aws_access_key_id");
    assert!(!event["raw"].as_str().unwrap().contains("masked"), "{event}");
}

#[test]
fn a_models_address_in_geminis_telemetry_is_no_connection() {
    let event = |name| kept(json!(PROMPT), json!({"event.name": name, "server.address": "model.example"}));
    assert_eq!(event("gemini_cli.api_request"), "agents' events that are not about a tool call or a run");
    assert_eq!(event("gen_ai.client.inference.operation.details")["kind"], "unparsed");
}

#[test]
fn a_reader_that_fails_names_the_field_and_not_its_value() {
    let decision = "codex.network_proxy.policy_decision";
    for (body, attributes, cause) in [
        (
            json!(PROMPT),
            json!({"event.name": decision, "network.policy.decision": PROMPT, "user.email": EMAIL}),
            "as codex: `network.policy.decision` has a value that cannot be read",
        ),
        (json!(PROMPT), json!({"event.name": decision}), "as codex: `network.policy.decision` is missing"),
        (
            json!(PROMPT),
            json!({"server.address": "a.example", "server.port": EMAIL}),
            "as semantic conventions: `server.port` has a value that cannot be read",
        ),
        (json!({"kind": "http", "time": PROMPT}), json!({}), "as native: its time cannot be read"),
        (
            json!({"kind": "run_start", "run_id": "r", "bind": {"a": EMAIL}}),
            json!({}),
            "as native: `bind` has a value that cannot be read",
        ),
        (
            json!({"kind": PROMPT, "time": 1_770_000_000}),
            json!({}),
            "as native: `kind` has a value that cannot be read",
        ),
    ] {
        assert_eq!(kept(body, attributes)["detail"], cause);
    }
}

#[test]
fn nothing_rides_along_on_a_record_that_is_read() {
    let squid = "1770000001.500 0 10.0.0.5 TCP_MISS/200 300 GET http://a.example/x - HIER_DIRECT/192.0.2.7 text/plain";
    let decision = "codex.network_proxy.policy_decision";
    for (body, mut attributes) in [
        (PROMPT, json!({"event.name": decision, "network.policy.decision": "allow", "server.address": "a.example"})),
        (PROMPT, json!({"url.full": "https://a.example/"})),
        (PROMPT, json!({"kind": "http", "url": "https://a.example/"})),
        (squid, json!({})),
    ] {
        (attributes["user.email"], attributes["prompt"]) = (EMAIL.into(), PROMPT.into());
        assert_eq!(kept(json!(body), attributes)["host"], "a.example");
    }
    let run = kept(json!(PROMPT), json!({"kind": "run_start", "run_id": "r", "user.email": EMAIL}));
    assert_eq!(run["extra"], json!({"user.email": EMAIL.len()}).to_string());
}

#[test]
fn a_request_that_is_cut_malformed_or_in_another_log_keeps_only_its_size() {
    let whole = json_request(&json!(PROMPT), &json!({"user.email": EMAIL}));
    for (line, format) in [
        (whole[..whole.len() - 9].to_owned(), "otlp"),
        (whole.replace(&NANOS.to_string(), "\"soon\""), "otlp"),
        (whole.replace("resourceLogs", "resource_spans"), "otlp"),
        (whole[20..].to_owned(), "otlp"),
        (whole.clone(), "squid"),
    ] {
        let items = items(&reader(b"", &named(format)).unwrap(), line.as_bytes());
        assert_nothing_private(&items);
        assert_eq!(outline(&items[0]), json!({"bytes": line.len()}));
    }
}

#[test]
fn a_record_that_is_too_long_or_not_trusted_is_kept_in_outline_too() {
    let long = json_request(&json!("a message"), &json!({"prompt": PROMPT.repeat(40_000)}));
    let Log { items: whole, .. } = try_read(long + "\n", &named("otlp")).unwrap();
    let line = json!({"timeUnixNano": NANOS.to_string(), "attributes": {"prompt": PROMPT.repeat(40_000)}}).to_string();
    let cut = items(&reader(b"", &named("otlp")).unwrap(), &line.as_bytes()[..(1 << 20) + 8]);
    let run = json!({"kind": "run_start", "run_id": "r", "prompt": PROMPT});
    let run = to_lines(&protobuf(&resource(), &json!(PROMPT), &run, 1), Encoding::Protobuf, 1 << 20).unwrap();
    let untrusted = items(&reader(&run, &in_2026()).unwrap().live(false), &run);
    for items in [whole, cut, untrusted] {
        assert_nothing_private(&items);
        assert_eq!(items[0]["time"], "2026-02-02T02:40:10.000000001Z");
        assert!(outline(&items[0])["attributes"]["prompt"].is_u64(), "{}", items[0]);
    }
}

#[test]
fn codexs_own_log_keeps_no_prompt_output_or_address_either() {
    let log = fixture("codex.log");
    let decision = log.lines().next().unwrap().replace("dev@example.com", EMAIL);
    let mention = "event.name=\"codex.tool_result\" output=\"confidential codex.network_proxy.policy_decision\"";
    let log = read([&decision, &decision.replace("\"ask\"", "\"confidential\""), mention, PROMPT].join("\n"));
    assert_nothing_private(&log.items);
    assert_eq!((log.count("http"), log.count("unparsed"), log.items.len()), (1, 2, 4));
}
