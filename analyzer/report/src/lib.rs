//! What people and other systems read: reports, allowlist reviews and the OCSF export.
//!
//! A [`Report`] says whether the data can be trusted ([`Trust`]), how much could be seen ([`Coverage`]) and what was
//! found. It renders as HTML, Markdown or JSON. [`allowlist`] compares a policy with past traffic, and [`ocsf`]
//! converts events and findings for a SIEM. [`story`] answers questions about one run, and [`later_changes()`] says what
//! has changed since a checkpoint.

pub mod allowlist;
mod blind_spots;
pub mod chart;
mod coverage;
mod findings;
mod later_changes;
mod names;
pub mod ocsf;
mod render;
mod report;
pub mod rollups;
mod scope;
pub mod story;
mod traffic;
mod trust;

pub use blind_spots::{BlindRules, TunnelledHost};
pub use coverage::{Coverage, SourceCoverage};
pub use findings::{Change, Expiring, Reported};
pub use later_changes::later_changes;
pub use names::{NameKind, UnknownName};
pub use render::format_of;
pub use report::Report;
pub use scope::{Previous, Scope};
pub use traffic::{Bucket, Destination, Traffic};
pub use trust::{Trust, TrustCheck, Verified};
