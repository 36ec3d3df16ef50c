//! HTTPS requests of a real curl, recorded by the proxy of `serve`, by mitmproxy and by Squid.

#[path = "../../collector/proxy/tests/proxy/site.rs"]
mod site;

use std::net::{TcpListener, TcpStream};

use serde_json::json;

use crate::learning::browsing_and_cloning;
use crate::serve::Server;
use crate::squid::Squid;
use crate::support::{Ran, Running, Site, TOLLBOOK, eventually, in_repository, token, with};

const PRIVATE: &str = "a private remark";

fn web() -> site::Site {
    site::Site::start(&["h2", "http/1.1"], |_| hyper::Response::new("ok".into()))
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// Runs `script` with none of this machine's proxy variables.
fn shell(site: &Site, script: &str) -> Ran {
    let mut shell = site.command("sh");
    shell.args(["-ec", script]).env_clear().env("PATH", std::env::var_os("PATH").unwrap()).output().unwrap().into()
}

/// The arguments of a request with one token in its query, and another in its body.
fn leak(site: &Site, url: &str) -> String {
    site.write("body", format!("{PRIVATE} {} {}", "and more ".repeat(40_000), token(2)));
    format!("-fsS -H 'Authorization: Bearer a-key-of-its-own' --data-binary @body '{url}/up?key={}'", token(1))
}

fn places_of_leaks(site: &Site) -> serde_json::Value {
    assert!(![PRIVATE, &token(1), &token(2)].iter().any(|text| site.stores(text)));
    site.sql("SELECT DISTINCT place FROM event_secrets WHERE class = 'credential' ORDER BY place")
}

fn serve_proxy(site: &Site, web: &site::Site, settings: &str) -> (Server, String) {
    let address = format!("127.0.0.1:{}", free_port());
    site.write("tollbook.toml", format!("[[source]]\nname = 'proxy'\nproxy = '{address}'\n{settings}"));
    let mut command = site.command(TOLLBOOK);
    command.env("SSL_CERT_FILE", &web.authority);
    let server = Server::under(site, command);
    site.write("trusted.pem", site.run(&["run", "certificates"]).ok().out);
    site.write(
        "run.env",
        site.run(&["run", "env", "task 7/a:b", "--address", &address, "--certificates", "trusted.pem"]).ok().out,
    );
    (server, address)
}

/// The sandbox's variables, for a site that is on loopback too.
const AS_RUN: &str = "set -a; . ./run.env; unset no_proxy NO_PROXY";

#[test]
#[ignore = "needs curl"]
fn serve_records_a_runs_https_requests_and_finds_both_leaks_also_after_a_restart() {
    let (site, web) = (Site::new(), web());
    let (server, _) = serve_proxy(&site, &web, "allow_private = ['127.0.0.1']");
    let script = format!("{AS_RUN}; curl {}", leak(&site, &format!("https://localhost:{}", web.port)));
    shell(&site, &script).ok().says("ok");
    server.stop();
    let mut command = site.command(TOLLBOOK);
    command.env("SSL_CERT_FILE", &web.authority);
    let server = Server::under(&site, command);
    shell(&site, &script).ok();
    server.stop();

    let row = json!(["task 7/a:b", "http", "proxy", "POST", "/up", 200, true]);
    let rows = "SELECT run_id, kind, source, method, path, status, auth_fingerprint IS NOT NULL FROM events";
    assert_eq!(site.sql(rows), json!([row, row]));
    assert_eq!(places_of_leaks(&site), json!([["body"], ["query:key"]]));
    assert_eq!([site.findings("credential_leak").len(), site.findings("query_exfiltration").len()], [1, 1]);
}

#[test]
#[ignore = "needs curl and Squid"]
fn chained_to_squid_a_request_is_recorded_in_full_and_squid_decides() {
    let (site, web) = (Site::new(), web());
    let squid = Squid::start(
        &site,
        "acl good dstdomain origin.test\nhttp_access allow good\nhttp_access deny all",
        Some(web.port),
    );
    let (server, _) = serve_proxy(&site, &web, &format!("next_proxy = 'http://127.0.0.1:{}'", squid.port));
    shell(&site, &format!("{AS_RUN}; curl -fsS https://origin.test:{}/page", web.port)).ok();
    assert!(web.take_request().is_some());
    let denied = leak(&site, &format!("https://blocked.test:{}", web.port));
    shell(&site, &format!("{AS_RUN}; curl {denied}")).exits(22).says("403");
    server.stop();
    let rows = json!([["origin.test", "/page", "allowed"], ["blocked.test", "/up", "denied"]]);
    assert_eq!(site.sql("SELECT host, path, verdict FROM events ORDER BY time"), rows);
    assert_eq!(places_of_leaks(&site), json!([["body"], ["query:key"]]));
}

#[test]
#[ignore = "needs curl, and 4,096 open files"]
fn a_flood_of_silent_connections_does_not_keep_a_run_out() {
    let (site, web) = (Site::new(), web());
    let (_server, address) = serve_proxy(&site, &web, "allow_private = ['localhost']");
    let flood: Vec<TcpStream> = (0..2200).map(|_| TcpStream::connect(&address).unwrap()).collect();
    shell(&site, &format!("{AS_RUN}; curl -fsS https://localhost:{}/", web.port)).ok();
    assert_eq!(std::io::read_to_string(&flood[0]).unwrap(), "");
}

#[test]
fn a_proxy_source_with_settings_that_cannot_work_is_refused() {
    let site = Site::new();
    for (table, cause) in [
        ("proxy = 0\nnext_proxy = 'ftp://a.test'", "cannot chain to `next_proxy`"),
        ("proxy = 0\nnext_proxy = 'a.test:3128'\nallow_private = ['10.0.0.1']", "cannot go with it"),
        ("proxy = 0\nallow_private = ['10.0.0.0/33']", "10.0.0.0/33"),
        ("tcp = 0\ntunnel = ['a.test']", "go with `proxy`"),
    ] {
        site.write("tollbook.toml", format!("[[source]]\n{table}"));
        site.run(&["serve", "--config", "tollbook.toml", "--listen", "0"]).exits(2).says(cause);
    }
    site.run(&["run", "env", "r1", "--address", "http://a.test:1"]).exits(2).says("a host and a port");
}

#[test]
#[ignore = "needs curl and mitmproxy"]
fn the_addon_brings_mitmproxys_requests_to_serve() {
    let (site, web, port) = (Site::new(), web(), free_port());
    let server = Server::start(&site, "");
    let mut mitmdump = site.command("mitmdump");
    mitmdump.env("PYTHONDONTWRITEBYTECODE", "1").arg("-qs").arg(in_repository("contrib/mitmproxy_addon.py"));
    mitmdump.args([
        "--listen-host",
        "127.0.0.1",
        "-p",
        &port.to_string(),
        "--proxyauth",
        "r1:password",
        "--set",
        "confdir=.",
    ]);
    mitmdump.args(["--set", &format!("ssl_verify_upstream_trusted_ca={}", web.authority.display())]);
    let _mitmdump =
        Running(mitmdump.args(["--set", &format!("tollbook_url=http://{}", server.address)]).spawn().unwrap());
    eventually("mitmproxy to listen", || TcpStream::connect(("127.0.0.1", port)).ok());

    let curl =
        format!("curl -x r1:password@127.0.0.1:{port} {}", leak(&site, &format!("https://localhost:{}", web.port)));
    shell(&site, &format!("{curl} --cacert mitmproxy-ca-cert.pem")).ok();
    shell(&site, &curl).exits(60);
    eventually("the refusal", || {
        (site.sql("SELECT 1 FROM events WHERE method = 'CONNECT'") != json!([])).then_some(())
    });
    let requests = "SELECT run_id, method, status, bytes_out > 360000, auth_fingerprint IS NOT NULL, substr(detail, 1, 14) \
                    FROM events WHERE kind <> 'connection' ORDER BY time";
    let rows = json!([["r1", "POST", 200, true, true, null], [null, "CONNECT", null, null, false, "client refused"]]);
    assert_eq!(site.sql(requests), rows);
    assert_eq!(places_of_leaks(&site), json!([["body"], ["query:key"]]));
}

/// A Squid that is set up as `docs/proxy.md` says, and the port on which it decrypts. `mirror.test` is its pinned host.
fn decrypting_squid(site: &Site, web: &site::Site, access: &str) -> (Squid, u16) {
    let port = free_port();
    site.write("squid/roots.pem", std::fs::read(&web.authority).unwrap());
    let place = site.path("squid").display().to_string();
    let here = |text: &str| {
        let text = text.replace("/etc/ssl/certs/ca-certificates.crt", "/etc/squid/roots.pem");
        ["/etc/squid", "/var/spool/squid", "/var/log/squid"]
            .iter()
            .fold(text, |text, folder| text.replace(folder, &place))
    };
    let read = |path| std::fs::read_to_string(in_repository(path)).unwrap();
    let page = read("docs/proxy.md");
    let steps =
        page.split("```").find_map(|block| block.strip_prefix("sh\n").filter(|it| it.contains("certgen"))).unwrap();
    shell(site, &here(steps)).ok();
    let recipe = here(&read("contrib/squid-ssl-bump.conf")).replace("port 3128", &format!("port 127.0.0.1:{port}"));
    let rules = recipe.replace("pinned.example.com", "mirror.test") + access;
    let squid = Squid::start(site, &rules, Some(web.port));
    eventually("Squid to listen", || TcpStream::connect(("127.0.0.1", port)).ok());
    (squid, port)
}

#[test]
#[ignore = "needs curl, openssl and Squid"]
fn a_squid_that_decrypts_lets_one_task_read_anywhere_and_another_reach_only_its_repository() {
    let on_loopback = browsing_and_cloning().into_iter().map(|event| match event["kind"] == "http" {
        true => with(event, json!({"dst_ip": "127.0.0.1"})),
        false => event,
    });
    let (site, web) = (Site::with(on_loopback), web());
    let learned = site.run(&["policy", "learn", "--read-anywhere", "--own-repositories"]).ok().out;
    // The test's one site stands in for the code host, and for any site that `research` has not seen.
    let policy = learned.replace("\"github.com\"", "\"origin.test\"").replace("443]", &format!("{}]", web.port));
    let flags = ["--ssl-bump", "--client-range", "research=127.0.1.1", "--client-range", "fix=127.0.2.1"];
    let export = site.pipe(&[&["policy", "export", "-", "--to", "squid"], &flags[..]].concat(), policy).ok();
    let (_squid, port) = decrypting_squid(&site, &web, &export.out);
    let parsed = site.run_program("squid", &["-k", "parse", "-f", "squid/squid.conf"]).ok().err;
    assert!(!parsed.contains("WARNING") && !parsed.contains("ERROR"), "{parsed}");
    let curl = format!("curl -s -o /dev/null -w '%{{http_code}}' -x 127.0.0.1:{port} --cacert squid/authority.pem");
    for (client, method, path, status) in [
        ("127.0.1.1", "GET", "/guide", "200"),
        ("127.0.1.1", "POST", "/shop/web.git/git-receive-pack", "403"),
        ("127.0.2.1", "POST", "/shop/web.git/git-receive-pack", "200"),
        ("127.0.2.1", "POST", "/stranger/x.git/git-receive-pack", "403"),
        ("127.0.2.1", "GET", "/guide", "403"),
    ] {
        let request = format!("{curl} --interface {client} -X {method} https://origin.test:{}{path}", web.port);
        assert_eq!(shell(&site, &request).out, status, "{request}");
    }
}

#[test]
#[ignore = "needs curl, openssl and Squid"]
fn with_the_recipe_squid_shows_the_url_but_not_the_body_and_tunnels_a_pinned_host() {
    let (site, web) = (Site::new(), web());
    let (_squid, port) = decrypting_squid(&site, &web, "http_access allow all");
    let curl = format!("curl -x 127.0.0.1:{port} --cacert squid/authority.pem");
    shell(&site, &format!("{curl} {}", leak(&site, &format!("https://origin.test:{}", web.port)))).ok();
    // The site's certificate is not for these hosts. Squid refuses the first, and the client sees that of the second.
    shell(&site, &format!("{curl} -fsS https://new.test:{}/", web.port)).exits(22).says("503");
    shell(&site, &format!("{curl} -fsS https://mirror.test:{}/", web.port)).exits(60);
    eventually("Squid's log", || site.read("squid/tollbook.log").contains("mirror.test").then_some(()));
    site.run(&["ingest", "squid/tollbook.log"]).ok();
    let upload = "SELECT host, protocol, path, verdict, bytes_out > 360000 FROM events WHERE method = 'POST'";
    assert_eq!(site.sql(upload), json!([["origin.test", "https", "/up", "allowed", true]]));
    assert_eq!(places_of_leaks(&site), json!([["query:key"]]));
}
