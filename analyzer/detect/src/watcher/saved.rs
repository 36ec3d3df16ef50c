//! Saves a watcher to bytes and restores it, for `detect --new`.

use serde::{Deserialize, Serialize};
use serde_json::json;
use tollbook_engine::{Engine, Result};
use tollbook_ledger::Hash;

use super::Watcher;
use super::history::{History, Stored};
use crate::rule::{Rule, Watch};

/// The file's first line, as JSON. The history's rows follow it.
#[derive(Serialize, Deserialize)]
struct Header {
    made_by: Hash,
    /// The size and the root of the checkpoint up to which all is judged.
    checkpoint: (u64, Hash),
    judged: u64,
    history: Stored,
}

impl Watcher {
    /// A watcher that continues from what [`Self::saved`] returned. It judges everything again if the rules, the budgets or the
    /// ledger differ, or if records have since been removed.
    pub fn resumed(rules: &[Rule], saved: Option<&[u8]>, engine: &Engine) -> Result<Self> {
        let store = engine.store();
        let those = |is_wanted: fn(&&Rule) -> bool| rules.iter().filter(is_wanted).cloned().collect();
        let mut watcher = Self::new(those(|rule| rule.watch == Watch::Actors))?;
        watcher.recent = those(|rule| rule.recent && rule.watch != Watch::Actors);
        (watcher.judged, watcher.is_saved) = (Some(0), true);
        watcher.budgets = engine.options().budgets.clone();
        let (ledger, supersessions) = (store.ledger(), store.own_runs()?.supersessions());
        let restored = saved.and_then(|saved| {
            let (head, rows) = saved.split_at(saved.iter().position(|byte| *byte == b'\n')? + 1);
            let Header { made_by, checkpoint: (size, root), judged, history } = serde_json::from_slice(head).ok()?;
            let still_holds = made_by == watcher.fingerprint()
                && ledger.tree().root_at(size).ok()? == Some(root)
                && !ledger.has_removal_since(judged)
                && supersessions.iter().all(|(seq, _)| *seq < judged);
            Some((judged, still_holds.then(|| History::restored(history, rows))??))
        });
        if let Some((judged, history)) = restored {
            (watcher.judged, watcher.history, watcher.store) = (Some(judged), history, Some(store.clone()));
        }
        Ok(watcher)
    }

    /// The bytes to save once the last pass has been recorded. `None` before the first pass.
    pub fn saved(&self) -> Option<Vec<u8>> {
        let (ledger, (history, rows)) = (self.store.as_ref()?.ledger(), self.history.stored());
        let checkpoint = (ledger.checkpoint().size, ledger.checkpoint().root);
        let head = Header { made_by: self.fingerprint(), checkpoint, judged: ledger.record_count(), history };
        Some([serde_json::to_vec(&head).ok()?, b"\n".into(), rows].concat())
    }

    /// A hash of everything that affects the history and the findings.
    fn fingerprint(&self) -> Hash {
        let describe =
            |Rule { id, severity, key, per_host, case_key, max_per_actor, sql, parameters, history, .. }: &Rule| {
                json!([id, severity, key, per_host, case_key, max_per_actor, sql, parameters, history])
            };
        let rules: Vec<_> = self.rules.iter().chain(&self.recent).map(describe).collect();
        let inputs = json!([env!("CARGO_PKG_VERSION"), tollbook_queries::VIEWS, rules, self.budgets]);
        Hash::of(inputs.to_string().as_bytes())
    }
}
