//! What some functions consult besides their arguments, and how that travels with a plan to a cluster.

use std::sync::Arc;

use datafusion::common::{DataFusionError, Result, internal_datafusion_err};
use datafusion::logical_expr::ScalarUDF;
use tollbook_lists::Lists;
use tollbook_policy::History;

use crate::scalar::{Consulted, Function};
use crate::{listed_urls, policy_decision};

/// All that functions consult. The default has no policy, and the shipped lists.
#[derive(Clone)]
pub struct Context {
    pub history: Arc<History>,
    pub lists: Arc<Lists>,
}

impl Default for Context {
    fn default() -> Self {
        Self { history: Arc::default(), lists: Lists::shipped() }
    }
}

impl Context {
    pub(crate) fn functions(self) -> impl Iterator<Item = Function> {
        [policy_decision::function(self.history)].into_iter().chain(listed_urls::functions(self.lists))
    }
}

/// Whether the results of `function` depend on a [`Context`].
pub fn has_context(function: &ScalarUDF) -> bool {
    consulted_by(function).is_some()
}

/// Appends what `function` consults, if anything.
pub fn encode_context(function: &ScalarUDF, bytes: &mut Vec<u8>) -> Result<()> {
    let written = match consulted_by(function) {
        None => Ok(()),
        Some(Consulted::Policies(history)) => serde_json::to_writer(bytes, &history.versions().collect::<Vec<_>>()),
        Some(Consulted::Lists(lists)) => serde_json::to_writer(bytes, &**lists),
    };
    written.map_err(external)
}

/// The function `name`, consulting what [`encode_context`] wrote for it.
pub fn decode_function(name: &str, bytes: &[u8]) -> Result<ScalarUDF> {
    let mut context = Context::default();
    let named = |context: Context| {
        let function = context.functions().find(|function| function.doc.name() == name);
        function.ok_or_else(|| internal_datafusion_err!("{name} consults nothing"))
    };
    if let Some(Consulted::Lists(_)) = named(context.clone())?.consults {
        context.lists = Arc::new(serde_json::from_slice(bytes).map_err(external)?);
    } else {
        let versions: Vec<_> = serde_json::from_slice(bytes).map_err(external)?;
        context.history = Arc::new(versions.into_iter().collect());
    }
    named(context).map(Into::into)
}

fn consulted_by(function: &ScalarUDF) -> Option<&Consulted> {
    function.inner().downcast_ref::<Function>()?.consults.as_ref()
}

fn external(cause: serde_json::Error) -> DataFusionError {
    DataFusionError::External(cause.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_is_rebuilt_with_what_it_consulted() {
        let mut lists = Lists::clone(&Lists::shipped());
        lists.drop_sites.prepend("url\nown.example/{inbox:*}").unwrap();
        let encoded = |function: &ScalarUDF| {
            let mut bytes = Vec::new();
            encode_context(function, &mut bytes).map(|()| bytes).unwrap()
        };
        for function in (Context { lists: lists.into(), ..Context::default() }).functions().map(ScalarUDF::from) {
            let bytes = encoded(&function);
            assert_eq!(encoded(&decode_function(function.name(), &bytes).unwrap()), bytes, "{}", function.name());
        }
    }
}
