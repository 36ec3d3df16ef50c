//! Kafka between collectors and sealers. This is what both ends and the commands share; `serve` has the threads.
//!
//! A ledger keeps its place in each partition as marks, which are committed with the records. Partitions are therefore
//! given to sealers by configuration, and never by a consumer group, whose rebalancing no ledger would hear of.

pub(crate) mod batch;
pub(crate) mod client;
mod collectors;
mod handover;
pub(crate) mod places;
pub(crate) mod spool;

pub(crate) use client::Settings;
pub(crate) use collectors::{ENROLLED, collector_key};
pub use collectors::{Standing, standings};
pub use handover::Handover;
