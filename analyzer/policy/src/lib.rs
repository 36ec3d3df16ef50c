//! Allowlist policies: deciding requests, and analysing and converting rules. No I/O, and no DataFusion.
//!
//! [`Matcher`] decides and explains requests, [`learn`] derives rules from traffic, [`lint()`] finds risky rules,
//! and [`dialects`] imports and exports other tools' allowlists.

mod breadth;
mod changes;
pub mod dialects;
mod explain;
mod index;
pub mod learn;
mod lint;
mod matcher;

pub use breadth::Breadth;
pub use changes::{Change, changes, last_changed};
pub use explain::Explanation;
pub use lint::{AfterDenialLint, Problem, lint};
pub use matcher::{Decision, Destination, History, Matcher, NamedRule, Request, rule_id};
