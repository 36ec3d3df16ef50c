//! A lenient DNS message parser (RFC 1035, section 4), which keeps all that it read before an error.
//!
//! `simple_dns` refuses a whole message for one reserved bit or unknown type, which a resolver may still pass on. A
//! guest could hide its questions behind that.

use std::fmt::Write;
use std::net::IpAddr;

pub(super) const HEADER_BYTES: usize = 12;
const MAX_NAME_BYTES: usize = 255;
/// No name has more labels, so none needs more pointers.
const MAX_POINTERS: usize = 127;
/// Servers accept one question. Six bytes can point at a whole name, so a packet could otherwise make hundreds of events.
const MAX_QUESTIONS: u16 = 4;
const MAX_ANSWERS: u16 = 64;
const CUT_SHORT: &str = "it is cut short";

#[derive(Default)]
pub(super) struct Message {
    pub id: u16,
    pub is_response: bool,
    pub code: u8,
    pub questions: Vec<Question>,
    pub answers: Vec<Answer>,
    /// Why the rest could not be read.
    pub flaw: Option<&'static str>,
    /// The message's length, if it could be read to its end.
    pub end: Option<usize>,
}

pub(super) struct Question {
    /// In its original case, with `\DDD` for special bytes.
    pub name: String,
    /// `None` if the message broke off before it, or within the name.
    pub record_type: Option<u16>,
}

pub(super) enum Answer {
    Address(IpAddr),
    Alias(String),
    /// A record of another type, whose data is not kept.
    Other(u16),
}

struct Cursor<'a> {
    message: &'a [u8],
    at: usize,
}

impl Message {
    pub(super) fn read(bytes: &[u8]) -> Self {
        let mut message = Self::default();
        message.flaw = message.fill(&mut Cursor { message: bytes, at: 0 }).err();
        message
    }

    fn fill(&mut self, cursor: &mut Cursor) -> Result<(), &'static str> {
        let header = cursor.take(HEADER_BYTES)?;
        let word = |at: usize| u16::from_be_bytes([header[at], header[at + 1]]);
        (self.id, self.is_response, self.code) = (word(0), header[2] & 0x80 != 0, header[3] & 0x0f);
        for _ in 0..word(4).min(MAX_QUESTIONS) {
            let mut name = String::new();
            let record_type = cursor.name(&mut name).and_then(|()| cursor.type_and_class());
            if record_type.is_ok() || !name.is_empty() {
                self.questions.push(Question { name, record_type: record_type.ok() });
            }
            record_type?;
        }
        if word(4) > MAX_QUESTIONS {
            return Err("it has too many questions");
        }
        for _ in 0..word(6).min(MAX_ANSWERS) {
            self.answers.push(cursor.answer()?);
        }
        let others = word(8).saturating_add(word(10));
        let is_read =
            !self.is_response && word(6).max(others) <= MAX_ANSWERS && (0..others).all(|_| cursor.answer().is_ok());
        // After a header that counts no question, the rest is more likely a question than another message.
        self.end = (is_read && !self.questions.is_empty()).then_some(cursor.at);
        Ok(())
    }
}

impl Answer {
    pub(super) fn address(&self) -> Option<IpAddr> {
        if let Self::Address(address) = self { Some(*address) } else { None }
    }

    pub(super) fn text(&self) -> String {
        match self {
            Self::Address(address) => address.to_string(),
            Self::Alias(name) => name.clone(),
            Self::Other(record_type) => format!("<{}>", type_name(*record_type)),
        }
    }
}

impl<'a> Cursor<'a> {
    fn take(&mut self, len: usize) -> Result<&'a [u8], &'static str> {
        let taken = self.message.get(self.at..self.at + len).ok_or(CUT_SHORT)?;
        self.at += len;
        Ok(taken)
    }

    fn word(&mut self) -> Result<u16, &'static str> {
        self.take(2).map(|bytes| u16::from_be_bytes([bytes[0], bytes[1]]))
    }

    /// Gives the type.
    fn type_and_class(&mut self) -> Result<u16, &'static str> {
        let record_type = self.word()?;
        self.word().map(|_| record_type)
    }

    /// After an error, `name` holds the labels before it.
    fn name(&mut self, name: &mut String) -> Result<(), &'static str> {
        let (mut labels, mut pointers, mut len) = (Cursor { ..*self }, 0, 1);
        loop {
            let first = labels.take(1)?[0];
            let second = if first >= 0xc0 { labels.take(1)?[0] } else { 0 };
            if pointers == 0 {
                self.at = labels.at;
            }
            match first {
                0 => return Ok(()),
                1..0x40 if len + usize::from(first) >= MAX_NAME_BYTES => return Err("a name is too long"),
                1..0x40 => {
                    len += 1 + usize::from(first);
                    push_label(name, labels.take(first.into())?);
                }
                0x40..0xc0 => return Err("a label is too long"),
                _ if pointers == MAX_POINTERS => return Err("a name's pointers go round"),
                _ => (labels.at, pointers) = (u16::from_be_bytes([first & 0x3f, second]).into(), pointers + 1),
            }
        }
    }

    fn answer(&mut self) -> Result<Answer, &'static str> {
        self.name(&mut String::new())?;
        let record_type = self.type_and_class()?;
        let _time_to_live = self.take(4)?;
        let len = self.word()?;
        let mut within = Cursor { ..*self };
        let data = self.take(len.into())?;
        Ok(match (record_type, <[u8; 4]>::try_from(data), <[u8; 16]>::try_from(data)) {
            (1, Ok(address), _) => Answer::Address(address.into()),
            (28, _, Ok(address)) => Answer::Address(IpAddr::from(address).to_canonical()),
            (5 | 12, ..) => {
                let mut name = String::new();
                within.name(&mut name)?;
                Answer::Alias(name)
            }
            _ => Answer::Other(record_type),
        })
    }
}

/// Appends a label, escaped as in a zone file.
pub(crate) fn push_label(name: &mut String, label: &[u8]) {
    if !name.is_empty() {
        name.push('.');
    }
    for &byte in label {
        if byte.is_ascii_graphic() && !matches!(byte, b'.' | b'\\') {
            name.push(byte.into());
        } else {
            let _infallible = write!(name, "\\{byte:03}");
        }
    }
}

pub(super) fn type_name(record_type: u16) -> String {
    match simple_dns::TYPE::from(record_type) {
        simple_dns::TYPE::Unknown(255) => "ANY".into(),
        simple_dns::TYPE::Unknown(number) => format!("TYPE{number}"),
        known => format!("{known:?}"),
    }
}

pub(super) fn code_name(code: u8) -> String {
    let names = ["NOERROR", "FORMERR", "SERVFAIL", "NXDOMAIN", "NOTIMP", "REFUSED"];
    names.get(usize::from(code)).map_or_else(|| format!("RCODE{code}"), |name| (*name).into())
}
