//! The `[[source]]` tables of `tollbook.toml`: which kind of source each is, and binding them all.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Deserialize;
use tollbook_config::{Address, ConfigFile, Every, SecretSetting, Token};
use tollbook_formats::Labels;
use tollbook_proxy::PrivateDestination;
use tollbook_schemas::HostPattern;
use toml::Spanned;

use crate::files::FileSource;
use crate::http::{HttpSettings, UnboundHttp};
use crate::kafka::{Clients, KafkaSettings, Payload, Subscription, Topic, TopicSource};
use crate::options::{RUN_PLACEHOLDER, ReadOptions, format_options};
use crate::sensor::{ProxySettings, SensorSource, SensorTarget};
use crate::source::{Common, Shared, Source};
use crate::syslog::{SyslogSource, Transport};

const POLL_EVERY: Duration = Duration::from_secs(10);

/// All the tables that configure sources.
#[derive(Clone)]
pub struct SourceSettings {
    pub file: ConfigFile,
    pub http: HttpSettings,
    pub tokens: Vec<Spanned<Token>>,
    pub sources: Vec<Spanned<SourceTable>>,
    pub kafka: Option<Spanned<KafkaSettings>>,
}

/// Settings that have passed [`SourceSettings::check`].
pub struct CheckedSources<'s> {
    settings: &'s SourceSettings,
    http: Option<UnboundHttp>,
}

/// One `[[source]]`.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "RawSourceTable")]
pub struct SourceTable {
    common: Common,
    kind: Kind,
}

#[derive(Clone, Debug)]
enum Kind {
    /// A file, a FIFO, a folder or a glob.
    Path(String),
    Syslog(Transport),
    Sensor(SensorTarget),
    Kafka(Subscription),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawSourceTable {
    name: Option<String>,
    path: Option<String>,
    tcp: Option<Address>,
    udp: Option<Address>,
    cgroup: Option<PathBuf>,
    cgroups_under: Option<PathBuf>,
    interface: Option<String>,
    cloud_hypervisor: Option<String>,
    every: Option<Every>,
    proxy: Option<Address>,
    next_proxy: Option<SecretSetting>,
    #[serde(default)]
    allow_private: Vec<PrivateDestination>,
    #[serde(default)]
    tunnel: Vec<HostPattern>,
    batches: Option<Topic>,
    topic: Option<Topic>,
    partitions: Option<Vec<u16>>,
    format: Option<String>,
    logformat: Option<String>,
    timezone: Option<String>,
    #[serde(default)]
    monitor_policies: Vec<String>,
    node: Option<String>,
    run: Option<String>,
    run_from_path: Option<String>,
    #[serde(default)]
    trusted: bool,
}

impl SourceSettings {
    /// Finds the errors that need no file or socket to be opened. `listen` replaces the configured HTTP address.
    pub fn check(&self, listen: Option<Address>) -> Result<CheckedSources<'_>> {
        let http = self.http.check(&self.file, &self.tokens, listen)?;
        let mut names: BTreeSet<&str> = http.iter().flat_map(UnboundHttp::source_names).collect();
        let mut subscriptions: Vec<&Subscription> = Vec::new();
        for table in &self.sources {
            let SourceTable { common: Common { name, .. }, kind } = table.get_ref();
            ensure!(
                names.insert(name),
                self.file.error_at(table, format!("a source or a token is already named {name:?}"))
            );
            if let Kind::Kafka(own) = kind {
                let is_apart = !subscriptions.iter().any(|earlier| earlier.overlaps(own));
                ensure!(is_apart, self.file.error_at(table, "an earlier source reads one of these partitions"));
                subscriptions.push(own);
            }
        }
        Ok(CheckedSources { settings: self, http })
    }

    /// Checks `[kafka]`, which only sources and collectors that use Kafka need.
    pub fn kafka_clients(&self) -> Result<Clients> {
        Clients::new(&self.file, self.kafka.as_ref())
    }
}

impl CheckedSources<'_> {
    /// Opens each source's socket, sensor or client, and adds it to the status.
    pub fn bind(self, shared: &Arc<Shared>) -> Result<Vec<Box<dyn Source>>> {
        let (mut sources, file) = (Vec::<Box<dyn Source>>::new(), &self.settings.file);
        if let Some(http) = self.http {
            sources.push(Box::new(http.bind(shared)?));
        }
        for table in &self.settings.sources {
            let (SourceTable { common, kind }, shared) = (table.get_ref().clone(), shared.clone());
            let located = |cause| file.error_at(table, cause);
            sources.push(match kind {
                Kind::Path(path) => Box::new(FileSource::new(shared, common, file, &path).map_err(located)?),
                Kind::Syslog(transport) => Box::new(SyslogSource::bind(shared, common, transport).map_err(located)?),
                Kind::Sensor(what) => Box::new(SensorSource::attach(shared, &common, file, &what).map_err(located)?),
                Kind::Kafka(what) => Box::new(TopicSource::new(shared, common, &self.settings.kafka_clients()?, what)?),
            });
        }
        Ok(sources)
    }
}

impl TryFrom<RawSourceTable> for SourceTable {
    type Error = String;

    fn try_from(written: RawSourceTable) -> Result<Self, String> {
        let every = written.every.map_or(POLL_EVERY, |every| every.0);
        let partitions: Option<Vec<i32>> =
            written.partitions.map(|numbers| numbers.into_iter().map(i32::from).collect());
        let subscribed = |topic, payload| Kind::Kafka(Subscription { topic, partitions: partitions.clone(), payload });
        let proxy = ProxySettings::new(written.proxy, written.next_proxy, written.allow_private, written.tunnel)?;
        let kinds = [
            proxy.map(|settings| Kind::Sensor(SensorTarget::Proxy(settings))),
            written.batches.map(|topic| subscribed(topic, Payload::Batches)),
            written.topic.map(|topic| subscribed(topic, Payload::Lines)),
            written.path.filter(|path| !path.is_empty()).map(Kind::Path),
            written.tcp.map(|address| Kind::Syslog(Transport::Tcp(address.0))),
            written.udp.map(|address| Kind::Syslog(Transport::Udp(address.0))),
            written.cgroup.map(|path| Kind::Sensor(SensorTarget::Cgroup(path))),
            written.cgroups_under.map(|path| Kind::Sensor(SensorTarget::CgroupsUnder(path))),
            written.interface.map(|pattern| Kind::Sensor(SensorTarget::Interfaces(pattern))),
            written.cloud_hypervisor.map(|sockets| Kind::Sensor(SensorTarget::CloudHypervisor(sockets, every))),
        ];
        let Ok([kind]) = <[Kind; 1]>::try_from(kinds.into_iter().flatten().collect::<Vec<_>>()) else {
            let keys = "`path`, `tcp`, `udp`, `proxy`, `cgroup`, `cgroups_under`, `interface`, `cloud_hypervisor`, `batches` and `topic`";
            return Err(format!("a source needs one of {keys}"));
        };
        if let Kind::Path(path) = &kind {
            glob::Pattern::new(path).map_err(|cause| format!("{path:?} is not a path or a glob: {}", cause.msg))?;
        }
        let is_polled = matches!(kind, Kind::Sensor(SensorTarget::CloudHypervisor(..)));
        let has_placeholder =
            |pattern: &String| pattern.contains(RUN_PLACEHOLDER) && (is_polled || matches!(kind, Kind::Path(_)));
        if !written.run_from_path.as_ref().is_none_or(has_placeholder) {
            return Err("`run_from_path` goes with `path` or `cloud_hypervisor`, and needs {run} in it, \
                        as in {run}/metrics.json"
                .into());
        }
        if written.every.is_some() && !is_polled {
            return Err("`every` goes with `cloud_hypervisor`".into());
        }
        let reads_lines = [&written.format, &written.logformat, &written.timezone].iter().any(|it| it.is_some());
        if matches!(kind, Kind::Sensor(_)) && (reads_lines || written.trusted) {
            return Err(
                "a sensor or a proxy reads no log, so it takes no `format`, `logformat`, `timezone` or `trusted`"
                    .into(),
            );
        }
        if partitions.as_ref().is_some_and(|it| it.is_empty() || !matches!(kind, Kind::Kafka(_))) {
            return Err("`partitions` goes with `batches` or `topic`, and lists at least one".into());
        }
        let has_labels = written.node.is_some() || written.run.is_some() || written.trusted;
        if matches!(kind, Kind::Kafka(Subscription { payload: Payload::Batches, .. })) && (reads_lines || has_labels) {
            return Err(
                "batches are read and labelled by their collectors, so this takes only `name` and `partitions`".into(),
            );
        }
        let mut format = format_options(written.format, written.logformat, written.timezone.as_deref())?;
        format.monitored_policies = written.monitor_policies;
        let options = ReadOptions {
            format,
            labels: Labels { source: written.name.clone(), node: written.node, run_id: written.run },
            run_from_path: written.run_from_path,
            ..ReadOptions::default()
        };
        let name = written.name.unwrap_or_else(|| kind.to_string());
        Ok(Self { common: Common { name, place: kind.to_string(), options, trusted: written.trusted }, kind })
    }
}

impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Path(path) => f.write_str(path),
            Self::Syslog(transport) => write!(f, "{transport}"),
            Self::Kafka(subscription) => write!(f, "kafka {}", subscription.topic.0),
            Self::Sensor(SensorTarget::Cgroup(path)) => write!(f, "cgroup {}", path.display()),
            Self::Sensor(SensorTarget::CgroupsUnder(path)) => write!(f, "cgroups under {}", path.display()),
            Self::Sensor(SensorTarget::Interfaces(pattern)) => write!(f, "interface {pattern}"),
            Self::Sensor(SensorTarget::CloudHypervisor(sockets, _)) => f.write_str(sockets),
            Self::Sensor(SensorTarget::Proxy(settings)) => write!(f, "proxy {}", settings.listen),
        }
    }
}
