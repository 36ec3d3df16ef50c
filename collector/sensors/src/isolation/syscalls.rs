//! A seccomp filter for the few system calls that lead out of the command's namespaces.

use std::io;
use std::mem::offset_of;

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W, c_long, seccomp_data, sock_filter,
};

/// The numbers of the calls that differ between the kernel's interfaces.
struct Abi {
    ioctl: &'static [c_long],
    unshare: c_long,
}

const NATIVE: Abi = Abi {
    ioctl: if cfg!(target_arch = "x86_64") { &[libc::SYS_ioctl, X32_IOCTL] } else { &[libc::SYS_ioctl] },
    unshare: libc::SYS_unshare,
};
/// The numbers for 32-bit programs.
const COMPAT: Abi = if cfg!(target_arch = "x86_64") {
    Abi { ioctl: &[54], unshare: 310 }
} else if cfg!(target_arch = "aarch64") {
    Abi { ioctl: &[54], unshare: 337 }
} else {
    NATIVE
};

const AUDIT_ARCH_64BIT: u32 = 0x8000_0000;
/// x32 programs make x86-64's calls with this bit set, and have an `ioctl` of their own.
const X32_BIT: u32 = 0x4000_0000;
const X32_IOCTL: c_long = 514;
const OPEN_TREE_ATTR: c_long = 467;

const BTRFS_IOC_SNAP_CREATE: u32 = 0x5000_9401;
const BTRFS_IOC_SNAP_CREATE_V2: u32 = 0x5000_9417;
/// The first two inject terminal input, which the caller's shell would run. A Btrfs snapshot would expose hidden files.
const DENIED_IOCTLS: [u32; 4] =
    [libc::TIOCSTI as u32, libc::TIOCLINUX as u32, BTRFS_IOC_SNAP_CREATE, BTRFS_IOC_SNAP_CREATE_V2];

// Since Linux 7.0, these make a mount namespace that is no copy of the caller's, and so lacks the pins of `view`.
const UNSHARE_EMPTY_MNTNS: u32 = 0x0010_0000;
const OPEN_TREE_NAMESPACE: u32 = 2;
const FSMOUNT_NAMESPACE: u32 = 2;

pub(super) struct Filter(Vec<sock_filter>);

/// When a call is refused. Arguments count from 0, and only their low 32 bits are compared, as the kernel reads no more.
enum When {
    Always,
    Equals { argument: usize, value: u32 },
    HasFlag { argument: usize, flag: u32 },
}

impl Filter {
    pub(super) fn new() -> Self {
        let native = rules(&NATIVE);
        let choose_abi = [load(offset_of!(seccomp_data, arch)), skip_unless(BPF_JSET, AUDIT_ARCH_64BIT, native.len())];
        Self(choose_abi.into_iter().chain(native).chain(rules(&COMPAT)).collect())
    }

    /// The caller has `CAP_SYS_ADMIN` in its namespace, so this needs no `no_new_privs`, and `sudo` goes on working.
    #[expect(unsafe_code, reason = "a raw system call")]
    pub(super) fn install(&self) -> io::Result<()> {
        let program = libc::sock_fprog { len: self.0.len() as u16, filter: self.0.as_ptr().cast_mut() };
        // SAFETY: the kernel only reads `program` and the instructions, and keeps a copy.
        let status = unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, &raw const program) };
        Ok(nix::errno::Errno::result(status).map(drop)?)
    }
}

fn rules(abi: &Abi) -> Vec<sock_filter> {
    let mut rules = vec![
        refuse(abi.unshare, When::HasFlag { argument: 0, flag: UNSHARE_EMPTY_MNTNS }, libc::EINVAL),
        refuse(libc::SYS_open_tree, When::HasFlag { argument: 2, flag: OPEN_TREE_NAMESPACE }, libc::EINVAL),
        refuse(OPEN_TREE_ATTR, When::HasFlag { argument: 2, flag: OPEN_TREE_NAMESPACE }, libc::EINVAL),
        refuse(libc::SYS_fsmount, When::HasFlag { argument: 1, flag: FSMOUNT_NAMESPACE }, libc::EINVAL),
        // It can start a child in any cgroup, or in an empty mount namespace, and a filter cannot read its flags.
        // C libraries fall back to `clone`.
        refuse(libc::SYS_clone3, When::Always, libc::ENOSYS),
    ];
    for ioctl in abi.ioctl {
        rules.extend(DENIED_IOCTLS.map(|value| refuse(*ioctl, When::Equals { argument: 1, value }, libc::EPERM)));
    }
    rules.into_iter().flatten().chain([statement(BPF_RET, libc::SECCOMP_RET_ALLOW)]).collect()
}

fn refuse(call: c_long, when: When, errno: i32) -> Vec<sock_filter> {
    let load_argument = |index| load(offset_of!(seccomp_data, args) + index * size_of::<u64>());
    let mut body = match when {
        When::Always => Vec::new(),
        When::Equals { argument, value } => vec![load_argument(argument), skip_unless(BPF_JEQ, value, 1)],
        When::HasFlag { argument, flag } => vec![load_argument(argument), skip_unless(BPF_JSET, flag, 1)],
    };
    body.push(statement(BPF_RET, libc::SECCOMP_RET_ERRNO | errno as u32));
    let head = [
        load(offset_of!(seccomp_data, nr)),
        statement(BPF_ALU | BPF_AND, !X32_BIT),
        skip_unless(BPF_JEQ, call as u32, body.len()),
    ];
    head.into_iter().chain(body).collect()
}

fn load(offset: usize) -> sock_filter {
    statement(BPF_LD | BPF_W | BPF_ABS, offset as u32)
}

fn skip_unless(test: u32, operand: u32, instructions: usize) -> sock_filter {
    sock_filter { jf: instructions as u8, ..statement(BPF_JMP | test, operand) }
}

fn statement(code: u32, operand: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k: operand }
}
