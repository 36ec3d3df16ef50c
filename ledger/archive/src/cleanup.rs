//! Deleting the objects that the newest catalog does not name.

use std::collections::{BTreeMap, BTreeSet};

use tollbook_ledger::manifest::is_table_file;

use crate::bucket::Bucket;
use crate::catalog::{CATALOGS, Catalog, SEGMENTS, SNAPSHOTS, TABLES, TREES, stored_objects};
use crate::{Error, Result};

/// The most versions of one key that are deleted. Tollbook writes one; any others are someone else's.
const MAX_VERSIONS: usize = 100;

/// Which unused objects to delete after archiving.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cleanup {
    /// Only the previous catalog's segments. Snapshot and table files stay, since a query may be reading them.
    Replaced,
    All,
}

/// What a cleanup deleted, and what it could not.
#[derive(Default)]
pub struct CleanupSummary {
    pub deleted: u64,
    /// Earlier segments, snapshot files and table files that the bucket would not delete.
    pub locked: BTreeSet<LockedObject>,
    /// Whether the bucket keeps versions and would not list them, so that hidden ones may remain.
    pub may_hide_versions: bool,
}

/// An object that the bucket refused to delete.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct LockedObject {
    pub url: String,
    pub version: Option<String>,
}

impl Cleanup {
    /// Deletes unused objects. `catalog` has just been written as number `number`.
    pub(crate) fn run(
        self,
        bucket: &Bucket,
        number: u64,
        catalog: &Catalog,
        earlier: Option<&Catalog>,
    ) -> Result<CleanupSummary> {
        let replaced = earlier.into_iter().flat_map(Catalog::objects);
        let replaced = replaced.filter(|it| self == Self::All || it.key.starts_with(SEGMENTS));
        let mut found: BTreeMap<String, Option<String>> =
            replaced.map(|it| (it.key.clone(), it.version.clone())).collect();
        found.extend(number.checked_sub(2).map(|old| (Catalog::key(old), None)));
        if self == Self::All {
            stored_objects(bucket)?.into_keys().for_each(|key| _ = found.entry(key).or_default());
        }
        let (wanted, mut cleanup) = (catalog.keys(), CleanupSummary::default());
        let is_unwanted = |key: &str| !wanted.contains(key) && is_own(key);
        check_is_newest(bucket, number)?;
        for (key, version) in found.into_iter().filter(|(key, _)| is_unwanted(key)) {
            cleanup.delete_visible_versions(bucket, &key, version)?;
        }
        // A plain listing misses versions behind a delete marker, and those from before the bucket kept versions.
        for folder in [SEGMENTS, SNAPSHOTS, TABLES, TREES].into_iter().filter(|_| self == Self::All) {
            let versions = bucket.versions(folder)?;
            cleanup.may_hide_versions |= versions.is_none() && catalog.objects().any(|it| it.version.is_some());
            check_is_newest(bucket, number)?;
            for version in versions.into_iter().flatten().filter(|it| is_unwanted(&it.key)) {
                cleanup.delete(bucket, &version.key, Some(version.id))?;
            }
        }
        Ok(cleanup)
    }
}

impl CleanupSummary {
    /// Deletes the version that was archived, and then whichever is current.
    fn delete_visible_versions(&mut self, bucket: &Bucket, key: &str, mut archived: Option<String>) -> Result<()> {
        for _ in 0..MAX_VERSIONS {
            let version = match archived.take() {
                Some(version) => Some(version),
                None => match bucket.head(key, None)? {
                    Some(current) => current.version,
                    None => break,
                },
            };
            if !self.delete(bucket, key, version)? {
                break;
            }
        }
        Ok(())
    }

    fn delete(&mut self, bucket: &Bucket, key: &str, version: Option<String>) -> Result<bool> {
        let is_deleted = bucket.delete(key, version.as_deref())?;
        match is_deleted {
            // Catalogs and trees hold no text of events, so they are not reported.
            _ if key.starts_with(CATALOGS) || key.starts_with(TREES) => {}
            true => self.deleted += 1,
            false => _ = self.locked.insert(LockedObject { url: bucket.address.url(key), version }),
        }
        Ok(is_deleted)
    }
}

/// Fails if there is a newer catalog, which may use objects that this one does not.
fn check_is_newest(bucket: &Bucket, number: u64) -> Result<()> {
    match Catalog::newest(bucket)? {
        Some((newest, _)) if newest == number => Ok(()),
        _ => Err(Error::Invalid(format!("another machine is archiving to {}", bucket.address))),
    }
}

/// Whether Tollbook wrote this key. Users may keep other objects under the same prefix.
fn is_own(key: &str) -> bool {
    let is_snapshot_file = |name: &str| name.starts_with("events-") && name.ends_with(".parquet");
    match key.rsplit_once('/') {
        Some((SEGMENTS, name)) => name.ends_with(".segment") || name.ends_with(".index"),
        Some((SNAPSHOTS, name)) => is_snapshot_file(name),
        Some((TABLES, name)) => is_table_file(name),
        Some((TREES, name)) => name.strip_suffix(".tree").is_some_and(|it| is_snapshot_file(it) || is_table_file(it)),
        _ => Catalog::number(key).is_some(),
    }
}
