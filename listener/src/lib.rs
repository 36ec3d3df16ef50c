//! What Tollbook's TCP listeners share. A [`Pool`] limits connections or memory, and evicts the slowest peer when it is
//! full. [`http::serve`] serves HTTP, with or without TLS, within such a limit.

pub mod http;
mod metered;
mod pool;

use std::time::Duration;

pub use metered::MeteredStream;
pub use pool::{Evicted, Pool, Share};

/// Binds a listener. It must be called inside a runtime.
pub fn bind(address: std::net::SocketAddr) -> std::io::Result<tokio::net::TcpListener> {
    let listener = std::net::TcpListener::bind(address)?;
    listener.set_nonblocking(true)?;
    listener.try_into()
}

/// Logs a failed `accept` and sleeps. It fails when descriptors run out, and would fail again at once.
pub async fn back_off_after(cause: &std::io::Error) {
    tracing::warn!("cannot accept a connection: {cause}");
    tokio::time::sleep(Duration::from_millis(500)).await;
}

/// The cryptography for every TLS client and server.
#[expect(deprecated, reason = "ring lacks post-quantum key exchange, and the alternative needs more than a C compiler")]
pub fn tls_provider() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

/// Whether a host name or address, as a URL writes it, means this machine.
pub fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<std::net::IpAddr>();
    host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
}
