//! Where a ledger lives, and reading it.

use anyhow::{Context, Result, ensure};
use tollbook_engine::{Check, Engine, Options, Store};
use tollbook_ledger::{DataDir, KeysDir, Ledger, SignedCheckpoint, VerifierKey, Writer};
use tollbook_secrets::Scanner;
use tollbook_sources::Status;

use crate::progress::Progress;
use crate::settings::Settings;
use crate::{keys, socket_client};

/// A data folder, its keys and its configuration.
#[derive(Clone, Debug)]
pub struct Home {
    pub data: DataDir,
    pub keys: KeysDir,
    pub settings: Settings,
    /// Further ledgers, which queries read with this one. Nothing is written to them.
    pub others: Vec<DataDir>,
    /// The URL of a Ballista scheduler for queries to run on.
    pub cluster: Option<String>,
    /// If not empty, a checkpoint of each ledger. Only their records are read, and nothing can be written.
    pub as_of: Vec<SignedCheckpoint>,
}

impl Home {
    /// A home with no other ledgers and no cluster.
    pub fn new(data: DataDir, keys: KeysDir, settings: Settings) -> Self {
        Self { data, keys, settings, others: Vec::new(), cluster: None, as_of: Vec::new() }
    }

    /// Creates a ledger. Returns the key that verifies it for ever.
    pub fn init(&self, origin: &str) -> Result<VerifierKey> {
        self.create(origin, None)
    }

    pub(crate) fn create(&self, origin: &str, continues: Option<&Ledger>) -> Result<VerifierKey> {
        Writer::check_new(&self.data, &self.keys, origin)?;
        keys::create_fingerprint_key(&self.keys)?;
        Ok(Writer::create(&self.data, &self.keys, origin, continues)?)
    }

    /// This ledger, and those that queries read with it.
    pub fn ledgers(&self) -> impl Iterator<Item = &DataDir> {
        [&self.data].into_iter().chain(&self.others)
    }

    /// Whether what it reads goes as far as this checkpoint. Only `as_of` can stop it short.
    pub fn reaches(&self, checkpoint: &SignedCheckpoint) -> bool {
        self.as_of.iter().all(|own| own.origin != checkpoint.origin || own.size >= checkpoint.size)
    }

    /// What is committed now, or was as of the checkpoint. In a server this reads only what is new.
    pub fn store(&self) -> Result<Store> {
        Ok(Store::latest(&self.data)?.as_of_own(&self.as_of)?)
    }

    /// SQL over that, with the other ledgers. It needs no key and writes nothing.
    pub fn engine(&self, check: Check) -> Result<Engine> {
        let options = Options { cluster: self.cluster.clone(), ..self.settings.engine_options(check)? };
        Ok(Engine::new(Store::open_many(&self.data, &self.others, &self.as_of)?, options)?)
    }

    /// Finds and masks credentials, the registered secrets among them.
    pub fn scanner(&self) -> Result<Scanner> {
        // If both the ledger and the keys are missing, report the ledger.
        ensure!(self.data.ledger().exists(), tollbook_ledger::Error::NoLedger(self.data.root().to_owned()));
        let key = keys::fingerprint_key(&self.keys).context(keys::NEEDED)?;
        Scanner::new(key, self.settings.formats()?, keys::registered_secrets(&self.keys)?).map_err(anyhow::Error::msg)
    }

    /// As [`Self::scanner`], with a throwaway key if there are no keys yet.
    pub(crate) fn scanner_for_preview(&self) -> Result<Scanner> {
        if self.data.ledger().exists() {
            return self.scanner();
        }
        let key = tollbook_secrets::FingerprintKey::new(tollbook_ledger::random_bytes()?);
        Scanner::new(key, self.settings.formats()?, Vec::new()).map_err(anyhow::Error::msg)
    }

    /// Asks the configured witnesses to cosign the newest checkpoint, and warns of those that do not.
    pub fn cosign(&self, progress: &dyn Progress) {
        tollbook_witness::cosign_with_all(&self.data, &self.settings.witnesses, |text| progress.warn(text));
    }

    /// The status of the `serve` or `collect` that is running in this folder, if one is.
    pub fn status(&self) -> Result<Option<Status>> {
        Ok(socket_client::ask(&self.data, &socket_client::Request::Status)?.map(|(status, _)| status))
    }

    /// Whether `tollbook serve` is running on this ledger.
    pub fn is_served(&self) -> Result<bool> {
        Ok(socket_client::connect(&self.data)?.is_some())
    }
}
