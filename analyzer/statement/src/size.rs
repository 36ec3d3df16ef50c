//! Refusing a parsed query that would keep the planner, which cannot be interrupted, busy for long.
//!
//! Planning is at least quadratic in a chain's length, and visits some parts more than once. So a query is measured as if
//! written out: a CTE counts at each mention, and whatever the planner copies counts twice.

use std::collections::HashMap;
use std::ops::ControlFlow;

use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Expr, SetExpr, TableFactor, Visit, Visitor};

use crate::error::{Error, Result};

const MAX_CONDITIONS_CHAINED: usize = 1000;
const MAX_OPERATORS_CHAINED: usize = 256;
const MAX_SET_OPERANDS: usize = 500;
const MAX_WITH_PARTS: usize = 256;
const MAX_COLUMNS: usize = 2000;
const MAX_JOINED: usize = 64;
/// Each doubles the number of groupings.
const MAX_CUBED: usize = 8;
pub const MAX_STEPS: usize = 4000;
const MAX_TERMS: usize = 100_000;
/// The planner turns an `IN` of up to this many values into as many comparisons.
const INLINED_LIST: usize = 3;

/// Breaks with the exceeded limit, worded to follow "the query has over".
type Outcome = ControlFlow<String>;

#[derive(Clone, Copy, Default)]
struct Size {
    /// Each `SELECT`, and each table that it reads.
    steps: usize,
    terms: usize,
    /// The tables and subqueries in its largest tree of joins.
    joined: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Node {
    /// The operands of a `UNION` are not joined to each other.
    Query,
    SelectOrExpression,
}

#[derive(Default)]
struct Measure<'m> {
    materialized: &'m [String],
    /// The sizes of the queries, selects and expressions being visited, outermost first.
    open: Vec<(Node, Size)>,
    /// The parts of `WITH` that have yet to be measured, and the sizes of those that have been.
    part_names: HashMap<*const ast::Query, String>,
    parts: HashMap<String, Size>,
    part_count: usize,
    /// The expressions that the planner copies, and how many times.
    copies: HashMap<*const Expr, usize>,
    conditions_chained: usize,
    operators_chained: usize,
    cubed: usize,
}

/// Checks every limit. The parts named in `materialized` are planned separately, so a mention of one counts as one table.
pub fn check_statement(statement: &Statement, materialized: &[String]) -> Result<()> {
    match statement {
        Statement::Explain(explain) => check_statement(&explain.statement, materialized),
        Statement::Statement(statement) => match statement.visit(&mut Measure { materialized, ..Measure::default() }) {
            ControlFlow::Break(excess) => Err(Error::query_has_over(excess)),
            ControlFlow::Continue(()) => Ok(()),
        },
        _ => Ok(()),
    }
}

impl Size {
    const TABLE: Self = Self { steps: 1, terms: 0, joined: 1 };

    fn check(self) -> Outcome {
        const WRITTEN_OUT: &str =
            "once its repeated parts are written out; `AS MATERIALIZED` plans a part of WITH once";
        at_most(self.joined, MAX_JOINED, &["tables and subqueries joined,", WRITTEN_OUT])?;
        at_most(self.steps, MAX_STEPS, &["steps,", WRITTEN_OUT])?;
        at_most(self.terms, MAX_TERMS, &["terms,", WRITTEN_OUT])
    }
}

impl Measure<'_> {
    fn close(&mut self) -> Size {
        self.open.pop().map(|(_, size)| size).unwrap_or_default()
    }

    /// Adds `inner` to what encloses it.
    fn add(&mut self, inner: Size) -> Outcome {
        let Some((node, outer)) = self.open.last_mut() else { return inner.check() };
        outer.steps += inner.steps;
        outer.terms += inner.terms;
        outer.joined = if *node == Node::Query { outer.joined.max(inner.joined) } else { outer.joined + inner.joined };
        outer.check()
    }

    fn chain_of(&mut self, expression: &Expr) -> &mut usize {
        match expression {
            Expr::BinaryOp { op: BinaryOperator::And | BinaryOperator::Or, .. } => &mut self.conditions_chained,
            _ => &mut self.operators_chained,
        }
    }

    fn note_copies(&mut self, expression: &Expr) {
        let mut copy = |operand: &Expr, times: usize| self.copies.insert(operand, times);
        match expression {
            Expr::Subquery(_) | Expr::InSubquery { .. } | Expr::Exists { .. } => _ = copy(expression, 2),
            Expr::Between { expr, .. } => _ = copy(expr, 2),
            Expr::InList { expr, list, .. } if list.len() <= INLINED_LIST => _ = copy(expr, list.len().max(1)),
            Expr::Case { conditions, .. } => conditions.iter().for_each(|when| _ = copy(&when.condition, 2)),
            Expr::Function(call) => tested_for_null(call).for_each(|argument| _ = copy(argument, 2)),
            _ => {}
        }
    }
}

impl Visitor for Measure<'_> {
    type Break = String;

    fn pre_visit_query(&mut self, query: &ast::Query) -> Outcome {
        for part in query.with.iter().flat_map(|with| &with.cte_tables) {
            self.part_names.insert(&*part.query, part.alias.name.value.to_lowercase());
            self.part_count += 1;
        }
        self.open.push((Node::Query, Size::default()));
        if let Some(ast::OrderByKind::Expressions(keys)) = query.order_by.as_ref().map(|order| &order.kind) {
            at_most(keys.len(), MAX_COLUMNS, &["columns in ORDER BY"])?;
        }
        at_most(self.part_count, MAX_WITH_PARTS, &["parts in WITH"])?;
        let advice = "queries in one UNION, INTERSECT or EXCEPT; for a list of rows use VALUES";
        at_most(set_operands(&query.body), MAX_SET_OPERANDS, &[advice])
    }

    fn post_visit_query(&mut self, query: &ast::Query) -> Outcome {
        let size = self.close();
        let Some(name) = self.part_names.remove(&std::ptr::from_ref(query)) else {
            return self.add(size);
        };
        let mention = if self.materialized.contains(&name) { Size::TABLE } else { size };
        // An inner part may hide an outer one of the same name, so the larger counts.
        let known = self.parts.entry(name).or_default();
        known.steps = known.steps.max(mention.steps);
        known.terms = known.terms.max(mention.terms);
        known.joined = known.joined.max(mention.joined);
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &ast::Select) -> Outcome {
        self.open.push((Node::SelectOrExpression, Size { steps: 1, ..Size::default() }));
        if let ast::GroupByExpr::Expressions(keys, _) = &select.group_by {
            at_most(keys.len(), MAX_COLUMNS, &["columns in GROUP BY"])?;
        }
        at_most(select.projection.len(), MAX_COLUMNS, &["columns in one SELECT"])
    }

    fn post_visit_select(&mut self, _: &ast::Select) -> Outcome {
        let size = self.close();
        self.add(Size { joined: size.joined.max(1), ..size })
    }

    fn pre_visit_table_factor(&mut self, table: &TableFactor) -> Outcome {
        let size = match table {
            TableFactor::Derived { .. } | TableFactor::NestedJoin { .. } => Size::default(),
            TableFactor::Table { name, .. } => {
                let name = name.0.last().and_then(|part| part.as_ident()).map(|name| name.value.to_lowercase());
                name.and_then(|name| self.parts.get(&name).copied()).unwrap_or(Size::TABLE)
            }
            _ => Size::TABLE,
        };
        self.add(size)
    }

    fn pre_visit_expr(&mut self, expression: &Expr) -> Outcome {
        if let Expr::Cube(columns) = expression {
            self.cubed += columns.len();
        }
        *self.chain_of(expression) += 1;
        self.note_copies(expression);
        self.open.push((Node::SelectOrExpression, Size { terms: 1, ..Size::default() }));
        at_most(self.cubed, MAX_CUBED, &["columns in CUBE"])?;
        let advice = "conditions in one chain of AND and OR; for a long list use IN";
        at_most(self.conditions_chained + 1, MAX_CONDITIONS_CHAINED, &[advice])?;
        at_most(self.operators_chained, MAX_OPERATORS_CHAINED, &["terms in one chain of operators or casts"])
    }

    fn post_visit_expr(&mut self, expression: &Expr) -> Outcome {
        *self.chain_of(expression) -= 1;
        let size = self.close();
        let copies = self.copies.remove(&std::ptr::from_ref(expression)).unwrap_or(1);
        self.add(Size { steps: size.steps * copies, terms: size.terms * copies, ..size })
    }
}

fn at_most(count: usize, limit: usize, what: &[&str]) -> Outcome {
    if count > limit { ControlFlow::Break(format!("{limit} {}", what.join(" "))) } else { ControlFlow::Continue(()) }
}

fn set_operands(body: &SetExpr) -> usize {
    let (mut count, mut pending) = (0, vec![body]);
    while let Some(operand) = pending.pop() {
        match operand {
            SetExpr::SetOperation { left, right, .. } => pending.extend([&**left, &**right]),
            SetExpr::Query(inner) => pending.push(&inner.body),
            _ => count += 1,
        }
    }
    count
}

/// The arguments `x` that become `CASE WHEN x IS NOT NULL THEN x`.
fn tested_for_null(call: &ast::Function) -> impl Iterator<Item = &Expr> {
    let name = call.name.0.last().and_then(|part| part.as_ident()).map_or("", |name| &name.value);
    let is_coalesce = ["coalesce", "nvl", "ifnull"].iter().any(|known| name.eq_ignore_ascii_case(known));
    let arguments = match &call.args {
        ast::FunctionArguments::List(list) if is_coalesce => list.args.split_last().map_or(&[][..], |(_, rest)| rest),
        _ => &[],
    };
    arguments.iter().filter_map(|argument| match argument {
        ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(value)) => Some(value),
        _ => None,
    })
}
