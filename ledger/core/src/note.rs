//! Signed notes (c2sp.org/signed-note) with Ed25519 signatures and cosignatures (c2sp.org/tlog-cosignature).

#[cfg(feature = "write")]
mod signing;

use std::fmt;
use std::str::FromStr;

use data_encoding::{BASE64, HEXLOWER};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use sha2::{Digest, Sha256};

use crate::error::{Error, Result};
use crate::hash::{from_base64, serde_as_text};
#[cfg(feature = "write")]
pub use signing::SigningKey;

/// Room for 16 post-quantum signatures, the least that the specification asks a verifier to accept.
pub(crate) const MAX_NOTE_BYTES: u64 = 128 * 1024;
const MAX_NAME_BYTES: usize = 255;
const SIGNATURE_PREFIX: &str = "\u{2014} ";
const PRIVATE_PREFIX: &str = "PRIVATE+KEY+";

/// What a key signs. The values are the specification's signature types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyRole {
    Ledger = 1,
    Witness = 4,
}

/// A public key with its name, written `name+id+base64`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VerifierKey {
    name: String,
    role: KeyRole,
    key: ed25519_dalek::VerifyingKey,
}

/// Text and the signatures that came with it, none of them checked yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    text: String,
    signatures: Vec<Signature>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Signature {
    name: String,
    key_id: [u8; 4],
    bytes: Vec<u8>,
}

impl VerifierKey {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn role(&self) -> KeyRole {
        self.role
    }

    /// The key's id as it is written in the key itself.
    pub fn id_hex(&self) -> String {
        HEXLOWER.encode(&self.id())
    }

    fn id(&self) -> [u8; 4] {
        let hash = Sha256::new()
            .chain_update(&self.name)
            .chain_update([b'\n', self.role as u8])
            .chain_update(self.key.as_bytes())
            .finalize();
        [hash[0], hash[1], hash[2], hash[3]]
    }

    fn verifies(&self, message: &str, signature: &[u8]) -> bool {
        ed25519_dalek::Signature::from_slice(signature)
            .is_ok_and(|signature| self.key.verify_strict(message.as_bytes(), &signature).is_ok())
    }

    fn write_with(&self, material: &[u8; 32]) -> String {
        let typed = [&[self.role as u8], material.as_slice()].concat();
        format!("{}+{}+{}", self.name, self.id_hex(), BASE64.encode(&typed))
    }
}

impl Note {
    pub fn text(&self) -> &str {
        &self.text
    }

    pub(crate) fn signature_count(&self) -> usize {
        self.signatures.len()
    }

    pub(crate) fn with_signature_of(&self, key: &VerifierKey) -> Self {
        let own = self.signatures.iter().find(|line| line.name == key.name && line.key_id == key.id());
        Self { text: self.text.clone(), signatures: own.cloned().into_iter().collect() }
    }

    pub fn is_signed_by(&self, key: &VerifierKey) -> bool {
        let mut claimed = self.claiming(key).peekable();
        key.role == KeyRole::Ledger && claimed.peek().is_some() && claimed.all(|bytes| key.verifies(&self.text, bytes))
    }

    /// When `witness` cosigned this checkpoint, if it did.
    pub fn cosigned_at(&self, witness: &VerifierKey) -> Option<jiff::Timestamp> {
        self.claiming(witness).filter(|_| witness.role == KeyRole::Witness).find_map(|bytes| {
            let (time, signature) = bytes.split_first_chunk()?;
            let time = u64::from_be_bytes(*time);
            witness.verifies(&self.cosigned_message(time), signature).then_some(())?;
            jiff::Timestamp::from_second(time.try_into().ok()?).ok()
        })
    }

    fn cosigned_message(&self, time: u64) -> String {
        format!("cosignature/v1\ntime {time}\n{}", self.text)
    }

    fn claiming(&self, key: &VerifierKey) -> impl Iterator<Item = &[u8]> {
        let id = key.id();
        self.signatures.iter().filter(move |line| line.name == key.name && line.key_id == id).map(|line| &*line.bytes)
    }
}

impl FromStr for Note {
    type Err = Error;

    fn from_str(note: &str) -> Result<Self> {
        let invalid = |cause: &str| Error::Invalid(format!("not a signed note: {cause}"));
        if note.len() as u64 > MAX_NOTE_BYTES {
            return Err(invalid("it is too long"));
        }
        if note.bytes().any(|byte| byte < b' ' && byte != b'\n') {
            return Err(invalid("it holds a control character"));
        }
        let (text, lines) = note.rsplit_once("\n\n").ok_or_else(|| invalid("it has no signature"))?;
        let lines = lines.strip_suffix('\n').ok_or_else(|| invalid("it does not end with a signature line"))?;
        let signatures = lines.split('\n').map(Signature::parse).collect::<Option<_>>();
        Ok(Self {
            text: format!("{text}\n"),
            signatures: signatures.ok_or_else(|| invalid("a signature is malformed"))?,
        })
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.text)?;
        self.signatures.iter().try_for_each(|signature| write!(f, "{signature}"))
    }
}

impl Signature {
    fn parse(line: &str) -> Option<Self> {
        let (name, encoded) = line.strip_prefix(SIGNATURE_PREFIX)?.split_once(' ')?;
        let decoded = BASE64.decode(encoded.as_bytes()).ok()?;
        let (key_id, bytes) = decoded.split_first_chunk()?;
        // The decoder also accepts concatenated padded pieces, but a signature must have only one spelling.
        (is_valid_name(name) && !bytes.is_empty() && BASE64.encode(&decoded) == encoded).then(|| Self {
            name: name.to_owned(),
            key_id: *key_id,
            bytes: bytes.to_vec(),
        })
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let encoded = BASE64.encode(&[self.key_id.as_slice(), &self.bytes].concat());
        writeln!(f, "{SIGNATURE_PREFIX}{} {encoded}", self.name)
    }
}

impl FromStr for VerifierKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.starts_with(PRIVATE_PREFIX) {
            return Err(Error::Invalid("that is a private key; give the verifier key that `init` printed".into()));
        }
        let parse = || {
            let (name, id, role, material) = split_key(text)?;
            let key = ed25519_dalek::VerifyingKey::from_bytes(&material).ok()?;
            Some(Self { name: name.to_owned(), role, key }).filter(|key| key.id_hex() == id)
        };
        parse().ok_or_else(|| {
            Error::Invalid(
                "not an Ed25519 verifier key: expected NAME+8 hex digits+44 base64 characters, unaltered".into(),
            )
        })
    }
}

impl fmt::Display for VerifierKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.write_with(self.key.as_bytes()))
    }
}

serde_as_text!(Note);
serde_as_text!(VerifierKey);

fn split_key(text: &str) -> Option<(&str, &str, KeyRole, [u8; 32])> {
    let (name, rest) = text.split_once('+')?;
    let (id, material) = rest.split_once('+')?;
    let [role, material @ ..] = from_base64::<33>(material.as_bytes())?;
    let role = [KeyRole::Ledger, KeyRole::Witness].into_iter().find(|known| *known as u8 == role)?;
    is_valid_name(name).then_some((name, id, role, material))
}

fn is_valid_name(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.chars().any(|c| c == '+' || c.is_whitespace() || c.is_control())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(role: KeyRole) -> SigningKey {
        SigningKey::generate("example.test/log", role).unwrap()
    }

    #[test]
    fn a_note_verifies_under_its_key_and_no_other() {
        let signer = key(KeyRole::Ledger);
        let note: Note = Note::unsigned("one\n\ntwo\n".into()).sign(&signer).to_string().parse().unwrap();
        assert_eq!(note.text(), "one\n\ntwo\n");
        assert!(note.is_signed_by(&signer.public().to_string().parse().unwrap()));
        assert!(!note.is_signed_by(key(KeyRole::Ledger).public()));
    }

    #[test]
    fn a_cosignature_carries_its_time_and_is_no_signature() {
        let (signer, witness) = (key(KeyRole::Ledger), key(KeyRole::Witness));
        let note = Note::unsigned("one\n".into()).sign(&signer);
        let note: Note = format!("{note}{}", note.cosignature_line(&witness, 1234)).parse().unwrap();
        assert_eq!(note.cosigned_at(witness.public()).map(|time| time.as_second()), Some(1234));
        assert!(!note.is_signed_by(witness.public()));
        assert_eq!(note.cosigned_at(signer.public()), None);
    }

    #[test]
    fn a_private_key_reads_back_and_is_refused_as_a_verifier_key() {
        let text = key(KeyRole::Ledger).to_private_text();
        assert_eq!(SigningKey::from_private_text(&text).unwrap().to_private_text(), text);
        assert!(text.parse::<VerifierKey>().unwrap_err().to_string().contains("private key"));
    }
}
