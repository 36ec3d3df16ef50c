//! The `Idempotency-Key`s that have been seen. Each is a cursor, so it is committed with its request's records.

use std::collections::VecDeque;
use std::ops::Range;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tollbook_ledger::Writer;
use tollbook_secrets::Scanner;

use super::Refusal;

const PREFIX: &str = "request/";
const KEPT_SECONDS: i64 = 24 * 3600;
/// Limited because every segment's header repeats them all.
const KEPT_KEYS: usize = 50_000;

/// Keyed hashes of the key and the body, since either may hold a secret.
pub struct RequestKey {
    name: String,
    body: String,
}

/// When it was first seen, its body's hash, and the start and end of its records.
#[derive(Serialize, Deserialize)]
struct Seen(i64, String, u64, u64);

/// Pairs of a time and a cursor's name, oldest first.
#[derive(Default)]
pub(super) struct RequestKeys(VecDeque<(i64, String)>);

impl RequestKey {
    /// Each sender has keys of its own.
    pub(crate) fn new(scanner: &Scanner, sender: &str, key: &[u8], target: &str, body: &[u8]) -> Self {
        let secret = scanner.key().derive("tollbook 2026 idempotency keys");
        let hash = |first: &str, second: &[u8]| {
            blake3::Hasher::new_keyed(&secret).update(first.as_bytes()).update(&[0]).update(second).finalize().to_hex()
        };
        Self { name: format!("{PREFIX}{}", &hash(sender, key)[..32]), body: hash(target, body)[..16].to_owned() }
    }

    /// The records of the request that first came with this key.
    pub(super) fn earlier(&self, writer: &Writer) -> Result<Option<Range<u64>>, Refusal> {
        match writer.cursor(&self.name).0.and_then(|value| Seen::deserialize(value).ok()) {
            Some(Seen(_, body, ..)) if body != self.body => Err(Refusal::KeyReused),
            seen => Ok(seen.map(|Seen(.., start, end)| start..end)),
        }
    }
}

impl RequestKeys {
    pub(super) fn of(writer: &Writer) -> Self {
        let time = |value: &Value| Seen::deserialize(value).map_or(0, |seen| seen.0);
        let mut keys: Vec<_> =
            writer.cursors_with_prefix(PREFIX).into_iter().map(|(name, it)| (time(&it), name)).collect();
        keys.sort();
        Self(keys.into())
    }

    pub(super) fn remember(&mut self, writer: &mut Writer, key: RequestKey, seqs: &Range<u64>) {
        let now = Timestamp::now().as_second();
        let is_full = |keys: &VecDeque<_>| keys.len() >= KEPT_KEYS;
        while is_full(&self.0) || self.0.front().is_some_and(|(time, _)| now - time > KEPT_SECONDS) {
            self.0.pop_front().into_iter().for_each(|(_, name)| writer.set_cursor(name, Value::Null));
        }
        writer.set_cursor(key.name.clone(), json!(Seen(now, key.body, seqs.start, seqs.end)));
        self.0.push_back((now, key.name));
    }
}
