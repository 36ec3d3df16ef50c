//! Finds credentials in text, under the encodings that are used to hide them, and masks them.
//!
//! Nothing here does I/O, and no secret is ever sent anywhere to be validated.

mod checksum;
mod decode;
mod formats;
mod mask;
mod registered;
mod scan;

pub use decode::{MAX_DEPTH, Step, peel, percent_decode};
pub use formats::{Format, Formats};
pub use mask::{Masked, without_markers};
pub use registered::Registered;
pub use scan::{Hit, SHORTEST_SCANNED, Scanner};

/// The key under which secrets are fingerprinted. Ledgers that are analysed together share one.
#[derive(Clone)]
pub struct FingerprintKey([u8; 32]);

impl FingerprintKey {
    pub fn new(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }

    /// Sixteen hex digits that stand for `secret`.
    pub fn fingerprint(&self, secret: &[u8]) -> String {
        blake3::keyed_hash(&self.0, secret).to_hex()[..16].to_owned()
    }

    /// An unrelated key for another purpose.
    pub fn derive(&self, purpose: &str) -> [u8; 32] {
        blake3::derive_key(purpose, &self.0)
    }
}
