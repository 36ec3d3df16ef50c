//! The `[[deliver]]` and `[[report]]` tables, taken together.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tollbook_config::ConfigFile;
use tollbook_ledger::DataDir;
use tollbook_writer::Settings;
use toml::Spanned;

use crate::destination::{DeliverTable, Destination};
use crate::outbox::{DeliveryStatus, Outbox};
use crate::reports::{ReportTable, Series};

/// The series of a ledger that has none configured.
const DEFAULT_SERIES: &str = "default";

/// The tables that configure reports and their delivery.
#[derive(Clone)]
pub struct NotifySettings {
    pub file: ConfigFile,
    pub deliveries: Vec<Spanned<DeliverTable>>,
    pub reports: Vec<Spanned<ReportTable>>,
    /// For the rules' next steps and the console's URL.
    pub ledger: Arc<Settings>,
}

impl NotifySettings {
    /// The configured destinations. Their secrets are read once, to check that they exist.
    pub fn destinations(&self) -> Result<Vec<Destination>> {
        self.check_each("destination", &self.deliveries, |table| &table.name, |table| table.destination(&self.ledger))
    }

    /// The state of each destination's outbox. It needs no secret.
    pub fn delivery_statuses(&self, data: &DataDir) -> Vec<DeliveryStatus> {
        self.destination_names().iter().map(|name| Outbox::of(data, name).status()).collect()
    }

    /// The configured series of reports.
    pub fn series(&self) -> Result<Vec<Series>> {
        let known = self.destination_names();
        self.check_each("report", &self.reports, |table| &table.name, |table| table.series(&self.file, &known))
    }

    /// The series of that name, or the only one. If none is configured, any name will do.
    pub fn series_named(&self, name: Option<&str>) -> Result<Series> {
        let all = self.series()?;
        if all.is_empty() {
            return ReportTable::named(name.unwrap_or(DEFAULT_SERIES)).series(&self.file, &self.destination_names());
        }
        let names: Vec<String> = all.iter().map(|series| series.name.clone()).collect();
        let found = all.into_iter().find(|series| name.map_or(names.len() == 1, |name| name == series.name));
        found.with_context(|| format!("--name must be one of the configured reports: {}", names.join(", ")))
    }

    fn destination_names(&self) -> Vec<String> {
        self.deliveries.iter().map(|table| table.get_ref().name.clone()).collect()
    }

    /// An error has its table's line and name. No two tables may have the same name.
    fn check_each<T, U>(
        &self,
        kind: &str,
        tables: &[Spanned<T>],
        name: fn(&T) -> &String,
        check: impl Fn(&T) -> Result<U>,
    ) -> Result<Vec<U>> {
        let check_one = |(at, table): (usize, &Spanned<T>)| {
            let own = name(table.get_ref());
            let error = |cause: String| self.file.error_at(table, format!("the {kind} {own:?}: {cause}"));
            let is_unique = tables[..at].iter().all(|earlier| name(earlier.get_ref()) != own);
            ensure!(is_unique, error("another has the same name".into()));
            check(table.get_ref()).map_err(|cause| error(format!("{cause:#}")))
        };
        tables.iter().enumerate().map(check_one).collect()
    }
}
