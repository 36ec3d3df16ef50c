//! Hunts: saved queries with parameters.

use std::collections::BTreeMap;

use serde::Deserialize;
use tollbook_engine::sql_file::{self, Setting};
use tollbook_engine::{Engine, Error, Parameters, Period, Result, Rows};
use tollbook_schemas::closest;
use tollbook_schemas::time::nanos;

/// A query from `queries/hunts/`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hunt {
    #[serde(skip)]
    pub name: &'static str,
    #[serde(skip)]
    pub sql: String,
    pub about: String,
    #[serde(default)]
    pub parameters: BTreeMap<String, Setting>,
    /// A query that returns `since` and `until`. The hunt then reads only the events between them, which makes views cheap.
    within: Option<String>,
}

impl Hunt {
    /// The shipped hunts.
    pub fn all() -> Result<Vec<Self>> {
        let parse = |(name, text): &(&'static str, &str)| {
            let (hunt, sql) =
                sql_file::split(text).map_err(|mistake| Error::Invalid(format!("{name}.sql:{mistake}")))?;
            Ok(Self { name, sql, ..hunt })
        };
        tollbook_queries::HUNTS.iter().map(parse).collect()
    }

    /// The hunt with this name, in which `-` may stand for `_`.
    pub fn named(name: &str) -> Result<Self> {
        let wanted = name.replace('-', "_");
        Self::all()?.into_iter().find(|hunt| hunt.name == wanted).ok_or_else(|| {
            let near = closest(&wanted, tollbook_queries::HUNTS.iter().map(|(name, _)| *name));
            let hint = near.map_or(String::new(), |near| format!(" (did you mean {near}?)"));
            Error::Invalid(format!("there is no hunt {name:?}{hint}; `tollbook hunt list` shows them"))
        })
    }

    /// Runs the hunt with the parameters from [`Self::bind`].
    pub async fn run(&self, engine: &Engine, parameters: &Parameters) -> Result<Rows> {
        let Some(within) = &self.within else { return engine.query(&self.sql, parameters).await };
        let period: Period = engine.rows(within, parameters).await?.pop().unwrap_or_default();
        let (since, until) = period.since.zip(period.until).unwrap_or_default();
        engine.between(nanos(since), nanos(until)).await?.query(&self.sql, parameters).await
    }

    /// The parameters' defaults, overridden by `given`.
    pub fn bind(&self, given: &[(String, String)]) -> Result<Parameters> {
        let given = given.iter().map(|(name, value)| (name.as_str(), value.clone()));
        sql_file::bind(&self.parameters, given).map_err(|cause| Error::Invalid(format!("{}: {cause}", self.name)))
    }
}
