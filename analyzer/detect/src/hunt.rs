//! Hunts: saved queries with parameters.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use tollbook_engine::sql_file::{self, Setting};
use tollbook_engine::{Engine, Error, Parameters, Period, Result, Rows};
use tollbook_ledger::durable;
use tollbook_schemas::closest;
use tollbook_schemas::policy::ParseError;
use tollbook_schemas::time::nanos;

use crate::rule_files::{MAX_FILE_BYTES, is_sql};

/// A query from `queries/hunts/`, or from a folder of the user's.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hunt {
    #[serde(skip)]
    pub name: String,
    #[serde(skip)]
    pub sql: String,
    pub about: String,
    #[serde(default)]
    pub parameters: BTreeMap<String, Setting>,
    /// The columns that a table may leave out to fit the screen, the least needed first.
    #[serde(default)]
    pub optional_columns: Vec<String>,
    /// A query that returns `since` and `until`. The hunt then reads only the events between them, which makes views cheap.
    within: Option<String>,
}

/// The shipped hunts, and then the user's.
pub struct Hunts {
    pub hunts: Vec<Hunt>,
    /// Why each of the user's that could not be loaded is broken, by its name.
    pub broken: BTreeMap<String, String>,
}

impl Hunts {
    /// Each `.sql` file in `folders` is a hunt. None can replace another, since a copied data folder could bring its own.
    pub fn load(folders: &[PathBuf]) -> Result<Self> {
        let shipped = tollbook_queries::HUNTS.iter().map(|(name, text)| {
            Hunt::parse(name, text).map_err(|mistake| Error::Invalid(format!("{name}.sql:{mistake}")))
        });
        let mut all = Self { hunts: shipped.collect::<Result<_>>()?, broken: BTreeMap::new() };
        for folder in folders {
            if !folder.is_dir() {
                let shown = folder.display().to_string();
                all.broken.insert(shown.clone(), format!("the hunts folder {shown} does not exist"));
                continue;
            }
            for path in durable::list(folder)?.iter().filter(|path| is_sql(path)) {
                let name = normalized(&path.file_stem().unwrap_or_default().to_string_lossy());
                match all.read(&name, path) {
                    Ok(hunt) => all.hunts.push(hunt),
                    Err(cause) => drop(all.broken.insert(name, cause)),
                }
            }
        }
        Ok(all)
    }

    fn read(&self, name: &str, path: &Path) -> Result<Hunt, String> {
        if name == "list" || self.hunts.iter().any(|hunt| hunt.name == name) {
            return Err(format!("{}:1: the name {name} is taken; rename the file", path.display()));
        }
        let text = tollbook_text::read_user_file(path, MAX_FILE_BYTES).map_err(|cause| cause.to_string())?;
        Hunt::parse(name, &text).map_err(|mistake| format!("{}:{mistake}", path.display()))
    }

    /// The hunt with this name, in which `-` may stand for `_`.
    pub fn named(&self, name: &str) -> Result<&Hunt> {
        let wanted = normalized(name);
        self.hunts.iter().find(|hunt| hunt.name == wanted).ok_or_else(|| {
            let near = closest(&wanted, self.hunts.iter().map(|hunt| hunt.name.as_str()));
            let hint = near.map_or(String::new(), |near| format!(" (did you mean {near}?)"));
            let missing = format!("there is no hunt {name:?}{hint}; `tollbook hunt list` shows them");
            Error::Invalid(self.broken.get(&wanted).cloned().unwrap_or(missing))
        })
    }
}

fn normalized(name: &str) -> String {
    name.to_lowercase().replace('-', "_")
}

impl Hunt {
    /// A file with no header is a plain query, which a comment on its first line may describe.
    fn parse(name: &str, text: &str) -> Result<Self, ParseError> {
        let (hunt, sql) = if text.lines().any(|line| line.trim() == "/*") {
            sql_file::split(text)?
        } else {
            let comment = text.trim_start().strip_prefix("--").and_then(|rest| rest.lines().next());
            (Self { about: comment.unwrap_or_default().trim().into(), ..Self::default() }, text.to_owned())
        };
        Ok(Self { name: name.into(), sql, ..hunt })
    }

    /// Runs the hunt with the parameters from [`Self::bind`].
    pub async fn run(&self, engine: &Engine, parameters: &Parameters) -> Result<Rows> {
        let Some(within) = &self.within else { return engine.query(&self.sql, parameters).await };
        let period: Period = engine.rows(within, parameters).await?.pop().unwrap_or_default();
        let (since, until) = period.since.zip(period.until).unwrap_or_default();
        engine.between(nanos(since), nanos(until)).await?.query(&self.sql, parameters).await
    }

    /// The parameters' defaults, overridden by `given`.
    pub fn bind(&self, given: &[(String, String)]) -> Result<Parameters> {
        let given = given.iter().map(|(name, value)| (name.as_str(), value.clone()));
        sql_file::bind(&self.parameters, given).map_err(|cause| Error::Invalid(format!("{}: {cause}", self.name)))
    }
}
