//! What is passed on unread, and the proxy that comes next.

use std::io::{Read, Write};

use tollbook_proxy::{CERTIFICATE_REFUSED, RunProxy, RunSettings, TUNNELLED};
use tollbook_schemas::Verdict;

use crate::support::*;

const GET: &str = "GET /page HTTP/1.1\r\nHost: site.test\r\n";

#[test]
fn a_client_that_pins_its_certificate_is_recorded_as_refusing_and_works_once_its_host_is_tunnelled() {
    for tunnelled in [false, true] {
        let hosts = Vec::from_iter(tunnelled.then(|| "localhost".parse().unwrap()));
        let lab = Lab::with(echoing_site(&[]), |settings| settings.tunnelled = hosts);
        let reply = exchange(secure(lab.access.tunnel(&lab.host()), "localhost", &lab.site.authority), GET, b"");
        let event = lab.event();
        assert_eq!(reply.starts_with("HTTP/1.1 200"), tunnelled);
        assert!(event.detail.unwrap().starts_with(if tunnelled { TUNNELLED } else { CERTIFICATE_REFUSED }));
        assert_eq!((event.method.unwrap(), event.path, event.bytes_in > Some(0)), ("CONNECT".into(), None, tunnelled));
        // The bundle verifies a tunnelled host as well as an inspected one.
        assert!(exchange(lab.connect(), GET, b"").starts_with("HTTP/1.1 200"));
    }
}

#[test]
fn another_protocol_is_tunnelled_and_scanned_whichever_side_speaks_first() {
    let (lab, line) = (Lab::new(), format!("HELLO {}\r\n", token("raw")));
    for greeting in ["", "220 ready\r\n"] {
        let (address, _) = once(move |mut stream| {
            stream.write_all(greeting.as_bytes()).unwrap();
            let line = read_until(&mut stream, "\n");
            stream.write_all(line.as_bytes()).unwrap();
        });
        let mut stream = lab.access.tunnel(&address);
        read_until(&mut stream, greeting);
        stream.write_all(line.as_bytes()).unwrap();
        assert_eq!(std::io::read_to_string(stream).unwrap(), line);
        let event = lab.event();
        assert!(event.detail.unwrap().starts_with(TUNNELLED) && event.secrets.len() == 1);
        assert_eq!((event.bytes_out, event.bytes_in), (Some(48), Some(48 + greeting.len() as i64)));
    }
}

#[test]
fn requests_go_through_the_callers_proxy_with_its_credentials() {
    let site = echoing_site(&[]);
    let port = site.port;
    let (secure_proxy, tunnelling) = once(move |mut stream| {
        let head = read_until(&mut stream, "\r\n\r\n");
        assert!(
            head.starts_with("CONNECT site.test:443 ") && head.contains("Proxy-Authorization: Basic YTpi"),
            "{head}"
        );
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        splice(stream, port);
    });
    let (plain_proxy, _) = once(move |stream| splice(stream, port));
    let lab = Lab::with(site, |settings| {
        let proxies =
            [("HTTPS_PROXY", format!("http://a:b@{secure_proxy}")), ("http_proxy", format!("c:d@{plain_proxy}"))];
        settings.variables.extend(proxies.map(|(name, url)| (name.into(), url.into())));
    });
    let reply = exchange(secure(lab.access.tunnel("site.test:443"), "site.test", &lab.access.bundle), GET, b"");
    assert!(reply.starts_with("HTTP/1.1 200"), "{reply}");
    tunnelling.join().unwrap();
    assert_eq!(lab.event().dst_ip, None);

    lab.access.get("http://site.test/plain");
    let arrived = lab.site.take_request().unwrap();
    assert!(arrived.uri() == "http://site.test/plain" && arrived.headers()["proxy-authorization"] == "Basic Yzpk");
}

#[test]
fn requests_go_through_the_callers_socks_proxy() {
    let site = echoing_site(&[]);
    let port = site.port;
    let (socks, _) = once(move |mut stream| {
        stream.read_exact(&mut [0; 3]).and_then(|()| stream.write_all(&[5, 0])).unwrap();
        read_until(&mut stream, "site.test\0\x50");
        stream.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).unwrap();
        splice(stream, port);
    });
    let lab = Lab::with(site, |it| drop(it.variables.insert("ALL_PROXY".into(), format!("socks5h://{socks}").into())));
    assert!(lab.access.get("http://site.test/").starts_with("HTTP/1.1 200"));
}

#[test]
fn what_the_next_proxy_refuses_is_recorded_as_denied_with_its_url_and_secrets() {
    let (next, _) = once(|mut stream| {
        read_until(&mut stream, "\r\n\r\n");
        stream.write_all(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n").unwrap();
    });
    let lab = Lab::with(echoing_site(&[]), |it| drop(it.variables.insert("https_proxy".into(), next.into())));
    let stream = secure(lab.access.tunnel("site.test:443"), "site.test", &lab.access.bundle);
    assert!(exchange(stream, GET, token("denied").as_bytes()).starts_with("HTTP/1.1 403"));
    let event = lab.event();
    assert_eq!((event.verdict, event.path.as_deref(), event.secrets.len()), (Some(Verdict::Denied), Some("/page"), 1));
}

#[test]
fn a_proxy_variable_that_cannot_be_followed_is_an_error_and_is_not_bypassed() {
    let mut settings = RunSettings::new(SCANNER.clone(), std::env::temp_dir());
    settings.variables = [("HTTPS_PROXY".into(), "gopher://proxy.test".into())].into();
    assert!(format!("{:#}", RunProxy::start(settings, drop).err().unwrap()).contains("cannot chain to $https_proxy"));
}
