//! The rows of the table `access_log`.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use jiff::Timestamp;
use serde::Serialize;
use tollbook_ledger::Class;
use tollbook_schemas::{Access, Record};

use crate::batches;
use crate::error::Result;
use crate::options::Options;
use crate::store::Store;

#[derive(Serialize)]
struct Row<'a> {
    origin: &'a str,
    seq: u64,
    received: Timestamp,
    #[serde(flatten)]
    access: Access,
}

pub(crate) fn rows(store: &Store, _: &Options, schema: SchemaRef) -> Result<Vec<RecordBatch>> {
    let (mut batches, mut rows) = (Vec::new(), Vec::new());
    for ledger in store.members().map(Store::ledger) {
        for block in ledger.blocks_of(Class::Notes) {
            let block = block?;
            let (origin, received) = (ledger.origin(), block.header().time());
            for record in ledger.read(&block)?.records() {
                rows.extend(record.parse(Access::TYPE)?.map(|access| Row {
                    origin,
                    seq: record.seq,
                    received,
                    access,
                }));
            }
            if rows.len() >= batches::BATCH_ROWS {
                batches.push(batches::serialize(schema.clone(), &std::mem::take(&mut rows))?);
            }
        }
    }
    batches.push(batches::serialize(schema, &rows)?);
    Ok(batches)
}
