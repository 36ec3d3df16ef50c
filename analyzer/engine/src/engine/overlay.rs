//! Engines in which some tables are replaced, and tables that are gathered from several engines.

use super::Engine;
use crate::error::Result;
use crate::statement::Parameters;
use crate::sync::locked;

impl Engine {
    /// An engine in which each of `tables` is a query in this one, run whenever it is read. Views are built on those
    /// tables, and so are the rollups if `events` is one. It keeps this engine's policy and its other tables.
    pub async fn with_tables(&self, tables: &[(&str, String)], parameters: &Parameters) -> Result<Self> {
        let mut derived = Self::with_pool(self.pool.clone(), self.store.clone(), self.options.clone())?;
        let has_same_events = tables.iter().all(|(name, _)| *name != "events");
        derived.base = self.base.clone();
        derived.has_own_events = self.has_own_events && has_same_events;
        derived.keep_alive.add(self.keep_alive.clone());
        let mut replaced = Vec::new();
        for (name, sql) in tables {
            replaced.push((name.to_string(), derived.keep_with_engine(self.frame(sql, parameters).await?).into_view()));
        }
        let mut kept = locked(&self.tables).clone();
        for view in self.views.iter().filter(|view| !(view.is_rollup && has_same_events)) {
            kept.remove(&view.name);
        }
        locked(&derived.tables).extend(kept.into_iter().chain(replaced));
        locked(&derived.events).clone_from(&locked(&self.events));
        Ok(derived)
    }

    /// Runs a query in `source`, and adds its rows to this engine's table `name`, which the first call defines.
    pub async fn append(&self, name: &str, source: &Self, sql: &str, parameters: &Parameters) -> Result<()> {
        let mut table = source.materialize(self.keep_with_engine(source.frame(sql, parameters).await?)).await?;
        let mut tables = locked(&self.tables);
        if let Some(earlier) = tables.remove(name) {
            let session = self.session();
            table = session.read_table(earlier)?.union(session.read_table(table)?)?.into_view();
        }
        tables.insert(name.into(), table);
        Ok(())
    }
}
