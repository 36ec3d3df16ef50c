//! Reading a sensor on one thread while another seals what it saw, so that a slow commit does not make the kernel drop packets.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use crossbeam_channel::{Sender, TrySendError};
use tollbook_formats::Labels;
use tollbook_schemas::Event;
use tollbook_sensors::Sensor;

const PATIENCE: Duration = Duration::from_millis(50);
const BATCH_EVENTS: usize = 4096;
/// With this many events queued, the sensor is not read. The kernel's buffers then fill, and it counts the losses.
const MAX_WAITING: usize = 32_768;

/// Reads a sensor and hands on its events in batches.
pub struct Pump<'a> {
    pub labels: &'a Labels,
    /// The longest that an event waits for others to share its commit.
    pub batch_time: Duration,
    /// Events to store before the sensor's own.
    pub first: &'a [Event<'static>],
    /// Set once the sensor is no longer read, for any reason.
    pub is_over: &'a AtomicBool,
}

impl Pump<'_> {
    /// Runs while `goes_on` returns true, then finishes the sensor. `store` gets each batch, labelled but not yet masked.
    pub fn run<S: Sensor + ?Sized>(
        &self,
        sensor: &mut S,
        goes_on: impl FnMut(&S) -> bool,
        mut store: impl FnMut(&[Event<'static>]) + Send,
    ) -> Result<()> {
        let (sender, batches) = crossbeam_channel::bounded::<Vec<Event<'static>>>(0);
        std::thread::scope(|scope| {
            scope.spawn(move || {
                for mut batch in batches {
                    batch.iter_mut().for_each(|event| self.label(event));
                    batch.chunks(BATCH_EVENTS).for_each(&mut store);
                }
            });
            self.read(sensor, goes_on, sender)
        })
    }

    fn read<S: Sensor + ?Sized>(
        &self,
        sensor: &mut S,
        mut goes_on: impl FnMut(&S) -> bool,
        batches: Sender<Vec<Event<'static>>>,
    ) -> Result<()> {
        let (mut seen, mut sent, mut outcome) = (self.first.to_vec(), Instant::now(), Ok(()));
        while outcome.is_ok() && goes_on(sensor) {
            if seen.len() >= MAX_WAITING {
                // The timeout lets `goes_on` be checked.
                if let Err(waiting) = batches.send_timeout(std::mem::take(&mut seen), PATIENCE) {
                    seen = waiting.into_inner();
                }
                continue;
            }
            outcome = sensor.poll(PATIENCE, &mut seen);
            if seen.len() >= BATCH_EVENTS || !seen.is_empty() && sent.elapsed() >= self.batch_time {
                match batches.try_send(std::mem::take(&mut seen)) {
                    Ok(()) => sent = Instant::now(),
                    Err(TrySendError::Full(batch) | TrySendError::Disconnected(batch)) => seen = batch,
                }
            }
        }
        self.is_over.store(true, Ordering::Relaxed);
        let finished = sensor.finish(&mut seen);
        batches.send(seen)?;
        Ok(outcome.and(finished)?)
    }

    fn label(&self, event: &mut Event<'static>) {
        let Labels { source, node, run_id } = self.labels;
        event.node = node.clone().map(Into::into);
        event.source = event.source.take().or_else(|| source.clone().map(Into::into));
        event.run_id = event.run_id.take().or_else(|| run_id.clone().map(Into::into));
    }
}
