//! The settings of a ledger: its rules, limits on SQL, credential formats, witnesses and archive.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use serde::Deserialize;
use tollbook_archive::Address;
use tollbook_config::{ConfigFile, Every, Size};
use tollbook_detect::{Hunts, RuleSet};
use tollbook_engine::{Check, Lookup, LookupName, Lookups, Options, Parameter};
use tollbook_lists::{List, Listed, Lists};
use tollbook_secrets::Formats;
use tollbook_witness::Witness;

/// The tables of `tollbook.toml` that every command on a ledger may need.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub file: ConfigFile,
    pub detect: DetectSettings,
    /// For each rule, the settings that differ from its own.
    pub rules: BTreeMap<String, BTreeMap<String, Parameter>>,
    /// The most that one run of each task may upload.
    pub budgets: BTreeMap<String, Size>,
    /// The file of each lookup table.
    pub tables: BTreeMap<LookupName, PathBuf>,
    pub secrets: SecretsSettings,
    pub sql: SqlSettings,
    pub witnesses: Vec<Witness>,
    pub archive: Option<ArchiveSettings>,
    /// `url` under `[console]`, without a trailing slash. Findings link to their pages there.
    pub console_url: Option<String>,
}

/// The `[detect]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DetectSettings {
    /// Whether `serve` and `run exec` run the rules unasked.
    pub watch: bool,
    /// The pause between its passes over new events.
    pub every: Every,
    /// The shortest pause between its full scans of the ledger.
    pub review_every: Every,
    /// Folders of the analyst's own rules.
    rules: Vec<PathBuf>,
    disabled: Vec<String>,
    /// CSV files that extend the lists of these names.
    drop_sites: Vec<PathBuf>,
    operations: Vec<PathBuf>,
}

/// The `[secrets]` table.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SecretsSettings {
    /// A file of further credential formats.
    formats: Option<PathBuf>,
}

/// The `[sql]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SqlSettings {
    memory: Option<Size>,
    /// This and `max_rows` limit signed-in people, but not the command line.
    pub timeout: Every,
    pub max_rows: NonZeroUsize,
    /// Folders of the analyst's own hunts.
    hunts: Vec<PathBuf>,
}

/// The `[archive]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ArchiveSettings {
    pub to: Address,
    #[serde(default = "hourly")]
    pub every: Every,
}

fn hourly() -> Every {
    Every(std::time::Duration::from_hours(1))
}

impl Settings {
    /// The setting `sql.memory`.
    pub fn memory_bytes(&self) -> usize {
        self.sql.memory.map_or(Options::default().memory_bytes, |size| size.0 as usize)
    }

    /// The query engine's memory, budgets, lists and lookup tables.
    pub fn engine_options(&self, check: Check) -> Result<Options> {
        let mut lists = Lists::shipped();
        for path in self.detect.drop_sites.iter().rev() {
            self.extend(&mut Arc::make_mut(&mut lists).drop_sites, path)?;
        }
        for path in self.detect.operations.iter().rev() {
            self.extend(&mut Arc::make_mut(&mut lists).operations, path)?;
        }
        let budgets = self.budgets.iter().map(|(task, size)| (task.clone(), size.0)).collect();
        Ok(Options {
            check,
            memory_bytes: self.memory_bytes(),
            budgets,
            lists,
            lookups: self.lookups(),
            ..Options::default()
        })
    }

    /// The lookup tables. Each file is read when it is first needed.
    pub fn lookups(&self) -> Lookups {
        self.tables
            .iter()
            .map(|(name, path)| (name.as_str().into(), Lookup::of_file(self.file.resolve(path))))
            .collect()
    }

    /// The shipped hunts, and those in the configured folders and `more_folders`.
    pub fn hunts(&self, more_folders: &[PathBuf]) -> tollbook_engine::Result<Hunts> {
        let configured = self.sql.hunts.iter().map(|folder| self.file.resolve(folder));
        Hunts::load(&configured.chain(more_folders.iter().cloned()).collect::<Vec<_>>())
    }

    fn extend(&self, list: &mut List<impl Listed>, path: &Path) -> Result<()> {
        list.prepend(&self.file.read_named(path)?)
            .map_err(|mistake| anyhow!("{}:{mistake}", self.file.resolve(path).display()))
    }

    /// The shipped rules, overridden by the configured folders and `more_folders`, with the configured settings applied.
    pub fn rules(&self, more_folders: &[PathBuf]) -> Result<RuleSet> {
        let file = self.file.path.display().to_string();
        let configured = self.detect.rules.iter().map(|folder| (self.file.resolve(folder), file.clone()));
        let given = more_folders.iter().map(|folder| (folder.clone(), "--rules".to_owned()));
        let mut rules = RuleSet::load(&configured.chain(given).collect::<Vec<_>>())?;
        let settings =
            self.rules.iter().flat_map(|(id, values)| values.iter().map(move |(name, value)| (id, name, value)));
        let set: Vec<_> = settings.map(|(id, name, value)| rules.set(id, name, value.to_string(), &file)).collect();
        let unknown = self.detect.disabled.iter().map(|id| rules.get(id).map(drop));
        // The id may be that of a rule whose file is broken, which must not stop the others.
        let mistakes: Vec<_> = set.into_iter().chain(unknown).filter_map(Result::err).collect();
        rules.broken.extend(mistakes.iter().map(|cause| format!("{file}: {cause}")));
        rules.switch_off(|id| self.detect.disabled.iter().any(|disabled| disabled == id), &file);
        rules.note_budgets(self.budgets.iter().map(|(task, size)| (task.as_str(), size.0)), &file);
        rules.note_list("drop_site", &self.detect.drop_sites, &file);
        rules.note_list("operation", &self.detect.operations, &file);
        Ok(rules)
    }

    /// As [`Self::rules`], or the shipped rules if the analyst's cannot be read.
    pub fn readable_rules(&self) -> Result<RuleSet> {
        let shipped = |cause| RuleSet::shipped().map(|set| RuleSet { broken: vec![format!("{cause:#}")], ..set });
        Ok(self.rules(&[]).or_else(shipped)?)
    }

    /// The rules that `serve` runs. An unreadable rule of the analyst's must not stop collection.
    pub fn rules_of_serve(&self) -> Result<RuleSet> {
        let mut rules = self.readable_rules()?;
        rules.switch_off(|_| !self.detect.watch, &format!("`watch = false` in {}", self.file.path.display()));
        Ok(rules)
    }

    /// The shipped credential formats, and those that `[secrets]` adds.
    pub fn formats(&self) -> Result<Formats> {
        let path = self.secrets.formats.as_deref().map(|path| self.file.resolve(path));
        let own = self.secrets.formats.as_deref().map(|path| self.file.read_named(path)).transpose()?;
        Formats::load(own.as_deref().unwrap_or_default())
            .map_err(|mistake| anyhow!("{}:{mistake}", path.unwrap_or_default().display()))
    }
}

impl Default for DetectSettings {
    fn default() -> Self {
        let (every, review_every) = (Every(Duration::from_secs(10)), Every(Duration::from_mins(10)));
        Self {
            watch: true,
            every,
            review_every,
            rules: Vec::new(),
            disabled: Vec::new(),
            drop_sites: Vec::new(),
            operations: Vec::new(),
        }
    }
}

impl Default for SqlSettings {
    fn default() -> Self {
        let max_rows = const { NonZeroUsize::new(1_000_000).unwrap() };
        Self { memory: None, timeout: Every(Duration::from_secs(30)), max_rows, hunts: Vec::new() }
    }
}
