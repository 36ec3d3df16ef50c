//! Tetragon's JSON export.

use std::borrow::Cow;

use serde_json::Value;
use tollbook_schemas::{Event, Kind, Layer, Verdict};
use tollbook_text::shell_join;

use super::json::Fields;
use super::{Format, Parsed};

const HOOKS: [&str; 5] = ["process_kprobe", "process_tracepoint", "process_lsm", "process_uprobe", "process_usdt"];
const ENFORCEMENTS: [&str; 4] = ["SIGKILL", "OVERRIDE", "SIGNAL", "NOTIFYENFORCER"];
/// `MAY_WRITE` in the mask that `security_file_permission` is given, and `PROT_WRITE` in `security_mmap_file`'s.
const WRITE_BIT: u64 = 2;

pub(super) struct Tetragon;

impl Format for Tetragon {
    fn name(&self) -> &'static str {
        "tetragon"
    }

    fn layer(&self) -> Option<Layer> {
        Some(Layer::Ebpf)
    }

    fn blind_spots(&self) -> Vec<&'static str> {
        vec![
            "host names, URLs and bytes received",
            "UDP, and so DNS and QUIC, under the stock tcp-connect policy",
            "sockets inside a microVM or gVisor",
        ]
    }

    fn claims(&self, line: &str) -> bool {
        line.starts_with("{\"process_")
    }

    fn parse<'a>(&self, line: &'a str, out: &mut Vec<Parsed<'a>>) -> Result<(), String> {
        let mut fields = Fields::parse(line)?;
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
            name if HOOKS.contains(&name) => hook(&mut body, &mut event)?,
            _ => Some("other kinds of Tetragon event"),
        };
        describe_process(&mut body, &mut event)?;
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
fn hook(body: &mut Fields, event: &mut Event<'_>) -> Result<Option<&'static str>, String> {
    let function = body.text("function_name")?.unwrap_or_default();
    let mut arguments: Vec<Fields> = match body.take("args") {
        Some(Value::Array(arguments)) => arguments.into_iter().map(Fields).collect(),
        _ => Vec::new(),
    };
    let mut number = None;
    for (argument, name) in
        (0..arguments.len()).flat_map(|at| ["int_arg", "size_arg", "long_arg", "uint_arg"].map(|name| (at, name)))
    {
        number = number.or(arguments[argument].count::<i64>(name).ok().flatten());
    }
    let mut object = |name| arguments.iter_mut().find_map(|argument| argument.object(name));
    let (socket, file) = (object("sock_arg"), object("file_arg").or_else(|| object("path_arg")));
    let writes = number.is_some_and(|mask| mask as u64 & WRITE_BIT != 0);

    match (&*function, socket, file) {
        ("tcp_close", ..) => return Ok(Some("socket closes, which carry no totals")),
        (_, Some(mut socket), _) if function.contains("connect") || function.contains("sendmsg") => {
            // A send's size is a delta, and is what the program asked to send rather than what was sent.
            let sends = function.contains("sendmsg");
            (event.kind, event.bytes_out) = if sends { (Kind::Counter, number) } else { (Kind::Connection, None) };
            (event.src_ip, event.src_port) = (socket.address("saddr")?, socket.count("sport")?);
            (event.dst_ip, event.dst_port) = (socket.address("daddr")?, socket.count("dport")?);
            event.protocol =
                socket.text("protocol")?.map(|name| name.trim_start_matches("IPPROTO_").to_ascii_lowercase().into());
        }
        (_, _, Some(mut file))
            if function.ends_with("path_truncate") || (writes && !function.ends_with("file_open")) =>
        {
            (event.kind, event.file) = (Kind::FileWrite, file.text("path")?);
        }
        _ => return Ok(Some("hooks that are neither a connection nor a file write")),
    }
    let action = body.text("action")?.unwrap_or_default();
    event.verdict = ENFORCEMENTS.iter().any(|name| action.ends_with(name)).then_some(Verdict::Denied);
    (event.rule, event.detail) = (body.text("policy_name")?, Some(Cow::Owned(function.into_owned())));
    Ok(None)
}

fn describe_process(body: &mut Fields, event: &mut Event<'_>) -> Result<(), String> {
    (event.pid, event.parent_pid) = (body.count("process.pid")?, body.count("parent.pid")?);
    event.process = body.text("process.binary")?;
    let id =
        body.text("process.pod.container.id")?.map(|id| id.rsplit("://").next().unwrap_or_default().to_owned().into());
    event.container = id.or(body.text("process.docker")?);
    if event.kind == Kind::Exec {
        let arguments = body.text("process.arguments")?.unwrap_or_default();
        event.command =
            Some(shell_join(event.process.as_deref().into_iter().chain(split_arguments(&arguments))).into());
    }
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
