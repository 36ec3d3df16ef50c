//! Views and rollups: the tables that are SQL files.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use serde::Deserialize;

use crate::error::{Error, Result};
use crate::sql_file;
use crate::statement::Parameters;

/// The columns that mean the same in every rollup that has them.
const ROLLUP_COLUMNS: [(&str, &str); 8] = [
    ("client", "If there is no run, the client, as in `sessions`."),
    ("slot", "If there is no run, the start of the five minutes, as in `sessions`."),
    ("misdated", "Whether the events are misdated."),
    ("first_time", "When the first event started."),
    ("last_time", "When the last event started."),
    ("events", "How many events."),
    ("min_seq", "The lowest `seq`."),
    ("max_seq", "The highest `seq`."),
];

/// The table that a rollup by run reads: `events`, with the columns by which those that have no run are grouped.
const CLIENT_EVENTS: &str = "WITH client_events AS (
    SELECT *, CASE WHEN run_id IS NULL THEN coalesce(src_ip, src_host, container, tap, source, 'unknown') END AS client,
           CASE WHEN run_id IS NULL THEN date_bin(INTERVAL '5 minutes', time) END AS slot
    FROM events
)";

static SHIPPED: LazyLock<Result<Vec<Arc<View>>, String>> = LazyLock::new(|| {
    let parse = |(name, text): &(&str, &str), is_rollup| {
        let (view, sql) = sql_file::split::<View>(text).map_err(|mistake| format!("{name}.sql:{mistake}"))?;
        let sql = if view.by_run { format!("{CLIENT_EVENTS} SELECT * FROM ({}\n)", sql.trim()) } else { sql };
        Ok(Arc::new(View { name: name.to_string(), sql, is_rollup, ..view }))
    };
    let views = tollbook_queries::VIEWS.iter().map(|file| parse(file, false));
    views.chain(tollbook_queries::ROLLUPS.iter().map(|file| parse(file, true))).collect()
});

/// A table that is a query over the others.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct View {
    #[serde(skip)]
    pub name: String,
    #[serde(skip)]
    pub sql: String,
    /// Whether it reads `events` alone, and the rows that it gives for separate sets of events can be put together.
    #[serde(skip)]
    pub is_rollup: bool,
    /// Whether it is a rollup whose rows are each of one run, or of one client that has none. It then reads `client_events`.
    #[serde(default)]
    pub(crate) by_run: bool,
    /// The values of its `$name`s, if it is a rule's.
    #[serde(skip)]
    pub parameters: Parameters,
    pub about: String,
    /// Whether to compute it once and cache it. Suits views that are small and costly.
    #[serde(default)]
    pub materialize: bool,
    /// A query for the only actors whose `traffic` it needs.
    pub suspects: Option<String>,
    /// Whether it describes the whole ledger, also for a rule that is given a part of it.
    #[serde(default)]
    pub(crate) of_whole_ledger: bool,
    /// For how long detection keeps each actor's rows, for the rules that are about more than one actor.
    pub keep: Option<Keep>,
    pub(crate) shortcut: Option<Shortcut>,
    #[serde(default)]
    pub columns: BTreeMap<String, String>,
}

/// `"always"`, or `{ days = N }` after an actor's last event.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Keep {
    Always,
    Days(u16),
}

/// A cheaper query that gives the same rows as its view, unless another query returns any row.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Shortcut {
    pub sql: String,
    pub unless: String,
}

/// The shipped views, and then the rollups.
pub fn shipped() -> Result<&'static [Arc<View>]> {
    SHIPPED.as_deref().map_err(|cause| Error::Invalid(cause.clone()))
}

impl View {
    /// Its query, and those in its header.
    pub fn queries(&self) -> impl Iterator<Item = &str> {
        let shortcut = self.shortcut.iter().flat_map(|it| [&it.sql, &it.unless]);
        [&self.sql].into_iter().chain(&self.suspects).chain(shortcut).map(String::as_str)
    }

    /// What a column means, by this view's header or by that of a rollup that it reads.
    pub(crate) fn meaning_of(&self, column: &str) -> Option<String> {
        let is_read = |other: &&Arc<Self>| other.is_rollup && self.mentions(&other.name);
        let rollups = || shipped().into_iter().flatten().filter(is_read).map(|rollup| &**rollup);
        let described = [self].into_iter().chain(rollups()).find_map(|view| view.columns.get(column).cloned());
        let common = ROLLUP_COLUMNS.iter().find(|(name, _)| *name == column).map(|(_, about)| about.to_string());
        described.or(common.filter(|_| self.is_rollup || rollups().next().is_some()))
    }

    /// Whether each use of it reads `traffic` again, so that it gains from a narrower `traffic`.
    pub(crate) fn follows_traffic(&self) -> bool {
        !self.materialize && sql_file::tables_read(&self.sql).iter().any(|it| it == "traffic" || it == "requests")
    }

    /// Whether its query has this word.
    pub fn mentions(&self, name: &str) -> bool {
        sql_file::mentions(&self.sql, name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rollups::Rollup;

    #[test]
    fn exactly_the_rollups_that_have_a_run_say_that_they_are_by_run() {
        for view in shipped().unwrap().iter().filter(|view| view.is_rollup) {
            let has_run = Rollup::of(view).unwrap().layout.schema.index_of("run_id").is_ok();
            assert_eq!(view.by_run, has_run, "{}", view.name);
        }
    }
}
