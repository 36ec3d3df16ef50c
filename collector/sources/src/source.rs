//! The trait that every source implements, and what all sources share.

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tollbook_formats::{Labels, mask_text};
use tollbook_ledger::{DataDir, KeysDir};
use tollbook_secrets::Scanner;
use tollbook_text::printable;

use crate::copies::Provenance;
use crate::options::ReadOptions;
use crate::sink::{Refusal, Sink, Submission};
use crate::status::LiveStatus;

/// A source that has been bound to its files, socket, topic or sensor, and is not read yet.
pub trait Source: Send {
    /// Adds the task that reads it. The task ends only when [`Shared::stopping`] is set and all that it read is sealed.
    fn start(self: Box<Self>, tasks: &mut JoinSet<()>) -> Result<()>;
}

/// What every source of one process works with.
pub struct Shared {
    pub sink: Box<dyn Sink>,
    pub status: LiveStatus,
    /// Set to true when the process is to stop.
    pub stopping: watch::Sender<bool>,
    /// The ledger or spool behind the sink. Sources only read it.
    pub data: DataDir,
    /// Where a recording proxy keeps its authority.
    pub keys: KeysDir,
}

/// The settings that every `[[source]]` has, whatever its kind.
#[derive(Clone, Debug)]
pub(crate) struct Common {
    /// Its name in the status.
    pub name: String,
    /// Its path, address or topic, as the status shows it.
    pub place: String,
    pub options: ReadOptions,
    /// Whether it may declare runs.
    pub trusted: bool,
}

impl Shared {
    /// Whether the process has been told to stop.
    pub fn is_stopping(&self) -> bool {
        *self.stopping.borrow()
    }

    /// An error as it may be logged or sent back. It is masked, since it can quote a log's text.
    pub fn describe(&self, error: &anyhow::Error) -> String {
        let text = printable(&mask_text(&self.scanner(), &format!("{error:#}"))).into_owned();
        // What `ingest` takes as a flag is here a source's key, or a request's parameter.
        let flags = [("--input-format", "`format`"), ("--logformat", "`logformat`"), ("--timezone", "`timezone`")];
        flags.into_iter().fold(text, |text, (flag, key)| text.replace(flag, key))
    }

    /// The sink's current scanner.
    pub fn scanner(&self) -> Arc<Scanner> {
        self.sink.scanner()
    }

    pub(crate) async fn stopped(&self) {
        drop(self.stopping.subscribe().wait_for(|stopping| *stopping).await);
    }

    /// One committed cursor.
    pub fn cursor(&self, name: &str) -> Result<Option<serde_json::Value>> {
        Ok(self.sink.cursors(name)?.remove(name))
    }

    /// Submits one batch and waits for its commit.
    pub fn seal(&self, submission: Submission) -> Result<(), Refusal> {
        self.sink.submit(vec![submission]).into_iter().try_for_each(|answer| answer.map(drop))
    }
}

impl Common {
    /// `labels` are the source's own, or those of one of its files.
    pub(crate) fn provenance<'a>(&'a self, labels: &'a Labels) -> Provenance<'a> {
        Provenance { labels, logformat: self.options.format.logformat.as_deref(), is_trusted: self.trusted }
    }
}
