//! A finding's run, compared with its peers: the runs of its task that started before the finding.

use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tollbook_engine::{Engine, Parameter, Period};
use tollbook_queries::console as sql;
use tollbook_schemas::Finding;

use crate::traffic::{Host, TopHosts, Traffic, spread};
use crate::window::days_of;

const SHOWN_HOSTS: usize = 8;
/// The usual hosts are looked for among this many of the most contacted.
const CANDIDATE_HOSTS: usize = 50;
/// A host is usual if one peer in this many used it. A rarer host may belong to another incident.
const USUAL_ONE_IN: u64 = 10;
const COMPARED: &str = "
    SELECT *, id = $actor AS is_own, id <> $actor AND CASE WHEN $any_task THEN task IS NULL ELSE coalesce(task = $task, false) END AS is_peer
    FROM window_actors";

#[derive(Serialize)]
pub(super) struct Normal {
    days: Value,
    peers: u64,
    others: u64,
    host: Option<Reached>,
    measures: Vec<Measure>,
    usual: Vec<Host>,
}

/// How many earlier runs reached the finding's host.
#[derive(Serialize)]
struct Reached {
    peers: u64,
    others: u64,
}

#[derive(Serialize)]
struct Measure {
    name: &'static str,
    is_size: bool,
    own: Option<f64>,
    peers: Value,
}

/// A row of `peers.sql`.
#[derive(Deserialize)]
struct Actors {
    is_own: bool,
    is_peer: bool,
    runs: u64,
    reached: u64,
    events: f64,
    denied: f64,
    hosts: f64,
    bytes_out: Option<f64>,
    bytes_to_host: Option<f64>,
}

pub(super) async fn compare(finding: Finding, engine: Arc<Engine>, period: Period) -> Result<Normal> {
    let traffic = Traffic::of(&engine, period).await?.with_task(finding.task.as_deref());
    let traffic = traffic.with_text("actor", finding.actor.as_deref()).with_text("host", finding.host.as_deref());
    let traffic = traffic.with("found", Parameter::time(finding.first_time));
    traffic.define_actors("id = $actor OR started < $found").await?;
    traffic.define("compared", COMPARED).await?;
    let actors: Vec<Actors> = traffic.rows(sql::PEERS).await?;

    let own = actors.iter().find(|it| it.is_own);
    let (peers, others): (Vec<&Actors>, Vec<&Actors>) =
        actors.iter().filter(|it| !it.is_own).partition(|it| it.is_peer);
    let compare = |name: &'static str, is_size: bool, measure: fn(&Actors) -> Option<f64>| {
        let peers = spread(peers.iter().filter_map(|it| measure(it)));
        Measure { name, is_size, own: own.and_then(measure), peers }
    };
    let to_host = finding.host.is_some().then(|| compare("Sent to this host, if any", true, |it| it.bytes_to_host));
    let measures = to_host.into_iter().chain([
        compare("Sent in all", true, |it| it.bytes_out),
        compare("Requests", false, |it| Some(it.events)),
        compare("Denied", false, |it| Some(it.denied)),
        compare("Hosts", false, |it| Some(it.hosts)),
    ]);
    let measures = measures.collect();
    let reached = |actors: &[&Actors]| actors.iter().map(|it| it.reached).sum();
    let host = finding.host.is_some().then(|| Reached { peers: reached(&peers), others: reached(&others) });
    let [peers, others] = [peers, others].map(|actors| actors.iter().map(|it| it.runs).sum::<u64>());

    let of_peers = traffic.of_actors("SELECT id FROM compared WHERE is_peer").await?;
    let mut usual = of_peers.hosts(TopHosts { most_contacted: CANDIDATE_HOSTS, ..TopHosts::default() }, peers).await?;
    usual.retain(|it| it.runs * USUAL_ONE_IN >= peers);
    usual.truncate(SHOWN_HOSTS);
    Ok(Normal { days: days_of(period), peers, others, host, measures, usual })
}
