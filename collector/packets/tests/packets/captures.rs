use proptest::prelude::*;
use serde_json::{Value, json};
use tollbook_files::Position;
use tollbook_files::capture::{Capture, Options};

use crate::wire::{ETHERNET_BYTES, GUEST, SERVER, at, hello, rows, tcp, udp};

const KEY: [u8; 32] = [1; 32];
const COLUMNS: &str = "kind time src_ip host bytes_out bytes_in detail";

/// A frame a second, from [`at`]`(500)` on.
fn upload() -> Vec<Vec<u8>> {
    let mut frames = vec![tcp(GUEST, SERVER, "S", 0, b""), tcp(SERVER, GUEST, "SA", 0, b"")];
    frames.extend([tcp(GUEST, SERVER, "FA", 1, &hello("api.test", 4000)), tcp(SERVER, GUEST, "FA", 1, &[2; 40])]);
    frames
}

fn numbers(numbers: &[u32], is_big_endian: bool) -> Vec<u8> {
    numbers.iter().flat_map(|it| if is_big_endian { it.to_be_bytes() } else { it.to_le_bytes() }).collect()
}

/// Two 16-bit numbers in the place of one of 32.
fn pair(first: u32, second: u32, is_big_endian: bool) -> u32 {
    if is_big_endian { first << 16 | second } else { second << 16 | first }
}

fn pcap(link: u32, frames: &[Vec<u8>], is_big_endian: bool, is_nano: bool) -> Vec<u8> {
    let (magic, half) = if is_nano { (0xa1b2_3c4d, 500_000_000) } else { (0xa1b2_c3d4, 500_000) };
    let mut file = numbers(&[magic, pair(2, 4, is_big_endian), 0, 0, 65535, link], is_big_endian);
    for (second, frame) in (at(0).as_second() as u32..).zip(frames) {
        file.extend(numbers(&[second, half, frame.len() as u32, frame.len() as u32], is_big_endian));
        file.extend(frame);
    }
    file
}

/// On `tap3`, in milliseconds, with five packets dropped.
fn pcapng(frames: &[Vec<u8>], big: bool) -> Vec<u8> {
    let block = |kind: u32, fields: &[u32], data: &[u8]| {
        let len = 12 + 4 * fields.len() + data.len().next_multiple_of(4);
        let mut block = [&numbers(&[kind, len as u32], big), &numbers(fields, big), data].concat();
        block.resize(len - 4, 0);
        [block, numbers(&[len as u32], big)].concat()
    };
    let options =
        [&numbers(&[pair(2, 4, big)], big)[..], b"tap3", &numbers(&[pair(9, 1, big)], big), &[3, 0, 0, 0, 0, 0, 0, 0]];
    let mut file = block(0x0a0d_0d0a, &[0x1a2b_3c4d, pair(1, 0, big), !0, !0], b"");
    file.extend([block(1, &[pair(1, 0, big), 0], &options.concat()), block(0x0bad, &[1], b"other")].concat());
    for (time, frame) in (at(500).as_millisecond()..).step_by(1000).zip(frames) {
        file.extend(block(6, &[0, (time >> 32) as u32, time as u32, frame.len() as u32, frame.len() as u32], frame));
    }
    let dropped = if big { 5u64.to_be_bytes() } else { 5u64.to_le_bytes() };
    [file, block(5, &[0, 0, 0, pair(5, 8, big)], &dropped).repeat(2)].concat()
}

/// Moves `position` on, and gives the events and how it failed, if it did.
fn read_on(file: &[u8], options: &Options, position: &mut Position) -> (Vec<Value>, Option<String>) {
    let (capture, mut events) = match Capture::recognise(file, &KEY, options) {
        Ok(Some((capture, Some(_)))) => (capture, Vec::new()),
        other => return (Vec::new(), other.err().map(|cause| cause.to_string())),
    };
    for chunk in capture.read(file, &KEY, &position.clone()).unwrap() {
        let Ok(chunk) = chunk else { return (events, chunk.err().map(|cause| cause.to_string())) };
        events.extend(serde_json::Deserializer::from_slice(&chunk.text).into_iter::<Value>().map(Result::unwrap));
        *position = chunk.end;
    }
    (events, None)
}

#[track_caller]
fn read(file: &[u8], options: &Options, columns: &str) -> Value {
    let (events, failure) = read_on(file, options, &mut Position::default());
    assert_eq!(failure, None);
    rows(events, columns)
}

#[test]
fn every_kind_of_file_and_link_reads_alike() {
    let expected =
        json!([["connection", at(500), "10.0.0.7", "api.test", hello("api.test", 4000).len(), 40, "closed"]]);
    let under = |header: &[u8]| upload().iter().map(|it| [header, &it[ETHERNET_BYTES..]].concat()).collect::<Vec<_>>();
    let links = [
        (1, upload()),
        (101, under(&[])),
        (0, under(&[2, 0, 0, 0])),
        (113, under(&[&[0; 14][..], &[8, 0]].concat())),
        (276, under(&[&[8, 0][..], &[0; 18]].concat())),
    ];
    for (link, frames) in links {
        for (is_big_endian, is_nano) in [(false, false), (true, false), (false, true), (true, true)] {
            assert_eq!(
                read(&pcap(link, &frames, is_big_endian, is_nano), &Options::default(), COLUMNS),
                expected,
                "{link}"
            );
        }
    }
}

#[test]
fn pcapng_gives_its_interface_and_its_drops_also_when_files_are_joined() {
    let joined = [pcapng(&upload(), false), pcapng(&upload(), true)].concat();
    let (gap, flow) =
        (json!(["gap", "tap3", at(3500), null, 5]), json!(["connection", "tap3", at(500), "api.test", null]));
    assert_eq!(read(&joined, &Options::default(), "kind tap time host dropped"), json!([gap, flow, gap, flow]));
}

#[test]
fn the_guest_is_the_address_that_was_given_or_else_whoever_opened_the_flow() {
    let frames = [upload(), vec![udp("10.9.9.9:5", SERVER, b"forged"), udp(SERVER, "10.9.9.9:5", b"ok")]].concat();
    let file = pcap(1, &frames, false, false);
    let columns = "src_ip bytes_in detail tap";
    assert_eq!(
        read(&file, &Options::default(), columns),
        json!([["10.0.0.7", 40, "closed", null], ["10.9.9.9", 2, "open", null]])
    );
    let given = Options { guests: vec![[192, 0, 2, 0].into()..=[192, 0, 2, 255].into()], tap: Some("tap9".into()) };
    assert_eq!(read(&file, &given, columns)[1], json!(["192.0.2.9", 6, "accepted, open", "tap9"]));
}

#[test]
fn damage_is_located_and_what_came_before_it_is_given() {
    let whole = pcap(1, &upload(), false, false);
    for (tail, cause) in [([0; 16], "a packet has no length"), ([0x7f; 16], "a record claims")] {
        let (events, failure) = read_on(&[&whole[..], &tail].concat(), &Options::default(), &mut Position::default());
        assert_eq!(rows(events, "detail"), json!([["closed"]]));
        assert!(failure.unwrap().contains(&format!("damaged at byte {}: {cause}", whole.len())));
    }
    let (_, failure) = read_on(&pcap(105, &upload(), false, false), &Options::default(), &mut Position::default());
    assert!(failure.unwrap().contains("its link type is 105"));
}

proptest! {
    #[test]
    fn a_file_that_grows_by_any_steps_gives_each_byte_and_each_connection_once(
        is_ng: bool,
        mut cuts in prop::collection::vec(0.0..1.0, 0..6),
    ) {
        let mut frames = upload();
        frames.splice(2..2, (0..30).map(|_| tcp(SERVER, GUEST, "A", 1, &[2; 100])));
        let file = if is_ng { pcapng(&frames, false) } else { pcap(1, &frames, false, false) };
        cuts.sort_by(f64::total_cmp);
        let (mut position, mut events) = (Position::default(), Vec::new());
        for share in cuts.into_iter().chain([1.0, 1.0]) {
            let (more, failure) = read_on(&file[..(file.len() as f64 * share) as usize], &Options::default(), &mut position);
            prop_assert_eq!(failure, None);
            events.extend(more);
        }
        let sum = |name: &str| events.iter().filter_map(|event| event[name].as_u64()).sum::<u64>() as usize;
        prop_assert_eq!((sum("bytes_out"), sum("bytes_in")), (hello("api.test", 4000).len(), 3040));
        prop_assert_eq!(events.iter().filter(|event| event["kind"] == "connection").count(), 1);
    }
}
