//! The columns of the tables, and their rows.

use std::sync::{Arc, LazyLock};

use arrow::array::{
    ArrayRef, AsArray, BooleanArray, Int64Array, ListBuilder, RecordBatch, StringBuilder, StringViewArray,
    TimestampNanosecondArray,
};
use arrow::datatypes::Int64Type;
use jiff::Timestamp;
use tollbook_schemas::Supersession;
use tollbook_schemas::time::nanos;

use super::file::Layout;
use crate::run::{Binding, Run};

/// A row for each run: the columns of `declared_runs`, those by which runs are found, and the whole [`Run`] in `state`.
pub(super) static RUNS: LazyLock<Layout> = LazyLock::new(|| Layout {
    name: "runs",
    schema: runs(&[]).schema(),
    key: Some("run_id"),
    unique: &["run_id", "state"],
});

/// A row for each name that a run was bound to, with the first and last instant of the binding.
pub(super) static BINDINGS: LazyLock<Layout> =
    LazyLock::new(|| Layout { name: "bindings", schema: bindings(&[]).schema(), key: Some("name"), unique: &[] });

pub(super) static SUPERSESSIONS: LazyLock<Layout> = LazyLock::new(|| Layout {
    name: "supersessions",
    schema: supersessions(&[]).schema(),
    key: None,
    unique: &["record"],
});

/// A range that each run has, by which runs can be found. Times are in nanoseconds.
#[derive(Clone, Copy)]
pub(super) enum Extent {
    UnderWay,
    /// The `seq` of its newest record.
    LastSeq,
    /// When its newest misdated record was sealed, or -1.
    LastMisdated,
}

impl Extent {
    /// The columns with its two ends.
    pub(super) fn columns(self) -> [&'static str; 2] {
        match self {
            Self::UnderWay => ["first_ns", "last_ns"],
            Self::LastSeq => ["last_seq"; 2],
            Self::LastMisdated => ["last_misdated_ns"; 2],
        }
    }

    pub(super) fn of(self, run: &Run) -> (i64, i64) {
        let last = match self {
            Self::UnderWay => return run.under_way(),
            Self::LastSeq => run.seqs().max().map(|seq| seq as i64),
            Self::LastMisdated => run.steps.iter().filter_map(|step| step.misdated_at).max(),
        };
        (last.unwrap_or(-1), last.unwrap_or(-1))
    }
}

/// The rows of `declared_runs`.
pub(super) fn declared(runs: &[&Run]) -> RecordBatch {
    batch(declared_columns(runs))
}

fn declared_columns(runs: &[&Run]) -> Vec<(&'static str, ArrayRef)> {
    let text = |get: fn(&Run) -> Option<&str>| texts(runs.iter().map(|run| get(run)));
    let time = |get: fn(&Run) -> Option<Timestamp>| -> ArrayRef {
        Arc::new(TimestampNanosecondArray::from_iter(runs.iter().map(|run| get(run).map(nanos))).with_timezone("UTC"))
    };
    let list = |get: fn(&Run) -> Option<&[String]>| -> ArrayRef {
        let mut lists = ListBuilder::new(StringBuilder::new());
        lists.extend(runs.iter().map(|run| get(run).map(|items| items.iter().map(Some))));
        Arc::new(lists.finish())
    };
    macro_rules! attribute {
        ($column:ident, $name:ident) => {
            (stringify!($name), $column(|run| run.attributes.$name.as_deref()))
        };
    }
    macro_rules! bound {
        ($name:ident) => {
            (stringify!($name), text(|run| run.attributes.bind.as_ref()?.$name.as_deref()))
        };
    }
    vec![
        ("run_id", text(|run| Some(run.id()))),
        ("started", time(Run::started)),
        ("ended", time(Run::ended)),
        attribute!(text, task),
        attribute!(text, person),
        attribute!(text, repo),
        attribute!(text, trigger),
        attribute!(text, harness),
        attribute!(text, model),
        attribute!(text, isolation),
        ("browsing", Arc::new(BooleanArray::from_iter(runs.iter().map(|run| run.attributes.browsing))) as ArrayRef),
        attribute!(list, credentials),
        attribute!(list, skills),
        attribute!(list, mcp_servers),
        attribute!(text, node),
        bound!(ip),
        bound!(tap),
        bound!(container),
        bound!(proxy_user),
        ("ip_until", time(|run| run.ended().into_iter().chain(run.address_lost()).min())),
        attribute!(text, extra),
        ("part_of", text(|run| run.part_of.as_deref())),
    ]
}

pub(super) fn runs(runs: &[&Run]) -> RecordBatch {
    let (mut columns, extents) = (declared_columns(runs), |extent: Extent| runs.iter().map(move |run| extent.of(run)));
    columns.extend([
        ("run_number", numbers(runs.iter().map(|run| run.number.into()))),
        ("first_ns", numbers(extents(Extent::UnderWay).map(|(first, _)| first))),
        ("last_ns", numbers(extents(Extent::UnderWay).map(|(_, last)| last))),
        ("last_seq", numbers(extents(Extent::LastSeq).map(|(_, last)| last))),
        ("last_misdated_ns", numbers(extents(Extent::LastMisdated).map(|(_, last)| last))),
        ("state", texts(runs.iter().map(|run| serde_json::to_string(run).ok()))),
    ]);
    batch(columns)
}

pub(super) fn bindings(runs: &[&Run]) -> RecordBatch {
    let all: Vec<(&Run, &Binding)> = runs.iter().flat_map(|run| run.bindings.iter().map(|it| (*run, it))).collect();
    batch(vec![
        ("kind", texts(all.iter().map(|(_, it)| Some(it.name.kind.as_str())))),
        ("name", texts(all.iter().map(|(_, it)| Some(it.name.key())))),
        ("node", texts(all.iter().map(|(_, it)| it.name.node.as_deref()))),
        ("first_ns", numbers(all.iter().map(|(_, it)| it.start))),
        ("last_ns", numbers(all.iter().map(|(run, it)| run.end_of(it)))),
        ("run_number", numbers(all.iter().map(|(run, _)| run.number.into()))),
    ])
}

pub(super) fn supersessions(all: &[(u64, Supersession)]) -> RecordBatch {
    batch(vec![
        ("seq", numbers(all.iter().map(|(seq, _)| *seq as i64))),
        ("record", texts(all.iter().map(|(_, record)| serde_json::to_string(record).ok()))),
    ])
}

pub(super) fn numbers_in<'b>(batch: &'b RecordBatch, column: &str) -> &'b [i64] {
    batch[column].as_primitive::<Int64Type>().values()
}

fn texts(values: impl Iterator<Item = Option<impl AsRef<str>>>) -> ArrayRef {
    Arc::new(StringViewArray::from_iter(values))
}

fn numbers(values: impl Iterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

fn batch(columns: Vec<(&str, ArrayRef)>) -> RecordBatch {
    RecordBatch::try_from_iter_with_nullable(columns.into_iter().map(|(name, values)| (name, values, true)))
        .expect("each column has a value for every row")
}
