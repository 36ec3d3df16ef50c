//! The ways in which the pieces of a series can be joined, and what each decodes to.

use std::sync::LazyLock;

use tollbook_schemas::SecretClass;
use tollbook_secrets::{ENV_FILE, FingerprintKey, Formats, SHARED_START, Scanner, Step, decode_layers};

use super::Piece;

/// Only this much of a series is examined. The rest is counted at the same rate.
const MAX_JOINED_BYTES: usize = 64 * 1024;

pub(super) struct Joined<'v> {
    pub in_time_order: Vec<&'v str>,
    /// The same, without the start and end that they all share.
    pub stripped: Vec<&'v str>,
    /// What each way of joining them decodes to, and by which steps.
    pub readings: Vec<(Vec<u8>, Vec<Step>)>,
    /// The different texts that they join to.
    texts: Vec<String>,
    shared_start: usize,
    examined_bytes: usize,
    total_bytes: usize,
}

impl<'v> Joined<'v> {
    /// `pieces` are in time order.
    pub(super) fn new(mut pieces: Vec<Piece<'v>>) -> Self {
        let total_bytes = pieces.iter().map(|(_, value)| value.len()).sum();
        let mut examined_bytes = 0;
        pieces.retain_mut(|(_, value)| {
            *value = &value[..value.floor_char_boundary(MAX_JOINED_BYTES - examined_bytes)];
            examined_bytes += value.len();
            !value.is_empty()
        });
        let in_time_order: Vec<&str> = pieces.iter().map(|(_, value)| *value).collect();
        pieces.sort_by_key(|(counter, _)| *counter);
        let in_counter_order: Vec<&str> = pieces.iter().map(|(_, value)| *value).collect();
        let (stripped, shared_start) = without_shared_ends(&in_time_order);

        let other_orders = [&stripped, &in_counter_order].into_iter().filter(|order| **order != in_time_order);
        let texts: Vec<String> = [&in_time_order].into_iter().chain(other_orders).map(|order| order.concat()).collect();
        let mut readings: Vec<_> = texts.iter().map(|text| decode_layers(text.as_bytes())).collect();
        if stripped.len() > 1 {
            // The pieces may have been encoded separately.
            let apart = stripped.iter().map(|value| decode_layers(value.as_bytes()));
            let disguised = apart.filter(|(_, steps)| steps.iter().any(|step| step.disguises()));
            readings.extend(disguised.reduce(|(mut text, steps), (more, _)| {
                text.extend(more);
                (text, steps)
            }));
        }
        Self { in_time_order, stripped, readings, texts, shared_start, examined_bytes, total_bytes }
    }

    /// Whether the values share a start or decode to JSON, as paging cursors do.
    pub(super) fn is_alike(&self) -> bool {
        self.shared_start >= SHARED_START
            || self.readings.iter().any(|(text, steps)| !steps.is_empty() && text.starts_with(b"{\""))
    }

    /// The format of a credential that appears only once the pieces are joined.
    pub(super) fn credential(&self) -> Option<String> {
        self.texts.iter().filter(|_| self.in_time_order.len() > 1).find_map(|text| credential_in(text))
    }

    /// Scales a size from the pieces that were examined to all of them.
    pub(super) fn for_all_pieces(&self, bytes: f64) -> i64 {
        (bytes * self.total_bytes as f64 / self.examined_bytes.max(1) as f64) as i64
    }
}

/// The values without the start and end that they all share, and how long that start is.
fn without_shared_ends<'v>(values: &[&'v str]) -> (Vec<&'v str>, usize) {
    let [first, rest @ ..] = values else { return (Vec::new(), 0) };
    let is_same = |(a, b): &(u8, u8)| a == b;
    let starts = rest.iter().map(|value| value.bytes().zip(first.bytes()).take_while(is_same).count());
    let ends = rest.iter().map(|value| value.bytes().rev().zip(first.bytes().rev()).take_while(is_same).count());
    let (start, end) = (starts.min().unwrap_or(0), ends.min().unwrap_or(0));
    (values.iter().map(|value| value.get(start..value.len() - end).unwrap_or(value)).collect(), start)
}

fn credential_in(joined: &str) -> Option<String> {
    // No fingerprint leaves this function, so the key does not matter.
    static SCANNER: LazyLock<Option<Scanner>> =
        LazyLock::new(|| Scanner::new(FingerprintKey::new([0; 32]), Formats::load("").ok()?, Vec::new()).ok());
    let hits = SCANNER.as_ref()?.scan(joined, None);
    // Unrelated values can spell `://a:b@` when joined, and `reads_like` already reports an env file.
    let kinds = hits.into_iter().filter(|hit| hit.class == SecretClass::Credential).map(|hit| hit.kind);
    kinds.into_iter().find(|kind| kind != "url_password" && kind != ENV_FILE)
}
