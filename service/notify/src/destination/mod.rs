//! Where reports and alerts go: a folder, a webhook, Slack or a mailbox.

mod http;
mod settings;
mod smtp;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use jiff::Timestamp;
use tollbook_ledger::durable::{self, Access};
use tollbook_ledger::{DataDir, Hash};
use tollbook_schemas::{ReportFormat, Severity};
use tollbook_writer::{Settings, close_folder};

use crate::message::{Content, Message, message_id};
pub use settings::DeliverTable;
pub(crate) use settings::check_name;

/// A `[[deliver]]` table that has been checked.
pub struct Destination {
    pub(crate) name: String,
    pub(crate) channel: Channel,
    /// The formats of a report that it receives.
    pub(crate) formats: Vec<ReportFormat>,
    /// The lowest severity that raises an alert.
    pub(crate) threshold: Option<Severity>,
    /// For destinations that people read: alerts are batched into digests, at this interval after an initial burst.
    pub(crate) digest_every: Option<Duration>,
    pub(crate) retry: Vec<Duration>,
    pub(crate) give_up_after: Duration,
    pub(crate) settings: Arc<Settings>,
}

pub(crate) enum Channel {
    Folder(PathBuf),
    Webhook(http::Webhook),
    Slack(http::Slack),
    Mail(Box<smtp::Mailer>),
}

/// Why an attempt failed.
pub(crate) struct Failure {
    pub(crate) kind: FailureKind,
    /// This is stored and logged, so it never quotes the reply, which could repeat a secret or an event's text.
    pub(crate) cause: String,
    /// A mail server's own words, for a test message only.
    reply: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FailureKind {
    /// Worth retrying, after the wait that the receiver asked for, if any.
    Temporary(Option<Duration>),
    /// This message would be refused again.
    Refused,
    /// The destination is gone, so every message would be refused.
    Gone,
}

impl Destination {
    /// Its name in the configuration.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Sends a test message directly, bypassing the outbox.
    pub fn test(&self, data: &DataDir) -> Result<()> {
        self.check_folder(data)?;
        let (origin, time) = (data.read_checkpoint()?.origin.clone(), Timestamp::now());
        let message = Message { id: message_id(&[&origin, &time.to_string()]), origin, time, content: Content::Test };
        self.send(&message, &mut Vec::new())
            .map_err(|it| anyhow!("{}{}", it.cause, it.reply.map_or(String::new(), |reply| format!(" ({reply})"))))
    }

    /// Whether it has a severity at which it gets alerts.
    pub fn takes_alerts(&self) -> bool {
        self.threshold.is_some()
    }

    /// Refuses a folder inside the data folder: an erasure must clear the text from there, yet must not destroy delivered
    /// reports.
    pub(crate) fn check_folder(&self, data: &DataDir) -> Result<()> {
        let Channel::Folder(folder) = &self.channel else { return Ok(()) };
        let mut resolved = PathBuf::new();
        for part in std::path::absolute(folder)?.components() {
            resolved.push(part);
            resolved = resolved.canonicalize().unwrap_or(resolved);
        }
        ensure!(
            !data.root().canonicalize().is_ok_and(|root| resolved.starts_with(root)),
            "the destination {:?}: {} is in the data folder, where an erasure would have to destroy its reports; \
             choose a folder outside",
            self.name,
            folder.display()
        );
        Ok(())
    }

    /// Closes a destination's folder to other users. A failure here must not hold up an alert.
    pub(crate) fn close_folder(&self) {
        let Channel::Folder(folder) = &self.channel else { return };
        if let Err(cause) = close_folder(folder, is_delivered_file) {
            tracing::warn!("{cause:#}");
        }
    }

    /// `reached` lists the recipients that already have the message, and gains those that accept it now.
    pub(crate) fn send(&self, message: &Message, reached: &mut Vec<String>) -> Result<(), Failure> {
        match &self.channel {
            Channel::Folder(folder) => write_to(folder, message).map_err(Failure::from),
            Channel::Webhook(webhook) => webhook.send(message),
            Channel::Slack(slack) => slack.send(message),
            Channel::Mail(mailer) => mailer.send(message, reached),
        }
    }

    /// A hash that changes with the URL, and is too short to reveal it.
    pub(crate) fn address_hash(&self) -> String {
        let url = match &self.channel {
            Channel::Webhook(http::Webhook { endpoint, .. }) | Channel::Slack(http::Slack { endpoint }) => {
                endpoint.url().map(String::from).unwrap_or_default()
            }
            Channel::Folder(_) | Channel::Mail(_) => String::new(),
        };
        Hash::of(url.as_bytes()).to_hex()[..6].to_owned()
    }
}

impl Failure {
    fn new(kind: FailureKind, cause: impl Into<String>) -> Self {
        Self { kind, cause: cause.into(), reply: None }
    }
}

/// A local error, such as a missing secret file, can be fixed, so it is temporary.
impl From<anyhow::Error> for Failure {
    fn from(cause: anyhow::Error) -> Self {
        Self::new(FailureKind::Temporary(None), format!("{cause:#}"))
    }
}

/// Writes a report's files, or for other messages the JSON that a webhook would get. A repeat replaces the same file.
fn write_to(folder: &Path, message: &Message) -> Result<()> {
    durable::create_dir(folder, Access::Shared)?;
    let write = |name: &str, text: &str| durable::replace(&folder.join(name), text.as_bytes(), Access::Shared);
    if message.files().is_empty() {
        write(&format!("{}-{}.json", message.kind(), message.id), &format!("{:#}\n", message.json()))?;
    }
    Ok(message.files().iter().try_for_each(|file| write(&file.name, &file.content))?)
}

/// Whether [`write_to`] could have made this name: `KIND-msg_ID.json`, or `REPORT-TIME-SEQ.FORMAT`.
fn is_delivered_file(name: &str) -> bool {
    let patterns = ["*.*-msg_*.json", "*-????-??-??T??????Z-[0-9]*.*"];
    patterns.iter().any(|pattern| glob::Pattern::new(pattern).is_ok_and(|it| it.matches(name)))
}
