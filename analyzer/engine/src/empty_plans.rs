//! Skips the optimizer for a query that an empty table decides. Most of a rule's queries are such, on most ledgers.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchema, JoinType, ScalarValue, project_schema};
use datafusion::datasource::TableType;
use datafusion::logical_expr::{EmptyRelation, Expr, LogicalPlan};
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::{EmptyRecordBatchStream, ExecutionPlan};
use datafusion::prelude::DataFrame;

use crate::batches::Rows;
use crate::error::Result;

/// A table that plans show to be empty, so that the optimizer drops every join that it decides.
#[derive(Debug)]
pub(crate) struct EmptyTable(LogicalPlan);

impl EmptyTable {
    pub(crate) fn new(schema: SchemaRef) -> Result<Self> {
        let schema = DFSchema::try_from(schema)?.into();
        Ok(Self(LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: false, schema })))
    }
}

#[async_trait::async_trait]
impl TableProvider for EmptyTable {
    fn schema(&self) -> SchemaRef {
        self.0.schema().inner().clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn get_logical_plan(&self) -> Option<Cow<'_, LogicalPlan>> {
        Some(Cow::Borrowed(&self.0))
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(EmptyExec::new(project_schema(&self.schema(), projection)?)))
    }
}

/// Whether the plan's shape alone shows that it gives no row.
pub(crate) fn has_no_rows(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::EmptyRelation(relation) => !relation.produce_one_row,
        LogicalPlan::Filter(filter) => {
            filter.predicate.as_literal() == Some(&ScalarValue::Boolean(Some(false))) || has_no_rows(&filter.input)
        }
        // A total over no rows is one row.
        LogicalPlan::Aggregate(aggregate) => {
            let keys = &aggregate.group_expr;
            let has_total = keys.is_empty() || keys.iter().any(|key| matches!(key, Expr::GroupingSet(_)));
            !has_total && has_no_rows(&aggregate.input)
        }
        LogicalPlan::Join(join) => match join.join_type {
            JoinType::Inner | JoinType::LeftSemi | JoinType::RightSemi => {
                has_no_rows(&join.left) || has_no_rows(&join.right)
            }
            JoinType::Left | JoinType::LeftAnti | JoinType::LeftMark => has_no_rows(&join.left),
            JoinType::Right | JoinType::RightAnti | JoinType::RightMark => has_no_rows(&join.right),
            JoinType::Full => has_no_rows(&join.left) && has_no_rows(&join.right),
        },
        LogicalPlan::Projection(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Window(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::Distinct(_)
        | LogicalPlan::Unnest(_)
        | LogicalPlan::Union(_) => plan.inputs().into_iter().all(has_no_rows),
        _ => false,
    }
}

/// No rows, with the query's columns. Their types are known only once its operands have been coerced.
pub(crate) fn no_rows_of(query: DataFrame) -> Result<Rows> {
    let (state, plan) = query.into_parts();
    let plan = state.analyzer().execute_and_check(plan, state.config_options(), |_, _| ())?;
    Ok(Box::pin(EmptyRecordBatchStream::new(plan.schema().inner().clone())))
}

#[cfg(test)]
mod tests {
    use datafusion::prelude::SessionContext;

    use super::*;

    #[tokio::test]
    async fn exactly_the_queries_that_an_empty_table_leaves_without_rows_are_skipped() {
        let joins = ["INNER", "LEFT", "RIGHT", "FULL", "LEFT SEMI", "RIGHT SEMI", "LEFT ANTI", "RIGHT ANTI"];
        let joined = |kind| {
            [("nothing", "one"), ("one", "nothing")]
                .map(|(left, right)| format!("SELECT 1 FROM {left} {kind} JOIN {right} ON {left}.n = {right}.n"))
        };
        let others = [
            "SELECT count(*) FROM nothing",
            "SELECT count(*) FROM nothing GROUP BY n",
            "SELECT count(*) FROM nothing GROUP BY ROLLUP (n)",
            "SELECT n FROM nothing UNION SELECT n FROM one",
            "SELECT n FROM nothing UNION SELECT 0.5 FROM nothing",
            "SELECT n FROM one WHERE n NOT IN (SELECT n FROM nothing)",
            "SELECT DISTINCT unnest([n]), sum(n) OVER () FROM nothing ORDER BY 1 LIMIT 1",
        ];
        for query in joins.into_iter().flat_map(joined).chain(others.map(String::from)) {
            let sql = format!("WITH one AS (SELECT 1 AS n), nothing AS (SELECT 1 AS n WHERE false) {query}");
            let frame = SessionContext::new().sql(&sql).await.unwrap();
            let rows = frame.clone().execute_stream().await.unwrap();
            assert_eq!(has_no_rows(frame.logical_plan()), frame.clone().count().await.unwrap() == 0, "{query}");
            let types = |rows: Rows| Vec::from_iter(rows.schema().fields().iter().map(|it| it.data_type().clone()));
            assert_eq!(types(no_rows_of(frame).unwrap()), types(rows), "{query}");
        }
    }
}
