//! A Parquet file whose every read is checked against the hash in its manifest.

use std::io::{self, Read, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use arrow::array::RecordBatch;
use bytes::{Buf, Bytes};
use datafusion::common::Statistics;
use datafusion::datasource::physical_plan::parquet::metadata::DFParquetMetadata;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader};
use parquet::file::reader::{ChunkReader, Length};
use tempfile::{NamedTempFile, TempPath};
use tollbook_ledger::Error::{Changed, Invalid, Io};
use tollbook_ledger::control::SealedFile;
use tollbook_ledger::storage::{OpenFile, Span};
use tollbook_ledger::{DataDir, Error, FileTree, Hash, Result};
use tollbook_schemas::{SnapshotFile, TableFile};

use crate::damage::{changed_file, changed_file_in, external};
use crate::file_trees::FileTrees;
use crate::held_open_files::Pinned;
use crate::sync::{get_or_try_init, locked};
use crate::{Encoded, Layout};

const BUFFER_BYTES: usize = 256 << 10;
/// A larger file that is not sealed goes to the temporary folder.
const MAX_BYTES_IN_MEMORY: usize = 256 << 10;
const BATCH_ROWS: usize = 8192;

/// A file as a manifest signs it, and its place in a data folder.
#[derive(Clone, PartialEq)]
pub struct Sealed {
    pub file: SealedFile,
    pub place: PathBuf,
}

pub struct CheckedFile {
    sealed: Sealed,
    dir: DataDir,
    layout: Arc<Layout>,
    content: Content,
    trees: FileTrees,
    footer: OnceLock<Arc<ParquetMetaData>>,
    statistics: OnceLock<Arc<Statistics>>,
}

enum Content {
    /// It is opened by name for each read, and may be gone by then.
    InPlace,
    Pinned {
        file: Pinned,
        _temporary: Option<TempPath>,
    },
    /// It has never left this process, and so needs no check.
    Memory(Bytes),
}

/// The only way to a [`CheckedFile`]'s bytes.
#[derive(Clone)]
pub struct CheckedReader(Arc<Opened>);

struct Opened {
    file: Arc<CheckedFile>,
    /// `None` if all of the file is in `last`.
    handle: Option<OpenFile>,
    /// The leaves that were checked last, and their offset. Small columns and page headers share leaves.
    last: Mutex<(u64, Bytes)>,
}

/// Reads a file from an offset, checking one leaf at a time.
pub struct CheckedStream {
    reader: CheckedReader,
    next_offset: u64,
    checked: Bytes,
}

impl Sealed {
    pub fn snapshot(dir: &DataDir, file: &SnapshotFile) -> Result<Self> {
        Self::new(dir, dir.snapshots(), &file.path, file.bytes, &file.hash)
    }

    pub fn table(dir: &DataDir, file: &TableFile) -> Result<Self> {
        Self::new(dir, dir.tables(), &file.path, file.bytes, &file.hash)
    }

    fn new(dir: &DataDir, folder: PathBuf, name: &str, bytes: u64, hash: &str) -> Result<Self> {
        let place = folder.join(name);
        let hash = hash.parse().map_err(|_| changed_file(&dir.name_of(&place)))?;
        Ok(Self { file: SealedFile { path: name.into(), bytes, hash }, place })
    }

    /// Hashes all of the file at `path`, which is this file's place or holds it for now.
    pub fn build_tree(&self, dir: &DataDir, path: &Path) -> Result<FileTree> {
        let handle = open(dir, path)?;
        let content = io::BufReader::with_capacity(BUFFER_BYTES, Span::new(&handle, 0..self.file.bytes));
        let tree = FileTree::build(&self.file, content).map_err(|cause| self.unreadable(dir, cause))?;
        tree.ok_or_else(|| changed_file(&dir.name_of(&self.place)))
    }

    fn unreadable(&self, dir: &DataDir, cause: io::Error) -> Error {
        match cause.kind() {
            io::ErrorKind::UnexpectedEof => changed_file(&dir.name_of(&self.place)),
            _ => Io { action: "read", path: self.place.clone(), cause },
        }
    }
}

impl CheckedFile {
    /// Unless it is `pinned`, it is read from its place.
    pub fn new(dir: &DataDir, sealed: Sealed, layout: &Arc<Layout>, pinned: Option<Pinned>) -> Arc<Self> {
        Self::of(
            dir,
            sealed,
            layout,
            pinned.map_or(Content::InPlace, |file| Content::Pinned { file, _temporary: None }),
        )
    }

    /// Rows that this process computed. They last only as long as the result.
    pub fn unsealed(encoded: Encoded, layout: &Arc<Layout>) -> Result<Arc<Self>> {
        let (folder, bytes) = (std::env::temp_dir(), encoded.bytes);
        let file = SealedFile { path: "computed.parquet".into(), bytes: bytes.len() as u64, hash: Hash::of(&bytes) };
        let content = if bytes.len() <= MAX_BYTES_IN_MEMORY {
            Content::Memory(bytes.into())
        } else {
            let failed = |cause| Io { action: "write a file in", path: folder.clone(), cause };
            let mut temporary = NamedTempFile::with_prefix("tollbook-").map_err(failed)?;
            temporary.write_all(&bytes).map_err(failed)?;
            let file = Pinned::open(temporary.path())?;
            // Delete it now if it stays readable, so that nothing is left behind however the process ends.
            Content::Pinned { _temporary: Some(temporary.into_temp_path()).filter(|_| !file.outlives_removal()), file }
        };
        Ok(Self::of(&DataDir::new(&folder), Sealed { place: folder.join(&file.path), file }, layout, content))
    }

    fn of(dir: &DataDir, sealed: Sealed, layout: &Arc<Layout>, content: Content) -> Arc<Self> {
        let (trees, footer, statistics) = Default::default();
        Arc::new(Self { sealed, dir: dir.clone(), layout: layout.clone(), content, trees, footer, statistics })
    }

    pub fn sealed(&self) -> &SealedFile {
        &self.sealed.file
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub fn pinned(&self) -> Option<&Pinned> {
        if let Content::Pinned { file, .. } = &self.content { Some(file) } else { None }
    }

    pub fn reader(self: &Arc<Self>) -> Result<CheckedReader> {
        let (handle, last) = match &self.content {
            Content::Memory(bytes) => (None, bytes.clone()),
            _ => (Some(open(&self.dir, self.path())?), Bytes::new()),
        };
        Ok(CheckedReader(Arc::new(Opened { file: self.clone(), handle, last: Mutex::new((0, last)) })))
    }

    pub fn footer(self: &Arc<Self>) -> Result<&Arc<ParquetMetaData>> {
        get_or_try_init(&self.footer, || {
            let options = ParquetMetaDataOptions::new().with_schema(self.layout.parquet.clone());
            let reader = ParquetMetaDataReader::new().with_metadata_options(Some(options));
            Ok(reader.parse_and_finish(&self.reader()?).map_err(|cause| self.unparsable(cause))?.into())
        })
    }

    /// The rows of all the row groups or of one, with all the columns or those at these places in the layout.
    pub fn batches(
        self: &Arc<Self>,
        columns: Option<&[usize]>,
        row_group: Option<usize>,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<>> {
        let options = ArrowReaderOptions::new().with_schema(self.layout.schema.clone());
        let metadata =
            ArrowReaderMetadata::try_new(self.footer()?.clone(), options).map_err(|it| self.unparsable(it))?;
        let mut reader = ParquetRecordBatchReaderBuilder::new_with_metadata(self.reader()?, metadata);
        if let Some(columns) = columns {
            reader = reader.with_projection(ProjectionMask::roots(&self.layout.parquet, columns.iter().copied()));
        }
        if let Some(number) = row_group {
            reader = reader.with_row_groups(vec![number]);
        }
        let (batches, file) =
            (reader.with_batch_size(BATCH_ROWS).build().map_err(|it| self.unparsable(it))?, self.clone());
        Ok(batches.map(move |batch| batch.map_err(|cause| file.unparsable(cause.into()))))
    }

    pub(crate) fn statistics(self: &Arc<Self>) -> datafusion::error::Result<&Arc<Statistics>> {
        get_or_try_init(&self.statistics, || {
            let footer = self.footer().map_err(external)?;
            Ok(DFParquetMetadata::statistics_from_parquet_metadata(footer, &self.layout.schema)?.into())
        })
    }

    /// Hashes the whole file as it is now.
    pub fn build_tree(&self) -> Result<FileTree> {
        self.sealed.build_tree(&self.dir, self.path())
    }

    fn check(&self, offset: u64, leaves: &[u8]) -> Result<()> {
        let check = self.trees.check((offset, leaves), async { self.read_tree() }, async { self.build_tree() });
        // It waits only for another thread that is reading the same tree. Tokio must not make it yield, since this thread blocks.
        let is_sound = futures::executor::block_on(tokio::task::unconstrained(check))?;
        if is_sound { Ok(()) } else { Err(changed_file(&self.dir.name_of(&self.sealed.place))) }
    }

    fn read_tree(&self) -> Option<FileTree> {
        let sealed = self.sealed();
        if let Some(trivial) = FileTree::of_one_leaf(sealed) {
            return Some(trivial);
        }
        let stored = self.dir.open(&self.dir.root().join(FileTree::path_for(&sealed.path))).ok()?;
        let has_its_length = stored.size() == FileTree::stored_len(sealed.bytes);
        let mut nodes = has_its_length.then(|| vec![0; stored.size() as usize])?;
        stored.read_exact_at(&mut nodes, 0).ok()?;
        FileTree::from_stored(sealed, nodes)
    }

    /// A file that could not be held open may have moved from `staging/` to its place.
    fn path(&self) -> &Path {
        let pinned = self.pinned().filter(|it| it.outlives_removal() || it.path().exists());
        pinned.map_or(&self.sealed.place, Pinned::path)
    }

    /// Parquet wraps a failed read, or reduces it to text.
    pub fn unparsable(&self, cause: ParquetError) -> Error {
        let (name, message) = (self.dir.name_of(&self.sealed.place), cause.to_string());
        let own = if let ParquetError::External(inner) = cause { inner.downcast().ok() } else { None };
        let own = own.map(|own| *own).or_else(|| changed_file_in(&message));
        own.unwrap_or_else(|| Invalid(format!("cannot read {name}: {message}; run `tollbook verify`")))
    }
}

fn open(dir: &DataDir, path: &Path) -> Result<OpenFile> {
    dir.open(path).map_err(|cause| if cause.is_not_found() { Changed } else { cause })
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
        let outside = || ParquetError::EOF(format!("{} has no bytes {wanted:?}", file.sealed().path));
        let span = FileTree::leaves_around(wanted, file.sealed().bytes).ok_or_else(outside)?;
        let mut last = locked(last);
        if let Some(handle) = handle.as_ref().filter(|_| span.start < last.0 || span.end > last.0 + last.1.len() as u64)
        {
            let mut leaves = vec![0; (span.end - span.start) as usize];
            let read =
                handle.read_exact_at(&mut leaves, span.start).map_err(|it| file.sealed.unreadable(&file.dir, it));
            read.and_then(|()| file.check(span.start, &leaves))
                .map_err(|cause| ParquetError::External(cause.into()))?;
            *last = (span.start, leaves.into());
        }
        Ok(last.1.slice((wanted.start - last.0) as usize..))
    }
}

impl Length for CheckedReader {
    fn len(&self) -> u64 {
        self.0.file.sealed().bytes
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

#[cfg(test)]
mod tests {
    use arrow::datatypes::Schema;

    use super::*;

    #[test]
    fn a_staged_file_is_read_after_it_is_published_even_if_no_more_files_can_be_held_open() {
        let (folder, bytes) = (tempfile::tempdir().unwrap(), b"rows");
        let (staged, place) = (folder.path().join("staged"), folder.path().join("published"));
        std::fs::write(&staged, bytes).unwrap();
        let pin = || Pinned::open(&staged).unwrap();
        let _all_descriptors: Vec<_> = std::iter::repeat_with(pin).take_while(Pinned::outlives_removal).collect();
        let file = SealedFile { path: "published".into(), bytes: bytes.len() as u64, hash: Hash::of(bytes) };
        let (sealed, layout) =
            (Sealed { file, place: place.clone() }, Layout::new(Schema::empty().into(), &[]).unwrap());
        let checked = CheckedFile::new(&DataDir::new(folder.path()), sealed, &layout, Some(pin()));

        std::fs::rename(&staged, place).unwrap();
        assert_eq!(checked.reader().unwrap().read(0..4).unwrap(), &bytes[..]);
    }
}
