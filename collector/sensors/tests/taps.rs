//! Real packet sockets, on interfaces of the tests' own.

#[path = "../../../tests/microvm/namespace.rs"]
mod namespace;

use std::net::UdpSocket;
use std::time::{Duration, Instant};

use namespace::Namespace;
use tollbook_schemas::{Event, Kind};
use tollbook_sensors::Sensor;
use tollbook_sensors::tap::Taps;

struct Host {
    namespace: Namespace,
    taps: Taps,
    seen: Vec<Event<'static>>,
}

impl Host {
    fn new(namespace: Namespace) -> Self {
        Self { taps: namespace.enter(|| Taps::new("tap*").unwrap()), namespace, seen: Vec::new() }
    }

    fn poll(&mut self) {
        self.namespace.enter(|| self.taps.poll(Duration::ZERO, &mut self.seen).unwrap());
    }

    /// Waits for the datagram, so that it has crossed the interface.
    fn receive(&self, guest: &Namespace, subnet: u8, len: usize) {
        let receiver = self.namespace.enter(|| UdpSocket::bind(format!("10.77.{subnet}.1:0")).unwrap());
        receiver.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let sender = guest.enter(|| UdpSocket::bind("0.0.0.0:0").unwrap());
        sender.send_to(&vec![7; len], receiver.local_addr().unwrap()).unwrap();
        assert_eq!(receiver.recv(&mut vec![0; len + 1]).unwrap(), len);
    }

    fn finish(mut self) -> Vec<Event<'static>> {
        self.namespace.enter(|| self.taps.finish(&mut self.seen).unwrap());
        let sockets = || self.namespace.enter(|| std::fs::read_to_string("/proc/thread-self/net/packet").unwrap());
        // A child that another test is starting has a copy of every descriptor, until it runs its program.
        let deadline = Instant::now() + Duration::from_secs(30);
        while sockets().lines().count() > 1 {
            assert!(Instant::now() < deadline, "a socket is still attached:\n{}", sockets());
            std::thread::sleep(Duration::from_millis(10));
        }
        self.seen
    }
}

#[test]
#[ignore = "needs root and ip"]
fn interfaces_are_followed_as_they_come_go_down_are_renamed_and_are_made_again() {
    let namespace = Namespace::new();
    let (first, other) = (namespace.guest("tap1", 1), namespace.guest("other2", 2));
    let mut host = Host::new(namespace);
    host.receive(&first, 1, 100);
    host.receive(&other, 2, 1);

    host.namespace.ip("link set tap1 down");
    host.poll();
    host.namespace.ip("link set tap1 up");
    host.receive(&first, 1, 200);

    // Its last packets are still queued when it goes.
    host.namespace.ip("link delete tap1");
    let second = host.namespace.guest("tap1", 3);
    host.poll();
    host.receive(&second, 3, 5000);

    ["other2 down", "other2 name tap2", "tap2 up"].iter().for_each(|it| host.namespace.ip(&format!("link set {it}")));
    host.poll();
    host.receive(&other, 2, 400);

    assert_eq!(host.taps.problem(), None);
    let events = host.finish();
    let mut rows: Vec<_> = events.iter().map(|it| (it.tap.as_deref(), it.src_ip.as_deref(), it.bytes_out)).collect();
    rows.sort();
    let expected = [
        ("tap1", "10.77.1.2", 100),
        ("tap1", "10.77.1.2", 200),
        ("tap1", "10.77.3.2", 5000),
        ("tap2", "10.77.2.2", 400),
    ];
    assert_eq!(rows, expected.map(|(tap, address, bytes)| (Some(tap), Some(address), Some(bytes))));
}

#[test]
#[ignore = "needs root and ip"]
fn a_change_to_another_interface_does_not_interrupt_a_flow() {
    let namespace = Namespace::new();
    let guest = namespace.guest("tap1", 1);
    let mut host = Host::new(namespace);
    let receiver = host.namespace.enter(|| UdpSocket::bind("10.77.1.1:9").unwrap());
    let sender = guest.enter(|| UdpSocket::bind("0.0.0.0:0").unwrap());
    for other in ["tap2", "other3"] {
        sender.send_to(&[7; 10], "10.77.1.1:9").and_then(|_| receiver.recv(&mut [0])).unwrap();
        host.namespace.ip(&format!("tuntap add {other} mode tap"));
        host.poll();
    }
    let events = host.finish();
    assert_eq!(events.iter().filter(|it| it.kind == Kind::Connection).count(), 1, "{events:?}");
    assert_eq!(events.iter().filter_map(|it| it.bytes_out).sum::<i64>(), 20);
}

#[test]
#[ignore = "needs root and ip"]
fn what_a_full_queue_drops_is_a_gap_of_that_many_packets() {
    const SENT: i64 = 4000;
    const LEN: usize = 60_000;
    let namespace = Namespace::new();
    let guest = namespace.guest("tap1", 1);
    namespace.ip("link set tap1 mtu 65000");
    guest.ip("link set eth0 mtu 65000");
    let host = Host::new(namespace);
    host.receive(&guest, 1, 0);
    let _unread = host.namespace.enter(|| UdpSocket::bind("10.77.1.1:9").unwrap());
    let sender = guest.enter(|| UdpSocket::bind("0.0.0.0:0").unwrap());
    (0..SENT).for_each(|_| _ = sender.send_to(&[7; LEN], "10.77.1.1:9").unwrap());

    let events = host.finish();
    let counted = events.iter().filter_map(|it| it.bytes_out).sum::<i64>() / LEN as i64;
    let gaps: Vec<_> = events.iter().filter(|it| it.kind == Kind::Gap).collect();
    assert_eq!(gaps[0].tap.as_deref(), Some("tap1"));
    // The kernels' own neighbour discovery can be dropped too.
    assert!(counted > 0 && (SENT..SENT + 20).contains(&(counted + gaps[0].dropped.unwrap())), "{counted}, {gaps:?}");
}

#[test]
fn a_pattern_that_no_interface_could_match_is_refused() {
    for pattern in ["", "tap[", "/dev/net/tun"] {
        assert!(Taps::new(pattern).err().unwrap().to_string().contains("is not an interface's name or a glob"));
    }
}
