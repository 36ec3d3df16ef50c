//! One indicator, from any of the spellings that feeds use to the one that is stored.

use std::borrow::Cow;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::LazyLock;

use ipnet::{IpNet, Ipv4Subnets, Ipv6Subnets};
use serde::Serialize;
use tollbook_schemas::address::parse_ip;
use tollbook_schemas::normalize_host;

use crate::shared_hosts::is_shared;

pub(crate) const MAX_NAME_BYTES: usize = 253;
const MAX_URL_BYTES: usize = 4096;
/// The lengths of MD5, SHA-1, SHA-256 and SHA-512 in hex.
const HASH_LENGTHS: [usize; 4] = [32, 40, 64, 128];
/// How reports break an indicator so that nobody follows it. The scheme, as in `hxxp`, is dropped anyway.
const DEFANGED: [(&str, &str); 13] = [
    (" [.] ", "."),
    ("[.]", "."),
    ("(.)", "."),
    ("{.}", "."),
    ("\\.", "."),
    (" [dot] ", "."),
    ("[dot]", "."),
    ("[DOT]", "."),
    ("(dot)", "."),
    ("[://]", "://"),
    ("[:]", ":"),
    ("[/]", "/"),
    ("[@]", "@"),
];

/// Firewall feeds list these blocks whole, because no packet from the internet should come from them.
static LOCAL_NETWORKS: LazyLock<[IpNet; 9]> = LazyLock::new(|| {
    [
        "10.0.0.0/8",
        "100.64.0.0/10",
        "169.254.0.0/16",
        "172.16.0.0/12",
        "192.168.0.0/16",
        "224.0.0.0/4",
        "fc00::/7",
        "fe80::/10",
        "ff00::/8",
    ]
    .map(|range| range.parse().expect("a valid range"))
});

/// What an indicator is, or how a destination matches it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// A host name, with every name below it.
    Name,
    Address,
    Range,
    /// A host and a path, with no scheme or port.
    Url,
    /// Only in a match: the host of a listed URL, whatever the path.
    UrlHost,
}

/// Why a value gives no indicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    /// A file's hash or an e-mail address, which feeds mix with the rest.
    OtherKind,
    Local,
    Invalid,
}

impl Kind {
    /// The kind of an indicator in its stored spelling.
    pub fn of(indicator: &str) -> Self {
        match indicator.contains('/') {
            true if indicator.parse::<IpNet>().is_ok() => Self::Range,
            true => Self::Url,
            false if indicator.parse::<IpAddr>().is_ok() => Self::Address,
            false => Self::Name,
        }
    }
}

impl Refusal {
    pub(crate) fn explain(self, value: &str) -> String {
        let value: String = value.chars().take(80).collect();
        match self {
            Self::Local => {
                format!("{value:?} is loopback or a whole private network, which ordinary traffic would match")
            }
            Self::OtherKind | Self::Invalid => format!("{value:?} is not a name, an address, a range or a URL"),
        }
    }
}

/// Restores what a report has defanged, as in `bad[.]example`.
pub fn refang(text: &str) -> Cow<'_, str> {
    if !text.contains(['[', '(', '{', '\\']) {
        return text.into();
    }
    DEFANGED.iter().fold(text.to_owned(), |text, (broken, whole)| text.replace(broken, whole)).into()
}

/// The stored spelling of a refanged value. There are several only for a span of addresses, which becomes ranges.
pub(crate) fn parse(value: &str) -> Result<Vec<String>, Refusal> {
    let value = value.trim().trim_matches(['"', '\'']);
    // Adblock's `||name^$options`.
    let value = value.strip_prefix("||").map_or(value, |rule| rule.split(['^', '$']).next().unwrap_or(rule));
    if let Some((scheme, rest)) = value.split_once("://").filter(|(scheme, _)| !scheme.contains(['/', '.'])) {
        let is_scheme = scheme.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"*_[]".contains(&byte));
        return if is_scheme { Ok(vec![url(rest)?]) } else { Err(Refusal::Invalid) };
    }
    if let Some(ranges) = span(value) {
        return ranges.into_iter().map(range).collect();
    }
    let indicator = match value.split_once('/') {
        Some((address, mask)) if is_number(mask) && address.parse::<IpAddr>().is_ok() => {
            range(with_mask(address, mask).ok_or(Refusal::Invalid)?)
        }
        Some((front, _)) => host(without_port(front)).and_then(|_| url(value)),
        None if is_hash(value) || value.split_once('@').is_some_and(|(user, _)| !user.is_empty()) => {
            Err(Refusal::OtherKind)
        }
        None => host(without_port(value)),
    };
    Ok(vec![indicator?])
}

/// The ranges that cover `first-last`.
pub(crate) fn span(value: &str) -> Option<Vec<IpNet>> {
    let (first, last) = value.split_once('-')?;
    match (first.trim().parse().ok()?, last.trim().parse().ok()?) {
        (IpAddr::V4(first), IpAddr::V4(last)) if first <= last => {
            Some(Ipv4Subnets::new(first, last, 0).map(IpNet::V4).collect())
        }
        (IpAddr::V6(first), IpAddr::V6(last)) if first <= last => {
            Some(Ipv6Subnets::new(first, last, 0).map(IpNet::V6).collect())
        }
        _ => None,
    }
}

/// `mask` is a prefix length or a netmask.
pub(crate) fn with_mask(address: &str, mask: &str) -> Option<IpNet> {
    match mask.parse::<Ipv4Addr>() {
        Ok(netmask) => IpNet::with_netmask(address.parse().ok()?, netmask.into()).ok(),
        Err(_) => IpNet::new(address.parse().ok()?, mask.parse().ok()?).ok(),
    }
}

/// A range of one address is spelled as that address.
pub(crate) fn spelling(range: IpNet) -> String {
    if range.prefix_len() == range.max_prefix_len() { range.addr().to_string() } else { range.trunc().to_string() }
}

fn range(range: IpNet) -> Result<String, Refusal> {
    let is_this_host = range.network().is_loopback() || range.network().is_unspecified();
    let is_local = is_this_host || LOCAL_NETWORKS.iter().any(|local| range.contains(local));
    if is_local { Err(Refusal::Local) } else { Ok(spelling(range)) }
}

fn host(text: &str) -> Result<String, Refusal> {
    let name = normalize_host(text.trim_start_matches("*.").trim_start_matches('.'));
    // Only the standard spelling counts: `2024` and `1.5` are addresses to a browser, but not in a feed.
    if name.parse::<IpAddr>().is_ok() {
        return range(parse_ip(&name).ok_or(Refusal::Invalid)?.into());
    }
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    let ends_as_name =
        name.rsplit_once('.').is_some_and(|(_, last)| last.starts_with(|c: char| c.is_ascii_alphabetic()));
    let is_name = ends_as_name && name.len() <= MAX_NAME_BYTES && name.split('.').all(is_label);
    if is_name { Ok(name.into_owned()) } else { Err(Refusal::Invalid) }
}

/// `rest` follows the scheme. A site's front page stands for the site.
fn url(rest: &str) -> Result<String, Refusal> {
    let url = url::Url::parse(&format!("http://{rest}")).map_err(|_| Refusal::Invalid)?;
    let host = host(url.host_str().unwrap_or_default())?;
    let spelled = match (url.path(), url.query().filter(|query| !query.is_empty())) {
        ("/", None) if !is_shared(&host) => return Ok(host),
        (path, None) => format!("{host}{path}"),
        (path, Some(query)) => format!("{host}{path}?{query}"),
    };
    // `http://192.0.2.7/24` would read back as a range.
    let is_storable = spelled.len() <= MAX_URL_BYTES && Kind::of(&spelled) == Kind::Url;
    Ok(if is_storable { spelled } else { format!("{host}/") })
}

/// Takes off `:port`, and MISP's `|port`.
fn without_port(text: &str) -> &str {
    match text.rsplit_once([':', '|']) {
        Some((host, port)) if is_number(port) && text.parse::<IpAddr>().is_err() => host,
        _ => text,
    }
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
}

fn is_hash(text: &str) -> bool {
    HASH_LENGTHS.contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_comes_to_the_stored_one() {
        for (written, stored) in [
            ("Bad.Example.", "bad.example"),
            ("*.bad.example", "bad.example"),
            ("bad[.]example:8443", "bad.example"),
            ("||bad.example^$third-party", "bad.example"),
            ("Bücher.example", "xn--bcher-kva.example"),
            ("hxxps[:]//user@bad(dot)example/", "bad.example"),
            ("hXXp://Bad.example:81/a b/../x.sh?id=1#top", "bad.example/x.sh?id=1"),
            ("bad.example/x?next=http://other.example", "bad.example/x?next=http://other.example"),
            ("https://github.com", "github.com/"),
            ("192.0.2[.]7|443", "192.0.2.7"),
            ("::ffff:192.0.2.7", "192.0.2.7"),
            ("[2001:DB8:0::7]:443", "2001:db8::7"),
            ("2001:db8::7:443", "2001:db8::7:443"),
            ("http://[2001:db8::7]/x", "2001:db8::7/x"),
            ("192.0.2.7/32", "192.0.2.7"),
            ("192.0.2.7/24", "192.0.2.0/24"),
            ("192.0.2.0/255.255.255.128", "192.0.2.0/25"),
            ("192.0.2.4 - 192.0.2.8", "192.0.2.4/30 192.0.2.8"),
            ("10.9.0.0/16", "10.9.0.0/16"),
        ] {
            assert_eq!(parse(&refang(written)).map(|all| all.join(" ")), Ok(stored.into()), "{written}");
        }
    }

    #[test]
    fn what_only_looks_like_an_indicator_is_refused_for_its_own_reason() {
        let invalid =
            ["com", "2024", "1.5", "192.0.2.256", "192.0.2.0/33", "010.0.2.1", "a..example", "12/02/2026", ""];
        for value in invalid.into_iter().chain(["192.0.2.9-192.0.2.1", "@@||allowed.example^", "two words.example"]) {
            assert_eq!(parse(value), Err(Refusal::Invalid), "{value}");
        }
        for value in ["0.0.0.0/0", "127.0.0.1", "10.0.0.0/8", "224.0.0.0/3", "::/0", "http://127.0.0.1/x"] {
            assert_eq!(parse(value), Err(Refusal::Local), "{value}");
        }
        for value in ["someone@mail.example", &"ab".repeat(16)] {
            assert_eq!(parse(value), Err(Refusal::OtherKind), "{value}");
        }
    }
}
