//! A collector's identity, a ledger's enrollments, and moving a partition between ledgers.

mod collectors;
mod handover;

pub(crate) use collectors::collector_key;
pub use collectors::{Standing, standings};
pub use handover::Handover;
