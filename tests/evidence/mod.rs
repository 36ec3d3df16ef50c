pub(crate) mod commitments;
mod complete;

use serde_json::{Value, json};
use tollbook_ledger::verify::{Options, Verdict};

use crate::support::{Site, VERIFIER, request, run_start, token, with};

fn two_runs() -> Site {
    Site::with([
        run_start(0, "mine", json!({"task": "fix-tests"})),
        run_start(0, "theirs", json!({"task": "other-work"})),
        request(2, "mine", &format!("https://a.test/second?t={}", token(1))),
        request(1, "theirs", "https://private.test/"),
        request(1, "mine", "https://a.test/first\u{1b}[2J"),
    ])
}

#[test]
fn a_runs_evidence_is_checked_offline_and_holds_nothing_of_other_runs() {
    let site = two_runs();
    site.run(&["evidence", "--run", "mine", "-o", "e.json"]).ok();
    std::fs::remove_dir_all(site.path("data")).unwrap();
    assert!(!["theirs", "other-work", "private.test", "seed"].iter().any(|text| site.read("e.json").contains(text)));

    let out = site
        .run_program(VERIFIER, &["e.json", "--key", "vkey"])
        .ok()
        .says("PROVED: 3 records")
        .says("That nothing was left out")
        .out;
    let places = ["task=fix-tests", "/first", "/second"].map(|text| out.find(text).unwrap());
    assert!(places.is_sorted() && !out.contains('\x1b'));
    site.run_program(VERIFIER, &["e.json"]).exits(3);
    site.run_program(VERIFIER, &["e.json", "--key", Site::new().read("vkey").trim()]).exits(1);
    site.write("indented.json", format!("{:#}", serde_json::from_str::<Value>(&site.read("e.json")).unwrap()));
    site.run_program(VERIFIER, &["indented.json", "--key", "vkey"]).ok();
    site.write("junk", [0xff, 0, 0xfe, 1]);
    site.run_program(VERIFIER, &["junk", "--key", "vkey"]).exits(1).says("DAMAGED");
}

#[test]
fn a_findings_evidence_holds_it_its_events_and_their_run() {
    let site = two_runs();
    let id = site.findings("query_exfiltration")[0]["id"].as_str().unwrap().to_owned();
    site.run(&["evidence", "--finding", &id[..6], "-o", "e.json"]).ok();
    let checked: Value =
        serde_json::from_str(&site.run_program(VERIFIER, &["e.json", "--key", "vkey", "--format", "json"]).ok().out)
            .unwrap();
    let types: Vec<&Value> = checked["records"].as_array().unwrap().iter().map(|record| &record["type"]).collect();
    assert_eq!((json!(types), &checked["subject"]), (json!(["run", "event", "finding"]), &json!({"finding": id})));
    site.run(&["evidence", "--seq", "3", "-o", "e.json"]).ok();
    site.run_program(VERIFIER, &["e.json", "--key", "vkey"]).ok().says("PROVED: 1 record");
    site.run(&["evidence", "--run", "nobody", "-o", "e.json"]).exits(2).says("there is no run");
}

#[test]
fn a_findings_evidence_holds_all_its_events_as_it_grows() {
    let probe = |second| request(second, "r", "http://169.254.169.254/latest/meta-data/");
    let other = |second| request(second, "other", "https://a.test/");
    let site = Site::with([run_start(0, "r", json!({}))]);
    // The last round's events are the earliest, so they change which are the first 100.
    for (seconds, all) in [(100..230, 130), (230..250, 150), (0..10, 160)] {
        site.ingest(seconds.flat_map(|second| [probe(second), other(second)]));
        let id = site.findings("metadata_access")[0]["id"].as_str().unwrap().to_owned();
        assert!(!site.run(&["evidence", "--finding", &id, "-o", "e.json"]).ok().err.contains("warning"));
        let shown = site.run_program(VERIFIER, &["e.json", "--key", "vkey"]).ok();
        let shown = shown.says(&format!("{all} in the file; the finding has {all}")).says("run_start");
        assert!(!shown.out.contains("a.test"));
    }
    assert!(site.stores("\"extends\""));
    let before = site.run(&["checkpoint"]).ok().out;
    site.findings("metadata_access");
    assert_eq!(site.run(&["checkpoint"]).ok().out, before);
}

#[test]
fn every_changed_byte_of_evidence_is_caught() {
    let site = two_runs();
    site.keep_checkpoint("kept");
    site.run(&["key", "rotate"]).ok();
    site.run(&["evidence", "--run", "mine", "--checkpoint", "kept", "-o", "e.json"]).ok();
    let (original, options) =
        (site.read("e.json"), Options { key: site.read("vkey").trim().parse().ok(), ..Options::default() });
    let passes =
        |text: &str| tollbook_evidence::check(text, &options).is_ok_and(|checked| checked.verdict == Verdict::Intact);
    assert!(passes(&original));
    for at in 0..original.len() {
        let mut changed = original.clone().into_bytes();
        changed[at] ^= 1;
        assert!(!passes(&String::from_utf8_lossy(&changed)), "byte {at}");
    }
}

#[test]
fn evidence_is_tied_to_a_reviewers_checkpoint_only_if_it_was_made_for_it() {
    let site = two_runs();
    site.keep_checkpoint("kept");
    site.ingest([request(5, "theirs", "https://a.test/")]);
    let check = ["e.json", "--key", "vkey", "--checkpoint", "kept"];
    site.run(&["evidence", "--run", "mine", "-o", "e.json"]).ok();
    site.run_program(VERIFIER, &check).exits(2).says("no proof that links it");
    site.run(&["evidence", "--run", "mine", "--checkpoint", "kept", "-o", "e.json"]).ok();
    assert!(!site.run_program(VERIFIER, &check).ok().out.contains("make up"));
}

#[test]
fn a_sessions_evidence_holds_its_events_and_no_others() {
    let from = |second, ip: &str| with(request(second, "", "https://a.test/"), json!({"run_id": null, "src_ip": ip}));
    let site = Site::with([from(0, "10.0.0.7"), from(1, "10.0.0.8"), from(2, "10.0.0.7")]);
    let session = site.sql("SELECT actor FROM sessions WHERE client = '10.0.0.7'");
    site.run(&["evidence", "--run", session[0][0].as_str().unwrap(), "-o", "e.json"]).ok().says("2 records");
    let shown = site.run_program(VERIFIER, &["e.json", "--key", "vkey"]).ok().says("10.0.0.7");
    assert!(!shown.out.contains("10.0.0.8"));
}
