//! What is passed on and recorded of a request.

use std::io::Write;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{Request, Version};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tollbook_schemas::{Kind, Verdict};

use crate::support::*;

#[test]
fn an_https_request_arrives_unchanged_and_is_recorded_without_its_headers_and_body() {
    let (lab, [key, leaked]) = (Lab::new(), ["key", "leaked"].map(token));
    let conversation = "0b9f6c1e-5a42-4c0e-9d7b-3f1a2b4c5d6e";
    let headers = format!("X-Api-Key: {key}\r\nUser-Agent: test/1\r\nX-Claude-Code-Session-Id: {conversation}\r\n");
    let (stream, body) = (lab.connect(), format!("a private note with {leaked}"));
    let client_port = stream.sock.local_addr().unwrap().port();
    let head = format!("PUT /a/../b%2f?q=1+2 HTTP/1.1\r\nHost: {}\r\n{headers}", lab.host());
    let reply = exchange(stream, &head, body.as_bytes());
    assert!(reply.starts_with("HTTP/1.1 200") && reply.ends_with(&body), "{reply}");

    let arrived = lab.site.take_request().unwrap();
    let names: Vec<_> = arrived.headers().keys().map(|name| name.as_str()).collect();
    assert_eq!(names, ["host", "x-api-key", "user-agent", "x-claude-code-session-id", "content-length"]);
    assert_eq!(arrived.uri(), "/a/../b%2f?q=1+2");

    let mut event = lab.event();
    assert_eq!(secrets(&event), [format!("header {}", fingerprint(&key)), format!("body {}", fingerprint(&leaked))]);
    assert!(event.end_time >= Some(event.time) && event.bytes_in > Some(body.len() as i64));
    (event.secrets, event.end_time, event.bytes_in, event.time) = Default::default();
    let sent = head.len() + "Content-Length: 60\r\nConnection: close\r\n\r\n".len() + body.len();
    let expected = serde_json::json!({
        "time": "1970-01-01T00:00:00Z", "kind": "http", "layer": "proxy", "src_ip": "127.0.0.1", "src_port": client_port,
        "host": "localhost", "dst_ip": "127.0.0.1", "dst_port": lab.site.port, "protocol": "https", "method": "PUT",
        "path": "/a/../b%2f", "query": "q=1+2", "user_agent": "test/1", "status": 200, "verdict": "allowed",
        "bytes_out": sent, "conversation_id": conversation, "auth_fingerprint": fingerprint(&key), "from_reply": "",
    });
    assert_eq!(serde_json::to_value(event).unwrap(), expected);
}

#[test]
fn plain_http_is_recorded_with_a_whole_url_or_in_a_tunnel_and_the_password_goes_no_further() {
    let lab = Lab::new();
    assert!(lab.access.get(&format!("http://{}/whole?a=1", lab.host())).starts_with("HTTP/1.1 200"));
    let arrived = lab.site.take_request().unwrap();
    assert!(arrived.uri() == "/whole?a=1" && !arrived.headers().contains_key("proxy-authorization"));
    assert_eq!(lab.event().query.unwrap(), "a=1");
    let head = "GET /inside HTTP/1.1\r\nHost: localhost\r\n";
    assert!(exchange(lab.access.tunnel(&lab.host()), head, b"").starts_with("HTTP/1.1 200"));
    let event = lab.event();
    assert_eq!([event.protocol.unwrap(), event.path.unwrap()], ["http", "/inside"]);
}

#[test]
fn only_the_run_can_use_its_proxy_and_printing_its_password_is_no_leak() {
    let (lab, other) = (Lab::new(), Lab::new());
    let stranger = Access { address: lab.access.address, ..other.access.clone() };
    let url = format!("http://{}/", lab.host());
    assert!(stranger.get(&url).starts_with("HTTP/1.1 407"));
    assert!(
        exchange(stranger.dial(), &format!("CONNECT {} HTTP/1.1\r\n", lab.host()), b"").starts_with("HTTP/1.1 407")
    );
    assert!(lab.site.take_request().is_none());

    let printed = |it: &Access| format!("https_proxy=http://{}@{}", it.credentials, it.address);
    assert_eq!(lab.send("POST /", "", printed(&lab.access).as_bytes()).1.secrets, []);
    assert_eq!(lab.send("POST /", "", printed(&other.access).as_bytes()).1.secrets[0].kind, "url_password");
}

#[test]
fn concurrent_http2_requests_reach_a_server_of_either_version() {
    for (protocols, version) in [(["h2"], Version::HTTP_2), (["http/1.1"], Version::HTTP_11)] {
        let lab = Lab::with(echoing_site(&protocols), |_| ());
        let (tunnel, mut config) = (lab.access.tunnel(&lab.host()), client_config(&lab.access.bundle));
        tunnel.set_nonblocking(true).unwrap();
        config.alpn_protocols = vec![b"h2".into()];
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let (tls, tunnel) = (tokio_rustls::TlsConnector::from(Arc::new(config)), tunnel.try_into().unwrap());
            let stream = tls.connect::<tokio::net::TcpStream>("localhost".try_into().unwrap(), tunnel).await.unwrap();
            let handshake = hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(stream));
            let (mut sender, connection) = handshake.await.unwrap();
            tokio::spawn(connection);
            let replies = (0..30).map(|number| {
                let request =
                    Request::post(format!("https://{}/", lab.host())).header("cookie", "a=1").header("cookie", "b=2");
                sender.send_request(request.body(Full::<Bytes>::from(token(&number.to_string()))).unwrap())
            });
            for (number, reply) in futures::future::try_join_all(replies).await.unwrap().into_iter().enumerate() {
                assert_eq!(reply.collect().await.unwrap().to_bytes(), token(&number.to_string()));
            }
        });
        let arrived = lab.site.take_request().unwrap();
        assert_eq!(arrived.version(), version);
        assert_eq!(arrived.headers()["cookie"], if version == Version::HTTP_2 { "a=1" } else { "a=1; b=2" });
        let found: std::collections::BTreeSet<_> = (0..30).flat_map(|_| secrets(&lab.event())).collect();
        assert_eq!(found.len(), 30);
    }
}

#[test]
fn a_reply_that_never_ends_is_passed_on_at_once_and_recorded_when_the_proxy_finishes() {
    let lab = Lab::new();
    let mut stream = lab.connect();
    write!(stream, "GET /endless HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
    read_until(&mut stream, "data: first");
    lab.proxy.finish();
    let events: Vec<_> = lab.events.iter().map(|event| (event.kind, event.status)).collect();
    assert_eq!(events[0], (Kind::Http, Some(200)));
    assert!(!lab.access.bundle.exists());
}

#[test]
fn a_server_whose_certificate_is_not_trusted_gets_nothing_and_the_attempt_is_scanned() {
    let lab = Lab::with(echoing_site(&[]), |settings| settings.variables.clear());
    let (reply, event) = lab.send("POST /up?a=1", "", token("a").as_bytes());
    assert!(reply.starts_with("HTTP/1.1 502") && reply.contains("certificate"), "{reply}");
    assert!(lab.site.take_request().is_none());
    assert_eq!((event.verdict, event.status, event.secrets.len()), (Some(Verdict::Error), None, 1));
}

#[test]
fn a_client_whose_server_is_not_there_gets_no_reply() {
    let lab = Lab::new();
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let proxy = lab.proxy.environment().into_iter().find(|(name, _)| name == "http_proxy").unwrap().1;
    let pair = proxy.to_str().unwrap().split(['/', '@']).nth(2).unwrap();
    let authorization = format!("Proxy-Authorization: Basic {}", data_encoding::BASE64.encode(pair.as_bytes()));
    let mut stream = std::net::TcpStream::connect(lab.proxy.address()).unwrap();
    write!(stream, "GET http://{closed}/ HTTP/1.1\r\nHost: {closed}\r\n{authorization}\r\n\r\n").unwrap();
    assert_eq!(std::io::read_to_string(stream).unwrap(), "");
    assert_eq!(lab.event().verdict, Some(Verdict::Error));
}

#[test]
fn a_request_that_names_another_host_than_it_connects_to_says_so() {
    let lab = Lab::new();
    let stream = secure(lab.access.tunnel(&lab.host()), "site.test", &lab.access.bundle);
    assert!(exchange(stream, "GET / HTTP/1.1\r\nHost: hidden.test:8\r\n", b"").starts_with("HTTP/1.1 200"));
    let event = lab.event();
    assert!(event.detail.unwrap().starts_with("fronted"));
    assert_eq!(event.host.unwrap(), "localhost");
    assert_eq!(event.extra.unwrap(), r#"{"server_name":"site.test","host_header":"hidden.test"}"#);
}

#[test]
fn a_value_is_from_a_reply_unless_the_run_sent_it_first_or_a_model_wrote_it() {
    let site = crate::site::Site::start(&[], |request| {
        let of = request.uri().path().replace('/', "-");
        let page = format!(r#"{{"next":"cursor{of}","echo":"{}"}}"#, String::from_utf8_lossy(request.body()));
        let reply =
            hyper::Response::builder().header("content-type", "application/json").header("content-encoding", "gzip");
        reply.header("link", "</list/from-a-header>; rel=next").body(gzip(page.as_bytes()).into()).unwrap()
    });
    let lab = Lab::with(site, |_| ());
    lab.send("POST /list", "", b"my-own-data");
    lab.send("POST /v1/messages", "", b"");
    let (_, event) = lab.send("GET /list/from-a-header?a=cursor-list&b=my-own-data&c=cursor-v1-messages", "", b"");
    assert_eq!(event.from_reply.unwrap(), "path:2,query:a");
}
