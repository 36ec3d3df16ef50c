//! Splits a client's message into statements, without parsing them.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan};
use tollbook_functions::time_type;

use crate::error::{Error, Result};
use crate::statement::{Dialect, check_length, check_nesting, tokenize};

/// Enough for any session command, such as `SET` or `BEGIN`.
const MAX_WORDS: usize = 32;

/// One statement.
#[derive(Debug)]
pub struct ClientStatement {
    pub text: String,
    /// Its first tokens, without quotes. Unquoted words are in lower case.
    pub words: Vec<String>,
    /// The highest `$n` in it.
    pub parameters: usize,
    /// The types of parameters in places where the planner infers none, such as after `LIMIT`.
    pub(super) implied_types: Vec<(usize, DataType)>,
    pub(super) may_name_catalog: bool,
}

/// Splits `sql` at its semicolons, and drops the empty statements.
pub fn split(sql: &str) -> Result<Vec<ClientStatement>> {
    let mut tokens = tokenize(sql)?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    check_length(tokens.len())?;
    let mut places = sql.char_indices().scan(Location::new(1, 1), |next, (at, c)| {
        let here = *next;
        *next = if c == '\n' { Location::new(here.line + 1, 1) } else { Location::new(here.line, here.column + 1) };
        Some((here, at))
    });
    let (mut start, mut statements) = (0, Vec::new());
    for part in tokens.split_inclusive(|token| token.token == Token::SemiColon) {
        let (own, end) = match part {
            [own @ .., last] if last.token == Token::SemiColon => {
                (own, places.find(|(place, _)| *place == last.span.start).map_or(sql.len(), |(_, at)| at))
            }
            _ => (part, sql.len()),
        };
        if !own.is_empty() {
            statements.push(ClientStatement::new(sql.get(start..end).unwrap_or_default(), own)?);
        }
        start = end + 1;
    }
    Ok(statements)
}

impl ClientStatement {
    fn new(text: &str, tokens: &[TokenWithSpan]) -> Result<Self> {
        let (mut parameters, mut implied_types, mut may_name_catalog) = (0, Vec::new(), false);
        for (at, token) in tokens.iter().enumerate() {
            match &token.token {
                Token::Placeholder(name) => {
                    let number = parameter_number(name).ok_or_else(|| {
                        Error::Invalid(format!("{name} is not a valid parameter; use $1, $2 and so on"))
                    })?;
                    parameters = parameters.max(number);
                    let implied = time_type_of_cast(&tokens[at + 1..]).or_else(|| implied_type(&tokens[..at]));
                    implied_types.extend(implied.map(|data_type| (number, data_type)));
                }
                Token::Word(_) => {
                    let name = word(&token.token);
                    may_name_catalog |= name.starts_with("pg_") || name == "information_schema";
                }
                _ => {}
            }
        }
        check_nesting(tokens, if may_name_catalog { Dialect::PostgreSql } else { Dialect::Generic })?;
        let words = tokens.iter().take(MAX_WORDS).map(|token| word(&token.token)).collect();
        Ok(Self { text: text.into(), words, parameters, implied_types, may_name_catalog })
    }
}

fn implied_type(before: &[TokenWithSpan]) -> Option<DataType> {
    let mut words = before.iter().rev().map(|token| word(&token.token));
    match (words.next()?.as_str(), words.next()?.as_str()) {
        ("limit" | "offset", _) => Some(DataType::Int64),
        ("(", "any" | "all") => Some(DataType::new_list(DataType::Utf8, true)),
        _ => None,
    }
}

/// The type of a parameter that is followed by `::date`, `AS timestamp)` or the like.
fn time_type_of_cast(after: &[TokenWithSpan]) -> Option<DataType> {
    let words: Vec<String> = after.iter().take(3).map(|token| word(&token.token)).collect();
    match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["::", "date", ..] | ["as", "date", ")"] => Some(DataType::Date32),
        ["::", "timestamptz", ..] | ["as", "timestamptz", ")"] | ["::" | "as", "timestamp", "with"] => {
            Some(time_type())
        }
        ["::", "timestamp", ..] | ["as", "timestamp", ")" | "without"] => {
            Some(DataType::Timestamp(TimeUnit::Nanosecond, None))
        }
        _ => None,
    }
}

pub(super) fn parameter_number(name: &str) -> Option<usize> {
    name.strip_prefix('$')?.parse::<u16>().ok().filter(|number| *number > 0).map(usize::from)
}

fn word(token: &Token) -> String {
    match token {
        Token::Word(word) if word.quote_style.is_none() => word.value.to_lowercase(),
        Token::Word(word) => word.value.clone(),
        Token::SingleQuotedString(text) | Token::EscapedStringLiteral(text) => text.clone(),
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_semicolon_outside_quotes_and_comments_ends_a_statement() {
        let statements = split("SELECT 'é;\r\n' /* ; */;; -- ;\nSET \"A;\" = $2;-- ping").unwrap();
        let texts: Vec<_> = statements.iter().map(|client_statement| client_statement.text.as_str()).collect();
        assert_eq!(texts, ["SELECT 'é;\r\n' /* ; */", " -- ;\nSET \"A;\" = $2"]);
        assert_eq!((statements[1].words.join(" "), statements[1].parameters), ("set A; = $2".into(), 2));
    }
}
