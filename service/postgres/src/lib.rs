//! A read-only endpoint that speaks PostgreSQL's protocol, for psql, Grafana and notebooks.
//!
//! A connection goes through `startup` (TLS and the token) and becomes a `session`. Statements about the connection are
//! answered in `session_commands`, and queries go to the [`QueryService`].

mod arguments;
mod columns;
mod endpoint;
mod escape;
mod failure;
mod running_query;
mod session;
mod session_commands;
mod startup;
mod wire;

use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tollbook_config::{Address, Every, Tls};
use tollbook_listener::{Pool, back_off_after};
use tollbook_query::{Accounts, QueryService};
use toml::Spanned;

use crate::endpoint::Endpoint;

/// Connections that have not signed in.
const MAX_SIGNING_IN: usize = 64;
const SIGN_IN_TIME: Duration = Duration::from_secs(10);

/// The `[postgres]` table.
#[derive(Clone, Debug, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PostgresSettings {
    listen: Option<Spanned<Address>>,
    tls: Option<Spanned<Tls>>,
    max_connections: NonZeroU16,
    idle: Every,
}

impl Default for PostgresSettings {
    fn default() -> Self {
        let max_connections = const { NonZeroU16::new(32).unwrap() };
        Self { listen: None, tls: None, max_connections, idle: Every(Duration::from_hours(1)) }
    }
}

/// Listens, if that is configured. The task that it adds never ends.
pub fn start(
    settings: &PostgresSettings,
    queries: &Arc<QueryService>,
    accounts: &Arc<Accounts>,
    tasks: &mut JoinSet<()>,
) -> Result<()> {
    let file = &queries.home().settings.file;
    let Some(listen) = &settings.listen else { return Ok(()) };
    let Address(address) = *listen.get_ref();
    let tls = file.tls_acceptor(settings.tls.as_ref())?;
    ensure!(
        tls.is_some() || address.ip().to_canonical().is_loopback(),
        file.error_at(listen, format!("to listen on {address}, beyond loopback, needs `tls` under [postgres]"))
    );
    ensure!(
        !accounts.is_empty(),
        file.error_at(listen, "[postgres] needs a [[token]] with the scope reader or analyst, to be the password")
    );
    let listener = tollbook_listener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
    tracing::info!(postgres = %listener.local_addr()?, tls = tls.is_some(), "listening for SQL clients");
    let endpoint = Endpoint {
        queries: queries.clone(),
        accounts: accounts.clone(),
        tls,
        idle: settings.idle.0,
        slots: Pool::new(settings.max_connections.get().into()),
        cancels: Default::default(),
    };
    tasks.spawn(accept(listener, Arc::new(endpoint)));
    Ok(())
}

async fn accept(listener: TcpListener, endpoint: Arc<Endpoint>) {
    let (mut connections, signing_in) = (JoinSet::new(), Pool::new(MAX_SIGNING_IN));
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => {
                let Some(slot) = signing_in.admit().await else { continue };
                let sign_in_time = SIGN_IN_TIME.min(endpoint.idle);
                let starting =
                    tokio::time::timeout(sign_in_time, startup::start_session(stream, peer, endpoint.clone()));
                connections.spawn(async move {
                    let started = slot.unless_evicted(starting).await;
                    drop(slot);
                    if let Ok(Ok(Some(session))) = started {
                        session.run().await;
                    }
                });
            }
            Err(cause) => back_off_after(&cause).await,
        }
        while connections.try_join_next().is_some() {}
    }
}
