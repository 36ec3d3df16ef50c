//! Finding the `seq`s of the records that an erasure or a piece of evidence is about.

use anyhow::Result;
use serde::Deserialize;
use tollbook_engine::{Engine, Parameters};
use tollbook_ledger::Ranges;
use tollbook_report::story::events_of_run;

/// A run's events and its run records, with those of the conversations that it held.
pub async fn records_of_run(engine: &Engine, id: &str) -> Result<Ranges> {
    let mut seqs = events_of_run(engine, id).await?;
    seqs.add_all(&engine.store().own_runs()?.seqs_with_conversations(id)?.into_iter().collect());
    Ok(seqs)
}

/// The events that match `condition`, the caller's own SQL, which runs read-only.
pub async fn events_where(engine: &Engine, condition: &str, parameters: &Parameters) -> Result<Ranges> {
    #[derive(Deserialize)]
    struct Row {
        seq: u64,
    }
    let rows: Vec<Row> = engine.rows(&format!("SELECT seq FROM events WHERE {condition}"), parameters).await?;
    Ok(rows.into_iter().map(|row| row.seq).collect())
}
