//! The lists of several runs, and the keys that stand for their ids.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use tollbook_evidence::commitment::{RunList, RunTag};
use tollbook_ledger::{Error, Hash, Ledger, Ranges, Result};

/// A list for each run. None is empty.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Listing(BTreeMap<RunTag, RunList>);

/// Gathers `seq`s under run ids.
#[derive(Default)]
pub(crate) struct SeqsByRun(foldhash::HashMap<String, Ranges>);

/// Derives each run's key from a secret that only someone who has the ledger knows.
pub(crate) struct RunKeys(Hash);

impl Listing {
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&RunTag, &RunList)> {
        self.0.iter()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn get(&self, tag: &RunTag) -> Option<&RunList> {
        self.0.get(tag)
    }

    pub(crate) fn add(&mut self, tag: &RunTag, more: &RunList) {
        if !more.is_empty() {
            let list = self.0.entry(*tag).or_default();
            list.present.add_all(&more.present);
            list.erased.add_all(&more.erased);
        }
    }

    pub(crate) fn add_all(&mut self, other: &Self) {
        other.iter().for_each(|(tag, list)| self.add(tag, list));
    }

    /// Changes each list.
    pub(crate) fn map(&self, change: impl Fn(&RunTag, &RunList) -> RunList) -> Self {
        self.iter().map(|(tag, list)| (*tag, change(tag, list))).collect()
    }

    pub(crate) fn within(&self, seqs: &Range<u64>) -> Self {
        self.map(|_, list| list.within(seqs))
    }

    /// Only the records that are listed as present, and are among `seqs`.
    pub(crate) fn present_among(&self, seqs: &Ranges) -> Self {
        self.map(|_, list| RunList { present: list.present.intersection(seqs), erased: Ranges::default() })
    }

    pub(crate) fn without(&self, other: &Self) -> Self {
        self.map(|tag, list| match other.get(tag) {
            Some(it) => RunList { present: list.present.without(&it.present), erased: list.erased.without(&it.erased) },
            None => list.clone(),
        })
    }

    /// The records that any run has as present.
    pub(crate) fn present(&self) -> Ranges {
        self.0.values().flat_map(|list| list.present.runs()).collect()
    }
}

impl FromIterator<(RunTag, RunList)> for Listing {
    fn from_iter<I: IntoIterator<Item = (RunTag, RunList)>>(lists: I) -> Self {
        Self(lists.into_iter().filter(|(_, list)| !list.is_empty()).collect())
    }
}

impl SeqsByRun {
    pub(crate) fn add(&mut self, run_id: &str, seq: u64) {
        match self.0.get_mut(run_id) {
            Some(seqs) => seqs.insert(seq..seq + 1),
            None => _ = self.0.insert(run_id.into(), (seq..seq + 1).into()),
        }
    }

    pub(crate) fn into_lists(self, keys: &RunKeys) -> impl Iterator<Item = (RunTag, RunList)> {
        let tagged = |(id, present): (String, Ranges)| (keys.tag(&id), RunList { present, erased: Ranges::default() });
        self.0.into_iter().map(tagged)
    }
}

impl RunKeys {
    pub(crate) fn of(ledger: &Ledger) -> Result<Self> {
        let genesis = ledger.blocks_of(tollbook_ledger::Class::Permanent).next().transpose()?;
        let genesis = genesis.ok_or_else(|| Error::Damaged("the ledger has no genesis record".into()))?;
        Ok(Self(ledger.read(&genesis)?.secret_hash()))
    }

    pub(crate) fn key(&self, run_id: &str) -> Hash {
        blake3::keyed_hash(&self.0.0, run_id.as_bytes()).into()
    }

    pub(crate) fn tag(&self, run_id: &str) -> RunTag {
        RunTag::new(&self.key(run_id), run_id)
    }
}
