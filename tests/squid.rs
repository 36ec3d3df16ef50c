//! A real Squid on loopback, in front of an origin of the test's own.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;

use data_encoding::BASE64;
use serde_json::json;
use tollbook_schemas::RECOMMENDED_SQUID_LOGFORMAT;

use crate::support::{Running, Site, eventually, token};

/// Names that Squid resolves to loopback. It has no other way to resolve any.
const HOSTS: &str = "127.0.0.1 origin.test blocked.test mirror.test new.test\n\
                     127.0.0.1 a.origin.test up.origin.test b.a.origin.test api-1.mirror.test a.api-1.mirror.test\n";

pub(crate) struct Squid {
    pub port: u16,
    pub origin_port: u16,
    _process: Running,
}

impl Squid {
    /// `rules` are its `acl` and `http_access` lines. It logs to `squid/access.log` and `squid/plain.log`.
    pub(crate) fn start(site: &Site, rules: &str, origin_port: Option<u16>) -> Self {
        let (folder, port) = (site.path("squid"), listen().local_addr().unwrap().port());
        site.write("squid/hosts", HOSTS);
        let place = folder.display();
        let configuration = format!(
            "http_port 127.0.0.1:{port}\nhosts_file {place}/hosts\ndns_nameservers 127.0.0.1\npid_filename {place}/pid\ncache_log {place}/cache.log\n\
             pinger_enable off\ncache deny all\nvisible_hostname test\nlogformat tollbook {RECOMMENDED_SQUID_LOGFORMAT}\n\
             access_log stdio:{place}/access.log tollbook\naccess_log stdio:{place}/plain.log\n{rules}\n"
        );
        site.write("squid/squid.conf", configuration);
        let _a_killed_one_leaves_it = std::fs::remove_file(folder.join("pid"));
        // Started as root, Squid becomes another user.
        for (path, mode) in [(site.path(""), 0o755), (folder.clone(), 0o777)] {
            std::fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
        }
        let listening =
            || std::fs::read_to_string(folder.join("cache.log")).unwrap_or_default().matches("Accepting HTTP").count();
        let before = listening();
        let mut command = site.command("squid");
        let process = Running(
            command
                .args(["-N", "-n", &format!("test{port}"), "-f"])
                .arg(folder.join("squid.conf"))
                .spawn()
                .expect("squid"),
        );
        eventually("Squid to listen", || (listening() > before).then_some(()));
        Self { port, origin_port: origin_port.unwrap_or_else(start_origin), _process: process }
    }

    pub(crate) fn rotate(&self, site: &Site) {
        let (name, configuration) = (format!("test{}", self.port), site.path("squid/squid.conf"));
        site.run_program("squid", &["-n", &name, "-f", configuration.to_str().unwrap(), "-k", "rotate"]).ok();
    }

    /// Gives the status, and how many bytes were sent.
    pub(crate) fn request(&self, method: &str, host: &str, target: &str, body_len: usize) -> (u16, usize) {
        let message = message(method, &format!("http://{host}:{}{target}", self.origin_port), body_len);
        (exchange(&mut TcpStream::connect(("127.0.0.1", self.port)).unwrap(), &message), message.len())
    }

    pub(crate) fn tunnel(&self, host: &str, body_len: usize) -> (u16, usize) {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        let (opening, inside) =
            (format!("CONNECT {host}:{} HTTP/1.1\r\n\r\n", self.origin_port), message("POST", "/", body_len));
        stream.write_all(opening.as_bytes()).unwrap();
        match read_head(&mut BufReader::new(&stream))[0].split(' ').nth(1).unwrap().parse().unwrap() {
            200 => (exchange(&mut stream, &inside), opening.len() + inside.len()),
            refused => (refused, opening.len()),
        }
    }

    /// A transaction is logged only once it has closed.
    pub(crate) fn wait_for_lines(site: &Site, count: usize) {
        let has_all = |name| site.read(name).matches('\n').count() >= count;
        eventually("Squid's log", || (has_all("squid/access.log") && has_all("squid/plain.log")).then_some(()));
    }
}

fn listen() -> TcpListener {
    TcpListener::bind("127.0.0.1:0").unwrap()
}

pub(crate) fn start_origin() -> u16 {
    let listener = listen();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let mut reader = BufReader::new(&stream);
            let head = read_head(&mut reader);
            let length = head.iter().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok()).unwrap_or(0);
            std::io::copy(&mut reader.take(length), &mut std::io::sink()).unwrap();
            let _client_may_be_gone =
                (&stream).write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n\r\nok");
        }
    });
    port
}

fn message(method: &str, target: &str, body_len: usize) -> Vec<u8> {
    let head = format!(
        "{method} {target} HTTP/1.1\r\nHost: ignored.test\r\nUser-Agent: a \"test\"\r\nContent-Length: {body_len}\r\nConnection: close\r\n\r\n"
    );
    [head.into_bytes(), vec![b'x'; body_len]].concat()
}

fn exchange(stream: &mut TcpStream, message: &[u8]) -> u16 {
    stream.write_all(message).unwrap();
    let mut reply = Vec::new();
    stream.read_to_end(&mut reply).unwrap();
    String::from_utf8_lossy(&reply).split(' ').nth(1).unwrap().parse().unwrap()
}

fn read_head(reader: &mut impl BufRead) -> Vec<String> {
    reader.lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect()
}

#[test]
#[ignore = "needs squid"]
fn a_real_squids_log_matches_what_was_sent_and_the_token_in_it_is_found_and_never_stored() {
    let (site, token) = (Site::new(), token(1));
    let encoded = BASE64.encode(token.as_bytes());
    let squid = Squid::start(&site, "acl ok dstdomain origin.test\nhttp_access allow ok\nhttp_access deny all", None);
    let sent = [
        squid.request("GET", "origin.test", "/simple/six/?format=json", 0),
        squid.request("GET", "blocked.test", "/x", 0),
        squid.tunnel("origin.test", 5000),
        squid.request("POST", "origin.test", "/upload", 1 << 20),
        squid.request("GET", "origin.test", &format!("/p?v={encoded}"), 0),
    ];
    Squid::wait_for_lines(&site, sent.len());
    assert!(site.read("squid/access.log").contains(&encoded));
    site.run(&["ingest", "squid/access.log"]).ok().says("squid (recommended), 5 events, 1 secret masked");

    let rows = site.sql(
        "SELECT method, host, path, left(query, 22), verdict, status, bytes_out FROM events ORDER BY bytes_out, path",
    );
    let mut expected = [
        json!(["GET", "origin.test", "/simple/six/", "format=json", "allowed", 200, sent[0].1]),
        json!(["GET", "blocked.test", "/x", "", "denied", 403, sent[1].1]),
        json!(["CONNECT", "origin.test", null, null, "allowed", 200, sent[2].1]),
        json!(["POST", "origin.test", "/upload", "", "allowed", 200, sent[3].1]),
        json!(["GET", "origin.test", "/p", "v=[masked:github_token", "allowed", 200, sent[4].1]),
    ];
    expected.sort_by_key(|row| row[6].as_u64());
    assert_eq!(rows, json!(expected));
    assert_eq!(
        site.sql("SELECT DISTINCT src_ip, dst_port, user_agent FROM events WHERE path IS NOT NULL"),
        json!([["127.0.0.1", squid.origin_port, "a \"test\""]])
    );

    site.run(&["snapshot"]).ok();
    let finding = site.findings("query_exfiltration").remove(0);
    assert_eq!(
        [&finding["severity"], &finding["host"], &finding["details"]["decoding"]],
        ["high", "origin.test", "base64"]
    );
    site.run(&["report", "-o", "data/report.html"]).ok();
    assert!(site.stores("format=json") && !site.stores(&token[4..20]) && !site.stores(&encoded[8..28]));

    let plain = Site::new();
    plain.run(&["ingest", site.path("squid/plain.log").to_str().unwrap()]).ok().says("squid (native), 5 events");
    assert_eq!(plain.sql("SELECT count(query), count(bytes_out) FROM events"), json!([[2, 0]]));
}

#[test]
#[ignore = "needs squid"]
fn a_real_squids_logs_in_other_layouts_agree_with_its_recommended_one() {
    let layouts = [
        "%tg %>a %Ss/%03>Hs %rm %ru",
        "%{%c}tg %>a %Ss %>Hs %rm %ru",
        "%{%x %r %Z}tg|%>a|%Ss|%>Hs|%rm|%ru",
        "[%tl] %>a:%>p [%ru] %{User-Agent}>h %rm %>Hs %Ss",
        "time=%{%s}tg src=%>a url=\"%ru\" action=%Ss status=%03Hs method=%rm",
        r#"{"time":"%{%FT%T%z}tl","client":"%>a","status":%>Hs,"method":"%rm","url":"%ru","ua":"%{User-Agent}>h","result":"%Ss"}"#,
    ];
    let site = Site::new();
    let log_in = |(at, layout)| {
        format!(
            "logformat own{at} {layout}\naccess_log stdio:{} own{at}\n",
            site.path(&format!("squid/{at}.log")).display()
        )
    };
    let logs: String = layouts.iter().enumerate().map(log_in).collect();
    let squid =
        Squid::start(&site, &(logs + "acl ok dstdomain origin.test\nhttp_access allow ok\nhttp_access deny all"), None);
    squid.request("GET", "origin.test", "/x", 0);
    squid.tunnel("blocked.test", 0);
    Squid::wait_for_lines(&site, 2);

    site.run(&["ingest", "squid/access.log", "--no-snapshot"]).ok().says("2 events");
    for (at, layout) in layouts.into_iter().enumerate() {
        let file = format!("squid/{at}.log");
        site.run(&["ingest", &file, "--logformat", layout, "--node", &file, "--no-snapshot"]).ok().says("2 events");
    }
    let agreeing = "SELECT host, verdict, count(*) FROM events
        GROUP BY date_trunc('second', end_time), src_ip, method, host, dst_port, path, status, verdict ORDER BY host";
    let all = layouts.len() + 1;
    assert_eq!(site.sql(agreeing), json!([["blocked.test", "denied", all], ["origin.test", "allowed", all]]));
}
