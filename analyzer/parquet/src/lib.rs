//! The Parquet files that a manifest seals: snapshot files, and the files of derived tables.
//!
//! A [`Layout`] says how one table's rows are stored, and a [`TableWriter`] stores them. A [`CheckedFile`] checks every read
//! against the sealed hash, and a [`FileTable`] gives such files to DataFusion, opening only those that a query could need.
//! [`audit`] checks the statistics that queries trust.

mod audit;
mod checked;
pub mod damage;
mod file_trees;
pub mod held_open_files;
mod layout;
mod rows_hash;
mod scan;
pub mod sync;
mod writing;

pub use audit::{Flaw, audit};
pub use checked::{CheckedFile, CheckedReader, Sealed};
pub use layout::{Layout, ROW_GROUP_ROWS};
pub use rows_hash::{RowSet, RowsHasher};
pub use scan::{Candidate, FileTable, FilesByUrl, RemoteFile, Source, StoreRegistry, Wanted};
pub use writing::{Encoded, TableWriter};
