//! A read-only PostgreSQL endpoint.

mod answer;
mod arguments;
mod chatter;
mod columns;
mod extended;
mod failure;
mod greeting;
mod session;
mod wire;

use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tollbook_config::{Address, Every, Tls};
use tollbook_listener::{Pool, back_off_after};
use toml::Spanned;

use crate::accounts::Accounts;
use crate::desk::Desk;

/// Connections that have not signed in.
const MAX_STRANGERS: usize = 64;
const SIGN_IN_TIME: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
    listen: Option<Spanned<Address>>,
    tls: Option<Spanned<Tls>>,
    max_connections: NonZeroU16,
    idle: Every,
}

struct Endpoint {
    desk: Arc<Desk>,
    accounts: Arc<Accounts>,
    tls: Option<TlsAcceptor>,
    idle: Duration,
    places: Pool,
    cancels: greeting::Cancels,
}

impl Default for Settings {
    fn default() -> Self {
        let max_connections = const { NonZeroU16::new(32).unwrap() };
        Self { listen: None, tls: None, max_connections, idle: Every(Duration::from_hours(1)) }
    }
}

/// Listens, if that is configured. The task that it adds never ends.
pub(crate) fn start(desk: &Arc<Desk>, accounts: &Arc<Accounts>, tasks: &mut JoinSet<()>) -> Result<()> {
    let config = &desk.home().config;
    let settings = &config.postgres;
    let Some(listen) = &settings.listen else { return Ok(()) };
    let Address(address) = *listen.get_ref();
    let tls = config.file.tls_acceptor(settings.tls.as_ref())?;
    ensure!(
        tls.is_some() || address.ip().to_canonical().is_loopback(),
        config.mistake(listen, format!("to listen on {address}, beyond loopback, needs `tls` under [postgres]"))
    );
    ensure!(
        !accounts.is_empty(),
        config.mistake(listen, "[postgres] needs a [[token]] with the scope reader or analyst, to be the password")
    );
    let listener = tollbook_listener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
    tracing::info!(postgres = %listener.local_addr()?, tls = tls.is_some(), "listening for SQL clients");
    let endpoint = Endpoint {
        desk: desk.clone(),
        accounts: accounts.clone(),
        tls,
        idle: settings.idle.0,
        places: Pool::new(settings.max_connections.get().into()),
        cancels: Default::default(),
    };
    tasks.spawn(accept(listener, Arc::new(endpoint)));
    Ok(())
}

async fn accept(listener: TcpListener, endpoint: Arc<Endpoint>) {
    let (mut connections, strangers) = (JoinSet::new(), Pool::new(MAX_STRANGERS));
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => {
                let Some(stranger) = strangers.admit().await else { continue };
                let sign_in_time = SIGN_IN_TIME.min(endpoint.idle);
                let greeting = tokio::time::timeout(sign_in_time, greeting::greet(stream, peer, endpoint.clone()));
                connections.spawn(async move {
                    let greeted = stranger.unless_evicted(greeting).await;
                    drop(stranger);
                    if let Ok(Ok(Some(session))) = greeted {
                        session.run().await;
                    }
                });
            }
            Err(cause) => back_off_after(&cause).await,
        }
        while connections.try_join_next().is_some() {}
    }
}
