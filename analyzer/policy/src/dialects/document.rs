//! YAML, JSON and TOML as one tree, in which every value knows its line.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::Spanned;
use tollbook_schemas::policy::ParseError;
use toml::de::{DeTable, DeValue};

use super::Diagnostic;

pub(super) struct Node {
    pub line: u64,
    value: Value,
}

enum Value {
    Null,
    /// Numbers and truth values too.
    Text(String),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

/// The lines of a text, by the byte at which each starts.
pub(super) struct Lines(Vec<usize>);

/// The documents of a YAML or JSON file. The parser's own budgets bound depth, size and the expansion of aliases.
pub(super) fn yaml_documents(text: &str) -> Result<Vec<Node>, Diagnostic> {
    let options = serde_saphyr::options! { with_snippet: false, strict_booleans: true };
    serde_saphyr::from_str_multiple_with_options(text, options).map_err(|error| {
        let cause = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
        Diagnostic { line: error.location().map(|place| place.line()), ..Diagnostic::general(cause) }
    })
}

pub(super) fn yaml(text: &str) -> Result<Node, Diagnostic> {
    let mut documents = yaml_documents(text)?.into_iter();
    match (documents.next(), documents.next()) {
        (Some(only), None) => Ok(only),
        (_, Some(second)) => Err(second.error("a second document starts here; give each a file of its own")),
        (None, None) => Err(Diagnostic::general("it is empty")),
    }
}

pub(super) fn toml(text: &str) -> Result<Node, Diagnostic> {
    let table = DeTable::parse(text).map_err(|error| {
        let ParseError { line, cause } = ParseError::in_toml(text, &error);
        Diagnostic::at(line, cause)
    })?;
    Ok(from_toml(&DeValue::Table(table.into_inner()), 0, &Lines::of(text)))
}

fn from_toml(value: &DeValue, start: usize, lines: &Lines) -> Node {
    let child = |it: &toml::Spanned<DeValue>| from_toml(it.get_ref(), it.span().start, lines);
    let value = match value {
        DeValue::String(text) => Value::Text(text.to_string()),
        DeValue::Integer(number) => Value::Text(number.to_string()),
        DeValue::Float(number) => Value::Text(number.to_string()),
        DeValue::Boolean(truth) => Value::Text(truth.to_string()),
        DeValue::Datetime(time) => Value::Text(time.to_string()),
        DeValue::Array(items) => Value::List(items.iter().map(child).collect()),
        DeValue::Table(table) => {
            let mut entries: Vec<_> = table.iter().map(|(key, it)| (key.get_ref().to_string(), child(it))).collect();
            entries.sort_by_key(|(_, node)| node.line);
            Value::Map(entries)
        }
    };
    Node { line: lines.number_at(start), value }
}

impl Lines {
    pub(super) fn of(text: &str) -> Self {
        Self(std::iter::once(0).chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect())
    }

    pub(super) fn number_at(&self, byte: usize) -> u64 {
        self.0.partition_point(|start| *start <= byte) as u64
    }

    pub(super) fn start_of(&self, line: u64) -> Option<usize> {
        self.0.get((line as usize).saturating_sub(1)).copied()
    }
}

impl Node {
    pub(super) fn error(&self, cause: impl Into<String>) -> Diagnostic {
        Diagnostic::at(self.line, cause)
    }

    /// A key without a value counts as absent.
    pub(super) fn get(&self, key: &str) -> Option<&Self> {
        let (_, node) = self.entries().ok()?.iter().find(|(own, _)| own == key)?;
        (!matches!(node.value, Value::Null)).then_some(node)
    }

    pub(super) fn text_at(&self, key: &str) -> Result<Option<&str>, Diagnostic> {
        self.get(key).map(Self::text).transpose()
    }

    /// Empty if the key is absent.
    pub(super) fn list_at(&self, key: &str) -> Result<&[Self], Diagnostic> {
        match self.get(key) {
            None => Ok(&[]),
            Some(Self { value: Value::List(items), .. }) => Ok(items),
            Some(other) => Err(other.error(format!("`{key}` must be a list"))),
        }
    }

    pub(super) fn text(&self) -> Result<&str, Diagnostic> {
        match &self.value {
            Value::Text(text) => Ok(text),
            _ => Err(self.error("a single value is expected here")),
        }
    }

    pub(super) fn entries(&self) -> Result<&[(String, Self)], Diagnostic> {
        match &self.value {
            Value::Map(entries) => Ok(entries),
            Value::Null => Ok(&[]),
            _ => Err(self.error("keys with values are expected here")),
        }
    }

    /// What a list or a map holds, each with its key if it has one.
    pub(super) fn children(&self) -> Vec<(Option<&str>, &Self)> {
        match &self.value {
            Value::List(items) => items.iter().map(|item| (None, item)).collect(),
            Value::Map(entries) => entries.iter().map(|(key, node)| (Some(key.as_str()), node)).collect(),
            Value::Null | Value::Text(_) => Vec::new(),
        }
    }

    /// A canonical text of the node, for comparing nodes. Empty if it holds no values.
    pub(super) fn content(&self) -> String {
        let part = |(key, node): (Option<&str>, &Self)| {
            Some(node.content()).filter(|it| !it.is_empty()).map(|it| format!("{}({it})", key.unwrap_or_default()))
        };
        let mut parts: Vec<String> = self.children().into_iter().filter_map(part).collect();
        parts.sort();
        self.text().map_or_else(|_| parts.concat(), |text| format!("{text:?}"))
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let spanned = Spanned::<Value>::deserialize(deserializer)?;
        Ok(Self { line: spanned.defined.line(), value: spanned.value })
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue)
    }
}

struct AnyValue;

impl<'de> Visitor<'de> for AnyValue {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("text, a number, a list or a map")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, truth: bool) -> Result<Value, E> {
        Ok(Value::Text(truth.to_string()))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(Value::Text(number.to_string()))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(Value::Text(number.to_string()))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(Value::Text(number.to_string()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(Value::Text(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Value::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose()).collect::<Result<_, _>>().map(Value::Map)
    }
}
