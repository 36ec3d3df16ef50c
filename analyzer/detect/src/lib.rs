//! Runs the SQL files that users can read and change: detection rules and hunts.
//!
//! A [`Rule`] returns a row for each suspicious event, and its rows are grouped into findings. [`detect`] runs a
//! [`RuleSet`] over the whole ledger, and a [`Watcher`] runs it only on the actors that have new events. A
//! [`TriageRequest`] turns an analyst's decision into records. The caller appends findings and records to the ledger.

mod grouping;
mod hunt;
mod override_summary;
mod profile;
mod quota;
mod rule;
mod rule_rows;
mod runner;
mod triage;
mod watcher;

pub use hunt::Hunt;
pub use override_summary::{Override, OverrideKind};
pub use rule::{Case, Need, Rule, RuleSet, SECRET_SCAN, Watch};
pub use runner::{Detected, detect, run};
pub use triage::{Decision, Skipped, TriagePlan, TriageRequest};
pub use watcher::Watcher;
