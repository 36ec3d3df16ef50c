//! Serving HTTP on a port: TLS, and limits on connections.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::Router;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tollbook_ledger::text;

use crate::Config;
use crate::serve::settings::Tls;

const MAX_HEAD_BYTES: usize = 64 << 10;
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// Then a connection is asked to close, and after `CLOSING_TIME` it is cut: one that never reads would stay for ever.
const CONNECTION_TIME: Duration = Duration::from_hours(1);
const CLOSING_TIME: Duration = Duration::from_mins(3);
/// To close on unread bytes resets the connection, and the sender would never see why it was refused.
const LINGERING_TIME: Duration = Duration::from_secs(1);
/// Past the limit, this many more connections are told so. Any more are only closed.
const MAX_TURNED_AWAY: usize = 64;
const TURNED_AWAY: &[u8] =
    b"HTTP/1.1 503 Service Unavailable\r\nRetry-After: 1\r\nConnection: close\r\nContent-Length: 0\r\n\r\n";

#[derive(Clone)]
pub(crate) struct Terms {
    pub max_connections: usize,
    pub idle: Duration,
    pub stopping: watch::Sender<bool>,
}

impl Terms {
    async fn stopped(&self) {
        drop(self.stopping.subscribe().wait_for(|stopping| *stopping).await);
    }
}

/// Ends once it is stopping and every request has its answer. A request whose sender has gone is dropped.
pub(crate) async fn answer(listener: TcpListener, tls: Option<TlsAcceptor>, router: Router, terms: Terms) {
    let (mut served, mut turned_away) = (JoinSet::new(), JoinSet::new());
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            () = terms.stopped() => break,
        };
        while served.try_join_next().or_else(|| turned_away.try_join_next()).is_some() {}
        match accepted {
            Ok((stream, _)) if served.len() < terms.max_connections => {
                drop(served.spawn(greet(stream, tls.clone(), Some(router.clone()), terms.clone())))
            }
            Ok((stream, _)) if turned_away.len() < MAX_TURNED_AWAY => {
                drop(turned_away.spawn(greet(stream, tls.clone(), None, terms.clone())))
            }
            Ok(_) => {}
            Err(cause) => crate::serve::pause_after(&cause).await,
        }
    }
    drop(listener);
    while served.join_next().await.is_some() {}
}

async fn greet(stream: TcpStream, tls: Option<TlsAcceptor>, router: Option<Router>, terms: Terms) {
    let _only_a_matter_of_speed = stream.set_nodelay(true);
    match tls {
        None => converse(stream, router, terms).await,
        Some(tls) => {
            if let Ok(Ok(stream)) = tokio::time::timeout(HANDSHAKE_TIME.min(terms.idle), tls.accept(stream)).await {
                converse(stream, router, terms).await;
            }
        }
    }
}

/// With no router, the connection is one too many.
async fn converse(mut stream: impl AsyncRead + AsyncWrite + Unpin, router: Option<Router>, terms: Terms) {
    let parting = if router.is_some() { &[] } else { TURNED_AWAY };
    if let Some(router) = router {
        let mut builder = hyper::server::conn::http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(terms.idle).max_buf_size(MAX_HEAD_BYTES);
        let mut connection =
            std::pin::pin!(builder.serve_connection(TokioIo::new(&mut stream), TowerToHyperService::new(router)));
        tokio::select! {
            _ = connection.as_mut() => {}
            _ = tokio::time::timeout(CONNECTION_TIME, terms.stopped()) => {
                connection.as_mut().graceful_shutdown();
                drop(tokio::time::timeout(CLOSING_TIME, connection).await);
            }
        }
    }
    let linger = async {
        stream.write_all(parting).await?;
        drop(stream.shutdown().await);
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    };
    drop(tokio::time::timeout(LINGERING_TIME, linger).await);
}

pub(crate) fn acceptor(tls: &Tls, config: &Config) -> Result<TlsAcceptor> {
    let read = |path| text::read_saved(&config.beside(path), 1 << 20);
    let chain: Vec<_> =
        CertificateDer::pem_slice_iter(read(&tls.certificate)?.as_bytes()).map_while(Result::ok).collect();
    ensure!(!chain.is_empty(), "{} holds no certificate in PEM", tls.certificate.display());
    let key = PrivateKeyDer::from_pem_slice(read(&tls.key)?.as_bytes()).ok();
    let key = key.with_context(|| format!("{} holds no unencrypted private key in PEM", tls.key.display()))?;
    let builder = rustls::ServerConfig::builder_with_provider(crate::tls_provider());
    let server = builder.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(chain, key);
    Ok(Arc::new(server.context("the certificate and the key cannot be used together")?).into())
}
