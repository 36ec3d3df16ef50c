//! Ordinary lines that have broken other parsers. Those that fit in a longer log are in the fixtures too.

use serde_json::json;
use tollbook_formats::formats::Options;

use crate::support::{fixture, in_2026, named, read, reader, try_read};

#[test]
fn a_denial_with_no_destination_address_is_a_denial() {
    let log = read(fixture("gh-aw-firewall.log").lines().next().unwrap());
    assert_eq!(log.rows("verdict host dst_port dst_ip"), json!([["denied", "no.example", 443, null]]));
}

#[test]
fn istios_bracketed_ipv6_is_an_address_and_a_port() {
    let log = read(fixture("envoy.log").lines().next().unwrap());
    assert_eq!(log.rows("dst_ip dst_port bytes_out bytes_in"), json!([["2001:db8::7", 80, 0, 50]]));
}

#[test]
fn a_packet_with_no_ports_and_no_time_is_an_attempt_at_an_estimated_time() {
    for (written, protocol) in [("ICMP TYPE=8 CODE=0 ID=3 SEQ=1", "icmp"), ("47", "gre"), ("253", "253")] {
        let line =
            format!("drop: IN=tap0 OUT=eth0 SRC=172.16.0.2 DST=192.0.2.11 LEN=84 TTL=63 ID=9 DF PROTO={written}");
        assert_eq!(
            try_read(line, &Options::default()).unwrap().rows("kind tap dst_ip dst_port protocol verdict flags"),
            json!([["connection", "tap0", "192.0.2.11", null, protocol, "denied", ["time_estimated"]]])
        );
    }
}

#[test]
fn a_kernel_line_that_lost_its_start_is_kept_whole_and_gets_no_addresses() {
    let lines = fixture("netfilter.log");
    assert_eq!(read(&lines).rows("kind raw src_ip dst_port")[5], json!(["unparsed", lines.lines().last(), null, null]));
}

#[test]
fn a_time_with_no_year_or_no_zone_gets_a_message_that_names_the_option() {
    let line = fixture("netfilter.log").lines().next().unwrap().to_owned();
    let refusal = |line: &str, options| try_read(line, &options).unwrap_err();
    assert!(refusal(&line, Options::default()).ends_with("pass --year and --timezone"));
    assert!(refusal(&line, Options { year: None, ..in_2026() }).ends_with("pass --year"));
    assert!(refusal(&line, Options { zone: None, ..in_2026() }).ends_with("pass --timezone"));
    let local = fixture("envoy.jsonl").replace(".000Z", "");
    assert!(refusal(&local, Options::default()).ends_with("pass --timezone"));
    assert_eq!(read(local), read(fixture("envoy.jsonl")));
}

#[test]
fn a_vpc_header_is_no_row_and_skipped_data_is_a_gap() {
    let header = "version account-id interface-id srcaddr dstaddr srcport dstport protocol packets bytes start end action log-status";
    let log = read(format!("{header}\n2 000011112222 eni-0abc - - - - - - - 1770000000 1770000060 - SKIPDATA\n"));
    assert_eq!(log.rows("kind time end_time"), json!([["gap", "2026-02-02T02:40:00Z", "2026-02-02T02:41:00Z"]]));
}

#[test]
fn a_vpc_layout_is_never_guessed_from_its_number_of_columns() {
    let row = "000011112222 ACCEPT 900 192.0.2.13 443 1770000060 i-0abc eni-0abc OK 4 6 10.0.0.5 40000 1770000000";
    let header = "account-id action bytes dstaddr dstport end instance-id interface-id log-status packets protocol srcaddr srcport start";
    assert!(try_read(row, &Options::default()).unwrap_err().contains("keep the log's header line"));
    let headed = read(format!("{header}\n{row}"));
    assert_eq!(headed.rows("src_ip dst_ip dst_port bytes_out"), json!([["10.0.0.5", "192.0.2.13", 443, 900]]));
    let logformat = Some(format!("${{{}}}", header.replace(' ', "} ${")));
    assert_eq!(try_read(row, &Options { logformat, ..Options::default() }).unwrap().items, headed.items[1..]);
}

#[test]
fn hubbles_lines_are_records_however_much_a_field_mask_took_out() {
    let log = read("{\"flow\":{\"verdict\":\"FORWARDED\"}}\n{\"flow\":{\"verdict\":\"DROPPED\"}}");
    assert_eq!(log.rows("verdict detail"), json!([["allowed", "FORWARDED"], [null, "DROPPED"]]));
}

#[test]
fn a_client_cannot_make_a_proxys_log_look_like_the_kernels() {
    let line = |outcome| {
        let agent = "IN=tap0 OUT= SRC=10.0.0.9 DST=192.0.2.1 PROTO=TCP ";
        format!(
            "10.0.0.5 - - [02/Feb/2026:03:00:04 +0000] \"CONNECT a.test:443 HTTP/1.1\" 200 1 \"-\" \"{agent}\" {outcome}\n"
        )
    };
    assert_eq!(read(line("TCP_TUNNEL:HIER_DIRECT") + &line("cut short")).format, "squid");
}

#[test]
fn a_log_of_which_nearly_all_is_the_programs_own_messages_is_recognised() {
    let chatter = "Feb  2 03:00:02 gw kernel: [  13.000000] tap0: entered promiscuous mode\n".repeat(150);
    assert_eq!(read(chatter.clone() + &fixture("netfilter.log")).count("connection"), 5);
    assert!(try_read(&chatter, &in_2026()).unwrap_err().contains("no known format"));
    assert_eq!(try_read(&chatter, &named("netfilter")).unwrap().count("messages that are not about traffic"), 150);
}

#[test]
fn another_programs_traffic_in_the_kernels_syslog_is_never_skipped() {
    let squid = format!("Feb  2 03:00:09 gw squid[12]: {}", fixture("squid.log").lines().next().unwrap());
    let kernel = fixture("netfilter.log");
    assert_eq!(read(format!("{kernel}{squid}")).items.last().unwrap()["raw"], squid);
    let reader = reader(kernel.as_bytes(), &in_2026()).unwrap();
    let understood: Vec<bool> = kernel.lines().take(2).map(|line| reader.understands(line.as_bytes())).collect();
    assert_eq!(understood, [true, false]);
}
