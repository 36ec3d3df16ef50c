//! Writing a table file. It is encoded in memory, so a large table must be split into files.

use std::io::Write;
use std::path::Path;

use arrow::array::RecordBatch;
use parquet::arrow::ArrowWriter;
use parquet::errors::Result;
use tollbook_ledger::Hash;
use tollbook_ledger::durable::{self, Access};
use tollbook_ledger::manifest::TABLE_HASH_DIGITS;
use tollbook_schemas::TableFile;

use crate::Layout;

pub struct TableWriter {
    writer: ArrowWriter<Vec<u8>>,
    rows: u64,
}

/// A whole Parquet file.
pub struct Encoded {
    pub bytes: Vec<u8>,
    pub rows: u64,
}

impl TableWriter {
    pub fn new(layout: &Layout) -> Result<Self> {
        let properties = Some(layout.properties().build());
        Ok(Self { writer: ArrowWriter::try_new(Vec::new(), layout.schema.clone(), properties)?, rows: 0 })
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.rows += batch.num_rows() as u64;
        self.writer.write(batch)
    }

    pub fn finish(self) -> Result<Encoded> {
        Ok(Encoded { bytes: self.writer.into_inner()?, rows: self.rows })
    }
}

impl Encoded {
    /// Writes and syncs the file in a snapshot's draft `folder`. Once it is in the manifest, it is published in `tables/`,
    /// archived, and deleted when a later manifest drops it.
    pub fn save(&self, table: &str, version: &str, folder: &Path) -> tollbook_ledger::Result<TableFile> {
        // A name is never used for other content, so a reader that has opened the manifest cannot be handed the wrong file.
        let hash = Hash::of(&self.bytes);
        let path = format!("{table}-{}.parquet", &hash.to_hex()[..TABLE_HASH_DIGITS]);
        durable::write_new(&folder.join(&path), Access::Shared, |file| file.write_all(&self.bytes))?;
        Ok(TableFile {
            table: table.into(),
            version: version.into(),
            path,
            bytes: self.bytes.len() as u64,
            hash: hash.to_string(),
            rows: self.rows,
            bounds: Default::default(),
        })
    }
}
