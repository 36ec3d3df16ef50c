//! A web server on loopback, with an authority of its own, that speaks HTTP/1.1 and HTTP/2, with TLS or without.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures::{StreamExt, stream};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

type Reply = Response<UnsyncBoxBody<Bytes, Infallible>>;
/// Answers the paths that the site does not know itself.
type Pages = dyn Fn(&Request<Bytes>) -> Response<Bytes> + Send + Sync;

/// `/bytes/N` sends N bytes, `/endless` sends one line and never ends, and `/socket` is a WebSocket that sends back
/// every byte.
pub(crate) struct Site {
    pub port: u16,
    /// The file with its authority's certificate.
    pub authority: PathBuf,
    shared: Arc<Shared>,
    _runtime: tokio::runtime::Runtime,
    _folder: tempfile::TempDir,
}

struct Shared {
    pages: Box<Pages>,
    latest: Mutex<Option<Request<Bytes>>>,
}

impl Site {
    /// Its certificate is for `localhost`, `127.0.0.1`, `site.test` and `origin.test`.
    pub(crate) fn start(
        protocols: &[&str],
        pages: impl Fn(&Request<Bytes>) -> Response<Bytes> + Send + Sync + 'static,
    ) -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "Test authority");
        (params.is_ca, params.key_usages) =
            (IsCa::Ca(BasicConstraints::Unconstrained), vec![KeyUsagePurpose::KeyCertSign]);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let mut params =
            CertificateParams::new(["localhost", "127.0.0.1", "site.test", "origin.test"].map(String::from)).unwrap();
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate().unwrap();
        let mut config = rustls::ServerConfig::builder_with_provider(tollbook_listener::tls_provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(
                vec![params.signed_by(&key, &issuer).unwrap().into()],
                key.serialize_der().try_into().unwrap(),
            )
            .unwrap();
        config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().into()).collect();
        let folder = tempfile::tempdir().unwrap();
        let authority = folder.path().join("site.pem");
        std::fs::write(&authority, issuer.pem()).unwrap();

        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let port = listener.local_addr().unwrap().port();
        let shared = Arc::new(Shared { pages: Box::new(pages), latest: Mutex::default() });
        runtime.spawn(accept(listener, Arc::new(config).into(), shared.clone()));
        Self { port, authority, shared, _runtime: runtime, _folder: folder }
    }

    /// The latest request that reached it.
    pub(crate) fn take_request(&self) -> Option<Request<Bytes>> {
        self.shared.latest.lock().unwrap().take()
    }
}

async fn accept(listener: TcpListener, tls: TlsAcceptor, shared: Arc<Shared>) {
    while let Ok((stream, _)) = listener.accept().await {
        let (tls, shared, mut first) = (tls.clone(), shared.clone(), [0]);
        stream.set_nodelay(true).unwrap();
        tokio::spawn(async move {
            if stream.peek(&mut first).await.is_ok() && first != [22] {
                serve(stream, shared).await;
            } else if let Ok(stream) = tls.accept(stream).await {
                serve(stream, shared).await;
            }
        });
    }
}

async fn serve(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static, shared: Arc<Shared>) {
    let service = hyper::service::service_fn(|request| answer(request, shared.clone()));
    let builder = hyper_util::server::conn::auto::Builder::new(TokioExecutor::new());
    drop(builder.serve_connection_with_upgrades(TokioIo::new(stream), service).await);
}

async fn answer(mut request: Request<Incoming>, shared: Arc<Shared>) -> hyper::Result<Reply> {
    static BLOCK: [u8; 1 << 16] = [7; 1 << 16];
    let upgrade = hyper::upgrade::on(&mut request);
    let (head, body) = request.into_parts();
    let request = Request::from_parts(head, body.collect().await?.to_bytes());
    let data = |bytes: &'static [u8]| Ok(Frame::data(Bytes::from(bytes)));
    let reply = match request.uri().path().split('/').collect::<Vec<_>>()[1..] {
        ["bytes", size] => {
            let size: usize = size.parse().unwrap();
            let blocks = (0..size).step_by(BLOCK.len()).map(move |at| data(&BLOCK[..BLOCK.len().min(size - at)]));
            Response::builder()
                .header("content-length", size)
                .body(StreamBody::new(stream::iter(blocks)).boxed_unsync())
        }
        ["endless"] => {
            let lines = stream::iter([data(b"data: first\n\n")]).chain(stream::pending());
            Response::builder().header("content-type", "text/event-stream").body(StreamBody::new(lines).boxed_unsync())
        }
        ["socket"] => {
            tokio::spawn(async {
                let (mut from, mut to) = tokio::io::split(TokioIo::new(upgrade.await.unwrap()));
                tokio::io::copy(&mut from, &mut to).await
            });
            let switching = Response::builder().status(101).header("connection", "upgrade");
            switching.header("upgrade", "websocket").body(Full::default().boxed_unsync())
        }
        _ => Ok((shared.pages)(&request).map(|body| Full::new(body).boxed_unsync())),
    };
    *shared.latest.lock().unwrap() = Some(request);
    Ok(reply.unwrap())
}
