//! Summarises a finding's rows as its [`Profile`].

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::{Array, AsArray, Int64Array, ListArray, RecordBatch, StringViewArray};
use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};
use tollbook_engine::Result;
use tollbook_engine::findings::short_hash;
use tollbook_schemas::{Profile, RecordId};

use crate::rule_rows::{lists, number, numbers, text, texts};

/// A finding with this many traits keeps only a sample, and no judgement of another finding covers it.
const MAX_TRAITS: usize = 256;
/// The columns that a suppression cannot name.
const NEVER_SCOPED: [&str; 4] = ["seq", "origin", "severity", "summary"];

/// The columns of one batch that a profile is made from.
pub(crate) struct ProfileColumns {
    sizes: Int64Array,
    traits: ListArray,
    hosts: StringViewArray,
    /// The columns that a suppression can name.
    scopes: Vec<(String, StringViewArray)>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct ProfileBuilder {
    size: Option<u64>,
    traits: BTreeSet<String>,
    /// For each column, its only value so far, or `None` once it has had two. NULLs are ignored.
    values: BTreeMap<String, Option<String>>,
    shared_domain: Option<String>,
}

impl ProfileColumns {
    pub(crate) fn new(batch: &RecordBatch) -> Result<Self> {
        let scopes = batch.schema_ref().fields().iter().filter(|field| {
            let (name, kind) = (field.name(), field.data_type());
            !name.starts_with('_')
                && !NEVER_SCOPED.contains(&name.as_str())
                && (kind.is_string() || kind.is_integer() || *kind == DataType::Boolean)
        });
        Ok(Self {
            sizes: numbers(batch, "_size")?,
            traits: lists(batch, "_traits", DataType::Utf8View)?,
            hosts: texts(batch, "host")?,
            scopes: scopes.map(|it| Ok((it.name().clone(), texts(batch, it.name())?))).collect::<Result<_>>()?,
        })
    }
}

impl ProfileBuilder {
    pub(crate) fn add(&mut self, columns: &ProfileColumns, row: usize, has_left: bool) {
        self.size = self.size.max(number(&columns.sizes, row).map(|size| size.max(0) as u64));
        let traits = columns.traits.is_valid(row).then(|| columns.traits.value(row));
        let traits = traits.iter().flat_map(|list| list.as_string_view().iter().flatten());
        traits.chain(has_left.then_some("it left")).for_each(|name| self.add_trait(name));
        for (name, column) in &columns.scopes {
            text(column, row).into_iter().for_each(|value| self.add_value(name, Some(value)));
        }
        text(&columns.hosts, row).into_iter().for_each(|host| self.add_host(host));
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        self.size = self.size.max(other.size);
        other.traits.iter().for_each(|name| self.add_trait(name));
        other.values.iter().for_each(|(name, value)| self.add_value(name, value.as_deref()));
        other.shared_domain.iter().for_each(|domain| self.add_host(domain));
    }

    fn add_trait(&mut self, name: &str) {
        if !self.traits.contains(name) {
            self.traits.insert(name.into());
        }
        if self.traits.len() > MAX_TRAITS {
            self.traits.pop_last();
        }
    }

    fn add_value(&mut self, column: &str, value: Option<&str>) {
        match self.values.get_mut(column) {
            Some(known) => drop(known.take_if(|known| Some(known.as_str()) != value)),
            None => drop(self.values.insert(column.into(), value.map(Into::into))),
        }
    }

    fn add_host(&mut self, host: &str) {
        if self.shared_domain.as_deref() != Some(host) {
            self.shared_domain = Some(shared_labels(self.shared_domain.as_deref().unwrap_or(host), host));
        }
    }

    pub(crate) fn finish(self, credential: Option<String>, newest: Vec<RecordId>) -> Profile {
        let mixed = self.values.into_iter().filter(|(_, value)| value.is_none());
        let mixed: BTreeSet<String> = mixed.map(|(name, _)| name).collect();
        let shared_domain = self.shared_domain.filter(|domain| mixed.contains("host") && !domain.is_empty());
        // A judgement outlives the erasure of its finding, so it must quote nothing.
        let mut traits: BTreeSet<String> = self.traits.iter().map(|name| short_hash(name)).collect();
        if self.traits.len() == MAX_TRAITS {
            traits.insert(short_hash(&format!("{newest:?}")));
        }
        Profile { size: self.size, traits, credential, newest, mixed, shared_domain }
    }
}

/// The labels that both names end in.
fn shared_labels(one: &str, other: &str) -> String {
    let shared = one.rsplit('.').zip(other.rsplit('.')).take_while(|(a, b)| a == b);
    let mut labels: Vec<&str> = shared.map(|(label, _)| label).collect();
    labels.reverse();
    labels.join(".")
}
