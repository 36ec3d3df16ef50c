//! Checks a query's constant patterns, units and formats when it is planned. A function sees a bad one only when a row reaches
//! it, so under a `CASE` or a filter, a rule would work until the day that it mattered.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::Schema;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, ScalarValue, plan_datafusion_err};
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::{ColumnarValue, Expr, LogicalPlan, Operator, lit};
use tollbook_schemas::HostPattern;

use crate::simple::parse_range;

/// What stands in for an argument while a call is tried.
#[derive(Clone, Copy)]
enum Argument {
    AnyText(&'static str),
    AnyTime,
    /// One that is checked. The text stands in for it while another is.
    Checked(&'static str),
}

use Argument::{AnyText, AnyTime, Checked};

/// The functions that can refuse an argument, whatever the others are.
const CALLS: &[(&[&str], &[Argument])] = &[
    (&["in_cidr", "host_matches"], &[AnyText("a"), Checked("")]),
    (&["regexp_like", "regexp_match"], &[AnyText("a"), Checked("a"), Checked("i")]),
    (&["regexp_replace"], &[AnyText("a"), Checked("a"), AnyText("a"), Checked("i")]),
    (&["regexp_count", "regexp_instr"], &[AnyText("a"), Checked("a")]),
    (&["to_char", "strftime"], &[AnyTime, Checked("")]),
    (&["date_trunc", "date_part", "date_bin", "time_bucket"], &[Checked(""), AnyTime]),
    (&["date_diff"], &[Checked(""), AnyTime, AnyTime]),
    (&["digest", "encode", "decode"], &[AnyText(""), Checked("")]),
];

/// Fails if a constant argument would fail on the first row that reached it.
pub fn check_constants(plan: &LogicalPlan, state: &SessionState) -> Result<()> {
    let mut checked = HashSet::new();
    let mut check = |expr: &Expr| {
        let Some((name, given)) = as_call(expr) else { return Ok(TreeNodeRecursion::Continue) };
        let arguments = CALLS.iter().find(|(names, _)| names.contains(&name)).map_or(&[][..], |(_, it)| it);
        let arguments = &arguments[..arguments.len().min(given.len())];
        for at in (0..arguments.len()).filter(|at| matches!(arguments[*at], Checked(_))) {
            for constant in constants_in(given[at]) {
                if checked.insert((name.to_owned(), at, constant.to_string())) {
                    try_call(name, arguments, at, constant, state)?;
                }
            }
        }
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply_with_subqueries(|step| step.apply_expressions(|expr| expr.apply(&mut check))).map(drop)
}

fn as_call(expr: &Expr) -> Option<(&str, Vec<&Expr>)> {
    use Operator::{RegexIMatch, RegexMatch, RegexNotIMatch, RegexNotMatch};
    match expr {
        Expr::ScalarFunction(call) => Some((call.name(), call.args.iter().collect())),
        Expr::BinaryExpr(it) if matches!(it.op, RegexMatch | RegexIMatch | RegexNotMatch | RegexNotIMatch) => {
            Some(("regexp_like", vec![&it.left, &it.right]))
        }
        _ => None,
    }
}

/// The constants that an argument can be: itself, or the results of a `CASE` or `coalesce`.
fn constants_in(argument: &Expr) -> Vec<&Expr> {
    let varies = |part: &Expr| {
        let is_constant = match part {
            Expr::Literal(value, _) => !value.is_null(),
            Expr::Cast(_) | Expr::BinaryExpr(_) | Expr::Negative(_) | Expr::ScalarFunction(_) => {
                !part.is_volatile_node() && !matches!(part, Expr::ScalarFunction(call) if call.args.is_empty())
            }
            _ => false,
        };
        Ok(!is_constant)
    };
    match argument {
        Expr::Case(case) => {
            let results = case.when_then_expr.iter().map(|(_, then)| then).chain(&case.else_expr);
            results.flat_map(|result| constants_in(result)).collect()
        }
        Expr::ScalarFunction(call) if call.name() == "coalesce" => call.args.iter().flat_map(constants_in).collect(),
        _ if argument.exists(varies).unwrap_or(true) => Vec::new(),
        _ => vec![argument],
    }
}

fn try_call(name: &str, arguments: &[Argument], at: usize, constant: &Expr, state: &SessionState) -> Result<()> {
    // Some expressions can be evaluated only once the optimizer has rewritten them.
    let Ok(constant) = evaluate(constant.clone(), state) else { return Ok(()) };
    let invalid = |cause: String| plan_datafusion_err!("{cause}");
    match (name, constant.try_as_str().flatten()) {
        // These two give NULL for a bad pattern, since one can also come from a row.
        ("in_cidr", Some(range)) => return parse_range(range).map(drop).map_err(invalid),
        ("host_matches", Some(pattern)) => return pattern.parse::<HostPattern>().map(drop).map_err(invalid),
        _ => {}
    }
    let stand_in = |argument: &Argument| match argument {
        AnyText(text) | Checked(text) => lit(*text),
        AnyTime => lit(ScalarValue::TimestampNanosecond(Some(0), Some("UTC".into()))),
    };
    let mut arguments: Vec<Expr> = arguments.iter().map(stand_in).collect();
    arguments[at] = lit(constant);
    evaluate(state.udf(name)?.call(arguments), state).map(drop)
}

fn evaluate(constant: Expr, state: &SessionState) -> Result<ScalarValue> {
    let one_row = RecordBatchOptions::new().with_row_count(Some(1));
    let one_row = RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &one_row)?;
    match state.create_physical_expr(constant, &DFSchema::empty())?.evaluate(&one_row)? {
        ColumnarValue::Scalar(value) => Ok(value),
        ColumnarValue::Array(values) => ScalarValue::try_from_array(&values, 0),
    }
}
