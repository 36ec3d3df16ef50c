//! Which objects made up the data folder at one checkpoint.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::{Deserialize, Serialize};
use tollbook_ledger::FileTree;
use tollbook_ledger::{Hash, SignedCheckpoint};

use crate::bucket::{Bucket, Object};
use crate::versions::Version;
use crate::{Error, Result};

const FORMAT: u32 = 1;
pub(crate) const CATALOGS: &str = "catalogs";
pub(crate) const CHECKPOINTS: &str = "checkpoints";
pub(crate) const SEGMENTS: &str = "segments";
pub(crate) const SNAPSHOTS: &str = "snapshots";
pub(crate) const TABLES: &str = "tables";
pub(crate) const TREES: &str = FileTree::FOLDER;
/// Keys count down from here, so that the newest is listed first however many Object Lock retains.
const FIRST_KEY: u64 = 9_999_999_999;
const MAX_BYTES: u64 = 256 << 20;
const MAX_PASSED_OVER: usize = 100;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Catalog {
    format: u32,
    pub checkpoint: SignedCheckpoint,
    /// These three are by their files' names in the data folder's `ledger/`, `snapshots/` and `cosigned/`.
    pub segments: BTreeMap<String, Segment>,
    pub snapshots: BTreeMap<String, Object>,
    pub cosigned: BTreeMap<String, SignedCheckpoint>,
    /// By their names in `tables/`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tables: BTreeMap<String, Object>,
    /// The hash trees of `snapshots` and `tables`, by their files' names.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub trees: BTreeMap<String, Object>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Segment {
    pub shape: Hash,
    pub file: Object,
    pub index: Object,
}

impl Catalog {
    pub(crate) fn new(checkpoint: SignedCheckpoint) -> Self {
        let (segments, snapshots, cosigned, tables, trees) = Default::default();
        Self { format: FORMAT, checkpoint, segments, snapshots, cosigned, tables, trees }
    }

    /// The newest catalog and its number. `None` if nothing has been archived there.
    pub(crate) fn newest(bucket: &Bucket) -> Result<Option<(u64, Self)>> {
        bucket.list(CATALOGS, 1)?.pop().map(|first| Self::read(bucket, &first.key, None, first.bytes)).transpose()
    }

    /// As [`Self::newest`], but uses the bucket's versions to see past catalogs that were hidden, overwritten or planted.
    pub(crate) fn as_archived(bucket: &Bucket) -> Result<Option<(u64, Self)>> {
        let versions = bucket.versions(CATALOGS)?.unwrap_or_default();
        let oldest_of_each = versions.chunk_by(|a, b| a.key == b.key).filter_map(<[_]>::last);
        for Version { key, id, bytes } in oldest_of_each.take(MAX_PASSED_OVER) {
            match Self::read(bucket, key, Some(id.as_str()).filter(|id| *id != "null"), *bytes) {
                Ok(found) if found.1.later_checkpoint(bucket)?.is_none() => return Ok(Some(found)),
                Ok(_) | Err(Error::Ledger(_)) => {}
                Err(other) => return Err(other),
            }
        }
        Self::newest(bucket)
    }

    /// A checkpoint newer than this catalog. One exists only if a newer catalog was added meanwhile, or deleted.
    pub(crate) fn later_checkpoint(&self, bucket: &Bucket) -> Result<Option<Object>> {
        Ok(bucket.list_after(CHECKPOINTS, &Self::checkpoint_key(self.checkpoint.size))?.pop())
    }

    fn read(bucket: &Bucket, key: &str, version: Option<&str>, size: u64) -> Result<(u64, Self)> {
        let damaged = |cause: &str| tollbook_ledger::Error::Damaged(format!("{} {cause}", bucket.address.url(key)));
        let number = Self::number(key).filter(|_| size <= MAX_BYTES).ok_or_else(|| damaged("is no catalog"))?;
        let bytes = bucket.get(key, version, None)?.ok_or(tollbook_ledger::Error::Changed)?;
        #[derive(Deserialize)]
        struct Format {
            format: u32,
        }
        if let Ok(Format { format: newer @ 2.. }) = serde_json::from_slice(&bytes) {
            return Err(Error::Invalid(format!(
                "{} is an archive in format {newer}, which needs a newer Tollbook",
                bucket.address
            )));
        }
        let catalog: Self =
            serde_json::from_slice(&bytes).map_err(|cause| damaged(&format!("cannot be read: {cause}")))?;
        // `restore` creates files with these names, so they must not be paths.
        let mut names = catalog
            .segments
            .keys()
            .chain(catalog.snapshots.keys())
            .chain(catalog.tables.keys())
            .chain(catalog.cosigned.keys());
        if names.any(|name| name.is_empty() || name.starts_with('.') || name.contains(['/', '\0'])) {
            return Err(damaged("names a file outside its folder").into());
        }
        Ok((number, catalog))
    }

    pub(crate) fn key(number: u64) -> String {
        format!("{CATALOGS}/{:010}.json", FIRST_KEY.saturating_sub(number))
    }

    pub(crate) fn number(key: &str) -> Option<u64> {
        let counted_down = key.strip_prefix(CATALOGS)?.strip_prefix('/')?.strip_suffix(".json")?.parse().ok()?;
        FIRST_KEY.checked_sub(counted_down).filter(|number| Self::key(*number) == key)
    }

    pub(crate) fn checkpoint_key(size: u64) -> String {
        format!("{CHECKPOINTS}/{size:020}.checkpoint")
    }

    pub(crate) fn objects(&self) -> impl Iterator<Item = &Object> {
        self.segments
            .values()
            .flat_map(|it| [&it.file, &it.index])
            .chain(self.snapshots.values())
            .chain(self.tables.values())
            .chain(self.trees.values())
    }

    pub(crate) fn keys(&self) -> HashSet<&str> {
        self.objects().map(|it| it.key.as_str()).collect()
    }
}

/// All that is under `segments/`, `snapshots/`, `tables/` and `cache/trees/`, by key.
pub(crate) fn stored_objects(bucket: &Bucket) -> Result<HashMap<String, Object>> {
    let mut stored = HashMap::new();
    for folder in [SEGMENTS, SNAPSHOTS, TABLES, TREES] {
        stored.extend(bucket.list(folder, usize::MAX)?.into_iter().map(|object| (object.key.clone(), object)));
    }
    Ok(stored)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_catalog_that_format_1_stored_still_reads_whole() {
        let checkpoint = "fixture.example/format-1\n4\nPm2Rqw1WkEEdpKcFIOdh+NOwRX7CQIldeOL4ZYiPYMI=\n\n\
                          — fixture.example/format-1 UT934HZZCGkSq9T4LZJRsvs630GMM1xnWNOP32F+6TC5NdGt/nkhs/XrubPsUUs9bNMz2wDd1JX44EwUKBbDEgTcYgs=\n";
        let object = json!({"key": "segments/a", "bytes": 5, "etag": "e", "version": "v"});
        let stored = json!({
            "format": 1, "checkpoint": checkpoint, "snapshots": {"b": object}, "cosigned": {"c": checkpoint},
            "segments": {"a": {"shape": Hash::of(b"a shape"), "file": object, "index": object}},
        });
        assert_eq!(json!(serde_json::from_value::<Catalog>(stored.clone()).unwrap()), stored);
        assert_eq!(Catalog::key(1), "catalogs/9999999998.json");
        assert_eq!(Catalog::checkpoint_key(7), "checkpoints/00000000000000000007.checkpoint");
    }
}
