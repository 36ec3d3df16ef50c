//! From packets to events. A guest chooses every byte, so nothing here trusts a length or grows without a bound.

pub mod capture;
pub mod dns;
mod flow;
mod frame;
mod leftovers;
mod link;
mod stream;
mod tls;

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use tollbook_schemas::{Event, Kind, Layer};

use dns::Lookups;
use flow::{IN, OUT, Occasion};
use frame::Content;
pub use frame::{Frame, Framing, protocol_name};
use link::{Context, Link, Room};

/// How much of a frame is worth capturing: any ClientHello that fits a TLS record, and its headers.
pub const SNAP_BYTES: usize = tls::MAX_HELLO_BYTES;
const SWEEP_EVERY: SignedDuration = SignedDuration::from_secs(1);
const ROOM_OF_ONE: Room = Room { flows: 32_768, streams: 128 };
/// Once this much is in use, an interface grows only to an equal share of it. So twice this is never passed.
const ROOM_OF_ALL: Room = Room { flows: 131_072, streams: 1024 };

/// The flows and lookups of some guests. Each is behind an interface, which the caller numbers.
#[derive(Default)]
pub struct Traffic {
    links: BTreeMap<u32, Link>,
    lookups: Lookups<u32>,
    used: Room,
    swept: Timestamp,
}

impl Traffic {
    /// Frames of an interface that was not added are ignored. `tap` is what its events call it.
    pub fn add(&mut self, interface: u32, tap: Option<String>) {
        self.links.entry(interface).or_insert_with(|| Link::new(tap));
    }

    /// Reports all that an interface has not reported, and forgets it.
    pub fn remove(&mut self, interface: u32, now: Timestamp, seen: &mut Vec<Event<'static>>) {
        if let Some(mut link) = self.links.remove(&interface) {
            self.used = self.used.changed(link.used(), Room::default());
            self.lookups.forget(&interface, seen);
            link.report(now, Occasion::Flush, seen);
        }
    }

    /// `is_outbound` says that the guest sent it. That must come from the interface, since addresses can be forged.
    pub fn frame(&mut self, interface: u32, frame: &Frame, is_outbound: bool, seen: &mut Vec<Event<'static>>) {
        self.take(interface, frame, frame.content(), if is_outbound { OUT } else { IN }, seen);
    }

    /// Reports what is due, at most once a second. Every frame from before `now` should have been given.
    pub fn tick(&mut self, now: Timestamp, seen: &mut Vec<Event<'static>>) {
        let passed = now.duration_since(self.swept);
        // Frames can be a little out of order. Further back, the clock was set.
        if passed >= SWEEP_EVERY || passed <= -flow::REPORT_AFTER {
            self.swept = now;
            self.lookups.expire(now, seen);
            self.report(now, Occasion::Sweep, seen);
        }
    }

    /// Reports all that has not been reported. Open flows go on, as counters.
    pub fn flush(&mut self, now: Timestamp, seen: &mut Vec<Event<'static>>) {
        self.lookups.finish(seen);
        self.report(now, Occasion::Flush, seen);
    }

    /// The `gap` for frames that were lost before they could be given.
    pub fn lost(&self, interface: u32, time: Timestamp, frames: u64) -> Event<'static> {
        let mut gap = Event::new(time, Kind::Gap, Some(Layer::Vmm));
        gap.tap = self.links.get(&interface).and_then(Link::tap).map(|tap| tap.to_owned().into());
        gap.dropped = Some(frames.try_into().unwrap_or(i64::MAX));
        gap.detail = Some("packets came faster than they were read, and are not counted".into());
        gap
    }

    fn take(&mut self, id: u32, frame: &Frame, content: Content, direction: usize, seen: &mut Vec<Event<'static>>) {
        let links = self.links.len();
        let Some(link) = self.links.get_mut(&id) else { return };
        let share = |used: usize, one: usize, all: usize| if used < all { one } else { (all / links).clamp(1, one) };
        let room = Room {
            flows: share(self.used.flows, ROOM_OF_ONE.flows, ROOM_OF_ALL.flows),
            streams: share(self.used.streams, ROOM_OF_ONE.streams, ROOM_OF_ALL.streams),
        };
        let before = link.used();
        link.take(frame, content, direction, &mut Context { id, room, lookups: &mut self.lookups, seen });
        self.used = self.used.changed(before, link.used());
    }

    fn report(&mut self, now: Timestamp, why: Occasion, seen: &mut Vec<Event<'static>>) {
        for link in self.links.values_mut() {
            let before = link.used();
            link.report(now, why, seen);
            self.used = self.used.changed(before, link.used());
        }
    }
}

impl Room {
    /// This total, after a part of it has changed.
    fn changed(self, before: Self, after: Self) -> Self {
        Self { flows: self.flows + after.flows - before.flows, streams: self.streams + after.streams - before.streams }
    }
}
