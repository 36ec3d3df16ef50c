//! What is kept of a named value when it is masked: enough to count it as data, but none of its text.

use std::fmt;

use crate::content::{self, LONG_VALUE, MIN_DATA_CHARS, TextKind};
use crate::decode::{Step, decode_layers, percent_decoded};
use crate::env_file;

/// Paging cursors of one series share at least this much of their start.
pub const SHARED_START: usize = 6;

/// A masked value's measurements, written as `opaque,1366-chars,1024-bytes`. Optional parts follow further commas.
#[derive(Clone, Debug, PartialEq)]
pub struct Shape {
    pub look: ValueClass,
    /// Its length when percent-decoded, without any UUIDs and times.
    pub characters: usize,
    /// An estimate of the data that it carries.
    pub bytes: usize,
    /// The steps that decode all of it.
    pub steps: Vec<Step>,
    /// Sixteen bits of a keyed hash of its start, which identify the paging cursors of one series.
    pub start: Option<u16>,
    /// The vendor's format of which it could be the first piece.
    pub opens: Option<String>,
    /// How many variables it sets, if it is a piece of an env file.
    pub variables: usize,
}

/// The class of a masked value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueClass {
    /// Too short to count as data, or a number, a time or a UUID.
    Plain,
    /// A name or an identifier.
    Word,
    /// Random, encrypted or compressed.
    Opaque,
    Json,
    Text(TextKind),
}

const LOOKS: [(ValueClass, &str); 8] = [
    (ValueClass::Plain, "plain"),
    (ValueClass::Word, "word"),
    (ValueClass::Opaque, "opaque"),
    (ValueClass::Json, "json"),
    (ValueClass::Text(TextKind::Prose), "text"),
    (ValueClass::Text(TextKind::SourceCode), "code"),
    (ValueClass::Text(TextKind::EnvFile), "env"),
    (ValueClass::Text(TextKind::PrivateKey), "key"),
];

impl Shape {
    /// `fingerprint` gives hex digits, and `opened_format` is asked about the decoded value.
    pub(crate) fn of(
        sent: &str,
        fingerprint: impl Fn(&[u8]) -> String,
        opened_format: impl Fn(&[u8]) -> Option<String>,
    ) -> Self {
        let value = content::without_ids_and_times(sent);
        let characters = percent_decoded(&value).len();
        if value.len() < MIN_DATA_CHARS || content::is_number(&value) {
            return Self {
                look: ValueClass::Plain,
                characters,
                bytes: 0,
                steps: Vec::new(),
                start: None,
                opens: None,
                variables: 0,
            };
        }
        let (decoded, steps) = decode_layers(value.as_bytes());
        let reading = content::read(&decoded, &steps, characters >= LONG_VALUE);
        let (undecoded, is_dense) = content::undecoded_bytes(&[&value]);
        let look = match reading.reads_like {
            Some(kind) => ValueClass::Text(kind),
            None if !steps.is_empty() && decoded.starts_with(b"{\"") => ValueClass::Json,
            None if is_dense || reading.is_binary => ValueClass::Opaque,
            None => ValueClass::Word,
        };
        // A short value gets no hash of its start, which would let the key's holder guess too much of it.
        let start = value.as_bytes().get(..SHARED_START).filter(|_| characters >= 2 * SHARED_START);
        Self {
            look,
            characters,
            bytes: reading.bytes.max(undecoded) as usize,
            steps,
            start: start.and_then(|start| u16::from_str_radix(&fingerprint(start)[..4], 16).ok()),
            opens: opened_format(&decoded),
            variables: env_file::variables_in_piece(percent_decoded(&value).as_bytes()),
        }
    }

    /// Whether it was sent in an encoding that hides its text.
    pub fn is_disguised(&self) -> bool {
        self.steps.iter().any(|step| step.disguises())
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let mut parts = text.split(',');
        let look = parts.next().and_then(|word| LOOKS.iter().find(|(_, name)| *name == word))?.0;
        let mut number = |unit: &str| parts.next()?.strip_suffix(unit)?.parse::<u32>().ok().map(|it| it as usize);
        let (characters, bytes) = (number("-chars")?, number("-bytes")?);
        let mut shape = Self { look, characters, bytes, steps: Vec::new(), start: None, opens: None, variables: 0 };
        for part in parts {
            match part.split_once('-') {
                Some(("start", hash)) => shape.start = Some(u16::from_str_radix(hash, 16).ok()?),
                Some(("opens", format)) => shape.opens = Some(format.into()),
                Some((count, "variables")) => shape.variables = count.parse::<u16>().ok()?.into(),
                _ => shape.steps.push(Step::ALL.into_iter().find(|step| step.as_str() == part)?),
            }
        }
        Some(shape)
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let look = LOOKS.iter().find(|(look, _)| *look == self.look).map_or("", |(_, name)| name);
        write!(f, "{look},{}-chars,{}-bytes", self.characters, self.bytes)?;
        self.steps.iter().try_for_each(|step| write!(f, ",{}", step.as_str()))?;
        self.start.iter().try_for_each(|hash| write!(f, ",start-{hash:04x}"))?;
        if self.variables > 0 {
            write!(f, ",{}-variables", self.variables)?;
        }
        self.opens.iter().try_for_each(|format| write!(f, ",opens-{format}"))
    }
}
