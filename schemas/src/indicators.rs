//! Lists of names, addresses, ranges and URLs that no sandbox should contact.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Record;

/// A list of indicators was added, replaced or removed. The newest such record names all the lists in force.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct IndicatorLists {
    /// Who made the change.
    pub by: String,
    /// In order of name.
    pub lists: Vec<IndicatorList>,
}

/// One list, and where its indicators are.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct IndicatorList {
    pub name: String,
    /// The file that it was read from.
    pub file: String,
    #[schemars(with = "String")]
    pub added: Timestamp,
    /// Who added it.
    pub by: String,
    /// How many indicators it has.
    pub count: u64,
    /// The BLAKE3 hash of the lines of all its parts.
    pub hash: String,
    /// The `seq` of its first `indicator_part` record. The others follow it.
    pub first_seq: u64,
    /// The first indicator of each part.
    pub parts: Vec<String>,
    /// The prefix lengths of its ranges.
    pub prefix_lengths: Vec<u8>,
}

/// Some of a list's indicators.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct IndicatorPart {
    /// A line for each: the indicator, a tab and its note. The lines of a list are sorted by their bytes.
    pub lines: String,
}

impl Record for IndicatorLists {
    const TYPE: &'static str = "indicator_lists";
}

impl Record for IndicatorPart {
    const TYPE: &'static str = "indicator_part";
}
