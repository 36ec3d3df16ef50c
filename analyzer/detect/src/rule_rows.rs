//! Typed access to the columns of a rule's result that have a meaning in docs/rules.md.

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, ListArray, RecordBatch, StringViewArray, new_null_array,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, Schema};
use tollbook_engine::{Error, Result};
use tollbook_functions::time_type;
use tollbook_schemas::Severity;

use crate::rule::Rule;

/// The values that make rows one finding.
pub(crate) type Key = Vec<Option<String>>;

pub(crate) struct RuleRows<'r> {
    rule: &'r Rule,
    pub batch: RecordBatch,
    /// The rule's key, and then `host` if each host has its own finding.
    key: Vec<StringViewArray>,
    time: Int64Array,
    severity: StringViewArray,
    actor: StringViewArray,
    run_id: StringViewArray,
    pub seq: Int64Array,
    has_left: BooleanArray,
    is_flood: BooleanArray,
}

impl<'r> RuleRows<'r> {
    /// Fails if the query lacks a column that the rule's header names.
    pub(crate) fn check(rule: &Rule, schema: &Schema, needs_actor: bool) -> Result<()> {
        let named = rule.key.iter().chain(rule.case_key.iter().flatten()).map(String::as_str);
        let mut needed = named
            .chain(["time"])
            .chain(rule.per_host.then_some("host"))
            .chain((needs_actor && schema.index_of("_actor").is_err()).then_some("actor"));
        match needed.find(|name| schema.index_of(name).is_err()) {
            Some(name) => Err(Error::Invalid(format!("the query must select a column named {name}"))),
            None => Ok(()),
        }
    }

    pub(crate) fn new(rule: &'r Rule, batch: RecordBatch) -> Result<Self> {
        let key = rule.key.iter().map(String::as_str).chain(rule.per_host.then_some("host"));
        Ok(Self {
            rule,
            key: key.map(|name| texts(&batch, name)).collect::<Result<_>>()?,
            time: times(&batch, "time")?,
            severity: texts(&batch, "severity")?,
            actor: texts(&batch, "actor")?,
            run_id: texts(&batch, "run_id")?,
            seq: numbers(&batch, "seq")?,
            has_left: flags(&batch, "has_left")?,
            is_flood: flags(&batch, "_flood")?,
            batch,
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.batch.num_rows()
    }

    pub(crate) fn key(&self, row: usize) -> Key {
        self.key.iter().map(|column| text(column, row).map(str::to_owned)).collect()
    }

    /// In nanoseconds.
    pub(crate) fn time(&self, row: usize) -> Result<i64> {
        number(&self.time, row).ok_or_else(|| Error::Invalid("a row's time is NULL".into()))
    }

    pub(crate) fn severity(&self, row: usize) -> Result<Severity> {
        let severity = text(&self.severity, row).map_or(Ok(self.rule.severity), str::parse);
        severity.map_err(|cause| Error::Invalid(format!("severity: {cause}")))
    }

    pub(crate) fn actor(&self, row: usize) -> Option<&str> {
        text(&self.actor, row).or_else(|| text(&self.run_id, row))
    }

    pub(crate) fn has_left(&self, row: usize) -> bool {
        self.has_left.is_valid(row) && self.has_left.value(row)
    }

    pub(crate) fn is_flood(&self, row: usize) -> bool {
        self.is_flood.is_valid(row) && self.is_flood.value(row)
    }
}

/// A column that the rule does not select is all NULL.
fn column(batch: &RecordBatch, name: &str, data_type: &DataType) -> Result<ArrayRef> {
    let column = batch.column_by_name(name).map(|column| cast(column, data_type)).transpose()?;
    Ok(column.unwrap_or_else(|| new_null_array(data_type, batch.num_rows())))
}

pub(crate) fn texts(batch: &RecordBatch, name: &str) -> Result<StringViewArray> {
    Ok(column(batch, name, &DataType::Utf8View)?.as_string_view().clone())
}

pub(crate) fn numbers(batch: &RecordBatch, name: &str) -> Result<Int64Array> {
    Ok(column(batch, name, &DataType::Int64)?.as_primitive::<Int64Type>().clone())
}

/// The actor that each row comes from. `_actor` says so without making the finding that actor's.
pub(crate) fn subjects(batch: &RecordBatch) -> Result<StringViewArray> {
    texts(batch, if batch.column_by_name("_actor").is_some() { "_actor" } else { "actor" })
}

pub(crate) fn flags(batch: &RecordBatch, name: &str) -> Result<BooleanArray> {
    Ok(column(batch, name, &DataType::Boolean)?.as_boolean().clone())
}

/// In nanoseconds.
pub(crate) fn times(batch: &RecordBatch, name: &str) -> Result<Int64Array> {
    Ok(cast(&column(batch, name, &time_type())?, &DataType::Int64)?.as_primitive::<Int64Type>().clone())
}

/// A single value is read as a list of one.
pub(crate) fn lists(batch: &RecordBatch, name: &str, item: DataType) -> Result<ListArray> {
    Ok(column(batch, name, &DataType::new_list(item, true))?.as_list().clone())
}

pub(crate) fn text(column: &StringViewArray, row: usize) -> Option<&str> {
    column.is_valid(row).then(|| column.value(row))
}

pub(crate) fn number(column: &Int64Array, row: usize) -> Option<i64> {
    column.is_valid(row).then(|| column.value(row))
}
