//! DuckDB's aggregate `count_if`.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::sum;
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Accumulator, AggregateUDF, Volatility, create_udaf};

use crate::scalar::FunctionDoc;

pub(crate) const DOC: FunctionDoc = FunctionDoc {
    syntax: "count_if(condition)",
    about: "An aggregate: in how many rows the condition is true. As in DuckDB, it is NULL if the condition is known in none.",
};

#[derive(Debug, Default)]
struct Counts {
    true_rows: i64,
    known_rows: i64,
}

pub(crate) fn function() -> AggregateUDF {
    create_udaf(
        DOC.name(),
        vec![DataType::Boolean],
        Arc::new(DataType::Int64),
        Volatility::Immutable,
        Arc::new(|_| Ok(Box::new(Counts::default()))),
        Arc::new(vec![DataType::Int64; 2]),
    )
}

impl Counts {
    fn add(&mut self, conditions: &ArrayRef, sign: i64) -> Result<()> {
        self.true_rows += sign * conditions.as_boolean().true_count() as i64;
        self.known_rows += sign * (conditions.len() - conditions.null_count()) as i64;
        Ok(())
    }
}

impl Accumulator for Counts {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        self.add(&columns[0], 1)
    }

    fn retract_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        self.add(&columns[0], -1)
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.true_rows += sum(states[0].as_primitive::<Int64Type>()).unwrap_or(0);
        self.known_rows += sum(states[1].as_primitive::<Int64Type>()).unwrap_or(0);
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok((self.known_rows > 0).then_some(self.true_rows).into())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.true_rows.into(), self.known_rows.into()])
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }
}
