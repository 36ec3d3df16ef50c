//! What a policy allows, and how far each of its rules reaches.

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
