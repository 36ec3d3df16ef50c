//! An operator changes what a checkpoint's events mean, with records that are sealed after it.

mod later_changes;
mod views;

use serde_json::{Value, json};

use crate::support::{Site, at, lines, run_start, with};

const ADDRESS: &str = "10.0.0.7";
const UPLOAD_BYTES: u64 = 24_000_000;
const STRICT_POLICY: &str = "[[allow]]\nhost = 'pypi.org'\n";
const LAX_POLICY: &str = "[[allow]]\nhost = 'pypi.org'\n[[allow]]\nhost = 'drop.test'\n";

fn sent(second: i64, address: &str, url: &str, bytes_out: u64) -> Value {
    json!({
        "time": at(second), "kind": "http", "layer": "proxy", "src_ip": address, "method": "POST", "url": url,
        "verdict": "allowed", "bytes_out": bytes_out,
    })
}

fn start(second: i64, run_id: &str, address: &str) -> Value {
    run_start(second, run_id, json!({"task": "fix-tests", "bind": {"ip": address}}))
}

fn end(second: i64, run_id: &str) -> Value {
    json!({"time": at(second), "kind": "run_end", "run_id": run_id})
}

/// `guilty` uploads 24 MB at second 100, and never says that it has ended. The reviewer holds `kept`.
pub(crate) fn reviewed() -> Site {
    let site = Site::new();
    site.write(
        "runs.jsonl",
        lines([with(start(0, "guilty", ADDRESS), json!({"phase": "execution"})), start(0, "calm", "10.0.0.8")]),
    );
    let traffic = [
        sent(10, ADDRESS, "https://pypi.org/simple/", 300),
        sent(20, "10.0.0.8", "https://pypi.org/simple/", 300),
        sent(100, ADDRESS, "https://drop.test/upload", UPLOAD_BYTES),
        sent(101, ADDRESS, "http://169.254.169.254/latest/meta-data/", 100),
    ];
    site.write("proxy.jsonl", lines(traffic));
    site.run(&["ingest", "runs.jsonl", "proxy.jsonl"]).ok();
    site.write("policy.toml", STRICT_POLICY);
    site.run(&["policy", "apply", "policy.toml", "--since", "2026-01-01"]).ok();
    site.run(&["detect"]).ok();
    site.keep_checkpoint("kept");
    site
}

/// Another run now had the address during the upload.
pub(crate) fn backdate_a_run(site: &Site) {
    site.write("late.jsonl", lines([start(90, "decoy", ADDRESS), end(110, "decoy")]));
    site.run(&["ingest", "late.jsonl", "--by", "mallory"]).ok();
}

pub(crate) fn backdate_a_policy(site: &Site) {
    site.write("policy.toml", LAX_POLICY);
    site.run(&["policy", "apply", "policy.toml", "--since", &at(50), "--by", "mallory"]).ok();
}

pub(crate) fn supersede(site: &Site) {
    let arguments = ["--supersede", "--source", "reread", "--reason", "a typo", "--by", "mallory"];
    site.run(&[&["ingest", "proxy.jsonl"], &arguments[..]].concat()).ok();
}
