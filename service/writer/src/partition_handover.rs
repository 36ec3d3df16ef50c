//! Moving a partition from one ledger to another, so that the second resumes exactly where the first stopped.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tollbook_sources::Refusal;
use tollbook_sources::kafka::offsets::{self, FROM, POSITION, Position, Received};
use tollbook_sources::kafka::{ENROLLED, Topic};

use crate::transaction::Transaction;

/// A partition's cursors, as `partition release` prints them.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Handover {
    pub topic: String,
    pub partition: i32,
    /// The origin of the ledger that released the partition.
    pub from: String,
    position: Position,
    collectors: std::collections::BTreeMap<String, Received>,
}

impl Handover {
    /// The next offset to read.
    pub fn offset(&self) -> i64 {
        self.position.offset
    }
}

impl Transaction<'_> {
    /// Stops this ledger from reading the partition, whatever its configuration says. Repeating it returns the same handover.
    pub fn release_partition(&mut self, topic: &str, partition: i32) -> Result<Handover> {
        let prefix = offsets::prefix(topic, partition);
        let (position, from) = loop {
            let position: Position = self
                .cursor(&format!("{prefix}{POSITION}"))?
                .with_context(|| format!("this ledger has not read partition {partition} of {topic}"))?;
            self.set_cursor(format!("{prefix}{POSITION}"), &Position { is_released: true, ..position.clone() });
            match self.commit() {
                // The partition's reader moved on meanwhile.
                Err(cause) if matches!(cause.downcast_ref(), Some(Refusal::Outdated)) => {}
                committed => break (position, committed?.checkpoint.origin.clone()),
            }
        };
        let names = format!("{prefix}{FROM}");
        let cursors = self.cursors(&names)?;
        let collectors = cursors
            .into_iter()
            .map(|(cursor, value)| Ok((cursor[names.len()..].to_owned(), serde_json::from_value(value)?)));
        let position = Position { is_released: false, ..position };
        Ok(Handover { topic: topic.into(), partition, from, position, collectors: collectors.collect::<Result<_>>()? })
    }

    /// Takes over a partition. Returns the collectors in it that this ledger has not enrolled.
    pub fn adopt_partition(&mut self, handover: &Handover) -> Result<Vec<String>> {
        let Handover { topic, partition, position, collectors, .. } = handover;
        let prefix = offsets::prefix(&Topic::try_from(topic.clone()).map_err(anyhow::Error::msg)?.0, *partition);
        if let Some(own) = self.cursor::<Position>(&format!("{prefix}{POSITION}"))?.filter(|own| own.reached > 0) {
            ensure!(own.is_released, "this ledger already reads partition {partition} of {topic}");
            ensure!(
                own.reached <= position.reached,
                "this ledger has read that partition further than this file; use the newest"
            );
        }
        self.set_cursor(format!("{prefix}{POSITION}"), position);
        collectors.iter().for_each(|(name, received)| self.set_cursor(format!("{prefix}{FROM}{name}"), received));
        match self.commit() {
            Err(cause) if matches!(cause.downcast_ref(), Some(Refusal::Outdated)) => {
                return self.adopt_partition(handover);
            }
            committed => committed?,
        };
        let enrolled = self.cursors(ENROLLED)?;
        Ok(collectors.keys().filter(|name| !enrolled.contains_key(&format!("{ENROLLED}{name}"))).cloned().collect())
    }
}
