//! Finding the gaps in an agent's numbered telemetry. The last number of each conversation is kept in a `digests` record.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use jiff::Timestamp;
use serde::Deserialize;
use tollbook_harness::LONGEST_CALL;
use tollbook_ledger::{Batch, Class, Writer};
use tollbook_schemas::{Event, Record};
use tollbook_secrets::Scanner;

use super::digests_record::{Content, Heading, Tag, tag};
use super::index::DigestIndex;
use super::spans::Spans;
use crate::encode::Numbered;

/// Appends a `gap` wherever the numbers jump, and returns how many. They start again when a conversation is resumed.
pub(super) fn append_gaps(
    records: Vec<Numbered>,
    writer: &mut Writer,
    index: &mut DigestIndex,
    scanner: &Scanner,
) -> Result<u64> {
    let key = scanner.key().derive("tollbook 2026 numbers of telemetry");
    let times = Spans::around(records.iter().map(|record| [record.time; 2]), LONGEST_CALL);
    let mut grouped = BTreeMap::<Tag, Vec<Numbered>>::new();
    records.into_iter().for_each(|record| grouped.entry(tag(&key, record.sender.as_bytes())).or_default().push(record));
    let mut latest = HashMap::<Tag, Option<(Timestamp, u64)>>::new();
    for record in index.find(writer, scanner, &times, |heading| grouped.contains_key(&heading.log))? {
        if let Content::LastNumber { time, number } = record.heading.content {
            let known = latest.entry(record.heading.log).or_default();
            *known = Some((time, number)).max(*known);
        }
    }

    let (mut gaps, mut count) = (Batch::new(Class::Events), 0);
    for (log, mut records) in grouped {
        let known = latest.remove(&log).flatten();
        records.retain(|record| Some((record.time, record.number)) > known);
        records.sort_by_key(|record| (record.time, record.number));
        let mut last = known;
        for Numbered { time, number, gap, .. } in records {
            if let Some((since, before)) = last.replace((time, number)).filter(|(_, before)| number > before + 1) {
                let mut gap = Event::deserialize(&gap)?;
                (gap.time, gap.end_time, gap.dropped) = (since, Some(time), (number - before - 1).try_into().ok());
                gap.detail = Some(format!("the agent's telemetry jumps from number {before} to {number}").into());
                gaps.push(Event::TYPE, &gap)?;
                count += 1;
            }
        }
        if let Some((time, number)) = last.filter(|_| last != known) {
            let times = Spans::around([[time; 2]].into_iter(), Default::default());
            index.add(writer, Heading::new(log, times, Content::LastNumber { time, number }), [].into())?;
        }
    }
    writer.append(gaps.finish()?)?;
    Ok(count)
}
