//! A watcher that outlives its process, as the bytes of one file.

use serde::{Deserialize, Serialize};
use serde_json::json;
use tollbook_engine::{Engine, Result};
use tollbook_ledger::Hash;

use super::Watcher;
use super::history::{History, Stored};
use crate::rule::{Rule, Watch};

/// The first line. The history's rows follow it.
#[derive(Serialize, Deserialize)]
struct Head {
    made_by: Hash,
    /// The size and the root of the checkpoint up to which all is judged.
    checkpoint: (u64, Hash),
    judged: u64,
    history: Stored,
}

impl Watcher {
    /// One for a command that is run again and again, which goes on from what [`Self::saved`] gave the last time. If
    /// that is of other rules, other budgets or another ledger, or records have since been removed, it judges everything.
    pub fn resumed(rules: &[Rule], saved: Option<&[u8]>, engine: &Engine) -> Result<Self> {
        let store = engine.store();
        let those = |is_wanted: fn(&&Rule) -> bool| rules.iter().filter(is_wanted).cloned().collect();
        let mut watcher = Self::new(those(|rule| rule.watch == Watch::Actors))?;
        watcher.recent = those(|rule| rule.recent && rule.watch != Watch::Actors);
        (watcher.judged, watcher.is_saved) = (Some(0), true);
        watcher.budgets = engine.options().budgets.clone();
        let (ledger, supersessions) = (store.ledger(), &store.context()?.supersessions);
        let restored = saved.and_then(|saved| {
            let (head, rows) = saved.split_at(saved.iter().position(|byte| *byte == b'\n')? + 1);
            let Head { made_by, checkpoint: (size, root), judged, history } = serde_json::from_slice(head).ok()?;
            let still_holds = made_by == watcher.fingerprint()
                && ledger.tree().root_at(size) == Some(root)
                && ledger.removed_since(judged).is_empty()
                && supersessions.iter().all(|(seq, _)| *seq < judged);
            Some((judged, still_holds.then(|| History::restored(history, rows))??))
        });
        if let Some((judged, history)) = restored {
            (watcher.judged, watcher.history, watcher.store) = (Some(judged), history, Some(store.clone()));
        }
        Ok(watcher)
    }

    /// For when the last pass has been recorded. `None` before the first.
    pub fn saved(&self) -> Option<Vec<u8>> {
        let (ledger, (history, rows)) = (self.store.as_ref()?.ledger(), self.history.stored());
        let checkpoint = (ledger.checkpoint().size, ledger.checkpoint().root);
        let head = Head { made_by: self.fingerprint(), checkpoint, judged: ledger.record_count(), history };
        Some([serde_json::to_vec(&head).ok()?, b"\n".into(), rows].concat())
    }

    /// Of all that decides what is remembered, and what was found.
    fn fingerprint(&self) -> Hash {
        let rules = self.rules.iter().chain(&self.recent);
        let rules: Vec<_> = rules
            .map(|it| {
                json!([
                    it.id,
                    it.severity,
                    it.key,
                    it.per_host,
                    it.case_key,
                    it.max_per_actor,
                    it.sql,
                    it.parameters,
                    it.history
                ])
            })
            .collect();
        Hash::of(
            json!([env!("CARGO_PKG_VERSION"), tollbook_queries::VIEWS, rules, self.budgets]).to_string().as_bytes(),
        )
    }
}
