//! An archive as a data folder that can be read.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use bytes::Bytes;
use hashlink::LruCache;
use tollbook_ledger::DataDir;
use tollbook_ledger::FileTree;
use tollbook_ledger::remote::{Remote, RemoteAudit, Source};
use tollbook_text::counted;

use crate::bucket::{Bucket, Object};
use crate::catalog::{CHECKPOINTS, Catalog, stored_objects};
use crate::index::Index;
use crate::{Address, Error, Result};

const PAGE_BYTES: u64 = 256 << 10;
const KEPT_PAGES: usize = 256;
/// Read-ahead: a request fetches twice as many pages as were just read in sequence, up to this many.
const MAX_PAGES_AT_ONCE: u64 = 32;

/// Which version to read of an object that someone has replaced or hidden.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Versions {
    /// What is there now, so that the change is seen.
    Current,
    /// What was archived, if the bucket has kept it.
    Archived,
}

#[derive(Debug)]
struct Archive {
    bucket: Bucket,
    rollback: Option<String>,
    catalog: Catalog,
    files: BTreeMap<String, File>,
    listed: HashMap<String, Object>,
    indexes: OnceLock<HashMap<String, Index>>,
    pages: Mutex<LruCache<(String, u64), Bytes>>,
    outage: OnceLock<String>,
}

#[derive(Debug)]
enum File {
    Text(String),
    Stored { object: Object, is_as_archived: bool },
    Missing,
}

/// Opens an archive as a read-only data folder, as of its newest catalog.
pub fn open(address: &Address, versions: Versions) -> Result<DataDir> {
    let (bucket, mut last_number) = (Bucket::new(address)?, None);
    loop {
        let found = match versions {
            Versions::Current => Catalog::newest(&bucket)?,
            Versions::Archived => Catalog::as_archived(&bucket)?,
        };
        let Some((number, catalog)) = found else { return Err(no_catalog(&bucket)?) };
        let (listed, later) = (stored_objects(&bucket)?, catalog.later_checkpoint(&bucket)?);
        let lacks_objects = catalog.objects().any(|it| !listed.contains_key(&it.key));
        if (lacks_objects || later.is_some()) && last_number.replace(number) != Some(number) {
            // `archive` may have been running. If the same catalog is found again, it was not.
            continue;
        }
        let rollback = later.map(|later| {
            let size = catalog.checkpoint.size;
            format!("{address} has {}, and its newest catalog covers only {size} blocks: it was rolled back", later.key)
        });
        let file = |archived: &Object| -> Result<File> {
            let current = listed.get(&archived.key);
            let is_as_archived = current.is_some_and(|it| it.has_the_bytes_of(archived));
            let wanted = archived.version.as_deref().filter(|_| versions == Versions::Archived && !is_as_archived);
            let locked = wanted.map(|version| bucket.head(&archived.key, Some(version))).transpose()?.flatten();
            Ok(locked.or(current.cloned()).map_or(File::Missing, |object| File::Stored { object, is_as_archived }))
        };
        let mut files = BTreeMap::from([("ledger/checkpoint".to_owned(), File::Text(catalog.checkpoint.to_string()))]);
        files
            .extend(catalog.cosigned.iter().map(|(name, it)| (format!("cosigned/{name}"), File::Text(it.to_string()))));
        for (name, segment) in &catalog.segments {
            files.insert(format!("ledger/{name}"), file(&segment.file)?);
        }
        for (name, object) in &catalog.snapshots {
            files.insert(format!("snapshots/{name}"), file(object)?);
        }
        for (name, object) in &catalog.tables {
            files.insert(format!("tables/{name}"), file(object)?);
        }
        for (name, object) in &catalog.trees {
            files.insert(FileTree::path_for(name), file(object)?);
        }
        let ((indexes, outage), pages) = (Default::default(), Mutex::new(LruCache::new(KEPT_PAGES)));
        let archive = Archive { bucket, rollback, catalog, files, listed, indexes, pages, outage };
        return Ok(DataDir::of_remote(&address.to_string(), Arc::new(archive)));
    }
}

fn no_catalog(bucket: &Bucket) -> Result<Error> {
    let address = &bucket.address;
    Ok(match bucket.list(CHECKPOINTS, 1)?.is_empty() {
        true => Error::Invalid(format!("nothing has been archived at {address}; `tollbook archive` does that")),
        false => {
            tollbook_ledger::Error::Damaged(format!("{address} has checkpoints, and its catalogs are gone")).into()
        }
    })
}

impl Archive {
    /// Fetches every index at once, since a query needs them all. An index that was changed is ignored.
    fn indexes(&self) -> Result<&HashMap<String, Index>> {
        if let Some(indexes) = self.indexes.get() {
            return Ok(indexes);
        }
        let sound = self.catalog.segments.iter().filter(|(_, it)| self.is_as_archived(&it.index));
        let (names, keys): (Vec<_>, Vec<_>) =
            sound.map(|(name, it)| (format!("ledger/{name}"), it.index.key.as_str())).unzip();
        let fetched = names.into_iter().zip(self.bucket.get_all(&keys)?);
        Ok(self.indexes.get_or_init(|| fetched.filter_map(|(name, it)| Some((name, Index::decode(it?)))).collect()))
    }

    fn is_as_archived(&self, archived: &Object) -> bool {
        self.listed.get(&archived.key).is_some_and(|it| it.has_the_bytes_of(archived))
    }

    fn page(&self, object: &Object, number: u64) -> Result<Bytes> {
        let mut pages = self.pages.lock().unwrap_or_else(PoisonError::into_inner);
        let id = |number| (object.key.clone(), number);
        if let Some(page) = pages.get(&id(number)) {
            return Ok(page.clone());
        }
        let in_a_row = (0..number)
            .rev()
            .take(MAX_PAGES_AT_ONCE as usize / 2)
            .take_while(|it| pages.contains_key(&id(*it)))
            .count();
        let wanted = number * PAGE_BYTES..((number + (2 * in_a_row as u64).max(1)) * PAGE_BYTES).min(object.bytes);
        let fetched = self.bucket.get(&object.key, object.version.as_deref(), Some(wanted))?;
        let fetched = fetched.ok_or_else(|| {
            Error::Invalid("the archive was brought up to date while it was being read; run the command again".into())
        })?;
        for (number, page) in (number..).zip(fetched.chunks(PAGE_BYTES as usize)) {
            pages.insert(id(number), Bytes::copy_from_slice(page));
        }
        Ok(fetched.slice(..fetched.len().min(PAGE_BYTES as usize)))
    }

    /// After one failure every request fails at once. Otherwise each block would wait again for an unreachable bucket.
    fn attempt<T>(&self, request: impl FnOnce() -> Result<T>) -> io::Result<T> {
        if let Some(cause) = self.outage.get() {
            return Err(io::Error::other(cause.clone()));
        }
        request().map_err(|cause| {
            let cause = if let Error::Request { cause, .. } = cause { cause } else { cause.to_string() };
            io::Error::other(self.outage.get_or_init(|| cause).clone())
        })
    }
}

impl Remote for Archive {
    fn list(&self, folder: &str) -> Vec<String> {
        let prefix = format!("{folder}/");
        self.files
            .range(prefix.clone()..)
            .map(|(name, _)| name)
            .take_while(|name| name.starts_with(&prefix))
            .cloned()
            .collect()
    }

    fn size(&self, name: &str) -> Option<u64> {
        match self.files.get(name)? {
            File::Text(text) => Some(text.len() as u64),
            File::Stored { object, .. } => Some(object.bytes),
            File::Missing => None,
        }
    }

    fn read_at(&self, name: &str, buffer: &mut [u8], offset: u64, source: Source) -> io::Result<usize> {
        let wanted = buffer.len();
        let mut fill =
            |bytes: &[u8], from: u64| io::Read::read(&mut bytes.get(from as usize..).unwrap_or_default(), buffer);
        match self.files.get(name) {
            Some(File::Text(text)) => fill(text.as_bytes(), offset),
            Some(File::Stored { object, .. }) if offset >= object.bytes => Ok(0),
            Some(File::Stored { object, .. }) => {
                let indexes = (source == Source::Index).then(|| self.attempt(|| self.indexes())).transpose()?;
                match indexes.and_then(|indexes| indexes.get(name)?.get(offset, wanted)) {
                    Some(bytes) => fill(bytes, 0),
                    None => fill(&self.attempt(|| self.page(object, offset / PAGE_BYTES))?, offset % PAGE_BYTES),
                }
            }
            Some(File::Missing) | None => Err(io::ErrorKind::NotFound.into()),
        }
    }

    fn locate(&self, name: &str) -> Option<(String, bool)> {
        let File::Stored { object, is_as_archived } = self.files.get(name)? else { return None };
        Some((self.bucket.address.url(&object.key), *is_as_archived))
    }

    fn outage(&self) -> Option<String> {
        self.outage.get().cloned()
    }

    fn rollback(&self) -> Option<String> {
        self.rollback.clone()
    }

    fn audit(&self) -> io::Result<RemoteAudit> {
        let mut audit = RemoteAudit { damage: Vec::from_iter(self.rollback()), ..RemoteAudit::default() };
        // The indexes' content is checked when a query reads it, just as a segment's is.
        let indexes = self.catalog.segments.values().map(|it| &it.index);
        audit.damage.extend(
            indexes.filter(|it| !self.is_as_archived(it)).map(|it| format!("{} was changed or removed", it.key)),
        );
        for archived in self.catalog.objects().filter(|it| !self.is_as_archived(it)) {
            let Some(version) = &archived.version else { continue };
            if self.attempt(|| self.bucket.head(&archived.key, Some(version)))?.is_some() {
                let key = &archived.key;
                audit.notices.push(format!(
                    "{key} was replaced or hidden; `tollbook restore` uses its version {version}, which is still there"
                ));
            }
        }
        let leftovers = self.listed.len()
            - self.catalog.objects().filter(|it| self.listed.contains_key(&it.key)).count().min(self.listed.len());
        if leftovers > 0 {
            let leftovers = counted(leftovers as u64, "object");
            audit
                .notices
                .push(format!("{leftovers} in no catalog were not checked; `tollbook archive` removes or lists them"));
        }
        Ok(audit)
    }
}
