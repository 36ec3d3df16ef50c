//! Commitments to the list of each run's records, with which evidence proves that nothing was left out. Nothing here writes
//! to a ledger: what should be sealed is returned to the caller.
//!
//! Each snapshot seals a [`next_commitment`], with a part for each snapshot file, and [`prove_list`] takes one run's proof
//! from the newest. [`audit`] derives every commitment again from the ledger's records. A removal takes away records that this
//! needs, so its order is sealed with an [`annex`], which says how those records were listed.
//!
//! The record and its hashes are defined in `tollbook-evidence`, and specified in `docs/ledger-format.md`.

mod annex;
mod audit;
mod chain;
mod lister;
mod listing;
mod part_tree;
mod prove;
mod removals;
mod replay;
mod seal;

pub use annex::{Annex, annex};
pub use audit::{Audit, audit};
pub use chain::needed_commitments;
pub use prove::{Listed, prove_list};
pub use seal::{Next, next_commitment};
pub use tollbook_evidence::commitment::Commitment;
