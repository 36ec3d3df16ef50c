//! Rollups: summaries of `events`, each defined by one SQL file.
//!
//! A rollup's rows for a snapshot file are what its query returns for each of the file's row groups. That bounds the memory,
//! and lets anyone derive the same rows again from the file alone.

mod definition;
mod derivation;
pub(crate) mod stored;

pub(crate) use definition::Rollup;
pub(crate) use derivation::{Derivation, RollupWriter};
