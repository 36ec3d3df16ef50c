//! Cilium's network policies. Its `*` stays within a label, `**.` in front reaches to any depth, and it denies no names.

mod import;

use std::collections::BTreeSet;

use ipnet::IpNet;
use tollbook_schemas::policy::{Effect, Rule, Target};

use super::grammar::{Condition, Grammar, Plan, Spelling, quoted, starred, yaml_list};
use super::overlap::{self, Shape};
use super::plan::grouped;
pub(super) use import::read;

pub(super) const GRAMMAR: Grammar = Grammar {
    spelling: |effect, shape| match shape {
        Shape::Everything | Shape::Address(_) | Shape::Range(_) => Spelling::Exact,
        Shape::Name(_) | Shape::Below(_) | Shape::Glob(_) => Spelling::exact_if(effect == Effect::Allow),
    },
    // Its HTTP rules would break every TLS connection that it does not terminate.
    can_express: |_, condition| condition == Condition::Ports,
    resolves: |_| true,
    needs_ports: false,
    gaps: |_| Vec::new(),
    caveats,
    write,
};

/// The most ports that Cilium accepts in one list.
const PORTS_PER_LIST: usize = 40;

/// The DNS rule, from which Cilium learns the addresses of names. The names that may be looked up are appended to it.
const PREAMBLE: &str = r#"apiVersion: cilium.io/v2
kind: CiliumNetworkPolicy
metadata:
  name: tollbook
spec:
  endpointSelector: {}
  egress:
    - toEndpoints:
        - matchLabels:
            k8s:io.kubernetes.pod.namespace: kube-system
            k8s:k8s-app: kube-dns
      toPorts:
        - ports:
            - {port: "53", protocol: ANY}
          rules:
            dns:
"#;

/// The cluster's own names. A pod's search list also tries each outside name below this one first.
const CLUSTER_NAMES: &str = "**.cluster.local";

fn caveats(plan: &Plan) -> Vec<&'static str> {
    let mut caveats = vec![
        "it selects every pod of its namespace, and adds to what other policies allow them",
        "an older Cilium reads `**.` as one label only",
    ];
    if plan.allows.iter().any(|rule| rule.target.range().is_some()) {
        caveats.push("pods can look up only the allowed names, so other hosts in a range are reached by address");
    }
    caveats
}

fn write(plan: &Plan) -> Result<String, String> {
    let section = |rules| grouped(rules).iter().map(|group| write_group(group)).collect::<String>();
    let (lookups, allows, denies) = (write_lookups(&plan.allows), section(&plan.allows), section(&plan.denies));
    Ok(format!("{}{PREAMBLE}{lookups}{allows}  egressDeny:\n{denies}", plan.header))
}

/// Only allowed names may be looked up, or data could leave in the lookup of any other.
fn write_lookups(allows: &[Rule]) -> String {
    let mut selectors: BTreeSet<String> = allows.iter().filter_map(|rule| name_selector(&rule.target)).collect();
    selectors.insert(format!("matchPattern: {}", quoted(CLUSTER_NAMES)));
    selectors.iter().map(|selector| format!("              - {selector}\n")).collect()
}

/// `None` for an address or a range.
fn name_selector(target: &Target) -> Option<String> {
    let (key, front) = match overlap::shape(target) {
        Shape::Address(_) | Shape::Range(_) => return None,
        Shape::Name(_) => ("matchName", ""),
        _ if target.to_string().starts_with("*.") => ("matchPattern", "*"),
        _ => ("matchPattern", ""),
    };
    Some(format!("{key}: {}", quoted(&format!("{front}{}", starred(target)))))
}

/// Each kind of destination needs a rule of its own.
fn write_group(rules: &[Rule]) -> String {
    let (mut names, mut ranges, mut entities) = (String::new(), Vec::new(), Vec::new());
    for rule in rules {
        match overlap::shape(&rule.target) {
            Shape::Everything => entities.push("world".to_owned()),
            Shape::Address(address) => ranges.push(IpNet::from(address).to_string()),
            Shape::Range(range) => ranges.push(range.to_string()),
            _ => names.extend(name_selector(&rule.target).map(|selector| format!("        - {selector}\n"))),
        }
    }
    let mut ports = String::new();
    for list in rules.iter().take(1).flat_map(|rule| rule.ports.chunks(PORTS_PER_LIST)) {
        ports += if ports.is_empty() { "      toPorts:\n        - ports:\n" } else { "        - ports:\n" };
        ports.extend(list.iter().map(|port| format!("            - {{port: \"{port}\", protocol: ANY}}\n")));
    }
    let list = |key, values: Vec<String>| (!values.is_empty()).then(|| yaml_list(6, key, values));
    let names = (!names.is_empty()).then(|| format!("toFQDNs:\n{names}"));
    let destinations = [names, list("toCIDR", ranges), list("toEntities", entities)];
    destinations.iter().flatten().map(|it| format!("    - {}{ports}", it.trim_start())).collect()
}
