//! Anthropic's sandbox-runtime. Claude Code's sandbox is built on it, and has the same `network` section.

use std::net::IpAddr;

use serde_json::{Value, json};
use tollbook_schemas::address;
use tollbook_schemas::policy::{Effect, Rule};

use super::Diagnostic;
use super::document::Node;
use super::grammar::{Condition, Grammar, Plan, Spelling, starred};
use super::importer::{Importer, endpoint, model, name_or_below};
use super::overlap::{self, Shape};

pub(super) const GRAMMAR: Grammar = Grammar {
    // It rejects a whole file over a name without a dot, or `*.com`.
    spelling: |effect, shape| match shape {
        Shape::Name(name) => Spelling::exact_if(name.contains('.') || name == "localhost"),
        Shape::Below(name) => Spelling::exact_if(name.contains('.')),
        Shape::Address(_) => Spelling::Exact,
        Shape::Everything => Spelling::exact_if(effect == Effect::Deny),
        Shape::Glob(_) | Shape::Range(_) => Spelling::None,
    },
    can_express: |_, condition| condition == Condition::Ports,
    resolves: |effect| effect == Effect::Deny,
    needs_ports: false,
    gaps: |_| Vec::new(),
    caveats,
    write,
};

pub(super) fn read_network(network: &Node, importer: &mut Importer) -> Result<(), Diagnostic> {
    importer
        .note_other_keys(network, &["allowedDomains", "deniedDomains", "strictAllowlist", "allowManagedDomainsOnly"])?;
    for (effect, key) in [(Effect::Allow, "allowedDomains"), (Effect::Deny, "deniedDomains")] {
        network.list_at(key)?.iter().try_for_each(|entry| read_entry(entry.line, entry.text()?, effect, importer))?;
    }
    Ok(())
}

pub(super) fn read_entry(line: u64, text: &str, effect: Effect, importer: &mut Importer) -> Result<(), Diagnostic> {
    let (host, port) = endpoint(line, text.trim())?;
    importer.add(line, Rule { target: name_or_below(line, host)?, ports: Vec::from_iter(port), ..model(effect) })
}

pub(super) fn caveats(plan: &Plan) -> Vec<&'static str> {
    let is_local = |rule: &Rule| match overlap::shape(&rule.target) {
        Shape::Address(it) => address::is_private(it),
        shape => matches!(shape, Shape::Name("localhost")),
    };
    let text = "the sandbox puts localhost and private addresses in NO_PROXY, so a command must clear it to reach them";
    Vec::from_iter(plan.allows.iter().any(is_local).then_some(text))
}

/// Without `strictAllowlist`, other hosts are asked about, and an unattended Claude Code says yes.
pub(super) fn network(plan: &Plan) -> Value {
    let list = |rules: &[Rule]| rules.iter().flat_map(entries).collect::<Vec<_>>();
    json!({"strictAllowlist": true, "allowedDomains": list(&plan.allows), "deniedDomains": list(&plan.denies)})
}

/// `host`, or `host:port` for each port.
pub(super) fn entries(rule: &Rule) -> Vec<String> {
    let host = match overlap::shape(&rule.target) {
        Shape::Address(IpAddr::V6(address)) => format!("[{address}]"),
        _ => starred(&rule.target),
    };
    if rule.ports.is_empty() { vec![host] } else { rule.ports.iter().map(|port| format!("{host}:{port}")).collect() }
}

/// The schema requires `filesystem`. This one lets commands write to the current folder.
fn write(plan: &Plan) -> Result<String, String> {
    let filesystem = json!({"denyRead": [], "allowWrite": ["."], "denyWrite": []});
    Ok(format!("{:#}\n", json!({"network": network(plan), "filesystem": filesystem})))
}
