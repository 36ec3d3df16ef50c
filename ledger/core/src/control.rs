//! Control records: those that the ledger itself writes and interprets, such as key rotations and removal orders.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::{Body, Hash, Header, KeyHistory, Note, Ranges, SignedCheckpoint, VerifierKey};

pub(crate) const GENESIS: &str = "genesis";
pub(crate) const ROTATION: &str = "rotation";
pub(crate) const ERASURE: &str = "erasure";
pub(crate) const PRUNING: &str = "pruning";
pub(crate) const STATE: &str = "state";
pub(crate) const CURSOR: &str = "mark";
#[cfg(feature = "write")]
pub(crate) const RECOVERY: &str = "recovery";
/// The type of a snapshot's manifest, of which the ledger reads only the [`SealedFile`]s.
pub(crate) const MANIFEST: &str = "manifest";

/// Record 0.
#[derive(Serialize, Deserialize)]
pub(crate) struct Genesis {
    pub key: VerifierKey,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub continues: Option<Predecessor>,
}

/// The ledger that a new one continues, with its last checkpoint.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Predecessor {
    pub key: VerifierKey,
    pub checkpoint: SignedCheckpoint,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Rotation {
    pub note: Note,
}

/// Who ordered a removal, and why.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Authority {
    pub by: String,
    pub reason: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Erasure {
    #[serde(flatten)]
    pub authority: Authority,
    pub seqs: Ranges,
    pub bodies: Vec<NewBody>,
}

/// The hash that a block's body has after an erasure.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct NewBody {
    pub block: u64,
    pub hash: Hash,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Pruning {
    #[serde(flatten)]
    pub authority: Authority,
    pub blocks: Ranges,
}

/// The first record of every segment but the first.
#[derive(Serialize, Deserialize)]
pub(crate) struct State {
    /// The frontier of the tree of all earlier blocks.
    pub tree: Vec<Hash>,
    pub keys: KeyHistory,
    /// The hash of all earlier segments' summaries. The first release did not write it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub summaries: Option<Hash>,
}

/// A named value, such as a file's position, that is committed with the records around it and copied into each new
/// segment. `null` removes it. Its stored type is `mark`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Cursor {
    pub name: String,
    pub value: serde_json::Value,
}

/// Cursors by name.
pub type Cursors = BTreeMap<String, serde_json::Value>;

/// Uncommitted bytes that a writer moved to quarantine when it started.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Recovery {
    /// Its name in the quarantine folder.
    pub file: String,
    pub bytes: u64,
    pub hash: Hash,
}

/// A file under `snapshots/` or `tables/`, as a manifest describes it.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct SealedFile {
    pub path: String,
    pub bytes: u64,
    pub hash: Hash,
}

/// A removal order, and where it stands in the ledger.
#[derive(Clone, Debug, Serialize)]
pub struct RemovalOrder {
    pub seq: u64,
    pub time: Timestamp,
    #[serde(flatten)]
    pub authority: Authority,
    #[serde(flatten)]
    pub removes: RemovalTarget,
}

/// What an order removes.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RemovalTarget {
    ErasedSeqs(Ranges),
    PrunedBlocks(Ranges),
}

/// The keys and removal orders from the permanent blocks read so far.
#[derive(Clone, Default)]
pub(crate) struct ControlState {
    pub keys: Option<KeyHistory>,
    pub continues: Option<Predecessor>,
    pub orders: Vec<RemovalOrder>,
    pub erased_seqs: Ranges,
    pub pruned_blocks: Ranges,
    /// For each rewritten block, the hashes that orders gave its body, oldest first.
    pub new_bodies: BTreeMap<u64, Vec<Hash>>,
}

impl ControlState {
    pub(crate) fn read(&mut self, header: &Header, body: &Body) -> Result<()> {
        let invalid = |cause: &str| Err(Error::Invalid(cause.into()));
        for record in body.records() {
            let order = |authority, removes| RemovalOrder { seq: record.seq, time: header.time(), authority, removes };
            if let Some(genesis) = record.parse::<Genesis>(GENESIS)? {
                if record.seq != 0 {
                    return invalid("it holds a second genesis record");
                }
                self.keys = Some(KeyHistory::new(genesis.key));
                self.continues = genesis.continues;
            } else if let Some(rotation) = record.parse::<Rotation>(ROTATION)? {
                let Some(keys) = &mut self.keys else { return invalid("it rotates a key that is not known") };
                if keys.rotate(rotation.note)? != header.number + 1 {
                    return invalid("its key rotation takes effect at another size than its own");
                }
            } else if let Some(erasure) = record.parse::<Erasure>(ERASURE)? {
                // An order must follow what it removes. Otherwise it could authorise removing records that are not yet written.
                if erasure.seqs.overlaps(&(record.seq..u64::MAX)) {
                    return invalid("it orders the erasure of later records");
                }
                self.erased_seqs.add_all(&erasure.seqs);
                for body in erasure.bodies {
                    self.new_bodies.entry(body.block).or_default().push(body.hash);
                }
                self.orders.push(order(erasure.authority, RemovalTarget::ErasedSeqs(erasure.seqs)));
            } else if let Some(pruning) = record.parse::<Pruning>(PRUNING)? {
                if pruning.blocks.overlaps(&(header.number..u64::MAX)) {
                    return invalid("it orders the pruning of later blocks");
                }
                self.pruned_blocks.add_all(&pruning.blocks);
                self.orders.push(order(pruning.authority, RemovalTarget::PrunedBlocks(pruning.blocks)));
            }
        }
        Ok(())
    }

    pub(crate) fn authorizes_body(&self, block: u64, hash: &Hash) -> bool {
        self.new_bodies.get(&block).is_some_and(|hashes| hashes.contains(hash))
    }
}

pub(crate) fn apply_cursors(cursors: &mut Cursors, body: &Body) -> Result<()> {
    for record in body.records() {
        if let Some(cursor) = record.parse::<Cursor>(CURSOR)? {
            cursor.apply(cursors);
        }
    }
    Ok(())
}

impl Cursor {
    pub(crate) fn apply(self, cursors: &mut Cursors) {
        if self.value.is_null() {
            cursors.remove(&self.name);
        } else {
            cursors.insert(self.name, self.value);
        }
    }
}
