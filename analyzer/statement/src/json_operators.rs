//! PostgreSQL's JSON operators, as calls of the JSON functions.
//!
//! The parser binds these operators more loosely than `=`, and so would read `a ->> 'k' = 'v'` as `a ->> ('k' = 'v')`. So
//! `a ->> k` is parsed as `a AT TIME ZONE "->>" AT TIME ZONE k`, which binds tightly and from the left.

use std::ops::ControlFlow;

use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, DataType, Expr, Ident, Select, SelectItem, Value, VisitMut, VisitorMut};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::syntax::{call, text};

/// Each operator and its function. The operand of one that starts with `#` is a path.
const OPERATORS: [(Token, &str); 5] = [
    (Token::Arrow, "json_get_json"),
    (Token::LongArrow, "json_as_text"),
    (Token::HashArrow, "json_get_json"),
    (Token::HashLongArrow, "json_as_text"),
    (Token::Question, "json_contains"),
];

/// The tokenizer takes `#` for part of a name, and so reads `extra#>` as `extra#` and `>`. This gives the `#` to the operator.
pub(crate) fn separate_from_names(tokens: &mut [TokenWithSpan]) {
    for at in 1..tokens.len() {
        let operator = match tokens[at].token {
            Token::Gt => Token::HashArrow,
            Token::ShiftRight => Token::HashLongArrow,
            _ => continue,
        };
        if let Token::Word(word) = &tokens[at - 1].token
            && let (None, Some(name)) = (word.quote_style, word.value.strip_suffix('#'))
        {
            tokens[at - 1].token = Token::make_word(name, None);
            tokens[at].token = operator;
        }
    }
}

/// The tokens to parse in place of `token`.
pub(crate) fn respelled(token: TokenWithSpan) -> Vec<TokenWithSpan> {
    if OPERATORS.iter().all(|(operator, _)| *operator != token.token) {
        return vec![token];
    }
    let tight = ["AT", "TIME", "ZONE"].map(Token::make_keyword);
    let tokens = [&tight[..], &[Token::make_word(&token.token.to_string(), Some('"'))], &tight].concat();
    tokens.into_iter().map(|new| TokenWithSpan::new(new, token.span)).collect()
}

/// Turns the operators into calls. The statement must have passed [`crate::check_statement`], which bounds its depth.
pub fn replace_json_operators(statement: &mut Statement) {
    match statement {
        Statement::Explain(explain) => replace_json_operators(&mut explain.statement),
        Statement::Statement(statement) => _ = statement.visit(&mut Replace),
        _ => {}
    }
}

struct Replace;

impl VisitorMut for Replace {
    type Break = ();

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        for item in &mut select.projection {
            if let SelectItem::UnnamedExpr(expr) = item
                && operation(expr).is_some()
            {
                *item =
                    SelectItem::ExprWithAlias { alias: Ident::with_quote('"', as_written(expr)), expr: expr.clone() };
            }
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if let Some(Operation { json, operator, function, key }) = operation(expr) {
            *expr = call(function, [json.clone()].into_iter().chain(steps(operator, key)));
        } else if let Expr::Cast { expr: json, data_type: DataType::JSON | DataType::JSONB, .. } = expr {
            // JSON is text here.
            *expr = (**json).clone();
        }
        ControlFlow::Continue(())
    }
}

struct Operation<'e> {
    json: &'e Expr,
    operator: &'e str,
    function: &'static str,
    key: &'e Expr,
}

fn operation(expr: &Expr) -> Option<Operation<'_>> {
    let Expr::AtTimeZone { timestamp: left, time_zone: key } = expr else { return None };
    let Expr::AtTimeZone { timestamp: json, time_zone: operator } = &**left else { return None };
    let Expr::Identifier(Ident { value: operator, .. }) = &**operator else { return None };
    let (_, function) = OPERATORS.into_iter().find(|(known, _)| known.to_string() == *operator)?;
    Some(Operation { json, operator, function, key })
}

fn as_written(expr: &Expr) -> String {
    operation(expr).map_or_else(|| expr.to_string(), |it| format!("{}{}{}", as_written(it.json), it.operator, it.key))
}

/// The keys and indexes in PostgreSQL's path `'{a,0}'`, or in DuckDB's `'$.a[0]'`. Any other operand is one step.
fn steps(operator: &str, key: &Expr) -> Vec<Expr> {
    let Expr::Value(ast::ValueWithSpan { value: Value::SingleQuotedString(path), .. }) = key else {
        return vec![key.clone()];
    };
    let separators: &[char] = match () {
        () if operator.starts_with('#') => &['{', ',', '}'],
        () if path.starts_with("$.") || path.starts_with("$[") => &['.', '[', ']'],
        () => return vec![key.clone()],
    };
    let step = |step: &str| match step.parse::<i64>() {
        Ok(_) => Expr::value(Value::Number(step.into(), false)),
        Err(_) => text(step.trim_matches('"')),
    };
    path.trim_start_matches('$').split(separators).map(str::trim).filter(|it| !it.is_empty()).map(step).collect()
}
