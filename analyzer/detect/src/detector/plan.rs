//! Divides the actors that are to be judged into stretches of time, and says which events each stretch needs.
//!
//! An actor belongs to the stretch in which it ended. Its rows in baselines are dated from [`MARGIN`] before its start to its
//! end, so a stretch also reads the actors that have begun by its end, and judges them again in the next.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{RecordBatch, StringViewArray};
use futures::TryStreamExt;
use jiff::Timestamp;
use serde::Deserialize;
use tollbook_engine::{Engine, Parameter, Part, Result};
use tollbook_queries::detector::{CONTACTS_BY_HOUR, EXTENTS};
use tollbook_schemas::time::{DAY, HOUR, MINUTE, floor, from_nanos, nanos};

use super::changes::{Changes, ScatteredRun};
use crate::rule_rows::{flags, number, numbers, text, texts, times};

/// What a rule says of an actor may depend on what happened up to this long before or after it.
pub(super) const MARGIN: i64 = HOUR;
/// An event joins a session that has been idle for up to this long.
pub(super) const SESSION_GAP: i64 = 20 * MINUTE;
/// An event that is this late costs no more than one that is on time.
const LATENESS: i64 = 20 * MINUTE;
/// The newest savepoint is at a multiple of this, so that most passes make none.
const SAVEPOINT_STEP: i64 = 15 * MINUTE;
/// Judging an actor costs as much as this many events.
const EVENTS_FOR_ACTOR: u64 = 50;
/// The rules' tables take as much memory for a row of `contacts` as a part may for this many events.
const EVENTS_FOR_CONTACT: u64 = 20;
const MAX_SPANS: usize = 8;

/// The actors that ended at or after a time.
pub(super) struct Plan {
    start: i64,
    /// The ordinary actors, by the hours in which they ended and started, and the day of their first event.
    hours: BTreeMap<(i64, i64, i64), Extent>,
    /// The runs whose events are far apart, since they are long or misdated. These are selected by id.
    scattered: HashMap<String, (Extent, ScatteredRun)>,
    /// The end of the newest actor that is not misdated.
    newest: i64,
    /// The earliest time at which a changed run has rows in baselines, or had.
    pub changed_from: i64,
}

/// When some actors were active.
#[derive(Clone, Copy)]
struct Extent {
    started: i64,
    /// When the last ended, or later while a connection can still claim a proxy's rows.
    open_until: i64,
    /// The range of time that has their neighbours' events, and their own unless those are selected by id.
    span: (i64, i64),
    weight: u64,
}

/// The actors that ended in a range of time.
#[derive(Clone, Copy)]
pub(super) struct Stretch {
    pub start: i64,
    /// `i64::MAX` for the last.
    pub end: i64,
    /// The actors that ended before this are settled. It is `end`, except in the last stretch.
    pub savepoint: i64,
    pub newest: i64,
}

impl Plan {
    /// `earlier` has the scattered runs as the last pass saw them.
    pub(super) async fn new(
        engine: &Engine,
        start: i64,
        changes: &Changes,
        earlier: &BTreeMap<String, ScatteredRun>,
    ) -> Result<Self> {
        let engine = engine.unattributed();
        let ids: StringViewArray = changes.run_ids.iter().chain(&changes.doubtful_run_ids).map(Some).collect();
        engine.define("changed_runs", RecordBatch::try_from_iter([("run_id", Arc::new(ids) as _)])?)?;
        let parameters = [
            ("since".into(), Parameter::time(from_nanos(start.saturating_sub(MARGIN).max(0)))),
            ("all".into(), Parameter::Flag(start == i64::MIN)),
            ("first_seq".into(), Parameter::Whole(changes.first_seq as i64)),
        ];
        let (hours, scattered, named) =
            (BTreeMap::new(), HashMap::new(), HashSet::<&str>::from_iter(changes.run_ids.iter().map(String::as_str)));
        let mut plan = Self { start, hours, scattered, newest: i64::MIN, changed_from: i64::MAX };
        let was_from = |id: &str| earlier.get(id).map(|run| run.rows_from);
        let mut shrunk: HashSet<&str> = changes.doubtful_run_ids.iter().map(String::as_str).collect();
        let (mut batches, mut newest_misdated) = (engine.query(EXTENTS, &parameters.into()).await?, i64::MIN);
        while let Some(rows) = batches.try_next().await? {
            let [began, ended, open_until, first_time, last_time] =
                ["began", "ended", "open_until", "first_time", "last_time"].map(|name| times(&rows, name));
            let (began, ended, open_until, first_time, last_time) =
                (began?, ended?, open_until?, first_time?, last_time?);
            let (ids, events, actors) = (texts(&rows, "run_id")?, numbers(&rows, "events")?, numbers(&rows, "actors")?);
            let (has_new, is_unbound) = (flags(&rows, "has_new")?, flags(&rows, "has_unbound_address")?);
            let (has_misdated, is_misdated) = (flags(&rows, "has_misdated")?, flags(&rows, "is_misdated")?);
            for row in 0..rows.num_rows() {
                let (id, began, ended) = (text(&ids, row), began.value(row), ended.value(row));
                let (is_long, has_misdated) =
                    (id.is_some() && ended.saturating_sub(began) > DAY, has_misdated.value(row));
                // A long run takes its place among its peers a day before its end, as in `actor_spans`.
                let started = if is_long { ended - DAY } else { began };
                let (events, times) = (events.value(row), (first_time.value(row), last_time.value(row)));
                let is_same = |id| earlier.get(id).is_some_and(|was| (was.events, was.times) == (events, times));
                let has_changed = match id {
                    Some(id) => {
                        let has_shrunk = shrunk.remove(id) && !is_same(id);
                        has_shrunk || has_new.value(row) || named.contains(id)
                    }
                    None => has_misdated && has_new.value(row),
                };
                if has_changed {
                    let was = id.and_then(was_from).unwrap_or(began - MARGIN);
                    plan.changed_from = plan.changed_from.min(was).min(started - MARGIN);
                }
                let open_until = number(&open_until, row).map_or(ended, |time| time.max(ended));
                let (is_scattered, is_unbound) = (id.is_some() && (is_long || has_misdated), is_unbound.value(row));
                let (first, last) = match id.is_some() && !is_misdated.value(row) {
                    true => (began, open_until),
                    false => times,
                };
                let span = (first.saturating_sub(MARGIN), last.saturating_add(MARGIN));
                // A session can be as long as its day, and a shared address can move a run's events into one.
                let whole_days = |(first, last)| (floor(first, DAY), floor(last, DAY).saturating_add(DAY - 1));
                let span = match (id, is_unbound) {
                    (None, _) => (floor(first, DAY).min(span.0), whole_days((first, last)).1.max(span.1)),
                    (Some(_), true) => whole_days(span),
                    (Some(_), false) if is_long && !is_misdated.value(row) => (started - MARGIN, span.1),
                    (Some(_), false) => span,
                };
                let weight = events as u64 + EVENTS_FOR_ACTOR * actors.value(row) as u64;
                let extent = Extent { started, open_until, span, weight };
                let run = ScatteredRun { rows_from: started - MARGIN, ended: open_until, times, events };
                let newest = if is_misdated.value(row) { &mut newest_misdated } else { &mut plan.newest };
                *newest = ended.max(*newest);
                match id.filter(|_| is_scattered) {
                    Some(id) => drop(plan.scattered.insert(id.into(), (extent, run))),
                    None => plan.add(extent),
                }
            }
        }
        // These have lost all their events.
        plan.changed_from = shrunk.into_iter().filter_map(was_from).fold(plan.changed_from, i64::min);
        plan.newest = if plan.newest == i64::MIN { newest_misdated } else { plan.newest }.min(nanos(Timestamp::now()));
        Ok(plan)
    }

    fn add(&mut self, more: Extent) {
        let known = self
            .hours
            .entry((floor(more.open_until, HOUR), floor(more.started, HOUR), floor(more.span.0, DAY)))
            .or_insert(Extent { weight: 0, ..more });
        known.started = known.started.min(more.started);
        known.open_until = known.open_until.max(more.open_until);
        known.span = (known.span.0.min(more.span.0), known.span.1.max(more.span.1));
        known.weight += more.weight;
    }

    fn extents(&self) -> impl Iterator<Item = &Extent> {
        self.hours.values().chain(self.scattered.values().map(|(extent, _)| extent))
    }

    /// The scattered runs: those in this plan, and the others in `earlier`.
    pub(super) fn scattered_runs(&self, earlier: &BTreeMap<String, ScatteredRun>) -> BTreeMap<String, ScatteredRun> {
        let unchanged = earlier.iter().filter(|(_, run)| run.ended < self.start);
        let planned = self.scattered.iter().map(|(id, (_, run))| (id, run));
        unchanged.chain(planned).map(|(id, run)| (id.clone(), *run)).collect()
    }

    /// The weight of the actors that ended in each hour. Their contacts are counted if they could weigh over `limit`.
    async fn weights(&self, engine: &Engine, limit: u64) -> Result<BTreeMap<i64, u64>> {
        #[derive(Deserialize)]
        struct Hour {
            hour: Timestamp,
            contacts: u64,
        }
        let mut by_hour = BTreeMap::<i64, u64>::new();
        self.extents().for_each(|it| *by_hour.entry(floor(it.open_until, HOUR)).or_default() += it.weight);
        if by_hour.values().sum::<u64>() > limit / EVENTS_FOR_CONTACT {
            let since = [("since".into(), Parameter::time(from_nanos(self.start.max(0))))].into();
            let mut by_contacts = BTreeMap::<i64, u64>::new();
            for Hour { hour, contacts } in engine.unattributed().rows(CONTACTS_BY_HOUR, &since).await? {
                if let Some((next_end, _)) = by_hour.range(nanos(hour)..).next() {
                    *by_contacts.entry(*next_end).or_default() += contacts * EVENTS_FOR_CONTACT;
                }
            }
            for (hour, weight) in by_contacts {
                by_hour.entry(hour).and_modify(|known| *known = weight.max(*known));
            }
        }
        Ok(by_hour)
    }

    /// The stretches, in order. Each but the last has about `weight` events, counting actors and contacts as many.
    pub(super) async fn stretches(&self, engine: &Engine, weight: u64) -> Result<Vec<Stretch>> {
        // The last savepoint must hold when an event comes for any actor that is still active.
        let on_time = self.newest.saturating_sub(LATENESS);
        let active = self.extents().filter(|it| it.open_until >= on_time.saturating_sub(SESSION_GAP));
        let earliest = active.map(|it| it.started).fold(on_time, i64::min);
        let last_savepoint = floor(earliest.saturating_sub(MARGIN + 1), SAVEPOINT_STEP).max(self.start);

        let by_hour = self.weights(engine, weight).await?;
        // Stretches of equal size are fewer, or smaller, than full ones and a rest.
        let all: u64 = by_hour.values().sum();
        let weight = all.div_ceil(all.div_ceil(weight.max(1)).max(1));
        let (mut stretches, mut start, mut sum) = (Vec::new(), self.start, 0);
        for (hour, own) in by_hour.into_iter().filter(|(hour, _)| *hour <= last_savepoint) {
            if sum >= weight && hour > start {
                stretches.push(Stretch { start, end: hour, savepoint: hour, newest: self.newest });
                (start, sum) = (hour, 0);
            }
            sum += own;
        }
        stretches.push(Stretch { start, end: i64::MAX, savepoint: last_savepoint, newest: self.newest });
        Ok(stretches)
    }

    /// Whether the stretch's part has all of a run's events. It can have some of a scattered run that belongs to another.
    pub(super) fn has_whole_run(&self, stretch: &Stretch, id: &str, is_misdated: bool) -> bool {
        self.scattered.get(id).map_or(!is_misdated, |(extent, _)| stretch.may_have(extent))
    }

    /// The events that a stretch needs. `None` is all of them.
    pub(super) fn part(&self, stretch: &Stretch) -> Option<Part> {
        if (stretch.start, stretch.end) == (i64::MIN, i64::MAX) {
            return None;
        }
        let spans = self.extents().filter(|it| stretch.may_have(it)).map(|it| it.span);
        let runs = || self.scattered.iter().filter(|(_, (extent, _))| stretch.may_have(extent));
        let times =
            runs().map(|(_, (_, run))| (run.times.0.saturating_sub(MARGIN), run.times.1.saturating_add(MARGIN)));
        let of_runs = times.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        Some(Part { spans: merged(spans.collect()), run_ids: runs().map(|(id, _)| id.clone()).collect(), of_runs })
    }
}

impl Stretch {
    /// Pairing requests with connections can move an actor's start and end a little, which the further margin allows for.
    fn may_have(&self, extent: &Extent) -> bool {
        extent.open_until.saturating_add(MINUTE) >= self.start
            && extent.started.saturating_sub(MARGIN + MINUTE) < self.end
    }
}

/// At most [`MAX_SPANS`] ranges that cover all of `spans`.
fn merged(mut spans: Vec<(i64, i64)>) -> Vec<(i64, i64)> {
    spans.sort_unstable();
    spans.dedup_by(|later, earlier| {
        let overlaps = later.0 <= earlier.1;
        earlier.1 = if overlaps { earlier.1.max(later.1) } else { earlier.1 };
        overlaps
    });
    let gap = |earlier: &(i64, i64), later: &(i64, i64)| later.0.abs_diff(earlier.1);
    let mut gaps: Vec<u64> = spans.windows(2).map(|pair| gap(&pair[0], &pair[1])).collect();
    gaps.sort_unstable();
    let bridged = gaps.iter().rev().nth(MAX_SPANS - 1).copied().unwrap_or(0);
    let joined = spans.chunk_by(|earlier, later| gap(earlier, later) <= bridged);
    joined.map(|spans| (spans[0].0, spans[spans.len() - 1].1)).collect()
}
