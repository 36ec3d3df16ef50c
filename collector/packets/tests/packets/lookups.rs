use proptest::prelude::*;
use serde_json::{Value, json};
use tollbook_packets::dns::Lookups;
use tollbook_schemas::{Event, Kind};

use crate::wire::{GUEST, RESOLVER, Wire, answer, at, counted, question, rows, tcp, udp};

fn lookups(wire: &mut Wire, columns: &str) -> Value {
    rows(wire.take().iter().filter(|event| event.kind == Kind::Dns).map(|event| json!(event)), columns)
}

fn asked(message: &[u8]) -> Value {
    lookups(Wire::default().send(&udp(GUEST, RESOLVER, message), true).wait(10), "host qtype_name detail")
}

#[test]
fn a_lookup_is_one_event_with_all_its_answers() {
    let (mut wire, asking) = (Wire::default(), udp(GUEST, RESOLVER, &question(7, &["PyPI.org"])));
    let reply = answer(7, "pypi.org", &["cdn.pypi.org", "192.0.2.9", "2001:db8::9"]);
    wire.send(&asking, true).wait(1).send(&asking, true).wait(1).send(&udp(RESOLVER, GUEST, &reply), false).wait(30);
    let expected = json!([[
        at(0),
        at(2000),
        "10.0.0.7",
        "PyPI.org",
        "192.0.2.9",
        "NOERROR",
        "A",
        ["cdn.pypi.org", "192.0.2.9", "2001:db8::9"],
        "10.0.0.1"
    ]]);
    assert_eq!(lookups(&mut wire, "time end_time src_ip host dst_ip detail qtype_name answers resolver"), expected);
}

#[test]
fn every_question_is_reported_whatever_is_wrong_with_its_message() {
    assert_eq!(
        asked(&question(1, &["a.test", "b.a.test"])),
        json!([["a.test", "A", "no reply"], ["b.a.test", "A", "no reply"]])
    );
    let changed = |at: usize, byte: u8| {
        let mut message = question(1, &["ab.test"]);
        message[at] = byte;
        asked(&message)
    };
    assert_eq!(changed(3, 0x40), json!([["ab.test", "A", "no reply"]]));
    assert_eq!(changed(21, 0x77), json!([["ab.test", "TYPE30465", "no reply"]]));
    assert_eq!(changed(13, b'\n'), json!([["\\010b.test", "A", "no reply"]]));
    assert_eq!(changed(2, 0x80), json!([["ab.test", "A", "a response that the sandbox sent"]]));
    assert_eq!(changed(5, 9), json!([["ab.test", "A", "malformed: it is cut short"]]));
    assert_eq!(changed(15, 0x50), json!([["ab", null, "malformed: a label is too long"]]));
    assert_eq!(changed(5, 0), json!([[null, null, "malformed: it has no question"]]));
    let round = [&question(1, &["a"])[..12], &[0xc0, 12]].concat();
    assert_eq!(asked(&round), json!([[null, null, "malformed: a name's pointers go round"]]));
}

#[test]
fn one_packet_makes_few_events_and_datagrams_that_travel_as_one_are_each_read() {
    let many = asked(&question(1, &["a.test"; 100]));
    assert_eq!(many, json!(vec![["a.test", "A", "malformed: it has too many questions"]; 4]));
    let together = [question(1, &["a.test"]), question(2, &["b.test"]), vec![0; 20]].concat();
    assert_eq!(asked(&together), json!([["a.test", "A", "no reply"], ["b.test", "A", "no reply"]]));
}

#[test]
fn an_answer_with_another_id_or_from_another_resolver_answers_nothing() {
    for (id, resolver) in [(8, RESOLVER), (7, "10.0.0.2:53")] {
        let mut wire = Wire::default();
        wire.send(&udp(GUEST, RESOLVER, &question(7, &["a.test"])), true);
        wire.send(&udp(resolver, GUEST, &answer(id, "a.test", &["192.0.2.9"])), false).wait(10);
        assert_eq!(lookups(&mut wire, "detail"), json!([["NOERROR, to no question that was seen"], ["no reply"]]));
    }
}

#[test]
fn a_flood_of_questions_is_all_reported_and_costs_another_sandbox_nothing() {
    let (mut lookups, mut events, base) = (Lookups::new(), Vec::new(), || Event::new(at(0), Kind::Dns, None));
    lookups.message(&"calm", true, false, &question(1, &["a.test"]), base(), &mut events);
    for id in 0..40_000 {
        lookups.message(&"flood", true, false, &question(id, &["b.test"]), base(), &mut events);
    }
    assert_eq!(events.len(), 40_000 - 1024);
    lookups.message(&"calm", false, false, &answer(1, "a.test", &["192.0.2.9"]), base(), &mut events);
    lookups.finish(&mut events);
    assert_eq!((events.len(), lookups.name_of(&"calm", [192, 0, 2, 9].into())), (40_001, Some("a.test")));
}

proptest! {
    #[test]
    fn lookups_over_tcp_are_read_however_the_stream_is_cut(len in 1..70usize, is_reversed: bool) {
        let stream = [counted(&question(1, &["a.test"])), counted(&question(2, &["b.test"]))].concat();
        let mut segments: Vec<_> = (1..).step_by(len).zip(stream.chunks(len)).collect();
        if is_reversed {
            segments.reverse();
        }
        let mut wire = Wire::default();
        wire.send(&tcp(GUEST, RESOLVER, "S", 0, b""), true).send(&tcp(RESOLVER, GUEST, "SA", 0, b""), false);
        for (sequence, bytes) in segments.repeat(2) {
            wire.send(&tcp(GUEST, RESOLVER, "A", sequence, bytes), true);
        }
        wire.send(&tcp(RESOLVER, GUEST, "A", 1, &counted(&answer(2, "b.test", &["192.0.2.9"]))), false).flush();
        prop_assert_eq!(lookups(&mut wire, "host dst_ip"), json!([["b.test", "192.0.2.9"], ["a.test", null]]));
    }
}
