//! Finds the files that could match a filter. One evaluation covers all files, which is far cheaper than one for each.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array, TimestampNanosecondArray, UInt64Array};
use datafusion::common::{Column, ScalarValue};
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningStatistics};
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::bloom_filter::Sbbf;
use parquet::file::metadata::RowGroupMetaData;
use rayon::prelude::*;
use tollbook_ledger::Ledger;
use tollbook_schemas::SnapshotFile;
use tollbook_schemas::time::nanos;

use crate::error::Result;
use crate::rows::{FILTERED_COLUMN, PARQUET_SCHEMA, SCHEMA};
use crate::store::CheckedFile;

/// Bounds on the `time` and `seq` of each file, as its manifest has them.
pub(super) struct Bounds(Vec<[(i64, i64); 2]>);

struct RowGroups<'f>(Vec<(&'f Arc<CheckedFile>, Vec<&'f RowGroupMetaData>)>);

impl Bounds {
    pub(super) fn of<'f>(ledger: &Ledger, files: impl Iterator<Item = &'f SnapshotFile>) -> Self {
        let bounds = |file: &SnapshotFile| {
            let seqs = ledger.seqs_around(file.first_block..file.last_block + 1);
            [(nanos(file.min_time), seqs.start as i64), (nanos(file.max_time), seqs.end as i64 - 1)]
        };
        Self(files.map(bounds).collect())
    }

    fn values(&self, column: &Column, side: usize) -> Option<ArrayRef> {
        let (times, seqs): (Vec<i64>, Vec<i64>) = self.0.iter().map(|file| file[side]).unzip();
        match column.name() {
            "time" => Some(Arc::new(TimestampNanosecondArray::from(times).with_timezone("UTC"))),
            "seq" => Some(Arc::new(Int64Array::from(seqs))),
            _ => None,
        }
    }
}

impl PruningStatistics for Bounds {
    fn num_containers(&self) -> usize {
        self.0.len()
    }

    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        self.values(column, 0)
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        self.values(column, 1)
    }

    fn null_counts(&self, _: &Column) -> Option<ArrayRef> {
        None
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        None
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}

/// For each file, whether any of its row groups could match.
pub(super) fn by_footers(wanted: &PruningPredicate, files: &[&Arc<CheckedFile>]) -> Result<Vec<bool>> {
    let groups = files.par_iter().map(|file| Ok((*file, file.footer()?.row_groups().iter().collect())));
    let groups = RowGroups(groups.collect::<Result<_>>()?);
    let mut matching = wanted.prune(&groups)?.into_iter();
    Ok(groups.0.iter().map(|(_, own)| matching.by_ref().take(own.len()).filter(|it| *it).count() > 0).collect())
}

impl RowGroups<'_> {
    fn all(&self) -> impl Iterator<Item = &RowGroupMetaData> {
        self.0.iter().flat_map(|(_, groups)| groups).copied()
    }
}

fn converter(column: &Column) -> Option<StatisticsConverter<'static>> {
    let converter = StatisticsConverter::try_new(column.name(), &SCHEMA, &PARQUET_SCHEMA).ok()?;
    Some(converter.with_missing_null_counts_as_zero(false))
}

impl PruningStatistics for RowGroups<'_> {
    fn num_containers(&self) -> usize {
        self.all().count()
    }

    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        converter(column)?.row_group_mins(self.all()).ok()
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        converter(column)?.row_group_maxes(self.all()).ok()
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        Some(Arc::new(converter(column)?.row_group_null_counts(self.all()).ok()?))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        Some(Arc::new(self.all().map(|group| u64::try_from(group.num_rows()).ok()).collect::<UInt64Array>()))
    }

    /// False for a row group that has none of the values, and otherwise NULL: a bloom filter can only prove absence.
    fn contained(&self, column: &Column, values: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        let leaf = converter(column).filter(|_| column.name() == FILTERED_COLUMN)?.parquet_column_index()?;
        let texts: Vec<&str> = values.iter().map(|value| value.try_as_str()?).collect::<Option<_>>()?;
        let answers = self.0.par_iter().flat_map_iter(|(file, groups)| {
            let (file, texts) = (file.reader().ok(), &texts);
            groups.iter().map(move |group| {
                let filter = Sbbf::read_from_column_chunk(group.column(leaf), file.as_ref()?).ok()??;
                (filter.num_blocks() > 0 && !texts.iter().any(|text| filter.check(*text))).then_some(false)
            })
        });
        Some(answers.collect::<Vec<_>>().into())
    }
}
