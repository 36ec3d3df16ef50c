//! The server name in a TLS ClientHello (RFC 8446, sections 4.1.2 and 5.1; RFC 6066, section 3).

use crate::dns::push_label;

/// The search ends after this much of a stream.
pub(crate) const MAX_HELLO_BYTES: usize = 18 * 1024;
const HANDSHAKE: u8 = 22;
const CLIENT_HELLO: u8 = 1;
const SERVER_NAME: [u8; 2] = [0, 0];
/// No host has a longer name. Truncating one could keep a part of a secret, which masking would miss.
const MAX_NAME_BYTES: usize = 255;

pub(crate) enum Hello {
    Names(String),
    /// It is not TLS, or it names no server.
    Nameless,
    Incomplete,
}

struct Reader<'a>(&'a [u8]);

/// `stream` is the start of what a client sent.
pub(crate) fn server_name(stream: &[u8]) -> Hello {
    let (mut handshake, mut rest) = (Vec::new(), stream);
    while let Some((&[HANDSHAKE, 3, _, high, low], after)) = rest.split_first_chunk() {
        let body;
        (body, rest) = after.split_at(after.len().min(u16::from_be_bytes([high, low]).into()));
        handshake.extend_from_slice(body);
    }
    let may_go_on = rest.len() < 5 && rest.first().is_none_or(|first| *first == HANDSHAKE);
    let is_whole = match handshake[..] {
        [CLIENT_HELLO, high, middle, low, ref body @ ..] => {
            let len = u32::from_be_bytes([0, high, middle, low]) as usize;
            if let Some(name) = Reader(&body[..len.min(body.len())]).name() {
                let mut text = String::new();
                name.split(|byte| *byte == b'.').for_each(|label| push_label(&mut text, label));
                return if text.is_empty() || name.len() > MAX_NAME_BYTES {
                    Hello::Nameless
                } else {
                    Hello::Names(text)
                };
            }
            body.len() >= len
        }
        [] | [CLIENT_HELLO, ..] => false,
        _ => true,
    };
    if may_go_on && !is_whole && stream.len() < MAX_HELLO_BYTES { Hello::Incomplete } else { Hello::Nameless }
}

impl<'a> Reader<'a> {
    fn name(mut self) -> Option<&'a [u8]> {
        let _version_and_random = self.take(34)?;
        let (_session, _ciphers, _compressions) = (self.list(1)?, self.list(2)?, self.list(1)?);
        let _length_of_extensions = self.take(2)?;
        loop {
            let (kind, mut data) = (self.take(2)?, Reader(self.list(2)?));
            if kind == SERVER_NAME {
                let _length_and_type = data.take(3)?;
                return data.list(2);
            }
        }
    }

    fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    /// What follows a length of `width` bytes.
    fn list(&mut self, width: usize) -> Option<&'a [u8]> {
        let len = self.take(width)?.iter().fold(0, |len, byte| len << 8 | usize::from(*byte));
        self.take(len)
    }
}
