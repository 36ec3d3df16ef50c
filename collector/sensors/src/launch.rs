//! Starting a command inside a cgroup, before it can open a socket.

use std::ffi::CString;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use nix::sys::stat::{Mode, umask};
use nix::unistd::{User, getgrouplist, setgid, setgroups, setuid, write};

use crate::{Error, Isolation, OwnCgroup, Result};

/// Makes `command` start in `cgroup`, in `isolation` and as `user`, where they are given, with the umask `mask`. It is killed if
/// the thread that starts it ends, so that it never runs unmonitored.
#[expect(unsafe_code, reason = "only `pre_exec` runs between fork and exec")]
pub fn confine(
    command: &mut Command,
    cgroup: Option<&OwnCgroup>,
    isolation: Option<Isolation>,
    user: Option<&User>,
    mask: Mode,
) -> Result<()> {
    let members = cgroup.map(|cgroup| {
        let members = File::options().write(true).open(cgroup.path().join("cgroup.procs"));
        members.map_err(Error::io(format!("join {}", cgroup.path().display())))
    });
    let members = members.transpose()?;
    let mut identity = None;
    if let Some(user) = user {
        let groups = getgrouplist(&CString::new(user.name.as_str()).unwrap_or_default(), user.gid);
        identity = Some((groups.map_err(Error::io(format!("list the groups of {}", user.name)))?, user.gid, user.uid));
        command.env("HOME", &user.dir).env("USER", &user.name).env("LOGNAME", &user.name);
    }
    let enter = move || {
        members.iter().try_for_each(|members| write(members, b"0").map(drop))?;
        isolation.iter().try_for_each(Isolation::enter)?;
        umask(mask);
        if let Some((groups, gid, uid)) = &identity {
            setgroups(groups).and_then(|()| setgid(*gid)).and_then(|()| setuid(*uid))?;
        }
        // SAFETY: it takes no pointers. Capabilities that were granted for the sensor are not for the command.
        unsafe { libc::prctl(libc::PR_CAP_AMBIENT, libc::PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0) };
        Ok(set_pdeathsig(Signal::SIGKILL)?)
    };
    // SAFETY: `enter` makes only system calls: it neither allocates nor takes a lock.
    unsafe { command.pre_exec(enter) };
    Ok(())
}
