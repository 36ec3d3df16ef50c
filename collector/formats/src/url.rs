//! Splitting a URL without changing it. A URL library would resolve, re-encode or refuse just what an analyst must see.

use std::borrow::Cow;

use tollbook_schemas::Event;

/// Fills `protocol`, `userinfo`, `host`, `dst_port`, `path` and `query`, as far as `url` gives them.
pub fn set_url<'a>(event: &mut Event<'a>, url: &'a str) {
    let is_scheme = |scheme: &str| scheme.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte));
    let (scheme, rest) = match cut_at(url, b':').and_then(|(scheme, rest)| Some((scheme, rest.strip_prefix("//")?))) {
        Some((scheme, rest)) if is_scheme(scheme) => (Some(scheme), rest),
        _ => (None, url),
    };
    let end_from =
        |from: usize| from + memchr::memchr2(b'/', b'?', &rest.as_bytes()[from..]).unwrap_or(rest.len() - from);
    let (mut authority, mut target) = rest.split_at(end_from(0));
    // `user:pass/word@host`: what follows the colon is no port, so the slash is part of a password.
    let is_cut_password = |(_, port): (&str, &str)| {
        !authority.contains(['@', ']', '%']) && !port.bytes().all(|byte| byte.is_ascii_digit())
    };
    if let Some(at) = cut_at(authority, b':').filter(|parts| is_cut_password(*parts)).and_then(|_| rest.find('@')) {
        (authority, target) = rest.split_at(end_from(at));
    }
    set_authority(event, authority);
    if let Some(scheme) = scheme {
        let is = |name: &str| scheme.eq_ignore_ascii_case(name);
        let known = [("https", 443), ("http", 80), ("wss", 443), ("ws", 80), ("ftp", 21)]
            .into_iter()
            .find(|(name, _)| is(name));
        // A port that is out of range is unknown, not the usual one.
        let names_port = cut_at_last(authority, b':').is_some_and(|(_, port)| port.parse::<u64>().is_ok());
        event.dst_port = event.dst_port.or(known.filter(|_| !names_port).map(|(_, port)| port));
        event.protocol = Some(known.map_or(scheme, |(name, _)| name).into());
    }
    // A tunnel names a host and a port and hides the rest, also where a tool writes it as `https://host:443/`.
    if target.len() > 1 || (!is_tunnel(event) && (scheme.is_some() || !target.is_empty())) {
        set_target(event, target);
    }
}

/// As [`set_url`], but copies the parts, for a URL that does not live as long as the event.
pub(crate) fn set_owned_url(event: &mut Event<'_>, url: &str) {
    with_owned_parts(event, |parts| set_url(parts, url));
}

/// For a log that has the `Host` header and the request target apart. A host in the target overrides the header.
pub(crate) fn set_owned_request(event: &mut Event<'_>, authority: Option<&str>, target: Option<&str>) {
    with_owned_parts(event, |parts| {
        if let Some(authority) = authority {
            set_authority(parts, authority.trim());
        }
        let is_tunnel = is_tunnel(parts);
        match target {
            Some("/") if is_tunnel => {}
            Some(target) if !target.starts_with('/') && (is_tunnel || target.contains("://")) => set_url(parts, target),
            Some(target) => set_target(parts, target),
            None => {}
        }
    });
}

/// Lets `fill` set a URL's parts from short-lived text, and copies them into `event`.
pub(crate) fn with_owned_parts<'t>(event: &mut Event<'_>, fill: impl FnOnce(&mut Event<'t>)) {
    let mut parts = Event::new(event.time, event.kind, None);
    parts.method = event.method.as_deref().map(|method| method.to_owned().into());
    fill(&mut parts);
    event.dst_port = parts.dst_port;
    [event.protocol, event.userinfo, event.host, event.path, event.query] =
        [parts.protocol, parts.userinfo, parts.host, parts.path, parts.query]
            .map(|part| part.map(|text| text.into_owned().into()));
}

/// Fills `path` and `query` from what follows the host.
pub(crate) fn set_target<'a>(event: &mut Event<'a>, target: &'a str) {
    let (path, query) = cut_at(target, b'?').unwrap_or((target, ""));
    event.path = Some(if path.is_empty() { "/" } else { path }.into());
    event.query = Some(query.into());
}

/// Fills `userinfo`, `host` and `dst_port`.
pub(crate) fn set_authority<'a>(event: &mut Event<'a>, authority: &'a str) {
    let (userinfo, address) = cut_at_last(authority, b'@').map_or((None, authority), |(user, rest)| (Some(user), rest));
    let (host, port) = split_port(address);
    event.userinfo = userinfo.map(Cow::Borrowed).or(event.userinfo.take());
    event.host = Some(host).filter(|host| !host.is_empty()).map(Cow::Borrowed);
    event.dst_port = port.or(event.dst_port);
}

/// `host`, `host:80`, `[::1]:80` or a bare IPv6 address. Squid may percent-encode the brackets.
pub(crate) fn split_port(address: &str) -> (&str, Option<u16>) {
    let bracketed = [("[", "]"), ("%5B", "%5D")]
        .into_iter()
        .find_map(|(open, close)| address.strip_prefix(open)?.split_once(close));
    let port_of = |text: &str| text.parse().ok().filter(|_| !text.starts_with('+'));
    match (bracketed, cut_at(address, b':')) {
        (Some((host, "")), _) => (host, None),
        (Some((host, rest)), _) => {
            rest.strip_prefix(':').and_then(port_of).map_or((address, None), |port| (host, Some(port)))
        }
        (None, Some((host, port))) if port.bytes().all(|byte| byte.is_ascii_digit()) => (host, port_of(port)),
        (None, Some(_)) => (address, None),
        (None, None) => (address, None),
    }
}

/// As `split_once`, but several times faster on short text.
fn cut_at(text: &str, ascii: u8) -> Option<(&str, &str)> {
    memchr::memchr(ascii, text.as_bytes()).map(|at| (&text[..at], &text[at + 1..]))
}

fn cut_at_last(text: &str, ascii: u8) -> Option<(&str, &str)> {
    memchr::memrchr(ascii, text.as_bytes()).map(|at| (&text[..at], &text[at + 1..]))
}

fn is_tunnel(event: &Event) -> bool {
    event.method.as_deref().is_some_and(|method| method.eq_ignore_ascii_case("CONNECT"))
}

#[cfg(test)]
mod tests {
    use tollbook_schemas::Kind;

    use super::*;

    #[test]
    fn each_shape_of_target_is_split_and_left_as_sent() {
        for (method, url, expected) in [
            (
                "GET",
                "https://a.test/x/../y%2f?q=a?b#c",
                (Some("a.test"), Some(443), Some("/x/../y%2f"), Some("q=a?b#c")),
            ),
            ("GET", "http://u:p@a.test:81", (Some("a.test"), Some(81), Some("/"), Some(""))),
            ("GET", "https://u:pa/ss@a.test/x", (Some("a.test"), Some(443), Some("/x"), Some(""))),
            ("GET", "https://a.test:99999/x", (Some("a.test"), None, Some("/x"), Some(""))),
            ("GET", "/only?x", (None, None, Some("/only"), Some("x"))),
            ("CONNECT", "api.example:443", (Some("api.example"), Some(443), None, None)),
            ("CONNECT", "https://api.example:8443/", (Some("api.example"), Some(8443), None, None)),
            ("CONNECT", "%5B2001:db8::1%5D:443", (Some("2001:db8::1"), Some(443), None, None)),
        ] {
            let mut event = Event::new(jiff::Timestamp::UNIX_EPOCH, Kind::Http, None);
            event.method = Some(method.into());
            set_url(&mut event, url);
            assert_eq!(
                (event.host.as_deref(), event.dst_port, event.path.as_deref(), event.query.as_deref()),
                expected,
                "{url}"
            );
        }
    }
}
