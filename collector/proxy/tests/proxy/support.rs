//! A proxy in front of a site, and a client that sends exactly the bytes that it is given.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use data_encoding::BASE64;
use hyper::Response;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use tollbook_proxy::{RunProxy, RunSettings};
use tollbook_schemas::Event;
use tollbook_secrets::{FingerprintKey, Formats, Scanner};

use crate::site::Site;

const PATIENCE: Duration = Duration::from_mins(2);

pub(crate) static SCANNER: LazyLock<Arc<Scanner>> = LazyLock::new(|| {
    Scanner::new(FingerprintKey::new([1; 32]), Formats::load("").unwrap(), Vec::new()).unwrap().into()
});

pub(crate) type Tls = StreamOwned<ClientConnection, TcpStream>;

pub(crate) struct Lab {
    pub site: Site,
    pub proxy: RunProxy,
    pub access: Access,
    pub events: Receiver<Event<'static>>,
}

/// What a client learns from its environment.
#[derive(Clone)]
pub(crate) struct Access {
    pub address: SocketAddr,
    /// `USER:PASSWORD`.
    pub credentials: String,
    pub bundle: PathBuf,
}

impl Lab {
    /// Its site answers with the request's body, as JSON and in the request's encoding.
    pub(crate) fn new() -> Self {
        Self::with(echoing_site(&["h2", "http/1.1"]), |_| ())
    }

    pub(crate) fn with(site: Site, change: impl FnOnce(&mut RunSettings)) -> Self {
        let mut settings = RunSettings::new(SCANNER.clone(), std::env::temp_dir());
        settings.variables = [("CURL_CA_BUNDLE".into(), site.authority.clone().into())].into();
        change(&mut settings);
        let (sender, events) = channel();
        let proxy = RunProxy::start(settings, move |event| drop(sender.send(event))).unwrap();
        Self { site, access: Access::from_variables(proxy.environment()), proxy, events }
    }

    pub(crate) fn event(&self) -> Event<'static> {
        self.events.recv_timeout(PATIENCE).unwrap()
    }

    /// All the events that have not been taken. A slow exchange has more than one.
    pub(crate) fn finish(self) -> Vec<Event<'static>> {
        self.proxy.finish();
        self.events.iter().collect()
    }

    pub(crate) fn host(&self) -> String {
        format!("localhost:{}", self.site.port)
    }

    /// TLS with the site, through the proxy.
    pub(crate) fn connect(&self) -> Tls {
        secure(self.access.tunnel(&self.host()), "localhost", &self.access.bundle)
    }

    /// Sends a request, whose `start` is its method and target, and returns the reply and the event.
    pub(crate) fn send(&self, start: &str, headers: &str, body: &[u8]) -> (String, Event<'static>) {
        let head = format!("{start} HTTP/1.1\r\nHost: {}\r\n{headers}", self.host());
        (exchange(self.connect(), &head, body), self.event())
    }
}

impl Access {
    pub(crate) fn from_variables(variables: Vec<(String, OsString)>) -> Self {
        let variables = BTreeMap::from_iter(variables);
        let url = variables["https_proxy"].to_str().unwrap().strip_prefix("http://").unwrap();
        let (credentials, address) = url.split_once('@').unwrap();
        let bundle = variables["SSL_CERT_FILE"].clone().into();
        Self { address: address.parse().unwrap(), credentials: credentials.into(), bundle }
    }

    pub(crate) fn header(&self) -> String {
        format!("Proxy-Authorization: Basic {}\r\n", BASE64.encode(self.credentials.as_bytes()))
    }

    pub(crate) fn dial(&self) -> TcpStream {
        let stream = TcpStream::connect(self.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream
    }

    pub(crate) fn tunnel(&self, to: &str) -> TcpStream {
        let mut stream = self.dial();
        write!(stream, "CONNECT {to} HTTP/1.1\r\nHost: {to}\r\n{}\r\n", self.header()).unwrap();
        assert!(read_until(&mut stream, "\r\n\r\n").starts_with("HTTP/1.1 200"));
        stream
    }

    /// Sends plain HTTP with a whole URL.
    pub(crate) fn get(&self, url: &str) -> String {
        exchange(self.dial(), &format!("GET {url} HTTP/1.1\r\n{}", self.header()), b"")
    }
}

pub(crate) fn echoing_site(protocols: &[&str]) -> Site {
    Site::start(protocols, |request| {
        let mut reply = Response::builder().header("content-type", "application/json");
        if let Some(encoding) = request.headers().get("content-encoding") {
            reply = reply.header("content-encoding", encoding);
        }
        reply.body(request.body().clone()).unwrap()
    })
}

pub(crate) fn client_config(roots: &Path) -> ClientConfig {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(rustls_native_certs::load_certs_from_paths(Some(roots), None).certs);
    let builder = ClientConfig::builder_with_provider(tollbook_listener::tls_provider());
    builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(store).with_no_client_auth()
}

pub(crate) fn secure(stream: TcpStream, name: &str, roots: &Path) -> Tls {
    let connection = ClientConnection::new(client_config(roots).into(), name.to_owned().try_into().unwrap());
    StreamOwned::new(connection.unwrap(), stream)
}

/// Sends a last request on `stream`, and returns the whole reply.
pub(crate) fn exchange(mut stream: impl Read + Write, head: &str, body: &[u8]) -> String {
    let head = format!("{head}Content-Length: {}\r\nConnection: close\r\n\r\n", body.len());
    let mut reply = Vec::new();
    drop(stream.write_all(&[head.as_bytes(), body].concat()));
    drop(stream.read_to_end(&mut reply));
    String::from_utf8_lossy(&reply).into()
}

pub(crate) fn read_until(stream: &mut impl Read, end: &str) -> String {
    let (mut text, mut byte) = (String::new(), [0]);
    while !text.ends_with(end) {
        stream.read_exact(&mut byte).unwrap();
        text.push(byte[0].into());
    }
    text
}

/// Bytes that do not compress, and are the same for the same seed.
pub(crate) fn noise(seed: &str, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    blake3::Hasher::new().update(seed.as_bytes()).finalize_xof().fill(&mut bytes);
    bytes
}

/// A made-up npm token.
pub(crate) fn token(seed: &str) -> String {
    let letters = BASE64.encode(&noise(seed, 60)).replace(['+', '/'], "");
    format!("npm_{}", &letters[..36])
}

pub(crate) fn fingerprint(secret: &str) -> String {
    SCANNER.key().fingerprint(secret.as_bytes())
}

/// Each of an event's secrets as `PLACE FINGERPRINT DECODING…`.
pub(crate) fn secrets(event: &Event) -> Vec<String> {
    let words =
        |it: &tollbook_schemas::Secret| [&[it.place.clone(), it.fingerprint.clone()], &it.decoding[..]].concat();
    event.secrets.iter().map(|secret| words(secret).join(" ")).collect()
}

pub(crate) fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
}

/// A server on loopback that gives its first connection to `serve`.
pub(crate) fn once(serve: impl FnOnce(TcpStream) + Send + 'static) -> (String, std::thread::JoinHandle<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    (listener.local_addr().unwrap().to_string(), std::thread::spawn(move || serve(listener.accept().unwrap().0)))
}

pub(crate) fn splice(mut client: TcpStream, port: u16) {
    let mut server = TcpStream::connect(("127.0.0.1", port)).unwrap();
    let (mut from_client, mut to_server) = (client.try_clone().unwrap(), server.try_clone().unwrap());
    std::thread::spawn(move || std::io::copy(&mut server, &mut client));
    drop(std::io::copy(&mut from_client, &mut to_server));
}
