//! Sources whose senders get no acknowledgement can lose events when `serve` ends. The next `serve` seals that as a gap.

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tollbook_ledger::Writer;
use tollbook_secrets::Scanner;

use crate::encode::{Encoder, Gap};
use crate::source::Shared;

const PREFIX: &str = "volatile/";
const ALIVE: &str = "alive";

/// A source that can lose events. It is stored as a cursor for as long as that risk lasts.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct LossySource {
    pub source: String,
    pub node: Option<String>,
    /// Why even a clean stop can lose something, if it can.
    pub certain_loss: Option<String>,
}

impl LossySource {
    /// Call this before the source receives anything.
    pub(super) fn announce(self, shared: &Shared) -> Result<()> {
        shared.sink.set_cursor(format!("{PREFIX}{}", self.source), json!(self))
    }
}

/// At a clean stop, most sources have been drained and have lost nothing.
pub fn note_stop(writer: &mut Writer, is_drained: bool) -> Result<()> {
    for (name, value) in writer.cursors_with_prefix(PREFIX) {
        if is_drained && LossySource::deserialize(value)?.certain_loss.is_none() {
            writer.set_cursor(name, Value::Null);
        }
    }
    Ok(())
}

/// At a start, appends a gap for each source that may have lost events since the last process ended.
pub fn seal_downtime(writer: &mut Writer, scanner: &Scanner) -> Result<()> {
    let (cursors, mut encoder) = (writer.cursors_with_prefix(PREFIX), Encoder::new());
    let since =
        writer.cursor(ALIVE).0.and_then(|time| Timestamp::deserialize(time).ok()).unwrap_or_else(Timestamp::now);
    for (name, value) in cursors {
        let LossySource { source, node, certain_loss } = serde_json::from_value(value)?;
        let detail =
            certain_loss.unwrap_or("tollbook did not stop cleanly, and may have lost what it had received".into());
        Gap { source, node, since, detail, ..Gap::default() }.add_to(&mut encoder, scanner)?;
        writer.set_cursor(name, Value::Null);
    }
    Ok(writer.append(encoder.finish()?.blocks).map(drop)?)
}

/// Records that `serve` is alive, at each heartbeat. The newest block cannot show that: another command may have written it.
pub fn note_alive(writer: &mut Writer) {
    writer.set_cursor(ALIVE.into(), json!(Timestamp::now()));
}
