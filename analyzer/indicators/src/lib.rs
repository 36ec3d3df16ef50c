//! Indicators: the names, addresses, ranges and URLs that a threat feed lists.
//!
//! A [`Feed`] is a file as it was published. [`Contents`] is its indicators, sorted and cut into parts for the ledger. [`Lists`]
//! reads the lists in force, and [`Lists::matches`] opens only the parts that could hold the destinations it is asked about.

mod bad_line;
mod contents;
pub mod delimited;
mod feed;
mod indicator;
mod lists;
mod matching;
mod shared_hosts;

pub use bad_line::BadLine;
pub use contents::Contents;
pub use feed::{Entry, Feed};
pub use indicator::Kind;
pub use indicator::refang;
pub use lists::{List, Lists};
pub use matching::{Match, Row};
