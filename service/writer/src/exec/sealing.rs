//! Sealing a run's records while its command runs, as the ledger's owner.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use crossbeam_channel::Receiver;
use nix::sys::prctl::set_dumpable;
use nix::unistd::{Gid, Uid, geteuid, setfsgid, setfsuid, setgid, setuid};
use tollbook_formats::Conversation;
use tollbook_schemas::{Bind, Event, Kind, RunAttributes, RunKind, RunRecord};
use tollbook_text::counted;

use crate::home::Home;
use crate::progress::{Progress, Silent};

/// Without `serve`, each commit opens the ledger.
pub(super) const BATCH_TIME: Duration = Duration::from_secs(2);
/// How many of a run's conversations are bound to it.
pub(super) const MAX_CONVERSATIONS: usize = 256;
/// Well within what `serve` takes in one request.
const MAX_BATCH_BYTES: usize = 8 << 20;
/// How often a batch is tried once the command has ended. While it runs there is no limit.
const LAST_ATTEMPTS: usize = 3;

/// How much of a run was sealed.
#[derive(Default)]
pub struct Sealed {
    pub events: u64,
    /// How many of the events are tool calls.
    pub calls: u64,
    /// Records that were seen and could not be sealed.
    pub lost: u64,
}

pub(super) struct Sealing<'a> {
    pub home: &'a Home,
    pub start: &'a RunRecord,
    pub progress: &'a dyn Progress,
    pub is_over: &'a AtomicBool,
    /// The conversations that hooks have described.
    pub described: Receiver<Conversation>,
    pub bound: BTreeSet<String>,
    pub sealed: Sealed,
}

impl Sealing<'_> {
    pub(super) fn seal(&mut self, events: &[Event]) {
        for conversation in Vec::from_iter(self.described.try_iter()) {
            let RunRecord { run_id, attributes, .. } = conversation.into_run_record(RunKind::Start, self.start.time);
            self.bind(&run_id, attributes);
        }
        for id in events.iter().filter_map(|event| event.conversation_id.as_deref()) {
            self.bind(id, RunAttributes::default());
        }
        let (mut bytes, size) = (0, |event: &Event| serde_json::to_vec(event).map_or(0, |json| json.len()));
        let fits = |_: &Event, next: &Event| {
            bytes = Some(bytes + size(next)).filter(|sum| *sum <= MAX_BATCH_BYTES).unwrap_or(0);
            bytes > 0
        };
        for batch in events.chunk_by(fits) {
            if self.retry(batch.len(), |home| home.observe(batch, &Silent)) {
                self.sealed.events += batch.len() as u64;
                self.sealed.calls += batch.iter().filter(|event| event.kind == Kind::ToolCall).count() as u64;
            }
        }
    }

    /// Makes the conversation's own records part of this run. What the agent says of itself fills only what the caller left out.
    fn bind(&mut self, conversation: &str, claimed: RunAttributes) {
        if self.bound.len() == MAX_CONVERSATIONS || !self.bound.insert(conversation.into()) {
            return;
        }
        let own = self.start.attributes.clone();
        let attributes = RunAttributes {
            harness: own.harness.or(claimed.harness),
            model: own.model.or(claimed.model),
            bind: Some(Bind { conversation: Some(conversation.into()), ..Bind::default() }),
            ..own
        };
        let record = RunRecord { attributes, ..self.start.clone() };
        self.retry(1, |home| home.declare_run(&record, &Silent).map(drop));
    }

    /// Returns whether the records were sealed. `write` should be silent, since the command owns the terminal.
    fn retry(&mut self, records: usize, write: impl Fn(&Home) -> Result<()>) -> bool {
        let (mut last_attempts, mut is_told) = (0, false);
        loop {
            let Err(cause) = as_owner(self.home, || write(self.home)) else { return true };
            if !std::mem::replace(&mut is_told, true) {
                self.progress.warn(&format!("cannot seal {} yet: {cause:#}", counted(records as u64, "record")));
            }
            last_attempts += usize::from(self.is_over.load(Ordering::Relaxed));
            if last_attempts == LAST_ATTEMPTS {
                self.sealed.lost += records as u64;
                return false;
            }
            std::thread::sleep(BATCH_TIME);
        }
    }
}

/// Under `sudo`, files are made as the ledger's owner, who could not otherwise write to it again.
pub(super) fn as_owner<T>(home: &Home, write: impl FnOnce() -> T) -> T {
    let Some((user, group)) = owner_under_root(home) else { return write() };
    // These ids apply to this thread only.
    let (group, user) = (setfsgid(group), setfsuid(user));
    let written = write();
    let _the_owner = (setfsuid(user), setfsgid(group));
    forbid_inspection();
    written
}

/// Gives up root for good, for work that needs many threads.
pub fn become_owner(home: &Home) -> Result<()> {
    if let Some((user, group)) = owner_under_root(home) {
        setgid(group).and_then(|()| setuid(user))?;
        forbid_inspection();
    }
    Ok(())
}

/// Keeps the keys in this process's memory from core dumps, and from other processes of its user. A change of ids undoes it.
pub(super) fn forbid_inspection() {
    let _it_fails_only_for_a_wrong_argument = set_dumpable(false);
}

fn owner_under_root(home: &Home) -> Option<(Uid, Gid)> {
    let ledger = home.data.ledger().metadata().ok().filter(|_| geteuid().is_root())?;
    Some((Uid::from_raw(ledger.uid()), Gid::from_raw(ledger.gid())))
}
