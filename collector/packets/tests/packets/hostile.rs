use proptest::prelude::*;
use serde_json::json;
use tollbook_schemas::{Event, Kind};

use crate::wire::{GUEST, RESOLVER, SERVER, Wire, hello, question, tcp, udp};

fn sent(events: &[Event]) -> i64 {
    events.iter().filter_map(|event| event.bytes_out).sum()
}

/// A byte each, from as many forged addresses.
fn flood(wire: &mut Wire, flows: u32) {
    let mut frame = udp(GUEST, SERVER, b"x");
    for source in 0..flows {
        frame[26..30].copy_from_slice(&source.to_be_bytes());
        wire.send(&frame, true);
    }
}

#[test]
fn a_flood_of_forged_flows_is_reported_early_under_its_own_tap_and_evicts_no_others() {
    let mut wire = Wire::default();
    wire.connect().interface = 1;
    flood(&mut wire, 40_000);
    let early = wire.take();
    assert_eq!(early.len(), 40_000 - 32_768);
    assert!(early.iter().all(|event| event.tap.as_deref() == Some("tap1")));
    assert_eq!(sent(&early) + sent(&wire.flush().take()), 40_000);
}

#[test]
fn floods_on_many_interfaces_share_one_limit() {
    let (mut wire, mut reported) = (Wire::default(), 0);
    for interface in 0..16 {
        wire.interface = interface;
        wire.send(&[], true);
    }
    for interface in 0..16 {
        wire.interface = interface;
        flood(&mut wire, 20_000);
        reported += wire.take().len();
    }
    assert!(16 * 20_000 - reported <= 2 * 131_072, "only {reported} were reported");
}

#[test]
fn unfinished_hellos_make_room_for_new_ones() {
    let (mut wire, bytes) = (Wire::default(), hello("api.test", 4000));
    let from = |port: u16| format!("10.0.0.7:{port}");
    (1..=200).for_each(|port| _ = wire.send(&tcp(&from(port), SERVER, "A", 1, &bytes[..900]), true));
    for port in [1, 200] {
        wire.send(&tcp(&from(port), SERVER, "A", 901, &bytes[900..]), true);
    }
    let rows = wire.flush().rows("src_port host bytes_out");
    assert_eq!(rows.as_array().unwrap()[198..], [json!([1, null, bytes.len()]), json!([200, "api.test", bytes.len()])]);
}

proptest! {
    /// The longest headers that are not counted: Ethernet with two tags, IPv6 with a fragment header and a router alert,
    /// TCP with all its options, and a checksum.
    #[test]
    fn no_damage_to_a_frame_hides_more_than_its_headers(
        kind in 0..4usize,
        damage in prop::collection::vec((12..90usize, prop_oneof![any::<u8>(), Just(0), Just(44), Just(60)]), 0..8),
    ) {
        let filler = [7; 5000];
        let mut frame = match kind {
            0 => tcp(GUEST, SERVER, "A", 1, &[&hello("a.test", 99)[..], &filler].concat()),
            1 => tcp("[fd00::7]:5", "[2001:db8::9]:53", "A", 1, &filler),
            2 => udp(GUEST, RESOLVER, &[&question(1, &["a.test"])[..], &filler].concat()),
            _ => udp("[fd00::7]:5", "[2001:db8::9]:443", &filler),
        };
        damage.into_iter().for_each(|(at, byte)| frame[at] = byte);
        let counted = sent(&Wire::default().send(&frame, true).flush().take()) as usize;
        prop_assert!((frame.len() - (22 + 56 + 60 + 4)..=frame.len()).contains(&counted), "{counted} of {}", frame.len());
    }

    #[test]
    fn any_packets_at_any_times_are_each_counted_once_and_a_connection_comes_before_its_counters(
        steps in prop::collection::vec((any::<bool>(), "[SAFR]{0,2}", 0..4u32, 0..300usize, 0..14i64), 1..40),
    ) {
        let (mut wire, mut expected) = (Wire::default(), [0, 0]);
        for (is_outbound, flags, sequence, len, pause) in steps {
            let step = if is_outbound { Wire::out } else { Wire::back };
            step(&mut wire, &flags, sequence, &vec![22; len]).wait(pause);
            expected[usize::from(!is_outbound)] += len as i64;
        }
        let events = wire.wait(10).take();
        prop_assert_eq!([sent(&events), events.iter().filter_map(|event| event.bytes_in).sum()], expected);
        prop_assert_eq!(events[0].kind, Kind::Connection);
        prop_assert!(events.iter().all(|event| event.end_time >= Some(event.time)));
    }
}
