//! The rows of the views that are kept from each part, for the signals that are about more than one actor.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use serde::{Deserialize, Serialize};
use tollbook_engine::views::{Keep, View};
use tollbook_engine::{Engine, Error, Result};
use tollbook_schemas::time::DAY;

use super::blobs::{BlobName, Blobs};
use super::plan::Stretch;
use crate::rule::Rule;

/// A file is merged with the next rows only while it is smaller than this, so that old rows can be dropped a file at a time.
const MAX_MERGED_ROWS: usize = 100_000;

/// The id of the rule whose view it is, which is empty for a shared view; and the view's name.
type ViewName = (String, String);

/// Rows in memory. Each view has at least one batch, which may be empty.
#[derive(Default)]
pub(super) struct KeptRows(BTreeMap<ViewName, (Keep, Vec<RecordBatch>)>);

/// Rows in Parquet files, oldest first.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct KeptParts(BTreeMap<ViewName, Vec<File>>);

#[derive(Clone, Serialize, Deserialize)]
struct File {
    blob: BlobName,
    rows: usize,
    /// Its actors ended before this.
    before: i64,
}

fn name_of(rule: &Rule, view: &View) -> ViewName {
    let is_own = rule.views.iter().any(|own| own.view.name == view.name);
    (if is_own { rule.id.clone() } else { String::new() }, view.name.clone())
}

/// Whether the rows of actors that ended before `before` are still needed when the newest event is at `newest`.
pub(super) fn is_needed(keep: Keep, before: i64, newest: i64) -> bool {
    match keep {
        Keep::Always => true,
        Keep::Days(days) => before > newest.saturating_sub(i64::from(days) * DAY),
    }
}

impl KeptRows {
    pub(super) fn insert(&mut self, rule: &Rule, view: &View, keep: Keep, rows: Vec<RecordBatch>) {
        self.0.insert(name_of(rule, view), (keep, rows));
    }

    /// Rules that read the same shared view give the same rows for it.
    pub(super) fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// Whether it has every kept view that the rule reads. One is missing if the rule's `only_if` never held.
    pub(super) fn has_all_of(&self, rule: &Rule) -> bool {
        rule.remembered_views().all(|view| view.keep.is_none() || self.0.contains_key(&name_of(rule, view)))
    }

    pub(super) fn define_shared(&self, engine: &Engine) -> Result<()> {
        self.define("", engine)
    }

    pub(super) fn define(&self, rule: &str, engine: &Engine) -> Result<()> {
        let mut own = self.0.iter().filter(|((owner, _), _)| owner == rule);
        own.try_for_each(|((_, name), (_, rows))| engine.define_from_batches(name, rows[0].schema(), rows.clone()))
    }
}

impl KeptParts {
    pub(super) fn blobs(&self) -> impl Iterator<Item = BlobName> {
        self.0.values().flatten().map(|file| file.blob)
    }

    /// Adds the rows of the actors that a stretch has settled, and drops the files that are no longer needed.
    pub(super) fn add(&mut self, blobs: &mut Blobs, more: KeptRows, stretch: &Stretch) -> Result<()> {
        for (name, (keep, mut batches)) in more.0 {
            let files = self.0.entry(name).or_default();
            files.retain(|file| is_needed(keep, file.before, stretch.newest));
            let mut rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
            if rows == 0 {
                continue;
            }
            while let Some(last) = files.pop_if(|last| last.rows < MAX_MERGED_ROWS.min(2 * rows)) {
                batches.extend(read(blobs, &last)?);
                rows += last.rows;
            }
            let properties = WriterProperties::builder()
                .set_compression(Compression::ZSTD(ZstdLevel::default()))
                .set_statistics_enabled(EnabledStatistics::None);
            let mut writer = ArrowWriter::try_new(Vec::new(), batches[0].schema(), Some(properties.build()))?;
            batches.iter().try_for_each(|batch| writer.write(batch))?;
            files.push(File { blob: blobs.add(writer.into_inner()?), rows, before: stretch.savepoint });
        }
        Ok(())
    }

    /// These rows and `open`, for the views that `rules` read.
    pub(super) fn read(&self, blobs: &mut Blobs, rules: &[Arc<Rule>], mut open: KeptRows) -> Result<KeptRows> {
        let mut all = KeptRows::default();
        for (rule, view) in rules.iter().flat_map(|rule| rule.remembered_views().map(move |view| (rule, view))) {
            let name = name_of(rule, view);
            let Some(keep) = view.keep.filter(|_| !all.0.contains_key(&name)) else { continue };
            let mut batches = open.0.remove(&name).map_or(Vec::new(), |(_, rows)| rows);
            for file in self.0.get(&name).into_iter().flatten() {
                batches.extend(read(blobs, file)?);
            }
            all.0.extend((!batches.is_empty()).then_some((name, (keep, batches))));
        }
        Ok(all)
    }
}

fn read(blobs: &mut Blobs, file: &File) -> Result<Vec<RecordBatch>> {
    let bytes = blobs.hold(file.blob).ok_or_else(|| Error::Invalid("a file of a savepoint is missing".into()))?;
    ParquetRecordBatchReaderBuilder::try_new(bytes)?.with_batch_size(8192).build()?.map(|it| Ok(it?)).collect()
}
