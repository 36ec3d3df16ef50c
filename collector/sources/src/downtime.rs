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

/// It is a mark for as long as the source could lose something.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct LossySource {
    pub source: String,
    pub node: Option<String>,
    /// Why even a clean stop can lose something, if it can.
    pub certain_loss: Option<String>,
}

impl LossySource {
    /// To be done before the source takes anything.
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
    let (marks, mut encoder) = (writer.cursors_with_prefix(PREFIX), Encoder::new());
    let since =
        writer.cursor(ALIVE).0.and_then(|time| Timestamp::deserialize(time).ok()).unwrap_or_else(Timestamp::now);
    for (name, value) in marks {
        let LossySource { source, node, certain_loss } = serde_json::from_value(value)?;
        let detail =
            certain_loss.unwrap_or("tollbook did not stop cleanly, and may have lost what it had received".into());
        Gap { source, node, since, detail, ..Gap::default() }.add_to(&mut encoder, scanner)?;
        writer.set_cursor(name, Value::Null);
    }
    Ok(writer.append(encoder.finish()?.blocks).map(drop)?)
}

/// With each heartbeat. The newest block could be another command's.
pub fn note_alive(writer: &mut Writer) {
    writer.set_cursor(ALIVE.into(), json!(Timestamp::now()));
}
