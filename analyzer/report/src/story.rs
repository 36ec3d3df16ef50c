//! Questions about one run: when it was active, where its traffic went, and which tool calls are behind a finding.

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use tollbook_engine::{Engine, Parameter, Parameters, Result};
use tollbook_ledger::Ranges;
use tollbook_queries::reports::RUN_DESTINATIONS;
use tollbook_schemas::Finding;
use tollbook_schemas::time::nanos;

/// A run's traffic to one host or address.
#[derive(Deserialize)]
pub struct HostTraffic {
    pub host: String,
    /// Requests, or connections where no proxy saw them.
    pub requests: u64,
    pub bytes_out: Option<i64>,
    pub bytes_in: Option<i64>,
}

/// An engine with only the events of one run. `None` if it has none.
pub async fn engine_of_run(engine: &Engine, run_id: &str) -> Result<Option<Engine>> {
    let Some(times) = extent_of_run(engine, run_id).await? else { return Ok(None) };
    engine.of_actor(run_id, times).await.map(Some)
}

/// As [`engine_of_run`], for a run or a session.
pub async fn engine_of_actor(engine: &Engine, actor: &str) -> Result<Option<Engine>> {
    match engine_of_run(engine, actor).await? {
        Some(own) => Ok(Some(own)),
        None => engine_of_session(engine, actor).await,
    }
}

/// An engine with only one session's events. `None` if that is not a session's name. A session lasts a day at most.
pub async fn engine_of_session(engine: &Engine, name: &str) -> Result<Option<Engine>> {
    let Some(start) = session_start(name) else { return Ok(None) };
    engine.of_actor(name, (nanos(start), nanos(start + SignedDuration::from_hours(24)))).await.map(Some)
}

/// When a session began, parsed from its name.
pub fn session_start(name: &str) -> Option<Timestamp> {
    tollbook_schemas::time::in_range(name.rsplit_once('@')?.1.parse().ok()?).ok()
}

/// The `seq`s of the events that [`engine_of_run`] has, without reading their other columns.
pub async fn events_of_run(engine: &Engine, run_id: &str) -> Result<Ranges> {
    #[derive(Deserialize)]
    struct Event {
        seq: u64,
    }
    let Some(times) = extent_of_run(engine, run_id).await? else { return Ok(Ranges::default()) };
    let (around, run) = (engine.around(times).await?, [("run".into(), Parameter::Text(run_id.into()))].into());
    let events: Vec<Event> = around.rows("SELECT seq FROM attributed_events WHERE run_id = $run", &run).await?;
    Ok(events.into_iter().map(|event| event.seq).collect())
}

/// When a run's first event started and its last ended, in nanoseconds.
async fn extent_of_run(engine: &Engine, run_id: &str) -> Result<Option<(i64, i64)>> {
    #[derive(Deserialize)]
    struct Extent {
        first: Option<Timestamp>,
        last: Option<Timestamp>,
    }
    // A source can name a run at any time, so the run's records do not bound its events.
    let sql = "SELECT min(time) AS first, max(greatest(time, end_time)) AS last FROM events WHERE run_id = $run";
    let extent = engine.rows::<Extent>(sql, &[("run".into(), Parameter::Text(run_id.into()))].into()).await?.pop();
    Ok(extent.and_then(|it| it.first.map(nanos).zip(it.last.map(nanos))))
}

/// The hosts that a run reached, the one that it sent most to first.
pub async fn hosts_of_run(engine: &Engine, run_id: &str) -> Result<Vec<HostTraffic>> {
    let Some(own) = engine_of_run(engine, run_id).await? else { return Ok(Vec::new()) };
    own.rows(RUN_DESTINATIONS, &Parameters::new()).await
}

/// The `seq`s of the tool calls that caused a finding's evidence, in the first ledger.
pub async fn calls_behind(engine: &Engine, finding: &Finding) -> Result<Vec<u64>> {
    #[derive(Deserialize)]
    struct Call {
        call_seq: u64,
    }
    let cited: Vec<String> = finding.evidence_in(engine.store().ledger().origin()).map(|seq| seq.to_string()).collect();
    let Some(run_id) = finding.run_id.as_ref().filter(|_| !cited.is_empty()) else { return Ok(Vec::new()) };
    let own = engine.of_actor(run_id, (nanos(finding.first_time), nanos(finding.last_time))).await?;
    if !own.has_rows("SELECT seq FROM events WHERE kind = 'tool_call' LIMIT 1").await? {
        return Ok(Vec::new());
    }
    let sql = format!(
        "SELECT DISTINCT call_seq FROM timeline WHERE call_seq IS NOT NULL AND seq IN ({}) ORDER BY 1",
        cited.join(", ")
    );
    Ok(own.rows::<Call>(&sql, &Parameters::new()).await?.into_iter().map(|call| call.call_seq).collect())
}
