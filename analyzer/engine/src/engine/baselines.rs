//! `baseline` in a part of a ledger: its calls are taken out of the query, and answered from the history of earlier parts.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, StringViewArray};
use arrow::compute::{cast, filter_record_batch};
use arrow::datatypes::{DataType, Field, Int64Type, Schema};
use datafusion::execution::context::SessionContext;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, Expr, SelectItem};
use futures::TryStreamExt;
use tollbook_functions::{PeerHistory, Placed, Remember, time_type};

use super::{Engine, Source, Table};
use crate::error::{Error, Result};
use crate::sync::locked;

/// What `baseline` knows while the rules run on one part of a ledger.
pub struct Baselines {
    /// For each actor that is wholly in the part, the first and last time that its rows may have. Other actors' rows are dropped.
    pub actors: Arc<foldhash::HashMap<String, (i64, i64)>>,
    pub remember: Remember,
    /// For each call of `baseline`, by where it is written.
    pub histories: Mutex<HashMap<String, PeerHistory>>,
}

/// A call of `baseline`, whose expressions have become columns: its arguments, then its partition, then its order.
struct Call {
    alias: String,
    counts: [usize; 3],
}

impl Engine {
    /// From now on, `baseline` continues from `baselines` in this part, and in the engines derived from it.
    pub fn remember(&self, baselines: Arc<Baselines>) {
        self.baselines.get_or_init(|| baselines);
    }

    /// Materializes a statement. `name` must be the same in each part of the ledger.
    pub(super) async fn run_statement(
        &self,
        name: &str,
        session: &SessionContext,
        mut statement: Statement,
    ) -> Result<Table> {
        let remembered = self.baselines.get().map(|baselines| (baselines, take_calls(&mut statement)));
        let table = self.materialize(self.plan(session, statement).await?).await?;
        let Some((baselines, calls)) = remembered.filter(|(_, calls)| !calls.is_empty()) else { return Ok(table) };
        let (schema, rows) = (table.schema(), self.execute(session.read_table(table)?).await?);
        let mut batches: Vec<RecordBatch> = rows.try_collect().await?;
        batches.push(RecordBatch::new_empty(schema));
        let batches = baselines.answer(&format!("{} {name}", self.scope()), &calls, batches)?;
        self.pool.in_memory(batches[0].schema(), batches)
    }

    fn scope(&self) -> &str {
        match &*self.source {
            Source::Views { scope, .. } => scope,
            Source::Actors { parent, .. } => parent.scope(),
            Source::Store | Source::Overlay { .. } | Source::Part { .. } => "",
        }
    }

    /// A call that is still in the query would see only this part's rows.
    pub(super) fn refuse_unremembered_baseline(&self, statement: &Statement) -> Result<()> {
        let (Some(_), Statement::Statement(statement)) = (self.baselines.get(), statement) else { return Ok(()) };
        let found = ast::visit_expressions(&**statement, |expression| match expression {
            Expr::Function(function) if is_baseline(function) => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        });
        match found {
            ControlFlow::Continue(()) => Ok(()),
            ControlFlow::Break(()) => Err(Error::Invalid(
                "where the subject is an actor, write `baseline(…) OVER (PARTITION BY … ORDER BY TIME, ACTOR) AS name` as a \
                 column of a materialized part or view"
                    .into(),
            )),
        }
    }
}

impl Baselines {
    /// The histories, once the rules have run.
    pub fn take_histories(&self) -> HashMap<String, PeerHistory> {
        std::mem::take(&mut locked(&self.histories))
    }

    /// Replaces the columns of `calls`, which are the last, with their results.
    fn answer(&self, name: &str, calls: &[Call], batches: Vec<RecordBatch>) -> Result<Vec<RecordBatch>> {
        let schema = batches[0].schema();
        let own_columns = schema.fields().len() - calls.iter().flat_map(|call| call.counts).sum::<usize>();
        let actor_column = own_columns + calls[0].counts[0] + calls[0].counts[1] + 1;
        let (mut whole, mut bounds) = (Vec::new(), Vec::new());
        for batch in batches {
            let actors = texts(batch.column(actor_column))?;
            // An actor's rows mostly come together.
            let mut last: (Option<&str>, _) = (None, None);
            let look_up = |actor: Option<_>| {
                if actor != last.0 {
                    last = (actor, actor.and_then(|actor| self.actors.get(actor).copied()));
                }
                last.1
            };
            let known: Vec<_> = actors.iter().map(look_up).collect();
            whole.push(filter_record_batch(
                &batch,
                &BooleanArray::from(Vec::from_iter(known.iter().map(Option::is_some))),
            )?);
            bounds.push(known.into_iter().flatten().collect::<Vec<_>>());
        }
        let mut columns: Vec<Vec<ArrayRef>> = whole.iter().map(|it| it.columns()[..own_columns].to_vec()).collect();
        let (mut fields, mut start) = (schema.fields()[..own_columns].to_vec(), own_columns);
        for call in calls {
            let place = |(batch, bounds): (&RecordBatch, &Vec<_>)| call.placed(&batch.columns()[start..], bounds);
            let placed = whole.iter().zip(&bounds).map(place).collect::<Result<Vec<_>>>()?;
            let name = format!("{name} {}", call.alias);
            let mut history = locked(&self.histories).remove(&name).unwrap_or_default();
            let results = history.compare(&placed, self.remember);
            locked(&self.histories).insert(name, history);
            let results = results?;
            fields.push(Field::new(&call.alias, results[0].data_type().clone(), true).into());
            columns.iter_mut().zip(results).for_each(|(columns, result)| columns.push(result));
            start += call.counts.iter().sum::<usize>();
        }
        let schema = Arc::new(Schema::new(fields));
        columns.into_iter().map(|columns| Ok(RecordBatch::try_new(schema.clone(), columns)?)).collect()
    }
}

impl Call {
    fn placed(&self, columns: &[ArrayRef], bounds: &[(i64, i64)]) -> Result<Placed> {
        let (arguments, rest) = columns.split_at(self.counts[0]);
        let (partition, order) = rest.split_at(self.counts[1]);
        let times = cast(&cast(&order[0], &time_type())?, &DataType::Int64)?;
        let times = times.as_primitive::<Int64Type>().iter().zip(bounds);
        let mut ties = texts(&order[1])?;
        for more in &order[2..self.counts[2]] {
            let joined = |(tie, more): (Option<&str>, Option<&str>)| Some([tie?, more.unwrap_or_default()].join("\0"));
            ties = ties.iter().zip(&texts(more)?).map(joined).collect();
        }
        Ok(Placed {
            arguments: arguments.to_vec(),
            partition: partition.to_vec(),
            times: times.map(|(time, (first, last))| time.unwrap_or(*last).clamp(*first, *last)).collect(),
            ties,
        })
    }
}

fn texts(column: &ArrayRef) -> Result<StringViewArray> {
    Ok(cast(column, &DataType::Utf8View)?.as_string_view().clone())
}

fn is_baseline(function: &ast::Function) -> bool {
    matches!(&function.name.0[..], [name] if name.as_ident().is_some_and(|it| it.value.eq_ignore_ascii_case("baseline")))
}

/// Replaces each call of `baseline` in the outermost `SELECT` with a column, at the end, for each of its expressions.
fn take_calls(statement: &mut Statement) -> Vec<Call> {
    let Statement::Statement(statement) = statement else { return Vec::new() };
    let ast::Statement::Query(query) = &mut **statement else { return Vec::new() };
    let ast::SetExpr::Select(select) = &mut *query.body else { return Vec::new() };
    let (mut calls, mut added) = (Vec::new(), Vec::new());
    select.projection.retain(|item| {
        let Some((alias, expressions)) = expressions_of(item) else { return true };
        calls.push(Call { alias, counts: expressions.each_ref().map(Vec::len) });
        added.extend(expressions.into_iter().flatten());
        false
    });
    let column =
        |(number, expr)| SelectItem::ExprWithAlias { expr, alias: ast::Ident::new(format!("_baseline_{number}")) };
    select.projection.extend(added.into_iter().enumerate().map(column));
    calls
}

/// The alias of a call of `baseline`, with its arguments, its partition and its order.
fn expressions_of(item: &SelectItem) -> Option<(String, [Vec<Expr>; 3])> {
    let SelectItem::ExprWithAlias { expr: Expr::Function(function), alias } = item else { return None };
    let (Some(ast::WindowType::WindowSpec(window)), ast::FunctionArguments::List(list)) =
        (&function.over, &function.args)
    else {
        return None;
    };
    let argument = |argument: &ast::FunctionArg| match argument {
        ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(expression)) => Some(expression.clone()),
        _ => None,
    };
    let is_ascending = window.order_by.iter().all(|it| it.options.asc != Some(false));
    let order: Vec<Expr> = window.order_by.iter().map(|it| it.expr.clone()).collect();
    (is_baseline(function) && is_ascending && order.len() >= 2 && window.window_name.is_none()).then_some(())?;
    let arguments = list.args.iter().map(argument).collect::<Option<_>>()?;
    Some((alias.value.to_lowercase(), [arguments, window.partition_by.clone(), order]))
}
