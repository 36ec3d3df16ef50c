//! Brings logs and sensors' events to the ledger, parsed, masked and encoded, and each exactly once.
//!
//! Files and FIFOs, HTTP with OTLP, syslog, Kafka and the sensors each implement [`Source`] and hand [`Submission`]s to a
//! [`Sink`]. A submission carries its [`Idempotency`]: a file position, a request's key, a Kafka offset or its lines'
//! digests. The sink commits that together with the records, through a [`Deduplicator`].
//!
//! To add a source, write a module with its `Source`, and add its keys to `settings.rs`; docs/architecture.md has the steps.

mod copies;
mod downtime;
mod encode;
mod files;
pub mod hooks;
mod http;
pub mod kafka;
mod mixed_formats;
mod options;
mod sensor;
mod settings;
mod sink;
mod source;
mod status;
mod streams;
mod syslog;

pub use copies::{DigestIndex, Lines, Provenance, digests_of_erased, inherit_digests};
pub use downtime::{note_alive, note_stop, seal_downtime};
pub use encode::{Counts, Encoded, encode_events, encode_run_record};
pub use http::HttpSettings;
pub use options::{ReadOptions, guest_addresses};
pub use sensor::Pump;
pub use settings::{CheckedSources, SourceSettings, SourceTable};
pub use sink::{Answer, CursorChanges, Deduplicator, Idempotency, Pending, Receipt, Refusal, Sink, Submission};
pub use source::{Shared, Source};
pub use status::{LiveStatus, SourceStatus, Status};
pub use streams::{Advance, KnownStreams, Resumption, position_key, stream_prefix};

/// Locks a mutex, even if a thread panicked while holding it.
pub fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
