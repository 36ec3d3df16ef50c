//! Sensors, which watch sandboxes from the host, where an agent cannot turn them off.
//!
//! Each implements [`Sensor`]: eBPF on cgroups, packet capture on interfaces, and Cloud Hypervisor's counters.
//! The crate also isolates the command of `run exec`. It is the only one that may use `unsafe`.

mod cgroup;
pub mod cloud_hypervisor;
pub mod ebpf;
mod error;
mod isolation;
mod launch;
mod mounts;
mod orphan_watchdog;
mod priority;
mod required_capabilities;
pub mod socket_owner;
pub mod tap;

use std::time::Duration;

pub use cgroup::OwnCgroup;
pub use error::{Error, Result};
pub use isolation::Isolation;
pub use launch::confine;
pub use priority::{lower_thread_priority, lower_thread_priority_slightly};
use tollbook_schemas::Event;

/// A live source of events. They are not masked yet. Dropping a sensor detaches it.
pub trait Sensor: Send {
    /// Adds what has been seen since the last call. It waits for up to about `patience` if there is nothing to read.
    /// An error is fatal to the sensor.
    fn poll(&mut self, timeout: Duration, seen: &mut Vec<Event<'static>>) -> Result<()>;

    /// Detaches, and adds all that it has not yet reported, open flows too.
    fn finish(&mut self, seen: &mut Vec<Event<'static>>) -> Result<()>;

    /// Why the sensor may be missing traffic, for `tollbook status`.
    fn problem(&self) -> Option<String> {
        None
    }
}
