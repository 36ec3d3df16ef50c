//! What a collector publishes: a signed note, a zero byte, and records as lines of `type json` under zstd.

use std::io::Read;
use std::ops::Range;

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tollbook_ledger::{Hash, Note, SigningKey, VerifierKey};

/// The spaces make it an invalid checkpoint origin, so a batch's signature cannot pass for a checkpoint's.
const TITLE: &str = "tollbook batch v1\n";
/// Brokers accept a million bytes by default, and the note needs some of them.
pub(crate) const MAX_TEXT_BYTES: usize = 900_000;
const MAX_STREAM_BYTES: usize = 32;
const ZSTD_LEVEL: i32 = 1;

/// The signed part of a batch. It names its partition, since a copy in another would reach another sealer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Header {
    pub key: VerifierKey,
    /// Random, and new with each spool.
    pub stream: String,
    pub topic: String,
    pub partition: i32,
    /// The number of the batch's first record, so a missing batch shows how many records are missing.
    pub first: u64,
    /// A batch with no records is a heartbeat, which shows how far the numbers have come.
    pub count: u32,
    /// How many records the broker had acknowledged. It decreases only if the collector's disk is rolled back.
    pub acknowledged: u64,
    pub sent: Timestamp,
    /// Identifies the key under which secrets were fingerprinted.
    pub fingerprints: String,
    pub payload: Hash,
}

/// A batch whose signature is valid for the key that it names. Whether that key is enrolled is checked later.
pub(crate) struct Batch {
    pub header: Header,
    payload: Vec<u8>,
}

/// `text` has `header.count` lines.
pub(crate) fn encode(header: Header, text: &[u8], key: &SigningKey) -> Result<Vec<u8>> {
    let payload = zstd::bulk::compress(text, ZSTD_LEVEL)?;
    let header = serde_json::to_string(&Header { payload: Hash::of(&payload), ..header })?;
    Ok([Note::signed(format!("{TITLE}{header}\n"), key).to_string().as_bytes(), &[0], &payload].concat())
}

/// Identifies the scanner's fingerprint key without revealing it.
pub fn fingerprints_of(scanner: &tollbook_secrets::Scanner) -> String {
    Hash(scanner.key().derive("tollbook 2026 which fingerprint key")).to_hex()[..8].to_owned()
}

impl Header {
    pub(crate) fn numbers(&self) -> Range<u64> {
        self.first..self.first + u64::from(self.count)
    }
}

impl Batch {
    /// The error says what is wrong, and quotes nothing but a collector's name.
    pub(crate) fn decode(message: &[u8]) -> Result<Self, String> {
        let (note, payload) =
            memchr::memchr(0, message).map(|end| (&message[..end], &message[end + 1..])).ok_or("it is no batch")?;
        let note: Note = std::str::from_utf8(note).ok().and_then(|note| note.parse().ok()).ok_or("it is no batch")?;
        let header = note.text().strip_prefix(TITLE).ok_or("it is no batch that this version can read")?;
        let header: Header = serde_json::from_str(header).map_err(|_| "its heading is malformed")?;
        let is_in_bounds =
            (header.acknowledged..1 << 62).contains(&header.first) && super::is_plain(&header.stream, MAX_STREAM_BYTES);
        if !is_in_bounds || !super::is_collector_name(header.key.name()) {
            return Err("its heading is malformed".into());
        }
        if !note.is_signed_by(&header.key) || Hash::of(payload) != header.payload {
            return Err(format!("it is forged or changed: the signature of {} does not hold", header.key.name()));
        }
        Ok(Self { header, payload: payload.into() })
    }

    pub(crate) fn text(&self) -> Result<Vec<u8>, String> {
        let mut text = Vec::new();
        let read = zstd::stream::read::Decoder::with_buffer(&self.payload[..]).and_then(|mut decoder| {
            decoder.window_log_max(21)?;
            decoder.take(MAX_TEXT_BYTES as u64 + 1).read_to_end(&mut text)
        });
        let lines = memchr::memchr_iter(b'\n', &text).count();
        match read {
            Ok(bytes) if bytes <= MAX_TEXT_BYTES && lines == self.header.count as usize => Ok(text),
            _ => Err("it does not hold the records that it counts".into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use tollbook_ledger::KeyRole;

    use super::*;

    fn message(count: u32, text: &[u8]) -> Vec<u8> {
        let key = SigningKey::generate("host-1", KeyRole::Ledger).unwrap();
        let (stream, topic, fingerprints, sent, payload) =
            ("s".into(), "t".into(), String::new(), Timestamp::now(), Hash::default());
        let header = Header {
            key: key.public().clone(),
            stream,
            topic,
            partition: 0,
            first: 7,
            count,
            acknowledged: 7,
            sent,
            fingerprints,
            payload,
        };
        encode(header, text, &key).unwrap()
    }

    #[test]
    fn a_batch_reads_back_and_no_changed_or_shortened_copy_does() {
        let message = message(2, b"a 1\nb 2\n");
        let batch = Batch::decode(&message).unwrap();
        assert_eq!((batch.header.numbers(), batch.text().unwrap()), (7..9, b"a 1\nb 2\n".to_vec()));
        for at in 0..message.len() {
            let mut changed = message.clone();
            changed[at] ^= 1;
            assert!(Batch::decode(&changed).is_err() && Batch::decode(&message[..at]).is_err(), "{at}");
        }
    }

    #[test]
    fn a_signed_batch_that_miscounts_or_swells_is_not_read() {
        for message in [message(3, b"a 1\n"), message(50_000_000, &vec![b'\n'; 50_000_000])] {
            assert!(Batch::decode(&message).unwrap().text().is_err());
        }
    }
}
