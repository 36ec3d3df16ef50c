//! DataFusion's errors in the terms of the query, and not those of its planner or of Arrow.

use std::sync::LazyLock;

use arrow::error::ArrowError;
use datafusion::common::{Column, SchemaError};
use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::parser::ParserError;
use regex::Regex;
use tollbook_schemas::closest;

use crate::workarounds::error_text::is_exhaustion;

const MAX_LISTED_COLUMNS: usize = 80;
/// A message with one of these is about a subquery that the optimizer could not turn into a join.
const SUBQUERY_MARKS: [&str; 5] = [
    "OuterReferenceColumn(",
    "outer_ref(",
    "expression Exists(",
    "expression InSubquery(",
    "expression ScalarSubquery(",
];
const SUBQUERY: &str = "a subquery cannot be used in this way here. One that refers to the outer query must be in WHERE or be a single \
                        aggregate, and compare the outer columns with `=`. Write it as a JOIN, or use a window function or arg_max";

/// Patterns and their replacements, applied in order.
static REWORDINGS: LazyLock<Vec<(Regex, &str)>> = LazyLock::new(|| {
    let rewordings = [
        (r"(?s)^.*?(usage: [^\n]*?\))(\. No function matches.*| No function matches.*|$)", "$1"),
        (
            r"(?s)^.*No function matches the given name and argument types '(\w+)\((.*?)\)'\..*",
            "$1 cannot take ($2); check its arguments, or cast them",
        ),
        (r"^Invalid function '(.*)'\.\nDid you mean '(.*)'\?", "there is no function $1 (did you mean $2?)"),
        (
            r"(?s)^Column in SELECT must be in GROUP BY.*?column .([^ ]*). must appear.*",
            "$1 must be in GROUP BY, or inside an aggregate",
        ),
        (
            r"(?s)^(Physical plan does not support logical expression|Unsupported ast node in sqltorel:) (\w+).*",
            "$2 is not supported here",
        ),
        (r" at Line: (\d+), Column: (\d+)", " at line $1, column $2"),
        (r#"\b(?:Large)?Utf8(?:View)?\("([^"]*)"\)"#, "'$1'"),
        (r"\b(?:U?Int|Float)\d+\(([-\d.]+)\)", "$1"),
        (r"\b(?:Large)?Utf8(?:View)?\b", "text"),
        (r"\bU?Int(?:8|16|32|64)\b", "integer"),
        (r"\bFloat(?:32|64)\b", "double"),
        (r"\bBoolean\b", "boolean"),
        (r"\bDate(?:32|64)\b", "date"),
        (r"\bTimestamp\([^()]*\)", "timestamp"),
        (r"\b(?:Interval|Duration)\(\w+\)", "interval"),
    ];
    rewordings.into_iter().map(|(pattern, new)| (Regex::new(pattern).expect("a valid pattern"), new)).collect()
});

pub(crate) fn described(error: &DataFusionError) -> String {
    if is_exhaustion(error) {
        // The message names DataFusion's pools, so add the setting that a user can change.
        let cause = error.strip_backtrace();
        let is_refusal = cause.contains("Failed to allocate");
        return if is_refusal {
            format!("the query needs more memory than `sql.memory` allows: {cause}")
        } else {
            cause
        };
    }
    let message = match error.find_root() {
        DataFusionError::Collection(errors) if let Some(first) = errors.first() => return described(first),
        DataFusionError::SchemaError(cause, _) => return of_columns(cause),
        DataFusionError::SQL(cause, _) => match &**cause {
            ParserError::TokenizerError(cause) | ParserError::ParserError(cause) => format!("syntax error: {cause}"),
            ParserError::RecursionLimitExceeded => "the query has over 50 levels of nesting".into(),
        },
        DataFusionError::ArrowError(cause, _) => match &**cause {
            ArrowError::CastError(cause)
            | ArrowError::ParseError(cause)
            | ArrowError::ComputeError(cause)
            | ArrowError::InvalidArgumentError(cause) => cause.clone(),
            other => other.to_string(),
        },
        DataFusionError::Internal(cause) => cause.clone(),
        other => other.message().into_owned(),
    };
    if SUBQUERY_MARKS.iter().any(|mark| message.contains(mark)) {
        return SUBQUERY.into();
    }
    REWORDINGS.iter().fold(message, |message, (pattern, new)| pattern.replace_all(&message, *new).into_owned())
}

fn of_columns(error: &SchemaError) -> String {
    match error {
        SchemaError::FieldNotFound { field, valid_fields } => missing_column(field, valid_fields),
        SchemaError::AmbiguousReference { field } => {
            format!("more than one table has a column {0}; say which, as in TABLE.{0}", field.name)
        }
        SchemaError::DuplicateQualifiedField { qualifier, name } => {
            format!("{qualifier}.{name} appears twice; give the table or the column another name with AS")
        }
        SchemaError::DuplicateUnqualifiedField { name } => format!("two columns are named {name}; rename one with AS"),
    }
}

fn missing_column(wanted: &Column, known: &[Column]) -> String {
    let mut names: Vec<&str> = Vec::new();
    for column in known {
        if names.len() < MAX_LISTED_COLUMNS && !names.contains(&column.name.as_str()) {
            names.push(&column.name);
        }
    }
    let near = closest(&wanted.name.to_lowercase(), known.iter().map(|column| column.name.as_str()));
    let is_word = wanted.name.chars().all(|c| c.is_alphanumeric() || c == '_');
    let hint = match known.iter().find(|column| Some(column.name.as_str()) == near) {
        Some(near) if wanted.relation.is_some() => format!(" (did you mean {}?)", near.flat_name()),
        Some(near) => format!(" (did you mean {}?)", near.name),
        None if !is_word => "; text goes in single quotes".into(),
        None if names.is_empty() => String::new(),
        None => format!("; there are {}", names.join(", ")),
    };
    format!("there is no column {:?}{hint}", wanted.flat_name())
}
