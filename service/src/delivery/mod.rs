//! Getting reports and alerts to a folder, a webhook, Slack or a mailbox.
//!
//! The ledger is the queue. Each destination remembers how far it has read, so whatever is sealed is found again after
//! any crash, and a message is made from the ledger only when it is sent.

mod courier;
mod http;
mod message;
mod news;
mod outbox;
mod settings;
mod smtp;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use jiff::Timestamp;
use tollbook_analyzer::Store;
use tollbook_ledger::durable::{self, Access};
use tollbook_ledger::{DataDir, Hash};
use tollbook_schemas::{ReportFormat, Severity};

use crate::{Config, Home, permissions};
pub(crate) use courier::Courier;
use message::{Content, Message};
pub use outbox::Standing;
pub(crate) use outbox::{Failed, Outbox, forget_text, switch_off_others, wait_for_lock};
pub(crate) use settings::{Settings, check_name};

/// How long a command stays to try again, or to keep a pace, before it leaves the rest in the outbox.
const COMMAND_PATIENCE: Duration = Duration::from_secs(10);

pub struct Destination {
    name: String,
    channel: Channel,
    /// Those of a report's files that it gets.
    formats: Vec<ReportFormat>,
    /// The least severity that is an alert.
    threshold: Option<Severity>,
    /// Where people read them, alerts are gathered into digests, and this is their pace once there have been a few.
    digest_every: Option<Duration>,
    retry: Vec<Duration>,
    give_up_after: Duration,
}

enum Channel {
    Folder(PathBuf),
    Webhook(http::Webhook),
    Slack(http::Slack),
    Mail(Box<smtp::Mailer>),
}

/// Why an attempt failed.
struct Failure {
    outlook: Outlook,
    /// It is kept and logged, so it quotes nothing: a reply can repeat a secret, or an event's text.
    cause: String,
    /// A mail server's own words, for a test message only.
    reply: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Outlook {
    /// With the wait that the other side asked for, if it did.
    Temporary(Option<Duration>),
    /// This message would be refused again.
    Refused,
    /// So would any other.
    Gone,
}

/// The configured destinations, each with its secrets read once to see that they are there.
pub fn destinations(config: &Config) -> Result<Vec<Destination>> {
    let mut destinations: Vec<Destination> = Vec::new();
    for written in &config.deliveries {
        let name = &written.get_ref().name;
        let blamed = |cause: String| anyhow!(config.mistake(written, format!("the destination {name:?}: {cause}")));
        if destinations.iter().any(|earlier| earlier.name == *name) {
            return Err(blamed("another has the same name".into()));
        }
        destinations.push(written.get_ref().destination(config).map_err(|cause| blamed(format!("{cause:#}")))?);
    }
    Ok(destinations)
}

/// How each configured destination stands, from the outbox alone. It needs no secret.
pub fn standings(home: &Home) -> Vec<Standing> {
    home.config.deliveries.iter().map(|written| Outbox::of(&home.data, &written.get_ref().name).standing()).collect()
}

/// Sends what is due, to all destinations at once. Gives how many messages each took, or why it has not taken them all.
///
/// With `is_forced`, what was refused or given up is sent again too.
pub fn deliver(data: &DataDir, destinations: &[Destination], is_forced: bool) -> Vec<Result<u64>> {
    let store = Store::open(data);
    let deliver_to = |destination| {
        let courier = Courier::new(data, destination);
        if is_forced {
            courier.revive()?;
        }
        let (deadline, mut sent, mut refusal) = (Timestamp::now() + COMMAND_PATIENCE, 0, None);
        loop {
            let round = courier.round(store.as_ref().ok())?;
            (sent, refusal) = (sent + round.sent, round.refusal.or(refusal));
            let limit = if round.sent > 0 { deadline.max(Timestamp::now()) } else { deadline };
            match round.next.filter(|next| *next <= limit) {
                Some(next) => std::thread::sleep(Timestamp::now().duration_until(next).try_into().unwrap_or_default()),
                None => {
                    let unread = store.as_ref().err().map(ToString::to_string);
                    return round.problem.or(refusal).or(unread).map_or(Ok(sent), |cause| Err(anyhow!(cause)));
                }
            }
        }
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = destinations.iter().map(|destination| scope.spawn(|| deliver_to(destination))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap_or_else(|_| Err(anyhow!("it crashed")))).collect()
    })
}

impl Destination {
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Sends one message that says it is a test, past the outbox.
    pub fn test(&self, data: &DataDir) -> Result<()> {
        self.check_place(data)?;
        let (origin, time) = (data.read_checkpoint()?.origin.clone(), Timestamp::now());
        let message = Message { id: message_id(&[&origin, &time.to_string()]), origin, time, content: Content::Test };
        self.send(&message, &mut Vec::new())
            .map_err(|it| anyhow!("{}{}", it.cause, it.reply.map_or(String::new(), |reply| format!(" ({reply})"))))
    }

    pub(crate) fn takes_alerts(&self) -> bool {
        self.threshold.is_some()
    }

    /// An erasure promises that nothing in the data folder holds the text, and must not destroy delivered reports.
    fn check_place(&self, data: &DataDir) -> Result<()> {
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

    /// A failure here must not hold up an alert.
    fn close_folder(&self) {
        let Channel::Folder(folder) = &self.channel else { return };
        if let Err(cause) = permissions::close_folder(folder, is_delivered_file) {
            tracing::warn!("{cause:#}");
        }
    }

    /// `reached` has the recipients that need it no more, and gains those that take it now.
    fn send(&self, message: &Message, reached: &mut Vec<String>) -> Result<(), Failure> {
        match &self.channel {
            Channel::Folder(folder) => write_to(folder, message).map_err(Failure::from),
            Channel::Webhook(webhook) => webhook.send(message),
            Channel::Slack(slack) => slack.send(message),
            Channel::Mail(mailer) => mailer.send(message, reached),
        }
    }

    /// It changes when the URL does, and is too short to give the URL away.
    fn address_mark(&self) -> String {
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
    fn new(outlook: Outlook, cause: impl Into<String>) -> Self {
        Self { outlook, cause: cause.into(), reply: None }
    }
}

/// What goes wrong on this side, such as a secret's file that is missing, may be put right.
impl From<anyhow::Error> for Failure {
    fn from(cause: anyhow::Error) -> Self {
        Self::new(Outlook::Temporary(None), format!("{cause:#}"))
    }
}

/// A report is its files, and anything else is the JSON that a webhook would get. A repeat replaces the same file.
fn write_to(folder: &Path, message: &Message) -> Result<()> {
    durable::create_dir(folder, Access::Shared)?;
    let write = |name: &str, text: &str| durable::replace(&folder.join(name), text.as_bytes(), Access::Shared);
    if message.files().is_empty() {
        write(&format!("{}-{}.json", message.kind(), message.id), &format!("{:#}\n", message.json()))?;
    }
    Ok(message.files().iter().try_for_each(|file| write(&file.name, &file.content))?)
}

/// Whether [`write_to`] names files so: `KIND-msg_ID.json`, or `REPORT-TIME-SEQ.FORMAT`.
fn is_delivered_file(name: &str) -> bool {
    let patterns = ["*.*-msg_*.json", "*-????-??-??T??????Z-[0-9]*.*"];
    patterns.iter().any(|pattern| glob::Pattern::new(pattern).is_ok_and(|it| it.matches(name)))
}

/// The same for the same parts, so that a receiver can drop a repeat.
fn message_id(parts: &[&str]) -> String {
    format!("msg_{}", &Hash::of(parts.join("\n").as_bytes()).to_hex()[..24])
}

fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<std::net::IpAddr>();
    host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
}
