//! Tetragon's JSON export.

use serde_json::Value;
use tollbook_schemas::{Event, Kind, Layer, Verdict};
use tollbook_text::shell_join;

use super::json::Fields;
use super::{Format, Parsed, common_fields};

const HOOKS: [&str; 5] = ["process_kprobe", "process_tracepoint", "process_lsm", "process_uprobe", "process_usdt"];
const ENFORCEMENTS: [&str; 4] = ["SIGKILL", "OVERRIDE", "SIGNAL", "NOTIFYENFORCER"];
const NUMBERS: [&str; 4] = ["int_arg", "size_arg", "long_arg", "uint_arg"];
/// `MAY_WRITE` in the mask that `security_file_permission` is given, and `PROT_WRITE` in `security_mmap_file`'s.
const WRITE_BIT: i64 = 2;
/// Without it in its flags, a write to a mapping never reaches the file.
const MAP_SHARED: i64 = 1;
/// The attach type that `__cgroup_bpf_run_filter_skb` is given for a packet on its way out.
const CGROUP_EGRESS: i64 = 1;

pub(super) struct Tetragon {
    /// The policies in monitor mode, whose events name an action that was not carried out.
    pub monitored: Vec<String>,
}

impl Format for Tetragon {
    fn name(&self) -> &'static str {
        "tetragon"
    }

    fn layer(&self) -> Option<Layer> {
        Some(Layer::Ebpf)
    }

    fn blind_spots(&self) -> Vec<&'static str> {
        vec![
            "host names and URLs, and bytes received unless a policy hooks recvmsg with its return value",
            "whether a policy's action was carried out: name those in monitor mode with --monitor-policy",
            "UDP, and so DNS and QUIC, under the stock tcp-connect policy",
            "sockets inside a microVM or gVisor",
        ]
    }

    fn claims(&self, line: &str) -> bool {
        line.strip_prefix("{\"process")
            .is_some_and(|rest| rest.starts_with(|c: char| c == '_' || c.is_ascii_uppercase()))
    }

    fn parse<'a>(&self, line: &'a str, out: &mut Vec<Parsed<'a>>) -> Result<(), String> {
        let mut fields = Fields::parse(line)?;
        if fields.has("nodeName") || (self.claims(line) && !line.starts_with("{\"process_")) {
            Fields::snake_case(&mut fields.0);
        }
        let is_kind =
            |key: &&String| (key.starts_with("process_") || *key == "rate_limit_info") && fields.0[*key].is_object();
        let name = fields.0.as_object().and_then(|object| object.keys().find(is_kind)).cloned();
        let name = name.ok_or("it has none of Tetragon's process_ objects")?;
        let mut body = Fields(fields.take(&name).unwrap_or_default());
        // Old versions give an exec no time of its own. For any other event, the process's start would be wrong.
        let started = if name == "process_exec" { body.time("process.start_time", None)? } else { None };
        let time = fields.time("time", None)?.or(started).ok_or("`time` is missing")?;
        let mut event = Event::new(time, Kind::Gap, self.layer());
        event.node = fields.text("node_name")?;
        let skipped = match name.as_str() {
            "process_exec" => exec(&mut body, &mut event)?,
            "process_exit" => Some("process exits"),
            "rate_limit_info" => {
                event.dropped = body.count("number_of_dropped_process_events")?;
                event.detail = Some("Tetragon's rate limit dropped events".into());
                None
            }
            "process_throttle" if body.text("type")?.as_deref() == Some("THROTTLE_STOP") => Some("ends of throttling"),
            "process_throttle" => {
                event.detail =
                    Some(format!("Tetragon throttled the cgroup {}", body.text("cgroup")?.unwrap_or_default()).into());
                None
            }
            name if HOOKS.contains(&name) => hook(&mut body, &mut event, &self.monitored)?,
            "process_connect" => socket_event(&mut body, &mut event, Kind::Connection)?,
            "process_close" => socket_event(&mut body, &mut event, Kind::Counter)?,
            _ => Some("other kinds of Tetragon event"),
        };
        describe_process(&mut body, &mut event)?;
        if name == "process_exec" {
            let arguments = body.text("process.arguments")?.unwrap_or_default();
            let words = event.process.as_deref().into_iter().chain(split_arguments(&arguments));
            event.command = Some(shell_join(words).into());
        }
        out.push(skipped.map_or(Parsed::event(event), Parsed::Skipped));
        Ok(())
    }
}

/// Fills in an exec. Returns the reason to skip it, if there is one.
fn exec(body: &mut Fields, event: &mut Event<'_>) -> Result<Option<&'static str>, String> {
    if body.text("process.flags")?.is_some_and(|flags| flags.contains("procFS")) {
        return Ok(Some("processes that were running before Tetragon started"));
    }
    event.kind = Kind::Exec;
    event.file = body.get("process.binary").and_then(Value::as_str).map(|binary| binary.to_owned().into());
    Ok(None)
}

/// Arguments follow the operator's policy, so they are found by type and not by position.
fn hook(body: &mut Fields, event: &mut Event<'_>, monitored: &[String]) -> Result<Option<&'static str>, String> {
    let function = body.first_text(&["function_name", "event"])?.unwrap_or_default();
    let mut arguments: Vec<Fields> = body.items("args").chain(body.items("data")).collect();
    // A system call's first number is a descriptor.
    let types: &[&str] = if function.contains("sys_") { &["size_arg"] } else { &NUMBERS };
    let mut numbers = arguments.iter_mut().filter_map(|argument| first_number(argument, types));
    let (number, second_number) = (numbers.next(), numbers.next());
    let mut object = |name| arguments.iter_mut().find_map(|argument| argument.object(name));
    let (socket, address, packet) = (object("sock_arg"), object("sockaddr_arg"), object("skb_arg"));
    let is_network = socket.is_some() || address.is_some() || packet.is_some();
    let file = if is_network { None } else { object("file_arg").or_else(|| object("path_arg")) };
    let program = object("linux_binprm_arg");
    let mut actions = ["action", "return_action"].into_iter().filter_map(|name| body.peek(name));
    let is_enforced = actions.any(|action| ENFORCEMENTS.iter().any(|name| action.ends_with(name)));
    let is_named = |words: &[&str]| is_network && words.iter().any(|word| function.contains(word));
    if let Some(mut program) = program.filter(|_| is_enforced) {
        (event.kind, event.file) = (Kind::Exec, program.text("path")?);
    }

    match (packet, file) {
        // A launch that was stopped has no `process_exec`.
        _ if event.kind == Kind::Exec => {}
        _ if function == "tcp_close" || function.ends_with("disconnect") => {
            return Ok(Some("socket closes, which carry no totals"));
        }
        (Some(mut packet), _)
            if is_named(&["output", "xmit"]) || (is_named(&["run_filter_skb"]) && number == Some(CGROUP_EGRESS)) =>
        {
            ends(&mut packet, event)?;
            // A TCP connection has many packets, and one attempt.
            let is_attempt = is_enforced || event.protocol.as_deref() != Some("tcp");
            event.kind = if is_attempt { Kind::Connection } else { Kind::Counter };
            event.bytes_out = packet.count("len")?;
        }
        _ if is_named(&["connect", "sendmsg", "sendto", "recvmsg"]) => {
            socket.map(|mut socket| ends(&mut socket, event)).transpose()?;
            // Before it is connected, a socket has no destination of its own.
            if let Some(mut address) = address {
                if address.peek("family").is_some_and(|family| !family.starts_with("AF_INET")) {
                    return Ok(Some("sockets that are not IP"));
                }
                (event.dst_ip, event.dst_port) = (address.address("addr")?, address.nonzero("port")?);
            }
            // Sizes are deltas. Without the call's return value, a send's is what the program asked to send.
            let result = body.object("return").filter(|value| NUMBERS.iter().any(|name| value.has(name)));
            let returned = result.map(|mut value| first_number(&mut value, &NUMBERS));
            let (has_failed, returned) = (returned == Some(None), returned.flatten());
            match (function.contains("connect"), function.contains("recvmsg")) {
                (true, _) => event.kind = Kind::Connection,
                (_, true) if returned.is_none() => return Ok(Some("receives with no size")),
                (_, true) => (event.kind, event.bytes_in) = (Kind::Counter, returned),
                // A program tries a send that would block again, so its size would count twice.
                _ if has_failed && !is_enforced => (event.kind, event.bytes_out) = (Kind::Counter, Some(0)),
                // An LSM hook returns 0 for a send that it lets through.
                _ => (event.kind, event.bytes_out) = (Kind::Counter, returned.filter(|sent| *sent > 0).or(number)),
            }
        }
        (_, Some(mut file)) if is_write(&function, number, second_number) => {
            (event.kind, event.file) = (Kind::FileWrite, file.text("path")?);
        }
        _ => return Ok(Some("hooks that are neither a connection nor a file write")),
    }
    (event.rule, event.detail) = (body.text("policy_name")?, Some(function));
    let is_monitored = monitored.iter().any(|name| name == "*" || event.rule.as_deref() == Some(name));
    event.verdict = is_enforced.then_some(if is_monitored { Verdict::WouldDeny } else { Verdict::Denied });
    Ok(None)
}

/// Only these hooks have a mask. Another's number may be a descriptor or a size.
fn is_write(function: &str, mask: Option<i64>, flags: Option<i64>) -> bool {
    let has_write_bit = mask.is_some_and(|mask| mask & WRITE_BIT != 0);
    match function {
        _ if function.ends_with("_permission") => has_write_bit,
        _ if function.ends_with("mmap_file") => has_write_bit && flags.is_none_or(|flags| flags & MAP_SHARED != 0),
        _ => function.contains("write") || function.contains("truncate"),
    }
}

/// A negative number is an error code, and counts as none.
fn first_number(argument: &mut Fields, types: &[&str]) -> Option<i64> {
    types.iter().find_map(|name| argument.count(name).ok().flatten())
}

/// Both ends of a socket or a packet. An end that is not yet bound or connected is all zeros.
fn ends(argument: &mut Fields, event: &mut Event<'_>) -> Result<(), String> {
    common_fields::endpoints(event, argument, ["saddr", "sport", "daddr", "dport"])?;
    for address in [&mut event.src_ip, &mut event.dst_ip] {
        address.take_if(|address| matches!(&**address, "0.0.0.0" | "::"));
    }
    event.protocol = argument
        .first_text(&["protocol", "proto"])?
        .map(|name| common_fields::transport(name.trim_start_matches("IPPROTO_").to_owned().into()));
    Ok(())
}

/// The socket events of Isovalent's edition.
fn socket_event(body: &mut Fields, event: &mut Event<'_>, kind: Kind) -> Result<Option<&'static str>, String> {
    if body.peek("socket_type").is_some_and(|origin| origin != "connect") {
        return Ok(Some("sockets that the process did not connect"));
    }
    common_fields::endpoints(event, body, ["source_ip", "source_port", "destination_ip", "destination_port"])?;
    (event.kind, event.protocol) = (kind, body.text("protocol")?.map(common_fields::transport));
    event.host = body.sole_item("destination_names");
    (event.bytes_out, event.bytes_in) = (body.count("stats.bytes_sent")?, body.count("stats.bytes_received")?);
    Ok(None)
}

fn describe_process(body: &mut Fields, event: &mut Event<'_>) -> Result<(), String> {
    (event.pid, event.parent_pid) = (body.count("process.pid")?, body.count("parent.pid")?);
    event.process = body.text("process.binary")?;
    let id =
        body.text("process.pod.container.id")?.map(|id| id.rsplit("://").next().unwrap_or_default().to_owned().into());
    event.container = id.or(body.text("process.docker")?);
    Ok(())
}

/// Tetragon joins arguments with blanks. It puts double quotes around one that has a blank, and escapes nothing.
fn split_arguments(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        rest = rest.trim_start_matches(' ');
        let quoted = rest.strip_prefix('"').map(|inside| inside.split_at(closing_quote(inside)));
        let (word, after) = quoted.or(rest.split_once(' ')).or((!rest.is_empty()).then_some((rest, "")))?;
        rest = if quoted.is_some() { after.get(1..).unwrap_or_default() } else { after };
        Some(word)
    })
}

/// An argument's own quotes are taken to come in pairs. One of several lines may hold any text, so it runs to the last quote.
fn closing_quote(inside: &str) -> usize {
    let ends_word = |at: &usize| matches!(inside.as_bytes().get(at + 1), None | Some(b' '));
    let quotes = || inside.match_indices('"').map(|(at, _)| at);
    let paired = quotes().step_by(2).find(ends_word).filter(|end| !inside[..*end].contains('\n'));
    paired.or_else(|| quotes().rfind(ends_word)).unwrap_or(inside.len())
}
