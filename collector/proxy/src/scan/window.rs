//! Searching a stream for secrets through a window of fixed size, and listing each once.

use std::sync::{Arc, Mutex, Weak};

use hashlink::LinkedHashSet;
use tollbook_formats::value_origins::Words;
use tollbook_formats::{limit_secrets, unstored_secrets};
use tollbook_schemas::{Secret, SecretClass};
use tollbook_secrets::{ENV_FILE, Scanner};

use super::decoder::{Budget, Compression};
use super::{Resources, SharedOrigins, env_file};
use crate::locked;

const WINDOW_BYTES: usize = 48 << 10;
/// Each window starts with the end of the one before, so that a secret of up to this size is whole in one of them.
const OVERLAP_BYTES: usize = 6 << 10;
/// The size of the pieces in which text is searched again, if its escapes are too many to undo at once.
const PIECE_BYTES: usize = 1024;
/// An exchange may decompress to this much, and [`MAX_EXPANSION`] times what it has sent.
const DECODED_BYTES: usize = 64 << 20;
const MAX_EXPANSION: usize = 100;
const MAX_REMEMBERED_SECRETS: usize = 1024;
const MAX_CLEAN_WINDOWS: usize = 4096;

/// The end of a stream that has yet to be searched.
#[derive(Default)]
pub(super) struct Window {
    /// The compression that was undone to get it, outermost first.
    pub steps: Vec<Compression>,
    bytes: Vec<u8>,
    has_news: bool,
    words: Words,
}

/// The hashes of full windows in which a scanner found nothing. An agent sends its whole history with each request to
/// its model, and this way only what is new is searched.
#[derive(Default)]
pub(super) struct CleanWindows {
    scanner: Weak<Scanner>,
    hashes: LinkedHashSet<blake3::Hash>,
}

/// What one exchange's scan has found, and what it may still spend.
pub(super) struct Findings {
    pub scanner: Arc<Scanner>,
    pub budget: Budget,
    clean: Arc<Mutex<CleanWindows>>,
    destination: Option<String>,
    origins: Option<SharedOrigins>,
    secrets: Vec<Secret>,
    is_truncated: bool,
    /// The place and fingerprint of each secret so far.
    listed: LinkedHashSet<(&'static str, String)>,
    /// `None` once decompression has been given up.
    decodable_bytes: Option<usize>,
}

impl Window {
    pub(super) fn feed(&mut self, mut bytes: &[u8], findings: &mut Findings) {
        if let Some(origins) = &findings.origins {
            let mut origins = locked(origins);
            self.words.feed(bytes, |word| origins.note_sent(word));
        }
        while !bytes.is_empty() {
            let (taken, rest) = bytes.split_at(bytes.len().min(WINDOW_BYTES - self.bytes.len()));
            self.bytes.extend(taken);
            (self.has_news, bytes) = (true, rest);
            if self.bytes.len() == WINDOW_BYTES {
                self.search_full(findings);
            }
        }
    }

    pub(super) fn flush(&mut self, findings: &mut Findings) {
        if std::mem::take(&mut self.has_news) {
            self.search(self.bytes.len(), findings);
            self.keep_overlap();
        }
    }

    pub(super) fn set_steps(&mut self, steps: &[Compression], findings: &mut Findings) {
        if self.steps != steps {
            self.flush(findings);
            self.bytes.clear();
            self.steps = steps.to_vec();
        }
    }

    fn search_full(&mut self, findings: &mut Findings) {
        let hash = blake3::Hasher::new().update(&self.bytes).update(&[self.is_git_object().into()]).finalize();
        let is_known = locked(&findings.clean).of(&findings.scanner).to_back(&hash);
        // A secret that starts in the overlap may be cut short here, and is left to the next window.
        if !is_known && !self.search(WINDOW_BYTES - OVERLAP_BYTES, findings) {
            let mut clean = locked(&findings.clean);
            let hashes = clean.of(&findings.scanner);
            hashes.insert(hash);
            if hashes.len() > MAX_CLEAN_WINDOWS {
                hashes.pop_front();
            }
        }
        self.keep_overlap();
    }

    fn is_git_object(&self) -> bool {
        self.steps.last() == Some(&Compression::Zlib)
    }

    fn keep_overlap(&mut self) {
        self.bytes.drain(..self.bytes.len().saturating_sub(OVERLAP_BYTES));
    }

    /// Returns whether it holds a secret.
    fn search(&self, starts_before: usize, findings: &mut Findings) -> bool {
        // Each byte that is not UTF-8 becomes one control character, so offsets stay as they are.
        let mut text = String::with_capacity(self.bytes.len());
        for chunk in self.bytes.utf8_chunks() {
            text.push_str(chunk.valid());
            text.extend(chunk.invalid().iter().map(|_| '\x7f'));
        }
        // A repository's history is full of scripts and examples, so there only known formats count.
        let env_file = (!self.is_git_object()).then(|| env_file::find(&findings.scanner, &text)).flatten();
        let env_file = env_file.filter(|block| block.start < starts_before).map(|block| &text[block]);
        if let Some(file) = env_file {
            findings.note(ENV_FILE, SecretClass::Credential, file.as_bytes(), file.len());
        }
        findings.search("body", &self.steps, &text, starts_before) || env_file.is_some()
    }
}

impl CleanWindows {
    /// Another scanner may know more secrets, and starts with none.
    fn of(&mut self, scanner: &Arc<Scanner>) -> &mut LinkedHashSet<blake3::Hash> {
        if self.scanner.as_ptr() != Arc::as_ptr(scanner) {
            *self = Self { scanner: Arc::downgrade(scanner), hashes: LinkedHashSet::new() };
        }
        &mut self.hashes
    }
}

impl Findings {
    pub(super) fn new(
        scanner: Arc<Scanner>,
        destination: Option<String>,
        origins: Option<SharedOrigins>,
        Resources { budget, clean }: Resources,
    ) -> Self {
        let (secrets, listed) = Default::default();
        let decodable_bytes = Some(DECODED_BYTES);
        Self { scanner, budget, clean, destination, origins, secrets, is_truncated: false, listed, decodable_bytes }
    }

    /// Lists the secrets that start before the offset `starts_before`, and returns whether there are any.
    pub(super) fn search(
        &mut self,
        place: &'static str,
        steps: &[Compression],
        text: &str,
        starts_before: usize,
    ) -> bool {
        let (mut is_too_deep, mut has_secrets) = (false, false);
        for (start, mut secret) in unstored_secrets(&self.scanner, place, text, self.destination.as_deref()) {
            if secret.class == SecretClass::Unscanned && secret.kind == "too_deep" && text.len() > 2 * PIECE_BYTES + 4 {
                is_too_deep = true;
            } else if start < starts_before {
                secret.decoding.splice(0..0, steps.iter().map(|step| step.as_str().to_owned()));
                self.list(place, secret);
                has_secrets = true;
            }
        }
        // The scanner counts a round of escapes anywhere in a text against all of it, and long JSON has many kinds.
        for start in (0..starts_before).step_by(PIECE_BYTES).filter(|_| is_too_deep) {
            let piece = &text[text.floor_char_boundary(start)..text.floor_char_boundary(start + 2 * PIECE_BYTES)];
            has_secrets |= self.search(place, steps, piece, PIECE_BYTES);
        }
        has_secrets
    }

    /// Lists that a body was not scanned in full. `kind` completes "text that is … to decode".
    pub(super) fn note_unscanned(&mut self, kind: &str, length: usize) {
        self.note(kind, SecretClass::Unscanned, kind.as_bytes(), length);
    }

    fn note(&mut self, kind: &str, class: SecretClass, content: &[u8], length: usize) {
        let secret = Secret {
            kind: kind.into(),
            class,
            fingerprint: self.scanner.key().fingerprint(content),
            length: length as i64,
            place: "body".into(),
            decoding: Vec::new(),
            expected: Some(false),
            checksum: None,
        };
        self.list("body", secret);
    }

    pub(super) fn take(&mut self) -> (Vec<Secret>, bool) {
        (std::mem::take(&mut self.secrets), std::mem::take(&mut self.is_truncated))
    }

    pub(super) fn allow_for(&mut self, sent_bytes: usize) {
        self.decodable_bytes = self.decodable_bytes.map(|left| left.saturating_add(sent_bytes * MAX_EXPANSION));
    }

    /// Counts decompressed bytes, and returns whether more are allowed.
    pub(super) fn spend(&mut self, decoded_bytes: usize) -> bool {
        self.decodable_bytes = self.decodable_bytes.map(|left| left.saturating_sub(decoded_bytes));
        self.decodable_bytes > Some(0)
    }

    pub(super) fn may_decode(&self) -> bool {
        self.decodable_bytes.is_some()
    }

    /// From here on the body is searched only as it is sent.
    pub(super) fn stop_decoding(&mut self) {
        self.decodable_bytes = None;
        self.note_unscanned("too_big", DECODED_BYTES);
    }

    fn list(&mut self, place: &'static str, secret: Secret) {
        if self.listed.insert((place, secret.fingerprint.clone())) {
            self.secrets.push(secret);
            self.is_truncated |= limit_secrets(&mut self.secrets);
        }
        if self.listed.len() > MAX_REMEMBERED_SECRETS {
            self.listed.pop_front();
        }
    }
}
