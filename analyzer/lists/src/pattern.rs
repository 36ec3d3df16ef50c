//! Patterns for a host and a path. `docs/lists.md` has their syntax.

use std::borrow::Cow;
use std::sync::OnceLock;

use regex::Regex;
use serde::{Deserialize, Serialize};
use tollbook_indicators::refang;
use tollbook_schemas::normalize_host;

/// This keeps a pattern's regular expression far below the size at which compiling it would fail.
const MAX_BYTES: usize = 500;
const SPECIAL: [char; 7] = ['*', '(', '|', ')', '{', ':', '}'];

/// A pattern such as `api.example.com/repos/{repository:*/*}/(hooks|keys)/**`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct UrlPattern {
    text: String,
    /// The names of its braces, in order.
    target_kinds: Vec<String>,
    host: LazyRegex,
    url: LazyRegex,
}

/// What the braces of a pattern matched.
#[derive(Debug, PartialEq, Eq)]
pub struct Target<'p> {
    /// The name in the braces, such as `repository`.
    pub kind: &'p str,
    pub name: String,
}

/// Most patterns are for hosts that a fleet never uses, and so are never compiled.
#[derive(Clone, Debug)]
struct LazyRegex(String, OnceLock<Regex>);

impl UrlPattern {
    /// Whether it is for only some paths of its hosts.
    pub fn has_path(&self) -> bool {
        self.text.contains('/')
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The labels at the end of its host that hold no wildcard.
    pub(crate) fn fixed_suffix(&self) -> &str {
        let host = self.text.split('/').next().unwrap_or_default();
        match host.rfind(SPECIAL) {
            Some(special) => host[special..].split_once('.').map_or("", |(_, suffix)| suffix),
            None => host,
        }
    }

    pub(crate) fn matches_host(&self, host: &str) -> bool {
        self.host.get().is_match(host)
    }

    /// `None` if it does not match `url`, which is a host and a resolved path. Otherwise its target, if it has one.
    pub(crate) fn matches(&self, url: &str) -> Option<Option<Target<'_>>> {
        let regex = self.url.get();
        let Some(kind) = self.target_kinds.first() else { return regex.is_match(url).then_some(None) };
        let parts: Vec<&str> = regex.captures(url)?.iter().skip(1).flatten().map(|part| part.as_str()).collect();
        Some((!parts.is_empty()).then(|| Target { kind, name: parts.join("/") }))
    }
}

impl TryFrom<String> for UrlPattern {
    type Error = String;

    fn try_from(written: String) -> Result<Self, String> {
        if written.len() > MAX_BYTES {
            return Err(format!("a URL pattern can be {MAX_BYTES} bytes at most"));
        }
        let invalid = |cause: &str| format!("the URL pattern {written:?} {cause}");
        let refanged = refang(&written);
        let bare =
            refanged.split_once("://").map_or(&refanged[..], |(_, rest)| rest).trim_end_matches('/').to_lowercase();
        let (host, path) = bare.split_at(bare.find('/').unwrap_or(bare.len()));
        // A leading dot adds the subdomains, which a pattern without a path covers anyway.
        let subdomains = if host.starts_with('.') && !path.is_empty() { "(*.|)" } else { "" };
        let labels: Vec<_> = host.trim_matches('.').split('.').map(normalize_label).collect();
        let host = format!("{subdomains}{}", labels.join("."));
        if host.is_empty() || bare.contains(|c: char| c.is_whitespace() || "?#;".contains(c)) {
            return Err(invalid("must be a host, and perhaps a path, with no query and no blanks"));
        }
        let mut target_kinds = Vec::new();
        let host_regex = translate(&host, &mut target_kinds).map_err(invalid)?;
        let path_regex = translate(&resolved(path), &mut target_kinds).map_err(invalid)?;
        if host.split('{').next().is_some_and(|fixed| fixed.contains(':')) {
            return Err(invalid("must have no port"));
        }
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c) || SPECIAL.contains(&c);
        if host.contains("..") || !host.chars().all(is_allowed) {
            return Err(invalid("does not start with a host's name"));
        }
        let (subdomains, path_regex) =
            if path.is_empty() { (r"(?:[^/]*\.)?", "(?:/.*)?") } else { ("", &path_regex[..]) };
        Ok(Self {
            text: format!("{host}{path}"),
            target_kinds,
            host: LazyRegex::of(&format!("{subdomains}{host_regex}")),
            url: LazyRegex::of(&format!("{subdomains}{host_regex}{path_regex}")),
        })
    }
}

impl From<UrlPattern> for String {
    fn from(pattern: UrlPattern) -> Self {
        pattern.text
    }
}

impl LazyRegex {
    fn of(regex: &str) -> Self {
        Self(format!("(?s)^{regex}$"), OnceLock::new())
    }

    fn get(&self) -> &Regex {
        self.1.get_or_init(|| Regex::new(&self.0).expect("`translate` writes only valid expressions"))
    }
}

fn normalize_label(label: &str) -> Cow<'_, str> {
    if label.contains(SPECIAL) { label.into() } else { normalize_host(label) }
}

/// A path as its server reads it: decoded, in lower case, and with no empty, `.` or `..` segments.
pub(crate) fn resolved(path: &str) -> String {
    let decoded = percent_encoding::percent_decode_str(path).decode_utf8_lossy().to_lowercase();
    let mut segments = Vec::new();
    for segment in decoded.split('/') {
        match segment {
            "" | "." => {}
            ".." => drop(segments.pop()),
            _ => segments.push(segment),
        }
    }
    segments.into_iter().flat_map(|segment| ["/", segment]).collect()
}

/// The regular expression for a pattern's host or its path. The names in its braces are added to `target_kinds`.
fn translate(pattern: &str, target_kinds: &mut Vec<String>) -> Result<String, &'static str> {
    const MAX_DEPTH: usize = 10;
    let (mut regex, mut awaited, mut rest) = (String::new(), Vec::new(), pattern);
    while let Some(c) = rest.chars().next() {
        let ends_here = |after: &str| after.is_empty() || after.starts_with([')', '|']);
        let (piece, length) = match c {
            '/' if rest.strip_prefix("/**").is_some_and(ends_here) => ("(?:/.*)?".into(), 3),
            '*' if rest.starts_with("**") => (".+?".into(), 2),
            '*' => ("[^/]*?".into(), 1),
            '(' | '{' if awaited.len() == MAX_DEPTH => return Err("nests its brackets too deeply"),
            '(' => {
                awaited.push(')');
                ("(?:".into(), 1)
            }
            '{' => {
                let kind = rest[1..].split_once(':').map(|(kind, _)| kind);
                let kind = kind.filter(|kind| !kind.is_empty() && kind.bytes().all(|byte| byte.is_ascii_lowercase()));
                let kind = kind.ok_or("must name what is in its braces, as in {bucket:*}")?;
                target_kinds.push(kind.into());
                awaited.push('}');
                ("(".into(), kind.len() + 2)
            }
            ')' | '}' if awaited.pop() == Some(c) => (")".into(), 1),
            ')' | '}' => return Err("closes a bracket that is not open"),
            '|' if awaited.is_empty() => return Err("has a `|` outside brackets"),
            '|' => ("|".into(), 1),
            _ => (regex::escape(&rest[..c.len_utf8()]), c.len_utf8()),
        };
        regex += &piece;
        rest = &rest[length..];
    }
    if awaited.is_empty() { Ok(regex) } else { Err("leaves a bracket open, or has one around the first `/`") }
}
