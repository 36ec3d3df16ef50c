//! Finds credentials in text, under the encodings that are used to hide them, and masks them.
//!
//! A [`Scanner`] finds [`Hit`]s by a vendor's format, by registration, or by the name that a value is given.
//! [`Masked`] replaces them with markers, and the [`Omission`]s of a command line with their sizes.
//! Nothing here does I/O, and no secret is ever sent anywhere to be validated.

mod checksum;
mod command;
pub mod content;
mod decode;
mod env_file;
mod formats;
mod hit;
mod mask;
mod named;
mod registered;
mod scan;
mod shape;

pub use command::omissions_in_record;
pub use decode::{MAX_DEPTH, Step, decode_layers, percent_decode, percent_decoded};
pub use env_file::ENV_FILE;
pub use formats::{Format, Formats};
pub use hit::Hit;
pub use mask::{Masked, Omission, measured_markers, without_markers};
pub use named::Syntax;
pub use registered::Registered;
pub use scan::{SHORTEST_SCANNED, Scanner};
pub use shape::{SHARED_START, Shape, ValueClass};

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
