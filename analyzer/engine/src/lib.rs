//! SQL over a ledger, on DataFusion. Nothing here writes to a ledger: what should be recorded is returned to the caller.
//!
//! A [`Store`] is one or more ledgers as of a checkpoint, with their runs, findings, policies and snapshot files. An
//! [`Engine`] runs read-only SQL over a store, within the limits of a [`ResourcePool`].
//!
//! From the bottom up: `rows` turns records into Arrow rows, each with its run from `tollbook-attribution`, and `snapshot`
//! writes those to Parquet, with their `rollups`. `events_table` reads them back through `tollbook-parquet`, which checks every
//! read, and `tables` builds the other tables.
//! `workarounds` holds every patch on DataFusion and Ballista.

pub mod batches;
#[cfg_attr(not(feature = "ballista"), path = "cluster/disabled.rs")]
pub mod cluster;
mod declared_runs;
mod empty_plans;
mod engine;
mod error;
mod error_message;
mod events_table;
mod limits;
mod lookup_name;
mod lookups;
mod note_tables;
mod options;
mod period;
pub mod races;
mod rollups;
mod rows;
pub mod snapshot;
pub mod sql_file;
mod store;
pub mod tables;
pub mod views;
mod workarounds;

use tollbook_parquet::{held_open_files, sync};
use tollbook_statement as statement;

pub use batches::Rows;
pub use declared_runs::RunChanges;
pub use engine::{Baselines, Engine, Materialized, Part, prepared};
pub use error::{Error, Result};
pub use limits::ResourcePool;
pub use lookup_name::LookupName;
pub use lookups::{Lookup, Lookups};
pub use options::Options;
pub use period::{Period, relative_time};
pub use statement::{Parameter, Parameters, between_sql};
pub use store::{Check, Follower, LEDGER_SPAN, SealedPolicy, Store, StoredEvent, event_batches};
pub use tables::{TableDescription, column_names, table_names};
pub use tollbook_attribution::{Attribution, Run};
pub use tollbook_findings as findings;
