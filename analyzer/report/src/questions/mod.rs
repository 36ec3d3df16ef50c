//! An analyst's everyday questions. A command and a page of the console print each answer, so the two cannot differ.

mod changes;
mod credentials;
mod decisions;
mod finding_filter;
mod host;
mod run;

use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tollbook_engine::findings::Standing;
use tollbook_engine::{Engine, Parameters, Result, Store};
use tollbook_schemas::Finding;

pub use changes::{Changes, FindingChanges, Totals};
pub use credentials::{Advice, RunCredentials};
pub use finding_filter::{FindingFilter, StatusFilter, runs_of_person};
pub use host::{HostFindings, HostGroup, HostGroups, HostProfile};
pub use run::{RunActions, RunOverview, Tally};

/// The start of a list, and its whole length.
#[derive(Serialize)]
pub struct Top<T> {
    pub total: u64,
    pub rows: Vec<T>,
}

impl<T: DeserializeOwned> Top<T> {
    async fn of(engine: &Engine, sql: &str, parameters: &Parameters, limit: usize) -> Result<Self> {
        let mut top = Self { total: 0, rows: Vec::new() };
        engine.each_row(sql, parameters, |row| top.add(row, limit)).await.map(|()| top)
    }

    fn add(&mut self, row: T, limit: usize) {
        self.total += 1;
        self.rows.extend((self.rows.len() < limit).then_some(row));
    }
}

/// The recorded findings that pass `test`, each with its present status. The most urgent come first, and of those the newest.
pub fn findings_of(store: &Store, test: impl Fn(&Finding) -> bool) -> Result<Vec<Standing<'_>>> {
    Ok(store.findings()?.ranked(Timestamp::now(), |finding, _| test(finding)).0)
}
