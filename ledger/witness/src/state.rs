//! A witness's stored state and its decisions, without the HTTP.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tollbook_ledger::durable::{self, Access};
use tollbook_ledger::merkle::{Rfc6962, check_consistency};
use tollbook_ledger::{Hash, KeyHistory, KeyRole, KeysDir, Note, SignedCheckpoint, SigningKey, VerifierKey};

use crate::protocol::{AddCheckpoint, origin_hash};

/// Anyone can replay a ledger's signed checkpoints with bad proofs, so the refusals that are kept are limited.
const MAX_KEPT_REFUSALS: usize = 100;

/// A witness's key, and the last checkpoint that it cosigned for each ledger.
pub struct WitnessState {
    folder: PathBuf,
    key: SigningKey,
    /// By the hash of their origin.
    logs: BTreeMap<String, Log>,
    _lock: File,
}

struct Log {
    keys: KeyHistory,
    /// With this witness's cosignature.
    latest: Option<SignedCheckpoint>,
}

/// Why a request is refused.
#[derive(Debug)]
pub(crate) enum Refusal {
    Malformed(String),
    Unsigned(String),
    UnknownOrigin,
    /// The size that the witness really saw last.
    OtherSize(u64),
    Inconsistent(String),
    Storage(anyhow::Error),
}

impl WitnessState {
    /// The witness's key, which is made at first use.
    pub fn key(keys: &KeysDir, name: &str) -> Result<SigningKey> {
        let path = keys.root().join("witnesses").join(format!("{}.key", &origin_hash(name)[..16]));
        if !durable::exists(&path)? {
            let key = SigningKey::generate(name, KeyRole::Witness)?;
            durable::create_dir(&keys.root().join("witnesses"), Access::OwnerOnly)?;
            durable::replace(&path, key.to_private_text().as_bytes(), Access::OwnerOnly)?;
        }
        SigningKey::from_private_text(&durable::read_text(&path, 1024)?)
            .with_context(|| format!("{} is not a key", path.display()))
    }

    /// `ledgers` are the first keys of the ledgers to witness.
    pub fn open(folder: &Path, key: SigningKey, ledgers: &[VerifierKey]) -> Result<Self> {
        durable::create_dir(folder, Access::Shared)?;
        let (lock, mut logs) = (durable::lock(&folder.join("lock"))?, BTreeMap::new());
        for first in ledgers {
            ensure!(first.role() == KeyRole::Ledger, "{first} is a witness's key, not a ledger's");
            let own = folder.join(origin_hash(first.name()));
            durable::create_dir(&own, Access::Shared)?;
            let keys: KeyHistory = match own.join("keys.json") {
                path if durable::exists(&path)? => serde_json::from_str(&durable::read_text(&path, 16 << 20)?)
                    .with_context(|| path.display().to_string())?,
                _ => KeyHistory::new(first.clone()),
            };
            let latest = durable::exists(&own.join("checkpoint"))?
                .then(|| SignedCheckpoint::read(&own.join("checkpoint")))
                .transpose()?;
            let is_same = keys.first() == first && latest.as_ref().is_none_or(|latest| keys.check(latest).is_ok());
            ensure!(is_same, "this witness knows {} under another key", first.name());
            ensure!(
                logs.insert(origin_hash(first.name()), Log { keys, latest }).is_none(),
                "{} is given twice",
                first.name()
            );
        }
        Ok(Self { folder: folder.to_owned(), key, logs, _lock: lock })
    }

    pub(crate) fn latest(&self, origin_hash: &str) -> Option<&SignedCheckpoint> {
        self.logs.get(origin_hash)?.latest.as_ref()
    }

    /// Cosigns a checkpoint, and returns the cosignature's line once the checkpoint is on disk.
    pub(crate) fn add_checkpoint(&mut self, body: &str) -> Result<String, Refusal> {
        let request: AddCheckpoint = body.parse().map_err(|cause| Refusal::Malformed(format!("{cause:#}")))?;
        let (new, id) = (&request.checkpoint, origin_hash(&request.checkpoint.origin));
        let (log, folder) = (self.logs.get_mut(&id).ok_or(Refusal::UnknownOrigin)?, self.folder.join(&id));
        log.keys.check(new).map_err(|cause| Refusal::Unsigned(format!("the checkpoint {cause}")))?;
        if request.old_size > new.size {
            return Err(Refusal::Malformed("the old size is over the checkpoint's".into()));
        }
        let known_size = log.latest.as_ref().map_or(0, |latest| latest.size);
        if request.old_size != known_size {
            return Err(Refusal::OtherSize(known_size));
        }
        match &log.latest {
            Some(old)
                if old.size > 0
                    && !check_consistency::<Rfc6962>((old.size, &old.root), (new.size, &new.root), &request.proof) =>
            {
                let kept = keep_refusal(&folder, old, &request).map_err(Refusal::Storage)?;
                return Err(Refusal::Inconsistent(format!(
                    "it does not extend the {} blocks cosigned before{kept}",
                    old.size
                )));
            }
            _ if known_size == 0
                && (!request.proof.is_empty() || (new.size == 0 && new.root != Rfc6962::empty_root())) =>
            {
                return Err(Refusal::Inconsistent("the empty tree has one root, and needs no proof".into()));
            }
            _ => {}
        }
        let line = new.note().cosignature_line(&self.key, jiff::Timestamp::now().as_second().max(1) as u64);
        let store = || -> Result<SignedCheckpoint> {
            let cosigned = format!("{}{line}", log.keys.with_own_signature_only(new));
            durable::replace(&folder.join("checkpoint"), cosigned.as_bytes(), Access::Shared)?;
            Ok(cosigned.parse()?)
        };
        log.latest = Some(store().map_err(Refusal::Storage)?);
        Ok(line)
    }

    /// Accepts a key rotation. The note is signed by the old key and the new, so it needs no other authority.
    pub(crate) fn add_rotation(&mut self, body: &str) -> Result<(), Refusal> {
        let note: Note = body.parse().map_err(|cause: tollbook_ledger::Error| Refusal::Malformed(cause.to_string()))?;
        let old: Option<VerifierKey> = note.text().lines().nth(1).and_then(|line| line.parse().ok());
        let id = old.map(|key| origin_hash(key.name())).unwrap_or_default();
        let log = self.logs.get_mut(&id).ok_or(Refusal::UnknownOrigin)?;
        if log.keys.rotations().any(|known| known.text() == note.text()) {
            return Ok(());
        }
        let mut keys = log.keys.clone();
        let from_size = keys.rotate(note).map_err(|cause| Refusal::Unsigned(cause.to_string()))?;
        if log.latest.as_ref().is_some_and(|latest| latest.size >= from_size) {
            return Err(Refusal::Inconsistent(
                "the old key has signed sizes at which this rotation would retire it".into(),
            ));
        }
        let store = || {
            Ok(durable::replace(&self.folder.join(&id).join("keys.json"), &serde_json::to_vec(&keys)?, Access::Shared)?)
        };
        store().map_err(Refusal::Storage)?;
        log.keys = keys;
        Ok(())
    }
}

/// Saves both signed checkpoints. If their sizes are equal, they prove a fork. Otherwise they do so once their signer
/// fails to give a consistency proof.
fn keep_refusal(folder: &Path, cosigned: &SignedCheckpoint, request: &AddCheckpoint) -> Result<String> {
    let (forks, refused) = (folder.join("forks"), &request.checkpoint);
    let own = forks.join(format!("{}-{}", refused.size, &Hash::of(refused.note().text().as_bytes()).to_hex()[..16]));
    if !own.exists() && refused.size != cosigned.size && durable::list(&forks)?.len() >= MAX_KEPT_REFUSALS {
        return Ok(String::new());
    }
    durable::create_dir(&own, Access::Shared)?;
    for (name, text) in
        [("cosigned", cosigned.to_string()), ("refused", refused.to_string()), ("request", request.to_string())]
    {
        if !own.join(name).exists() {
            durable::replace(&own.join(name), text.as_bytes(), Access::Shared)?;
        }
    }
    Ok(format!(
        "; both checkpoints are kept in {}",
        own.strip_prefix(folder.parent().unwrap_or(folder)).unwrap_or(&own).display()
    ))
}
