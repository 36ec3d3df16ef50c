//! A snapshot file whose every read is checked against the hash in its manifest.

use std::io::{self, Read};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use bytes::{Buf, Bytes};
use datafusion::common::Statistics;
use datafusion::datasource::physical_plan::parquet::metadata::DFParquetMetadata;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader};
use parquet::file::reader::{ChunkReader, Length};
use tollbook_ledger::DataDir;
use tollbook_ledger::Error::{Changed, Io};
use tollbook_ledger::FileTree;
use tollbook_ledger::control::SealedFile;
use tollbook_ledger::storage::{OpenFile, Span};
use tollbook_schemas::SnapshotFile;

use super::file_trees::FileTrees;
use crate::error::{Error, Result};
use crate::held_open_files::Pinned;
use crate::rows::{PARQUET_SCHEMA, SCHEMA};
use crate::sync::{get_or_try_init, locked};

const BUFFER_BYTES: usize = 256 << 10;

pub(crate) struct CheckedFile {
    sealed: SealedFile,
    dir: DataDir,
    /// `None` in an archive, whose objects are never replaced.
    pinned: Option<Pinned>,
    trees: FileTrees,
    footer: OnceLock<Arc<ParquetMetaData>>,
    statistics: OnceLock<Arc<Statistics>>,
}

/// The only way to a [`CheckedFile`]'s bytes.
#[derive(Clone)]
pub(crate) struct CheckedReader(Arc<Opened>);

struct Opened {
    file: Arc<CheckedFile>,
    handle: OpenFile,
    /// The leaves that were checked last, and their offset. Small columns and page headers share leaves.
    last: Mutex<(u64, Bytes)>,
}

/// Reads a file from an offset, checking one leaf at a time.
pub(crate) struct CheckedStream {
    reader: CheckedReader,
    next_offset: u64,
    checked: Bytes,
}

/// A file's name, size and hash, as its manifest signs them.
pub(crate) fn sealed(file: &SnapshotFile) -> Result<SealedFile> {
    let hash = file.hash.parse().map_err(|_| Error::changed_snapshot(&file.path))?;
    Ok(SealedFile { path: file.path.clone(), bytes: file.bytes, hash })
}

impl CheckedFile {
    pub(crate) fn new(dir: &DataDir, sealed: SealedFile, pinned: Option<Pinned>) -> Arc<Self> {
        let (trees, footer, statistics) = Default::default();
        Arc::new(Self { sealed, dir: dir.clone(), pinned, trees, footer, statistics })
    }

    pub(crate) fn sealed(&self) -> &SealedFile {
        &self.sealed
    }

    pub(crate) fn pinned(&self) -> Option<&Pinned> {
        self.pinned.as_ref()
    }

    pub(crate) fn reader(self: &Arc<Self>) -> Result<CheckedReader> {
        Ok(CheckedReader(Arc::new(Opened { file: self.clone(), handle: self.open()?, last: Mutex::default() })))
    }

    pub(crate) fn footer(self: &Arc<Self>) -> Result<&Arc<ParquetMetaData>> {
        get_or_try_init(&self.footer, || {
            let options = ParquetMetaDataOptions::new().with_schema(PARQUET_SCHEMA.clone());
            let footer =
                ParquetMetaDataReader::new().with_metadata_options(Some(options)).parse_and_finish(&self.reader()?);
            let unreadable = |cause: ParquetError| {
                Error::found_in(&cause).unwrap_or_else(|| {
                    Error::Invalid(format!("cannot read a snapshot file: {cause}; run `tollbook verify`"))
                })
            };
            Ok(footer.map_err(unreadable)?.into())
        })
    }

    pub(crate) fn statistics(self: &Arc<Self>) -> Result<&Arc<Statistics>> {
        get_or_try_init(&self.statistics, || {
            Ok(DFParquetMetadata::statistics_from_parquet_metadata(self.footer()?, &SCHEMA)?.into())
        })
    }

    /// Hashes the whole file as it is now.
    pub(crate) fn build_tree(&self) -> Result<FileTree> {
        let handle = self.open()?;
        let content = io::BufReader::with_capacity(BUFFER_BYTES, Span::new(&handle, 0..self.sealed.bytes));
        FileTree::build(&self.sealed, content).map_err(|cause| self.unreadable(cause))?.ok_or_else(|| self.changed())
    }

    fn check(&self, offset: u64, leaves: &[u8]) -> Result<()> {
        let check = self.trees.check((offset, leaves), async { self.read_tree() }, async { self.build_tree() });
        // It waits only for another thread that is reading the same tree. Tokio must not make it yield, since this thread blocks.
        let is_sound = futures::executor::block_on(tokio::task::unconstrained(check))?;
        if is_sound { Ok(()) } else { Err(self.changed()) }
    }

    fn read_tree(&self) -> Option<FileTree> {
        let stored = self.dir.open(&self.dir.root().join(FileTree::path_for(&self.sealed.path))).ok()?;
        let has_its_length = stored.size() == FileTree::stored_len(self.sealed.bytes);
        let mut nodes = has_its_length.then(|| vec![0; stored.size() as usize])?;
        stored.read_exact_at(&mut nodes, 0).ok()?;
        FileTree::from_stored(&self.sealed, nodes)
    }

    fn path(&self) -> PathBuf {
        self.pinned.as_ref().map_or_else(|| self.dir.snapshots().join(&self.sealed.path), |it| it.path().into())
    }

    fn open(&self) -> Result<OpenFile> {
        Ok(self.dir.open(&self.path()).map_err(|cause| if cause.is_not_found() { Changed } else { cause })?)
    }

    fn changed(&self) -> Error {
        Error::changed_snapshot(&self.sealed.path)
    }

    fn unreadable(&self, cause: io::Error) -> Error {
        match cause.kind() {
            io::ErrorKind::UnexpectedEof => self.changed(),
            _ => Io { action: "read", path: self.dir.snapshots().join(&self.sealed.path), cause }.into(),
        }
    }
}

impl CheckedReader {
    pub(crate) fn read(&self, wanted: Range<u64>) -> parquet::errors::Result<Bytes> {
        if wanted.is_empty() {
            return Ok(Bytes::new());
        }
        Ok(self.read_to_end_of_leaf(&wanted)?.slice(..(wanted.end - wanted.start) as usize))
    }

    /// Returns `wanted`, followed by any further bytes that were checked with it.
    fn read_to_end_of_leaf(&self, wanted: &Range<u64>) -> parquet::errors::Result<Bytes> {
        let Opened { file, handle, last } = &*self.0;
        let outside = || ParquetError::EOF(format!("{} has no bytes {wanted:?}", file.sealed.path));
        let span = FileTree::leaves_around(wanted, file.sealed.bytes).ok_or_else(outside)?;
        let mut last = locked(last);
        if span.start < last.0 || span.end > last.0 + last.1.len() as u64 {
            let mut leaves = vec![0; (span.end - span.start) as usize];
            let read = handle.read_exact_at(&mut leaves, span.start).map_err(|cause| file.unreadable(cause));
            read.and_then(|()| file.check(span.start, &leaves))
                .map_err(|cause| ParquetError::External(cause.into()))?;
            *last = (span.start, leaves.into());
        }
        Ok(last.1.slice((wanted.start - last.0) as usize..))
    }
}

impl Length for CheckedReader {
    fn len(&self) -> u64 {
        self.0.file.sealed.bytes
    }
}

impl ChunkReader for CheckedReader {
    type T = CheckedStream;

    fn get_read(&self, start: u64) -> parquet::errors::Result<CheckedStream> {
        Ok(CheckedStream { reader: self.clone(), next_offset: start, checked: Bytes::new() })
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        self.read(start..start.saturating_add(length as u64))
    }
}

impl Read for CheckedStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.checked.is_empty() && self.next_offset < self.reader.len() {
            let next_byte = self.next_offset..self.next_offset + 1;
            self.checked = self.reader.read_to_end_of_leaf(&next_byte).map_err(io::Error::other)?;
            self.next_offset += self.checked.len() as u64;
        }
        (&mut self.checked).reader().read(buffer)
    }
}
