//! Divides history into stretches of days, so that memory is bounded, and reads each from rollups if they can tell.

use jiff::Timestamp;
use serde::Deserialize;
use tollbook_engine::{Engine, Parameters, Period, Result};
use tollbook_queries::allowlist as sql;
use tollbook_schemas::policy::Policy;
use tollbook_schemas::time::{DAY, from_nanos, nanos};

use super::Selection;
use crate::rollups::{contacts_in, is_in, with_runs_of};

/// The most events in a stretch of several days that is read from events, and in one that is read from rollups.
const MAX_FROM_EVENTS: u64 = 2_000_000;
const MAX_FROM_ROLLUPS: u64 = 20_000_000;
/// Past this many stretches, one with under [`FEW_EVENTS`] is not ended just because the next day needs another source.
const MANY_STRETCHES: usize = 8;
const FEW_EVENTS: u64 = 100_000;

/// What is wanted of requests that only events can tell.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Detail {
    /// The programs that made them, on the newest days that name any, up to 2 million events.
    NewestProcesses,
    AllProcesses,
    ProcessesAndPaths,
}

/// Some consecutive days of the selected traffic.
#[derive(Debug, PartialEq)]
pub(super) struct Stretch {
    /// In nanoseconds, as are the next two.
    start: i64,
    end: i64,
    /// The start of the oldest day whose connections can carry its requests.
    connections_from: i64,
    events: u64,
    needs_events: bool,
}

/// A query over one stretch, and the engine and parameters to run it with.
pub(super) struct StretchQuery {
    pub engine: Engine,
    pub sql: String,
    pub parameters: Parameters,
}

#[derive(Deserialize)]
struct Day {
    start: Timestamp,
    events: u64,
    process_until: Option<Timestamp>,
}

impl Stretch {
    /// The stretches in which to judge `selection` by `policy`. There is at least one.
    pub(super) async fn all(
        engine: &Engine,
        selection: &Selection,
        policy: &Policy,
        detail: Detail,
    ) -> Result<Vec<Self>> {
        Ok(divide(&engine.rows(sql::DAYS, &Parameters::new()).await?, selection.period, policy, detail))
    }

    /// `sql` reads the table `chosen`: the selected requests, alone or summed where a policy cannot tell them apart.
    /// `decided` has the same rows, with the decisions of the engine's policy.
    pub(super) async fn query(&self, engine: &Engine, selection: &Selection, sql: &str) -> Result<StretchQuery> {
        let since = selection.period.since.max(Some(from_nanos(self.start)));
        let until = selection.period.until.into_iter().chain([from_nanos(self.end)]).min();
        let period = Period { since, until };
        let (engine, source) = if self.needs_events {
            let [since, until] = [self.connections_from, self.end.saturating_add(DAY)].map(|it| Some(from_nanos(it)));
            let events = format!("SELECT * FROM events WHERE {}", is_in("time", Period { since, until }));
            (engine.with_tables(&[("events", events)], &Parameters::new()).await?, sql::FROM_EVENTS)
        } else {
            (with_runs_of(&contacts_in(engine, period).await?, period).await?, sql::FROM_ROLLUPS)
        };
        let parameters = Selection { period, ..selection.clone() }.parameters();
        Ok(StretchQuery {
            engine,
            sql: format!("WITH chosen AS ({source}), decided AS ({})\n{sql}", sql::DECIDED),
            parameters,
        })
    }
}

fn divide(days: &[Day], period: Period, policy: &Policy, detail: Detail) -> Vec<Stretch> {
    let needs_paths = detail == Detail::ProcessesAndPaths || policy.rules.iter().any(|rule| !rule.paths.is_empty());
    let mut expiries: Vec<i64> = policy.rules.iter().filter_map(|rule| rule.expires.map(nanos)).collect();
    expiries.sort_unstable();
    let mut selected = each_day(days);
    selected.retain(|day| {
        period.since.is_none_or(|since| day.end > nanos(since)) && period.until.is_none_or(|end| day.start < nanos(end))
    });
    let mut read_for_processes = 0;
    for day in selected.iter_mut().rev() {
        day.needs_events &= detail != Detail::NewestProcesses || read_for_processes < MAX_FROM_EVENTS;
        read_for_processes += if day.needs_events { day.events } else { 0 };
        let next_expiry = expiries.get(expiries.partition_point(|expiry| *expiry <= day.start));
        day.needs_events |= needs_paths || next_expiry.is_some_and(|expiry| *expiry < day.end);
    }

    let mut stretches: Vec<Stretch> = Vec::new();
    for day in selected {
        let are_many = stretches.len() >= MANY_STRETCHES;
        let can_take = |last: &&mut Stretch| {
            let most = if last.needs_events || day.needs_events { MAX_FROM_EVENTS } else { MAX_FROM_ROLLUPS };
            (last.needs_events == day.needs_events || are_many && last.events < FEW_EVENTS)
                && last.events + day.events <= most
        };
        match stretches.last_mut().filter(can_take) {
            Some(last) => {
                last.end = day.end;
                last.connections_from = last.connections_from.min(day.connections_from);
                last.events += day.events;
                last.needs_events |= day.needs_events;
            }
            None => stretches.push(day),
        }
    }
    if stretches.is_empty() {
        stretches.push(Stretch { start: 0, end: 0, connections_from: 0, events: 0, needs_events: false });
    }
    stretches
}

/// A stretch for each day, which needs events if any of its requests may have a process.
fn each_day(days: &[Day]) -> Vec<Stretch> {
    // A connection can carry requests from a second before it was reported, until a day after its last report.
    let mut with_processes =
        days.iter().filter_map(|day| Some((nanos(day.start), nanos(day.process_until?)))).peekable();
    let stretch = |day: &Day| {
        let (start, end) = (nanos(day.start), nanos(day.start) + DAY);
        while with_processes.next_if(|(_, until)| *until < start - DAY).is_some() {}
        let oldest = with_processes.peek().map(|(from, _)| *from).filter(|from| *from <= end);
        let connections_from = oldest.unwrap_or(start).min(start - DAY);
        Stretch { start, end, connections_from, events: day.events, needs_events: oldest.is_some() }
    };
    days.iter().map(stretch).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Ten days of a million events. A process is named on day 4, by a connection that ends on day 5.
    fn divided(policy: &str, detail: Detail) -> Vec<(i64, i64, bool)> {
        let day = |number: i64| Day {
            start: from_nanos(number * DAY),
            events: 1_000_000,
            process_until: (number == 4).then(|| from_nanos(5 * DAY + 1)),
        };
        let days: Vec<Day> = (1..=10).map(day).collect();
        let stretches = divide(&days, Period::default(), &Policy::from_toml(policy).unwrap(), detail);
        stretches.iter().map(|it| (it.start / DAY, it.end / DAY, it.needs_events)).collect()
    }

    #[test]
    fn events_are_read_only_near_a_process_on_the_day_of_an_expiry_and_for_paths() {
        let plain = "allow = [{host = 'a.test'}]";
        assert_eq!(divided(plain, Detail::AllProcesses), [(1, 3, false), (3, 5, true), (5, 7, true), (7, 11, false)]);
        assert_eq!(divided(plain, Detail::NewestProcesses), [(1, 5, false), (5, 7, true), (7, 11, false)]);
        let expiring = "allow = [{host = 'a.test', expires = 1970-01-03T12:00:00Z}]";
        let stretches = [(1, 2, false), (2, 3, true), (3, 5, false), (5, 7, true), (7, 11, false)];
        assert_eq!(divided(expiring, Detail::NewestProcesses), stretches);
        let by_path = divided("allow = [{host = 'a.test', paths = ['/v1/*']}]", Detail::NewestProcesses);
        assert_eq!(by_path, [1, 3, 5, 7, 9].map(|start| (start, start + 2, true)));
    }
}
