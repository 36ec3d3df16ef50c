//! The matches of a scan, and resolving those that overlap.

use std::ops::Range;

use tollbook_schemas::SecretClass;

use crate::decode::{Step, percent_decode};
use crate::shape::Shape;

/// Past this many named values in one text, the rest are masked and measured as one. A marker is longer than most.
const MAX_NAMED: usize = 256;

/// A secret, and the range of the scanned text that reveals it.
#[derive(Clone, Debug, PartialEq)]
pub struct Hit {
    pub range: Range<usize>,
    pub kind: String,
    pub class: SecretClass,
    pub fingerprint: String,
    /// The decoding steps that revealed it, outermost first.
    pub steps: Vec<Step>,
    /// Whether the destination may receive it. `None` for a named value.
    pub expected: Option<bool>,
    pub checksum: Option<bool>,
    /// What detections may know of a value that is masked for its name.
    pub shape: Option<Shape>,
}

impl Hit {
    /// A hit in unencoded text, at a destination that may not receive it.
    pub fn new(range: Range<usize>, kind: &str, class: SecretClass, fingerprint: String) -> Self {
        let expected = (class != SecretClass::Named).then_some(false);
        Self { range, kind: kind.into(), class, fingerprint, steps: Vec::new(), expected, checksum: None, shape: None }
    }

    pub(crate) fn is_disguised(&self) -> bool {
        self.steps.iter().any(|step| step.disguises())
    }
}

/// Keeps one hit for each secret at each place.
pub(crate) fn merged(mut hits: Vec<Hit>) -> Vec<Hit> {
    hits.sort_by_key(|hit| (hit.range.start, std::cmp::Reverse(hit.range.end), hit.steps.len(), hit.class));
    let mut kept: Vec<Hit> = Vec::new();
    for hit in hits {
        let is_registered = |hit: &Hit| matches!(hit.class, SecretClass::Registered | SecretClass::Placeholder);
        let same = |earlier: &&mut Hit| {
            // Decoding again can lengthen a match. Two tokens in one compressed stream share a range, and are still two.
            let rematched =
                earlier.kind == hit.kind && !hit.steps.iter().any(|step| matches!(step, Step::Gzip | Step::Zlib));
            earlier.range.end > hit.range.start + 1 && (earlier.fingerprint == hit.fingerprint || rematched)
        };
        match kept.iter_mut().rev().take(8).find(same) {
            Some(earlier) => {
                let range = earlier.range.start..earlier.range.end.max(hit.range.end);
                // A registered secret takes precedence over a match of its format.
                if is_registered(&hit) && !is_registered(earlier) {
                    *earlier = hit;
                }
                earlier.range = range;
            }
            None => kept.push(hit),
        }
    }
    kept
}

/// Widens hits to whole characters and whole encoded words, and sorts them. The rest of an encoded word that holds
/// a credential is likely to be secret too.
pub(crate) fn widen(hits: &mut [Hit], text: &str) {
    hits.sort_by_key(|hit| hit.range.start);
    let in_word = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+-_".contains(byte);
    let mut word = 0..0;
    for hit in hits.iter_mut() {
        let (bytes, is_disguised) = (text.as_bytes(), hit.is_disguised());
        let Range { start, end } = &mut hit.range;
        if is_disguised {
            if !word.contains(start) {
                word.start = *start - bytes[..*start].iter().rev().take_while(in_word).count();
            }
            if *end > word.end {
                word.end = *end + bytes[*end..].iter().take_while(in_word).count();
                word.end = text.len()
                    - text[text.ceil_char_boundary(word.end)..].trim_start_matches('=').trim_start_matches("%3D").len();
            }
            (*start, *end) = (word.start, word.end);
        }
        (*start, *end) = (text.floor_char_boundary(*start), text.ceil_char_boundary(*end));
    }
    hits.sort_by_key(|hit| (hit.range.start, hit.steps.len()));
}

/// Where `text` is a JSON object, confines each hit to one string or number, so that it is still JSON once masked.
pub(crate) fn keep_json_whole(hits: &mut Vec<Hit>, text: &str) {
    if hits.is_empty() || !text.starts_with('{') || serde_json::from_str::<serde::de::IgnoredAny>(text).is_err() {
        return;
    }
    let is_escaped = |at: usize| text[..at].bytes().rev().take_while(|byte| *byte == b'\\').count() % 2 == 1;
    let quotes: Vec<usize> = memchr::memchr_iter(b'"', text.as_bytes()).filter(|at| !is_escaped(*at)).collect();
    hits.retain_mut(|hit| {
        let Range { start, end } = &mut hit.range;
        let quotes_before = quotes.partition_point(|at| at < start);
        if quotes_before % 2 == 0 {
            return text[*start..*end].parse::<f64>().is_ok();
        }
        *end = quotes[quotes_before].min(*end);
        (*start, *end) = (*start - usize::from(is_escaped(*start)), *end - usize::from(is_escaped(*end)));
        start < end
    });
}

/// The parts of the `named` values that no hit in `known` covers. Both are in order.
pub(crate) fn uncovered(mut named: Vec<Hit>, known: &[Hit], text: &str) -> Vec<Hit> {
    // Percent-decoding blurs where a value ends, so there the text as sent decides.
    named.dedup_by(|next, kept| {
        let is_inside = next.range.start < kept.range.end;
        if is_inside && (next.is_disguised() || next.steps == [Step::Json]) {
            kept.range.end = kept.range.end.max(next.range.end);
        }
        is_inside
    });
    if let Some(end) = named.get(MAX_NAMED..).and_then(<[Hit]>::last).map(|last| last.range.end) {
        named.truncate(MAX_NAMED);
        named[MAX_NAMED - 1].range.end = end;
    }
    let (mut parts, mut known, mut covered) = (Vec::new(), known.iter().peekable(), 0);
    for hit in named {
        let mut add = |range: Range<usize>| {
            let is_whole = range == hit.range;
            let has_data = |part: &str| percent_decode(part.as_bytes()).iter().any(u8::is_ascii_alphanumeric);
            if is_whole || text.get(range.clone()).is_some_and(has_data) {
                parts.push(Hit { range, ..hit.clone() });
            }
        };
        while let Some(other) = known.next_if(|other| other.range.start < hit.range.end) {
            add(covered.max(hit.range.start)..other.range.start);
            covered = covered.max(other.range.end);
        }
        add(covered.max(hit.range.start)..hit.range.end);
    }
    parts
}
