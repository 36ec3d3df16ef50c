//! Lists of indicators, from a feed's file to findings.

use serde_json::{Value, json};

use crate::serve::Server;
use crate::support::{Ran, Site, VERIFIER, at, eventually, lines, request, token, with};

const DAY: i64 = 86_400;

fn add(site: &Site, file: &str, text: impl AsRef<[u8]>) -> Ran {
    site.write(file, text);
    site.run(&["indicators", "add", file])
}

/// The run, host and severity of each open finding of the rule.
fn open(site: &Site) -> Value {
    site.sql(
        "SELECT run_id, host, severity FROM findings WHERE rule = 'indicator_match' AND status = 'open' ORDER BY 1, 2",
    )
}

#[test]
fn a_feed_is_sealed_its_bad_lines_are_named_and_past_contacts_are_reported_at_once() {
    let site = Site::with([
        request(0, "below", "https://cdn.bad.example/"),
        request(1, "decimal", "http://3325256711/"),
        request(2, "international", "https://bücher.example/"),
        json!({"time": at(3), "kind": "dns", "run_id": "lookup", "host": "bad.example"}),
        json!({"time": at(4), "kind": "connection", "run_id": "v6", "dst_ip": "2001:db8:bad::1", "dst_port": 443}),
        request(5, "clean", "https://notbad.example/"),
    ]);
    let feed = "# A feed\r\nbad[.]example # a kit\r\n0.0.0.0 Bücher.example\r\nnot a name\r\n198.51.100.0/24\r\n2001:db8:bad::/48\r\n\
                10.0.0.0/8\r\nBAD.example\r\n";
    let utf16: Vec<u8> = format!("\u{feff}{feed}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    add(&site, "feed.txt", utf16)
        .ok()
        .says("feed.txt:4: \"not a name\" is not a name")
        .says("feed.txt:7: \"10.0.0.0/8\" is loopback or a whole private network")
        .says("with 4 indicators")
        .says("below contacted cdn.bad.example. The list feed has the name bad.example (a kit).");
    assert_eq!(
        open(&site),
        json!([
            ["below", "cdn.bad.example", "high"],
            ["decimal", "3325256711", "high"],
            ["international", "xn--bcher-kva.example", "high"],
            ["lookup", "bad.example", "medium"],
            ["v6", "2001:db8:bad::1", "high"]
        ])
    );
    assert_eq!(
        site.sql("SELECT indicator, kind, note FROM indicators WHERE list = 'feed' ORDER BY 1"),
        json!([
            ["198.51.100.0/24", "range", null],
            ["2001:db8:bad::/48", "range", null],
            ["bad.example", "name", "a kit"],
            ["xn--bcher-kva.example", "name", null]
        ])
    );
    let listed = &site.json(&["indicators", "list"])[0];
    assert_eq!([&listed["name"], &listed["indicators"], &listed["by"]], [&json!("feed"), &json!(4), &json!("tester")]);
    site.run(&["indicators", "add", "feed.txt", "--fail-on", "high"])
        .exits(1)
        .says("unchanged")
        .says("0 new, 0 changed");
}

#[test]
fn a_failed_download_or_another_file_of_the_same_name_does_not_replace_a_list() {
    let site = Site::new();
    add(&site, "feed.txt", "bad.example").ok();
    add(&site, "feed.txt", "<html>See status.example</html>").exits(2).says("HTML");
    add(&site, "feed.txt", "# Nothing today\n").exits(2).says("nothing was changed");
    add(&site, "feed.txt", "Too many requests\nTry later\nstatus.example\n").exits(2).says("the list feed is kept");
    add(&site, "other/feed.csv", "other.example").exits(2).says("give --name feed to replace it");
    site.run(&["indicators", "remove", "fed"]).exits(2).says("there is no list \"fed\"");
    assert_eq!(site.sql("SELECT indicator FROM indicators"), json!([["bad.example"]]));

    let secret = token(1);
    site.pipe(&["indicators", "add", "-", "--name", "feed"], format!("https://kit.example/a?t={secret} # {secret}"))
        .ok()
        .says("Replaced the list feed");
    assert!(site.stores("kit.example/a?t=") && !site.stores(&secret));
}

#[test]
fn going_on_from_savepoints_gives_the_findings_of_a_full_run_after_each_change_of_the_lists() {
    let site = Site::new();
    let rule = "/*\nid = 'own'\nseverity = 'low'\nkey = ['actor']\nsubject = 'actor'\ndescription = ''\nnext_steps = ''\n*/\n\
                SELECT seq, time, actor FROM traffic JOIN indicators ON note = run_id";
    site.write("rules/own.sql", rule);
    let mut off = site.json(&["detect", "list"]);
    off.retain(|rule| rule["id"] != "indicator_match");
    let off: Value = off.iter().map(|rule| rule["id"].clone()).collect();
    site.write("data/tollbook.toml", format!("detect.disabled = {off}"));
    let assert_agrees = |flags: &[&str]| {
        let news = site.json(&[&["detect", "--new"], flags].concat());
        site.run(&[&["detect"], flags].concat()).ok().says("Recorded 0 new, 0 changed and 0 withdrawn");
        news.iter().map(|it| it["run_id"].clone()).collect::<Value>()
    };
    for day in 0..4 {
        site.ingest([request(day * DAY, &format!("r{day}"), &format!("https://day{day}.example/"))]);
        assert_eq!(assert_agrees(&[]), json!([]));
    }
    add(&site, "a.txt", "day1.example").ok();
    assert_eq!((assert_agrees(&[]), assert_agrees(&[])), (json!(["r1"]), json!([])));
    add(&site, "a.txt", "day0.example\nday2.example").ok().says("2 new, 0 changed and 1 withdrawn");
    assert_eq!(assert_agrees(&[]), json!(["r0", "r2"]));

    let confirmed = site.sql("SELECT id FROM findings WHERE run_id = 'r2'")[0][0].take();
    site.run(&["triage", "confirm", confirmed.as_str().unwrap()]).ok();
    assert_agrees(&[]);
    site.run(&["indicators", "remove", "a"]).ok().says("1 withdrawn");
    assert_eq!(assert_agrees(&[]), json!([]));
    let statuses = site.sql("SELECT status FROM findings ORDER BY run_id");
    assert_eq!(statuses, json!([["closed"], ["closed"], ["confirmed"]]));

    assert_agrees(&["--rules", "rules"]);
    add(&site, "b.txt", "never-contacted.example # r0").ok();
    assert_eq!(assert_agrees(&["--rules", "rules"]).as_array().unwrap().len(), 1);
}

#[test]
fn a_long_list_is_matched_in_every_part_and_outlives_pruning_and_its_ledger() {
    let site = Site::new();
    add(&site, "old.txt", "retired.example").ok();
    site.run(&["indicators", "remove", "old"]).ok();
    let names = (0..12_000).map(|n| format!("host-{n}.example\nhttps://github.com/made-up/{n}\n"));
    add(&site, "long.txt", names.collect::<String>()).ok().says("24,000 indicators");
    site.keep_checkpoint("early");
    site.run(&["prune", "--before", "0s", "--reason", "old", "--yes"]).ok();
    assert!(!site.stores("retired.example"));
    site.verify("early").ok();
    site.run_program(VERIFIER, &["data", "--key", "vkey", "--checkpoint", "early"]).ok();

    std::fs::rename(site.path("data"), site.path("old")).unwrap();
    site.run(&["init", "--origin", "test.example/next", "--continues", "old"]).ok();
    let urls = (0..12_500)
        .step_by(25)
        .flat_map(|n| [format!("https://host-{n}.example/"), format!("https://github.com/made-up/{n}")]);
    site.ingest((0..).zip(urls).map(|(n, url)| request(n, &format!("r{n}"), &url)));
    assert_eq!(site.findings("indicator_match").len(), 2 * 12_000 / 25);
    assert_eq!(site.sql("SELECT count(*) FROM indicators"), json!([[24_000]]));
}

#[test]
fn a_list_is_added_and_removed_beside_serve_which_reports_new_contacts() {
    let site = Site::with([request(0, "past", "https://bad.example/")]);
    let server = Server::start(&site, "[http]\ntrusted = true\n[detect]\nevery = '100ms'");
    add(&site, "feed.csv", "first_seen,dst_ip,domain\n2026-03-01,192.0.2.7,bad.example\n").ok().says("past contacted");
    let contact = with(request(DAY, "new", "https://other.example/"), json!({"dst_ip": "192.0.2.7"}));
    server.post("/v1/events", "", lines([contact])).is(200);
    let both = json!([["new", "other.example", "high"], ["past", "bad.example", "high"]]);
    eventually("the new contact to be reported", || (open(&site) == both).then_some(()));
    site.run(&["indicators", "remove", "feed"]).ok();
    eventually("the findings to be withdrawn", || (open(&site) == json!([])).then_some(()));
    server.stop();
}
