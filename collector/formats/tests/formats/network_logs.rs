//! The times, ends and sizes of firewalls', flow logs' and sensors' lines that are easy to misread.

use jiff::tz::TimeZone;
use serde_json::{Value, json};
use tollbook_formats::formats::Options;

use crate::support::{credential, fixture, in_2026, read, read_objects, try_read};

const TIME: &str = "2026-02-02T03:00:07Z";
const PACKET: &str = "IN=tap0 OUT=eth0 SRC=10.0.0.5 DST=192.0.2.11 LEN=60 PROTO=TCP SPT=40001 DPT=443";
const ENDS: &str = "kind src_ip dst_ip dst_port bytes_out bytes_in";

#[test]
fn a_packets_time_is_read_however_and_wherever_its_logger_wrote_it() {
    for front in [
        "1770001207.000000 gw kernel: drop ",
        "[1770001207.000000] drop ",
        "Mon 2026-02-02 03:00:07 UTC gw kernel: drop ",
        "2026-02-02 03:00:07 gw kernel: drop ",
        "2026-02-02 04:00:07 +0100 gw kernel: [ 12.5] drop ",
        "2026/02/02 03:00:07 drop ",
        "2026-02-02T03:00:07,000000+00:00 drop ",
        "101 6 tap101i0-OUT 02/Feb/2026:04:00:07 +0100 drop: ",
        "Mon Feb  2 03:00:07 2026 kern.warn kernel: [  12.5] drop ",
        "Mon, 02 Feb 2026 04:00:07 +0100 gw kernel: drop ",
        "2026 Feb  2 03:00:07 gw kernel: drop ",
        "<4>Feb  2 2026 03:00:07 gw kernel: drop ",
        "2026-02-02 03:00:07 AM gw kernel: drop ",
        "Feb  2 03:00:07 drop: ",
        "feb 02 03:00:07 gw kernel: drop ",
        "time=2026-02-02T03:00:07Z drop ",
        "(2026-02-02 03:00:07) drop ",
        "2026-02-02T03:00:07Z|drop ",
        "2026-02-02T03:00:07Z,drop ",
        "2026-02-02_03:00:07 drop ",
        "Mon Feb  2 03:00:07 AM UTC 2026 drop ",
        "Mon 02 Feb 2026 03:00:07 AM UTC drop ",
        "2026:02:02-03:00:07 gw kernel: drop ",
        "2026-02-09T00:00:00Z relay 2026-02-02T03:00:07Z gw kernel: drop ",
        "2026-02-09T00:00:00Z Feb  2 03:00:07 gw kernel: drop ",
        "20260202T030007Z gw kernel: drop ",
        "kern  :warn  : [Mon Feb  2 03:00:07 2026] drop ",
    ] {
        assert_eq!(read(format!("{front}{PACKET}")).rows("time rule flags"), json!([[TIME, "drop", null]]), "{front}");
    }
}

#[test]
fn a_packets_time_that_is_in_doubt_is_an_error_and_an_uptime_is_no_time() {
    let line = format!("Mon 2026-02-02 04:00:07 CET gw kernel: drop {PACKET}");
    assert!(try_read(&line, &in_2026()).unwrap_err().ends_with("uses CET; pass --timezone"));
    let zone = Some(TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap());
    assert_eq!(try_read(&line, &Options { zone, ..in_2026() }).unwrap().rows("time"), json!([[TIME]]));
    assert!(try_read(line.replace("Mon ", ""), &in_2026()).unwrap_err().ends_with("uses CET; pass --timezone"));
    assert_eq!(read(format!("2026-02-02 03:00:07 PM drop {PACKET}")).rows("time"), json!([["2026-02-02T15:00:07Z"]]));
    assert!(try_read(format!("02/03/26 03:00:07 drop {PACKET}"), &in_2026()).unwrap_err().contains("ambiguous"));
    let uptime = read(format!("[150028442.088484] gw kernel: drop {PACKET}"));
    assert_eq!(uptime.rows("rule flags"), json!([["drop", ["time_estimated"]]]));
}

#[test]
fn a_routers_letter_is_the_verdict_whatever_the_rule_is_called() {
    for (label, verdict) in [
        ("[lan-wan-default-D]", json!("denied")),
        ("[BLOCK_LAN-20-A]", json!("allowed")),
        ("[LAN_OUT-R-4001] DESCR=\"allow nothing\" ", json!("denied")),
        ("[zone-A-out]", Value::Null),
    ] {
        assert_eq!(read(format!("{TIME} gw kernel: {label}{PACKET}")).rows("verdict"), json!([[verdict]]), "{label}");
    }
}

#[test]
fn a_prefixs_verdict_is_found_in_joined_words_and_after_a_negation() {
    for (label, verdict) in [
        ("InputDrop ", json!("denied")),
        ("egress not allowed: ", json!("denied")),
        ("no-drop accept ", json!("allowed")),
        ("NOT-BLOCKED ", json!("allowed")),
        ("refused connection: ", json!("denied")),
        ("WouldDrop ", json!("would_deny")),
        ("Dropbox-bypass ", Value::Null),
    ] {
        assert_eq!(read(format!("{TIME} gw kernel: {label}{PACKET}")).rows("verdict"), json!([[verdict]]), "{label}");
    }
}

#[test]
fn an_ocsf_response_is_the_lookup_unless_queries_are_logged_too() {
    let common = json!({"class_uid": 4003, "time": TIME, "query": {"hostname": "a.test."}, "activity_id": 2});
    let (client, resolver) = (json!({"ip": "10.0.0.5", "port": 40000}), json!({"ip": "10.0.0.2", "port": 53}));
    let responses = [json!({"src_endpoint": client}), json!({"src_endpoint": resolver, "dst_endpoint": client})];
    let lookup = json!(["dns", "10.0.0.5", "a.test"]);
    assert_eq!(read_objects(&common, responses.clone()).rows("kind src_ip host"), json!([lookup, lookup]));
    let query = json!({"activity_id": 1, "src_endpoint": client});
    assert_eq!(read_objects(&common, responses.into_iter().chain([query])).rows("kind src_ip host"), json!([lookup]));
}

#[test]
fn an_ocsf_request_has_its_older_fields_and_one_from_outside_names_no_destination() {
    let request = json!({"url": {"hostname": "a.test", "path": "/x"}, "args": "q=1"});
    let common = json!({"class_uid": 4002, "time": TIME, "http_request": request, "http_status": 403});
    let lines = [
        json!({"action_id": 99, "action": "block", "firewall_rule": {"uid": "r-1"}}),
        json!({"src_endpoint": {"ip": "192.0.2.7"}, "dst_endpoint": {"ip": "10.0.0.5"}, "connection_info": {"direction_id": 1}}),
    ];
    assert_eq!(
        read_objects(&common, lines).rows("kind src_ip host query status verdict rule"),
        json!([
            ["http", null, "a.test", "q=1", 403, "denied", "r-1"],
            ["counter", "10.0.0.5", null, null, 403, null, null]
        ])
    );
}

#[test]
fn a_sandbox_with_a_public_address_that_tries_a_link_local_one_is_no_stranger() {
    let row = |ends| format!("2 1 eni-1 {ends} 6 4 900 1770000000 1770000060 ACCEPT OK\n");
    assert_eq!(
        read(row("192.0.2.5 169.254.7.7 40000 80") + &row("169.254.7.7 192.0.2.5 80 40000")).rows(ENDS),
        json!([
            ["connection", "192.0.2.5", "169.254.7.7", 80, 900, null],
            ["counter", "192.0.2.5", "169.254.7.7", 80, null, 900]
        ])
    );
}

#[test]
fn a_vpc_rows_time_with_no_offset_is_read_in_the_given_zone() {
    let line = r#"{"srcaddr":"10.0.0.5","dstaddr":"192.0.2.7","start":"2026-02-02 03:00:07.000"}"#;
    assert!(try_read(line, &Options::default()).unwrap_err().ends_with("pass --timezone"));
    assert_eq!(read(line).rows("time"), json!([[TIME]]));
}

#[test]
fn zeeks_sip_log_is_not_taken_for_http() {
    let line = json!({"ts": TIME, "id.orig_h": "10.0.0.5", "method": "INVITE", "request_body_len": 0, "call_id": "1"});
    assert_eq!(read(line.to_string()).count("Zeek logs other than conn, dns, http and ssl"), 1);
}

#[test]
fn suricatas_alert_on_a_reply_names_the_server_and_denies_no_request() {
    let common = json!({
        "timestamp": TIME, "event_type": "alert", "alert": {"action": "blocked"},
        "src_ip": "192.0.2.7", "src_port": 443, "dest_ip": "10.0.0.5", "dest_port": 40000,
    });
    let lines = [
        json!({"tls": {"sni": "a.test"}}),
        json!({"http": {"hostname": "a.test", "url": "/"}, "direction": "to_client"}),
        json!({"src_ip": "10.0.0.5", "dest_ip": "192.0.2.7"}),
    ];
    assert_eq!(
        read_objects(&common, lines).rows("kind src_ip host dst_port verdict"),
        json!([
            ["connection", "10.0.0.5", "a.test", 443, "denied"],
            ["http", "10.0.0.5", "a.test", 443, "allowed"],
            ["connection", "10.0.0.5", null, 40000, "denied"]
        ])
    );
}

#[test]
fn the_proxy_of_a_tunnel_that_suricata_saw_is_not_its_destination() {
    let line = json!({
        "timestamp": TIME, "event_type": "http", "src_ip": "10.0.0.5", "dest_ip": "10.0.0.1", "dest_port": 3128,
        "http": {"hostname": "a.test", "url": "a.test:443", "http_method": "CONNECT"},
    });
    assert_eq!(read(line.to_string()).rows("host dst_ip dst_port"), json!([["a.test", null, 443]]));
}

#[test]
fn a_rise_in_the_packets_that_suricata_dropped_is_a_gap() {
    let totals = [70, 70, 75, 0, 2].map(|total| json!({"stats": {"capture": {"kernel_drops": total}}}));
    assert_eq!(
        read_objects(&json!({"timestamp": TIME, "event_type": "stats"}), totals).rows("kind detail"),
        json!([["gap", "Suricata's capture dropped 5 packets"], ["gap", "Suricata's capture dropped 2 packets"]])
    );
}

#[test]
fn corednss_early_layout_and_a_link_local_client_are_read() {
    let line =
        r#"[fe80::5%eth0]:40001 - [02/Feb/2026:03:00:07 +0000] 7 "A IN a.test. udp 41 false 512" NOERROR qr 68 1s"#;
    assert_eq!(read(line).rows("time src_ip host flags"), json!([[TIME, "fe80::5", "a.test", null]]));
}

#[test]
fn an_ocsf_flow_has_the_sandbox_as_its_source_and_its_size_in_the_right_direction() {
    let (inside, outside) = (json!({"ip": "10.0.0.5", "port": 40000}), json!({"ip": "192.0.2.7", "port": 443}));
    let flow = |from: &Value, to: &Value, direction: u8, traffic: Value| json!({"src_endpoint": from, "dst_endpoint": to, "connection_info": {"direction_id": direction}, "traffic": traffic});
    let lines = [
        flow(&inside, &outside, 2, json!({"bytes": 900})),
        flow(&outside, &inside, 1, json!({"bytes": 40})),
        flow(&outside, &inside, 0, json!({"bytes_out": 40, "bytes_in": 7})),
        flow(&inside, &outside, 1, json!({"bytes": 900, "bytes_in": 200})),
        flow(&inside, &outside, 0, json!({"bytes": 900})),
    ];
    let row =
        |kind, sent: Option<i64>, received: Option<i64>| json!([kind, "10.0.0.5", "192.0.2.7", 443, sent, received]);
    let expected = [
        row("connection", Some(900), None),
        row("counter", None, Some(40)),
        row("counter", Some(7), Some(40)),
        row("connection", Some(700), Some(200)),
        row("connection", None, None),
    ];
    assert_eq!(read_objects(&json!({"class_uid": 4001, "time": TIME}), lines).rows(ENDS), json!(expected));
}

#[test]
fn ocsfs_other_spellings_of_a_name_a_size_and_a_verdict_are_read() {
    let lines = [
        json!({"tls": {"sni": "a.test"}, "disposition_id": 25, "duration": 2000}),
        json!({"url": {"url_string": "https://b.test/x"}, "action": "Allowed"}),
        json!({"class_uid": 4002, "http_request": {"body_length": 9}, "http_response": {"length": 70}, "action_id": 4}),
    ];
    assert_eq!(
        read_objects(&json!({"class_uid": 4001, "time": TIME}), lines).rows("host verdict bytes_out bytes_in end_time"),
        json!([
            ["a.test", "denied", null, null, "2026-02-02T03:00:09Z"],
            ["b.test", "allowed", null, null, null],
            [null, "allowed", 9, 70, null]
        ])
    );
}

#[test]
fn a_transit_gateways_flow_is_counted_once_with_the_sandbox_as_its_source() {
    let row = |ends: &str, lost: u8, direction: &str| {
        let attachments = "tgw-1 tgw-attach-1 1 1 vpc-1 vpc-2 subnet-1 subnet-2 eni-1 eni-2 az1 az1 tgw-attach-2";
        format!(
            "6 TransitGateway 1 {attachments} {ends} 6 4 900 1770000000 1770000060 OK IPv4 0 {lost} 0 0 2 r {direction} - -\n"
        )
    };
    let (out, back) = ("10.0.0.5 192.0.2.7 40000 443", "192.0.2.7 10.0.0.5 443 40000");
    let rows = [row(out, 0, "ingress"), row(out, 0, "egress"), row(back, 0, "ingress"), row(back, 0, "egress")];
    assert_eq!(
        read(rows.concat()).rows(ENDS),
        json!([
            ["connection", "10.0.0.5", "192.0.2.7", 443, 900, null],
            ["counter", "10.0.0.5", "192.0.2.7", 443, null, 900]
        ])
    );
    assert_eq!(read(row(out, 4, "ingress")).rows("verdict"), json!([["denied"]]));
}

#[test]
fn a_vpc_row_reads_the_same_as_text_csv_or_json() {
    let expected = read("2 1 eni-1 10.0.0.5 192.0.2.7 40000 443 6 4 900 1770000000 1770000060 REJECT OK").items;
    let athena = r#"{"version":2,"account_id":"1","interface_id":"eni-1","srcaddr":"10.0.0.5","dstaddr":"192.0.2.7","srcport":40000,"dstport":443,"protocol":6,"bytes":900,"start":1770000000,"end":1770000060,"action":"REJECT","log_status":"OK","pkt_srcaddr":"-","flow_direction":null}"#;
    let insights = athena.replace("addr", "Addr").replace("port", "Port").replace("_id", "Id");
    for line in [athena, &athena.replace('_', "-"), &insights] {
        assert_eq!(read(line).items, expected, "{line}");
    }
    let csv = "\"account_id\",interface_id,srcaddr,dstaddr,srcport,dstport,protocol,bytes,start,end,action,instance_id\n\
               \"1\",eni-1,10.0.0.5,192.0.2.7,40000,443,6,900,1770000000,1770000060,REJECT,";
    assert_eq!(read(csv).items, expected);
}

#[test]
fn zeeks_running_totals_are_not_added_to_the_final_ones() {
    let log = |path: &str, bytes: u32| {
        let fields = "#fields\tts\tid.orig_h\tid.resp_h\tconn_state\torig_ip_bytes";
        format!("#separator \\x09\n#path\t{path}\n{fields}\n1770000000.5\t10.0.0.5\t192.0.2.7\tS1\t{bytes}\n")
    };
    let joined = [log("open_conn", 600), log("conn", 1000), log("conn_long", 800)].concat();
    assert_eq!(read(joined).rows("bytes_out"), json!([[1000]]));
    let first = fixture("zeek.jsonl").lines().next().unwrap().parse().unwrap();
    assert_eq!(read_objects(&first, [json!({"_path": "open_conn"}), json!({"_path": "conn"})]).count("connection"), 1);
}

#[test]
fn a_connection_that_zeek_saw_come_from_outside_is_reversed() {
    let line = json!({
        "ts": TIME, "id.orig_h": "192.0.2.7", "id.orig_p": 50000, "id.resp_h": "10.0.0.5", "id.resp_p": 22,
        "conn_state": "SF", "orig_bytes": 5, "resp_bytes": 900, "local_orig": false, "local_resp": true,
    });
    assert_eq!(read(line.to_string()).rows(ENDS), json!([["counter", "10.0.0.5", "192.0.2.7", 50000, 900, 5]]));
}

#[test]
fn an_interval_in_which_zeek_lost_packets_is_a_gap() {
    let text = "#fields\tts\tts_delta\tpeer\tgaps\tacks\tpercent_lost\n\
                1770000000.0\t900.0\tzeek\t0\t90\t0.0\n1770000900.0\t900.0\tzeek\t3\t100\t3.0\n";
    let object = r#"{"ts":1770000900.0,"ts_delta":900.0,"peer":"zeek","gaps":3,"acks":100,"percent_lost":3.0}"#;
    for log in [text, object] {
        assert_eq!(
            read(log).rows("kind time end_time"),
            json!([["gap", "2026-02-02T02:40:00Z", "2026-02-02T02:55:00Z"]])
        );
    }
}

fn kprobe(function: &str, arguments: Value, rest: Value) -> String {
    let mut body = rest;
    (body["function_name"], body["args"]) = (function.into(), arguments);
    format!("{}\n", json!({"process_kprobe": body, "time": TIME}))
}

#[test]
fn tetragons_destination_is_found_in_an_address_a_packet_or_a_socket() {
    let unbound = json!({"sock_arg": {"saddr": "0.0.0.0", "daddr": "0.0.0.0"}});
    let address = json!({"sockaddr_arg": {"family": "AF_INET", "addr": "192.0.2.7", "port": 443}});
    let ends = json!({"saddr": "10.0.0.5", "daddr": "192.0.2.7", "dport": 53, "proto": 17, "len": 71});
    let returns = |size: i32| json!({"return": {"int_arg": size}});
    let lines = [
        kprobe("security_socket_connect", json!([unbound, address, {"int_arg": 16}]), json!({})),
        kprobe("security_socket_connect", json!([{"sockaddr_arg": {"family": "AF_UNIX"}}]), json!({})),
        kprobe("__x64_sys_sendto", json!([{"int_arg": 3}, {"size_arg": "500"}, address]), json!({})),
        kprobe("ip_output", json!([{"skb_arg": ends}]), json!({})),
        kprobe("tcp_sendmsg", json!([{"sock_arg": ends}, {"int_arg": 900}]), returns(400)),
        kprobe("tcp_recvmsg", json!([{"sock_arg": ends}, {"int_arg": 900}]), returns(30)),
    ];
    let expected = json!([
        ["connection", null, "192.0.2.7", 443, null, null],
        ["counter", null, "192.0.2.7", 443, 500, null],
        ["connection", "10.0.0.5", "192.0.2.7", 53, 71, null],
        ["counter", "10.0.0.5", "192.0.2.7", 53, 400, null],
        ["counter", "10.0.0.5", "192.0.2.7", 53, null, 30],
    ]);
    assert_eq!(read(lines.concat()).rows(ENDS), expected);
}

#[test]
fn only_a_mask_or_the_hook_itself_makes_a_file_write() {
    let hook = |function, numbers: &[u8]| {
        let numbers = numbers.iter().map(|number| json!({"size_arg": number}));
        kprobe(function, [json!({"file_arg": {"path": "/a"}})].into_iter().chain(numbers).collect(), json!({}))
    };
    let lines = [
        hook("fd_install", &[3]),
        hook("__x64_sys_read", &[2]),
        hook("security_file_permission", &[4]),
        hook("security_mmap_file", &[3, 2]),
        hook("security_mmap_file", &[3, 1]),
        hook("security_file_permission", &[2]),
        hook("__x64_sys_write", &[4]),
    ];
    assert_eq!(
        read(lines.concat()).rows("detail"),
        json!([["security_mmap_file"], ["security_file_permission"], ["__x64_sys_write"]])
    );
}

#[test]
fn a_launch_that_tetragon_stopped_is_a_denied_exec() {
    let launch = |rest| kprobe("security_bprm_check", json!([{"linux_binprm_arg": {"path": "/bin/nc"}}]), rest);
    let lines = launch(json!({"action": "KPROBE_ACTION_POST"})) + &launch(json!({"action": "KPROBE_ACTION_OVERRIDE"}));
    assert_eq!(read(lines).rows("kind file verdict command"), json!([["exec", "/bin/nc", "denied", null]]));
}

#[test]
fn protobufs_other_spelling_of_names_reads_the_same() {
    let body = json!({"functionName": "tcp_connect", "args": [{"sockArg": {"daddr": "192.0.2.7"}}]});
    assert_eq!(read(json!({"processKprobe": body, "time": TIME}).to_string()).rows("dst_ip"), json!([["192.0.2.7"]]));
    let flow = |is_reply| {
        let flow = json!({"verdict": "FORWARDED", "IP": {"source": "10.0.0.5"}, "destinationNames": ["a.test"], "isReply": is_reply});
        json!({"flow": flow})
    };
    let log = read_objects(&json!({"time": TIME, "nodeName": "n1"}), [flow(false), flow(true)]);
    assert_eq!(log.rows("node src_ip host"), json!([["n1", "10.0.0.5", "a.test"]]));
}

#[test]
fn the_action_of_a_policy_in_monitor_mode_denies_nothing() {
    let killed = |policy| {
        let rest = json!({"action": "KPROBE_ACTION_SIGKILL", "policy_name": policy});
        kprobe("tcp_connect", json!([{"sock_arg": {"daddr": "192.0.2.7"}}]), rest)
    };
    let options = Options { monitored_policies: vec!["trial".into()], ..in_2026() };
    let log = try_read(killed("trial") + &killed("live"), &options).unwrap();
    assert_eq!(log.rows("verdict"), json!([["would_deny"], ["denied"]]));
}

#[test]
fn hubble_credits_none_of_several_names_and_takes_no_stranger_for_a_sandbox() {
    let common = json!({"time": TIME, "verdict": "DROPPED", "IP": {"source": "10.0.0.5", "destination": "192.0.2.7"}});
    let request = json!({"http": {"url": "http://b.test/", "headers": [{"key": "Content-Length", "value": "70"}]}});
    let lines = [
        json!({"destination_names": ["a.test", "b.test"]}),
        json!({"l7": request, "ingress_denied_by": [{"name": "closed"}]}),
        json!({"IP": {"source": "192.0.2.7", "destination": "10.0.0.5"}, "traffic_direction": "INGRESS"}),
    ];
    assert_eq!(
        read_objects(&common, lines).rows("host extra bytes_out rule"),
        json!([[null, r#"{"destination_names":["a.test","b.test"]}"#, null, null], ["b.test", null, 70, "closed"]])
    );
}

#[test]
fn ocsf_has_connections_in_other_classes_and_in_zeeks_closes_and_audits_in_route_53s_alerts() {
    let from = |name, class, activity| json!({"metadata": {"product": {"name": name}}, "class_uid": class, "activity_id": activity});
    let common = json!({"time": TIME, "src_endpoint": {"ip": "10.0.0.5"}, "action_id": 1, "disposition": "Alert"});
    let lines = [from("Zeek", 4001, 2), from("Sensor", 4007, 2), from("OpenShell", 4007, 1), from("Route 53", 4003, 6)];
    assert_eq!(
        read_objects(&common, lines).rows("kind protocol verdict"),
        json!([["connection", null, "allowed"], ["connection", "ssh", "allowed"], ["dns", null, "would_deny"]])
    );
}

#[test]
fn suricatas_http2_request_has_its_host_and_its_body_is_scanned() {
    let body = data_encoding::BASE64.encode(credential().as_bytes());
    let http =
        json!({"url": "/x", "request_headers": [{"name": ":authority", "value": "a.test"}], "http_request_body": body});
    let log = read(json!({"timestamp": TIME, "event_type": "http", "flow_id": 1, "http": http}).to_string());
    assert_eq!(log.rows("host path"), json!([["a.test", "/x"]]));
    assert_eq!(log.items[0]["secrets"].as_array().map(Vec::len), Some(1));
}

#[test]
fn zeeks_other_logs_in_one_stream_are_skipped() {
    let lines = [json!({"_path": "conn", "id.orig_h": "10.0.0.5", "conn_state": "SF"}), json!({"_path": "x509"})];
    assert_eq!(read_objects(&json!({"ts": TIME}), lines).rows("kind"), json!([["connection"]]));
}

#[test]
fn hubbles_lost_events_last_from_the_first_to_the_last() {
    let lost = json!({"num_events_lost": "7", "first": "2026-02-02T03:00:01Z", "last": "2026-02-02T03:00:05Z"});
    assert_eq!(
        read(json!({"lost_events": lost, "time": TIME}).to_string()).rows("kind time end_time dropped"),
        json!([["gap", "2026-02-02T03:00:01Z", "2026-02-02T03:00:05Z", 7]])
    );
}

#[test]
fn an_ocsf_time_of_zero_is_unknown() {
    let line = json!({"class_uid": 4001, "start_time": 0, "end_time": 0, "time": 0, "time_dt": TIME});
    assert_eq!(read(line.to_string()).rows("kind time end_time"), json!([["connection", TIME, null]]));
}

#[test]
fn a_connection_that_a_stranger_opened_has_the_sandbox_as_its_source() {
    let conntrack = "[1770000000.000000] [DESTROY] tcp 6 src=192.0.2.7 dst=10.0.0.5 sport=40000 dport=80 bytes=3 \
                     src=10.0.0.5 dst=192.0.2.7 sport=80 dport=40000 bytes=900";
    let ulogd = json!({
        "timestamp": TIME, "orig.ip.protocol": 6, "src_ip": "192.0.2.7", "src_port": 40000, "dest_ip": "10.0.0.5",
        "orig.raw.pktlen": 3, "reply.raw.pktlen": 900,
    });
    let ends = json!({"ts": TIME, "id.orig_h": "192.0.2.7", "id.orig_p": 40000, "id.resp_h": "10.0.0.5"});
    let zeek =
        [json!({"conn_state": "SF", "orig_bytes": 3, "resp_bytes": 900}), json!({"trans_depth": 1, "host": "a.test"})];
    let expected = json!(["counter", "10.0.0.5", "192.0.2.7", 40000, 900, 3]);
    for log in [read(conntrack), read(ulogd.to_string()), read_objects(&ends, zeek.clone())] {
        assert_eq!(log.rows(ENDS)[0], expected, "{}", log.format);
    }
    assert_eq!(read_objects(&ends, zeek).rows("kind src_ip host")[1], json!(["counter", "10.0.0.5", null]));
}

#[test]
fn a_send_that_failed_sent_nothing() {
    let arguments = json!([{"sock_arg": {"daddr": "192.0.2.7"}}, {"size_arg": "900"}]);
    let send = |result| kprobe("tcp_sendmsg", arguments.clone(), json!({"return": {"int_arg": result}}));
    assert_eq!(read(send(-11) + &send(700)).rows("bytes_out"), json!([[0], [700]]));
}

#[test]
fn suricatas_answers_are_the_lookups_only_if_it_logs_no_queries() {
    let common =
        json!({"timestamp": TIME, "event_type": "dns", "src_ip": "10.0.0.1", "src_port": 53, "dest_ip": "10.0.0.5"});
    let record = |kind| json!({"dns": {"type": kind, "rrname": "a.test"}});
    let clients = |kinds: &[&'static str]| read_objects(&common, kinds.iter().copied().map(record)).rows("src_ip");
    assert_eq!(clients(&["answer"; 3]), json!([["10.0.0.5"], ["10.0.0.5"], ["10.0.0.5"]]));
    assert_eq!(clients(&["answer", "answer", "answer", "query"]), json!([["10.0.0.1"]]));
    assert_eq!(clients(&["answer"]), json!([]));
}

#[test]
fn a_lookup_over_https_or_in_dnsmasqs_own_zone_is_a_lookup() {
    let dns = json!({"type": "request", "queries": [{"rrname": "a.test"}]});
    let doh = json!({"timestamp": TIME, "event_type": "doh2", "flow_id": 1, "dns": dns});
    for line in [doh.to_string(), format!("{TIME} gw dnsmasq[7]: auth[A] a.test from 10.0.0.5")] {
        assert_eq!(read(&line).rows("kind host"), json!([["dns", "a.test"]]), "{line}");
    }
}

#[test]
fn ocsfs_refusal_is_a_denial_only_from_a_vpc() {
    let from = |name| json!({"metadata": {"product": {"name": name}}});
    let common = json!({"class_uid": 4001, "activity_id": 5, "time": TIME});
    assert_eq!(
        read_objects(&common, [from("Amazon VPC"), from("Sensor")]).rows("verdict"),
        json!([["denied"], [null]])
    );
}

#[test]
fn what_ocsf_says_was_only_alerted_on_has_left() {
    let from = |name| json!({"metadata": {"product": {"name": name}}});
    let common = json!({"class_uid": 4003, "time": TIME, "action_id": 3, "disposition_id": 19});
    let log = read_objects(&common, [from("Route 53"), from("Sensor")]);
    assert_eq!(log.rows("verdict"), json!([["would_deny"], ["allowed"]]));
}
