//! Credential formats: a literal that is cheap to search for, and patterns for what stands around it.

mod user_flag;
mod words;

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::OnceLock;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use regex::bytes::{Regex, RegexBuilder};
use serde::Deserialize;
use tollbook_schemas::policy::ParseError;
use tollbook_schemas::{HostPattern, SecretClass, normalize_host};

use crate::checksum::Checksum;
use crate::decode::decode_layers;

const BUILT_IN: &str = include_str!("../formats.toml");
/// How far `before` may reach back.
const BEFORE_BYTES: usize = 64;
/// How far `after` may reach on, so that a text full of prefixes costs no more than its length.
const AFTER_BYTES: usize = 16 * 1024;
/// How much of each prefix the automaton holds. It is built at every start, in time that grows with its size.
const INDEXED_BYTES: usize = 4;
/// What joins the parts of a name or a path.
const JOINERS: &[u8] = b"-_./";

/// One kind of credential: a `[[format]]` table of `formats.toml`, or of the user's file.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Format {
    pub id: String,
    pub vendor: Option<String>,
    pub prefixes: Vec<String>,
    /// A pattern for what follows the prefix. If it has a group, the group alone is the secret.
    pub after: String,
    /// A pattern for a part of the secret that precedes the prefix.
    pub before: Option<String>,
    /// Whether an adjacent letter or digit rules a match out. It is for prefixes that also occur in ordinary text.
    #[serde(default)]
    pub standalone: bool,
    /// As `standalone`, and any of `-_./` rules it out too, for shapes that occur within names and paths.
    #[serde(default)]
    pub whole_value: bool,
    /// The domains that may receive it, with their subdomains.
    #[serde(default)]
    pub issuers: Vec<HostPattern>,
    #[serde(default = "credential")]
    pub(crate) class: SecretClass,
    pub(crate) checksum: Option<Checksum>,
    #[serde(skip)]
    origin: Origin,
    #[serde(skip)]
    patterns: OnceLock<Result<(Regex, Option<Regex>), regex::Error>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Origin {
    #[default]
    BuiltIn,
    /// A format of the user's, which matches exactly as it is written.
    Own,
    /// Its prefixes are the names of programs, and [`user_flag`] reads their command lines.
    UserFlag,
}

/// All the credential formats, compiled for searching.
pub struct Formats {
    formats: Vec<Format>,
    /// Finds the first [`INDEXED_BYTES`] of every prefix.
    automaton: AhoCorasick,
    /// For each of the automaton's patterns, the index of its format and of the prefix within that.
    owners: Vec<(usize, usize)>,
}

/// Where a credential is, and what its own text says about it.
pub(crate) struct Match<'f> {
    pub format: &'f Format,
    pub range: Range<usize>,
    /// The end of the prefix that all credentials of this format share.
    pub prefix_end: usize,
    pub checksum: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    format: Vec<toml::Spanned<Format>>,
}

fn credential() -> SecretClass {
    SecretClass::Credential
}

impl Formats {
    /// The built-in formats, and those in `own`: the text of a TOML file laid out as `formats.toml` is.
    pub fn load(own: &str) -> Result<Self, ParseError> {
        let parse = |text| {
            toml::from_str::<File>(text).map(|file| file.format).map_err(|error| ParseError::in_toml(text, &error))
        };
        let mut formats: Vec<Format> = parse(BUILT_IN)?.into_iter().map(toml::Spanned::into_inner).collect();
        formats.push(Format::user_flag());
        for format in parse(own)? {
            let line = 1 + own[..format.span().start].matches('\n').count() as u64;
            format.get_ref().check().map_err(|cause| ParseError { line, cause })?;
            formats.push(Format { origin: Origin::Own, ..format.into_inner() });
        }
        let prefixes_of = |(at, format): (usize, &Format)| (0..format.prefixes.len()).map(move |number| (at, number));
        let owners: Vec<_> = formats.iter().enumerate().flat_map(prefixes_of).collect();
        let starts = owners.iter().map(|(at, number)| {
            let prefix = formats[*at].prefixes[*number].as_bytes();
            &prefix[..prefix.len().min(INDEXED_BYTES)]
        });
        let automaton = AhoCorasick::builder().kind(Some(AhoCorasickKind::DFA)).prefilter(false).build(starts);
        let automaton = automaton.map_err(|cause| ParseError { line: 1, cause: cause.to_string() })?;
        Ok(Self { formats, automaton, owners })
    }

    pub fn iter(&self) -> impl Iterator<Item = &Format> {
        self.formats.iter()
    }

    pub(crate) fn find<'f>(&'f self, text: &[u8], mut found: impl FnMut(Match<'f>)) {
        let mut matches: Vec<Match> = Vec::new();
        let mut flags_are_read = false;
        for start in self.automaton.find_overlapping_iter(text) {
            let (owner, number) = self.owners[start.pattern().as_usize()];
            let (format, at) = (&self.formats[owner], start.start());
            let prefix = format.prefixes[number].as_bytes();
            let is_inside = |last: &Match| std::ptr::eq(last.format, format) && at < last.range.end;
            if !text[at..].starts_with(prefix) || matches.last().is_some_and(is_inside) {
                continue;
            }
            if format.origin != Origin::UserFlag {
                matches.extend(format.match_at(text, at..at + prefix.len()));
            } else if !std::mem::replace(&mut flags_are_read, true) {
                let password = |range: Range<usize>| Match { format, prefix_end: range.start, range, checksum: None };
                user_flag::passwords(text, at).into_iter().map(password).for_each(&mut found);
            }
        }
        // Of two formats that fit the same text, the one that comes first in the file wins.
        matches.sort_by_key(|it| (it.range.start, Reverse(it.range.end), std::ptr::from_ref(it.format)));
        matches.dedup_by(|later, earlier| later.is_part_of(earlier));
        matches.into_iter().for_each(found);
    }
}

impl Format {
    pub(crate) fn is_issuer(&self, host: &str) -> bool {
        self.issuers
            .iter()
            .any(|issuer| issuer.matches(host) || (issuer.is_exact() && is_within(host, issuer.as_str())))
    }

    fn user_flag() -> Self {
        Self {
            id: "user_password_flag".into(),
            vendor: None,
            prefixes: user_flag::program_names().map(Into::into).collect(),
            after: String::new(),
            before: None,
            standalone: false,
            whole_value: false,
            issuers: Vec::new(),
            class: SecretClass::Bearer,
            checksum: None,
            origin: Origin::UserFlag,
            patterns: OnceLock::new(),
        }
    }

    fn check(&self) -> Result<(), String> {
        crate::mask::check_kind(&self.id)?;
        if self.prefixes.is_empty() || self.prefixes.iter().any(|prefix| prefix.len() < 2) {
            return Err("a format needs prefixes of two characters or more".into());
        }
        // Compile each pattern alone, so that an error quotes what was written and no bracket can escape its pattern.
        let mut patterns = self.before.iter().chain([&self.after]);
        patterns
            .try_for_each(|pattern| RegexBuilder::new(pattern).unicode(false).build().map(drop))
            .map_err(|cause| cause.to_string())
    }

    /// Compiled at first use: most runs meet few of the prefixes.
    fn patterns(&self) -> &Result<(Regex, Option<Regex>), regex::Error> {
        let compile = |pattern: String| RegexBuilder::new(&pattern).unicode(false).build();
        self.patterns.get_or_init(|| {
            let before = self.before.as_ref().map(|before| compile(format!("(?:{before})\\z"))).transpose()?;
            Ok((compile(format!("\\A(?:{})", self.after))?, before))
        })
    }

    fn match_at(&self, text: &[u8], prefix: Range<usize>) -> Option<Match<'_>> {
        let start = match self.before {
            Some(_) => {
                let before = self.patterns().as_ref().ok()?.1.as_ref()?;
                prefix.start - before.find(&text[prefix.start.saturating_sub(BEFORE_BYTES)..prefix.start])?.len()
            }
            None => prefix.start,
        };
        let preceding = text[..start].last();
        if self.is_ruled_out_by(preceding) {
            return None;
        }
        let (after, _) = self.patterns().as_ref().ok()?;
        let rest = &text[prefix.end..text.len().min(prefix.end + AFTER_BYTES)];
        let end = prefix.end + after.find(rest)?.end();
        let group = if after.captures_len() > 1 { after.captures(rest)?.get(1) } else { None };
        let range = group.map_or(start..end, |group| prefix.end + group.start()..prefix.end + group.end());
        let checksum = self.checksum.and_then(|checksum| checksum.holds(&text[range.clone()], prefix.len()));

        let body = &text[if self.before.is_some() { range.start } else { range.start.max(prefix.end) }..range.end];
        let prefix_ends_word = preceding.is_some_and(u8::is_ascii_lowercase) && text[prefix.end - 1] == b'-';
        // A slug can end in a hash, which is random. It still lacks the capitals that a token of this format would have.
        let is_slug = || {
            (prefix_ends_word || words::starts_as_slug(body))
                && !body.iter().any(u8::is_ascii_uppercase)
                && after.is_match(&body.to_ascii_uppercase())
        };
        let is_ordinary = self.is_ruled_out_by(text.get(end))
            || (self.is_vendor_token() && (words::reads_as_words(body) || is_slug()));
        // Text that looks ordinary counts as a credential only if its checksum is valid.
        (!range.is_empty() && (!is_ordinary || checksum == Some(true))).then_some(Match {
            format: self,
            range,
            prefix_end: prefix.end,
            checksum,
        })
    }

    fn is_ruled_out_by(&self, neighbour: Option<&u8>) -> bool {
        neighbour.is_some_and(|byte| match byte.is_ascii_alphanumeric() {
            true => self.standalone || self.whole_value,
            false => self.whole_value && JOINERS.contains(byte),
        })
    }

    fn is_vendor_token(&self) -> bool {
        self.origin == Origin::BuiltIn && self.vendor.is_some()
    }
}

impl Match<'_> {
    /// Whether this match is just the token `outer`, which starts no later, matched again. One vendor's token inside
    /// another's counts separately. Otherwise a token that a host may receive could smuggle a second one there.
    fn is_part_of(&self, outer: &Match) -> bool {
        let is_jwt = self.format.origin == Origin::BuiltIn && matches!(self.format.id.as_str(), "jwt" | "jwe");
        outer.format.is_vendor_token()
            && self.range.end <= outer.range.end
            && (is_jwt || (self.format.is_vendor_token() && self.range.start == outer.range.start))
    }

    /// Whether `host` may receive this credential. `text` is what it was found in.
    pub(crate) fn is_expected_at(&self, host: &str, text: &[u8]) -> bool {
        let (before, after) = (&text[..self.range.start], &text[self.range.end..]);
        self.format.is_issuer(host)
            || match self.format.id.as_str() {
                // A presigned URL sends its key's id, which is not secret, to whatever host fronts S3.
                "aws_access_key_id" => before.ends_with(b"AWSAccessKeyId=") || before.ends_with(b"X-Amz-Credential="),
                // It has the session's token too, which is of no use without the secret key.
                "aws_session_token" => {
                    before.ends_with(b"X-Amz-Security-Token=") || before.ends_with(b"x-amz-security-token=")
                }
                "url_password" => {
                    let own_host = after.get(1..).unwrap_or_default().split(|byte| b":/?#&\"' ".contains(byte)).next();
                    normalize_host(&String::from_utf8_lossy(own_host.unwrap_or_default())) == host
                }
                "jwt" => jwt_parties(&text[self.range.clone()])
                    .iter()
                    .any(|party| party.contains('.') && is_within(host, party)),
                _ => false,
            }
    }
}

fn is_within(host: &str, domain: &str) -> bool {
    host.strip_suffix(domain).is_some_and(|front| front.is_empty() || front.ends_with('.'))
}

/// The hosts that a JWT names as its issuer or audience.
fn jwt_parties(token: &[u8]) -> Vec<String> {
    let payload = token.split(|byte| *byte == b'.').nth(1).map(|payload| decode_layers(payload).0).unwrap_or_default();
    let claims: serde_json::Value = serde_json::from_slice(&payload).unwrap_or_default();
    let audiences = claims["aud"].as_array().into_iter().flatten();
    let parties = [&claims["iss"], &claims["aud"]].into_iter().chain(audiences).filter_map(|party| party.as_str());
    let host_of = |party: &str| {
        party.rsplit("://").next()?.split(['/', ':']).next().map(|host| normalize_host(host).into_owned())
    };
    parties.filter_map(host_of).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_built_in_format_is_well_formed_and_150_vendors_are_covered() {
        let formats = Formats::load("").unwrap();
        formats.iter().for_each(|format| format.check().unwrap_or_else(|cause| panic!("{}: {cause}", format.id)));
        let vendors: std::collections::BTreeSet<_> =
            formats.iter().filter_map(|format| format.vendor.as_ref()).collect();
        assert!(vendors.len() >= 150, "{}", vendors.len());
    }

    #[test]
    fn a_mistake_in_an_own_format_is_given_with_its_line() {
        let mistake =
            Formats::load("\n[[format]]\nid = \"acme\"\nprefixes = [\"acme_\"]\nafter = \"[a-\"\n").err().unwrap();
        assert!(mistake.line == 2 && mistake.cause.contains("unclosed"), "{mistake}");
    }
}
