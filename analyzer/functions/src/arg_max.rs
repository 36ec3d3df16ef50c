//! DuckDB's aggregates `arg_max` and `arg_min`.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, make_comparator};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility};

use crate::scalar::FunctionDoc;

pub(crate) const DOCS: [FunctionDoc; 2] = [
    FunctionDoc {
        syntax: "arg_max(value, key)",
        about: "An aggregate: the `value` of the row with the highest `key`. Rows in which either is NULL are ignored. Also `max_by`.",
    },
    FunctionDoc { syntax: "arg_min(value, key)", about: "The same for the lowest. Also `min_by`." },
];

#[derive(Debug, PartialEq, Eq, Hash)]
struct ArgMax {
    is_min: bool,
    aliases: [String; 1],
    signature: Signature,
}

/// The best row so far. Both parts are NULL until there is one.
#[derive(Debug)]
struct Best {
    order: SortOptions,
    value: ScalarValue,
    key: ScalarValue,
}

pub(crate) fn arg_max() -> Arc<AggregateUDF> {
    function(false, "max_by")
}

pub(crate) fn arg_min() -> Arc<AggregateUDF> {
    function(true, "min_by")
}

fn function(is_min: bool, alias: &str) -> Arc<AggregateUDF> {
    let signature = Signature::user_defined(Volatility::Immutable);
    Arc::new(ArgMax { is_min, aliases: [alias.into()], signature }.into())
}

impl AggregateUDFImpl for ArgMax {
    fn name(&self) -> &str {
        DOCS[usize::from(self.is_min)].name()
    }

    fn aliases(&self) -> &[String] {
        &self.aliases
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        if given.len() == 2 { Ok(given.to_vec()) } else { plan_err!("usage: {}(value, key)", self.name()) }
    }

    fn return_type(&self, given: &[DataType]) -> Result<DataType> {
        Ok(given[0].clone())
    }

    /// The state has the same columns as the arguments, so merging is updating.
    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let field = |(part, input): (&str, &FieldRef)| {
            Field::new(format!("{}[{part}]", call.name), input.data_type().clone(), true).into()
        };
        Ok(["value", "key"].into_iter().zip(call.input_fields).map(field).collect())
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let null = |at: usize| ScalarValue::try_from(call.expr_fields[at].data_type());
        let order = SortOptions { descending: self.is_min, nulls_first: true };
        Ok(Box::new(Best { order, value: null(0)?, key: null(1)? }))
    }
}

impl Accumulator for Best {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let (values, keys) = (&columns[0], &columns[1]);
        let nulls = [values.logical_nulls(), keys.logical_nulls()];
        let rows = (0..keys.len()).filter(|row| nulls.iter().flatten().all(|nulls| nulls.is_valid(*row)));
        let compare = make_comparator(keys, keys, self.order)?;
        // Of equal rows `max_by` gives the last, and the first is wanted.
        if let Some(row) = rows.rev().max_by(|a, b| compare(*a, *b))
            && make_comparator(keys, &self.key.to_array()?, self.order)?(row, 0) == Ordering::Greater
        {
            self.value = ScalarValue::try_from_array(values, row)?.compacted();
            self.key = ScalarValue::try_from_array(keys, row)?.compacted();
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(self.value.clone())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.value.clone(), self.key.clone()])
    }

    fn size(&self) -> usize {
        size_of::<SortOptions>() + self.value.size() + self.key.size()
    }
}
