//! Who gets in, from where, and what they may do.

use std::io::Write;
use std::net::TcpStream;
use std::time::Duration;

use serde_json::json;

use super::{Console, bearer, encoded, with_a_leak};
use crate::serve::{Server, exchange, message};
use crate::support::{Site, eventually};

const STATUS: &str = "SELECT status, triaged_by FROM findings";

/// Each token is named as its scope.
fn tokens(site: &Site) -> String {
    let table = |name: &str| {
        site.write(name, blake3::hash(name.as_bytes()).to_hex().as_str());
        format!("[[token]]\nname = 'the-{name}'\nfile = '{name}'\nscopes = ['{name}']\n")
    };
    ["reader", "analyst", "events"].map(table).concat()
}

/// Gives the setting for a new certificate, and a way to connect that trusts it.
fn certified(
    site: &Site,
) -> (&'static str, impl Fn(TcpStream) -> rustls::StreamOwned<rustls::ClientConnection, TcpStream>) {
    let made = rcgen::generate_simple_self_signed(["console.test".to_owned()]).unwrap();
    site.write("cert.pem", made.cert.pem());
    site.write("key.pem", made.signing_key.serialize_pem());
    let mut roots = rustls::RootCertStore::empty();
    roots.add(made.cert.der().clone()).unwrap();
    #[expect(deprecated, reason = "it is the provider that the server has")]
    let client = rustls::ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let client = client.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
    let client = std::sync::Arc::new(client.with_no_client_auth());
    let connect = move |stream| {
        let connection = rustls::ClientConnection::new(client.clone(), "console.test".try_into().unwrap());
        rustls::StreamOwned::new(connection.unwrap(), stream)
    };
    ("tls = { certificate = 'cert.pem', key = 'key.pem' }", connect)
}

/// Gives the cookie's header, and the key for forms.
fn sign_in(console: &Console) -> (String, String) {
    let reply = console.send("POST", "/sign-in", "", console.link.split_once('#').unwrap().1).is(200);
    let (cookie, attributes) = reply.header("set-cookie").unwrap().split_once(';').unwrap();
    assert!(attributes.contains("HttpOnly") && attributes.contains("SameSite=Lax"));
    let key = reply.text().split("data-form-key=\"").nth(1).unwrap().split('"').next().unwrap().to_owned();
    (format!("Cookie: other=1; {cookie}\r\n"), key)
}

#[test]
fn nothing_is_shown_without_a_token_and_a_cookie_alone_records_nothing() {
    let (site, id) = with_a_leak();
    let console = Console::start(&site, &["--triage"]);
    for target in
        ["/", "/findings", "/run?id=leaky", "/sql.csv?q=SELECT+1", "/evidence?run=leaky", "/health", "/assets"]
    {
        let reply = console.send("GET", target, "", "").is(303);
        assert_eq!(reply.header("location").unwrap(), format!("/sign-in?next={}", encoded(target)));
        assert!(reply.header("content-security-policy").unwrap().starts_with("default-src 'none'; script-src 'self';"));
        console.send("GET", target, &bearer("0123456789abcdef"), "").is(401);
    }
    assert!(console.send("POST", "/sign-in", "", "token=0123456789abcdef").is(401).header("set-cookie").is_none());

    let ((cookie, key), close) = (sign_in(&console), format!("id={id}&status=closed"));
    let token = console.link.split_once("token=").unwrap().1;
    assert!(!cookie.contains(token) && cookie.contains(console.address.split_once(':').unwrap().1));
    assert!(!console.send("GET", &format!("/findings/{id}"), &cookie, "").is(200).text().contains(&key));
    console.send("POST", "/triage", "", &format!("{close}&key={key}")).is(401);
    console.send("POST", "/triage", &cookie, &close).is(403);
    console.send("POST", "/triage", &cookie, &format!("{close}&key={}", sign_in(&console).1)).is(403);
    assert_eq!(site.sql(STATUS), json!([["open", null]]));
    for elsewhere in ["//other.test/", "/\\other.test", "https://other.test/", "/\t/other.test"] {
        let reply = console.send("POST", "/triage", &cookie, &format!("{close}&key={key}&next={}", encoded(elsewhere)));
        assert_eq!(reply.is(303).header("location"), Some("/?judged=1&judged_cases=1&judged_as=closed"));
    }
    assert_eq!(site.sql(STATUS), json!([["closed", "tester"]]));
    console.send("POST", "/sign-out", &cookie, "").is(303);
    console.send("GET", "/findings", &cookie, "").is(303);
    assert!(!site.read("console.log").contains(token) && !site.stores(token));
}

#[test]
fn signing_in_anew_ends_the_earlier_cookie_and_a_form_sent_with_it_leads_back_to_its_page() {
    let site = Site::new();
    let console = Console::start(&site, &[]);
    let (earlier, _) = sign_in(&console);
    console.send("GET", "/suppress", &earlier, "").is(200);
    console.send("POST", "/sign-in", &earlier, console.link.split_once('#').unwrap().1).is(200);
    console.send("GET", "/suppress", &earlier, "").is(303);
    let headers = format!("{earlier}Referer: http://localhost/suppress?rule=beacon\r\n");
    console.send("POST", "/suppress", &headers, "rule=beacon").is(401).says("suppress?rule=beacon");
}

#[test]
fn another_site_can_link_to_a_page_and_no_more() {
    let (site, id) = with_a_leak();
    let console = Console::start(&site, &["--triage"]);
    let (cookie, key) = sign_in(&console);
    let from = |method, target: &str, headers: &str| {
        console.send(method, target, &format!("{cookie}{headers}\r\n"), &format!("id={id}&status=closed&key={key}"))
    };
    for host in ["rebound.test", "localhost.rebound.test", "127.0.0.1.rebound.test:80"] {
        assert!(!from("GET", "/findings", &format!("Host: {host}")).is(421).text().contains("leaky"));
    }
    for headers in
        ["Origin: https://page.test", "Origin: http://localhost:1", "Origin: null", "Sec-Fetch-Site: same-site"]
    {
        from("POST", "/triage", headers).is(403);
        from("POST", "/sign-in", headers).is(403);
        from("GET", "/findings", headers).is(403);
    }
    assert_eq!(site.sql(STATUS), json!([["open", null]]));
    let followed = "Sec-Fetch-Site: cross-site\r\nSec-Fetch-Dest: document";
    from("GET", "/findings", followed).is(200).says("leaky");
    assert!(!from("GET", "/sql?q=SELECT+run_id+FROM+events", followed).says("another site").text().contains("leaky"));
    from("GET", "/sql.csv?q=SELECT+1", followed).is(403);
    from("GET", "/evidence?run=leaky", followed).is(403);
    from("POST", "/triage", "Origin: http://localhost\r\nSec-Fetch-Site: same-origin").is(303);
}

#[test]
fn under_serve_a_reader_reads_and_an_analyst_is_named_in_the_ledger() {
    let (site, id) = with_a_leak();
    let server = Server::start(&site, &(tokens(&site) + "[[deliver]]\nname = 'the-archive'\nfolder = 'archive'"));
    let console = Console::at(site.run(&["console", "--link"]).ok().out.trim().into());
    assert!(console.link.ends_with("/sign-in"));
    let [reader, analyst, sender] = ["reader", "analyst", "events"].map(|name| bearer(&site.read(name)));
    console.send("GET", "/findings", &sender, "").is(401);
    server.post("/v1/events", &analyst, "").is(403);
    let page = console.send("GET", &format!("/findings/{id}"), &reader, "").is(200).says("Only an analyst");
    assert!(!page.text().contains("action=\"/triage\""));
    let suppress = "rule=query_exfiltration&task=fix-tests&owner=platform&reason=a+drill&days=2";
    for (target, form) in [("/suppress", suppress), ("/triage", &format!("id={id}&status=confirmed&by=another"))] {
        console.send("POST", target, &reader, form).is(403);
        console.send("POST", target, &analyst, form).is(303);
    }
    assert_eq!(site.sql(STATUS), json!([["confirmed", "the-analyst"]]));
    let lift = format!("number={}", site.json(&["suppress", "list"])[0]["number"]);
    console.send("GET", "/suppressions", &reader, "").says("the-analyst").says("a drill");
    console.send("POST", "/suppressions/lift", &reader, &lift).is(403);
    console.send("POST", "/suppressions/lift", &analyst, &lift).is(303);
    let lifted = site.json(&["suppress", "list"]).remove(0);
    assert_eq!(json!([lifted["active"], lifted["lifted_by"]]), json!([false, "the-analyst"]));
    console.send("GET", "/health", &reader, "").is(200).says("the-events").says("the-archive");
}

#[test]
fn the_token_that_serve_makes_is_in_neither_its_log_nor_the_data() {
    let site = Site::new();
    let server = Server::start(&site, "");
    let console = Console::at(site.run(&["console", "--link"]).ok().out.trim().into());
    console.get("/findings").is(200);
    let token = console.link.split_once("token=").unwrap().1;
    assert!(site.read("serve.log").contains(&console.address) && !site.read("serve.log").contains(token));
    assert!(!site.stores(token));
    server.stop();
    site.run(&["console", "--link"]).exits(2).says("no `tollbook serve` is running");
}

#[test]
fn a_copy_needs_no_keys_is_left_as_it_was_and_cannot_bring_its_own_tokens() {
    let (site, id) = with_a_leak();
    std::fs::remove_dir_all(site.path("keys")).unwrap();
    site.write("data/planted", "0123456789abcdef");
    site.write("data/tollbook.toml", "[[token]]\nname = 'planted'\nfile = 'planted'\nscopes = ['analyst']");
    let contents =
        || site.files("data").into_iter().map(|path| (std::fs::read(&path).unwrap(), path)).collect::<Vec<_>>();
    let (before, console) = (contents(), Console::start(&site, &[]));
    console.send("GET", "/", &bearer("0123456789abcdef"), "").is(401);
    console.page(&format!("/findings/{id}")).says("Read-only");
    console.post("/triage", &format!("id={id}&status=closed")).is(403).says("read-only");
    console.get(&format!("/evidence?finding={id}")).is(200);
    assert!(before == contents() && !site.path("keys").exists());
    site.run(&["console", "--listen", "0", "--triage"]).exits(2).says("--triage");
}

#[test]
fn beyond_loopback_it_needs_tls_and_a_configured_token() {
    let site = Site::new();
    site.write("tokens.toml", tokens(&site));
    site.run(&["console", "--config", "tokens.toml", "--listen", "0.0.0.0:0"]).exits(2).says("needs `tls`");
    site.write("plain.toml", "[console]\nurl = 'http://console.test'");
    site.run(&["console", "--config", "plain.toml"]).exits(2).says("plain.toml:2");
}

#[test]
fn over_tls_it_goes_by_its_configured_name_and_its_cookie_is_secure() {
    let site = Site::new();
    let (tls, connect) = certified(&site);
    let _server = Server::start(&site, &format!("{}[console]\n{tls}\nurl = 'https://console.test'", tokens(&site)));
    assert_eq!(site.run(&["console", "--link"]).ok().out, "https://console.test/sign-in\n");
    let log = site.read("serve.log");
    let address = log.split("\"address\":\"").nth(1).unwrap().split('"').next().unwrap();
    let sign_in = |host: &str| {
        let form = format!("token={}", site.read("reader"));
        let sent = message("POST", "/sign-in", &format!("Host: {host}\r\n"), form.as_bytes());
        exchange(connect(TcpStream::connect(address).unwrap()), &sent).unwrap()
    };
    sign_in("other.test").is(421);
    let cookie = sign_in("console.test").is(200).header("set-cookie").unwrap().to_owned();
    assert!(cookie.starts_with("__Host-") && cookie.ends_with("; Secure"));
}

#[test]
fn a_query_only_reads_is_cut_to_a_page_and_stops_when_its_connection_closes() {
    let (site, _) = with_a_leak();
    site.write("limits.toml", "[sql]\ntimeout = '1h'\nmax_rows = 2000");
    let console = Console::start(&site, &["--config", "limits.toml"]);
    let ask = |path: &str, sql: &str| console.get(&format!("{path}?q={}", encoded(sql)));
    ask("/sql", "COPY (SELECT 1) TO 'out.csv'").is(400).says("only reads");
    ask("/sql.csv", "SELECT * FROM 'vkey'").is(400);
    assert!(!site.path("out.csv").exists());
    ask("/sql", "SELECT * FROM range(1000000000000)").is(200).says("The first 1,000 rows");
    ask("/sql.csv", "SELECT * FROM range(2000)").is(200).says("\n1999\n");
    ask("/sql.csv", "SELECT * FROM range(2001)").is(400).says("over 2,000 rows");
    console.post("/triage", &"x".repeat(70_000)).is(413);

    console.page("/sql");
    // In ticks of 10 ms, over a third of a second.
    let work = || {
        let ticks = || {
            let stat = std::fs::read_to_string(format!("/proc/{}/stat", console.process.as_ref().unwrap().0.id()));
            stat.unwrap().split(' ').skip(13).take(2).map(|field| field.parse::<u64>().unwrap()).sum::<u64>()
        };
        let before = ticks();
        std::thread::sleep(Duration::from_millis(333));
        ticks() - before
    };
    let until_idle = || (0..180).any(|_| (0..6).all(|_| work() == 0));
    assert!(until_idle());
    let endless = format!("/sql?q={}", encoded("SELECT max(value % 7) FROM range(1000000000000000)"));
    let mut stream = TcpStream::connect(&console.address).unwrap();
    stream.write_all(&message("GET", &endless, &console.credential, b"")).unwrap();
    let mut done = 0;
    eventually("the query to be at work", || {
        done += work();
        (done > 50).then_some(())
    });
    drop(stream);
    assert!(until_idle(), "the query went on");
}
