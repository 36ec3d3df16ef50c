//! Reads rules from their files. A rule is one `.sql` file, or a folder with `rule.toml`, signals, `views/` and `cases.toml`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use tollbook_engine::sql_file::{self, tables_read};
use tollbook_engine::views::{self, View};
use tollbook_ledger::{Hash, durable};
use tollbook_schemas::policy::ParseError;

use crate::rule::{Case, Rule, RuleView, Signal, Subject, Watch};

pub(crate) const MAX_FILE_BYTES: u64 = 1 << 20;
const HEADER: &str = "rule.toml";
const CASES: &str = "cases.toml";
const VIEWS: &str = "views";
/// The tables in which a pass of 0.1.0 had no other actor's rows.
const OWN_ROWS_ONLY: [&str; 8] =
    ["events", "traffic", "requests", "decisions", "connections", "declared_runs", "policy_rules", "budgets"];

/// Each file's path and text.
type Files = Vec<(PathBuf, String)>;
/// A mistake is `file:line: cause`.
type Parsed<T> = Result<T, String>;

/// The tables that each shared view reads.
static SHARED_READS: LazyLock<BTreeMap<&str, Vec<String>>> = LazyLock::new(|| {
    let shared = views::shipped().into_iter().flatten().filter(|view| !view.is_rollup);
    shared.map(|view| (view.name.as_str(), view.queries().flat_map(tables_read).collect())).collect()
});

pub(crate) fn shipped() -> Parsed<Vec<Rule>> {
    let all: Files = tollbook_queries::DETECTIONS.iter().map(|(path, text)| (path.into(), text.to_string())).collect();
    let rules = all.chunk_by(|(a, _), (b, _)| a.iter().next() == b.iter().next());
    rules.map(|files| parse(Path::new(files[0].0.iter().next().unwrap_or_default()), files, &[])).collect()
}

/// The rules in a user's folder. They can read the views of `shipped`.
pub(crate) fn in_folder(folder: &Path, shipped: &[Rule]) -> tollbook_engine::Result<Vec<Parsed<Rule>>> {
    let read = |path: PathBuf| {
        let text = tollbook_text::read_user_file(&path, MAX_FILE_BYTES).map_err(|cause| cause.to_string())?;
        Ok((path, text))
    };
    let mut rules = Vec::new();
    let is_one_rule = folder.join(HEADER).exists();
    for path in if is_one_rule { vec![folder.to_owned()] } else { durable::list(folder)? } {
        let is_toml = |file: &PathBuf| file.extension().is_some_and(|it| it == "toml");
        if path.is_dir() && !path.join(HEADER).exists() && durable::list(&path)?.iter().any(is_toml) {
            rules.push(Err(format!("{}:1: this folder has a .toml file, but no {HEADER}", path.display())));
        }
        let files = match path.join(HEADER).exists() {
            true => [durable::list(&path)?, durable::list(&path.join(VIEWS))?].concat(),
            false => Vec::from_iter(is_sql(&path).then(|| path.clone())),
        };
        let files = files.into_iter().filter(|it| is_sql(it) || [HEADER, CASES].iter().any(|name| it.ends_with(name)));
        match files.map(read).collect::<Parsed<Files>>() {
            Ok(files) if files.is_empty() => {}
            files => rules.push(files.and_then(|files| parse(&path, &files, shipped))),
        }
    }
    Ok(rules)
}

pub(crate) fn is_sql(path: &Path) -> bool {
    let is_hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    !is_hidden && path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("sql"))
}

fn split<H: DeserializeOwned>((path, text): &(PathBuf, String)) -> Parsed<(H, String)> {
    sql_file::split(text).map_err(|mistake| format!("{}:{mistake}", path.display()))
}

fn from_toml<T: DeserializeOwned>((path, text): &(PathBuf, String)) -> Parsed<T> {
    toml::from_str(text).map_err(|error| format!("{}:{}", path.display(), ParseError::in_toml(text, &error)))
}

fn parse(path: &Path, files: &[(PathBuf, String)], shipped: &[Rule]) -> Parsed<Rule> {
    let mut rule = match files.iter().find(|(own, _)| *own == path.join(HEADER)) {
        Some(header) => from_folder(path, header, files)?,
        None => from_file(&files[0])?,
    };
    rule.file = path.display().to_string();
    let file = &rule.file;
    if rule.id.is_empty() || !rule.id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte)) {
        return Err(format!("{file}:1: the id must be letters, digits, `_` or `-`"));
    }
    rule.parameters = sql_file::bind(&rule.settings, []).map_err(|cause| format!("{file}:1: {cause}"))?;
    rule.views.iter_mut().for_each(|own| Arc::make_mut(&mut own.view).parameters = rule.parameters.clone());
    rule.digest = Hash::of(files.iter().map(|(_, text)| text.as_str()).collect::<String>().as_bytes()).to_string();
    link(&mut rule, shipped).map(|()| rule)
}

fn from_file(file: &(PathBuf, String)) -> Parsed<Rule> {
    let (mut rule, sql): (Rule, _) = split(file)?;
    let needs_no_peers = || {
        rule.key.iter().any(|column| column == "actor")
            && rule.history.is_none()
            && !["baseline", "_fleet"].iter().any(|word| sql_file::mentions(&sql, word))
            && tables_read(&sql).iter().all(|table| OWN_ROWS_ONLY.contains(&table.as_str()))
    };
    rule.subject = match rule.watch {
        Some(Watch::Actors) if needs_no_peers() => Subject::Actor,
        Some(Watch::Review) => Subject::Allowlist,
        _ => rule.subject,
    };
    let (file, suspects) = (file.0.display().to_string(), rule.suspects.take());
    rule.signals =
        vec![Signal { about: rule.description.clone(), subject: None, suspects, name: rule.id.clone(), file, sql }];
    Ok(rule)
}

fn from_folder(folder: &Path, header: &(PathBuf, String), files: &[(PathBuf, String)]) -> Parsed<Rule> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Cases {
        #[serde(default)]
        case: Vec<Case>,
    }
    let mut rule: Rule = from_toml(header)?;
    for file @ (path, _) in files.iter().filter(|file| *file != header) {
        let (shown, name) = (path.display().to_string(), path.file_stem().unwrap_or_default().to_string_lossy());
        if *path == folder.join(CASES) {
            rule.cases.extend(from_toml::<Cases>(file)?.case);
        } else if path.starts_with(folder.join(VIEWS)) {
            let (mut view, sql): (View, _) = split(file)?;
            (view.name, view.sql) = (name.to_lowercase(), sql);
            rule.views.push(RuleView { rule: rule.id.clone(), file: shown, view: view.into() });
        } else {
            let (signal, sql) = split(file)?;
            rule.signals.push(Signal { name: name.into(), file: shown, sql, ..signal });
        }
    }
    match (rule.signals.is_empty(), rule.suspects.is_some() || rule.watch.is_some()) {
        (true, _) => Err(format!("{}:1: its folder has no .sql file", header.0.display())),
        (_, true) => Err(format!("{}:1: `suspects` and `watch` are for a rule of one file", header.0.display())),
        _ => Ok(rule),
    }
}

/// Works out which tables the rule reads, and leaves it with just the views among them.
fn link(rule: &mut Rule, shipped: &[Rule]) -> Parsed<()> {
    let known: Vec<&RuleView> = rule.views.iter().chain(shipped.iter().flat_map(|it| &it.views)).collect();
    let mut reads = Reads { known: &known, tables: BTreeSet::new(), views: Vec::new(), open: Vec::new() };
    let queries = |signal: &'_ Signal| [&signal.sql].into_iter().chain(&signal.suspects).cloned().collect::<Vec<_>>();
    let read_by = |are_about_actors| -> Vec<String> {
        let signals = rule.signals_about_actors(are_about_actors).flat_map(queries);
        signals.chain(rule.only_if.clone()).flat_map(|sql| tables_read(&sql)).collect()
    };
    let (by_actor, by_fleet) = (rule.signals_about_actors(true).next().map(|_| read_by(true)), read_by(false));
    by_actor.iter().flatten().try_for_each(|table| reads.add(table))?;
    let mut by_part = Reads { open: Vec::new(), views: Vec::new(), tables: reads.tables.clone(), ..reads };
    by_fleet.iter().try_for_each(|table| reads.add(table))?;
    let views = views::shipped().into_iter().flatten().chain(reads.views.iter().map(|it| &it.view));
    let mut kept = views.filter(|view| view.keep.is_some() && reads.tables.contains(&view.name));
    kept.try_for_each(|view| by_part.add(&view.name))?;
    (rule.reads_by_part, rule.reads, rule.views) = (by_part.tables, reads.tables, reads.views);
    Ok(())
}

/// Follows views to the tables that they read.
struct Reads<'v> {
    known: &'v [&'v RuleView],
    tables: BTreeSet<String>,
    /// The rules' views among `tables`, each after those that it reads.
    views: Vec<RuleView>,
    open: Vec<String>,
}

impl Reads<'_> {
    fn add(&mut self, table: &str) -> Parsed<()> {
        let own = self.known.iter().find(|it| it.view.name == table).copied();
        match own {
            Some(own) if tollbook_engine::tables::find(table).is_ok() => {
                return Err(format!("{}:1: there is a table {table} already", own.file));
            }
            Some(own) if self.open.iter().any(|open| open == table) => {
                return Err(format!("{}:1: the view {table} reads itself", own.file));
            }
            _ if !self.tables.insert(table.into()) => return Ok(()),
            _ => self.open.push(table.into()),
        }
        let next = match own {
            Some(own) => own.view.queries().flat_map(tables_read).collect(),
            None => SHARED_READS.get(table).cloned().unwrap_or_default(),
        };
        next.iter().try_for_each(|table| self.add(table))?;
        self.open.pop();
        self.views.extend(own.cloned());
        Ok(())
    }
}
