//! Decides which run and phase an event belongs to. The answer does not depend on the order of the run records.
//!
//! A run's start can bind it to an address, a tap, a container, a proxy user or a conversation. The binding lasts until the
//! run ends or another run takes the name. Two runs that are both known to be alive share an address, which then names neither.
//!
//! [`RunTables`] holds all of a ledger's runs, nearly all of them in Parquet files. For a batch of events it loads an
//! [`Attribution`] with only the runs that could affect them.

mod attributes;
mod attribution;
mod declaration;
mod history;
mod names;
mod rows;
mod run;
mod runs;
mod shared_map;
mod spans;
mod tables;
#[cfg(test)]
mod tests;

pub use attribution::{Attributed, Attribution, Basis};
pub use names::EventKeys;
pub use rows::{AttributionHasher, KEY_COLUMNS};
pub use run::{MisdatedRecord, Run};
pub use tables::{FileId, NewFile, RangeReader, RunTables, TABLES_VERSION, TableFile, batches_of};
