//! The name with which this host greets an SMTP server (RFC 5321, sections 2.3.5 and 4.1.4).

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, ToSocketAddrs, UdpSocket};

use anyhow::{Context, Result};
use lettre::transport::smtp::extension::ClientId;

const MAX_NAME_BYTES: usize = 253;
const MAX_LABEL_BYTES: usize = 63;
/// Names that many hosts share, and that relays therefore refuse or throttle.
const LOCAL_LABELS: [&str; 3] = ["localhost", "localdomain", "local"];
/// Well formed, and reserved by RFC 2606.
const NAMELESS: &str = "tollbook.invalid";

/// The `ehlo` setting: a domain name, or an address with or without its brackets.
pub(super) fn parse(text: &str) -> Result<ClientId> {
    let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    let address = bare.strip_prefix("IPv6:").unwrap_or(bare).parse().ok().map(literal);
    let name = address.or_else(|| is_domain(text).then(|| ClientId::Domain(text.into())));
    name.context("`ehlo` is a host name in ASCII, such as audit.example.com, or an IP address")
}

/// The host's qualified name, or else the sender's domain, or else the address from which `server` is reached.
///
/// The domain comes before the address because Google's relay asks for one of the customer's domains, and a private
/// address identifies nobody.
pub(super) fn of_this_host(sender_domain: &str, server: impl ToSocketAddrs) -> ClientId {
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    let (hostname, hosts) = (read("/proc/sys/kernel/hostname"), read("/etc/hosts"));
    match qualified_name(hostname.trim(), &hosts, sender_domain) {
        Some(name) => ClientId::Domain(name.into()),
        None => address_towards(server).map_or_else(|| ClientId::Domain(NAMELESS.into()), literal),
    }
}

/// `hosts` is the text of `/etc/hosts`, where a short host name usually gets its domain.
fn qualified_name<'a>(hostname: &'a str, hosts: &'a str, sender_domain: &'a str) -> Option<&'a str> {
    let listed = hosts.lines().flat_map(|line| line.split('#').next().unwrap_or_default().split_whitespace().skip(1));
    let extended =
        listed.filter(|name| name.split_once('.').is_some_and(|(first, _)| first.eq_ignore_ascii_case(hostname)));
    let mut names =
        [hostname].into_iter().chain(extended).chain([sender_domain]).map(|name| name.trim_end_matches('.'));
    names.find(|name| is_domain(name) && name.contains('.') && !is_local(name))
}

fn is_domain(name: &str) -> bool {
    let is_label = |label: &str| {
        let is_plain = label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        is_plain && (1..=MAX_LABEL_BYTES).contains(&label.len()) && label.trim_matches('-') == label
    };
    name.len() <= MAX_NAME_BYTES && name.split('.').all(is_label) && name.parse::<IpAddr>().is_err()
}

fn is_local(name: &str) -> bool {
    let ends = [name.split('.').next(), name.rsplit('.').next()];
    ends.into_iter().flatten().any(|label| LOCAL_LABELS.iter().any(|local| label.eq_ignore_ascii_case(local)))
}

/// To connect a UDP socket only chooses a route. It sends nothing.
fn address_towards(server: impl ToSocketAddrs) -> Option<IpAddr> {
    server.to_socket_addrs().ok()?.find_map(|server| {
        let any: IpAddr = if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let socket = UdpSocket::bind((any, 0)).ok()?;
        let own = socket.connect(server).and_then(|()| socket.local_addr()).ok()?.ip().to_canonical();
        (!own.is_loopback()).then_some(own)
    })
}

fn literal(address: IpAddr) -> ClientId {
    match address {
        IpAddr::V4(address) => ClientId::Ipv4(address),
        IpAddr::V6(address) => ClientId::Ipv6(address),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_is_the_first_name_that_is_qualified_and_not_local() {
        let hosts = "127.0.0.1 localhost localhost.localdomain\n# 10.0.0.1 gw.old.test\n127.0.1.1 gw.lan.test gw\n";
        for (hostname, sender_domain, expected) in [
            ("mail.a.test", "b.test", Some("mail.a.test")),
            ("gw", "b.test", Some("gw.lan.test")),
            ("3f2a9c", "b.test", Some("b.test")),
            ("localhost", "b.test", Some("b.test")),
            ("laptop.local", "b.test", Some("b.test")),
            ("my_host.a.test", "b.test", Some("b.test")),
            ("10.0.0.1", "localhost", None),
        ] {
            assert_eq!(qualified_name(hostname, hosts, sender_domain), expected, "{hostname}");
        }
        assert_eq!(address_towards("127.0.0.1:25"), None);
    }

    #[test]
    fn the_setting_is_a_name_or_an_address_and_cannot_carry_a_command() {
        let greeting = |text| parse(text).ok().map(|name| name.to_string());
        assert_eq!(greeting("audit.a.test").unwrap(), "audit.a.test");
        assert_eq!(greeting("192.0.2.7").unwrap(), "[192.0.2.7]");
        assert_eq!(greeting("[IPv6:2001:db8::7]").unwrap(), "[IPv6:2001:db8::7]");
        assert_eq!(["", "a b", "a.test\r\nRSET", "-a.test", "a..test", "[a.test]"].map(greeting), [const { None }; 6]);
    }
}
