//! Everything about a host: since when, which runs, whose, and how many bytes.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tollbook_engine::{Engine, Parameter, Parameters, Result};
use tollbook_queries::questions::{HOST_GROUPS, HOST_RELATIVES, HOST_RUNS, HOST_TRAFFIC};

use super::Top;
use crate::host_filter::HostFilter;

/// All recorded traffic to a host, or to the hosts of a pattern.
#[derive(Serialize)]
pub struct HostProfile {
    pub host: String,
    /// `None` if nothing contacted it.
    pub totals: Option<HostGroup>,
    /// The hosts that a pattern matches.
    pub hosts: Top<HostGroup>,
    pub people: Top<HostGroup>,
    pub tasks: Top<HostGroup>,
    pub runs: Top<HostRun>,
    #[serde(flatten)]
    pub relatives: Relatives,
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
    pub requests: u64,
    pub denied: u64,
    pub bytes_out: Option<f64>,
    pub bytes_in: Option<f64>,
}

#[derive(Serialize, Deserialize)]
pub struct HostRun {
    pub run: String,
    pub is_session: bool,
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

impl HostProfile {
    /// Each list has at most `limit` rows. It covers every port.
    pub async fn of(engine: &Engine, filter: &HostFilter, limit: usize) -> Result<Self> {
        let parameters: Parameters = [("host".into(), Parameter::Text(filter.host.clone()))].into();
        // Only the actors that contacted it are counted. All their rows are needed to count each byte once.
        let (by_name, by_address) = (filter.condition("host"), filter.condition("dst_ip"));
        let contacts = format!(
            "SELECT * FROM actor_contacts WHERE actor IN (SELECT actor FROM actor_contacts WHERE {by_name} OR {by_address})"
        );
        let visitors = engine.with_tables(&[("actor_contacts", contacts)], &parameters).await?;
        let traffic = format!(
            "WITH matching AS (SELECT * FROM counted_traffic WHERE {})\n{HOST_TRAFFIC}",
            filter.condition("destination")
        );
        visitors.define_from_query("host_traffic", &traffic, &parameters).await?;
        Ok(Self {
            totals: grouped_by(&visitors, "$host", &parameters, 1).await?.rows.pop(),
            hosts: grouped_by(&visitors, "destination", &parameters, limit).await?,
            people: grouped_by(&visitors, "person", &parameters, limit).await?,
            tasks: grouped_by(&visitors, "task", &parameters, limit).await?,
            runs: Top::of(&visitors, HOST_RUNS, &parameters, limit).await?,
            relatives: engine.rows(HOST_RELATIVES, &parameters).await?.pop().unwrap_or_default(),
            host: filter.host.clone(),
        })
    }
}

async fn grouped_by(engine: &Engine, name: &str, parameters: &Parameters, limit: usize) -> Result<Top<HostGroup>> {
    let sql = format!("WITH grouped AS (SELECT *, {name} AS name FROM host_traffic)\n{HOST_GROUPS}");
    Top::of(engine, &sql, parameters, limit).await
}
