//! Running a query and printing its rows, for `sql`, its shell and `hunt`.

use anyhow::Result;
use tollbook_engine::{Check, Engine, Parameters, Rows, races};
use tollbook_writer::{Home, Progress};

use crate::rows::Output;
use crate::terminal::TERMINAL;

/// Returns the number of rows.
pub(super) async fn print_query(home: &Home, check: Check, sql: &str, output: Output) -> Result<u64> {
    print_rows(home, check, async |engine| engine.query(sql, &Parameters::new()).await, output).await
}

pub(super) async fn print_rows(
    home: &Home,
    check: Check,
    ask: impl AsyncFn(&Engine) -> tollbook_engine::Result<Rows>,
    output: Output,
) -> Result<u64> {
    let (engine, rows) = races::retry_async(async || {
        let engine = home.engine(check)?;
        let rows = ask(&engine).await?;
        anyhow::Ok((engine, rows))
    })
    .await?;
    engine.warnings().iter().for_each(|warning| TERMINAL.warn(warning));
    output.query(rows).await
}
