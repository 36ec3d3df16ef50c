//! Compiling a `logformat`, and splitting a line by it.

use std::borrow::Cow;
use std::ops::Range;

use tollbook_secrets::percent_decode;

use super::code::Code;

/// How many ends are tried for a value that may hold its own delimiter.
const MAX_TRIES: usize = 32;
/// The codes that a unit may follow, as in `%03tuZ` or `%trms`. No other code starts with one of them.
const NUMBERS: [&str; 6] = ["ts", "tu", "tr", "st", ">st", "<st"];
/// The `strftime` codes that stand for several others, in the C locale that Squid runs in.
const TIME_SHORTHANDS: [(&str, &str); 8] = [
    ("%c", "%a %b %e %T %Y"),
    ("%x", "%D"),
    ("%X", "%T"),
    ("%D", "%m/%d/%y"),
    ("%F", "%Y-%m-%d"),
    ("%r", "%I:%M:%S %p"),
    ("%R", "%H:%M"),
    ("%T", "%H:%M:%S"),
];

#[derive(Clone)]
pub(super) struct Layout {
    lead: String,
    fields: Vec<Field>,
    /// For each code, the range from its first field to its last.
    places: [Range<usize>; Code::Unused as usize + 1],
    built_in: bool,
}

#[derive(Clone)]
pub(super) struct Field {
    code: Code,
    /// What it is read as if no other field has that code.
    fallback: Option<Code>,
    /// The code as it was written, for messages.
    written: String,
    encoding: Option<u8>,
    /// The `strftime` format of a time, without shorthands. For any other code it is empty.
    pub time_format: String,
    pub max_width: Option<usize>,
    /// The literal text that follows.
    after: String,
}

/// A line's values, in the order of the layout's fields. A line that was cut has fewer.
pub(super) struct Values<'l, 'a> {
    layout: &'l Layout,
    texts: Vec<&'a str>,
    /// What `log_mime_hdrs` appended.
    pub mime_headers: Option<&'a str>,
}

impl Layout {
    pub(super) fn compile(text: &str, built_in: bool) -> Result<Self, String> {
        let mut layout =
            Self { lead: String::new(), fields: Vec::new(), places: std::array::from_fn(|_| 0..0), built_in };
        let (mut rest, mut in_quotes) = (text, false);
        while let Some(first) = rest.chars().next() {
            let literal = layout.fields.last_mut().map_or(&mut layout.lead, |field| &mut field.after);
            match (first, rest.as_bytes().get(1)) {
                ('%', Some(b'%')) | ('\\', Some(b'\\' | b'"' | b't')) => {
                    literal.push(if rest.starts_with("\\t") { '\t' } else { char::from(rest.as_bytes()[1]) });
                    rest = &rest[2..];
                }
                ('%', _) => {
                    if let Some(last) = layout.fields.last().filter(|field| field.after.is_empty()) {
                        return Err(format!("nothing separates {} from the code after it", last.written));
                    }
                    let (mut field, len) = Field::parse(rest)?;
                    field.encoding = field.encoding.or((in_quotes && !built_in).then_some(b'"'));
                    let (places, at) = (&mut layout.places[field.code as usize], layout.fields.len());
                    *places = if places.end == 0 { at } else { places.start }..at + 1;
                    layout.fields.push(field);
                    rest = &rest[len..];
                }
                _ => {
                    in_quotes ^= first == '"';
                    if first != ' ' || !literal.ends_with(' ') {
                        literal.push(first);
                    }
                    rest = &rest[first.len_utf8()..];
                }
            }
        }
        for (at, field) in layout.fields.iter_mut().enumerate() {
            if let Some(code) = field.fallback.filter(|code| layout.places[*code as usize].is_empty()) {
                (field.code, layout.places[code as usize]) = (code, at..at + 1);
            }
        }
        if ![Code::Seconds, Code::StartSeconds, Code::LocalTime, Code::UtcTime].into_iter().any(|code| layout.has(code))
        {
            return Err("it has no time; add %ts.%03tu".into());
        }
        Ok(layout)
    }

    pub(super) fn is_built_in(&self) -> bool {
        self.built_in
    }

    pub(super) fn has(&self, code: Code) -> bool {
        self.field(code).is_some()
    }

    pub(super) fn field(&self, code: Code) -> Option<&Field> {
        self.fields[self.places[code as usize].clone()].first()
    }

    /// Splits a line into values. A line that `is_cut` may stop anywhere after the start of its URL.
    pub(super) fn split<'l, 'a>(&'l self, line: &'a str, is_cut: bool) -> Result<Values<'l, 'a>, String> {
        let (line, mime_headers) = if self.built_in { without_mime_headers(line) } else { (line, None) };
        let mut values = Values { layout: self, texts: Vec::with_capacity(self.fields.len()), mime_headers };
        let rest = after_literal(line, &self.lead).ok_or_else(|| format!("it does not start with {:?}", self.lead))?;
        let mut furthest = 0;
        if self.split_rest(rest, is_cut, &mut values.texts, &mut furthest) {
            return Ok(values);
        }
        Err(format!("it stops fitting Squid's layout at {}", self.fields[furthest].written))
    }

    /// Whether a line fits, and goes on after the last code. Only a built-in layout allows that.
    pub(super) fn leaves_columns_of(&self, line: &str) -> bool {
        let end = |text: &str| text.as_bytes().as_ptr_range().end;
        let last = self.split(line, false).ok().and_then(|values| values.texts.last().copied());
        self.built_in && last.is_some_and(|last| end(last) != end(without_mime_headers(line).0))
    }

    fn split_rest<'a>(&self, mut rest: &'a str, is_cut: bool, texts: &mut Vec<&'a str>, furthest: &mut usize) -> bool {
        while let Some(field) = self.fields.get(texts.len()) {
            let at = texts.len();
            *furthest = at.max(*furthest);
            if self.built_in && matches!(field.code, Code::User | Code::UserAgent) {
                // The client chooses this unescaped value. The last end that parses is the true one, since Squid wrote what follows.
                for (end, _) in rest
                    .rmatch_indices(char::from(field.after.as_bytes()[0]))
                    .take(MAX_TRIES)
                    .chain(rest.match_indices(' ').take(1))
                {
                    texts.truncate(at);
                    texts.push(&rest[..end]);
                    if after_literal(&rest[end..], &field.after)
                        .is_some_and(|rest| self.split_rest(rest, is_cut, texts, furthest))
                    {
                        return true;
                    }
                }
                texts.truncate(at);
                return is_cut && self.has_url(texts);
            }
            let end = field.end_in(rest, self.built_in);
            let text = without_spaces(&rest[..end.unwrap_or(rest.len())]);
            if !field.code.accepts(text) {
                return is_cut && self.has_url(texts);
            }
            texts.push(text);
            match end.and_then(|end| after_literal(&rest[end..], &field.after)) {
                Some(after) => rest = after,
                None => return is_cut && self.has_url(texts),
            }
        }
        // Old and patched builds add columns to the built-in layouts.
        rest.is_empty() || self.built_in
    }

    fn has_url(&self, texts: &[&str]) -> bool {
        self.fields[..texts.len()].iter().any(|field| matches!(field.code, Code::Url | Code::ClientUrl | Code::UrlPath))
    }
}

impl Field {
    /// Parses `% [encoding] [-] [[0]width] [.max] [{arg}] code [{arg}]`, and returns its length too.
    fn parse(text: &str) -> Result<(Self, usize), String> {
        fn take<'t>(rest: &mut &'t str, wanted: impl Fn(char) -> bool) -> &'t str {
            let (taken, after) = rest.split_at(rest.find(|c| !wanted(c)).unwrap_or(rest.len()));
            *rest = after;
            taken
        }
        fn argument(rest: &mut &str) -> Option<String> {
            let (argument, after) = rest.strip_prefix('{')?.split_once('}')?;
            *rest = after;
            Some(argument.to_owned())
        }
        let rest = &mut &text[1..];
        let encoding = take(rest, |c| "\"[#/'".contains(c)).bytes().next();
        let widths = take(rest, |c| c.is_ascii_digit() || c == '-' || c == '.');
        let max_width = widths.split_once('.').and_then(|(_, max)| max.parse().ok());
        let before = argument(rest);
        let mut name;
        loop {
            let start = *rest;
            name = &start[..take(rest, |c| c == '<' || c == '>').len()
                + take(rest, |c| c.is_ascii_alphabetic() || c == '_').len()];
            let Some(after) = rest.strip_prefix("::") else {
                name = NUMBERS.into_iter().find(|code| name.starts_with(code)).unwrap_or(name);
                *rest = &start[name.len()..];
                break;
            };
            *rest = after;
        }
        let argument = before.or_else(|| argument(rest));
        let written = &text[..text.len() - rest.len()];
        if name.is_empty() {
            return Err(format!("{:?} is not a format code", text.split(' ').next().unwrap_or_default()));
        }
        let foreign = ["icap::", "adapt::", "proxy_protocol::"].iter().any(|space| written.contains(space));
        let code = if foreign { Code::Unused } else { Code::named(name, argument.as_deref()) };
        let fallback = Code::approximated_by(name).filter(|_| !foreign);
        let time_format = match code {
            Code::LocalTime => argument.unwrap_or_else(|| "%d/%b/%Y:%H:%M:%S %z".into()),
            Code::UtcTime => argument.unwrap_or_else(|| "%d/%b/%Y:%H:%M:%S".into()),
            _ => String::new(),
        };
        let time_format = TIME_SHORTHANDS.iter().fold(time_format, |format, (short, long)| format.replace(short, long));
        Ok((
            Self { code, fallback, written: written.into(), encoding, time_format, max_width, after: String::new() },
            written.len(),
        ))
    }

    /// Where this field's value ends in `rest`, which starts with it.
    fn end_in(&self, rest: &str, built_in: bool) -> Option<usize> {
        let bytes = rest.as_bytes();
        let space_from = |from: usize| {
            // Most values are so short that a plain loop beats a vectorised search.
            let (near, far) = bytes[from..].split_at((bytes.len() - from).min(16));
            let at =
                near.iter().position(|byte| *byte == b' ').or_else(|| Some(near.len() + memchr::memchr(b' ', far)?));
            at.map(|at| from + at)
        };
        let padding = bytes.iter().take_while(|byte| **byte == b' ').count();
        let is_time = matches!(self.code, Code::LocalTime | Code::UtcTime);
        let Some(&delimiter) = self.after.as_bytes().first() else {
            let may_hold_spaces = is_time || self.encoding.is_some_and(|encoding| encoding != b'#');
            return space_from(padding).filter(|_| !may_hold_spaces).or(Some(rest.len()));
        };
        match (delimiter, self.encoding) {
            _ if is_time => {
                // A time can contain its own delimiter, as many times as its format does.
                let own = self.time_format.bytes().filter(|byte| *byte == delimiter).count();
                memchr::memchr_iter(delimiter, bytes)
                    .filter(|at| *at == 0 || delimiter != b' ' || bytes[at - 1] != b' ')
                    .nth(own)
            }
            // A quote inside the value is written the same as the `\"` that ends it.
            (b'\\', _) if self.after == "\\\"" && rest.ends_with(&self.after) => rest.rfind(&self.after),
            (b'\\', _) => rest.find(&self.after),
            (b'"', Some(b'"')) => closing_quote(bytes, 0),
            (_, Some(b'/')) if rest.starts_with('"') => closing_quote(bytes, 1).map(|at| at + 1),
            (b' ', _) => space_from(padding),
            // An IPv6 address has colons of its own.
            (b':', _) if matches!(self.code, Code::Client | Code::Server) => {
                memchr::memrchr(b':', &bytes[..space_from(0).unwrap_or(bytes.len())])
            }
            _ if (built_in && self.code == Code::Header) || !delimiter.is_ascii() => rest.find(&self.after),
            _ => memchr::memchr(delimiter, bytes),
        }
    }

    fn decode<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match self.encoding {
            Some(b'#' | b'[') => match percent_decode(text.as_bytes()) {
                Cow::Borrowed(_) => text.into(),
                Cow::Owned(bytes) => String::from_utf8_lossy(&bytes).into_owned().into(),
            },
            Some(b'"') if text.contains('\\') => unescape(text).into(),
            Some(b'/') => text
                .strip_prefix('"')
                .and_then(|it| it.strip_suffix('"'))
                .map_or(text.into(), |inner| unescape(inner).into()),
            _ => text.into(),
        }
    }
}

impl<'a> Values<'_, 'a> {
    /// The value as it was logged. Squid writes `-` for none.
    pub(super) fn raw(&self, code: Code) -> Option<&'a str> {
        self.all(code).next().map(|(_, text)| text)
    }

    /// The value with Squid's escaping undone.
    pub(super) fn text(&self, code: Code) -> Option<Cow<'a, str>> {
        self.texts(code).next()
    }

    pub(super) fn texts(&self, code: Code) -> impl Iterator<Item = Cow<'a, str>> {
        self.all(code).map(|(field, text)| field.decode(text))
    }

    fn all(&self, code: Code) -> impl Iterator<Item = (&Field, &'a str)> {
        let pairs = self.layout.places[code as usize]
            .clone()
            .map_while(|at| Some((&self.layout.fields[at], *self.texts.get(at)?)));
        pairs.filter(move |(field, text)| field.code == code && !matches!(text.as_bytes(), [] | [b'-']))
    }
}

/// The text after `literal`, in which one space matches any number of spaces.
fn after_literal<'a>(text: &'a str, literal: &str) -> Option<&'a str> {
    let bytes = text.as_bytes();
    let past = |at: usize, wanted: u8| {
        let spaces = || bytes[at + 1..].iter().take_while(|byte| **byte == b' ').count();
        (bytes.get(at) == Some(&wanted)).then(|| at + 1 + if wanted == b' ' { spaces() } else { 0 })
    };
    text.get(literal.bytes().try_fold(0, past)?..)
}

fn without_spaces(text: &str) -> &str {
    if matches!(text.as_bytes(), [b' ', ..] | [.., b' ']) { text.trim_matches(' ') } else { text }
}

fn closing_quote(bytes: &[u8], from: usize) -> Option<usize> {
    let mut escaped = false;
    (from..bytes.len()).find(|at| {
        let closes = bytes[*at] == b'"' && !escaped;
        escaped = bytes[*at] == b'\\' && !escaped;
        closes
    })
}

fn unescape(text: &str) -> String {
    let (mut plain, mut characters) = (String::with_capacity(text.len()), text.chars());
    while let Some(c) = characters.next() {
        plain.push(match (c == '\\').then(|| characters.next()).flatten() {
            Some('n') => '\n',
            Some('r') => '\r',
            Some('t') => '\t',
            escaped => escaped.unwrap_or(c),
        });
    }
    plain
}

/// Splits off ` [request headers] [reply headers]`, inside which Squid escapes brackets.
fn without_mime_headers(line: &str) -> (&str, Option<&str>) {
    let blocks = || line.strip_suffix(']')?.rsplit_once("] [")?.0.rsplit_once(" [");
    blocks().map_or((line, None), |(record, request)| (record, Some(request)))
}
