//! Cilium's network policies. Its `*` stays within a label, `**.` in front reaches to any depth, and it denies no names.

use std::collections::BTreeSet;

use ipnet::IpNet;
use tollbook_schemas::policy::{Effect, Rule, Target};

use super::document::{self, Node};
use super::grammar::{Condition, Grammar, Plan, Spelling, quoted, starred, yaml_list};
use super::importer::{Importer, MAX_LISTED_PORTS, model, pattern, size_of};
use super::overlap::{self, Shape};
use super::plan::grouped;
use super::{Diagnostic, regex};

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

const DESTINATIONS: [&str; 4] = ["toFQDNs", "toCIDR", "toCIDRSet", "toEntities"];

/// One `spec`, and the pods that it is for: empty for all.
struct Spec<'a> {
    name: &'a str,
    pods: String,
    node: &'a Node,
}

pub(super) fn read(text: &str, importer: &mut Importer) -> Result<(), Diagnostic> {
    let (documents, mut specs) = (document::yaml_documents(text)?, Vec::new());
    documents.iter().try_for_each(|document| find_specs(document, &mut specs, importer))?;
    if specs.is_empty() {
        return Err(Diagnostic::general(
            "it has no CiliumNetworkPolicy or CiliumClusterwideNetworkPolicy with a `spec`",
        ));
    }
    let selections = specs.iter().map(|spec| &spec.pods).collect::<BTreeSet<_>>().len();
    if selections == 1 && (specs.len() > 1 || !specs[0].pods.is_empty()) {
        importer
            .remark(Diagnostic::general("its rules all select the same pods; in the policy they hold for every task"));
    }
    for Spec { name, pods, node } in &specs {
        let tasks = if pods.is_empty() { Vec::new() } else { importer.tasks_for(name, selections) };
        let lets_all_pass = node.get("enableDefaultDeny").and_then(|it| it.get("egress"));
        if let Some(setting) = lets_all_pass.filter(|it| it.text() == Ok("false")) {
            importer.note(setting.line, "here unlisted traffic passes; the policy denies it");
        }
        for (effect, key) in [(Effect::Allow, "egress"), (Effect::Deny, "egressDeny")] {
            let model = Rule { tasks: tasks.clone(), ..model(effect) };
            node.list_at(key)?.iter().try_for_each(|rule| read_rule(rule, &model, importer))?;
        }
    }
    Ok(())
}

fn find_specs<'a>(object: &'a Node, specs: &mut Vec<Spec<'a>>, importer: &mut Importer) -> Result<(), Diagnostic> {
    match object.text_at("kind")? {
        Some("CiliumNetworkPolicy" | "CiliumClusterwideNetworkPolicy") => {
            let metadata = |key| object.get("metadata").map_or(Ok(None), |it| it.text_at(key));
            let (name, namespace) = (metadata("name")?.unwrap_or_default(), metadata("namespace")?.unwrap_or_default());
            for node in object.get("spec").into_iter().chain(object.list_at("specs")?) {
                let selector = node.get("endpointSelector").or(node.get("nodeSelector")).map(Node::content);
                specs.push(Spec { name, pods: format!("{namespace}{}", selector.unwrap_or_default()), node });
            }
        }
        Some(kind) if kind.ends_with("List") => {
            object.list_at("items")?.iter().try_for_each(|item| find_specs(item, specs, importer))?;
        }
        Some(kind) => importer.note(object.line, format!("this {kind} is left out: it is no Cilium policy")),
        None => {}
    }
    Ok(())
}

fn read_rule(rule: &Node, model: &Rule, importer: &mut Importer) -> Result<(), Diagnostic> {
    let port_rules = rule.list_at("toPorts")?;
    let is_for_dns = |it: &Node| it.get("rules").is_some_and(|rules| rules.get("dns").is_some());
    if rule.get("toEndpoints").is_some() && !port_rules.is_empty() && port_rules.iter().all(is_for_dns) {
        importer.note(rule.line, "the rule for the cluster's DNS is left out: a policy is about what lies outside");
        return Ok(());
    }
    importer.note_other_keys(rule, &[DESTINATIONS.as_slice(), &["toPorts"]].concat())?;
    let mut targets = destinations(rule, importer)?;
    // A rule with ports and no destination opens those ports on every host.
    if !port_rules.is_empty() && rule.entries()?.iter().all(|(key, _)| key == "toPorts" || !key.starts_with("to")) {
        targets.push((rule.line, overlap::everything()));
    }
    let mut models = if port_rules.is_empty() { vec![model.clone()] } else { Vec::new() };
    for port_rule in port_rules {
        importer.note_other_keys(port_rule, &["ports", "rules"])?;
        if let Some(ports) = ports(port_rule, model.effect, importer)? {
            models.extend(requests(port_rule, Rule { ports, ..model.clone() }, importer)?);
        }
    }
    for (line, target) in targets {
        models.iter().try_for_each(|model| importer.add(line, Rule { target: target.clone(), ..model.clone() }))?;
    }
    Ok(())
}

fn destinations(rule: &Node, importer: &mut Importer) -> Result<Vec<(u64, Target)>, Diagnostic> {
    let mut targets = Vec::new();
    for entry in rule.list_at("toFQDNs")? {
        let text = entry.text_at("matchName")?.or(entry.text_at("matchPattern")?);
        let text = text.ok_or_else(|| entry.error("an entry of `toFQDNs` needs `matchName` or `matchPattern`"))?;
        targets.push((entry.line, name_pattern(entry.line, text.trim())?));
    }
    for entry in rule.list_at("toCIDR")? {
        targets.push((entry.line, Target::Cidr(range(entry)?)));
    }
    for entry in rule.list_at("toCIDRSet")? {
        importer.note_other_keys(entry, &["cidr", "except"])?;
        let holes: Vec<IpNet> = entry.list_at("except")?.iter().map(range).collect::<Result<_, _>>()?;
        let parts =
            entry.get("cidr").map(range).transpose()?.map(|whole| overlap::without(whole, &holes)).unwrap_or_default();
        importer.count(entry.line, parts.len())?;
        targets.extend(parts.into_iter().map(|part| (entry.line, Target::Cidr(part))));
    }
    for entry in rule.list_at("toEntities")? {
        match entry.text()? {
            "world" | "all" => targets.push((entry.line, overlap::everything())),
            "world-ipv4" => targets.push((entry.line, Target::Cidr(IpNet::V4(Default::default())))),
            "world-ipv6" => targets.push((entry.line, Target::Cidr(IpNet::V6(Default::default())))),
            other => importer.note(entry.line, format!("the entity {other:?} is left out: only the cluster knows it")),
        }
    }
    Ok(targets)
}

fn name_pattern(line: u64, text: &str) -> Result<Target, Diagnostic> {
    let as_written = pattern(line, text.strip_prefix('*').filter(|rest| rest.starts_with('*')).unwrap_or(text))?;
    match as_written.to_string().strip_prefix("*.").filter(|_| !text.starts_with("**")) {
        Some(rest) => format!("+.{rest}").parse().map(Target::Host).map_err(|cause| Diagnostic::at(line, cause)),
        None => Ok(as_written),
    }
}

fn range(node: &Node) -> Result<IpNet, Diagnostic> {
    let text = node.text()?.trim();
    let range = text.parse().or_else(|_| text.parse::<std::net::IpAddr>().map(IpNet::from));
    range.map(|it| it.trunc()).map_err(|_| node.error(format!("{text:?} is not an address range such as 10.8.0.0/16")))
}

/// The rule's ports. Empty means any, and `None` that a policy can express none of them.
fn ports(port_rule: &Node, effect: Effect, importer: &mut Importer) -> Result<Option<Vec<u16>>, Diagnostic> {
    let entries = port_rule.list_at("ports")?;
    let (mut ports, mut protocols) = (BTreeSet::new(), BTreeSet::new());
    for entry in entries {
        let (first, last) = (entry.text_at("port")?.unwrap_or("0"), entry.text_at("endPort")?.filter(|it| *it != "0"));
        protocols.insert(entry.text_at("protocol")?.unwrap_or("ANY").to_ascii_uppercase());
        match (first.parse::<u16>(), last.unwrap_or(first).parse::<u16>()) {
            (Ok(0), Ok(0)) | (Ok(..=1), Ok(u16::MAX)) => return Ok(Some(Vec::new())),
            (Ok(first), Ok(last)) if first <= last && usize::from(last - first) < MAX_LISTED_PORTS => {
                importer.count(entry.line, usize::from(last - first))?;
                ports.extend(first.max(1)..=last);
            }
            (Ok(first), Ok(last)) if first <= last => {
                importer
                    .note(entry.line, format!("ports {first}-{last} are too many to list, so the {effect} has any"));
                return Ok(Some(Vec::new()));
            }
            _ if first.starts_with(char::is_alphabetic) => {
                importer.note(entry.line, format!("the port {first:?} is left out: only the cluster knows its number"));
            }
            _ => return Err(entry.error(format!("{first:?} is not a port, or the start of a range of them"))),
        }
    }
    if protocols.len() == 1 && !protocols.contains("ANY") {
        importer.note(port_rule.line, "these ports are for one protocol; a policy does not tell TCP from UDP");
    }
    Ok((entries.is_empty() || !ports.is_empty()).then(|| ports.into_iter().collect()))
}

/// `model`, narrowed by each of the HTTP rules.
fn requests(port_rule: &Node, model: Rule, importer: &mut Importer) -> Result<Vec<Rule>, Diagnostic> {
    let Some(rules) = port_rule.get("rules") else { return Ok(vec![model]) };
    importer.note_other_keys(rules, &["http"])?;
    let mut narrowed = Vec::new();
    for http in rules.list_at("http")? {
        importer.count(http.line, size_of(&model))?;
        importer.note_other_keys(http, &["method", "path"])?;
        let methods = http.text_at("method")?.map_or(Some(Vec::new()), |regex| {
            let names: BTreeSet<_> = regex.trim_matches(['^', '$', '(', ')']).split('|').map(String::from).collect();
            let is_method = |name: &String| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_uppercase());
            names.iter().all(is_method).then(|| names.into_iter().collect())
        });
        let paths = http.text_at("path")?.map_or(Some(Vec::new()), |regex| {
            regex::to_whole_path(regex.trim_start_matches('^').trim_end_matches('$')).map(|path| vec![path])
        });
        match methods.zip(paths) {
            Some((methods, paths)) => narrowed.push(Rule { methods, paths, ..model.clone() }),
            None => {
                importer.note(http.line, "this HTTP rule is left out: a policy cannot express its regular expression")
            }
        }
    }
    if !narrowed.is_empty() {
        importer.note(rules.line, "Cilium reads each request to these ports; the policy lets tunnels pass");
    }
    Ok(if rules.list_at("http")?.is_empty() { vec![model] } else { narrowed })
}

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
