//! `serve` on the host's side of real interfaces, in network namespaces of the tests' own.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::sync::Arc;
use std::thread;

use jiff::Timestamp;
use rustls::pki_types::PrivateKeyDer;
use serde_json::{Value, json};

use super::guest::Guest;
use super::namespace::Namespace;
use crate::serve::Server;
use crate::support::{Site, TOLLBOOK, eventually};

const CONFIGURATION: &str = "[[source]]\nname = 'taps'\ninterface = 'tap*'\n";
const UPLOAD_BYTES: usize = 1 << 20;

/// Counts what it sends, and sends its first bytes a few to a segment.
struct Trickle(TcpStream, usize);

impl Read for Trickle {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Trickle {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let len = if self.1 < 400 { bytes.len().min(20) } else { bytes.len() };
        self.0.write(&bytes[..len]).inspect(|sent| self.1 += sent)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

fn site_with_run(tap: &str) -> Site {
    Site::with([json!({"time": Timestamp::now(), "kind": "run_start", "run_id": "r1", "bind": {"tap": tap}})])
}

fn wait_until_watched(host: &Namespace) {
    let sockets = || host.enter(|| std::fs::read_to_string("/proc/thread-self/net/packet").unwrap());
    // The fifth column is the interface's index.
    let is_bound = |line: &str| line.split_whitespace().nth(4).is_some_and(|index| index != "0");
    eventually("a socket on the interface", || sockets().lines().skip(1).any(is_bound).then_some(()));
}

/// Answers every question for an IPv4 address with its own.
fn resolver(host: &Namespace, address: [u8; 4]) {
    let socket = host.enter(|| UdpSocket::bind((std::net::Ipv4Addr::from(address), 53)).unwrap());
    thread::spawn(move || {
        let mut buffer = [0; 512];
        let (len, asker) = socket.recv_from(&mut buffer).unwrap();
        (buffer[2], buffer[3], buffer[7]) = (0x81, 0x80, 1);
        socket.send_to(&[&buffer[..len], b"\xc0\x0c\0\x01\0\x01\0\0\0\x3c\0\x04", &address].concat(), asker).unwrap();
    });
}

#[track_caller]
fn assert_near(recorded: &Value, sent: usize, share: f64) {
    let recorded = recorded.as_f64().unwrap();
    assert!((1.0..=1.0 + share).contains(&(recorded / sent as f64)), "{recorded} bytes were recorded of {sent}");
}

#[test]
#[ignore = "needs root, ip and TOLLBOOK_TEST_GUEST"]
fn a_real_guests_upload_over_a_tap_is_recorded_with_its_size_its_name_and_its_run() {
    let (site, host) = (site_with_run("tap7"), Namespace::new());
    let server = host.enter(|| Server::start(&site, CONFIGURATION));
    for step in ["tuntap add tap7 mode tap", "address add 10.77.0.1/24 dev tap7", "link set tap7 up"] {
        host.ip(step);
    }
    resolver(&host, [10, 77, 0, 1]);
    let listener = host.enter(|| TcpListener::bind("10.77.0.1:8080").unwrap());
    let receiver = thread::spawn(move || {
        let mut stream = listener.accept().unwrap().0;
        stream.read_exact(&mut vec![0; UPLOAD_BYTES]).unwrap();
        stream.write_all(b"received\n").unwrap();
    });
    let script = format!(
        "ip address add 10.77.0.2/24 dev eth0; ip link set eth0 up
        nslookup -type=a upload.example.test 10.77.0.1
        head -c {UPLOAD_BYTES} /dev/urandom | nc 10.77.0.1 8080"
    );
    let console = host.enter(|| Guest::new(&script).behind("tap7").run());
    assert!(console.contains("received"), "{console}");
    receiver.join().unwrap();
    server.stop();

    let upload = "SELECT sum(bytes_out), sum(bytes_in), layer, run_id, tap, src_ip, host FROM events WHERE dst_port = 8080 GROUP BY 3, 4, 5, 6, 7";
    let rows = site.sql(upload);
    assert_near(&rows[0][0], UPLOAD_BYTES, 0.05);
    assert_eq!(rows, json!([[rows[0][0], rows[0][1], "vmm", "r1", "tap7", "10.77.0.2", "upload.example.test"]]));
    let others = site.sql("SELECT DISTINCT kind, run_id, host, dst_port FROM events WHERE coalesce(dst_port, 0) <> 8080 AND kind <> 'counter' ORDER BY 1");
    assert_eq!(others, json!([["connection", "r1", null, 53], ["dns", "r1", "upload.example.test", null]]));
}

#[test]
#[ignore = "needs root and ip"]
#[expect(deprecated, reason = "the one provider that is built in will do")]
fn a_real_tls_clients_upload_over_a_veth_is_named_by_its_split_hello_and_not_kept() {
    let (site, host) = (site_with_run("tap3"), Namespace::new());
    let server = host.enter(|| Server::start(&site, CONFIGURATION));
    let guest = host.guest("tap3", 3);
    wait_until_watched(&host);

    let made = rcgen::generate_simple_self_signed(["api.example.test".to_owned()]).unwrap();
    let key = PrivateKeyDer::try_from(made.signing_key.serialize_der()).unwrap();
    let serving =
        rustls::ServerConfig::builder().with_no_client_auth().with_single_cert(vec![made.cert.der().clone()], key);
    let listener = host.enter(|| TcpListener::bind("10.77.3.1:443").unwrap());
    let receiver = thread::spawn(move || {
        let connection = rustls::ServerConnection::new(Arc::new(serving.unwrap())).unwrap();
        io::copy(&mut rustls::StreamOwned::new(connection, listener.accept().unwrap().0), &mut io::sink()).unwrap()
    });
    let mut roots = rustls::RootCertStore::empty();
    roots.add(made.cert.der().clone()).unwrap();
    let mut client = rustls::ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    client.max_fragment_size = Some(100);
    let connection = rustls::ClientConnection::new(Arc::new(client), "api.example.test".try_into().unwrap()).unwrap();
    let stream = guest.enter(|| TcpStream::connect("10.77.3.1:443").unwrap());
    stream.set_nodelay(true).unwrap();
    let mut stream = rustls::StreamOwned::new(connection, Trickle(stream, 0));
    stream.write_all(&vec![7; UPLOAD_BYTES / 4]).unwrap();
    stream.conn.send_close_notify();
    stream.flush().unwrap();
    assert_eq!(receiver.join().unwrap(), UPLOAD_BYTES as u64 / 4);

    let sender = guest.enter(|| UdpSocket::bind("0.0.0.0:0").unwrap());
    let listener = host.enter(|| UdpSocket::bind("10.77.3.1:9").unwrap());
    sender.send_to(b"never to be stored", "10.77.3.1:9").and_then(|_| listener.recv(&mut [0])).unwrap();
    server.stop();

    let sent = "sum(bytes_out - coalesce(CAST(regexp_match(extra, 'resent_bytes_out.:([0-9]+)')[1] AS BIGINT), 0))";
    let rows =
        site.sql(&format!("SELECT dst_port, host, run_id, source, {sent} FROM events GROUP BY 1, 2, 3, 4 ORDER BY 1"));
    assert_eq!(rows, json!([[9, null, "r1", "taps", 18], [443, "api.example.test", "r1", "taps", stream.sock.1]]));
    assert!(!site.stores("never to be stored"));
}

#[test]
#[ignore = "needs root, ip and setpriv"]
fn without_the_capability_the_error_names_it() {
    let site = Site::new();
    site.write("tollbook.toml", CONFIGURATION);
    let arguments = ["--bounding-set=-net_raw", TOLLBOOK, "serve", "--config", "tollbook.toml", "--listen", "0"];
    Namespace::new().enter(|| site.run_program("setpriv", &arguments)).exits(2).says("needs CAP_NET_RAW");
}
