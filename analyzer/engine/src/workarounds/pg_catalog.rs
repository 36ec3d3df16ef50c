//! Rewrites the parts of clients' catalog queries that `datafusion-pg-catalog` cannot run. The test fails once it can.
//!
//! Nearly all ask about things that no table here has, such as indexes, defaults, options and comments, and become NULL.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, CastKind, DataType, Expr, Ident, SetExpr, TableFactor, Value,
};
use datafusion::sql::sqlparser::dialect::PostgreSqlDialect;
use datafusion::sql::sqlparser::parser::Parser;

use crate::statement::syntax::{called, text};

const EMPTY_TABLES: [&str; 3] = ["pg_attrdef", "pg_sequence", "pg_collation"];
const NULL_FUNCTIONS: [&str; 9] = [
    "array",
    "col_description",
    "obj_description",
    "shobj_description",
    "pg_get_constraintdef",
    "pg_get_function_arguments",
    "pg_get_function_result",
    "pg_get_indexdef",
    "pg_size_pretty",
];

pub(crate) fn rewrite(statement: &mut ast::Statement) {
    // Inner expressions are visited first.
    let _never_breaks = ast::visit_expressions_mut(statement, |expr| {
        rewritten(expr).into_iter().for_each(|new| *expr = new);
        ControlFlow::<()>::Continue(())
    });
}

fn rewritten(expr: &Expr) -> Option<Expr> {
    let empty = null(DataType::Text);
    let is_null = |expr: &Expr| *expr == empty || *expr == Expr::value(Value::Null);
    let is_always_null = match expr {
        // Grafana asks whether a schema is on the search path, which the parser replaces with an empty string.
        Expr::InList { expr, list, negated } if *list == [text("")] && called(expr)?.0 == "quote_ident" => {
            return Some(Expr::InList { expr: expr.clone(), list: vec![text("public")], negated: *negated });
        }
        Expr::Function(_) => return rewritten_call(expr, is_null),
        Expr::CompoundIdentifier(names) => names.last()?.value == "reloptions",
        Expr::BinaryOp { left, op: BinaryOperator::StringConcat, right } => is_null(left) && is_null(right),
        Expr::Subquery(query) => EMPTY_TABLES.contains(&first_table(&query.body)?),
        Expr::Case { conditions, else_result, .. } => {
            conditions.iter().map(|when| &when.result).chain(else_result.as_deref()).all(is_null)
        }
        _ => false,
    };
    is_always_null.then(|| empty.clone())
}

fn rewritten_call(call: &Expr, is_null: impl Fn(&Expr) -> bool) -> Option<Expr> {
    let (name, arguments) = called(call)?;
    match (name.as_str(), &arguments[..]) {
        (name, _) if NULL_FUNCTIONS.contains(&name) => Some(null(DataType::Text)),
        (name, _) if name.starts_with("pg_") && name.ends_with("_is_visible") => {
            Some(Expr::value(Value::Boolean(true)))
        }
        ("array_to_string", [list, ..]) if is_null(list) => Some(null(DataType::Text)),
        ("unnest", [Expr::CompoundIdentifier(names)]) if is_of_index(names) => Some(null(DataType::Int(None))),
        // Any column of numbers will do, but the planner cannot sort by a constant.
        ("generate_subscripts", [Expr::CompoundIdentifier(names), _]) if is_of_index(names) => {
            Some(Expr::CompoundIdentifier([names.split_last()?.1, &[Ident::new("indnatts")]].concat()))
        }
        // SQLAlchemy asks for the default access method in this way.
        ("current_setting", [Expr::Cast { .. }]) => Some(null(DataType::Text)),
        ("to_regtype", [name]) => {
            let sql = "(SELECT max(oid) FROM pg_catalog.pg_type WHERE typname = $1)";
            let mut lookup = Parser::new(&PostgreSqlDialect {}).try_with_sql(sql).ok()?.parse_expr().ok()?;
            let _never_breaks = ast::visit_expressions_mut(&mut lookup, |expr| {
                if matches!(expr, Expr::Value(_)) {
                    *expr = (*name).clone();
                }
                ControlFlow::<()>::Continue(())
            });
            Some(lookup)
        }
        _ => None,
    }
}

fn is_of_index(column: &[Ident]) -> bool {
    column.iter().any(|name| name.value == "pg_index")
}

fn first_table(body: &SetExpr) -> Option<&str> {
    let TableFactor::Table { name, .. } = &body.as_select()?.from.first()?.relation else { return None };
    Some(&name.0.last()?.as_ident()?.value)
}

fn null(data_type: DataType) -> Expr {
    Expr::Cast { kind: CastKind::Cast, expr: Expr::value(Value::Null).into(), data_type, array: false, format: None }
}

#[cfg(test)]
mod tests {
    use datafusion::prelude::SessionContext;
    use datafusion_pg_catalog::pg_catalog::context::EmptyContextProvider;
    use datafusion_pg_catalog::sql::PostgresCompatibilityParser;

    #[tokio::test]
    async fn the_catalog_library_still_needs_the_rewrite() {
        let session = SessionContext::new();
        datafusion_pg_catalog::setup_pg_catalog(&session, "datafusion", EmptyContextProvider).unwrap();
        for call in ["pg_get_indexdef(1)", "pg_size_pretty(1)", "col_description(1, 1)", "to_regtype('text')"] {
            let mut statement = PostgresCompatibilityParser::new().parse(&format!("SELECT {call}")).unwrap().remove(0);
            assert!(session.sql(&statement.to_string()).await.is_err(), "{call}");
            super::rewrite(&mut statement);
            assert!(session.sql(&statement.to_string()).await.is_ok(), "{statement}");
        }
    }
}
