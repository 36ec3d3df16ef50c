//! A network and a cgroup of the test's own, with a resolver and an origin in it.

use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, UdpSocket};
use std::path::PathBuf;
use std::process::Command;

use nix::sched::{CloneFlags, unshare};

use crate::support::{Ran, Site, eventually};

/// What the resolver answers for any name. Both are for documentation, and are routed nowhere.
pub(crate) const ORIGIN: &str = "203.0.113.9";
pub(crate) const ORIGIN_6: &str = "2001:db8::9";
pub(crate) const RESOLVER: &str = "10.9.0.53";
/// The system's, which any user may run.
pub(crate) const PYTHON: &str = "/usr/bin/python3";

pub(crate) struct Cgroup(pub PathBuf);

/// Runs `test` where only loopback leads anywhere. The origin is on port 80, and its reply is as long as its path says.
pub(crate) fn in_lab(test: impl FnOnce(&Site) + Send) {
    let inside = || {
        unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS).unwrap();
        let site = Site::new();
        site.write("resolv.conf", format!("nameserver {RESOLVER}\n"));
        let script = format!(
            "mount --make-rprivate /; mount --bind resolv.conf /etc/resolv.conf; ip link set lo up; \
             ip address add {ORIGIN}/32 dev lo; ip address add {RESOLVER}/32 dev lo; ip address add {ORIGIN_6}/128 dev lo nodad"
        );
        site.run_program("sh", &["-ec", &script]).ok();
        start_resolver(53);
        start_origin();
        test(&site);
    };
    std::thread::scope(|scope| scope.spawn(inside).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

/// Python that posts so many bytes to a URL, and reads the reply.
pub(crate) fn posting(url: &str, bytes: usize) -> String {
    format!("import urllib.request as u; u.build_opener(u.ProxyHandler({{}})).open('{url}', b'x' * {bytes}).read()")
}

impl Cgroup {
    pub(crate) fn new(site: &Site) -> Self {
        let name = format!("tollbook-test{}", site.path("").file_name().unwrap().display());
        Self(Self::root()).child(&name)
    }

    pub(crate) fn root() -> PathBuf {
        let mounts = fs::read_to_string("/proc/mounts").unwrap();
        mounts.lines().find(|line| line.contains(" cgroup2 ")).unwrap().split(' ').nth(1).unwrap().into()
    }

    pub(crate) fn child(&self, name: &str) -> Self {
        fs::create_dir(self.0.join(name)).unwrap();
        Self(self.0.join(name))
    }

    pub(crate) fn python(&self, script: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-ec", r#"echo $$ > "$0/cgroup.procs"; exec "$@""#]).arg(&self.0).args([PYTHON, "-c", script]);
        command
    }

    pub(crate) fn run(&self, script: &str) -> Ran {
        Ran::from(self.python(script).output().unwrap()).ok()
    }

    /// How many programs the kernel says are attached to it.
    pub(crate) fn programs(&self) -> usize {
        let listed = Ran::from(Command::new("bpftool").args(["cgroup", "show"]).arg(&self.0).output().unwrap()).ok();
        listed.out.lines().skip(1).count()
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        if self.0 != Self::root() && !std::thread::panicking() {
            eventually("the cgroup to empty", || fs::remove_dir(&self.0).ok());
        }
    }
}

pub(crate) fn start_resolver(port: u16) {
    let socket = UdpSocket::bind((RESOLVER, port)).unwrap();
    std::thread::spawn(move || {
        let mut message = [0; 512];
        while let Ok((length, client)) = socket.recv_from(&mut message) {
            let (mut reply, kind) = (message[..length].to_vec(), message[length - 3]);
            let address = match kind {
                1 => ORIGIN.parse::<std::net::Ipv4Addr>().unwrap().octets().to_vec(),
                _ => ORIGIN_6.parse::<std::net::Ipv6Addr>().unwrap().octets().to_vec(),
            };
            (reply[2], reply[3], reply[7]) = (0x81, 0x80, 1);
            reply.extend([0xc0, 12, 0, kind, 0, 1, 0, 0, 0, 60, 0, address.len() as u8].into_iter().chain(address));
            socket.send_to(&reply, client).unwrap();
        }
    });
}

fn start_origin() {
    let listener = TcpListener::bind("[::]:80").unwrap();
    let answer = |stream: std::net::TcpStream| -> io::Result<u64> {
        let mut reader = BufReader::new(&stream);
        let head: Vec<String> = (&mut reader).lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
        let sent = head.iter().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok()).unwrap_or(0);
        io::copy(&mut reader.take(sent), &mut io::sink())?;
        let wanted = head.first().and_then(|line| line.split(['/', ' ']).nth(2)?.parse().ok()).unwrap_or(0);
        write!(&stream, "HTTP/1.1 200 OK\r\nContent-Length: {wanted}\r\nConnection: close\r\n\r\n")?;
        io::copy(&mut io::repeat(b'y').take(wanted), &mut &stream)
    };
    std::thread::spawn(move || {
        listener.incoming().flatten().for_each(|stream| drop(std::thread::spawn(move || answer(stream))))
    });
}
