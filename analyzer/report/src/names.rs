//! Whether a task, run or person that someone typed exists, so that a typo does not read as an empty answer.

use std::fmt;

use serde::Deserialize;
use tollbook_engine::{Engine, Error, Parameter, Parameters, Result};
use tollbook_schemas::closest;
use tollbook_schemas::policy::Policy;

/// A shorter text is part of too many names to suggest one.
const MIN_PART_CHARS: usize = 3;

/// What a name is the name of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NameKind {
    /// The task of a run, or one that a version of the policy names.
    Task,
    /// A run or a session.
    Run,
    Person,
}

/// A name that the ledger does not have.
#[derive(Debug)]
pub struct UnknownName {
    kind: NameKind,
    typed: String,
    /// The name that was probably meant.
    pub nearest: Option<String>,
    /// Whether `nearest` is spelled nearly alike. Otherwise it only contains what was typed.
    is_misspelling: bool,
}

#[derive(Deserialize)]
struct Row {
    name: String,
}

impl NameKind {
    /// The parameters of a hunt that are names.
    pub const OF_PARAMETERS: [(&str, Self); 2] = [("run", Self::Run), ("task", Self::Task)];

    /// Fails, and suggests the nearest name, unless the ledger has this one.
    pub async fn check(self, engine: &Engine, typed: &str) -> Result<()> {
        self.unknown(engine, typed).await?.map_or(Ok(()), |unknown| Err(Error::Invalid(unknown.to_string())))
    }

    /// `None` if the ledger has this name.
    pub async fn unknown(self, engine: &Engine, typed: &str) -> Result<Option<UnknownName>> {
        let (sources, parameters) = (self.sources(typed), [("name".into(), Parameter::Text(typed.into()))].into());
        for names in sources {
            let sql = format!("SELECT name FROM ({names}) WHERE name = $name LIMIT 1");
            if !engine.rows::<Row>(&sql, &parameters).await?.is_empty() {
                return Ok(None);
            }
        }
        let mut unknown = UnknownName::new(self, typed);
        if self == Self::Task {
            let policies = engine.store().policies()?;
            let named = || policies.iter().flat_map(|sealed| self.names_in(&sealed.version.policy));
            if named().any(|name| name == typed) {
                return Ok(None);
            }
            named().for_each(|name| unknown.consider(name));
        }
        for names in sources {
            let sql = format!("SELECT DISTINCT name FROM ({names}) WHERE name IS NOT NULL");
            engine.each_row(&sql, &Parameters::new(), |row: Row| unknown.consider(&row.name)).await?;
        }
        Ok(Some(unknown))
    }

    /// As [`Self::check`], for a question to a policy. That may be about a task or run that is yet to start, so a name fails
    /// only if it is close to one in the policy or the ledger.
    pub async fn check_for_policy(self, engine: Option<&Engine>, policy: &Policy, typed: &str) -> Result<()> {
        if self.names_in(policy).any(|name| name == typed) {
            return Ok(());
        }
        let unknown = match engine {
            Some(engine) => self.unknown(engine, typed).await?,
            None => Some(UnknownName::new(self, typed)),
        };
        let Some(mut unknown) = unknown else { return Ok(()) };
        self.names_in(policy).for_each(|name| unknown.consider(name));
        if unknown.is_misspelling { Err(Error::Invalid(unknown.to_string())) } else { Ok(()) }
    }

    /// Checks the parameters `run` and `task` of a hunt, unless they are empty.
    pub async fn check_parameters(engine: &Engine, parameters: &Parameters) -> Result<()> {
        for (name, kind) in Self::OF_PARAMETERS {
            if let Some(Parameter::Text(typed)) = parameters.get(name)
                && !typed.is_empty()
            {
                kind.check(engine, typed).await?;
            }
        }
        Ok(())
    }

    /// Queries for all such names, the cheapest first.
    fn sources(self, typed: &str) -> &'static [&'static str] {
        const DECLARED: &str = "SELECT run_id AS name FROM declared_runs";
        const SEEN: &str = "SELECT run_id AS name FROM presence";
        // A finding can be about a run of another ledger.
        const REPORTED: &str = "SELECT actor AS name FROM findings";
        match self {
            Self::Task => &["SELECT task AS name FROM declared_runs"],
            Self::Person => &["SELECT person AS name FROM declared_runs"],
            Self::Run if typed.contains('@') => &[DECLARED, SEEN, "SELECT actor AS name FROM sessions", REPORTED],
            Self::Run => &[DECLARED, SEEN, REPORTED],
        }
    }

    fn names_in(self, policy: &Policy) -> impl Iterator<Item = &str> {
        let names = policy.rules.iter().flat_map(move |rule| match self {
            Self::Task => &rule.tasks[..],
            Self::Run => &rule.runs[..],
            Self::Person => &[],
        });
        names.map(String::as_str)
    }
}

impl UnknownName {
    fn new(kind: NameKind, typed: &str) -> Self {
        Self { kind, typed: typed.into(), nearest: None, is_misspelling: false }
    }

    /// Keeps `name` if it is the nearest so far, whatever its case. Failing a near one, keeps the shortest that contains what was typed.
    fn consider(&mut self, name: &str) {
        let typed = self.typed.trim().to_lowercase();
        let (new, kept) = (name.to_lowercase(), self.nearest.as_deref().map(str::to_lowercase));
        if closest(&typed, kept.as_deref().into_iter().chain([new.as_str()])) == Some(&new) {
            (self.nearest, self.is_misspelling) = (Some(name.into()), true);
        } else if !self.is_misspelling
            && typed.chars().count() >= MIN_PART_CHARS
            && new.contains(&typed)
            && kept.is_none_or(|kept| (new.len(), &new) < (kept.len(), &kept))
        {
            self.nearest = Some(name.into());
        }
    }
}

impl fmt::Display for UnknownName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            NameKind::Task => "task",
            NameKind::Run => "run",
            NameKind::Person => "person",
        };
        write!(f, "there is no {kind} {:?}", self.typed)?;
        match &self.nearest {
            Some(nearest) => write!(f, "; did you mean {nearest}?"),
            None => write!(f, " in the ledger"),
        }
    }
}
