//! Starting a ledger.

use std::io::Write;

use super::{Tip, Writer, cursor_blocks, empty_scratch, single};
use crate::control::{self, Genesis, Predecessor};
use crate::durable::{self, Access};
use crate::error::{Error, IoContext, Result};
use crate::hash::random_bytes;
use crate::layout::{CHECKPOINT_NAME, segment_name};
use crate::{Class, DataDir, KeyHistory, KeyRole, KeysDir, Ledger, SigningKey, VerifierKey};

/// The prefix of cursors about one ledger's own files, which a ledger that continues it does not inherit.
pub(super) const OWN_CURSOR_PREFIX: &str = "ledger/";

impl Writer {
    /// Checks the folders and the origin for [`Self::create`], and writes nothing.
    pub fn check_new(dir: &DataDir, keys: &KeysDir, origin: &str) -> Result<()> {
        SigningKey::generate(origin, KeyRole::Ledger)?;
        if dir.ledger().try_exists().while_trying("read", &dir.ledger())? {
            return Err(Error::AlreadyExists(dir.root().to_owned()));
        }
        keys.check_apart_from(dir)
    }

    /// Creates a ledger, whole or not at all. One that `continues` another cites it and takes over its cursors.
    pub fn create(dir: &DataDir, keys: &KeysDir, origin: &str, continues: Option<&Ledger>) -> Result<VerifierKey> {
        let key = SigningKey::generate(origin, KeyRole::Ledger)?;
        if continues.is_some_and(|old| old.origin() == origin) {
            return Err(Error::Invalid(format!("a ledger that continues {origin} needs an origin of its own")));
        }
        Self::check_new(dir, keys, origin)?;
        let _creating = keys.lock_for_creating()?;
        // A spool's checkpoints are never published, so a collector that has lost its spool may reuse its origin.
        if let Some(known) = keys.ledger_named(origin)?.filter(|_| !dir.is_spool()) {
            return Err(Error::OriginTaken(known.into()));
        }
        let mut tip = Tip { ledger_id: random_bytes()?, ..Tip::default() };
        let store = keys.create_for(&tip.ledger_id)?;
        durable::create_dir(dir.root(), Access::Shared)?;
        let _lock = durable::lock(&dir.lock())?;
        Self::check_new(dir, keys, origin)?;

        let cited =
            continues.map(|old| Predecessor { key: old.keys().first().clone(), checkpoint: old.checkpoint().clone() });
        let mut blocks =
            single(Class::Permanent, control::GENESIS, &Genesis { key: key.public().clone(), continues: cited })?;
        if let Some(old) = continues {
            let mut cursors = old.cursors()?;
            cursors.retain(|name, _| !name.starts_with(OWN_CURSOR_PREFIX));
            blocks.extend(cursor_blocks(&cursors)?);
        }
        let frames = tip.frames(&blocks);
        let checkpoint = tip.checkpoint(&KeyHistory::new(key.public().clone())).sign(&key);
        store.save_key(&key)?;
        store.note_ledger(key.public(), dir)?;

        empty_scratch(dir)?;
        let draft = dir.scratch().join("ledger");
        durable::create_dir(&draft, Access::Shared)?;
        for (name, bytes) in [(segment_name(0), frames), (CHECKPOINT_NAME.into(), checkpoint.to_string().into_bytes())]
        {
            durable::write_new(&draft.join(name), Access::Shared, |file| file.write_all(&bytes))?;
        }
        durable::sync_parent(&draft.join(CHECKPOINT_NAME))?;
        durable::rename(&draft, &dir.ledger())?;
        // Last, because it takes the origin: a creation that failed must be able to use it again.
        store.save_checkpoint(&checkpoint)?;
        Ok(key.public().clone())
    }
}
