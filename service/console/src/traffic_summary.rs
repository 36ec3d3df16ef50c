//! Each run's traffic over a window of days, summed once for all the pages that show more than one run.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, ensure};
use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tollbook_detect::Rule;
use tollbook_engine::{Engine, Parameter, Period};
use tollbook_functions::{layer_rank, quantile};
use tollbook_queries::console::{ACTIVITY, CONTACTS};
use tollbook_report::Coverage;
use tollbook_report::chart::{Axis, Chart, Measure, Point};

const MAX_CONTACTS: usize = 1_000_000;
const DAY: SignedDuration = SignedDuration::from_hours(24);

/// Whole days in UTC, since a session ends with its day.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Window {
    pub days: u8,
    /// The last day. `None` means the day of the newest event.
    pub until: Option<Date>,
}

pub(crate) struct TrafficSummary {
    pub period: Period,
    pub coverage: Coverage,
    /// The newest first.
    pub actors: Vec<Actor>,
    pub charts: Charts,
}

#[derive(Serialize)]
pub(crate) struct Charts {
    request_layer: String,
    upload_layer: String,
    requests: Option<Chart>,
    uploads: Option<Chart>,
}

/// A run, or a session that stands in for one.
#[derive(Default, Serialize)]
pub(crate) struct Actor {
    pub id: String,
    pub is_session: bool,
    pub task: Option<String>,
    pub person: Option<String>,
    pub repo: Option<String>,
    pub started: Timestamp,
    pub events: u64,
    pub denied: u64,
    pub bytes_out: Option<f64>,
    pub hosts: usize,
    /// One for each destination.
    #[serde(skip)]
    pub contacts: Vec<Contact>,
}

#[derive(Deserialize)]
pub(crate) struct Contact {
    /// Emptied when the contact is moved into its actor.
    actor: String,
    is_session: bool,
    pub destination: String,
    layer: String,
    first_time: Timestamp,
    events: u64,
    denied: u64,
    pub bytes_out: Option<f64>,
}

/// One destination, over many runs.
#[derive(Clone, Default, Serialize)]
pub(crate) struct Destination<'d> {
    pub name: &'d str,
    /// The lowest-ranked layer that saw it.
    layer: &'d str,
    pub runs: u64,
    events: u64,
    pub denied: u64,
    pub bytes_out: Option<f64>,
}

impl Default for Window {
    fn default() -> Self {
        Self { days: 7, until: None }
    }
}

impl Window {
    pub(crate) fn ending(days: u8, time: Timestamp) -> Self {
        Self { days, until: Some(TimeZone::UTC.to_datetime(time).date()) }
    }

    pub(crate) async fn period(self, engine: &Engine) -> Result<Period> {
        let last = match self.until {
            Some(day) => day,
            None => TimeZone::UTC.to_datetime(newest_event(engine).await?).date(),
        };
        let until = TimeZone::UTC.to_timestamp(last.at(0, 0, 0, 0))?.checked_add(DAY)?;
        Ok(Period { since: Some(until.checked_sub(DAY * i32::from(self.days))?), until: Some(until) })
    }
}

/// The time of the newest event. Misdated events count only if there are no others.
async fn newest_event(engine: &Engine) -> Result<Timestamp> {
    #[derive(Deserialize)]
    struct Row {
        time: Option<Timestamp>,
    }
    let newest = async |condition: &str, since| -> Result<Option<Timestamp>> {
        let sql = format!("SELECT max(time) AS time FROM events {condition}");
        let rows: Vec<Row> = engine.rows(&sql, &Period { since, until: None }.parameters()).await?;
        Ok(rows.first().and_then(|row| row.time))
    };
    // With no condition, the files' statistics have the answer. It takes one file to confirm it, and a scan to correct it.
    let Some(latest) = newest("", None).await? else { return Ok(Timestamp::now()) };
    for since in [Some(latest), None] {
        if let Some(time) = newest("WHERE time >= $since AND NOT is_misdated(time, received)", since).await? {
            return Ok(time);
        }
    }
    Ok(latest)
}

/// An engine with only the events of `period`, so that views cost no more than those.
pub(crate) async fn bounded(engine: &Engine, period: Period) -> Result<Engine> {
    Ok(engine.attributed_where("time >= $since AND time < $until", &period.parameters()).await?)
}

impl TrafficSummary {
    pub(crate) async fn of(engine: &Engine, window: Window, rules: &[Rule]) -> Result<Self> {
        let period = window.period(engine).await?;
        let (coverage, parameters) = (Coverage::for_rules(engine, period, rules).await?, period.parameters());
        let sql = format!("{CONTACTS} LIMIT {}", MAX_CONTACTS + 1);
        let contacts: Vec<Contact> = bounded(engine, period).await?.rows(&sql, &parameters).await?;
        ensure!(
            contacts.len() <= MAX_CONTACTS,
            "these days have over a million pairs of a run and a host; choose fewer"
        );
        let mut by_actor: HashMap<(String, bool), Vec<Contact>> = HashMap::new();
        for mut contact in contacts {
            by_actor.entry((std::mem::take(&mut contact.actor), contact.is_session)).or_default().push(contact);
        }
        let declared = engine.store().attribution()?.runs();
        let in_period = declared.iter().filter(|run| run.started() >= period.since && run.started() < period.until);
        for run in in_period.filter(|run| declared.part_of(run).is_none()) {
            by_actor.entry((run.id().to_owned(), false)).or_default();
        }
        let actor = |((id, is_session), contacts): ((String, bool), _)| {
            let mut actor = Actor::new(contacts);
            if let Some(run) = declared.get(&id).filter(|_| !is_session) {
                let it = &run.attributes;
                (actor.task, actor.person, actor.repo) = (it.task.clone(), it.person.clone(), it.repo.clone());
                actor.started = run.started().unwrap_or(actor.started);
            }
            Actor { id, is_session, ..actor }
        };
        let mut actors: Vec<Actor> = by_actor.into_iter().map(actor).collect();
        actors.sort_unstable_by(|a, b| (b.started, &b.id).cmp(&(a.started, &a.id)));
        let charts = Charts::of(engine, period, &coverage).await?;
        Ok(Self { period, coverage, actors, charts })
    }

    /// The first day and the last, for the templates' `days`.
    pub(crate) fn days(&self) -> Value {
        json!([self.period.since, self.period.until.and_then(|until| until.checked_sub(DAY).ok())])
    }
}

impl Charts {
    async fn of(engine: &Engine, period: Period, coverage: &Coverage) -> Result<Self> {
        #[derive(Deserialize)]
        struct Bucket {
            start: Timestamp,
            events: f64,
            denied: f64,
            bytes_out: Option<f64>,
        }
        let request_layer = coverage.request_layer().unwrap_or("unknown").to_owned();
        let upload_layer = coverage.upload_layer.clone().unwrap_or_else(|| request_layer.clone());
        let last = period.until.unwrap_or_default().checked_sub(SignedDuration::from_secs(1))?;
        let axis = Axis::new(period.since.unwrap_or_default(), last);
        let mut parameters = period.parameters();
        axis.bind(&mut parameters);
        parameters.insert("request_layer".into(), Parameter::Text(request_layer.clone()));
        parameters.insert("upload_layer".into(), Parameter::Text(upload_layer.clone()));
        let buckets: Vec<Bucket> = engine.rows(ACTIVITY, &parameters).await?;
        let requests = buckets.iter().map(|it| Point { start: it.start, value: it.events, marked: it.denied });
        let uploads =
            buckets.iter().map(|it| Point { start: it.start, value: it.bytes_out.unwrap_or(0.0), marked: 0.0 });
        let (requests, uploads) = (axis.chart(Measure::Count, requests, &[]), axis.chart(Measure::Bytes, uploads, &[]));
        Ok(Self { request_layer, upload_layer, requests, uploads })
    }
}

impl Actor {
    fn new(mut contacts: Vec<Contact>) -> Self {
        let best = contacts.iter().map(|it| layer_rank(&it.layer)).min();
        let seen = || contacts.iter().filter(|it| Some(layer_rank(&it.layer)) == best);
        let sized = || contacts.iter().filter(|it| it.bytes_out.is_some());
        let best_sized = sized().map(|it| layer_rank(&it.layer)).min();
        let uploads = sized().filter(|it| Some(layer_rank(&it.layer)) == best_sized).filter_map(|it| it.bytes_out);
        let this = Self {
            started: contacts.iter().map(|it| it.first_time).min().unwrap_or_default(),
            events: seen().map(|it| it.events).sum(),
            denied: seen().map(|it| it.denied).sum(),
            bytes_out: uploads.reduce(|a, b| a + b),
            ..Self::default()
        };
        // A VMM's counters name no host.
        contacts.retain(|it| !it.destination.is_empty());
        contacts.sort_by(|a, b| (&a.destination, layer_rank(&a.layer)).cmp(&(&b.destination, layer_rank(&b.layer))));
        contacts.dedup_by(|worse, best| {
            let is_same = worse.destination == best.destination;
            best.bytes_out = best.bytes_out.or(worse.bytes_out.filter(|_| is_same));
            is_same
        });
        Self { hosts: contacts.len(), contacts, ..this }
    }

    pub(crate) fn contact(&self, destination: &str) -> Option<&Contact> {
        self.contacts.iter().find(|contact| contact.destination == destination)
    }
}

/// Sums the actors' traffic by destination. Those that the most runs reached come first.
pub(crate) fn destinations<'d>(actors: impl IntoIterator<Item = &'d Actor>) -> Vec<Destination<'d>> {
    let mut all: BTreeMap<&str, Destination> = BTreeMap::new();
    for contact in actors.into_iter().flat_map(|actor| &actor.contacts) {
        let sum = all.entry(&contact.destination).or_default();
        if layer_rank(&contact.layer) < layer_rank(sum.layer) {
            sum.layer = &contact.layer;
        }
        (sum.name, sum.runs) = (&contact.destination, sum.runs + 1);
        (sum.events, sum.denied) = (sum.events + contact.events, sum.denied + contact.denied);
        sum.bytes_out = sum.bytes_out.into_iter().chain(contact.bytes_out).reduce(|a, b| a + b);
    }
    let mut all: Vec<_> = all.into_values().collect();
    all.sort_by_key(|it| std::cmp::Reverse(it.runs));
    all
}

/// The median, the p99 as `baseline` computes it, and the largest value. Null if there are no values.
pub(crate) fn spread(values: impl Iterator<Item = f64>) -> Value {
    let mut values: Vec<f64> = values.collect();
    values.sort_unstable_by(f64::total_cmp);
    let at = |share| quantile(&values, share);
    if values.is_empty() { Value::Null } else { json!({"median": at(0.5), "p99": at(0.99), "most": at(1.0)}) }
}
