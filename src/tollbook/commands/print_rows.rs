//! Running a query and printing its rows, for `sql`, its shell and `hunt`.

use anyhow::Result;
use tollbook_engine::{Check, Engine, Parameters, Rows, races};
use tollbook_writer::{Home, Progress};

use crate::rows::Output;
use crate::terminal::TERMINAL;

/// Returns the number of rows.
pub(super) async fn print_query(home: &Home, check: Check, sql: &str, output: Output) -> Result<u64> {
    output.query(rows_of(home, check, async |engine| engine.query(sql, &Parameters::new()).await).await?).await
}

/// Starts a query, and prints its warnings.
pub(super) async fn rows_of(
    home: &Home,
    check: Check,
    ask: impl AsyncFn(&Engine) -> tollbook_engine::Result<Rows>,
) -> Result<Rows> {
    let (engine, rows) = races::retry_async(async || {
        let engine = home.engine(check)?;
        let rows = ask(&engine).await?;
        anyhow::Ok((engine, rows))
    })
    .await?;
    engine.warnings().iter().for_each(|warning| TERMINAL.warn(warning));
    Ok(rows)
}
