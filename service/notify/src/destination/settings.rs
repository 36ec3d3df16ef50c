//! A `[[deliver]]` table of `tollbook.toml`, and checking it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use tollbook_config::{ConfigFile, Every, SecretSetting};
use tollbook_schemas::{ReportFormat, Severity};
use tollbook_writer::Settings;

use super::http::{Endpoint, Slack, Webhook};
use super::smtp::{Encryption, Mailer};
use super::{Channel, Destination};

/// Standard Webhooks asks for growing pauses over several days. The last is repeated.
const HTTP_RETRY_SECONDS: [u64; 6] = [5, 30, 120, 300, 1800, 3600];
/// RFC 5321 asks for 30 minutes. The first two are shorter, for a relay that is restarting and for greylisting.
const SMTP_RETRY_SECONDS: [u64; 3] = [60, 360, 1800];
/// RFC 5321 asks for four or five days.
const GIVE_UP_AFTER: Duration = Duration::from_hours(5 * 24);
const DIGEST_EVERY: Duration = Duration::from_secs(30);
const MAX_NAME_BYTES: usize = 40;

/// One `[[deliver]]`, as it is written.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DeliverTable {
    pub name: String,
    folder: Option<PathBuf>,
    webhook: Option<SecretSetting>,
    slack: Option<SecretSetting>,
    smtp: Option<String>,
    secret: Option<SecretSetting>,
    ca: Option<PathBuf>,
    tls: Option<Encryption>,
    ehlo: Option<String>,
    from: Option<String>,
    to: Option<Vec<String>>,
    user: Option<String>,
    password: Option<SecretSetting>,
    formats: Option<Vec<ReportFormat>>,
    alerts: Option<String>,
    digest_every: Option<Every>,
    retry: Option<Vec<Every>>,
    give_up_after: Option<Every>,
}

impl DeliverTable {
    pub(crate) fn destination(&self, settings: &Arc<Settings>) -> Result<Destination> {
        check_name(&self.name)?;
        let channel = self.channel(&settings.file)?;
        let (formats, retry_seconds): (&[ReportFormat], &[u64]) = match channel {
            Channel::Folder(_) => (ReportFormat::ALL, &HTTP_RETRY_SECONDS),
            Channel::Webhook(_) => (&[ReportFormat::Json], &HTTP_RETRY_SECONDS),
            Channel::Slack(_) => (&[], &HTTP_RETRY_SECONDS),
            Channel::Mail(_) => (&[ReportFormat::Html], &SMTP_RETRY_SECONDS),
        };
        let retry: Vec<Duration> = match &self.retry {
            Some(pauses) => pauses.iter().map(|pause| pause.0).collect(),
            None => retry_seconds.iter().copied().map(Duration::from_secs).collect(),
        };
        ensure!(!retry.is_empty(), "`retry` needs at least one pause");
        let threshold = match self.alerts.as_deref() {
            None => Some(Severity::High),
            Some("none") => None,
            Some(word) => Some(word.parse().context("`alerts` is \"none\" or a severity")?),
        };
        let is_read_by_people = matches!(channel, Channel::Slack(_) | Channel::Mail(_));
        Ok(Destination {
            name: self.name.clone(),
            formats: self.formats.clone().unwrap_or_else(|| formats.to_vec()),
            threshold,
            digest_every: is_read_by_people.then(|| self.digest_every.map_or(DIGEST_EVERY, |every| every.0)),
            retry,
            give_up_after: self.give_up_after.map_or(GIVE_UP_AFTER, |after| after.0),
            channel,
            settings: settings.clone(),
        })
    }

    fn channel(&self, file: &ConfigFile) -> Result<Channel> {
        let secret = |key: &str, value: Option<&SecretSetting>| match value {
            None => bail!("it needs `{key}`"),
            Some(SecretSetting::Written(_)) => {
                bail!("`{key}` is a secret: write {{ file = \"PATH\" }} or {{ env = \"NAME\" }}")
            }
            Some(value) => Ok(value.resolved(file)),
        };
        let ca = self.ca.as_ref().map(|path| file.read_named(path)).transpose()?;
        match (&self.folder, &self.webhook, &self.slack, &self.smtp) {
            (Some(path), None, None, None) => {
                self.takes_only("folder", &["formats"])?;
                Ok(Channel::Folder(file.resolve(path)))
            }
            (None, Some(url), None, None) => {
                self.takes_only("webhook", &["secret", "ca", "formats"])?;
                let endpoint = Endpoint::new(url.resolved(file), ca.as_deref())?;
                Webhook::new(endpoint, secret("secret", self.secret.as_ref())?).map(Channel::Webhook)
            }
            (None, None, Some(url), None) => {
                self.takes_only("slack", &["ca", "digest_every"])?;
                Slack::new(Endpoint::new(secret("slack", Some(url))?, ca.as_deref())?).map(Channel::Slack)
            }
            (None, None, None, Some(server)) => {
                self.takes_only(
                    "smtp",
                    &["ca", "tls", "ehlo", "from", "to", "user", "password", "formats", "digest_every"],
                )?;
                let login = match (&self.user, &self.password) {
                    (None, None) => None,
                    (None, Some(_)) => bail!("it needs `user` to go with `password`"),
                    (Some(user), password) => Some((user.clone(), secret("password", password.as_ref())?)),
                };
                let (from, to) = self.from.as_ref().zip(self.to.as_ref()).context("it needs `from` and `to`")?;
                Ok(Channel::Mail(Box::new(Mailer::new(
                    server,
                    self.tls,
                    ca.as_deref(),
                    self.ehlo.as_deref(),
                    login,
                    from,
                    to,
                )?)))
            }
            _ => bail!("it needs one of `folder`, `webhook`, `slack` and `smtp`"),
        }
    }

    fn takes_only(&self, kind: &str, keys: &[&str]) -> Result<()> {
        let given = [
            ("secret", self.secret.is_some()),
            ("ca", self.ca.is_some()),
            ("tls", self.tls.is_some()),
            ("ehlo", self.ehlo.is_some()),
            ("from", self.from.is_some()),
            ("to", self.to.is_some()),
            ("user", self.user.is_some()),
            ("password", self.password.is_some()),
            ("formats", self.formats.is_some()),
            ("digest_every", self.digest_every.is_some()),
        ];
        match given.iter().find(|(key, is_given)| *is_given && !keys.contains(key)) {
            Some((key, _)) => bail!("`{key}` does not go with `{kind}`"),
            None => Ok(()),
        }
    }
}

/// The names of reports and destinations are used as file names.
pub(crate) fn check_name(name: &str) -> Result<()> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    ensure!(
        is_plain && (1..=MAX_NAME_BYTES).contains(&name.len()),
        "a name is up to {MAX_NAME_BYTES} letters, digits, `-` and `_`"
    );
    Ok(())
}
