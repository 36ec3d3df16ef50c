//! Saying which side of a packet capture is the guest.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;

/// The addresses that an address or a CIDR block stands for.
pub fn guest_addresses(text: &str) -> Result<RangeInclusive<IpAddr>, &'static str> {
    let block = text.trim().parse::<IpNet>().or_else(|_| text.trim().parse::<IpAddr>().map(IpNet::from));
    let block = block.map_err(|_| "write an address such as 10.0.0.7, or a block such as 10.0.0.0/24")?;
    Ok(block.network()..=block.broadcast())
}
