//! Taking events over HTTP.

mod access;
mod intake;
mod metrics;
mod reply;
mod routes;
mod tls;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;
use tollbook_listener::Pool;
use tollbook_listener::http::{ConnectionLimits, serve};

use super::settings::{Address, Scope, Tls};
use super::{Shared, syslog};
use crate::Config;
use access::Access;
pub(crate) use tls::acceptor;

/// The bodies of all requests together, unless four of the largest come to more.
const ROOM_BYTES: usize = 64 << 20;
const BODY_LIMITS: std::ops::RangeInclusive<u64> = 1024..=256 << 20;

/// A configuration that has been checked.
pub(super) struct Front {
    address: SocketAddr,
    tls: Option<TlsAcceptor>,
    access: Access,
}

pub(super) struct Bound {
    listener: TcpListener,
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

impl Front {
    /// `None` if HTTP is turned off.
    pub(super) fn new(config: &Config, listen: Option<Address>) -> Result<Option<Self>> {
        let http = &config.http;
        if !http.enabled && listen.is_none() {
            return Ok(None);
        }
        ensure!(
            BODY_LIMITS.contains(&http.max_body.get_ref().0),
            config.mistake(&http.max_body, "`max_body` is from 1 KiB to 256 MiB")
        );
        let load = |tls: &toml::Spanned<Tls>| {
            acceptor(tls.get_ref(), config).map_err(|cause| anyhow!(config.mistake(tls, format!("{cause:#}"))))
        };
        let (tls, access) = (http.tls.as_ref().map(load).transpose()?, Access::new(config)?);
        let Address(address) = listen.unwrap_or(*http.listen.get_ref());
        if !address.ip().to_canonical().is_loopback() && (tls.is_none() || !access.has_tokens()) {
            let cause = format!("to listen on {address}, beyond loopback, needs `tls` under [http] and a [[token]]");
            return Err(anyhow!(if listen.is_some() { cause } else { config.mistake(&http.listen, cause) }));
        }
        Ok(Some(Self { address, tls, access }))
    }

    pub(super) fn source_names(&self) -> impl Iterator<Item = &str> {
        self.access.callers.iter().map(|caller| caller.name.as_str())
    }

    pub(super) fn bind(mut self, shared: &Arc<Shared>) -> Result<Bound> {
        let listener = syslog::listen(self.address).with_context(|| format!("cannot listen on {}", self.address))?;
        let url = format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, listener.local_addr()?);
        tracing::info!(url, "listening");
        for caller in self.access.callers.iter_mut().filter(|it| it.may(Scope::Events) || it.may(Scope::Runs)) {
            caller.source = Some(shared.board.add_source(&caller.name, url.clone()));
        }
        let http = &shared.home.config.http;
        let (max_body, cores) =
            (http.max_body.get_ref().0 as usize, std::thread::available_parallelism().map_or(1, usize::from));
        let (room, workers) = (Pool::new(ROOM_BYTES.max(4 * max_body)), Arc::new(Semaphore::new(cores)));
        let app = App { shared: shared.clone(), access: self.access, max_body, idle: http.idle.0, room, workers };
        Ok(Bound { listener, tls: self.tls, app: Arc::new(app) })
    }
}

impl Bound {
    /// Ends once `serve` is stopping and every request has its answer.
    pub(super) async fn run(self) {
        let Self { listener, tls, app } = self;
        let max_connections = app.shared.home.config.http.max_connections.get().into();
        let terms = ConnectionLimits { max_connections, idle: app.idle, stopping: app.shared.stopping.clone() };
        serve(listener, tls, routes::all(app), terms).await;
    }
}
