//! Trust anchors: the keys and checkpoints, kept outside a data folder, that it is verified against.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::durable::{self, Access};
use crate::error::{Error, Result};
use crate::{DataDir, Hash, SignedCheckpoint, VerifierKey, WitnessPolicy};

/// The trust anchors of one or more ledgers, as arguments or the configuration name them.
#[derive(Clone, Default)]
pub struct TrustAnchors {
    /// Each ledger's first key.
    pub keys: Vec<VerifierKey>,
    pub checkpoint_files: Vec<PathBuf>,
    pub witnesses: WitnessPolicy,
}

/// How to verify one ledger.
#[derive(Clone, Default)]
pub struct Options {
    /// The key that `init` printed.
    pub key: Option<VerifierKey>,
    /// Checkpoints kept outside, each with its name for messages.
    pub checkpoints: Vec<(String, SignedCheckpoint)>,
    pub witnesses: WitnessPolicy,
    /// Also decompress every block and recompute its records' root.
    pub deep: bool,
}

/// Trust anchors divided among ledgers.
pub struct MatchedAnchors {
    /// In the order of the ledgers.
    pub options: Vec<Options>,
    /// A message for each origin that has an anchor and no ledger, as when a ledger was left out or swapped.
    pub unmatched: Vec<String>,
}

/// The folder in which `verify --remember` keeps the last verified checkpoint of each of several ledgers.
pub struct CheckpointFolder<'p>(pub &'p Path);

impl TrustAnchors {
    /// Reads the checkpoint files, and applies every anchor to one ledger, whatever its origin.
    pub fn for_one(&self) -> Result<Options> {
        let read = |path: &PathBuf| Ok((path.display().to_string(), SignedCheckpoint::read_user_file(path)?));
        let checkpoints = self.checkpoint_files.iter().map(read).collect::<Result<_>>()?;
        Ok(Options { key: self.keys.first().cloned(), checkpoints, witnesses: self.witnesses.clone(), deep: false })
    }

    /// As [`Self::for_one`] given one ledger and at most one key, and otherwise as [`Self::by_origin`].
    pub fn for_each(&self, ledgers: &[DataDir]) -> Result<MatchedAnchors> {
        match (ledgers, &self.keys[..]) {
            ([_], [] | [_]) => Ok(MatchedAnchors { options: vec![self.for_one()?], unmatched: Vec::new() }),
            _ => self.by_origin(ledgers),
        }
    }

    /// Gives each ledger the key and the checkpoints that name its origin.
    pub fn by_origin(&self, ledgers: &[DataDir]) -> Result<MatchedAnchors> {
        let all = self.for_one()?;
        let origins = origins_of(ledgers);
        let options_for = |origin: &String| Options {
            key: self.keys.iter().find(|key| key.name() == origin).cloned(),
            checkpoints: all.checkpoints.iter().filter(|(_, it)| it.origin == *origin).cloned().collect(),
            ..all.clone()
        };
        let named = self.keys.iter().map(VerifierKey::name).chain(all.checkpoints.iter().map(|(_, it)| &*it.origin));
        let unmatched: BTreeSet<_> = named.filter(|name| !origins.iter().any(|origin| origin == name)).collect();
        let message = |name| format!("a key or a checkpoint was given for {name:?}, and no --dir holds that ledger");
        Ok(MatchedAnchors {
            options: origins.iter().map(options_for).collect(),
            unmatched: unmatched.into_iter().map(message).collect(),
        })
    }
}

impl CheckpointFolder<'_> {
    /// Creates the folder if need be, and lists its checkpoint files.
    pub fn open_for(&self, ledgers: &[DataDir]) -> Result<Vec<PathBuf>> {
        if self.0.is_file() {
            return Err(Error::Invalid("with several ledgers, --remember names a folder".into()));
        }
        // Two copies of a ledger would share one file, which would hide a fork between them.
        let mut seen = BTreeSet::new();
        if let Some(origin) = origins_of(ledgers).iter().find(|it| !it.is_empty() && !seen.insert(*it)) {
            return Err(Error::Invalid(format!(
                "two of these are the ledger {origin:?}; with --remember, verify each copy by itself"
            )));
        }
        durable::create_dir(self.0, Access::Shared)?;
        let mut paths = durable::list(self.0)?;
        paths.retain(|path| path.extension().is_some_and(|it| it == "checkpoint"));
        Ok(paths)
    }

    /// The file for one ledger's checkpoint.
    pub fn file_for(&self, origin: &str) -> PathBuf {
        self.0.join(format!("{}.checkpoint", &Hash::of(origin.as_bytes()).to_hex()[..16]))
    }
}

/// The origin is empty for a ledger whose checkpoint cannot be read.
fn origins_of(ledgers: &[DataDir]) -> Vec<String> {
    ledgers.iter().map(|data| data.read_checkpoint().map_or(String::new(), |it| it.origin.clone())).collect()
}
