//! Naming the capabilities that are missing, which the kernel's "operation not permitted" does not.

use crate::{Error, Result};

/// Each value is the capability's bit number in `linux/capability.h`.
#[derive(Clone, Copy)]
pub(crate) enum Capability {
    SetGid = 6,
    SetUid = 7,
    NetAdmin = 12,
    NetRaw = 13,
    SysChroot = 18,
    SysAdmin = 21,
    SetFcap = 31,
    Perfmon = 38,
    Bpf = 39,
}

/// Fails if a capability is missing, with the message "`purpose` needs …".
pub(crate) fn require(purpose: &'static str, wanted: &[Capability]) -> Result<()> {
    // If the capabilities cannot be read, carry on, and let the kernel refuse.
    let Some(effective) = effective() else { return Ok(()) };
    let has = |capability: Capability| effective >> capability as u32 & 1 == 1;
    let is_granted =
        |it: Capability| has(it) || matches!(it, Capability::Bpf | Capability::Perfmon) && has(Capability::SysAdmin);
    let missing: Vec<&str> = wanted.iter().filter(|it| !is_granted(**it)).map(|it| it.name()).collect();
    if missing.is_empty() { Ok(()) } else { Err(Error::Unprivileged { purpose, missing: missing.join(", ") }) }
}

fn effective() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    u64::from_str_radix(status.lines().find_map(|line| line.strip_prefix("CapEff:"))?.trim(), 16).ok()
}

impl Capability {
    fn name(self) -> &'static str {
        match self {
            Self::SetGid => "CAP_SETGID",
            Self::SetUid => "CAP_SETUID",
            Self::SysChroot => "CAP_SYS_CHROOT",
            Self::SetFcap => "CAP_SETFCAP",
            Self::NetAdmin => "CAP_NET_ADMIN",
            Self::NetRaw => "CAP_NET_RAW",
            Self::SysAdmin => "CAP_SYS_ADMIN",
            Self::Perfmon => "CAP_PERFMON",
            Self::Bpf => "CAP_BPF",
        }
    }
}
