//! Any frames at any times, over two interfaces. No more bytes are reported than were sent.
//!
//! The input is a row of frames, each after a byte of options and a byte of length. Options can put sound headers before
//! it, so that what lies behind them is reached.
#![no_main]

use jiff::{SignedDuration, Timestamp};
use tollbook_packets::{Frame, Framing, Traffic};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (mut rest, mut traffic, mut seen) = (input, Traffic::default(), Vec::new());
    let (mut time, mut sent) = (Timestamp::from_second(1_770_000_000).unwrap(), [0, 0]);
    while let Some((&[options, len], after)) = rest.split_first_chunk() {
        let body;
        (body, rest) = after.split_at(after.len().min(len.into()));
        let is = |bit: u8| options >> bit & 1 == 1;
        let (is_outbound, interface) = (is(0), u32::from(is(1)));
        let (framing, bytes) = match options >> 5 {
            0 => (Framing::Ethernet, body.to_vec()),
            1 => (Framing::LinuxCooked, body.to_vec()),
            2 => (Framing::LinuxCookedV2, body.to_vec()),
            3 => (Framing::Ip, body.to_vec()),
            4 => (Framing::Ip, [&headers(17, 53, is_outbound)[..], &[0; 4], body].concat()),
            kind => {
                let (&[sequence, flags], payload) = body.split_first_chunk().unwrap_or((&[0; 2], &[]));
                let tcp = [0, 0, 0, sequence, 0, 0, 0, 0, 0x50, flags, 0, 0, 0, 0, 0, 0];
                (Framing::Ip, [&headers(6, if kind == 5 { 53 } else { 443 }, is_outbound)[..], &tcp, payload].concat())
            }
        };
        time += SignedDuration::from_secs([0, 4, 70, -20][usize::from(options >> 2 & 3)]);
        let wire_len = bytes.len() + if is(4) { 70_000 } else { 0 };
        sent[usize::from(is_outbound)] += wire_len as i64;
        traffic.add(interface, None);
        traffic.tick(time, &mut seen);
        traffic.frame(interface, &Frame { time, framing, bytes: &bytes, wire_len }, is_outbound, &mut seen);
    }
    traffic.remove(0, time, &mut seen);
    traffic.flush(time, &mut seen);
    assert!(seen.iter().filter_map(|event| event.bytes_in).sum::<i64>() <= sent[0]);
    assert!(seen.iter().filter_map(|event| event.bytes_out).sum::<i64>() <= sent[1]);
    assert!(seen.iter().all(|event| event.end_time.is_none_or(|end| end >= event.time)));
});

/// IPv4's, and the two ports.
fn headers(protocol: u8, port: u16, is_outbound: bool) -> Vec<u8> {
    let mut ends = [([10, 0, 0, 7], 40000), ([192, 0, 2, 9], port)];
    ends.rotate_left((!is_outbound).into());
    let ip = [0x45, 0, 0, 0, 0, 0, 0, 0, 64, protocol, 0, 0];
    [&ip[..], &ends[0].0, &ends[1].0, &ends[0].1.to_be_bytes(), &ends[1].1.to_be_bytes()].concat()
}
