//! Replacing secrets with markers.

use std::borrow::Cow;
use std::ops::Range;

use crate::hit::Hit;
use crate::shape::Shape;

/// A marker is `[masked:KIND:FINGERPRINT]`, or for a named value `[masked:KIND:FINGERPRINT:SHAPE]`.
pub(crate) const MARKER_START: &str = "[masked:";
/// What input that looks like a marker becomes.
const ESCAPED_START: &str = "[\\masked:";
/// What is omitted becomes `[omitted:SIZE bytes]`.
pub(crate) const OMITTED_START: &str = "[omitted:";
pub(crate) const OMITTED_END: &str = " bytes]";

/// A part of a text that is content, such as a prompt, and is replaced by its size.
#[derive(Clone, Debug, PartialEq)]
pub struct Omission {
    pub range: Range<usize>,
    /// Its size without its quoting.
    pub bytes: usize,
}

/// Text whose secrets have been replaced with markers.
pub struct Masked<'a> {
    pub text: Cow<'a, str>,
    /// Whether text past the limit was left off.
    pub truncated: bool,
}

impl<'a> Masked<'a> {
    /// The first `limit` bytes of `text`, with `hits` replaced. The hits must come from the whole text, since cutting
    /// first could leave half a credential that is no longer recognised.
    pub fn new(text: &'a str, hits: &[Hit], limit: usize) -> Self {
        Self::omitting(text, hits, &[], limit)
    }

    /// As [`Self::new`], with `omissions` replaced too. They are in order, and do not count towards the limit.
    pub fn omitting(text: &'a str, hits: &[Hit], omissions: &[Omission], limit: usize) -> Self {
        let end = omissions.iter().fold(limit, |end, it| if it.range.start < end { end + it.range.len() } else { end });
        let end = text.floor_char_boundary(end);
        let truncated = end < text.len();
        if hits.is_empty() && omissions.is_empty() {
            return Self { text: escape(&text[..end]), truncated };
        }
        Self { text: Cow::Owned(replace(&text[..end], hits, omissions, escape)), truncated }
    }

    /// Text that is masked already, with further `hits` replaced.
    pub fn again(masked: &str, hits: &[Hit]) -> String {
        replace(masked, hits, &[], |text| text.into())
    }
}

/// `keep` gives what becomes of the text between the hits.
fn replace(text: &str, hits: &[Hit], omissions: &[Omission], keep: fn(&str) -> Cow<'_, str>) -> String {
    let (mut masked, mut copied) = (String::new(), 0);
    let mut omissions = omissions.iter().take_while(|it| it.range.start < text.len()).peekable();
    let mut hits = hits.iter().take_while(|hit| hit.range.start < text.len());
    loop {
        let hit = hits.next();
        while let Some(omitted) = omissions.next_if(|it| hit.is_none_or(|hit| it.range.start <= hit.range.start)) {
            if omitted.range.end > copied {
                masked.push_str(&keep(&text[copied..omitted.range.start.max(copied)]));
                masked.extend([OMITTED_START, &omitted.bytes.to_string(), OMITTED_END]);
                copied = omitted.range.end;
            }
        }
        let Some(hit) = hit else { break };
        if hit.range.start >= copied {
            masked.push_str(&keep(&text[copied..hit.range.start]));
            let shape = hit.shape.as_ref().map(|shape| format!(":{shape}")).unwrap_or_default();
            // A marker in the place of a JSON number needs quotes.
            let is_value = text.starts_with('{') && masked.trim_end().ends_with("\":") && !masked.ends_with("\\\":");
            let is_number = is_value && text.get(hit.range.clone()).is_some_and(|it| it.parse::<f64>().is_ok());
            let quote = if is_number { "\"" } else { "" };
            masked.extend([quote, MARKER_START, &hit.kind, ":", &hit.fingerprint, &shape, "]", quote]);
        }
        copied = copied.max(hit.range.end);
    }
    masked + &keep(&text[copied.min(text.len())..])
}

/// Masked text with its markers taken out.
pub fn without_markers(text: &str) -> Cow<'_, str> {
    if !text.contains(MARKER_START) {
        return Cow::Borrowed(text);
    }
    let mut parts = text.split(MARKER_START);
    let first = parts.next().unwrap_or_default();
    Cow::Owned(
        [first].into_iter().chain(parts.map(|part| part.split_once(']').map_or(part, |(_, rest)| rest))).collect(),
    )
}

/// The markers in masked text that have a shape.
pub fn measured_markers(text: &str) -> impl Iterator<Item = (&str, Shape)> {
    memchr::memchr_iter(b'[', text.as_bytes()).filter_map(|start| {
        let inside = text[start..].strip_prefix(MARKER_START)?.split_once(']')?.0;
        let shape = Shape::parse(inside.splitn(3, ':').nth(2)?)?;
        Some((&text[start..=start + MARKER_START.len() + inside.len()], shape))
    })
}

/// Escapes text that looks like a marker, in any letter case, since hosts are lower-cased afterwards.
fn escape(text: &str) -> Cow<'_, str> {
    let is_marker = |at: &usize| {
        text.as_bytes()[*at..]
            .get(..MARKER_START.len())
            .is_some_and(|it| it.eq_ignore_ascii_case(MARKER_START.as_bytes()))
    };
    let (mut escaped, mut copied) = (String::new(), 0);
    for at in memchr::memchr_iter(b'[', text.as_bytes()).filter(is_marker) {
        escaped.extend([&text[copied..at], &ESCAPED_START[..2]]);
        copied = at + 1;
    }
    if copied == 0 { Cow::Borrowed(text) } else { Cow::Owned(escaped + &text[copied..]) }
}

/// A kind goes into markers, so it may hold nothing that means something in a URL.
pub(crate) fn check_kind(kind: &str) -> Result<(), String> {
    let good = (1..=64).contains(&kind.len())
        && kind.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    if good { Ok(()) } else { Err(format!("the name {kind:?} must be 1 to 64 letters, digits, `_` or `-`")) }
}
