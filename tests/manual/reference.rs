//! The manual's other pages.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::{FINDING, Page, a_finding, blocks, site_with_logs};
use crate::ebpf::lab::in_lab;
use crate::fleet::broker::mock;
use crate::fleet::bucket::Seaweed;
use crate::fleet::port;
use crate::report::leak;
use crate::support::{Site, copy_tree, eventually, lines, run_start, squid_lines, test_data, token};

const SQUID_CONF: &str = "acl wide dstdomain .pypi.org .pythonhosted.org .github.com .amazonaws.com\n\
                          http_access allow wide\nhttp_access deny all\n";

/// With a ledger in the default folder that holds a run `r1` and its leak, and with what a reviewer has of it.
fn site_with_ledger(site: Site) -> Site {
    site.write("r1.jsonl", lines([run_start(0, "r1", json!({"task": "deploy"})), leak("r1", 1)]));
    let script = "tollbook init --origin audit.example.com/sandboxes > ledger.vkey && tollbook ingest r1.jsonl && \
                  tollbook detect --rule query_exfiltration && tollbook checkpoint | tee march.checkpoint > today.checkpoint";
    assert!(super::page::shell(&site, script).output().unwrap().status.success());
    site
}

#[test]
fn analysis_and_reports() {
    let site = site_with_ledger(Site::empty());
    Page::open(&site, "docs/detection.md").with("high", "critical").through("detect --new").says("drop-r1.test");
    let mut page = Page::open(&site, "docs/analysis.md");
    page.through("hunt timeline").says("drop-r1.test");
    page.with(FINDING, a_finding(&site)).through("suppress add");
    Page::open(&site, "docs/reports.md")
        .with("--report today.html", "--report today.html --checkpoint today.checkpoint")
        .through("verify");
}

#[test]
fn the_ledger_and_the_console() {
    let site = site_with_ledger(Site::empty());
    ["copy", "restored"].iter().for_each(|name| copy_tree(&site.path("tollbook-data"), &site.path(name)));
    site.write("last.checkpoint", site.read("march.checkpoint"));
    let mut page = Page::open(&site, "docs/ledger.md");
    page.with("0.0.0.0:7380", "127.0.0.1:0").through("tollbook-verify").says("PROVED");
    page.through("--continues");
    Page::open(&site, "docs/later-changes.md").through("--as-of").says("drop-r1.test");

    let mut page = Page::open(&site, "docs/console.md");
    page.run("tollbook serve --listen 0");
    page.through("--link").says("http://127.0.0.1");
    page.stop_servers();
    page.through("--triage");
}

#[test]
fn policies() {
    let site = site_with_ledger(site_with_logs());
    ["squid.conf", "etc/squid/squid.conf"].iter().for_each(|name| site.write(name, SQUID_CONF));
    let mut page = Page::open(&site, "docs/policy.md");
    page.run("tollbook ingest logs/access.log logs/runs.jsonl").ok();
    page.through("policy export").says("github.com");
    Page::open(&site, "docs/policy-dialects.md").through("policy export");
    assert!(site.read("tollbook.conf").contains(".pypi.org"));
}

#[test]
fn indicators() {
    let site = site_with_ledger(Site::empty());
    site.write("feed.csv", "domain,malware\ndrop-r1.test,A stealer\n");
    let mut page = Page::open(&site, "docs/indicators.md");
    page.through("indicators add").says("r1 contacted drop-r1.test");
    page.through("tollbook sql").says("A stealer");
    page.through("indicators remove").says("1 withdrawn");
}

#[test]
fn secrets() {
    let site = site_with_ledger(Site::empty());
    for (seed, name) in (1..).zip(["deploy.key", "canary.txt", "placeholder.txt"]) {
        site.write(name, tollbook_ledger::Hash::of(token(seed).as_bytes()).to_hex());
    }
    site.write("access.log", squid_lines(0..3).replace("/1 ", &format!("/{} ", site.read("deploy.key"))));
    let mut page = Page::open(&site, "docs/secrets.md");
    page.run("tollbook ingest access.log").ok();
    page.with("--erase-list found.txt", "--erase-list found.txt || [ $? = 1 ]")
        .through("tollbook erase")
        .says("1 event record");
}

#[test]
#[ignore = "needs curl, jq and psql"]
fn serve_and_its_clients() {
    let (site, [http, postgres]) = (Site::empty(), [port(), port()]);
    site.write("access.log", squid_lines(0..3));
    let mut page = Page::open(&site, "docs/serve.md");
    page.with("tollbook serve", format!("tollbook serve --listen {http}")).with("4318", http);
    page.through("curl").says("\"events\":3");
    page.through("run end");
    // These would change the machine.
    ["useradd", "install", "runuser", "install", "install"].iter().for_each(|command| page.skip(command));

    let site = site_with_ledger(Site::empty());
    site.write("var/spool/siem/.keep", "");
    let mut page = Page::open(&site, "docs/ocsf.md");
    page.through("jq").says("drop-r1.test");
    page.through("--cursor");

    let mut page = Page::open(&site, "docs/sql-clients.md");
    page.with("5433", postgres);
    site.write("tollbook-data/tollbook.toml", page.filled_in(&blocks("docs/sql-clients.md", "toml")[0]));
    site.write("tollbook-data/dev-17.token", token(2));
    site.write("dev-17.token", token(2));
    page.run("tollbook serve --listen 0");
    page.through("psql").says("query_exfiltration");
}

#[test]
#[ignore = "needs root and TOLLBOOK_TEST_DATA"]
fn sensors_and_captures() {
    in_lab(|site| {
        site.write("agent.py", "import socket; socket.gethostbyname('files.test')");
        let mut page = Page::open(site, "docs/sensors.md");
        page.with("sudo ", "").through("hunt timeline").says("files.test");
        site.write("tap7.pcap", std::fs::read(test_data("formats/vm-tap/tap0.pcap")).unwrap());
        let mut page = Page::open(site, "docs/microvms.md");
        page.skip("tcpdump");
        page.through("tollbook ingest").says("pcap");
    });
}

#[test]
fn kafka() {
    let (broker, site) = (mock(&[("tollbook", 2)]), site_with_ledger(Site::empty()));
    let kafka = format!("http.enabled = false\n[kafka]\nbrokers = '{}'\n", broker.bootstrap_servers());
    site.write("fingerprint.key", site.read(".config/tollbook/keys/fingerprint.key"));
    site.write("collector.toml", format!("{kafka}partition = 1\n[[source]]\npath = 'access.log'"));
    site.write("access.log", squid_lines(0..3));
    let mut page = Page::open(&site, "docs/kafka.md");
    // The host and both sealers are one machine here.
    page.with("host-17 >", "host-17 --dir host >").with("collector.toml", "collector.toml --dir host");
    page.with("--dir east", "--dir tollbook-data").through("tollbook collect ");
    assert_eq!(
        site.path(".config/tollbook/keys/fingerprint.key").metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );

    site.write("tollbook-data/tollbook.toml", format!("{kafka}[[source]]\nbatches = 'tollbook'"));
    page.through("collector enroll");
    page.run("tollbook serve");
    let sealed = "tollbook sql --format csv \"SELECT count(*) FROM events WHERE source = 'host-17/squid'\"";
    eventually("the events", || page.run(sealed).out.ends_with("\n3\n").then_some(()));
    page.through("collector list").says("host-17");
    page.run("tollbook init --dir west --origin west").ok();
    page.through("partition adopt").says("host-17");
}

#[test]
#[ignore = "needs SeaweedFS and curl"]
fn archives_and_many_ledgers() {
    let weed = Seaweed::start();
    weed.create("audit", &[]);
    let site = site_with_ledger(Site::empty().with_variables(weed.variables()));
    site.write("east.vkey", site.read("ledger.vkey"));
    let mut page = Page::open(&site, "docs/archive.md");
    // The site has them.
    page.skip("export AWS_");
    page.through("tollbook verify").says("INTACT");
    page.through("--dir east --dir east-old").says("east-2");

    let mut page = Page::open(&site, "docs/scaling.md");
    page.run("tollbook init --dir west --origin west > west.vkey && tollbook archive --dir west s3://audit/west").ok();
    page.through("tollbook detect").says("drop-r1.test");
    page.with("--remember seen/", "--remember seen/ || [ $? = 3 ]")
        .through("tollbook verify")
        .says("s3://audit/west: ");
    // `fleet::cluster` runs these, and `.ci/full` the install.
    ["cargo install", "tollbook cluster", "tollbook cluster", "tollbook detect"].iter().for_each(|it| page.skip(it));
}

#[test]
fn the_recording_proxy() {
    let site = site_with_ledger(Site::empty());
    let mut page = Page::open(&site, "docs/proxy.md");
    page.through("run env");
    assert!(site.read("r1.env").contains("https_proxy=http://r1:") && site.read("tollbook.pem").starts_with("-----"));
    // The test of the Squid recipe runs these.
    page.skip("openssl");
    page.skip("/usr/lib/squid");
}
