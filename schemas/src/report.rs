//! What the ledger keeps of a report: hashes and counts, and no text from events.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Record;
use crate::word_enum::words;

words! {
    ReportFormat {
        Html = "html",
        Markdown = "markdown",
        Json = "json",
    }
}

words! {
    /// How far a report's data can be relied on.
    Confidence {
        Good = "good",
        /// Nothing is wrong, and something cannot be seen or proved.
        Limited = "limited",
        /// Something was lost, or has stopped.
        Impaired = "impaired",
    }
}

/// A report was made, and its files have these hashes.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SealedReport {
    /// The series that it belongs to.
    pub name: String,
    /// The `until` of the report before it. The first has none.
    #[schemars(with = "Option<String>")]
    pub since: Option<Timestamp>,
    /// When it read the ledger.
    #[schemars(with = "String")]
    pub until: Timestamp,
    /// It covers the records from this `seq`.
    pub first_seq: u64,
    /// The first `seq` that it does not cover, and that the next report starts from.
    pub next_seq: u64,
    /// The worst outcome of its checks on the data.
    pub confidence: Confidence,
    pub counts: ReportCounts,
    pub files: Vec<ReportFile>,
    /// The destinations that it is for.
    pub deliver: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ReportCounts {
    pub events: u64,
    /// Those of `events` that are dated before `since`.
    pub late_events: u64,
    pub new_findings: u64,
    pub continuing_findings: u64,
    pub closed_findings: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ReportFile {
    pub format: ReportFormat,
    pub bytes: u64,
    /// The file's BLAKE3 hash, in base64.
    pub hash: String,
}

impl ReportFormat {
    pub fn extension(self) -> &'static str {
        match self {
            Self::Html => "html",
            Self::Markdown => "md",
            Self::Json => "json",
        }
    }
}

impl Record for SealedReport {
    const TYPE: &'static str = "report";
}
