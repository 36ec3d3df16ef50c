//! Clients and servers that break the rules.

use std::io::{Read, Write};

use tollbook_schemas::Verdict;

use crate::support::*;

#[test]
fn a_request_that_is_malformed_or_has_an_endless_head_is_refused_and_recorded() {
    let lab = Lab::new();
    let endless = format!("X-Long: {}\r\n", "a".repeat(1 << 20));
    for headers in ["Content-Length: 1\r\n", "Bad Name: 1\r\n", &endless, &"A: 1\r\n".repeat(1000)] {
        let (reply, event) = lab.send("POST /", headers, b"four");
        assert!(!reply.starts_with("HTTP/1.1 200") && lab.site.take_request().is_none());
        assert!(event.detail.unwrap().starts_with("an unreadable request") && event.verdict == Some(Verdict::Error));
    }
    assert_eq!(lab.send("GET /", "", b"").1.status, Some(200));
}

#[test]
fn a_server_that_sends_nonsense_an_endless_head_or_half_a_body_costs_one_request() {
    let lab = Lab::new();
    let endless = format!("HTTP/1.1 200 OK\r\nX-Long: {}", "a".repeat(1 << 20));
    for (sent, detail) in [
        ("nonsense\r\n\r\n".to_owned(), "no reply"),
        (endless, "no reply"),
        ("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n".into(), "the reply broke off"),
    ] {
        let (address, _) = once(move |mut stream| {
            read_until(&mut stream, "\r\n\r\n");
            drop(stream.write_all(sent.as_bytes()));
        });
        let reply = lab.access.get(&format!("http://{address}/"));
        // A body that was cut must not reach the client as a whole one.
        assert!(reply.starts_with("HTTP/1.1 502") || !reply.ends_with("0\r\n\r\n"), "{reply}");
        let event = lab.event();
        assert!(event.detail.unwrap().starts_with(detail) && event.verdict == Some(Verdict::Allowed));
    }
}

#[test]
fn a_client_that_does_not_read_holds_up_its_server_and_fills_no_buffer() {
    let lab = Lab::new();
    let mut stream = lab.connect();
    write!(stream, "GET /bytes/100000000000 HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
    stream.read_exact(&mut [0; 100]).unwrap();
    // It is emitted while still open, with all that the sockets have taken.
    let event = lab.event();
    assert!(event.status == Some(200) && event.bytes_in < Some(32 << 20), "{event:?}");
}

#[test]
fn a_client_that_leaves_before_the_reply_is_recorded_with_what_it_sent() {
    let lab = Lab::new();
    let (arrived, has_arrived) = std::sync::mpsc::channel();
    let (address, _) = once(move |mut stream| {
        arrived.send(read_until(&mut stream, "END")).unwrap();
        drop(stream.read(&mut [0]));
    });
    let mut stream = lab.access.tunnel(&address);
    write!(stream, "POST / HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: 999\r\n\r\n{} END", token("cut")).unwrap();
    has_arrived.recv().unwrap();
    drop(stream);
    let event = lab.event();
    assert_eq!((event.status, event.verdict, event.secrets.len()), (None, Some(Verdict::Allowed), 1));
}

#[test]
fn noise_in_a_tunnel_or_in_a_websocket_never_stops_the_proxy() {
    let lab = Lab::new();
    for seed in 0..20 {
        let junk = noise(&seed.to_string(), 3000);
        let mut stream = lab.access.tunnel(&lab.host());
        drop(stream.write_all(&[&[22, 3, 1, 0, 200, 1], &junk[..]].concat()));
        drop(stream);
        assert_eq!(lab.event().method.unwrap(), "CONNECT");

        let mut stream = lab.connect();
        write!(stream, "GET /socket HTTP/1.1\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n").unwrap();
        read_until(&mut stream, "\r\n\r\n");
        stream.write_all(&junk).and_then(|()| stream.read_exact(&mut junk.clone())).unwrap();
        drop(stream);
        assert_eq!(lab.event().status, Some(101));
    }
}
