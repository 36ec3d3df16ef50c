//! Taking events over HTTP.

mod access;
mod body;
mod metrics;
mod response;
mod routes;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tollbook_config::{Address, ConfigFile, Every, Scope, Size, Tls, Token};
use tollbook_listener::Pool;
use tollbook_listener::http::{ConnectionLimits, serve};
use toml::Spanned;

use crate::source::{Shared, Source};
use access::Access;

/// The memory for all requests' bodies, or four times `max_body` if that is more.
const ROOM_BYTES: usize = 64 << 20;
const BODY_LIMITS: std::ops::RangeInclusive<u64> = 1024..=256 << 20;

/// Where OpenTelemetry exporters send by default.
const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 4318);

/// The `[http]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HttpSettings {
    enabled: bool,
    listen: Spanned<Address>,
    tls: Option<Spanned<Tls>>,
    /// Whether, where there are no tokens, any sender may declare runs.
    trusted: bool,
    max_body: Spanned<Size>,
    max_connections: std::num::NonZeroU16,
    idle: Every,
}

impl Default for HttpSettings {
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

/// The HTTP source's settings, checked but not yet bound.
pub(super) struct UnboundHttp {
    settings: HttpSettings,
    address: SocketAddr,
    tls: Option<TlsAcceptor>,
    access: Access,
}

pub(super) struct HttpSource {
    listener: TcpListener,
    max_connections: usize,
    tls: Option<TlsAcceptor>,
    app: Arc<App>,
}

struct App {
    shared: Arc<Shared>,
    access: Access,
    max_body: usize,
    idle: Duration,
    room: Pool,
    workers: Arc<Semaphore>,
}

impl HttpSettings {
    /// Returns `None` if HTTP is turned off. `listen` replaces the configured address.
    pub(crate) fn check(
        &self,
        file: &ConfigFile,
        tokens: &[Spanned<Token>],
        listen: Option<Address>,
    ) -> Result<Option<UnboundHttp>> {
        if !self.enabled && listen.is_none() {
            return Ok(None);
        }
        ensure!(
            BODY_LIMITS.contains(&self.max_body.get_ref().0),
            file.error_at(&self.max_body, "`max_body` is from 1 KiB to 256 MiB")
        );
        let (tls, access) =
            (file.tls_acceptor(self.tls.as_ref())?, Access::new(file.read_tokens(tokens)?, self.trusted));
        let Address(address) = listen.unwrap_or(*self.listen.get_ref());
        if !address.ip().to_canonical().is_loopback() && (tls.is_none() || !access.has_tokens()) {
            let cause = format!("to listen on {address}, beyond loopback, needs `tls` under [http] and a [[token]]");
            return Err(if listen.is_some() { anyhow!(cause) } else { file.error_at(&self.listen, cause) });
        }
        Ok(Some(UnboundHttp { settings: self.clone(), address, tls, access }))
    }
}

impl UnboundHttp {
    pub(super) fn source_names(&self) -> impl Iterator<Item = &str> {
        self.access.callers.iter().map(|caller| caller.name.as_str())
    }

    pub(super) fn bind(mut self, shared: &Arc<Shared>) -> Result<HttpSource> {
        let listener =
            tollbook_listener::bind(self.address).with_context(|| format!("cannot listen on {}", self.address))?;
        let url = format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, listener.local_addr()?);
        tracing::info!(url, "listening");
        for caller in self.access.callers.iter_mut().filter(|it| it.may(Scope::Events) || it.may(Scope::Runs)) {
            caller.source = Some(shared.status.add_source(&caller.name, url.clone()));
        }
        let http = &self.settings;
        let (max_body, cores) =
            (http.max_body.get_ref().0 as usize, std::thread::available_parallelism().map_or(1, usize::from));
        let (room, workers) = (Pool::new(ROOM_BYTES.max(4 * max_body)), Arc::new(Semaphore::new(cores)));
        let app = App { shared: shared.clone(), access: self.access, max_body, idle: http.idle.0, room, workers };
        Ok(HttpSource {
            listener,
            max_connections: http.max_connections.get().into(),
            tls: self.tls,
            app: Arc::new(app),
        })
    }
}

impl Source for HttpSource {
    fn start(self: Box<Self>, tasks: &mut JoinSet<()>) -> Result<()> {
        let Self { listener, max_connections, tls, app } = *self;
        let limits = ConnectionLimits { max_connections, idle: app.idle, stopping: app.shared.stopping.clone() };
        tasks.spawn(serve(listener, tls, routes::all(app), limits));
        Ok(())
    }
}
