//! Network namespaces that last as long as a test holds them, and lead nowhere.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::process::Command;

use nix::sched::{CloneFlags, setns, unshare};

pub(crate) struct Namespace(File);

impl Namespace {
    pub(crate) fn new() -> Self {
        let made = std::thread::spawn(|| {
            unshare(CloneFlags::CLONE_NEWNET).expect("a network namespace needs root");
            Self(File::open("/proc/thread-self/ns/net").unwrap())
        });
        let namespace = made.join().unwrap();
        namespace.ip("link set lo up");
        namespace
    }

    /// The sockets, threads and processes that `work` makes stay in it.
    pub(crate) fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let inside = || {
            setns(&self.0, CloneFlags::CLONE_NEWNET).unwrap();
            work()
        };
        std::thread::scope(|scope| scope.spawn(inside).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    pub(crate) fn ip(&self, arguments: &str) {
        let ran = self.enter(|| Command::new("ip").args(arguments.split(' ')).output().unwrap());
        assert!(ran.status.success(), "ip {arguments}: {}", String::from_utf8_lossy(&ran.stderr));
    }

    /// A guest at 10.77.`subnet`.2, behind a veth of that name. This side is 10.77.`subnet`.1.
    pub(crate) fn guest(&self, veth: &str, subnet: u8) -> Self {
        let guest = Self::new();
        let path = format!("/proc/{}/fd/{}", std::process::id(), guest.0.as_raw_fd());
        self.ip(&format!("link add {veth} type veth peer name eth0 netns {path}"));
        for (side, interface, host) in [(self, veth, 1), (&guest, "eth0", 2)] {
            side.ip(&format!("address add 10.77.{subnet}.{host}/24 dev {interface}"));
            side.ip(&format!("link set {interface} up"));
        }
        guest
    }
}
