//! Credentials that have no format, and are recognised by their name or their position.

mod assignment;
mod names;
mod programs;
mod values;

use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, AhoCorasickKind};

use crate::content::{MIN_RANDOM_CHARS, looks_random};
use crate::decode::percent_decoded;
pub use assignment::Syntax;
use assignment::{Given, given, labelled_value, value_before};
use names::is_name_byte;
pub(crate) use names::{MAX_NAME_BYTES, Values, meaning_of};
use programs::USAGES;
use values::{after_blanks, is_quote};

/// How much of a value decides whether it is masked, so that a text full of names costs no more than its length.
const JUDGED_BYTES: usize = 160;
/// What precedes a user's name.
const USER_STEMS: [&str; 3] = ["://", " -u ", " --user "];
/// Services that take a token as the user name expect one of these as the password.
const FILLER_PASSWORDS: [&str; 6] = ["", "x", "x-oauth-basic", "api_token", "token", "x-token-auth"];

/// What to look for around a stem.
#[derive(Clone, Copy)]
enum StemKind {
    Name,
    User,
    /// Its index in [`USAGES`].
    Usage(usize),
}

/// Finds every stem in one search, so that text with none is skipped cheaply.
static STEMS: LazyLock<Option<(AhoCorasick, Vec<StemKind>)>> = LazyLock::new(|| {
    let usages =
        USAGES.iter().enumerate().flat_map(|(at, it)| it.stems.iter().map(move |stem| (*stem, StemKind::Usage(at))));
    let names = names::STEMS.map(|stem| (stem, StemKind::Name));
    let (stems, leads): (Vec<_>, _) =
        names.into_iter().chain(USER_STEMS.map(|it| (it, StemKind::User))).chain(usages).unzip();
    let mut builder = AhoCorasick::builder();
    builder.ascii_case_insensitive(true).kind(Some(AhoCorasickKind::DFA)).prefilter(false);
    Some((builder.build(stems).ok()?, leads))
});

/// Calls `found` with the place and the kind of each such credential.
pub(crate) fn find(text: &[u8], syntax: Syntax, mut found: impl FnMut(Range<usize>, &'static str)) {
    if syntax == Syntax::Userinfo {
        return token_as_user(text, 0..text.len()).into_iter().for_each(|user| found(user, "token"));
    }
    if syntax == Syntax::Path && !may_name_a_value(text) {
        return;
    }
    let has_stem = search(text, syntax, &mut found);
    if let Some(words) = has_stem.then(|| as_words(text, syntax)).flatten() {
        search(&words, Syntax::Text, &mut found);
    }
}

/// A quick test that rules out most paths: a name in a path must precede a separator or a long segment.
fn may_name_a_value(path: &[u8]) -> bool {
    let (mut name, mut start) = (&path[..0], 0);
    let has_stem = |name: &[u8]| STEMS.as_ref().is_some_and(|(stems, _)| stems.is_match(name));
    path.iter().fold(false, |has_sign, byte| has_sign | matches!(byte, b'=' | b'"' | b' ' | b'@'))
        || memchr::memchr_iter(b'/', path).chain([path.len()]).any(|end| {
            let segment = &path[std::mem::replace(&mut start, end + 1)..end];
            let previous = std::mem::replace(&mut name, segment);
            segment.len() >= MIN_RANDOM_CHARS && has_stem(previous)
        })
}

/// Gives whether the text has any stem.
fn search(text: &[u8], syntax: Syntax, found: &mut impl FnMut(Range<usize>, &'static str)) -> bool {
    let Some((stems, leads)) = &*STEMS else { return false };
    let (mut done, mut is_tried, mut has_stem) = (0, [false; USAGES.len()], false);
    for stem in stems.find_overlapping_iter(text) {
        has_stem = true;
        match leads[stem.pattern().as_usize()] {
            StemKind::Usage(number) if syntax == Syntax::Text && !std::mem::replace(&mut is_tried[number], true) => {
                USAGES[number].find(text, |value, kind| {
                    if is_masked(&text[value.clone()], Values::All) {
                        found(value, kind);
                    }
                });
            }
            StemKind::Name if stem.start() >= done => done = after_name(text, stem.range(), syntax, found),
            StemKind::User if stem.start() >= done => {
                user_after(text, stem.range()).into_iter().for_each(|user| found(user, "token"));
            }
            _ => {}
        }
    }
    has_stem
}

/// The text with spaces in place of a form's `+` and of the separators in a list of arguments, if it has either.
/// No byte changes its offset.
fn as_words(text: &[u8], syntax: Syntax) -> Option<Vec<u8>> {
    let mut words = text.to_vec();
    if syntax != Syntax::Path && !text.contains(&b' ') {
        words.iter_mut().filter(|byte| **byte == b'+').for_each(|byte| *byte = b' ');
    }
    let mut is_in_list = false;
    for at in memchr::memchr3_iter(b'[', b']', b',', text) {
        let next = after_blanks(text, at + 1, b" ");
        if text[at] != b',' {
            is_in_list = text[at] == b'[' && text.get(next).copied().is_some_and(is_quote);
        } else if is_in_list && is_quote(text[at - 1]) && text.get(next).copied().is_some_and(is_quote) {
            words[at - 1..=next].fill(b' ');
        }
    }
    (words != text).then_some(words)
}

/// Reads the name around `stem` and its value, and gives the position from which to go on.
fn after_name(
    text: &[u8],
    stem: Range<usize>,
    syntax: Syntax,
    found: &mut impl FnMut(Range<usize>, &'static str),
) -> usize {
    let in_name = |byte: &&u8| is_name_byte(**byte);
    let start = stem.start - text[..stem.start].iter().rev().take(MAX_NAME_BYTES).take_while(in_name).count();
    let name = start..stem.end + text[stem.end..].iter().take_while(in_name).count();
    let may_have_value = text.get(name.end).is_some_and(|next| b"=: \"'/>,\r\n".contains(next));
    let meaning = (may_have_value && name.len() <= MAX_NAME_BYTES).then(|| meaning_of(&text[name.clone()])).flatten();
    let Some(meaning) = meaning else { return name.end };
    if let Some(value) = value_before(text, &name).filter(|value| is_masked(&text[value.clone()], meaning.elsewhere)) {
        found(value, meaning.kind);
    }
    let given = |text| labelled_value(text, &name, meaning).or_else(|| given(text, &name, meaning, syntax));
    match given(&text[..text.len().min(name.end + JUDGED_BYTES)]) {
        Some(Given::Value(front, _)) if syntax == Syntax::Text && names_file(&text[front.clone()]) => name.end,
        Some(Given::Value(front, values)) if is_masked(&text[front.clone()], values) => {
            let Some(Given::Value(value, _)) = given(text) else { return name.end };
            found(value.clone(), meaning.kind);
            value.end
        }
        Some(Given::Collection(at, values)) => {
            let end = values::strings_in(text, at, values == Values::All, |string| {
                if is_masked(&text[string.clone()], values) {
                    found(string, meaning.kind);
                }
            });
            // A value that was not masked may contain names of its own.
            if values == Values::All { end } else { name.end }
        }
        _ => name.end,
    }
}

/// The user's name after `://` or curl's `-u`, if it is a token.
fn user_after(text: &[u8], stem: Range<usize>) -> Option<Range<usize>> {
    let start = stem.end + usize::from(text.get(stem.end).copied().is_some_and(is_quote));
    let authority = values::until(text, start, b"/?# \t\r\n\"'\\");
    let end = if text[stem.start] == b':' {
        start + memchr::memrchr(b'@', &text[authority])?
    } else {
        text[authority.clone()].contains(&b':').then_some(authority.end)?
    };
    token_as_user(text, start..end)
}

fn token_as_user(text: &[u8], userinfo: Range<usize>) -> Option<Range<usize>> {
    let user = values::until(&text[..userinfo.end], userinfo.start, b":");
    let password = text.get(user.end + 1..userinfo.end);
    let is_filler = |password: &[u8]| FILLER_PASSWORDS.iter().any(|it| password.eq_ignore_ascii_case(it.as_bytes()));
    let is_token =
        is_masked(&text[user.clone()], Values::Random) || (user.len() >= 8 && password.is_some_and(is_filler));
    is_token.then_some(user)
}

fn is_masked(value: &[u8], values: Values) -> bool {
    match values {
        Values::None => false,
        Values::Random => looks_random(&percent_decoded(&String::from_utf8_lossy(value))),
        Values::All => !is_harmless(value),
    }
}

/// Whether it is the path of a file that holds the credential, or that is being sent, which an analyst must be able to see.
fn names_file(value: &[u8]) -> bool {
    const ENDINGS: [&str; 8] = [".pem", ".key", ".crt", ".p12", ".json", ".txt", ".yaml", ".yml"];
    let value = String::from_utf8_lossy(value);
    let path = value.trim_start_matches(['@', '<']);
    let is_path = ["~/", "./", "../"].iter().any(|start| path.starts_with(start))
        || path.strip_prefix('/').is_some_and(|rest| rest.contains('/'))
        || ENDINGS.iter().any(|ending| path.ends_with(ending));
    is_path && path.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"~/._-".contains(&byte)) && !looks_random(path)
}

/// Whether it is empty, a yes or a no, or a shell's reference to a credential that is kept elsewhere.
fn is_harmless(value: &[u8]) -> bool {
    let is_variable = |name: &[u8]| {
        name.iter().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || *byte == b'_')
            && name.first().is_some_and(|first| !first.is_ascii_digit())
    };
    match value {
        [b'$', b'(', ..] => true,
        [b'$', b'{', name @ .., b'}'] | [b'$', name @ ..] => is_variable(name),
        _ => {
            value.iter().all(|byte| b"=*".contains(byte))
                || ["true", "false", "null", "none"].iter().any(|word| value.eq_ignore_ascii_case(word.as_bytes()))
        }
    }
}
