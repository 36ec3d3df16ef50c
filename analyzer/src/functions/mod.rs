//! The functions that Tollbook adds to SQL. They measure and parse; what counts as a finding is for the rules to say.

mod assess;
mod baseline;
mod decision;
mod pick;
mod rhythm;
mod simple;
mod url_values;

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field};
use datafusion::common::{Result, plan_err};
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility};

pub use simple::{format_bytes, shell_quote};
use tollbook_policy::History;

pub(crate) const TEXT: DataType = DataType::Utf8View;

#[derive(Clone, Debug)]
pub struct FunctionDoc {
    /// `name(argument, …)`
    pub syntax: &'static str,
    pub about: &'static str,
}

type Body = Arc<dyn Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync>;

/// A scalar function whose arguments are cast to fixed types.
struct Function {
    doc: FunctionDoc,
    takes: Vec<DataType>,
    gives: DataType,
    body: Body,
    signature: Signature,
    /// The policies that it asks, which must travel with it to another machine.
    #[cfg_attr(not(feature = "ballista"), expect(dead_code))]
    history: Option<Arc<History>>,
}

pub(crate) fn register(state: &mut SessionState, history: Arc<History>) -> Result<()> {
    for function in scalars(history) {
        state.register_udf(Arc::new(function.into()))?;
    }
    for aggregate in pick::both() {
        state.register_udaf(Arc::new(aggregate.into()))?;
    }
    state.register_udwf(Arc::new(baseline::Baseline::default().into())).map(drop)
}

#[cfg(feature = "ballista")]
pub(crate) fn history_of(function: &datafusion::logical_expr::ScalarUDF) -> Option<&History> {
    function.inner().downcast_ref::<Function>()?.history.as_deref()
}

#[cfg(feature = "ballista")]
pub(crate) fn deciding_by(history: History) -> datafusion::logical_expr::ScalarUDF {
    decision::function(history.into()).into()
}

pub fn function_docs() -> Vec<FunctionDoc> {
    scalars(Arc::default()).into_iter().map(|function| function.doc).chain(pick::DOCS).chain([baseline::DOC]).collect()
}

fn scalars(history: Arc<History>) -> Vec<Function> {
    simple::all()
        .into_iter()
        .chain([url_values::function(), assess::function(), rhythm::function(), decision::function(history)])
        .collect()
}

fn struct_of(fields: &[(&str, DataType)]) -> DataType {
    DataType::Struct(fields.iter().map(|(name, data_type)| Field::new(*name, data_type.clone(), true)).collect())
}

/// Rows that serialise as a struct type's fields, as an array of that type.
fn struct_array(data_type: &DataType, rows: &[impl serde::Serialize]) -> Result<ArrayRef> {
    let DataType::Struct(fields) = data_type else { return plan_err!("{data_type} is not a struct") };
    let batch = crate::output::serialize(Arc::new(arrow::datatypes::Schema::new(fields.clone())), rows);
    Ok(Arc::new(arrow::array::StructArray::from(
        batch.map_err(|error| datafusion::error::DataFusionError::External(error.into()))?,
    )))
}

impl Function {
    fn new(
        doc: FunctionDoc,
        takes: &[DataType],
        gives: DataType,
        body: impl Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        Self {
            doc,
            takes: takes.to_vec(),
            gives,
            body: Arc::new(body),
            signature: Signature::user_defined(Volatility::Immutable),
            history: None,
        }
    }
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        self.doc.syntax.split('(').next().unwrap_or_default()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        if given.len() == self.takes.len() {
            Ok(self.takes.clone())
        } else {
            plan_err!("it is called as {}", self.doc.syntax)
        }
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.gives.clone())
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
