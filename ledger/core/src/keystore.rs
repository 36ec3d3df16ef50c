//! The keys folder: private material, kept apart from the data.

use std::fs::File;
use std::path::{Path, PathBuf};

use data_encoding::HEXLOWER;

use crate::durable::{self, Access};
use crate::error::{Error, IoContext, KnownLedger, Result};
use crate::{DataDir, Ledger, SignedCheckpoint, SigningKey, VerifierKey};

const CHECKPOINT_NAME: &str = "checkpoint";
/// A ledger's first key and its data folder, a line each.
const NOTE_NAME: &str = "ledger";
const MAX_NOTE_BYTES: u64 = 16 << 10;

/// A keys folder. It can serve several ledgers.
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
        Ok(self.open_for(&ledger.last_block().header().ledger_id)?.signed_checkpoints()?.pop())
    }

    /// Whether this folder has the keys of `ledger`.
    pub fn signs(&self, ledger: &Ledger) -> bool {
        self.folder_of(&ledger.last_block().header().ledger_id).is_dir()
    }

    /// Whether `ledger` is in the folder that these keys last wrote, and so is no copy.
    pub fn last_wrote(&self, ledger: &Ledger) -> bool {
        let note = read_note(&self.folder_of(&ledger.last_block().header().ledger_id));
        let written = note.trim_end().split_once('\n').map(|(_, data)| Path::new(data));
        resolved(ledger.dir().root()).is_ok_and(|own| Some(own.as_path()) == written)
    }

    /// Finds the ledger with this origin, from the last signed checkpoints, which every release has stored.
    pub(crate) fn ledger_named(&self, origin: &str) -> Result<Option<KnownLedger>> {
        for folder in durable::list(&self.0.join("ledgers"))?.into_iter().filter(|path| path.is_dir()) {
            match SignedCheckpoint::read(&folder.join(CHECKPOINT_NAME)) {
                Ok(last) if last.origin == origin => {
                    let note = read_note(&folder);
                    let (key, data) = note.trim_end().split_once('\n').unzip();
                    let (first_key, data) = (
                        key.filter(|key| key.parse::<VerifierKey>().is_ok()).map(String::from),
                        data.map(PathBuf::from),
                    );
                    return Ok(Some(KnownLedger { origin: origin.into(), folder, first_key, data }));
                }
                Err(cause @ Error::Io { .. }) if !cause.is_not_found() => return Err(cause),
                _ => {}
            }
        }
        Ok(None)
    }

    /// Waits for the lock that lets only one of two concurrent `init`s take an origin.
    pub(crate) fn lock_for_creating(&self) -> Result<File> {
        durable::create_dir(&self.0, Access::OwnerOnly)?;
        let path = self.0.join("init.lock");
        File::create(&path).and_then(|file| file.lock().map(|()| file)).while_trying("lock", &path)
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

    /// Saves the ledger's first key and data folder for [`KeysDir::ledger_named`], if either has changed.
    pub(crate) fn note_ledger(&self, first_key: &VerifierKey, data: &DataDir) -> Result<()> {
        let note = format!("{first_key}\n{}\n", resolved(data.root())?.components().as_path().display());
        if read_note(&self.folder) == note {
            return Ok(());
        }
        durable::replace(&self.folder.join(NOTE_NAME), note.as_bytes(), Access::OwnerOnly)
    }

    pub(crate) fn load_key(&self, public: &VerifierKey) -> Result<SigningKey> {
        let path = self.key_path(public);
        let text = durable::read_text(&path, 1024)
            .map_err(|cause| if cause.is_not_found() { Error::NoSigningKey(self.folder.clone()) } else { cause })?;
        let key = SigningKey::from_private_text(&text).filter(|key| key.public() == public);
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
        self.folder.join(CHECKPOINT_NAME)
    }
}

/// The file that `note_ledger` saved. Empty if there is none.
fn read_note(folder: &Path) -> String {
    durable::read_text(&folder.join(NOTE_NAME), MAX_NOTE_BYTES).unwrap_or_default()
}

/// An absolute path with links followed, as far as it exists.
fn resolved(path: &Path) -> Result<PathBuf> {
    let absolute = std::path::absolute(path).while_trying("find", path)?;
    let real =
        absolute.ancestors().find_map(|part| Some(part.canonicalize().ok()?.join(absolute.strip_prefix(part).ok()?)));
    Ok(real.unwrap_or(absolute))
}
