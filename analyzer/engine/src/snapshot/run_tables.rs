//! Writing the run tables with a snapshot, and checking them against the ledger.

use std::path::Path;

use tollbook_attribution::{FileId, RunTables, TABLES_VERSION};
use tollbook_ledger::Error::{Changed, Damaged};
use tollbook_parquet::Encoded;
use tollbook_schemas::TableFile;

use crate::error::Result;
use crate::store::{RunFile, Store};

/// Writes the files whose runs have changed in `folder`. Returns all the files for the manifest, and whether any was written.
pub(super) fn write(store: &Store, folder: &Path) -> Result<(Vec<TableFile>, bool)> {
    let files = store.own_runs()?.write(|id, new| match new {
        Some(new) => {
            let saved = Encoded { bytes: new.bytes.into(), rows: new.rows }.save(
                &RunFile::prefix(id),
                TABLES_VERSION,
                folder,
            )?;
            Ok((TableFile { table: id.table.into(), ..saved }, true))
        }
        None => Ok((sealed(store, id).ok_or(Changed)?.listed.clone(), false)),
    })?;
    let is_new = files.iter().any(|(_, is_new)| *is_new);
    let mut files: Vec<TableFile> = files.into_iter().map(|(file, _)| file).collect();
    files.sort_by(|a, b| a.path.cmp(&b.path));
    Ok((files, is_new))
}

/// Compares the sealed files with `expected`, which was built from the ledger. Returns each damaged file, and what is wrong.
pub(super) fn audit(store: &Store, expected: &RunTables) -> Result<Vec<(String, String)>> {
    if store.run_files().is_empty() {
        return Ok(Vec::new());
    }
    let flaws = expected.write(|id, expected| {
        let Some(RunFile { listed, opened }) = sealed(store, id) else {
            return Ok(Some(("tables".into(), format!("the manifest lacks the file {}", RunFile::prefix(id)))));
        };
        // Ordinary verification reports a missing file.
        let flaw =
            match opened.clone().zip(expected).map(|(opened, expected)| RunTables::flaw(id, opened, expected.bytes)) {
                Some(Err(Damaged(cause))) => Some(cause),
                outcome => outcome.transpose()?.flatten().map(str::to_owned),
            };
        Ok(flaw.map(|flaw| (format!("tables/{}", listed.path), flaw)))
    })?;
    let has_more = store.run_files().len() > flaws.len();
    let more = has_more.then(|| ("tables".into(), "the manifest has more files of runs than the ledger gives".into()));
    Ok(flaws.into_iter().flatten().chain(more).collect())
}

fn sealed<'s>(store: &'s Store, id: FileId) -> Option<&'s RunFile> {
    let files = store.run_files();
    files.binary_search_by(|file| file.id().cmp(&id)).ok().map(|at| &files[at])
}
