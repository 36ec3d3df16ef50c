//! The cursors of a Kafka source: a ledger's offset in each partition, and each collector's record numbers there.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tollbook_ledger::{Hash, Ranges};

/// The prefix of every Kafka cursor's name.
pub const PREFIX: &str = "kafka/";
/// Follows a partition's prefix in the name of its [`Position`].
pub const POSITION: &str = "position";
/// Followed by a collector's name.
pub const FROM: &str = "from/";

/// How far a ledger has read a partition.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Position {
    /// The next offset to read.
    pub offset: i64,
    /// The highest that `offset` has been. Refusals before it are already recorded.
    pub reached: i64,
    /// The hash of the message before `offset`. With the partition's last known end, it detects a topic that was recreated.
    pub last_hash: Option<Hash>,
    pub end: i64,
    /// When a message was last read.
    pub time: Option<Timestamp>,
    /// The offset of the first batch from each key that was not enrolled. Enrolling the key rewinds to it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub unenrolled: BTreeMap<String, i64>,
    /// Whether it was handed to another ledger.
    pub is_released: bool,
}

/// What has come from one collector.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Received {
    pub streams: BTreeMap<String, Stream>,
    /// When its newest batch was sent, by its own clock.
    pub last_sent: Option<Timestamp>,
    pub fingerprints: String,
}

/// The record numbers received from one spool of a collector.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stream {
    pub sealed: Ranges,
    /// Every number before it is sealed, or is in a gap.
    pub next: u64,
    /// The highest `acknowledged` in any header.
    pub acknowledged: u64,
    /// When the collector's numbers last restarted. Older batches are replays.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
}

/// The prefix of a partition's cursor names.
pub fn prefix(topic: &str, partition: i32) -> String {
    format!("{PREFIX}{topic}/{partition}/")
}

impl Position {
    /// Sets the next offset to read.
    pub fn move_to(&mut self, offset: i64) {
        (self.offset, self.reached, self.last_hash) = (offset, self.reached.max(offset), None);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn the_marks_that_format_1_stored_still_read_whole() {
        let (time, hash) = ("2026-03-02T10:00:00Z", Hash::of(b"a message"));
        let position = json!({
            "offset": 7, "reached": 9, "last_hash": hash, "end": 12, "time": time, "unenrolled": {"a key": 3}, "is_released": true,
        });
        let stream = json!({"sealed": [[0, 4], [8, 9]], "next": 10, "acknowledged": 8, "since": time});
        let received = json!({"streams": {"s": stream}, "last_sent": time, "fingerprints": "0a1b2c3d"});
        assert_eq!(json!(from_value::<Position>(position.clone()).unwrap()), position);
        assert_eq!(json!(from_value::<Received>(received.clone()).unwrap()), received);
        assert_eq!([prefix("t", 2) + POSITION, prefix("t", 2) + FROM], ["kafka/t/2/position", "kafka/t/2/from/"]);
    }
}
