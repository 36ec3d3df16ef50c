//! Reading a ledger for people and programs.
//!
//! The console and the SQL endpoint run their queries through one [`QueryService`], at low priority and within limits, for
//! the people in [`Accounts`]. They share with the command line the way in which [`cells`] become text and CSV, and the
//! making of evidence ([`prove`]). An [`Analysis`] verifies ledgers and then runs the rules on them. An [`AccessLog`] seals who
//! asked for what.

mod access_log;
mod accounts;
mod analysis;
mod background;
pub mod cells;
mod evidence;
mod export_cursor;
mod service;

pub use access_log::AccessLog;
pub use accounts::{Accounts, Person, Role, new_secret};
pub use analysis::Analysis;
pub use background::Background;
pub use evidence::{Proved, Written, prove};
pub use export_cursor::ExportCursor;
pub use service::{Limit, QueryService};
