//! The body of Vercel Sandbox's request to update a network policy.

use serde_json::json;
use tollbook_schemas::policy::{Effect, Rule};

use super::Diagnostic;
use super::grammar::{Grammar, Plan, Spelling, starred};
use super::overlap::{self, Shape};

pub(super) const GRAMMAR: Grammar = Grammar {
    spelling: |effect, shape| match shape {
        Shape::Address(address) => Spelling::exact_if(address.is_ipv4()),
        Shape::Range(range) => Spelling::exact_if(range.addr().is_ipv4()),
        _ if effect == Effect::Deny => Spelling::None,
        Shape::Everything | Shape::Name(_) | Shape::Below(_) => Spelling::Exact,
        // A wildcard is a whole label, and in front it reaches to any depth.
        Shape::Glob(pattern) => {
            let is_whole = |label: &str| label == "*" || !label.contains('*');
            Spelling::exact_if(!pattern.as_str().starts_with('+') && pattern.as_str().split('.').all(is_whole))
        }
    },
    can_express: |_, _| false,
    resolves: |_| true,
    needs_ports: false,
    gaps,
    caveats: |_| vec!["Vercel knows a domain by its TLS server name, so traffic without TLS needs an address range"],
    write,
};

/// Vercel filters DNS by the allowed domains, and does not filter it when there are none.
fn gaps(plan: &Plan) -> Vec<Diagnostic> {
    let has_no_domain = plan.allows.iter().all(|rule| rule.target.range().is_some());
    let why = "with address ranges and no domain, vercel looks up any name, so data can leave through DNS";
    plan.allows.first().filter(|_| has_no_domain).map(|rule| Diagnostic::about(rule, why)).into_iter().collect()
}

fn write(plan: &Plan) -> Result<String, String> {
    if plan.allows.is_empty() {
        return Ok(format!("{:#}\n", json!({"mode": "deny-all"})));
    }
    let ranges = |rules: &[Rule]| -> Vec<String> {
        let range = |rule: &Rule| match rule.target.range() {
            Some(range) => Some(range.to_string()),
            None => overlap::is_everything(&rule.target).then(|| "0.0.0.0/0".into()),
        };
        rules.iter().filter_map(range).collect()
    };
    let names = plan.allows.iter().filter(|rule| rule.target.range().is_none());
    let body = json!({
        "mode": "custom",
        "allowedDomains": names.map(|rule| starred(&rule.target)).collect::<Vec<_>>(),
        "allowedCIDRs": ranges(&plan.allows),
        "deniedCIDRs": ranges(&plan.denies),
    });
    Ok(format!("{body:#}\n"))
}
