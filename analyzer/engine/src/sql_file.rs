//! A `.sql` file with its description: a detection, a hunt or a view.
//!
//! What stands between a line `/*` and a line `*/` is TOML. The rest is the query.

use std::collections::BTreeMap;

use datafusion::sql::resolve::resolve_table_references;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use tollbook_schemas::policy::ParseError;

use crate::statement::{Parameter, Parameters, Parsed};

/// A value that the query reads as `$name`, and that can be changed without editing it.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Setting {
    /// The default. A hunt's parameter that has none must be given.
    #[serde(default, deserialize_with = "with_size_in_bytes")]
    pub value: Option<Parameter>,
    pub about: String,
}

fn with_size_in_bytes<'de, D: Deserializer<'de>>(written: D) -> Result<Option<Parameter>, D::Error> {
    let value = Parameter::deserialize(written)?;
    let size = if let Parameter::Text(text) = &value { Parameter::size(text) } else { None };
    Ok(Some(size.unwrap_or(value)))
}

/// Splits a file into its header and its query. Each has blank lines in place of the other, so line numbers stay right.
pub fn split<H: DeserializeOwned>(text: &str) -> Result<(H, String), ParseError> {
    let (mut header, mut sql, mut opened) = (String::new(), String::new(), None);
    for (number, line) in (1..).zip(text.lines()) {
        match (line.trim(), opened) {
            ("/*", None) => opened = Some(number),
            ("*/", Some(_)) => opened = None,
            (_, Some(_)) => header.push_str(line),
            (_, None) => sql.push_str(line),
        }
        header.push('\n');
        sql.push('\n');
    }
    if let Some(line) = opened {
        return Err(ParseError { line, cause: "this `/*` has no `*/` on a line of its own".into() });
    }
    if header.trim().is_empty() {
        return Err(ParseError { line: 1, cause: "it has no header: TOML between a line `/*` and a line `*/`".into() });
    }
    Ok((toml::from_str(&header).map_err(|error| ParseError::in_toml(&header, &error))?, sql))
}

/// The settings' defaults, overridden by `given`.
pub fn bind<'g>(
    settings: &BTreeMap<String, Setting>,
    given: impl IntoIterator<Item = (&'g str, String)>,
) -> Result<Parameters, String> {
    let mut values: Parameters =
        settings.iter().filter_map(|(name, setting)| Some((name.clone(), setting.value.clone()?))).collect();
    for (name, text) in given {
        let known = || settings.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
        let setting =
            settings.get(name).ok_or_else(|| format!("there is no setting {name:?}; there are: {}", known()))?;
        let value = match &setting.value {
            Some(default) => {
                default.like(&text).ok_or_else(|| format!("{name} takes a value like {default}, not {text:?}"))?
            }
            None => Parameter::Text(text),
        };
        values.insert(name.to_owned(), value);
    }
    match settings.iter().find(|(name, _)| !values.contains_key(*name)) {
        Some((name, setting)) => Err(format!("{name}=… must be given: {}", setting.about)),
        None => Ok(values),
    }
}

/// Whether a query has this word outside its comments, as it does if it reads a table of that name.
pub fn mentions(sql: &str, name: &str) -> bool {
    let code = sql.lines().filter(|line| !line.trim_start().starts_with("--"));
    code.flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && c != '_')).any(|it| it.eq_ignore_ascii_case(name))
}

/// The tables that a query reads. A query that cannot be parsed reads none, and fails when it is run.
pub fn tables_read(sql: &str) -> Vec<String> {
    let read = Parsed::unbound(sql).ok().and_then(|parsed| resolve_table_references(&parsed.statement, true).ok());
    read.into_iter().flat_map(|(tables, _)| tables).map(|table| table.table().to_owned()).collect()
}
