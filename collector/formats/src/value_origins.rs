//! Which values of a URL a run first saw in a reply, such as a page's cursor or a signed link. Those are not its own data.
//!
//! Only hashes are kept, in bounded memory, and every limit errs towards "not from a reply": values that were received
//! are forgotten in time, and values that were sent never are.

use siphasher::sip::SipHasher13;
use tollbook_schemas::is_model_api;
use tollbook_secrets::content::MIN_DATA_CHARS;
use tollbook_secrets::percent_decode;

/// How much of one reply's body is read for values.
pub const MAX_REPLY_BYTES: usize = 4 << 20;
/// How the member starts that the HAR decoder adds to the end of an entry, if parts of its URL came from a reply.
pub const HAR_MEMBER: &str = ",\"_fromReply\":";
/// At least this many of the latest received values are remembered, and at most twice as many.
const RECEIVED_VALUES: usize = 57_000;
/// 512 KiB, in which 300,000 values make one false match in a hundred.
const FILTER_WORDS: usize = 1 << 16;
const MAX_VALUE_BYTES: usize = 8 << 10;
/// A run of letters and digits this long is recognised in an echo, whatever the server has put around it.
const MIN_CORE_BYTES: usize = 16;
/// Endings that Ollama and model gateways use, but that are too common for [`is_model_api`].
const OTHER_MODEL_APIS: [&str; 4] = ["/invoke", "/converse", "/api/chat", "/api/generate"];

/// The values that one run has sent and received.
#[derive(Default)]
pub struct ValueOrigins {
    sent: BloomFilter,
    /// The newer generation, and the older.
    received: [foldhash::HashSet<u64>; 2],
}

/// A set of fixed size that never forgets a member, and now and then claims one that it was not given.
#[derive(Default)]
pub struct BloomFilter {
    words: Vec<u64>,
}

/// Splits a stream of JSON, HTML or other text into the words that a URL could be made of.
#[derive(Default)]
pub struct Words {
    word: Vec<u8>,
    /// What has followed a backslash, while its JSON escape is incomplete.
    escape: Option<Vec<u8>>,
}

/// Whether the body of a reply can explain later values. A model's cannot: it writes the agent's commands, so it would
/// explain whatever the agent sends.
pub fn is_source_of_values(method: &str, path: &str, content_type: &str) -> bool {
    let content_type = content_type.to_ascii_lowercase();
    let is_text = ["text/", "json", "xml", "javascript", "urlencoded"].iter().any(|kind| content_type.contains(kind));
    let is_model_call =
        method == "POST" && (is_model_api(path) || OTHER_MODEL_APIS.iter().any(|end| path.ends_with(end)));
    is_text && !is_model_call && !content_type.contains("event-stream")
}

impl ValueOrigins {
    /// Notes a request's URL as sent, and returns its `from_reply`: `path:N` for the Nth segment, and `query:NAME` if
    /// all the values of that name came from replies.
    pub fn request(&mut self, path: &str, query: &str) -> String {
        let mut parts: Vec<String> = Vec::new();
        for (number, segment) in path.split('/').enumerate() {
            if self.is_received(&percent_decode(segment.as_bytes())) {
                parts.push(format!("path:{number}"));
            }
        }
        let mut names = hashlink::LinkedHashMap::<&str, bool>::new();
        for (name, value) in query.split('&').filter_map(|pair| pair.split_once('=')) {
            // A comma in a name could forge another entry of the list.
            *names.entry(name).or_insert(!name.contains(',')) &= self.is_received(&percent_decode(value.as_bytes()));
        }
        parts.extend(names.iter().filter(|(_, is_received)| **is_received).map(|(name, _)| format!("query:{name}")));
        query.split('&').chain([path]).for_each(|part| self.note_sent(part.as_bytes()));
        Words::of(&[path, query].join("?"), |word| self.note_sent(word));
        parts.join(",")
    }

    /// Notes one of the [`Words`] of a request's headers or body.
    pub fn note_sent(&mut self, word: &[u8]) {
        for_each_value(word, |value| {
            if !self.is_received(value) {
                cores(value).chain([value]).for_each(|part| self.sent.insert(part));
            }
        });
    }

    /// Notes one of the [`Words`] of a reply.
    pub fn note_received(&mut self, word: &[u8]) {
        for_each_value(word, |value| {
            if !self.is_received(value) && cores(value).chain([value]).any(|part| self.sent.contains(part)) {
                return;
            }
            if self.received[0].len() >= RECEIVED_VALUES {
                self.received.swap(0, 1);
                self.received[0].clear();
            }
            self.received[0].insert(hash(value));
        });
    }

    fn is_received(&self, value: &[u8]) -> bool {
        let hash = hash(value);
        self.received.iter().any(|generation| generation.contains(&hash))
    }
}

impl BloomFilter {
    pub fn insert(&mut self, member: &[u8]) {
        self.words.resize(FILTER_WORDS, 0);
        let (word, bits) = Self::place_of(member);
        self.words[word] |= bits;
    }

    pub fn contains(&self, member: &[u8]) -> bool {
        let (word, bits) = Self::place_of(member);
        self.words.get(word).is_some_and(|word| word & bits == bits)
    }

    /// Four bits of one word, so that a member costs one cache miss.
    fn place_of(member: &[u8]) -> (usize, u64) {
        let hash = hash(member);
        ((hash >> 32) as usize % FILTER_WORDS, (0..4).fold(0, |bits, at| bits | 1 << ((hash >> (6 * at)) % 64)))
    }
}

impl Words {
    /// Calls `found` with each word of a whole text.
    pub fn of(text: &str, mut found: impl FnMut(&[u8])) {
        let mut words = Self::default();
        words.feed(text.as_bytes(), &mut found);
        words.feed(b"\n", found);
    }

    /// Calls `found` with each word that `bytes` complete. Feed a line end to complete the last.
    pub fn feed(&mut self, bytes: &[u8], mut found: impl FnMut(&[u8])) {
        for &byte in bytes {
            let Some(byte) = self.unescape(byte) else { continue };
            if byte.is_ascii_alphanumeric() || b"-_.~+/=:@%".contains(&byte) {
                if self.word.len() <= MAX_VALUE_BYTES {
                    self.word.push(byte);
                }
            } else {
                if (MIN_DATA_CHARS..=MAX_VALUE_BYTES).contains(&self.word.len()) {
                    found(&self.word);
                }
                self.word.clear();
            }
        }
    }

    /// The byte that the text stands for, or `None` inside an escape. An escape that no word can hold gives a space.
    fn unescape(&mut self, byte: u8) -> Option<u8> {
        let Some(escape) = &mut self.escape else {
            self.escape = (byte == b'\\').then(Vec::new);
            return self.escape.is_none().then_some(byte);
        };
        escape.push(byte);
        let meant = match escape.as_slice() {
            b"/" => b'/',
            [b'u', digits @ ..] if digits.len() < 4 && digits.iter().all(u8::is_ascii_hexdigit) => return None,
            [b'u', digits @ ..] => u8::from_str_radix(&String::from_utf8_lossy(digits), 16).unwrap_or(b' '),
            _ => b' ',
        };
        self.escape = None;
        Some(meant)
    }
}

/// The values that a word may stand for, percent-decoded: all of it, what follows its name, and its path segments.
fn for_each_value(word: &[u8], mut found: impl FnMut(&[u8])) {
    let after_name = memchr::memchr(b'=', word).map(|at| &word[at + 1..]);
    let segments = word.split(|byte| *byte == b'/').filter(|segment| segment.len() < word.len());
    for value in [word].into_iter().chain(after_name).chain(segments).filter(|value| value.len() >= MIN_DATA_CHARS) {
        found(&percent_decode(value));
    }
}

/// It has no secret key, so that an archive reads the same each time.
fn hash(value: &[u8]) -> u64 {
    SipHasher13::new().hash(value)
}

fn cores(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    value.split(|byte| !byte.is_ascii_alphanumeric()).filter(|core| core.len() >= MIN_CORE_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn receive(origins: &mut ValueOrigins, reply: &str) {
        let mut words = Words::default();
        reply.bytes().chain([b'\n']).for_each(|byte| words.feed(&[byte], |word| origins.note_received(word)));
    }

    #[test]
    fn a_value_is_found_in_a_reply_however_that_escapes_it() {
        let mut origins = ValueOrigins::default();
        receive(
            &mut origins,
            r#"{"cursor":"Y3Vy/c29y+OjE=","url":"https:\/\/a.test\/b\/0a1b2c3d4e?x=1\u0026sig=s1gn%3Ature"}"#,
        );
        receive(&mut origins, r#"<a href="/list?a=1&amp;after=page-two-77">"#);
        let query = "c=Y3Vy%2Fc29y%2BOjE%3D&sig=s1gn%3ature&own=0123456789&after=page-two-77";
        assert_eq!(origins.request("/b/0a1b2c3d4e/own-segment", query), "path:2,query:c,query:sig,query:after");
    }

    #[test]
    fn a_value_that_was_sent_first_is_not_explained_by_its_echo() {
        let mut origins = ValueOrigins::default();
        assert_eq!(origins.request("/in-the-path", "q=in%20the%20query"), "");
        Words::of(r#"{"note":"id:0123456789abcdef0123"}"#, |word| origins.note_sent(word));
        receive(&mut origins, "in-the-path /?q=in%20the%20query 0123456789abcdef0123.txt not-an-echo");
        let query = "a=in%20the%20query&b=0123456789abcdef0123.txt&c=not-an-echo";
        assert_eq!(origins.request("/in-the-path", query), "query:c");
    }

    #[test]
    fn a_value_from_a_reply_does_not_cover_the_data_beside_it() {
        let mut origins = ValueOrigins::default();
        receive(&mut origins, "from-a-reply another-word");
        for query in ["c=from-a-reply&c=own-data", "c=from-a-reply.own", "c=from-a-reply+another-word"] {
            assert_eq!(origins.request("/", query), "", "{query}");
        }
        assert_eq!(origins.request("/", "x,query:d=from-a-reply&d=own-data"), "");
    }

    #[test]
    fn a_flood_of_replies_is_forgotten_and_what_was_sent_before_it_is_not() {
        let mut origins = ValueOrigins::default();
        origins.request("/", "d=sent-long-ago");
        (0..3 * RECEIVED_VALUES).for_each(|number| origins.note_received(format!("value-{number:08}").as_bytes()));
        receive(&mut origins, "sent-long-ago just-received");
        assert_eq!(origins.request("/value-00000000/just-received", "d=sent-long-ago"), "path:2");
        assert!(origins.received.iter().all(|generation| generation.len() <= RECEIVED_VALUES));
    }
}
