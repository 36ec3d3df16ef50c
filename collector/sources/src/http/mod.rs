//! Taking events over HTTP, and OTLP over gRPC too.

mod access;
mod body;
mod grpc;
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
use tollbook_listener::http::{ConnectionLimits, serve, serve_http2};
use toml::Spanned;

use crate::source::{Shared, Source};
use access::Access;

/// The memory for all requests' bodies, or four times `max_body` if that is more.
const ROOM_BYTES: usize = 64 << 20;
const BODY_LIMITS: std::ops::RangeInclusive<u64> = 1024..=256 << 20;

/// Where OpenTelemetry exporters send by default.
const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 4318);
const DEFAULT_GRPC_PORT: u16 = 4317;

/// The `[http]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HttpSettings {
    enabled: bool,
    listen: Spanned<Address>,
    grpc: bool,
    /// By default, port 4317 beside port 4318.
    grpc_listen: Option<Spanned<Address>>,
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
            grpc: true,
            grpc_listen: None,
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
    grpc_listener: Option<TcpListener>,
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
        let danger = |address: SocketAddr| {
            let is_open = !address.ip().to_canonical().is_loopback() && (tls.is_none() || !access.has_tokens());
            is_open
                .then(|| format!("to listen on {address}, beyond loopback, needs `tls` under [http] and a [[token]]"))
        };
        if let Some(grpc) = &self.grpc_listen
            && let Some(cause) = danger(grpc.get_ref().0)
        {
            return Err(file.error_at(grpc, cause));
        }
        if let Some(cause) = danger(address) {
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
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}", listener.local_addr()?);
        tracing::info!(url, "listening");
        let grpc_listener = self.bind_grpc()?;
        if let Some(listener) = &grpc_listener {
            tracing::info!(grpc_url = format!("{scheme}://{}", listener.local_addr()?), "listening for OTLP over gRPC");
        }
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
            grpc_listener,
            max_connections: http.max_connections.get().into(),
            tls: self.tls,
            app: Arc::new(app),
        })
    }

    /// A port that was not asked for may be another collector's, so that is no error.
    fn bind_grpc(&self) -> Result<Option<TcpListener>> {
        let bind = |address| tollbook_listener::bind(address).with_context(|| format!("cannot listen on {address}"));
        match &self.settings.grpc_listen {
            _ if !self.settings.grpc => Ok(None),
            Some(address) => bind(address.get_ref().0).map(Some),
            None if self.address.port() == DEFAULT_ADDRESS.port() => {
                let warn =
                    |cause: &_| tracing::warn!("OTLP over gRPC is off: {cause:#}; set `grpc_listen` under [http]");
                Ok(bind(SocketAddr::new(self.address.ip(), DEFAULT_GRPC_PORT)).inspect_err(warn).ok())
            }
            None => Ok(None),
        }
    }
}

impl Source for HttpSource {
    fn start(self: Box<Self>, tasks: &mut JoinSet<()>) -> Result<()> {
        let Self { listener, grpc_listener, max_connections, tls, app } = *self;
        let limits = ConnectionLimits { max_connections, idle: app.idle, stopping: app.shared.stopping.clone() };
        if let Some(listener) = grpc_listener {
            tasks.spawn(serve_http2(listener, tls.clone(), grpc::routes(app.clone()), limits.clone()));
        }
        tasks.spawn(serve(listener, tls, routes::all(app), limits));
        Ok(())
    }
}
