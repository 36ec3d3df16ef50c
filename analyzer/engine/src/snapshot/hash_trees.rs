//! Storing each sealed file's hash tree, with which a query hashes only the bytes that it reads.

use std::collections::{BTreeMap, HashSet};
use std::io::Write;
use std::path::Path;

use rayon::prelude::*;
use tollbook_ledger::durable::{self, Access};
use tollbook_ledger::{DataDir, FileTree};
use tollbook_parquet::Sealed;
use tollbook_schemas::Manifest;

use crate::error::Result;
use crate::store::{Check, Store};

/// Writes the missing hash trees of a manifest's files, or with [`Check::Hash`] all of them, and deletes unused trees. Files that
/// are not yet published are read from `drafts`.
pub fn store_trees(store: &Store, manifest: &Manifest, drafts: Option<&Path>, check: Check) -> Result<()> {
    let dir = store.ledger().dir();
    let (folder, files) = (dir.root().join(FileTree::FOLDER), with_trees(dir, manifest)?);
    let published = store.manifest().map(|(_, newest)| with_trees(dir, newest)).transpose()?.unwrap_or_default();
    let wanted: HashSet<&str> = files.keys().chain(published.keys()).map(String::as_str).collect();
    durable::retain(&folder, |name| name.strip_suffix(".tree").is_some_and(|name| wanted.contains(name)))?;

    let path_of = |sealed: &Sealed| dir.root().join(FileTree::path_for(&sealed.file.path));
    let has_tree = |sealed: &Sealed| {
        path_of(sealed).symlink_metadata().is_ok_and(|found| found.len() == FileTree::stored_len(sealed.file.bytes))
    };
    let lacking: Vec<_> = files.values().filter(|sealed| check == Check::Hash || !has_tree(sealed)).collect();
    if !lacking.is_empty() {
        durable::create_dir(&folder, Access::Shared)?;
    }
    let store_one = |sealed: &&Sealed| -> Result<()> {
        let draft = drafts.map(|drafts| drafts.join(&sealed.file.path)).filter(|path| path.exists());
        if draft.is_none() && !sealed.place.exists() {
            return Ok(());
        }
        let tree = sealed.build_tree(dir, draft.as_ref().unwrap_or(&sealed.place))?;
        durable::remove(&path_of(sealed))?;
        Ok(durable::write_new(&path_of(sealed), Access::Shared, |stored| stored.write_all(tree.as_stored()))?)
    };
    // One damaged file must not leave the others without their trees.
    lacking.par_iter().map(store_one).collect::<Vec<_>>().into_iter().collect()
}

/// By name.
fn with_trees(dir: &DataDir, manifest: &Manifest) -> Result<BTreeMap<String, Sealed>> {
    let snapshots = manifest.files.iter().map(|file| Sealed::snapshot(dir, file));
    let tables = manifest.table_files().map(|file| Sealed::table(dir, file));
    let tables = tables.filter(|it| !it.as_ref().is_ok_and(|sealed| FileTree::of_one_leaf(&sealed.file).is_some()));
    snapshots.chain(tables).map(|sealed| Ok(sealed.map(|it| (it.file.path.clone(), it))?)).collect()
}
