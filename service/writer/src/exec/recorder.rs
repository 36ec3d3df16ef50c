//! Merges what the sensor, the proxy and the agent's hooks report of one run, and ties it to the run's tool calls.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use crossbeam_channel::{Receiver, Sender};
use jiff::Timestamp;
use nix::unistd::{User, setfsgid, setfsuid};
use tollbook_formats::{Conversation, Hook, read_hook};
use tollbook_proxy::{RunProxy, RunSettings};
use tollbook_schemas::{Event, HostPattern, Kind, Layer};
use tollbook_secrets::Scanner;
use tollbook_sensors::Sensor;
use tollbook_sensors::ebpf::Cgroups;
use tollbook_sensors::socket_owner::{Process, lineage_of_client};
use tollbook_sources::hooks::RunListener;

use super::calls::Calls;

/// With this many reports waiting, the proxy and the hooks wait too.
const MAX_WAITING: usize = 1024;
/// A call that is refused never reports its end. Past this many, the oldest is sealed without one.
const MAX_OPEN_CALLS: usize = 64;
const SETTLE_TIME: Duration = Duration::from_secs(2);

enum Report {
    Request(Box<Event<'static>>),
    /// A process, with its ancestors, has connected to the proxy from this port.
    Client(u16, Vec<Process>),
    Hook(Box<Result<Hook<Event<'static>>, String>>, Timestamp),
}

pub(super) struct Recorder {
    sensor: Option<Cgroups>,
    pub proxy: Option<RunProxy>,
    pub hooks: Option<RunListener>,
    reports: (Sender<Report>, Receiver<Report>),
    calls: Calls,
    open_calls: VecDeque<Event<'static>>,
    started: Timestamp,
    conversations: Sender<Conversation>,
}

impl Recorder {
    /// Each conversation that a hook describes is sent to `conversations`, unless that is full.
    pub(super) fn new(sensor: Option<Cgroups>, conversations: Sender<Conversation>) -> Self {
        let (reports, started) = (crossbeam_channel::bounded(MAX_WAITING), Timestamp::now());
        let (calls, open_calls) = (Calls::new(), VecDeque::new());
        Self { sensor, proxy: None, hooks: None, reports, calls, open_calls, started, conversations }
    }

    pub(super) fn listen_for_hooks(&mut self, scanner: Arc<Scanner>) -> Result<()> {
        let sender = self.reports.0.clone();
        self.hooks = Some(RunListener::bind(move |line| {
            let now = Timestamp::now();
            drop(sender.send(Report::Hook(read_hook(&line, &scanner).into(), now)));
        })?);
        Ok(())
    }

    /// The proxy opens its connections as `user`, so that a firewall's rules for that user hold for them too.
    pub(super) fn start_proxy(
        &mut self,
        scanner: Arc<Scanner>,
        tunnelled: Vec<HostPattern>,
        user: Option<User>,
    ) -> Result<()> {
        let (requests, clients) = (self.reports.0.clone(), self.reports.0.clone());
        let settings = RunSettings {
            tunnelled,
            on_thread_start: Arc::new(move || _ = user.as_ref().map(|it| (setfsgid(it.gid), setfsuid(it.uid)))),
            on_connect: Some(Arc::new(move |client, proxy| {
                if let (SocketAddr::V4(client), SocketAddr::V4(proxy)) = (client, proxy) {
                    drop(clients.send(Report::Client(client.port(), lineage_of_client(client, proxy))));
                }
            })),
            ..RunSettings::new(scanner, std::env::temp_dir())
        };
        self.proxy = Some(RunProxy::start(settings, move |event| drop(requests.send(Report::Request(event.into()))))?);
        Ok(())
    }

    pub(super) fn sees_executions(&self) -> bool {
        self.sensor.as_ref().is_some_and(Cgroups::sees_executions)
    }

    /// Gives the kernel time to close the connections of processes that have just ended.
    pub(super) fn settle(&self) {
        self.sensor.iter().for_each(|sensor| sensor.settle(SETTLE_TIME));
    }

    /// Waits up to `timeout` for the first report, and takes those that are then waiting.
    fn take_reports(&mut self, timeout: Duration, seen: &mut Vec<Event<'static>>) {
        let reports = self.reports.1.clone();
        for report in reports.recv_timeout(timeout).into_iter().chain(reports.try_iter().take(MAX_WAITING)) {
            match report {
                Report::Client(port, lineage) => self.calls.connect(port, &lineage),
                Report::Hook(hook, now) => seen.extend(self.take_hook(*hook, now)),
                Report::Request(mut request) => {
                    self.calls.tie_request(&mut request);
                    request.source = Some("proxy".into());
                    seen.push(*request);
                }
            }
        }
    }

    /// Returns the event that is now complete. Its run and its times are not the agent's to choose.
    fn take_hook(&mut self, hook: Result<Hook<Event<'static>>, String>, now: Timestamp) -> Option<Event<'static>> {
        match hook {
            Ok(Hook::CallStarted(mut call)) => {
                (call.time, call.run_id) = (now, None);
                self.calls.start(&call);
                self.open_calls.push_back(call);
                (self.open_calls.len() > MAX_OPEN_CALLS).then(|| self.open_calls.pop_front())?
            }
            Ok(Hook::CallEnded(mut call)) => {
                (call.time, call.end_time) = (call.time.clamp(self.started.min(now), now), Some(now));
                call.run_id = None;
                let start = self.open_calls.iter().position(|start| is_start_of(start, &call));
                if let Some(start) = start.and_then(|at| self.open_calls.remove(at)) {
                    (call.time, call.call_id) = (start.time, start.call_id);
                }
                call.call_id.iter().for_each(|id| self.calls.end(id, now));
                Some(call)
            }
            Ok(Hook::ConversationStarted(conversation, _)) => self.conversations.try_send(conversation).ok().and(None),
            Ok(Hook::ConversationEnded(..) | Hook::Other) => None,
            Err(cause) => {
                let mut unread = Event::new(now, Kind::Unparsed, Some(Layer::Harness));
                (unread.source, unread.detail) = (Some("agent-hook".into()), Some(cause.into()));
                Some(unread)
            }
        }
    }

    /// Reports come first, since a call is reported before its processes start.
    fn take_all(&mut self, sensed: Vec<Event<'static>>, timeout: Duration, seen: &mut Vec<Event<'static>>) {
        self.take_reports(timeout, seen);
        for mut event in sensed {
            self.calls.tie_sensed(&mut event);
            seen.push(event);
        }
    }
}

/// An end that describes another action leaves its start to be sealed too, so that neither can hide the other.
fn is_start_of(start: &Event, end: &Event) -> bool {
    let [same, other] = [start, end].map(|it| [&it.tool, &it.command, &it.file, &it.host, &it.path, &it.query]);
    same == other && (end.call_id.is_none() || end.call_id == start.call_id)
}

impl Sensor for Recorder {
    fn poll(&mut self, timeout: Duration, seen: &mut Vec<Event<'static>>) -> tollbook_sensors::Result<()> {
        let mut sensed = Vec::new();
        let polled = self.sensor.as_mut().map(|sensor| sensor.poll(timeout, &mut sensed));
        self.take_all(sensed, if polled.is_some() { Duration::ZERO } else { timeout }, seen);
        polled.unwrap_or(Ok(()))
    }

    fn finish(&mut self, seen: &mut Vec<Event<'static>>) -> tollbook_sensors::Result<()> {
        if let Some(proxy) = self.proxy.take() {
            let stopping = std::thread::spawn(|| proxy.finish());
            while !stopping.is_finished() {
                self.take_reports(Duration::from_millis(1), seen);
            }
        }
        let mut sensed = Vec::new();
        let finished = self.sensor.as_mut().map_or(Ok(()), |sensor| sensor.finish(&mut sensed));
        self.take_all(sensed, Duration::ZERO, seen);
        seen.extend(self.open_calls.drain(..));
        finished
    }
}
