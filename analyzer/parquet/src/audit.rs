//! Checking a file's statistics and bloom filters against its rows. Queries trust them to skip a row group, or to answer
//! without reading it.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, Scalar};
use arrow::compute::cast;
use arrow::compute::kernels::cmp;
use arrow::datatypes::DataType;
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::bloom_filter::Sbbf;
use parquet::file::metadata::RowGroupMetaData;

use crate::{CheckedFile, CheckedReader, Layout};

/// What is wrong with a file, or why it could not be read.
pub type Flaw = Box<dyn std::error::Error + Send + Sync>;

/// Reads all of a file as queries do, and checks its columns, its count of `rows`, its statistics and its bloom filters.
/// `visit` gets each batch, with the number of its row group.
pub fn audit(
    file: &Arc<CheckedFile>,
    rows: u64,
    mut visit: impl FnMut(usize, &RecordBatch) -> Result<(), Flaw>,
) -> Result<(), Flaw> {
    let (layout, reader) = (file.layout(), file.reader()?);
    let own = ArrowReaderMetadata::load(&reader, Default::default())?;
    if own.schema().fields() != layout.schema.fields() || own.parquet_schema() != &*layout.parquet {
        return Err("its columns are not those of its table".into());
    }
    let (footer, mut found) = (file.footer()?, 0);
    for (number, group) in footer.row_groups().iter().enumerate() {
        let mut claims = Claims::of(layout, group, &reader)?;
        for batch in file.batches(None, Some(number))? {
            let batch = batch?;
            found += batch.num_rows() as u64;
            claims.compare(&batch)?;
            visit(number, &batch)?;
        }
        claims.finish()?;
    }
    if found != rows || footer.file_metadata().num_rows() as u64 != rows {
        return Err("its rows differ from the ledger's".into());
    }
    Ok(())
}

/// What a row group's statistics and bloom filters claim.
struct Claims<'l> {
    rows_left: i64,
    columns: Vec<ColumnClaims<'l>>,
    filters: Vec<(&'static str, Sbbf)>,
}

struct ColumnClaims<'l> {
    name: &'l str,
    nulls_left: i64,
    bounds: [Bound; 2],
}

struct Bound {
    value: ArrayRef,
    /// Whether the bound is marked exact, and no value has equalled it yet.
    unmet: bool,
}

impl<'l> Claims<'l> {
    fn of(layout: &'l Layout, group: &RowGroupMetaData, file: &CheckedReader) -> Result<Self, Flaw> {
        let unchecked = || Err("it has indexes or statistics that Tollbook does not write".into());
        let mut filters = Vec::new();
        for column in group.columns() {
            let is_named = |name: &str| column.column_path().parts() == [name];
            let filtered = layout.filtered.iter().find(|name| is_named(name));
            let has_statistics = layout.with_statistics().any(|field| is_named(field.name()));
            if column.statistics().is_some_and(|it| !has_statistics || it.distinct_count_opt().is_some())
                || (column.bloom_filter_offset().is_some() && filtered.is_none())
                || column.column_index_offset().is_some()
                || group.sorting_columns().is_some()
            {
                return unchecked();
            }
            if let Some(name) = filtered {
                filters.extend(Sbbf::read_from_column_chunk(column, file)?.map(|filter| (*name, filter)));
            }
        }
        let mut columns = Vec::new();
        for field in layout.with_statistics() {
            let statistics = StatisticsConverter::try_new(field.name(), &layout.schema, &layout.parquet)?
                .with_missing_null_counts_as_zero(true);
            let nulls = statistics.row_group_null_counts([group])?.value(0);
            let bound = |value: ArrayRef, exact: BooleanArray| Bound {
                unmet: exact.true_count() > 0 && value.is_valid(0),
                value,
            };
            let min = bound(statistics.row_group_mins([group])?, statistics.row_group_is_min_value_exact([group])?);
            let max = bound(statistics.row_group_maxes([group])?, statistics.row_group_is_max_value_exact([group])?);
            columns.push(ColumnClaims { name: field.name(), nulls_left: nulls as i64, bounds: [min, max] });
        }
        Ok(Self { rows_left: group.num_rows(), columns, filters })
    }

    fn compare(&mut self, batch: &RecordBatch) -> Result<(), Flaw> {
        self.rows_left -= batch.num_rows() as i64;
        for (name, filter) in &self.filters {
            if cast(&batch[*name], &DataType::Utf8View)?.as_string_view().iter().flatten().any(|it| !filter.check(it)) {
                return Err(format!("its bloom filter hides values of the column {name}").into());
            }
        }
        for column in &mut self.columns {
            let values = &batch[column.name];
            column.nulls_left -= values.null_count() as i64;
            for (bound, beyond) in
                column.bounds.iter_mut().zip([cmp::lt, cmp::gt]).filter(|(bound, _)| bound.value.is_valid(0))
            {
                let limit = Scalar::new(bound.value.clone());
                if beyond(values, &limit)?.true_count() > 0 {
                    return Err(format!("its statistics hide values of the column {}", column.name).into());
                }
                bound.unmet = bound.unmet && cmp::eq(values, &limit)?.true_count() == 0;
            }
        }
        Ok(())
    }

    fn finish(self) -> Result<(), Flaw> {
        match self.columns.iter().find(|column| column.nulls_left != 0 || column.bounds.iter().any(|bound| bound.unmet))
        {
            Some(column) => Err(format!("its statistics misstate the column {}", column.name).into()),
            None if self.rows_left != 0 => Err("its statistics misstate the number of rows".into()),
            None => Ok(()),
        }
    }
}
