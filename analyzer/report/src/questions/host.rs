//! Everything about a host: since when, which runs, whose, and how many bytes.

use std::collections::HashSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tollbook_engine::{Engine, Parameter, Parameters, Result};
use tollbook_queries::questions::{HOST_GROUPS, HOST_RELATIVES, HOST_RUNS, HOST_TRAFFIC};
use tollbook_schemas::Finding;

use super::Top;
use crate::host_filter::HostFilter;

/// All recorded traffic to a host, or to the hosts of a pattern or a range. An address has the traffic of the names that it served.
#[derive(Serialize)]
pub struct HostProfile {
    pub host: String,
    /// `None` if nothing contacted it.
    pub totals: Option<HostGroup>,
    /// The hosts that a pattern matches.
    pub hosts: Top<HostGroup>,
    pub people: HostGroups,
    pub tasks: HostGroups,
    pub runs: Top<HostRun>,
    /// The traffic that has no run.
    pub sessions: Top<HostRun>,
    #[serde(flatten)]
    pub relatives: Relatives,
}

/// The traffic by person or by task.
#[derive(Serialize)]
pub struct HostGroups {
    #[serde(flatten)]
    pub named: Top<HostGroup>,
    /// The traffic whose person or task is unknown.
    pub unknown: Option<HostGroup>,
}

/// The traffic of one person or task, or to one host.
#[derive(Serialize, Deserialize)]
pub struct HostGroup {
    /// `None` for traffic whose person or task is unknown.
    pub name: Option<String>,
    pub first_seen: Timestamp,
    pub last_seen: Timestamp,
    pub first_run: String,
    pub runs: u64,
    pub sessions: u64,
    pub requests: u64,
    pub denied: u64,
    pub bytes_out: Option<f64>,
    pub bytes_in: Option<f64>,
}

#[derive(Serialize, Deserialize)]
pub struct HostRun {
    pub run: String,
    pub task: Option<String>,
    pub person: Option<String>,
    pub repo: Option<String>,
    pub first_seen: Timestamp,
    pub requests: u64,
    pub denied: u64,
    pub bytes_out: Option<f64>,
}

/// Traffic that is counted under other names.
#[derive(Default, Serialize, Deserialize)]
pub struct Relatives {
    /// How many names below the host were contacted.
    pub names_below: u64,
    /// For an address, the first few names that were reached there.
    pub names_at_address: Option<Vec<String>>,
}

/// Tells which findings are about a host.
pub struct HostFindings {
    filter: HostFilter,
    /// Empty unless the host is an address or a range.
    served: HashSet<ServedName>,
}

/// A name that an actor reached at an address.
#[derive(PartialEq, Eq, Hash, Deserialize)]
struct ServedName {
    actor: Option<String>,
    host: Option<String>,
}

impl HostProfile {
    /// Each list has at most `limit` rows. It covers every port.
    pub async fn of(engine: &Engine, filter: &HostFilter, limit: usize) -> Result<Self> {
        let parameters = parameters_of(filter);
        let is_at_address = if filter.is_address() { filter.condition("dst_ip") } else { "false".into() };
        // Only the actors that contacted it are counted. All their rows are needed to count each byte once.
        let contacts = format!(
            "SELECT * EXCLUDE (host), CASE WHEN {is_at_address} THEN dst_ip ELSE host END AS host
             FROM actor_contacts WHERE actor IN (SELECT actor FROM ({}))",
            filter.contacts()
        );
        let visitors = engine.with_tables(&[("actor_contacts", contacts)], &parameters).await?;
        let is_asked_for = filter.condition("destination");
        let traffic = format!(
            "WITH counted AS MATERIALIZED (SELECT * FROM counted_traffic WHERE {is_asked_for}),
             observed AS (SELECT * FROM (SELECT *, coalesce(host, dst_ip) AS destination FROM actor_contacts) WHERE {is_asked_for}),
             {HOST_TRAFFIC}"
        );
        visitors.define_from_query("host_traffic", &traffic, &parameters).await?;
        let are_sessions = |flag| Parameters::from([("sessions".into(), Parameter::Flag(flag))]);
        let relatives =
            format!("WITH seen AS (SELECT *, {is_at_address} AS is_at_address FROM contacts)\n{HOST_RELATIVES}");
        Ok(Self {
            totals: visitors.rows(&grouped_by("$host"), &parameters).await?.pop(),
            hosts: Top::of(&visitors, &grouped_by("destination"), &parameters, limit).await?,
            people: HostGroups::by("person", &visitors, limit).await?,
            tasks: HostGroups::by("task", &visitors, limit).await?,
            runs: Top::of(&visitors, HOST_RUNS, &are_sessions(false), limit).await?,
            sessions: Top::of(&visitors, HOST_RUNS, &are_sessions(true), limit).await?,
            relatives: engine.rows(&relatives, &parameters).await?.pop().unwrap_or_default(),
            host: filter.host.clone(),
        })
    }
}

impl HostGroups {
    async fn by(column: &str, visitors: &Engine, limit: usize) -> Result<Self> {
        let mut this = Self { named: Top { total: 0, rows: Vec::new() }, unknown: None };
        let add = |group: HostGroup| match group.name {
            Some(_) => this.named.add(group, limit),
            None => this.unknown = Some(group),
        };
        visitors.each_row(&grouped_by(column), &Parameters::new(), add).await.map(|()| this)
    }
}

impl HostFindings {
    pub async fn of(engine: &Engine, filter: &HostFilter) -> Result<Self> {
        let mut served = HashSet::new();
        if filter.is_address() {
            let sql = format!("SELECT DISTINCT actor, host FROM ({}) WHERE host IS NOT NULL", filter.contacts());
            served.extend(engine.rows::<ServedName>(&sql, &parameters_of(filter)).await?);
        }
        Ok(Self { filter: filter.clone(), served })
    }

    /// The finding names the host, or a name that its run reached at this address.
    pub fn has(&self, finding: &Finding) -> bool {
        finding.host.as_ref().is_some_and(|name| self.filter.matches(name))
            || self.served.contains(&ServedName { actor: finding.actor.clone(), host: finding.host.clone() })
    }
}

fn parameters_of(filter: &HostFilter) -> Parameters {
    [("host".into(), Parameter::Text(filter.host.clone()))].into()
}

fn grouped_by(name: &str) -> String {
    format!("WITH grouped AS (SELECT *, {name} AS name FROM host_traffic)\n{HOST_GROUPS}")
}
