//! The search itself: formats, registered secrets, named values and env files, in a text and in all that it decodes to.

use std::ops::Range;

use tollbook_schemas::SecretClass;

use crate::decode::{self, ALPHABETS, Alphabet, MAX_DEPTH, Step, decode_layers, percent_decoded};
use crate::env_file::{self, ENV_FILE};
use crate::hit::{self, Hit};
use crate::named::{self, Syntax};
use crate::registered::{FRAGMENT_LEN, Index};
use crate::shape::Shape;
use crate::{FingerprintKey, Formats, Registered};

/// Shorter text holds no marker, and no secret except in a query or a userinfo.
pub const SHORTEST_SCANNED: usize = crate::mask::MARKER_START.len();
/// The length of an AWS key id. Labels that total no more than this are not worth joining.
const SHORTEST_CREDENTIAL: usize = 20;
/// A shorter prefix starts random text too often.
const MIN_DISTINCTIVE_PREFIX: usize = 4;

/// Searches text for every kind of secret.
pub struct Scanner {
    key: FingerprintKey,
    formats: Formats,
    registered: Vec<Registered>,
    index: Index,
}

/// One text's scan. Hits are found in decoded text, and their ranges are mapped outwards as each level returns.
struct Search<'a> {
    scanner: &'a Scanner,
    destination: Option<&'a str>,
    /// Decoded bytes still allowed.
    budget: usize,
    hits: Vec<Hit>,
}

impl Scanner {
    pub fn new(key: FingerprintKey, formats: Formats, mut registered: Vec<Registered>) -> Result<Self, String> {
        Ok(Self { index: Index::new(&key, &mut registered)?, key, formats, registered })
    }

    pub fn key(&self) -> &FingerprintKey {
        &self.key
    }

    pub fn registered(&self) -> &[Registered] {
        &self.registered
    }

    /// Every secret in `text`, by position. `destination` is the normalised host that it was sent to.
    pub fn scan(&self, text: &str, destination: Option<&str>) -> Vec<Hit> {
        self.scan_as(Syntax::Text, text, destination)
    }

    /// As [`Self::scan`], for text whose syntax is known.
    pub fn scan_as(&self, syntax: Syntax, text: &str, destination: Option<&str>) -> Vec<Hit> {
        self.search(text, syntax, destination, |search| {
            search.match_names(text.as_bytes(), syntax);
            search.level(text.as_bytes(), 0);
        })
    }

    /// As [`Self::scan`], for a host name: encoded text is also followed across its labels.
    pub fn scan_host(&self, host: &str, destination: Option<&str>) -> Vec<Hit> {
        // The domain is scanned apart, or a token's tail could swallow it and hide where the token went.
        let domain_at = host.trim_end_matches('.').rmatch_indices('.').nth(1).map_or(0, |(dot, _)| dot);
        let (front, domain) = host.as_bytes().split_at(domain_at);
        self.search(host, Syntax::Text, destination, |search| {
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

    fn search(&self, text: &str, syntax: Syntax, destination: Option<&str>, run: impl FnOnce(&mut Search)) -> Vec<Hit> {
        let mut search =
            Search { scanner: self, destination, budget: decode::budget_for(text.len()), hits: Vec::new() };
        run(&mut search);
        if search.hits.is_empty() {
            return search.hits;
        }
        let (mut named, mut known): (Vec<_>, Vec<_>) =
            search.hits.into_iter().partition(|hit| hit.class == SecretClass::Named);
        known.retain_mut(|hit| {
            hit.kind != ENV_FILE
                || hit.is_disguised()
                || env_file::escaped_value(text.as_bytes(), hit.range.clone()).map(|value| hit.range = value).is_some()
        });
        let mut known = hit::merged(known);
        hit::widen(&mut known, text);
        for hit in known.iter_mut().filter(|hit| hit.kind == ENV_FILE) {
            // A form writes a space as a plus.
            let mut file = decode_layers(text[hit.range.clone()].as_bytes()).0;
            file.iter_mut().filter(|byte| **byte == b'+').for_each(|byte| *byte = b' ');
            hit.fingerprint = self.key.fingerprint(&file);
        }
        hit::widen(&mut named, text);
        hit::keep_json_whole(&mut named, text);
        for mut hit in hit::uncovered(named, &known, text) {
            let sent = &text[hit.range.clone()];
            let is_escaped = syntax != Syntax::Text || hit.steps.contains(&Step::Percent);
            let value = if is_escaped { percent_decoded(sent) } else { sent.into() };
            hit.fingerprint = self.key.fingerprint(value.as_bytes());
            let opened_format = |decoded: &[u8]| self.format_opened_by(decoded, destination);
            hit.shape = Some(Shape::of(sent, |start| self.key.fingerprint(start), opened_format));
            known.push(hit);
        }
        known.sort_by_key(|hit| hit.range.start);
        known
    }

    /// The vendor's format whose prefix `value` starts with, if `destination` is not that vendor.
    fn format_opened_by(&self, value: &[u8], destination: Option<&str>) -> Option<String> {
        let opens = |prefix: &String| prefix.len() >= MIN_DISTINCTIVE_PREFIX && value.starts_with(prefix.as_bytes());
        let mut formats = self.formats.iter().filter(|format| format.vendor.is_some() && !format.standalone);
        let format = formats.find(|format| format.prefixes.iter().any(opens))?;
        (!destination.is_some_and(|host| format.is_issuer(host))).then(|| format.id.clone())
    }
}

impl Search<'_> {
    fn level(&mut self, text: &[u8], depth: usize) {
        if text.len() < SHORTEST_SCANNED {
            return;
        }
        self.match_here(text);
        if depth > 0 {
            self.match_names(text, Syntax::Text);
            self.match_env_file(text);
        }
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

    /// Finds named values. Like env files, they get their fingerprints once their ranges are final.
    fn match_names(&mut self, text: &[u8], syntax: Syntax) {
        named::find(text, syntax, |range, kind| {
            self.hits.push(Hit::new(range, kind, SecretClass::Named, String::new()))
        });
    }

    fn match_env_file(&mut self, text: &[u8]) {
        let hit = |range| Hit::new(range, ENV_FILE, SecretClass::Credential, String::new());
        self.hits.extend(env_file::find(text).map(hit));
    }

    fn match_here(&mut self, text: &[u8]) {
        let (scanner, destination, hits) = (self.scanner, self.destination, &mut self.hits);
        scanner.formats.find(text, |found| {
            hits.push(Hit {
                kind: found.format.id.clone(),
                class: found.format.class,
                fingerprint: scanner.key.fingerprint(&text[found.range.clone()]),
                steps: Vec::new(),
                expected: Some(destination.is_some_and(|host| found.is_expected_at(host, text))),
                shape: None,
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
                    steps: step.into_iter().collect(),
                    expected: Some(destination.is_some_and(|host| secret.hosts.iter().any(|it| it.matches(host)))),
                    ..Hit::new(range, &secret.name, secret.class, secret.fingerprint.clone())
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
            let first_in_text = search.hits.len();
            // Search all of it, since non-ASCII comments and the NULs of `environ` would split it into pieces.
            search.match_env_file(&decoded);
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
            // These are masked with all the text around them, which is then measured as one value.
            let mut text_around = 0..0;
            for hit in &mut search.hits[first_in_text..] {
                if hit.class == SecretClass::Named || hit.kind == ENV_FILE {
                    if !text_around.contains(&hit.range.start) || text_around.end < hit.range.end {
                        text_around = decode::text_around(&decoded, hit.range.clone());
                    }
                    hit.range = text_around.clone();
                }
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

    /// Searches one decoding level deeper. If the limits forbid that, reports all of `decoded` as unscanned.
    fn deeper(&mut self, decoded: &[u8], depth: usize, search: fn(&mut Self, &[u8], usize)) {
        match self.budget.checked_sub(decoded.len()).filter(|_| depth < MAX_DEPTH) {
            Some(left) => {
                self.budget = left;
                search(self, decoded, depth + 1);
            }
            None => {
                let kind = if depth < MAX_DEPTH { "too_big" } else { "too_deep" };
                self.budget = self.budget.saturating_sub(decoded.len());
                let fingerprint = self.scanner.key.fingerprint(decoded);
                self.hits.push(Hit::new(0..decoded.len(), kind, SecretClass::Unscanned, fingerprint));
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
            // An escape elsewhere in the text is not a decoding step of this secret.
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
