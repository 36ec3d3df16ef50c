//! The command's view of the file system.

use std::os::fd::AsRawFd;
use std::path::Path;

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::unistd::chroot;

use super::paths::Hidden;
use crate::{Error, Result, mounts};

/// Through these, user id 0 can change the kernel or leave its cgroup without any capability. `/proc` is not among them:
/// a sandbox can mount its own only if the existing one is writable and uncovered, so `ebpf_guards` protects `/proc/sys`.
const KERNEL_FILE_SYSTEMS: [&str; 13] = [
    "binfmt_misc",
    "bpf",
    "cgroup",
    "cgroup2",
    "configfs",
    "debugfs",
    "efivarfs",
    "fusectl",
    "pstore",
    "securityfs",
    "selinuxfs",
    "sysfs",
    "tracefs",
];

const INERT: MsFlags = MsFlags::MS_RDONLY.union(MsFlags::MS_NOSUID).union(MsFlags::MS_NODEV).union(MsFlags::MS_NOEXEC);

/// Moves the calling thread to a new mount namespace, and makes that the command's view.
pub(super) fn build(hidden: &Hidden) -> Result<()> {
    let root = Path::new("/");
    unshare(CloneFlags::CLONE_NEWNS).map_err(Error::io("make a mount namespace"))?;
    // No mount made here may propagate to the host, and no later mount of the host's may expose a hidden folder.
    change(root, MsFlags::MS_REC | MsFlags::MS_PRIVATE).map_err(Error::io("make the command's mounts private"))?;

    for mount in mounts::table()?.iter().filter(|mount| KERNEL_FILE_SYSTEMS.contains(&mount.file_system.as_str())) {
        if mount.is_reached_by(&mount.point)? {
            change(&mount.point, MsFlags::MS_REMOUNT | MsFlags::MS_BIND | INERT)
                .map_err(Error::io(format!("make {} read-only", mount.point.display())))?;
        }
    }
    for path in &hidden.covered {
        let covered =
            if path.is_dir() { cover_folder(path) } else { bind("/dev/null".as_ref(), path, MsFlags::empty()) };
        covered.map_err(Error::io(format!("hide {}", path.display())))?;
    }

    // The command gets a copy of the tree, stacked on the original. This thread's root is still the original.
    bind(root, root, MsFlags::MS_REC).map_err(Error::io("copy the mounts"))?;
    pin(hidden)?;
    chroot("/..").map_err(Error::io("enter the copy of the mounts"))
}

/// Keeps the hidden paths in place. A folder that was moved into a bind mount would appear there uncovered.
///
/// The kernel refuses to rename or remove what is a mount point anywhere in the caller's mount namespace. A command can shed
/// the mounts that it sees, with `pivot_root` in a namespace of its own, but not those beneath its root. So the pins are
/// mounts in the original tree, where they also cause no `EXDEV` for ordinary renames.
fn pin(hidden: &Hidden) -> Result<()> {
    let (links, folders): (Vec<_>, Vec<_>) = hidden.pinned.iter().partition(|path| path.is_symlink());
    let failed = |path: &Path| format!("keep {} in place", path.display());
    for path in links {
        // By its own path, `mount` would follow the link.
        let link = mounts::open_path(path).map_err(Error::io(failed(path)))?;
        let by_descriptor = format!("/proc/thread-self/fd/{}", link.as_raw_fd());
        bind(by_descriptor.as_ref(), by_descriptor.as_ref(), MsFlags::empty()).map_err(Error::io(failed(path)))?;
    }
    // The deepest first, while their paths still lead to them.
    folders.iter().rev().try_for_each(|path| cover_folder(path).map_err(Error::io(failed(path))))
}

fn cover_folder(path: &Path) -> nix::Result<()> {
    mount(Some("tollbook"), path, Some("tmpfs"), INERT, Some("mode=555"))
}

fn bind(source: &Path, target: &Path, flags: MsFlags) -> nix::Result<()> {
    mount(Some(source), target, None::<&str>, MsFlags::MS_BIND | flags, None::<&str>)
}

fn change(point: &Path, flags: MsFlags) -> nix::Result<()> {
    mount(None::<&str>, point, None::<&str>, flags, None::<&str>)
}
