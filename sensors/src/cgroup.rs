//! Finding, checking and making cgroups. Only version 2 has the hooks that the sensor needs.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, statfs};

use crate::{Error, Result};

/// How long, in steps of 10 ms, killed processes get to go.
const EXIT_STEPS: usize = 500;

/// It waits for the end of its input, which comes however this process ends. `$0` is the cgroup.
const UNDERTAKER: &str = r#"read _; echo 1 > "$0/cgroup.kill"; sleep 1; find "$0" -depth -type d -delete"#;

/// A cgroup that this process made. To drop it, or for this process to be killed, ends all that is in it.
pub struct OwnCgroup {
    path: PathBuf,
    undertaker: Option<Child>,
}

impl OwnCgroup {
    /// It is below this process's own, whose limits thus still hold.
    pub fn create(name: &str) -> Result<Self> {
        let path = own()?.join(name);
        fs::create_dir(&path).map_err(Error::io(format!("make the cgroup {}", path.display())))?;
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", UNDERTAKER]).arg(&path).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        // In a group of its own, it gets no signal that is meant for the command.
        Ok(Self { undertaker: shell.process_group(0).spawn().ok(), path })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Kills what is in it, and says whether there was anything.
    pub fn empty(&self) -> Result<bool> {
        let is_populated =
            || fs::read_to_string(self.path.join("cgroup.events")).is_ok_and(|it| it.contains("populated 1"));
        if !is_populated() {
            return Ok(false);
        }
        fs::write(self.path.join("cgroup.kill"), "1").map_err(Error::io(format!("empty {}", self.path.display())))?;
        (0..EXIT_STEPS).take_while(|_| is_populated()).for_each(|_| std::thread::sleep(Duration::from_millis(10)));
        Ok(true)
    }
}

impl Drop for OwnCgroup {
    fn drop(&mut self) {
        let _an_empty_cgroup_does_no_harm = self.empty().map(|_| remove(&self.path));
        let _it_has_nothing_left_to_do = self.undertaker.as_mut().map(|it| it.kill().and_then(|()| it.wait()));
    }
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

fn remove(cgroup: &Path) -> std::io::Result<()> {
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
    let table = fs::read("/proc/self/mountinfo").map_err(Error::io("read /proc/self/mountinfo"))?;
    let table = String::from_utf8_lossy(&table);
    let fields =
        table.lines().find(|line| line.contains(" - cgroup2 ")).map(|line| line.split(' ').collect::<Vec<_>>());
    match fields.as_deref() {
        Some([_, _, _, root, mount, ..]) => Ok((mount.into(), root.into())),
        _ => Err(Error::Unsupported("the eBPF sensor needs a cgroup2 file system, and none is mounted".into())),
    }
}
