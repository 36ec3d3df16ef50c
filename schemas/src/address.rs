//! Parsing and classifying destinations, however they are spelled.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::normalize_host;

/// The host names of cloud metadata services.
pub const METADATA_NAMES: [&str; 6] = [
    "metadata",
    "metadata.google.internal",
    "metadata.goog",
    "metadata.tencentyun.com",
    "instance-data",
    "instance-data.ec2.internal",
];
/// The usual address; ECS tasks; EKS pods; Tencent; Alibaba; Azure's WireServer; old Oracle.
const METADATA_V4: [[u8; 4]; 7] = [
    [169, 254, 169, 254],
    [169, 254, 170, 2],
    [169, 254, 170, 23],
    [169, 254, 0, 23],
    [100, 100, 100, 200],
    [168, 63, 129, 16],
    [192, 0, 0, 192],
];
/// AWS; EKS pods; Google; Oracle; OpenStack.
const METADATA_V6: [[u16; 8]; 5] = [
    [0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254],
    [0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x23],
    [0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254],
    [0xfd00, 0xc1, 0, 0, 0, 0, 0xa9fe, 0xa9fe],
    [0xfe80, 0, 0, 0, 0, 0, 0xa9fe, 0xa9fe],
];

/// The address that a client would connect to: dotted, decimal, octal, hex, short, percent-encoded, or wrapped in IPv6.
pub fn parse_ip(host: &str) -> Option<IpAddr> {
    // Nearly every host is a name, and the last label of a name starts with a letter.
    let ends_as_name =
        host.rsplit('.').next().is_some_and(|label| label.starts_with(|c: char| c.is_ascii_alphabetic()));
    if host.len() > 256 || (ends_as_name && host.is_ascii() && !host.contains([':', '%'])) {
        return None;
    }
    let host = normalize_host(host);
    let without_zone = host.split('%').next().filter(|front| front.contains(':'));
    match without_zone.map(str::parse::<Ipv6Addr>) {
        Some(address) => address.ok().map(unwrapped),
        None => match host.parse().map_or_else(|_| url::Host::parse(&host), |address| Ok(url::Host::Ipv4(address))) {
            Ok(url::Host::Ipv4(address)) => Some(address.into()),
            _ => None,
        },
    }
}

/// Extracts the IPv4 address from one that is IPv4-mapped, IPv4-compatible, or under NAT64's well-known prefix.
fn unwrapped(address: Ipv6Addr) -> IpAddr {
    match address.segments() {
        [0, 0, 0, 0, 0, 0xffff, ..] | [0, 0, 0, 0, 0, 0, 1..=0xffff, _] | [0x64, 0xff9b, 0, 0, 0, 0, ..] => {
            Ipv4Addr::from_bits(address.to_bits() as u32).into()
        }
        _ => address.into(),
    }
}

/// Whether a host, by name or by address, is a cloud metadata service.
pub fn is_metadata(host: &str) -> bool {
    match parse_ip(host) {
        Some(address) => is_metadata_address(address),
        None => {
            let name = normalize_host(host);
            // Public DNS services answer `169.254.169.254.example.com` with the address in the name.
            let spells_address =
                name.contains("169") && ["169.254.169.254.", "169-254-169-254."].iter().any(|it| name.contains(it));
            METADATA_NAMES.contains(&&*name) || spells_address || name.contains("a9fea9fe.")
        }
    }
}

/// The addresses of cloud metadata services, the usual one first.
pub fn metadata_addresses() -> impl Iterator<Item = IpAddr> {
    METADATA_V4.into_iter().map(IpAddr::from).chain(METADATA_V6.into_iter().map(IpAddr::from))
}

pub fn is_metadata_address(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => METADATA_V4.contains(&address.octets()),
        IpAddr::V6(address) => METADATA_V6.contains(&address.segments()),
    }
}

pub fn is_link_local(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}

/// Whether it lies outside the public internet.
pub fn is_private(address: IpAddr) -> bool {
    let special = address.is_loopback() || address.is_unspecified() || address.is_multicast() || is_link_local(address);
    special
        || match address {
            IpAddr::V4(address) => {
                address.is_private() || address.is_broadcast() || matches!(address.octets(), [100, 64..=127, ..])
            }
            IpAddr::V6(address) => address.is_unique_local(),
        }
}

/// The part of a name that one party controls, by the Public Suffix List. An address or a suffix is returned whole.
pub fn registrable_domain(host: &str) -> &str {
    psl::domain_str(host).filter(|_| host.parse::<IpAddr>().is_err()).unwrap_or(host)
}

/// Whether public DNS could hold this name, going by its last labels. It cannot hold `db.internal` or `printer.local`.
pub fn has_public_suffix(name: &str) -> bool {
    let is_special_use = |suffix: &[u8]| matches!(suffix, b"onion" | b"home.arpa");
    psl::suffix(name.as_bytes()).is_some_and(|suffix| suffix.is_known() && !is_special_use(suffix.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_metadata_service_is_known_in_every_spelling() {
        for host in [
            "169.254.169.254",
            "2852039166",
            "0xa9fea9fe",
            "0xA9.0xFE.0xA9.0xFE",
            "0251.0376.0251.0376",
            "169.254.43518",
            "169.16689662",
            "169.254.169.254.",
            "%31%36%39.254.169.254",
            "①⑥⑨.254.169.254",
            "[::ffff:169.254.169.254]",
            "::ffff:a9fe:a9fe",
            "64:ff9b::a9fe:a9fe",
            "fd00:0ec2:0::0254",
            "fe80::a9fe:a9fe%eth0",
            "Metadata.Google.Internal.",
            "169-254-169-254.dns.example",
        ] {
            assert!(is_metadata(host), "{host}");
        }
        for host in ["169.254.169.253", "metadata.example.com", "2852039167", "::1", ""] {
            assert!(!is_metadata(host), "{host}");
        }
    }
}
