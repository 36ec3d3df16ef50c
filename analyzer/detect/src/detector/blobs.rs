//! Blobs that are named by their hashes, in memory until they are saved to a folder.

use std::collections::{HashMap, HashSet};
use std::io::{BufWriter, Read};
use std::path::PathBuf;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tollbook_engine::{Error, Result};
use tollbook_ledger::Hash;
use tollbook_ledger::durable::{self, Access};

pub(super) type BlobName = [u8; 32];

const FASTEST_ZSTD: i32 = 1;

pub(super) struct Blobs {
    folder: Option<PathBuf>,
    held: HashMap<BlobName, Bytes>,
    unsaved: HashSet<BlobName>,
}

pub(super) fn unwritable(cause: impl std::fmt::Display) -> Error {
    Error::Invalid(format!("cannot encode the state of detection: {cause}"))
}

impl Blobs {
    pub(super) fn new(folder: Option<PathBuf>) -> Self {
        Self { folder, held: HashMap::new(), unsaved: HashSet::new() }
    }

    pub(super) fn add(&mut self, bytes: Vec<u8>) -> BlobName {
        let name = Hash::of(&bytes).0;
        self.held.insert(name, bytes.into_boxed_slice().into());
        self.unsaved.insert(name);
        name
    }

    pub(super) fn add_value(&mut self, value: &impl Serialize) -> Result<BlobName> {
        let encoder = BufWriter::new(zstd::Encoder::new(Vec::new(), FASTEST_ZSTD).map_err(unwritable)?);
        let encoder = postcard::to_io(value, encoder).map_err(unwritable)?.into_inner().map_err(unwritable)?;
        Ok(self.add(encoder.finish().map_err(unwritable)?))
    }

    /// `None` if it is missing or changed.
    fn get(&self, name: BlobName) -> Option<Bytes> {
        self.held.get(&name).cloned().or_else(|| {
            let mut bytes = Vec::new();
            durable::open_regular(&self.folder.as_ref()?.join(Hash(name).to_hex()))
                .ok()?
                .read_to_end(&mut bytes)
                .ok()?;
            (Hash::of(&bytes).0 == name).then(|| bytes.into())
        })
    }

    /// Gives a blob and keeps it in memory, so that it is there even if another process empties the folder.
    pub(super) fn hold(&mut self, name: BlobName) -> Option<Bytes> {
        self.get(name).inspect(|bytes| drop(self.held.insert(name, bytes.clone())))
    }

    pub(super) fn value<T: DeserializeOwned>(&self, name: BlobName) -> Option<T> {
        postcard::from_bytes(&zstd::decode_all(&self.get(name)?[..]).ok()?).ok()
    }

    pub(super) fn retain(&mut self, wanted: &HashSet<BlobName>) {
        self.held.retain(|name, _| wanted.contains(name));
        self.unsaved.retain(|name| wanted.contains(name));
    }

    pub(super) fn has_unsaved(&self) -> bool {
        !self.unsaved.is_empty()
    }

    /// Writes the new blobs, then calls `commit`, and then deletes all files but those of `wanted`.
    pub(super) fn save(&mut self, wanted: &HashSet<BlobName>, commit: impl FnOnce() -> Result<()>) -> Result<()> {
        self.retain(wanted);
        let Some(folder) = &self.folder else { return Ok(()) };
        let path = |name: &BlobName| folder.join(Hash(*name).to_hex());
        durable::create_dir(folder, Access::Shared)?;
        for (name, bytes) in self.held.iter().filter(|(name, _)| self.unsaved.contains(*name)) {
            durable::replace(&path(name), bytes, Access::Shared)?;
        }
        commit()?;
        self.unsaved.clear();
        let wanted: HashSet<PathBuf> = wanted.iter().map(path).collect();
        Ok(durable::list(folder)?.iter().filter(|it| !wanted.contains(*it)).try_for_each(|it| durable::remove(it))?)
    }
}
