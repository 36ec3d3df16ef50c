//! The verdicts, ends and sizes of proxies' lines that are easy to misread.

use serde_json::{Value, json};
use tollbook_formats::ParserState;
use tollbook_formats::formats::Options;

use crate::support::{in_2026, items, read, read_objects, reader, try_read};

const TIME: &str = "2026-02-02T03:00:06Z";

fn pipelock() -> Value {
    json!({"level": "warn", "client_ip": "10.0.0.5", "request_id": "req-1", "time": TIME, "url": "http://a.test/x"})
}

fn squid(logformat: &str, lines: &str, columns: &str) -> Value {
    try_read(lines, &Options { logformat: Some(logformat.into()), ..in_2026() }).unwrap().rows(columns)
}

#[test]
fn a_request_whose_reply_pipelock_blocked_has_left() {
    let blocked = |scanner, reason| json!({"event": "blocked", "scanner": scanner, "reason": reason});
    for scanner in ["tls_response_blocked", "response_size", "sse_stream", "a2a_stream", "shield_oversize"] {
        assert_eq!(
            read_objects(&pipelock(), [blocked(scanner, "")]).rows("verdict"),
            json!([["allowed"]]),
            "{scanner}"
        );
    }
    let budget = [blocked("budget", "response size 9 exceeds byte budget 5"), blocked("budget", "too many requests")];
    assert_eq!(read_objects(&pipelock(), budget).rows("verdict"), json!([["allowed"], ["denied"]]));
}

#[test]
fn a_request_that_pipelock_only_audits_would_be_denied_and_is_counted_once() {
    let lines = [
        json!({"event": "anomaly", "scanner": "tls_intercept"}),
        json!({"event": "anomaly", "scanner": "allowlist"}),
        json!({"event": "forward_http", "request_id": "req-2", "size_bytes": 7}),
        json!({"event": "forward_http", "size_bytes": 5}),
    ];
    let log = read_objects(&pipelock(), lines);
    let expected = json!([["http", "would_deny", null], ["http", "allowed", 7], ["counter", null, 5]]);
    assert_eq!(log.rows("kind verdict bytes_in"), expected);
}

#[test]
fn an_audited_request_is_remembered_from_one_chunk_to_the_next_and_then_forgotten() {
    let line = |event| {
        let mut line = pipelock();
        (line["event"], line["scanner"]) = (json!(event), json!("allowlist"));
        line.to_string().into_bytes()
    };
    let (reader, mut carry) = (reader(&line("anomaly"), &in_2026()).unwrap(), ParserState::default());
    reader.normalize(&mut carry, line("anomaly"));
    assert_eq!(items(&reader, &reader.normalize(&mut carry, line("allowed")))[0]["kind"], "counter");
    assert!(carry.is_empty());
}

#[test]
fn a_tunnel_that_pipelock_closed_for_its_server_name_names_both_hosts() {
    let line = json!({"event": "sni_mismatch", "url": null, "connect_host": "a.test", "sni_host": "b.test"});
    let extra = r#"{"request_id":"req-1","connect_host":"a.test","sni_host":"b.test"}"#;
    assert_eq!(
        read_objects(&pipelock(), [line]).rows("method host verdict extra"),
        json!([["CONNECT", "b.test", "denied", extra]])
    );
}

#[test]
fn iron_proxys_rejected_reply_has_left_and_an_injected_secret_is_the_credential() {
    let audit = json!({"host": "a.test", "action": "reject", "status_code": 403, "duration_ms": 1});
    let lines = [
        json!({"response_transforms": [{"name": "check", "action": "reject"}]}),
        json!({"rejected_by": "list", "request_transforms": [{"annotations": {"injected": [{"secret": "DEPLOY"}]}}]}),
    ];
    assert_eq!(
        read_objects(&json!({"time": TIME, "audit": audit}), lines).rows("verdict rule credential"),
        json!([["allowed", "check", null], ["denied", "list", "DEPLOY"]])
    );
}

#[test]
fn what_smokescreen_refuses_after_its_list_allowed_it_is_denied() {
    let decision = json!({"msg": "CANONICAL-PROXY-DECISION", "time": TIME, "allow": true, "level": "error"});
    let lines = [
        json!({"error": "proxyconnect tcp: The destination address (10.1.1.1) was denied by rule 'Deny: Private Range'"}),
        json!({"error": "the handler said no", "level": "info"}),
        json!({"error": "connection refused"}),
    ];
    assert_eq!(read_objects(&decision, lines).rows("verdict"), json!([["denied"], ["denied"], ["allowed"]]));
}

#[test]
fn smokescreens_text_is_read_and_a_quoted_value_forges_no_field() {
    let log = read(
        "time=\"2026-02-02T03:00:00Z\" level=info msg=starting\n\
         time=\"2026-02-02T03:00:07Z\" level=warning msg=CANONICAL-PROXY-DECISION a=\"\\\" allow=true\" allow=false \
         requested_host=\"a.test:443\" start_time=\"2026-02-02 03:00:06.5 +0000 UTC\" trace_id=\n",
    );
    assert_eq!(log.rows("time host dst_port verdict"), json!([["2026-02-02T03:00:06.5Z", "a.test", 443, "denied"]]));
}

#[test]
fn smokescreens_text_for_a_terminal_is_read() {
    let line = "\u{1b}[33mWARN\u{1b}[0m[0005] CANONICAL-PROXY-DECISION     \u{1b}[33mallow\u{1b}[0m=false \
                \u{1b}[33mrequested_host\u{1b}[0m=\"a.test:443\" start_time=\"2026-02-02 03:00:06 +0000 UTC\"";
    assert_eq!(
        read(format!("INFO[0000] starting\n{line}")).rows("time host verdict"),
        json!([[TIME, "a.test", "denied"]])
    );
}

#[test]
fn openshells_messages_tell_audits_lookups_and_its_own_connections_apart() {
    let common = json!({
        "class_uid": 4001, "time": TIME, "metadata": {"product": {"name": "OpenShell Sandbox Supervisor"}},
        "dst_endpoint": {"domain": "a.test"},
    });
    let lines = [
        json!({"class_uid": 4002, "action_id": 1, "message": "L7_REQUEST audit POST a.test:443/x reason=no rule"}),
        json!({"class_uid": 4002, "action_id": 1, "message": "JSONRPC_L7_REQUEST decision=audit tools=x"}),
        json!({"class_uid": 4002, "action_id": 1, "message": "L7_REQUEST allow GET a.test:443/ audit reason="}),
        json!({"action_id": 2, "status_detail": "policy_dns_ineligible"}),
        json!({"action_id": 2, "status_detail": "policy_dns_upstream_nxdomain"}),
        json!({"activity_id": 4, "message": "FORWARD_GRAPHQL_L7 request rejected: too large"}),
        json!({"activity_id": 1, "message": "supervisor session established (session_id=s1)"}),
        json!({"class_uid": 4002, "action_id": 1, "message": "Token grant successful for p to a.test:443"}),
    ];
    let expected = json!([
        ["http", "a.test", "would_deny"],
        ["http", "a.test", "would_deny"],
        ["http", "a.test", "allowed"],
        ["dns", "a.test", "denied"],
        ["dns", "a.test", "allowed"],
        ["connection", "a.test", "denied"],
    ]);
    assert_eq!(read_objects(&common, lines).rows("kind host verdict"), expected);
}

#[test]
fn istios_destination_is_never_one_of_its_own_proxies() {
    let common =
        json!({"start_time": TIME, "downstream_local_address": "192.0.2.7:80", "upstream_host": "10.0.4.1:8080"});
    let gateway = "outbound|80|v1|istio-egressgateway.istio-system.svc.cluster.local";
    let lines = [
        json!({"method": "GET", "authority": "a.test", "upstream_cluster": gateway}),
        json!({"upstream_cluster": gateway}),
        json!({"method": "GET", "authority": "istio-egressgateway.istio-system", "upstream_cluster": gateway}),
        json!({"upstream_host": "envoy://connect_originate/192.0.2.8:81", "upstream_cluster": "outbound|81||b.test"}),
        json!({"upstream_host": "192.0.2.9:443", "requested_server_name": "outbound_.443_._.c.test"}),
        json!({"upstream_host": "198.51.100.1:15443", "upstream_cluster": "outbound|80||d.test"}),
        json!({"upstream_cluster": "InboundPassthroughClusterIpv4"}),
    ];
    let expected = json!([
        ["a.test", "192.0.2.7", 80],
        [null, "192.0.2.7", 80],
        ["istio-egressgateway.istio-system", "10.0.4.1", 8080],
        ["b.test", "192.0.2.8", 81],
        ["c.test", "192.0.2.9", 443],
        ["d.test", "192.0.2.7", 80],
    ]);
    assert_eq!(read_objects(&common, lines).rows("host dst_ip dst_port"), expected);
}

#[test]
fn a_connection_with_no_cluster_was_blocked_and_one_with_no_healthy_host_was_not() {
    let common = json!({"@timestamp": TIME, "response_flags": "UH", "downstream_local_address": "192.0.2.7:443"});
    let lines = [json!({"upstream_cluster": null}), json!({"upstream_cluster": "outbound|443||a.test"}), json!({})];
    assert_eq!(
        read_objects(&common, lines).rows("time dst_ip verdict"),
        json!([[TIME, "192.0.2.7", "denied"], [TIME, "192.0.2.7", "allowed"], [TIME, null, "allowed"]])
    );
}

#[test]
fn an_archives_sizes_come_from_wherever_its_recorder_put_them() {
    let request = |sizes: Value| {
        let mut request = sizes;
        request["url"] = "https://a.test/".into();
        request
    };
    let messages = json!([
        {"type": "send", "opcode": 1, "data": "12345"},
        {"type": "send", "opcode": 2, "data": "AAAAAA=="},
        {"type": "receive", "opcode": 1, "data": "123"},
    ]);
    let reply = json!({"headersSize": 0, "bodySize": 900});
    let length = json!([{"name": "content-length", "value": "70"}]);
    let lines = [
        json!({"request": request(json!({"headersSize": 60, "bodySize": 0})), "response": reply}),
        json!({"request": request(json!({"bodySize": 0})), "response": reply}),
        json!({"request": request(json!({"headersSize": 100, "bodySize": 0})), "_webSocketMessages": messages}),
        json!({"request": request(json!({"bodySize": -1, "headers": length}))}),
        json!({"request": request(json!({"bodySize": 0, "postData": {"text": "abc"}}))}),
        json!({"request": request(json!({})), "response": {"_error": "net::ERR_BLOCKED_BY_CLIENT"}}),
        json!({"request": request(json!({})), "_wasAborted": true}),
        json!({"request": request(json!({})), "_bytesOut": 8, "_bytesIn": 9}),
        json!({"request": request(json!({})), "_fromCache": "memory"}),
    ];
    let expected = json!([
        [60, 900, null],
        [null, null, null],
        [109, 3, null],
        [70, null, null],
        [3, null, null],
        [null, null, "denied"],
        [null, null, "denied"],
        [8, 9, null]
    ]);
    assert_eq!(read_objects(&json!({"startedDateTime": TIME}), lines).rows("bytes_out bytes_in verdict"), expected);
}

/// The lines are as Squid 5.7 wrote them for a spliced tunnel and a terminated one.
#[test]
fn only_the_bump_mode_tells_a_terminated_tunnel_from_a_spliced_one() {
    let layout = "%ts.%03tu %Ss/%03>Hs %rm %ru %ssl::>sni %ssl::bump_mode %Sh/%<a";
    let lines = "1770000000.370 NONE_NONE/200 CONNECT ok.test:443 ok.test splice HIER_NONE/-\n\
                 1770000000.391 NONE_NONE/200 CONNECT no.test:443 no.test terminate HIER_NONE/-\n";
    assert_eq!(squid(layout, lines, "host verdict"), json!([["ok.test", "allowed"], ["no.test", "denied"]]));
    let native = "1770000000.391      6 127.0.0.1 NONE_NONE/200 0 CONNECT no.test:443 - HIER_NONE/- -";
    assert_eq!(read(native).rows("host verdict"), json!([["no.test", null]]));
}

#[test]
fn a_server_name_is_the_host_of_an_intercepted_connection_and_hides_no_tunnel_to_an_address() {
    let lines = "1770000000.000 CONNECT 192.0.2.7:443 a.test ORIGINAL_DST/192.0.2.7\n\
                 1770000000.000 CONNECT 192.0.2.7:443 a.test HIER_NONE/-\n\
                 1770000000.000 CONNECT 192.0.2.7:443 a.test HIER_DIRECT/192.0.2.7\n";
    assert_eq!(
        squid("%ts.%03tu %rm %ru %ssl::>sni %Sh/%<a", lines, "host dst_ip extra"),
        json!([
            ["a.test", "192.0.2.7", null],
            ["a.test", "192.0.2.7", null],
            ["192.0.2.7", "192.0.2.7", r#"{"sni":"a.test"}"#]
        ])
    );
}

#[test]
fn a_server_name_in_the_native_layouts_user_column_is_no_user() {
    for (middle, expected) in [
        ("TCP_TUNNEL/200 9 CONNECT 192.0.2.7:443 a.test ORIGINAL_DST/192.0.2.7", json!(["a.test", null, "allowed"])),
        ("TCP_TUNNEL/200 9 CONNECT a.test:443 a.test HIER_DIRECT/192.0.2.7", json!(["a.test", null, "allowed"])),
        ("NONE_NONE/200 0 CONNECT 192.0.2.7:443 a.test terminate - HIER_NONE/-", json!(["a.test", null, "denied"])),
        ("TCP_DENIED/200 0 CONNECT 192.0.2.7:443 a.test HIER_NONE/-", json!(["a.test", null, "denied"])),
        (
            "TCP_TUNNEL/200 9 CONNECT 192.0.2.7:443 example.com HIER_DIRECT/192.0.2.7",
            json!(["192.0.2.7", null, "allowed"]),
        ),
        ("NONE_NONE/200 0 CONNECT 192.0.2.7:443 a.test peek - HIER_NONE/-", json!(["a.test", null, null])),
        ("TCP_TUNNEL/200 9 CONNECT a.test:443 run.7 HIER_DIRECT/192.0.2.7", json!(["a.test", "run.7", "allowed"])),
    ] {
        let log = read(format!("1770000000.000 1 10.0.0.5 {middle} -"));
        assert_eq!(log.rows("host proxy_user verdict"), json!([expected]), "{middle}");
    }
}

#[test]
fn a_logformats_escaped_quotes_are_read_with_or_without_their_backslashes() {
    let lines =
        "1770000000.000 \\\"GET http://a.test/\\\" 200 \\\"a\\\"b\\\"\n1770000000.000 \"GET http://b.test/\" 200 \"c\"";
    assert_eq!(
        squid(r#"%ts.%03tu \"%rm %ru\" %>Hs \"%{User-Agent}>h\""#, lines, "host user_agent"),
        json!([["a.test", "a\"b"], ["b.test", "c"]])
    );
}

#[test]
fn what_squid_sent_on_and_its_total_size_stand_in_for_the_usual_codes() {
    let line = "1770000000.000 POST http://a.test/x 502 200 1000 300";
    assert_eq!(
        squid("%ts.%03tu %<rm %<ru %<Hs %>Hs %st %<st", line, "method host status bytes_out bytes_in"),
        json!([["POST", "a.test", 200, 700, 300]])
    );
}

#[test]
fn a_layout_with_no_url_and_no_request_size_has_them_in_parts() {
    let lines = "1770000000.000 https a.test /x 70\n1770000000.000 https a.test /x many";
    assert_eq!(
        squid("%ts.%03tu %>rs %<A %rp %{Content-Length}>h", lines, "protocol host path bytes_out"),
        json!([["https", "a.test", "/x", 70], ["https", "a.test", "/x", null]])
    );
}

#[test]
fn a_request_that_a_url_filter_redirected_did_not_leave() {
    let line = "1770000000.000 0 10.0.0.5 TCP_REDIRECT/302 300 GET http://no.test/ - HIER_NONE/- -";
    assert_eq!(read(line).rows("verdict"), json!([["denied"]]));
}

#[test]
fn a_layouts_time_is_read_in_any_spelling_that_strftime_has() {
    for (code, written) in [
        ("%tg", "02/Feb/2026:03:00:06"),
        ("%{%c}tl", "Mon Feb  2 03:00:06 2026"),
        ("%{%x %X}tl", "02/02/26 03:00:06"),
        ("%{%F %r}tl", "2026-02-02 03:00:06 AM"),
        ("%{%b %d %T}tl", "Feb 02 03:00:06"),
        ("%{%d.%m.%Y %T %Z}tl", "02.02.2026 03:00:06 UTC"),
    ] {
        let rows = squid(&format!("{code} %>a %ru"), &format!("{written} 10.0.0.5 http://a.test/"), "time host");
        assert_eq!(rows, json!([[TIME, "a.test"]]), "{code}");
    }
}

#[test]
fn a_unit_may_follow_a_number_with_no_space() {
    let rows = squid("%{%FT%T}tg.%03tuZ %trms %>stB", "2026-02-02T03:00:06.250Z 250ms 70B", "time bytes_out");
    assert_eq!(rows, json!([[TIME, 70]]));
}

#[test]
fn columns_after_a_built_in_layouts_last_are_pointed_out() {
    let native = "1770000000.000 4 10.0.0.5 NONE_NONE/200 0 CONNECT a.test:443 - HIER_NONE/- -";
    let described = |more| reader(format!("{native}{more}").as_bytes(), &in_2026()).unwrap().description();
    assert_eq!([described(""), described(" [Host: a.test] []")], ["squid (native)"; 2]);
    assert!(described(" a.test terminate").contains("--logformat") && described(" - -").contains("--logformat"));
}

#[test]
fn envoys_long_flags_and_its_other_name_for_the_upstream_are_read() {
    let lines = [
        json!({"response_flags": "DnsResolutionFailed"}),
        json!({"response_flags": "NoClusterFound"}),
        json!({"response_flags": "-", "upstream_remote_address": "192.0.2.7:443"}),
    ];
    assert_eq!(
        read_objects(&json!({"start_time": TIME}), lines).rows("verdict dst_ip"),
        json!([["allowed", null], ["error", null], ["allowed", "192.0.2.7"]])
    );
}

#[test]
fn a_403_that_came_from_no_server_is_a_denial() {
    let line = |server| format!("1770000000.000 0 10.0.0.5 TCP_MISS/403 300 GET http://no.test/ - {server} -\n");
    let log = read(line("HIER_NONE/-") + &line("HIER_DIRECT/192.0.2.7"));
    assert_eq!(log.rows("verdict"), json!([["denied"], ["allowed"]]));
    assert_eq!(squid("%ts %Ss %>Hs", "1770000000 TCP_MISS 403", "verdict"), json!([["allowed"]]));
}
