//! Finding every path that leads to private files.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use crate::mounts::{self, Mount};
use crate::{Error, Result};

#[derive(Default)]
pub(super) struct Hidden {
    /// The files and folders to cover, as canonical paths. None is inside another.
    pub covered: BTreeSet<PathBuf>,
    /// The folders and symbolic links on the way to them, which must not be renamed or replaced.
    pub pinned: BTreeSet<PathBuf>,
}

impl Hidden {
    pub(super) fn find(private: &[PathBuf]) -> Result<Self> {
        let (mut hidden, table) = (Self::default(), mounts::table()?);
        let mut pending = private.to_vec();
        while let Some(path) = pending.pop() {
            let failed = || Error::io::<io::Error>(format!("hide {}", path.display()));
            let real = match path.canonicalize() {
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => continue,
                real => real.map_err(failed())?,
            };
            if !real.is_dir() && !real.is_file() {
                continue;
            }
            hidden.pin_way_to(&std::path::absolute(&path).map_err(failed())?).map_err(failed())?;
            if hidden.covered.insert(real.clone()) {
                let id = mounts::id_at(&real).map_err(failed())?;
                let mount = table.iter().find(|mount| mount.id == id);
                let mount = mount.ok_or_else(|| failed()(io::Error::other("it is on no mount that is listed")))?;
                pending.extend(other_paths(&real, mount, &table)?);
                pending.extend(disk_image(mount));
                pending.extend(links_in(&real).map_err(failed())?);
                pending.extend(table.iter().map(|it| it.point.clone()).filter(|point| point.starts_with(&real)));
            }
        }
        let all = hidden.covered.clone();
        hidden.covered.retain(|path| !path.ancestors().skip(1).any(|above| all.contains(above)));
        hidden.pinned.retain(|path| !path.ancestors().any(|above| all.contains(above)));
        Ok(hidden)
    }

    /// The hidden path that `path` is, or is inside.
    pub(super) fn covering(&self, path: &Path) -> Option<&PathBuf> {
        path.ancestors().find_map(|above| self.covered.get(above))
    }

    fn pin_way_to(&mut self, path: &Path) -> io::Result<()> {
        for step in path.ancestors() {
            let (Some(parent), Some(name)) = (step.parent(), step.file_name()) else { continue };
            let parent = parent.canonicalize()?;
            let entry = parent.join(name);
            // Nothing in /proc can be renamed, and /dev/stdin leads through it.
            if !entry.starts_with("/proc") && self.pinned.insert(entry.clone()) && entry.is_symlink() {
                self.pin_way_to(&parent.join(fs::read_link(&entry)?))?;
            }
        }
        Ok(())
    }
}

/// Where other mounts of the same file system show `path`, or a part of it.
fn other_paths(path: &Path, mount: &Mount, table: &[Mount]) -> Result<Vec<PathBuf>> {
    let in_file_system: PathBuf = mount.root.iter().chain(path.iter().skip(mount.point.iter().count())).collect();
    let mut found = Vec::new();
    for other in table.iter().filter(|other| other.device == mount.device) {
        let candidate = match in_file_system.strip_prefix(&other.root) {
            Ok(below) => other.point.iter().chain(below).collect(),
            Err(_) if other.root.starts_with(&in_file_system) => other.point.clone(),
            Err(_) => continue,
        };
        if other.is_reached_by(&candidate)? {
            found.push(candidate);
        }
    }
    Ok(found)
}

/// The file that holds a file system on a loop device.
fn disk_image(mount: &Mount) -> Option<PathBuf> {
    let path = fs::read_to_string(format!("/sys/dev/block/{}/loop/backing_file", mount.device)).ok()?;
    Some(path.trim_end_matches('\n').into())
}

/// The symbolic links at the top of a folder, such as one that keeps the snapshots on another disk.
fn links_in(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(Vec::new());
    }
    let entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    Ok(entries.into_iter().filter(|entry| entry.is_symlink()).collect())
}
