//! Real programs as senders.

use serde_json::json;

use super::{Server, assert_each_once};
use crate::squid::Squid;
use crate::support::{Site, eventually, in_repository, squid_lines};

#[test]
#[ignore = "needs squid"]
fn a_real_squid_is_followed_through_its_own_rotations_and_a_restart() {
    let (site, source) = (Site::new(), "[[source]]\nname = 'squid'\npath = 'squid/access.log'\n");
    let squid = Squid::start(&site, "http_access allow all\nlogfile_rotate 5", None);
    let mut server = Some(Server::start(&site, source));
    for round in 0..4 {
        for number in 20 * round..20 * (round + 1) {
            assert_eq!(squid.request("GET", "origin.test", &format!("/{number}"), 0).0, 200);
        }
        match round {
            0 => server.iter().for_each(|server| server.wait_for_events("squid", 20)),
            1 => server = None,
            _ => {}
        }
        squid.rotate(&site);
        eventually("the rotation", || site.path(&format!("squid/access.log.{round}")).exists().then_some(()));
    }
    let server = Server::start(&site, source);
    squid.request("GET", "origin.test", "/80", 0);
    eventually("the last line", || (site.count() == 81).then_some(()));
    server.stop();
    assert_each_once(&site, 81);
}

#[test]
#[ignore = "needs python3 with opentelemetry-exporter-otlp-proto-http"]
fn the_opentelemetry_sdk_delivers_with_and_without_gzip() {
    let site = Site::new();
    site.write("token", blake3::hash(b"sdk").to_hex().as_str());
    let server = Server::start(&site, "[[token]]\nname = 'sdk'\nfile = 'token'\nscopes = ['events', 'runs']");
    for compression in ["none", "gzip"] {
        let mut python = site.command("python3");
        python.arg(in_repository("tests/serve/export.py")).arg("http").envs([
            ("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", server.address)),
            ("OTEL_EXPORTER_OTLP_HEADERS", format!("Authorization=Bearer%20{}", site.read("token"))),
            ("OTEL_EXPORTER_OTLP_COMPRESSION", compression.into()),
            ("OTEL_RESOURCE_ATTRIBUTES", format!("run_id={compression}")),
            ("NO_PROXY", "127.0.0.1".into()),
        ]);
        crate::support::Ran::from(python.output().unwrap()).ok();
    }
    assert_eq!(
        site.sql("SELECT run_id, source, host, method, status, count(DISTINCT query) FROM events GROUP BY 1, 2, 3, 4, 5 ORDER BY 1"),
        json!([["gzip", "sdk", "pypi.org", "GET", 200, 1200], ["none", "sdk", "pypi.org", "GET", 200, 1200]])
    );
}

#[test]
#[ignore = "needs util-linux's logger"]
fn logger_delivers_in_each_syslog_dialect() {
    let site = Site::new();
    let server = Server::start(&site, "[[source]]\nname = 'tcp'\ntcp = 0\n[[source]]\nname = 'udp'\nudp = 0");
    let ways = [
        ("tcp", "--rfc3164"),
        ("tcp", "--rfc5424"),
        ("tcp", "--octet-count"),
        ("udp", "--rfc3164"),
        ("udp", "--rfc5424"),
    ];
    for (number, (transport, dialect)) in (0..).zip(ways) {
        let port = server.source(transport)["place"].as_str().unwrap().rsplit_once(':').unwrap().1.to_owned();
        let line = squid_lines(number..number + 1);
        site.run_program(
            "logger",
            &["-n", "127.0.0.1", "-P", &port, &format!("--{transport}"), dialect, "-t", "squid", line.trim()],
        )
        .ok();
    }
    server.stop();
    assert_each_once(&site, 5);
}

#[test]
#[ignore = "needs promtool and systemd-analyze"]
fn prometheus_accepts_the_metrics_and_systemd_the_unit() {
    let site = Site::new();
    let server = Server::start(&site, "[[source]]\npath = 'a \"quoted\" \\\\ name'");
    site.write("metrics", server.get("/metrics", "").is(200).body);
    site.run_program("sh", &["-c", "promtool check metrics < metrics"]).ok();

    let unit = std::fs::read_to_string(in_repository("contrib/tollbook.service")).unwrap();
    site.write("tollbook.service", unit.replace("/usr/local/bin/tollbook", crate::support::TOLLBOOK));
    assert_eq!(site.run_program("systemd-analyze", &["verify", "./tollbook.service"]).ok().err, "");
    site.run_program("systemd-analyze", &["security", "--offline=true", "--threshold=20", "./tollbook.service"]).ok();
    site.write("tollbook.service.d/sensors.conf", std::fs::read(in_repository("contrib/sensors.conf")).unwrap());
    assert_eq!(site.run_program("systemd-analyze", &["verify", "./tollbook.service"]).ok().err, "");
}
