//! What format 1 stored, which every later version must open whole. These fixtures are never made again.

use data_encoding::BASE64;
use serde_json::{Value, json};
use tollbook_ledger::{Hash, SigningKey};

use crate::support::{Site, VERIFIER, copy_tree, in_repository};

#[test]
fn a_rotated_erased_and_pruned_ledger_and_its_evidence_still_open() {
    let site = Site::empty();
    copy_tree(&in_repository("tests/fixtures/format-1"), &site.path(""));
    let anchors = ["--key", "ledger.vkey", "--checkpoint", "early.checkpoint"];
    site.run(&[&["verify", "--deep"], &anchors[..]].concat())
        .ok()
        .says("1 rotation")
        .says("1 record erased")
        .says("blocks pruned");
    site.run_program(VERIFIER, &[&["evidence.json"], &anchors[..]].concat()).ok().says("PROVED: 3 records");

    let events = json!([["r1", "setup", "kept.example", "b=c"], ["r1", "setup", "2852039166", ""]]);
    assert_eq!(site.sql("SELECT run_id, phase, host, query FROM events ORDER BY seq"), events);
    assert_eq!(
        site.sql("SELECT host, owner, applied_by FROM policy_rules"),
        json!([["*.example", "platform", "fixture"]])
    );
    assert_eq!(
        site.sql("SELECT rule, task, evidence_count FROM findings"),
        json!([["metadata_access", "fix-tests", 1]])
    );
    let finding = site.json(&["findings", "--status", "any"]).remove(0);
    assert!(finding["next_steps"].as_str().unwrap().contains("`tollbook hunt timeline run=r1`"), "{finding}");
    assert!(finding["recorded"].is_string(), "{finding}");
}

#[test]
fn a_private_key_in_the_stored_form_still_opens() {
    // The seed is all zeros, whose public key is well known.
    let public =
        data_encoding::HEXLOWER.decode(b"3b6a27bcceb6a42d62a3a8d02a6f0d73653215771de243a63ac048a18b59da29").unwrap();
    let id = &Hash::sha256(&[b"log.test\n\x01", &public[..]].concat()).to_hex()[..8];
    let written = |material: &[u8]| format!("log.test+{id}+{}", BASE64.encode(&[&[1], material].concat()));
    let key = SigningKey::from_private_text(&format!("PRIVATE+KEY+{}\n", written(&[0; 32]))).unwrap();
    assert_eq!(key.public().to_string(), written(&public));
}

#[test]
fn stored_findings_keep_their_ids_and_judgements_and_a_close_teaches_unless_it_was_confirmed() {
    let site = Site::empty();
    copy_tree(&in_repository("tests/fixtures/format-1-triage"), &site.path(""));
    let stored = site.sql("SELECT id, host, status, resolution FROM findings WHERE rule = 'direct_ip'");
    let made = |rule, brief: fn(&Value) -> Value| {
        site.json(&["detect", "--dry-run", "--rule", rule]).iter().map(brief).collect::<Value>()
    };
    let addresses = made("direct_ip", |it| json!([it["id"], it["host"], it["status"], it["resolution"]]));
    assert_eq!((&addresses[0], &stored[0][2]), (&stored[0], &json!("closed")));
    assert_eq!((&addresses[1][1], &addresses[1][2]), (&json!("192.0.2.2"), &json!("open")));
    assert_eq!(
        made("bandwidth_anomaly", |it| json!([it["run_id"], it["resolution"]])),
        json!([
            ["closed-40", "harmless"],
            ["confirmed-40", "resolved"],
            ["closed-41", "harmless"],
            ["confirmed-41", "resolved"],
            ["confirmed-42", null]
        ])
    );
}
