//! The query logs of Amazon Route 53 Resolver, with the decisions of its DNS Firewall.

use jiff::tz::TimeZone;
use tollbook_schemas::{Event, Kind, Layer, Verdict};

use super::OTHER_RESOLVERS;
use crate::formats::json::{Fields, has_keys};
use crate::formats::plain::{Plain, Read};
use crate::formats::{Parsed, common_fields};

pub(in crate::formats) static FORMAT: Plain = Plain {
    name: "route53-resolver",
    layer: Layer::Network,
    blind_spots: &[OTHER_RESOLVERS, "repeated lookups that the resolver answers from its cache"],
    claims: |line| has_keys(line, &["\"query_name\"", "\"query_timestamp\""]),
    is_diagnostic: |_| false,
    read,
};

fn read(line: &str, zone: Option<&TimeZone>) -> Read {
    let mut fields = Fields::parse(line)?;
    let mut event = Event::new(fields.required_time("query_timestamp", zone)?, Kind::Dns, Some(Layer::Network));
    (event.src_ip, event.src_port) = (fields.address("srcaddr")?, fields.nonzero("srcport")?);
    (event.host, event.detail) = (fields.text("query_name")?, fields.text("rcode")?);
    event.protocol = fields.text("transport")?.map(common_fields::transport);
    event.verdict = match fields.text("firewall_rule_action")?.as_deref() {
        None => None,
        Some("ALLOW") => Some(Verdict::Allowed),
        Some("ALERT") => Some(Verdict::WouldDeny),
        Some("BLOCK") => Some(Verdict::Denied),
        Some(other) => return Err(format!("`firewall_rule_action` is {other:?}, which is not ALLOW, ALERT or BLOCK")),
    };
    event.rule = fields.first_text(&["firewall_domain_list_id", "firewall_protection", "firewall_rule_group_id"])?;
    event.extra = fields.extra(&["query_type", "answers", "account_id", "vpc_id", "srcids"]);
    Ok(Parsed::event(event))
}
