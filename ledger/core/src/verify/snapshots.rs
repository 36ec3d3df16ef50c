//! Checking that `snapshots/` holds the files of the newest manifest and no others, and that its files in `tables/` are unchanged.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use tollbook_text::counted;

use super::walk::WalkSummary;
use super::{DamageKind, Report};
use crate::control::SealedFile;
use crate::error::{Error, Result};
use crate::manifest::{SealedFiles, listed_files};
use crate::segment::{Form, Frame, Segment};
use crate::{Body, DataDir};

const CHANGED: &str = "this file does not match the hash in its manifest";

pub(super) fn check(dir: &DataDir, seen: &WalkSummary, report: &mut Report, progress: &dyn Fn(u64)) {
    let files_of = |at: usize| sealed_files(dir, seen, seen.manifests[at].as_ref());
    let SealedFiles { snapshots, tables } = match files_of(0) {
        Ok(files) => files,
        Err(cause) => {
            report.add(DamageKind::Snapshot, format!("the newest manifest cannot be read: {cause}"));
            return;
        }
    };
    let matches = |path: &Path, sealed: &SealedFile| {
        let found = dir.hash(path)?;
        progress(found.0);
        Ok(found == (sealed.bytes, sealed.hash))
    };
    let by_name = |files: Vec<SealedFile>| -> BTreeMap<PathBuf, SealedFile> {
        files.into_iter().map(|file| (PathBuf::from(&file.path), file)).collect()
    };
    let newest = by_name(snapshots);
    // A manifest is sealed before its files are moved in and the old ones out.
    let publishing = dir.has(&dir.staging()).unwrap_or(false);
    let previous = by_name(publishing.then(|| files_of(1).ok()).flatten().unwrap_or_default().snapshots);
    check_tables(dir, &tables, publishing, report, &matches);
    if dir.has(&dir.snapshots()).is_ok_and(|exists| !exists) && !publishing {
        if !newest.is_empty() {
            report.notices.push("there is no snapshots folder, so only the ledger was checked".into());
        }
        return;
    }

    let mut unfinished = false;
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
            Ok(false) => CHANGED.into(),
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

/// A missing or unlisted file is no damage here: a query computes the first, and does not read the second.
fn check_tables(
    dir: &DataDir,
    tables: &[SealedFile],
    publishing: bool,
    report: &mut Report,
    matches: &dyn Fn(&Path, &SealedFile) -> Result<bool>,
) {
    let mut missing = 0;
    for sealed in tables {
        let path = dir.tables().join(&sealed.path);
        match matches(&path, sealed) {
            Ok(true) => {}
            Ok(false) => report.add(DamageKind::Snapshot, CHANGED).in_file(dir, &path),
            Err(cause) if cause.is_not_found() => missing += 1,
            Err(cause) => report.add(DamageKind::Snapshot, cause.to_string()).in_file(dir, &path),
        }
    }
    if missing > 0 && !publishing && dir.has(&dir.tables()).unwrap_or(false) {
        report.notices.push(format!("tables/ lacks {}; `tollbook snapshot` rebuilds them", counted(missing, "file")));
    }
}

fn sealed_files(dir: &DataDir, seen: &WalkSummary, block: Option<&(Frame, Vec<u8>)>) -> Result<SealedFiles> {
    let Some((frame, stored)) = block.filter(|(frame, _)| frame.form != Form::Pruned) else {
        return Ok(SealedFiles::default());
    };
    let body = frame.open_body(stored).map_err(|cause| frame.damaged(cause))?;
    let earlier = |seq| -> Result<Option<Body>> {
        let Some(place) = seen.manifest_places.get(&seq) else { return Ok(None) };
        let segment = Segment::open(dir, place.segment)?;
        let frame = segment.frame_at(place.offset)?.filter(|frame| frame.header_hash == place.header_hash);
        segment.body(&frame.ok_or(Error::Changed)?).map(Some)
    };
    let sealed = SealedFiles::of(&body, earlier)?;
    // Otherwise a verifier that reads only the list would vouch for other files than queries read.
    match listed_files(&body)? {
        Some(listed) if listed != sealed.snapshots => Err(frame.damaged("it lists other files than it describes")),
        _ => Ok(sealed),
    }
}
