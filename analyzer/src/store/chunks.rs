//! A snapshot file for Parquet's own reader, wherever it is kept.

use std::sync::Arc;

use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};
use tollbook_ledger::storage::{OpenFile, Span};
use tollbook_schemas::SnapshotFile;

use super::Store;

#[derive(Clone)]
pub(crate) struct Chunks(Arc<OpenFile>);

impl Chunks {
    pub(crate) fn of(store: &Store, file: &SnapshotFile) -> crate::Result<Self> {
        Ok(Self(store.ledger.dir().open(&store.path_of(file))?.into()))
    }
}

impl Length for Chunks {
    fn len(&self) -> u64 {
        self.0.size()
    }
}

impl ChunkReader for Chunks {
    type T = std::io::BufReader<Span<Arc<OpenFile>>>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(std::io::BufReader::new(Span::new(self.0.clone(), start..self.len())))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<bytes::Bytes, ParquetError> {
        let mut bytes = vec![0; length.min(self.len() as usize)];
        self.0.read_exact_at(&mut bytes, start)?;
        Ok(bytes.into())
    }
}
