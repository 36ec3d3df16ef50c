//! Requests to S3, made from ordinary threads, with bounds on how long they take.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use object_store::aws::{AmazonS3, AmazonS3ConfigKey as Key};
use object_store::path::Path;
use object_store::{ClientConfigKey, GetOptions, ObjectStore, ObjectStoreExt, PutMode};
use serde::{Deserialize, Serialize};

use crate::client::{build, client, settings};
use crate::versions::{Version, VersionClient};
use crate::{Address, Error, Result};

/// The timeout for uploads. Other requests have object_store's 30 seconds.
const UPLOAD_TIME: &str = "10m";
const REQUESTS_AT_ONCE: usize = 32;

/// A runtime of its own, since callers may be on a runtime's thread and cannot block on that one.
static RUNTIME: LazyLock<std::io::Result<tokio::runtime::Runtime>> =
    LazyLock::new(|| tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build());

#[derive(Debug)]
pub(crate) struct Bucket {
    pub address: Address,
    store: Arc<AmazonS3>,
}

/// One version of one key, which is relative to the address.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Object {
    pub key: String,
    pub bytes: u64,
    pub etag: Option<String>,
    /// Only where the bucket keeps versions. A lock protects a version, and not its key.
    pub version: Option<String>,
}

impl Object {
    fn new(key: String, bytes: u64, etag: Option<String>, version: Option<String>) -> Self {
        let etag = etag.map(|etag| etag.trim_matches('"').to_owned());
        Self { key, bytes, etag, version: version.filter(|version| version != "null") }
    }

    /// A listing gives no versions, so this goes by size and ETag.
    pub(crate) fn has_the_bytes_of(&self, other: &Self) -> bool {
        (self.bytes, &self.etag) == (other.bytes, &other.etag)
    }
}

impl Bucket {
    pub(crate) fn new(address: &Address) -> Result<Self> {
        Ok(Self { address: address.clone(), store: client(address.bucket())?.into() })
    }

    /// The first `most` keys under a folder, in order.
    pub(crate) fn list(&self, folder: &str, most: usize) -> Result<Vec<Object>> {
        let listed = self.store.list(Some(&self.address.path(folder))).take(most).try_collect::<Vec<_>>();
        let listed = self.wait("list", folder, listed)?;
        Ok(listed.into_iter().map(|found| self.object(found)).collect())
    }

    /// `None` if it is not there. Without `version`, the current one.
    pub(crate) fn get(&self, key: &str, version: Option<&str>, bytes: Option<Range<u64>>) -> Result<Option<Bytes>> {
        let options =
            GetOptions { version: version.map(Into::into), range: bytes.map(Into::into), ..GetOptions::default() };
        self.wait("read", key, fetch(self.store.clone(), self.address.path(key), options))
    }

    /// As [`Self::get`] for many small objects.
    pub(crate) fn get_all(&self, keys: &[&str]) -> Result<Vec<Option<Bytes>>> {
        let each = keys.iter().map(|key| fetch(self.store.clone(), self.address.path(key), GetOptions::default()));
        self.wait("read", "", futures::stream::iter(each.collect::<Vec<_>>()).buffered(REQUESTS_AT_ONCE).try_collect())
    }

    pub(crate) fn head(&self, key: &str, version: Option<&str>) -> Result<Option<Object>> {
        let (store, path) = (self.store.clone(), self.address.path(key));
        let options = GetOptions { version: version.map(Into::into), head: true, ..GetOptions::default() };
        let found = self.wait("look for", key, async move { if_found(store.get_opts(&path, options).await) })?;
        Ok(found.map(|found| self.object(found.meta)))
    }

    /// Writes an object unless its key is taken. `None` if it is taken by other bytes.
    pub(crate) fn create(&self, key: &str, bytes: Bytes) -> Result<Option<Object>> {
        let patient = settings(self.address.bucket())?.with_config(Key::Client(ClientConfigKey::Timeout), UPLOAD_TIME);
        let store = if bytes.len() > 1 << 20 { build(patient)?.into() } else { self.store.clone() };
        let (path, payload) = (self.address.path(key), bytes.clone());
        let put = self.wait("write", key, async move {
            match store.put_opts(&path, payload.into(), PutMode::Create.into()).await {
                Err(object_store::Error::AlreadyExists { .. }) => Ok(None),
                put => put.map(Some),
            }
        })?;
        match put {
            Some(put) => Ok(Some(Object::new(key.into(), bytes.len() as u64, put.e_tag, put.version))),
            // The key exists, perhaps from an earlier attempt. Compare its bytes.
            None => Ok(self.head(key, None)?.filter(|there| there.bytes == bytes.len() as u64).map_or(
                Ok(None),
                |there| {
                    self.get(key, there.version.as_deref(), None).map(|held| (held == Some(bytes)).then_some(there))
                },
            )?),
        }
    }

    /// The keys in a folder that sort after `key`.
    pub(crate) fn list_after(&self, folder: &str, key: &str) -> Result<Vec<Object>> {
        let listed = self.store.list_with_offset(Some(&self.address.path(folder)), &self.address.path(key));
        let listed = self.wait("list", folder, listed.try_collect::<Vec<_>>())?.into_iter().map(|it| self.object(it));
        // SeaweedFS can list `key` itself.
        Ok(listed.filter(|it| it.key.as_str() > key).collect())
    }

    /// Each key's versions under a folder, newest first. `None` if the bucket refuses to list them.
    pub(crate) fn versions(&self, folder: &str) -> Result<Option<Vec<Version>>> {
        let listed =
            self.wait("list the versions in", folder, self.version_client()?.list(self.address.path(folder)))?;
        let relative = |version: Version| Version { key: self.address.key_of(&version.key).into(), ..version };
        Ok(listed.map(|versions| versions.into_iter().map(relative).collect()))
    }

    /// False if the bucket refuses, as it does for a version that is locked.
    pub(crate) fn delete(&self, key: &str, version: Option<&str>) -> Result<bool> {
        let (store, path) = (self.store.clone(), self.address.path(key));
        match version {
            Some(version) => self.wait("delete", key, self.version_client()?.delete(path, version.into())),
            None => self.wait("delete", key, async move {
                match store.delete(&path).await {
                    Err(cause) if cause.to_string().contains("AccessDenied") => Ok(false),
                    deleted => if_found(deleted).map(|_| true),
                }
            }),
        }
    }

    fn version_client(&self) -> Result<VersionClient> {
        let region = settings(self.address.bucket())?.get_config_value(&Key::Region).unwrap_or("us-east-1".into());
        Ok(VersionClient { store: self.store.clone(), region })
    }

    fn object(&self, found: object_store::ObjectMeta) -> Object {
        Object::new(self.address.key_of(found.location.as_ref()).into(), found.size, found.e_tag, found.version)
    }

    fn wait<T: Send + 'static>(
        &self,
        action: &'static str,
        key: &str,
        request: impl Future<Output = object_store::Result<T>> + Send + 'static,
    ) -> Result<T> {
        let failed = |cause: String| Error::Request { action, url: self.address.url(key), cause };
        let (sender, answer) = std::sync::mpsc::channel();
        RUNTIME
            .as_ref()
            .map_err(|cause| failed(cause.to_string()))?
            .spawn(async move { sender.send(request.await).is_ok() });
        answer
            .recv()
            .map_err(|_| failed("the client could not make the request".into()))?
            .map_err(|cause| failed(root_cause(&cause)))
    }
}

async fn fetch(store: Arc<AmazonS3>, path: Path, options: GetOptions) -> object_store::Result<Option<Bytes>> {
    if_found(async { store.get_opts(&path, options).await?.bytes().await }.await)
}

fn if_found<T>(answer: object_store::Result<T>) -> object_store::Result<Option<T>> {
    match answer {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        answer => answer.map(Some),
    }
}

/// An error's innermost cause, which is the useful one. S3's own is extracted from its XML.
fn root_cause(error: &object_store::Error) -> String {
    let whole = error.to_string();
    let element = |name: &str| Some(whole.split_once(&format!("<{name}>"))?.1.split_once('<')?.0);
    if let Some(code) = element("Code") {
        return format!("{code}: {}", element("Message").unwrap_or("no reason was given"));
    }
    let first: &dyn std::error::Error = error;
    let innermost = std::iter::successors(Some(first), |cause| cause.source()).last().unwrap_or(first).to_string();
    let request =
        whole.split_whitespace().find_map(|word| word.parse::<http::Uri>().ok().filter(|it| it.scheme().is_some()));
    request.as_ref().and_then(http::Uri::authority).map_or(innermost.clone(), |server| format!("{server}: {innermost}"))
}
