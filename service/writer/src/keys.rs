//! What all the ledgers of one keys folder share: the fingerprint key and the registered secrets.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use data_encoding::HEXLOWER;
use tollbook_ledger::durable::{self, Access};
use tollbook_ledger::{KeysDir, random_bytes};
use tollbook_secrets::{FingerprintKey, Registered};

pub(crate) const NEEDED: &str = "the keys that `init` made are needed; name their folder with --keys";
const MAX_SECRET_FILE_BYTES: u64 = 16 << 20;
const FILE_NAME: &str = "fingerprint.key";

pub(crate) fn has_fingerprint_key(keys: &KeysDir) -> bool {
    keys.root().join(FILE_NAME).exists()
}

pub(crate) fn create_fingerprint_key(keys: &KeysDir) -> Result<()> {
    let path = keys.root().join(FILE_NAME);
    if path.exists() {
        return Ok(());
    }
    let (key, draft) = (random_bytes::<32>()?, path.with_added_extension(HEXLOWER.encode(&random_bytes::<8>()?)));
    durable::create_dir(keys.root(), Access::OwnerOnly)?;
    durable::write_new(&draft, Access::OwnerOnly, |file| writeln!(file, "{}", HEXLOWER.encode(&key)))?;
    // Link, not rename: a rename would replace a key that another `init` has just made.
    let linked = std::fs::hard_link(&draft, &path);
    durable::remove(&draft)?;
    if path.exists() { Ok(()) } else { linked.with_context(|| format!("cannot create {}", path.display())) }
}

pub(crate) fn fingerprint_key(keys: &KeysDir) -> Result<FingerprintKey> {
    let path = keys.root().join(FILE_NAME);
    let bytes = HEXLOWER
        .decode(durable::read_text(&path, 1024)?.trim().as_bytes())
        .ok()
        .and_then(|bytes| bytes.try_into().ok());
    bytes.map(FingerprintKey::new).with_context(|| format!("{} is not 64 hex digits", path.display()))
}

/// The secrets that `tollbook secrets add` has put in the keys folder.
pub fn registered_secrets(keys: &KeysDir) -> Result<Vec<Registered>> {
    let paths = durable::list(&keys.root().join("secrets"))?;
    let read = |path: &PathBuf| {
        serde_json::from_str(&durable::read_text(path, MAX_SECRET_FILE_BYTES)?)
            .with_context(|| path.display().to_string())
    };
    paths.iter().filter(|path| path.extension().is_some_and(|extension| extension == "json")).map(read).collect()
}
