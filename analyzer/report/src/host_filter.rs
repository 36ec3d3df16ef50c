//! A host as someone typed it.

use std::str::FromStr;

use tollbook_schemas::{HostPattern, normalize_host};

/// A host, an address or a pattern, in any spelling. It may have a port, or be pasted as a URL.
#[derive(Clone, Debug, PartialEq)]
pub struct HostFilter {
    /// As the tables spell it.
    pub host: String,
    pub is_pattern: bool,
    pub port: Option<u16>,
}

impl HostFilter {
    /// Whether `name`, as the tables spell it, is this host or matches this pattern.
    pub fn matches(&self, name: &str) -> bool {
        self.host == name || (self.is_pattern && self.host.parse::<HostPattern>().is_ok_and(|it| it.matches(name)))
    }

    /// The same test of a column in SQL, where `$host` is `self.host`.
    pub fn condition(&self, column: &str) -> String {
        if self.is_pattern { format!("host_matches({column}, $host)") } else { format!("{column} = $host") }
    }
}

impl FromStr for HostFilter {
    type Err = String;

    fn from_str(typed: &str) -> Result<Self, String> {
        let typed = typed.trim();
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
