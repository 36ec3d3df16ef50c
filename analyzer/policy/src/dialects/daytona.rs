//! The network parameters of a Daytona sandbox, which takes a short list of either domains or IPv4 ranges.

use serde_json::json;
use tollbook_schemas::policy::{Effect, Target};

use super::grammar::{Grammar, Plan, Spelling};
use super::overlap::Shape;
use super::plan::paired;

const MAX_DOMAINS: usize = 100;
const MAX_RANGES: usize = 10;

pub(super) const GRAMMAR: Grammar = Grammar {
    spelling: |effect, shape| match shape {
        _ if effect == Effect::Deny => Spelling::None,
        Shape::Name(name) | Shape::Below(name) if !is_valid_domain(name) => Spelling::None,
        Shape::Everything | Shape::Name(_) => Spelling::Exact,
        Shape::Below(name) => name.parse().map_or(Spelling::None, |name| Spelling::Also(Target::Host(name))),
        Shape::Address(address) => Spelling::exact_if(address.is_ipv4()),
        Shape::Range(range) => Spelling::exact_if(range.addr().is_ipv4()),
        Shape::Glob(_) => Spelling::None,
    },
    can_express: |_, _| false,
    resolves: |_| true,
    needs_ports: false,
    gaps: |_| Vec::new(),
    caveats: |_| vec!["on Daytona's tiers 1 and 2, the organization's network rules hold instead of a sandbox's own"],
    write,
};

/// Daytona's API rejects the whole list over any other name.
fn is_valid_domain(name: &str) -> bool {
    let is_label = |label: &str| label.len() <= 63 && !label.contains('_') && label.trim_matches('-') == label;
    name.rsplit_once('.').is_some_and(|(labels, last)| {
        labels.split('.').all(is_label) && last.len() > 1 && last.bytes().all(|byte| byte.is_ascii_alphabetic())
    })
}

fn write(plan: &Plan) -> Result<String, String> {
    let (mut domains, mut ranges) = (Vec::new(), Vec::new());
    for entry in paired(&plan.allows) {
        match entry.rule.target.range() {
            Some(range) => ranges.push(range.to_string()),
            None => domains.push(format!("{}{}", if entry.and_below { "*." } else { "" }, entry.rule.target)),
        }
    }
    let too_many = |count, what, most| Err(format!("daytona takes {most} {what}, and this needs {count}; try --task"));
    let body = match (domains.len(), ranges.len()) {
        _ if domains == ["*"] => json!({"networkBlockAll": false}),
        (0, 0) => json!({"networkBlockAll": true}),
        (..=MAX_DOMAINS, 0) => json!({"domainAllowList": domains.join(",")}),
        (0, ..=MAX_RANGES) => json!({"networkAllowList": ranges.join(",")}),
        (count, 0) => return too_many(count, "domains", MAX_DOMAINS),
        (0, count) => return too_many(count, "address ranges", MAX_RANGES),
        _ => {
            return Err(format!(
                "daytona takes names or addresses, not both; remove the rules for {}",
                ranges.join(", ")
            ));
        }
    };
    Ok(format!("{body:#}\n"))
}
