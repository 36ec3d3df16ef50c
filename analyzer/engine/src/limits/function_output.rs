//! Estimates the output of functions such as `repeat` before each call, and refuses a call that would produce too much.

use std::cell::Cell;
use std::sync::Arc;

use arrow::array::{Array, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef, Float64Type, IntervalMonthDayNanoType};
use datafusion::common::{Result, resources_err};
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};

use super::MAX_OPERATOR_BYTES;
use super::batch_guard::bytes_at;

const DAY_NANOS: f64 = 86_400e9;

thread_local! {
    /// The estimated output of such calls on this thread's current batch.
    static OUTPUT_BYTES: Cell<f64> = const { Cell::new(0.0) };
}

/// An upper bound on a function's output for one row, in bytes.
type Estimate = fn(&Row) -> f64;

const ESTIMATES: &[(&[&str], Estimate)] = &[
    (&["repeat", "array_repeat"], |row| row.bytes(0).max(1.0) * row.number(1)),
    (&["lpad", "rpad"], |row| 4.0 * row.number(1)),
    (&["array_resize"], |row| row.number(1) * (8.0 + row.bytes(2))),
    (&["range", "generate_series"], |row| match row.arguments.len() {
        1 => 8.0 * row.number(0),
        2 => 8.0 * (row.number(1) - row.number(0)).abs(),
        _ => 8.0 * ((row.number(1) - row.number(0)) / row.number(2)).abs(),
    }),
    (&["replace", "regexp_replace", "array_replace_n", "array_replace_all"], |row| {
        (1.0 + row.bytes(0)) * (1.0 + row.bytes(2))
    }),
    (&["array_to_string"], |row| row.bytes(0) * (1.0 + row.bytes(1) + row.bytes(2))),
    (&["regexp_match"], |row| row.bytes(0) * (1.0 + row.bytes(1) / 2.0)),
    // These grow their input by a fixed factor, but calls can be nested.
    (&["encode", "shell_quote", "translate", "string_to_array"], |row| 5.0 * row.bytes(0)),
    (&["to_char", "strftime"], |row| 16.0 * row.bytes(1)),
    // This bounds time instead of memory: a query cannot be cancelled during the call.
    (&["levenshtein"], |row| row.bytes(0) * row.bytes(1)),
];

#[derive(Debug, PartialEq, Eq, Hash)]
struct SizeChecked {
    function: Arc<ScalarUDF>,
    /// An index into `ESTIMATES`.
    estimate: usize,
}

/// An argument's values, and the same as numbers if they are numbers or times. A constant has one row.
type Argument = (Arc<dyn Array>, Option<Arc<dyn Array>>);

struct Row<'a> {
    arguments: &'a [Argument],
    at: usize,
}

pub(super) fn restrict(state: &mut SessionState) -> Result<()> {
    for (estimate, (names, _)) in ESTIMATES.iter().enumerate() {
        for name in *names {
            state.register_udf(Arc::new(SizeChecked { function: state.udf(name)?, estimate }.into()))?;
        }
    }
    Ok(())
}

/// Resets this thread's count, once a batch has been passed on.
pub(crate) fn reset_output_estimate() {
    OUTPUT_BYTES.set(0.0);
}

impl Row<'_> {
    fn bytes(&self, argument: usize) -> f64 {
        self.arguments.get(argument).map_or(0.0, |(values, _)| bytes_at(values, self.at.min(values.len() - 1)) as f64)
    }

    /// NaN for NULL, which makes the estimate zero.
    fn number(&self, argument: usize) -> f64 {
        let Some((_, Some(numbers))) = self.arguments.get(argument) else { return 0.0 };
        let at = self.at.min(numbers.len() - 1);
        if numbers.is_valid(at) { numbers.as_primitive::<Float64Type>().value(at) } else { f64::NAN }
    }
}

/// Times and intervals in nanoseconds.
fn as_numbers(values: &dyn Array) -> Option<Arc<dyn Array>> {
    if let Some(intervals) = values.as_primitive_opt::<IntervalMonthDayNanoType>() {
        let nanos = intervals.unary::<_, Float64Type>(|it| {
            (28.0 * it.months as f64 + it.days as f64) * DAY_NANOS + it.nanoseconds as f64
        });
        return Some(Arc::new(nanos));
    }
    let scale = match values.data_type() {
        DataType::Date32 => DAY_NANOS,
        DataType::Timestamp(unit, _) => 1e9 / 1000f64.powi(*unit as i32),
        other if other.is_numeric() => 1.0,
        _ => return None,
    };
    let numbers = cast(&cast(values, &DataType::Int64).ok()?, &DataType::Float64).ok()?;
    Some(Arc::new(numbers.as_primitive::<Float64Type>().unary::<_, Float64Type>(|number| number * scale)))
}

impl ScalarUDFImpl for SizeChecked {
    fn name(&self) -> &str {
        self.function.name()
    }

    fn aliases(&self) -> &[String] {
        self.function.aliases()
    }

    fn signature(&self) -> &Signature {
        self.function.signature()
    }

    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        self.function.coerce_types(given)
    }

    fn return_type(&self, given: &[DataType]) -> Result<DataType> {
        self.function.return_type(given)
    }

    fn return_field_from_args(&self, given: ReturnFieldArgs) -> Result<FieldRef> {
        self.function.return_field_from_args(given)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let argument = |value: &ColumnarValue| {
            let values = match value {
                ColumnarValue::Array(values) => values.clone(),
                ColumnarValue::Scalar(value) => value.to_array()?,
            };
            Ok((values.clone(), as_numbers(&values)))
        };
        let arguments = call.args.iter().map(argument).collect::<Result<Vec<_>>>()?;
        let estimate = |at| ESTIMATES[self.estimate].1(&Row { arguments: &arguments, at }).max(0.0);
        let made = OUTPUT_BYTES.take() + (0..call.number_rows).map(estimate).sum::<f64>();
        if made > MAX_OPERATOR_BYTES as f64 {
            return resources_err!("the result of {} could be too large", self.name());
        }
        OUTPUT_BYTES.set(made);
        self.function.invoke_with_args(call)
    }
}
