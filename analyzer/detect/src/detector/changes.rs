//! How far back the records since the last pass reach.

use std::collections::{BTreeMap, HashMap};

use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tollbook_engine::findings::{FindingStore, short_hash};
use tollbook_engine::{Engine, Parameter, Result, Store};
use tollbook_ledger::Hash;
use tollbook_queries::detector::FIRST_NEW;
use tollbook_schemas::Finding;
use tollbook_schemas::time::{EARLIEST_PLAUSIBLE, nanos};

use crate::rule_rows::times;

/// The ledger as a pass saw it.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Seen {
    pub records: u64,
    /// The size and the root of its checkpoint.
    checkpoint: (u64, [u8; 32]),
    policies: usize,
    /// For each finding that rules see as harmless or confirmed, a hash of what they see.
    judgements: BTreeMap<String, String>,
    /// The runs that lasted over a day, or had misdated events.
    pub scattered_runs: BTreeMap<String, ScatteredRun>,
}

/// A long or misdated run as a pass saw it. A later run record can take events from it, however long ago it ended.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct ScatteredRun {
    /// The earliest time of its rows in baselines.
    pub rows_from: i64,
    pub ended: i64,
    /// The times of its first and last event, also if those are misdated.
    pub times: (i64, i64),
    pub events: i64,
}

/// What has changed since a pass.
#[derive(Default)]
pub(super) struct Changes {
    pub first_seq: u64,
    /// The earliest time at which an event is new, has moved to another run, or must be judged by another policy, list or triage.
    pub earliest: i64,
    /// The time of the earliest event that is new, or may have moved. A misdated one counts from when it was sealed.
    pub first_new: Option<i64>,
    /// The runs that may have changed, apart from those with new events.
    pub run_ids: Vec<String>,
    /// The scattered runs that may have lost events to another run.
    pub doubtful_run_ids: Vec<String>,
}

impl Seen {
    pub(super) fn of(engine: &Engine, scattered_runs: BTreeMap<String, ScatteredRun>) -> Result<Self> {
        let store = engine.store();
        let (ledger, policies) = (store.ledger(), store.policies()?.len());
        let checkpoint = (ledger.checkpoint().size, ledger.checkpoint().root.0);
        Ok(Self {
            records: engine.first_unread_seq(),
            checkpoint,
            policies,
            judgements: judgements(store.findings()?),
            scattered_runs,
        })
    }

    /// Whether `store` is that ledger, with records added and none removed or superseded.
    pub(super) fn is_continued_by(&self, store: &Store) -> Result<bool> {
        let (ledger, (size, root)) = (store.ledger(), self.checkpoint);
        Ok(self.records == 0
            || (ledger.tree().root_at(size)? == Some(Hash(root))
                && !ledger.has_removal_since(self.records)
                && !store.run_changes_since(self.records)?.has_supersession))
    }

    pub(super) async fn changes(&self, engine: &Engine) -> Result<Changes> {
        let (store, first_seq) = (engine.store(), self.records);
        if first_seq == 0 {
            return Ok(Changes { first_seq, earliest: i64::MIN, first_new: Some(i64::MIN), ..Changes::default() });
        }
        let parameters = [("first_seq".into(), Parameter::Whole(first_seq as i64))].into();
        let rows: Vec<_> = engine.query(FIRST_NEW, &parameters).await?.try_collect().await?;
        let first_new =
            rows.first().map(|rows| times(rows, "time")).transpose()?.and_then(|it| it.iter().flatten().next());
        let (runs, policies) = (store.run_changes_since(first_seq)?, store.policies()?);
        let policies = policies.iter().skip(self.policies).map(|policy| nanos(policy.version.since));
        let mut changes =
            Changes { first_seq, earliest: i64::MAX, first_new, run_ids: runs.run_ids, ..Changes::default() };
        let relisted = engine.first_contact_relisted_since(first_seq).await?;
        changes.earliest = policies.chain(relisted).chain(first_new).chain(runs.moved_from).min().unwrap_or(i64::MAX);
        changes.first_new =
            first_new.into_iter().chain(runs.moved_from.filter(|time| *time >= EARLIEST_PLAUSIBLE)).min();
        let doubtful =
            self.scattered_runs.iter().filter(|(_, run)| runs.moved_from.is_some_and(|time| time <= run.times.1));
        changes.doubtful_run_ids = doubtful.map(|(id, _)| id.clone()).collect();
        self.add_triage(store.findings()?, &mut changes);
        Ok(changes)
    }

    /// A judgement can change its finding's vote, and any finding of its rule for the same host.
    fn add_triage(&self, book: &FindingStore, changes: &mut Changes) {
        let (old, new) = (&self.judgements, judgements(book));
        let ids = old.keys().chain(new.keys()).filter(|id| old.get(*id) != new.get(*id));
        let judged: Vec<&Finding> = ids.filter_map(|id| book.recorded(id)).collect();
        if judged.is_empty() {
            return;
        }
        let mut first_times = HashMap::new();
        for finding in book.findings() {
            let first = first_times.entry((&finding.rule, &finding.host)).or_insert(finding.first_time);
            *first = finding.first_time.min(*first);
        }
        for finding in judged {
            // A finding about many actors speaks for their task's earlier runs too.
            let first =
                if finding.is_mixed("actor") { i64::MIN } else { nanos(first_times[&(&finding.rule, &finding.host)]) };
            changes.earliest = changes.earliest.min(first);
            changes.run_ids.extend(finding.run_id.clone());
        }
    }
}

fn judgements(book: &FindingStore) -> BTreeMap<String, String> {
    let harmless = book.harmless().map(|(it, triage)| {
        let seen = json!([
            it.actor,
            it.task,
            it.host,
            triage.resolution,
            it.detail("signal"),
            it.detail("parameter"),
            it.size()
        ]);
        (it, seen)
    });
    let confirmed = book.findings().filter(|it| book.was_confirmed(&it.id)).map(|it| (it, json!(it.actor)));
    harmless.chain(confirmed).map(|(it, seen)| (it.id.clone(), short_hash(&seen.to_string()))).collect()
}
