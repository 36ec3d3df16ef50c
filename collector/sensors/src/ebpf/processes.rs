//! Which program each process is running, and which execution it descends from.

use std::collections::HashMap;
use std::sync::Arc;

use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::Pid;

/// How many of a process id's past programs are remembered, for flows that are reported late.
const HISTORY: usize = 4;

#[derive(Default)]
pub(super) struct Processes {
    /// By the id in this process's namespace.
    known: HashMap<u32, Process>,
    /// That id by the host's, where they differ. The eBPF programs give the host's.
    local_ids: HashMap<u32, u32>,
}

#[derive(Default)]
struct Process {
    /// Each with the time that it began, oldest first.
    history: Vec<(u64, Option<Identity>)>,
    was_gone: bool,
}

#[derive(Clone)]
pub(super) struct Identity {
    pub name: Arc<str>,
    /// The nearest ancestor whose execution was recorded.
    pub parent: Option<Ids>,
    /// This process, or if it has only forked, `parent`.
    executed: Ids,
}

#[derive(Clone, Copy)]
pub(super) struct Ids {
    pub local: u32,
    pub host: u32,
}

impl Processes {
    pub(super) fn fork(&mut self, time: u64, parent: u32, child: u32) {
        let inherited = self.at(parent, time).map(|it| Identity { parent: Some(it.executed), ..it.clone() });
        self.begin(child, time, inherited);
    }

    /// Returns its parent.
    pub(super) fn execute(&mut self, time: u64, ids: Ids, name: &str) -> Option<Ids> {
        let parent = self.at(ids.local, time).and_then(|it| it.parent);
        self.begin(ids.local, time, Some(Identity { name: name.into(), parent, executed: ids }));
        if ids.host != ids.local {
            self.local_ids.insert(ids.host, ids.local);
        }
        parent
    }

    pub(super) fn identify(&self, host_pid: u32, time: u64) -> Option<&Identity> {
        let local = if self.local_ids.is_empty() { host_pid } else { *self.local_ids.get(&host_pid)? };
        self.at(local, time)
    }

    /// Forgets the processes that were gone at the last call too.
    pub(super) fn prune(&mut self) {
        self.known.retain(|pid, process| {
            let is_gone = kill(Pid::from_raw(*pid as i32), None) == Err(Errno::ESRCH);
            !(std::mem::replace(&mut process.was_gone, is_gone) && is_gone)
        });
        self.local_ids.retain(|_, local| self.known.contains_key(local));
    }

    fn at(&self, pid: u32, time: u64) -> Option<&Identity> {
        self.known.get(&pid)?.history.iter().rfind(|(since, _)| *since <= time)?.1.as_ref()
    }

    fn begin(&mut self, pid: u32, time: u64, identity: Option<Identity>) {
        let process = self.known.entry(pid).or_default();
        if process.history.len() == HISTORY {
            process.history.remove(0);
        }
        process.history.push((time, identity));
        process.was_gone = false;
    }
}
