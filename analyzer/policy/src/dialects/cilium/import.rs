//! Reading the egress rules of Cilium's policies.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use tollbook_schemas::policy::{Effect, Rule, Target};

use crate::dialects::document::{self, Node};
use crate::dialects::importer::{Importer, MAX_LISTED_PORTS, model, pattern, size_of};
use crate::dialects::overlap::{self, Index};
use crate::dialects::{Diagnostic, regex};

const DESTINATIONS: [&str; 4] = ["toFQDNs", "toCIDR", "toCIDRSet", "toEntities"];
/// Destinations whose addresses only the cluster knows.
const SELECTORS: [&str; 4] = ["toEndpoints", "toServices", "toNodes", "toGroups"];
/// What narrows an allow, and has no equivalent: in a rule, in its `rules`, and in one of its HTTP rules.
const RULE_CONDITIONS: [&str; 2] = ["toRequires", "authentication"];
const OTHER_PROTOCOLS: [&str; 4] = ["dns", "kafka", "l7", "l7proto"];
const HTTP_CONDITIONS: [&str; 3] = ["host", "headers", "headerMatches"];

/// One `spec`, and the pods that it is for: empty for all.
struct Spec<'a> {
    name: &'a str,
    pods: String,
    /// Whether it selects every pod of its namespace, and so those of other policies too.
    selects_all: bool,
    node: &'a Node,
}

pub(in crate::dialects) fn read(text: &str, importer: &mut Importer) -> Result<(), Diagnostic> {
    let (documents, mut specs) = (document::yaml_documents(text)?, Vec::new());
    documents.iter().try_for_each(|document| find_specs(document, &mut specs, importer))?;
    if specs.is_empty() {
        return Err(Diagnostic::general(
            "it has no CiliumNetworkPolicy or CiliumClusterwideNetworkPolicy with a `spec`",
        ));
    }
    let selected: BTreeSet<_> = specs.iter().map(|spec| &spec.pods).collect();
    selected.iter().try_for_each(|pods| check_lookups(&specs, pods, importer))?;
    let selections = selected.len();
    if selections == 1 && (specs.len() > 1 || !specs[0].pods.is_empty()) {
        importer
            .remark(Diagnostic::general("its rules all select the same pods; in the policy they hold for every task"));
    }
    let mut pods_by_name = BTreeMap::new();
    for Spec { name, pods, selects_all, node } in &specs {
        if !pods.is_empty() && *pods_by_name.entry(name).or_insert(pods) != pods {
            let text = format!("these rules and others for different pods are all named {name:?}, so they are joined");
            importer.widen(Diagnostic::at(node.line, text));
        }
        let tasks = if pods.is_empty() { Vec::new() } else { importer.tasks_for(name, selections) };
        let lets_all_pass = node.get("enableDefaultDeny").and_then(|it| it.get("egress"));
        if let Some(setting) = lets_all_pass.filter(|it| it.text() == Ok("false")) {
            importer.note(setting.line, "here unlisted traffic passes; the policy denies it");
        }
        for (effect, key) in [(Effect::Allow, "egress"), (Effect::Deny, "egressDeny")] {
            let tasks = if effect == Effect::Deny && *selects_all { Vec::new() } else { tasks.clone() };
            let model = Rule { tasks, ..model(effect) };
            node.list_at(key)?.iter().try_for_each(|rule| read_rule(rule, &model, importer))?;
        }
    }
    Ok(())
}

/// `toFQDNs` opens only the addresses of lookups that a DNS rule let through.
fn check_lookups(specs: &[Spec], pods: &str, importer: &mut Importer) -> Result<(), Diagnostic> {
    let (mut lookups, mut names) = (Vec::new(), Vec::new());
    for spec in specs.iter().filter(|spec| spec.selects_all || spec.pods == pods) {
        for rule in spec.node.list_at("egress")? {
            if spec.pods == pods {
                names.extend(rule.list_at("toFQDNs")?);
            }
            for rules in rule.list_at("toPorts")?.iter().filter_map(|port_rule| port_rule.get("rules")) {
                importer.count(rules.line, rules.list_at("dns")?.len())?;
                lookups.extend(rules.list_at("dns")?);
            }
        }
    }
    // The DNS rule may then be in another file.
    if lookups.is_empty() {
        return Ok(());
    }
    let allow = |entry: &Node| Some(Rule::new(Effect::Allow, named(entry).ok()?));
    let resolvable: Index = lookups.into_iter().filter_map(allow).collect();
    for entry in names {
        if let Some(name) = allow(entry).filter(|name| !resolvable.covers(name)) {
            let text =
                format!("the DNS rules do not let pods look up all of {}, but the policy allows it", name.target);
            importer.widen(Diagnostic::at(entry.line, text));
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
                let selector = selector.unwrap_or_default();
                let (pods, selects_all) = (format!("{namespace}{selector}"), selector.is_empty());
                specs.push(Spec { name, pods, selects_all, node });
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
    if rule.get("icmps").is_some() && port_rules.is_empty() {
        importer.note(rule.line, "this rule for ICMP is left out: a policy cannot tell ICMP from other traffic");
        return Ok(());
    }
    importer.note_other_keys(rule, &[DESTINATIONS.as_slice(), &SELECTORS, &RULE_CONDITIONS, &["toPorts"]].concat())?;
    importer.lose_conditions(rule, &RULE_CONDITIONS);
    for (key, value) in SELECTORS.iter().filter_map(|key| Some((key, rule.get(key)?))) {
        leave_out_addresses(value.line, &format!("`{key}`"), model, importer);
    }
    let mut targets = destinations(rule, model, importer)?;
    // A rule with ports and no destination opens those ports on every host.
    if !port_rules.is_empty() && rule.entries()?.iter().all(|(key, _)| key == "toPorts" || !key.starts_with("to")) {
        targets.push((rule.line, overlap::everything()));
    }
    let mut models = if port_rules.is_empty() { vec![model.clone()] } else { Vec::new() };
    for port_rule in port_rules.iter().filter(|_| !targets.is_empty()) {
        importer.note_other_keys(port_rule, &["ports", "rules", "serverNames"])?;
        let Some(ports) = ports(port_rule, model, importer)? else { continue };
        let narrowed = requests(port_rule, Rule { ports, ..model.clone() }, importer)?;
        match port_rule.list_at("serverNames")? {
            [] => models.extend(narrowed),
            names => add_all(&server_names(names, &targets, importer)?, &narrowed, importer)?,
        }
    }
    add_all(&targets, &models, importer)
}

fn add_all(targets: &[(u64, Target)], models: &[Rule], importer: &mut Importer) -> Result<(), Diagnostic> {
    for (line, target) in targets {
        models.iter().try_for_each(|model| importer.add(*line, Rule { target: target.clone(), ..model.clone() }))?;
    }
    Ok(())
}

/// The hosts that are both among a rule's `targets` and among its TLS server names.
fn server_names(
    names: &[Node],
    targets: &[(u64, Target)],
    importer: &mut Importer,
) -> Result<Vec<(u64, Target)>, Diagnostic> {
    importer.count(names[0].line, targets.len())?;
    let targets: Index = targets.iter().map(|(_, target)| Rule::new(Effect::Allow, target.clone())).collect();
    let mut both = Vec::new();
    for entry in names {
        let name = Rule::new(Effect::Allow, name_pattern(entry.line, entry.text()?.trim())?);
        if targets.covers(&name) {
            both.push((entry.line, name.target));
            continue;
        }
        let (inside, partly): (Vec<_>, Vec<_>) = targets.overlapping(&name).partition(|it| overlap::covers(&name, it));
        importer.count(entry.line, inside.len())?;
        if inside.is_empty() || !partly.is_empty() {
            let text = format!("a policy cannot express the part of {} that the rule reaches", name.target);
            importer.note(entry.line, text + ", so that is left out");
        }
        both.extend(inside.into_iter().map(|it| (entry.line, it.target.clone())));
    }
    Ok(both)
}

/// A deny of such addresses matters beside an allow of `*` or of addresses.
fn leave_out_addresses(line: u64, what: &str, model: &Rule, importer: &mut Importer) {
    let text = format!("{what} is left out: only the cluster knows its addresses");
    if model.effect == Effect::Allow {
        return importer.note(line, text);
    }
    for range in [IpNet::V4(Default::default()), IpNet::V6(Default::default())] {
        importer.lose_deny(line, Rule { target: Target::Cidr(range), ..model.clone() }, &text);
    }
}

fn destinations(rule: &Node, model: &Rule, importer: &mut Importer) -> Result<Vec<(u64, Target)>, Diagnostic> {
    let mut targets = Vec::new();
    for entry in rule.list_at("toFQDNs")? {
        targets.push((entry.line, named(entry)?));
    }
    for entry in rule.list_at("toCIDR")? {
        targets.push((entry.line, Target::Cidr(range(entry)?)));
    }
    for entry in rule.list_at("toCIDRSet")? {
        if entry.get("cidr").is_none() {
            leave_out_addresses(entry.line, "this group of ranges", model, importer);
            continue;
        }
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
            other => leave_out_addresses(entry.line, &format!("the entity {other:?}"), model, importer),
        }
    }
    Ok(targets)
}

/// The hosts in an entry of `toFQDNs` or of a DNS rule.
fn named(entry: &Node) -> Result<Target, Diagnostic> {
    let text = entry.text_at("matchName")?.or(entry.text_at("matchPattern")?);
    let text = text.ok_or_else(|| entry.error("an entry of `toFQDNs` needs `matchName` or `matchPattern`"))?;
    name_pattern(entry.line, text.trim())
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
fn ports(port_rule: &Node, model: &Rule, importer: &mut Importer) -> Result<Option<Vec<u16>>, Diagnostic> {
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
                let text = format!("ports {first}-{last} are too many to list, so the {} has any", model.effect);
                match model.effect {
                    Effect::Allow => importer.widen(Diagnostic::at(entry.line, text)),
                    Effect::Deny => importer.note(entry.line, text),
                }
                return Ok(Some(Vec::new()));
            }
            _ if first.starts_with(char::is_alphabetic) => {
                let text = format!("the port {first:?} is left out: only the cluster knows its number");
                match model.effect {
                    Effect::Allow => importer.note(entry.line, text),
                    Effect::Deny => importer.lose_deny(entry.line, model.clone(), text),
                }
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
    importer.note_other_keys(rules, &[OTHER_PROTOCOLS.as_slice(), &["http"]].concat())?;
    let is_every_name = |it: &Node| it.text_at("matchPattern") == Ok(Some("*"));
    let allows_all_lookups = rules.list_at("dns")?.iter().any(is_every_name);
    importer.lose_conditions(rules, &OTHER_PROTOCOLS[usize::from(allows_all_lookups)..]);
    let mut narrowed = Vec::new();
    for http in rules.list_at("http")? {
        importer.count(http.line, size_of(&model))?;
        importer.note_other_keys(http, &[HTTP_CONDITIONS.as_slice(), &["method", "path"]].concat())?;
        importer.lose_conditions(http, &HTTP_CONDITIONS);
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
