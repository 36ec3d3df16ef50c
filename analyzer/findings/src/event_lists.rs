//! The events of findings that have more than their own records cite. A finding that grows seals only its new events.

use std::collections::BTreeMap;
use std::sync::Arc;

use tollbook_ledger::{Class, Hash, Ledger, Ranges, Result};
use tollbook_schemas::{Finding, FindingEvents, Record};

/// Where each finding's newest list is.
#[derive(Clone, Default)]
pub struct EventLists(Arc<BTreeMap<String, Newest>>);

#[derive(Clone)]
struct Newest {
    seq: u64,
    count: u64,
    hash: String,
}

impl EventLists {
    /// The record to seal for a finding that a rule has just made, unless its events are all listed.
    pub fn next_record(&self, finding: &Finding) -> Option<FindingEvents> {
        let all = &finding.further_events[..];
        let is_prefix = |it: &&Newest| all.get(..it.count as usize).is_some_and(|first| hash(first) == it.hash);
        let earlier = self.0.get(&finding.id).filter(is_prefix);
        let new = &all[earlier.map_or(0, |it| it.count as usize)..];
        (!new.is_empty()).then(|| FindingEvents {
            finding: finding.id.clone(),
            extends: earlier.map(|it| it.seq),
            seqs: new.iter().copied().collect::<Ranges>().into(),
            count: all.len() as u64,
            hash: hash(all),
        })
    }

    /// The `seq`s of a recorded finding's events, apart from those that it cites.
    pub fn further_events(&self, ledger: &Ledger, finding: &Finding) -> Result<Ranges> {
        let has_more = finding.evidence_count > finding.evidence.len() as u64;
        let (mut runs, mut next) = (Vec::new(), self.0.get(&finding.id).filter(|_| has_more).map(|it| it.seq));
        while let Some(seq) = next.take() {
            ledger.for_each_record(Class::Notes, &(seq..seq + 1).into(), |record| {
                if let Some(list) = record.parse::<FindingEvents>(FindingEvents::TYPE)? {
                    runs.extend(list.seqs);
                    next = list.extends.filter(|earlier| *earlier < seq);
                }
                Ok(())
            })?;
        }
        Ok(runs.into())
    }

    pub(crate) fn add(&mut self, FindingEvents { finding, count, hash, .. }: FindingEvents, seq: u64) {
        Arc::make_mut(&mut self.0).insert(finding, Newest { seq, count, hash });
    }
}

fn hash(seqs: &[u64]) -> String {
    Hash::of(Vec::from_iter(seqs.iter().map(|seq| seq.to_be_bytes())).as_flattened()).to_string()
}
