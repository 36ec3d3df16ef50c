//! From SQL text to a statement: parameters bound as literals, and `MATERIALIZED` noted.
//!
//! Neither the parser nor the planner can be interrupted, so `nesting` and `size` refuse a query that would keep them busy.

mod error;
mod json_operators;
mod nesting;
mod size;
pub mod syntax;

use std::collections::BTreeMap;

use datafusion::error::DataFusionError;
use datafusion::sql::parser::{DFParserBuilder, Statement};
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};
use serde::{Deserialize, Serialize};

pub use error::Error;
use error::Result;
pub use json_operators::replace_json_operators;
pub use nesting::{Dialect, check_nesting};
pub use size::{MAX_STEPS, check_statement};

/// A longer query could have a chain of operators that overflows the planner's stack.
const MAX_TOKENS: usize = 20_000;

/// Values for `$name`.
pub type Parameters = BTreeMap<String, Parameter>;

/// The value of a `$name`. It enters the query as one token, so it cannot inject SQL.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Parameter {
    Flag(bool),
    Whole(i64),
    Fraction(f64),
    Text(String),
}

pub struct Parsed {
    pub statement: Statement,
    /// The names in `WITH name AS MATERIALIZED`, a syntax that DataFusion's parser lacks.
    pub materialized: Vec<String>,
}

/// One `WITH name AS MATERIALIZED (query)`, to be run once however often it is used.
pub struct Stage {
    pub name: String,
    pub statement: Statement,
}

/// Clamps a time well below the maximum, so that a query can add an interval to it.
fn time_for_sql(nanos: i64) -> jiff::Timestamp {
    tollbook_schemas::time::from_nanos(nanos.clamp(0, i64::MAX / 10 * 9))
}

/// A condition on `time`. Both ends are included.
pub fn between_sql((first, last): (i64, i64)) -> String {
    format!("time BETWEEN '{}' AND '{}'", time_for_sql(first), time_for_sql(last))
}

impl Parameter {
    /// A time, clamped to the range that SQL can compute with.
    pub fn time(time: jiff::Timestamp) -> Self {
        Self::Text(time_for_sql(tollbook_schemas::time::nanos(time)).to_string())
    }

    /// The bytes in a size such as `20MB` or `1.5 GiB`. The `B` is needed, since `5m` could mean minutes.
    pub fn size(text: &str) -> Option<Self> {
        let size: bytesize::ByteSize = text.ends_with(['B', 'b']).then(|| text.parse().ok())??;
        size.as_u64().try_into().ok().map(Self::Whole)
    }

    /// Reads `text` as a value of the same type as this one. A whole number may be written as a size.
    pub fn like(&self, text: &str) -> Option<Self> {
        match self {
            Self::Flag(_) => text.parse().ok().map(Self::Flag),
            Self::Whole(_) => text.parse().ok().map(Self::Whole).or_else(|| Self::size(text)),
            Self::Fraction(_) => text.parse().ok().filter(|number: &f64| number.is_finite()).map(Self::Fraction),
            Self::Text(_) => Some(Self::Text(text.into())),
        }
    }

    fn token(&self) -> Token {
        match self {
            Self::Flag(flag) => Token::make_keyword(if *flag { "TRUE" } else { "FALSE" }),
            Self::Whole(number) => Token::Number(number.to_string(), false),
            Self::Fraction(number) => Token::Number(format!("{number:?}"), false),
            Self::Text(text) => Token::SingleQuotedString(text.clone()),
        }
    }
}

impl std::fmt::Display for Parameter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Flag(flag) => flag.fmt(f),
            Self::Whole(number) => number.fmt(f),
            Self::Fraction(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

impl Parsed {
    pub fn new(sql: &str, parameters: &Parameters) -> Result<Self> {
        Self::read(sql, Some(parameters))
    }

    /// Parses `sql`, and leaves its placeholders unbound.
    pub fn unbound(sql: &str) -> Result<Self> {
        Self::read(sql, None)
    }

    fn read(sql: &str, parameters: Option<&Parameters>) -> Result<Self> {
        let all = tokenize(sql)?;
        let (mut tokens, mut materialized) = (Vec::<TokenWithSpan>::new(), Vec::new());
        for mut token in all.into_iter().filter(|token| !matches!(token.token, Token::Whitespace(_))) {
            match (&token.token, &tokens[..]) {
                (Token::Placeholder(name), _) if let Some(parameters) = parameters => {
                    let unknown = || Error::Invalid(format!("line {}: {name} has no value", token.span.start.line));
                    token.token = parameters.get(name.trim_start_matches('$')).ok_or_else(unknown)?.token();
                }
                (Token::Word(word), [.., name, before])
                    if word.keyword == Keyword::MATERIALIZED && before.token.to_string().eq_ignore_ascii_case("as") =>
                {
                    materialized.push(name.token.to_string().to_lowercase());
                    continue;
                }
                _ => {}
            }
            tokens.push(token);
        }
        check_length(tokens.len())?;
        check_nesting(&tokens, Dialect::Generic)?;
        let tokens: Vec<_> = tokens.into_iter().flat_map(json_operators::respelled).collect();
        let mut statements = DFParserBuilder::new(tokens).build()?.parse_statements()?;
        match (statements.pop_front(), statements.is_empty()) {
            (Some(statement), true) => Ok(Self { statement, materialized }),
            _ => Err(Error::Invalid("give exactly one query".into())),
        }
    }

    /// Takes the materialized parts out of the statement, in order. Each keeps the plain parts that came before it.
    pub fn take_stages(&mut self) -> Vec<Stage> {
        let Statement::Statement(statement) = &mut self.statement else { return Vec::new() };
        let ast::Statement::Query(query) = &mut **statement else { return Vec::new() };
        let Some(mut with) = query.with.take_if(|with| !with.recursive) else { return Vec::new() };
        let mut stages = Vec::new();
        for part in std::mem::take(&mut with.cte_tables) {
            let name = part.alias.name.value.to_lowercase();
            if !self.materialized.contains(&name) {
                with.cte_tables.push(part);
                continue;
            }
            let mut own = part.query;
            let parts =
                [with.cte_tables.clone(), own.with.take().map_or(Vec::new(), |inner| inner.cte_tables)].concat();
            own.with = (!parts.is_empty()).then(|| ast::With { cte_tables: parts, ..with.clone() });
            stages.push(Stage { name, statement: Statement::Statement(Box::new(ast::Statement::Query(own))) });
        }
        query.with = Some(with).filter(|with| !with.cte_tables.is_empty());
        stages
    }
}

pub fn tokenize(sql: &str) -> Result<Vec<TokenWithSpan>> {
    let tokens = Tokenizer::new(&GenericDialect, sql).tokenize_with_location();
    let mut tokens = tokens.map_err(|cause| DataFusionError::from(ParserError::from(cause)))?;
    // `?` is the JSON operator, and never a parameter.
    let marks = tokens.iter_mut().filter(|it| matches!(&it.token, Token::Placeholder(name) if name == "?"));
    marks.for_each(|mark| mark.token = Token::Question);
    json_operators::separate_from_names(&mut tokens);
    Ok(tokens)
}

pub fn check_length(tokens: usize) -> Result<()> {
    if tokens > MAX_TOKENS {
        return Err(Error::query_has_over(format!("{MAX_TOKENS} tokens")));
    }
    Ok(())
}
