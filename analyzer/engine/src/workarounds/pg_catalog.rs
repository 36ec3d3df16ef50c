//! Rewrites the parts of clients' catalog queries that `datafusion-pg-catalog` cannot run. The test fails once it can.
//!
//! Nearly all ask about things that no table here has, such as indexes, defaults, options and comments, and become NULL.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    self, AccessExpr, BinaryOperator, CastKind, DataType, Expr, Ident, SetExpr, TableFactor, Value, VisitMut,
    VisitorMut,
};
use datafusion::sql::sqlparser::dialect::PostgreSqlDialect;
use datafusion::sql::sqlparser::parser::Parser;

use crate::statement::syntax::{called, name_of, text};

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
/// The columns of keys and indexes that JDBC takes an item or a field of, and the function that it does so with.
const KEY_LISTS: [&str; 5] = ["conkey", "confkey", "i_indoption", "keys", "_pg_expandarray"];

/// `settings` are the connection's.
pub(crate) fn rewrite(statement: &mut ast::Statement, settings: &BTreeMap<String, String>) {
    let _never_breaks = statement.visit(&mut Rewrite { settings });
}

struct Rewrite<'s> {
    settings: &'s BTreeMap<String, String>,
}

impl VisitorMut for Rewrite<'_> {
    type Break = ();

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if is_of_key_list(expr) {
            *expr = null(DataType::Int(None));
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        rewritten(expr).into_iter().for_each(|new| *expr = new);
        ControlFlow::Continue(())
    }

    fn post_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<()> {
        self.rewritten_table(table).into_iter().for_each(|new| *table = new);
        ControlFlow::Continue(())
    }
}

impl Rewrite<'_> {
    fn rewritten_table(&self, table: &TableFactor) -> Option<TableFactor> {
        let TableFactor::Table { name, alias, args, .. } = table else { return None };
        let name = &name.0.last()?.as_ident()?.value;
        let query = match name.as_str() {
            // The library's has one row.
            "pg_settings" => {
                let row = |(name, value): (&String, &String)| format!("('{name}', '{}')", value.replace('\'', "''"));
                let rows = self.settings.iter().map(row).collect::<Vec<_>>().join(", ");
                format!(
                    "SELECT * FROM (VALUES {rows}) own (name, setting) LEFT JOIN pg_catalog.pg_settings USING (name, setting)"
                )
            }
            // JDBC numbers the schemas on the search path, of which there is one.
            "generate_series" if args.as_ref()?.args.last()?.to_string().starts_with("array_upper(current_schemas") => {
                "SELECT 1".into()
            }
            _ => return None,
        };
        let sql = format!("({query}) {}", alias.as_ref().map_or(name.clone(), ToString::to_string));
        Parser::new(&PostgreSqlDialect {}).try_with_sql(&sql).ok()?.parse_table_factor().ok()
    }
}

fn is_of_key_list(expr: &Expr) -> bool {
    let is_listed = |expr: &Expr| KEY_LISTS.contains(&name_of(expr).as_str());
    match expr {
        Expr::CompoundFieldAccess { root, access_chain } => {
            is_listed(root) || access_chain.iter().any(|step| matches!(step, AccessExpr::Dot(name) if is_listed(name)))
        }
        Expr::Function(_) => is_listed(expr),
        _ => false,
    }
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
        // `typinput` holds a function's name here, and not its OID.
        Expr::BinaryOp { left, op, right }
            if name_of(left) == "typinput" && right.to_string().contains("array_in'") =>
        {
            return Some(Expr::BinaryOp { left: left.clone(), op: op.clone(), right: text("array_in").into() });
        }
        // JDBC asks whether a type that has a table is a composite type. None is.
        Expr::Subquery(query) if query.to_string().starts_with("SELECT c.relkind = 'c' FROM") => {
            return Some(Expr::value(Value::Boolean(false)));
        }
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
            super::rewrite(&mut statement, &Default::default());
            assert!(session.sql(&statement.to_string()).await.is_ok(), "{statement}");
        }
    }
}
