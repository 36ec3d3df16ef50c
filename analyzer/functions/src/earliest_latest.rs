//! The aggregates `earliest` and `latest`, which choose the record to cite. `min(seq)` would go by the order of ingestion.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array};
use arrow::compute::{cast, not, nullif, prep_null_mask_filter};
use arrow::datatypes::{DataType, Field, FieldRef, Int64Type};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility};

use crate::scalar::{FunctionDoc, time_type};

pub(crate) const DOCS: [FunctionDoc; 2] = [
    FunctionDoc {
        syntax: "earliest(seq, time)",
        about: "An aggregate: the `seq` of the row with the first time, and of those the lowest. It is cheaper than `first_value`.",
    },
    FunctionDoc { syntax: "latest(seq, time)", about: "The same for the last time, and the highest." },
];

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct EarliestOrLatest {
    is_latest: bool,
    signature: Signature,
}

/// The best time and `seq` so far, for each group.
#[derive(Debug)]
struct Best {
    is_latest: bool,
    groups: Vec<Option<(i64, i64)>>,
}

pub(crate) fn both() -> [EarliestOrLatest; 2] {
    [false, true]
        .map(|is_latest| EarliestOrLatest { is_latest, signature: Signature::user_defined(Volatility::Immutable) })
}

impl AggregateUDFImpl for EarliestOrLatest {
    fn name(&self) -> &str {
        if self.is_latest { "latest" } else { "earliest" }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        if given.len() == 2 {
            Ok(vec![DataType::Int64, time_type()])
        } else {
            plan_err!("usage: {}(seq, time)", self.name())
        }
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Int64)
    }

    /// The state has the same columns as the arguments, so merging and updating share their code.
    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok(["seq", "time"]
            .map(|part| Field::new(format!("{}[{part}]", call.name), DataType::Int64, true).into())
            .into())
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Best { is_latest: self.is_latest, groups: vec![None] }))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(Best { is_latest: self.is_latest, groups: Vec::new() }))
    }
}

impl GroupsAccumulator for Best {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        count: usize,
    ) -> Result<()> {
        self.merge_groups(&self.convert_to_state(values, filter)?, groups.iter().copied(), count);
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        self.merge_groups(states, groups.iter().copied(), count);
        Ok(())
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let seqs = match filter {
            Some(filter) if filter.nulls().is_some() => nullif(&values[0], &not(&prep_null_mask_filter(filter))?)?,
            Some(filter) => nullif(&values[0], &not(filter)?)?,
            None => values[0].clone(),
        };
        Ok(vec![seqs, cast(&values[1], &DataType::Int64)?])
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        Ok(GroupsAccumulator::state(self, emit)?.swap_remove(0))
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        let (times, seqs): (Vec<_>, Vec<_>) = emit.take_needed(&mut self.groups).into_iter().map(Option::unzip).unzip();
        Ok(vec![Arc::new(Int64Array::from(seqs)), Arc::new(Int64Array::from(times))])
    }

    fn size(&self) -> usize {
        self.groups.capacity() * size_of::<Option<(i64, i64)>>()
    }
}

impl Accumulator for Best {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        Accumulator::merge_batch(self, &self.convert_to_state(values, None)?)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.merge_groups(states, std::iter::repeat(0), 1);
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(self.groups[0].map(|(_, seq)| seq).into())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let (time, seq) = self.groups[0].unzip();
        Ok(vec![seq.into(), time.into()])
    }

    fn size(&self) -> usize {
        size_of::<Self>() + GroupsAccumulator::size(self)
    }
}

impl Best {
    fn merge_groups(&mut self, states: &[ArrayRef], groups: impl Iterator<Item = usize>, count: usize) {
        self.groups.resize(count, None);
        let rows = states[1].as_primitive::<Int64Type>().iter().zip(states[0].as_primitive::<Int64Type>());
        for (row, group) in rows.zip(groups).filter_map(|((time, seq), group)| Some((time.zip(seq)?, group))) {
            let best = self.groups[group].get_or_insert(row);
            *best = if self.is_latest { row.max(*best) } else { row.min(*best) };
        }
    }
}
