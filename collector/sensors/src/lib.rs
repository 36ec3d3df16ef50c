//! Watches sandboxes from the host, where an agent cannot turn it off.

mod cgroup;
pub mod cloud_hypervisor;
pub mod ebpf;
mod error;
mod isolation;
mod launch;
mod mounts;
mod priority;
mod privileges;
mod standby;
pub mod tap;

use std::time::Duration;

pub use cgroup::OwnCgroup;
pub use error::{Error, Result};
pub use isolation::Isolation;
pub use launch::confine;
pub use priority::lower_thread_priority;
use tollbook_schemas::Event;

/// A source of events that has no log. What it gives is not masked yet, and dropping it detaches it.
pub trait Sensor: Send {
    /// Adds what has been seen since the last call. It waits for up to about `patience` if there is nothing to read.
    /// An error means that it cannot go on.
    fn poll(&mut self, patience: Duration, seen: &mut Vec<Event<'static>>) -> Result<()>;

    /// Detaches, and adds all that it has not yet reported, open flows too.
    fn finish(&mut self, seen: &mut Vec<Event<'static>>) -> Result<()>;

    /// What keeps it from seeing all that it should, for `tollbook status`.
    fn problem(&self) -> Option<String> {
        None
    }
}
