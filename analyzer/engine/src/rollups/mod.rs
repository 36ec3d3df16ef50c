//! Rollups: summaries of `events`, each defined by one SQL file.

pub(crate) mod stored;
