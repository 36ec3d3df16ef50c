use serde_json::json;

use crate::wire::{ETHERNET_BYTES, GUEST, SERVER, Wire, at, icmp, raw, tcp, udp};

const SIZES: &str = "kind bytes_out bytes_in detail";

#[test]
fn a_short_connection_is_one_event_with_its_payload_bytes() {
    let mut wire = Wire::default();
    wire.connect().out("A", 1, &[1; 700]).wait(2).back("A", 1, &[2; 50]).out("FA", 701, b"").back("FA", 51, b"");
    wire.out("A", 702, b"").wait(1);
    let columns =
        "kind layer tap time end_time src_ip src_port dst_ip dst_port protocol bytes_out bytes_in detail verdict";
    let expected = json!([[
        "connection",
        "vmm",
        "tap0",
        at(0),
        at(2000),
        "10.0.0.7",
        40000,
        "192.0.2.9",
        443,
        "tcp",
        700,
        50,
        "closed",
        null
    ]]);
    assert_eq!(wire.rows(columns), expected);
    assert_eq!(wire.wait(100).flush().take(), []);
}

#[test]
fn a_long_connection_is_reported_within_ten_seconds_and_then_as_deltas() {
    let mut wire = Wire::default();
    assert_eq!(wire.connect().out("A", 1, &[1; 100]).wait(10).rows(SIZES), json!([["connection", 100, 0, "open"]]));
    assert_eq!(wire.wait(600).out("A", 100, b"").back("A", 1, b"").wait(600).take(), []);
    assert_eq!(wire.out("A", 101, &[1; 30]).wait(10).rows(SIZES), json!([["counter", 30, 0, "open"]]));
    assert_eq!(wire.back("RA", 1, b"").wait(1).rows(SIZES), json!([["counter", 0, 0, "reset"]]));
}

#[test]
fn each_way_of_ending_has_its_word() {
    let ending = |steps: fn(&mut Wire) -> &mut Wire| steps(&mut Wire::default()).wait(10).rows("src_ip detail");
    let said = |detail: &str| json!([["10.0.0.7", detail]]);
    assert_eq!(ending(|it| it.out("S", 0, b"").back("RA", 0, b"")), said("refused"));
    assert_eq!(ending(|it| it.out("S", 0, b"").wait(1).out("S", 0, b"")), said("no reply"));
    assert_eq!(ending(|it| it.connect().out("R", 1, b"")), said("reset"));
    assert_eq!(ending(|it| it.back("S", 0, b"").out("SA", 0, b"").back("A", 1, b"")), said("accepted, open"));
    assert_eq!(ending(|it| it.back("S", 0, b"").out("RA", 0, b"")), said("accepted, refused"));
    assert_eq!(ending(|it| it.back("A", 9, b"x").out("A", 5, b"")), said("open, its start was not seen"));
    assert_eq!(
        ending(|it| it.send(&udp(GUEST, SERVER, b"a"), true).send(&udp(SERVER, GUEST, b"b"), false)),
        said("idle")
    );
    let rejected = ending(|it| {
        let quoted = &tcp(GUEST, SERVER, "S", 0, b"")[ETHERNET_BYTES..][..28];
        it.out("S", 0, b"").send(&icmp("10.0.0.1", "10.0.0.7", 3, quoted), false)
    });
    assert_eq!(rejected, said("refused"));
}

#[test]
fn ports_that_are_used_again_make_another_connection() {
    let mut wire = Wire::default();
    wire.connect().out("FA", 1, &[1; 5]).back("FA", 1, b"").out("S", 900, b"").back("RA", 0, b"").wait(2);
    assert_eq!(wire.rows(SIZES), json!([["connection", 5, 0, "closed"], ["connection", 0, 0, "refused"]]));
}

#[test]
fn bytes_under_old_sequence_numbers_or_after_a_reset_are_counted() {
    let mut wire = Wire::default();
    wire.connect().out("A", 1, &[1; 100]).out("A", 1, &[2; 100]).out("R", 101, b"").out("A", 51, &[3; 100]).wait(2);
    assert_eq!(wire.rows("bytes_out resent_bytes_out packets_out"), json!([[300, 150, 6]]));
}

#[test]
fn other_protocols_and_ipv6_are_flows() {
    let mut wire = Wire::default();
    wire.send(&icmp("10.0.0.7", "192.0.2.9", 8, &[1; 56]), true)
        .send(&icmp("192.0.2.9", "10.0.0.7", 0, &[1; 56]), false);
    wire.send(&raw("10.0.0.7", "192.0.2.9", 47, &[1; 300]), true)
        .send(&raw("10.0.0.7", "192.0.2.9", 200, &[1; 9]), true);
    wire.send(&udp("[fd00::7]:5", "[2001:db8::9]:443", &[1; 1200]), true);
    let expected = json!([
        ["icmp", "192.0.2.9", null, 56, 56],
        ["gre", "192.0.2.9", null, 300, 0],
        ["200", "192.0.2.9", null, 9, 0],
        ["udp", "2001:db8::9", 443, 1200, 0],
    ]);
    assert_eq!(wire.flush().rows("protocol dst_ip dst_port bytes_out bytes_in"), expected);
}

#[test]
fn tags_padding_and_offloaded_frames_do_not_change_what_is_counted() {
    let plain = tcp(GUEST, SERVER, "A", 1, b"abc");
    let tagged = [&plain[..12], &[0x88, 0xa8, 0, 5, 0x81, 0, 0, 6], &plain[12..]].concat();
    let padded = [&plain[..], &[0; 3]].concat();
    let mut big = [&plain[..], &[7; 200_000]].concat();
    big[16..18].fill(0);
    let mut big_v6 = [&tcp("[fd00::7]:5", "[2001:db8::9]:443", "A", 1, b"")[..], &[7; 200_000]].concat();
    big_v6[18..20].fill(0);
    big_v6[20] = 0;
    big_v6.splice(54..54, [6, 0, 0xc2, 4, 0, 3, 0x0d, 0x5c]);
    for (frame, bytes) in [(tagged, 3), (padded, 3), (big, 200_003), (big_v6, 200_000)] {
        assert_eq!(Wire::default().send(&frame, true).flush().rows("dst_port bytes_out"), json!([[443, bytes]]));
    }
}

#[test]
fn fragments_count_with_their_flow_or_else_with_their_destination() {
    let datagram = &udp(GUEST, SERVER, &[1; 992])[ETHERNET_BYTES + 20..];
    let v4 = |offset: u16, part: &[u8]| {
        let mut frame = raw("10.0.0.7", "192.0.2.9", 17, part);
        frame[20..22].copy_from_slice(&offset.to_be_bytes());
        frame
    };
    let v6 = |offset: u16, part: &[u8]| {
        raw("fd00::7", "2001:db8::9", 44, &[&[17, 0][..], &offset.to_be_bytes(), &[0, 0, 0, 1], part].concat())
    };
    for (first, last) in
        [(v4(0x2000, &datagram[..600]), v4(75, &datagram[600..])), (v6(1, &datagram[..600]), v6(600, &datagram[600..]))]
    {
        let sizes = |a: &[u8], b: &[u8]| {
            Wire::default().send(a, true).send(b, true).flush().rows("protocol dst_port bytes_out")
        };
        assert_eq!(sizes(&first, &last), json!([["udp", 443, 992]]));
        assert_eq!(sizes(&last, &first), json!([["udp", null, 400], ["udp", 443, 592]]));
    }
}

#[test]
fn housekeeping_is_no_event_until_there_is_enough_to_carry_data() {
    let arp = [&[0xff; 12][..], &[8, 6], &[0; 28]].concat();
    let mut wire = Wire::default();
    wire.send(&arp, true).send(&icmp("::", "ff02::1:ff00:7", 135, &[0; 24]), true);
    wire.send(&icmp("fd00::1", "fd00::7", 135, &[0; 24]), false).send(&icmp("fd00::7", "fd00::1", 136, &[0; 24]), true);
    wire.send(&udp("10.0.0.8:5353", "224.0.0.251:5353", &[0; 90]), false);
    assert_eq!(wire.wait(20).flush().take(), []);

    (0..100).for_each(|_| _ = wire.send(&arp, true));
    assert_eq!(wire.wait(10).rows("kind protocol bytes_out tap"), json!([["counter", "link", 4200, "tap0"]]));
    wire.send(&icmp("fd00::7", "2001:db8::9", 135, &[0; 24]), true);
    assert_eq!(wire.wait(10).rows("kind dst_ip bytes_out"), json!([["connection", "2001:db8::9", 24]]));
}

#[test]
fn bytes_outside_any_payload_are_counted_too() {
    let sizes = |frame: &[u8]| Wire::default().send(frame, true).flush().rows("protocol bytes_out");
    assert_eq!(sizes(&[0x77; 900]), json!([["link", 900]]));
    assert_eq!(sizes(&[&udp(GUEST, SERVER, b"a")[..], &[1; 800]].concat()), json!([["udp", 1], ["link", 800]]));
    let mut past_udps_length = udp(GUEST, SERVER, &[1; 500]);
    past_udps_length[38..40].copy_from_slice(&[0, 8]);
    assert_eq!(sizes(&past_udps_length), json!([["udp", 500]]));
    let options = [&[17, 100][..], &[1; 806], &[0, 5, 0, 6, 0, 8, 0, 0]].concat();
    assert_eq!(sizes(&raw("fd00::7", "2001:db8::9", 60, &options)), json!([["udp", 800]]));
}
