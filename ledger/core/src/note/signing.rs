//! Private keys, and signing notes with them.

use ed25519_dalek::Signer;

use super::{KeyRole, MAX_NAME_BYTES, Note, PRIVATE_PREFIX, Signature, VerifierKey, is_valid_name, split_key};
use crate::error::{Error, Result};
use crate::random_bytes;

/// An Ed25519 private key, with its name and role.
pub struct SigningKey {
    public: VerifierKey,
    key: ed25519_dalek::SigningKey,
}

impl SigningKey {
    pub fn generate(name: &str, role: KeyRole) -> Result<Self> {
        if !is_valid_name(name) {
            return Err(Error::Invalid(format!(
                "{name:?} cannot name a key: use 1 to {MAX_NAME_BYTES} bytes with no space and no '+', such as audit.example.com/sandboxes"
            )));
        }
        Ok(Self::from_seed(name, role, &random_bytes()?))
    }

    fn from_seed(name: &str, role: KeyRole, seed: &[u8; 32]) -> Self {
        let key = ed25519_dalek::SigningKey::from_bytes(seed);
        Self { public: VerifierKey { name: name.to_owned(), role, key: key.verifying_key() }, key }
    }

    pub fn public(&self) -> &VerifierKey {
        &self.public
    }

    /// The form that Go's `note.NewSigner` reads. Not `Display`, so that it cannot be printed by accident.
    pub fn to_private_text(&self) -> String {
        format!("{PRIVATE_PREFIX}{}\n", self.public.write_with(self.key.as_bytes()))
    }

    pub fn from_private_text(text: &str) -> Option<Self> {
        let (name, id, role, seed) = split_key(text.trim().strip_prefix(PRIVATE_PREFIX)?)?;
        Some(Self::from_seed(name, role, &seed)).filter(|key| key.public.id_hex() == id)
    }
}

impl Note {
    /// `text` ends in a newline.
    pub(crate) fn unsigned(text: String) -> Self {
        Self { text, signatures: Vec::new() }
    }

    /// `text` ends in a newline, and has no other control character.
    pub fn signed(text: String, key: &SigningKey) -> Self {
        Self::unsigned(text).sign(key)
    }

    pub(crate) fn sign(mut self, key: &SigningKey) -> Self {
        let bytes = key.key.sign(self.text.as_bytes()).to_bytes().to_vec();
        self.signatures.push(Signature { name: key.public.name.clone(), key_id: key.public.id(), bytes });
        self
    }

    /// The signature line by which `witness` says that it saw this checkpoint at `time`, in epoch seconds.
    pub fn cosignature_line(&self, witness: &SigningKey, time: u64) -> String {
        let signature = witness.key.sign(self.cosigned_message(time).as_bytes());
        let bytes = [time.to_be_bytes().as_slice(), &signature.to_bytes()].concat();
        Signature { name: witness.public.name.clone(), key_id: witness.public.id(), bytes }.to_string()
    }
}
