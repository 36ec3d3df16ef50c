//! Several ledgers read as one. A run's records may be in another ledger than its events.

use std::collections::BTreeSet;
use std::sync::Arc;

use rayon::prelude::*;
use tollbook_attribution::RunTables;
use tollbook_ledger::{Class, DataDir, SignedCheckpoint};
use tollbook_schemas::policy::PolicyVersion;
use tollbook_schemas::{Record, SnapshotFile};

use super::Store;
use crate::error::{Error, Result};

/// To number records across ledgers, the `n`th ledger's `seq` is offset by `n` times this.
pub const LEDGER_SPAN: u64 = 1 << 48;
const MAX_LEDGERS: usize = (i64::MAX as u64 / LEDGER_SPAN) as usize;

impl Store {
    /// Opens several ledgers as one. Where their findings or triage differ, the earlier ledger wins. `as_of` is empty, or has
    /// a checkpoint of each.
    pub fn open_many(first: &DataDir, others: &[DataDir], as_of: &[SignedCheckpoint]) -> Result<Self> {
        if others.is_empty() {
            return Self::latest(first)?.as_of_own(as_of);
        }
        let dirs: Vec<&DataDir> = [first].into_iter().chain(others).collect();
        let open = |dir: &&DataDir| {
            Self::open(dir)?.as_of_own(as_of).and_then(|store| store.own_runs().map(drop).map(|()| store))
        };
        let mut members: Vec<Self> = dirs.par_iter().map(open).collect::<Result<_>>()?;
        let mut origins = BTreeSet::new();
        if let Some(duplicate) =
            members.iter().find(|it| !origins.insert(it.ledger.origin()) || origins.len() > MAX_LEDGERS)
        {
            let (origin, place) = (duplicate.ledger.origin(), duplicate.ledger.dir().root().display());
            return Err(Error::Invalid(format!("{place} is a second ledger named {origin:?}; give each ledger once")));
        }

        let with_runs: Vec<&Self> = members.iter().filter(|it| it.has_runs()).collect();
        let mut all_runs = RunTables::default();
        for (place, member) in (0..).zip(&with_runs) {
            match place {
                0 => all_runs = RunTables::clone(member.own_runs()?),
                _ => all_runs.add_ledger(&member.ledger, member.own_runs()?, place * LEDGER_SPAN)?,
            }
        }
        let all_runs = Arc::new(all_runs);
        let (mut findings, ledgers_with_runs) = (members[0].findings()?.clone(), with_runs.len());
        for (place, member) in (0..).zip(&mut members) {
            if ledgers_with_runs > usize::from(member.has_runs()) {
                member.joint = Some(all_runs.clone());
            }
            if place > 0 {
                findings.merge(member.findings()?, place * LEDGER_SPAN);
            }
        }
        let first = members.remove(0);
        Ok(Self { findings: findings.into(), others: members, ..first })
    }

    /// This ledger, and then those that are read with it.
    pub fn members(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(&self.others)
    }

    /// A warning for each ledger whose newest policy differs from the one in use.
    pub(crate) fn overruled_policies(&self) -> Result<Vec<String>> {
        let mut newest = Vec::new();
        for member in self.members().filter(|_| !self.others.is_empty()) {
            let last = member.ledger.collect::<PolicyVersion>(Class::Permanent, PolicyVersion::TYPE)?.pop();
            newest.extend(last.map(|(.., version)| (member.ledger.origin(), version.policy)));
        }
        let Some(((first, policy), others)) = newest.split_first() else { return Ok(Vec::new()) };
        let warning =
            |origin| format!("{origin} has a different policy from {first}; all events are judged by {first}'s");
        Ok(others.iter().filter(|(_, own)| own != policy).map(|(origin, _)| warning(origin)).collect())
    }

    /// Drops the files that have an event whose run or phase the other ledgers' records change.
    pub(super) fn retain_valid_across_ledgers(&self, files: &mut Vec<&SnapshotFile>) {
        if let Some(joint) = &self.joint {
            *files = files.par_iter().copied().filter(|file| self.has_attribution_of(file, joint)).collect();
        }
    }

    /// Advice for when events had to be read from the ledger instead of from snapshot files.
    pub(crate) fn speed_hint(&self) -> &'static str {
        match self.joint {
            _ if self.is_as_of() => "no snapshot file has them as they were at that checkpoint",
            Some(_) => {
                "`tollbook snapshot` makes queries faster, and so does keeping a run's records in the ledger of its events"
            }
            None => "`tollbook snapshot` makes queries faster",
        }
    }

    fn has_runs(&self) -> bool {
        self.ledger.blocks_of(Class::Runs).next().is_some()
    }
}
