//! The events that have another run or phase than they had, and the run records that did it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Deserialize;
use tollbook_changes::{Change, Effect};
use tollbook_engine::{Attribution, Parameter, Parameters, Result, StoredEvent, between_sql, event_batches};
use tollbook_ledger::{Class, Ranges};
use tollbook_queries::changes::{HOURS, MOVED};
use tollbook_schemas::time::{DAY, from_nanos, nanos};

use super::Comparison;

/// Hours are compared together until they have this many events.
const EVENTS_AT_ONCE: u64 = 1_000_000;
/// Where a request has the run of its connection, a change to one event can move those this far from it.
const CONNECTION_MARGIN: i64 = DAY;

#[derive(Deserialize)]
struct Hour {
    first: Timestamp,
    last: Timestamp,
    events: u64,
}

#[derive(Deserialize)]
struct FirstEvent {
    time: Option<Timestamp>,
}

/// A row of `moved.sql`.
#[derive(Deserialize)]
struct Row {
    #[serde(flatten)]
    route: Route,
    layer: Option<String>,
    events: u64,
    bytes_out: Option<f64>,
    first_time: Timestamp,
    last_time: Timestamp,
    first_seq: u64,
    last_seq: u64,
}

#[derive(Clone, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Route {
    from_run: Option<String>,
    to_run: Option<String>,
    from_phase: Option<String>,
    to_phase: Option<String>,
}

impl Comparison {
    pub(super) async fn moves(&self) -> Result<Vec<Change>> {
        let (mut rows, none) = (Vec::<Row>::new(), Parameters::new());
        for times in self.times_to_compare().await? {
            let (earlier, later) = (self.earlier.around(times).await?, self.later.around(times).await?);
            let sql = format!("SELECT seq, run_id, phase FROM attributed_events WHERE {}", between_sql(times));
            later.append("earlier", &earlier, &sql, &none).await?;
            later.define_from_query("moved_events", MOVED, &none).await?;
            rows.extend(later.rows::<Row>("SELECT * FROM moved_events", &none).await?);
        }
        let deciding = self.runs_deciding(&rows.iter().flat_map(Row::samples).collect())?;
        let runs = self.later.store().runs()?.with_ids(deciding.values().flatten().map(String::as_str))?;
        rows.sort_by(|a, b| a.route.cmp(&b.route));
        Ok(rows.chunk_by(|a, b| a.route == b.route).map(|rows| self.change(rows, &deciding, &runs)).collect())
    }

    /// Ranges of time, in nanoseconds, outside which no event can have moved.
    async fn times_to_compare(&self) -> Result<Vec<(i64, i64)>> {
        let has_later = |class| self.later.store().ledger().blocks_since(self.next_seq, class).next().is_some();
        if !has_later(Class::Runs) && !has_later(Class::Events) {
            return Ok(Vec::new());
        }
        let store = self.earlier.store();
        let (mut margin, mut first_later_event) = (0, None);
        if self.earlier.may_reattribute().await? || self.later.may_reattribute().await? {
            let sql = format!("SELECT min(time) AS time FROM events WHERE seq >= {}", self.next_seq);
            let first = self.later.rows::<FirstEvent>(&sql, &Parameters::new()).await?.pop();
            (margin, first_later_event) = (CONNECTION_MARGIN, first.and_then(|it| it.time).map(nanos));
        }
        let first_affected = |(first, last): (i64, i64)| -> Result<Option<i64>> {
            let around = (first.saturating_sub(margin), last.saturating_add(margin));
            let causes =
                store.first_later_change(around)?.into_iter().chain(first_later_event.filter(|it| *it <= around.1));
            Ok(causes.min().map(|time| time.saturating_sub(margin).max(first)))
        };
        let Some(since) = first_affected((0, i64::MAX))? else { return Ok(Vec::new()) };
        let since: Parameters = [("since".into(), Parameter::time(from_nanos(since)))].into();
        let (mut ranges, mut events_in_last) = (Vec::<(i64, i64)>::new(), u64::MAX);
        for Hour { first, last, events } in self.earlier.rows(HOURS, &since).await? {
            match (first_affected((nanos(first), nanos(last)))?, ranges.last_mut()) {
                (None, _) => events_in_last = u64::MAX,
                (Some(_), Some(open)) if events_in_last < EVENTS_AT_ONCE => {
                    open.1 = nanos(last);
                    events_in_last += events;
                }
                (Some(start), _) => {
                    ranges.push((start, nanos(last)));
                    events_in_last = events;
                }
            }
        }
        Ok(ranges)
    }

    /// For each of these events, the runs whose records decided its run then or now, and those that took a name from them.
    fn runs_deciding(&self, seqs: &Ranges) -> Result<BTreeMap<u64, BTreeSet<String>>> {
        let (earlier, later) = (self.earlier.store(), self.later.store());
        let mut deciding = BTreeMap::<u64, BTreeSet<String>>::new();
        let mut add = |events: &[StoredEvent], attribution: &Attribution| {
            for stored in events {
                let runs = attribution.runs_affecting((&stored.event).into());
                deciding.entry(stored.seq).or_default().extend(runs.map(|run| run.id().to_owned()));
            }
        };
        for blocks in event_batches(earlier.ledger().blocks_holding(seqs, Some(Class::Events))) {
            let blocks = blocks?;
            earlier.with_events(&blocks, |seq| seqs.contains(seq), &mut add)?;
            later.with_events(&blocks, |seq| seqs.contains(seq), &mut add)?;
        }
        let runs = later.runs()?.with_ids(deciding.values().flatten().map(String::as_str))?;
        for ids in deciding.values_mut() {
            let successors = ids.iter().filter_map(|id| runs.run(id)).flat_map(|run| run.successors());
            let successors: Vec<String> = successors.map(str::to_owned).collect();
            ids.extend(successors);
        }
        Ok(deciding)
    }

    /// `rows` have one route.
    fn change(&self, rows: &[Row], deciding: &BTreeMap<u64, BTreeSet<String>>, runs: &Attribution) -> Change {
        let first_time = rows.iter().map(|row| row.first_time).fold(Timestamp::MAX, Ord::min);
        let last_time = rows.iter().map(|row| row.last_time).fold(Timestamp::MIN, Ord::max);
        let ids = rows.iter().flat_map(Row::samples).filter_map(|seq| deciding.get(&seq)).flatten();
        let causes: Vec<_> = ids
            .filter_map(|id| runs.run(id))
            .filter(|run| run.affects_from(self.next_seq).is_some_and(|time| time <= nanos(last_time)))
            .collect();
        let seqs = causes.iter().flat_map(|run| run.seqs()).filter(|seq| *seq >= self.next_seq).collect();

        let Route { from_run, to_run, from_phase, to_phase } = rows[0].route.clone();
        let effect = if from_run == to_run {
            Effect::Phase { run: from_run, from: from_phase, to: to_phase }
        } else {
            let mut by_layer = BTreeMap::<_, f64>::new();
            for (layer, bytes) in rows.iter().filter_map(|row| Some((&row.layer, row.bytes_out?))) {
                *by_layer.entry(layer).or_default() += bytes;
            }
            let bytes_out = by_layer.into_values().reduce(f64::max);
            let by_records_of = causes.iter().map(|run| run.id().to_owned()).collect();
            Effect::Moved { from: from_run, to: to_run, bytes_out, first_time, last_time, by_records_of }
        };
        Change::new(effect, Some(rows.iter().map(|row| row.events).sum()), seqs)
    }
}

impl Row {
    /// The events by which the cause of a move is found.
    fn samples(&self) -> [u64; 2] {
        [self.first_seq, self.last_seq]
    }
}
