//! The window function `baseline`, which compares a row with earlier ones. It is exact, so a rerun gives the same findings.

mod history;
mod peers;

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{PartitionEvaluator, Signature, Volatility, WindowUDFImpl};

use crate::scalar::{FunctionDoc, TEXT};
pub use history::{PeerHistory, Placed, Remember};
use peers::{Arguments, Comparison, Peers};

pub(crate) const DOC: FunctionDoc = FunctionDoc {
    syntax: "baseline(value, vote, person, factor, floor [, steady_factor, z]) OVER (PARTITION BY … ORDER BY …)",
    about: "Describes the last 500 earlier rows that voted, as `{runs, people, median, p99, z, shifted, outlier, earlier, first, \
            streak, streak_excess}`. `z` is the robust score of this row's logarithm. \
            `vote` false keeps a row out, true puts it in, and NULL puts it in unless it is an \
            `outlier`: over `floor`, and over `factor` times the p99 of five or more, or `steady_factor` times with a score over `z`. \
            An outlier is `shifted` if ten of the last twenty rows, from three people, are outliers. It still does not vote. \
            A NULL `person` counts as a new one. `earlier` counts all the rows before this one, and `first` is the first row's value. \
            A row over both `floor` and the median starts a streak at that level. Its score gains 1 for a row over the level and \
            loses 5 for any other, and it ends at 0, or at 15 under its best. For a row over the level, `streak` is that score, and \
            `streak_excess` is the sum of the streak's differences from the level.",
};

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Baseline(Signature);

#[derive(Debug)]
struct Evaluator;

impl Default for Baseline {
    fn default() -> Self {
        Self(Signature::user_defined(Volatility::Immutable))
    }
}

fn argument_types(count: usize) -> Result<Vec<DataType>> {
    let mut types = vec![DataType::Float64, DataType::Boolean, TEXT];
    types.resize(count, DataType::Float64);
    if matches!(count, 5 | 7) { Ok(types) } else { plan_err!("usage: {}", DOC.syntax) }
}

impl WindowUDFImpl for Baseline {
    fn name(&self) -> &str {
        "baseline"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        argument_types(given.len())
    }

    fn field(&self, arguments: WindowUDFFieldArgs) -> Result<FieldRef> {
        Ok(Arc::new(Field::new(arguments.name(), Comparison::array(&[]).data_type().clone(), true)))
    }

    fn partition_evaluator(&self, _: PartitionEvaluatorArgs) -> Result<Box<dyn PartitionEvaluator>> {
        Ok(Box::new(Evaluator))
    }
}

impl PartitionEvaluator for Evaluator {
    fn evaluate_all(&mut self, columns: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let (arguments, mut peers) = (Arguments::new(columns), Peers::default());
        let compare = |row| {
            let (comparison, peer) = peers.compare(&arguments, row);
            peers.add(peer);
            comparison
        };
        Ok(Comparison::array(&(0..rows).map(compare).collect::<Vec<_>>()))
    }
}
