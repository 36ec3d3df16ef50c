//! The `digests` record, by which sealed lines are recognised. It is a state record, so no erasure touches it.

use anyhow::Result;
use data_encoding::BASE64;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tollbook_files::copies::Digest;
use tollbook_ledger::control::RemovalTarget;
use tollbook_ledger::{Body, Class, Ledger, Ranges, Writer};

use super::spans::Spans;

const TYPE: &str = "digests";
/// Bounds the memory used to copy digests to a new ledger.
const INHERITED_BYTES_A_COMMIT: usize = 16 << 20;

/// 48 bits of a keyed hash.
pub(super) type Tag = u64;

#[derive(Serialize, Deserialize)]
pub(super) struct DigestsRecord<'a> {
    pub of: Heading,
    /// Each line's digest, end to end, in base64.
    pub lines: &'a str,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Heading {
    /// The file, stream or sender. Its records, in ledger order, list its lines in log order.
    pub log: Tag,
    #[serde(flatten)]
    pub origin: Origin,
    pub times: Spans,
    /// The records that the batch became.
    pub first_seq: u64,
    pub count: u64,
    /// The HTTP request that brought the batch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<Tag>,
    /// Whether the log's previous last line was unfinished, and is repeated as this batch's first.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub replaces_last: bool,
    #[serde(default, skip_serializing_if = "Content::is_lines")]
    pub content: Content,
}

/// What a record lists. For anything but lines, `log` stands for a conversation.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Content {
    #[default]
    Lines,
    /// Tool calls, with where their blocks were written and the records that they replace.
    Calls { segment: u64, offset: u64, replaces: Vec<u64> },
    /// The latest record of an agent's numbered telemetry.
    LastNumber { time: Timestamp, number: u64 },
}

/// The labels and settings with which lines were read.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Origin {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<Tag>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<Tag>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Tag>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub logformat: Option<Tag>,
    /// Whether run ids in the lines were trusted. `None` if no line names a run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runs_believed: Option<bool>,
}

impl Heading {
    pub(super) fn new(log: Tag, times: Spans, content: Content) -> Self {
        Self {
            log,
            times,
            content,
            origin: Origin::default(),
            first_seq: 0,
            count: 0,
            request: None,
            replaces_last: false,
        }
    }
}

impl Content {
    pub(super) fn is_lines(&self) -> bool {
        matches!(self, Self::Lines)
    }
}

impl Origin {
    /// Whether lines of this origin can replace equal lines of `new` without losing anything. Without this check a sandbox could
    /// send a line before its proxy does, to have it sealed without its node or run, or in a layout that hides its host.
    pub(super) fn stands_for(&self, new: &Self) -> bool {
        let says_as_much = |own: Option<Tag>, new: Option<Tag>| new.is_none() || own == new;
        says_as_much(self.node, new.node)
            && says_as_much(self.run, new.run)
            && self.source.zip(new.source).is_none_or(|(own, new)| own == new)
            && self.logformat == new.logformat
            && (self.runs_believed, new.runs_believed) != (Some(false), Some(true))
    }
}

impl<'a> DigestsRecord<'a> {
    pub(super) fn add(writer: &mut Writer, heading: &Heading, digests: &[Digest]) -> Result<()> {
        let lines = BASE64.encode(digests.as_flattened());
        Ok(writer.add_state(TYPE, &DigestsRecord { of: heading.clone(), lines: &lines })?)
    }

    /// The block's `digests` records, each with its `seq`.
    pub(super) fn all_in(body: &'a Body) -> impl Iterator<Item = (u64, Self)> {
        body.records().filter_map(|record| Some((record.seq, record.parse(TYPE).ok()??)))
    }

    pub(super) fn line_count(&self) -> usize {
        self.lines.len() * 3 / 4 / size_of::<Digest>()
    }

    pub(super) fn digests(&self) -> Vec<Digest> {
        BASE64.decode(self.lines.as_bytes()).unwrap_or_default().as_chunks().0.to_vec()
    }
}

/// Lets a new ledger recognise what `old` sealed. Damaged blocks are skipped, since damage is one reason for a new ledger.
pub fn inherit_digests(writer: &mut Writer, old: &Ledger) -> Result<()> {
    let mut bytes = 0;
    for body in old.blocks_of(Class::State).filter_map(|block| old.read(&block.ok()?).ok()) {
        for (_, mut record) in DigestsRecord::all_in(&body).filter(|(_, record)| record.of.content.is_lines()) {
            (record.of.first_seq, record.of.count) = (0, 0);
            writer.add_state(TYPE, &record)?;
            bytes += record.lines.len() + size_of::<Heading>();
        }
        if bytes >= INHERITED_BYTES_A_COMMIT {
            writer.commit()?;
            bytes = 0;
        }
    }
    Ok(())
}

/// The digest blocks committed with records that are now erased. Pruning them would let the erased text be ingested again.
pub fn digests_of_erased(ledger: &Ledger) -> Result<Ranges> {
    let (mut erased, mut commits, mut found) = (Ranges::default(), Ranges::default(), Ranges::default());
    for order in ledger.orders() {
        if let RemovalTarget::ErasedSeqs(seqs) = &order.removes {
            erased.add_all(seqs);
        }
    }
    for mut seqs in erased.runs() {
        while let Some(block) = ledger.block_with(seqs.start)?.filter(|_| !seqs.is_empty()) {
            seqs.start = block.header().seqs().end;
            if !matches!(block.header().class(), Some(Class::Events | Class::Runs)) {
                continue;
            }
            // State blocks come last in a commit.
            let mut next_number = None;
            for state in ledger.blocks_in(block.header().number()..u64::MAX, Some(Class::State)) {
                let state = state?;
                let number = state.header().number();
                if commits.contains(number) || next_number.replace(number + 1).is_some_and(|next| next != number) {
                    break;
                }
                commits.insert(number..number + 1);
                if DigestsRecord::all_in(&ledger.read(&state)?).next().is_some() {
                    found.insert(number..number + 1);
                }
            }
        }
    }
    Ok(found)
}

pub(super) fn tag(key: &[u8; 32], text: &[u8]) -> Tag {
    blake3::keyed_hash(key, text).as_bytes()[..6].iter().fold(0, |tag, byte| tag << 8 | Tag::from(*byte))
}
