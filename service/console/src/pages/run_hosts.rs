//! A run's totals and its hosts, counted as in the list of runs.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tollbook_engine::{Engine, Parameters, Result};
use tollbook_queries::console::{RUN_HOSTS, RUN_TOTALS};

use crate::request::Paging;

const PAGE_HOSTS: usize = 50;
const PAGE_DENIED_HOSTS: usize = 500;

/// The hosts with a denial are a list of their own, so that no page of the others leaves them out.
#[derive(Serialize)]
pub(super) struct RunHosts {
    totals: Totals,
    denied: HostList,
    others: HostList,
}

/// Which page of each list is asked for.
#[derive(Clone, Copy)]
pub(super) struct HostPages {
    pub denied: usize,
    pub others: usize,
}

/// The row of `run_totals.sql`.
#[derive(Default, Deserialize, Serialize)]
struct Totals {
    hosts: u64,
    requests: u64,
    denied: u64,
    bytes_out: Option<f64>,
    denied_rows: usize,
    other_rows: usize,
}

#[derive(Serialize)]
struct HostList {
    /// Rows of `run_hosts.sql`.
    rows: Vec<Value>,
    paging: Paging,
}

impl RunHosts {
    /// `own` has only the run's events.
    pub(super) async fn of(own: &Engine, pages: HostPages) -> Result<Self> {
        let none = Parameters::new();
        own.define_from_query("run_hosts", RUN_HOSTS, &none).await?;
        let totals: Totals = own.rows(RUN_TOTALS, &none).await?.pop().unwrap_or_default();
        let denied = Paging::new(pages.denied, totals.denied_rows, PAGE_DENIED_HOSTS);
        let others = Paging::new(pages.others, totals.other_rows, PAGE_HOSTS);
        let (denied, others) = tokio::try_join!(list(own, "denied > 0", denied), list(own, "denied = 0", others))?;
        Ok(Self { totals, denied, others })
    }
}

async fn list(own: &Engine, condition: &str, paging: Paging) -> Result<HostList> {
    let sql = format!(
        "SELECT * FROM run_hosts WHERE {condition} ORDER BY bytes_out DESC NULLS LAST, requests DESC, name LIMIT {} OFFSET {}",
        paging.size, paging.skipped
    );
    Ok(HostList { rows: own.rows(&sql, &Parameters::new()).await?, paging })
}
