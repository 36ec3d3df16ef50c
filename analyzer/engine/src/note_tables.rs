//! The tables that have a row for each record of a type among the notes: `access_log`, `triage` and `suppressions`.

use std::collections::HashMap;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tollbook_ledger::Class;
use tollbook_schemas::{Access, Record, Suppression, SuppressionLifted, Triage};

use crate::batches::{self, merged};
use crate::error::Result;
use crate::options::Options;
use crate::store::Store;

struct Sealed<'s, R> {
    origin: &'s str,
    seq: u64,
    time: Timestamp,
    record: R,
}

pub(crate) fn access_log(store: &Store, _: &Options, schema: SchemaRef) -> Result<Vec<RecordBatch>> {
    table(store, schema, |Sealed::<Access> { origin, seq, time, record }| {
        merged([json!(record), json!({"origin": origin, "seq": seq, "received": time})])
    })
}

pub(crate) fn triage(store: &Store, _: &Options, schema: SchemaRef) -> Result<Vec<RecordBatch>> {
    table(store, schema, |Sealed::<Triage> { origin, seq, time, record }| {
        let own =
            json!({"origin": origin, "seq": seq, "time": time, "finding_id": record.finding, "triaged_by": record.by});
        merged([json!(record), own])
    })
}

pub(crate) fn suppressions(store: &Store, _: &Options, schema: SchemaRef) -> Result<Vec<RecordBatch>> {
    let (mut lifts, now) = (HashMap::new(), Timestamp::now());
    for_each(store, |Sealed::<SuppressionLifted> { origin, time, record, .. }| {
        lifts.entry((origin, record.suppression)).or_insert((time, record.by));
        Ok(())
    })?;
    table(store, schema, |Sealed::<Suppression> { origin, seq, time, record }| {
        let (lifted, lifted_by) = lifts.remove(&(origin, seq)).unzip();
        let status = match () {
            () if lifted.is_some() => "lifted",
            () if record.expires <= now => "expired",
            () => "active",
        };
        let own = json!({
            "origin": origin, "seq": seq, "status": status, "details": json!(record.details).to_string(),
            "added": time, "added_by": record.by, "lifted": lifted, "lifted_by": lifted_by,
        });
        merged([json!(record), own])
    })
}

fn table<'s, R: Record + DeserializeOwned>(
    store: &'s Store,
    schema: SchemaRef,
    mut row: impl FnMut(Sealed<'s, R>) -> Value,
) -> Result<Vec<RecordBatch>> {
    let (mut batches, mut rows) = (Vec::new(), Vec::new());
    for_each(store, |sealed| {
        rows.push(row(sealed));
        if rows.len() == batches::BATCH_ROWS {
            batches.push(batches::serialize(schema.clone(), &std::mem::take(&mut rows))?);
        }
        Ok(())
    })?;
    batches.push(batches::serialize(schema, &rows)?);
    Ok(batches)
}

fn for_each<'s, R: Record + DeserializeOwned>(
    store: &'s Store,
    mut visit: impl FnMut(Sealed<'s, R>) -> Result<()>,
) -> Result<()> {
    for ledger in store.members().map(Store::ledger) {
        for block in ledger.blocks_of(Class::Notes) {
            let block = block?;
            let (origin, time) = (ledger.origin(), block.header().time());
            for stored in ledger.read(&block)?.records() {
                if let Some(record) = stored.parse(R::TYPE)? {
                    visit(Sealed { origin, seq: stored.seq, time, record })?;
                }
            }
        }
    }
    Ok(())
}
