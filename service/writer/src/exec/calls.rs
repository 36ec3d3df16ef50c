//! Tying a run's processes, connections and requests to the tool calls that caused them.
//!
//! A process belongs to its parent's call. Failing that, it belongs to the call that was open when it started and whose
//! command it resembles. Where two calls fit equally well, it belongs to neither.

use std::collections::{HashSet, VecDeque};

use hashlink::LruCache;
use jiff::Timestamp;
use tollbook_schemas::{Event, Kind};
use tollbook_sensors::socket_owner::Process;

/// Older calls are forgotten, so their background processes' requests get no call.
const MAX_CALLS: usize = 256;
const MAX_PROCESSES: usize = 65_536;
/// Only the start of a command is compared.
const MAX_COMPARED_BYTES: usize = 4096;

pub(super) struct Calls {
    recent: VecDeque<Call>,
    /// For each process that belongs to a call: its parent, and the call's id.
    processes: LruCache<i64, (Option<i64>, String)>,
    /// The proxy's clients, by their ports.
    clients: LruCache<u16, Client>,
}

struct Call {
    id: String,
    start: Timestamp,
    end: Option<Timestamp>,
    words: HashSet<String>,
    /// The host of a call that fetches a URL.
    host: Option<String>,
}

struct Client {
    name: String,
    pid: u32,
    parent_pid: u32,
    call: Option<String>,
}

impl Calls {
    pub(super) fn new() -> Self {
        let (processes, clients) = (LruCache::new(MAX_PROCESSES), LruCache::new(MAX_PROCESSES));
        Self { recent: VecDeque::new(), processes, clients }
    }

    /// Notes a `tool_call` event that has just started.
    pub(super) fn start(&mut self, call: &Event) {
        let Some(id) = call.call_id.as_deref() else { return };
        if self.recent.len() == MAX_CALLS {
            self.recent.pop_front();
        }
        self.recent.push_back(Call {
            id: id.to_owned(),
            start: call.time,
            end: None,
            words: words(call.command.as_deref().unwrap_or_default()),
            host: call.host.as_deref().map(str::to_ascii_lowercase),
        });
    }

    pub(super) fn end(&mut self, id: &str, time: Timestamp) {
        self.recent.iter_mut().filter(|call| call.id == id && call.end.is_none()).for_each(|it| it.end = Some(time));
    }

    /// Notes who has connected to the proxy from `port`. `lineage` is that process, then its ancestors.
    pub(super) fn connect(&mut self, port: u16, lineage: &[Process]) {
        let Some(Process { name, pid, parent_pid, .. }) = lineage.first() else {
            return drop(self.clients.remove(&port));
        };
        let call = lineage.iter().rev().find_map(|process| self.call_that_started(&process.arguments, process.started));
        self.clients.insert(port, Client { name: name.clone(), pid: *pid, parent_pid: *parent_pid, call });
    }

    /// Gives one of the proxy's events its process and its call.
    pub(super) fn tie_request(&mut self, request: &mut Event) {
        if let Some(client) = request.src_port.and_then(|port| self.clients.get(&port)) {
            request.process = Some(client.name.clone().into());
            (request.pid, request.parent_pid) = (Some(client.pid.into()), Some(client.parent_pid.into()));
            request.call_id = client.call.clone().map(Into::into);
        }
        if request.call_id.is_none() {
            request.call_id = self.call_that_names_host(request).map(Into::into);
        }
    }

    /// Gives one of the sensor's events its call. They must come in the order in which they happened.
    pub(super) fn tie_sensed(&mut self, event: &mut Event) {
        let Some(pid) = event.pid else { return };
        // A process keeps its id when it executes another program. With another parent, the id has been used again.
        let is_same_process = |parent: &Option<i64>| event.kind != Kind::Exec || *parent == event.parent_pid;
        let own = self.processes.get(&pid).filter(|(parent, _)| is_same_process(parent)).map(|it| it.1.clone());
        let mut call = own.or_else(|| Some(self.processes.get(&event.parent_pid?)?.1.clone()));
        if event.kind == Kind::Exec {
            call = call.or_else(|| self.call_that_started(event.command.as_deref()?, event.time));
            match &call {
                Some(call) => self.processes.insert(pid, (event.parent_pid, call.clone())),
                None => self.processes.remove(&pid),
            };
        }
        event.call_id = call.map(Into::into);
    }

    /// An agent wraps a command in a shell, and a shell may replace itself with the expanded command. Either way the two
    /// share at least half of the shorter one's words.
    fn call_that_started(&self, command: &str, time: Timestamp) -> Option<String> {
        let own = words(command);
        let likeness = |call: &Call| {
            let (shared, shorter) = (call.words.intersection(&own).count(), call.words.len().min(own.len()));
            (shared > 0 && 2 * shared >= shorter).then(|| (100 * shared / shorter, shared))
        };
        let best = self.open_at(time).filter_map(likeness).max()?;
        only(self.open_at(time).filter(|call| likeness(call) == Some(best)))
    }

    /// The agent itself sends the requests of a tool that fetches a URL, and those of commands in its own sandbox.
    fn call_that_names_host(&self, request: &Event) -> Option<String> {
        let host = request.host.as_deref()?.to_ascii_lowercase();
        only(self.open_at(request.time).filter(|call| call.host.as_ref() == Some(&host) || call.words.contains(&host)))
    }

    fn open_at(&self, time: Timestamp) -> impl Iterator<Item = &Call> {
        self.recent.iter().filter(move |call| call.start <= time && call.end.is_none_or(|end| time <= end))
    }
}

fn only<'a>(mut calls: impl Iterator<Item = &'a Call>) -> Option<String> {
    calls.next().filter(|_| calls.next().is_none()).map(|call| call.id.clone())
}

/// Quotes, slashes and operators separate words, so a command has the same words however it is quoted. A host name is one word.
fn words(command: &str) -> HashSet<String> {
    let start = &command[..command.floor_char_boundary(MAX_COMPARED_BYTES)];
    let words = start.split(|c: char| !c.is_alphanumeric() && !matches!(c, '.' | '-' | '_'));
    words.map(|word| word.trim_matches('.').to_lowercase()).filter(|word| !word.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn event(second: i64, kind: &str, mut fields: Value) -> Event<'static> {
        (fields["time"], fields["kind"]) = (json!(at(second)), json!(kind));
        serde_json::from_str(fields.to_string().leak()).unwrap()
    }

    fn calls(started: &[Value]) -> Calls {
        let mut calls = Calls::new();
        started.iter().for_each(|fields| calls.start(&event(10, "tool_call", fields.clone())));
        calls
    }

    #[test]
    fn processes_of_parallel_calls_are_told_apart_and_keep_their_call_after_it_ends() {
        let mut calls = calls(&[
            json!({"call_id": "install", "command": "cd web && npm install"}),
            json!({"call_id": "test", "command": "cd web && npm test"}),
            json!({"call_id": "twin 1", "command": "make"}),
            json!({"call_id": "twin 2", "command": "make"}),
        ]);
        calls.end("install", at(20));
        let exec = |pid, parent, command| json!({"pid": pid, "parent_pid": parent, "command": command});
        for (second, kind, fields, call) in [
            (9, "exec", exec(2, 1, "npm install"), None),
            (11, "exec", exec(3, 1, r#"bash -c 'source /tmp/s; eval '"'cd web && npm install'"#), Some("install")),
            (11, "exec", exec(4, 1, "/usr/bin/npm test"), Some("test")),
            (11, "exec", exec(5, 1, "make"), None),
            (11, "exec", exec(6, 1, "git status --short"), None),
            (12, "exec", exec(3, 1, "node setup.js"), Some("install")),
            (30, "exec", exec(7, 3, "curl a.test"), Some("install")),
            (31, "connection", json!({"pid": 7}), Some("install")),
            (31, "dns", json!({"pid": 8, "parent_pid": 7}), Some("install")),
            (40, "exec", exec(7, 1, "curl b.test"), None),
            (41, "connection", json!({"pid": 7}), None),
        ] {
            let mut event = event(second, kind, fields);
            calls.tie_sensed(&mut event);
            assert_eq!(event.call_id.as_deref(), call, "{event:?}");
        }
    }

    #[test]
    fn a_request_takes_the_call_of_its_process_or_the_one_that_names_its_host() {
        let mut calls = calls(&[
            json!({"call_id": "script", "command": "python3 deploy.py"}),
            json!({"call_id": "fetch", "host": "docs.test"}),
        ]);
        let process = |pid, arguments: &str, second| Process {
            pid,
            parent_pid: pid - 1,
            name: arguments.split('\0').next().unwrap().into(),
            arguments: arguments.into(),
            started: at(second),
        };
        let agent = process(2, "agent\0run python3 deploy.py\0", 5);
        calls.connect(1000, &[process(4, "curl\0a.test\0", 12), process(3, "python3\0deploy.py\0", 11), agent.clone()]);
        calls.connect(2000, &[agent]);
        for (port, host, process, call) in [
            (1000, "docs.test", Some("curl"), Some("script")),
            (2000, "docs.test", Some("agent"), Some("fetch")),
            (2000, "model.test", Some("agent"), None),
            (3000, "a.test", None, None),
        ] {
            let mut request = event(13, "http", json!({"src_port": port, "host": host}));
            calls.tie_request(&mut request);
            assert_eq!((request.process.as_deref(), request.call_id.as_deref()), (process, call), "{port} {host}");
        }
    }
}
