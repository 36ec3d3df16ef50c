//! Finding, checking and making cgroups. Only version 2 has the hooks that the sensor needs.

use std::ffi::CString;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, open};
use nix::sched::CloneFlags;
use nix::sys::stat::Mode;
use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, statfs};
use nix::unistd::{UnlinkatFlags, unlinkat, write};

use crate::orphan_watchdog::Watchdog;
use crate::{Error, Result, mounts};

/// How many times to poll for killed processes to exit.
const EXIT_STEPS: usize = 500;
const EXIT_STEP: Duration = Duration::from_millis(10);

/// A cgroup that this process made. Its processes are killed when this is dropped, or when this process dies.
pub struct OwnCgroup {
    path: PathBuf,
    _cleaner: Watchdog,
}

impl OwnCgroup {
    /// Creates a cgroup below this process's own, so that the limits of that one still apply.
    pub fn create(name: &str) -> Result<Self> {
        let path = own()?.join(name);
        fs::create_dir(&path).map_err(Error::io(format!("make the cgroup {}", path.display())))?;
        let cleaner = start_cleaner(&path).inspect_err(|_| drop(remove(&path)));
        Ok(Self { _cleaner: cleaner.map_err(Error::io("start the cgroup's cleaner"))?, path })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Kills the cgroup's processes, and returns whether there were any.
    pub fn empty(&self) -> Result<bool> {
        let is_populated =
            || fs::read_to_string(self.path.join("cgroup.events")).is_ok_and(|it| it.contains("populated 1"));
        if !is_populated() {
            return Ok(false);
        }
        fs::write(self.path.join("cgroup.kill"), "1").map_err(Error::io(format!("empty {}", self.path.display())))?;
        (0..EXIT_STEPS).take_while(|_| is_populated()).for_each(|_| std::thread::sleep(EXIT_STEP));
        Ok(true)
    }
}

impl Drop for OwnCgroup {
    fn drop(&mut self) {
        let _an_empty_cgroup_does_no_harm = self.empty().map(|_| remove(&self.path));
    }
}

/// A process that empties and removes the cgroup if this one is killed.
#[expect(unsafe_code, reason = "the cleaner runs in a copy of this process")]
fn start_cleaner(cgroup: &Path) -> io::Result<Watchdog> {
    let folder = CString::new(cgroup.as_os_str().as_bytes())?;
    let kill_file = CString::new(cgroup.join("cgroup.kill").as_os_str().as_bytes())?;
    let clean = || {
        let _it_may_be_gone = open(kill_file.as_c_str(), OFlag::O_WRONLY, Mode::empty()).and_then(|it| write(it, b"1"));
        let is_busy = || unlinkat(AT_FDCWD, folder.as_c_str(), UnlinkatFlags::RemoveDir) == Err(Errno::EBUSY);
        (0..EXIT_STEPS).take_while(|_| is_busy()).for_each(|_| std::thread::sleep(EXIT_STEP));
    };
    // SAFETY: `clean` makes only system calls.
    unsafe { Watchdog::start(CloneFlags::empty(), clean) }
}

/// `given` is a folder of the cgroup file system, or a path from that file system's root.
pub(crate) fn resolve(given: &Path) -> Result<PathBuf> {
    let is_cgroup =
        |path: &Path| path.is_dir() && statfs(path).is_ok_and(|it| it.filesystem_type() == CGROUP2_SUPER_MAGIC);
    let (mount, _) = mount()?;
    let from_root = mount.join(given.strip_prefix("/").unwrap_or(given));
    let Some(path) =
        [given, &from_root].into_iter().filter(|path| is_cgroup(path)).find_map(|it| it.canonicalize().ok())
    else {
        let (given, mount) = (given.display(), mount.display());
        return Err(Error::Invalid(format!(
            "there is no version 2 cgroup {given}; they are the folders below {mount}"
        )));
    };
    // Only the root has no type. In a container, the top of the mount is all that can be seen of the machine.
    if !path.join("cgroup.type").exists() || path == mount {
        let cause = "is the whole machine; name a sandbox's cgroup, or the one that sandboxes are made under";
        return Err(Error::Invalid(format!("the cgroup {} {cause}", path.display())));
    }
    Ok(path)
}

pub(crate) fn children(cgroup: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    let entries = fs::read_dir(cgroup).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|it| it.is_dir()))
}

fn remove(cgroup: &Path) -> io::Result<()> {
    children(cgroup).try_for_each(|child| remove(&child.path()))?;
    fs::remove_dir(cgroup)
}

fn own() -> Result<PathBuf> {
    let (mount, root) = mount()?;
    let memberships = fs::read_to_string("/proc/self/cgroup").map_err(Error::io("read /proc/self/cgroup"))?;
    let own = Path::new(memberships.lines().find_map(|line| line.strip_prefix("0::")).unwrap_or("/"));
    Ok(mount.join(own.strip_prefix(root).unwrap_or(Path::new(""))))
}

/// Where the file system is mounted, and which cgroup is at the top of that mount.
fn mount() -> Result<(PathBuf, PathBuf)> {
    let mount = mounts::table()?.into_iter().find(|mount| mount.file_system == "cgroup2");
    let missing = || Error::Unsupported("the eBPF sensor needs a cgroup2 file system, and none is mounted".into());
    mount.map(|mount| (mount.point, mount.root)).ok_or_else(missing)
}
