//! Reading and building single nodes of a syntax tree.

use datafusion::sql::sqlparser::ast::{self, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, Value};

pub fn name_of(mut expr: &Expr) -> String {
    while let Expr::Cast { expr: operand, .. } | Expr::Nested(operand) = expr {
        expr = operand;
    }
    let name = match expr {
        Expr::Identifier(name) => Some(name),
        Expr::CompoundIdentifier(names) => names.last(),
        Expr::Function(function) => function.name.0.last().and_then(|name| name.as_ident()),
        _ => None,
    };
    name.map_or_else(|| "?column?".into(), |name| name.value.to_lowercase())
}

/// The name and the arguments of a call, with or without `pg_catalog.` before it.
pub fn called(expr: &Expr) -> Option<(String, Vec<&Expr>)> {
    let Expr::Function(function) = expr else { return None };
    let arguments = match &function.args {
        FunctionArguments::List(list) => &list.args[..],
        _ => &[],
    };
    let arguments = arguments.iter().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
        _ => None,
    });
    Some((name_of(expr), arguments.collect::<Option<_>>()?))
}

pub fn text(text: impl Into<String>) -> Expr {
    Expr::value(Value::SingleQuotedString(text.into()))
}

pub fn call(name: &str, arguments: impl IntoIterator<Item = Expr>) -> Expr {
    let args = arguments.into_iter().map(|expr| FunctionArg::Unnamed(FunctionArgExpr::Expr(expr))).collect();
    Expr::Function(ast::Function {
        name: vec![Ident::new(name)].into(),
        args: FunctionArguments::List(ast::FunctionArgumentList { args, duplicate_treatment: None, clauses: vec![] }),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}
