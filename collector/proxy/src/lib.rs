//! A proxy that records HTTP and HTTPS requests. It enforces no policy, and keeps no header and no body.
//!
//! [`RunProxy`] serves one command, and [`FleetProxy`] many sandboxes. A client is authenticated in `connection`, where
//! a tunnel's TLS is also ended with a certificate of the `authority`. `forward` passes each request to its `origin`,
//! along the `route` that the settings allow, while `scan` searches what is sent. `record` turns each exchange into events.

mod authority;
mod connection;
mod environment;
mod fleet;
mod forward;
mod guard;
mod opening;
mod origin;
mod record;
mod relay;
mod route;
mod run;
mod scan;
mod server;
mod trust;

pub use environment::Variables;
pub use fleet::{FleetKey, FleetProxy, FleetSettings};
pub use guard::PrivateDestination;
pub use run::{RunProxy, RunSettings};
pub use server::OnConnect;

/// How an event's `detail` starts when the proxy passed a connection on without reading its requests.
pub const TUNNELLED: &str = "tunnelled";
/// How an event's `detail` starts when a client broke off the TLS handshake with the proxy.
pub const CERTIFICATE_REFUSED: &str = "client refused the certificate";

/// Any connection: plain, inside a tunnel or inside TLS.
type Stream = Box<dyn Duplex>;

trait Duplex: tokio::io::AsyncRead + tokio::io::AsyncWrite + Send + Unpin {}
impl<S: tokio::io::AsyncRead + tokio::io::AsyncWrite + Send + Unpin> Duplex for S {}

/// Locks a mutex, even if a thread panicked while holding it.
fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

fn random_bytes<const N: usize>() -> anyhow::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|cause| anyhow::anyhow!("the system gives no random bytes: {cause}"))?;
    Ok(bytes)
}
