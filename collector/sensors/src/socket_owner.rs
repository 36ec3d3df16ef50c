//! Finding the process behind a local TCP connection. It needs no privilege for the user's own processes.

use std::fs;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use nix::sys::socket::{AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, socket};
use nix::time::{ClockId, clock_gettime};
use zerocopy::{Immutable, IntoBytes};

/// `/proc` gives times in these, rounded down.
const TICK: Duration = Duration::from_millis(10);
const MAX_ANCESTORS: usize = 64;
const MAX_COMMAND_BYTES: u64 = 32 << 10;
const SOCK_DIAG_BY_FAMILY: u16 = 20;
/// Where `inet_diag_msg.idiag_inode` is in the kernel's reply.
const INODE_OFFSET: usize = 84;

/// A running process, as `/proc` shows it.
#[derive(Clone, Debug)]
pub struct Process {
    pub pid: u32,
    pub parent_pid: u32,
    /// The first 15 bytes of the program's name.
    pub name: String,
    /// Its arguments, with a NUL after each. They are not masked.
    pub arguments: String,
    /// When it was forked, up to 10 ms late.
    pub started: Timestamp,
}

/// `nlmsghdr`, then `inet_diag_req_v2`, from `linux/inet_diag.h`.
#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
struct SocketQuery {
    length: u32,
    kind: u16,
    flags: u16,
    sequence_and_sender: [u32; 2],
    family: u8,
    protocol: u8,
    extensions_and_padding: [u8; 2],
    states: u32,
    ports: [[u8; 2]; 2],
    addresses: [[[u8; 4]; 4]; 2],
    interface: u32,
    cookie: [u32; 2],
}

/// The process that holds the client's end of a connection, then its ancestors, up to this process's child.
/// It is empty if that process has ended or cannot be inspected.
pub fn lineage_of_client(client: SocketAddrV4, server: SocketAddrV4) -> Vec<Process> {
    let owner = inode(client, server).and_then(holder_of).and_then(Process::read);
    let ancestors = std::iter::successors(owner, |child| {
        Some(child.parent_pid).filter(|parent| *parent != std::process::id()).and_then(Process::read)
    });
    ancestors.take(MAX_ANCESTORS).collect()
}

/// Asks for the one socket. `/proc/net/tcp` would walk all of the machine's.
fn inode(client: SocketAddrV4, server: SocketAddrV4) -> Option<u32> {
    let padded = |address: &Ipv4Addr| [address.octets(), [0; 4], [0; 4], [0; 4]];
    let query = SocketQuery {
        length: size_of::<SocketQuery>() as u32,
        kind: SOCK_DIAG_BY_FAMILY,
        flags: libc::NLM_F_REQUEST as u16,
        family: libc::AF_INET as u8,
        protocol: libc::IPPROTO_TCP as u8,
        states: u32::MAX,
        ports: [client, server].map(|end| end.port().to_be_bytes()),
        addresses: [client, server].map(|end| padded(end.ip())),
        cookie: [u32::MAX; 2],
        ..SocketQuery::default()
    };
    let kernel = socket(AddressFamily::Netlink, SockType::Raw, SockFlag::SOCK_CLOEXEC, SockProtocol::NetlinkSockDiag);
    let (kernel, mut reply) = (kernel.ok()?, [0; 512]);
    send(kernel.as_raw_fd(), query.as_bytes(), MsgFlags::empty()).ok()?;
    recv(kernel.as_raw_fd(), &mut reply, MsgFlags::MSG_DONTWAIT).ok()?;
    let is_found = reply[4..6] == SOCK_DIAG_BY_FAMILY.to_ne_bytes();
    Some(u32::from_ne_bytes(*reply[INODE_OFFSET..].first_chunk()?)).filter(|inode| is_found && *inode != 0)
}

/// The newest processes come first, since a client has usually just started.
fn holder_of(inode: u32) -> Option<u32> {
    let link = format!("socket:[{inode}]");
    let entries = fs::read_dir("/proc").ok()?.flatten();
    let pids: Vec<u32> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    pids.into_iter().rev().find(|pid| {
        let mut descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
        descriptors.any(|descriptor| fs::read_link(descriptor.path()).is_ok_and(|it| it == Path::new(&link)))
    })
}

impl Process {
    fn read(pid: u32) -> Option<Self> {
        let read = |name: &str| {
            let mut bytes = Vec::new();
            let file = fs::File::open(format!("/proc/{pid}/{name}")).ok()?;
            std::io::Read::read_to_end(&mut std::io::Read::take(file, MAX_COMMAND_BYTES), &mut bytes).ok()?;
            Some(String::from_utf8_lossy(&bytes).into_owned())
        };
        let stat = read("stat")?;
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
        // proc_pid_stat(5) counts from 1, and the name is field 2.
        let field = |number: usize| rest.split_whitespace().nth(number - 3)?.parse::<u64>().ok();
        let forked_after_boot = Duration::from_millis((field(22)? + 1) * TICK.as_millis() as u64);
        let booted = Timestamp::now() - Duration::from(clock_gettime(ClockId::CLOCK_BOOTTIME).ok()?);
        let (parent_pid, arguments) = (field(4)? as u32, read("cmdline")?);
        Some(Self { pid, parent_pid, name: name.to_owned(), arguments, started: booted + forked_after_boot })
    }
}

#[cfg(test)]
mod tests {
    use std::net::{SocketAddr, TcpListener};
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_connection_leads_to_its_process_and_that_ones_parent() {
        let (listener, before) = (TcpListener::bind("127.0.0.1:0").unwrap(), Timestamp::now());
        let SocketAddr::V4(server) = listener.local_addr().unwrap() else { unreachable!() };
        let script = format!("bash -c 'read < /dev/tcp/127.0.0.1/{}' inner; exit", server.port());
        let mut shell = Command::new("sh").args(["-c", &script]).stdin(Stdio::null()).spawn().unwrap();
        let (connection, SocketAddr::V4(client)) = listener.accept().unwrap() else { unreachable!() };

        let lineage = lineage_of_client(client, server);
        assert_eq!(Vec::from_iter(lineage.iter().map(|it| it.name.as_str())), ["bash", "sh"]);
        assert!(lineage[0].arguments.ends_with("inner\0") && lineage[1].pid == shell.id(), "{lineage:?}");
        assert!((before..Timestamp::now() + TICK).contains(&lineage[1].started));

        drop(connection);
        shell.wait().unwrap();
        assert!(lineage_of_client(client, server).is_empty());
    }
}
