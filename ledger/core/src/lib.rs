//! Tollbook's ledger: records in hash-chained blocks under signed checkpoints.
//!
//! [`Ledger`] reads, and [`verify`] checks a folder that may have been tampered with.
//! `Writer` appends; it and all code that signs need the `write` feature.
//! A reader skips most headers by way of sealed summaries (`summary.rs`) and untrusted hints (`index.rs`).
//! Records are opaque here, except for the ledger's own in [`control`]. `docs/ledger-format.md` specifies every byte.

mod block;
mod checkpoint;
pub mod control;
pub mod durable;
mod error;
mod file_tree;
#[cfg(fuzzing)]
pub mod fuzzing;
mod hash;
mod header;
mod in_place_rewrite;
mod index;
mod key_history;
#[cfg(feature = "write")]
mod keystore;
mod layout;
pub mod manifest;
pub mod merkle;
mod note;
mod ranges;
mod reader;
pub mod remote;
pub mod segment;
pub mod storage;
mod summary;
pub mod verify;
#[cfg(feature = "write")]
mod writer;

pub use block::{Body, Record, RecordTree};
pub use checkpoint::{Checkpoint, Cosignature, SignedCheckpoint, WitnessPolicy};
pub use error::{Error, KnownLedger, Result};
pub use file_tree::FileTree;
pub use hash::{Hash, from_base64};
pub use header::{Class, Header};
pub use key_history::KeyHistory;
pub use layout::{DataDir, segment_name};
pub use note::{KeyRole, Note, VerifierKey};
pub use ranges::Ranges;
pub use reader::{BlockTree, Ledger, StoredBlock};
#[cfg(feature = "write")]
pub use {
    block::{Batch, Block},
    hash::random_bytes,
    keystore::KeysDir,
    note::SigningKey,
    writer::{ExternalCheckpoint, Writer},
};
