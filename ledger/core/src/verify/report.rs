//! What verification found, as data and as text.

use std::fmt;
use std::ops::Range;
use std::path::Path;

use jiff::Timestamp;
use serde::Serialize;

use crate::control::{RemovalOrder, RemovalTarget};
use crate::{Cosignature, DataDir, SignedCheckpoint, VerifierKey};
use tollbook_text::{counted, grouped, printable};

/// Past this many, damage is counted in one last entry rather than listed.
const MAX_LISTED: usize = 10_000;

/// The overall result of a verification.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// Every byte verifies, under the reviewer's key and an outside checkpoint.
    Intact,
    /// Every byte verifies, but the key or the checkpoint came from the folder itself.
    Unanchored,
    Damaged,
    #[default]
    CouldNotCheck,
}

/// All that the verification of one ledger found.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Report {
    pub verdict: Verdict,
    /// The folder's own checkpoint.
    pub checkpoint: Option<SignedCheckpoint>,
    /// The first key, if signatures could be checked.
    pub key: Option<VerifierKey>,
    pub key_was_given: bool,
    pub rotations: usize,
    /// The origin of the ledger that this one took over from.
    pub continues: Option<String>,
    pub deep: bool,
    pub blocks: u64,
    pub records: u64,
    /// Events that are present and whole.
    pub events: u64,
    pub snapshot_files: u64,
    /// How many blocks the largest outside checkpoint covers.
    pub anchored_blocks: u64,
    pub cosigned: Vec<Cosignature>,
    /// How many blocks the quorum of witnesses covers.
    pub witnessed_blocks: Option<u64>,
    /// Bytes past the checkpoint, which were never acknowledged.
    pub uncommitted_bytes: u64,
    pub orders: Vec<RemovalOrder>,
    pub newer_format: Option<u16>,
    pub notices: Vec<String>,
    pub damage: Vec<Damage>,
    /// What could be neither confirmed nor refuted. It keeps the ledger from passing.
    pub unchecked: Vec<String>,
    /// The blocks that are intact under a valid checkpoint.
    pub holds: Vec<Span>,
}

/// One problem, and where it is.
#[derive(Clone, Debug, Serialize)]
pub struct Damage {
    pub kind: DamageKind,
    /// Relative to the data folder.
    pub file: Option<String>,
    #[serde(flatten)]
    pub span: Option<Span>,
    pub cause: String,
}

/// The kinds of damage, as `--format json` names them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DamageKind {
    Body,
    Header,
    Missing,
    Misplaced,
    StrayBytes,
    StrayFile,
    Unreadable,
    /// Erased or pruned with no signed order.
    Unordered,
    Checkpoint,
    Signature,
    Root,
    Rollback,
    Fork,
    Quorum,
    Snapshot,
    /// A signed list of a run's records that the ledger contradicts.
    Commitment,
    /// An archive's own catalogs and indexes.
    Archive,
    /// More damage than can be listed.
    More,
}

/// A run of blocks. Each pair is first and last, both included; `None` where it cannot be known.
#[derive(Clone, Debug, Serialize)]
pub struct Span {
    pub blocks: [u64; 2],
    pub seq: [Option<u64>; 2],
    pub sealed: [Option<Timestamp>; 2],
}

impl Verdict {
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Intact => 0,
            Self::Damaged => 1,
            Self::CouldNotCheck => 2,
            Self::Unanchored => 3,
        }
    }
}

impl DamageKind {
    /// Whether a removal or a snapshot that commits during verification can cause this damage to appear.
    pub(super) fn can_be_a_race(self) -> bool {
        matches!(self, Self::Unordered | Self::Snapshot)
    }
}

impl Span {
    pub(super) fn of_blocks(run: Range<u64>) -> Self {
        Self { blocks: [run.start, run.end.saturating_sub(1)], seq: [None; 2], sealed: [None; 2] }
    }

    pub(super) fn of_block(number: u64) -> Self {
        Self::of_blocks(number..number + 1)
    }

    pub(super) fn blocks(&self) -> Range<u64> {
        self.blocks[0]..self.blocks[1] + 1
    }
}

impl Damage {
    pub(super) fn in_file(&mut self, dir: &DataDir, path: &Path) {
        self.file = Some(dir.name_of(path));
    }

    pub(super) fn in_checkpoint(&mut self) {
        self.file = Some("ledger/checkpoint".into());
    }
}

impl Report {
    /// Adds what a check outside this crate found wrong with a snapshot file.
    pub fn add_snapshot_damage(&mut self, file: String, cause: String) {
        self.add_in(DamageKind::Snapshot, file, None, cause);
        self.decide();
    }

    /// Adds the commitments that a check outside this crate found false, and those that it could not check.
    pub fn add_commitment_faults(&mut self, refuted: Vec<String>, unchecked: Vec<String>) {
        refuted.into_iter().for_each(|cause| _ = self.add(DamageKind::Commitment, cause));
        self.unchecked.extend(unchecked);
        self.decide();
    }

    pub(super) fn add(&mut self, kind: DamageKind, cause: impl Into<String>) -> &mut Damage {
        let mut damage = Damage { kind, file: None, span: None, cause: cause.into() };
        if self.damage.len() >= MAX_LISTED {
            self.damage.truncate(MAX_LISTED);
            (damage.kind, damage.cause) =
                (DamageKind::More, "there is more damage than can be listed, up to here".into());
        }
        self.damage.push_mut(damage)
    }

    /// Like [`Self::add`], but the same damage to the same or the next block is one entry.
    pub(super) fn add_in(&mut self, kind: DamageKind, file: String, block: Option<u64>, cause: String) {
        if let Some(last) = self.damage.last_mut().filter(|it| it.cause == cause && it.file.as_ref() == Some(&file)) {
            match (&mut last.span, block) {
                (None, None) => return,
                (Some(span), Some(block)) if span.blocks[1] + 1 == block => return span.blocks[1] = block,
                _ => {}
            }
        }
        let damage = self.add(kind, cause);
        (damage.file, damage.span) = (Some(file), block.map(Span::of_block));
    }

    pub(super) fn decide(&mut self) {
        if self.damage.len() > MAX_LISTED {
            // Unlisted damage could lie anywhere.
            self.holds.clear();
        }
        self.verdict = if !self.damage.is_empty() {
            Verdict::Damaged
        } else if self.newer_format.is_some() || !self.unchecked.is_empty() {
            Verdict::CouldNotCheck
        } else if self.key_was_given && self.anchored_blocks > 0 {
            Verdict::Intact
        } else {
            Verdict::Unanchored
        };
    }

    /// What a reader should know beside the verdict, a sentence each.
    pub fn remarks(&self) -> Vec<String> {
        let mut remarks = Vec::new();
        if self.verdict == Verdict::Unanchored {
            if !self.key_was_given {
                remarks.push("no key was given (--key), so anyone could have written this ledger".into());
            }
            if self.anchored_blocks == 0 {
                remarks
                    .push("no outside checkpoint was given (--checkpoint), so its end could have been cut off".into());
            }
        }
        if self.anchored_blocks > 0 && self.anchored_blocks < self.blocks {
            let (anchored, later) =
                (counted(self.anchored_blocks, "block"), grouped(self.blocks - self.anchored_blocks));
            remarks.push(format!(
                "the outside checkpoint covers the first {anchored}; the {later} since rest on the signature alone"
            ));
        }
        remarks.extend(
            self.continues
                .iter()
                .map(|origin| format!("this ledger continues {origin}, which must be verified separately")),
        );
        remarks.extend(self.cosigned.iter().map(|it| {
            format!("witness {} cosigned the first {} at {:.0}", it.witness, counted(it.blocks, "block"), it.time)
        }));
        remarks.extend(self.orders.iter().map(|order| {
            let what = match &order.removes {
                RemovalTarget::ErasedSeqs(seqs) => format!("{} erased (seq {seqs})", counted(seqs.count(), "record")),
                RemovalTarget::PrunedBlocks(blocks) => {
                    format!("{} pruned ({blocks})", counted(blocks.count(), "block"))
                }
            };
            let (seq, time, by, reason) = (order.seq, order.time, &order.authority.by, &order.authority.reason);
            format!("{what} by the signed order at seq {seq}, {time:.0}, from {by}: {reason}")
        }));
        if self.uncommitted_bytes > 0 {
            let bytes = counted(self.uncommitted_bytes, "byte");
            remarks.push(format!(
                "an uncommitted tail of {bytes} follows the checkpoint: a write in progress, or one never acknowledged"
            ));
        }
        remarks.extend(self.notices.iter().cloned());
        remarks
    }

    /// The verdict in a sentence.
    pub fn headline(&self) -> String {
        match (self.verdict, self.newer_format) {
            (Verdict::Intact, _) => "INTACT and anchored".into(),
            (Verdict::Unanchored, _) => "CONSISTENT but unanchored".into(),
            (Verdict::Damaged, _) => format!("DAMAGED: {} found", counted(self.damage.len() as u64, "problem")),
            (Verdict::CouldNotCheck, Some(version)) => {
                format!("COULD NOT CHECK: the hashes hold, but format {version} needs a newer Tollbook")
            }
            (Verdict::CouldNotCheck, None) => "COULD NOT CHECK".into(),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.headline())?;
        let mut line = |label: &str, text: String| writeln!(f, "  {label:<8} {}", printable(&text));
        if let Some(checkpoint) = &self.checkpoint {
            line("ledger", checkpoint.origin.clone())?;
        }
        let counts = [
            (self.blocks, "block"),
            (self.records, "record"),
            (self.events, "event"),
            (self.snapshot_files, "snapshot file"),
        ];
        let depth = if self.deep { ", in depth" } else { "" };
        line("checked", counts.map(|(count, noun)| counted(count, noun)).join(", ") + depth)?;
        if let Some(key) = &self.key {
            let rotated = if self.rotations > 0 {
                format!(", then {}", counted(self.rotations as u64, "rotation"))
            } else {
                String::new()
            };
            line("key", format!("{key}{rotated}"))?;
        }
        self.damage.iter().try_for_each(|damage| line("damaged", damage.to_string()))?;
        self.unchecked.iter().try_for_each(|what| line("unknown", what.clone()))?;
        if self.verdict == Verdict::Damaged {
            self.holds.iter().try_for_each(|span| line("holds", span.to_string()))?;
            if self.holds.is_empty() {
                line("holds", "nothing: no valid signature covers any block".into())?;
            }
        }
        self.remarks().into_iter().try_for_each(|remark| line("note", remark))
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place: Vec<String> = self.file.iter().cloned().chain(self.span.iter().map(Span::to_string)).collect();
        if place.is_empty() { f.write_str(&self.cause) } else { write!(f, "{}: {}", place.join(", "), self.cause) }
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut range = |label: &str, ends: [Option<String>; 2]| match ends {
            [Some(first), Some(last)] if first == last => write!(f, "{label} {first}"),
            [Some(first), Some(last)] => write!(f, "{label} {first} to {last}"),
            [Some(first), None] => write!(f, "{label} from {first}"),
            [None, Some(last)] => write!(f, "{label} up to {last}"),
            [None, None] => Ok(()),
        };
        range(
            if self.blocks[0] == self.blocks[1] { "block" } else { "blocks" },
            self.blocks.map(|it| Some(it.to_string())),
        )?;
        range(", seq", self.seq.map(|seq| Some(seq?.to_string())))?;
        range(", sealed", self.sealed.map(|time| Some(format!("{:.0}", time?))))
    }
}
