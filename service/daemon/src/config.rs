//! `tollbook.toml` as a whole. Each table but `[serve]` belongs to another crate, and each is optional.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Deserialize;
use tollbook_config::{ConfigFile, Every, Size, Token};
use tollbook_console::ConsoleSettings;
use tollbook_engine::{LookupName, Parameter};
use tollbook_notify::reports::ReportTable;
use tollbook_notify::{DeliverTable, NotifySettings};
use tollbook_postgres::PostgresSettings;
use tollbook_sources::kafka::KafkaSettings;
use tollbook_sources::{HttpSettings, SourceSettings, SourceTable};
use tollbook_witness::Witness;
use tollbook_writer::{ArchiveSettings, DetectSettings, Home, SecretsSettings, Settings, SqlSettings};
use toml::Spanned;

/// Every table of the file. It is parsed whole, so that any command refuses a key that no part knows.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    detect: DetectSettings,
    settings: BTreeMap<String, BTreeMap<String, Parameter>>,
    budgets: BTreeMap<String, Size>,
    tables: BTreeMap<LookupName, PathBuf>,
    secrets: SecretsSettings,
    sql: SqlSettings,
    #[serde(rename = "witness")]
    witnesses: Vec<Witness>,
    pub(crate) serve: Serve,
    http: HttpSettings,
    #[serde(rename = "token")]
    pub(crate) tokens: Vec<Spanned<Token>>,
    #[serde(rename = "source")]
    sources: Vec<Spanned<SourceTable>>,
    #[serde(rename = "report")]
    reports: Vec<Spanned<ReportTable>>,
    #[serde(rename = "deliver")]
    deliveries: Vec<Spanned<DeliverTable>>,
    pub(crate) console: ConsoleSettings,
    pub(crate) postgres: PostgresSettings,
    kafka: Option<Spanned<KafkaSettings>>,
    archive: Option<ArchiveSettings>,
    #[serde(skip)]
    file: ConfigFile,
    #[serde(skip)]
    console_url: Option<String>,
}

/// The `[serve]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Serve {
    pub snapshot_every: Option<Every>,
    pub heartbeat_every: Every,
    pub cosign_every: Every,
    /// How long records are kept. The default is for ever.
    pub retention: Option<Every>,
    pub prune_every: Every,
    /// Collection pauses with less free space than this.
    pub min_free: Option<Size>,
}

impl Default for Serve {
    fn default() -> Self {
        Self {
            snapshot_every: None,
            heartbeat_every: Every(Duration::from_mins(5)),
            cosign_every: Every(Duration::from_mins(1)),
            retention: None,
            prune_every: Every(Duration::from_hours(24)),
            min_free: None,
        }
    }
}

impl Config {
    /// An error names the file and the line.
    pub fn parse(file: ConfigFile) -> Result<Self> {
        let config: Self = file.parse()?;
        config.witnesses.iter().try_for_each(Witness::check).with_context(|| file.path.display().to_string())?;
        Ok(Self { console_url: config.console.public_url(&file)?, file, ..config })
    }

    /// The configuration that `home` was opened with.
    pub fn of(home: &Home) -> Result<Self> {
        Self::parse(home.settings.file.clone())
    }

    /// The part that goes into a [`Home`].
    pub fn ledger(self) -> Settings {
        let Self {
            file, detect, settings: rules, budgets, tables, secrets, sql, witnesses, archive, console_url, ..
        } = self;
        Settings { file, detect, rules, budgets, tables, secrets, sql, witnesses, archive, console_url }
    }

    /// The reports and their destinations.
    pub fn notify(&self) -> NotifySettings {
        let Self { file, deliveries, reports, .. } = self.clone();
        NotifySettings { file, deliveries, reports, ledger: self.clone().ledger().into() }
    }

    pub(crate) fn sources(&self) -> SourceSettings {
        let Self { file, http, tokens, sources, kafka, .. } = self.clone();
        SourceSettings { file, http, tokens, sources, kafka }
    }
}
