//! A detection's file, and loading a set of them.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use tollbook_ledger::{durable, text};
use tollbook_schemas::Severity;

use crate::error::{Error, Result};
use crate::sql_file::{self, Setting};
use crate::statement::Parameters;

const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub id: String,
    /// Unless the query has a column of this name.
    pub severity: Severity,
    /// The columns whose values make one finding.
    pub key: Vec<String>,
    pub description: String,
    pub next_steps: String,
    #[serde(default)]
    pub settings: BTreeMap<String, Setting>,
    #[serde(default)]
    pub watch: Watch,
    /// Whether the events of the last hours are enough for it, so that `detect --new` need give it no others.
    #[serde(default)]
    pub recent: bool,
    /// The materialized parts whose rows for an actor come from its events alone, and are what later actors are compared
    /// with. For each, the sets of columns by which the rule groups peers.
    #[serde(default)]
    pub(crate) history: BTreeMap<String, Vec<Vec<String>>>,
    #[serde(default, rename = "case")]
    pub cases: Vec<Case>,
    #[serde(skip)]
    pub file: String,
    #[serde(skip)]
    pub sql: String,
    /// The settings' values.
    #[serde(skip)]
    pub parameters: Parameters,
}

/// How `serve` keeps a rule's findings up to date.
#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Watch {
    /// By running it over all events, as often as its cost allows.
    #[default]
    Everything,
    /// By running it on the actors that have new events, and over all events at each review.
    Actors,
    /// At each review only.
    Review,
}

/// Events on which the rule must fire, or must not.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    pub name: String,
    pub fires: bool,
    /// The highest severity that it must fire at.
    pub severity: Option<Severity>,
    /// Native JSON Lines, with the shorthands that docs/detection.md lists.
    pub events: String,
    /// A policy that is in force throughout.
    pub policy: Option<String>,
    #[serde(default)]
    pub budgets: BTreeMap<String, u64>,
}

#[derive(Default)]
pub struct RuleSet {
    pub rules: Vec<Rule>,
    /// Files that could not be loaded, each with its line and the cause.
    pub broken: Vec<String>,
}

impl Rule {
    fn parse(file: String, text: &str) -> Result<Self, String> {
        let (rule, sql): (Self, _) = sql_file::split(text).map_err(|mistake| format!("{file}:{mistake}"))?;
        if rule.id.is_empty() || !rule.id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte)) {
            return Err(format!("{file}:1: the id must be letters, digits, `_` or `-`"));
        }
        let parameters = sql_file::bind(&rule.settings, []).map_err(|cause| format!("{file}:1: {cause}"))?;
        Ok(Self { file, sql, parameters, ..rule })
    }

    /// `file:line: cause`, with the query's first line where the error names none.
    pub fn blame(&self, error: &Error) -> String {
        let cause = error.to_string();
        let spanned = if let Error::Sql(error) = error {
            error.diagnostic().and_then(|it| it.span).map(|span| span.start.line)
        } else {
            None
        };
        let named = ["Line: ", "line "]
            .into_iter()
            .find_map(|label| cause.split_once(label)?.1.split([',', ':']).next()?.parse().ok());
        let first = 1 + self.sql.lines().take_while(|line| line.trim().is_empty()).count() as u64;
        format!("{}:{}: {cause}", self.file, spanned.or(named).filter(|line| *line > 0).unwrap_or(first))
    }
}

impl RuleSet {
    /// The shipped rules and those in `folders`. One with a shipped rule's id replaces it.
    pub fn load(folders: &[impl AsRef<Path>]) -> Result<Self> {
        let mut set = Self::default();
        for (name, text) in tollbook_queries::DETECTIONS {
            set.rules.push(Rule::parse(format!("{name}.sql"), text).map_err(Error::Invalid)?);
        }
        let mut own: Vec<Rule> = Vec::new();
        for folder in folders.iter().map(AsRef::as_ref) {
            if !folder.is_dir() {
                return Err(Error::Invalid(format!("the rules folder {} does not exist", folder.display())));
            }
            let is_rule = |path: &Path| {
                let hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
                !hidden && path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("sql"))
            };
            for path in durable::list(folder)?.iter().filter(|path| is_rule(path)) {
                let text = text::read_saved(path, MAX_FILE_BYTES).map_err(|cause| cause.to_string());
                match text.and_then(|text| Rule::parse(path.display().to_string(), &text)) {
                    Ok(rule) => match own.iter().find(|earlier| earlier.id == rule.id) {
                        Some(earlier) => {
                            set.broken.push(format!("{}:1: {} has the id {} too", rule.file, earlier.file, rule.id))
                        }
                        None => own.push(rule),
                    },
                    Err(cause) => set.broken.push(cause),
                }
            }
        }
        set.rules.retain(|shipped| !own.iter().any(|rule| rule.id == shipped.id));
        set.rules.extend(own);
        Ok(set)
    }

    pub fn get(&self, id: &str) -> Result<&Rule> {
        self.rules.iter().find(|rule| rule.id == id).ok_or_else(|| {
            let known: Vec<&str> = self.rules.iter().map(|rule| rule.id.as_str()).collect();
            Error::Invalid(format!("there is no rule {id:?}; there are {}", known.join(", ")))
        })
    }

    /// Changes one setting of one rule.
    pub fn set(&mut self, id: &str, name: &str, value: String) -> Result<()> {
        let bound = sql_file::bind(&self.get(id)?.settings, [(name, value)])
            .map_err(|cause| Error::Invalid(format!("{id}: {cause}")))?;
        for rule in self.rules.iter_mut().filter(|rule| rule.id == id) {
            rule.parameters.extend(bound.get(name).map(|value| (name.to_owned(), value.clone())));
        }
        Ok(())
    }
}
