//! What a Squid record's values mean.

use std::borrow::Cow;
use std::net::IpAddr;

use jiff::civil::DateTime;
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use tollbook_schemas::address::has_public_suffix;
use tollbook_schemas::{Event, Flag, Kind, Layer, Text, Verdict, time};

use super::code::Code;
use super::layout::{Layout, Values};
use crate::formats::clock::Clock;
use crate::formats::{Parsed, written_time};
use crate::url;

const LOGIN_CHALLENGE: u16 = 407;
const BUMP_MODES: [&str; 8] = ["splice", "bump", "peek", "stare", "terminate", "server-first", "client-first", "none"];

/// What Squid logged of how a request ended.
pub(in crate::formats) struct Outcome<'a> {
    /// Such as `TCP_MISS`.
    pub tag: Option<&'a str>,
    pub malformed: bool,
    /// Whether it went to a server. `None` if the layout does not say.
    pub reached_out: Option<bool>,
    /// Whether it answered with its "access denied" page.
    pub refused: bool,
}

/// What Squid learned of a TLS connection, and did with it.
#[derive(Default)]
struct Handshake<'a> {
    server_name: Option<&'a str>,
    bump_mode: Option<&'a str>,
}

pub(super) fn read<'a>(layout: &Layout, values: &Values<'_, 'a>, clock: &Clock) -> Result<Parsed<'a>, String> {
    let (start, end) = times(layout, values, clock)?;
    let mut event = Event::new(start, Kind::Http, Some(Layer::Proxy));
    event.end_time = end;
    for client in values.texts(Code::Client) {
        if client.parse::<IpAddr>().is_ok() {
            event.src_ip = Some(client);
        } else if client.contains(':') && !client.contains(['[', '%']) {
            // Such as the `access.log:10.0.0.5` that `grep` makes of a line.
            return Err(format!("the client {client:?} is neither an address nor a name"));
        } else {
            event.src_host = Some(client);
        }
    }
    event.src_port = number(values, Code::ClientPort, "client port")?;
    // Status 0 means that there was no reply.
    event.status = number(values, Code::Status, "status")?.filter(|status| *status > 0);
    event.bytes_out = number(values, Code::RequestBytes, "request size")?;
    event.bytes_in = number(values, Code::ReplyBytes, "reply size")?;
    if let Some(total) = number::<i64>(values, Code::TotalBytes, "total size")? {
        let rest = |part: Option<i64>| Some(total - part?).filter(|rest| *rest >= 0);
        (event.bytes_out, event.bytes_in) =
            (event.bytes_out.or(rest(event.bytes_in)), event.bytes_in.or(rest(event.bytes_out)));
    }
    // The client chooses this header, so one that is no number spoils nothing else.
    event.bytes_out = event.bytes_out.or_else(|| number(values, Code::ContentLength, "").ok()?);
    (event.method, event.user_agent) = (values.text(Code::Method), values.text(Code::UserAgent));
    event.run_id = values.text(Code::RunNote);
    // In a login challenge, the logged name is only the client's claim.
    let user = if event.status == Some(LOGIN_CHALLENGE) { &mut event.claimed_run_id } else { &mut event.proxy_user };
    *user = values.text(Code::User);

    let malformed = destination(layout, values, &mut event)?;
    let handshake = match layout.is_built_in() {
        true => handshake_in_user_column(values, &mut event),
        false => Handshake { server_name: values.raw(Code::ServerName), bump_mode: values.raw(Code::BumpMode) },
    };
    if let Some(name) = handshake.server_name {
        name_server(values, name, &mut event);
    }
    let outcome = Outcome {
        tag: values.raw(Code::Outcome),
        malformed: malformed.is_some(),
        reached_out: (layout.has(Code::Server) || layout.has(Code::Hierarchy)).then(|| {
            values.raw(Code::Server).is_some() || values.raw(Code::Hierarchy).is_some_and(|it| !it.ends_with("NONE"))
        }),
        refused: values.raw(Code::ErrorPage).is_some_and(|code| code.ends_with("ACCESS_DENIED")),
    };
    event.verdict = match (handshake.bump_mode, outcome.verdict(event.status)) {
        (Some("terminate"), _) => Some(Verdict::Denied),
        // After these, a later step decides.
        (Some("peek" | "stare"), None) => None,
        (Some(_), None) => Some(Verdict::Allowed),
        (_, verdict) => verdict,
    };
    event.rule = handshake.bump_mode.map(|mode| format!("ssl_bump {mode}").into());
    event.detail = malformed.or(values.raw(Code::ErrorPage)).or(values.raw(Code::Outcome)).map(Cow::Borrowed);

    let headers = values
        .texts(Code::Header)
        .chain(values.texts(Code::ContentLength))
        .chain(values.mime_headers.map(Cow::Borrowed));
    Ok(Parsed::Event { event, scan_only: headers.map(|text| ("header", text)).collect() })
}

/// A common layout is the native one with `%ssl::>sni`, and often `%ssl::bump_mode`, in place of the user or beside it.
/// A name is the server's if it repeats the URL's, if the connection was intercepted and so had no login, or if it is a
/// public name and the URL has only an address.
fn handshake_in_user_column<'a>(values: &Values<'_, 'a>, event: &mut Event<'a>) -> Handshake<'a> {
    let column = values.raw(Code::User).filter(|column| event.proxy_user.is_some() && column.contains(['.', ' ']));
    let Some(column) = column else { return Handshake::default() };
    let is_intercepted = values.raw(Code::Hierarchy).is_some_and(|hierarchy| hierarchy.contains("ORIGINAL_DST"))
        || (values.raw(Code::Outcome).is_some_and(|tag| tag.contains("NONE")) && is_address(&event.host))
        // Squid accepts an intercepted connection before it denies it.
        || (values.raw(Code::Outcome) == Some("TCP_DENIED") && event.status == Some(200) && is_address(&event.host));
    let is_server_name = |word: &&str| {
        word.contains('.')
            && !word.contains(['@', '\\', '%'])
            && (is_intercepted
                || (is_address(&event.host) && has_public_suffix(word))
                || event.host.as_deref().is_some_and(|host| host.eq_ignore_ascii_case(word)))
    };
    let words = || column.split(' ').filter(|word| *word != "-");
    let handshake =
        Handshake { server_name: words().find(is_server_name), bump_mode: words().find(|it| BUMP_MODES.contains(it)) };
    let taken = [handshake.server_name, handshake.bump_mode];
    if taken != [None, None] || words().next().is_none() {
        event.proxy_user = words().find(|word| !taken.contains(&Some(word))).map(Cow::Borrowed);
    }
    handshake
}

/// An intercepted connection is logged by its address, so the name in its handshake is the host. A client that asked the
/// proxy for one destination and names another in its handshake did not go there, so that name is only noted.
fn name_server<'a>(values: &Values<'_, 'a>, name: &'a str, event: &mut Event<'a>) {
    if is_address(&event.host) && !values.raw(Code::Hierarchy).is_some_and(|it| it.contains("DIRECT")) {
        let address = event.host.replace(name.into());
        event.dst_ip = event.dst_ip.take().or(address);
    } else if event.host.as_deref().is_some_and(|host| !host.eq_ignore_ascii_case(name)) {
        event.extra = Some(serde_json::json!({"sni": name}).to_string().into());
    }
}

fn is_address(host: &Text) -> bool {
    host.as_deref().is_some_and(|host| host.parse::<IpAddr>().is_ok())
}

/// The start and end times. A start that is not logged is the end less the duration, or failing that the end itself.
fn times(layout: &Layout, values: &Values, clock: &Clock) -> Result<(Timestamp, Option<Timestamp>), String> {
    let utc = TimeZone::UTC;
    let written = |code, zone| {
        let (format, text) = (&layout.field(code)?.time_format, values.raw(code)?);
        Some(if written_time::is_yearless(text) { clock.read_in(text, zone) } else { spelled_time(format, text, zone) })
    };
    let end = match values.raw(Code::Seconds) {
        Some(seconds) => Some(time::parse(seconds, None)?),
        None => written(Code::LocalTime, clock.zone()).or_else(|| written(Code::UtcTime, Some(&utc))).transpose()?,
    };
    // `%tu` is milliseconds, unless its width asks for more digits.
    let fraction = values
        .raw(Code::Subseconds)
        .filter(|digits| digits.len() <= 9)
        .map_or(0, |digits| digits.parse::<i64>().unwrap_or_default() * 10i64.pow(9 - digits.len().max(3) as u32));
    let end = end.and_then(|end| end.checked_add(SignedDuration::from_nanos(fraction)).ok());
    let elapsed = values
        .raw(Code::Elapsed)
        .and_then(|text| text.parse::<f64>().ok())
        .filter(|millis| (0.0..1e11).contains(millis));
    let elapsed = SignedDuration::from_micros((elapsed.unwrap_or(0.0) * 1e3).round() as i64);
    match (values.raw(Code::StartSeconds), end) {
        (Some(start), _) => Ok((time::parse(start, None)?, end)),
        (None, Some(end)) => Ok((time::in_range(end.checked_sub(elapsed).unwrap_or(end))?, Some(end))),
        (None, None) => Err("its time is missing".into()),
    }
}

fn spelled_time(format: &str, text: &str, zone: Option<&TimeZone>) -> Result<Timestamp, String> {
    let malformed = |_| format!("the time {text:?} is not in the form {format}");
    if let Some((format, (local, abbreviation))) = format.strip_suffix(" %Z").zip(text.rsplit_once(' ')) {
        let local = DateTime::strptime(format, local).map_err(malformed)?;
        return time::parse(&format!("{local} {abbreviation}"), zone);
    }
    let parts = BrokenDownTime::parse(format, text).map_err(malformed)?;
    time::in_range(match parts.to_timestamp() {
        Ok(time) => time,
        Err(_) => time::in_zone(parts.to_datetime().map_err(malformed)?, zone)?,
    })
}

fn number<T: TryFrom<u64>>(values: &Values, code: Code, what: &str) -> Result<Option<T>, String> {
    let parse = |text: &str| text.parse::<u64>().ok().filter(|number| *number < 1 << 50)?.try_into().ok();
    values.raw(code).map(|text| parse(text).ok_or_else(|| format!("the {what} {text} is out of range"))).transpose()
}

/// Fills in the destination. Returns the error token, if Squid logged one in place of a URL.
fn destination<'a>(layout: &Layout, values: &Values<'_, 'a>, event: &mut Event<'a>) -> Result<Option<&'a str>, String> {
    let url_code = if layout.has(Code::ClientUrl) { Code::ClientUrl } else { Code::Url };
    if let Some(token) = values.raw(url_code).filter(|url| url.starts_with("error:")) {
        // The method is whatever junk the client sent.
        event.method = None;
        return Ok(Some(token));
    }
    match (values.text(url_code), values.raw(Code::UrlPath)) {
        (Some(Cow::Borrowed(url)), _) => url::set_url(event, url),
        (Some(Cow::Owned(url)), _) => url::set_owned_url(event, &url),
        (None, Some(target)) => url::set_target(event, target),
        (None, None) => {}
    }
    // `strip_query_terms` leaves the question mark behind.
    if url_code == Code::Url
        && values.raw(url_code).is_some_and(|url| url.ends_with('?'))
        && event.query.as_deref() == Some("")
    {
        event.query = None;
    }
    if layout
        .field(url_code)
        .and_then(|field| field.max_width)
        .is_some_and(|max| values.raw(url_code).is_some_and(|url| url.len() >= max))
    {
        event.flag(Flag::Cut);
        event.query = event.query.take().filter(|query| !query.is_empty());
    }
    // The client sets the Host header, which may differ from the host reached, so it is the last resort.
    if event.host.is_none()
        && let Some(name) =
            [Code::Domain, Code::ServerName, Code::HostHeader].into_iter().find_map(|code| values.raw(code))
    {
        url::set_authority(event, name);
    }
    // Behind a parent proxy, the server that Squid reached is not the destination.
    let via_peer = values.raw(Code::Hierarchy).is_some_and(|hierarchy| {
        !["DIRECT", "ORIGINAL_DST", "PINNED"].iter().any(|direct| hierarchy.ends_with(direct))
    });
    if event.host.is_none() && !via_peer {
        event.host = values.raw(Code::ServerHost).map(Cow::Borrowed);
    }
    event.protocol = event.protocol.take().or_else(|| values.raw(Code::Scheme).map(Cow::Borrowed));
    event.dst_ip =
        values.raw(Code::Server).filter(|server| !via_peer && server.parse::<IpAddr>().is_ok()).map(Cow::Borrowed);
    event.dst_port = event.dst_port.or(number(values, Code::UrlPort, "port")?);
    event.dst_port = event.dst_port.or(number(values, Code::ServerPort, "server port")?.filter(|_| !via_peer));
    Ok(None)
}

impl Outcome<'_> {
    /// The policy's decision, which is not the status: an origin's 403 and an upstream failure were both allowed.
    pub(in crate::formats) fn verdict(&self, status: Option<u16>) -> Option<Verdict> {
        Some(match self.tag {
            _ if self.malformed => Verdict::Error,
            // The 403 is Squid's own, from `miss_access` or an ICAP service.
            Some("TCP_MISS" | "TCP_TUNNEL") if status == Some(403) && self.reached_out == Some(false) => {
                Verdict::Denied
            }
            // Most lines have one of these, which need no search.
            Some("TCP_MISS" | "TCP_TUNNEL") => Verdict::Allowed,
            // Only the response was blocked. The request was sent.
            Some(outcome) if outcome.contains("DENIED_REPLY") => Verdict::Allowed,
            // A URL filter has Squid itself answer with a redirect, so the request does not leave.
            Some(outcome) if outcome.contains("DENIED") || outcome.starts_with("TCP_REDIRECT") => Verdict::Denied,
            Some(outcome) if !outcome.contains("NONE") => Verdict::Allowed,
            _ if self.reached_out == Some(true) => Verdict::Allowed,
            _ if self.refused => Verdict::Denied,
            None => return None,
            Some(_) => match status {
                // Squid accepts a tunnel before `ssl_bump` decides on it, and logs the same whether or not it is terminated.
                Some(200) => return None,
                Some(201..=399 | 502..=504) => Verdict::Allowed,
                Some(403 | LOGIN_CHALLENGE) => Verdict::Denied,
                _ => Verdict::Error,
            },
        })
    }
}
