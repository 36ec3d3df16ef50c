//! `[kafka]` in `tollbook.toml`, and librdkafka's clients.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use rdkafka::client::Client;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::error::KafkaError;
use rdkafka::producer::{BaseProducer, DeliveryResult, ProducerContext};
use rdkafka::{ClientConfig, ClientContext};
use serde::Deserialize;
use tollbook_config::{ConfigFile, SecretSetting, Size};
use tollbook_text::printable;
use toml::Spanned;

use crate::locked;

/// The timeout for a request to a broker. The client keeps retrying by itself.
pub(crate) const REQUEST_TIME: Duration = Duration::from_secs(5);
const MIN_SPOOL_BYTES: u64 = 1 << 20;

/// Exactly-once delivery depends on these settings, so they cannot be overridden.
const OF_PRODUCERS: [(&str, &str); 4] = [
    ("enable.idempotence", "true"),
    ("enable.gapless.guarantee", "true"),
    ("acks", "all"),
    ("message.timeout.ms", "0"),
];
const OF_CONSUMERS: [(&str, &str); 3] =
    [("enable.auto.commit", "false"), ("enable.auto.offset.store", "false"), ("auto.offset.reset", "error")];
/// librdkafka's aliases for the fixed settings.
const ALIASES: [&str; 2] = ["request.required.acks", "delivery.timeout.ms"];

/// The `[kafka]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KafkaSettings {
    pub brokers: String,
    /// This and the next two settings are for `collect`.
    #[serde(default = "default_topic")]
    pub topic: Topic,
    pub partition: Option<u16>,
    #[serde(default = "default_spool")]
    pub max_spool: Size,
    /// Passed to librdkafka.
    #[serde(default)]
    settings: toml::Table,
}

/// Makes producers and consumers from a `[kafka]` table that has been checked.
pub struct Clients {
    file: ConfigFile,
    table: Spanned<KafkaSettings>,
}

/// A valid Kafka topic name, which therefore has no slash.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Topic(pub String);

/// Keeps librdkafka's log messages, which say more than its errors do.
#[derive(Default)]
pub(crate) struct Context {
    last_said: Mutex<Option<String>>,
    pub delivered: AtomicUsize,
    /// Why a message could not be delivered.
    pub undelivered: Mutex<Option<KafkaError>>,
    is_debugging: bool,
}

fn default_topic() -> Topic {
    Topic("tollbook".into())
}

fn default_spool() -> Size {
    Size(1 << 30)
}

impl Clients {
    pub(crate) fn new(file: &ConfigFile, table: Option<&Spanned<KafkaSettings>>) -> Result<Self> {
        let table = table.context("the configuration needs `brokers` under [kafka]")?;
        let settings = table.get_ref();
        ensure!(!settings.brokers.trim().is_empty(), file.error_at(table, "`brokers` is empty"));
        ensure!(settings.max_spool.0 >= MIN_SPOOL_BYTES, file.error_at(table, "`max_spool` is at least 1 MiB"));
        Ok(Self { file: file.clone(), table: table.clone() })
    }

    /// The table that it was made from.
    pub fn settings(&self) -> &KafkaSettings {
        self.table.get_ref()
    }

    pub(crate) fn producer(&self) -> Result<BaseProducer<Context>> {
        // A topic created by a typo would accept the events, and nobody would read them.
        self.client(&[("linger.ms", "0"), ("allow.auto.create.topics", "false")], &OF_PRODUCERS)
    }

    pub(crate) fn consumer(&self) -> Result<BaseConsumer<Context>> {
        let own = [
            ("group.id", "tollbook"),
            ("queued.max.messages.kbytes", "16384"),
            ("fetch.queue.backoff.ms", "20"),
            // Every other request to a broker waits behind a fetch.
            ("fetch.wait.max.ms", "100"),
        ];
        self.client(&own, &OF_CONSUMERS)
    }

    fn client<C: FromClientConfigAndContext<Context>>(
        &self,
        defaults: &[(&str, &str)],
        fixed: &[(&str, &str)],
    ) -> Result<C> {
        let (settings, mut client) = (self.settings(), ClientConfig::new());
        let blamed = |cause: String| self.file.error_at(&self.table, cause);
        let mut passed = BTreeMap::new();
        self.flatten("", &settings.settings, &mut passed).map_err(|cause| blamed(format!("{cause:#}")))?;
        let common = [
            ("bootstrap.servers", settings.brokers.as_str()),
            ("client.id", "tollbook"),
            ("reconnect.backoff.max.ms", "2000"),
        ];
        let passed_pairs = passed.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        for (name, value) in
            common.into_iter().chain(defaults.iter().copied()).chain(passed_pairs).chain(fixed.iter().copied())
        {
            client.set(name, value);
        }
        let is_debugging = passed.contains_key("debug");
        client.set_log_level(if is_debugging { RDKafkaLogLevel::Debug } else { RDKafkaLogLevel::Info });
        client.create_with_context(Context { is_debugging, ..Context::default() }).map_err(|cause| match cause {
            // librdkafka's message quotes the value, which may be a password.
            KafkaError::ClientConfig(_, why, name, _) => blamed(format!("librdkafka refuses `{name}`: {why}")),
            KafkaError::ClientCreation(why) => blamed(format!("librdkafka cannot start: {why}")),
            other => blamed(other.to_string()),
        })
    }

    /// TOML reads `sasl.username` without quotes as a table.
    fn flatten(&self, prefix: &str, table: &toml::Table, flat: &mut BTreeMap<String, String>) -> Result<()> {
        for (name, written) in table {
            let name = format!("{prefix}{name}");
            let text = match (SecretSetting::try_from(written.clone()), written) {
                (Ok(value), _) => value.resolved(&self.file).read().with_context(|| format!("`{name}`"))?,
                (_, toml::Value::Table(inner)) => {
                    self.flatten(&format!("{name}."), inner, flat)?;
                    continue;
                }
                (_, toml::Value::Integer(_) | toml::Value::Boolean(_) | toml::Value::Float(_)) => written.to_string(),
                _ => bail!("`{name}` must be text, a number, true or false"),
            };
            let fixed = OF_PRODUCERS.iter().chain(&OF_CONSUMERS).find(|(own, _)| *own == name);
            let differs = fixed.is_some_and(|(_, value)| *value != text) || ALIASES.contains(&name.as_str());
            ensure!(!differs, "`{name}` cannot be changed, or events could be lost or sealed twice");
            // `probe` is librdkafka's word for the system's certificates.
            let is_path = name.starts_with("ssl.") && name.ends_with(".location") && text != "probe";
            flat.insert(name, if is_path { self.file.resolve(text.as_ref()).display().to_string() } else { text });
        }
        Ok(())
    }
}

pub(crate) struct Partitions {
    pub count: i32,
    pub leaderless: Vec<i32>,
}

pub(crate) fn partitions(client: &Client<Context>, topic: &str) -> Result<Partitions> {
    let metadata = client.fetch_metadata(Some(topic), REQUEST_TIME)?;
    let found = metadata.topics().iter().find(|it| it.name() == topic).context("the broker does not list the topic")?;
    let leaderless = found.partitions().iter().filter(|it| it.leader() < 0).map(|it| it.id()).collect();
    match found.error().map(rdkafka::types::RDKafkaErrorCode::from) {
        Some(code) => bail!("the topic {topic} cannot be used: {code}"),
        None if found.partitions().is_empty() => bail!("the topic {topic} has no partition yet"),
        None => Ok(Partitions { count: found.partitions().len().try_into()?, leaderless }),
    }
}

impl Context {
    /// Describes `cause`, or librdkafka's last message, which names the broker and the reason.
    pub(crate) fn explain(&self, cause: &anyhow::Error) -> String {
        let problem = match cause.is::<KafkaError>() {
            // A Kafka error's text already includes its source's.
            true => locked(&self.last_said).clone().unwrap_or_else(|| cause.to_string()),
            false => format!("{cause:#}"),
        };
        format!("Kafka: {}", printable(&problem))
    }

    pub(crate) fn forget(&self) {
        locked(&self.last_said).take();
    }
}

impl ClientContext for Context {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        if self.is_debugging {
            tracing::info!(facility, "{}", printable(message));
        }
        if ["FAIL", "FATAL"].contains(&facility) {
            // Strip the thread's name and the timings, so that a repeated failure is logged once.
            let message = message.split_once("]: ").map_or(message, |(_, rest)| rest);
            *locked(&self.last_said) = message.split(" (after ").next().map(str::to_owned);
        }
    }

    fn error(&self, _: KafkaError, _: &str) {}
}

impl ConsumerContext for Context {}

impl ProducerContext for Context {
    type DeliveryOpaque = ();

    fn delivery(&self, outcome: &DeliveryResult<'_>, (): ()) {
        match outcome {
            Ok(_) => _ = self.delivered.fetch_add(1, Ordering::Relaxed),
            Err((cause, _)) => _ = locked(&self.undelivered).get_or_insert(cause.clone()),
        }
    }
}

impl TryFrom<String> for Topic {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        match super::is_plain(&name, 249) {
            true => Ok(Self(name)),
            false => Err(format!("{name:?} is not a valid topic name: use letters, digits, `.`, `_` and `-`")),
        }
    }
}
