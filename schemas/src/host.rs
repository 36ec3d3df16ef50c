//! Host names in the one spelling that tables and policies use.

use std::borrow::Cow;
use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Lower case and ASCII, with no brackets or final dot, and an IPv6 address in its shortest form.
pub fn normalize_host(host: &str) -> Cow<'_, str> {
    let plain = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-');
    if host.bytes().all(plain) {
        return Cow::Borrowed(host.trim_end_matches('.'));
    }
    let bare = host.strip_prefix('[').and_then(|inner| inner.strip_suffix(']')).unwrap_or(host);
    if let Ok(address) = bare.parse::<Ipv6Addr>() {
        return Cow::Owned(address.to_string());
    }
    // Punycode takes time that grows with the square of a label, and no real name is this long.
    let international = (!host.is_ascii() && host.len() <= 1024).then(|| idna::domain_to_ascii(host).ok()).flatten();
    Cow::Owned(international.unwrap_or_else(|| host.to_lowercase()).trim_end_matches('.').to_owned())
}

/// A host name, or a set of them.
///
/// `*.example.com` is every name below example.com, at any depth, and `+.example.com` is those exactly one label below.
/// A `*` anywhere else stands for any characters within its label. `*` alone is every host.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct HostPattern(String);

impl HostPattern {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_exact(&self) -> bool {
        !self.0.contains(['*', '+'])
    }

    /// The labels at its end that hold no wildcard. Every host that matches is this name or lies below it.
    pub fn fixed_suffix(&self) -> &str {
        match self.0.rfind(['*', '+']) {
            Some(wildcard) => self.0[wildcard..].split_once('.').map_or("", |(_, rest)| rest),
            None => &self.0,
        }
    }

    /// Whether the pattern matches `host`, which must be normalised.
    pub fn matches(&self, host: &str) -> bool {
        if self.is_exact() || self.0 == "*" {
            return self.0 == host || self.0 == "*";
        }
        // A pattern such as `*.0.0.1` matches only names. Rules for addresses use `cidr`.
        host.parse::<IpAddr>().is_err() && self.fits(host, |label| !label.is_empty())
    }

    /// Whether this matches every host that `other` matches. It is conservative, and may miss some such cases.
    pub fn covers(&self, other: &Self) -> bool {
        if other.is_exact() {
            return self.matches(&other.0);
        }
        let other_is_deep = other.0 == "*" || other.0.starts_with("*.");
        self == other
            || self.0 == "*"
            || (self.fits(&other.0, |_| true) && (self.0.starts_with("*.") || !other_is_deep))
    }

    fn fits(&self, name: &str, usable: impl Fn(&str) -> bool) -> bool {
        let (deep, pattern) = self.0.strip_prefix("*.").map_or((false, &*self.0), |rest| (true, rest));
        let mut labels = name.rsplit('.');
        let fits =
            |glob| labels.next().is_some_and(|label| usable(label) && (glob == "+" || glob_matches(glob, label)));
        pattern.rsplit('.').all(fits) && labels.next().is_some() == deep
    }
}

/// `*` stands for any characters. Takes time linear in `text`.
pub(crate) fn glob_matches(glob: &str, text: &str) -> bool {
    let mut parts = glob.split('*');
    let Some(mut rest) = text.strip_prefix(parts.next().unwrap_or_default()) else { return false };
    let Some(last) = parts.next_back() else { return rest.is_empty() };
    for part in parts {
        let Some((_, after)) = rest.split_once(part) else { return false };
        rest = after;
    }
    rest.ends_with(last)
}

impl FromStr for HostPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let pattern = normalize_host(text.trim()).into_owned();
        let invalid = |cause: &str| Err(format!("the host {text:?} {cause}"));
        if let Some(address) = crate::address::parse_ip(&pattern).filter(|_| !pattern.contains('%')) {
            return Ok(Self(address.to_string()));
        }
        if pattern.split('.').any(|label| label.starts_with("xn--") && label.contains('*')) && !text.is_ascii() {
            return invalid("has a wildcard inside an international label, which is matched in its encoded form");
        }
        if pattern.contains([':', '/']) {
            return invalid("must be a name alone: ports, paths and address ranges have keys of their own");
        }
        if pattern.starts_with('.') || pattern.contains("**") {
            return invalid(
                "is in another tool's spelling: write *.example.com for what lies below example.com, and a second rule for the name itself",
            );
        }
        let good = |label: &str| {
            label == "+"
                || (!label.is_empty()
                    && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_*".contains(&byte)))
        };
        if pattern.len() > 253 || !pattern.split('.').all(good) {
            return invalid("is not a host name or a pattern of them");
        }
        // After the first label, `*` and `+` both mean one label. Use one spelling, so that equal patterns compare equal.
        let labels = pattern.split('.').enumerate().map(|(at, label)| if at > 0 && label == "*" { "+" } else { label });
        Ok(Self(labels.collect::<Vec<_>>().join(".")))
    }
}

impl TryFrom<String> for HostPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<HostPattern> for String {
    fn from(pattern: HostPattern) -> Self {
        pattern.0
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pattern(text: &str) -> HostPattern {
        text.parse().unwrap()
    }

    #[test]
    fn case_final_dots_brackets_and_international_names_make_no_difference() {
        assert_eq!(normalize_host("PyPI.org."), "pypi.org");
        assert_eq!(normalize_host("[2001:DB8:0:0::1]"), "2001:db8::1");
        assert_eq!(normalize_host("Bücher.example"), "xn--bcher-kva.example");
        assert_eq!(pattern("*.Bücher.example."), pattern("*.xn--bcher-kva.example"));
    }

    #[test]
    fn each_wildcard_reaches_as_deep_as_it_says() {
        let hosts = ["example.com", "api-1.example.com", "a.api-1.example.com", "badexample.com"];
        let matched = |text| hosts.map(|host| pattern(text).matches(host));
        assert_eq!(matched("example.com"), [true, false, false, false]);
        assert_eq!(matched("*.example.com"), [false, true, true, false]);
        assert_eq!(matched("+.example.com"), [false, true, false, false]);
        assert_eq!(matched("api-*.example.com"), [false, true, false, false]);
        assert_eq!(matched("*"), [true; 4]);
        assert!(!pattern("*.0.0.1").matches("10.0.0.1"));
    }

    #[test]
    fn a_pattern_covers_only_narrower_ones() {
        assert!(pattern("*.example.com").covers(&pattern("*.a.example.com")));
        assert!(pattern("+.example.com").covers(&pattern("api-*.example.com")));
        assert!(!pattern("+.example.com").covers(&pattern("*.example.com")));
        assert!(!pattern("*.example.com").covers(&pattern("example.com")));
        assert!(!pattern("api-*.example.com").covers(&pattern("+.example.com")));
    }
}
