//! `tollbook.toml`. Every part of it is optional.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde::Deserialize;
use tollbook_analyzer::detect::RuleSet;
use tollbook_analyzer::{Check, Options, Parameter};
use tollbook_config::{ConfigFile, Every, Size, Token};
use tollbook_ledger::DataDir;
use tollbook_secrets::Formats;
use tollbook_sources::kafka::KafkaSettings;
use tollbook_sources::{HttpSettings, SourceTable};
use tollbook_witness::Witness;
use toml::Spanned;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub(crate) detect: Detect,
    /// For each rule, the settings that differ from its own.
    settings: BTreeMap<String, BTreeMap<String, Parameter>>,
    /// The most that one run of each task may upload.
    budgets: BTreeMap<String, Size>,
    secrets: Secrets,
    pub(crate) sql: Sql,
    #[serde(rename = "witness")]
    pub witnesses: Vec<Witness>,
    pub(crate) serve: Serve,
    pub(crate) http: HttpSettings,
    #[serde(rename = "token")]
    pub(crate) tokens: Vec<Spanned<Token>>,
    #[serde(rename = "source")]
    pub(crate) sources: Vec<Spanned<SourceTable>>,
    #[serde(rename = "report")]
    pub(crate) reports: Vec<Spanned<crate::reporting::Settings>>,
    #[serde(rename = "deliver")]
    pub(crate) deliveries: Vec<Spanned<crate::delivery::Settings>>,
    pub(crate) console: crate::console::Settings,
    pub(crate) postgres: crate::postgres::Settings,
    pub(crate) kafka: Option<Spanned<KafkaSettings>>,
    pub(crate) archive: Option<crate::archive::Settings>,
    #[serde(skip)]
    pub file: ConfigFile,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Detect {
    /// Whether `serve` runs the rules.
    pub watch: bool,
    /// The pause between its passes over new events.
    pub every: Every,
    /// The shortest pause between its reviews of the whole ledger.
    pub review_every: Every,
    /// Folders of the analyst's own rules.
    rules: Vec<PathBuf>,
    disabled: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Secrets {
    /// A file of further credential formats.
    formats: Option<PathBuf>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Sql {
    memory: Option<Size>,
    /// These two bind those who are signed in, and not the command line.
    pub timeout: Every,
    pub max_rows: NonZeroUsize,
}

impl Config {
    /// Paths in the file are relative to it.
    pub fn read(path: &Path) -> Result<Self> {
        let file = ConfigFile::read(path)?;
        let config: Self = file.parse()?;
        for witness in &config.witnesses {
            witness.check().with_context(|| path.display().to_string())?;
        }
        Ok(Self { file, ..config })
    }

    pub(crate) fn engine_options(&self, check: Check) -> Options {
        let defaults = Options::default();
        Options {
            check,
            memory_bytes: self.sql.memory.map_or(defaults.memory_bytes, |size| size.0 as usize),
            budgets: self.budgets.iter().map(|(task, size)| (task.clone(), size.0)).collect(),
            ..defaults
        }
    }

    /// The shipped rules, with the configured folders and `more_folders` over them, and the configured settings.
    pub fn rules(&self, more_folders: &[PathBuf]) -> Result<RuleSet> {
        let file = self.file.path.display().to_string();
        let configured = self.detect.rules.iter().map(|folder| (self.beside(folder), file.clone()));
        let given = more_folders.iter().map(|folder| (folder.clone(), "--rules".to_owned()));
        let mut rules = RuleSet::load(&configured.chain(given).collect::<Vec<_>>())?;
        let settings =
            self.settings.iter().flat_map(|(id, values)| values.iter().map(move |(name, value)| (id, name, value)));
        let set: Vec<_> = settings.map(|(id, name, value)| rules.set(id, name, value.to_string(), &file)).collect();
        let unknown = self.detect.disabled.iter().map(|id| rules.get(id).map(drop));
        // The id may be that of a rule whose file is broken, which must not stop the others.
        let mistakes: Vec<_> = set.into_iter().chain(unknown).filter_map(Result::err).collect();
        rules.broken.extend(mistakes.iter().map(|cause| format!("{file}: {cause}")));
        rules.switch_off(|id| self.detect.disabled.iter().any(|disabled| disabled == id), &file);
        rules.note_budgets(self.budgets.iter().map(|(task, size)| (task.as_str(), size.0)), &file);
        Ok(rules)
    }

    /// The rules that `serve` runs. To go on collecting matters more than that the analyst's own can be read.
    pub(crate) fn rules_of_serve(&self) -> Result<RuleSet> {
        let mut rules = self
            .rules(&[])
            .or_else(|cause| RuleSet::shipped().map(|set| RuleSet { broken: vec![format!("{cause:#}")], ..set }))?;
        rules.switch_off(|_| !self.detect.watch, &format!("`watch = false` in {}", self.file.path.display()));
        Ok(rules)
    }

    /// This file, if it is in `data` and so came with any copy of that.
    pub fn path_inside(&self, data: &DataDir) -> Option<&Path> {
        self.file.is_inside(data.root()).then_some(&self.file.path)
    }

    pub fn formats(&self) -> Result<Formats> {
        let path = self.secrets.formats.as_deref().map(|path| self.beside(path));
        let own = self.secrets.formats.as_deref().map(|path| self.file.read_named(path)).transpose()?;
        Formats::load(own.as_deref().unwrap_or_default())
            .map_err(|mistake| anyhow!("{}:{mistake}", path.unwrap_or_default().display()))
    }

    /// `cause`, after the file and the line of `part`.
    pub(crate) fn mistake<T>(&self, part: &Spanned<T>, cause: impl Into<String>) -> String {
        self.file.error_at(part, cause.into()).to_string()
    }

    pub(crate) fn beside(&self, path: &Path) -> PathBuf {
        self.file.resolve(path)
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Serve {
    pub snapshot_every: Option<Every>,
    pub heartbeat_every: Every,
    pub cosign_every: Every,
    /// How long records are kept. For ever unless given.
    pub retention: Option<Every>,
    pub prune_every: Every,
    /// With less free space than this, nothing more is taken.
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

impl Default for Detect {
    fn default() -> Self {
        let (every, review_every) = (Every(Duration::from_secs(10)), Every(Duration::from_mins(10)));
        Self { watch: true, every, review_every, rules: Vec::new(), disabled: Vec::new() }
    }
}

impl Default for Sql {
    fn default() -> Self {
        let max_rows = const { NonZeroUsize::new(1_000_000).unwrap() };
        Self { memory: None, timeout: Every(Duration::from_secs(30)), max_rows }
    }
}
