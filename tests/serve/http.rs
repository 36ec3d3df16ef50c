//! Events, runs and OTLP over HTTP, and the guards on them.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use data_encoding::BASE64;
use serde_json::json;
use tollbook_ledger::{Class, DataDir, Ledger};

use super::{Server, exchange, message};
use crate::support::{Site, at, eventually, gzip, lines, request, run_start, squid_lines, token, with};

fn bearer(site: &Site, name: &str) -> String {
    format!("Authorization: Bearer {}\r\n", site.read(name).trim())
}

fn tokens(site: &Site, scopes: &[(&str, &str)]) -> String {
    let table = |(name, scopes): &(&str, &str)| {
        site.write(name, format!("{}\r\n", blake3::hash(name.as_bytes())));
        format!("[[token]]\nname = '{name}'\nfile = '{name}'\nscopes = [{scopes}]\n")
    };
    scopes.iter().map(table).collect()
}

#[test]
fn a_reply_names_records_that_are_sealed_and_a_key_seals_them_once_even_across_a_kill() {
    let (site, secret) = (Site::new(), token(1));
    let body = lines([request(0, "r", &format!("https://a.test/?k={secret}")), json!({"kind": "http"})]);
    let (server, key) = (Server::start(&site, ""), "Idempotency-Key: one\r\n");
    let reply = server.post("/v1/events", key, &body).is(200).json();
    drop(server);
    assert_eq!([&reply["events"], &reply["unparsed"], &reply["masked"], &reply["errors"][0]["line"]], [1, 1, 1, 2]);
    assert_eq!(site.sql("SELECT min(seq), max(seq) FROM events"), json!([[reply["first_seq"], reply["last_seq"]]]));
    site.write("acknowledged", reply["checkpoint"].as_str().unwrap());
    site.verify("acknowledged").ok();

    let server = Server::start(&site, "");
    let again = server.post("/v1/events", &format!("{key}Content-Encoding: gzip\r\n"), gzip(&body)).is(200).json();
    assert_eq!([&again["first_seq"], &again["duplicate"]], [&reply["first_seq"], &json!(true)]);
    server.post("/v1/events", key, squid_lines(0..1)).is(422).says("another request");
    server.post("/v1/events?source=edge&node=n1", "", squid_lines(0..3)).is(200);
    assert_eq!(
        site.sql("SELECT source, node, count(*) FROM events GROUP BY 1, 2 ORDER BY 1"),
        json!([["edge", "n1", 3], ["native", null, 2]])
    );
    assert!(!site.stores(&secret) && !site.read("serve.log").contains(&secret));
}

#[test]
fn small_requests_that_arrive_together_share_blocks_and_each_reply_names_its_own_event() {
    const REQUESTS: usize = 30;
    let site = Site::new();
    let server = Server::start(&site, "");
    // Each is sent twice. Half are recognised by their key, and half by their bytes.
    let send = |number: usize| {
        let key = if number.is_multiple_of(2) { format!("Idempotency-Key: {number}\r\n") } else { String::new() };
        let body = lines([request(number as i64, "r", &format!("https://a.test/{number}"))]);
        let mut stream = server.connect();
        stream.write_all(&message("POST", "/v1/events", &key, body.as_bytes())).unwrap();
        stream
    };
    server.signal("STOP");
    let streams: Vec<_> = (0..REQUESTS).flat_map(|number| [send(number), send(number)]).collect();
    server.signal("CONT");
    let replies: Vec<_> = streams.into_iter().map(|stream| exchange(stream, b"").unwrap().is(200).json()).collect();
    server.stop();

    let mut named = Vec::new();
    for (number, pair) in replies.chunks(2).enumerate() {
        assert_eq!([&pair[1]["first_seq"], &pair[0]["last_seq"], &pair[1]["last_seq"]], [&pair[0]["first_seq"]; 3]);
        assert_eq!(pair.iter().filter(|reply| reply["duplicate"] == true).count(), 1);
        named.push(json!([pair[0]["first_seq"], format!("/{number}")]));
    }
    assert_eq!(site.sql("SELECT seq, path FROM events ORDER BY time"), json!(named));
    let ledger = Ledger::open(&DataDir::new(site.path("data"))).unwrap();
    assert!(ledger.blocks_of(Class::Events).count() < REQUESTS);
    site.run(&["verify", "--deep"]).exits(3);
}

#[test]
fn otlp_in_json_is_taken_gzipped_and_its_receipt_is_in_the_headers() {
    let site = Site::new();
    let server = Server::start(&site, "");
    let record =
        json!({"timeUnixNano": 1_770_000_010_000_000_001u64, "body": {"stringValue": squid_lines(0..1).trim()}});
    let export = json!({"resourceLogs": [{"scopeLogs": [{"logRecords": [record]}]}]}).to_string();
    let reply =
        server.post("/v1/logs", "Content-Type: application/json\r\nContent-Encoding: gzip\r\n", gzip(export)).is(200);
    assert_eq!(
        site.sql("SELECT concat(seq, '-', seq), host FROM events"),
        json!([[reply.header("tollbook-seq"), "a.test"]])
    );
    site.write("acknowledged", BASE64.decode(reply.header("tollbook-checkpoint").unwrap().as_bytes()).unwrap());
    site.verify("acknowledged").ok();
    assert_eq!(reply.json(), json!({}));
    server
        .post("/v1/logs", "Content-Type: application/x-protobuf\r\n", [0x0a, 0x7f])
        .is(400)
        .says("not an OTLP logs request");
    server.post("/v1/logs", "Content-Type: text/plain\r\n", "x").is(415);
}

#[test]
fn a_token_can_do_only_what_its_scopes_say() {
    let site = Site::new();
    let server =
        Server::start(&site, &tokens(&site, &[("sender", "'events'"), ("boss", "'runs'"), ("watcher", "'read'")]));
    let [sender, boss, watcher] = ["sender", "boss", "watcher"].map(|name| bearer(&site, name));
    let event = lines([with(request(5, "claimed", "https://a.test/"), json!({"src_ip": "10.0.0.7"}))]);
    for (headers, status) in
        [("", 401), ("Authorization: Bearer 0123456789abcdef\r\n", 401), (&boss, 403), (&watcher, 403)]
    {
        server.post("/v1/events", headers, &event).is(status);
    }
    for target in ["/metrics", "/v1/status", "/v1/checkpoint"] {
        assert_eq!(["", &sender, &watcher].map(|headers| server.get(target, headers).status), [401, 403, 200]);
    }
    server.get("/healthz", "").is(200);
    server.post("/v1/runs/r1/start", &sender, "").is(403);
    server.post("/v1/events?run=r1", &sender, &event).is(403);
    server.post("/v1/events", &sender, format!("{event}{}", lines([run_start(0, "r1", json!({}))]))).is(403);
    assert_eq!(site.count(), 0);

    server.post("/v1/events", &sender, &event).is(200);
    server.post("/v1/runs/r1/start", &boss, r#"{"bind": {"address": "10.0.0.7"}}"#).is(400).says("address");
    let start = json!({"time": at(0), "task": "t", "bind": {"ip": "10.0.0.7"}});
    server.post("/v1/runs/r1/start", &boss, format!("{start:#}")).is(200);
    server.post("/v1/runs/r1/phase", &boss, json!({"time": at(1), "phase": "execution"}).to_string()).is(200);
    server.post("/v1/runs/r1/end", &boss, "").is(200);
    assert_eq!(
        site.sql("SELECT source, run_id, claimed_run_id, phase FROM events"),
        json!([["sender", "r1", "claimed", "execution"]])
    );
    assert_eq!(site.sql("SELECT run_id, task, ended IS NOT NULL FROM runs"), json!([["r1", "t", true]]));
}

#[test]
fn with_no_token_a_web_page_gets_nothing_and_nobody_declares_runs() {
    let site = Site::new();
    let server = Server::start(&site, "");
    server.post("/v1/events", "Origin: https://page.test\r\n", squid_lines(0..1)).is(403);
    server.get("/v1/status", "Host: rebound.test\r\n").is(403);
    server.post("/v1/runs/r1/start", "", "").is(403).says("trusted = true");
    server.stop();
    Server::start(&site, "[http]\ntrusted = true").post("/v1/runs/r1/start", "", "").is(200);
}

#[test]
fn whatever_goes_past_a_limit_is_refused_and_stores_nothing() {
    let site = Site::new();
    let server = Server::start(&site, "[http]\nmax_body = '1MiB'\nmax_connections = 8\nidle = '2s'");
    server.post("/v1/events", "", squid_lines(0..20_000)).is(413);
    server.post("/v1/events", "Content-Encoding: gzip\r\n", gzip(vec![b' '; 8 << 20])).is(413);
    server.post("/v1/events", "", "x\n".repeat(300_000)).is(413).says("250000 lines");
    server.post("/v1/events", "", &gzip(squid_lines(0..99))[..200]).is(400).says("cannot decode");
    server.post("/v1/events", "Content-Encoding: br\r\n", "x").is(415);
    server.post("/v1/events", "", "hello\n").is(400).says("no known format");
    server.post("/v1/events?format=sqid", "", "x").is(400).says("no input format");
    server.post("/v1/events?formt=squid", "", "x").is(400);
    server.post("/v1/event", "", "x").is(404).says("/v1/events");
    let whole = message("POST", "/v1/events", "", squid_lines(0..2).as_bytes());
    exchange(server.connect(), &whole[..whole.len() - 5]).unwrap().is(408);
    assert_eq!(server.connect().read(&mut [0]).unwrap(), 0, "a silent connection is closed");
    assert_eq!(site.count(), 0);
    drop(server);

    // Requests that wait for the ledger are not slow, and keep their places.
    let server = Server::start(&site, "[http]\nmax_connections = 2");
    let mut lease = UnixStream::connect(site.path("data/serve.sock")).unwrap();
    lease.write_all(b"\"lease\"\n").and_then(|()| lease.read_exact(&mut [0])).unwrap();
    let refusal = eventually("a refusal", || {
        let _waiting = [server.connect(), server.connect()].map(|mut stream| stream.write_all(&whole).map(|()| stream));
        Some(server.get("/v1/checkpoint", "")).filter(|reply| reply.status != 200)
    });
    assert_eq!(refusal.is(503).header("retry-after"), Some("1"));
    drop(lease);
    eventually("a place", || (exchange(server.connect(), &whole).unwrap().status == 200).then_some(()));
}

#[test]
fn over_tls_it_speaks_nothing_else() {
    let site = Site::new();
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    site.write("cert.pem", made.cert.pem());
    site.write("key.pem", made.signing_key.serialize_pem());
    let tls = "[http]\ntls = { certificate = 'cert.pem', key = 'key.pem' }\n";
    let server = Server::start(&site, &format!("{tls}{}", tokens(&site, &[("sender", "'events'")])));
    let sent = message("POST", "/v1/events", &bearer(&site, "sender"), squid_lines(0..2).as_bytes());
    assert!(exchange(server.connect(), &sent).is_err());

    let mut roots = rustls::RootCertStore::empty();
    roots.add(made.cert.der().clone()).unwrap();
    #[expect(deprecated, reason = "it is the provider that the server has")]
    let client = rustls::ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let client =
        client.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots).with_no_client_auth();
    let connection = rustls::ClientConnection::new(Arc::new(client), "localhost".try_into().unwrap()).unwrap();
    exchange(rustls::StreamOwned::new(connection, server.connect()), &sent).unwrap().is(200);
    assert_eq!(site.count(), 2);
}
