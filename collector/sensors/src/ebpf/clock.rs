//! The kernel's times, which are nanoseconds since boot, as wall times.

use std::time::Duration;

use jiff::Timestamp;
use nix::time::{ClockId, clock_gettime};

/// An offset that moves by less is kept, so that the error of reading two clocks cannot reorder events.
const STEP_NANOSECONDS: i64 = 100_000;

#[derive(Default)]
pub(super) struct Clock {
    /// When it was last read.
    pub now: u64,
    wall_offset: i64,
    monotonic_offset: i64,
}

impl Clock {
    pub(super) fn read(&mut self) {
        self.now = nanoseconds(ClockId::CLOCK_BOOTTIME) as u64;
        follow(ClockId::CLOCK_REALTIME, &mut self.wall_offset);
        follow(ClockId::CLOCK_MONOTONIC, &mut self.monotonic_offset);
    }

    pub(super) fn age(&self, time: u64) -> Duration {
        Duration::from_nanos(self.now.saturating_sub(time))
    }

    pub(super) fn wall_time(&self, time: u64) -> Timestamp {
        Timestamp::from_nanosecond(i128::from(time) + i128::from(self.wall_offset)).unwrap_or_default()
    }

    pub(super) fn since_boot(&self, monotonic_time: u64) -> u64 {
        monotonic_time.saturating_add_signed(-self.monotonic_offset)
    }
}

/// Updates a clock's offset from the time since boot, by the least disturbed of three readings.
fn follow(clock: ClockId, offset: &mut i64) {
    let reading = |_| {
        let [before, time, after] = [ClockId::CLOCK_BOOTTIME, clock, ClockId::CLOCK_BOOTTIME].map(nanoseconds);
        (after - before, time - before.midpoint(after))
    };
    if let Some((error, measured)) = (0..3).map(reading).min()
        && (measured - *offset).abs() > STEP_NANOSECONDS + error
    {
        *offset = measured;
    }
}

fn nanoseconds(clock: ClockId) -> i64 {
    clock_gettime(clock).map_or(Duration::ZERO, Duration::from).as_nanos() as i64
}
