//! OTLP over gRPC, from the real Python SDK and gRPC library.

use std::io::Read;
use std::net::{TcpListener, TcpStream};

use serde_json::{Value, json};

use super::Server;
use crate::ebpf::lab::in_lab;
use crate::support::{Ran, Running, Site, TOLLBOOK, eventually, in_repository};

fn grpc_url(site: &Site) -> String {
    let url = |line: &str| serde_json::from_str::<Value>(line).unwrap()["grpc_url"].as_str().map(str::to_owned);
    site.read("serve.log").lines().find_map(url).unwrap()
}

#[test]
#[ignore = "needs python3 with opentelemetry-exporter-otlp-proto-grpc"]
fn the_opentelemetry_sdk_delivers_over_tls_with_and_without_gzip() {
    let (site, made) = (Site::new(), rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
    site.write("cert.pem", made.cert.pem());
    site.write("key.pem", made.signing_key.serialize_pem());
    site.write("token", blake3::hash(b"sdk").to_hex().as_str());
    let server = Server::start(
        &site,
        "[http]\ngrpc_listen = 0\ntls = { certificate = 'cert.pem', key = 'key.pem' }\n\
         [[token]]\nname = 'sdk'\nfile = 'token'\nscopes = ['events', 'runs']",
    );
    for (run, compression) in [("gzip", Some("gzip")), ("plain", None)] {
        let mut python = site.command("python3");
        python.arg(in_repository("tests/serve/export.py")).arg("grpc").envs([
            ("OTEL_EXPORTER_OTLP_ENDPOINT", grpc_url(&site)),
            ("OTEL_EXPORTER_OTLP_CERTIFICATE", "cert.pem".into()),
            ("OTEL_EXPORTER_OTLP_HEADERS", format!("authorization=Bearer%20{}", site.read("token"))),
            ("OTEL_RESOURCE_ATTRIBUTES", format!("run_id={run}")),
            ("no_grpc_proxy", "127.0.0.1".into()),
        ]);
        python.envs(compression.map(|name| ("OTEL_EXPORTER_OTLP_COMPRESSION", name)));
        Ran::from(python.output().unwrap()).ok();
    }
    // Killed, so that only what was committed before its acknowledgement can be there.
    drop(server);
    assert_eq!(
        site.sql(
            "SELECT run_id, source, host, count(*), count(DISTINCT query) FROM events GROUP BY 1, 2, 3 ORDER BY 1"
        ),
        json!([["gzip", "sdk", "pypi.org", 1200, 1200], ["plain", "sdk", "pypi.org", 1200, 1200]])
    );
}

#[test]
#[ignore = "needs python3 with grpcio"]
fn each_refusal_has_its_code_and_traces_and_metrics_are_counted_and_not_stored() {
    let (site, token) = (Site::new(), blake3::hash(b"sdk").to_hex());
    site.write("token", token.as_str());
    let server = Server::start(
        &site,
        "[http]\ngrpc_listen = 0\nmax_body = '1MiB'\n[[token]]\nname = 'sdk'\nfile = 'token'\nscopes = ['events', 'read']",
    );
    let script = "import grpc, sys
channel = grpc.insecure_channel(sys.argv[1].split('//')[1], [('grpc.enable_http_proxy', 0)])
def call(service, body=b'', token=sys.argv[2], compression=None):
    export = channel.unary_unary(f'/opentelemetry.proto.collector.{service}/Export')
    try: print(repr(export(body, metadata=[('authorization', f'Bearer {token}')], compression=compression)))
    except grpc.RpcError as error: print(error.code().name, error.details()[:21])
logs = 'logs.v1.LogsService'
call('trace.v1.TraceService', b'private' * 100000)
call('metrics.v1.MetricsService')
call('trace.v1.TraceService', token='wrong')
call(logs, token='wrong')
call(logs, b'\\xff')
call(logs, bytes(2 << 20))
call(logs, bytes(2 << 20), compression=grpc.Compression.Gzip)
call(logs, bytes(1000), compression=grpc.Compression.Deflate)
call('profiles.v1.ProfilesService')
call(logs)";
    let expected = [
        "b''",
        "b''",
        "UNAUTHENTICATED the request needs `Au",
        "UNAUTHENTICATED the request needs `Au",
        "INVALID_ARGUMENT it is not an OTLP log",
        "RESOURCE_EXHAUSTED a body may have 10485",
        "RESOURCE_EXHAUSTED a body may have 10485",
        "UNIMPLEMENTED grpc-encoding may be ",
        "UNIMPLEMENTED only OTLP's logs, tra",
        "b''",
    ];
    let printed = site.run_program("python3", &["-c", script, &grpc_url(&site), &token]).ok().out;
    assert_eq!(printed.lines().collect::<Vec<_>>(), expected);
    server
        .get("/metrics", &format!("Authorization: Bearer {token}\r\n"))
        .says("discarded_requests_total{source=\"sdk\"} 2");
    server.stop();
    assert!(site.count() == 0 && !site.stores("private"));
}

#[test]
fn traces_and_metrics_over_http_are_counted_and_not_stored() {
    let site = Site::new();
    let server = Server::start(&site, "");
    server.post("/v1/traces", "Content-Type: application/json\r\n", r#"{"resourceSpans":[]}"#).is(200).says("{}");
    assert!(server.post("/v1/metrics", "Content-Type: application/x-protobuf\r\n", "").is(200).body.is_empty());
    server.post("/v1/metrics", "Content-Type: application/json\r\nOrigin: https://a.test\r\n", "{}").is(403);
    assert!(server.source("http")["discarded"] == 2 && site.count() == 0);
}

#[test]
fn a_silent_connection_is_closed() {
    let site = Site::new();
    let _server = Server::start(&site, "[http]\ngrpc_listen = 0\nidle = '1s'");
    let mut silent = TcpStream::connect(grpc_url(&site).trim_start_matches("http://")).unwrap();
    silent.set_read_timeout(Some(std::time::Duration::from_mins(1))).unwrap();
    silent.read_to_end(&mut Vec::new()).unwrap();
}

#[test]
#[ignore = "needs root"]
fn port_4317_goes_with_4318_and_is_left_to_a_program_that_has_it() {
    in_lab(|site| {
        let serve = || {
            let log = std::fs::File::create(site.path("serve.log")).unwrap();
            let running = Running(site.command(TOLLBOOK).arg("serve").stderr(log).spawn().unwrap());
            eventually("serve to be ready", || site.read("serve.log").contains("\"ready\"").then_some(()));
            running
        };
        let first = serve();
        assert_eq!(grpc_url(site), "http://127.0.0.1:4317");
        drop(first);
        let _other = TcpListener::bind("127.0.0.1:4317").unwrap();
        let _second = serve();
        assert!(site.read("serve.log").contains("OTLP over gRPC is off: cannot listen on 127.0.0.1:4317"));
        assert_eq!(super::post("127.0.0.1:4318", "/v1/events", "", b"").unwrap().status, 200);
    });
}
