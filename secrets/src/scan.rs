//! The search itself: formats and registered secrets, in a text and in all that it decodes to.

use std::ops::Range;

use tollbook_schemas::SecretClass;

use crate::decode::{self, ALPHABETS, Alphabet, MAX_DEPTH, Step};
use crate::registered::{FRAGMENT_LEN, Index};
use crate::{FingerprintKey, Formats, Registered};

/// Text that is shorter than this holds no secret, and no marker.
pub const SHORTEST_SCANNED: usize = crate::mask::MARKER_START.len();
/// An AWS key id. Labels that are no longer than this, with their dots, are not worth joining.
const SHORTEST_CREDENTIAL: usize = 20;

pub struct Scanner {
    key: FingerprintKey,
    formats: Formats,
    registered: Vec<Registered>,
    index: Index,
}

/// A secret, and the bytes of the scanned text that give it away.
#[derive(Clone, Debug, PartialEq)]
pub struct Hit {
    pub range: Range<usize>,
    pub kind: String,
    pub class: SecretClass,
    pub fingerprint: String,
    /// Outermost first.
    pub steps: Vec<Step>,
    /// Whether the destination may receive it.
    pub expected: bool,
    pub checksum: Option<bool>,
}

/// One text's scan. Hits are found in decoded text, and their ranges are mapped outwards as each level returns.
struct Search<'a> {
    scanner: &'a Scanner,
    destination: Option<&'a str>,
    /// Decoded bytes still allowed.
    budget: usize,
    hits: Vec<Hit>,
}

/// However a text is compressed or nested, the work stays in proportion to its length.
pub(crate) fn budget_for(len: usize) -> usize {
    4096 + 64 * len
}

impl Scanner {
    pub fn new(key: FingerprintKey, formats: Formats, registered: Vec<Registered>) -> Result<Self, String> {
        Ok(Self { index: Index::new(&key, &registered)?, key, formats, registered })
    }

    pub fn key(&self) -> &FingerprintKey {
        &self.key
    }

    pub fn registered(&self) -> &[Registered] {
        &self.registered
    }

    /// Every secret in `text`, by position. `destination` is the normalised host that it was sent to.
    pub fn scan(&self, text: &str, destination: Option<&str>) -> Vec<Hit> {
        self.search(text, destination, |search| search.level(text.as_bytes(), 0))
    }

    /// As [`Self::scan`], for a host name: encoded text is also followed across its labels.
    pub fn scan_host(&self, host: &str, destination: Option<&str>) -> Vec<Hit> {
        // The domain is scanned apart, or a token's tail could swallow it and hide where the token went.
        let domain_at = host.trim_end_matches('.').rmatch_indices('.').nth(1).map_or(0, |(dot, _)| dot);
        let (front, domain) = host.as_bytes().split_at(domain_at);
        self.search(host, destination, |search| {
            search.level(front, 0);
            if let Some(joined) =
                (front.len() > SHORTEST_CREDENTIAL).then(|| decode::unescaped(Step::Labels, front)).flatten()
            {
                search.through_escapes(Step::Labels, front, |search| search.level(&joined, 1));
            }
            search.mapped(
                None,
                |search| search.level(domain, 0),
                |range| range.start + domain_at..range.end + domain_at,
            );
        })
    }

    fn search(&self, text: &str, destination: Option<&str>, run: impl FnOnce(&mut Search)) -> Vec<Hit> {
        if text.len() < SHORTEST_SCANNED {
            return Vec::new();
        }
        let mut search = Search { scanner: self, destination, budget: budget_for(text.len()), hits: Vec::new() };
        run(&mut search);
        if search.hits.is_empty() { search.hits } else { tidy(search.hits, text) }
    }
}

impl Search<'_> {
    fn level(&mut self, text: &[u8], depth: usize) {
        if text.len() < SHORTEST_SCANNED {
            return;
        }
        self.match_here(text);
        // Escapes cut encoded runs in two, so runs are looked for only once there are none left.
        let escaped =
            [Step::Percent, Step::Json].into_iter().find_map(|step| Some((step, decode::unescaped(step, text)?)));
        match escaped {
            Some((step, plain)) => {
                self.through_escapes(step, text, |search| search.deeper(&plain, depth, Self::binary))
            }
            None => self.encoded_runs(text, depth),
        }
    }

    fn match_here(&mut self, text: &[u8]) {
        let (scanner, destination, hits) = (self.scanner, self.destination, &mut self.hits);
        scanner.formats.find(text, |found| {
            hits.push(Hit {
                kind: found.format.id.clone(),
                class: found.format.class,
                fingerprint: scanner.key.fingerprint(&text[found.range.clone()]),
                steps: Vec::new(),
                expected: destination.is_some_and(|host| found.is_expected_at(host, text)),
                checksum: found.checksum,
                range: found.range,
            });
        });
        for (number, step, range) in scanner.index.find(text) {
            let secret = &scanner.registered[number];
            if secret.class != SecretClass::Placeholder
                || scanner.key.fingerprint(&text[range.clone()]) == secret.fingerprint
            {
                hits.push(Hit {
                    range,
                    kind: secret.name.clone(),
                    class: secret.class,
                    fingerprint: secret.fingerprint.clone(),
                    steps: step.into_iter().collect(),
                    expected: destination.is_some_and(|host| secret.hosts.iter().any(|pattern| pattern.matches(host))),
                    checksum: None,
                });
            }
        }
    }

    fn encoded_runs(&mut self, text: &[u8], depth: usize) {
        // For each alphabet, the current run and the alignments at which it has been decoded.
        let mut runs: [(Vec<usize>, u8); 3] = Default::default();
        decode::find_encoded(text, |lane, start| {
            let (alphabet, (run, tried)) = (&ALPHABETS[lane], &mut runs[lane]);
            if run.last().is_none_or(|last| *last < start) {
                (*run, *tried) = (alphabet.run_around(text, start), 0);
            }
            let alignment = run.partition_point(|at| *at < start) % alphabet.group;
            if *tried & 1 << alignment == 0 {
                *tried |= 1 << alignment;
                self.decode_run(alphabet, text, &run[alignment..], depth);
            }
        });
    }

    fn decode_run(&mut self, alphabet: &Alphabet, text: &[u8], positions: &[usize], depth: usize) {
        let decoded: Vec<u8> = alphabet.decode(positions.iter().map(|at| text[*at])).collect();
        let outwards = |bytes: Range<usize>| {
            let characters = alphabet.characters_of(&bytes);
            positions[characters.start]..positions[characters.end.min(positions.len()) - 1] + 1
        };
        let search = |search: &mut Self| {
            search.compressed(&decoded, depth + 1);
            let mut start = 0;
            for piece in decoded.split(|byte| !decode::is_printable(*byte)) {
                if piece.len() >= FRAGMENT_LEN {
                    search.mapped(
                        None,
                        |search| search.deeper(piece, depth, Self::level),
                        |range| range.start + start..range.end + start,
                    );
                }
                start += piece.len() + 1;
            }
        };
        self.mapped(Some(alphabet.step), search, outwards);
    }

    /// Bytes that may be text, or may hold a compressed stream.
    fn binary(&mut self, bytes: &[u8], depth: usize) {
        self.level(bytes, depth);
        self.compressed(bytes, depth);
    }

    fn compressed(&mut self, bytes: &[u8], depth: usize) {
        let mut end = 0;
        for start in memchr::memchr2_iter(0x1f, 0x78, bytes) {
            let Some(step) = decode::compression_of(&bytes[start..]).filter(|_| start >= end) else { continue };
            // Setting up a decompressor costs about as much as this many bytes.
            self.budget = self.budget.saturating_sub(64);
            let (inflated, used) = decode::inflate(step, &bytes[start..], self.budget);
            let stream = start..if inflated.len() > self.budget { bytes.len() } else { start + used };
            if !inflated.is_empty() {
                end = stream.end;
                self.mapped(Some(step), |search| search.deeper(&inflated, depth, Self::binary), |_| stream.clone());
            }
        }
    }

    /// Goes one decoding down, or if the limits forbid that, reports all of `decoded` as unscanned.
    fn deeper(&mut self, decoded: &[u8], depth: usize, search: fn(&mut Self, &[u8], usize)) {
        match self.budget.checked_sub(decoded.len()).filter(|_| depth < MAX_DEPTH) {
            Some(left) => {
                self.budget = left;
                search(self, decoded, depth + 1);
            }
            None => {
                let kind = if depth < MAX_DEPTH { "too_big" } else { "too_deep" };
                self.budget = self.budget.saturating_sub(decoded.len());
                self.hits.push(Hit {
                    range: 0..decoded.len(),
                    kind: kind.into(),
                    class: SecretClass::Unscanned,
                    fingerprint: self.scanner.key.fingerprint(decoded),
                    steps: Vec::new(),
                    expected: false,
                    checksum: None,
                });
            }
        }
    }

    fn through_escapes(&mut self, step: Step, text: &[u8], search: impl FnOnce(&mut Self)) {
        let first = self.hits.len();
        search(self);
        if self.hits.len() == first {
            return;
        }
        let mut sources = Vec::new();
        decode::unescape(step, text, |_, source| sources.push(source));
        for hit in &mut self.hits[first..] {
            let outer = sources[hit.range.start].start..sources[hit.range.end - 1].end;
            // An escape elsewhere in the text is no step on the way to this secret.
            if outer.len() != hit.range.len() {
                hit.steps.insert(0, step);
            }
            hit.range = outer;
        }
    }

    fn mapped(
        &mut self,
        step: Option<Step>,
        search: impl FnOnce(&mut Self),
        outwards: impl Fn(Range<usize>) -> Range<usize>,
    ) {
        let first = self.hits.len();
        search(self);
        for hit in &mut self.hits[first..] {
            hit.range = outwards(hit.range.clone());
            hit.steps.splice(0..0, step);
        }
    }
}

/// Keeps one hit for each secret at each place, and widens it to whole characters and whole encoded words.
fn tidy(mut hits: Vec<Hit>, text: &str) -> Vec<Hit> {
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
                // What the operator said of a secret outranks what its format suggests.
                if is_registered(&hit) && !is_registered(earlier) {
                    *earlier = hit;
                }
                earlier.range = range;
            }
            None => kept.push(hit),
        }
    }
    // What shares an encoded word with a credential is likely to be more of the same.
    let in_word = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+-_".contains(byte);
    let mut word = 0..0;
    for hit in &mut kept {
        let (bytes, Range { start, end }) = (text.as_bytes(), &mut hit.range);
        if hit.steps.iter().any(|step| step.disguises()) {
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
    kept.sort_by_key(|hit| hit.range.start);
    kept
}
