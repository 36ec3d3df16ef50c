//! Listing and deleting versions. object_store knows only keys, and to delete a key hides its versions and removes none.

use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3, AwsAuthorizer};
use object_store::client::{HttpConnector, HttpRequestBody, HttpResponse, ReqwestConnector};
use object_store::path::Path;
use object_store::signer::Signer;
use object_store::{ClientOptions, Error, Result};
use serde::Deserialize;

pub(crate) struct VersionClient {
    pub store: Arc<AmazonS3>,
    pub region: String,
}

/// A version that has content, as opposed to a delete marker.
#[derive(Deserialize)]
pub(crate) struct Version {
    #[serde(rename = "Key")]
    pub key: String,
    /// `null` for what was written while the bucket kept no versions.
    #[serde(rename = "VersionId")]
    pub id: String,
    #[serde(rename = "Size", default)]
    pub bytes: u64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Page {
    version: Vec<Version>,
    is_truncated: bool,
    next_key_marker: String,
    next_version_id_marker: String,
}

impl VersionClient {
    pub(crate) async fn list(self, folder: Path) -> Result<Option<Vec<Version>>> {
        let (prefix, mut versions, mut after) = (format!("{folder}/"), Vec::new(), <(String, String)>::default());
        loop {
            let markers = [("key-marker", after.0.as_str()), ("version-id-marker", &after.1)];
            let markers = markers.into_iter().filter(|(_, marker)| !marker.is_empty());
            let query: Vec<_> = [("versions", ""), ("prefix", &prefix)].into_iter().chain(markers).collect();
            let reply = self.send(http::Method::GET, &Path::default(), &query).await?;
            match reply.status().as_u16() {
                200 => {}
                400 | 403 | 405 | 501 => return Ok(None),
                _ => return Err(failed(format!("it answered {}", reply.status()))),
            }
            let body = reply.into_body().bytes().await.map_err(failed)?;
            let page: Page = quick_xml::de::from_reader(&body[..]).map_err(failed)?;
            versions.extend(page.version);
            let next = (page.next_key_marker, page.next_version_id_marker);
            match page.is_truncated {
                false => return Ok(Some(versions)),
                true if next == after => return Err(failed("the bucket keeps returning the same page")),
                true => after = next,
            }
        }
    }

    /// False if the bucket refuses.
    pub(crate) async fn delete(self, path: Path, version: String) -> Result<bool> {
        let status = self.send(http::Method::DELETE, &path, &[("versionId", &version)]).await?.status();
        match status.as_u16() {
            200..300 | 404 => Ok(true),
            // MinIO answers 400 for a lock.
            400 | 403 => Ok(false),
            _ => Err(failed(format!("it answered {status}"))),
        }
    }

    async fn send(&self, method: http::Method, path: &Path, query: &[(&str, &str)]) -> Result<HttpResponse> {
        // The URL is signed only to learn it, since object_store does not expose it otherwise.
        let mut url = self.store.signed_url(method.clone(), path, Duration::from_secs(1)).await?;
        url.query_pairs_mut().clear().extend_pairs(query);
        let request = http::Request::builder().method(method).uri(url.as_str()).body(HttpRequestBody::empty());
        let (mut request, credential) = (request.map_err(failed)?, self.store.credentials().get_credential().await?);
        AwsAuthorizer::new(&credential, "s3", &self.region).authorize(&mut request, None);
        let client =
            ReqwestConnector::default().connect(&ClientOptions::new().with_allow_http(url.scheme() == "http"))?;
        client.execute(request).await.map_err(failed)
    }
}

fn failed(cause: impl ToString) -> Error {
    Error::Generic { store: "S3", source: cause.to_string().into() }
}
