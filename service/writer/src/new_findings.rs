//! `detect --new`: evaluating only the events since the last run, with a history kept in the data folder.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use tollbook_detect::{Detected, Rule, RuleSet, Watch, Watcher, detect};
use tollbook_engine::{Check, Engine, Period};
use tollbook_ledger::durable::{self, Access};
use tollbook_report::Coverage;

use crate::findings::{Changes, Recorded, adds_to_record};
use crate::home::Home;
use crate::keys;
use crate::progress::{Progress, Unit};
use crate::transaction::Transaction;

/// Whoever could edit the history could make anything look normal, so it is authenticated by a keyed hash.
const KEY_PURPOSE: &str = "tollbook 2026 history of detections";

/// The result of `detect --new`, before it is recorded.
pub struct NewFindings {
    pub engine: Engine,
    /// The findings that involve new events, or that add to what is recorded.
    pub detected: Detected,
    /// The ids of the rules that were not run.
    pub left_out: Vec<String>,
    watcher: Watcher,
    key: [u8; 32],
    history_path: PathBuf,
}

impl NewFindings {
    /// Runs `rules` on the events since the saved history.
    pub async fn of(home: &Home, rules: &RuleSet, progress: &dyn Progress) -> Result<Self> {
        Self::since("detect", home, rules, progress).await
    }

    /// `history` names the file in the cache that says how far this caller has got.
    pub(crate) async fn since(history: &str, home: &Home, rules: &RuleSet, progress: &dyn Progress) -> Result<Self> {
        let is_own = home.others.is_empty() && home.data.remote().is_none() && !home.data.is_read_only_copy();
        ensure!(is_own, "--new works on one ledger, which it must be able to write");
        let engine = Engine::new(home.store()?, home.settings.engine_options(Check::Size))?;
        let key = keys::fingerprint_key(&home.keys).context(keys::NEEDED)?.derive(KEY_PURPOSE);
        let history_path = home.data.cache().join(history);
        let saved = read_history(&history_path, &key, progress)?;
        let mut watcher = Watcher::resumed(&rules.rules, saved.as_deref(), &engine)?;
        drop(saved);
        let told = |taken, all| {
            progress.start("detect", Some(all), Unit::Items);
            progress.advance(taken);
        };
        let mut detected = watcher.pass(&engine, &told).await?;

        let with = |watch| rules.rules.iter().filter(move |rule: &&Rule| rule.watch == watch && !rule.recent);
        let own = RuleSet { rules: with(Watch::Everything).cloned().collect(), ..RuleSet::default() };
        let Detected { findings, broken, outcomes, .. } = detect(&engine, &own, &|| ()).await?;
        detected.findings.extend(findings);
        detected.broken.extend(broken);
        detected.outcomes.extend(outcomes);

        let (book, since) = (engine.store().findings()?, watcher.new_since());
        // A finding that is dated in the future would otherwise be new every time.
        let new_times = since.map(|since| since..=Timestamp::now());
        detected
            .findings
            .retain(|it| new_times.as_ref().is_some_and(|new| new.contains(&it.last_time)) || adds_to_record(book, it));
        detected.sort();
        Ok(Self {
            left_out: with(Watch::Review).map(|rule| rule.id.clone()).collect(),
            engine,
            detected,
            watcher,
            key,
            history_path,
        })
    }

    /// The coverage of the time since the earliest new event, if there is one.
    pub async fn coverage(&self, rules: &RuleSet) -> Result<Option<Coverage>> {
        let Some(since) = self.watcher.new_since() else { return Ok(None) };
        Ok(Some(Coverage::for_rules(&self.engine, Period { since: Some(since), until: None }, &rules.rules).await?))
    }
}

impl Transaction<'_> {
    /// Records the findings and saves the history. If a rule failed, the next run sees the same events again.
    pub fn record_new_findings(&mut self, found: &NewFindings) -> Result<Recorded> {
        let store = self.store_with_all_before(found.detected.as_of)?;
        let changes = Changes::adding(store.ledger(), store.findings()?, &found.detected.findings);
        let (_, recorded) = self.record(&changes)?;
        if let Some(saved) = found.watcher.saved().filter(|_| found.detected.broken.is_empty()) {
            let file = [blake3::keyed_hash(&found.key, &saved).as_bytes(), &saved[..]].concat();
            durable::create_dir(&self.home.data.cache(), Access::Shared)?;
            durable::replace(&found.history_path, &file, Access::Shared)?;
        }
        Ok(recorded)
    }
}

fn read_history(path: &Path, key: &[u8; 32], progress: &dyn Progress) -> Result<Option<Vec<u8>>> {
    let mut file = Vec::new();
    match durable::open_regular(path) {
        Err(cause) if cause.is_not_found() => return Ok(None),
        opened => std::io::Read::read_to_end(&mut opened?, &mut file).with_context(|| path.display().to_string())?,
    };
    let saved = file.split_first_chunk().filter(|(hash, saved)| blake3::keyed_hash(key, saved) == **hash);
    if saved.is_none() {
        progress.warn(&format!("{} was changed, or made with other keys, so all events are judged", path.display()));
    }
    Ok(saved.map(|(_, saved)| saved.to_vec()))
}
