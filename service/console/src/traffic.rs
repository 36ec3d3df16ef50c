//! The traffic of a window of days, as the pages that show more than one run query it.

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tollbook_engine::{Engine, Parameter, Parameters, Period};
use tollbook_functions::quantile;
use tollbook_queries::console as sql;
use tollbook_report::rollups::{count, with_runs_of};

use crate::request::Paging;
use crate::window::bounded;

/// Among more runs than this, a host's are estimated. To count them would take a gibibyte for 2 million runs.
const MAX_COUNTED_RUNS: u64 = 100_000;

/// An engine that has the table `window_contacts`, and the parameters of its queries.
pub(crate) struct Traffic {
    pub engine: Engine,
    parameters: Parameters,
}

/// How many hosts to take from the top of each order.
#[derive(Default)]
pub(crate) struct TopHosts {
    pub most_sent: usize,
    pub most_denied: usize,
    pub most_contacted: usize,
}

/// One destination, over many runs.
#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Host {
    name: String,
    /// The lowest-ranked layer that saw it.
    layer: String,
    pub runs: u64,
    /// Whether `runs` may be off by a percent or two.
    is_estimate: bool,
    events: u64,
    pub denied: u64,
    pub bytes_out: Option<f64>,
    /// How many hosts there are, listed or not.
    pub total: u64,
}

impl Traffic {
    pub(crate) async fn of(engine: &Engine, period: Period) -> Result<Self> {
        let (contacts, parameters) = ([("window_contacts", sql::CONTACTS.into())], period.parameters());
        let engine = with_runs_of(&bounded(engine, period).await?, period).await?;
        let engine = engine.with_tables(&contacts, &parameters).await?;
        Ok(Self { engine, parameters }.with_task(None))
    }

    /// Sets `$name`.
    pub(crate) fn with(mut self, name: &str, value: Parameter) -> Self {
        self.parameters.insert(name.into(), value);
        self
    }

    /// Sets `$name`, to an empty text if there is none.
    pub(crate) fn with_text(self, name: &str, text: Option<&str>) -> Self {
        self.with(name, Parameter::Text(text.unwrap_or_default().into()))
    }

    /// Sets `$task` and `$any_task`.
    pub(crate) fn with_task(self, task: Option<&str>) -> Self {
        self.with_text("task", task).with("any_task", Parameter::Flag(task.is_none()))
    }

    /// Sets `$size` and `$skipped`.
    pub(crate) fn with_paging(self, paging: &Paging) -> Self {
        self.with("size", whole(paging.size)).with("skipped", whole(paging.skipped))
    }

    /// Leaves in `window_contacts` only the actors whose ids a query gives, in its column `id`.
    pub(crate) async fn of_actors(self, ids: &str) -> Result<Self> {
        let own = format!("SELECT own.* FROM ({ids}) JOIN window_contacts AS own ON actor = id");
        Ok(Self { engine: self.engine.with_tables(&[("window_contacts", own)], &self.parameters).await?, ..self })
    }

    /// Defines `window_actors`: the rows of `actors.sql` that match `condition`.
    pub(crate) async fn define_actors(&self, condition: &str) -> Result<()> {
        self.define("window_actors", &format!("{} WHERE {condition}", sql::ACTORS)).await
    }

    pub(crate) async fn define(&self, name: &str, sql: &str) -> Result<()> {
        Ok(self.engine.define_from_query(name, sql, &self.parameters).await?)
    }

    pub(crate) async fn rows<T: DeserializeOwned>(&self, sql: &str) -> Result<Vec<T>> {
        Ok(self.engine.rows(sql, &self.parameters).await?)
    }

    /// The result of a query that has one row, and the column `count`.
    pub(crate) async fn count(&self, sql: &str) -> Result<u64> {
        Ok(count(&self.engine, sql, &self.parameters).await?)
    }

    /// Those that the most of all the `runs` reached come first.
    pub(crate) async fn hosts(self, top: TopHosts, runs: u64) -> Result<Vec<Host>> {
        let this = self.with("is_estimate", Parameter::Flag(runs > MAX_COUNTED_RUNS));
        let this = this.with("most_sent", whole(top.most_sent)).with("most_denied", whole(top.most_denied));
        this.with("most_contacted", whole(top.most_contacted)).rows(sql::HOSTS).await
    }
}

/// The median, the p99 as `baseline` computes it, and the largest value. Null if there are no values.
pub(crate) fn spread(values: impl IntoIterator<Item = f64>) -> Value {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_unstable_by(f64::total_cmp);
    let at = |share| quantile(&values, share);
    if values.is_empty() { Value::Null } else { json!({"median": at(0.5), "p99": at(0.99), "most": at(1.0)}) }
}

fn whole(number: usize) -> Parameter {
    Parameter::Whole(number as i64)
}
