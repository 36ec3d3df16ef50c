//! Runs the SQL files that users can read and change: detection rules and hunts.
//!
//! A [`Rule`] returns a row for each suspicious event, and its rows are grouped into findings. A [`Detector`] runs rules on a
//! ledger one part at a time, and can go on from where it stopped; [`detect`] is one that starts from nothing. A
//! [`TriageRequest`] turns an analyst's decision into records. The caller appends findings and records to the ledger.

mod detected;
mod detector;
mod grouping;
mod hunt;
mod override_summary;
mod profile;
mod quota;
mod rule;
mod rule_files;
mod rule_rows;
mod rule_set;
mod triage;

pub use detected::Detected;
pub use detector::{Cache, Detector, detect, resume, run};
pub use hunt::{Hunt, Hunts};
pub use override_summary::{Override, OverrideKind};
pub use rule::{Case, Need, Rule, RuleView, SECRET_SCAN, Signal, Subject};
pub use rule_set::RuleSet;
pub use triage::{Decision, Skipped, TriagePlan, TriageRequest};
