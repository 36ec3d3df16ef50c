//! The state that a log's later lines need from its earlier ones.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tollbook_harness::transcript;

/// The state of [`Reader::normalize`](crate::Reader::normalize), to be stored with a file's position.
/// It is bounded, and holds no text that would need masking.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ParserState {
    /// The columns of the latest header, where they are not those that the log began with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) columns: Option<String>,
    /// Each VM's latest reading, by a hash of its id.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) totals: BTreeMap<String, Totals>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) transcript: Option<Box<transcript::State>>,
    /// Hashes of the requests that Pipelock has objected to and not yet logged as passed on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) audited_requests: Vec<String>,
    /// Whether the latest Zeek header is that of a log of connections that are still open.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) in_running_totals: bool,
    /// Suricata's latest total of the packets that its capture dropped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) dropped_packets: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Totals {
    pub time: Option<Timestamp>,
    /// Bytes out and in, by a hash of the device's id.
    pub devices: BTreeMap<String, [i64; 2]>,
}

impl ParserState {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}
