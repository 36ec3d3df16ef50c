//! Mapping the cgroups below the watched one to sandboxes, by their names.

use std::collections::HashMap;
use std::os::unix::fs::DirEntryExt;
use std::path::Path;
use std::time::{Duration, Instant};

use super::new_cgroups::CgroupWatch;
use super::records::DEPTH;
use crate::cgroup;

/// A socket can outlive its cgroup, while TCP tries to deliver what is left.
const REMEMBERED_FOR: Duration = Duration::from_mins(5);
/// How far below the watched cgroup a process's own is looked for.
const MAX_LEVEL: usize = 32;
const CONTAINER_ID_DIGITS: usize = 64;

#[derive(Default)]
pub(super) struct Sandboxes {
    /// By cgroup id: its name, and when it was last seen. A cgroup that only groups sandboxes has no name.
    known: HashMap<u64, (Option<String>, Instant)>,
    /// For each cgroup inside a sandbox, the ids from the watched cgroup's child downwards.
    paths: HashMap<u64, [u64; DEPTH]>,
    pub cgroup_watch: CgroupWatch,
}

impl Sandboxes {
    pub(super) fn scan(&mut self, parent: &Path) {
        let now = Instant::now();
        self.add_below(parent, DEPTH, now);
        self.cgroup_watch.drop_stale();
        self.known.retain(|_, (_, seen)| now.duration_since(*seen) < REMEMBERED_FOR);
    }

    /// Scans as soon as a cgroup is made: a brief sandbox is gone before its only flow is read.
    pub(super) fn scan_if_new(&mut self, parent: &Path) {
        if self.cgroup_watch.has_news() {
            self.scan(parent);
        }
    }

    /// Ids that lead to a cgroup's sandbox, as [`Self::find`] takes them.
    pub(super) fn path_of(&mut self, cgroup: u64, parent: &Path) -> [u64; DEPTH] {
        let is_new = |it: &Self| !it.known.contains_key(&cgroup) && !it.paths.contains_key(&cgroup);
        if is_new(self) {
            self.scan(parent);
        }
        if is_new(self) {
            self.paths.clear();
            self.add_paths(parent, [0; DEPTH], 0);
        }
        self.paths.get(&cgroup).copied().unwrap_or(std::array::from_fn(|level| if level == 0 { cgroup } else { 0 }))
    }

    pub(super) fn knows(&self, cgroup: u64) -> bool {
        self.known.contains_key(&cgroup)
    }

    /// Scans at once if any of `cgroups` is new, since a sandbox may be gone by the next scan.
    pub(super) fn learn(&mut self, cgroups: &[u64], parent: &Path) {
        let unnamed = |id: &&u64| **id != 0 && self.known.get(id).is_none_or(|(name, _)| name.is_none());
        let new: Vec<u64> =
            cgroups.iter().take_while(unnamed).filter(|id| !self.known.contains_key(id)).copied().collect();
        if !new.is_empty() {
            self.scan(parent);
            // One that is gone already must not cost a scan for each of its flows.
            for id in new {
                self.known.entry(id).or_insert((None, Instant::now()));
            }
        }
    }

    /// The topmost sandbox in a path of cgroups. Names below it cannot be trusted, since the sandbox may have chosen them.
    pub(super) fn find(&self, cgroups: &[u64]) -> Option<(u64, &str)> {
        cgroups.iter().find_map(|id| Some((*id, self.known.get(id)?.0.as_deref()?)))
    }

    fn add_paths(&mut self, parent: &Path, mut path: [u64; DEPTH], level: usize) {
        for child in cgroup::children(parent).take_while(|_| level < MAX_LEVEL) {
            if let Some(id) = path.get_mut(level) {
                *id = child.ino();
            }
            self.paths.insert(child.ino(), path);
            self.add_paths(&child.path(), path, level + 1);
        }
    }

    fn add_below(&mut self, parent: &Path, depth: usize, now: Instant) {
        self.cgroup_watch.watch(parent);
        for child in cgroup::children(parent) {
            let known = self.known.entry(child.ino());
            let (name, seen) = known.or_insert_with(|| (sandbox_name(&child.file_name().to_string_lossy()), now));
            *seen = now;
            if name.is_none() && depth > 1 {
                self.add_below(&child.path(), depth - 1, now);
            }
        }
    }
}

/// The container id in a cgroup's name, or else the name. `None` for the groupings of systemd and Kubernetes.
pub(super) fn sandbox_name(cgroup: &str) -> Option<String> {
    let is_id = |text: &str, digits| text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_pod = cgroup.strip_prefix("pod").is_some_and(|uid| is_id(&uid.replace('-', ""), 32));
    if is_pod || cgroup.ends_with(".slice") || ["burstable", "besteffort"].contains(&cgroup) {
        return None;
    }
    Some(cgroup.split(['-', '.', ':']).find(|part| is_id(part, CONTAINER_ID_DIGITS)).unwrap_or(cgroup).to_owned())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn a_sandbox_is_named_by_its_topmost_cgroup_and_is_remembered_once_gone() {
        let (root, id, other) = (tempfile::tempdir().unwrap(), "ab".repeat(32), "cd".repeat(32));
        let cases = [
            (format!("docker-{id}.scope"), id.as_str()),
            (format!("kubepods-burstable.slice/kubepods-burstable-pod1.slice/cri-containerd-{id}.scope"), &id),
            (format!("burstable/pod3f2a9c10-0000-4000-8000-1234567890ab/{id}"), &id),
            (format!("run-7/docker-{other}.scope"), "run-7"),
        ];
        let mut sandboxes = Sandboxes::default();
        for (path, name) in cases {
            let path = root.path().join(path);
            std::fs::create_dir_all(&path).unwrap();
            let below_root = path.ancestors().take_while(|it| *it != root.path());
            let mut ids: Vec<u64> = below_root.map(|it| it.metadata().unwrap().ino()).collect();
            ids.reverse();
            sandboxes.learn(&ids, root.path());
            sandboxes.scan(&root.path().join("nothing"));
            assert_eq!(sandboxes.find(&ids).unwrap().1, name);
        }
    }

    #[test]
    fn a_sandbox_that_is_gone_before_its_first_flow_is_read_has_its_name() {
        let root = tempfile::tempdir().unwrap();
        let mut sandboxes = Sandboxes::default();
        sandboxes.scan(root.path());
        let mut path = root.path().to_owned();
        let ids = ["pods.slice", "brief"].map(|name| {
            path.push(name);
            std::fs::create_dir(&path).unwrap();
            sandboxes.scan_if_new(root.path());
            path.metadata().unwrap().ino()
        });
        std::fs::remove_dir(path).unwrap();
        sandboxes.learn(&ids, root.path());
        assert_eq!(sandboxes.find(&ids), Some((ids[1], "brief")));
    }
}
