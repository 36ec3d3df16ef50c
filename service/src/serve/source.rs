//! A `[[source]]` of `tollbook.toml`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use jiff::tz::TimeZone;
use serde::Deserialize;
use tollbook_formats::{Labels, formats};

use super::settings::{Address, Every};
use crate::ingest::copies::Provenance;
use crate::ingest::{self, RUN_PLACEHOLDER};
use crate::kafka::client::Topic;

const POLL_EVERY: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "WrittenSource")]
pub(crate) struct Source {
    /// What `status` calls it.
    pub name: String,
    pub place: Place,
    pub options: ingest::Options,
    pub trusted: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Place {
    /// A file, a FIFO, a folder or a glob.
    Path(String),
    Tcp(SocketAddr),
    Udp(SocketAddr),
    Sensor(Watched),
    Kafka(Subscription),
}

#[derive(Clone, Debug)]
pub(crate) struct Subscription {
    pub topic: Topic,
    /// All, unless given.
    pub partitions: Option<Vec<i32>>,
    pub holds: Holds,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Holds {
    /// Those that collectors sign.
    Batches,
    Lines,
}

#[derive(Clone, Debug)]
pub(crate) enum Watched {
    Cgroup(PathBuf),
    CgroupsUnder(PathBuf),
    /// A glob of names.
    Interfaces(String),
    /// A glob of API sockets, and how often to ask them.
    CloudHypervisor(String, Duration),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenSource {
    name: Option<String>,
    path: Option<String>,
    tcp: Option<Address>,
    udp: Option<Address>,
    cgroup: Option<PathBuf>,
    cgroups_under: Option<PathBuf>,
    interface: Option<String>,
    cloud_hypervisor: Option<String>,
    every: Option<Every>,
    batches: Option<Topic>,
    topic: Option<Topic>,
    partitions: Option<Vec<u16>>,
    format: Option<String>,
    logformat: Option<String>,
    timezone: Option<String>,
    node: Option<String>,
    run: Option<String>,
    run_from_path: Option<String>,
    #[serde(default)]
    trusted: bool,
}

/// How to read a live source's lines. The error names the mistake.
pub(crate) fn format_options(
    format: Option<String>,
    logformat: Option<String>,
    timezone: Option<&str>,
) -> Result<formats::Options, String> {
    let zone = timezone.map(|name| TimeZone::get(name).map_err(|_| format!("there is no time zone {name:?}")));
    let options = formats::Options { format, logformat, zone: zone.transpose()?, year: "current".parse().ok() };
    if options.format.is_some() || options.logformat.is_some() {
        formats::detect(b"", &options)?;
    }
    Ok(options)
}

/// Two readers of one partition would take turns at its offset.
pub(crate) fn check_partitions_are_apart(config: &crate::Config) -> anyhow::Result<()> {
    let mut earlier: Vec<&Subscription> = Vec::new();
    for written in &config.sources {
        let Place::Kafka(own) = &written.get_ref().place else { continue };
        let shares = |other: &&Subscription| {
            let lists = own.partitions.as_ref().zip(other.partitions.as_ref());
            other.topic == own.topic && lists.is_none_or(|(own, other)| own.iter().any(|it| other.contains(it)))
        };
        anyhow::ensure!(
            !earlier.iter().any(shares),
            config.mistake(written, "an earlier source reads a partition of this one's")
        );
        earlier.push(own);
    }
    Ok(())
}

impl Source {
    /// `labels` are its own, or those of one of its files.
    pub(super) fn provenance<'a>(&'a self, labels: &'a Labels) -> Provenance<'a> {
        Provenance { labels, logformat: self.options.format.logformat.as_deref(), is_trusted: self.trusted }
    }
}

impl TryFrom<WrittenSource> for Source {
    type Error = String;

    fn try_from(written: WrittenSource) -> Result<Self, String> {
        let every = written.every.map_or(POLL_EVERY, |every| every.0);
        let partitions: Option<Vec<i32>> =
            written.partitions.map(|numbers| numbers.into_iter().map(i32::from).collect());
        let subscribed = |topic, holds| Place::Kafka(Subscription { topic, partitions: partitions.clone(), holds });
        let places = [
            written.batches.map(|topic| subscribed(topic, Holds::Batches)),
            written.topic.map(|topic| subscribed(topic, Holds::Lines)),
            written.path.filter(|path| !path.is_empty()).map(Place::Path),
            written.tcp.map(|address| Place::Tcp(address.0)),
            written.udp.map(|address| Place::Udp(address.0)),
            written.cgroup.map(|path| Place::Sensor(Watched::Cgroup(path))),
            written.cgroups_under.map(|path| Place::Sensor(Watched::CgroupsUnder(path))),
            written.interface.map(|pattern| Place::Sensor(Watched::Interfaces(pattern))),
            written.cloud_hypervisor.map(|sockets| Place::Sensor(Watched::CloudHypervisor(sockets, every))),
        ];
        let Ok([place]) = <[Place; 1]>::try_from(places.into_iter().flatten().collect::<Vec<_>>()) else {
            let keys = "`path`, `tcp`, `udp`, `cgroup`, `cgroups_under`, `interface`, `cloud_hypervisor`, `batches` and `topic`";
            return Err(format!("a source needs one of {keys}"));
        };
        if let Place::Path(path) = &place {
            glob::Pattern::new(path).map_err(|cause| format!("{path:?} is not a path or a glob: {}", cause.msg))?;
        }
        let is_polled = matches!(place, Place::Sensor(Watched::CloudHypervisor(..)));
        let has_run_place =
            |pattern: &String| pattern.contains(RUN_PLACEHOLDER) && (is_polled || matches!(place, Place::Path(_)));
        if !written.run_from_path.as_ref().is_none_or(has_run_place) {
            return Err("`run_from_path` goes with `path` or `cloud_hypervisor`, and needs {run} in it, \
                        as in {run}/metrics.json"
                .into());
        }
        if written.every.is_some() && !is_polled {
            return Err("`every` goes with `cloud_hypervisor`".into());
        }
        let reads_lines = [&written.format, &written.logformat, &written.timezone].iter().any(|it| it.is_some());
        if matches!(place, Place::Sensor(_)) && (reads_lines || written.trusted) {
            return Err("a sensor reads no log, so it takes no `format`, `logformat`, `timezone` or `trusted`".into());
        }
        if partitions.as_ref().is_some_and(|it| it.is_empty() || !matches!(place, Place::Kafka(_))) {
            return Err("`partitions` goes with `batches` or `topic`, and lists at least one".into());
        }
        let has_labels = written.node.is_some() || written.run.is_some() || written.trusted;
        if matches!(place, Place::Kafka(Subscription { holds: Holds::Batches, .. })) && (reads_lines || has_labels) {
            return Err(
                "batches are read and labelled by their collectors, so this takes only `name` and `partitions`".into(),
            );
        }
        let options = ingest::Options {
            format: format_options(written.format, written.logformat, written.timezone.as_deref())?,
            labels: Labels { source: written.name.clone(), node: written.node, run_id: written.run },
            run_from_path: written.run_from_path,
            ..ingest::Options::default()
        };
        Ok(Self { name: written.name.unwrap_or_else(|| place.to_string()), place, options, trusted: written.trusted })
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Path(path) => f.write_str(path),
            Self::Tcp(address) => write!(f, "tcp://{address}"),
            Self::Udp(address) => write!(f, "udp://{address}"),
            Self::Kafka(subscription) => write!(f, "kafka {}", subscription.topic.0),
            Self::Sensor(Watched::Cgroup(path)) => write!(f, "cgroup {}", path.display()),
            Self::Sensor(Watched::CgroupsUnder(path)) => write!(f, "cgroups under {}", path.display()),
            Self::Sensor(Watched::Interfaces(pattern)) => write!(f, "interface {pattern}"),
            Self::Sensor(Watched::CloudHypervisor(sockets, _)) => f.write_str(sockets),
        }
    }
}
