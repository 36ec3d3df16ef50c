//! gh-aw-firewall: its config file, its domain list, or a table of workflows and their lists.
//!
//! A name includes its subdomains. The prefixes `https://` and `http://` stand for ports 443 and 80.
//! An IPv4 address is allowed only without a prefix, and is checked before any blocked domain.

use tollbook_schemas::policy::{Effect, Rule};

use super::Diagnostic;
use super::document;
use super::grammar::{Condition, Grammar, Plan, Spelling, starred, yaml_list};
use super::importer::{Importer, and_below, list_lines, model, workflow_name};
use super::overlap::{self, Index, Shape};
use super::plan::paired;

const SCHEMES: [(&str, u16); 2] = [("http://", 80), ("https://", 443)];
const OWN_PORTS: &str =
    "whatever its list says, the firewall opens only ports 80 and 443, and those of --allow-host-ports";
const SCHEME_IS_NO_PORT: &str =
    "a scheme only tells tunnels from plain requests, and either passes on ports 80 and 443";

pub(super) const GRAMMAR: Grammar = Grammar {
    spelling: |effect, shape| match shape {
        Shape::Name("localhost") if effect == Effect::Allow => {
            Spelling::Unenforced("it reads that name as a request to open ports of the machine outside the sandbox")
        }
        Shape::Name(name) => overlap::below(name).map_or(Spelling::Exact, Spelling::Also),
        Shape::Below(_) => Spelling::Exact,
        Shape::Glob(pattern) => Spelling::across_dots(pattern),
        Shape::Address(address) => Spelling::exact_if(effect == Effect::Allow && address.is_ipv4()),
        Shape::Everything | Shape::Range(_) => Spelling::None,
    },
    can_express: |rule, condition| {
        condition == Condition::Ports
            && rule.effect == Effect::Allow
            && rule.target.range().is_none()
            && rule.ports.iter().all(|port| SCHEMES.iter().any(|(_, own)| own == port))
    },
    resolves: |effect| effect == Effect::Allow,
    needs_ports: false,
    gaps,
    caveats: |plan| plan.allows.iter().any(|rule| rule.ports.is_empty()).then_some(OWN_PORTS).into_iter().collect(),
    write,
};

pub(super) fn read(text: &str, importer: &mut Importer) -> Result<(), Diagnostic> {
    importer.remark(Diagnostic::general(format!("{OWN_PORTS}; the policy does not")));
    if list_lines(text).any(|(_, line)| line.starts_with('{') || line.ends_with(':') || line.contains(": ")) {
        return read_configuration(text, importer);
    }
    let workflows = list_lines(text).filter(|(_, line)| line.split(['\t', ',', ';']).any(is_workflow)).count();
    for (line, row) in list_lines(text) {
        let cells: Vec<&str> = row.split('\t').map(str::trim).filter(|cell| !cell.is_empty()).collect();
        let (tasks, entries) = match cells[..] {
            _ if workflows == 0 => (Vec::new(), row),
            [file, entries] | [entries, file] if is_workflow(file) => {
                (importer.tasks_for(workflow_name(file.trim_matches('"')), workflows), entries)
            }
            _ => {
                return Err(Diagnostic::at(
                    line,
                    "each row must be a workflow's file, a tab and its list, with no header",
                ));
            }
        };
        let allow = Rule { tasks, ..model(Effect::Allow) };
        let mut entries = entries.trim_matches('"').split(',').map(str::trim).filter(|entry| !entry.is_empty());
        entries.try_for_each(|entry| read_domain(line, entry, &allow, importer))?;
    }
    Ok(())
}

fn is_workflow(cell: &str) -> bool {
    let cell = cell.trim().trim_matches('"').to_ascii_lowercase();
    cell.ends_with(".yml") || cell.ends_with(".yaml")
}

fn read_configuration(text: &str, importer: &mut Importer) -> Result<(), Diagnostic> {
    let root = document::yaml(text)?;
    let network = root.get("network").ok_or_else(|| root.error("it has no `network` with `allowDomains`"))?;
    importer.note_other_keys(network, &["allowDomains", "blockDomains"])?;
    for (effect, key) in [(Effect::Allow, "allowDomains"), (Effect::Deny, "blockDomains")] {
        for entry in network.list_at(key)? {
            read_domain(entry.line, entry.text()?.trim(), &model(effect), importer)?;
        }
    }
    Ok(())
}

fn read_domain(line: u64, text: &str, model: &Rule, importer: &mut Importer) -> Result<(), Diagnostic> {
    let lower = text.to_lowercase();
    let scheme = SCHEMES.iter().find_map(|(scheme, port)| Some((lower.strip_prefix(scheme)?, Some(*port))));
    let (host, port) = scheme.unwrap_or((&lower, None));
    let target = importer.glob_across_dots(line, host.trim_end_matches('/').trim_start_matches('.'), model)?;
    let targets = match overlap::shape(&target) {
        Shape::Everything => return Err(Diagnostic::at(line, "the firewall rejects `*`; list the domains")),
        Shape::Address(address) if address.is_ipv4() && port.is_none() && model.effect == Effect::Allow => {
            importer
                .note(line, format!("in the firewall {text} beats every blocked domain; in the policy a deny wins"));
            vec![target]
        }
        Shape::Address(_) | Shape::Range(_) => {
            let why = "an address has an effect only in the allowed list, in IPv4 and without a scheme";
            importer.note(line, format!("{text} is left out: {why}"));
            return Ok(());
        }
        Shape::Name(_) => and_below(target),
        Shape::Below(_) | Shape::Glob(_) => vec![target],
    };
    // A blocked domain is blocked under both schemes.
    let ports = Vec::from_iter(port.filter(|_| model.effect == Effect::Allow));
    if !ports.is_empty() {
        importer
            .remark(Diagnostic::general(format!("in the firewall {SCHEME_IS_NO_PORT}; in the policy it is one port")));
    }
    importer.add_each(line, &Rule { ports, ..model.clone() }, targets)
}

fn gaps(plan: &Plan) -> Vec<Diagnostic> {
    let one_port = plan.allows.iter().filter(|rule| rule.ports.len() == 1);
    let mut gaps: Vec<_> =
        one_port.map(|rule| Diagnostic::about(rule, format!("in awf {SCHEME_IS_NO_PORT}"))).collect();

    if let Some(address) = plan.allows.iter().find(|rule| rule.target.range().is_some()) {
        gaps.push(Diagnostic::about(address, "to match it awf looks up every name, so data can leave through DNS"));
        let why = format!("in awf `{address}` beats it for a name that resolves to that address");
        gaps.extend(plan.denies.iter().map(|deny| Diagnostic::about(deny, &why)));
    }

    // A plain entry matches every name below it. A wildcard matches only letters, digits, hyphens and dots.
    let plain_allows = paired(&plan.allows).into_iter().filter(|entry| entry.and_below);
    let any_characters: Index = plain_allows.filter_map(|entry| names_below(entry.rule)).collect();
    let wildcard_denies = paired(&plan.denies).into_iter().map(|entry| entry.rule).filter(|deny| {
        matches!(overlap::shape(&deny.target), Shape::Below(_) | Shape::Glob(_)) && any_characters.overlaps(deny)
    });
    gaps.extend(
        wildcard_denies.map(|deny| Diagnostic::about(deny, "in awf a wildcard misses names with an underscore")),
    );
    gaps
}

fn names_below(rule: &Rule) -> Option<Rule> {
    Some(Rule { target: overlap::below(&rule.target.to_string())?, ..rule.clone() })
}

fn write(plan: &Plan) -> Result<String, String> {
    let list = |key, rules| yaml_list(2, key, paired(rules).iter().flat_map(|entry| domains(entry.rule)));
    Ok(format!("{}network:\n{}{}", plan.header, list("allowDomains", &plan.allows), list("blockDomains", &plan.denies)))
}

fn domains(rule: &Rule) -> Vec<String> {
    let host = starred(&rule.target);
    let schemes = SCHEMES.iter().filter(|(_, port)| rule.ports.contains(port));
    if rule.ports.is_empty() { vec![host] } else { schemes.map(|(scheme, _)| format!("{scheme}{host}")).collect() }
}
