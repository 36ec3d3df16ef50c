//! What has changed since the checkpoints that the console was given, for the pages of the runs that it touches.

use std::sync::Arc;

use serde::Serialize;
use tollbook_changes::LaterChanges;
use tollbook_engine::Engine;
use tollbook_report::later_changes;

use crate::app::{App, PageContext};
use crate::cache::{Cached, Shown, Version};

const SHOWN: usize = 20;

/// What the templates' `later_changes` macro takes.
#[derive(Serialize)]
pub(crate) struct ShownChanges<'a> {
    checkpoints: Vec<SinceCheckpoint<'a>>,
}

#[derive(Serialize)]
struct SinceCheckpoint<'a> {
    name: &'a str,
    summaries: Vec<&'a str>,
    count: usize,
}

impl App {
    /// `None` if the console has no checkpoint.
    pub(crate) async fn later_changes(&self, context: &PageContext) -> Option<Cached<Vec<LaterChanges>>> {
        let (queries, checkpoints) = (self.queries.clone(), self.options.anchors.checkpoints.clone());
        if checkpoints.is_empty() {
            return None;
        }
        let compare = move |engine: Arc<Engine>| async move {
            Ok(later_changes(engine.store().ledger().dir(), &checkpoints, engine.options()).await?)
        };
        // The context's version stands still in a console that is as of a checkpoint.
        let version = self.home().data.read_checkpoint().map_or(0, |newest| newest.size);
        let work = async move { queries.run_long(compare).await };
        Some(self.caches.later_changes.get((), Version { version, ..context.version }, work).await)
    }
}

impl Cached<Vec<LaterChanges>> {
    /// The changes that concern `run`, or all of them.
    pub(crate) fn shown_for<'a>(&'a self, run: Option<&str>) -> Shown<'a, ShownChanges<'a>> {
        let of_checkpoint = |since: &'a LaterChanges| {
            let changes = || since.changes.iter().filter(|change| run.is_none_or(|run| change.concerns(run)));
            let summaries = changes().take(SHOWN).map(|change| change.summary.as_str()).collect();
            SinceCheckpoint { name: &since.checkpoint, summaries, count: changes().count() }
        };
        self.shown(|all| ShownChanges {
            checkpoints: all.iter().map(of_checkpoint).filter(|it| it.count > 0).collect(),
        })
    }

    /// Whether a change names this run, or they are not known yet. A run that lost all its events then still has a page.
    pub(crate) fn may_name(&self, run: &str) -> bool {
        self.value().is_none_or(|all| all.iter().flat_map(|since| &since.changes).any(|change| change.names(run)))
    }
}
