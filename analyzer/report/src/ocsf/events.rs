//! Maps an event to its OCSF class. Fields that the class lacks go to `unmapped`.

use std::net::IpAddr;

use serde_json::{Map, Value, json};
use tollbook_engine::{Attribution, Run};
use tollbook_schemas::{Event, Flag, Kind, Verdict};

use super::Sealed;
use super::object::{self, API, BASE, Class, DNS, FILE, HTTP, NETWORK, OTHER, PROCESS, known, merged};

/// In the order of HTTP Activity's ids, from 1.
const METHODS: [&str; 9] = ["Connect", "Delete", "Get", "Head", "Options", "Post", "Put", "Trace", "Patch"];
const MAX_ADDRESS_CHARS: usize = 40;

/// An event being mapped. `rest` holds the fields that have not been mapped yet.
struct Mapping<'a> {
    event: &'a Event<'a>,
    sealed: Sealed<'a>,
    run_id: Option<&'a str>,
    run: Option<&'a Run>,
    rest: Map<String, Value>,
}

pub(super) fn line(event: &Event, sealed: Sealed, attribution: &Attribution) -> String {
    let attributed = attribution.attribute(event);
    let (run_id, run) = (attributed.run_id, attributed.run_id.and_then(|id| attribution.run(id)));
    let start = || {
        let mut rest = object::fields_of(json!(event));
        rest.retain(|name, _| !matches!(name.as_str(), "run_id" | "end_time"));
        let of_run =
            known! {"phase": attributed.phase, "attributed_by": attributed.by, "run": object::rest_of_run(run)};
        rest.extend(object::fields_of(of_run));
        Mapping { event, sealed, run_id, run, rest }
    };
    // An event that lacks what its class requires is a Base Event: nothing is made up for it.
    start().in_own_class().unwrap_or_else(|| start().in_base_class()).to_string()
}

impl Mapping<'_> {
    fn in_own_class(mut self) -> Option<Value> {
        let event = self.event;
        let has_destination = event.host.is_some() || event.dst_ip.is_some();
        let (class, activity, own) = match event.kind {
            Kind::Http => (HTTP, http_activity(event.method.as_deref()), merged([self.request()?, self.flow()], [])),
            Kind::Connection => (NETWORK, network_activity(event), present(self.flow()).filter(has_endpoint)?),
            // A whole interface's counters are not a flow: they would count the bytes of its flows twice.
            Kind::Counter if has_destination => (NETWORK, (6, "Traffic"), present(self.flow()).filter(has_endpoint)?),
            Kind::Dns => {
                let query = known! {"hostname": self.take("host")};
                (DNS, (1, "Query"), merged([present(self.flow()).filter(has_endpoint)?], [("query", query)]))
            }
            Kind::Exec => (PROCESS, (1, "Launch"), known! {"process": self.launched()}),
            Kind::FileWrite => (FILE, (3, "Update"), known! {"file": present(self.file())?}),
            Kind::ToolCall => (API, (OTHER, "Tool Call"), self.tool_call()?),
            Kind::Counter | Kind::Approval | Kind::Gap | Kind::Unparsed => return None,
        };
        let whole = self.finish(class, activity, own);
        let has = |name| whole.get(name).is_some();
        (!matches!(class, PROCESS | FILE) || has("device") && has("actor")).then_some(whole)
    }

    fn in_base_class(self) -> Value {
        let kind = self.event.kind.as_str();
        self.finish(BASE, (OTHER, kind), Value::Null)
    }

    fn finish(mut self, class: Class, activity: (u8, &str), own: Value) -> Value {
        let event = self.event;
        let is_cut = event.flags.iter().any(|flag| matches!(flag, Flag::Cut | Flag::Truncated));
        let of_source = known! {
            "original_time": self.take("time"),
            "log_source": self.take("source"),
            "is_truncated": is_cut.then_some(true),
        };
        // The actor of a launch is the parent process.
        let acting = if class == PROCESS {
            known! {"pid": event.parent_pid}
        } else {
            self.process()
        };
        let common = known! {
            "time": event.time.as_millisecond(),
            "end_time": event.end_time.map(|time| time.as_millisecond()),
            "severity_id": 1,
            "severity": "Informational",
            "metadata": object::metadata(self.sealed, self.run_id, of_source),
            "actor": object::actor(self.run_id, self.run, acting),
            "device": self.device(class),
            "firewall_rule": known! {"name": self.take("rule")},
            "status_detail": self.take("detail"),
            "raw_data": self.take("raw"),
        };
        let parts = [object::classification(class, activity), common, decision(event.verdict), own];
        merged(parts, [("unmapped", self.rest.into())])
    }

    fn take(&mut self, name: &str) -> Value {
        self.rest.shift_remove(name).unwrap_or_default()
    }

    fn take_if(&mut self, name: &str, fits: impl Fn(&str) -> bool) -> Value {
        if self.rest.get(name).and_then(Value::as_str).is_some_and(fits) { self.take(name) } else { Value::Null }
    }

    fn address(&mut self, name: &str) -> Value {
        self.take_if(name, |text| text.len() <= MAX_ADDRESS_CHARS && text.parse::<IpAddr>().is_ok())
    }

    /// The machine that the sandbox ran on. System activity requires a device, so it falls back on the sandbox itself.
    fn device(&mut self, class: Class) -> Value {
        let node = self.event.node.as_deref().or_else(|| self.run?.attributes.node.as_deref());
        self.take("node");
        let identity = match node {
            Some(node) => known! {"name": node},
            None if matches!(class, PROCESS | FILE) => self.sandbox(),
            None => Value::Null,
        };
        present(identity).map(|it| merged([it, json!({"type_id": 0, "type": "Unknown"})], [])).into()
    }

    fn sandbox(&mut self) -> Value {
        let names = known! {
            "ip": self.address("src_ip"),
            "hostname": self.take("src_host"),
            "interface_name": self.take("tap"),
            "instance_uid": self.event.container.as_deref(),
            "uid": self.run_id,
        };
        merged([names], [("container", known! {"uid": self.take("container")})])
    }

    fn flow(&mut self) -> Value {
        let (source, destination) =
            (self.sandbox(), known! {"hostname": self.take("host"), "ip": self.address("dst_ip")});
        let transport = self.take_if("protocol", |name| matches!(name, "tcp" | "udp" | "icmp" | "sctp"));
        known! {
            "src_endpoint": present(source).map(|it| merged([it], [("port", self.take("src_port"))])),
            "dst_endpoint": present(destination).map(|it| merged([it], [("port", self.take("dst_port"))])),
            // Firewalls log connections in both directions.
            "connection_info": present(transport)
                .map(|name| json!({"protocol_name": name, "direction_id": 0, "direction": "Unknown"})),
            "traffic": known! {"bytes_out": self.take("bytes_out"), "bytes_in": self.take("bytes_in")},
        }
    }

    fn request(&mut self) -> Option<Value> {
        let event = self.event;
        // A tunnel has no path, and so no URL.
        let url = event.path.is_some().then(|| {
            known! {
                "url_string": whole_url(event),
                "scheme": self.take_if("protocol", |name| matches!(name, "http" | "https")),
                "hostname": event.host.as_deref(),
                "port": event.dst_port,
                "path": self.take("path"),
                "query_string": self.take("query"),
            }
        });
        let request = known! {
            "http_method": self.take_if("method", |method| http_activity(Some(method)).0 != OTHER),
            "url": url,
            "user_agent": self.take("user_agent"),
        };
        // The class requires a request or a response, but the request may be empty.
        let request = present(request).or_else(|| event.host.is_some().then(|| json!({})));
        present(known! {"http_request": request, "http_response": known! {"code": self.take("status")}})
    }

    /// The class requires an operation, a source and an actor.
    fn tool_call(&mut self) -> Option<Value> {
        self.run_id?;
        let api = known! {
            "operation": present(self.take("tool"))?,
            "request": known! {"uid": self.take("call_id")},
            "service": known! {"name": self.take("mcp_server")},
        };
        let (source, request) = (self.sandbox(), self.request());
        let destination = known! {"hostname": self.take("host")};
        Some(merged([request.into()], [("api", api), ("src_endpoint", source), ("dst_endpoint", destination)]))
    }

    /// OCSF has no process without an id.
    fn process(&mut self) -> Value {
        present(self.take("pid")).map(|pid| self.process_known_by(known! {"pid": pid})).into()
    }

    /// The launched process. Without a pid, it is identified by this record.
    fn launched(&mut self) -> Value {
        let id = present(known! {"pid": self.take("pid")});
        let id = id.unwrap_or_else(|| known! {"uid": object::uid(self.sealed.origin, self.sealed.seq)});
        merged([self.process_known_by(id)], [("file", self.file())])
    }

    fn process_known_by(&mut self, id: Value) -> Value {
        let more = known! {
            "name": self.take("process"),
            "cmd_line": self.take("command"),
            "parent_process": known! {"pid": self.take("parent_pid")},
        };
        merged([id, more], [])
    }

    fn file(&mut self) -> Value {
        let Value::String(path) = self.take("file") else { return Value::Null };
        let name = path.rsplit('/').find(|name| !name.is_empty()).unwrap_or(&path);
        json!({"name": name, "path": path, "type_id": 0, "type": "Unknown"})
    }
}

fn present(value: Value) -> Option<Value> {
    Some(value).filter(|value| !value.is_null())
}

fn has_endpoint(flow: &Value) -> bool {
    flow.get("src_endpoint").or(flow.get("dst_endpoint")).is_some()
}

fn http_activity(method: Option<&str>) -> (u8, &str) {
    let Some(method) = method else { return (0, "Unknown") };
    (1..).zip(METHODS).find(|(_, name)| name.to_uppercase() == method).unwrap_or((OTHER, method))
}

fn network_activity(event: &Event) -> (u8, &'static str) {
    match (event.verdict, event.bytes_out.or(event.bytes_in)) {
        (Some(Verdict::Denied), _) => (5, "Refuse"),
        (Some(Verdict::Error), _) => (4, "Fail"),
        (_, Some(_)) => (6, "Traffic"),
        (_, None) => (1, "Open"),
    }
}

fn decision(verdict: Option<Verdict>) -> Value {
    let (allowed, denied) = (Some((1, "Allowed")), Some((2, "Denied")));
    let (action, (disposition_id, disposition)) = match verdict {
        None => return Value::Null,
        Some(Verdict::Allowed) => (allowed, (1, "Allowed")),
        Some(Verdict::Denied) => (denied, (2, "Blocked")),
        Some(Verdict::WouldDeny) => (allowed, (17, "Logged")),
        Some(Verdict::Error) => (None, (27, "Error")),
    };
    let (action_id, action) = action.unzip();
    known! {"action_id": action_id, "action": action, "disposition_id": disposition_id, "disposition": disposition}
}

/// The whole URL, but only if parsing it would give the same parts back.
fn whole_url(event: &Event) -> Option<String> {
    let (scheme, host, path) = (event.protocol.as_deref()?, event.host.as_deref()?, event.path.as_deref()?);
    let usual_port = [("http", 80), ("https", 443)].into_iter().find(|(name, _)| *name == scheme)?.1;
    let host = match host.parse() {
        Ok(IpAddr::V6(address)) => format!("[{address}]"),
        _ if host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte)) => host.to_owned(),
        _ => return None,
    };
    let port = event.dst_port.filter(|port| *port != usual_port).map_or(String::new(), |port| format!(":{port}"));
    let query = event.query.as_deref().filter(|query| !query.is_empty()).map_or(String::new(), |it| format!("?{it}"));
    path.starts_with('/').then(|| format!("{scheme}://{host}{port}{path}{query}"))
}
