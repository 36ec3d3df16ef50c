//! Storing each snapshot file's hash tree, with which a query hashes only the bytes that it reads.

use std::collections::HashSet;
use std::io::Write;
use std::path::Path;

use rayon::prelude::*;
use tollbook_ledger::FileTree;
use tollbook_ledger::durable::{self, Access};
use tollbook_schemas::SnapshotFile;

use crate::error::Result;
use crate::held_open_files::Pinned;
use crate::store::{Check, CheckedFile, Store, sealed};

/// Writes the missing hash trees of `files`, or with [`Check::Hash`] all of them, and deletes unused trees. Files that are not
/// yet published are read from `drafts`.
pub fn store_trees(store: &Store, files: &[SnapshotFile], drafts: Option<&Path>, check: Check) -> Result<()> {
    let dir = store.ledger().dir();
    let folder = dir.root().join(FileTree::FOLDER);
    let path_of = |file: &SnapshotFile| dir.root().join(FileTree::path_for(&file.path));
    let published = store.manifest().into_iter().flat_map(|(_, manifest)| &manifest.files);
    let wanted: HashSet<_> = files.iter().chain(published).map(path_of).collect();
    durable::list(&folder)?.iter().filter(|path| !wanted.contains(*path)).try_for_each(|path| durable::remove(path))?;

    let has_tree = |file: &SnapshotFile| {
        path_of(file).symlink_metadata().is_ok_and(|found| found.len() == FileTree::stored_len(file.bytes))
    };
    let lacking: Vec<_> = files.iter().filter(|file| check == Check::Hash || !has_tree(file)).collect();
    if !lacking.is_empty() {
        durable::create_dir(&folder, Access::Shared)?;
    }
    let store_one = |file: &&SnapshotFile| -> Result<()> {
        let draft = drafts.map(|drafts| drafts.join(&file.path)).filter(|path| path.exists());
        let pinned = Pinned::open(&draft.unwrap_or_else(|| store.path_of(file)))?;
        let tree = CheckedFile::new(dir, sealed(file)?, Some(pinned)).build_tree()?;
        durable::remove(&path_of(file))?;
        Ok(durable::write_new(&path_of(file), Access::Shared, |stored| stored.write_all(tree.as_stored()))?)
    };
    // One damaged file must not leave the others without their trees.
    lacking.par_iter().map(store_one).collect::<Vec<_>>().into_iter().collect()
}
