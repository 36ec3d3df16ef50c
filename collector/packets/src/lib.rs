//! Turns packets into `connection`, `counter` and `dns` events. No I/O of its own.
//!
//! [`Traffic`] tracks the flows of live interfaces, [`capture`] feeds it from pcap files, and [`dns`] pairs lookups.
//! A guest chooses every byte, so nothing here trusts a length or grows without a bound.

pub mod capture;
pub mod dns;
mod flow;
mod frame;
mod link;
mod non_flow;
mod stream;
mod tls;

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use tollbook_schemas::{Event, Kind, Layer};

use dns::Lookups;
use flow::{IN, OUT, Trigger};
use frame::Content;
pub use frame::{Frame, Framing, protocol_name};
use link::{Capacity, Context, Link};

/// How much of a frame is worth capturing: any ClientHello that fits a TLS record, and its headers.
pub const SNAP_BYTES: usize = tls::MAX_HELLO_BYTES;
const SWEEP_EVERY: SignedDuration = SignedDuration::from_secs(1);
const INTERFACE_CAPACITY: Capacity = Capacity { flows: 32_768, streams: 128 };
/// Once this much is in use, an interface grows only to an equal share of it, so the total never exceeds twice this.
const TOTAL_CAPACITY: Capacity = Capacity { flows: 131_072, streams: 1024 };

/// The flows and lookups of a set of guests. Each guest is behind an interface, which the caller numbers.
#[derive(Default)]
pub struct Traffic {
    links: BTreeMap<u32, Link>,
    lookups: Lookups<u32>,
    used: Capacity,
    swept: Timestamp,
}

impl Traffic {
    /// Starts tracking an interface, named `tap` in its events. Frames of other interfaces are ignored.
    pub fn add(&mut self, interface: u32, tap: Option<String>) {
        self.links.entry(interface).or_insert_with(|| Link::new(tap));
    }

    /// Reports all that an interface has not reported, and forgets it.
    pub fn remove(&mut self, interface: u32, now: Timestamp, events: &mut Vec<Event<'static>>) {
        if let Some(mut link) = self.links.remove(&interface) {
            self.used = self.used.changed(link.used(), Capacity::default());
            self.lookups.forget(&interface, events);
            link.report(now, Trigger::Flush, events);
        }
    }

    /// Counts a frame. `is_outbound`, meaning that the guest sent it, must come from the interface: addresses can be forged.
    pub fn frame(&mut self, interface: u32, frame: &Frame, is_outbound: bool, events: &mut Vec<Event<'static>>) {
        self.take(interface, frame, frame.content(), if is_outbound { OUT } else { IN }, events);
    }

    /// Reports what is due, at most once a second. Every frame from before `now` should have been given.
    pub fn tick(&mut self, now: Timestamp, events: &mut Vec<Event<'static>>) {
        let passed = now.duration_since(self.swept);
        // Frames can be slightly out of order. A larger step back means that the clock was set.
        if passed >= SWEEP_EVERY || passed <= -flow::REPORT_AFTER {
            self.swept = now;
            self.lookups.expire(now, events);
            self.report(now, Trigger::Sweep, events);
        }
    }

    /// Reports all that has not been reported. Open flows go on, as counters.
    pub fn flush(&mut self, now: Timestamp, events: &mut Vec<Event<'static>>) {
        self.lookups.finish(events);
        self.report(now, Trigger::Flush, events);
    }

    /// The `gap` event for frames that the kernel dropped.
    pub fn lost(&self, interface: u32, time: Timestamp, frames: u64) -> Event<'static> {
        let mut gap = Event::new(time, Kind::Gap, Some(Layer::Vmm));
        gap.tap = self.links.get(&interface).and_then(Link::tap).map(|tap| tap.to_owned().into());
        gap.dropped = Some(frames.try_into().unwrap_or(i64::MAX));
        gap.detail = Some("packets came faster than they were read, and are not counted".into());
        gap
    }

    fn take(&mut self, id: u32, frame: &Frame, content: Content, direction: usize, events: &mut Vec<Event<'static>>) {
        let links = self.links.len();
        let Some(link) = self.links.get_mut(&id) else { return };
        let share = |used: usize, one: usize, all: usize| if used < all { one } else { (all / links).clamp(1, one) };
        let capacity = Capacity {
            flows: share(self.used.flows, INTERFACE_CAPACITY.flows, TOTAL_CAPACITY.flows),
            streams: share(self.used.streams, INTERFACE_CAPACITY.streams, TOTAL_CAPACITY.streams),
        };
        let before = link.used();
        link.take(frame, content, direction, &mut Context { id, capacity, lookups: &mut self.lookups, events });
        self.used = self.used.changed(before, link.used());
    }

    fn report(&mut self, now: Timestamp, why: Trigger, events: &mut Vec<Event<'static>>) {
        for link in self.links.values_mut() {
            let before = link.used();
            link.report(now, why, events);
            self.used = self.used.changed(before, link.used());
        }
    }
}

impl Capacity {
    /// This total, after a part of it has changed.
    fn changed(self, before: Self, after: Self) -> Self {
        Self { flows: self.flows + after.flows - before.flows, streams: self.streams + after.streams - before.streams }
    }
}
