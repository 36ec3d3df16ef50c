//! Finds the files that could match a filter. One evaluation covers all files, which is far cheaper than one for each.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array, UInt64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, SchemaRef, TimeUnit};
use datafusion::catalog::Session;
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::utils::conjunction;
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder, PruningStatistics};
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::bloom_filter::Sbbf;
use parquet::file::metadata::RowGroupMetaData;
use rayon::prelude::*;

use super::Candidate;
use crate::damage::external;
use crate::{CheckedFile, Layout};

/// The rows that a query's filters let through.
pub struct Wanted {
    schema: SchemaRef,
    /// `None` if the filters skip no file, as a subquery does not.
    predicate: Option<PruningPredicate>,
}

struct Bounds<'f> {
    schema: &'f SchemaRef,
    files: &'f [Candidate],
}

struct RowGroups<'f> {
    layout: &'f Layout,
    only_column: Option<&'f str>,
    files: Vec<(&'f Arc<CheckedFile>, &'f [RowGroupMetaData])>,
}

impl Wanted {
    pub(super) fn new(state: &dyn Session, schema: SchemaRef, filters: &[Expr]) -> Self {
        let predicate = conjunction(filters.to_vec()).and_then(|filter| {
            let filter = state.create_physical_expr(filter, &DFSchema::try_from(schema.clone()).ok()?).ok()?;
            PruningPredicateBuilder::new().with_file_schema(schema.clone()).try_build(filter).ok()
        });
        Self { schema, predicate }
    }

    /// Whether `file`, which may be of another table, could have a wanted value of `column`.
    pub fn may_be_in(&self, file: &Arc<CheckedFile>, column: &str) -> Result<bool> {
        Ok(!self.by_footers(vec![file.clone()], Some(column))?.is_empty())
    }

    pub(super) fn by_bounds<'f>(&self, files: &'f [Candidate]) -> Result<Vec<&'f Candidate>> {
        let Some(predicate) = self.predicate.as_ref().filter(|_| !files.is_empty()) else {
            return Ok(files.iter().collect());
        };
        let matching = predicate.prune(&Bounds { schema: &self.schema, files })?;
        Ok(files.iter().zip(matching).filter_map(|(file, matches)| matches.then_some(file)).collect())
    }

    /// The files of which any row group could match.
    pub(super) fn by_footers(
        &self,
        files: Vec<Arc<CheckedFile>>,
        only_column: Option<&str>,
    ) -> Result<Vec<Arc<CheckedFile>>> {
        let (Some(predicate), Some(first)) = (&self.predicate, files.first()) else { return Ok(files) };
        let groups = files.par_iter().map(|file| Ok((file, file.footer().map_err(external)?.row_groups())));
        let groups = RowGroups { layout: first.layout(), only_column, files: groups.collect::<Result<_>>()? };
        let mut matching = predicate.prune(&groups)?.into_iter();
        let chosen =
            groups.files.iter().filter(|(_, own)| matching.by_ref().take(own.len()).filter(|it| *it).count() > 0);
        Ok(chosen.map(|(file, _)| Arc::clone(file)).collect())
    }
}

impl Bounds<'_> {
    fn values(&self, column: &Column, side: usize) -> Option<ArrayRef> {
        let kind = self.schema.field_with_name(column.name()).ok()?.data_type();
        let bound = |file: &Candidate| file.bounds.iter().find(|(name, _)| *name == column.name()).map(|it| it.1[side]);
        let values: Int64Array = self.files.iter().map(bound).collect();
        matches!(kind, DataType::Int64 | DataType::Timestamp(TimeUnit::Nanosecond, _))
            .then(|| cast(&values, kind).ok())?
    }
}

impl PruningStatistics for Bounds<'_> {
    fn num_containers(&self) -> usize {
        self.files.len()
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

impl RowGroups<'_> {
    fn all(&self) -> impl Iterator<Item = &RowGroupMetaData> {
        self.files.iter().flat_map(|(_, groups)| groups.iter())
    }

    fn converter(&self, column: &Column) -> Option<StatisticsConverter<'_>> {
        let name = Some(column.name()).filter(|name| self.only_column.is_none_or(|only| only == *name))?;
        let converter = StatisticsConverter::try_new(name, &self.layout.schema, &self.layout.parquet).ok()?;
        Some(converter.with_missing_null_counts_as_zero(false))
    }
}

impl PruningStatistics for RowGroups<'_> {
    fn num_containers(&self) -> usize {
        self.all().count()
    }

    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        self.converter(column)?.row_group_mins(self.all()).ok()
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        self.converter(column)?.row_group_maxes(self.all()).ok()
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        Some(Arc::new(self.converter(column)?.row_group_null_counts(self.all()).ok()?))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        Some(Arc::new(self.all().map(|group| u64::try_from(group.num_rows()).ok()).collect::<UInt64Array>()))
    }

    /// False for a row group that has none of the values, and otherwise NULL: a bloom filter can only prove absence.
    fn contained(&self, column: &Column, values: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        let is_filtered = self.layout.filtered.iter().any(|name| *name == column.name());
        let leaf = self.converter(column).filter(|_| is_filtered)?.parquet_column_index()?;
        let texts: Vec<&str> = values.iter().map(|value| value.try_as_str()?).collect::<Option<_>>()?;
        let answers = self.files.par_iter().flat_map_iter(|(file, groups)| {
            let (file, texts) = (file.reader().ok(), &texts);
            groups.iter().map(move |group| {
                let filter = Sbbf::read_from_column_chunk(group.column(leaf), file.as_ref()?).ok()??;
                (filter.num_blocks() > 0 && !texts.iter().any(|text| filter.check(*text))).then_some(false)
            })
        });
        Some(answers.collect::<Vec<_>>().into())
    }
}
