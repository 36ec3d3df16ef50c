//! A host as someone typed it.

use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;
use tollbook_schemas::address::parse_ip;
use tollbook_schemas::{HostPattern, normalize_host};

/// A host, an address, a range or a pattern, in any spelling. It may have a port, or be pasted as a URL.
#[derive(Clone, Debug, PartialEq)]
pub struct HostFilter {
    /// As the tables spell it.
    pub host: String,
    /// Whether it stands for many hosts, as a range does too.
    pub is_pattern: bool,
    pub port: Option<u16>,
}

impl HostFilter {
    /// Whether `name`, as the tables spell it, is this host, or is in this range or pattern.
    pub fn matches(&self, name: &str) -> bool {
        self.host == name
            || match self.range() {
                Some(range) => parse_ip(name).is_some_and(|address| range.contains(&address)),
                None => self.is_pattern && self.host.parse::<HostPattern>().is_ok_and(|it| it.matches(name)),
            }
    }

    /// The same test of a column in SQL, where `$host` is `self.host`.
    pub fn condition(&self, column: &str) -> String {
        match self.range() {
            Some(_) => format!("({column} = $host OR in_cidr({column}, $host))"),
            None if self.is_pattern => format!("host_matches({column}, $host)"),
            None => format!("{column} = $host"),
        }
    }

    /// A query for the rows of `actor_contacts` that went to it, by name or by address, on any port.
    pub fn contacts(&self) -> String {
        let (by_name, by_address) = (self.condition("host"), self.condition("dst_ip"));
        format!(
            "SELECT * FROM actor_contacts WHERE kind IN ('http', 'connection', 'dns', 'counter') AND ({by_name} OR {by_address})"
        )
    }

    /// Whether it is an address or a range of them.
    pub fn is_address(&self) -> bool {
        self.range().is_some()
    }

    fn range(&self) -> Option<IpNet> {
        self.host.parse().ok().or_else(|| self.host.parse::<IpAddr>().ok().map(IpNet::from))
    }
}

impl FromStr for HostFilter {
    type Err = String;

    fn from_str(typed: &str) -> Result<Self, String> {
        let typed = typed.trim();
        if let Some((address, length)) = typed.split_once('/')
            && address.parse::<IpAddr>().is_ok()
            && length.starts_with(|c: char| c.is_ascii_digit())
        {
            let range: IpNet =
                typed.parse().map_err(|_| format!("{typed:?} is not an address range such as 10.8.0.0/16"))?;
            return Ok(Self { host: range.trunc().to_string(), is_pattern: true, port: None });
        }
        let rest = typed.split_once("://").map_or(typed, |(_, rest)| rest);
        let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
        // An IPv6 address has a port only after its brackets.
        let (host, port) = match authority.rsplit_once(':') {
            Some((host, port)) if host.ends_with(']') || !host.contains(':') => {
                (host, Some(port.parse().map_err(|_| format!("{port:?} is not a port"))?))
            }
            _ => (authority, None),
        };
        let is_pattern = host.contains('*') || host.starts_with(['+', '.']);
        let host = if is_pattern { host.parse::<HostPattern>()?.into() } else { normalize_host(host).into_owned() };
        Ok(Self { host, is_pattern, port })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ipv6_address_has_a_port_only_after_brackets() {
        let filter = |port| Ok(HostFilter { host: "2001:db8::1".into(), is_pattern: false, port });
        assert_eq!("2001:DB8:0::1".parse(), filter(None));
        assert_eq!("[2001:db8::1]".parse(), filter(None));
        assert_eq!("https://[2001:db8::1]:8443/a".parse(), filter(Some(8443)));
    }
}
