//! Substitutes a client's arguments and connection settings into its statement.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use arrow::datatypes::DataType;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, Expr, Ident, SelectItem, SetExpr, Value};

use super::script::parameter_number;
use super::{Argument, ArgumentValue, DATABASE};
use crate::error::{Error, Result};
use crate::statement::syntax::{call, called, name_of, text};

/// Separates a column's name from its position. DataFusion requires distinct names, and PostgreSQL does not.
const NUMBERED: char = '\u{1f}';
/// Matches a list of privileges with one that every client has, on everything.
const READING_PRIVILEGES: &str = r"(?i)(^|,)\s*(select|usage|connect|execute)\s*(,|$)";

pub(super) struct Rewriter<'a> {
    /// An argument that is `None` stays a placeholder.
    pub arguments: &'a [Option<Argument>],
    pub settings: &'a BTreeMap<String, String>,
}

/// The name to show a client for a column of a result.
pub fn column_name(planned: &str) -> &str {
    planned.split_once(NUMBERED).map_or(planned, |(name, _)| name)
}

pub(super) fn inner(statement: &mut Statement) -> Option<&mut ast::Statement> {
    match statement {
        Statement::Statement(statement) => Some(statement),
        Statement::Explain(explain) => inner(&mut explain.statement),
        _ => None,
    }
}

impl Rewriter<'_> {
    pub(super) fn apply(&self, statement: &mut ast::Statement) -> Result<()> {
        if let ast::Statement::Query(query) = statement {
            name_columns(&mut query.body);
        }
        let visit = |expr: &mut Expr| match self.replacement(expr) {
            Ok(new) => {
                new.into_iter().for_each(|new| *expr = new);
                ControlFlow::Continue(())
            }
            Err(error) => ControlFlow::Break(error),
        };
        ast::visit_expressions_mut(statement, visit).break_value().map_or(Ok(()), Err)
    }

    fn replacement(&self, expr: &Expr) -> Result<Option<Expr>> {
        if let Expr::Value(value) = expr
            && let Value::Placeholder(name) = &value.value
        {
            let argument = parameter_number(name).and_then(|number| self.arguments.get(number - 1));
            let argument = argument.ok_or_else(|| Error::Invalid(format!("{name} has no value")))?;
            return Ok(argument.as_ref().map(Argument::expr));
        }
        let Some((name, arguments)) = called(expr) else { return Ok(None) };
        if let Some(privileges) = arguments.last().filter(|_| name.starts_with("has_") && name.ends_with("_privilege"))
        {
            return Ok(Some(call("regexp_like", [(*privileges).clone(), text(READING_PRIVILEGES)])));
        }
        let setting = |name: &str| self.settings.get(&name.to_lowercase()).cloned();
        let value = match (name.as_str(), &arguments[..]) {
            ("version", []) => setting("server_version").map(|version| format!("PostgreSQL {version}")),
            ("user" | "current_user" | "session_user", []) => setting("session_authorization"),
            ("current_database" | "current_catalog", []) => Some(DATABASE.into()),
            ("current_schema", []) => Some("public".into()),
            ("current_setting", [Expr::Value(name), missing_is_null @ ..]) => {
                let name = name.value.clone().into_string().unwrap_or_default();
                match setting(&name) {
                    None if missing_is_null.is_empty() => {
                        return Err(Error::Invalid(format!("there is no setting {name:?}")));
                    }
                    None => return Ok(Some(Expr::value(Value::Null))),
                    found => found,
                }
            }
            _ => None,
        };
        Ok(value.map(text))
    }
}

impl Argument {
    fn expr(&self) -> Expr {
        let null = || Expr::value(Value::Null);
        let value = match (&self.value, &self.data_type) {
            // Some functions accept only a literal, not a cast.
            (ArgumentValue::One(value), DataType::Utf8) => return text(value),
            (ArgumentValue::One(hex), DataType::Binary) => call("decode", [text(hex), text("hex")]),
            (ArgumentValue::One(value), _) => text(value),
            (ArgumentValue::Null, _) => null(),
            (ArgumentValue::Many(items), _) => {
                let elem = items.iter().map(|item| item.as_ref().map_or_else(null, text)).collect();
                Expr::Array(ast::Array { elem, named: true })
            }
        };
        call("arrow_cast", [value, text(self.data_type.to_string())])
    }
}

/// Names computed columns as PostgreSQL does: `count`, not `count(*)`.
fn name_columns(body: &mut SetExpr) {
    let mut pending = vec![body];
    while let Some(body) = pending.pop() {
        match body {
            SetExpr::SetOperation { left, right, .. } => pending.extend([&mut **left, &mut **right]),
            SetExpr::Select(select) => {
                for (number, item) in select.projection.iter_mut().enumerate() {
                    let SelectItem::UnnamedExpr(expr) = item else { continue };
                    let name = name_of(expr);
                    let is_column = matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_));
                    // `unnest` can give several columns.
                    if !is_column && name != "unnest" {
                        let alias = Ident::with_quote('"', format!("{name}{NUMBERED}{number}"));
                        *item = SelectItem::ExprWithAlias { expr: std::mem::replace(expr, text("")), alias };
                    }
                }
            }
            _ => {}
        }
    }
}
