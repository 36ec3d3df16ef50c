//! Finding the value that belongs to a name: `name=value`, `--name value`, `"name": value` and so on.

use std::ops::Range;

use super::names::{MAX_NAME_BYTES, Meaning, Values};
use super::values::{self, after_blanks, is_quote};

/// `--no-password` and its like take no value.
const SWITCHES: [&str; 7] = ["no-", "ask-", "prompt-", "with-", "show-", "use-", "skip-"];

/// The kind of text that is searched, which decides where a value ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    /// A command line, a header, JSON, or anything else.
    Text,
    Path,
    Query,
    /// What precedes `@` in a URL.
    Userinfo,
}

/// What follows a name.
pub(super) enum Given {
    Value(Range<usize>, Values),
    /// A JSON array or object, from this position on.
    Collection(usize, Values),
}

pub(super) fn given(text: &[u8], name: &Range<usize>, meaning: Meaning, syntax: Syntax) -> Option<Given> {
    let (before, at) = (&text[..name.start], name.end + 1);
    let previous = before.last().copied();
    let is_flag = text[name.start] == b'-';
    if refers_to_secret(before, &text[name.clone()]) {
        return None;
    }
    let after_flag = if meaning.elsewhere == Values::None { Values::None } else { meaning.as_parameter };
    let is_cookie = meaning.kind == "cookie";
    let read = |at: usize| if is_cookie { values::cookies(text, at) } else { values::header(text, at) };
    let (value, values) = match &text[name.end..] {
        [b'=', rest @ ..] => {
            let value = match (syntax, previous) {
                (Syntax::Query, None | Some(b'&' | b';' | b'?')) => values::until(text, at, b"&"),
                (Syntax::Path, _) => values::until(text, at, b"/;"),
                (_, Some(b'?' | b'&')) => values::word(text, at, b"&"),
                (_, Some(b';')) if meaning.kind == "session" => values::word(text, at, b";?/"),
                // `grep "password=" file` gives no value.
                (_, Some(quote)) if is_quote(quote) && rest.first() == Some(&quote) => return None,
                // `pip install google-auth==2.29.0`
                _ if matches!(rest, [b'=', b'0'..=b'9', ..]) => return None,
                (_, Some(quote)) if starts_argument(before) && !rest.first().copied().is_some_and(is_quote) => {
                    let pair = values::word(text, at, b"");
                    if text.get(pair.end) == Some(&b' ') { values::until(text, at, &[quote, b'&']) } else { pair }
                }
                _ if is_cookie => values::cookies(text, at),
                _ => values::quoted_or_word(text, at),
            };
            let is_folder = matches!(&text[name.clone()], b"PWD" | b"OLDPWD") && rest.starts_with(b"/");
            let values = if is_flag { after_flag } else { meaning.as_parameter };
            (value, if is_folder { Values::None } else { values })
        }
        [b'"' | b'\'', ..] => return after_quoted_name(text, name, meaning),
        [b':', rest @ ..] => {
            let starts_line = before.iter().rev().take(64).find(|byte| **byte != b' ').is_none_or(|it| *it == b'\n');
            let is_header = previous.is_some_and(is_quote) || before.ends_with(b"-H ") || before.ends_with(b"header ");
            let first = after_blanks(text, at, b" ");
            let quote = values::until(&text[..text.len().min(first + MAX_NAME_BYTES)], first, b"\"'").end;
            let ends_line = values::line_end(&text[..quote], first) < quote;
            let value = match values::after_type(text, first) {
                Some(quote) => values::quoted_or_word(text, quote),
                None if (starts_line || (is_header && ends_line)) && !is_cookie => values::yaml(text, first),
                None => read(first),
            };
            // In running text a word follows a colon: `bad token: expected a number`.
            let is_prose = !starts_line && text[value.clone()].iter().all(u8::is_ascii_alphabetic);
            (is_header || (rest.starts_with(b" ") && !is_prose)).then_some((value, meaning.elsewhere))?
        }
        [b' ', ..] => {
            let next = after_blanks(text, at, b" ");
            let value = match &text[next..] {
                [b'=', b' ' | b'"' | b'\'', ..] => Some(read(after_blanks(text, next + 1, b" ")))
                    .filter(|value| is_quote(text[value.start - 1]) || !text[value.clone()].contains(&b'('))?,
                [b':', b'=', ..] => read(after_blanks(text, next + 2, b" ")),
                // A short word after one dash is another flag.
                [b'-', rest @ ..] if rest.starts_with(b"-") || values::word(rest, 0, b"").len() < 8 => return None,
                [] | [b'<' | b'>' | b'|' | b'&', ..] => return None,
                [first, ..] if takes_next_word(before, &text[name.clone()], *first, meaning) => read(next),
                _ if !is_flag && meaning.elsewhere == Values::All && text[name.clone()].contains(&b'_') => {
                    return Some(Given::Value(read(next), Values::Random));
                }
                _ => return None,
            };
            (value, if is_flag { after_flag } else { meaning.elsewhere })
        }
        [b'/', ..] if previous == Some(b'/') && meaning.elsewhere == Values::All => {
            (values::word(text, at, b"/?;"), Values::Random)
        }
        [b'>', ..] if previous == Some(b'<') => (values::until(text, at, b"<\"\n"), meaning.elsewhere),
        _ => return None,
    };
    Some(Given::Value(value, values))
}

/// `"name": value`, and the lists in which JSON holds arguments and headers.
fn after_quoted_name(text: &[u8], name: &Range<usize>, meaning: Meaning) -> Option<Given> {
    let skip = |at: usize| after_blanks(text, at, b" +\t\r\n");
    let at = skip(name.end + 1);
    let starts_pair = matches!(&text[..name.start], [.., b'[' | b'(', b'"' | b'\'']);
    let at = match &text[at..] {
        [b':', ..] => skip(at + 1),
        [b',', ..] if starts_pair || (text[name.start] == b'-' && !is_switch(&text[name.clone()])) => skip(at + 1),
        [b'=', b'>', ..] => skip(at + 2),
        [b']', ..] if text[skip(at + 1)..].starts_with(b"=") => skip(skip(at + 1) + 1),
        _ => return None,
    };
    let value = match text.get(at)? {
        b'[' | b'{' => return Some(Given::Collection(at, meaning.elsewhere)),
        b'"' | b'\'' => values::without_scheme(text, values::quoted_or_word(text, at)),
        b'0'..=b'9' => values::word(text, at, b",}]"),
        _ => return None,
    };
    Some(Given::Value(value, meaning.elsewhere))
}

/// Whether the word after `name` is its value: after a flag, `config set`, a `.netrc` login, or SQL's `PASSWORD '…'`.
fn takes_next_word(before: &[u8], name: &[u8], first: u8, meaning: Meaning) -> bool {
    if name.starts_with(b"-") {
        return !is_switch(name);
    }
    // The name may end a longer word, as in `//registry/:_authToken`.
    let mut earlier = earlier_words(before).skip(usize::from(before.last().is_some_and(|it| b":/".contains(it))));
    let (last, second_last) = (earlier.next().unwrap_or_default(), earlier.next().unwrap_or_default());
    let is_password = name.eq_ignore_ascii_case(b"password");
    let sets = |word: &[u8]| matches!(word, b"set" | b"config" | b"setenv" | b"setx" | b"ENV");
    ((sets(last) || (last.starts_with(b"-") && sets(second_last))) && meaning.elsewhere == Values::All)
        || (is_password && (second_last == b"login" || first == b'\''))
}

fn is_switch(flag: &[u8]) -> bool {
    let name = &flag[after_blanks(flag, 0, b"-")..];
    SWITCHES.iter().any(|switch| name.starts_with(switch.as_bytes()))
}

/// A value that stands under a label of its own, after the name: `name: DB_PASSWORD`, and then `value: …` or `--value …`.
pub(super) fn labelled_value(text: &[u8], name: &Range<usize>, meaning: Meaning) -> Option<Given> {
    let label = after_blanks(text, name.end, b"\"', \t\r\n");
    let label = values::until(&text[..text.len().min(label + 16)], label, b"\"'=: ");
    let is_label = [&b"value"[..], b"--value", b"--body", b"--secret-string", b"ParameterValue"]
        .iter()
        .any(|known| text[label.clone()].eq_ignore_ascii_case(known));
    let after = label.end + usize::from(text.get(label.end).copied().is_some_and(is_quote));
    let at = after_blanks(text, after, b"=: ");
    (is_label && at > after && text[name.start] != b'-').then(|| match text.get(at) {
        Some(b'[' | b'{') => Given::Collection(at, meaning.elsewhere),
        _ => Given::Value(values::without_scheme(text, values::quoted_or_word(text, at)), meaning.elsewhere),
    })
}

/// The same where JSON has the value first: `{"value":"…","name":"DB_PASSWORD"}`.
pub(super) fn value_before(text: &[u8], name: &Range<usize>) -> Option<Range<usize>> {
    let front = text[..name.start].strip_suffix(b"\",\"name\":\"")?;
    let is_opening = |at: &usize| !front[..*at].ends_with(b"\\");
    let start = memchr::memrchr_iter(b'"', front).find(is_opening)? + 1;
    front[..start].ends_with(b"\"value\":\"").then_some(start..front.len())
}

/// The words before a name, from the nearest.
fn earlier_words(before: &[u8]) -> impl Iterator<Item = &[u8]> {
    let near = &before[before.len().saturating_sub(MAX_NAME_BYTES)..];
    near.rsplit(|byte| b" \n\"'".contains(byte)).filter(|word| !word.is_empty())
}

/// Whether a name is in quotes that hold one whole argument, as in `-d "password=a b"`, and not a script, as in `sh -c "…"`.
fn starts_argument(before: &[u8]) -> bool {
    let flag = earlier_words(before).next().unwrap_or_default();
    matches!(before, [.., b' ', quote] if is_quote(*quote)) && flag.starts_with(b"-") && !flag.ends_with(b"c")
}

/// `--secret` takes the name of a stored secret in these programs.
fn refers_to_secret(before: &[u8], flag: &[u8]) -> bool {
    flag == b"--secret" && earlier_words(before).any(|word| matches!(word, b"gcloud" | b"pulumi" | b"build"))
}
