//! The tables and functions that the SQL page lists.

use anyhow::Result;
use serde::Serialize;
use tollbook_engine::{Check, table_names};
use tollbook_functions::function_docs;
use tollbook_ledger::{DataDir, KeysDir};
use tollbook_writer::Home;

#[derive(Serialize)]
pub(crate) struct Schema {
    tables: Vec<Table>,
    /// Each function's syntax and description.
    functions: Vec<(&'static str, &'static str)>,
}

#[derive(Serialize)]
struct Table {
    name: &'static str,
    about: String,
    /// Each column's name, type and description.
    columns: Vec<(String, String, String)>,
}

impl Schema {
    /// Describing a view computes the views that it reads, so this uses an empty ledger.
    pub(crate) async fn describe() -> Result<Self> {
        let describe = async {
            let folder = tempfile::tempdir()?;
            let (data, keys) = (DataDir::new(folder.path().join("data")), KeysDir::new(folder.path().join("keys")));
            let home = Home::new(data, keys, Default::default());
            home.init("empty")?;
            let (engine, mut tables) = (home.engine(Check::Size)?, Vec::new());
            for (name, _) in table_names()? {
                let table = engine.describe(name).await?;
                tables.push(Table { name, about: table.about, columns: table.columns });
            }
            Ok(Self { tables, functions: function_docs().iter().map(|doc| (doc.syntax, doc.about)).collect() })
        };
        // Keep this work off the threads that collect events.
        let runtime = tokio::runtime::Handle::current();
        tokio::task::spawn_blocking(move || runtime.block_on(describe)).await?
    }
}
