//! `--as-of` gives the answers that the ledger gave when the checkpoint was taken.

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use tollbook_ledger::{Class, DataDir, Ledger};

use super::{ADDRESS, backdate_a_policy, backdate_a_run, end, reviewed, sent, start, supersede};
use crate::console::Console;
use crate::support::{Site, VERIFIER, flip_byte, lines, with};

const AS_OF: [&str; 2] = ["--as-of", "kept"];

fn as_of<'a>(arguments: &[&'a str]) -> Vec<&'a str> {
    [arguments, &AS_OF].concat()
}

fn contents(site: &Site) -> BTreeMap<std::path::PathBuf, Vec<u8>> {
    site.files("data").into_iter().map(|path| (path.clone(), std::fs::read(path).unwrap())).collect()
}

#[test]
fn every_command_answers_as_it_did_and_writes_nothing() {
    let site = reviewed();
    let questions: [&[&str]; 6] = [
        &["sql", "SELECT * FROM events ORDER BY seq"],
        &["sql", "SELECT * FROM runs ORDER BY run_id"],
        &["sql", "SELECT * FROM policy_rules ORDER BY version, host"],
        &["sql", "SELECT id, run_id, status FROM findings ORDER BY id"],
        &["hunt", "timeline", "run=guilty"],
        &["detect", "--dry-run"],
    ];
    let before = questions.map(|question| site.json(question));
    let report = |arguments: &[&str]| -> Value {
        site.run(&[&["report", "-o", "report.json"], arguments].concat()).ok();
        serde_json::from_str(&site.read("report.json")).unwrap()
    };
    let first_report = report(&[]);

    backdate_a_run(&site);
    backdate_a_policy(&site);
    supersede(&site);
    site.run(&["detect", "--new"]).ok();
    site.run(&["key", "rotate"]).ok();
    let files = contents(&site);
    for (question, before) in questions.iter().zip(&before) {
        assert_ne!(&site.json(question), before, "{question:?}");
        assert_eq!(&site.json(&as_of(question)), before, "{question:?}");
    }

    let second_report = report(&as_of(&["--key", "vkey"]));
    for part in ["findings", "coverage", "next_seq", "supersessions"] {
        assert_eq!(second_report[part], first_report[part], "{part}");
    }
    assert!(first_report["as_of"].is_null() && second_report["as_of"].is_string());
    assert_eq!(second_report["integrity"]["verdict"], "intact");

    site.run(&as_of(&["evidence", "--run", "guilty", "-o", "guilty.json"])).ok();
    let proved = site.run_program(VERIFIER, &["guilty.json", "--key", "vkey", "--checkpoint", "kept"]).ok();
    assert!(!proved.says("bytes_out=24000000").out.contains("reread"));

    assert!(contents(&site) == files);
    site.run(&["detect", "--new"]).ok().says("No event is new").says("Recorded 0 new, 0 changed and 0 withdrawn");
}

#[test]
fn any_history_can_be_read_as_of_each_of_its_checkpoints() {
    const SQL: &str = "SELECT seq, run_id, phase, attributed_by, source, task FROM events LEFT JOIN declared_runs USING (run_id)
                       UNION ALL SELECT min(min_seq), run_id, NULL, NULL, CAST(sum(events) AS TEXT), NULL FROM presence GROUP BY run_id
                       ORDER BY 1, 2, 5";
    let (site, mut random, mut answers) = (Site::new(), StdRng::seed_from_u64(7), Vec::new());
    for step in 0..12 {
        let mut record = |number: i64| {
            let (second, address) =
                (random.random_range(0..100 + 40 * step), format!("10.0.0.{}", random.random_range(1..4)));
            let run = format!("r{}", random.random_range(0..6));
            match if step % 3 == 1 { random.random_range(0..3) } else { 3 } {
                0 => with(
                    start(second, &run, &address),
                    json!({"phase": format!("p{step}"), "task": format!("t{step}")}),
                ),
                1 => end(second, &run),
                2 => start(second, &run, &address),
                _ => sent(40 * step + number, &address, &format!("https://a.test/{step}/{number}"), 1),
            }
        };
        site.write(&format!("{step}.jsonl"), lines((0..6 + step).map(&mut record)));
        let flags: &[&str] = if step % 4 == 2 { &["--no-snapshot"] } else { &[] };
        site.run(&[&["ingest", &format!("{step}.jsonl")], flags].concat()).ok();
        if let 6 | 9 = step {
            site.run(&["ingest", if step == 6 { "2.jsonl" } else { "4.jsonl" }, "--supersede", "--node", "n1"]).ok();
        }
        site.keep_checkpoint(&format!("{step}.checkpoint"));
        answers.push(site.json(&["sql", SQL]));
        for (earlier, answer) in answers.iter().enumerate().filter(|_| step % 3 == 2 || step == 4) {
            assert_eq!(
                &site.json(&["sql", SQL, "--as-of", &format!("{earlier}.checkpoint")]),
                answer,
                "{earlier} at {step}"
            );
        }
    }
}

#[test]
fn it_reads_the_part_of_a_later_snapshot_file_that_still_applies() {
    let site = Site::with([start(0, "r1", ADDRESS), sent(1, ADDRESS, "https://a.test/", 1)]);
    site.keep_checkpoint("kept");
    site.ingest([start(50, "r2", ADDRESS), sent(51, ADDRESS, "https://b.test/", 1)]);
    site.run(&["snapshot"]).ok();

    let ledger = Ledger::open(&DataDir::new(site.path("data"))).unwrap();
    let frame = ledger.blocks_of(Class::Events).next().unwrap().unwrap().frame;
    flip_byte(&site.path(&format!("data/ledger/{}", tollbook_ledger::segment_name(0))), |_| frame.end() as usize - 1);
    let question = as_of(&["sql", "SELECT run_id, host FROM events"]);
    assert_eq!(site.json(&question), [json!({"run_id": "r1", "host": "a.test"})]);
    std::fs::remove_dir_all(site.path("data/snapshots")).unwrap();
    site.run(&question).exits(1);
}

#[test]
fn what_was_erased_since_stays_erased_and_is_counted() {
    let site = reviewed();
    let console = Console::start(&site, &AS_OF);
    console.page("/run?id=guilty").says("pypi.org");
    site.run(&["erase", "--where", "host = 'pypi.org'", "--reason", "private", "--yes"]).ok();
    let hosts =
        site.run(&as_of(&["sql", "SELECT host FROM events"])).ok().says("drop.test").says("to erasure or pruning");
    assert!(!hosts.out.contains("pypi.org"));
    assert!(!console.page("/run?id=guilty").says("drop.test").text().contains("pypi.org"));

    site.run(&["prune", "--older-than", "0s", "--yes"]).ok();
    assert_eq!(site.json(&as_of(&["sql", "SELECT count(*) AS events FROM events"])), [json!({"events": 0})]);
}

#[test]
fn a_console_stays_at_the_checkpoint_while_the_ledger_grows() {
    let site = reviewed();
    let console = Console::start(&site, &AS_OF);
    console.page("/run?id=guilty").says("As of the checkpoint").says("drop.test");
    backdate_a_run(&site);
    console.page("/run?id=guilty").says("drop.test");
    assert!(!console.page("/runs").says("guilty").text().contains("decoy"));
    console.page("/evidence?run=guilty").says("drop.test");
}

#[test]
fn each_of_several_ledgers_takes_its_own_checkpoint() {
    let site = reviewed();
    site.run(&["init", "--dir", "other", "--origin", "test.example/other"]).ok();
    site.write("other.checkpoint", site.run(&["checkpoint", "--dir", "other"]).ok().out);
    site.pipe(&["ingest", "-", "--dir", "other"], lines([start(90, "decoy", ADDRESS)])).ok();
    let both = ["sql", "SELECT run_id FROM events WHERE host = 'drop.test'", "--dir", "data", "--dir", "other"];
    assert_eq!(site.json(&both), [json!({"run_id": "decoy"})]);
    assert_eq!(
        site.json(&as_of(&[&both[..], &["--as-of", "other.checkpoint"]].concat())),
        [json!({"run_id": "guilty"})]
    );
    site.run(&as_of(&both)).exits(2).says("once for each --dir");
    site.run(&["sql", "SELECT 1", "--as-of", "other.checkpoint"]).exits(2).says("got one of test.example/other");
}

#[test]
fn a_checkpoint_of_another_history_is_refused_and_so_is_any_write() {
    let site = reviewed();
    let fork = site.copy();
    backdate_a_policy(&fork);
    site.write("forked", fork.run(&["checkpoint"]).ok().out);
    site.run(&["sql", "SELECT 1", "--as-of", "forked"]).exits(1).says("newer than this ledger");
    backdate_a_run(&site);
    site.run(&["sql", "SELECT 1", "--as-of", "forked"]).exits(1).says("rewritten or forked");
    site.run(&["console", "--as-of", "forked"]).exits(1).says("rewritten or forked");
    site.run(&["sql", "SELECT 1", "--as-of", "vkey"]).exits(2).says("vkey");

    site.keep_checkpoint("newer");
    site.run(&as_of(&["evidence", "--run", "calm", "-o", "calm.json", "--checkpoint", "newer"]))
        .exits(2)
        .says("later than");
    for write in [&["detect"][..], &["detect", "--new"], &["report", "--seal"], &["console", "--triage"]] {
        site.run(&as_of(write)).exits(2).says("--as-of");
    }
    site.write("mailed", format!("\u{feff}{}", site.read("kept").replace('\n', "\r\n")));
    site.run(&["sql", "SELECT 1", "--as-of", "mailed"]).ok();
}
