//! Addresses, lengths of time and sizes, as people write them.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use jiff::{Span, SpanRelativeTo};
use serde::Deserialize;

/// An address to listen on. A port alone means loopback.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Address(pub SocketAddr);

/// A length of time, such as `30s`, `5m` or `400d`.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Every(pub Duration);

/// A number of bytes, or text such as `50 MB` or `2GiB`.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Size(pub u64);

impl std::str::FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let port =
            text.strip_prefix("localhost:").unwrap_or(text).parse().map(|port| (Ipv4Addr::LOCALHOST, port).into());
        let address = port.or_else(|_| text.parse());
        address.map(Self).map_err(|_| format!("{text:?} is not a port, or an address with one such as 0.0.0.0:4318"))
    }
}

impl TryFrom<toml::Value> for Address {
    type Error = String;

    fn try_from(written: toml::Value) -> Result<Self, String> {
        written.as_str().map_or_else(|| written.to_string().parse(), str::parse)
    }
}

impl TryFrom<toml::Value> for Every {
    type Error = String;

    fn try_from(written: toml::Value) -> Result<Self, String> {
        let span = written.as_str().and_then(|text| text.parse::<Span>().ok());
        let length = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok());
        let length = length.and_then(|length| Duration::try_from(length).ok());
        let length = length.filter(|length| !length.is_zero() && *length <= Duration::from_hours(100 * 366 * 24));
        length.map(Self).ok_or_else(|| format!("{written} is not a length of time such as \"30s\", \"5m\" or \"400d\""))
    }
}

impl TryFrom<toml::Value> for Size {
    type Error = String;

    fn try_from(written: toml::Value) -> Result<Self, String> {
        let text = written.as_str().map_or_else(|| written.to_string(), str::to_owned);
        let bytes =
            written.as_float().or_else(|| Some(text.trim().parse::<bytesize::ByteSize>().ok()?.as_u64() as f64));
        let bytes = bytes.filter(|bytes| (0.0..1e18).contains(bytes));
        bytes
            .map(|bytes| Self(bytes as u64))
            .ok_or_else(|| format!("{text:?} is not a size such as 5000000 or \"50 MB\""))
    }
}
