//! The name that a user gives to a lookup table.

use std::borrow::Borrow;

use serde::Deserialize;

use crate::tables;

/// A name that SQL can use without quotes, and that no shipped table has.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct LookupName(String);

impl LookupName {
    /// In lower case.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for LookupName {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for LookupName {
    type Error = String;

    fn try_from(written: String) -> Result<Self, String> {
        let name = written.to_ascii_lowercase();
        let is_word = name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        match () {
            () if !is_word => {
                Err(format!("the table name {written:?} must be a letter, and then letters, digits or `_`"))
            }
            () if tables::find(&name).is_ok() => Err(format!("there is a table {name} already; choose another name")),
            () => Ok(Self(name)),
        }
    }
}
