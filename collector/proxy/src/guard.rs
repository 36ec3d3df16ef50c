//! Keeping sandboxes from reaching, through the proxy, its own machine and the networks behind it.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};

use ipnet::IpNet;
use serde::Deserialize;
use tollbook_schemas::address::{is_metadata_address, is_private, parse_ip};
use tollbook_schemas::{HostPattern, normalize_host};

/// An address, a block of addresses or a host pattern that may be reached although it is not public.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub enum PrivateDestination {
    Block(IpNet),
    Host(HostPattern),
}

impl TryFrom<String> for PrivateDestination {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)) {
            Ok(block) => Ok(Self::Block(block)),
            Err(_) => text.try_into().map(Self::Host),
        }
    }
}

/// Whether a connection to `address`, which `host` resolved to, is allowed.
pub(crate) fn permits(listed: &[PrivateDestination], host: &str, address: SocketAddr) -> bool {
    is_listed(listed, host, address.ip()) || (is_public(address.ip()) && !is_this_machine(address))
}

fn is_listed(listed: &[PrivateDestination], host: &str, address: IpAddr) -> bool {
    listed.iter().any(|destination| match destination {
        PrivateDestination::Block(block) => block.contains(&address.to_canonical()),
        PrivateDestination::Host(pattern) => pattern.matches(&normalize_host(host)),
    })
}

fn is_public(address: IpAddr) -> bool {
    // This unwraps an IPv4 address that is written as IPv6.
    let address = parse_ip(&address.to_string()).unwrap_or(address);
    // Blocks that the internet does not route, and that private networks borrow.
    let is_reserved = match address {
        IpAddr::V4(address) => matches!(address.octets(), [0 | 240..=255, ..] | [192, 0, 0, _] | [198, 18 | 19, ..]),
        IpAddr::V6(address) => matches!(address.segments(), [0xfec0..=0xfeff, ..] | [0x64, 0xff9b, 1, ..]),
    };
    !(is_private(address) || is_metadata_address(address) || is_reserved)
}

/// A machine's public address leads to its own services too, around its firewall. Asking for the route sends nothing.
fn is_this_machine(address: SocketAddr) -> bool {
    let any = if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { IpAddr::from([0u16; 8]) };
    let source =
        UdpSocket::bind((any, 0)).and_then(|socket| socket.connect(address).and_then(|()| socket.local_addr()));
    source.is_ok_and(|source| source.ip() == address.ip())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_address_outside_the_public_internet_is_public_however_it_is_written() {
        let others = "127.0.0.1 127.9.9.9 0.0.0.0 0.1.2.3 10.1.1.1 172.31.0.1 192.168.1.1 100.64.0.1 169.254.169.254 \
                      168.63.129.16 198.18.0.1 224.0.0.1 240.0.0.1 :: ::1 fe80::1 fd00:ec2::254 fec0::1 ::ffff:127.0.0.1 \
                      ::ffff:10.0.0.1 64:ff9b::a9fe:a9fe 64:ff9b:1::1";
        for address in others.split_whitespace() {
            assert!(!is_public(address.parse().unwrap()), "{address}");
        }
        for address in ["192.0.2.1", "172.32.0.1", "2001:db8::1", "::ffff:192.0.2.1", "64:ff9b::c000:201"] {
            assert!(is_public(address.parse().unwrap()), "{address}");
        }
    }

    #[test]
    fn a_destination_is_listed_by_its_address_its_block_or_its_name() {
        let listed = ["10.1.0.0/16", "fd00::7", "*.corp.test"].map(|text| text.to_owned().try_into().unwrap());
        let is = |host, address: &str| is_listed(&listed, host, address.parse().unwrap());
        assert!(is("a.test", "10.1.2.3") && is("a.test", "::ffff:10.1.2.3") && is("a.test", "fd00::7"));
        assert!(is("git.corp.test.", "10.9.9.9"));
        assert!(
            !is("a.test", "10.2.0.1") && !is("corp.test.evil.test", "10.9.9.9") && !is("10.1.2.3.test", "127.0.0.1")
        );
    }
}
