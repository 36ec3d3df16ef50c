use jiff::Timestamp;
use serde_json::{Value, json};
use tollbook_schemas::Event;
use tollbook_schemas::time::nanos;

use crate::Attribution;
use crate::declaration::Declaration;

/// One record at a time, as they would come to `serve`.
fn attribution(records: Vec<Value>) -> Attribution {
    let mut attribution = Attribution::default();
    (0..).zip(&records).for_each(|(seq, record)| attribution.add(parsed(seq, record)));
    attribution
}

pub(crate) fn parsed(seq: u64, record: &Value) -> Vec<Declaration> {
    let json = record.to_string();
    let record = tollbook_ledger::Record { seq, type_name: "run", json: Some(json.as_bytes()) };
    Declaration::all([record].into_iter(), at(1_000_000)).unwrap()
}

/// The attribution with one more record, and the times that the record changed, in seconds.
fn with_record(before: &Attribution, record: Value) -> (Attribution, Vec<(i64, i64)>) {
    let mut after = before.clone();
    after.add(parsed(100, &record));
    let second = |time: i64| (time - nanos(at(0))) / 1_000_000_000;
    let changed =
        after.runs.changes_from(&before.runs).iter().map(|(first, last)| (second(first), second(last))).collect();
    (after, changed)
}

pub(crate) fn at(second: i64) -> Timestamp {
    Timestamp::from_second(1_772_409_600 + second).unwrap()
}

pub(crate) fn record(second: i64, kind: &str, run_id: &str, mut rest: Value) -> Value {
    (rest["time"], rest["kind"], rest["run_id"]) = (json!(at(second)), json!(kind), json!(run_id));
    rest
}

fn records() -> Vec<Value> {
    vec![
        record(
            10,
            "run_start",
            "a",
            json!({"phase": "setup", "bind": {"ip": "10.0.0.7", "container": "ab12cd34ef56"}}),
        ),
        record(15, "run_phase", "a", json!({"phase": "execution"})),
        record(20, "run_start", "b", json!({"bind": {"ip": "10.0.0.7", "tap": "tap1"}})),
        record(30, "run_end", "b", json!({})),
        record(10, "run_start", "c", json!({"node": "n1", "bind": {"ip": "10.0.0.9"}})),
        record(10, "run_start", "d", json!({"node": "n2", "bind": {"ip": "10.0.0.9"}})),
    ]
}

#[test]
fn events_get_the_same_run_and_phase_in_any_order_of_the_records() {
    let cases = [
        (9, json!({"src_ip": "10.0.0.7"}), None, None),
        (10, json!({"src_ip": "10.0.0.7", "run_id": "claimed"}), Some("a"), Some("setup")),
        (19, json!({"src_ip": "10.0.0.7"}), Some("a"), Some("execution")),
        (20, json!({"src_ip": "10.0.0.7"}), Some("b"), None),
        (31, json!({"src_ip": "10.0.0.7", "proxy_user": "u"}), Some("u"), None),
        (25, json!({"container": "ab12cd34ef56aaaa"}), Some("a"), Some("execution")),
        (25, json!({"container": "ab12cd34ef56", "tap": "tap1"}), None, None),
        (25, json!({"layer": "vmm", "tap": "tap1", "src_ip": "10.0.0.9", "node": "n2"}), Some("b"), None),
        (25, json!({"layer": "proxy", "tap": "tap1", "src_ip": "10.0.0.9", "node": "n2"}), None, None),
        (25, json!({"src_ip": "10.0.0.9", "node": "n2"}), Some("d"), None),
        (25, json!({"src_ip": "10.0.0.9"}), None, None),
        (25, json!({"src_ip": "10.0.0.9", "node": "n3", "run_id": "own"}), Some("own"), None),
    ];
    let mut records = records();
    for turn in 0..2 * records.len() {
        records.rotate_left(1);
        if turn == records.len() {
            records.reverse();
        }
        let attribution = attribution(records.clone());
        let first = attribution.run("a").unwrap();
        assert_eq!((first.address_lost(), first.successors().collect()), (Some(at(20)), vec!["b"]));
        assert_eq!(attribution.run("d").unwrap().attributes.node.as_deref(), Some("n2"));
        for (second, fields, run_id, phase) in &cases {
            let mut fields = fields.clone();
            (fields["time"], fields["kind"]) = (json!(at(*second)), json!("http"));
            let text = fields.to_string();
            let event: Event = serde_json::from_str(&text).unwrap();
            let found = attribution.attribute(&event);
            assert_eq!((found.run_id, found.phase), (*run_id, *phase), "{text}");
        }
    }
}

#[test]
fn a_late_run_changes_only_the_times_of_its_bindings_and_phases() {
    let before = attribution(records());
    let (_, changed) = with_record(&before, record(40, "run_end", "c", json!({})));
    assert_eq!((changed.len(), changed[0].0), (1, 40));
    assert_eq!(with_record(&before, on(2, "early", json!({"ip": "10.0.0.7"}))).1, [(2, 9)]);
}

#[test]
fn a_run_bears_on_no_event_from_a_day_after_its_end() {
    let attribution = attribution(vec![record(5, "run_start", "e", json!({"phase": "setup"})), end(6, "e")]);
    for (second, phase) in [(86_406, Some("setup")), (86_407, None)] {
        let text = json!({"time": at(second), "kind": "http", "run_id": "e"}).to_string();
        assert_eq!(attribution.attribute(&serde_json::from_str::<Event>(&text).unwrap()).phase, phase);
    }
}

/// Runs `check` on the records in many orders.
fn in_any_order(mut records: Vec<Value>, check: impl Fn(&Attribution)) {
    for turn in 0..2 * records.len() {
        records.rotate_left(1);
        if turn == records.len() {
            records.reverse();
        }
        check(&attribution(records.clone()));
    }
}

fn run_at(attribution: &Attribution, second: i64, mut fields: Value) -> Option<String> {
    (fields["time"], fields["kind"]) = (json!(at(second)), json!("http"));
    attribution.run_of(&serde_json::from_str::<Event>(&fields.to_string()).unwrap()).map(str::to_owned)
}

fn on(second: i64, run_id: &str, bind: Value) -> Value {
    record(second, "run_start", run_id, json!({"bind": bind}))
}

fn end(second: i64, run_id: &str) -> Value {
    record(second, "run_end", run_id, json!({}))
}

#[test]
fn an_address_names_no_run_while_two_are_known_to_be_alive_on_it() {
    let ip = || json!({"ip": "10.0.0.7"});
    let records = vec![
        on(0, "long", ip()),
        end(100, "long"),
        on(10, "short", ip()),
        end(20, "short"),
        on(30, "never_ended", ip()),
        on(100, "next", ip()),
    ];
    in_any_order(records, |attribution| {
        let run = |second| run_at(attribution, second, json!({"src_ip": "10.0.0.7"}));
        let expected = [Some("long"), None, Some("long"), None, Some("next")];
        assert_eq!([5, 15, 25, 35, 100].map(run), expected.map(|it| it.map(str::to_owned)));
        assert_eq!(run_at(attribution, 15, json!({"src_ip": "10.0.0.7", "run_id": "long"})).unwrap(), "long");
    });
}

#[test]
fn containers_share_a_loopback_address_before_either_has_ended() {
    let bind = |container| json!({"ip": "127.0.0.1", "container": container});
    in_any_order(vec![on(0, "a", bind("one")), on(10, "b", bind("two"))], |attribution| {
        assert_eq!(run_at(attribution, 15, json!({"src_ip": "127.0.0.1"})), None);
        assert_eq!(run_at(attribution, 90_000, json!({"src_ip": "127.0.0.1"})).unwrap(), "b");
        assert_eq!(run_at(attribution, 5, json!({"src_ip": "127.0.0.1", "run_id": "third"})).unwrap(), "third");
    });
}

#[test]
fn an_end_record_affects_events_from_when_its_address_was_taken_over() {
    let ip = || json!({"ip": "10.0.0.7"});
    let before = attribution(vec![on(0, "a", ip()), on(10, "b", ip())]);
    let (after, changed) = with_record(&before, end(50, "a"));
    assert_eq!(after.run("a").unwrap().affects_from(100), Some(nanos(at(10))));
    assert_eq!(changed, [(10, 49)]);
    let (with_wrong_clock, _) = with_record(&before, end(900_000_000, "a"));
    assert_eq!(run_at(&with_wrong_clock, 20, json!({"src_ip": "10.0.0.7"})).unwrap(), "b");
}

#[test]
fn a_conversation_belongs_to_the_run_that_held_it_at_the_time() {
    let records = vec![
        record(0, "run_start", "outer", json!({"task": "t", "model": "given", "bind": {"container": "c"}})),
        record(0, "run_start", "outer", json!({"task": "t", "bind": {"conversation": "talk"}})),
        record(
            2,
            "run_start",
            "talk",
            json!({"harness": "codex", "model": "m", "mcp_servers": ["s"], "browsing": true}),
        ),
        end(10, "outer"),
        on(20, "resumed", json!({"conversation": "talk"})),
        end(30, "resumed"),
    ];
    in_any_order(records, |attribution| {
        let run = |second| run_at(attribution, second, json!({"run_id": "talk", "conversation_id": "talk"})).unwrap();
        assert_eq!([5, 15, 25].map(run), ["outer", "talk", "resumed"]);
        assert_eq!(run_at(attribution, 5, json!({"run_id": "other", "conversation_id": "talk"})).unwrap(), "other");
        assert_eq!(run_at(attribution, 5, json!({"layer": "proxy", "conversation_id": "talk"})), None);
        assert_eq!(attribution.run("talk").unwrap().part_of.as_deref(), Some("outer"));
        let outer = attribution.run("outer").unwrap();
        let expected = json!({"task": "t", "harness": "codex", "model": "given", "mcp_servers": ["s"], "bind": {"container": "c"}});
        assert_eq!((json!(outer.attributes), outer.ended()), (expected, Some(at(10))));
    });
}
