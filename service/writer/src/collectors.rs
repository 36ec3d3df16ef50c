//! A collector's own key and spool, and the collectors that a ledger has enrolled.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tollbook_formats::mask_text;
use tollbook_ledger::durable::{self, Access};
use tollbook_ledger::{Class, DataDir, KeyRole, KeysDir, Ledger, SigningKey, VerifierKey, Writer};
use tollbook_schemas::{Enrollment, Record};
use tollbook_sources::kafka::offsets::{self, Received};
use tollbook_sources::kafka::{ENROLLED, MAX_NAME_BYTES, fingerprints_of, is_collector_name};

use crate::home::Home;
use crate::keys;
use crate::transaction::Transaction;

/// A row of `collector list`.
#[derive(Serialize)]
pub struct CollectorStatus {
    #[serde(flatten)]
    pub enrollment: Enrollment,
    /// When it was enrolled or revoked, if that was in this ledger.
    pub since: Option<Timestamp>,
    pub last_heard: Option<Timestamp>,
    pub records: u64,
    /// Records that are in gaps and have not arrived since.
    pub missing: u64,
    /// Whether its secrets' fingerprints can be compared with this ledger's. `None` without the keys or without a batch.
    pub same_fingerprint_key: Option<bool>,
}

fn check_name(name: &str) -> Result<()> {
    ensure!(
        is_collector_name(name),
        "{name:?} cannot name a collector: use up to {MAX_NAME_BYTES} letters, digits, `.`, `_` and `-`"
    );
    Ok(())
}

fn key_path(keys: &KeysDir, name: &str) -> PathBuf {
    keys.root().join("collectors").join(format!("{name}.key"))
}

/// The key of the collector whose folder this is.
pub fn collector_key(home: &Home) -> Result<SigningKey> {
    let path = key_path(&home.keys, &home.data.read_checkpoint()?.origin);
    let key = SigningKey::from_private_text(&durable::read_text(&path, 1024)?);
    key.with_context(|| format!("{} is not a collector's key", path.display()))
}

impl Home {
    /// Creates a collector's key and spool, unless they exist. Returns its key, and whether a fingerprint key already existed.
    pub fn init_collector(&self, name: &str) -> Result<(VerifierKey, bool)> {
        check_name(name)?;
        let (root, path) = (self.data.root(), key_path(&self.keys, name));
        ensure!(
            !durable::exists(&DataDir::new(root).ledger())?,
            "{} holds a ledger; a collector needs a folder of its own",
            root.display()
        );
        let had_fingerprint_key = keys::fingerprint_key(&self.keys).is_ok();
        if durable::exists(&self.data.ledger())? {
            let own = self.data.read_checkpoint()?.origin.clone();
            ensure!(own == name, "{} is the folder of the collector {own}", root.display());
        } else {
            Writer::check_new(&self.data, &self.keys, name)?;
            keys::create_fingerprint_key(&self.keys)?;
            Writer::create(&self.data, &self.keys, name, None)?;
        }
        if !durable::exists(&path)? {
            durable::create_dir(path.parent().unwrap_or(root), Access::OwnerOnly)?;
            let key = SigningKey::generate(name, KeyRole::Ledger)?;
            durable::replace(&path, key.to_private_text().as_bytes(), Access::OwnerOnly)?;
        }
        Ok((collector_key(self)?.public().clone(), had_fingerprint_key))
    }
}

impl Transaction<'_> {
    /// Enrolls a collector. Returns whether anything changed.
    pub fn enroll(&mut self, key: &VerifierKey, node: Option<&str>, declares_runs: bool, by: &str) -> Result<bool> {
        ensure!(
            key.role() == KeyRole::Ledger && is_collector_name(key.name()),
            "that is not a key from `tollbook collector init`"
        );
        let (name, key, scanner) = (key.name().to_owned(), key.to_string(), self.home.scanner()?);
        let known = self.enrollment(&name)?;
        let has_other_key = known.as_ref().is_some_and(|it| !it.revoked && it.key != key);
        ensure!(!has_other_key, "{name} is enrolled with another key; revoke that first");
        let node = node.map(|node| mask_text(&scanner, node));
        let enrollment = Enrollment { name, key, node, declares_runs, revoked: false, by: by.into() };
        let is_new = known.is_none_or(|known| Enrollment { by: by.into(), ..known } != enrollment);
        if is_new { self.seal_enrollment(&enrollment).map(|()| true) } else { Ok(false) }
    }

    /// Refuses the collector's batches from now on.
    pub fn revoke(&mut self, name: &str, by: &str) -> Result<()> {
        let known = self.enrollment(name)?.filter(|it| !it.revoked);
        let known = known
            .with_context(|| format!("no collector is enrolled as {name:?}; `tollbook collector list` shows them"))?;
        self.seal_enrollment(&Enrollment { revoked: true, by: by.into(), ..known })
    }

    fn enrollment(&mut self, name: &str) -> Result<Option<Enrollment>> {
        self.cursor(&format!("{ENROLLED}{name}"))
    }

    fn seal_enrollment(&mut self, enrollment: &Enrollment) -> Result<()> {
        self.set_cursor(format!("{ENROLLED}{}", enrollment.name), enrollment);
        self.seal(enrollment).map(drop)
    }
}

/// Every collector that was ever enrolled, by name.
pub fn collector_statuses(home: &Home) -> Result<Vec<CollectorStatus>> {
    let ledger = Ledger::open(&home.data)?;
    let (cursors, records) = (ledger.cursors()?, ledger.collect::<Enrollment>(Class::Permanent, Enrollment::TYPE)?);
    let since: std::collections::HashMap<_, _> =
        records.into_iter().map(|(_, header, it)| (it.name, header.time())).collect();
    let own_fingerprints = home.scanner().ok().map(|scanner| fingerprints_of(&scanner));
    let mut statuses = std::collections::BTreeMap::new();
    for value in cursors.iter().filter(|(name, _)| name.starts_with(ENROLLED)).map(|(_, value)| value) {
        let enrollment = Enrollment::deserialize(value)?;
        let (name, since) = (enrollment.name.clone(), since.get(&enrollment.name).copied());
        statuses.insert(
            name,
            CollectorStatus { enrollment, since, last_heard: None, records: 0, missing: 0, same_fingerprint_key: None },
        );
    }
    for (cursor, value) in cursors.iter().filter(|(name, _)| name.starts_with(offsets::PREFIX)) {
        let name = cursor.splitn(4, '/').nth(3).and_then(|rest| rest.strip_prefix(offsets::FROM));
        let Some(status) = name.and_then(|name| statuses.get_mut(name)) else { continue };
        let received = Received::deserialize(value)?;
        for stream in received.streams.values() {
            status.records += stream.sealed.count();
            status.missing += stream.next.saturating_sub(stream.sealed.count());
        }
        if received.last_sent > status.last_heard {
            status.last_heard = received.last_sent;
            status.same_fingerprint_key = own_fingerprints.as_ref().map(|own| *own == received.fingerprints);
        }
    }
    Ok(statuses.into_values().collect())
}
