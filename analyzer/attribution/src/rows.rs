//! Gives rows of `events` their run and phase.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StringViewArray};
use arrow::datatypes::{FieldRef, TimestampNanosecondType};
use tollbook_ledger::{Hash, Result};

use crate::attribution::{Attributed, Basis};
use crate::names::EventKeys;
use crate::tables::RunTables;

/// The columns of `events` that attribution reads.
pub const KEY_COLUMNS: [&str; 10] =
    ["time", "layer", "node", "run_id", "phase", "src_ip", "tap", "container", "proxy_user", "conversation_id"];

/// A hash of what the run records contribute to some rows, however those are batched. While it stays the same, so do the rows.
#[derive(Default)]
pub struct AttributionHasher(blake3::Hasher);

impl AttributionHasher {
    pub fn finish(&self) -> String {
        Hash(self.0.finalize().into()).to_string()
    }

    fn update<'a>(&mut self, rows: impl Iterator<Item = Basis<'a>>) {
        let mut bytes = Vec::new();
        rows.for_each(|basis| basis.encode(&mut bytes));
        self.0.update(&bytes);
    }
}

impl RunTables {
    /// Fills in the run and phase of rows whose `run_id` and `phase` are still the events' own.
    pub fn attribute_rows(&self, batches: &mut [RecordBatch], hasher: &mut AttributionHasher) -> Result<()> {
        let own = batches.to_vec();
        let events: Vec<_> = own.iter().map(keys_of).collect();
        let loaded = self.attribution_for(events.iter().flatten().copied())?;
        for (rows, events) in batches.iter_mut().zip(&events) {
            let found: Vec<Attributed> = events.iter().map(|event| loaded.attribute(*event)).collect();
            let column = |(field, values): (&FieldRef, &ArrayRef)| -> ArrayRef {
                let found = found.iter();
                match field.name().as_str() {
                    "run_id" => Arc::new(StringViewArray::from_iter(found.map(|it| it.run_id))),
                    "phase" => Arc::new(StringViewArray::from_iter(found.map(|it| it.phase))),
                    "attributed_by" => Arc::new(StringViewArray::from_iter(found.map(|it| it.by))),
                    "unbound_address" => {
                        Arc::new(BooleanArray::from_iter(found.map(|it| it.has_unbound_address.then_some(true))))
                    }
                    _ => values.clone(),
                }
            };
            let columns = rows.schema_ref().fields().iter().zip(rows.columns()).map(column).collect();
            *rows = RecordBatch::try_new(rows.schema(), columns).expect("each column keeps its type and length");
            hasher.update(found.into_iter().map(|it| it.basis));
        }
        Ok(())
    }

    /// Hashes rows that were attributed earlier, as [`Self::attribute_rows`] would if no record since has affected them.
    pub fn hash_rows(&self, rows: &RecordBatch, hasher: &mut AttributionHasher) -> Result<()> {
        let rows = keys_of(rows);
        let loaded = self.attribution_for(rows.iter().copied())?;
        hasher.update(rows.iter().map(|row| loaded.basis_of_row(*row)));
        Ok(())
    }
}

/// What attribution reads of each row. `rows` has the [`KEY_COLUMNS`].
fn keys_of(rows: &RecordBatch) -> Vec<EventKeys<'_>> {
    let [time, texts @ ..] = KEY_COLUMNS;
    let (times, texts) =
        (rows[time].as_primitive::<TimestampNanosecondType>(), texts.map(|it| rows[it].as_string_view()));
    let keys = |(row, time): (usize, &i64)| {
        let [layer, node, run_id, phase, names @ ..] =
            texts.map(|column| column.is_valid(row).then(|| column.value(row)));
        EventKeys { time: *time, layer: layer.and_then(|word| word.parse().ok()), node, run_id, phase, names }
    };
    times.values().iter().enumerate().map(keys).collect()
}
