//! Access logs of Envoy, Istio and Envoy Gateway, as text or JSON.

use jiff::tz::TimeZone;
use tollbook_schemas::{Kind, Layer, Verdict};

use super::json::{Fields, has_keys};
use super::plain::{Plain, Read};
use super::{Parsed, common_fields};
use crate::url;

pub(super) static FORMAT: Plain = Plain {
    name: "envoy",
    layer: Layer::Proxy,
    blind_spots: &[
        "the size of URLs and headers: only bodies are counted",
        "the client's address, in Envoy's default text layout",
        "paths and queries inside TLS that it passes through, and connections that are still open",
    ],
    claims: |line| is_text(line) || (has_keys(line, &["\"start_time\""]) && KEYS.iter().any(|key| line.contains(key))),
    is_diagnostic,
    read,
};

/// The operator chooses the JSON keys. Any of these, together with `start_time`, identifies a line as Envoy's.
const KEYS: [&str; 6] = [
    "\"response_flags\"",
    "\"response_code",
    "\"upstream_host\"",
    "\"upstream_cluster\"",
    "\"downstream_remote_address\"",
    "authority\"",
];
/// What Istio adds to the end of a line of text.
const ISTIO_COLUMNS: [&str; 6] = [
    "upstream_cluster",
    "upstream_local_address",
    "downstream_local_address",
    "downstream_remote_address",
    "requested_server_name",
    "route_name",
];
/// Response flags for failures that happen after a request has been allowed.
const UPSTREAM_FAILURES: [&str; 9] = ["UH", "UF", "UO", "URX", "UT", "UR", "UC", "UPE", "DF"];

fn read(line: &str, zone: Option<&TimeZone>) -> Read {
    let mut fields = match line.starts_with('{') {
        true => Fields::parse(line)?,
        false => text_fields(line).ok_or("it fits neither Envoy's default layout nor Istio's")?,
    };
    // Old versions write `-` for null.
    fields.0.as_object_mut().into_iter().for_each(|object| object.retain(|_, value| value != "-"));
    let time = fields.required_time("start_time", zone)?;
    let cluster = fields.text("upstream_cluster")?.unwrap_or_default();
    let method = fields.first_text(&["method", ":method"])?;
    let mut event =
        common_fields::event(Some(time), if method.is_some() { Kind::Http } else { Kind::Connection }, Layer::Proxy);
    event.method = method;
    common_fields::lasted(&mut event, fields.duration("duration", common_fields::MILLISECOND)?);

    let authority = fields.first_text(&["authority", ":authority", "requested_server_name"])?;
    let target = fields.first_text(&["path", ":path", "x-envoy-origin-path"])?;
    url::set_owned_request(&mut event, authority.as_deref(), target.as_deref());
    (event.src_ip, event.src_port) = common_fields::socket(fields.text("downstream_remote_address")?.as_deref());
    let upstream = fields.text("upstream_host")?;
    let reached = common_fields::socket(upstream.as_deref().map(|address| address.trim_start_matches("tcp://")));
    // For a sidecar this is where the client was going. For a forward proxy it is the proxy's own listener.
    let local = common_fields::socket(fields.text("downstream_local_address")?.as_deref());
    let is_sidecar = cluster.contains('|') || cluster.starts_with("BlackHole") || cluster.starts_with("Passthrough");
    let (ip, port) = if reached.0.is_none() && is_sidecar { local } else { reached };
    (event.dst_ip, event.dst_port) = (ip, event.dst_port.or(port));

    event.status = fields.nonzero("response_code")?;
    (event.bytes_out, event.bytes_in) = (fields.count("bytes_received")?, fields.count("bytes_sent")?);
    (event.user_agent, event.rule) = (fields.first_text(&["user_agent", "user-agent"])?, fields.text("route_name")?);
    let flags = fields.text("response_flags")?;
    let details = fields.first_text(&["response_code_details", "connection_termination_details"])?;
    let blocked = cluster.starts_with("BlackHoleCluster") || event.rule.as_deref() == Some("block_all");
    let (flag_list, reason) = (flags.as_deref().unwrap_or_default(), details.as_deref().unwrap_or_default());
    event.verdict = if blocked { Some(Verdict::Denied) } else { verdict(flag_list, reason, upstream.is_some()) };
    event.detail = details.or(flags);

    if cluster.starts_with("inbound|") && event.verdict != Some(Verdict::Denied) {
        return Ok(Parsed::Skipped("requests as the receiving sidecar saw them"));
    }
    let scan_only =
        fields.scan_only("header", &["x_forwarded_for", "x-forwarded-for", "request_id", "x-request-id", "referer"]);
    Ok(Parsed::Event { event, scan_only })
}

/// Envoy logs no decision, so the verdict is inferred. Routes act as an allowlist, so "no route" means denied.
fn verdict(flags: &str, details: &str, has_upstream: bool) -> Option<Verdict> {
    let flagged = |wanted: &[&str]| flags.split(',').any(|flag| wanted.contains(&flag));
    let refusals = ["rbac_access_denied", "ext_authz_denied", "route_not_found", "filter_chain_not_found"];
    if flagged(&["UAEX", "NR"]) || refusals.iter().any(|refusal| details.starts_with(refusal)) {
        Some(Verdict::Denied)
    } else if has_upstream || details == "via_upstream" || flagged(&UPSTREAM_FAILURES) {
        Some(Verdict::Allowed)
    } else {
        flagged(&["DPE", "IH"]).then_some(Verdict::Error)
    }
}

fn is_text(line: &str) -> bool {
    let time = line.strip_prefix('[').and_then(|rest| rest.split_once(']'));
    time.is_some_and(|(time, rest)| time.starts_with(|c: char| c.is_ascii_digit()) && rest.starts_with(" \""))
}

/// Envoy's own `[time][thread][level]`, and the tab-separated lines of Istio's agent.
fn is_diagnostic(line: &str) -> bool {
    let is_level = |word: &str| matches!(word, "trace" | "debug" | "info" | "warn" | "warning" | "error" | "critical");
    line.split('\t').nth(1).is_some_and(is_level)
        || (line.starts_with('[') && line.split("][").nth(2).is_some_and(is_level))
}

/// Nothing is escaped and the client chooses the User-Agent, so the fields before it are read from the start of the
/// line, and those after it from the end.
fn text_fields(line: &str) -> Option<Fields> {
    let (time, rest) = line.strip_prefix('[')?.split_once("] \"")?;
    let (method, rest) = rest.split_once(' ')?;
    let (path, rest) = rest.split_once(' ')?;
    let (status, rest) = rest.split_once("\" ")?.1.split_once(' ')?;
    let (outcome, [received, sent, duration], rest) = rest.match_indices(" \"").find_map(|(at, _)| {
        let mut back = rest[..at].rsplitn(5, ' ').skip(1);
        let (duration, sent, received) = (back.next()?, back.next()?, back.next()?);
        let numbers = [received, sent, duration];
        numbers.iter().all(|it| it.parse::<u64>().is_ok()).then_some((back.next()?, numbers, &rest[at + 2..]))
    })?;
    let (quoted, istio) = rest.rsplit_once('"')?;
    let mut back = quoted.rsplitn(4, "\" \"");
    let (upstream, authority, request_id) = (back.next()?, back.next()?, back.next()?);
    let (forwarded_for, user_agent) = back.next()?.split_once("\" \"")?;

    let outcome = outcome.split(' ').take_while(|word| !word.starts_with('"'));
    let outcome =
        ["response_flags", "response_code_details", "connection_termination_details"].into_iter().zip(outcome);
    let named = [
        ("start_time", time),
        ("method", method),
        ("path", path),
        ("response_code", status),
        ("bytes_received", received),
        ("bytes_sent", sent),
        ("duration", duration),
        ("x_forwarded_for", forwarded_for),
        ("user_agent", user_agent),
        ("request_id", request_id),
        ("authority", authority),
        ("upstream_host", upstream),
    ];
    let istio = ISTIO_COLUMNS.into_iter().zip(istio.split_ascii_whitespace());
    Some(Fields::from_pairs(named.into_iter().chain(outcome).chain(istio)))
}
