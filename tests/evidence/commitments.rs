//! `verify --deep` exposes each false commitment that the holder of the key seals, and passes every honest one.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use tollbook_commitments::{Commitment, Listed, prove_list};
use tollbook_engine::Store;
use tollbook_evidence::Subject;
use tollbook_evidence::commitment::{Part, RunTag};
use tollbook_ledger::control::Authority;
use tollbook_ledger::{Batch, Class, DataDir, KeysDir, Ledger, Ranges, Writer};

use super::complete::{bound, check_run, from, require_complete, run_end, seal};
use crate::support::{Site, copy_tree, lines, squid_lines};

fn data(site: &Site) -> DataDir {
    DataDir::new(site.path("data"))
}

fn writer(site: &Site) -> Writer {
    Writer::open(&data(site), &KeysDir::new(site.path("keys")), &[]).unwrap()
}

fn authority() -> Authority {
    Authority { by: "operator".into(), reason: "test".into() }
}

fn newest_commitment(site: &Site) -> Commitment {
    Ledger::open(&data(site)).unwrap().collect(Class::Commitments, Commitment::TYPE).unwrap().pop().unwrap().2
}

fn seal_commitment(site: &Site, commitment: &Commitment) {
    let mut writer = writer(site);
    writer.append_record(Class::Commitments, Commitment::TYPE, commitment).unwrap();
    writer.commit().unwrap();
}

/// The operator takes a commitment from a copy of the ledger in which the upload is nobody's, and makes `lie.json` from it.
pub(crate) fn site_with_a_lie() -> Site {
    let site = Site::with([bound(0, "guilty", "10.0.0.1"), run_end(9, "guilty")]);
    let copy = site.copy();
    site.ingest([from(1, "10.0.0.1"), from(2, "10.0.0.2"), from(3, "10.0.0.1")]);
    seal(&copy, [from(1, "10.0.0.1"), from(2, "10.0.0.2"), from(3, "10.0.0.2")]);
    seal_commitment(&site, &newest_commitment(&copy));
    copy_tree(&copy.path("data/cache"), &site.path("data/cache"));

    let events = site.sql("SELECT seq FROM events WHERE path = '/1'");
    let seqs: Ranges = [1, 2, events[0][0].as_u64().unwrap()].into_iter().collect();
    let (store, mut file) = (Store::open(&data(&site)).unwrap(), Vec::new());
    let Listed::Exactly(list) = prove_list(&store, "guilty", &seqs).unwrap() else { panic!("it is not listed so") };
    tollbook_evidence::write(store.ledger(), Subject::Run("guilty".into()), &seqs, Some(list), &[], &mut file).unwrap();
    site.write("lie.json", file);
    site.keep_checkpoint("kept");
    site
}

fn seq_of(site: &Site, path: &str) -> u64 {
    site.sql(&format!("SELECT seq FROM events WHERE path = '{path}'"))[0][0].as_u64().unwrap()
}

/// As an annex has them: one record, for the run of an evidence file.
fn lists(site: &Site, file: &str, seq: u64) -> Value {
    let mut evidence: Value = serde_json::from_str(&site.read(file)).unwrap();
    let key = serde_json::from_value(evidence["completeness"]["key"].take()).unwrap();
    let tag = json!(RunTag::new(&key, evidence["subject"]["run"].as_str().unwrap()));
    json!({tag.as_str().unwrap(): {"present": [[seq, seq]]}})
}

#[test]
fn an_erasure_cannot_be_kept_out_of_its_runs_count() {
    let site = Site::new();
    seal(&site, [bound(0, "r", "10.0.0.1"), from(1, "10.0.0.1"), from(2, "10.0.0.2"), run_end(9, "r")]);
    site.keep_checkpoint("kept");
    check_run(&site, "r").ok();
    let (upload, mut annex) = (seq_of(&site, "/1"), Batch::new(Class::State));
    annex.push("removed_lists", &lists(&site, "e.json", upload)).unwrap();
    let erase = |annex| {
        writer(&site).order_erasure((upload..upload + 1).into(), authority(), annex).unwrap();
        site.run(&["snapshot"]).ok();
    };
    erase(Vec::new());
    check_run(&site, "r").ok().says("none of the run's records, of 1 in the whole ledger");
    site.verify("kept").exits(2).says("cannot be checked");
    // With that evidence handed over, a second order supplies what the first commitment needs.
    erase(annex.finish().unwrap());
    site.verify("kept").exits(1).says("the order that erased them does not");
}

#[test]
fn a_false_commitment_is_exposed_even_after_true_ones() {
    let site = site_with_a_lie();
    require_complete(&site, "lie.json", &["--checkpoint", "kept"]).ok().says("signed lie");
    site.verify("kept").exits(1).says("is false: of seq 0-");
    seal(&site, [from(20, "10.0.0.3")]);
    check_run(&site, "guilty").ok().says("PROVED: 4 records");
    site.verify("kept").exits(1).says("is false: of seq 0-");
}

#[test]
fn no_removal_makes_a_false_commitment_pass() {
    let original = site_with_a_lie();
    let (bystander, upload) = (seq_of(&original, "/2"), seq_of(&original, "/3"));

    let site = original.copy();
    site.run(&["erase", "--seq", &bystander.to_string(), "--reason", "test", "--yes"]).ok();
    site.verify("kept").exits(2).says("COULD NOT CHECK").says("cannot be checked");

    let site = original.copy();
    let block = Ledger::open(&data(&site)).unwrap().blocks_of(Class::Commitments).next().unwrap().unwrap();
    let number = block.header().number();
    writer(&site).order_pruning((number..number + 1).into(), authority(), Vec::new()).unwrap();
    site.run(&["snapshot"]).ok();
    site.verify("kept").exits(2).says("it was pruned, though events that it lists were not");

    // The order's annex owns up to the difference, as an honest one does for records that are gone.
    let site = original.copy();
    let (part, mut annex) = (newest_commitment(&site).parts[0], Batch::new(Class::State));
    let dropped = lists(&site, "lie.json", upload);
    let correction = json!({"seqs": [part.start, part.end - 1], "from": 0, "added": {}, "dropped": dropped});
    annex.push("list_correction", &correction).unwrap();
    writer(&site).order_erasure((bystander..bystander + 1).into(), authority(), annex.finish().unwrap()).unwrap();
    site.run(&["snapshot"]).ok();
    site.verify("kept").exits(1).says(&format!("it does not list seq {upload} under"));
}

#[test]
fn a_commitment_that_is_stale_malformed_or_from_the_future_does_not_pass() {
    let original = Site::new();
    seal(&original, [from(1, "10.0.0.1"), from(2, "10.0.0.1")]);
    let first = newest_commitment(&original);
    seal(&original, [from(3, "10.0.0.2")]);
    original.keep_checkpoint("kept");
    let honest = newest_commitment(&original);
    let forgeries = [
        (first, 1, "fewer records than an earlier one"),
        (Commitment { erased: 1, ..honest.clone() }, 1, "misstates what had been erased"),
        (Commitment { as_of: honest.as_of + 1, ..honest.clone() }, 1, "its parts do not give its root"),
        (Commitment { version: 2, ..honest.clone() }, 2, "needs a newer Tollbook"),
    ];
    for (forged, status, cause) in forgeries {
        let site = original.copy();
        seal_commitment(&site, &forged);
        site.verify("kept").exits(status).says(cause);
    }

    // A late run record gives the first file's events a run, and the operator carries that file's part over unchanged.
    let site = original.copy();
    site.ingest([bound(0, "late", "10.0.0.1")]);
    let copy = site.copy();
    copy.run(&["snapshot"]).ok();
    let mut stale = newest_commitment(&copy);
    assert!(stale.base.is_none() && stale.parts[0].seqs() == honest.parts[0].seqs());
    stale.parts[0] = honest.parts[0];
    stale.root = Part::root_of_all(&stale.parts);
    seal_commitment(&site, &stale);
    site.verify("kept").exits(1).says("is false: of seq 0-");
}

#[test]
fn honest_commitments_pass_after_late_run_records_supersession_erasure_and_pruning() {
    let site = Site::new();
    site.keep_checkpoint("kept");
    site.write("log", squid_lines(0..4));
    site.run(&["ingest", "log"]).ok();
    seal(&site, (1..5).map(|second| from(second, "10.0.0.1")));
    let cutoff = jiff::Timestamp::now().to_string();
    seal(&site, (5..14).map(|second| from(second, "10.0.0.1")).chain([bound(0, "first", "10.0.0.1")]));
    seal(&site, [run_end(7, "first"), bound(8, "second", "10.0.0.1"), run_end(20, "second")]);
    site.run(&["ingest", "log", "--supersede", "--reason", "test", "--run", "named"]).ok();
    site.run(&["erase", "--where", "path IN ('/6', '/9')", "--reason", "test", "--yes"]).ok();
    site.verify("kept").ok().says("bears out 6 commitments");
    site.run(&["prune", "--older-than", &cutoff, "--yes"]).ok();
    site.verify("kept").ok().says("is pruned, and was not compared");
    site.run(&["erase", "--run", "first", "--reason", "test", "--yes"]).ok();
    site.verify("kept").ok();
    check_run(&site, "second").ok().says("but for 1 record erased").says("pruned   records before seq");
}

#[test]
fn a_commitment_that_gave_events_to_a_run_which_is_now_pruned_still_passes() {
    let site = Site::new();
    site.keep_checkpoint("kept");
    seal(&site, (1..9).map(|second| from(second, "10.0.0.1")).chain([bound(0, "never ended", "10.0.0.1")]));
    let cutoff = jiff::Timestamp::now().to_string();
    seal(&site, (10..14).map(|second| from(second, "10.0.0.2")));
    seal(&site, [from(21, "10.0.0.1")]);
    seal(&site, [bound(20, "late", "10.0.0.1")]);
    site.run(&["prune", "--older-than", &cutoff, "--yes"]).ok();
    assert!(!site.stores("never ended") && site.stores("list_correction"));
    site.verify("kept").ok();
}

#[test]
fn erasing_one_of_two_runs_on_an_address_leaves_the_others_earlier_list_unchecked() {
    let site = Site::new();
    site.keep_checkpoint("kept");
    let ip = "10.0.0.1";
    seal(&site, [bound(0, "a", ip), bound(1, "b", ip), from(2, ip), run_end(9, "a"), run_end(9, "b")]);
    site.run(&["erase", "--run", "b", "--reason", "test"])
        .says("go to a run that earlier commitments list without them");
    site.run(&["erase", "--run", "b", "--reason", "test", "--yes"]).ok();
    site.verify("kept").exits(2).says("the removal of run records or of a supersession has moved them");
}

#[test]
#[ignore = "takes minutes"]
fn long_honest_commitments_pass_after_any_history() {
    for seed in 0..8 {
        let (site, mut random) = (Site::new(), StdRng::seed_from_u64(seed));
        site.keep_checkpoint("kept");
        let (mut cutoffs, mut late) = (vec![jiff::Timestamp::now().to_string()], Vec::new());
        for round in 0..14 {
            let (run, ip) = (format!("r{round}"), format!("10.0.0.{}", round % 3));
            late.extend([bound(round * 100, &run, &ip), run_end(round * 100 + 99, &run)]);
            let events = (0..random.random_range(1..9)).map(|it| from(round * 100 + it * 10, &ip));
            let records = lines(events.chain(late.drain(..random.random_range(0..=late.len()))));
            site.pipe(&["ingest", "-", "--no-snapshot"][..random.random_range(2..4)], records).ok();
            cutoffs.push(jiff::Timestamp::now().to_string());
            let earlier = random.random_range(0..=round);
            let (run, path) = (format!("r{earlier}"), format!("path = '/{}'", earlier * 100));
            // A selection that is empty by now is refused, which does no harm here.
            match random.random_range(0..7) {
                0 => site.run(&["erase", "--where", &path, "--reason", "test", "--yes"]),
                1 if earlier + 4 < round => site.run(&["erase", "--run", &run, "--reason", "test", "--yes"]),
                2 => site.run(&["prune", "--older-than", &cutoffs[earlier as usize], "--yes"]),
                _ => continue,
            };
            let verdict = site.verify("kept");
            assert_eq!(verdict.status, Some(0), "seed {seed}, round {round}: {}{}", verdict.out, verdict.err);
        }
    }
}
