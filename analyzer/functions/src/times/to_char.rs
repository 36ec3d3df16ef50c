//! `to_char`, with PostgreSQL's templates. DataFusion's own knows only `%` patterns, and returns any other format as it is.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, TimeUnit};
use datafusion::common::Result;
use datafusion::functions::datetime::to_char::ToCharFunc;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDFImpl, Signature};

use super::template::{Template, Value};
use super::zoned;
use crate::scalar::{FunctionDoc, time_type};

pub(crate) const DOC: FunctionDoc = FunctionDoc {
    syntax: "to_char(time, format)",
    about: "A time, or the difference of two, as text. The format is PostgreSQL's, such as `YYYY-MM-DD HH24:MI`, or if it has a `%`, \
            DataFusion's.",
};

#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct ToChar(ToCharFunc);

impl ScalarUDFImpl for ToChar {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn aliases(&self) -> &[String] {
        self.0.aliases()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, given: &[DataType]) -> Result<DataType> {
        self.0.return_type(given)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let (values, formats) = (call.args[0].to_array(call.number_rows)?, call.args[1].to_array(call.number_rows)?);
        let formats = cast(&formats, &DataType::Utf8)?;
        let formats = formats.as_string::<i32>();
        let is_datafusions = |format: &&str| {
            format.contains('%') || ["pretty", "iso8601"].iter().any(|style| format.eq_ignore_ascii_case(style))
        };
        if formats.iter().flatten().all(|format| is_datafusions(&format)) {
            return self.0.invoke_with_args(call);
        }
        let theirs: StringArray = formats.iter().map(|format| format.filter(is_datafusions)).collect();
        let args = vec![ColumnarValue::Array(values.clone()), ColumnarValue::Array(Arc::new(theirs))];
        let theirs = self.0.invoke_with_args(ScalarFunctionArgs { args, ..call })?.into_array(values.len())?;
        let mut last = ("", Template::default());
        let texts =
            read(&values)?.into_iter().zip(formats).zip(theirs.as_string::<i32>()).map(|((value, format), theirs)| {
                let Some((value, format)) = value.zip(format.filter(|it| !it.is_empty() && !is_datafusions(it))) else {
                    return Ok(theirs.map(str::to_owned));
                };
                if last.0 != format {
                    last = (format, Template::parse(format));
                }
                last.1.fill(&value).map(Some)
            });
        Ok(ColumnarValue::Array(Arc::new(texts.collect::<Result<StringArray>>()?)))
    }
}

fn read(values: &ArrayRef) -> Result<Vec<Option<Value>>> {
    let lengths = |unit: DataType| -> Result<_> {
        let nanos = cast(&cast(values, &unit)?, &DataType::Int64)?;
        Ok(nanos.as_primitive::<Int64Type>().iter().map(|nanos| nanos.map(Value::Duration)).collect())
    };
    let (data_type, has_zone) = match values.data_type() {
        DataType::Duration(_) => return lengths(DataType::Duration(TimeUnit::Nanosecond)),
        DataType::Time32(_) | DataType::Time64(_) => return lengths(DataType::Time64(TimeUnit::Nanosecond)),
        DataType::Timestamp(_, zone) => (DataType::Timestamp(TimeUnit::Nanosecond, zone.clone()), zone.is_some()),
        _ => (time_type(), true),
    };
    Ok(zoned(&cast(values, &data_type)?)?.map(|time| Some(Value::Time { time: time?, has_zone })).collect())
}
