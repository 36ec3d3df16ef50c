//! Erasing and pruning: planning what an order covers, and applying it to the segments and all derived data.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use tollbook_commitments::{Annex, needed_commitments};
use tollbook_engine::{Engine, Store};
use tollbook_formats::mask_text;
use tollbook_ledger::control::{Authority, RemovalTarget};
use tollbook_ledger::manifest::remove_table_files;
use tollbook_ledger::{Block, Class, Error, Ranges, Writer, durable};
use tollbook_schemas::{Finding, Record, RunRecord};
use tollbook_sources::digests_of_erased;

use crate::change_set::LockScope;
use crate::home::Home;
use crate::needed_runs::needed_run_blocks;
use crate::open_ledger::OpenLedger;
use crate::progress::Progress;
use crate::queue::Queue;
use crate::selection::{events_where, records_of_run};
use crate::service_paths;
use crate::snapshot::{self, Purpose};

/// How many records a preview shows.
const PREVIEWED: usize = 20;
/// This rule cites no event because it quotes only the policy.
const RULE_WITHOUT_EVENTS: &str = "stale_rule";

/// What to erase: the union of these parts.
#[derive(Default)]
pub struct Selection {
    pub seqs: Ranges,
    pub run: Option<String>,
    /// A condition on `events`, in SQL.
    pub condition: Option<String>,
}

/// A planned erasure.
pub struct Erasure {
    pub seqs: Ranges,
    /// How many records of each type.
    pub counts: BTreeMap<String, u64>,
    /// The first few, each with its `seq`, type and text.
    pub preview: Vec<(u64, String, String)>,
}

/// A planned pruning.
pub struct Pruning {
    pub blocks: Ranges,
    pub events: u64,
    pub records: u64,
    /// Old run records that stay because newer events need them.
    pub kept_run_records: u64,
}

impl Erasure {
    /// Plans to erase the selected records that still exist, and the findings that may quote them.
    pub async fn plan(engine: &Engine, selection: Selection) -> Result<Self> {
        let (store, mut chosen) = (engine.store(), selection.seqs);
        let ledger = store.ledger();
        if let Some(beyond) = chosen.within(&(ledger.record_count()..u64::MAX)).next() {
            bail!("the ledger has no record {}", beyond.start);
        }
        if let Some(run) = &selection.run {
            chosen.add_all(&records_of_run(engine, run).await?);
        }
        if let Some(condition) = &selection.condition {
            chosen.add_all(&events_where(engine, condition, &Default::default()).await?);
        }

        let chosen = store.with_merged(chosen)?;

        let mut plan = Self { seqs: Ranges::default(), counts: BTreeMap::new(), preview: Vec::new() };
        let (mut times, mut runs) = (BTreeMap::<Option<String>, BTreeSet<Timestamp>>::new(), BTreeSet::new());
        // A run's events may all be in other ledgers while its findings are here.
        runs.extend(selection.run);
        for block in ledger.blocks_holding(&chosen, None) {
            let block = &block?;
            for record in ledger.read(block)?.records().filter(|record| chosen.contains(record.seq)) {
                if !block.header().class().is_some_and(Class::is_erasable) {
                    bail!(
                        "record {} is the ledger's own {} record, which cannot be erased",
                        record.seq,
                        record.type_name
                    );
                }
                runs.extend(record.parse::<RunRecord>(RunRecord::TYPE)?.map(|run| run.run_id));
                plan.add(record);
            }
        }
        store.each_event_with_run(&chosen, |stored, run| {
            times.entry(run.map(str::to_owned)).or_default().insert(stored.event.time);
        })?;

        // Erase every version of a finding if any version could quote an erased record. `detect` recreates it.
        let findings = ledger.collect::<Finding>(Class::Notes, Finding::TYPE)?;
        let quotes = |finding: &Finding| {
            let (actor, last_time) = (finding.run_or_session(), finding.last_time.max(finding.first_time));
            let could_be_its_own = |(run, times): (&Option<String>, &BTreeSet<Timestamp>)| {
                let is_of_many_runs = actor.is_none() || finding.is_mixed("actor") || finding.is_mixed("run_id");
                let is_of_its_run = is_of_many_runs || [&finding.run_id, &actor].contains(&run);
                is_of_its_run && times.range(finding.first_time..=last_time).next().is_some()
            };
            let cites_only_some = finding.evidence_count > finding.evidence.len() as u64;
            // A rule that selects no `seq` may have taken its text from any event or run.
            let cites_none = finding.evidence.is_empty() && finding.rule != RULE_WITHOUT_EVENTS;
            finding.evidence_in(ledger.origin()).any(|seq| chosen.contains(seq))
                || actor.as_ref().is_some_and(|run| runs.contains(run))
                || (cites_only_some && times.iter().any(could_be_its_own))
                || (cites_none && !(times.is_empty() && runs.is_empty()))
        };
        let quoting: Ranges = findings
            .iter()
            .filter(|(seq, _, finding)| quotes(finding) && !chosen.contains(*seq))
            .map(|(seq, ..)| *seq)
            .collect();
        ledger.for_each_record(Class::Notes, &quoting, |record| {
            plan.add(record);
            Ok(())
        })?;
        Ok(plan)
    }

    /// Gives the warnings that carrying it out would give.
    pub fn foresee(&self, store: &Store, progress: &dyn Progress) -> Result<()> {
        // Only the loss of a run record or a supersession can move other records.
        if store.ledger().blocks_holding(&self.seqs, Some(Class::Runs)).next().is_some() {
            annex(store, RemovalTarget::ErasedSeqs(self.seqs.clone()), progress)?;
        }
        Ok(())
    }

    fn add(&mut self, record: tollbook_ledger::Record) {
        let Some(json) = record.json else { return };
        self.seqs.insert(record.seq..record.seq + 1);
        *self.counts.entry(record.type_name.into()).or_default() += 1;
        if self.preview.len() < PREVIEWED {
            self.preview.push((record.seq, record.type_name.into(), String::from_utf8_lossy(json).into_owned()));
        }
    }
}

impl Pruning {
    /// The blocks sealed before `cutoff` that nothing newer depends on.
    pub fn plan(store: &Store, cutoff: Timestamp) -> Result<Self> {
        let ledger = store.ledger();
        let first_kept = ledger.first_block_since(cutoff)?.map_or(ledger.record_count(), |it| it.header().seqs().start);
        let needed = needed_run_blocks(store, first_kept)?;
        let guarding_erasures = digests_of_erased(ledger)?;
        let needed_manifests = ledger.needed_manifests()?;
        let needed_commitments = needed_commitments(ledger, first_kept)?;
        let indicators = store.indicator_lists()?.seqs();
        let mut plan = Self { blocks: Ranges::default(), events: 0, records: 0, kept_run_records: 0 };
        for block in ledger.blocks_holding(&(0..first_kept).into(), None) {
            let block = block?;
            let (number, count) = (block.header().number(), block.header().seqs().count() as u64);
            match block.header().class() {
                Some(Class::Permanent) | None => continue,
                // They name the files that the next snapshot must keep or remove.
                Some(Class::Manifest) if needed_manifests.contains(number) => continue,
                Some(Class::Commitments) if needed_commitments.overlaps(&block.header().seqs()) => continue,
                Some(Class::State) if guarding_erasures.contains(number) => continue,
                Some(Class::Indicators) if indicators.overlaps(&block.header().seqs()) => continue,
                Some(Class::Runs) if needed.contains(&number) => {
                    plan.kept_run_records += count;
                    continue;
                }
                Some(Class::Events) => plan.events += count,
                Some(_) => {}
            }
            plan.blocks.insert(number..number + 1);
            plan.records += count;
        }
        Ok(plan)
    }

    fn annex(&self, store: &Store, progress: &dyn Progress) -> Result<Vec<Block>> {
        if self.blocks.is_empty() {
            return Ok(Vec::new());
        }
        annex(store, RemovalTarget::PrunedBlocks(self.blocks.clone()), progress)
    }
}

impl Home {
    /// Prunes what was sealed before `cutoff`, even on a full disk. Returns the plan that it carried out.
    pub fn prune(&self, cutoff: Timestamp, by: &str, reason: &str, progress: &dyn Progress) -> Result<Pruning> {
        // Opening the ledger may discard old blocks to make room, so first try everything else that can fail.
        let foreseen = Store::open(&self.data)?;
        let mut plan = Pruning::plan(&foreseen, cutoff)?;
        let mut annex = plan.annex(&foreseen, progress)?;
        self.authority(by, reason)?;
        let mut ledger = self.open_to_prune(|| self.lease_over_socket(), &plan.blocks, progress)?;
        if ledger.writer.checkpoint() != foreseen.ledger().checkpoint() {
            let store = Store::open(&self.data)?;
            let foreseen_blocks = std::mem::replace(&mut plan, Pruning::plan(&store, cutoff)?).blocks;
            if plan.blocks != foreseen_blocks || has_new_commitment_or_removal(&store, &foreseen) {
                annex = plan.annex(&store, progress)?;
            }
        }
        ledger.prune(&plan, annex, by, reason)?;
        ledger.close();
        Ok(plan)
    }

    /// Prunes from inside `serve`. The writer orders it and rewrites the segments; snapshots are rebuilt on this thread.
    pub fn prune_for_retention(&self, queue: &Queue, plan: &Pruning, progress: &dyn Progress) -> Result<()> {
        let (by, reason) = ("tollbook", "retention");
        let turn = queue.begin(LockScope::Everything);
        let annex = plan.annex(&Store::latest(&self.data)?, progress)?;
        let Some(turn) = turn else {
            return queue.open_to_prune(self, &plan.blocks, progress)?.prune(plan, annex, by, reason);
        };
        let (blocks, authority) = (plan.blocks.clone(), self.authority(by, reason)?);
        queue.run(|ledger| {
            ledger.writer.order_pruning(blocks, authority, annex)?;
            ledger.remove_text()
        })?;
        match snapshot::refresh(&self.data, Purpose::Repair, progress, |write| turn.commit(write).map(drop)) {
            Ok(_) => queue.run(|ledger| Ok(ledger.writer.finish_removal()?)),
            // The writer can also discard the snapshots, if there is no room for new ones.
            Err(_) => queue.run(|ledger| ledger.finish_removal()),
        }
    }

    /// Masks the name and the reason. An order is permanent, and someone may paste the secret being erased into its reason.
    fn authority(&self, by: &str, reason: &str) -> Result<Authority> {
        Ok(Authority { by: by.into(), reason: mask_text(&self.scanner()?, reason) })
    }
}

impl OpenLedger<'_> {
    /// Seals the order, and removes the text from the segments and all derived data.
    pub fn erase(&mut self, erasure: Erasure, by: &str, reason: &str) -> Result<()> {
        let target = RemovalTarget::ErasedSeqs(erasure.seqs.clone());
        let annex = annex(&Store::open(&self.home.data)?, target, self.progress)?;
        self.writer.order_erasure(erasure.seqs, self.home.authority(by, reason)?, annex)?;
        self.finish_removal()
    }

    /// Also finishes an earlier removal, which may have been waiting for the space that this one frees.
    fn prune(&mut self, pruning: &Pruning, annex: Vec<Block>, by: &str, reason: &str) -> Result<()> {
        if !pruning.blocks.is_empty() {
            self.writer.order_pruning(pruning.blocks.clone(), self.home.authority(by, reason)?, annex)?;
        }
        if self.writer.has_unfinished_removal() { self.finish_removal() } else { Ok(()) }
    }

    pub(crate) fn finish_removal(&mut self) -> Result<()> {
        self.remove_text()?;
        if self.had_snapshots || durable::exists(&self.home.data.snapshots())? {
            self.rebuild_snapshots()?;
        } else {
            remove_table_files(&self.home.data, |_| false)?;
        }
        Ok(self.writer.finish_removal()?)
    }

    /// Takes the removed records out of the segments, the outboxes and the cache.
    fn remove_text(&mut self) -> Result<()> {
        self.writer.apply_removals().context("an erasure or pruning is signed, and cannot be finished yet")?;
        service_paths::clear_outbox_text(&self.home.data)?;
        Ok(durable::remove(&self.home.data.cache())?)
    }

    /// The old files hold the removed text and must go. New ones only save time, so they are skipped on a full disk.
    fn rebuild_snapshots(&mut self) -> Result<()> {
        // The second attempt has the room that the old files took.
        for _ in 0..2 {
            match snapshot::refresh(&self.home.data, Purpose::Repair, self.progress, |write| {
                self.apply(write.encode()?).map(drop)
            }) {
                Err(cause) if is_disk_full(&cause) => {
                    self.writer.discard_snapshots()?;
                    // The write that failed may have been the manifest's, which stops the writer.
                    self.writer.release();
                    self.writer = Writer::open(&self.home.data, &self.home.keys, &[])?;
                }
                rebuilt => return rebuilt.map(drop),
            }
        }
        self.progress
            .warn("there is no room for snapshots; queries read the ledger until `tollbook snapshot` has room");
        Ok(())
    }
}

/// Neither damage nor a full disk may keep records from being removed, so with those the order gets no annex.
fn annex(store: &Store, target: RemovalTarget, progress: &dyn Progress) -> Result<Vec<Block>> {
    match tollbook_commitments::annex(store, target) {
        Err(tollbook_engine::Error::Ledger(cause)) if cause.is_disk_full() || matches!(cause, Error::Damaged(_)) => {
            progress.warn(&format!(
                "`verify --deep` will be unable to check the commitments that list these records: {cause}"
            ));
            Ok(Vec::new())
        }
        made => {
            let Annex { blocks, moved } = made?;
            if !moved.is_empty() {
                progress.warn(&format!(
                    "without these records, seq {moved} go to a run that earlier commitments list without them, and `verify --deep` \
                     says COULD NOT CHECK until they are erased or pruned too; to avoid that, erase only events, with --where"
                ));
            }
            Ok(blocks)
        }
    }
}

fn has_new_commitment_or_removal(store: &Store, earlier: &Store) -> bool {
    let (ledger, known) = (store.ledger(), earlier.ledger().record_count());
    ledger.has_removal_since(known) || ledger.blocks_since(known, Class::Commitments).next().is_some()
}

fn is_disk_full(error: &anyhow::Error) -> bool {
    let of_ledger = match error.downcast_ref() {
        Some(tollbook_engine::Error::Ledger(cause)) => Some(cause),
        _ => error.downcast_ref(),
    };
    of_ledger.is_some_and(Error::is_disk_full)
}
