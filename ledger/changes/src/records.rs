//! What the later records tell by themselves, with no tables.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tollbook_ledger::control::{Authority, RemovalTarget};
use tollbook_ledger::{Class, DataDir, Ledger, Ranges, Result, SignedCheckpoint};

use crate::{Change, Effect, LaterChanges, LeftOut};

/// To find the time of a checkpoint's last event, about this many are read at most.
const MAX_EVENTS_READ: u64 = 1_000_000;
/// An event that is dated further than this after its sealing is misdated.
const MAX_CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(15);

#[derive(Deserialize)]
struct Event {
    time: Timestamp,
}

#[derive(Deserialize)]
struct Policy {
    version: u64,
    since: Timestamp,
    by: String,
}

#[derive(Deserialize)]
struct Supersession {
    seqs: Ranges,
    file: String,
    reason: String,
    by: Option<String>,
}

#[derive(Deserialize)]
struct Replacement {
    pairs: Vec<[u64; 2]>,
}

#[derive(Deserialize)]
struct Run {
    time: Timestamp,
    run_id: String,
    bind: Option<Value>,
    declared_by: Option<String>,
}

#[derive(Deserialize)]
struct Ingested {
    seqs: Ranges,
    file: String,
    by: Option<String>,
}

/// For each of the named checkpoints that is not the ledger's newest: the supersessions, replacements and erased runs among its records, and the
/// policies and run records that are dated no later than its last event.
pub fn list(data: &DataDir, checkpoints: &[(String, SignedCheckpoint)]) -> Result<Vec<LaterChanges>> {
    let mut all = Vec::new();
    for (name, checkpoint) in distinct(checkpoints) {
        let ledger = Ledger::open(data)?;
        if **ledger.checkpoint() != **checkpoint {
            all.push(since(&ledger, name, checkpoint)?);
        }
    }
    Ok(all)
}

/// One checkpoint of each size, the oldest first.
pub fn distinct(checkpoints: &[(String, SignedCheckpoint)]) -> Vec<&(String, SignedCheckpoint)> {
    let mut distinct = Vec::from_iter(checkpoints);
    distinct.sort_by_key(|(_, checkpoint)| checkpoint.size);
    distinct.dedup_by_key(|(_, checkpoint)| checkpoint.size);
    distinct
}

fn since(ledger: &Ledger, name: &str, checkpoint: &SignedCheckpoint) -> Result<LaterChanges> {
    let covered = ledger.as_of(checkpoint)?;
    let (next_seq, last_event) = (covered.record_count(), last_event_time(&covered)?);
    let mut changes = policies(ledger, next_seq)?;
    changes.retain(|change| matches!(change.effect, Effect::Policy { since, .. } if since <= last_event));
    changes.extend(left_out(ledger, next_seq)?);
    changes.extend(erased_run_records(ledger, next_seq)?);

    let (mut runs, mut unexamined_run_records) = (BTreeMap::<String, (Timestamp, Option<Value>, Ranges)>::new(), 0);
    each_since(ledger, next_seq, Class::Runs, "run", |seq, record: Run| {
        if record.time > last_event {
            return unexamined_run_records += 1;
        }
        let (dated, bind, seqs) = runs.entry(record.run_id).or_insert((record.time, None, Ranges::default()));
        *dated = record.time.min(*dated);
        *bind = bind.take().or(record.bind);
        seqs.insert(seq..seq + 1);
    })?;
    for (run, (dated, bind, seqs)) in runs {
        changes.push(Change::new(Effect::BackdatedRun { run, dated, bind }, None, seqs));
    }
    Ok(LaterChanges { unexamined_run_records, ..LaterChanges::new(ledger, name, next_seq, changes)? })
}

/// No event is dated after this, unless it is misdated.
fn last_event_time(ledger: &Ledger) -> Result<Timestamp> {
    let (mut last, mut events_read) = (Timestamp::MIN, 0);
    for block in ledger.blocks_of(Class::Events).rev() {
        let block = block?;
        let latest_possible = block.header().time() + MAX_CLOCK_SKEW;
        if latest_possible <= last || events_read >= MAX_EVENTS_READ {
            return Ok(last.max(latest_possible));
        }
        for record in ledger.read(&block)?.records() {
            last = record.parse::<Event>("event")?.map_or(last, |event| last.max(event.time.min(latest_possible)));
            events_read += 1;
        }
    }
    Ok(last)
}

/// Every policy version from `next_seq` on, whenever it came into force.
pub fn policies(ledger: &Ledger, next_seq: u64) -> Result<Vec<Change>> {
    let mut changes = Vec::new();
    each_since(ledger, next_seq, Class::Permanent, "policy", |seq, Policy { version, since, by }| {
        let change = Change::new(Effect::Policy { version, since }, None, (seq..seq + 1).into());
        changes.push(Change { by: [by].into(), ..change });
    })?;
    Ok(changes)
}

/// The supersessions and replacements from `next_seq` on that name earlier records. Each such record is in only one of them.
pub fn left_out(ledger: &Ledger, next_seq: u64) -> Result<Vec<Change>> {
    let (mut supersessions, mut changes, mut taken) = (Vec::new(), Vec::new(), Ranges::from(next_seq..u64::MAX));
    each_since(ledger, next_seq, Class::Runs, "supersession", |seq, it: Supersession| supersessions.push((seq, it)))?;
    for (seq, Supersession { seqs, file, reason, by }) in supersessions {
        let seqs = seqs.without(&taken);
        taken.add_all(&seqs);
        let (events, run_records) = (count(ledger, &seqs, Class::Events)?, count(ledger, &seqs, Class::Runs)?);
        if events + run_records > 0 {
            let effect =
                Effect::Supersession { reason, run_records, left_out: LeftOut { seqs, runs: BTreeMap::new() } };
            let change = Change::new(effect, Some(events), (seq..seq + 1).into());
            changes.push(Change { by: by.into_iter().collect(), files: [file].into(), ..change });
        }
    }
    let (mut replaced, mut replacing) = (Vec::new(), Vec::new());
    each_since(ledger, next_seq, Class::State, "replacement", |seq, Replacement { pairs }| {
        for [earlier, successor] in pairs.into_iter().filter(|[earlier, _]| !taken.contains(*earlier)) {
            replaced.push(earlier);
            // The successor leads to the file that it was read from, unless it is made up.
            replacing.push(if (next_seq..seq).contains(&successor) { successor } else { seq });
        }
    })?;
    if !replaced.is_empty() {
        let seqs = Ranges::from_iter(replaced);
        let events = Some(seqs.count());
        let effect = Effect::Replacement(LeftOut { seqs, runs: BTreeMap::new() });
        changes.push(Change::new(effect, events, Ranges::from_iter(replacing)));
    }
    Ok(changes)
}

/// The erasures from `next_seq` on that remove earlier run records.
pub fn erased_run_records(ledger: &Ledger, next_seq: u64) -> Result<Vec<Change>> {
    let mut changes = Vec::new();
    for order in ledger.orders().iter().filter(|order| order.seq >= next_seq) {
        let RemovalTarget::ErasedSeqs(erased) = &order.removes else { continue };
        let run_records = count(ledger, &erased.within(&(0..next_seq)).collect(), Class::Runs)?;
        if run_records > 0 {
            let Authority { by, reason } = order.authority.clone();
            let effect = Effect::ErasedRunRecords { run_records, reason };
            changes.push(Change { by: [by].into(), ..Change::new(effect, None, (order.seq..order.seq + 1).into()) });
        }
    }
    Ok(changes)
}

/// Adds when each change was sealed, and what run records and the notes of `ingest` say of who did it.
pub(crate) fn add_provenance(ledger: &Ledger, changes: &mut [Change]) -> Result<()> {
    let wanted: Ranges = changes.iter().flat_map(|change| change.seqs.runs()).collect();
    let Some(first) = wanted.runs().next() else { return Ok(()) };
    let (mut names, mut files) = (BTreeMap::new(), BTreeMap::new());
    each_since(ledger, first.start, Class::Notes, "ingested", |_, note: Ingested| {
        for seq in note.seqs.runs().flat_map(|run| Vec::from_iter(wanted.within(&run))).flatten() {
            names.extend(note.by.clone().map(|by| (seq, by)));
            files.insert(seq, note.file.clone());
        }
    })?;
    ledger.for_each_record(Class::Runs, &wanted, |record| {
        if let Some(name) = record.parse::<Run>("run")?.and_then(|run| run.declared_by) {
            names.entry(record.seq).or_insert(name);
        }
        Ok(())
    })?;
    for change in changes {
        for run in change.seqs.runs() {
            change.by.extend(names.range(run.clone()).map(|(_, name)| name.clone()));
            change.files.extend(files.range(run).map(|(_, file)| file.clone()));
        }
        let first = change.seqs.runs().next().map(|run| ledger.block_with(run.start)).transpose()?.flatten();
        change.sealed = first.map(|block| block.header().time());
    }
    Ok(())
}

fn each_since<T: DeserializeOwned>(
    ledger: &Ledger,
    seq: u64,
    class: Class,
    type_name: &str,
    mut visit: impl FnMut(u64, T),
) -> Result<()> {
    ledger.for_each_record(class, &(seq..u64::MAX).into(), |record| {
        record.parse(type_name)?.into_iter().for_each(|parsed| visit(record.seq, parsed));
        Ok(())
    })
}

/// How many of `seqs` are in blocks of this class.
fn count(ledger: &Ledger, seqs: &Ranges, class: Class) -> Result<u64> {
    let blocks = ledger.blocks_holding(seqs, Some(class));
    blocks.map(|block| Ok(seqs.within(&block?.header().seqs()).map(|run| run.end - run.start).sum::<u64>())).sum()
}
