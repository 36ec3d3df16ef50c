//! Starting a new ledger that continues one which can no longer be written.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use tollbook_engine::Store;
use tollbook_ledger::{Class, DataDir, Error, Ledger, Ranges, VerifierKey, durable};
use tollbook_schemas::policy::PolicyVersion;
use tollbook_schemas::{Event, IndicatorList, IndicatorPart, Kind, Record, RunRecord};
use tollbook_sources::inherit_digests;

use crate::home::Home;
use crate::progress::Progress;
use crate::{indicators, keys};

/// What the operator says has become of the old ledger's keys.
#[derive(Clone, Copy, PartialEq)]
pub enum OldKeys {
    Here,
    Lost,
}

/// The records with which a continuing ledger starts.
struct Inheritance {
    policies: Vec<PolicyVersion>,
    indicators: Vec<(IndicatorList, Vec<IndicatorPart>)>,
    runs: Vec<RunRecord>,
    gap: Option<Event<'static>>,
}

impl Home {
    /// As [`Self::init`], for a ledger that cites `old` and inherits its cursors, digests, policy, indicators and open runs.
    pub fn init_continuing(
        &self,
        origin: &str,
        old: &DataDir,
        old_keys: OldKeys,
        progress: &dyn Progress,
    ) -> Result<VerifierKey> {
        let old = Ledger::open(old)?;
        let (last_signed, folder) = (self.keys.last_signed(&old), self.keys.root().display());
        let otherwise =
            "files are read again from their start, and no registered secret is masked until it is added again";
        ensure!(
            old_keys == OldKeys::Lost || keys::has_fingerprint_key(&self.keys),
            "the keys of {} are not in {folder}. Put them there, or name their folder with --keys. If they are lost, add \
             --keys-lost: {otherwise}",
            old.origin()
        );
        if matches!(last_signed, Err(Error::NoSigningKey(_))) {
            progress.warn(&format!(
                "{folder} never signed {}; without its fingerprint.key and secrets, {otherwise}",
                old.origin()
            ));
        }
        let inherited = self.inheritance(&old, progress)?;
        let key = self.create(origin, Some(&old))?;
        self.take_over(&old, inherited, progress).map(|()| key)
    }

    /// Finishes a [`Self::init_continuing`] that was interrupted in the folder of `own`.
    pub fn resume_continuing(&self, own: &Ledger, old: &DataDir, progress: &dyn Progress) -> Result<()> {
        let old = Ledger::open(old)?;
        ensure!(
            own.continues().is_some_and(|cited| cited.key == *old.keys().first()),
            "{} already holds a ledger, which does not continue {}",
            self.data.root().display(),
            old.origin()
        );
        let mut later = own.blocks_in(1..u64::MAX, None);
        let record = later.find(|block| !block.as_ref().is_ok_and(|it| it.header().class() == Some(Class::State)));
        let is_untouched = record.transpose()?.is_none();
        if is_untouched { self.take_over(&old, self.inheritance(&old, progress)?, progress) } else { Ok(()) }
    }

    fn inheritance(&self, old: &Ledger, progress: &dyn Progress) -> Result<Inheritance> {
        // A plain backup has no lock. A restored archive can have one, from a write that was refused.
        let is_archived = old.dir().remote().is_some() || durable::exists(&old.dir().restored())?;
        let is_original = !is_archived && durable::exists(&old.dir().lock())?;
        let is_whole =
            is_original && self.keys.last_signed(old).is_ok_and(|last| last.as_ref() == Some(old.checkpoint()));

        let policies = old.collect::<PolicyVersion>(Class::Permanent, PolicyVersion::TYPE)?;
        // Tolerate damage, which is one reason to start a new ledger.
        let runs = records_of_open_runs(old.dir()).unwrap_or_else(|cause| {
            progress.warn(&format!("declare again the runs that are still open, which cannot be read: {cause}"));
            Vec::new()
        });
        let indicators = indicators::read_all(old).unwrap_or_else(|cause| {
            progress.warn(&format!("add again the indicator lists, which cannot be read: {cause}"));
            Vec::new()
        });
        let policies = policies.into_iter().map(|(.., version)| version).collect();
        Ok(Inheritance { policies, indicators, runs, gap: (!is_whole).then(|| gap_after(old)) })
    }

    fn take_over(&self, old: &Ledger, inherited: Inheritance, progress: &dyn Progress) -> Result<()> {
        let mut ledger = self.open(progress)?;
        ledger.append(Class::Permanent, &inherited.policies)?;
        ledger.append_indicators(inherited.indicators)?;
        ledger.append(Class::Runs, &inherited.runs)?;
        ledger.append(Class::Events, &inherited.gap)?;
        inherit_digests(&mut ledger.writer, old)?;
        ledger.writer.commit()?;
        Ok(())
    }
}

/// The records of the runs that have neither ended nor lost a binding to another run.
fn records_of_open_runs(dir: &DataDir) -> Result<Vec<RunRecord>> {
    let store = Store::open(dir)?;
    let (mut seqs, mut records) = (Vec::new(), Vec::new());
    store.own_runs()?.each_run_since(0, |run| {
        if run.ended().is_none() && run.successors().next().is_none() {
            seqs.extend(run.seqs());
        }
    })?;
    let seqs: Ranges = seqs.into_iter().collect();
    store.ledger().for_each_record(Class::Runs, &seqs, |record| {
        records.extend(record.parse::<RunRecord>(RunRecord::TYPE)?);
        Ok(())
    })?;
    Ok(records)
}

fn gap_after(copy: &Ledger) -> Event<'static> {
    let mut gap = Event::new(copy.last_block().header().time(), Kind::Gap, None);
    let detail = format!(
        "{} was copied up to here; of what it sealed later, only what files and Kafka still hold is read again",
        copy.origin()
    );
    (gap.source, gap.detail) = (Some("restore".into()), Some(detail.into()));
    gap.end_time = Some(Timestamp::now().max(gap.time));
    gap
}
