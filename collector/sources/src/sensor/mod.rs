//! A source that is one of Tollbook's own sensors, or its recording proxy.

mod proxy;
mod pump;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::task::JoinSet;
use tollbook_config::ConfigFile;
use tollbook_formats::Labels;
use tollbook_schemas::{Event, Kind};
use tollbook_sensors::Sensor;
use tollbook_sensors::ebpf::Cgroups;

use crate::downtime::LossySource;
use crate::encode::encode_events;
use crate::sink::{Idempotency, Submission};
use crate::source::{Common, Shared, Source};
pub(crate) use proxy::ProxySettings;
pub use pump::Pump;

const BATCH_TIME: Duration = Duration::from_millis(500);

/// What a sensor is attached to.
#[derive(Clone, Debug)]
pub(crate) enum SensorTarget {
    Cgroup(PathBuf),
    CgroupsUnder(PathBuf),
    /// A glob of names.
    Interfaces(String),
    /// A glob of API sockets, and how often to ask them.
    CloudHypervisor(String, Duration),
    Proxy(ProxySettings),
}

pub(super) struct SensorSource {
    sensor: Box<dyn Sensor>,
    labels: Labels,
    lossy: LossySource,
    number: usize,
    shared: Arc<Shared>,
}

impl Source for SensorSource {
    fn start(self: Box<Self>, tasks: &mut JoinSet<()>) -> Result<()> {
        // Before `serve` is ready, so that a crash at any time after that leaves a gap.
        tokio::task::block_in_place(|| self.lossy.clone().announce(&self.shared))?;
        tasks.spawn_blocking(|| self.run());
        Ok(())
    }
}

impl SensorSource {
    pub(super) fn attach(
        shared: Arc<Shared>,
        source: &Common,
        file: &ConfigFile,
        watched: &SensorTarget,
    ) -> Result<Self> {
        let (kind, sensor): (&str, Box<dyn Sensor>) = match watched {
            SensorTarget::Cgroup(path) => ("ebpf", Box::new(Cgroups::one(path)?)),
            SensorTarget::CgroupsUnder(path) => ("ebpf", Box::new(Cgroups::under(path)?)),
            SensorTarget::Interfaces(pattern) => ("tap", Box::new(tollbook_sensors::tap::Taps::new(pattern)?)),
            SensorTarget::CloudHypervisor(sockets, every) => {
                let (sockets, options) = (file.resolve(Path::new(sockets)), source.options.clone());
                let scanner = shared.scanner();
                let run_of = move |socket: &Path| options.labels_for(socket, &scanner).ok()?.run_id;
                let counters =
                    tollbook_sensors::cloud_hypervisor::Counters::new(&sockets.to_string_lossy(), run_of, *every);
                ("cloud-hypervisor", Box::new(counters?))
            }
            SensorTarget::Proxy(settings) => ("proxy", Box::new(settings.start(&shared, file)?)),
        };
        let mut labels = source.options.labels.clone();
        let name = labels.source.get_or_insert(kind.into()).clone();
        // Nothing passes a proxy that is not running.
        let certain_loss = (!matches!(watched, SensorTarget::Proxy(_)))
            .then(|| "tollbook was not running, and a sensor sees nothing of what is past".into());
        let lossy = LossySource { source: name, node: labels.node.clone(), certain_loss };
        let number = shared.status.add_source(&source.name, source.place.clone());
        Ok(Self { sensor, labels, lossy, number, shared })
    }

    fn run(self) {
        let Self { mut sensor, labels, number, shared, .. } = self;
        let goes_on = |sensor: &(dyn Sensor + 'static)| {
            shared.status.set_problem(number, sensor.problem());
            !shared.is_stopping()
        };
        let store = |events: &[Event<'static>]| {
            let dropped: i64 = events.iter().filter(|it| it.kind == Kind::Gap).filter_map(|it| it.dropped).sum();
            shared.status.source(number, |status| status.dropped += dropped.unsigned_abs());
            while seal(&shared, number, events).is_err() {
                std::thread::sleep(BATCH_TIME);
            }
        };
        let pump = Pump { labels: &labels, batch_time: BATCH_TIME, first: &[], is_over: &false.into() };
        if let Err(cause) = pump.run(&mut *sensor, goes_on, store) {
            tracing::error!(source = labels.source, "{}", shared.describe(&cause));
        }
    }
}

fn seal(shared: &Shared, number: usize, events: &[Event]) -> Result<()> {
    ensure!(shared.status.paused().is_none(), "paused");
    let masked_by = shared.scanner();
    let records = encode_events(events, &masked_by)?;
    let submission = Submission { source: Some(number), records, masked_by, idempotency: Idempotency::None };
    Ok(shared.seal(submission)?)
}
