//! The window function `baseline`, which compares a run with earlier ones. It is exact, so a rerun gives the same findings.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field, FieldRef, Float64Type};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{PartitionEvaluator, Signature, Volatility, WindowUDFImpl};
use serde::Serialize;

use crate::definitions::quantile;
use crate::scalar::{FunctionDoc, TEXT, struct_array, struct_of};

pub(crate) const DOC: FunctionDoc = FunctionDoc {
    syntax: "baseline(value, vote, person, factor, floor [, steady_factor, z]) OVER (PARTITION BY … ORDER BY …)",
    about: "Describes the last 500 earlier rows that voted, as `{runs, people, median, p99, z, shifted, outlier}`. `z` is the robust \
            score of this row's logarithm. `vote` false keeps a row out, true puts it in, and NULL puts it in unless it is an \
            `outlier`: over `floor`, and over `factor` times the p99 of five or more, or `steady_factor` times with a score over `z`. \
            When ten of twenty rows in a row, from three people, are outliers, they are `shifted`. They still do not vote. \
            A NULL `person` counts as a new one.",
};

const MAX_VOTERS: usize = 500;
const MIN_RUNS_TO_HOLD_OUT: usize = 5;
const SHIFT_SPAN: usize = 20;
const SHIFT_RUNS: usize = 10;
const SHIFT_PEOPLE: usize = 3;
/// Peers that all send the same would otherwise make any difference infinitely surprising.
const MIN_LOG_SPREAD: f64 = 0.1;
/// The interquartile range of a normal distribution, in standard deviations.
const IQR_IN_SIGMAS: f64 = 1.349;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Baseline(Signature);

#[derive(Debug)]
struct Evaluator;

#[derive(Default, Serialize)]
struct Comparison {
    runs: usize,
    people: usize,
    median: Option<f64>,
    p99: Option<f64>,
    z: Option<f64>,
    shifted: bool,
    outlier: bool,
}

#[derive(Default)]
struct Voters<'a> {
    in_order: VecDeque<(f64, Option<&'a str>)>,
    sorted: Vec<f64>,
    by_person: HashMap<Option<&'a str>, usize>,
}

fn comparison_type() -> DataType {
    let (count, number) = (DataType::Int64, DataType::Float64);
    let types = [count.clone(), count, number.clone(), number.clone(), number, DataType::Boolean, DataType::Boolean];
    struct_of(
        &["runs", "people", "median", "p99", "z", "shifted", "outlier"].into_iter().zip(types).collect::<Vec<_>>(),
    )
}

impl Default for Baseline {
    fn default() -> Self {
        Self(Signature::user_defined(Volatility::Immutable))
    }
}

impl WindowUDFImpl for Baseline {
    fn name(&self) -> &str {
        "baseline"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        let mut arguments = vec![DataType::Float64, DataType::Boolean, TEXT];
        arguments.resize(given.len(), DataType::Float64);
        if matches!(given.len(), 5 | 7) { Ok(arguments) } else { plan_err!("usage: {}", DOC.syntax) }
    }

    fn field(&self, arguments: WindowUDFFieldArgs) -> Result<FieldRef> {
        Ok(Arc::new(Field::new(arguments.name(), comparison_type(), true)))
    }

    fn partition_evaluator(&self, _: PartitionEvaluatorArgs) -> Result<Box<dyn PartitionEvaluator>> {
        Ok(Box::new(Evaluator))
    }
}

impl PartitionEvaluator for Evaluator {
    fn evaluate_all(&mut self, columns: &[ArrayRef], _: usize) -> Result<ArrayRef> {
        let (mut voters, mut comparisons) = (Voters::default(), Vec::<Comparison>::new());
        let mut held_out: VecDeque<(usize, Option<&str>)> = VecDeque::new();
        for (row, (vote, person)) in columns[1].as_boolean().iter().zip(columns[2].as_string_view()).enumerate() {
            let [value, factor, floor, steady_factor, z] = [0, 3, 4, 5, 6].map(|at| {
                let column = columns.get(at)?.as_primitive::<Float64Type>();
                column.is_valid(row).then(|| column.value(row))
            });
            let mut this = voters.compare(value);
            let is_over = |factor: Option<f64>| factor.zip(this.p99).is_some_and(|(it, p99)| value > Some(it * p99));
            this.outlier = vote.is_none()
                && this.runs >= MIN_RUNS_TO_HOLD_OUT
                && value > floor.or(Some(0.0))
                && (is_over(factor) || (is_over(steady_factor) && this.z > z));
            let is_outlier = comparisons.push_mut(this).outlier;
            if is_outlier {
                held_out.retain(|(earlier, _)| earlier + SHIFT_SPAN > row);
                held_out.push_back((row, person));
                let people: HashSet<_> = held_out.iter().map(|(row, person)| person.ok_or(row)).collect();
                if held_out.len() >= SHIFT_RUNS && people.len() >= SHIFT_PEOPLE {
                    held_out.iter().for_each(|(row, _)| comparisons[*row].shifted = true);
                }
            } else if let Some(value) = value.filter(|_| vote != Some(false)) {
                voters.add(value, person);
            }
        }
        struct_array(&comparison_type(), &comparisons)
    }
}

impl<'a> Voters<'a> {
    fn add(&mut self, value: f64, person: Option<&'a str>) {
        if self.in_order.len() == MAX_VOTERS
            && let Some((oldest, voter)) = self.in_order.pop_front()
        {
            self.sorted.remove(self.sorted.partition_point(|known| known.total_cmp(&oldest).is_lt()));
            self.by_person.entry(voter).and_modify(|count| *count -= 1);
            if self.by_person.get(&voter) == Some(&0) {
                self.by_person.remove(&voter);
            }
        }
        self.in_order.push_back((value, person));
        self.sorted.insert(self.sorted.partition_point(|known| known.total_cmp(&value).is_lt()), value);
        *self.by_person.entry(person).or_default() += 1;
    }

    fn compare(&self, value: Option<f64>) -> Comparison {
        if self.sorted.is_empty() {
            return Comparison::default();
        }
        let quantile = |share| quantile(&self.sorted, share);
        let log = |value: f64| value.max(0.0).ln_1p();
        let spread = ((log(quantile(0.75)) - log(quantile(0.25))) / IQR_IN_SIGMAS).max(MIN_LOG_SPREAD);
        let unknown = self.by_person.get(&None).copied().unwrap_or(0);
        Comparison {
            runs: self.sorted.len(),
            people: self.by_person.len() + unknown.saturating_sub(1),
            median: Some(quantile(0.5)),
            p99: Some(quantile(0.99)),
            z: value.map(|value| (log(value) - log(quantile(0.5))) / spread),
            shifted: false,
            outlier: false,
        }
    }
}
