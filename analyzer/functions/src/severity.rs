//! Orders severities from `low` to `critical`, and not by the alphabet.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};

use arrow::array::{AsArray, Int64Array};
use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::expr::Sort;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{
    AggregateUDF, Distinct, Expr, LogicalPlan, Operator, ScalarUDF, WindowFunctionDefinition, binary_expr, cast,
};
use tollbook_schemas::Severity;

use crate::arg_max::{arg_max, arg_min};
use crate::scalar::{Function, FunctionDoc, TEXT};

const COLUMN: &str = "severity";
const DOC: FunctionDoc = FunctionDoc {
    syntax: "severity_rank(severity)",
    about: "From 1 for `low` to 4 for `critical`, and 0 for other text. A column named `severity` is sorted and compared in this order.",
};

static RANK: LazyLock<ScalarUDF> = LazyLock::new(|| function().into());

pub(crate) fn function() -> Function {
    Function::new(DOC, &[TEXT], DataType::Int64, |columns| {
        Ok(Arc::new(columns[0].as_string_view().iter().map(|text| text.map(rank)).collect::<Int64Array>()))
    })
}

fn rank(text: &str) -> i64 {
    (1..).zip(Severity::ALL).find(|(_, it)| it.as_str().eq_ignore_ascii_case(text)).map_or(0, |(rank, _)| rank)
}

/// Makes `ORDER BY`, `min`, `max`, `<` and `BETWEEN` go by rank, for text columns that are named `severity` or come from one.
pub fn order_severities(plan: LogicalPlan) -> Result<LogicalPlan> {
    let has_column = |step: &LogicalPlan| step.schema().has_column_with_unqualified_name(COLUMN);
    let search =
        |step: &LogicalPlan| Ok(if has_column(step) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue });
    if plan.apply_with_subqueries(search)? != TreeNodeRecursion::Stop {
        return Ok(plan);
    }
    let mut names = HashSet::from([COLUMN.to_owned()]);
    let rewritten = plan.transform_up_with_subqueries(|mut step| {
        let inputs = step.inputs().into_iter().flat_map(|input| input.schema().iter());
        let severities = inputs.filter(|(_, field)| names.contains(field.name()) && field.data_type().is_string());
        let severities = Severities(severities.map(Column::from).collect());
        if severities.0.is_empty() {
            return Ok(Transformed::no(step));
        }
        names.extend(step.expressions().iter().filter(|it| severities.gives_one(it)).map(|it| it.qualified_name().1));
        match &mut step {
            LogicalPlan::Sort(sort) => severities.sort_by_rank(&mut sort.expr),
            LogicalPlan::Distinct(Distinct::On(on)) => {
                on.sort_expr.iter_mut().for_each(|it| severities.sort_by_rank(it))
            }
            _ => {}
        }
        let preserver = NamePreserver::new(&step);
        let step = step.map_expressions(|expr| {
            let name = preserver.save(&expr);
            let rewritten = expr.transform_up(|expr| Ok(Transformed::yes(severities.by_rank(expr))))?;
            Ok(rewritten.update_data(|expr| name.restore(expr)))
        })?;
        Ok(Transformed::yes(step.data))
    });
    Ok(rewritten?.data)
}

/// The columns of a step's input that hold severities.
struct Severities(Vec<Column>);

impl Severities {
    fn is_one(&self, expr: &Expr) -> bool {
        match expr {
            Expr::Column(column) => self.0.contains(column),
            Expr::Alias(alias) => self.is_one(&alias.expr),
            _ => false,
        }
    }

    fn gives_one(&self, expr: &Expr) -> bool {
        match expr {
            Expr::Alias(alias) => self.gives_one(&alias.expr),
            Expr::AggregateFunction(call) => self.extreme_by_rank(call.func.name(), &call.params.args).is_some(),
            Expr::WindowFunction(call) => self.extreme_by_rank(call.fun.name(), &call.params.args).is_some(),
            other => self.is_one(other),
        }
    }

    fn sort_by_rank(&self, keys: &mut [Sort]) {
        keys.iter_mut().filter(|key| self.is_one(&key.expr)).for_each(|key| key.expr = sort_key(&key.expr));
    }

    /// The call that replaces `min` or `max` of a severity.
    fn extreme_by_rank(&self, name: &str, arguments: &[Expr]) -> Option<(Arc<AggregateUDF>, Vec<Expr>)> {
        let severity = arguments.first().filter(|it| self.is_one(it))?;
        let function = match name {
            "max" => arg_max(),
            "min" => arg_min(),
            _ => return None,
        };
        Some((function, vec![severity.clone(), sort_key(severity)]))
    }

    fn by_rank(&self, mut expr: Expr) -> Expr {
        let mut operands: Vec<&mut Expr> = Vec::new();
        match &mut expr {
            Expr::BinaryExpr(it) if matches!(it.op, Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq) => {
                operands = vec![&mut it.left, &mut it.right];
            }
            Expr::Between(it) => operands = vec![&mut it.expr, &mut it.low, &mut it.high],
            Expr::AggregateFunction(call) => match self.extreme_by_rank(call.func.name(), &call.params.args) {
                Some(replacement) => (call.func, call.params.args) = replacement,
                // With `DISTINCT`, the order must be by the argument itself.
                None if call.params.distinct => {}
                None => self.sort_by_rank(&mut call.params.order_by),
            },
            Expr::WindowFunction(call) => {
                self.sort_by_rank(&mut call.params.order_by);
                if let Some((function, arguments)) = self.extreme_by_rank(call.fun.name(), &call.params.args) {
                    (call.fun, call.params.args) = (WindowFunctionDefinition::AggregateUDF(function), arguments);
                }
            }
            _ => {}
        }
        let is_named = |it: &Expr| it.as_literal().and_then(|it| it.try_as_str()?).is_some_and(|text| rank(text) > 0);
        if operands.iter().any(|it| self.is_one(it)) && operands.iter().all(|it| self.is_one(it) || is_named(it)) {
            operands.into_iter().for_each(|it| *it = RANK.call(vec![it.clone()]));
        }
        expr
    }
}

/// The rank and then the text, so that the words of another scale keep their alphabetical order.
fn sort_key(severity: &Expr) -> Expr {
    binary_expr(cast(RANK.call(vec![severity.clone()]), TEXT), Operator::StringConcat, severity.clone())
}
