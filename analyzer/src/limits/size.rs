//! Refusing a short query that would take the planner, which cannot be interrupted, an age or all the memory.

use std::collections::HashMap;
use std::ops::ControlFlow;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue, resources_err};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, Visit, Visitor};

/// Counted as if each mention of a view or of a part of `WITH` were written out.
const MAX_STEPS: usize = 4000;
/// Counted as if each column were replaced by what computes it, with a text counted by its length.
const MAX_EXPRESSION: usize = 200_000;
/// Each doubles the number of groupings.
const MAX_CUBED: usize = 8;
/// Each operator of a chain is a level, and planning takes time by the square of the depth or worse.
const MAX_DEPTH: usize = 256;
const MAX_CENTROIDS: i64 = 100_000;

/// What has to be refused before there is a plan.
#[derive(Default)]
struct Written {
    /// How many tables each part of `WITH` reads, written out.
    parts: HashMap<String, usize>,
    cubed: usize,
    depth: usize,
}

pub(super) fn check_statement(statement: &Statement) -> Result<()> {
    match statement {
        Statement::Explain(explain) => check_statement(&explain.statement),
        Statement::Statement(statement) => match statement.visit(&mut Written::default()) {
            ControlFlow::Break(cause) => resources_err!("{cause}"),
            ControlFlow::Continue(()) => Ok(()),
        },
        _ => Ok(()),
    }
}

impl Visitor for Written {
    type Break = String;

    fn post_visit_query(&mut self, query: &ast::Query) -> ControlFlow<String> {
        for part in query.with.iter().flat_map(|with| &with.cte_tables) {
            let mut tables = 0usize;
            let _never_breaks = ast::visit_relations(&part.query, |name| {
                tables += self.parts.get(&name.to_string().trim_matches('"').to_lowercase()).unwrap_or(&1);
                ControlFlow::<()>::Continue(())
            });
            if tables > MAX_STEPS {
                return ControlFlow::Break(too_many_steps());
            }
            self.parts.insert(part.alias.name.value.to_lowercase(), tables.max(1));
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expression: &ast::Expr) -> ControlFlow<String> {
        if let ast::Expr::Cube(columns) = expression {
            self.cubed += columns.len();
        }
        if self.cubed > MAX_CUBED {
            return ControlFlow::Break(format!("CUBE may have {MAX_CUBED} columns"));
        }
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return ControlFlow::Break(format!(
                "an expression may chain {MAX_DEPTH} operators; for a long list use IN"
            ));
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, _: &ast::Expr) -> ControlFlow<String> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }
}

pub(super) fn check_plan(plan: &LogicalPlan) -> Result<()> {
    let mut steps = Vec::new();
    plan.apply_with_subqueries(|step| {
        let named = |expression: &Expr| (expression.qualified_name().1, expression.clone());
        steps.push(step.expressions().iter().map(named).collect::<Vec<_>>());
        if steps.len() > MAX_STEPS { resources_err!("{}", too_many_steps()) } else { Ok(TreeNodeRecursion::Continue) }
    })?;
    let mut sizes = HashMap::<String, usize>::new();
    for (name, expression) in steps.into_iter().rev().flatten() {
        let mut size = 0;
        expression.apply(|part| {
            size += match part {
                Expr::Column(column) => sizes.get(&column.name).copied().unwrap_or(1),
                Expr::Literal(value, _) => 1 + value.try_as_str().flatten().map_or(0, str::len),
                Expr::Alias(_) => 0,
                other => check_call(other).map(|()| 1)?,
            };
            Ok(TreeNodeRecursion::Continue)
        })?;
        if size > MAX_EXPRESSION {
            return resources_err!("an expression is too large, once the columns that it uses are written out");
        }
        sizes.entry(name).and_modify(|known| *known = size.max(*known)).or_insert(size);
    }
    Ok(())
}

/// These take memory that nothing counts, by a number that the query chooses.
fn check_call(call: &Expr) -> Result<()> {
    let is_fixed = |written: &str| written.contains("FixedSize");
    match call {
        Expr::WindowFunction(call) if ["array_agg", "string_agg"].contains(&call.fun.name()) => {
            resources_err!("{} cannot be used with OVER here; use GROUP BY", call.fun.name())
        }
        Expr::WindowFunction(call) => check_centroids(call.fun.name(), &call.params.args),
        Expr::AggregateFunction(call) => check_centroids(call.func.name(), &call.params.args),
        Expr::ScalarFunction(call) if call.name().starts_with("arrow_") => {
            let mut texts = call.args.iter().filter_map(|it| it.as_literal()?.try_as_str().flatten());
            if texts.any(is_fixed) { resources_err!("types of a fixed size cannot be used here") } else { Ok(()) }
        }
        Expr::Cast(cast) if is_fixed(&cast.field.data_type().to_string()) => {
            resources_err!("types of a fixed size cannot be used here")
        }
        Expr::TryCast(cast) if is_fixed(&cast.field.data_type().to_string()) => {
            resources_err!("types of a fixed size cannot be used here")
        }
        _ => Ok(()),
    }
}

fn check_centroids(name: &str, arguments: &[Expr]) -> Result<()> {
    let at = match name {
        "approx_percentile_cont" => 2,
        "approx_percentile_cont_with_weight" => 3,
        _ => return Ok(()),
    };
    match arguments.get(at).map(Expr::as_literal) {
        None | Some(Some(ScalarValue::Int64(Some(..=MAX_CENTROIDS)))) => Ok(()),
        _ => resources_err!("{name} may have {MAX_CENTROIDS} centroids, given as a number"),
    }
}

fn too_many_steps() -> String {
    format!(
        "the query has over {MAX_STEPS} steps, once its views and the parts of its WITH are written out; MATERIALIZED runs a part once"
    )
}
