//! How far a ledger has come in a partition, and in each collector's numbers there.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tollbook_ledger::{Hash, Ranges};

pub const PREFIX: &str = "kafka/";
pub const POSITION: &str = "position";
/// A collector's name follows.
pub const FROM: &str = "from/";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Position {
    /// The next to read.
    pub offset: i64,
    /// The furthest that `offset` has been. What is refused before it has been recorded already.
    pub reached: i64,
    /// Of the message before `offset`, and the partition's end as the broker last gave it. By these a topic that was
    /// made anew is told from the one that was read.
    pub last_hash: Option<Hash>,
    pub end: i64,
    /// When a message was last read.
    pub time: Option<Timestamp>,
    /// For keys that were not enrolled, their first batch's offset. Enrolling one goes back to it.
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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stream {
    pub sealed: Ranges,
    /// Every number before it is sealed, or is in a gap.
    pub next: u64,
    /// The highest that a header has given.
    pub acknowledged: u64,
    /// When its numbers last started over. Batches from before then count differently, and are replays.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
}

/// What the names of a partition's marks start with.
pub fn prefix(topic: &str, partition: i32) -> String {
    format!("{PREFIX}{topic}/{partition}/")
}

impl Position {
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
