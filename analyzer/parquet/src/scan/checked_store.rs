//! An object store whose every read is checked against the hash in a manifest, for S3 and for a cluster's executors.
//!
//! A plan that is sent to another machine names a file only by its store and its location. So the store's scheme is
//! `checked+s3` or `checked+file`, and a location is `HASH/BYTES/PATH`.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use datafusion::error::DataFusionError;
use datafusion::execution::object_store::{DefaultObjectStoreRegistry, ObjectStoreRegistry, ObjectStoreUrl};
use futures::stream::{self, BoxStream, StreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use tollbook_ledger::FileTree;
use tollbook_ledger::Hash;
use tollbook_ledger::control::SealedFile;
use url::Url;

use crate::damage::changed_file;
use crate::file_trees::FileTrees;
use crate::sync::locked;

const SCHEME_PREFIX: &str = "checked+";

/// Makes each bucket's client, and each checked store, when it is first named.
#[derive(Debug, Default)]
pub struct StoreRegistry(DefaultObjectStoreRegistry);

struct CheckedStore {
    inner: Arc<dyn ObjectStore>,
    /// By location.
    objects: Mutex<HashMap<Path, Arc<Object>>>,
}

struct Object {
    path: Path,
    sealed: SealedFile,
    trees: FileTrees,
}

/// The store and the location under which the file at `url` is read with checks.
pub(super) fn checked_address(url: &Url, file: &SealedFile) -> datafusion::error::Result<(ObjectStoreUrl, Path)> {
    let store = ObjectStoreUrl::parse(format!("{SCHEME_PREFIX}{}/", &url[..url::Position::BeforePath]))?;
    let location = format!("{}/{}/{}", file.hash.to_hex(), file.bytes, Path::from_url_path(url.path())?);
    Ok((store, Path::parse(location)?))
}

impl ObjectStoreRegistry for StoreRegistry {
    fn register_store(&self, url: &Url, store: Arc<dyn ObjectStore>) -> Option<Arc<dyn ObjectStore>> {
        self.0.register_store(url, store)
    }

    fn get_store(&self, url: &Url) -> datafusion::error::Result<Arc<dyn ObjectStore>> {
        if let Ok(known) = self.0.get_store(url) {
            return Ok(known);
        }
        if let Some(plain) = url.as_str().strip_prefix(SCHEME_PREFIX) {
            let inner = self.get_store(ObjectStoreUrl::parse(plain)?.as_ref())?;
            self.0.register_store(url, Arc::new(CheckedStore { inner, objects: Mutex::default() }));
        } else if let Some(bucket) = url.host_str().filter(|_| url.scheme() == "s3") {
            let client = tollbook_archive::client(bucket).map_err(|cause| DataFusionError::External(cause.into()))?;
            self.0.register_store(url, Arc::new(client));
        }
        self.0.get_store(url)
    }
}

impl CheckedStore {
    fn object(&self, location: &Path) -> Result<Arc<Object>> {
        let mut objects = locked(&self.objects);
        if let Some(known) = objects.get(location) {
            return Ok(known.clone());
        }
        let object = Object::at(location).ok_or_else(|| failure(format!("{location} names no hash and size")))?;
        Ok(objects.entry(location.clone()).or_insert(object.into()).clone())
    }
}

impl Object {
    fn at(location: &Path) -> Option<Self> {
        let (hash, rest) = location.as_ref().split_once('/')?;
        let (bytes, path) = rest.split_once('/')?;
        let hash = Hash::from(blake3::Hash::from_hex(hash).ok()?);
        let sealed = SealedFile { path: location.filename()?.into(), bytes: bytes.parse().ok()?, hash };
        Some(Self { path: Path::parse(path).ok()?, sealed, trees: FileTrees::default() })
    }

    async fn read(&self, store: &dyn ObjectStore, wanted: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let span_of = |range: &Range<u64>| {
            FileTree::leaves_around(range, self.sealed.bytes)
                .ok_or_else(|| failure(format!("{} has no bytes {range:?}", self.sealed.path)))
        };
        let spans = wanted.iter().map(span_of).collect::<Result<Vec<_>>>()?;
        let (fetched, _) = tokio::join!(store.get_ranges(&self.path, &spans), self.trees.known(self.read_tree(store)));
        let mut checked = Vec::new();
        for ((range, span), leaves) in wanted.iter().zip(spans).zip(fetched?) {
            let is_sound = leaves.len() as u64 == span.end - span.start
                && self.trees.check((span.start, &leaves), self.read_tree(store), self.build_tree(store)).await?;
            if !is_sound {
                return Err(self.changed());
            }
            checked.push(leaves.slice((range.start - span.start) as usize..(range.end - span.start) as usize));
        }
        Ok(checked)
    }

    async fn read_tree(&self, store: &dyn ObjectStore) -> Option<FileTree> {
        if let Some(trivial) = FileTree::of_one_leaf(&self.sealed) {
            return Some(trivial);
        }
        let root = self.path.as_ref().strip_suffix(self.name())?;
        let path = Path::parse(format!("{root}{}", FileTree::path_for(&self.sealed.path))).ok()?;
        let nodes = store.get_range(&path, 0..FileTree::stored_len(self.sealed.bytes)).await.ok()?;
        FileTree::from_stored(&self.sealed, nodes.into())
    }

    async fn build_tree(&self, store: &dyn ObjectStore) -> Result<FileTree> {
        let content = store.get_range(&self.path, 0..self.sealed.bytes).await?;
        FileTree::build(&self.sealed, &content[..]).map_err(failure)?.ok_or_else(|| self.changed())
    }

    fn changed(&self) -> object_store::Error {
        failure(changed_file(self.name()))
    }

    /// Its folder and its name, which are its path relative to the data folder.
    fn name(&self) -> &str {
        let path = self.path.as_ref();
        path.rmatch_indices('/').nth(1).map_or(path, |(at, _)| &path[at + 1..])
    }
}

#[async_trait::async_trait]
impl ObjectStore for CheckedStore {
    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        let object = self.object(location)?;
        let size = object.sealed.bytes;
        let range = options.range.map_or(Ok(0..size), |range| range.as_range(size)).map_err(failure)?;
        let bytes = object.read(&*self.inner, std::slice::from_ref(&range)).await?;
        let last_modified = Default::default();
        Ok(GetResult {
            payload: GetResultPayload::Stream(stream::iter(bytes).map(Ok).boxed()),
            meta: ObjectMeta { location: location.clone(), last_modified, size, e_tag: None, version: None },
            range,
            attributes: Default::default(),
        })
    }

    async fn get_ranges(&self, location: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.object(location)?.read(&*self.inner, ranges).await
    }

    async fn put_opts(&self, _: &Path, _: PutPayload, _: PutOptions) -> Result<PutResult> {
        only_reads()
    }

    async fn put_multipart_opts(&self, _: &Path, _: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        only_reads()
    }

    fn delete_stream(&self, _: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        stream::iter([only_reads()]).boxed()
    }

    fn list(&self, _: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        stream::iter([only_reads()]).boxed()
    }

    async fn list_with_delimiter(&self, _: Option<&Path>) -> Result<ListResult> {
        only_reads()
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        only_reads()
    }
}

impl std::fmt::Display for CheckedStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{SCHEME_PREFIX}{}", self.inner)
    }
}

impl std::fmt::Debug for CheckedStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}

fn only_reads<T>() -> Result<T> {
    Err(failure("it only reads the files of a manifest"))
}

fn failure(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> object_store::Error {
    object_store::Error::Generic { store: "snapshot", source: cause.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Opens the file as an executor would: with a new registry, from the address as text.
    fn open_elsewhere(url: &Url, file: &SealedFile) -> (Arc<dyn ObjectStore>, Path) {
        let (store, location) = checked_address(url, file).unwrap();
        let store =
            StoreRegistry::default().get_store(ObjectStoreUrl::parse(store.as_str()).unwrap().as_ref()).unwrap();
        (store, Path::parse(location.as_ref()).unwrap())
    }

    #[tokio::test]
    async fn an_address_alone_lets_another_machine_check_just_what_it_reads() {
        let folder = tempfile::Builder::new().prefix("a [b] 100% ").tempdir().unwrap();
        let write = |name: &str, bytes: &[u8]| {
            std::fs::create_dir_all(folder.path().join(name).parent().unwrap()).unwrap();
            std::fs::write(folder.path().join(name), bytes).unwrap();
        };
        let mut content: Vec<u8> = (0..100_000u32).map(|n| (n % 251) as u8).collect();
        let file = SealedFile { path: "a.parquet".into(), bytes: content.len() as u64, hash: Hash::of(&content) };
        let url = Url::from_file_path(folder.path().join("snapshots/a.parquet")).unwrap();
        write("snapshots/a.parquet", &content);
        let (store, location) = open_elsewhere(&url, &file);
        assert_eq!(store.get_range(&location, 20_000..40_000).await.unwrap(), content[20_000..40_000]);

        write(&FileTree::path_for(&file.path), FileTree::build(&file, &content[..]).unwrap().unwrap().as_stored());
        content[90_000] ^= 1;
        write("snapshots/a.parquet", &content);
        for (store, location) in [(store, location), open_elsewhere(&url, &file)] {
            assert_eq!(store.get_range(&location, 20_000..40_000).await.unwrap(), content[20_000..40_000]);
            let refusal = store.get_ranges(&location, &[0..10, 89_999..90_001]).await.unwrap_err();
            let damage = crate::damage::changed_file_in(&refusal.to_string()).unwrap();
            assert!(damage.to_string().starts_with("snapshots/a.parquet does not match"), "{damage}");
        }
    }
}
