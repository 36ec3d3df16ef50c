//! Webhooks, signed as standardwebhooks.com specifies, and Slack's incoming webhooks.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use data_encoding::{BASE64, BASE64_NOPAD};
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use serde_json::{Value as Json, json};
use tollbook_config::SecretSetting;
use ureq::tls::{Certificate, PemItem, RootCerts, TlsConfig};
use url::Url;

use super::{Failure, FailureKind};
use crate::message::Message;

const TIMEOUT: Duration = Duration::from_secs(20);
const SECRET_BYTES: std::ops::RangeInclusive<usize> = 24..=64;
const SLACK_FINDINGS: usize = 10;
/// Slack allows 3,000 characters in a section, and may count one as two.
const SLACK_SECTION_CHARS: usize = 1500;
/// Slack's reply to a failure is one short word.
const MAX_REPLY_BYTES: u64 = 64;

pub(crate) struct Endpoint {
    url: SecretSetting,
    roots: RootCerts,
}

pub(crate) struct Webhook {
    pub endpoint: Endpoint,
    secrets: SecretSetting,
}

pub(crate) struct Slack {
    pub endpoint: Endpoint,
}

struct Reply {
    status: u16,
    retry_after: Option<Duration>,
    body: String,
}

impl Endpoint {
    /// The certificates in `ca` replace the public roots.
    pub(super) fn new(url: SecretSetting, ca: Option<&str>) -> Result<Self> {
        let roots = ca.map(certificates).transpose()?.map_or(RootCerts::WebPki, |it| RootCerts::new_with_certs(&it));
        let endpoint = Self { url, roots };
        endpoint.url().map(|_| endpoint)
    }

    /// No error quotes the URL, since it may be a secret.
    pub(super) fn url(&self) -> Result<Url> {
        let url = Url::parse(&self.url.read()?).map_err(|cause| anyhow!("its URL is malformed: {cause}"))?;
        ensure!(matches!(url.scheme(), "http" | "https"), "its URL must start with https:// or http://");
        ensure!(
            url.password().is_none() || !matches!(self.url, SecretSetting::Written(_)),
            "a URL with a password is a secret: write {{ file = \"PATH\" }} or {{ env = \"NAME\" }}"
        );
        Ok(url)
    }

    /// Redirects are not followed, so only the configured address receives anything.
    fn post(&self, url: &Url, headers: &[(&str, &str)], body: &str) -> Result<Reply> {
        let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(tollbook_listener::tls_provider());
        let mut config = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .timeout_global(Some(TIMEOUT))
            .max_redirects(0)
            .user_agent(concat!("tollbook/", env!("CARGO_PKG_VERSION")))
            .tls_config(tls.root_certs(self.roots.clone()).build());
        if url.host_str().is_some_and(tollbook_listener::is_loopback) {
            config = config.proxy(None);
        }
        let request = config.build().new_agent().post(url.as_str()).content_type("application/json");
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let mut reply = request.send(body).map_err(|cause| match cause {
            ureq::Error::BadUri(_) | ureq::Error::Http(_) => anyhow!("its URL is malformed"),
            ureq::Error::Protocol(_) => anyhow!("its reply is not HTTP"),
            ureq::Error::Io(cause) => anyhow!("it cannot be reached: {cause}"),
            other => anyhow!("it cannot be reached: {other}"),
        })?;
        let asked = reply.headers().get("retry-after").and_then(|value| value.to_str().ok());
        Ok(Reply {
            status: reply.status().as_u16(),
            retry_after: asked.and_then(|asked| retry_after(asked, Timestamp::now())),
            body: reply.body_mut().with_config().limit(MAX_REPLY_BYTES).read_to_string().unwrap_or_default(),
        })
    }
}

impl Webhook {
    pub(super) fn new(endpoint: Endpoint, secrets: SecretSetting) -> Result<Self> {
        signatures(&secrets.read()?, "").map(|_| Self { endpoint, secrets })
    }

    pub(super) fn send(&self, message: &Message) -> Result<(), Failure> {
        let (body, now) = (message.json().to_string(), Timestamp::now().as_second().to_string());
        let signatures = signatures(&self.secrets.read()?, &format!("{}.{now}.{body}", message.id))?;
        let headers = [("webhook-id", &*message.id), ("webhook-timestamp", &*now), ("webhook-signature", &*signatures)];
        let reply = self.endpoint.post(&self.endpoint.url()?, &headers, &body)?;
        match reply.status {
            200..300 => Ok(()),
            410 => Err(Failure::new(FailureKind::Gone, reply.cause())),
            _ => Err(Failure::new(FailureKind::Temporary(reply.retry_after), reply.cause())),
        }
    }
}

impl Slack {
    pub(super) fn new(endpoint: Endpoint) -> Result<Self> {
        let slack = Self { endpoint };
        slack.url().map(|_| slack)
    }

    /// All text is in `plain_text` blocks, where Slack interprets no markup. Only the links to the console are not.
    pub(super) fn send(&self, message: &Message) -> Result<(), Failure> {
        let plain = |text: &str| {
            let text: String = text.chars().take(SLACK_SECTION_CHARS).collect();
            json!({"type": "plain_text", "text": text, "emoji": false})
        };
        let (title, paragraphs) = (message.title(), message.paragraphs(SLACK_FINDINGS));
        let header = json!({"type": "header", "text": plain(&title.chars().take(150).collect::<String>())});
        let sections = paragraphs.iter().flat_map(|paragraph| {
            let link = paragraph
                .link
                .iter()
                .map(|url| json!({"type": "mrkdwn", "text": format!("<{url}|Open in the console>")}));
            [plain(&paragraph.text)].into_iter().chain(link).map(|text| json!({"type": "section", "text": text}))
        });
        let blocks: Vec<Json> = [header].into_iter().chain(sections).collect();
        let body =
            json!({"text": title, "blocks": blocks, "mrkdwn": false, "unfurl_links": false, "unfurl_media": false});

        let reply = self.endpoint.post(&self.url()?, &[], &body.to_string())?;
        let kind = match reply.status {
            200..300 => return Ok(()),
            // The app was removed or barred, or the channel is gone.
            403 | 404 | 410 => FailureKind::Gone,
            408 | 429 | ..400 | 500.. => FailureKind::Temporary(reply.retry_after),
            _ => FailureKind::Refused,
        };
        let is_word = reply.body.contains('_') && reply.body.bytes().all(|it| it.is_ascii_lowercase() || it == b'_');
        Err(Failure::new(kind, if is_word { format!("{}, {}", reply.cause(), reply.body) } else { reply.cause() }))
    }

    fn url(&self) -> Result<Url> {
        let url = self.endpoint.url()?;
        ensure!(
            url.scheme() == "https" || url.host_str().is_some_and(tollbook_listener::is_loopback),
            "its URL must start with https://"
        );
        Ok(url)
    }
}

impl Reply {
    fn cause(&self) -> String {
        let note = if (300..400).contains(&self.status) { ", a redirect, which is not followed" } else { "" };
        format!("it answered {}{note}", self.status)
    }
}

pub(super) fn certificates(pem: &str) -> Result<Vec<Certificate<'static>>> {
    let items = ureq::tls::parse_pem(pem.as_bytes()).map_while(Result::ok);
    let found: Vec<_> =
        items.filter_map(|it| if let PemItem::Certificate(it) = it { Some(it) } else { None }).collect();
    ensure!(!found.is_empty(), "`ca` holds no certificate in PEM");
    Ok(found)
}

/// One signature for each secret, so that the receiver can change from an old secret to a new one.
fn signatures(secrets: &str, signed: &str) -> Result<String> {
    const ADVICE: &str = "`secret` must be whsec_ and the base64 of 24 to 64 bytes, as `openssl rand -base64 32` makes";
    let sign = |secret: &str| {
        let encoded = secret.strip_prefix("whsec_").unwrap_or(secret).trim_end_matches('=');
        let key = BASE64_NOPAD.decode(encoded.as_bytes()).ok().filter(|key| SECRET_BYTES.contains(&key.len()))?;
        let mac = Hmac::<sha2::Sha256>::new_from_slice(&key).ok()?.chain_update(signed);
        Some(format!("v1,{}", BASE64.encode(&mac.finalize().into_bytes())))
    };
    let all: Option<Vec<String>> = secrets.split_whitespace().map(sign).collect();
    Ok(all.filter(|all| !all.is_empty()).context(ADVICE)?.join(" "))
}

/// Parses `Retry-After`, which is seconds or a date.
fn retry_after(asked: &str, now: Timestamp) -> Option<Duration> {
    asked.trim().parse().ok().map(Duration::from_secs).or_else(|| {
        let time = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(asked).ok()?;
        now.duration_until(time).try_into().ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let asked = |text| retry_after(text, "2026-03-02T10:00:00Z".parse().unwrap()).map(|wait| wait.as_secs());
        let spellings = ["90", "Mon, 02 Mar 2026 10:02:00 GMT", "Mon, 02 Mar 2026 09:00:00 GMT", "soon"];
        assert_eq!(spellings.map(asked), [Some(90), Some(120), None, None]);
    }
}
