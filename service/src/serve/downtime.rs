//! Sources whose senders get no acknowledgement can lose events when `serve` ends. The next `serve` seals that as a gap.

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tollbook_ledger::Writer;
use tollbook_secrets::Scanner;

use super::Shared;
use super::submission::Gap;
use crate::ingest::Sealing;

const PREFIX: &str = "volatile/";
const ALIVE: &str = "alive";

/// It is a mark for as long as the source could lose something.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Volatile {
    pub source: String,
    pub node: Option<String>,
    /// Why even a clean stop can lose something, if it can.
    pub certain_loss: Option<String>,
}

impl Volatile {
    /// To be done before the source takes anything.
    pub(super) fn announce(self, shared: &Shared) -> Result<()> {
        shared.queue.run(move |ledger| {
            ledger.writer.set_cursor(format!("{PREFIX}{}", self.source), json!(self));
            Ok(ledger.writer.commit().map(drop)?)
        })
    }
}

/// At a clean stop, most sources have been drained and have lost nothing.
pub(super) fn begin(writer: &mut Writer, is_drained: bool) -> Result<()> {
    for (name, value) in writer.cursors_with_prefix(PREFIX) {
        if is_drained && Volatile::deserialize(value)?.certain_loss.is_none() {
            writer.set_cursor(name, Value::Null);
        }
    }
    Ok(())
}

pub(super) fn end(writer: &mut Writer, scanner: &Scanner) -> Result<()> {
    let (marks, mut sealing) = (writer.cursors_with_prefix(PREFIX), Sealing::new());
    let since =
        writer.cursor(ALIVE).0.and_then(|time| Timestamp::deserialize(time).ok()).unwrap_or_else(Timestamp::now);
    for (name, value) in marks {
        let Volatile { source, node, certain_loss } = serde_json::from_value(value)?;
        let detail =
            certain_loss.unwrap_or("tollbook did not stop cleanly, and may have lost what it had received".into());
        Gap { source, node, since, detail, ..Gap::default() }.add_to(&mut sealing, scanner)?;
        writer.set_cursor(name, Value::Null);
    }
    Ok(writer.append(sealing.finish()?.blocks).map(drop)?)
}

/// With each heartbeat. The newest block could be another command's.
pub(super) fn note_alive(writer: &mut Writer) {
    writer.set_cursor(ALIVE.into(), json!(Timestamp::now()));
}
