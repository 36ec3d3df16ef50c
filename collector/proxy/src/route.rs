//! Reaching a destination: directly or through another proxy, and with its certificate checked.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, ensure};
use bytes::Bytes;
use http_body_util::Empty;
use hyper::header::{HOST, HeaderValue, PROXY_AUTHORIZATION};
use hyper::{Request, StatusCode, Uri};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::dns::Name;
use hyper_util::client::legacy::connect::proxy::SocksV5;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use rustls::pki_types::{CertificateDer, ServerName};

use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tollbook_listener::{MeteredStream, Pool, Share};
use tollbook_schemas::normalize_host;
use tower_service::Service;

use crate::Stream;
use crate::environment::{Variables, proxy_variable};
use crate::guard::{self, PrivateDestination};

/// Under the usual limit of 1,024 open files.
const MAX_SOCKETS_OF_RUN: usize = 900;
const MAX_SOCKETS_OF_FLEET: usize = 2048;
const CONNECT_TIME: Duration = Duration::from_secs(30);

/// Where a client asked to go.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Target {
    /// A name in lower case, or an address with no brackets.
    pub host: String,
    pub port: u16,
    pub transport: Transport,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Transport {
    /// Plain HTTP that was sent to the proxy with a whole URL. Another proxy gets it in the same way.
    Proxied,
    /// Plain HTTP inside a tunnel.
    Plain,
    /// Whatever the client sends into a tunnel.
    Opaque,
    /// TLS with a server of this name.
    Tls(String),
}

/// How destinations are reached.
pub(crate) struct Routes {
    /// Both clients' and servers'. When they run out, the one that has been idle or slow for longest is closed.
    pub sockets: Pool,
    chain: Matcher,
    /// For sandboxes, the private destinations that may be reached directly. One command may reach them all.
    guard: Option<Vec<PrivateDestination>>,
    http1: TlsConnector,
    http2: TlsConnector,
}

/// A connection to a target.
pub(crate) struct Link {
    pub stream: Stream,
    pub hop: Hop,
    pub is_http2: bool,
    /// Whoever holds the stream must drop it when this is evicted.
    pub share: Share,
}

/// What is at the other end of a link.
#[derive(Clone)]
pub(crate) enum Hop {
    /// The target, whose address is unknown if another proxy tunnels to it.
    Target(Option<IpAddr>),
    /// A proxy that takes whole URLs, with the credentials for it.
    Proxy(Option<HeaderValue>),
}

/// Why nothing was sent to a target.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unreached {
    #[error("{0}")]
    Denied(String),
    #[error("{0:#}. To leave that to the client, tunnel this host")]
    Tls(anyhow::Error),
    #[error("{0:#}")]
    Failed(#[from] anyhow::Error),
}

/// Gives `HttpConnector`, which races IPv4 and IPv6, addresses that are already resolved.
#[derive(Clone)]
struct Resolved(Vec<SocketAddr>);

impl Target {
    pub(crate) fn new(host: &str, port: u16, transport: Transport) -> Self {
        Self { host: host.trim_matches(['[', ']']).to_ascii_lowercase(), port, transport }
    }

    pub(crate) fn with(&self, transport: Transport) -> Self {
        Self { transport, ..self.clone() }
    }

    pub(crate) fn scheme(&self) -> &'static str {
        if matches!(self.transport, Transport::Proxied | Transport::Plain) { "http" } else { "https" }
    }

    fn authority(&self) -> String {
        let Self { host, port, .. } = self;
        if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
    }

    fn is_loopback(&self) -> bool {
        normalize_host(&self.host) == "localhost" || self.host.parse().is_ok_and(|it: IpAddr| it.is_loopback())
    }
}

impl Routes {
    /// The routes that a command would have taken by itself, given its environment.
    pub(crate) fn of_caller(variables: &Variables, roots: Vec<CertificateDer<'static>>) -> Result<Self> {
        let proxy = |name: &str| match proxy_variable(variables, name) {
            Some(url) => check_proxy_url(&url).map(|()| url).with_context(|| format!("cannot chain to ${name}")),
            None => Ok(String::new()),
        };
        let chain = Matcher::builder().all(proxy("all_proxy")?).http(proxy("http_proxy")?).https(proxy("https_proxy")?);
        Self::new(chain.no(proxy_variable(variables, "no_proxy").unwrap_or_default()).build(), None, roots)
    }

    /// The routes of sandboxes: all through `next_proxy`, or else directly but only to what is public or `listed`.
    pub(crate) fn of_fleet(
        next_proxy: Option<&str>,
        listed: Vec<PrivateDestination>,
        roots: Vec<CertificateDer<'static>>,
    ) -> Result<Self> {
        next_proxy.map(check_proxy_url).transpose().context("cannot chain to `next_proxy`")?;
        Self::new(Matcher::builder().all(next_proxy.unwrap_or_default()).build(), Some(listed), roots)
    }

    fn new(
        chain: Matcher,
        guard: Option<Vec<PrivateDestination>>,
        roots: Vec<CertificateDer<'static>>,
    ) -> Result<Self> {
        let config = crate::trust::client_config(roots)?;
        let mut with_http2 = config.clone();
        with_http2.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        let sockets = Pool::new(if guard.is_some() { MAX_SOCKETS_OF_FLEET } else { MAX_SOCKETS_OF_RUN });
        Ok(Self { sockets, chain, guard, http1: Arc::new(config).into(), http2: Arc::new(with_http2).into() })
    }

    pub(crate) async fn connect(&self, target: &Target, offers_http2: bool) -> Result<Link, Unreached> {
        let connecting = async {
            let share = self.sockets.admit().await.context("too many connections are open")?;
            share.set_established(true);
            let (stream, hop) = self.reach(target, &share).await?;
            let Transport::Tls(name) = &target.transport else {
                return Ok(Link { stream, hop, is_http2: false, share });
            };
            let stream = secure(if offers_http2 { &self.http2 } else { &self.http1 }, name, stream).await;
            let stream = stream.map_err(Unreached::Tls)?;
            Ok(Link {
                is_http2: stream.get_ref().1.alpn_protocol() == Some(b"h2"),
                stream: Box::new(stream),
                hop,
                share,
            })
        };
        let in_time = tokio::time::timeout(CONNECT_TIME, connecting).await;
        in_time.map_err(|_| anyhow!("no connection within {} seconds", CONNECT_TIME.as_secs()))?
    }

    async fn reach(&self, target: &Target, share: &Share) -> Result<(Stream, Hop), Unreached> {
        let url: Uri = format!("{}://{}", target.scheme(), target.authority()).parse().context("not a host")?;
        let metered = |stream| -> Stream { Box::new(MeteredStream::new(stream, share)) };
        // A command means this machine's loopback, and not that of the next proxy.
        let is_local = self.guard.is_none() && target.is_loopback();
        let Some(proxy) = self.chain.intercept(&url).filter(|_| !is_local) else {
            let stream = connect_to(self.permitted_addresses(target).await?).await?;
            let address = stream.peer_addr().ok().map(|address| address.ip());
            return Ok((metered(stream), Hop::Target(address)));
        };
        if proxy.uri().scheme_str().is_some_and(|scheme| scheme.starts_with("socks")) {
            return Ok((metered(through_socks(&proxy, url).await.context("the next proxy")?), Hop::Target(None)));
        }
        let stream = self.connect_to_proxy(proxy.uri(), share).await.context("the next proxy")?;
        let credentials = proxy.basic_auth().cloned();
        if target.transport == Transport::Proxied {
            return Ok((stream, Hop::Proxy(credentials)));
        }
        match open_tunnel(stream, &target.authority(), credentials).await.context("the next proxy")? {
            Ok(tunnel) => Ok((tunnel, Hop::Target(None))),
            Err(status) if status.is_client_error() => {
                Err(Unreached::Denied(format!("the next proxy answered {status}")))
            }
            Err(status) => Err(anyhow!("the next proxy answered {status}").into()),
        }
    }

    /// Only these addresses are connected to, so a name that resolves differently the next time gains nothing.
    async fn permitted_addresses(&self, target: &Target) -> Result<Vec<SocketAddr>, Unreached> {
        let mut addresses = resolve(&target.host, target.port).await?;
        if let Some(listed) = &self.guard {
            addresses.retain(|address| guard::permits(listed, &target.host, *address));
            if addresses.is_empty() {
                return Err(Unreached::Denied(
                    "its address is not public, and `allow_private` does not list it".into(),
                ));
            }
        }
        Ok(addresses)
    }

    async fn connect_to_proxy(&self, url: &Uri, share: &Share) -> Result<Stream> {
        let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
        let is_tls = url.scheme_str() == Some("https");
        let port = url.port_u16().unwrap_or(if is_tls { 443 } else { 80 });
        let stream: Stream = Box::new(MeteredStream::new(connect_to(resolve(host, port).await?).await?, share));
        Ok(if is_tls { Box::new(secure(&self.http1, host, stream).await?) } else { stream })
    }
}

/// `Matcher` ignores a URL that it cannot read, and requests would then go around that proxy.
fn check_proxy_url(url: &str) -> Result<()> {
    let proxy = Matcher::builder().all(url).build().intercept(&Uri::from_static("http://any.invalid"));
    let is_supported = |proxy: Intercept| !matches!(proxy.uri().scheme_str(), Some("socks4" | "socks4a"));
    ensure!(proxy.is_some_and(is_supported), "it is not the URL of an http, https or socks5 proxy");
    Ok(())
}

async fn resolve(host: &str, port: u16) -> Result<Vec<SocketAddr>> {
    Ok(tokio::net::lookup_host((host, port)).await.context("cannot resolve the name")?.collect())
}

async fn connect_to(addresses: Vec<SocketAddr>) -> Result<TcpStream> {
    let port = addresses.first().context("the name has no address")?.port();
    let mut connector = HttpConnector::new_with_resolver(Resolved(addresses));
    connector.set_nodelay(true);
    connector.set_connect_timeout(Some(CONNECT_TIME));
    Ok(connector.call(format!("http://resolved.invalid:{port}").parse()?).await?.into_inner())
}

async fn secure(tls: &TlsConnector, name: &str, stream: Stream) -> Result<tokio_rustls::client::TlsStream<Stream>> {
    let name = ServerName::try_from(name.to_owned()).context("no certificate can have this name")?;
    tls.connect(name, stream).await.context("TLS with the server failed")
}

/// The inner error is the status with which the proxy refused.
async fn open_tunnel(proxy: Stream, to: &str, credentials: Option<HeaderValue>) -> Result<Result<Stream, StatusCode>> {
    let mut request = Request::connect(to).header(HOST, to).body(Empty::<Bytes>::new())?;
    request.headers_mut().extend(credentials.map(|credentials| (PROXY_AUTHORIZATION, credentials)));
    let mut builder = hyper::client::conn::http1::Builder::new();
    let (mut sender, connection) = builder.title_case_headers(true).handshake(TokioIo::new(proxy)).await?;
    tokio::spawn(connection.with_upgrades());
    let response = sender.send_request(request).await?;
    if !response.status().is_success() {
        return Ok(Err(response.status()));
    }
    Ok(Ok(Box::new(TokioIo::new(hyper::upgrade::on(response).await?))))
}

async fn through_socks(proxy: &Intercept, target: Uri) -> Result<TcpStream> {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_nodelay(true);
    let mut socks = SocksV5::new(proxy.uri().clone(), connector).local_dns(proxy.uri().scheme_str() == Some("socks5"));
    if let Some((user, password)) = proxy.raw_auth() {
        socks = socks.with_auth(user.into(), password.into());
    }
    Ok(socks.call(target).await?.into_inner())
}

impl Service<Name> for Resolved {
    type Response = std::vec::IntoIter<SocketAddr>;
    type Error = std::convert::Infallible;
    type Future = std::future::Ready<Result<Self::Response, Self::Error>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Name) -> Self::Future {
        std::future::ready(Ok(self.0.clone().into_iter()))
    }
}
