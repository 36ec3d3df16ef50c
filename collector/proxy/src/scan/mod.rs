//! Searching what is sent for secrets, and replies for values, as they pass and in bounded memory.

mod decoder;
mod env_file;
mod unpack;
mod websocket;
mod window;

use std::sync::{Arc, Mutex};

use tollbook_formats::value_origins::{MAX_REPLY_BYTES, ValueOrigins, Words};
use tollbook_schemas::Secret;
use tollbook_secrets::Scanner;

use crate::locked;

use decoder::{Budget, Compression, Decoder, Outcome};
use unpack::Layer;
pub(crate) use websocket::Frames;
use window::{CleanWindows, Findings, Window};

pub(crate) type SharedOrigins = Arc<Mutex<ValueOrigins>>;

/// What all scans share.
#[derive(Clone, Default)]
pub(crate) struct Resources {
    budget: Budget,
    clean: Arc<Mutex<CleanWindows>>,
}

/// The scan of all that a client sends in one exchange.
pub(crate) struct RequestScan {
    findings: Findings,
    body: Layer,
    /// A WebSocket's control frames, which may come between two parts of a message.
    pings: Window,
}

/// Notes the values in the start of a reply's body.
pub(crate) struct ReplyValues {
    origins: SharedOrigins,
    decoder: Option<Decoder>,
    words: Words,
    bytes_left: usize,
}

impl RequestScan {
    pub(crate) fn new(
        scanner: Arc<Scanner>,
        destination: Option<String>,
        origins: Option<SharedOrigins>,
        resources: Resources,
    ) -> Self {
        Self {
            findings: Findings::new(scanner, destination, origins, resources),
            body: Layer::default(),
            pings: Window::default(),
        }
    }

    pub(crate) fn scanner(&self) -> &Scanner {
        &self.findings.scanner
    }

    pub(crate) fn headers(&mut self, lines: &str) {
        self.findings.search("header", &[], lines, lines.len());
    }

    /// Takes the request's `Content-Encoding`. Most compression is recognised without it.
    pub(crate) fn expect_encoding(&mut self, encoding: &str) {
        match Compression::of_content(encoding) {
            Ok(Some(Compression::Brotli)) => self.body.begin(Compression::Brotli, &self.findings),
            Ok(_) => {}
            Err(decoder::UnknownEncoding) => self.findings.note_unscanned("too_unusual", encoding.len()),
        }
    }

    pub(crate) fn body(&mut self, bytes: &[u8]) {
        self.findings.allow_for(bytes.len());
        self.body.feed(bytes, &mut self.findings);
    }

    /// Ends the body, or one message of many.
    pub(crate) fn end_body(&mut self) {
        self.body.end(&mut self.findings);
    }

    /// The secrets that have not been taken before, and whether there were too many to list.
    pub(crate) fn take_secrets(&mut self) -> (Vec<Secret>, bool) {
        self.body.flush(&mut self.findings);
        self.pings.flush(&mut self.findings);
        self.findings.take()
    }
}

impl ReplyValues {
    /// `None` if the encoding is unknown.
    pub(crate) fn new(origins: SharedOrigins, encoding: &str, resources: &Resources) -> Option<Self> {
        let decoder = match Compression::of_content(encoding).ok()? {
            Some(compression) => Some(Decoder::new(compression, &resources.budget)?),
            None => None,
        };
        Some(Self { origins, decoder, words: Words::default(), bytes_left: MAX_REPLY_BYTES })
    }

    /// Returns whether it wants more.
    pub(crate) fn feed(&mut self, bytes: &[u8]) -> bool {
        let Self { origins, decoder, words, bytes_left } = self;
        let mut note = |text: &[u8]| {
            let (text, mut origins) = (&text[..text.len().min(*bytes_left)], locked(origins));
            words.feed(text, |word| origins.note_received(word));
            *bytes_left -= text.len();
            *bytes_left > 0
        };
        match decoder {
            Some(decoder) => matches!(decoder.feed(bytes, &mut note), Outcome::WantsMore | Outcome::Ended { .. }),
            None => note(bytes),
        }
    }

    pub(crate) fn finish(mut self) {
        self.words.feed(b"\n", |word| locked(&self.origins).note_received(word));
    }
}
