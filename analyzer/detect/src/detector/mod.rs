//! Runs rules on a ledger, one part at a time, in order of time.
//!
//! A part holds the actors that ended in one stretch of time. The signals whose subject is an actor run on each part, and see
//! earlier parts only through `baseline`. What a part leaves to the next is a savepoint. A later pass goes on from the newest
//! savepoint that nothing has since changed, so its findings are those of a pass from the start. The other signals run once,
//! on the whole ledger and the views that were kept from each part.

mod actors;
mod blobs;
mod cache;
mod changes;
mod judge;
mod kept;
mod parts;
mod plan;
mod savepoints;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tollbook_engine::tables::INDICATORS;
use tollbook_engine::{Baselines, Engine, Error, Result};
use tollbook_functions::PeerHistory;
use tollbook_ledger::Hash;
use tollbook_schemas::Finding;
use tollbook_schemas::time::from_nanos;

use crate::detected::Detected;
use crate::grouping::{Grouping, Groups};
use crate::rule::{Rule, Subject};
use crate::rule_set::RuleSet;
use actors::Actors;
use blobs::Blobs;
pub use cache::Cache;
use changes::Seen;
use judge::{Judged, Verdict, for_each_rule};
use kept::KeptRows;
use parts::Parts;
use plan::Plan;
use savepoints::Savepoint;

/// A part has one event for this many bytes of `sql.memory`, so that the whole process stays within that.
const BYTES_FOR_EVENT: usize = 192;

/// Is told how much of a pass is done, and how much there is in all.
type Progress<'p> = &'p (dyn Fn(u64, u64) + Sync);

/// Runs rules, and remembers enough to run them again at the cost of what has changed.
pub struct Detector {
    rules: Vec<Arc<Rule>>,
    cache: Option<Cache>,
    index: Index,
    blobs: Blobs,
    /// The state at the newest savepoint, with that savepoint's time. `None` if it must be read.
    state: Option<(i64, State)>,
    /// The first record that was new to the last pass, and the time of the earliest new event.
    new_from: (u64, Option<i64>),
}

/// What the last pass leaves to the next, apart from the blobs that it names.
#[derive(Default, Serialize, Deserialize)]
struct Index {
    made_by: Fingerprint,
    seen: Seen,
    /// Oldest first.
    savepoints: Vec<Savepoint>,
    /// The rules whose failure a pass has gone back to already.
    retried: Vec<String>,
}

/// Hashes of all that affects the state, apart from the ledger.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Fingerprint {
    /// Of the program, the shared views and the engine's options.
    shared: String,
    /// Of each rule, its settings, its views and its lookup tables, by its id.
    rules: BTreeMap<String, String>,
}

/// What the actors before a savepoint leave to those after it.
#[derive(Default, Serialize, Deserialize)]
struct State {
    baselines: HashMap<String, PeerHistory>,
    /// By the rule's id.
    groups: BTreeMap<String, Groups>,
}

/// What the actors after the newest savepoint add. The next pass judges them again.
#[derive(Default)]
struct Open {
    groups: BTreeMap<String, Groups>,
    kept: KeptRows,
    failures: BTreeMap<String, String>,
}

/// Runs every rule over all the events.
pub async fn detect(engine: &Engine, rules: &RuleSet, progress: Progress<'_>) -> Result<Detected> {
    let mut detected = Detector::new(rules.rules.clone(), None).pass(engine, true, progress).await?;
    detected.broken.splice(0..0, rules.broken.iter().cloned());
    Ok(detected)
}

/// As [`detect`], but goes on from the newest savepoints in `caches` that were made with these rules, perhaps among others.
/// It saves nothing. `None` if there are no such savepoints.
pub async fn resume(
    engine: &Engine,
    rules: &RuleSet,
    caches: Vec<Cache>,
    progress: Progress<'_>,
) -> Result<Option<Detected>> {
    let mut detectors: Vec<_> = caches.into_iter().map(|it| Detector::new(rules.rules.clone(), Some(it))).collect();
    detectors.sort_by_key(|detector| std::cmp::Reverse(detector.index.seen.records));
    for mut detector in detectors {
        let (own, saved) = (detector.fingerprint(engine)?, &detector.index.made_by);
        let mut with_state = rules.rules.iter().filter(|rule| rule.runs_by_part());
        let has_rules = with_state.all(|rule| own.rules.get(&rule.id) == saved.rules.get(&rule.id));
        if own.shared == saved.shared && has_rules && detector.index.seen.is_continued_by(engine.store())? {
            (detector.index.made_by, detector.cache) = (own, None);
            detector.retry_failures();
            let mut detected = detector.pass(engine, true, progress).await?;
            detected.broken.splice(0..0, rules.broken.iter().cloned());
            return Ok(Some(detected));
        }
    }
    Ok(None)
}

/// Runs one rule over all the events. If it is broken, the error names its file and line.
pub async fn run(engine: &Engine, rule: &Rule) -> Result<Vec<Finding>> {
    let Detected { findings, mut broken, .. } =
        Detector::new(vec![rule.clone()], None).pass(engine, true, &|_, _| ()).await?;
    broken.pop().map_or(Ok(findings), |cause| Err(Error::Invalid(cause)))
}

impl Detector {
    /// With a cache, it goes on from where the last detector that saved there stopped.
    pub fn new(rules: Vec<Rule>, cache: Option<Cache>) -> Self {
        let index = cache.as_ref().and_then(Cache::index).and_then(|bytes| postcard::from_bytes(bytes).ok());
        let (rules, blobs) = (rules.into_iter().map(Arc::new).collect(), Blobs::new(cache.as_ref().map(Cache::blobs)));
        Self { rules, cache, index: index.unwrap_or_default(), blobs, state: None, new_from: (0, None) }
    }

    /// All the findings of the rules. Those whose subject is the allowlist run only `with_advice`.
    pub async fn pass(&mut self, engine: &Engine, with_advice: bool, progress: Progress<'_>) -> Result<Detected> {
        let renumbered = engine.with_unique_seqs().await?;
        let engine = renumbered.as_ref().unwrap_or(engine);
        let made_by = self.fingerprint(engine)?;
        if self.index.made_by != made_by || !self.index.seen.is_continued_by(engine.store())? {
            (self.index, self.state) = (Index { made_by, ..Index::default() }, None);
        }
        let mut open = match self.cache.is_some() || self.rules.iter().any(|rule| rule.runs_by_part()) {
            true => self.judge_parts(engine, progress).await?,
            false => Open::default(),
        };

        let rules = self.rules.iter().filter(|rule| with_advice || rule.subject != Subject::Allowlist);
        let rules: Vec<_> = rules.cloned().collect();
        let savepoint = self.index.savepoints.last().cloned().unwrap_or_default();
        open.failures.extend(savepoint.failures);
        let kept = Arc::new(savepoint.kept.read(&mut self.blobs, &rules, open.kept)?);
        let whole = engine.part(None).await?;
        kept.define_shared(&whole)?;
        let sound = rules.iter().filter(|rule| !open.failures.contains_key(&rule.id));
        let judge = |whole, rule| judge::whole_ledger(whole, rule, kept.clone());
        let mut of_fleet = for_each_rule(&whole, sound, judge).await?;

        let mut detected = Detected { as_of: engine.first_unread_seq(), ..Detected::default() };
        for rule in &rules {
            let (grouping, settled) =
                (Grouping::new(rule, engine.store())?, self.state.as_ref().map(|(_, it)| &it.groups));
            let mut groups = settled.and_then(|groups| groups.get(&rule.id).cloned()).unwrap_or_default();
            groups.merge(open.groups.remove(&rule.id).unwrap_or_default());
            match of_fleet.remove(&rule.id).unwrap_or_else(|| Ok(Groups::default())) {
                Ok(more) => {
                    detected.of_fleet.extend(grouping.ids(&more));
                    groups.merge(more);
                }
                Err(cause) => drop(open.failures.insert(rule.id.clone(), cause)),
            }
            detected.add(&rule.id, grouping.findings(groups), open.failures.remove(&rule.id));
        }
        detected.sort();
        Ok(detected)
    }

    /// Judges the actors after the newest savepoint that still holds, and makes new savepoints.
    async fn judge_parts(&mut self, engine: &Engine, progress: Progress<'_>) -> Result<Open> {
        let changes = self.index.seen.changes(engine).await?;
        self.new_from = (self.index.seen.records, changes.first_new);
        let (plan, mut state) = loop {
            self.index.savepoints.retain(|savepoint| changes.earliest > savepoint.reach);
            let newest = self.index.savepoints.last().cloned().unwrap_or_default();
            let plan = Plan::new(engine, newest.at, &changes, &self.index.seen.scattered_runs).await?;
            let known = self.index.savepoints.len();
            self.index.savepoints.retain(|savepoint| savepoint.at <= plan.changed_from);
            if self.index.savepoints.len() == known {
                let held = self.state.take().filter(|(at, _)| *at == newest.at).map(|(_, state)| state);
                match held.or_else(|| newest.read(&mut self.blobs)) {
                    Some(state) => break (plan, state),
                    None => drop(self.index.savepoints.pop()),
                }
            }
        };
        let stretches = plan.stretches(engine, (engine.options().memory_bytes / BYTES_FOR_EVENT) as u64).await?;
        let (mut open, all) = (Open::default(), stretches.len() as u64);
        let plan = Arc::new(plan);
        let mut parts = Parts::start(engine, plan.clone(), stretches, &self.rules);
        for done in 0.. {
            let Some((part, actors)) = parts.next().await? else { break };
            progress(done, all);
            open = self.judge_part(&part, actors.into(), &mut state).await?;
        }
        self.state = Some((self.index.savepoints.last().map_or(i64::MIN, |it| it.at), state));
        self.index.seen = Seen::of(engine, plan.scattered_runs(&self.index.seen.scattered_runs))?;
        Ok(open)
    }

    /// Moves `state` from the stretch's start to its savepoint.
    async fn judge_part(&mut self, part: &Engine, actors: Arc<Actors>, state: &mut State) -> Result<Open> {
        let stretch = &actors.stretch;
        let histories = Mutex::new(std::mem::take(&mut state.baselines));
        let baselines = Arc::new(Baselines { actors: actors.bounds.clone(), remember: actors.remember(), histories });
        part.remember(baselines.clone());
        let rules = self.rules.iter().filter(|rule| rule.runs_by_part());
        let judged = for_each_rule(part, rules, |part, rule| judge::part(part, rule, actors.clone())).await?;
        state.baselines = baselines.take_histories();

        let (mut open, mut settled_rows) = (Open::default(), KeptRows::default());
        for (rule, outcome) in judged {
            match outcome {
                Ok(Verdict { judged: [settled, unsettled], failure }) => {
                    open.failures.extend(failure.map(|cause| (rule.clone(), cause)));
                    let Judged { groups, kept } = settled;
                    state.groups.entry(rule.clone()).or_default().merge(groups);
                    settled_rows.extend(kept);
                    open.groups.insert(rule, unsettled.groups);
                    open.kept.extend(unsettled.kept);
                }
                Err(cause) => drop(open.failures.insert(rule, cause)),
            }
        }
        if stretch.savepoint > stretch.start {
            let mut savepoint = self.index.savepoints.last().cloned().unwrap_or_default();
            (savepoint.at, savepoint.reach) = (stretch.savepoint, savepoint.reach.max(actors.reach()));
            savepoint.failures.extend(open.failures.clone());
            savepoint.kept.add(&mut self.blobs, settled_rows, stretch)?;
            savepoint.state = self.cache.as_ref().map(|_| self.blobs.add_value(state)).transpose()?;
            self.index.savepoints.push(savepoint);
            savepoints::thin(&mut self.index.savepoints, self.cache.is_some());
            self.blobs.retain(&self.index.savepoints.iter().flat_map(Savepoint::blobs).collect());
        }
        Ok(open)
    }

    /// Makes the next pass go back to where a rule failed, in case the cause has passed. It does so only once.
    pub fn retry_failures(&mut self) {
        let Index { savepoints, retried, .. } = &mut self.index;
        let failed = savepoints.last().iter().flat_map(|newest| newest.failures.keys().cloned()).collect();
        savepoints.retain(|savepoint| savepoint.failures.keys().all(|rule| retried.contains(rule)));
        *retried = failed;
    }

    /// The first record that was new to the last pass.
    pub fn first_new_seq(&self) -> u64 {
        self.new_from.0
    }

    /// The time of the earliest event that was new to the last pass, or that a new run record may have moved.
    pub fn new_since(&self) -> Option<Timestamp> {
        self.new_from.1.map(from_nanos)
    }

    /// Whether a savepoint has been made since the last [`Self::save`].
    pub fn has_unsaved(&self) -> bool {
        self.blobs.has_unsaved()
    }

    /// Writes the cache. It quotes events, so the caller must keep removals out, and check that none came since the pass.
    pub fn save(&mut self) -> Result<()> {
        let Some(cache) = &self.cache else { return Ok(()) };
        let index = postcard::to_stdvec(&self.index).map_err(blobs::unwritable)?;
        self.blobs
            .save(&self.index.savepoints.iter().flat_map(Savepoint::blobs).collect(), || cache.write_index(&index))
    }

    fn fingerprint(&self, engine: &Engine) -> Result<Fingerprint> {
        // A rule that reads whole lists can be changed by any entry, and not only by those that match a destination.
        let reads_lists = self.rules.iter().any(|rule| rule.reads_by_part.contains(INDICATORS));
        let lists = if reads_lists { engine.store().indicator_lists()?.seq } else { None };
        let hash = |parts: serde_json::Value| Hash::of(parts.to_string().as_bytes()).to_string();
        let describe = |rule: &Arc<Rule>| {
            let views: Vec<_> = rule.views.iter().map(|it| (&it.view.sql, &it.view.parameters)).collect();
            // Any row of a lookup table could change what the rule said of any earlier actor.
            let lookups = rule.reads_by_part.iter().filter_map(|table| engine.options().lookups.get(table.as_str()));
            let lookups: Vec<_> = lookups.map(|lookup| lookup.digest()).collect();
            (rule.id.clone(), hash(json!([rule.digest, rule.parameters, views, lookups])))
        };
        let (options, views) = (engine.options(), [tollbook_queries::VIEWS, tollbook_queries::ROLLUPS]);
        let settings = json!([options.budgets, *options.lists, options.memory_bytes]);
        Ok(Fingerprint {
            shared: hash(json!([env!("CARGO_PKG_VERSION"), views, settings, lists])),
            rules: self.rules.iter().map(describe).collect(),
        })
    }
}
