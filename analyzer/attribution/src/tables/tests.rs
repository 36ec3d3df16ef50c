use std::collections::HashMap;

use arrow::compute::{concat_batches, sort_to_indices, take_record_batch};
use bytes::Bytes;
use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};
use tollbook_schemas::Layer;
use tollbook_schemas::time::nanos;

use super::*;
use crate::tests::{at, parsed, record};
use crate::{EventKeys, Run};

const IDS: [&str; 12] = ["k", "c", "x", "a", "t", "m", "z", "e", "q", "b", "talk", "chat"];
/// Addresses, taps, containers, proxy users and conversations. Some are also the ids of runs.
const NAMES: [&[&str]; 5] = [
    &["10.0.0.1", "10.0.0.2", "127.0.0.1"],
    &["tap0", "tap1"],
    &["ab12cd34ef56", "ab12cd34ef56aa", "ab12cd34ef56bb", "web"],
    &["alice", "k"],
    &["talk", "chat", "c"],
];
const SMALL: Limits = Limits { part_runs: 3, recent_runs: 9 };

type Files = Vec<(FileId<'static>, Bytes)>;

/// What happens after a record.
#[derive(Clone, Debug)]
enum Then {
    SameBatch,
    NextBatch,
    Spill,
    Snapshot,
}

/// Few enough for ties, further apart than lookups are merged, and a few that are days later or misdated.
fn second() -> impl Strategy<Value = i64> {
    prop_oneof![20 => (0..16i64).prop_map(|it| it * 100), 2 => select(vec![86_900, 200_000]), 1 => select(vec![-1_000_000_000, 900_000_000])]
}

fn names() -> impl Strategy<Value = [Option<&'static str>; 5]> {
    [0, 1, 2, 3, 4].map(|kind| weighted([0.7, 0.2, 0.2, 0.15, 0.25][kind], select(NAMES[kind])))
}

fn node() -> impl Strategy<Value = Option<&'static str>> {
    weighted(0.3, select(vec!["n1", "n2"]))
}

fn run_record(ends: u32) -> impl Strategy<Value = Value> {
    let kind = prop_oneof![5 => Just("run_start"), 2 => Just("run_phase"), ends => Just("run_end")];
    let word = || weighted(0.5, select(vec!["one", "two"]));
    (second(), kind, select(&IDS[..]), names(), node(), [word(), word(), word()]).prop_map(
        |(second, kind, id, [ip, tap, container, user, conversation], node, [phase, model, server])| {
            let bind =
                json!({"ip": ip, "tap": tap, "container": container, "proxy_user": user, "conversation": conversation});
            let servers = server.map(|it| [it]);
            record(
                second,
                kind,
                id,
                json!({"phase": phase, "model": model, "mcp_servers": servers, "node": node, "bind": bind}),
            )
        },
    )
}

/// In half of these fleets, almost no run ends.
fn history() -> impl Strategy<Value = Vec<(Value, Then)>> {
    let then = select(vec![Then::SameBatch, Then::SameBatch, Then::NextBatch, Then::Spill, Then::Snapshot]);
    prop_oneof![vec((run_record(4), then.clone()), 1..40), vec((run_record(1), then), 1..25)]
}

fn event() -> impl Strategy<Value = EventKeys<'static>> {
    let time = (second(), select(vec![-1, 0, 1, 50_000_000_000])).prop_map(|(second, more)| nanos(at(second)) + more);
    (time, weighted(0.8, select(Layer::ALL)), node(), weighted(0.4, select(&IDS[..])), names())
        .prop_map(|(time, layer, node, run_id, names)| EventKeys { time, layer, node, run_id, phase: None, names })
}

fn empty(limits: Limits) -> RunTables {
    RunTables { limits, ..RunTables::default() }
}

/// Writes the tables as a snapshot does, beside the `earlier` files, and opens them again.
fn snapshot(tables: &RunTables, earlier: &Files, end: u64) -> (RunTables, Files) {
    let kept: HashMap<_, _> = earlier.iter().cloned().collect();
    let files = tables.write(|id, bytes| Ok((id, bytes.map_or_else(|| kept[&id].clone(), |new| new.bytes)))).unwrap();
    (open(&files, end, tables.limits), files)
}

fn open(files: &Files, end: u64, limits: Limits) -> RunTables {
    let files = files.iter().map(|(id, bytes)| (*id, Arc::new(bytes.clone()) as Arc<dyn TableFile>));
    RunTables::open_with(files.collect(), end, limits).unwrap()
}

fn states<'r>(runs: impl Iterator<Item = &'r Run>) -> Vec<String> {
    let mut states: Vec<_> = runs.map(|run| json!(run).to_string()).collect();
    states.sort();
    states
}

fn by_id(batch: arrow::array::RecordBatch) -> arrow::array::RecordBatch {
    take_record_batch(&batch, &sort_to_indices(&batch["run_id"], None, None).unwrap()).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn the_tables_answer_as_if_every_run_were_in_memory(history in history(), events in vec(event(), 12), cut in 0..40u64) {
        let (mut tables, mut files, mut all, mut batch) = (empty(SMALL), Files::new(), Attribution::default(), Vec::new());
        let (end, mut before_cut) = (history.len() as u64, Attribution::default());
        for (seq, (record, then)) in (0..).zip(&history) {
            all.add(parsed(seq, record));
            if seq < cut {
                before_cut = all.clone();
            }
            batch.extend(parsed(seq, record));
            if !matches!(then, Then::SameBatch) || seq + 1 == end || seq + 1 == cut {
                tables.add(std::mem::take(&mut batch), seq + 1).unwrap();
            }
            match then {
                Then::Spill => tables.spill().unwrap(),
                Then::Snapshot => (tables, files) = snapshot(&tables, &files, seq + 1),
                _ => {}
            }
        }

        let for_all = tables.attribution_for(events.iter().copied()).unwrap();
        for event in events {
            let (for_one, expected) = (tables.attribution_for([event]).unwrap(), all.attribute(event));
            prop_assert_eq!(&for_one.attribute(event), &expected);
            prop_assert_eq!(&for_all.attribute(event), &expected);
            prop_assert_eq!(states(for_one.runs_affecting(event)), states(all.runs_affecting(event)));
            let row = EventKeys { run_id: expected.run_id, ..event };
            let for_row = tables.attribution_for([row]).unwrap();
            prop_assert_eq!(&for_row.basis_of_row(row), &expected.basis);
            let is_changed = before_cut.attribute(event) != expected;
            prop_assert!(!is_changed || tables.first_change(cut, (event.time, event.time)).is_some());

            let under_way = all.runs.iter().filter(|run| run.id == "k" || (run.under_way().0..=run.under_way().1).contains(&event.time));
            let rows = tables.declared_rows(&["k", "none"], &[(event.time, event.time)]).unwrap();
            prop_assert_eq!(rows, columns::declared(&Vec::from_iter(under_way)));
        }

        let mut since_cut = Vec::new();
        tables.each_run_since(cut, |run| since_cut.push(run.clone())).unwrap();
        prop_assert_eq!(states(since_cut.iter()), states(all.runs.iter().filter(|run| run.seqs().any(|seq| seq >= cut))));
        let mut misdated = Vec::new();
        tables.each_run_misdated_since(0, |run| misdated.push(run.clone())).unwrap();
        prop_assert_eq!(states(misdated.iter()), states(all.runs.iter().filter(|run| run.misdated_records().count() > 0)));

        let schema = columns::declared(&[]).schema();
        let names: Vec<_> = schema.fields().iter().map(|field| field.name().as_str()).collect();
        let pieces: Vec<_> = (0..tables.piece_count()).map(|piece| tables.piece(piece, &names).unwrap()).collect();
        let expected = columns::declared(&Vec::from_iter(all.runs.iter()));
        prop_assert_eq!(by_id(concat_batches(&schema, &pieces).unwrap()), by_id(expected));
        let counted: usize = (0..tables.piece_count()).map(|piece| tables.piece(piece, &[]).unwrap().num_rows()).sum();
        prop_assert_eq!(counted, all.runs.len());

        // Deep verification relies on this: the files do not depend on when snapshots were taken.
        let at_once = snapshot(&RunTables { recent: all, ..empty(SMALL) }, &Files::new(), end).1;
        for ((id, sealed), (_, expected)) in snapshot(&tables, &files, end).1.into_iter().zip(at_once) {
            prop_assert_eq!(RunTables::flaw(id, Arc::new(sealed), expected).unwrap(), None);
        }
    }
}

/// Runs that start ten minutes apart on one of four addresses, each with a container and a phase, and never end.
fn fleet(runs: std::ops::Range<u64>) -> Vec<crate::declaration::Declaration> {
    let start = |run: u64| {
        let bind = json!({"ip": format!("10.0.0.{}", run % 4), "container": format!("box{run}")});
        let id = format!("{:x}", run.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        parsed(run, &record(run as i64 * 600, "run_start", &id, json!({"phase": "work", "bind": bind})))
    };
    runs.flat_map(start).collect()
}

#[test]
fn one_more_run_loads_two_runs_and_rewrites_two_parts_however_many_never_ended() {
    let mut tables = empty(Limits { part_runs: 100, recent_runs: 250 });
    for first in (0..1000).step_by(50) {
        tables.add(fleet(first..first + 50), first + 50).unwrap();
        assert!(tables.recent.runs.len() < 250);
    }
    let (mut tables, _) = snapshot(&tables, &Files::new(), 1000);
    tables.add(fleet(1000..1001), 1001).unwrap();
    assert_eq!(tables.recent.runs.len(), 2);
    let written = tables.write(|id, bytes| Ok(bytes.map(|_| id.part))).unwrap();
    assert_eq!(Vec::from_iter(written.into_iter().flatten()), [9, 9, 10, 10]);
    assert_eq!(tables.first_change(1000, (i64::MIN, i64::MAX)), Some(nanos(at(600_000))));

    let names = [Some("10.0.0.1"), None, Some("box5"), None, None];
    let event = EventKeys { time: nanos(at(3100)), layer: None, node: None, run_id: None, phase: None, names };
    let loaded = tables.attribution_for([event]).unwrap();
    assert_eq!((loaded.runs.len(), loaded.attribute(event).phase), (3, Some("work")));
}

#[test]
fn a_file_with_other_rows_or_a_lying_index_is_found_out() {
    let files_of = |runs| {
        let mut tables = RunTables::default();
        tables.add(fleet(runs), 0).unwrap();
        snapshot(&tables, &Files::new(), 0).1
    };
    for ((id, honest), (_, other)) in files_of(0..5).into_iter().zip(files_of(0..4)) {
        let flaw = |sealed: Vec<u8>| RunTables::flaw(id, Arc::new(Bytes::from(sealed)), honest.clone());
        assert!(flaw(other.into()).unwrap().unwrap().contains("rows differ"));
        assert!(flaw(honest[..honest.len() - 1].into()).unwrap_err().to_string().contains("is not sound"));

        let table = Table::new(if id.table == RUNS.name { &RUNS } else { &BINDINGS }, Arc::new(honest.clone()));
        let key = table.groups().unwrap()[0].columns().iter().find(|it| it.bloom_filter_offset().is_some()).unwrap();
        let end = key.bloom_filter_offset().unwrap() as usize + key.bloom_filter_length().unwrap() as usize;
        let mut emptied = honest.to_vec();
        emptied[end - 32..end].fill(0);
        assert!(flaw(emptied).unwrap().unwrap().contains("bloom filter"));

        let (least, mut moved) = (nanos(at(0)).to_le_bytes(), honest.to_vec());
        for place in (0..honest.len() - 8).filter(|place| *place > end && honest[*place..].starts_with(&least)) {
            moved[place] ^= 1;
        }
        assert!(flaw(moved).unwrap().unwrap().contains("statistics"));
    }
}
