//! Witnessing, as c2sp.org/tlog-witness defines it: a second party cosigns each checkpoint that extends the last it saw.
//!
//! A ledger's operator calls [`cosign`] after writing, and [`external_checkpoints`] before, to detect a restored backup.
//! [`add_anchors`] gives a verification the witnesses' own checkpoints. The second party runs [`serve`].

mod client;
mod latest;
mod protocol;
mod server;
mod state;

pub use client::{Divergence, Witness, cosign, cosign_with_all};
pub use latest::{add_anchors, external_checkpoint, external_checkpoints};
pub use server::serve;
pub use state::WitnessState;
