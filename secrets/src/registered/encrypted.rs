//! A secret as it is kept on disk and in memory, so that neither a file nor a core dump shows it.

use std::ops::Range;

use data_encoding::BASE64_NOPAD;

use crate::FingerprintKey;

/// The secret XORed with BLAKE3's output. Its fingerprint is both the nonce and the authentication tag, as in SIV mode.
pub(super) struct Encrypted {
    key: [u8; 32],
    bytes: Vec<u8>,
}

impl Encrypted {
    pub(super) fn new(secret: &[u8], fingerprint: &str, key: &FingerprintKey) -> Self {
        let plain = Self::with_key(secret.to_vec(), fingerprint, key);
        Self { bytes: plain.decrypt(0..secret.len()), ..plain }
    }

    /// `None` unless it decrypts to a secret with that fingerprint.
    pub(super) fn from_base64(text: &str, fingerprint: &str, key: &FingerprintKey) -> Option<Self> {
        let encrypted = Self::with_key(BASE64_NOPAD.decode(text.as_bytes()).ok()?, fingerprint, key);
        (key.fingerprint(&encrypted.decrypt(0..encrypted.len())) == fingerprint).then_some(encrypted)
    }

    pub(super) fn to_base64(&self) -> String {
        BASE64_NOPAD.encode(&self.bytes)
    }

    pub(super) fn len(&self) -> usize {
        self.bytes.len()
    }

    pub(super) fn decrypt(&self, range: Range<usize>) -> Vec<u8> {
        let mut stream = blake3::Hasher::new_keyed(&self.key).finalize_xof();
        stream.set_position(range.start as u64);
        let mut plain = vec![0; range.len()];
        stream.fill(&mut plain);
        plain.iter_mut().zip(&self.bytes[range]).for_each(|(byte, encrypted)| *byte ^= encrypted);
        plain
    }

    fn with_key(bytes: Vec<u8>, fingerprint: &str, key: &FingerprintKey) -> Self {
        let key = blake3::keyed_hash(&key.derive("tollbook 2027 registered secrets"), fingerprint.as_bytes());
        Self { key: key.into(), bytes }
    }
}
