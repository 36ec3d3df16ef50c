//! An allowlist, as people write it in TOML and as the ledger keeps it.

use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toml::Spanned;

use crate::host::glob_matches;
use crate::path::normalize_glob;
use crate::word_enum::words;
use crate::{HostPattern, Record};

words! {
    Effect {
        Allow = "allow",
        Deny = "deny",
    }
}

/// No match is a denial, and a deny beats any allow.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Policy {
    pub rules: Vec<Rule>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    Host(HostPattern),
    #[schemars(with = "String")]
    Cidr(#[serde(with = "as_text")] IpNet),
}

/// An empty list means any.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Rule {
    pub effect: Effect,
    #[serde(flatten)]
    pub target: Target,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<u16>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub methods: Vec<String>,
    /// Whole paths, in which `*` stands for any characters.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub paths: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tasks: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub runs: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The first instant at which it no longer holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub expires: Option<Timestamp>,
    /// Where it starts in its file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u64>,
}

/// A policy that was put in force.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PolicyVersion {
    /// Counts from 1.
    pub version: u64,
    /// When it came into force.
    #[schemars(with = "String")]
    pub since: Timestamp,
    pub by: String,
    pub file: String,
    pub note: Option<String>,
    #[serde(flatten)]
    pub policy: Policy,
}

/// An error in a TOML file, with its line.
#[derive(Debug, thiserror::Error)]
#[error("{line}: {cause}")]
pub struct ParseError {
    pub line: u64,
    pub cause: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenPolicy {
    #[serde(default)]
    allow: Vec<Spanned<WrittenRule>>,
    #[serde(default)]
    deny: Vec<Spanned<WrittenRule>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenRule {
    host: Option<HostPattern>,
    cidr: Option<Spanned<String>>,
    ports: Option<Spanned<Vec<i64>>>,
    methods: Option<Spanned<Vec<String>>>,
    paths: Option<Spanned<Vec<String>>>,
    phase: Option<String>,
    tasks: Option<Spanned<Vec<String>>>,
    runs: Option<Spanned<Vec<String>>>,
    owner: Option<String>,
    reason: Option<String>,
    expires: Option<Spanned<toml::Value>>,
}

/// A byte offset in the file, and the error there.
type Found = (usize, String);

impl Record for PolicyVersion {
    const TYPE: &'static str = "policy";
}

impl ParseError {
    /// The line and cause of an error in any TOML file.
    pub fn in_toml(text: &str, error: &toml::de::Error) -> Self {
        Self::at(text, error.span().map_or(0, |span| span.start), error.message().trim().into())
    }

    /// An error at `offset` bytes into `text`.
    pub fn at(text: &str, offset: usize, cause: String) -> Self {
        Self { line: 1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count() as u64, cause }
    }
}

impl Policy {
    pub fn from_toml(text: &str) -> Result<Self, ParseError> {
        let written: WrittenPolicy = toml::from_str(text).map_err(|error| ParseError::in_toml(text, &error))?;
        let line_starts: Vec<usize> = text.match_indices('\n').map(|(at, _)| at + 1).collect();
        let line_of = |at: usize| 1 + line_starts.partition_point(|start| *start <= at) as u64;
        let mut rules = Vec::new();
        for (effect, list) in [(Effect::Allow, written.allow), (Effect::Deny, written.deny)] {
            for rule in list {
                let start = rule.span().start;
                let rule = rule
                    .into_inner()
                    .check(effect, start)
                    .map_err(|(at, cause)| ParseError { line: line_of(at), cause })?;
                rules.push(Rule { line: Some(line_of(start)), ..rule });
            }
        }
        rules.sort_by_key(|rule| rule.line);
        Ok(Self { rules })
    }
}

impl WrittenRule {
    fn check(self, effect: Effect, start: usize) -> Result<Rule, Found> {
        let target = match (self.host, self.cidr) {
            (Some(host), None) => Target::Host(host),
            (None, Some(cidr)) => Target::cidr(cidr.get_ref()).map_err(|cause| (cidr.span().start, cause))?,
            _ => return Err((start, "a rule needs either `host` or `cidr`".into())),
        };
        let methods = list(self.methods, "methods", "an HTTP method", |method| Rule::can_name_method(method))?;
        let ports = list(self.ports, "ports", "a port, from 1 to 65535", |port| (1..=65535).contains(port))?;
        let a_path = "a percent-encoded path that starts with / and has no query";
        let paths = list(self.paths, "paths", a_path, |path| Rule::can_name_path(path))?;
        if self.phase.as_ref().is_some_and(|phase| phase.trim().is_empty()) {
            return Err((start, "`phase` is empty; leave it out to mean any".into()));
        }
        Ok(Rule {
            ports: ports.into_iter().filter_map(|port| port.try_into().ok()).collect(),
            methods: sorted(methods.iter().map(|method| method.to_ascii_uppercase()).collect()),
            paths: sorted(paths.iter().map(|path| normalize_glob(path)).collect()),
            phase: self.phase,
            tasks: list(self.tasks, "tasks", "a task", |task| !task.is_empty())?,
            runs: list(self.runs, "runs", "a run", |run| !run.is_empty())?,
            owner: self.owner,
            reason: self.reason,
            expires: self
                .expires
                .map(|value| expiry(value.get_ref()).map_err(|cause| (value.span().start, cause)))
                .transpose()?,
            ..Rule::new(effect, target)
        })
    }
}

fn list<T: Ord + fmt::Debug>(
    written: Option<Spanned<Vec<T>>>,
    key: &str,
    wanted: &str,
    good: impl Fn(&T) -> bool,
) -> Result<Vec<T>, Found> {
    let Some(written) = written else { return Ok(Vec::new()) };
    let at = written.span().start;
    match written.into_inner() {
        // Someone who empties a list means "none", and must not get "any".
        values if values.is_empty() => {
            Err((at, format!("`{key}` is empty; leave it out to mean any, or remove the rule")))
        }
        values => match values.iter().find(|value| !good(value)) {
            Some(bad) => Err((at, format!("{bad:?} is not {wanted}"))),
            None => Ok(sorted(values)),
        },
    }
}

fn sorted<T: Ord>(mut values: Vec<T>) -> Vec<T> {
    values.sort();
    values.dedup();
    values
}

fn expiry(value: &toml::Value) -> Result<Timestamp, String> {
    let text = match value {
        toml::Value::String(text) => text.clone(),
        toml::Value::Datetime(time) => time.to_string(),
        _ => return Err("`expires` is a date, such as 2027-03-01".into()),
    };
    // A date means its first instant in UTC. Dates far ahead are a common way to write "never", so any year will do.
    let midnight = || text.parse::<Date>().ok().filter(|_| text.len() == 10)?.to_zoned_datetime(TimeZone::UTC).ok();
    let time = text
        .parse()
        .ok()
        .or_else(|| Some(midnight()?.timestamp()))
        .or((text == "9999-12-31").then_some(Timestamp::MAX));
    time.ok_or_else(|| format!("`expires` is a date such as 2027-03-01, or a time with its offset, not {text:?}"))
}

impl Target {
    /// An address range, or one address.
    pub fn cidr(text: &str) -> Result<Self, String> {
        let range = text.trim().parse::<IpNet>().or_else(|_| text.trim().parse::<IpAddr>().map(IpNet::from));
        let range = range.map_err(|_| format!("{text:?} is not an address range such as 10.8.0.0/16"))?;
        if range != range.trunc() {
            return Err(format!(
                "{text:?} has bits set past its prefix; write {} or {}",
                range.trunc(),
                IpNet::from(range.addr())
            ));
        }
        // Requests to such addresses are judged as IPv4.
        let mapped = range.prefix_len().checked_sub(96).filter(|_| range.addr().to_canonical() != range.addr());
        Ok(Self::Cidr(mapped.and_then(|length| IpNet::new(range.addr().to_canonical(), length).ok()).unwrap_or(range)))
    }

    /// The one host or address that a request named. `None` if no rule can name just that, as when it holds a `*`.
    pub fn exactly(host: &str) -> Option<Self> {
        match crate::address::parse_ip(host) {
            Some(address) => Some(Self::Cidr(address.into())),
            None => host
                .parse()
                .ok()
                .filter(|pattern: &HostPattern| pattern.is_exact() && pattern.as_str() == host)
                .map(Self::Host),
        }
    }

    /// The addresses that it matches. `None` for a pattern of names.
    pub fn range(&self) -> Option<IpNet> {
        match self {
            Self::Cidr(range) => Some(*range),
            Self::Host(pattern) => pattern.as_str().parse().ok().map(|address: IpAddr| address.to_canonical().into()),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host(pattern) => pattern.fmt(f),
            Self::Cidr(range) => range.fmt(f),
        }
    }
}

impl Rule {
    /// A rule with no conditions but its target.
    pub fn new(effect: Effect, target: Target) -> Self {
        let (ports, methods, paths, tasks, runs) = Default::default();
        Self {
            effect,
            target,
            ports,
            methods,
            paths,
            phase: None,
            tasks,
            runs,
            owner: None,
            reason: None,
            expires: None,
            line: None,
        }
    }

    /// The rule without its notes, line and expiry. This is what identifies it across versions.
    pub fn conditions(&self) -> Self {
        Self { owner: None, reason: None, expires: None, line: None, ..self.clone() }
    }

    /// Whether `method` is valid in a rule's `methods`.
    pub fn can_name_method(method: &str) -> bool {
        !method.is_empty() && method.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-')
    }

    /// Whether `path` is valid in a rule's `paths`.
    pub fn can_name_path(path: &str) -> bool {
        path.starts_with('/') && path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'?')
    }

    pub fn allows_path(&self, path: &str) -> bool {
        self.paths.is_empty() || self.paths.iter().any(|glob| glob_matches(glob, path))
    }

    pub fn to_toml(&self) -> String {
        let mut text = format!("[[{}]]\n", self.effect);
        let mut put = |key: &str, value: Option<String>| text.extend(value.map(|value| format!("{key} = {value}\n")));
        let list = |values: Vec<String>| (!values.is_empty()).then(|| format!("[{}]", values.join(", ")));
        let texts = |values: &[String]| list(values.iter().map(|value| quoted(value)).collect());
        put(
            if matches!(self.target, Target::Host(_)) { "host" } else { "cidr" },
            Some(quoted(&self.target.to_string())),
        );
        put("ports", list(self.ports.iter().map(u16::to_string).collect()));
        put("methods", texts(&self.methods));
        put("paths", texts(&self.paths));
        put("phase", self.phase.as_deref().map(quoted));
        put("tasks", texts(&self.tasks));
        put("runs", texts(&self.runs));
        put("owner", self.owner.as_deref().map(quoted));
        put("reason", self.reason.as_deref().map(quoted));
        put("expires", self.expires.map(|time| time.to_string().trim_end_matches("T00:00:00Z").to_owned()));
        text
    }
}

/// A TOML string on one line of ASCII, whatever it holds.
fn quoted(text: &str) -> String {
    let escaped = text.chars().map(|c| match c {
        '"' | '\\' => format!("\\{c}"),
        ' '..='~' => c.to_string(),
        _ if c.is_alphanumeric() => c.to_string(),
        _ => format!("\\U{:08X}", u32::from(c)),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

/// `allow *.example.com ports 443 methods GET,HEAD`
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.effect, self.target)?;
        let ports: Vec<String> = self.ports.iter().map(u16::to_string).collect();
        let lists = [
            ("ports", &*ports),
            ("methods", &self.methods),
            ("paths", &self.paths),
            ("phase", self.phase.as_slice()),
            ("tasks", &self.tasks),
            ("runs", &self.runs),
        ];
        lists
            .iter()
            .filter(|(_, values)| !values.is_empty())
            .try_for_each(|(name, values)| write!(f, " {name} {}", values.join(",")))
    }
}

mod as_text {
    use serde::{Deserialize, Deserializer, Serializer};

    pub(super) fn serialize<S: Serializer>(range: &ipnet::IpNet, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(range)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ipnet::IpNet, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_reads_back_from_its_own_toml_whatever_its_text_holds() {
        let text = "[[allow]]\nhost = \"*.Example.com.\"\nports = [443, 80]\nmethods = [\"get\"]\npaths = [\"/a/*\"]\nphase = \"setup\"\n\
                    tasks = [\"x\\\"\\n[[allow]]\\u202e\"]\nexpires = 2027-03-01\n";
        let rule = Policy::from_toml(text).unwrap().rules.remove(0);
        assert_eq!(
            (rule.ports.as_slice(), rule.methods.as_slice()),
            ([80, 443].as_slice(), ["GET".to_owned()].as_slice())
        );
        assert_eq!(rule.expires, Some("2027-03-01T00:00:00Z".parse().unwrap()));
        assert_eq!(Policy::from_toml(&rule.to_toml()).unwrap().rules, [rule]);
    }

    #[test]
    fn addresses_and_paths_are_kept_in_the_spelling_that_requests_are_given() {
        let text = "deny = [{ host = '010.0.0.1', paths = ['//%7eu/a%2fb/*'] }, { cidr = '::ffff:10.0.0.0/104' }]";
        let rules: Vec<String> = Policy::from_toml(text).unwrap().rules.iter().map(Rule::to_string).collect();
        assert_eq!(rules, ["deny 8.0.0.1 paths /~u/a%2Fb/*", "deny 10.0.0.0/8"]);
    }

    #[test]
    fn each_mistake_is_given_with_its_line() {
        for (rule, line, cause) in [
            ("host = \"a.test\"\nport = 443", 4, "unknown field `port`"),
            ("host = \"https://a.test\"", 3, "a name alone"),
            ("host = \"a.test\"\nports = []", 4, "is empty"),
            ("host = \"a.test\"\nports = [70000]", 4, "from 1 to 65535"),
            ("cidr = \"10.8.0.1/16\"", 3, "10.8.0.0/16"),
            ("host = \"a.test\"\nexpires = \"03/01/2027\"", 4, "is a date"),
            ("host = \"bü*.test\"", 3, "international"),
            ("owner = \"x\"", 2, "either `host` or `cidr`"),
        ] {
            let mistake = Policy::from_toml(&format!("# list\n[[allow]]\n{rule}\n")).unwrap_err();
            assert!(mistake.line == line && mistake.cause.contains(cause), "{rule}: {mistake}");
        }
    }
}
