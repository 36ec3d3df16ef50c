//! Deep verification. A signed manifest shows who wrote a file; this shows that its rows are the ledger's.

use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, Scalar};
use arrow::compute::kernels::cmp;
use arrow::datatypes::TimestampNanosecondType;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use parquet::bloom_filter::Sbbf;
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use rayon::prelude::*;
use tollbook_ledger::{Class, Ranges};
use tollbook_schemas::SnapshotFile;
use tollbook_schemas::time::nanos;

use super::rows_hash::RowsHasher;
use crate::error::Result;
use crate::races::MaybeRace;
use crate::rows::{FILTERED_COLUMN, PARQUET_SCHEMA, ROWS_VERSION, SCHEMA};
use crate::store::{Check, CheckedReader, RowContext, Store};

type Flaw = Box<dyn std::error::Error + Send + Sync>;

/// What deep verification found.
#[derive(Default)]
pub struct Audit {
    /// Each damaged file, with what is wrong with it.
    pub damage: Vec<(String, String)>,
    pub notices: Vec<String>,
}

/// Recomputes the rows of each file in the newest manifest, and checks the file's rows and statistics against them.
pub fn audit(store: &Store, progress: &(dyn Fn(u64) + Sync)) -> Result<Audit> {
    let mut audit = Audit::default();
    let Some((as_of, manifest)) = store.manifest() else { return Ok(audit) };
    if manifest.rows_version != ROWS_VERSION || store.ledger().has_removal_since(*as_of) {
        audit.notices.push("the snapshot's rows were not compared: it is older than a removal or than this version; run `tollbook snapshot`".into());
        return Ok(audit);
    }
    let context = store.context_before(*as_of)?;
    // Every query trusts that the files cover each block before the manifest once.
    let covered = Ranges::from(0..*as_of);
    let mut expected = store.ledger().blocks_holding(&covered, Some(Class::Events));
    let listed = manifest.files.iter().flat_map(|file| store.blocks_in(file));
    let mut listed = listed.filter(|block| !block.as_ref().is_ok_and(|block| store.ledger().is_pruned(block)));
    let is_complete = loop {
        match (expected.next().transpose()?, listed.next().transpose()?) {
            (Some(expected), Some(listed)) if expected.header() == listed.header() => {}
            (expected, listed) => break expected.is_none() && listed.is_none(),
        }
    };
    if !is_complete {
        audit
            .damage
            .push(("snapshots".into(), "the manifest's files leave out blocks of events, or repeat them".into()));
    }
    let flaws = manifest.files.par_iter().with_max_len(1).filter_map(|file| {
        // Whoever holds the key can sign any bytes as Parquet, and its reader does not promise never to panic.
        let checked = catch_unwind(AssertUnwindSafe(|| check_file(store, &context, file)));
        progress(file.bytes);
        Some(
            match checked
                .unwrap_or_else(|_| Err("it is not sound Parquet".into()))
                .err()?
                .downcast::<crate::error::Error>()
            {
                Ok(error) if error.is_race() => Err(*error),
                Ok(error) => Ok((format!("snapshots/{}", file.path), error.to_string())),
                Err(flaw) => Ok((format!("snapshots/{}", file.path), flaw.to_string())),
            },
        )
    });
    audit.damage.extend(flaws.collect::<Result<Vec<_>>>()?);
    Ok(audit)
}

fn check_file(store: &Store, context: &RowContext, file: &SnapshotFile) -> Result<(), Flaw> {
    let mut from_ledger = RowsHasher::default();
    for block in store.blocks_in(file) {
        let batch = store.rows(&block?, context)?;
        let times = batch["time"].as_primitive::<TimestampNanosecondType>();
        if !times.values().iter().all(|time| (nanos(file.min_time)..=nanos(file.max_time)).contains(time)) {
            return Err("its manifest gives other times than its events have".into());
        }
        from_ledger.update(&batch);
    }
    let expected = from_ledger.finish();
    if expected != (file.rows, file.rows_hash.clone()) {
        return Err("its manifest describes other rows than the ledger gives".into());
    }
    // Ordinary verification reports a missing file.
    let Some(opened) = store.open_file(file, Check::Size) else { return Ok(()) };
    let opened = opened.reader()?;
    let metadata = ArrowReaderMetadata::load(&opened, Default::default())?;
    if metadata.schema().fields() != SCHEMA.fields() || metadata.parquet_schema() != &**PARQUET_SCHEMA {
        return Err("its columns are not those of the events table".into());
    }
    let mut from_file = RowsHasher::default();
    for (number, group) in metadata.metadata().row_groups().iter().enumerate() {
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(opened.clone(), metadata.clone());
        let mut claims = Claims::of(&metadata, group, &opened)?;
        for batch in reader.with_row_groups(vec![number]).with_batch_size(8192).build()? {
            let batch = batch?;
            claims.compare(&batch)?;
            from_file.update(&batch);
        }
        claims.finish()?;
    }
    if from_file.finish() != expected || metadata.metadata().file_metadata().num_rows() as u64 != expected.0 {
        return Err("its rows differ from the ledger's".into());
    }
    Ok(())
}

/// What a row group's statistics and bloom filter claim. Queries trust them to skip the group, or to answer without it.
struct Claims {
    rows_left: i64,
    columns: Vec<ColumnClaims>,
    filter: Option<Sbbf>,
}

struct ColumnClaims {
    name: &'static str,
    nulls_left: i64,
    bounds: [Bound; 2],
}

struct Bound {
    value: ArrayRef,
    /// Whether the bound is marked exact, and no value has equalled it yet.
    unmet: bool,
}

impl Claims {
    fn of(metadata: &ArrowReaderMetadata, group: &RowGroupMetaData, file: &CheckedReader) -> Result<Self, Flaw> {
        let is_filtered = |column: &ColumnChunkMetaData| column.column_path().parts() == [FILTERED_COLUMN];
        let unchecked = group.columns().iter().any(|column| {
            let is_nested = column.column_path().parts().len() > 1;
            let statistics = column.statistics().is_some_and(|it| is_nested || it.distinct_count_opt().is_some());
            statistics
                || (column.bloom_filter_offset().is_some() && !is_filtered(column))
                || column.column_index_offset().is_some()
        });
        if unchecked || group.sorting_columns().is_some() {
            return Err("it has indexes or statistics that Tollbook does not write".into());
        }
        let mut columns = Vec::new();
        for field in SCHEMA.fields().iter().filter(|field| !field.data_type().is_nested()) {
            let statistics = StatisticsConverter::try_new(field.name(), metadata.schema(), metadata.parquet_schema())?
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
        let filtered = group.columns().iter().find(|column| is_filtered(column));
        let filter = filtered.map(|column| Sbbf::read_from_column_chunk(column, file)).transpose()?.flatten();
        Ok(Self { rows_left: group.num_rows(), columns, filter })
    }

    fn compare(&mut self, batch: &RecordBatch) -> Result<(), Flaw> {
        self.rows_left -= batch.num_rows() as i64;
        let mut values = batch[FILTERED_COLUMN].as_string_view().iter().flatten();
        if self.filter.as_ref().is_some_and(|filter| values.any(|value| !filter.check(value))) {
            return Err(format!("its bloom filter hides values of the column {FILTERED_COLUMN}").into());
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
