//! Access logs of Envoy, Istio, Envoy Gateway and Contour, as text or JSON.

use jiff::tz::TimeZone;
use tollbook_schemas::{Event, Kind, Layer, Verdict};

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
    claims: |line| is_text(line) || is_json(line),
    is_diagnostic,
    read,
};

/// The operator chooses the JSON keys. Any of these, together with a time, identifies a line as Envoy's.
const OWN_KEYS: [&str; 4] =
    ["\"response_flags\"", "\"upstream_host\"", "\"upstream_cluster\"", "\"downstream_remote_address\""];
/// Other programs have these too, so they count only beside `start_time`.
const COMMON_KEYS: [&str; 2] = ["\"response_code", "authority\""];
/// Contour's is the second.
const TIMES: [&str; 4] = ["start_time", "@timestamp", "timestamp", "time"];
const CLIENTS: [&str; 3] =
    ["downstream_remote_address", "downstream_direct_remote_address", "downstream_remote_address_without_port"];
const UPSTREAMS: [&str; 2] = ["upstream_host", "upstream_remote_address"];
/// What Istio adds to the end of a line of text.
const ISTIO_COLUMNS: [&str; 6] = [
    "upstream_cluster",
    "upstream_local_address",
    "downstream_local_address",
    "downstream_remote_address",
    "requested_server_name",
    "route_name",
];
/// Where Istio's tunnels end, at a waypoint or at the gateway of another network.
const MESH_PORTS: [u16; 2] = [15008, 15443];
/// Response flags for failures that happen after a request has been allowed, short and as `%RESPONSE_FLAGS_LONG%` spells them.
#[rustfmt::skip]
const UPSTREAM_FAILURES: [&str; 18] = [
    "UH", "UF", "UO", "URX", "UT", "UR", "UC", "UPE", "DF",
    "NoHealthyUpstream", "UpstreamConnectionFailure", "UpstreamOverflow", "UpstreamRetryLimitExceeded", "UpstreamRequestTimeout",
    "UpstreamRemoteReset", "UpstreamConnectionTermination", "UpstreamProtocolError", "DnsResolutionFailed",
];
const ERROR_FLAGS: [&str; 6] =
    ["DPE", "IH", "NC", "DownstreamProtocolError", "InvalidEnvoyRequestHeaders", "NoClusterFound"];
const REFUSAL_FLAGS: [&str; 6] = ["UAEX", "NR", "RL", "UnauthorizedExternalService", "NoRouteFound", "RateLimited"];
const REFUSAL_DETAILS: [&str; 5] =
    ["rbac_access_denied", "ext_authz_denied", "jwt_authn_access_denied", "route_not_found", "filter_chain_not_found"];

fn read(line: &str, zone: Option<&TimeZone>) -> Read {
    let mut fields = match line.starts_with('{') {
        true => Fields::parse(line)?,
        false => text_fields(line).ok_or("it fits neither Envoy's default layout nor Istio's")?,
    };
    let logs_cluster = !line.starts_with('{') || fields.0.get("upstream_cluster").is_some();
    let time_key = fields.spelling(TIMES);
    if time_key != TIMES[0] && !OWN_KEYS.iter().any(|key| fields.0.get(key.trim_matches('"')).is_some()) {
        return Err("Envoy's keys are not at the top of the object".into());
    }
    // Old versions write `-` for null.
    fields.0.as_object_mut().into_iter().for_each(|object| object.retain(|_, value| value != "-"));
    let time = fields.required_time(time_key, zone)?;
    let cluster = fields.text("upstream_cluster")?.unwrap_or_default();
    let method = fields.first_text(&["method", ":method"])?;
    let mut event =
        common_fields::event(Some(time), if method.is_some() { Kind::Http } else { Kind::Connection }, Layer::Proxy);
    event.method = method;
    common_fields::lasted(&mut event, fields.duration("duration", common_fields::MILLISECOND)?);
    (event.src_ip, event.src_port) = common_fields::socket(fields.first_text(&CLIENTS)?.as_deref());

    let flags = fields.text("response_flags")?;
    // Some versions of Istio name no cluster for a connection that they send to the black hole.
    let is_black_hole = cluster.starts_with("BlackHole")
        || (logs_cluster
            && cluster.is_empty()
            && event.kind == Kind::Connection
            && matches!(flags.as_deref(), Some("UH" | "NoHealthyUpstream"))
            && fields.has("downstream_local_address"));
    let has_upstream = UPSTREAMS.iter().any(|name| fields.has(name));
    destination(&mut fields, &mut event, &cluster, is_black_hole)?;

    event.status = fields.nonzero("response_code")?;
    (event.bytes_out, event.bytes_in) = (fields.count("bytes_received")?, fields.count("bytes_sent")?);
    (event.user_agent, event.rule) = (fields.first_text(&["user_agent", "user-agent"])?, fields.text("route_name")?);
    let termination = fields.text("connection_termination_details")?;
    let details = match fields.text("response_code_details")? {
        Some(details) if !termination.as_deref().is_some_and(is_refusal) => Some(details),
        _ => termination,
    };
    let blocked = is_black_hole || event.rule.as_deref() == Some("block_all");
    let (flag_list, reason) = (flags.as_deref().unwrap_or_default(), details.as_deref().unwrap_or_default());
    event.verdict = if blocked { Some(Verdict::Denied) } else { verdict(flag_list, reason, has_upstream) };
    event.detail = details.or(flags);

    let is_inbound = cluster.starts_with("inbound|") || cluster.starts_with("InboundPassthrough");
    if is_inbound && event.verdict != Some(Verdict::Denied) {
        return Ok(Parsed::Skipped("requests as the receiving sidecar saw them"));
    }
    let scan_only =
        fields.scan_only("header", &["x_forwarded_for", "x-forwarded-for", "request_id", "x-request-id", "referer"]);
    Ok(Parsed::Event { event, scan_only })
}

fn destination(fields: &mut Fields, event: &mut Event, cluster: &str, is_black_hole: bool) -> Result<(), String> {
    let authority = fields.first_text(&["authority", ":authority", "requested_server_name"])?;
    let target = fields.first_text(&["path", ":path", "x-envoy-origin-path"])?;
    // Between its own proxies, Istio puts the cluster's name in the TLS server name.
    let in_mesh = authority.as_deref().filter(|name| name.starts_with("outbound_."));
    let in_mesh = in_mesh.filter(|_| event.kind == Kind::Connection).and_then(|name| name.splitn(4, "_.").nth(3));
    url::set_owned_request(event, in_mesh.or(authority.as_deref()), target.as_deref());

    // Istio's clusters are called `direction|port|subset|service`.
    let service = cluster.splitn(4, '|').nth(3).map(|name| name.trim_end_matches(';')).filter(|name| !name.is_empty());
    let is_via_gateway = service.is_some_and(|service| is_gateway(service, event.host.as_deref()));
    if event.host.is_none() && !is_via_gateway {
        event.host = service.filter(|name| !name.starts_with('*')).map(|name| name.to_owned().into());
    }
    // The address follows `tcp://`, or an internal listener's name as in `envoy://connect_originate/`.
    let upstream = fields.first_text(&UPSTREAMS)?.filter(|_| !is_via_gateway);
    let reached = common_fields::socket(upstream.as_deref().and_then(|address| address.rsplit('/').next()));
    let is_tunnel_end = cluster.contains('|') && reached.1.is_some_and(|port| MESH_PORTS.contains(&port));
    let reached = if is_tunnel_end { (None, None) } else { reached };
    // For a sidecar this is where the client was going. For a forward proxy it is the proxy's own listener.
    let local = fields.text("downstream_local_address")?;
    let is_sidecar = cluster.contains('|') || is_black_hole || cluster.starts_with("Passthrough");
    let (ip, port) = if reached.0.is_none() && is_sidecar { common_fields::socket(local.as_deref()) } else { reached };
    (event.dst_ip, event.dst_port) = (ip, event.dst_port.or(port));
    Ok(())
}

/// Whether a cluster's service is a proxy of the mesh, through which the request for another `host` was routed.
fn is_gateway(service: &str, host: Option<&str>) -> bool {
    let name = service.split('.').next().unwrap_or_default();
    ["gateway", "egress", "waypoint"].iter().any(|word| name.contains(word))
        && service.contains(".svc.")
        && host.is_none_or(|host| host.split('.').next() != Some(name))
}

/// Envoy logs no decision, so the verdict is inferred. Routes act as an allowlist, so "no route" means denied.
fn verdict(flags: &str, details: &str, has_upstream: bool) -> Option<Verdict> {
    let flagged = |wanted: &[&str]| flags.split(',').any(|flag| wanted.contains(&flag));
    if flagged(&REFUSAL_FLAGS) || is_refusal(details) {
        Some(Verdict::Denied)
    } else if has_upstream || details == "via_upstream" || flagged(&UPSTREAM_FAILURES) {
        Some(Verdict::Allowed)
    } else {
        flagged(&ERROR_FLAGS).then_some(Verdict::Error)
    }
}

fn is_refusal(details: &str) -> bool {
    REFUSAL_DETAILS.iter().any(|refusal| details.starts_with(refusal))
}

fn is_json(line: &str) -> bool {
    let has_any = |keys: &[&str]| keys.iter().any(|key| line.contains(key));
    match has_keys(line, &["\"start_time\""]) {
        true => has_any(&OWN_KEYS) || has_any(&COMMON_KEYS),
        false => line.starts_with('{') && has_any(&OWN_KEYS) && has_any(&["timestamp\"", "\"time\""]),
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
