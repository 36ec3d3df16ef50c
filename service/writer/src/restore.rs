//! Bringing a ledger back from its archive.

use std::io;

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use tollbook_archive::{Address, Versions};
use tollbook_ledger::durable::{self, Access};
use tollbook_ledger::storage::Span;
use tollbook_ledger::verify::{self, DamageKind, Report, Verdict};
use tollbook_ledger::{DataDir, Ledger};
use tollbook_witness::{Divergence, external_checkpoint};

use crate::home::Home;
use crate::progress::{Progress, Unit};
use crate::service_paths;

const COPY_BYTES: usize = 1 << 20;

/// The result of a restore.
pub struct Restored {
    /// The verification of the copy. If it is damaged, nothing was put in place.
    pub report: Report,
    /// When its last block was sealed.
    pub sealed: Option<Timestamp>,
}

impl Home {
    /// Copies an archive into this folder, read-only.
    ///
    /// With `is_whole`, the operator asserts that nothing was signed after the archive was made. If the keys folder and the
    /// witnesses agree, the copy becomes writable.
    pub fn restore(
        &self,
        address: &Address,
        anchors: &verify::Options,
        is_whole: bool,
        progress: &dyn Progress,
    ) -> Result<Restored> {
        ensure!(
            !durable::exists(&self.data.ledger())?,
            tollbook_ledger::Error::AlreadyExists(self.data.root().to_owned())
        );
        let (archive, draft) = (
            tollbook_archive::open(address, Versions::Archived)?,
            DataDir::new(self.data.root().join(service_paths::RESTORING)),
        );
        // These are someone else's files, unless an interrupted restore left them.
        for folder in [self.data.snapshots(), self.data.tables(), self.data.cosigned()] {
            let is_free = durable::exists(draft.root())? || !durable::exists(&folder)?;
            ensure!(is_free, "{} is in the way; restore into a new folder", folder.display());
        }
        if let Some(rollback) = archive.remote().and_then(|remote| remote.rollback()) {
            ensure!(!is_whole, tollbook_ledger::Error::Damaged(rollback));
            progress.warn(&rollback);
        }
        durable::remove(draft.root())?;
        copy(&archive, &draft, progress)?;
        let mut report = crate::verify::verify(&draft, anchors, progress)?;
        if !report.damage.is_empty() && report.damage.iter().all(|damage| damage.kind == DamageKind::Snapshot) {
            progress
                .warn("the archive's snapshots are damaged, and are left out; queries will read the ledger instead");
            durable::remove(&draft.tables())?;
            durable::remove(&draft.snapshots())?;
            report = crate::verify::verify(&draft, anchors, progress)?;
        }
        if !matches!(report.verdict, Verdict::Intact | Verdict::Unanchored) {
            progress.warn(&format!("nothing was restored; the copy is in {}", draft.root().display()));
            return Ok(Restored { report, sealed: None });
        }
        let ledger = Ledger::open(&draft)?;
        if is_whole {
            self.check_nothing_was_signed_after(&ledger).inspect_err(|_| drop(durable::remove(draft.root())))?;
        } else {
            durable::replace(&self.data.restored(), format!("{address}\n").as_bytes(), Access::Shared)?;
        }
        // Move the ledger last: until it is in place, the restore can be repeated.
        for folder in [DataDir::snapshots, DataDir::tables, DataDir::cosigned, DataDir::ledger] {
            durable::remove(&folder(&self.data))?;
            if durable::exists(&folder(&draft))? {
                durable::rename(&folder(&draft), &folder(&self.data))?;
            }
        }
        durable::remove(draft.root())?;
        let _readers_can_do_without = Ledger::open(&self.data).and_then(|ledger| ledger.save_index());
        crate::snapshot::rebuild_trees(&self.data, progress)?;
        Ok(Restored { report, sealed: Some(ledger.last_block().header().time()) })
    }

    fn check_nothing_was_signed_after(&self, ledger: &Ledger) -> Result<()> {
        let (own, advice) = (ledger.checkpoint(), "restore it without --same-origin, and go on under a new origin");
        match self.keys.last_signed(ledger)? {
            Some(last) if *last == **own => {}
            Some(last) if last.size >= own.size => {
                bail!("these keys signed {} blocks, and the archive has {}; {advice}", last.size, own.size)
            }
            _ => bail!(
                "this copy of the keys is older than the archive, so it cannot say what was signed last; {advice}"
            ),
        }
        for witness in &self.settings.witnesses {
            let name = witness.key.name();
            let is_in_archive = match external_checkpoint(ledger.dir(), witness) {
                Ok(seen) => seen.root.is_some() && ledger.tree().root_at(seen.size)? == seen.root,
                Err(cause) if cause.is::<Divergence>() => false,
                Err(cause) => return Err(cause.context(format!("cannot ask witness {name} what was signed last"))),
            };
            ensure!(is_in_archive, "witness {name} has seen more than the archive has; {advice}");
        }
        Ok(())
    }
}

fn copy(from: &DataDir, to: &DataDir, progress: &dyn Progress) -> Result<()> {
    let folders = [from.ledger(), from.snapshots(), from.tables(), from.cosigned()].map(|folder| from.list(&folder));
    let paths = folders.into_iter().collect::<Result<Vec<_>, _>>()?.concat();
    // Verification will report any missing files.
    let files: Vec<_> =
        paths.iter().filter_map(|path| Some((to.root().join(from.name_of(path)), from.open(path).ok()?))).collect();
    progress.start("restore", Some(files.iter().map(|(_, file)| file.size()).sum()), Unit::Bytes);
    for (path, file) in files {
        durable::create_dir(path.parent().unwrap_or(to.root()), Access::Shared)?;
        let mut bytes = io::BufReader::with_capacity(COPY_BYTES, Span::new(&file, 0..file.size()));
        let written = durable::write_new(&path, Access::Shared, |copy| io::copy(&mut bytes, copy).map(drop));
        if let Some(cause) = from.remote().and_then(|remote| remote.outage()) {
            bail!(tollbook_ledger::Error::Unreachable { address: from.root().to_owned(), cause });
        }
        written.and_then(|()| durable::sync_parent(&path))?;
        progress.advance(file.size());
    }
    Ok(())
}
