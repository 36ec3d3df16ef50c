//! A scalar function with fixed argument types, and helpers for functions that return structs.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StructArray, UInt32Array, new_empty_array};
use arrow::compute::{take, take_arrays};
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use arrow::json::ReaderBuilder;
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility};
use tollbook_lists::Lists;
use tollbook_policy::History;

pub(crate) const TEXT: DataType = DataType::Utf8View;
/// As an argument's type, a timestamp that keeps the zone which `AT TIME ZONE` gave it.
pub(crate) const TIME_IN_ITS_ZONE: DataType = DataType::Timestamp(TimeUnit::Nanosecond, None);

/// A function's entry in the SQL reference.
#[derive(Clone, Debug)]
pub struct FunctionDoc {
    /// `name(argument, …)`
    pub syntax: &'static str,
    pub about: &'static str,
}

impl FunctionDoc {
    pub(crate) fn name(&self) -> &'static str {
        self.syntax.split('(').next().unwrap_or_default()
    }
}

type Body = Arc<dyn Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync>;

/// What a function consults besides its arguments.
#[derive(Clone)]
pub(crate) enum Consulted {
    Policies(Arc<History>),
    Lists(Arc<Lists>),
}

/// A scalar function whose arguments are cast to fixed types.
pub(crate) struct Function {
    pub doc: FunctionDoc,
    pub arguments: Vec<DataType>,
    /// How many of the last arguments may be left out.
    pub optional: usize,
    pub returns: DataType,
    pub body: Body,
    pub signature: Signature,
    pub consults: Option<Consulted>,
}

/// The Arrow type of every time in a table: nanoseconds in UTC.
pub fn time_type() -> DataType {
    DataType::Timestamp(TimeUnit::Nanosecond, Some("UTC".into()))
}

pub(crate) fn struct_of(fields: &[(&str, DataType)]) -> DataType {
    DataType::Struct(fields.iter().map(|(name, data_type)| Field::new(*name, data_type.clone(), true)).collect())
}

/// Builds a struct array from rows whose fields are named after the struct's.
pub(crate) fn struct_array(data_type: &DataType, rows: &[impl serde::Serialize]) -> Result<ArrayRef> {
    let DataType::Struct(fields) = data_type else { return plan_err!("{data_type} is not a struct") };
    let schema = Arc::new(Schema::new(fields.clone()));
    let mut decoder = ReaderBuilder::new(schema).with_batch_size(rows.len().max(1)).build_decoder()?;
    decoder.serialize(rows)?;
    Ok(decoder.flush()?.map_or_else(|| new_empty_array(data_type), |batch| Arc::new(StructArray::from(batch))))
}

/// As [`struct_array`], where most rows are NULL.
pub(crate) fn sparse_struct_array(
    data_type: &DataType,
    rows: impl Iterator<Item = Option<impl serde::Serialize>>,
) -> Result<ArrayRef> {
    let mut present = Vec::new();
    let place = |row: Option<_>| {
        present.push(row?);
        Some(present.len() as u32 - 1)
    };
    let places: UInt32Array = rows.map(place).collect();
    Ok(take(&struct_array(data_type, &present)?, &places, None)?)
}

/// The rows of the first `N` columns, which are texts.
pub(crate) fn text_rows<const N: usize>(columns: &[ArrayRef]) -> impl Iterator<Item = [Option<&str>; N]> {
    let texts: [_; N] = std::array::from_fn(|at| columns[at].as_string_view());
    (0..columns[0].len())
        .map(move |row| std::array::from_fn(|at| texts[at].is_valid(row).then(|| texts[at].value(row))))
}

impl Function {
    pub(crate) fn new(
        doc: FunctionDoc,
        arguments: &[DataType],
        returns: DataType,
        body: impl Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        Self {
            doc,
            arguments: arguments.to_vec(),
            optional: 0,
            returns,
            body: Arc::new(body),
            signature: Signature::user_defined(Volatility::Immutable),
            consults: None,
        }
    }

    pub(crate) fn with_optional(self, optional: usize) -> Self {
        Self { optional, ..self }
    }

    /// For a function of `N` texts that often repeat, as hosts do. In each batch it is called once for each distinct row.
    pub(crate) fn once_for_each_value<const N: usize>(self) -> Self {
        let inner = self.body.clone();
        let body = move |columns: &[ArrayRef]| -> Result<ArrayRef> {
            let (mut known, mut first_rows) = (foldhash::HashMap::default(), Vec::new());
            let place = |(row, values)| {
                *known.entry(values).or_insert_with(|| {
                    first_rows.push(row);
                    first_rows.len() as u32 - 1
                })
            };
            let places = UInt32Array::from((0u32..).zip(text_rows::<N>(columns)).map(place).collect::<Vec<_>>());
            let distinct = take_arrays(columns, &UInt32Array::from(first_rows), None)?;
            Ok(take(&inner(&distinct)?, &places, None)?)
        };
        Self { body: Arc::new(body), ..self }
    }
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        self.doc.name()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        if (self.arguments.len() - self.optional..=self.arguments.len()).contains(&given.len()) {
            let coerced = |(wanted, given): (&DataType, &DataType)| match given {
                DataType::Timestamp(_, zone) if *wanted == TIME_IN_ITS_ZONE => {
                    DataType::Timestamp(TimeUnit::Nanosecond, zone.clone())
                }
                _ => wanted.clone(),
            };
            Ok(self.arguments.iter().zip(given).map(coerced).collect())
        } else {
            plan_err!("usage: {}", self.doc.syntax)
        }
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.returns.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let columns =
            call.args.into_iter().map(|value| value.into_array(call.number_rows)).collect::<Result<Vec<_>>>()?;
        (self.body)(&columns).map(ColumnarValue::Array)
    }
}

impl std::fmt::Debug for Function {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.doc.syntax)
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.body, &other.body)
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.doc.syntax.hash(state);
    }
}
