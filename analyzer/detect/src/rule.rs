//! A detection's file, and loading a set of them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tollbook_engine::sql_file::{self, Setting};
use tollbook_engine::{Error, Parameters, Result};
use tollbook_ledger::durable;
use tollbook_schemas::Severity;
use tollbook_text::format_bytes;

use crate::override_summary::{Override, OverrideKind};

/// The `rule` of the findings that `secrets scan` makes.
pub const SECRET_SCAN: &str = "secret_scan";
const MAX_FILE_BYTES: u64 = 1 << 20;

/// A detection: the TOML header and the SQL of one file. `docs/rules.md` describes the header.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub id: String,
    /// The default, for a query with no `severity` column.
    pub severity: Severity,
    /// The columns whose values make one finding.
    pub key: Vec<String>,
    /// Whether each host has a finding of its own, beyond what `key` tells apart.
    #[serde(default)]
    pub per_host: bool,
    /// The columns whose values make one case, in place of `signal`, `host` and `parameter`.
    pub case_key: Option<Vec<String>>,
    /// How many findings one actor gets of each kind. Its further events are summarised in one more.
    #[serde(default = "default_max_per_actor")]
    pub max_per_actor: usize,
    pub description: String,
    pub next_steps: String,
    #[serde(default)]
    pub settings: BTreeMap<String, Setting>,
    /// What it cannot see without. Coverage names the rule when the events lack one of these.
    #[serde(default)]
    pub needs: Vec<Need>,
    #[serde(default)]
    pub watch: Watch,
    /// Whether it needs only the last few hours of events, so that `detect --new` can give it just those.
    #[serde(default)]
    pub recent: bool,
    /// The materialized parts that incremental detection remembers, each with the sets of columns that group peers. An actor's
    /// rows in such a part must depend only on its own events.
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

/// Something that a rule reads and only some sources give.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Need {
    /// Requests or connections, from any source.
    Traffic,
    /// The paths and queries of requests.
    Urls,
    /// The headers and bodies of requests, scanned for secrets.
    Bodies,
    UploadSizes,
    Proxy,
    /// A kernel, a VMM or a firewall.
    Sensor,
    Lookups,
    Executions,
    ToolCalls,
    Policy,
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
    /// Native JSON Lines, with the shorthands that docs/rules.md lists.
    pub events: String,
    /// A policy that is in force throughout.
    pub policy: Option<String>,
    #[serde(default)]
    pub budgets: BTreeMap<String, u64>,
}

/// The rules to run: the shipped ones, with the user's rules and settings applied.
#[derive(Default)]
pub struct RuleSet {
    pub rules: Vec<Rule>,
    /// Files that could not be loaded, each with its line and the cause.
    pub broken: Vec<String>,
    /// Every way in which these differ from the shipped rules.
    pub overrides: Vec<Override>,
}

fn default_max_per_actor() -> usize {
    1000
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
    /// The shipped rules, unchanged.
    pub fn shipped() -> Result<Self> {
        Self::load(&[])
    }

    /// Loads the shipped rules and those in `folders`, each given with the file or flag that named it. A rule with the id of a
    /// shipped rule replaces it.
    pub fn load(folders: &[(PathBuf, String)]) -> Result<Self> {
        let mut set = Self::default();
        for (name, text) in tollbook_queries::DETECTIONS {
            set.rules.push(Rule::parse(name.to_string(), text).map_err(Error::Invalid)?);
        }
        let mut own: Vec<Rule> = Vec::new();
        for (folder, by) in folders {
            if !folder.is_dir() {
                return Err(Error::Invalid(format!("the rules folder {} does not exist", folder.display())));
            }
            let is_rule = |path: &Path| {
                let hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
                !hidden && path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("sql"))
            };
            for path in durable::list(folder)?.iter().filter(|path| is_rule(path)) {
                let text = tollbook_text::read_user_file(path, MAX_FILE_BYTES).map_err(|cause| cause.to_string());
                match text.and_then(|text| Rule::parse(path.display().to_string(), &text)) {
                    Ok(rule) => match own.iter().find(|earlier| earlier.id == rule.id) {
                        Some(earlier) => {
                            set.broken.push(format!("{}:1: {} has the id {} too", rule.file, earlier.file, rule.id))
                        }
                        None => {
                            // A rule with the scan's id takes the place of the findings that scans have recorded.
                            let replaces = rule.id == SECRET_SCAN || set.get(&rule.id).is_ok();
                            let change = if replaces { OverrideKind::Replaced } else { OverrideKind::Added };
                            set.note(vec![rule.id.clone()], change, Some(format!("from {}", rule.file)), by);
                            own.push(rule);
                        }
                    },
                    Err(cause) => set.broken.push(cause),
                }
            }
        }
        set.rules.retain(|shipped| !own.iter().any(|rule| rule.id == shipped.id));
        set.rules.extend(own);
        Ok(set)
    }

    /// The rule with this id. The error lists the known ids.
    pub fn get(&self, id: &str) -> Result<&Rule> {
        self.rules.iter().find(|rule| rule.id == id).ok_or_else(|| {
            let known: Vec<&str> = self.rules.iter().map(|rule| rule.id.as_str()).collect();
            Error::Invalid(format!("there is no rule {id:?}; there are {}", known.join(", ")))
        })
    }

    /// Whether a configuration file or a flag has switched the rule off.
    pub fn is_off(&self, id: &str) -> bool {
        self.overrides.iter().any(|it| it.change == OverrideKind::Off && it.rules.iter().any(|off| off == id))
    }

    /// Changes one setting of one rule. `by` names the file or flag that asks for it.
    pub fn set(&mut self, id: &str, name: &str, value: String, by: &str) -> Result<()> {
        let rule = self.get(id)?;
        let mut bound = sql_file::bind(&rule.settings, [(name, value)])
            .map_err(|cause| Error::Invalid(format!("{id}: {cause}")))?;
        let (Some(new), Some(old)) = (bound.remove(name), rule.parameters.get(name)) else { return Ok(()) };
        if new != *old {
            let detail = format!("{name} = {new}, in place of {old}");
            self.note(vec![id.into()], OverrideKind::Retuned, Some(detail), by);
        }
        self.rules
            .iter_mut()
            .filter(|rule| rule.id == id)
            .for_each(|rule| _ = rule.parameters.insert(name.into(), new.clone()));
        Ok(())
    }

    /// Removes the rules whose ids match. `by` names the file or flag that asks for it.
    pub fn switch_off(&mut self, is_off: impl Fn(&str) -> bool, by: &str) {
        let off = self.rules.extract_if(.., |rule| is_off(&rule.id)).map(|rule| rule.id).collect();
        self.note(off, OverrideKind::Off, None, by);
    }

    /// Records an override for each rule that reads the table `budgets`. Each budget is a task and its bytes.
    pub fn note_budgets<'b>(&mut self, budgets: impl Iterator<Item = (&'b str, u64)>, by: &str) {
        let listed: Vec<_> = budgets.map(|(task, bytes)| format!("{task} = {}", format_bytes(bytes as _))).collect();
        let readers =
            self.rules.iter().filter(|rule| !listed.is_empty() && rule.sql.to_lowercase().contains("budgets"));
        let readers = readers.map(|rule| rule.id.clone()).collect();
        self.note(readers, OverrideKind::Retuned, Some(format!("budgets: {}", listed.join(", "))), by);
    }

    fn note(&mut self, rules: Vec<String>, change: OverrideKind, detail: Option<String>, by: &str) {
        if !rules.is_empty() {
            self.overrides.push(Override { rules, change, detail, by: by.into() });
        }
    }
}
