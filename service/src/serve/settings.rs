//! The parts of `tollbook.toml` that only `serve` uses.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use jiff::{Span, SpanRelativeTo};
use serde::Deserialize;
use toml::Spanned;

use crate::config::Size;

/// Where OpenTelemetry exporters send unless told otherwise.
const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 4318);

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Serve {
    pub snapshot_every: Option<Every>,
    pub heartbeat_every: Every,
    pub cosign_every: Every,
    /// How long records are kept. For ever unless given.
    pub retention: Option<Every>,
    pub prune_every: Every,
    /// With less free space than this, nothing more is taken.
    pub min_free: Option<Size>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Http {
    pub enabled: bool,
    pub listen: Spanned<Address>,
    pub tls: Option<Spanned<Tls>>,
    /// Whether, where there are no tokens, any sender may declare runs.
    pub trusted: bool,
    pub max_body: Spanned<Size>,
    pub max_connections: std::num::NonZeroU16,
    pub idle: Every,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Tls {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Token {
    pub name: String,
    pub file: Option<PathBuf>,
    pub env: Option<String>,
    pub scopes: Vec<Scope>,
    pub node: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Scope {
    Events,
    /// To declare runs, and to have its events' run ids believed.
    Runs,
    /// To read `serve`'s status and metrics.
    Read,
    /// To use the console and the SQL endpoint.
    Reader,
    /// As `Reader`, and to triage and suppress.
    Analyst,
}

/// A port alone is on loopback.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Address(pub SocketAddr);

/// A length of time, such as `30s`, `5m` or `400d`.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
pub(crate) struct Every(pub Duration);

impl Default for Serve {
    fn default() -> Self {
        Self {
            snapshot_every: None,
            heartbeat_every: Every(Duration::from_mins(5)),
            cosign_every: Every(Duration::from_mins(1)),
            retention: None,
            prune_every: Every(Duration::from_hours(24)),
            min_free: None,
        }
    }
}

impl Default for Http {
    fn default() -> Self {
        Self {
            enabled: true,
            listen: Spanned::new(0..0, Address(DEFAULT_ADDRESS)),
            tls: None,
            trusted: false,
            max_body: Spanned::new(0..0, Size(16 << 20)),
            max_connections: const { std::num::NonZeroU16::new(256).unwrap() },
            idle: Every(Duration::from_mins(1)),
        }
    }
}

impl std::str::FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let port =
            text.strip_prefix("localhost:").unwrap_or(text).parse().map(|port| (DEFAULT_ADDRESS.ip(), port).into());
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
