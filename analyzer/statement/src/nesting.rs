//! Refuses, before parsing, a query that would make the parser backtrack exponentially.
//!
//! Where `CAST(…)` fails to parse, the parser tries it as a call of a function named `cast`, and likewise for `CASE` and
//! others. Each level of such forms therefore doubles the time that a mistake inside them takes to report.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::error::{Error, Result};

const MAX_LEVELS: usize = 16;
/// The limit on tokens at one level, counting each as often as the parser could read it.
const MAX_READINGS: usize = 1 << 22;
const READ_TWICE: [Keyword; 19] = [
    Keyword::ARRAY,
    Keyword::CASE,
    Keyword::CAST,
    Keyword::CEIL,
    Keyword::CONVERT,
    Keyword::EXTRACT,
    Keyword::FLOOR,
    Keyword::INTERVAL,
    Keyword::MAP,
    Keyword::NOT,
    Keyword::OVERLAY,
    Keyword::POSITION,
    Keyword::SAFE_CAST,
    Keyword::STRUCT,
    Keyword::SUBSTR,
    Keyword::SUBSTRING,
    Keyword::TRIM,
    Keyword::TRY_CAST,
    Keyword::TRY_CONVERT,
];

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Generic,
    /// Its parser also reads each argument of a function twice.
    PostgreSql,
}

/// An open bracket or `CASE`.
struct Group {
    is_case: bool,
    /// How many backtracking forms enclose its content.
    level: usize,
}

/// `tokens` has no white space.
pub fn check_nesting(tokens: &[TokenWithSpan], dialect: Dialect) -> Result<()> {
    let keyword_at = |at: usize| match tokens.get(at).map(|it| &it.token) {
        Some(Token::Word(word)) => Some(word.keyword),
        _ => None,
    };
    let (mut open, mut tokens_at_level) = (Vec::<Group>::new(), [0; MAX_LEVELS + 1]);
    for (at, token) in tokens.iter().enumerate() {
        let level = open.last().map_or(0, |group| group.level);
        let Some(count) = tokens_at_level.get_mut(level) else {
            return Err(Error::query_has_over(format!("{MAX_LEVELS} levels of CAST, CASE, NOT and similar forms")));
        };
        *count += 1;
        if *count > MAX_READINGS >> level {
            let excess = format!("{} tokens inside {level} levels of CAST, CASE, NOT and similar forms", *count - 1);
            return Err(Error::query_has_over(excess));
        }
        let before = at.checked_sub(1).and_then(keyword_at);
        match &token.token {
            Token::LParen | Token::LBracket | Token::LBrace => {
                let follows_form =
                    before.is_some_and(|word| dialect == Dialect::PostgreSql || READ_TWICE.contains(&word));
                // `((SELECT` is tried as a query, and then as a join or a list.
                let is_doubly_bracketed_query = matches!(keyword_at(at + 1), Some(Keyword::SELECT | Keyword::WITH))
                    && at.checked_sub(1).is_some_and(|previous| tokens[previous].token == Token::LParen);
                open.push(Group {
                    is_case: false,
                    level: level + usize::from(follows_form || is_doubly_bracketed_query),
                });
            }
            Token::RParen | Token::RBracket | Token::RBrace => while open.pop().is_some_and(|group| group.is_case) {},
            // After `ELSE` a second reading fails at its first word, so a ladder of `ELSE CASE` costs nothing.
            Token::Word(word) if word.keyword == Keyword::CASE => {
                open.push(Group { is_case: true, level: level + usize::from(before != Some(Keyword::ELSE)) });
            }
            Token::Word(word) if word.keyword == Keyword::END => _ = open.pop_if(|group| group.is_case),
            _ => {}
        }
    }
    Ok(())
}
