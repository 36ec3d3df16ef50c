//! The keys folder: private material, kept apart from the data.

use std::fs::File;
use std::path::{Path, PathBuf};

use data_encoding::HEXLOWER;

use crate::durable::{self, Access};
use crate::error::{Error, IoContext, Result};
use crate::{DataDir, Ledger, SignedCheckpoint, SigningKey, VerifierKey};

/// One keys folder can serve several ledgers.
#[derive(Clone, Debug)]
pub struct KeysDir(PathBuf);

/// One ledger's part of a keys folder, locked so that two copies of the data cannot be written at once.
pub(crate) struct LedgerKeys {
    folder: PathBuf,
    lock: File,
}

impl KeysDir {
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self(root.into())
    }

    pub fn root(&self) -> &Path {
        &self.0
    }

    /// The last checkpoint of `ledger` that was signed with this folder's keys, as far as this copy of it knows.
    pub fn last_signed(&self, ledger: &Ledger) -> Result<Option<SignedCheckpoint>> {
        let Some(first) = ledger.blocks().first() else { return Ok(None) };
        Ok(self.open_for(&first.header().ledger_id)?.signed_checkpoints()?.pop())
    }

    pub(crate) fn check_apart_from(&self, data: &DataDir) -> Result<()> {
        if resolved(&self.0)?.starts_with(resolved(data.root())?) {
            return Err(Error::KeysInsideData(self.0.clone()));
        }
        Ok(())
    }

    pub(crate) fn create_for(&self, ledger_id: &[u8; 16]) -> Result<LedgerKeys> {
        durable::create_dir(&self.folder_of(ledger_id), Access::OwnerOnly)?;
        self.open_for(ledger_id)
    }

    pub(crate) fn open_for(&self, ledger_id: &[u8; 16]) -> Result<LedgerKeys> {
        let folder = self.folder_of(ledger_id);
        if !folder.is_dir() {
            return Err(Error::NoSigningKey(self.0.clone()));
        }
        Ok(LedgerKeys { lock: durable::lock(&folder.join("lock"))?, folder })
    }

    fn folder_of(&self, ledger_id: &[u8; 16]) -> PathBuf {
        self.0.join("ledgers").join(HEXLOWER.encode(ledger_id))
    }
}

impl LedgerKeys {
    pub(crate) fn save_key(&self, key: &SigningKey) -> Result<()> {
        durable::replace(&self.key_path(key.public()), key.to_private_text().as_bytes(), Access::OwnerOnly)
    }

    pub(crate) fn load_key(&self, public: &VerifierKey) -> Result<SigningKey> {
        let path = self.key_path(public);
        let bytes = durable::read_bounded(&path, 1024)
            .map_err(|cause| if cause.is_not_found() { Error::NoSigningKey(self.folder.clone()) } else { cause })?;
        let key = SigningKey::from_private_text(&String::from_utf8_lossy(&bytes)).filter(|key| key.public() == public);
        key.ok_or_else(|| Error::Invalid(format!("{} is not the ledger's signing key", path.display())))
    }

    pub(crate) fn destroy_key(&self, public: &VerifierKey) -> Result<()> {
        durable::remove(&self.key_path(public))
    }

    pub(crate) fn unlock(&self) -> std::io::Result<()> {
        self.lock.unlock()
    }

    pub(crate) fn save_checkpoint(&self, checkpoint: &SignedCheckpoint) -> Result<()> {
        durable::replace(&self.checkpoint_path(), checkpoint.to_string().as_bytes(), Access::OwnerOnly)
    }

    /// The last checkpoint signed, and the next one if a crash left its draft whole.
    pub(crate) fn signed_checkpoints(&self) -> Result<Vec<SignedCheckpoint>> {
        let path = self.checkpoint_path();
        let mut found = Vec::new();
        match SignedCheckpoint::read(&path) {
            Err(cause) if cause.is_not_found() => {}
            Err(Error::Invalid(cause)) => return Err(Error::Invalid(format!("{}: {cause}", path.display()))),
            read => found.push(read?),
        }
        match SignedCheckpoint::read(&durable::draft_of(&path)) {
            Err(cause) if cause.is_not_found() || matches!(cause, Error::Invalid(_)) => {}
            read => found.push(read?),
        }
        Ok(found)
    }

    fn key_path(&self, public: &VerifierKey) -> PathBuf {
        self.folder.join(format!("{}.key", public.id_hex()))
    }

    fn checkpoint_path(&self) -> PathBuf {
        self.folder.join("checkpoint")
    }
}

/// An absolute path with links followed, as far as it exists.
fn resolved(path: &Path) -> Result<PathBuf> {
    let absolute = std::path::absolute(path).while_trying("find", path)?;
    let real =
        absolute.ancestors().find_map(|part| Some(part.canonicalize().ok()?.join(absolute.strip_prefix(part).ok()?)));
    Ok(real.unwrap_or(absolute))
}
