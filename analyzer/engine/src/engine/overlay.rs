//! Engines in which some tables are replaced, and tables that are gathered from several engines.

use super::{Engine, Source};
use crate::error::Result;
use crate::statement::Parameters;
use crate::sync::locked;

impl Engine {
    /// An engine in which each of `tables` is a query in this one, run whenever it is read. Views are built on those
    /// tables, and so are the rollups if `events` is one. It keeps this engine's policy and its other tables.
    pub async fn with_tables(&self, tables: &[(&str, String)], parameters: &Parameters) -> Result<Self> {
        let has_same_events = tables.iter().all(|(name, _)| *name != "events");
        let derived = self.derive(Source::Overlay { parent: self.clone(), has_same_events });
        for (name, sql) in tables {
            derived.set_table(name, derived.keep_with_engine(self.frame(sql, parameters).await?).into_view());
        }
        Ok(derived)
    }

    /// Runs a query in `source`, and adds its rows to this engine's table `name`, which the first call defines.
    pub async fn append(&self, name: &str, source: &Self, sql: &str, parameters: &Parameters) -> Result<()> {
        let mut table = source.materialize(self.keep_with_engine(source.frame(sql, parameters).await?)).await?;
        let earlier = locked(&self.tables).get(name).and_then(|cell| cell.get().cloned());
        if let Some(earlier) = earlier {
            let session = self.session();
            table = session.read_table(earlier)?.union(session.read_table(table)?)?.into_view();
        }
        self.set_table(name, table);
        Ok(())
    }
}
