//! Masking an event's text. It is normalised and truncated only afterwards, so that neither can hide a secret.

use std::borrow::Cow;
use std::net::{IpAddr, Ipv6Addr};

use tollbook_schemas::{Event, Flag, Secret, SecretClass, Text, normalize_host};
use tollbook_secrets::{Hit, Masked, SHORTEST_SCANNED, Scanner, Syntax, omissions_in_record};

use crate::header_identity::identify_sender;

const MAX_FIELD_BYTES: usize = 64 * 1024;
const MAX_DETAIL_BYTES: usize = 512;
const MAX_PARAMETER_BYTES: usize = 64;
const MAX_LISTED_SECRETS: usize = 256;
/// How a flow's `extra` starts when it has a second name for the host.
const NAME_KEYS: [&str; 2] = ["{\"dns_name\":", "{\"server_name\":"];

/// The longest text that is cached. Longer ones seldom repeat.
const MAX_REMEMBERED_BYTES: usize = 256;

/// A cache of texts with nothing to mask. Most addresses, names and user agents repeat from line to line.
#[derive(Default)]
pub(crate) struct CleanTextCache {
    /// By [`Content`], since each is searched in its own ways.
    texts: [foldhash::HashSet<Box<str>>; 4],
}

/// What a field holds.
#[derive(Clone, Copy)]
enum Content {
    HostName,
    Command,
    /// JSON, or a line of a log, which may quote a command.
    Record,
    Other,
}

impl Content {
    fn of(field: &str, text: &str) -> Self {
        match field {
            _ if is_host_name(field, text) => Self::HostName,
            "command" => Self::Command,
            "extra" | "raw" => Self::Record,
            _ => Self::Other,
        }
    }
}

/// Masks an event's secrets, and omits the here-documents, patches and prompts in its command lines.
/// `scan_only` is text to scan but not store, such as headers and bodies, each with its place.
pub fn mask_event(scanner: &Scanner, event: &mut Event<'_>, scan_only: &[(&'static str, Cow<'_, str>)]) {
    mask_next_event(scanner, event, scan_only, &mut CleanTextCache::default());
}

/// As [`mask_event`], with a cache that serves a series of events under one scanner.
pub(crate) fn mask_next_event(
    scanner: &Scanner,
    event: &mut Event<'_>,
    scan_only: &[(&'static str, Cow<'_, str>)],
    clean: &mut CleanTextCache,
) {
    let destination = destination_of(event);
    let destination = destination.as_deref();
    let (mut secrets, mut truncated) = (std::mem::take(&mut event.secrets), false);

    for (name, field) in event.texts_mut() {
        let is_searched =
            |text: &&str| text.len() >= SHORTEST_SCANNED || matches!(name, "userinfo" | "query" | "command");
        let Some(text) = field.as_deref().filter(is_searched) else { continue };
        let may_recur = text.len() <= MAX_REMEMBERED_BYTES && !matches!(name, "userinfo" | "path" | "query");
        let content = Content::of(name, text);
        let clean = &mut clean.texts[content as usize];
        if may_recur && clean.contains(text) {
            continue;
        }
        let (hits, omissions) = match content {
            Content::Command => scanner.scan_command(text, destination),
            Content::Record => (scanner.scan(text, destination), omissions_in_record(text)),
            Content::HostName | Content::Other => (scan_field(scanner, name, text, destination), Vec::new()),
        };
        // `detail` quotes the line, whose secrets are listed already.
        if name != "detail" {
            secrets.extend(hits.iter().map(|hit| listed(hit, place(name, text, hit, &hits))));
        }
        let limit = if name == "detail" { MAX_DETAIL_BYTES } else { MAX_FIELD_BYTES };
        let masked = Masked::omitting(text, &hits, &omissions, limit);
        if masked.truncated || matches!(masked.text, Cow::Owned(_)) {
            truncated |= masked.truncated;
            *field = Some(Cow::Owned(masked.text.into_owned()));
        } else if may_recur {
            clean.insert(text.into());
        }
    }
    for (place, text) in scan_only {
        secrets.extend(unstored_secrets(scanner, place, text, destination).map(|(_, secret)| secret));
    }
    let headers = scan_only.iter().filter(|(place, _)| *place == "header").flat_map(|(_, text)| text.lines());
    identify_sender(scanner, event, headers.filter_map(|line| line.split_once(": ")));
    truncated |= limit_secrets(&mut secrets);
    event.secrets = secrets;
    if truncated {
        event.flag(Flag::Truncated);
    }
    normalize(event);
}

/// The secrets in text that is not stored, such as a header or a body, each with the offset at which it starts.
/// Named values are left out, since they raise no finding.
pub fn unstored_secrets<'p>(
    scanner: &Scanner,
    place: &'p str,
    text: &str,
    destination: Option<&str>,
) -> impl Iterator<Item = (usize, Secret)> + use<'p> {
    let hits = scanner.scan(text, destination).into_iter().filter(|hit| hit.class != SecretClass::Named);
    hits.map(|hit| (hit.range.start, listed(&hit, place.to_owned())))
}

/// Cuts a list of secrets to the length that one event may have. Returns whether any were dropped.
pub fn limit_secrets(secrets: &mut Vec<Secret>) -> bool {
    let is_too_long = secrets.len() > MAX_LISTED_SECRETS;
    if is_too_long {
        // A flood of harmless matches must not push the one that matters off the list.
        secrets.sort_by_key(|secret| (secret.expected != Some(false), secret.class));
        secrets.truncate(MAX_LISTED_SECRETS);
    }
    is_too_long
}

/// Masks the registered secrets in an event that was masked without them. Its markers stay as they are.
pub fn mask_registered(scanner: &Scanner, event: &mut Event<'_>) {
    let (destination, mut secrets) = (destination_of(event), std::mem::take(&mut event.secrets));
    for (name, field) in event.texts_mut() {
        let Some(text) = field.as_deref() else { continue };
        let mut hits = scan_field(scanner, name, text, destination.as_deref());
        hits.retain(|hit| hit.class == SecretClass::Registered);
        if !hits.is_empty() {
            secrets.extend(hits.iter().map(|hit| listed(hit, place(name, text, hit, &hits))));
            *field = Some(Masked::again(text, &hits).into());
        }
    }
    event.secrets = secrets;
}

/// Masks text that is no part of an event.
pub fn mask_text(scanner: &Scanner, text: &str) -> String {
    Masked::omitting(text, &scanner.scan(text, None), &omissions_in_record(text), MAX_FIELD_BYTES).text.into_owned()
}

fn destination_of(event: &Event) -> Option<String> {
    let named = event.host.as_deref().or_else(|| only_host_in(event.command.as_deref()?));
    named.map(|host| normalize_host(host).into_owned())
}

fn scan_field(scanner: &Scanner, name: &str, text: &str, destination: Option<&str>) -> Vec<Hit> {
    match name {
        "userinfo" => with_own_password(scanner, text, scanner.scan_as(Syntax::Userinfo, text, destination)),
        "path" => scanner.scan_as(Syntax::Path, text, destination),
        "query" => scanner.scan_as(Syntax::Query, text, destination),
        _ if is_host_name(name, text) => scanner.scan_host(text, destination),
        _ => scanner.scan(text, destination),
    }
}

/// Whether the field holds a host name, over whose labels a secret can be spread.
fn is_host_name(field: &str, text: &str) -> bool {
    field == "host" || (field == "extra" && NAME_KEYS.iter().any(|key| text.starts_with(key)))
}

fn normalize(event: &mut Event<'_>) {
    if let Some(host) = &mut event.host {
        let normal = normalize_host(host);
        if normal != *host {
            *host = Cow::Owned(normal.into_owned());
        }
        let could_be_address = || host.ends_with(|c: char| c.is_ascii_digit()) || host.contains(':');
        if event.dst_ip.is_none() && could_be_address() && host.parse::<IpAddr>().is_ok() {
            event.dst_ip = Some(host.clone());
        }
    }
    normalize_address(&mut event.src_ip);
    normalize_address(&mut event.dst_ip);
}

/// Writes IPv6 in its shortest form, and an IPv4-mapped address as IPv4.
pub(crate) fn normalize_address(field: &mut Text<'_>) {
    if let Some(address) = field
        .as_deref()
        .filter(|text| text.bytes().any(|byte| byte == b':'))
        .and_then(|text| text.parse::<Ipv6Addr>().ok())
    {
        *field = Some(address.to_canonical().to_string().into());
    }
}

fn listed(hit: &Hit, place: String) -> Secret {
    Secret {
        kind: hit.kind.clone(),
        class: hit.class,
        fingerprint: hit.fingerprint.clone(),
        length: hit.range.len() as i64,
        place,
        decoding: hit.steps.iter().map(|step| step.as_str().to_owned()).collect(),
        expected: hit.expected,
        checksum: hit.checksum,
    }
}

/// A hit's `place`: the field, or `query:NAME` in a parameter's value unless the name itself holds a secret.
fn place(field: &str, text: &str, hit: &Hit, hits: &[Hit]) -> String {
    let parameter = || {
        let start = memchr::memrchr(b'&', &text.as_bytes()[..hit.range.start]).map_or(0, |at| at + 1);
        let end = start
            + text.as_bytes()[start..hit.range.start]
                .iter()
                .take(MAX_PARAMETER_BYTES)
                .position(|byte| *byte == b'=')?;
        let clean =
            !hits.iter().take(MAX_LISTED_SECRETS).any(|other| other.range.start < end && other.range.end > start);
        (clean && hits.len() <= MAX_LISTED_SECRETS).then(|| &text[start..end])
    };
    match (field == "query").then(parameter).flatten() {
        Some(name) => format!("query:{name}"),
        None => field.to_owned(),
    }
}

/// Adds the password in a request's own URL, unless a hit covers it. It is expected at the URL's host.
fn with_own_password(scanner: &Scanner, userinfo: &str, mut hits: Vec<Hit>) -> Vec<Hit> {
    let Some((user, password)) = userinfo.split_once(':').filter(|(_, it)| !it.is_empty()) else { return hits };
    let range = user.len() + 1..userinfo.len();
    if !hits.iter().any(|hit| hit.range.start <= range.start && hit.range.end == range.end) {
        let fingerprint = scanner.key().fingerprint(password.as_bytes());
        let at = hits.partition_point(|hit| hit.range.start < range.start);
        let hit = Hit::new(range, "url_password", SecretClass::Credential, fingerprint);
        hits.insert(at, Hit { expected: Some(true), ..hit });
    }
    hits
}

/// The host that all the URLs on a command line share, if there is one.
fn only_host_in(command: &str) -> Option<&str> {
    let mut hosts = command.split("://").skip(1).map(|rest| {
        let authority = rest.split(['/', '?', '#', ' ', '"', '\'']).next().unwrap_or_default();
        crate::url::split_port(authority.rsplit('@').next().unwrap_or_default()).0
    });
    let first = hosts.next()?;
    hosts.all(|host| host == first).then_some(first)
}
