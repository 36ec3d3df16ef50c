//! S3 clients, set up by the `AWS_…` variables.

use std::time::Duration;

use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key, Checksum};
use object_store::{ClientConfigKey, RetryConfig};

use crate::address::SCHEME;
use crate::{Error, Result};

const RETRIES: usize = 4;
const RETRY_TIME: Duration = Duration::from_secs(20);

/// A client for one bucket.
pub fn client(bucket: &str) -> Result<AmazonS3> {
    build(settings(bucket)?)
}

pub(crate) fn settings(bucket: &str) -> Result<AmazonS3Builder> {
    let builder = AmazonS3Builder::from_env();
    let has = |key| builder.get_config_value(&key).is_some_and(|value| !value.is_empty() && value != "false");
    let has_credentials = has(Key::AccessKeyId)
        || (has(Key::WebIdentityTokenFile) && has(Key::RoleArn))
        || has(Key::ContainerCredentialsRelativeUri)
        || (has(Key::ContainerCredentialsFullUri) && has(Key::ContainerAuthorizationTokenFile))
        || has(Key::SkipSignature);
    // Tollbook reports access to the metadata service, so it makes none itself unless told to.
    if !has_credentials && !std::env::var("AWS_EC2_METADATA_DISABLED").is_ok_and(|value| value == "false") {
        return Err(Error::Invalid(format!(
            "{SCHEME}{bucket} needs credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or \
             AWS_EC2_METADATA_DISABLED=false to use the instance's role"
        )));
    }
    let endpoint = [Key::S3Endpoint, Key::Endpoint].iter().find_map(|key| builder.get_config_value(key));
    if let Some(endpoint) = endpoint {
        let uri = endpoint.parse::<http::Uri>().ok().filter(|uri| uri.host().is_some());
        match uri.as_ref().and_then(http::Uri::scheme_str) {
            Some("https") => {}
            Some("http") if has(Key::Client(ClientConfigKey::AllowHttp)) => {}
            Some("http") => {
                return Err(Error::Invalid(format!("{endpoint} has no TLS; to use it, set AWS_ALLOW_HTTP=true")));
            }
            _ => {
                return Err(Error::Invalid(format!(
                    "AWS_ENDPOINT is {endpoint:?}, and must be a URL such as https://s3.example.com"
                )));
            }
        }
    }
    let retry = RetryConfig { max_retries: RETRIES, retry_timeout: RETRY_TIME, ..RetryConfig::default() };
    // A bucket under Object Lock takes no object that comes without a checksum.
    Ok(builder.with_bucket_name(bucket).with_retry(retry).with_checksum_algorithm(Checksum::SHA256))
}

pub(crate) fn build(settings: AmazonS3Builder) -> Result<AmazonS3> {
    settings.build().map_err(|cause| Error::Invalid(format!("the AWS_… variables cannot be used: {cause}")))
}
