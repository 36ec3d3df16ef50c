//! `ingest` of packet captures.

use serde_json::json;

use crate::support::{Site, gzip, run_start, test_data, token};

const TOTALS: &str = "SELECT kind, count(*), sum(bytes_out) FROM events GROUP BY 1 ORDER BY 1";

/// Raw IP, with a datagram a millisecond to 192.0.2.9. Each is its source's last byte, its two ports and its payload.
fn capture(datagrams: impl IntoIterator<Item = (u8, [u16; 2], Vec<u8>)>) -> Vec<u8> {
    let mut file = [0xa1b2_c3d4, 0x0004_0002, 0, 0, 65535, 101].map(u32::to_le_bytes).concat();
    for (millisecond, (host, [from, to], payload)) in (0..).zip(datagrams) {
        let len = 28 + payload.len() as u16;
        let time = [1_772_409_600 + millisecond / 1000, millisecond % 1000 * 1000];
        file.extend([time, [len.into(); 2]].concat().into_iter().flat_map(u32::to_le_bytes));
        let ip = [0x4500, len, 0, 0, 0x4011, 0, 0x0a00, host.into(), 0xc000, 0x0209];
        file.extend([&ip[..], &[from, to, len - 20, 0]].concat().into_iter().flat_map(u16::to_be_bytes));
        file.extend(payload);
    }
    file
}

fn upload(datagrams: usize) -> Vec<u8> {
    capture(vec![(7, [40000, 443], b"never to be stored".to_vec()); datagrams])
}

#[test]
#[ignore = "needs TOLLBOOK_TEST_DATA"]
fn a_real_capture_of_a_guest_agrees_with_what_the_guest_did() {
    let (site, file) = (Site::new(), test_data("formats/vm-tap/tap0.pcap"));
    site.run(&["ingest", file.to_str().unwrap()]).ok().says("taking 10.77.0.2 for the guest");
    let rows = site
        .sql("SELECT kind, src_ip, dst_ip, protocol, dst_port, bytes_out, bytes_in, detail FROM events ORDER BY time");
    let expected = json!([
        ["connection", "10.77.0.2", "10.77.0.1", "tcp", 8080, 1_048_576, 1000, "closed"],
        ["connection", "10.77.0.2", "10.77.0.1", "tcp", 2222, 0, 0, "no reply"],
        ["connection", "10.77.0.2", "10.77.0.1", "tcp", 9, 0, 0, "refused"],
        ["connection", "10.77.0.2", "10.77.0.1", "udp", 5353, 30, 0, "no reply"],
        ["connection", "10.77.0.2", "10.77.0.1", "icmp", null, 56, 56, "open"],
    ]);
    assert_eq!(rows, expected);
}

#[test]
fn a_capture_is_read_once_however_it_comes_and_as_it_grows() {
    let (site, whole) = (Site::new(), upload(10));
    site.write("tap.pcap", &whole[..30]);
    site.run(&["ingest", "tap.pcap"]).ok().says("0 events");
    site.write("tap.pcap", &whole[..upload(4).len() + 20]);
    site.run(&["ingest", "tap.pcap"]).ok().says("tap.pcap:5: the last packet is cut short");
    assert_eq!(site.sql(TOTALS), json!([["connection", 1, 4 * 18]]));

    site.pipe(&["ingest", "-"], gzip(&whole)).ok().says("1 event, 4 packets ingested before");
    site.write("tap.pcap", &whole);
    site.run(&["ingest", "tap.pcap"]).ok().says("0 events, 10 packets ingested before");
    site.pipe(&["ingest", "-"], upload(4)).ok().says("0 events");
    assert_eq!(site.sql(TOTALS), json!([["connection", 1, 4 * 18], ["counter", 1, 6 * 18]]));
    assert!(!site.stores("never to be stored"));

    site.run(&["ingest", "tap.pcap", "--supersede", "--guest", "192.0.2.0/24"]).ok();
    assert_eq!(site.sql("SELECT src_ip, bytes_in, source FROM events"), json!([["192.0.2.9", 10 * 18, "pcap"]]));
}

#[test]
fn a_capture_of_more_flows_than_a_chunk_holds_loses_none() {
    let site = Site::new();
    site.write("big.pcap", capture((0..70_000u32).map(|n| ((n >> 16) as u8, [n as u16, 443], vec![1; 3]))));
    site.run(&["ingest", "big.pcap"]).ok();
    site.run(&["ingest", "big.pcap"]).ok().says("0 events, 70,000 packets ingested before");
    assert_eq!(site.sql(TOTALS), json!([["connection", 70_000, 210_000]]));
}

#[test]
fn a_forged_address_stays_with_its_taps_run_and_a_secret_in_a_lookup_is_masked() {
    let site = Site::with([
        run_start(-5, "forger", json!({"bind": {"tap": "tap7", "ip": "10.0.0.7"}})),
        run_start(-5, "victim", json!({"bind": {"tap": "tap8", "ip": "10.0.0.8"}})),
    ]);
    let secret = token(1);
    let question = [
        b"\0\x07\x01\0\0\x01\0\0\0\0\0\0",
        &[secret.len() as u8][..],
        secret.as_bytes(),
        b"\x04evil\x04test\0\0\x01\0\x01",
    ];
    let file = capture([(8, [40000, 53], question.concat())]);
    site.pipe(&["ingest", "-", "--dry-run"], &file).ok().says("evil.test").says("which side is the guest");
    site.pipe(&["ingest", "-", "--tap", "tap7"], &file).ok().says("1 secret masked");
    assert_eq!(
        site.sql("SELECT kind, run_id FROM events ORDER BY 1"),
        json!([["connection", "forger"], ["dns", "forger"]])
    );
    assert!(!site.stores(&secret) && !site.stores(&secret.to_lowercase()));
}

#[test]
fn a_capture_that_cannot_be_read_says_why_and_keeps_what_could_be() {
    let site = Site::new();
    site.pipe(&["ingest", "-", "--input-format", "squid"], upload(1)).exits(2).says("it is a packet capture");
    site.pipe(&["ingest", "-", "--input-format", "pcap"], "a line\n").exits(2).says("neither pcap nor pcapng");
    site.pipe(&["ingest", "-", "--guest", "tap0"], upload(1)).exits(2).says("write an address such as");
    site.write("torn.pcap", [upload(3), vec![0; 64]].concat());
    for _ in 0..2 {
        site.run(&["ingest", "torn.pcap"])
            .exits(2)
            .says("damaged at byte 210")
            .says("the packets before that are stored");
        assert_eq!(site.sql(TOTALS), json!([["connection", 1, 3 * 18]]));
    }
}
