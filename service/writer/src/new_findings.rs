//! `detect --new`: going on from where the last one stopped, with savepoints that are kept in the data folder.

use anyhow::{Context, Result, ensure};
use tollbook_detect::{Cache, Detected, Detector, Rule, RuleSet, Subject, resume};
use tollbook_engine::{Check, Engine, Period};
use tollbook_report::Coverage;
use tollbook_schemas::Finding;

use crate::findings::Recorded;
use crate::home::Home;
use crate::indicators::INDICATOR_RULE;
use crate::keys;
use crate::progress::Progress;
use crate::transaction::Transaction;

const KEY_PURPOSE: &str = "tollbook 2026 history of detections";
/// The names of the savepoints of `detect --new`, and of `serve`.
const DETECT_SAVEPOINTS: &str = "detect";
pub const SERVE_SAVEPOINTS: &str = "serve";

/// The result of `detect --new`, before it is recorded.
pub struct NewFindings {
    pub engine: Engine,
    /// All the findings, as `detect` makes them.
    pub detected: Detected,
    detector: Detector,
    /// The ids of the rules that give advice on the allowlist.
    advisory: Vec<String>,
}

impl Home {
    /// A detector that goes on from the savepoints of this name.
    pub fn detector(&self, name: &str, rules: Vec<Rule>, progress: &dyn Progress) -> Result<Detector> {
        let cache = self.savepoints(name)?;
        if let Some(path) = cache.distrusted() {
            progress
                .warn(&format!("{} was changed, or made with other keys, so all events are judged", path.display()));
        }
        Ok(Detector::new(rules, Some(cache)))
    }

    /// What `rules` find in all the events, at the cost of what has changed since `detect --new` or `serve` last ran them.
    /// `None` if neither has, or their savepoints cannot be read.
    pub async fn resume_detection(
        &self,
        rules: &RuleSet,
        progress: &dyn Progress,
    ) -> Result<Option<(Engine, Detected)>> {
        if !self.others.is_empty() || self.data.remote().is_some() {
            return Ok(None);
        }
        let caches = [DETECT_SAVEPOINTS, SERVE_SAVEPOINTS].into_iter().filter_map(|name| self.savepoints(name).ok());
        // Read these before opening the ledger, so that none is newer than it.
        let (caches, engine) = (caches.collect(), self.engine(Check::Size)?);
        let detected = resume(&engine, rules, caches, &|done, all| progress.show("detect", done, all)).await?;
        Ok(detected.map(|detected| (engine, detected)))
    }

    fn savepoints(&self, name: &str) -> Result<Cache> {
        ensure!(self.as_of.is_empty(), "savepoints are of the ledger as it is now, not as of a checkpoint");
        let key = keys::fingerprint_key(&self.keys).context(keys::NEEDED)?.derive(KEY_PURPOSE);
        Ok(Cache::open(self.data.cache().join(name), key)?)
    }
}

impl NewFindings {
    /// Runs `rules` on what has changed since the last time.
    pub async fn of(home: &Home, rules: &RuleSet, progress: &dyn Progress) -> Result<Self> {
        Self::since(DETECT_SAVEPOINTS, home, rules, progress).await
    }

    /// `savepoints` names those that say how far this caller has got.
    pub(crate) async fn since(savepoints: &str, home: &Home, rules: &RuleSet, progress: &dyn Progress) -> Result<Self> {
        let is_own = home.others.is_empty() && home.data.remote().is_none() && !home.data.is_read_only_copy();
        ensure!(is_own, "--new works on one ledger, which it must be able to write");
        let mut detector = home.detector(savepoints, rules.rules.clone(), progress)?;
        let engine = Engine::new(home.store()?, home.settings.engine_options(Check::Size)?)?;
        detector.retry_failures();
        let detected = detector.pass(&engine, true, &|done, all| progress.show("detect", done, all)).await?;
        let advisory = rules.rules.iter().filter(|rule| rule.subject == Subject::Allowlist).map(|rule| rule.id.clone());
        Ok(Self { engine, detected, detector, advisory: advisory.collect() })
    }

    /// The findings that cite a new event, or that add to what is recorded.
    pub fn news(&self) -> Result<Vec<&Finding>> {
        let book = self.engine.store().findings()?;
        // `indicators add` records the past matches of its list, which are still news here.
        let listed = self.engine.store().indicator_lists()?.seq.filter(|seq| *seq >= self.detector.first_new_seq());
        let is_newly_listed =
            |new: &Finding| new.rule == INDICATOR_RULE && listed.is_some() && book.seq_of(&new.id) > listed;
        let is_news = |new: &&Finding| {
            let mut newest = new.profile.iter().flat_map(|profile| &profile.newest);
            newest.any(|record| record.seq >= self.detector.first_new_seq())
                || is_newly_listed(new)
                || book.recorded(&new.id).is_none_or(|old| {
                    new.severity > old.severity
                        || (new.evidence_count > old.evidence_count && !self.advisory.contains(&new.rule))
                })
        };
        Ok(self.detected.findings.iter().filter(is_news).collect())
    }

    /// The coverage of the time since the earliest new event, if there is one.
    pub async fn coverage(&self, rules: &RuleSet) -> Result<Option<Coverage>> {
        let Some(since) = self.detector.new_since() else { return Ok(None) };
        let period = Period { since: Some(since).filter(|_| self.detector.first_new_seq() > 0), until: None };
        Ok(Some(Coverage::for_rules(&self.engine, period, &rules.rules).await?))
    }
}

impl Transaction<'_> {
    /// Records the findings as `detect` does, and saves the savepoints.
    pub fn record_new_findings(&mut self, found: &mut NewFindings) -> Result<Recorded> {
        let Detected { as_of, findings, ran, .. } = &found.detected;
        let recorded = self.record_findings_as_of(*as_of, findings, ran, Period::default())?;
        found.detector.save()?;
        Ok(recorded)
    }
}
