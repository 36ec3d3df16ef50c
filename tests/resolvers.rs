//! Data in looked-up names is found in the log of each resolver. dnsmasq and CoreDNS are also run.

use serde_json::json;

use crate::support::{Running, Site, at, eventually, lines, run_start};

/// An ordinary name, and then a tunnel's.
fn names() -> impl Iterator<Item = (i64, String)> {
    let piece = |number: u8| format!("{}.{number}.t.example.com", &blake3::hash(&[number]).to_hex()[..60]);
    (1..).zip(["pypi.org".into()].into_iter().chain((0..12).map(piece)))
}

#[track_caller]
fn assert_tunnel_found(site: &Site, source: &str) {
    let found = Vec::from_iter(site.findings("dns_exfiltration").iter().map(|it| json!([it["run_id"], it["host"]])));
    assert_eq!(found, [json!(["r1", "example.com"])], "{source}");
    assert_eq!(site.sql("SELECT source, kind, count(*) FROM events GROUP BY 1, 2"), json!([[source, "dns", 13]]));
}

/// Waits until the resolver's `log` has the text `ready`, and then until it has each name.
fn look_up_names(site: &Site, port: &str, log: &str, ready: &str) {
    let has_logged = |text: &str| std::fs::read_to_string(site.path(log)).ok().filter(|it| it.contains(text));
    eventually("the resolver to start", || has_logged(ready));
    for (_, name) in names() {
        site.run_program("dig", &["-r", "@127.0.0.1", "-p", port, "+tries=1", &name]).ok();
        eventually("the lookup to be logged", || has_logged(&name));
    }
}

#[test]
fn a_tunnel_is_found_in_the_logs_of_coredns_route_53_and_suricata() {
    let coredns = names().map(|(second, name)| {
        format!(
            "{} stdout F [INFO] 10.0.0.5:40001 - 7 \"TXT IN {name}. udp 99 false 512\" NXDOMAIN qr 99 0.1s\n",
            at(second)
        )
    });
    let route_53 = names()
        .map(|(second, name)| json!({"query_timestamp": at(second), "query_name": name + ".", "srcaddr": "10.0.0.5"}));
    let suricata = names().map(|(second, name)| {
        let dns = json!({"type": "request", "queries": [{"rrname": name, "rrtype": "TXT"}]});
        json!({"timestamp": at(second), "event_type": "dns", "src_ip": "10.0.0.5", "dest_ip": "10.0.0.1", "dns": dns})
    });
    for (source, log) in
        [("coredns", coredns.collect()), ("route53-resolver", lines(route_53)), ("suricata", lines(suricata))]
    {
        let site = Site::with([run_start(0, "r1", json!({"bind": {"ip": "10.0.0.5"}}))]);
        site.pipe(&["ingest", "-"], log).ok();
        assert_tunnel_found(&site, source);
    }
}

#[test]
#[ignore = "needs dnsmasq and dig"]
fn a_tunnel_is_found_in_the_log_of_a_real_dnsmasq() {
    for logging in ["--log-queries", "--log-queries=extra"] {
        let site = Site::new();
        let port = crate::fleet::port().to_string();
        let mut command = site.command("dnsmasq");
        // It has no upstream, so no lookup leaves this machine.
        command.args([
            "--no-daemon",
            "--conf-file=/dev/null",
            "--no-resolv",
            "--no-hosts",
            "--address=/pypi.org/192.0.2.1",
        ]);
        command.args(["--listen-address=127.0.0.1", "--bind-interfaces", "--port", &port, logging]);
        command.arg(format!("--log-facility={}", site.path("dnsmasq.log").display())).env("TZ", "UTC");
        let _dnsmasq = Running(command.stderr(std::process::Stdio::null()).spawn().expect("dnsmasq"));
        look_up_names(&site, &port, "dnsmasq.log", "started");

        site.run(&["ingest", "dnsmasq.log"]).exits(2).says("pass --year and --timezone");
        site.run(&["ingest", "dnsmasq.log", "--year", "current", "--timezone", "UTC", "--run", "r1"]).ok();
        assert_tunnel_found(&site, "dnsmasq");
        let clients = site.sql("SELECT DISTINCT src_ip, src_port IS NOT NULL, flags FROM events");
        assert_eq!(clients, json!([["127.0.0.1", logging.ends_with("extra"), null]]));
    }
}

#[test]
#[ignore = "needs coredns and dig"]
fn a_tunnel_is_found_in_the_output_of_a_real_coredns() {
    let (site, port) = (Site::new(), crate::fleet::port().to_string());
    // `whoami` answers every lookup, so none leaves this machine.
    site.write("Corefile", format!(".:{port} {{\n  bind 127.0.0.1\n  log\n  whoami\n}}\n"));
    let log = std::fs::File::create(site.path("coredns.log")).unwrap();
    let _coredns = Running(site.command("coredns").stdout(log).spawn().expect("coredns"));
    look_up_names(&site, &port, "coredns.log", "CoreDNS-");

    site.run(&["ingest", "coredns.log", "--run", "r1"]).ok().says("13 events, 13 times estimated");
    assert_tunnel_found(&site, "coredns");
}
