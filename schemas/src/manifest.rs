use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Record;

/// Everything that `snapshots/` and `tables/` should hold: a [`ManifestRecord`], with the files that it keeps filled in.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Manifest {
    pub rows_version: u32,
    pub as_of: Option<u64>,
    /// In `seq` order.
    pub files: Vec<SnapshotFile>,
    /// The table files that belong to no one snapshot file, in order of their paths.
    pub tables: Vec<TableFile>,
}

/// Everything that `snapshots/` and `tables/` should hold. Each manifest replaces the one before.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ManifestRecord {
    /// The version of the function that turned records into rows.
    pub rows_version: u32,
    /// How many records the ledger had when the files were planned. If absent, all before the manifest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub as_of: Option<u64>,
    /// Every file of `snapshots/`. Absent only in a block of format 2.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub files: Option<Vec<ListedFile>>,
    /// The files that this record describes. If absent, `files` describes them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub added: Option<AddedFiles>,
    /// The other files, which earlier manifests describe.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kept: Vec<KeptFiles>,
}

/// What a verifier needs to know of a snapshot file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ListedFile {
    /// Relative to `snapshots/`.
    pub path: String,
    pub bytes: u64,
    pub hash: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AddedFiles {
    pub files: Vec<SnapshotFile>,
    /// Table files that belong to no one snapshot file.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tables: Vec<TableFile>,
}

/// Files that the manifest at `seq` added. Each list has runs of places in its lists, as the first and the last, from 0.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct KeptFiles {
    pub seq: u64,
    pub files: Vec<[u64; 2]>,
    pub tables: Vec<[u64; 2]>,
}

/// A Parquet file with the rows of all the events in a range of blocks. Hashes are BLAKE3, in base64.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SnapshotFile {
    /// Relative to `snapshots/`.
    pub path: String,
    pub bytes: u64,
    pub hash: String,
    pub first_block: u64,
    pub last_block: u64,
    /// The first and the last `seq` of those blocks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seqs: Option<[u64; 2]>,
    pub rows: u64,
    /// A hash of the rows' values, which does not depend on how Parquet stores them.
    pub rows_hash: String,
    #[schemars(with = "String")]
    pub min_time: Timestamp,
    #[schemars(with = "String")]
    pub max_time: Timestamp,
    /// A hash of the runs that its events were bound to, and of their phases. The file is stale once it differs.
    pub attribution_hash: String,
    /// What each rollup's query returns for these rows.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rollups: Vec<TableFile>,
}

/// A Parquet file with some rows of a table that is derived from the ledger.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TableFile {
    pub table: String,
    /// Identifies the definition that gave the rows. A file of another version is not read.
    pub version: String,
    /// Relative to `tables/`. Files with the same content have the same path.
    pub path: String,
    pub bytes: u64,
    pub hash: String,
    pub rows: u64,
    /// The least and the greatest value of some columns, with times in nanoseconds. A rollup has its snapshot file's instead.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub bounds: BTreeMap<String, [i64; 2]>,
}

impl Manifest {
    /// Everything that `tables/` should hold.
    pub fn table_files(&self) -> impl Iterator<Item = &TableFile> {
        self.files.iter().flat_map(|file| &file.rollups).chain(&self.tables)
    }
}

impl SnapshotFile {
    pub fn listed(&self) -> ListedFile {
        ListedFile { path: self.path.clone(), bytes: self.bytes, hash: self.hash.clone() }
    }
}

impl Record for ManifestRecord {
    const TYPE: &'static str = "manifest";
}
