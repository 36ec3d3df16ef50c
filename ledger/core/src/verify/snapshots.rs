//! Checking that `snapshots/` holds the files of the newest manifest, and no others.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::walk::WalkSummary;
use super::{DamageKind, Report};
use crate::DataDir;
use crate::control::{SealedFile, sealed_files};
use crate::error::Result;
use crate::segment::{Form, Frame};

pub(super) fn check(dir: &DataDir, seen: &WalkSummary, report: &mut Report, progress: &dyn Fn(u64)) {
    let [newest, previous] = seen.manifests.each_ref().map(|block| files_of(block.as_ref()));
    let newest = match newest {
        Ok(files) => files,
        Err(cause) => {
            report.add(DamageKind::Snapshot, format!("the newest manifest cannot be read: {cause}"));
            return;
        }
    };
    // A manifest is sealed before its files are moved in and the old ones out.
    let publishing = dir.has(&dir.staging()).unwrap_or(false);
    let previous = previous.ok().filter(|_| publishing).unwrap_or_default();
    if dir.has(&dir.snapshots()).is_ok_and(|exists| !exists) && !publishing {
        if !newest.is_empty() {
            report.notices.push("there is no snapshots folder, so only the ledger was checked".into());
        }
        return;
    }

    let mut unfinished = false;
    let matches = |path: &Path, sealed: &SealedFile| {
        let found = dir.hash(path)?;
        progress(found.0);
        Ok(found == (sealed.bytes, sealed.hash))
    };
    for (name, sealed) in &newest {
        let path = dir.snapshots().join(name);
        let mut found: Result<bool> = matches(&path, sealed);
        if publishing && !matches!(found, Ok(true)) && matches!(matches(&dir.staging().join(name), sealed), Ok(true)) {
            (unfinished, found) = (true, Ok(true));
        }
        let cause = match found {
            Ok(true) => {
                report.snapshot_files += 1;
                continue;
            }
            Ok(false) => "this file does not match the hash in its manifest".into(),
            Err(cause) if cause.is_not_found() => "this file is in the manifest and is missing".into(),
            Err(cause) => cause.to_string(),
        };
        report.add(DamageKind::Snapshot, cause).in_file(dir, &path);
    }

    let mut folders = vec![dir.snapshots()];
    while let Some(folder) = folders.pop() {
        let paths = dir.list(&folder).unwrap_or_else(|cause| {
            report.add(DamageKind::Snapshot, cause.to_string()).in_file(dir, &folder);
            Vec::new()
        });
        for path in paths {
            let name = path.strip_prefix(dir.snapshots()).unwrap_or(&path);
            if path.is_dir() && !path.is_symlink() {
                folders.push(path);
            } else if newest.contains_key(name) {
            } else if previous.get(name).is_some_and(|sealed| matches!(matches(&path, sealed), Ok(true))) {
                unfinished = true;
            } else {
                report.add(DamageKind::Snapshot, "this file is in no manifest").in_file(dir, &path);
            }
        }
    }
    if unfinished {
        report.notices.push("the newest snapshot is sealed, and not yet wholly moved into place".into());
    }
}

fn files_of(block: Option<&(Frame, Vec<u8>)>) -> Result<BTreeMap<PathBuf, SealedFile>> {
    let Some((frame, stored)) = block.filter(|(frame, _)| frame.form != Form::Pruned) else {
        return Ok(BTreeMap::new());
    };
    let body = frame.open_body(stored).map_err(|cause| frame.damaged(cause))?;
    let files = sealed_files(frame, &body)?;
    Ok(files.into_iter().map(|file| (PathBuf::from(&file.path), file)).collect())
}
