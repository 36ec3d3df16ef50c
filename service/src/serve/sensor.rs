//! A source that is one of Tollbook's own sensors.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use tollbook_formats::Labels;
use tollbook_schemas::{Event, Kind};
use tollbook_sensors::Sensor;
use tollbook_sensors::ebpf::Cgroups;

use super::Shared;
use super::downtime::Volatile;
use super::source::{Source, Watched};
use super::submission::{Once, Submission};
use crate::sensing::{self, Pump};

const BATCH_TIME: Duration = Duration::from_millis(500);

pub(super) struct Attached {
    sensor: Box<dyn Sensor>,
    labels: Labels,
    volatile: Volatile,
    number: usize,
    shared: Arc<Shared>,
}

impl Attached {
    pub(super) fn new(shared: Arc<Shared>, watched: &Watched, source: &Source) -> Result<Self> {
        let (kind, sensor): (&str, Box<dyn Sensor>) = match watched {
            Watched::Cgroup(path) => ("ebpf", Box::new(Cgroups::one(path)?)),
            Watched::CgroupsUnder(path) => ("ebpf", Box::new(Cgroups::under(path)?)),
            Watched::Interfaces(pattern) => ("tap", Box::new(tollbook_sensors::tap::Taps::new(pattern)?)),
            Watched::CloudHypervisor(sockets, every) => {
                let (sockets, options) = (shared.home.config.beside(Path::new(sockets)), source.options.clone());
                let scanner = shared.scanner();
                let run_of = move |socket: &Path| options.labels_for(socket, &scanner).ok()?.run_id;
                let counters =
                    tollbook_sensors::cloud_hypervisor::Counters::new(&sockets.to_string_lossy(), run_of, *every);
                ("cloud-hypervisor", Box::new(counters?))
            }
        };
        let mut labels = source.options.labels.clone();
        let name = labels.source.get_or_insert(kind.into()).clone();
        let certain_loss = Some("tollbook was not running, and a sensor sees nothing of what is past".into());
        let volatile = Volatile { source: name, node: labels.node.clone(), certain_loss };
        let number = shared.board.add_source(&source.name, source.place.to_string());
        Ok(Self { sensor, labels, volatile, number, shared })
    }

    pub(super) fn announce(&self) -> Result<()> {
        self.volatile.clone().announce(&self.shared)
    }

    pub(super) fn run(self) {
        let Self { mut sensor, labels, number, shared, .. } = self;
        let goes_on = |sensor: &(dyn Sensor + 'static)| {
            shared.board.set_problem(number, sensor.problem());
            !shared.is_stopping()
        };
        let store = |events: &[Event<'static>]| {
            let dropped: i64 = events.iter().filter(|it| it.kind == Kind::Gap).filter_map(|it| it.dropped).sum();
            shared.board.source(number, |status| status.dropped += dropped.unsigned_abs());
            while seal(&shared, number, events).is_err() {
                std::thread::sleep(BATCH_TIME);
            }
        };
        let pump = Pump { labels: &labels, batch_time: BATCH_TIME, first: &[], is_over: &false.into() };
        if let Err(cause) = pump.run(&mut *sensor, goes_on, store) {
            tracing::error!(source = labels.source, "{}", shared.told(&cause));
        }
    }
}

fn seal(shared: &Shared, number: usize, events: &[Event]) -> Result<()> {
    ensure!(shared.board.paused().is_none(), "paused");
    let masked_by = shared.scanner();
    let sealed = sensing::seal(events, &masked_by)?;
    let submission = Submission { source: Some(number), sealed, masked_by, once: Once::Nothing };
    Ok(shared.queue.seal_blocking(vec![submission]).into_iter().try_for_each(|answer| answer.map(drop))?)
}
