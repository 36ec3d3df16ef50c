//! The window function `sliding_totals`. DataFusion's `RANGE` frames take about a microsecond for each row and aggregate.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, Int64Array, StructArray};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Float64Type};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{PartitionEvaluator, Signature, Volatility, WindowUDFImpl};

use crate::scalar::FunctionDoc;

pub(crate) const DOC: FunctionDoc = FunctionDoc {
    syntax: "sliding_totals(value, position, span) OVER (PARTITION BY … ORDER BY position)",
    about: "The `{count, sum, min}` of `value` over `RANGE span PRECEDING`, for a small part of what those aggregates cost. \
            `span` must be the same throughout a partition, and `position` must not be NULL.",
};

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct SlidingTotals(Signature);

#[derive(Debug)]
struct Evaluator;

impl Default for SlidingTotals {
    fn default() -> Self {
        Self(Signature::user_defined(Volatility::Immutable))
    }
}

fn fields() -> Fields {
    let types = [("count", DataType::Int64), ("sum", DataType::Float64), ("min", DataType::Float64)];
    types.into_iter().map(|(name, data_type)| Field::new(name, data_type, true)).collect()
}

impl WindowUDFImpl for SlidingTotals {
    fn name(&self) -> &str {
        DOC.name()
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        if given.len() == 3 { Ok(vec![DataType::Float64; 3]) } else { plan_err!("usage: {}", DOC.syntax) }
    }

    fn field(&self, arguments: WindowUDFFieldArgs) -> Result<FieldRef> {
        Ok(Arc::new(Field::new(arguments.name(), DataType::Struct(fields()), true)))
    }

    fn partition_evaluator(&self, _: PartitionEvaluatorArgs) -> Result<Box<dyn PartitionEvaluator>> {
        Ok(Box::new(Evaluator))
    }
}

impl PartitionEvaluator for Evaluator {
    fn evaluate_all(&mut self, columns: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let [values, positions, spans] = [0, 1, 2].map(|at| columns[at].as_primitive::<Float64Type>());
        let (mut counts, mut sums, mut minima) = (Vec::new(), Vec::new(), Vec::new());
        // The rows in the frame that have a value, and those of them that are less than all later ones.
        let (mut frame, mut rising) = (VecDeque::<usize>::new(), VecDeque::<usize>::new());
        let (mut next, mut sum) = (0, 0.0);
        for row in 0..rows {
            while next < rows && positions.value(next) <= positions.value(row) {
                if values.is_valid(next) {
                    while rising.pop_back_if(|last| values.value(*last) >= values.value(next)).is_some() {}
                    rising.push_back(next);
                    frame.push_back(next);
                    sum += values.value(next);
                }
                next += 1;
            }
            let start = positions.value(row) - spans.value(row);
            while let Some(left) = frame.pop_front_if(|first| positions.value(*first) < start) {
                rising.pop_front_if(|first| *first == left);
                sum -= values.value(left);
            }
            counts.push(frame.len() as i64);
            sums.push((!frame.is_empty()).then_some(sum));
            minima.push(rising.front().map(|least| values.value(*least)));
        }
        let columns: Vec<ArrayRef> = vec![
            Arc::new(Int64Array::from(counts)),
            Arc::new(Float64Array::from(sums)),
            Arc::new(Float64Array::from(minima)),
        ];
        Ok(Arc::new(StructArray::try_new(fields(), columns, None)?))
    }
}
