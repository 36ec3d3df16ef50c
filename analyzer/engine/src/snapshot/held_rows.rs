//! The rows of events that `ingest` has just sealed, kept so that a snapshot need not parse their records.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use arrow::array::RecordBatch;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use tollbook_schemas::Event;

use crate::error::Result;
use crate::rows::OwnColumns;

/// Collects the events of consecutive records, on any thread.
#[derive(Default)]
pub struct NewEvents(OwnColumns);

/// Those events' own columns, in Arrow's stream format.
pub struct EncodedEvents {
    bytes: Vec<u8>,
    count: u64,
}

/// The rows are in a temporary file, which has no name. Whatever cannot be written there or read back is simply not held.
#[derive(Default)]
pub struct HeldRows {
    file: Option<File>,
    len: u64,
    /// By their first `seq`: how many events, and where they are in the file.
    parts: BTreeMap<u64, (u64, Range<u64>)>,
}

impl NewEvents {
    pub fn add(&mut self, event: &Event) {
        self.0.add(event);
    }

    pub fn encode(self) -> Result<EncodedEvents> {
        let batch = self.0.finish()?;
        let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
        writer.write(&batch)?;
        Ok(EncodedEvents { bytes: writer.into_inner()?, count: batch.num_rows() as u64 })
    }
}

impl HeldRows {
    /// The events were sealed as the records from `first_seq` on.
    pub fn add(&mut self, first_seq: u64, EncodedEvents { bytes, count }: EncodedEvents) {
        if count > 0 && self.file.is_none() {
            self.file = tempfile::tempfile().ok();
        }
        if count > 0 && self.file.as_ref().is_some_and(|file| file.write_all_at(&bytes, self.len).is_ok()) {
            self.parts.insert(first_seq, (count, self.len..self.len + bytes.len() as u64));
            self.len += bytes.len() as u64;
        }
    }

    /// The own columns of these records, if they were added together.
    pub(super) fn get(&self, seqs: Range<u64>) -> Option<RecordBatch> {
        let (first, (_, span)) =
            self.parts.range(..=seqs.start).next_back().filter(|(first, it)| seqs.end <= *first + it.0)?;
        let mut bytes = vec![0; (span.end - span.start) as usize];
        self.file.as_ref()?.read_exact_at(&mut bytes, span.start).ok()?;
        let batch = StreamReader::try_new(&bytes[..], None).ok()?.next()?.ok()?;
        Some(batch.slice((seqs.start - first) as usize, (seqs.end - seqs.start) as usize))
    }
}
