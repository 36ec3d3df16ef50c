//! The files that a manifest seals. It describes only those that it adds, and points to earlier manifests for the rest.

use std::collections::BTreeMap;
use std::path::{Component, Path};

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::control::{MANIFEST, SealedFile};
use crate::error::{Error, Result};
use crate::{Body, Class, DataDir, Ledger, Ranges, Record, durable};

/// How much of its hash a table file has in its name.
pub const TABLE_HASH_DIGITS: usize = 20;

/// The files that one manifest describes and the newest still has, each with its place in that manifest's list.
pub struct Part<F, T> {
    /// `None` for a manifest that has no `added`, and so cannot be pointed to.
    pub seq: Option<u64>,
    pub files: Vec<(u64, F)>,
    pub tables: Vec<(u64, T)>,
}

/// All that a manifest seals, in order of their names.
#[derive(Default, PartialEq)]
pub struct SealedFiles {
    pub snapshots: Vec<SealedFile>,
    pub tables: Vec<SealedFile>,
}

#[derive(Deserialize)]
struct Stored<F, T> {
    added: Option<Lists<F, T>>,
    #[serde(default)]
    kept: Vec<Kept>,
}

#[derive(Deserialize)]
struct Lists<F, T> {
    files: Vec<F>,
    #[serde(default = "Vec::new")]
    tables: Vec<T>,
}

#[derive(Deserialize)]
struct Kept {
    seq: u64,
    files: Ranges,
    tables: Ranges,
}

#[derive(Deserialize)]
struct FileList<L> {
    files: Option<L>,
}

#[derive(Deserialize)]
struct WithRollups {
    #[serde(flatten)]
    file: SealedFile,
    #[serde(default)]
    rollups: Vec<SealedFile>,
}

impl Ledger {
    /// The body of the newest manifest block, or with `skipped` an earlier one. It is empty if that was pruned.
    pub fn manifest(&self, skipped: usize) -> Result<Option<Body>> {
        let blocks = self.blocks_in(0..u64::MAX, Some(Class::Manifest)).rev().take(skipped + 1);
        blocks.collect::<Result<Vec<_>>>()?.get(skipped).map(|block| self.read(block)).transpose()
    }

    /// The descriptions of a manifest's snapshot files, as `F`, and of its other table files, as `T`.
    pub fn manifest_parts<F: DeserializeOwned, T: DeserializeOwned>(&self, manifest: &Body) -> Result<Vec<Part<F, T>>> {
        parts(manifest, |seq| self.manifest_at(seq))
    }

    /// The files of [`Self::manifest`].
    pub fn sealed_files(&self, skipped: usize) -> Result<SealedFiles> {
        SealedFiles::of(&self.manifest(skipped)?.unwrap_or_default(), |seq| self.manifest_at(seq))
    }

    /// The blocks of the newest manifest and of those that it points to, which must not be pruned.
    pub fn needed_manifests(&self) -> Result<Ranges> {
        let body = self.manifest(0)?.unwrap_or_default();
        let parts = self.manifest_parts::<IgnoredAny, IgnoredAny>(&body)?;
        let seqs: Ranges = parts.iter().filter_map(|part| part.seq).chain(body.records().map(|it| it.seq)).collect();
        self.blocks_holding(&seqs, Some(Class::Manifest)).map(|block| Ok(block?.header().number)).collect()
    }

    fn manifest_at(&self, seq: u64) -> Result<Option<Body>> {
        let block = self.blocks_holding(&(seq..seq + 1).into(), Some(Class::Manifest)).next().transpose()?;
        block.map(|block| self.read(&block)).transpose()
    }
}

impl SealedFiles {
    /// `read` gives the body of the manifest block that holds a `seq`.
    pub(crate) fn of(manifest: &Body, read: impl Fn(u64) -> Result<Option<Body>>) -> Result<Self> {
        let mut sealed = Self::default();
        for part in parts::<WithRollups, SealedFile>(manifest, read)? {
            for (_, WithRollups { file, rollups }) in part.files {
                sealed.snapshots.push(file);
                sealed.tables.extend(rollups);
            }
            sealed.tables.extend(part.tables.into_iter().map(|(_, file)| file));
        }
        Ok(Self { snapshots: in_order(sealed.snapshots)?, tables: in_order(sealed.tables)? })
    }
}

/// Whether a name is of the form `TABLE-HASH.parquet`. Nothing else in `tables/` is ever deleted, since it may be a user's.
pub fn is_table_file(name: &str) -> bool {
    let hash = name.strip_suffix(".parquet").and_then(|stem| stem.rsplit_once('-')).map_or("", |(_, hash)| hash);
    hash.len() == TABLE_HASH_DIGITS && hash.bytes().all(|digit| digit.is_ascii_hexdigit())
}

/// Deletes the files in `tables/`, except for those that `is_kept` accepts.
pub fn remove_table_files(dir: &DataDir, is_kept: impl Fn(&str) -> bool) -> Result<()> {
    durable::retain(&dir.tables(), |name| !is_table_file(name) || is_kept(name))
}

/// A manifest's list of all the files in `snapshots/`, in order of their names. `None` if it has no such list.
pub(crate) fn listed_files(manifest: &Body) -> Result<Option<Vec<SealedFile>>> {
    parse::<FileList<_>>(manifest)?.map_or(Some(Vec::new()), |(_, list)| list.files).map(in_order).transpose()
}

/// Whether a verifier that knows only format 1 would miss this manifest's files, and so report them as damage.
#[cfg(feature = "write")]
pub(crate) fn lacks_list(manifest: &Body) -> bool {
    matches!(parse::<FileList<IgnoredAny>>(manifest), Ok(Some((_, FileList { files: None }))))
}

fn parse<T: DeserializeOwned>(manifest: &Body) -> Result<Option<(u64, T)>> {
    let parse = |record: Record| Ok(record.parse(MANIFEST)?.map(|parsed| (record.seq, parsed)));
    manifest.records().last().map_or(Ok(None), parse)
}

fn parts<F: DeserializeOwned, T: DeserializeOwned>(
    manifest: &Body,
    read: impl Fn(u64) -> Result<Option<Body>>,
) -> Result<Vec<Part<F, T>>> {
    fn chosen<E>(all: Vec<E>, places: &Ranges) -> Vec<(u64, E)> {
        (0..).zip(all).filter(|(place, _)| places.contains(*place)).collect()
    }
    let part = |seq, lists: Lists<F, T>, files: &Ranges, tables: &Ranges| Part {
        seq,
        files: chosen(lists.files, files),
        tables: chosen(lists.tables, tables),
    };
    let all = Ranges::from(0..u64::MAX);
    let Some((own_seq, Stored { added: Some(added), kept })) = parse(manifest)? else {
        return Ok(Vec::from_iter(parse(manifest)?.map(|(_, lists)| part(None, lists, &all, &all))));
    };
    let mut parts = Vec::new();
    for (seq, kept) in BTreeMap::from_iter(kept.into_iter().map(|kept| (kept.seq, kept))) {
        let earlier = if seq < own_seq { read(seq)? } else { None };
        let earlier = earlier.map(|body| parse::<Stored<F, T>>(&body)).transpose()?.flatten();
        let Some(added) = earlier.filter(|(found, _)| *found == seq).and_then(|(_, stored)| stored.added) else {
            return Err(Error::Damaged(format!(
                "the manifest at seq {own_seq} needs one at seq {seq}, which is not there"
            )));
        };
        parts.push(part(Some(seq), added, &kept.files, &kept.tables));
    }
    parts.push(part(Some(own_seq), added, &all, &all));
    Ok(parts)
}

/// Whoever holds the key writes the manifest, and must not be able to point a reviewer's program at other files.
fn in_order(mut files: Vec<SealedFile>) -> Result<Vec<SealedFile>> {
    if !files.iter().all(|file| Path::new(&file.path).components().all(|part| matches!(part, Component::Normal(_)))) {
        return Err(Error::Damaged("a manifest names a file outside its folder".into()));
    }
    files.sort_by(|a, b| a.path.cmp(&b.path));
    files.dedup();
    Ok(files)
}
