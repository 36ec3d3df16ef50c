//! A `dns` event for each lookup, and the names that a sandbox was given for addresses.

mod message;

use std::borrow::Cow;
use std::hash::Hash;
use std::net::IpAddr;

use hashlink::LinkedHashMap;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use tollbook_schemas::{Event, Text};

pub(super) use message::push_label;
use message::{Answer, Message, Question, code_name, type_name};

/// How long a question waits for its answer, and a partial message for its remainder.
const TIMEOUT: SignedDuration = SignedDuration::from_secs(10);
// These limits are per sandbox, so that a flood in one does not affect the others.
const MAX_WAITING: usize = 1024;
const MAX_NAMES: usize = 4096;
const MAX_STREAMS: usize = 16;
/// The limit for all sandboxes, in units of about a kilobyte. Past it, the least recently active one is forgotten.
const MAX_WEIGHT: usize = 64 * 1024;
/// The most segments that Linux allows in one send.
const MAX_SEGMENTS: usize = 128;
const NO_REPLY: &str = "no reply";

type Events = Vec<Event<'static>>;

/// Pairs DNS questions with answers, per sandbox `K`, so that no sandbox can name an address for another.
pub struct Lookups<K> {
    /// Least recently active first.
    sandboxes: LinkedHashMap<K, Sandbox>,
    weight: usize,
}

#[derive(Default)]
struct Sandbox {
    /// Unanswered questions, oldest first, each with the event that will report it.
    waiting: LinkedHashMap<QuestionKey, (Question, Event<'static>)>,
    names: LinkedHashMap<IpAddr, Box<str>>,
    /// The start of a message over TCP, by its channel and whether it is outbound.
    streams: LinkedHashMap<(Channel, bool), (Vec<u8>, Event<'static>)>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Channel {
    port: Option<u16>,
    resolver: Text<'static>,
}

/// The parts of a question that its answer must repeat.
#[derive(PartialEq, Eq, Hash)]
struct QuestionKey {
    channel: Channel,
    id: u16,
    lower_case_name: String,
    record_type: Option<u16>,
}

impl<K: Hash + Eq + Clone> Default for Lookups<K> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K: Hash + Eq + Clone> Lookups<K> {
    pub fn new() -> Self {
        Self { sandboxes: LinkedHashMap::new(), weight: 0 }
    }

    /// Takes a datagram, or the next bytes of a TCP stream, which include length prefixes and may be cut anywhere.
    ///
    /// `base` is the template for events. In both directions its source is the sandbox and its destination the resolver.
    pub fn message(
        &mut self,
        sandbox: &K,
        is_outbound: bool,
        is_tcp: bool,
        payload: &[u8],
        base: Event<'static>,
        events: &mut Vec<Event<'static>>,
    ) {
        if payload.is_empty() {
            return;
        }
        let state = self.sandboxes.entry(sandbox.clone()).or_insert_with(Sandbox::default);
        let before = state.weight();
        if is_tcp {
            state.stream(is_outbound, payload, base, events);
        } else {
            state.datagram(is_outbound, payload, &base, events);
        }
        self.weight = self.weight + state.weight() - before;
        self.sandboxes.to_back(sandbox);
        while self.weight > MAX_WEIGHT
            && let Some(quietest) = self.sandboxes.front().map(|(key, _)| key.clone())
        {
            self.forget(&quietest, events);
        }
    }

    /// Reports the questions that have waited too long.
    pub fn expire(&mut self, now: Timestamp, events: &mut Vec<Event<'static>>) {
        // The absolute difference, since the clock can be set back.
        self.give_up(|asked| now.duration_since(asked).abs() >= TIMEOUT, events);
    }

    /// Reports every question that is still waiting. Names are kept.
    pub fn finish(&mut self, events: &mut Vec<Event<'static>>) {
        self.give_up(|_| true, events);
    }

    /// For a sandbox that is gone: reports its waiting questions, and drops its names.
    pub fn forget(&mut self, sandbox: &K, events: &mut Vec<Event<'static>>) {
        if let Some(mut state) = self.sandboxes.remove(sandbox) {
            self.weight -= state.weight();
            state.give_up(|_| true, events);
        }
    }

    /// The last name that resolved to this address for the sandbox, as the sandbox spelled it.
    pub fn name_of(&self, sandbox: &K, address: IpAddr) -> Option<&str> {
        self.sandboxes.get(sandbox)?.names.get(&address.to_canonical()).map(|name| &**name)
    }

    pub(super) fn is_waiting(&self) -> bool {
        self.sandboxes.values().any(|state| !state.waiting.is_empty())
    }

    fn give_up(&mut self, is_due: impl Fn(Timestamp) -> bool, events: &mut Events) {
        self.weight = 0;
        self.sandboxes.retain_with_order(|_, state| {
            state.give_up(&is_due, events);
            self.weight += state.weight();
            state.weight() > 0
        });
    }
}

impl Sandbox {
    fn weight(&self) -> usize {
        let streams: usize = self.streams.values().map(|(bytes, _)| 1 + bytes.capacity() / 1024).sum();
        2 * self.waiting.len() + self.names.len().div_ceil(4) + streams
    }

    /// With segmentation offload, one payload can hold many datagrams.
    fn datagram(&mut self, is_outbound: bool, mut payload: &[u8], base: &Event<'static>, events: &mut Events) {
        for _ in 0..MAX_SEGMENTS {
            let end = self.message(is_outbound, payload, base, events).filter(|_| is_outbound);
            payload = &payload[end.unwrap_or(payload.len())..];
            if payload.len() < message::HEADER_BYTES || payload.iter().all(|byte| *byte == 0) {
                break;
            }
        }
    }

    fn stream(&mut self, is_outbound: bool, payload: &[u8], base: Event<'static>, events: &mut Events) {
        let key = (Channel::of(&base), is_outbound);
        let mut bytes = self.streams.remove(&key).map(|(bytes, _)| bytes).unwrap_or_default();
        bytes.extend_from_slice(payload);
        let mut rest = &bytes[..];
        while let Some((len, after)) = rest.split_first_chunk()
            && let Some((message, after)) = after.split_at_checked(u16::from_be_bytes(*len).into())
        {
            self.message(is_outbound, message, &base, events);
            // What follows is not DNS, and could be thousands of empty messages.
            rest = if message.len() < message::HEADER_BYTES { &[] } else { after };
        }
        if !rest.is_empty() {
            bytes.drain(..bytes.len() - rest.len());
            self.streams.insert(key, (bytes, base));
        }
        if self.streams.len() > MAX_STREAMS {
            self.end_oldest_stream(events);
        }
    }

    fn end_oldest_stream(&mut self, events: &mut Events) {
        if let Some(((_, is_outbound), (bytes, base))) = self.streams.pop_front() {
            self.message(is_outbound, bytes.get(2..).unwrap_or_default(), &base, events);
        }
    }

    /// Handles one message, and returns its length if that is known.
    fn message(
        &mut self,
        is_outbound: bool,
        bytes: &[u8],
        base: &Event<'static>,
        events: &mut Events,
    ) -> Option<usize> {
        let mut message = Message::read(bytes);
        let questions = std::mem::take(&mut message.questions);
        if is_outbound {
            let oddity = match message.flaw {
                Some(flaw) => Some(format!("malformed: {flaw}")),
                None if message.is_response => Some("a response that the sandbox sent".into()),
                None => questions.is_empty().then(|| "malformed: it has no question".into()),
            };
            match oddity {
                Some(oddity) if questions.is_empty() => events.push(report(base.clone(), None, &[], oddity)),
                Some(oddity) => {
                    events.extend(questions.iter().map(|it| report(base.clone(), Some(it), &[], oddity.clone())))
                }
                None => questions.into_iter().for_each(|question| self.ask(message.id, question, base, events)),
            }
        } else if message.is_response {
            // A server that did not understand need not repeat the question.
            if questions.is_empty() {
                events.push(report(base.clone(), None, &message.answers, unasked(&message)));
            }
            // Answers do not say which question they are for, and servers take only the first.
            let answers = std::iter::once(&message.answers[..]).chain(std::iter::repeat(&[][..]));
            for (question, answers) in questions.iter().zip(answers) {
                self.answer(&message, question, answers, base, events);
            }
        }
        message.end
    }

    fn ask(&mut self, id: u16, question: Question, base: &Event<'static>, events: &mut Events) {
        let key = QuestionKey::of(id, &question, base);
        // A retry is the same lookup, unless its letter case differs, which can carry data.
        if self.waiting.get(&key).is_some_and(|(earlier, _)| earlier.name == question.name) {
            return;
        }
        events.extend(self.waiting.insert(key, (question, base.clone())).map(unanswered));
        if self.waiting.len() > MAX_WAITING {
            events.extend(self.waiting.pop_front().map(|(_, oldest)| unanswered(oldest)));
        }
    }

    fn answer(
        &mut self,
        message: &Message,
        echo: &Question,
        answers: &[Answer],
        base: &Event<'static>,
        events: &mut Events,
    ) {
        let Some((question, mut event)) = self.waiting.remove(&QuestionKey::of(message.id, echo, base)) else {
            return events.push(report(base.clone(), Some(echo), answers, unasked(message)));
        };
        for address in answers.iter().filter_map(Answer::address).filter(|_| !question.name.is_empty()) {
            self.names.insert(address, question.name.as_str().into());
            if self.names.len() > MAX_NAMES {
                self.names.pop_front();
            }
        }
        event.end_time = Some(base.time.max(event.time));
        events.push(report(event, Some(&question), answers, code_name(message.code)));
    }

    fn give_up(&mut self, is_due: impl Fn(Timestamp) -> bool, events: &mut Events) {
        while self.streams.front().is_some_and(|(_, (_, base))| is_due(base.time)) {
            self.end_oldest_stream(events);
        }
        while self.waiting.front().is_some_and(|(_, (_, event))| is_due(event.time)) {
            events.extend(self.waiting.pop_front().map(|(_, oldest)| unanswered(oldest)));
        }
        if self.waiting.is_empty() {
            // Replace the map, since it keeps the capacity of removed entries.
            self.waiting = LinkedHashMap::new();
        }
    }
}

impl Channel {
    fn of(base: &Event<'static>) -> Self {
        Self { port: base.src_port, resolver: base.dst_ip.clone() }
    }
}

impl QuestionKey {
    fn of(id: u16, question: &Question, base: &Event<'static>) -> Self {
        let lower_case_name = question.name.to_ascii_lowercase();
        Self { channel: Channel::of(base), id, lower_case_name, record_type: question.record_type }
    }
}

fn unanswered((question, event): (Question, Event<'static>)) -> Event<'static> {
    report(event, Some(&question), &[], NO_REPLY.into())
}

fn unasked(message: &Message) -> String {
    format!("{}, to no question that was seen", code_name(message.code))
}

/// Emits a lookup. The event's destination becomes the name asked for, and the resolver moves to `extra`.
fn report(
    mut event: Event<'static>,
    question: Option<&Question>,
    answers: &[Answer],
    detail: String,
) -> Event<'static> {
    let mut extra = json!({
        "qtype_name": question.and_then(|it| it.record_type).map(type_name),
        "answers": (!answers.is_empty()).then(|| answers.iter().map(Answer::text).collect::<Vec<_>>()),
        "resolver": event.dst_ip.take(),
        "resolver_port": event.dst_port.take(),
    });
    extra.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    event.host = question.filter(|it| !it.name.is_empty()).map(|it| Cow::Owned(it.name.clone()));
    event.dst_ip = answers.iter().find_map(Answer::address).map(|address| address.to_string().into());
    (event.detail, event.extra) = (Some(detail.into()), Some(extra.to_string().into()));
    event
}
