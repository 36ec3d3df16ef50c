//! The recording proxy of `serve` beside mitmproxy, between a client and an HTTPS server on the same cores.
//!
//! Usage: `cargo bench --bench proxy [-- SECONDS]`, with `mitmdump` on the path. Each figure takes that long: 5 unless given.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../collector/proxy/tests/proxy/site.rs"]
mod site;
mod support;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConnection, StreamOwned};
use site::Site;
use support::{median, number_given, output_of, tollbook};

const CLIENTS: usize = 16;
const PAGE: &str =
    "GET /simple/requests/?page=2 HTTP/1.1\r\nUser-Agent: bench/1\r\nAuthorization: Bearer 0123456789abcdef";
const DOWNLOAD_BYTES: usize = 100_000_000;
const HISTORY_BYTES: usize = 1_000_000;

/// A way to the site: direct, or through a proxy that this benchmark started.
struct Route {
    name: &'static str,
    site_port: u16,
    /// Its port, its `USER:PASSWORD`, and its process.
    proxy: Option<(u16, String, Child)>,
    roots: PathBuf,
}

struct Connection(BufReader<StreamOwned<ClientConnection, TcpStream>>);

fn main() {
    let (folder, period) = (tempfile::tempdir().unwrap(), Duration::from_secs(number_given().unwrap_or(5)));
    let page = bytes::Bytes::from(format!(
        "[{}]",
        (0..20).map(|n| format!(r#""requests-2.{n}.0-py3-none-any.whl","#)).collect::<String>()
    ));
    let site = Site::start(&["http/1.1"], move |_| {
        hyper::Response::builder().header("content-type", "application/json").body(page.clone()).unwrap()
    });
    let direct = Route { name: "none", site_port: site.port, proxy: None, roots: site.authority.clone() };
    println!(
        "| Proxy | Median request | Requests a second | Download | 1 MB of new JSON | The same again | Peak memory |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|");
    direct.measure(period);
    start_tollbook(folder.path(), &site).measure(period);
    start_mitmproxy(folder.path(), &site).measure(period);
    let count = ["sql", "--format", "csv", "SELECT count(*) AS recorded_by_tollbook FROM events"];
    print!("\n{}", output_of(&mut tollbook(folder.path(), &count)));
}

fn start_tollbook(folder: &Path, site: &Site) -> Route {
    let port = free_port();
    let run = |arguments: &[&str]| output_of(&mut tollbook(folder, arguments));
    run(&["init", "--origin", "bench.example/log"]);
    std::fs::write(folder.join("tollbook.pem"), run(&["run", "certificates"])).unwrap();
    let variables = run(&["run", "env", "r1", "--address", "proxy:1"]);
    let credentials = variables.split_once("http://").unwrap().1.split('@').next().unwrap().to_owned();
    // mitmproxy runs no detections either.
    let source = format!("detect.watch = false\n[[source]]\nproxy = {port}\nallow_private = ['127.0.0.1']\n");
    std::fs::write(folder.join("tollbook.toml"), source).unwrap();
    let mut serve = tollbook(folder, &["serve", "--config", "tollbook.toml", "--listen", "0"]);
    let process = serve.env("SSL_CERT_FILE", &site.authority).stderr(Stdio::null()).spawn().unwrap();
    let proxy = Some((port, credentials, process));
    Route { name: "Tollbook", site_port: site.port, proxy, roots: folder.join("tollbook.pem") }
}

/// With no addon, so that it records nothing, and streaming large bodies, as Tollbook does.
fn start_mitmproxy(folder: &Path, site: &Site) -> Route {
    let (port, mut mitmdump) = (free_port(), Command::new("mitmdump"));
    mitmdump.current_dir(folder).args(["-q", "--listen-host", "127.0.0.1", "-p", &port.to_string()]);
    let roots = format!("ssl_verify_upstream_trusted_ca={}", site.authority.display());
    mitmdump.args(["--set", "confdir=.", "--set", "stream_large_bodies=2m", "--set", &roots]);
    let proxy = Some((port, String::new(), mitmdump.spawn().expect("mitmdump")));
    Route { name: "mitmproxy", site_port: site.port, proxy, roots: folder.join("mitmproxy-ca-cert.pem") }
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// The seconds that each call took, in a period.
fn times(period: Duration, mut call: impl FnMut(usize)) -> Vec<f64> {
    let (started, mut times) = (Instant::now(), Vec::new());
    while started.elapsed() < period {
        let before = Instant::now();
        call(times.len());
        times.push(before.elapsed().as_secs_f64());
    }
    times
}

impl Route {
    fn measure(&self, period: Duration) {
        let mut connection = self.connect();
        let latency = median(times(period, |_| connection.request(PAGE, b"")));
        let requests: usize = std::thread::scope(|scope| {
            let count = |mut connection: Connection| {
                scope.spawn(move || times(period, |_| connection.request(PAGE, b"")).len())
            };
            let connections: Vec<_> = (0..CLIENTS).map(|_| self.connect()).collect();
            let clients: Vec<_> = connections.into_iter().map(count).collect();
            clients.into_iter().map(|client| client.join().unwrap()).sum()
        });
        let download =
            median(times(period, |_| connection.request(&format!("GET /bytes/{DOWNLOAD_BYTES} HTTP/1.1"), b"")));
        // Source code as an agent sends it to its model. A longer prefix moves every window, so none is known.
        let code = serde_json::to_string(include_str!("../collector/proxy/src/record.rs")).unwrap();
        let history = &code.repeat(1 + HISTORY_BYTES / code.len())[..HISTORY_BYTES];
        let mut post =
            |prefix: usize| connection.request("POST /v1/messages HTTP/1.1", (" ".repeat(prefix) + history).as_bytes());
        let (new, again) = (median(times(period, &mut post)), median(times(period, |_| post(0))));
        println!(
            "| {} | {:.3} ms | {:.0} | {:.2} Gbit/s | {:.1} ms | {:.1} ms | {} |",
            self.name,
            latency * 1e3,
            requests as f64 / period.as_secs_f64(),
            DOWNLOAD_BYTES as f64 * 8e-9 / download,
            new * 1e3,
            again * 1e3,
            self.peak_mebibytes().map(|peak| format!("{peak} MiB")).unwrap_or_default(),
        );
    }

    fn connect(&self) -> Connection {
        let port = self.proxy.as_ref().map_or(self.site_port, |(port, ..)| *port);
        let dial = |_| {
            TcpStream::connect(("127.0.0.1", port)).inspect_err(|_| std::thread::sleep(Duration::from_millis(100))).ok()
        };
        let mut stream = (0..600).find_map(dial).expect("the proxy did not start");
        stream.set_nodelay(true).unwrap();
        if let Some((_, credentials, _)) = &self.proxy {
            let (to, credentials) =
                (format!("localhost:{}", self.site_port), data_encoding::BASE64.encode(credentials.as_bytes()));
            let head =
                format!("CONNECT {to} HTTP/1.1\r\nHost: {to}\r\nProxy-Authorization: Basic {credentials}\r\n\r\n");
            stream.write_all(head.as_bytes()).unwrap();
            read_head(&mut BufReader::new(&stream));
        }
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_file_iter(&self.roots).unwrap().flatten());
        let config = rustls::ClientConfig::builder_with_provider(tollbook_listener::tls_provider());
        let config =
            config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots).with_no_client_auth();
        let tls = ClientConnection::new(config.into(), "localhost".try_into().unwrap()).unwrap();
        Connection(BufReader::with_capacity(1 << 16, StreamOwned::new(tls, stream)))
    }

    fn peak_mebibytes(&self) -> Option<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.proxy.as_ref()?.2.id())).ok()?;
        Some(status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse::<u64>().ok()? >> 10)
    }
}

impl Drop for Route {
    fn drop(&mut self) {
        if let Some((_, _, process)) = &mut self.proxy {
            let id = nix::unistd::Pid::from_raw(process.id() as i32);
            nix::sys::signal::kill(id, nix::sys::signal::SIGTERM).unwrap();
            process.wait().unwrap();
        }
    }
}

impl Connection {
    fn request(&mut self, head: &str, body: &[u8]) {
        let head = format!("{head}\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n", body.len());
        self.0.get_mut().write_all(&[head.as_bytes(), body].concat()).unwrap();
        let length = read_head(&mut self.0).unwrap();
        assert_eq!(std::io::copy(&mut self.0.by_ref().take(length), &mut std::io::sink()).unwrap(), length);
    }
}

/// Reads the head of a successful reply, and returns its `Content-Length`.
fn read_head(reader: &mut impl BufRead) -> Option<u64> {
    let lines: Vec<String> = reader.lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    assert!(lines[0].starts_with("HTTP/1.1 200"), "{lines:?}");
    lines.iter().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok())
}
