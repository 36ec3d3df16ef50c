//! The flows of one interface.

use std::hash::RandomState;

use hashlink::LinkedHashMap;
use jiff::Timestamp;
use tollbook_schemas::{Event, Kind};

use crate::dns::Lookups;
use crate::flow::{Flow, IN, Key, OUT, Trigger};
use crate::frame::{Content, Frame, Packet, Transport};
use crate::non_flow::NonFlowFrames;
use crate::stream::Stream;
use crate::tls::{Hello, server_name};

pub(crate) const DNS_PORT: u16 = 53;
const MAX_FRAGMENTED: usize = 64;

/// Least recently used first. The guest chooses the keys, so the hash is randomly seeded against flooding.
type Table<K, V> = LinkedHashMap<K, V, RandomState>;

#[derive(Default)]
pub(crate) struct Link {
    tap: Option<String>,
    flows: Table<Key, Flow>,
    /// By flow and direction.
    streams: Table<(Key, usize), Stream>,
    /// The ports of a fragmented packet, which only its first fragment has, by its addresses and its id.
    fragmented: Table<(Key, u32), [u16; 2]>,
    non_flow: NonFlowFrames,
}

/// Numbers of flows and streams: those in use, or a limit.
#[derive(Clone, Copy, Default)]
pub(crate) struct Capacity {
    pub flows: usize,
    pub streams: usize,
}

/// The shared state that a link needs in order to handle a frame.
pub(crate) struct Context<'a> {
    pub id: u32,
    pub capacity: Capacity,
    pub lookups: &'a mut Lookups<u32>,
    pub events: &'a mut Vec<Event<'static>>,
}

impl Link {
    pub(crate) fn new(tap: Option<String>) -> Self {
        Self { tap, ..Self::default() }
    }

    pub(crate) fn tap(&self) -> Option<&str> {
        self.tap.as_deref()
    }

    pub(crate) fn used(&self) -> Capacity {
        Capacity { flows: self.flows.len(), streams: self.streams.len() }
    }

    /// Whether `packet` would belong to a known flow, if it went that way.
    pub(crate) fn knows(&self, packet: &Packet, direction: usize) -> bool {
        self.flows.contains_key(&self.key_of(packet, direction))
            || (direction == IN && undelivered(packet).is_some_and(|key| self.flows.contains_key(&key)))
    }

    pub(crate) fn take(&mut self, frame: &Frame, content: Content, direction: usize, context: &mut Context) {
        match content {
            Content::Packet(packet) if !self.non_flow.is_housekeeping(&packet, direction) => {
                if packet.trailer_len > 0 {
                    self.non_flow.stray.add(frame.time, direction, packet.trailer_len);
                }
                self.packet(frame.time, &packet, direction, context);
            }
            Content::Packet(_) | Content::Housekeeping => {
                self.non_flow.housekeeping.add(frame.time, direction, frame.len())
            }
            Content::Stray => self.non_flow.stray.add(frame.time, direction, frame.len()),
        }
    }

    /// Reports what is due, and forgets the flows that are over.
    pub(crate) fn report(&mut self, now: Timestamp, why: Trigger, events: &mut Vec<Event<'static>>) {
        let (tap, before) = (self.tap.as_deref(), self.flows.len());
        // In order, so that the same packets always give the same events.
        self.flows.retain_with_order(|key, flow| {
            events.extend(flow.report(key, tap, now, why));
            !flow.is_over(now)
        });
        self.streams.retain(|(key, _), _| self.flows.contains_key(key));
        self.non_flow.report(tap, (why == Trigger::Sweep).then_some(now), events);
        // Shrink the table, since it keeps the capacity of removed entries.
        if self.flows.len() < before && self.flows.len() < self.flows.capacity() / 8 {
            self.flows.shrink_to_fit();
        }
    }

    fn key_of(&self, packet: &Packet, direction: usize) -> Key {
        let of_first_fragment = || self.fragmented.get(&(Key::of(packet, None, OUT), packet.fragment?.id)).copied();
        Key::of(packet, packet.ports().or_else(of_first_fragment), direction)
    }

    fn packet(&mut self, time: Timestamp, packet: &Packet, direction: usize, context: &mut Context) {
        if direction == IN
            && let Some(flow) = undelivered(packet).and_then(|key| self.flows.get_mut(&key))
        {
            return flow.undelivered();
        }
        if let Some((fragment, ports)) = packet.fragment.zip(packet.ports()) {
            self.fragmented.insert((Key::of(packet, None, OUT), fragment.id), ports);
            if self.fragmented.len() > MAX_FRAGMENTED {
                self.fragmented.pop_front();
            }
        }
        let key = self.key_of(packet, direction);
        let is_read = match self.flows.to_back(&key).filter(|flow| !flow.is_replaced_by(packet, direction)) {
            Some(flow) => count(flow, time, packet, direction),
            None => {
                self.end(&key, time, Trigger::Flush, context);
                let mut flow = Flow::new(time, packet, direction, context.lookups.name_of(&context.id, key.remote));
                let is_read = count(&mut flow, time, packet, direction);
                self.flows.insert(key, flow);
                // Evict up to two, so that a table that is over its share shrinks.
                for _ in 0..self.flows.len().saturating_sub(context.capacity.flows).min(2) {
                    let Some(&quietest) = self.flows.keys().next() else { break };
                    self.end(&quietest, time, Trigger::Eviction, context);
                }
                is_read
            }
        };
        match packet.transport {
            Transport::Tcp { sequence, .. } if is_read => {
                self.read_stream(time, key, packet, sequence, direction, context)
            }
            Transport::Udp { .. } if is_dns(&key) => {
                self.look_up(time, &key, direction, false, packet.payload, context)
            }
            _ => {}
        }
    }

    fn end(&mut self, key: &Key, now: Timestamp, why: Trigger, context: &mut Context) {
        let Some(mut flow) = self.flows.remove(key) else { return };
        context.events.extend(flow.report(key, self.tap(), now, why));
        for direction in [OUT, IN] {
            self.streams.remove(&(*key, direction));
        }
    }

    /// Looks for lookups on DNS's port, and elsewhere for a server name at the start of what the guest sends.
    fn read_stream(
        &mut self,
        time: Timestamp,
        key: Key,
        packet: &Packet,
        sequence: u32,
        direction: usize,
        context: &mut Context,
    ) {
        let Some(flow) = self.flows.get_mut(&key).filter(|_| direction == OUT || is_dns(&key)) else { return };
        let Some(tcp) = &mut flow.tcp else { return };
        // A SYN takes up a sequence number, and may have data after it.
        let sequence = sequence.wrapping_add(packet.handshake().is_some().into());
        if packet.payload.is_empty() && packet.handshake().is_none() {
            return;
        }
        let mut stream = self.streams.remove(&(key, direction)).unwrap_or_default();
        stream.add(tcp.next[direction].get_or_insert(sequence), sequence, packet.payload);
        if is_dns(&key) {
            self.look_up(time, &key, direction, true, &std::mem::take(&mut stream.bytes), context);
        } else {
            let hello = server_name(&stream.bytes);
            tcp.is_read = matches!(hello, Hello::Incomplete);
            match hello {
                Hello::Names(name) => return flow.name_server(name),
                Hello::Nameless => return,
                Hello::Incomplete => {}
            }
        }
        if !stream.is_empty() {
            self.streams.insert((key, direction), stream);
        }
        while self.streams.len() > context.capacity.streams
            && let Some(((key, _), _)) = self.streams.pop_front()
        {
            self.flows.get_mut(&key).and_then(|flow| flow.tcp.as_mut()).into_iter().for_each(|tcp| tcp.is_read = false);
        }
    }

    fn look_up(
        &self,
        time: Timestamp,
        key: &Key,
        direction: usize,
        is_tcp: bool,
        payload: &[u8],
        context: &mut Context,
    ) {
        let base = key.event(time, Kind::Dns, self.tap());
        context.lookups.message(&context.id, direction == OUT, is_tcp, payload, base, context.events);
    }
}

/// Counts a packet, and returns whether its flow is still being searched for names.
fn count(flow: &mut Flow, time: Timestamp, packet: &Packet, direction: usize) -> bool {
    flow.count(time, packet, direction);
    flow.tcp.as_ref().is_some_and(|tcp| tcp.is_read)
}

fn is_dns(key: &Key) -> bool {
    key.ports.is_some_and(|[_, remote]| remote == DNS_PORT)
}

/// The guest's flow that an ICMP error refers to.
fn undelivered(packet: &Packet) -> Option<Key> {
    packet.undelivered().map(|(quoted, ports)| Key::of(&quoted, ports, OUT))
}
