//! Queries from PostgreSQL clients, which bind `$1`, ask for a result's columns in advance, and read `pg_catalog`.

mod catalog;
mod rewrite;
mod script;
mod sql_state;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::prelude::DataFrame;
use futures::future::BoxFuture;

use super::Engine;
use crate::batches::Rows;
use crate::error::Result;
use crate::limits;
use crate::statement::Parsed;
pub use catalog::DATABASE;
pub use rewrite::column_name;
use rewrite::{Rewriter, inner};
pub use script::{ClientStatement, split};

/// One statement, with the settings of its connection.
#[derive(Clone)]
pub struct ClientQuery {
    pub statement: Arc<ClientStatement>,
    /// The values for `current_setting` and similar functions, by lower-case name.
    pub settings: Arc<BTreeMap<String, String>>,
}

/// The value of a `$1`. It enters the parsed statement, so no text in it can be read as SQL.
#[derive(Clone, Debug, PartialEq)]
pub struct Argument {
    pub data_type: DataType,
    pub value: ArgumentValue,
}

/// A value, as text that can be cast to its type. Bytes are in hex.
#[derive(Clone, Debug, PartialEq)]
pub enum ArgumentValue {
    Null,
    One(String),
    Many(Vec<Option<String>>),
}

impl fmt::Display for ArgumentValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("NULL"),
            Self::One(text) => f.write_str(text),
            Self::Many(items) => {
                write!(f, "[{}]", Vec::from_iter(items.iter().map(|it| it.as_deref().unwrap_or("NULL"))).join(", "))
            }
        }
    }
}

impl Engine {
    /// Infers each parameter's type from its place in the query, where possible. Reads no data.
    pub async fn parameter_types(&self, query: &ClientQuery, known: &[Option<Argument>]) -> Vec<Option<DataType>> {
        let planned = self.client_frame(query, known, false).await;
        // Planning fails for some untyped parameters. The caller then tries text, and reports that error.
        let found = planned.ok().and_then(|frame| frame.logical_plan().get_parameter_types().ok()).unwrap_or_default();
        let type_of = |number: usize| {
            let implied = query.statement.implied_types.iter().find(|(of, _)| *of == number).map(|(_, it)| it.clone());
            let found = found.get(&format!("${number}")).cloned().flatten();
            found.filter(|found| implied.is_none() || found.is_nested()).or(implied)
        };
        (1..=known.len()).map(type_of).collect()
    }

    /// The columns that a query would give, to be named by [`column_name`]. Reads no data.
    pub async fn result_schema(&self, query: &ClientQuery, arguments: &[Argument]) -> Result<SchemaRef> {
        Ok(self.client_frame(query, &all_known(arguments), false).await?.schema().inner().clone())
    }

    /// Runs the statement with these values for `$1`, `$2` and so on.
    pub async fn client_query(&self, query: &ClientQuery, arguments: &[Argument]) -> Result<Rows> {
        self.execute(self.client_frame(query, &all_known(arguments), true).await?).await
    }

    fn client_frame<'a>(
        &'a self,
        query: &'a ClientQuery,
        arguments: &'a [Option<Argument>],
        with_data: bool,
    ) -> BoxFuture<'a, Result<DataFrame>> {
        Box::pin(async move {
            let rewriter = Rewriter { arguments, settings: &query.settings };
            if let Some((session, mut statement)) = self.catalog_query(query).await? {
                inner(&mut statement).map(|inner| rewriter.apply(inner)).transpose()?;
                return self.plan(&session, statement).await;
            }
            let mut parsed = Parsed::unbound(&query.statement.text)?;
            limits::check_statement(&parsed.statement, &parsed.materialized)?;
            inner(&mut parsed.statement).map(|inner| rewriter.apply(inner)).transpose()?;
            let session = if with_data { self.session() } else { self.session_without_rows().await? };
            if with_data {
                self.run_stages("", &session, parsed.take_stages()).await?;
            }
            self.plan(&session, parsed.statement).await
        })
    }
}

fn all_known(arguments: &[Argument]) -> Vec<Option<Argument>> {
    arguments.iter().cloned().map(Some).collect()
}
