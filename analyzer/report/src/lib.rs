//! What people and other systems read: reports, allowlist reviews and the OCSF export.
//!
//! A [`Report`] says whether the data can be trusted ([`Trust`]), how much could be seen ([`Coverage`]) and what was
//! found. It renders as HTML, Markdown or JSON. [`allowlist`] compares a policy with past traffic, and [`ocsf`]
//! converts events and findings for a SIEM. [`story`] answers questions about one run, and [`later_changes()`] says what
//! has changed since a checkpoint. [`questions`] has the answers that a command and a page share, and a [`Briefing`] is what
//! each of them shows beside a finding.

pub mod allowlist;
mod blind_spots;
mod briefing;
pub mod chart;
mod coverage;
mod findings;
mod host_filter;
mod later_changes;
mod markdown;
mod names;
pub mod next_steps;
pub mod ocsf;
pub mod questions;
mod render;
mod report;
pub mod rollups;
mod scope;
pub mod story;
mod traffic;
mod trust;
mod unicode_name;

pub use blind_spots::{BlindRules, TunnelledHost};
pub use briefing::{Briefing, Briefings, credential_of};
pub use coverage::{Coverage, SourceCoverage};
pub use findings::{Change, Expiring, Reported};
pub use host_filter::HostFilter;
pub use later_changes::later_changes;
pub use names::{NameKind, UnknownName};
pub use render::format_of;
pub use report::Report;
pub use scope::{Previous, Scope};
pub use traffic::{Bucket, Destination, Traffic};
pub use trust::{Trust, TrustCheck, Verified};
pub use unicode_name::unicode_name;
