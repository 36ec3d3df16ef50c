//! The `digests` record, by which sealed lines are recognised. It is a state record, so no erasure touches it.

use anyhow::Result;
use data_encoding::BASE64;
use serde::{Deserialize, Serialize};
use tollbook_formats::copies::Digest;
use tollbook_ledger::control::RemovalTarget;
use tollbook_ledger::{Body, Class, Ledger, Ranges, StoredBlock, Writer};

use super::spans::Spans;

const TYPE: &str = "digests";
/// Bounds the memory that handing records on to a new ledger takes.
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
    /// The file, stream or sender. Its records, in the ledger's order, are its lines in theirs.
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
    /// Whether the log's last line so far was unfinished, and is the first of these again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub replaces_last: bool,
}

/// What was said of lines besides their text.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Origin {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<Tag>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<Tag>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Tag>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub logformat: Option<Tag>,
    /// If any of the lines names its run: whether that was believed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runs_believed: Option<bool>,
}

impl Origin {
    /// Whether nothing is lost if lines of this origin stand in for equal ones of `new`. Otherwise a sandbox could
    /// send a line ahead of its proxy, to be sealed without its node or run, or read by a layout that hides its host.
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

    /// Each with its `seq`.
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

/// Lets a new ledger recognise what `old` sealed. Damage is one of the reasons for a new ledger, and is passed over.
pub fn inherit_digests(writer: &mut Writer, old: &Ledger) -> Result<()> {
    let mut bytes = 0;
    for body in old.blocks_of(Class::State).filter_map(|block| old.read(block).ok()) {
        for (_, mut record) in DigestsRecord::all_in(&body) {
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

/// The blocks of digests that were committed with records that are now erased. Pruned, they would let that text back in.
pub fn digests_of_erased(ledger: &Ledger) -> Result<Ranges> {
    let (blocks, mut commits, mut found) = (ledger.blocks(), Ranges::default(), Ranges::default());
    let is_state = |block: &&StoredBlock| block.header().class() == Some(Class::State);
    for order in ledger.orders() {
        let RemovalTarget::ErasedSeqs(erased) = &order.removes else { continue };
        for run in erased.runs() {
            let from = blocks.partition_point(|block| block.header().seqs().end <= run.start);
            let holding = blocks[from..].iter().take_while(|block| block.header().seqs().start < run.end);
            for block in holding.filter(|block| matches!(block.header().class(), Some(Class::Events | Class::Runs))) {
                // A commit's state blocks are its last.
                let later = blocks[block.header().number() as usize..].iter();
                commits.add_all(
                    &later.skip_while(|it| !is_state(it)).take_while(is_state).map(|it| it.header().number()).collect(),
                );
            }
        }
    }
    for number in commits.runs().flatten() {
        if DigestsRecord::all_in(&ledger.read(&blocks[number as usize])?).next().is_some() {
            found.insert(number..number + 1);
        }
    }
    Ok(found)
}
