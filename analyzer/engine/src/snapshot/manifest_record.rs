//! The record that seals a manifest. It describes the new files, and points to earlier records for the others.

use std::collections::HashMap;

use tollbook_ledger::manifest::Part;
use tollbook_ledger::{Ledger, Ranges};
use tollbook_schemas::{AddedFiles, KeptFiles, Manifest, ManifestRecord, SnapshotFile, TableFile};

use crate::error::Result;

/// A verifier of format 1 needs each manifest to list every snapshot file, at about 50 bytes each. Past this many, the list
/// is left out, and the block's format tells that verifier that it cannot check the ledger.
pub const MAX_LISTED_FILES: usize = 1000;
/// Descriptions are copied from earlier records, so that there are few to read, until a record has this many.
const MAX_MERGED_FILES: usize = 64;

/// The record for `manifest`, to be sealed as the next manifest of `ledger`.
pub fn manifest_record(ledger: &Ledger, manifest: &Manifest) -> Result<ManifestRecord> {
    Ok(after(ledger.manifest_parts(&ledger.manifest(0)?.unwrap_or_default())?, manifest))
}

fn after(mut parts: Vec<Part<SnapshotFile, TableFile>>, manifest: &Manifest) -> ManifestRecord {
    let mut files: HashMap<&str, &SnapshotFile> = manifest.files.iter().map(|it| (it.path.as_str(), it)).collect();
    let mut tables: Vec<&TableFile> = manifest.tables.iter().collect();
    parts.retain(|part| part.seq.is_some());
    for part in &mut parts {
        part.files.retain(|(_, file)| files.get(&*file.path) == Some(&file) && files.remove(&*file.path).is_some());
        part.tables
            .retain(|(_, file)| tables.iter().position(|it| *it == file).map(|at| tables.swap_remove(at)).is_some());
    }
    let mut added =
        AddedFiles { files: files.into_values().cloned().collect(), tables: tables.into_iter().cloned().collect() };

    // As in a binary counter, a part is merged once it is no larger than what is being added.
    let count = |part: &Part<_, _>| part.files.len() + part.tables.len();
    parts.sort_by_key(|part| std::cmp::Reverse(count(part)));
    let is_small = |part: usize, own: usize| part == 0 || (part <= own && part + own <= MAX_MERGED_FILES);
    while let Some(part) = parts.pop_if(|part| is_small(count(part), added.files.len() + added.tables.len())) {
        added.files.extend(part.files.into_iter().map(|(_, file)| file));
        added.tables.extend(part.tables.into_iter().map(|(_, file)| file));
    }
    added.files.sort_by_key(|file| file.first_block);

    let kept = |part: &Part<_, _>| KeptFiles {
        seq: part.seq.unwrap_or_default(),
        files: places(&part.files),
        tables: places(&part.tables),
    };
    let is_listed = manifest.files.len() <= MAX_LISTED_FILES;
    ManifestRecord {
        rows_version: manifest.rows_version,
        as_of: manifest.as_of,
        files: is_listed.then(|| manifest.files.iter().map(SnapshotFile::listed).collect()),
        added: Some(added),
        kept: parts.iter().map(kept).collect(),
    }
}

fn places<E>(entries: &[(u64, E)]) -> Vec<[u64; 2]> {
    entries.iter().map(|(place, _)| *place).collect::<Ranges>().into()
}
