//! Refusing a plan that would take the optimizer, which cannot be interrupted, too long or too much memory.

use std::collections::HashMap;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{ScalarValue, resources_err};
use datafusion::logical_expr::{Cast, Expr, LogicalPlan, TryCast};

use crate::error::Result;
use crate::statement::{Error, MAX_STEPS};

/// Counted with each column replaced by the expression that computes it. In untrusted SQL a string counts by its length.
const MAX_EXPRESSION: usize = 200_000;
const MAX_WINDOWS: usize = 100;
const MAX_CENTROIDS: i64 = 100_000;

pub(super) fn check_plan(plan: &LogicalPlan, is_untrusted: bool) -> Result<()> {
    let (mut steps, mut windows) = (Vec::new(), 0);
    // Views over many ledgers have many steps, so only untrusted SQL has this limit.
    let max_steps = if is_untrusted { MAX_STEPS } else { usize::MAX };
    plan.apply_with_subqueries(|step| {
        windows += usize::from(matches!(step, LogicalPlan::Window(_)));
        steps.push(step.expressions());
        Ok(if steps.len() > max_steps { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    })?;
    for (count, limit, what) in [
        (steps.len(), max_steps, "steps, once its views are written out; `AS MATERIALIZED` plans a part of WITH once"),
        (windows, MAX_WINDOWS, "different windows"),
    ] {
        if count > limit {
            return Err(Error::query_has_over(format!("{limit} {what}")).into());
        }
    }
    let mut sizes = HashMap::<String, usize>::new();
    for expression in steps.iter().rev().flatten() {
        let size = size_of(expression, &sizes, is_untrusted)?;
        if size > MAX_EXPRESSION {
            let excess =
                format!("{MAX_EXPRESSION} terms in one expression, once the columns that it uses are written out");
            return Err(Error::query_has_over(excess).into());
        }
        sizes.entry(expression.qualified_name().1).and_modify(|known| *known = size.max(*known)).or_insert(size);
    }
    Ok(())
}

fn size_of(expression: &Expr, columns: &HashMap<String, usize>, is_untrusted: bool) -> Result<usize> {
    let text_len = |part: &Expr| part.as_literal().and_then(|it| it.try_as_str().flatten()).map_or(0, str::len);
    let (mut terms, mut text, mut listed_text) = (0, 0, 0);
    expression.apply(|part| {
        terms += match part {
            Expr::Column(column) => columns.get(&column.name).copied().unwrap_or(1),
            Expr::Alias(_) => 0,
            _ => 1,
        };
        if is_untrusted {
            check_call(part)?;
            text += text_len(part);
            // The values of an `IN` list are only compared, so they cannot grow.
            if let Expr::InList(within) = part {
                listed_text += within.list.iter().map(text_len).sum::<usize>();
            }
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(terms + text - listed_text)
}

/// Refuses calls that allocate untracked memory, in an amount that the query chooses.
fn check_call(call: &Expr) -> datafusion::error::Result<()> {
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
        Expr::Cast(Cast { field, .. }) | Expr::TryCast(TryCast { field, .. })
            if is_fixed(&field.data_type().to_string()) =>
        {
            resources_err!("types of a fixed size cannot be used here")
        }
        _ => Ok(()),
    }
}

fn check_centroids(name: &str, arguments: &[Expr]) -> datafusion::error::Result<()> {
    let at = match name {
        "approx_percentile_cont" => 2,
        "approx_percentile_cont_with_weight" => 3,
        _ => return Ok(()),
    };
    match arguments.get(at).map(Expr::as_literal) {
        None | Some(Some(ScalarValue::Int64(Some(..=MAX_CENTROIDS)))) => Ok(()),
        _ => resources_err!("{name} takes at most {MAX_CENTROIDS} centroids, given as a literal"),
    }
}
