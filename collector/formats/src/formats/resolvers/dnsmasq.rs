//! dnsmasq's `log-queries`, plain or `extra`, as Pi-hole writes it too.

use tollbook_schemas::{Kind, Layer};

use super::{OTHER_RESOLVERS, Resolver};
use crate::formats::json::Fields;
use crate::formats::plain::Read;
use crate::formats::{Parsed, common_fields, prefix};

pub(in crate::formats) static FORMAT: Resolver = Resolver {
    name: "dnsmasq",
    blind_spots: &[
        OTHER_RESOLVERS,
        "answers, and whether a lookup was blocked",
        "a name that has a byte which is not printable",
    ],
    claims: |line| after_verb(split_extra(without_tag(line)).1).is_some(),
    is_diagnostic,
    has_distinct_diagnostics: true,
    read,
};

/// What dnsmasq logs in place of such a name.
const UNPRINTABLE: &str = "<name unprintable>";
const ANSWERS: [&str; 6] = ["forwarded ", "reply ", "cached ", "cached-stale ", "config ", "/etc/hosts "];

fn read(line: &str) -> Read {
    let (port, query) = split_extra(without_tag(line));
    // Nothing is escaped, and the name can hold ` from ` too.
    let parts = after_verb(query).and_then(|rest| rest.split_once("] "));
    let parts = parts.and_then(|(qtype, rest)| Some((qtype, rest.rsplit_once(" from ")?)));
    let (qtype, (name, client)) = parts.ok_or("it does not fit `query[TYPE] NAME from ADDRESS`")?;
    let mut fields = Fields::from_pairs([("qtype", qtype), ("client", client)]);
    let mut event = common_fields::event(None, Kind::Dns, Layer::Network);
    (event.src_ip, event.src_port, event.extra) = (fields.address("client")?, port, fields.extra(&["qtype"]));
    match name {
        UNPRINTABLE => event.detail = Some("the name is not printable".into()),
        name => event.host = Some(name.to_owned().into()),
    }
    Ok(Parsed::event(event))
}

/// `auth` stands for `query` in a zone that dnsmasq itself is the authority for.
fn after_verb(message: &str) -> Option<&str> {
    message.strip_prefix("query[").or(message.strip_prefix("auth["))
}

/// On standard error a line has `dnsmasq[PID]: ` and no time.
fn without_tag(line: &str) -> &str {
    let tagged = line.starts_with("dnsmasq").then(|| line.split_once(": ")).flatten();
    tagged.filter(|(tag, _)| !tag.contains(' ')).map_or(line, |(_, message)| message)
}

/// The client's port and the rest, after the `[UDP] SERIAL ADDRESS/PORT` of `log-queries=extra` or `proto`.
fn split_extra(message: &str) -> (Option<u16>, &str) {
    let extra = || {
        let numbered = message.strip_prefix("UDP ").or(message.strip_prefix("TCP ")).unwrap_or(message);
        let (_, rest) = numbered.split_once(' ').filter(|(serial, _)| serial.parse::<u32>().is_ok())?;
        let (client, rest) = rest.split_once(' ')?;
        Some((Some(client.split_once('/')?.1.parse().ok()?), rest))
    };
    extra().unwrap_or((None, message))
}

fn is_diagnostic(line: &str) -> bool {
    let after_time = prefix::split_time(line).map_or(line, |(_, rest)| rest);
    // A host's name may come before the tag, and may itself start with `dnsmasq`.
    let is_tag = |word: &str| word.starts_with("dnsmasq") && word.ends_with(':');
    after_time.split(' ').take(2).any(is_tag) || ANSWERS.iter().any(|it| split_extra(line).1.starts_with(it))
}
