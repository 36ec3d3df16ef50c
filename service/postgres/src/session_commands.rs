//! The statements that are about the connection, and its settings. None of them reaches the engine.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tollbook_engine::prepared::{ClientStatement, split};

use crate::escape::without_controls;
use crate::failure::{Failure, NOT_SUPPORTED, Result, SYNTAX_ERROR};

const MAX_VALUE_CHARS: usize = 200;
const READ_ONLY: &str = "Tollbook's SQL only reads: use SELECT, WITH, EXPLAIN, DESCRIBE or SHOW";
const LIST_TABLES: &str = "SELECT table_name FROM information_schema.tables ORDER BY 1";

pub(crate) enum Command {
    Query(Arc<ClientStatement>),
    Show(String),
    /// Sets a variable. With no value, resets it to the default.
    Set(String, Option<String>),
    Begin {
        wants_one_snapshot: bool,
    },
    /// A transaction's end, and its tag.
    End(&'static str),
    /// A prepared statement, or all of them.
    Deallocate(Option<String>),
    DiscardAll,
    ResetAll,
    /// A statement that does nothing but answer with this tag.
    Nothing(&'static str),
}

enum Change {
    Free,
    /// The value is fixed, but setting it to any of these spellings is not an error.
    Fixed(&'static [&'static str]),
}

use Change::{Fixed, Free};

const ON: Change = Fixed(&["on", "true"]);

/// Each setting's name, whether it is reported to clients at startup, its default, and how it may be changed.
const VARIABLES: &[(&str, bool, &str, Change)] = &[
    ("server_version", true, concat!("15.0 (Tollbook ", env!("CARGO_PKG_VERSION"), ")"), Fixed(&[])),
    ("server_version_num", false, "150000", Fixed(&[])),
    ("server_encoding", true, "UTF8", Fixed(&[])),
    ("client_encoding", true, "UTF8", Fixed(&["utf8", "utf-8", "unicode"])),
    ("DateStyle", true, "ISO, MDY", Fixed(&["iso", "iso, mdy", "iso,mdy"])),
    ("IntervalStyle", true, "postgres", Fixed(&["postgres"])),
    ("TimeZone", true, "UTC", Fixed(&["utc", "etc/utc", "gmt", "+00:00", "local"])),
    ("integer_datetimes", true, "on", ON),
    ("standard_conforming_strings", true, "on", ON),
    ("is_superuser", true, "off", Fixed(&[])),
    ("session_authorization", true, "", Fixed(&[])),
    ("default_transaction_read_only", true, "on", ON),
    ("transaction_read_only", false, "on", ON),
    ("default_transaction_isolation", false, "read committed", Fixed(&["read committed"])),
    ("transaction_isolation", false, "read committed", Fixed(&["read committed"])),
    ("search_path", false, "public", Fixed(&["public", "$user, public", "public, pg_catalog", "pg_catalog, public"])),
    ("bytea_output", false, "hex", Fixed(&["hex"])),
    ("max_identifier_length", false, "63", Fixed(&[])),
    ("max_index_keys", false, "32", Fixed(&[])),
    ("application_name", true, "", Free),
    ("statement_timeout", false, "0", Free),
    ("client_min_messages", false, "notice", Free),
    ("extra_float_digits", false, "1", Free),
    ("lock_timeout", false, "0", Free),
    ("idle_in_transaction_session_timeout", false, "0", Free),
    ("jit", false, "off", Free),
];

/// By lower-case name.
#[derive(Clone)]
pub(crate) struct Variables {
    pub now: Arc<BTreeMap<String, String>>,
    at_start: Arc<BTreeMap<String, String>>,
}

impl Command {
    pub(crate) fn all_in(sql: &str) -> Result<Vec<Result<Self>>> {
        Ok(split(sql)?.into_iter().map(Self::of).collect())
    }

    fn of(statement: ClientStatement) -> Result<Self> {
        let words: Vec<&str> = statement.words.iter().map(String::as_str).collect();
        let wants_one_snapshot = words.contains(&"serializable") || words.contains(&"repeatable");
        Ok(match words[..] {
            ["select" | "with" | "values" | "explain" | "describe" | "desc" | "from" | "(", ..] => {
                Self::Query(Arc::new(statement))
            }
            ["begin", ..] | ["start", "transaction", ..] => Self::Begin { wants_one_snapshot },
            ["rollback", ..] if words.contains(&"to") => Self::Nothing("ROLLBACK"),
            ["rollback" | "abort", ..] => Self::End("ROLLBACK"),
            ["commit" | "end", ..] => Self::End("COMMIT"),
            ["savepoint", _] => Self::Nothing("SAVEPOINT"),
            ["release", ..] => Self::Nothing("RELEASE"),
            ["close", "all"] => Self::Nothing("CLOSE CURSOR ALL"),
            ["unlisten", _] => Self::Nothing("UNLISTEN"),
            ["discard", "all"] => Self::DiscardAll,
            ["discard", _] => Self::Nothing("DISCARD"),
            ["deallocate", .., "all"] => Self::Deallocate(None),
            ["deallocate", .., name] => Self::Deallocate(Some(name.into())),
            ["reset", "all"] => Self::ResetAll,
            ["reset", ref name @ ..] => Self::Set(variable_name(name), None),
            ["show", "tables"] => return Self::of(split(LIST_TABLES)?.remove(0)),
            ["show", ref name @ ..] => Self::Show(variable_name(name)),
            ["set", "transaction", ..] | ["set", "session", "characteristics", ..] if wants_one_snapshot => {
                Self::Set("transaction_isolation".into(), Some("repeatable read".into()))
            }
            ["set", "transaction", ..] | ["set", "session", "characteristics", ..] => Self::Nothing("SET"),
            ["set", "session" | "local", ref rest @ ..] | ["set", ref rest @ ..] => assignment(rest)?,
            [verb @ ("declare" | "fetch" | "move" | "prepare" | "execute" | "listen" | "call" | "do"), ..] => {
                return Err(Failure::new(NOT_SUPPORTED, format!("{} is not supported", verb.to_uppercase())));
            }
            [
                "insert" | "update" | "delete" | "merge" | "truncate" | "create" | "drop" | "alter" | "copy" | "grant"
                | "revoke" | "comment" | "vacuum" | "analyze" | "lock",
                ..,
            ] => return Err(Failure::new("25006", READ_ONLY)),
            _ => return Err(Failure::new(SYNTAX_ERROR, format!("no statement starts with {:?}", words[0]))),
        })
    }
}

fn assignment(words: &[&str]) -> Result<Command> {
    let (name, value) = match (words, words.iter().position(|word| matches!(*word, "=" | "to"))) {
        (["time", "zone", value @ ..], _) => (&["timezone"][..], value),
        (["names", value @ ..], _) => (&["client_encoding"][..], value),
        (_, Some(at)) => (&words[..at], &words[at + 1..]),
        _ => return Err(Failure::new(SYNTAX_ERROR, "expected SET name = value")),
    };
    let value = Some(value.concat().replace(", ", ",").replace(',', ", ")).filter(|value| value != "default");
    Ok(Command::Set(variable_name(name), value))
}

fn variable_name(words: &[&str]) -> String {
    match words {
        ["transaction", "isolation", "level"] => "transaction_isolation".into(),
        ["session", "authorization"] => "session_authorization".into(),
        _ => words.concat().to_lowercase(),
    }
}

impl Variables {
    /// A requested setting that cannot be applied is ignored, and the client is told the actual value.
    pub(crate) fn new(user: &str, requested: &[(&str, &str)]) -> Self {
        let defaults = VARIABLES.iter().map(|(name, _, value, _)| (name.to_lowercase(), (*value).to_owned()));
        let now = Arc::new(defaults.chain([("session_authorization".into(), without_controls(user).into())]).collect());
        let mut variables = Self { at_start: Arc::clone(&now), now };
        requested.iter().for_each(|(name, value)| drop(variables.set(&name.to_lowercase(), Some(value))));
        Self { at_start: variables.now.clone(), ..variables }
    }

    pub(crate) fn get(&self, name: &str) -> Result<&str> {
        self.now.get(name).map(String::as_str).ok_or_else(|| unknown(name))
    }

    pub(crate) fn set(&mut self, name: &str, value: Option<&str>) -> Result<()> {
        let found = VARIABLES.iter().find(|(known, ..)| known.eq_ignore_ascii_case(name));
        let (_, _, _, change) = found.ok_or_else(|| unknown(name))?;
        let value = match (change, value) {
            (Fixed(same), Some(value)) if !same.contains(&value.trim_matches('\'').to_lowercase().as_str()) => {
                return Err(Failure::new("55P02", format!("{name} is always {:?} here", self.get(name)?)));
            }
            (Free, Some(value)) if name == "statement_timeout" && duration(value).is_none() => {
                return Err(Failure::new("22023", format!("{value:?} is not a time such as 5000 or '5s'")));
            }
            (Free, Some(value)) => without_controls(value).chars().take(MAX_VALUE_CHARS).collect(),
            _ => self.at_start.get(name).cloned().unwrap_or_default(),
        };
        Arc::make_mut(&mut self.now).insert(name.into(), value);
        Ok(())
    }

    pub(crate) fn reset(&mut self) {
        self.now = self.at_start.clone();
    }

    pub(crate) fn announced(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let names = VARIABLES.iter().filter(|(_, is_announced, ..)| *is_announced).map(|(name, ..)| *name);
        names.filter_map(|name| Some((name, self.get(&name.to_lowercase()).ok()?)))
    }

    pub(crate) fn statement_timeout(&self) -> Option<Duration> {
        self.get("statement_timeout").ok().and_then(duration).filter(|limit| !limit.is_zero())
    }
}

fn unknown(name: &str) -> Failure {
    Failure::new("42704", format!("there is no setting {name:?}"))
}

/// Milliseconds, unless it has a unit.
fn duration(text: &str) -> Option<Duration> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let units = [("", 1), ("ms", 1), ("s", 1000), ("min", 60_000), ("h", 3_600_000)];
    let (_, scale) = units.into_iter().find(|(name, _)| *name == unit.trim())?;
    Some(Duration::from_millis(u64::from(number.parse::<u32>().ok()?) * scale))
}
