//! Kafka between collectors and sealers: a [`Publisher`] sends a collector's spool, and a sealer's source consumes it.
//!
//! A ledger keeps its offset in each partition as a cursor, which is committed with the records. Partitions are therefore
//! assigned by configuration. A consumer group could move one to a ledger that does not know what has been sealed.

mod batch;
mod client;
mod consumer;
pub mod offsets;
mod publisher;
mod spool;

pub use batch::fingerprints_of;
pub use client::{Clients, KafkaSettings, Topic};
pub(crate) use consumer::{Payload, Subscription, TopicSource};
pub use publisher::{PUBLISHED_NAME, Publisher, unpublished_bytes};

/// The cursor named by this and a collector's name is its newest enrollment. A ledger that continues another inherits it.
pub const ENROLLED: &str = "collector/";
/// The longest name of a collector.
pub const MAX_NAME_BYTES: usize = 64;

fn is_plain(name: &str, most: usize) -> bool {
    (1..=most).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

/// Whether a collector may have this name.
pub fn is_collector_name(name: &str) -> bool {
    is_plain(name, MAX_NAME_BYTES) && !name.starts_with('.')
}
