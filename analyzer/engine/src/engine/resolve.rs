//! Builds the table that a name stands for, when a query first needs it.

use std::sync::Arc;

use futures::future::BoxFuture;
use tokio::sync::OnceCell;

use super::{Engine, Source, Table, placeholder_table};
use crate::error::Result;
use crate::events_table::EventsTable;
use crate::limits::KeepAlive;
use crate::races::{self, MaybeRace};
use crate::statement::Parameters;
use crate::store::Store;
use crate::sync::locked;
use crate::views::View;
use crate::{batches, rollups, tables};

const UNBOUND_EVENT: &str = "SELECT seq FROM events WHERE unbound_address IS NOT NULL LIMIT 1";

impl Engine {
    /// Builds a table now. A materialized view is thereby computed.
    pub async fn compute(&self, name: &str) -> Result<()> {
        self.table(name).await.map(drop)
    }

    pub(super) fn set_table(&self, name: &str, table: Table) {
        locked(&self.tables).insert(name.into(), OnceCell::new_with(Some(table)).into());
    }

    /// The names of the tables that have been defined or built, here or in the engine whose tables this one shares.
    pub(super) fn defined_names(&self) -> Vec<String> {
        let mut names = match &*self.source {
            Source::Views { parent, .. } | Source::Actors { parent, .. } | Source::Overlay { parent, .. } => {
                parent.defined_names()
            }
            Source::Store | Source::Part { .. } => Vec::new(),
        };
        names.extend(locked(&self.tables).keys().cloned());
        names
    }

    /// Queries that need the same table at once wait for one of them to build it.
    pub(super) fn table<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Result<Table>> {
        let cell = locked(&self.tables).entry(name.into()).or_default().clone();
        Box::pin(async move { cell.get_or_try_init(|| self.build(name)).await.cloned() })
    }

    async fn build(&self, name: &str) -> Result<Table> {
        let view = self.views.iter().rfind(|view| view.name == name);
        if let Some(inherited) = self.inherited(name, view).await? {
            return Ok(inherited);
        }
        match view {
            Some(rollup) if rollup.is_rollup => self.rollup(rollup).await,
            Some(view) => self.view(view).await,
            None if name == "events" => self.own_events(),
            None if name == tables::INDICATORS => self.indicators().await,
            None if name == tables::INDICATOR_MATCHES => self.indicator_matches().await,
            None if let Some(lookup) = self.options.lookups.get(name) => match lookup.rows()? {
                rows if self.is_dry_run => placeholder_table(rows.schema()),
                rows => self.pool.in_memory(rows.schema(), batches::sliced(&rows)),
            },
            None => tables::build(name, &self.store, &self.options, &self.pool),
        }
    }

    /// The parent's table, or the rows of it that this engine has. `None` if this engine must build its own.
    async fn inherited(&self, name: &str, view: Option<&Arc<View>>) -> Result<Option<Table>> {
        let (parent, is_same) = match &*self.source {
            Source::Store => return Ok(None),
            Source::Actors { parent, actors } if name == "traffic" => {
                return self.of_actors(parent.table(name).await?, actors).map(Some);
            }
            Source::Part { parent, part } if name == "events" => {
                return self.within(part.as_ref(), parent.table(name).await?, ["time", "time"]).map(Some);
            }
            Source::Actors { parent, .. } => (parent, view.is_none_or(|view| !view.follows_traffic())),
            Source::Part { .. } | Source::Overlay { .. } if name == tables::INDICATOR_MATCHES => return Ok(None),
            Source::Part { parent, .. } => (parent, view.is_none_or(|view| view.of_whole_ledger)),
            Source::Views { parent, .. } => {
                (parent, self.views[parent.views.len()..].iter().all(|own| own.name != name))
            }
            Source::Overlay { parent, has_same_events } => {
                (parent, view.is_none_or(|view| view.is_rollup && *has_same_events))
            }
        };
        if is_same { parent.table(name).await.map(Some) } else { Ok(None) }
    }

    /// Whether `attributed_events` could differ from `events`. Rollups by run are then computed from all events, so a reader
    /// of a short period does better to start from [`Self::attributed_where`].
    pub async fn may_reattribute(&self) -> Result<bool> {
        let is_unbound = async || Ok::<_, crate::Error>(!self.is_dry_run && self.has_rows(UNBOUND_EVENT).await?);
        self.may_reattribute.get_or_try_init(is_unbound).await.copied()
    }

    fn own_events(&self) -> Result<Table> {
        let read = |store: &Store| EventsTable::new(store, &self.options, &self.session());
        let events = Arc::new(match read(&self.store) {
            Err(error) if error.is_race() && self.store.members().count() == 1 => {
                races::retry(|_| read(&self.store.reopened()?))?
            }
            events => events?,
        });
        self.keep_alive.add(events.clone());
        Ok(locked(&self.events).insert(events).provider.clone())
    }

    async fn view(&self, view: &View) -> Result<Table> {
        let mut sql = &view.sql;
        if let Some(shortcut) = view.shortcut.as_ref().filter(|_| !self.is_dry_run)
            && !self.has_rows(&shortcut.unless).await?
        {
            sql = &shortcut.sql;
        }
        let engine = match view.suspects.as_ref().filter(|_| !self.is_dry_run) {
            Some(suspects) => self.for_suspects(suspects, &view.parameters).await?.0,
            None => self.clone(),
        };
        let (session, statement) = engine.start(&view.name, sql, &view.parameters).await?;
        self.keep_alive.add(session.copied_config().get_extension::<KeepAlive>());
        match view.materialize {
            true => engine.run_statement(&view.name, &session, statement).await,
            false => Ok(engine.plan(&session, statement).await?.into_view()),
        }
    }

    /// A rollup by run is computed from `attributed_events` wherever that could differ from `events`.
    async fn rollup(&self, rollup: &View) -> Result<Table> {
        let may_move = rollup.by_run && self.may_reattribute().await?;
        if !may_move && let Some(existing) = self.existing_rollup(rollup).await? {
            return Ok(existing);
        }
        let sql = match may_move {
            true => format!("WITH events AS (SELECT * FROM attributed_events) SELECT * FROM ({}\n)", rollup.sql),
            false => rollup.sql.clone(),
        };
        self.materialize(self.keep_with_engine(self.frame(&sql, &Parameters::new()).await?)).await
    }

    /// The rollup's rows for `events`, unless this engine must compute them.
    fn existing_rollup<'a>(&'a self, rollup: &'a View) -> BoxFuture<'a, Result<Option<Table>>> {
        Box::pin(async move {
            match &*self.source {
                Source::Store if !self.is_dry_run => {
                    self.table("events").await?;
                    let Some(events) = locked(&self.events).clone() else { return Ok(None) };
                    rollups::stored::table(rollup, &events)
                }
                Source::Part { parent, part } => {
                    // Rows by run are as many as the runs, so a part computes only its own.
                    let all = match rollup.by_run {
                        true => parent.existing_rollup(rollup).await?,
                        false => Some(parent.table(&rollup.name).await?),
                    };
                    all.map(|table| self.within(part.as_ref(), table, ["first_time", "last_time"])).transpose()
                }
                _ => Ok(None),
            }
        })
    }
}
