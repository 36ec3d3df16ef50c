//! Turns event records into rows of `events`, each still with its own run and phase. `store/event_rows.rs` attributes them.

use std::sync::{Arc, LazyLock};

use arrow::array::{
    Array, ArrayRef, BooleanArray, BooleanBuilder, Int64Array, Int64Builder, ListArray, ListBuilder, RecordBatch,
    StringArray, StringBuilder, StringViewBuilder, StructArray, TimestampNanosecondBuilder, new_null_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use jiff::Timestamp;
use tollbook_functions::time_type;
use tollbook_ledger::{Ledger, Ranges, StoredBlock};
use tollbook_parquet::Layout;
use tollbook_schemas::time::nanos;
use tollbook_schemas::{Event, Kind, Record, Secret};

use crate::error::Result;

/// Raise this whenever the same records would give different rows. Files of another version are stale.
pub(crate) const ROWS_VERSION: u32 = 2;
/// The column with a bloom filter. Run ids are unordered, so their minimum and maximum skip no file.
pub(crate) const FILTERED_COLUMN: &str = "run_id";
/// Each column's builder passes over this many events in turn, so they should fit in the CPU's cache.
const EVENTS_AT_ONCE: usize = 32;
/// The columns that depend on an event's place in the ledger.
const PLACE_COLUMNS: [&str; 3] = ["origin", "seq", "received"];

struct Row<'a> {
    origin: &'a str,
    seq: u64,
    received: Timestamp,
    event: &'a Event<'a>,
}

type GetText = for<'a> fn(&'a Row<'a>) -> Option<&'a str>;
type Get<T> = fn(&Row) -> Option<T>;

enum Column {
    Text(GetText),
    Number(Get<i64>),
    Time(Get<Timestamp>),
    Boolean(Get<bool>),
    Flags,
    Secrets,
}

/// A column, with its values so far.
enum Builder {
    Text(GetText, Texts),
    Number(Get<i64>, Int64Builder),
    Time(Get<Timestamp>, TimestampNanosecondBuilder),
    Boolean(Get<bool>, BooleanBuilder),
    Flags(Texts),
    /// All the secrets, and how many each row has.
    Secrets(Vec<Secret>, Vec<usize>),
}

/// Any one source leaves most columns empty, so the NULLs before the first value are only counted.
struct Texts {
    capacity: usize,
    leading_nulls: usize,
    values: Option<StringViewBuilder>,
}

macro_rules! text {
    ($name:ident) => {
        (stringify!($name), Column::Text(|row| row.event.$name.as_deref()))
    };
}

macro_rules! number {
    ($name:ident) => {
        (stringify!($name), Column::Number(|row| row.event.$name.map(i64::from)))
    };
}

const COLUMNS: &[(&str, Column)] = &[
    ("origin", Column::Text(|row| Some(row.origin))),
    ("seq", Column::Number(|row| Some(row.seq as i64))),
    ("time", Column::Time(|row| Some(row.event.time))),
    ("end_time", Column::Time(|row| row.event.end_time)),
    ("received", Column::Time(|row| Some(row.received))),
    text!(source),
    text!(node),
    ("layer", Column::Text(|row| row.event.layer.map(|layer| layer.as_str()))),
    ("kind", Column::Text(|row| Some(row.event.kind.as_str()))),
    text!(run_id),
    text!(phase),
    ("attributed_by", Column::Text(|_| None)),
    text!(claimed_run_id),
    text!(tap),
    text!(container),
    text!(proxy_user),
    text!(src_ip),
    number!(src_port),
    text!(src_host),
    text!(host),
    text!(dst_ip),
    number!(dst_port),
    text!(protocol),
    text!(method),
    text!(userinfo),
    text!(path),
    text!(query),
    text!(user_agent),
    number!(status),
    ("verdict", Column::Text(|row| row.event.verdict.map(|verdict| verdict.as_str()))),
    text!(rule),
    number!(bytes_out),
    number!(bytes_in),
    text!(process),
    number!(pid),
    number!(parent_pid),
    text!(tool),
    text!(mcp_server),
    text!(credential),
    text!(command),
    text!(file),
    text!(approver),
    number!(dropped),
    text!(detail),
    text!(extra),
    ("flags", Column::Flags),
    ("secrets", Column::Secrets),
    text!(raw),
    text!(call_id),
    text!(conversation_id),
    text!(permission_mode),
    text!(auth_fingerprint),
    text!(from_reply),
    ("unbound_address", Column::Boolean(|_| None)),
];

pub(crate) static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
    let fields = COLUMNS.iter().map(|(name, column)| {
        let data_type = match column {
            Column::Text(_) | Column::Flags => DataType::Utf8View,
            Column::Number(_) => DataType::Int64,
            Column::Time(_) => time_type(),
            Column::Boolean(_) => DataType::Boolean,
            Column::Secrets => DataType::List(secret_item()),
        };
        Field::new(*name, data_type, true)
    });
    Arc::new(Schema::new(fields.collect::<Fields>()))
});

pub(crate) static LAYOUT: LazyLock<Arc<Layout>> =
    LazyLock::new(|| Layout::new(SCHEMA.clone(), &[FILTERED_COLUMN]).expect("Parquet has each column's type"));

/// What events say of themselves, before they are sealed. `run_id` and `phase` are the events' own.
pub(crate) struct OwnColumns(Vec<(&'static FieldRef, Builder)>);

/// The rows of one block's events.
pub(crate) fn of_block(ledger: &Ledger, block: &StoredBlock, superseded: &Ranges) -> Result<RecordBatch> {
    let body = ledger.read(block)?;
    let (origin, received) = (ledger.origin(), block.header().time());
    let mut builders: Vec<_> =
        COLUMNS.iter().map(|(_, column)| Builder::new(column, block.header().seqs().count())).collect();
    let mut records = body.records().filter(|record| !superseded.contains(record.seq)).peekable();
    let mut events = Vec::with_capacity(EVENTS_AT_ONCE);
    while records.peek().is_some() {
        events.clear();
        for record in records.by_ref().take(EVENTS_AT_ONCE) {
            events.extend(record.parse::<Event>(Event::TYPE)?.map(|event| (record.seq, event)));
        }
        let rows: Vec<Row> = events.iter().map(|(seq, event)| Row { origin, seq: *seq, received, event }).collect();
        builders.iter_mut().for_each(|builder| builder.add(&rows));
    }
    Ok(RecordBatch::try_new(SCHEMA.clone(), builders.into_iter().map(Builder::finish).collect::<Result<_>>()?)?)
}

/// As [`of_block`], from the [`OwnColumns`] of all the block's events.
pub(crate) fn of_own_columns(ledger: &Ledger, block: &StoredBlock, own: &RecordBatch) -> Result<RecordBatch> {
    let (origin, received, count) = (ledger.origin(), block.header().time(), own.num_rows());
    let mut builders: Vec<_> = COLUMNS
        .iter()
        .map(|(name, column)| PLACE_COLUMNS.contains(name).then(|| Builder::new(column, count)))
        .collect();
    let event = &Event::new(received, Kind::Unparsed, None);
    let places: Vec<Row> = block.header().seqs().map(|seq| Row { origin, seq, received, event }).collect();
    builders.iter_mut().flatten().for_each(|builder| builder.add(&places));
    let column = |(field, builder): (&FieldRef, Option<Builder>)| match builder {
        Some(builder) => builder.finish(),
        None => {
            Ok(own.column_by_name(field.name()).cloned().unwrap_or_else(|| new_null_array(field.data_type(), count)))
        }
    };
    Ok(RecordBatch::try_new(SCHEMA.clone(), SCHEMA.fields().iter().zip(builders).map(column).collect::<Result<_>>()?)?)
}

impl Default for OwnColumns {
    fn default() -> Self {
        let own = SCHEMA.fields().iter().zip(COLUMNS).filter(|(_, (name, _))| !PLACE_COLUMNS.contains(name));
        Self(own.map(|(field, (_, column))| (field, Builder::new(column, 0))).collect())
    }
}

impl OwnColumns {
    pub(crate) fn add(&mut self, event: &Event) {
        let row = [Row { origin: "", seq: 0, received: event.time, event }];
        self.0.iter_mut().for_each(|(_, builder)| builder.add(&row));
    }

    /// Columns with no value are left out, except for `time`.
    pub(crate) fn finish(self) -> Result<RecordBatch> {
        let mut columns = Vec::new();
        for (field, builder) in self.0 {
            if !matches!(&builder, Builder::Text(_, Texts { values: None, .. })) {
                columns.push((field.name(), builder.finish()?, true));
            }
        }
        columns.retain(|(name, values, _)| *name == "time" || values.null_count() < values.len());
        Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
    }
}

impl Builder {
    fn new(column: &Column, rows: usize) -> Self {
        match *column {
            Column::Text(get) => Self::Text(get, Texts::for_rows(rows)),
            Column::Number(get) => Self::Number(get, Int64Builder::with_capacity(rows)),
            Column::Time(get) => Self::Time(get, TimestampNanosecondBuilder::with_capacity(rows).with_timezone("UTC")),
            Column::Boolean(get) => Self::Boolean(get, BooleanBuilder::with_capacity(rows)),
            Column::Flags => Self::Flags(Texts::for_rows(rows)),
            Column::Secrets => Self::Secrets(Vec::new(), Vec::with_capacity(rows)),
        }
    }

    fn add(&mut self, rows: &[Row]) {
        match self {
            Self::Text(get, texts) => texts.add(rows.iter().map(*get)),
            Self::Number(get, numbers) => numbers.extend(rows.iter().map(*get)),
            Self::Time(get, times) => times.extend(rows.iter().map(|row| get(row).map(nanos))),
            Self::Boolean(get, values) => values.extend(rows.iter().map(*get)),
            Self::Flags(texts) => {
                let joined = |row: &Row| row.event.flags.iter().map(|flag| flag.as_str()).collect::<Vec<_>>().join(",");
                texts.add(rows.iter().map(|row| (!row.event.flags.is_empty()).then(|| joined(row))));
            }
            Self::Secrets(all, counts) => {
                all.extend(rows.iter().flat_map(|row| &row.event.secrets).cloned());
                counts.extend(rows.iter().map(|row| row.event.secrets.len()));
            }
        }
    }

    fn finish(self) -> Result<ArrayRef> {
        Ok(match self {
            Self::Text(_, texts) | Self::Flags(texts) => match texts.values {
                Some(mut values) => Arc::new(values.finish()),
                None => new_null_array(&DataType::Utf8View, texts.leading_nulls),
            },
            Self::Number(_, mut numbers) => Arc::new(numbers.finish()),
            Self::Time(_, mut times) => Arc::new(times.finish()),
            Self::Boolean(_, mut values) => Arc::new(values.finish()),
            Self::Secrets(all, counts) => secrets(&all, &counts)?,
        })
    }
}

impl Texts {
    fn for_rows(capacity: usize) -> Self {
        Self { capacity, leading_nulls: 0, values: None }
    }

    fn add(&mut self, mut more: impl ExactSizeIterator<Item = Option<impl AsRef<str>>>) {
        if self.values.is_none() {
            let len = more.len();
            let first = more.find_map(|value| value);
            self.leading_nulls += len - more.len() - usize::from(first.is_some());
            let Some(first) = first else { return };
            let values = self.values.insert(StringViewBuilder::with_capacity(self.capacity));
            (0..self.leading_nulls).for_each(|_| values.append_null());
            values.append_value(first);
        }
        self.values.iter_mut().for_each(|values| values.extend(&mut more));
    }
}

fn secret_fields() -> Fields {
    let decoding = DataType::new_list(DataType::Utf8, true);
    let (text, flag) = (DataType::Utf8, DataType::Boolean);
    [
        ("kind", &text),
        ("class", &text),
        ("fingerprint", &text),
        ("length", &DataType::Int64),
        ("place", &text),
        ("decoding", &decoding),
        ("expected", &flag),
        ("checksum", &flag),
    ]
    .into_iter()
    .map(|(name, data_type)| Field::new(name, data_type.clone(), true))
    .collect()
}

fn secret_item() -> FieldRef {
    Arc::new(Field::new_list_field(DataType::Struct(secret_fields()), true))
}

/// NULL rather than an empty list where nothing was masked, so that `secrets IS NOT NULL` finds the rest.
fn secrets(all: &[Secret], counts: &[usize]) -> Result<ArrayRef> {
    let text = |get: fn(&Secret) -> &str| Arc::new(StringArray::from_iter_values(all.iter().map(get))) as ArrayRef;
    let mut decoding = ListBuilder::new(StringBuilder::new());
    all.iter().for_each(|secret| decoding.append_value(secret.decoding.iter().map(Some)));
    let items = StructArray::try_new(
        secret_fields(),
        vec![
            text(|secret| &secret.kind),
            text(|secret| secret.class.as_str()),
            text(|secret| &secret.fingerprint),
            Arc::new(Int64Array::from_iter_values(all.iter().map(|secret| secret.length))),
            text(|secret| &secret.place),
            Arc::new(decoding.finish()),
            Arc::new(all.iter().map(|secret| secret.expected).collect::<BooleanArray>()),
            Arc::new(all.iter().map(|secret| secret.checksum).collect::<BooleanArray>()),
        ],
        None,
    )?;
    let present = counts.iter().map(|count| *count > 0).collect();
    Ok(Arc::new(ListArray::try_new(
        secret_item(),
        OffsetBuffer::from_lengths(counts.iter().copied()),
        Arc::new(items),
        Some(present),
    )?))
}
