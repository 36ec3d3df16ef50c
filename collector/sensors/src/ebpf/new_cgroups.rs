//! Wakes the sensor when a cgroup is created. The eBPF programs give only its id, and its name is gone once it is removed.

use std::collections::HashSet;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};

pub(super) struct CgroupWatch {
    /// `None` where the user's inotify instances are used up. Regular scans then find all but the briefest sandboxes.
    inotify: Option<Inotify>,
    renewed: HashSet<WatchDescriptor>,
    older: HashSet<WatchDescriptor>,
}

impl Default for CgroupWatch {
    fn default() -> Self {
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).ok();
        Self { inotify, renewed: HashSet::new(), older: HashSet::new() }
    }
}

impl CgroupWatch {
    /// Starts or renews the watch for children of `parent`.
    pub(super) fn watch(&mut self, parent: &Path) {
        self.renewed.extend(self.inotify.as_ref().and_then(|it| it.add_watch(parent, AddWatchFlags::IN_CREATE).ok()));
    }

    /// Ends the watches that were not renewed since the last call. A cgroup's watch can outlive it.
    pub(super) fn drop_stale(&mut self) {
        if let Some(inotify) = &self.inotify {
            for stale in self.older.difference(&self.renewed) {
                // Fails only if the kernel has ended it already.
                let _ = inotify.rm_watch(*stale);
            }
        }
        self.older = std::mem::take(&mut self.renewed);
    }

    /// Readable when a watched cgroup may have a new child.
    pub(super) fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.inotify.as_ref().map(AsFd::as_fd)
    }

    /// Whether a watched cgroup may have had a new child since the last call.
    pub(super) fn has_news(&self) -> bool {
        self.inotify.as_ref().is_some_and(|inotify| inotify.read_events().is_ok())
    }
}
