//! A detection: its header, its signals and its views.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tollbook_engine::sql_file::Setting;
use tollbook_engine::views::{self, View};
use tollbook_engine::{Error, LookupName, Parameter, Parameters};
use tollbook_schemas::Severity;

/// The `rule` of the findings that `secrets scan` makes.
pub const SECRET_SCAN: &str = "secret_scan";

/// A detection, from one file or from a folder. `docs/rules.md` describes the header.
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
    /// The ids of the MITRE ATT&CK techniques that it looks for.
    #[serde(default)]
    pub attack: Vec<String>,
    #[serde(default)]
    pub settings: BTreeMap<String, Setting>,
    /// What it cannot see without. Coverage names the rule when the events lack one of these.
    #[serde(default)]
    pub needs: Vec<Need>,
    /// With any of these, a rule that lacks what it needs is blind only in part.
    #[serde(default)]
    pub falls_back_on: Vec<Need>,
    /// The default for its signals.
    #[serde(default)]
    pub subject: Subject,
    /// A query. Where it returns no row, the rule has nothing to judge or to remember.
    pub only_if: Option<String>,
    /// As [`Signal::suspects`], in a rule of one file.
    pub(crate) suspects: Option<String>,
    /// How 0.1.0 said what `subject` says. `recent` and `history` have no effect.
    pub(crate) watch: Option<Watch>,
    #[serde(rename = "recent")]
    _recent: Option<bool>,
    pub(crate) history: Option<toml::Table>,
    #[serde(default, rename = "case")]
    pub cases: Vec<Case>,
    #[serde(skip)]
    pub file: String,
    #[serde(skip)]
    pub signals: Vec<Signal>,
    /// Each after those that it reads.
    #[serde(skip)]
    pub views: Vec<RuleView>,
    /// The settings' values.
    #[serde(skip)]
    pub parameters: Parameters,
    /// Every table that it reads, directly or not.
    #[serde(skip)]
    pub(crate) reads: BTreeSet<String>,
    /// Those that its signals about actors read, and its kept views.
    #[serde(skip)]
    pub(crate) reads_by_part: BTreeSet<String>,
    /// A hash of its files.
    #[serde(skip)]
    pub(crate) digest: String,
}

/// One query of a rule. It returns a row for each suspicious event.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Signal {
    pub about: String,
    pub subject: Option<Subject>,
    /// A query for the only actors that it can report. It is skipped if there are none, and `traffic` may lack the others.
    pub suspects: Option<String>,
    #[serde(skip)]
    pub name: String,
    #[serde(skip)]
    pub file: String,
    #[serde(skip)]
    pub sql: String,
}

/// A view that only rules can read.
#[derive(Clone)]
pub struct RuleView {
    /// The id of the rule whose folder has it, and whose settings it uses.
    pub rule: String,
    pub file: String,
    pub view: Arc<View>,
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
    /// Command lines, from executions or tool calls.
    Commands,
    Policy,
}

/// What a rule's rows are about, which decides what it must read.
#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    /// One run or session each. It sees a part of the ledger at a time, and earlier actors through `baseline`.
    Actor,
    /// Anything. It sees the whole ledger each time.
    #[default]
    Fleet,
    /// As `Fleet`, for advice whose figures change with every event.
    Allowlist,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Watch {
    Everything,
    Actors,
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
    /// A list of indicators, as a feed would give it.
    pub indicators: Option<String>,
    #[serde(default)]
    pub budgets: BTreeMap<String, u64>,
    /// The rows of lookup tables, as CSV or JSON Lines.
    #[serde(default)]
    pub tables: BTreeMap<LookupName, String>,
}

fn default_max_per_actor() -> usize {
    1000
}

impl Rule {
    /// The signals whose subject is an actor, or the others.
    pub(crate) fn signals_about_actors(&self, are_about_actors: bool) -> std::vec::IntoIter<&Signal> {
        let is_wanted = |it: &&Signal| (it.subject.unwrap_or(self.subject) == Subject::Actor) == are_about_actors;
        Vec::from_iter(self.signals.iter().filter(is_wanted)).into_iter()
    }

    /// Its own views, and those of other rules that it reads.
    pub fn all_views(&self) -> Vec<Arc<View>> {
        self.views.iter().map(|it| it.view.clone()).collect()
    }

    /// The views, its own or shared, that must be computed in each part of the ledger: for their baselines, or to be kept.
    pub(crate) fn remembered_views(&self) -> impl Iterator<Item = &Arc<View>> {
        let shared = views::shipped().into_iter().flatten();
        let is_remembered = |view: &&Arc<View>| match view.keep {
            Some(_) => self.reads.contains(&view.name),
            None => self.reads_by_part.contains(&view.name) && view.mentions("baseline"),
        };
        self.views.iter().map(|it| &it.view).chain(shared).filter(is_remembered)
    }

    /// Whether its signals, or the views that they read, call this function.
    pub(crate) fn calls(&self, function: &str) -> bool {
        let shared = views::shipped().into_iter().flatten().filter(|view| self.reads.contains(&view.name));
        let views = shared.chain(self.views.iter().map(|it| &it.view)).map(|view| &view.sql);
        views.chain(self.signals.iter().map(|signal| &signal.sql)).any(|sql| sql.contains(&format!("{function}(")))
    }

    /// Whether any of it runs on one part of the ledger at a time.
    pub fn runs_by_part(&self) -> bool {
        self.signals_about_actors(true).next().is_some() || self.remembered_views().next().is_some()
    }

    /// Changes a setting of the rule `id`, which may be this one, or one whose views it reads.
    pub(crate) fn set(&mut self, id: &str, name: &str, value: &Parameter) {
        let views =
            self.views.iter_mut().filter(|it| it.rule == id).map(|it| &mut Arc::make_mut(&mut it.view).parameters);
        for parameters in views.chain((self.id == id).then_some(&mut self.parameters)) {
            parameters.insert(name.into(), value.clone());
        }
    }
}

/// `file:line: cause`, with the query's first line where the error names none.
pub(crate) fn blame(file: &str, sql: &str, error: &Error) -> String {
    let cause = error.to_string();
    let spanned = if let Error::Sql(error) = error {
        error.diagnostic().and_then(|it| it.span).map(|span| span.start.line)
    } else {
        None
    };
    let named = ["Line: ", "line "]
        .into_iter()
        .find_map(|label| cause.split_once(label)?.1.split([',', ':']).next()?.parse().ok());
    let first = 1 + sql.lines().take_while(|line| line.trim().is_empty()).count() as u64;
    format!("{file}:{}: {cause}", spanned.or(named).filter(|line| *line > 0).unwrap_or(first))
}

impl Signal {
    /// `file:line: cause`.
    pub fn blame(&self, error: &Error) -> String {
        blame(&self.file, &self.sql, error)
    }
}
