//! StepSecurity's harden-runner: the `allowed-endpoints` of a workflow's steps, or such a list alone.

use std::collections::BTreeSet;

use tollbook_schemas::address::has_public_suffix;
use tollbook_schemas::policy::{Effect, Rule};

use super::Diagnostic;
use super::document::{self, Lines, Node};
use super::grammar::{Condition, Grammar, Plan, Spelling, starred};
use super::importer::{Importer, endpoint, list_lines, model, workflow_name};
use super::overlap::{self, Index, Shape};

const DEFAULT_PORT: u16 = 443;
const OWN_ENDPOINTS: &str = "harden-runner also allows private address ranges, the metadata service, \
    and the endpoints that GitHub Actions and its own agent need";
const UNRESOLVABLE: &str = "it looks up each entry in public DNS, and takes its firewall down if one is not there";

/// An export cannot know that a name is missing from public DNS, so this step stops a job that has no firewall.
/// The agent writes its status only once the firewall is up.
const FIREWALL_CHECK: &str = "\
- name: Stop unless the firewall is up
  if: runner.os == 'Linux' && runner.environment == 'github-hosted'
  run: timeout 60 sh -c 'until grep -qs Initialized /home/agent/agent.status; do sleep 1; done'
";

pub(super) const GRAMMAR: Grammar = Grammar {
    spelling: |effect, shape| match shape {
        _ if effect == Effect::Deny => Spelling::None,
        _ if takes_firewall_down(shape) => Spelling::Unenforced(UNRESOLVABLE),
        Shape::Below(name) if !has_public_suffix(name) => Spelling::Unenforced("it resolves only public names"),
        // The pattern around it is tried next, and refused with the reason above.
        Shape::Glob(pattern) if !has_public_suffix(pattern.fixed_suffix()) => Spelling::None,
        Shape::Name(_) | Shape::Below(_) => Spelling::Exact,
        // It reads only the first wildcard of a pattern.
        Shape::Glob(pattern) if pattern.as_str().matches(['*', '+']).count() == 1 => Spelling::across_dots(pattern),
        Shape::Everything | Shape::Glob(_) | Shape::Address(_) | Shape::Range(_) => Spelling::None,
    },
    can_express: |_, condition| condition == Condition::Ports,
    resolves: |_| true,
    needs_ports: true,
    gaps: |_| Vec::new(),
    caveats: |_| {
        vec![OWN_ENDPOINTS, "harden-runner allows the address of each name, and so other hosts at that address"]
    },
    write,
};

/// The inputs of one harden-runner step, and the job or workflow that it is in.
struct Step<'a> {
    name: &'a str,
    inputs: &'a Node,
}

pub(super) fn read(text: &str, importer: &mut Importer) -> Result<(), Diagnostic> {
    importer.remark(Diagnostic::general(format!("{OWN_ENDPOINTS}; the policy does not")));
    if !list_lines(text).any(|(_, line)| line.ends_with(':') || line.contains(": ") || line.contains("\":")) {
        let allow = model(Effect::Allow);
        let mut words =
            list_lines(text).flat_map(|(line, words)| words.split_whitespace().map(move |word| (line, word)));
        return words.try_for_each(|(line, word)| read_endpoint(line, word, &allow, importer));
    }
    let (documents, lines) = (document::yaml_documents(text)?, Lines::of(text));
    let mut steps = Vec::new();
    documents.iter().for_each(|document| find_steps(document, "", &mut steps));
    if steps.is_empty() {
        return Err(Diagnostic::general("it has no harden-runner step, and no `allowed-endpoints`"));
    }
    let names: BTreeSet<_> = steps.iter().map(|step| step.name).collect();
    let mut seen = BTreeSet::new();
    for Step { name, inputs } in steps {
        if !seen.insert(name) {
            importer.note(inputs.line, "this list is joined with an earlier one of the same job or workflow");
        }
        note_other_inputs(inputs, importer)?;
        let allow = Rule { tasks: importer.tasks_for(name, names.len()), ..model(Effect::Allow) };
        let Some(list) = inputs.get("allowed-endpoints") else { continue };
        // The parser folds the list into one line, so each word is looked for again in the file.
        let mut from = lines.start_of(list.line);
        for word in without_expressions(list, importer)?.split_whitespace() {
            from = from.and_then(|from| Some(from + text[from..].find(word)?));
            read_endpoint(from.map_or(list.line, |at| lines.number_at(at)), word, &allow, importer)?;
        }
    }
    Ok(())
}

fn find_steps<'a>(node: &'a Node, name: &'a str, steps: &mut Vec<Step<'a>>) {
    let text_at = |key| node.text_at(key).ok().flatten();
    let name = text_at("file").map_or(name, workflow_name);
    match text_at("uses") {
        Some(action) if action.to_ascii_lowercase().contains("harden-runner") => {
            steps.push(Step { name, inputs: node.get("with").unwrap_or(node) });
        }
        Some(_) => {}
        None if node.get("allowed-endpoints").or(node.get("egress-policy")).is_some() => {
            steps.push(Step { name, inputs: node });
        }
        None => node.children().into_iter().for_each(|(key, child)| {
            let job = key.filter(|_| child.get("steps").is_some());
            find_steps(child, job.unwrap_or(name), steps);
        }),
    }
}

fn note_other_inputs(inputs: &Node, importer: &mut Importer) -> Result<(), Diagnostic> {
    for (key, value) in inputs.entries()? {
        match (key.as_str(), value.text().unwrap_or_default()) {
            ("egress-policy", "block") => {}
            ("egress-policy", mode) => {
                importer
                    .note(value.line, format!("`egress-policy` is {mode:?}; the list is imported as if it blocked"));
            }
            ("denied-endpoints", list) if !list.trim().is_empty() => {
                let text = "`denied-endpoints` is left out: only `allowed-endpoints` is read";
                importer.lose_deny(value.line, model(Effect::Deny), text);
            }
            ("policy" | "use-policy-store", _) => {
                importer.note(value.line, format!("`{key}` is left out: only `allowed-endpoints` is read"));
            }
            _ => {}
        }
    }
    Ok(())
}

/// The list, less each word that has a `${{ … }}` in it.
fn without_expressions(list: &Node, importer: &mut Importer) -> Result<String, Diagnostic> {
    let mut parts = list.text()?.split("${{");
    let mut text = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (expression, rest) = part.split_once("}}").unwrap_or((part, ""));
        importer.note(list.line, format!("what `{}` gives is left out: only a run knows it", expression.trim()));
        text.truncate(text.trim_end_matches(|c: char| !c.is_whitespace()).len());
        text += rest.trim_start_matches(|c: char| !c.is_whitespace());
    }
    Ok(text)
}

fn read_endpoint(line: u64, text: &str, model: &Rule, importer: &mut Importer) -> Result<(), Diagnostic> {
    let (host, port) = endpoint(line, text)?;
    let target = importer.glob_across_dots(line, host, model)?;
    if takes_firewall_down(overlap::shape(&target)) {
        importer
            .note(line, format!("{text} stops harden-runner from blocking: {UNRESOLVABLE}; imported as if it blocked"));
    }
    importer.add(line, Rule { target, ports: vec![port.unwrap_or(DEFAULT_PORT)], ..model.clone() })
}

fn takes_firewall_down(shape: Shape) -> bool {
    match shape {
        Shape::Address(_) => true,
        Shape::Name(name) => !name.contains('.') || !has_public_suffix(name),
        _ => false,
    }
}

fn write(plan: &Plan) -> Result<String, String> {
    let is_wildcard = |rule: &Rule| !matches!(overlap::shape(&rule.target), Shape::Name(_));
    let wildcards: Index = plan.allows.iter().filter(|rule| is_wildcard(rule)).cloned().collect();
    let mut endpoints = String::new();
    for rule in &plan.allows {
        // A listed name gets only its own ports, so it repeats those of the wildcards that match it.
        let on_any_port = Rule { ports: Vec::new(), ..rule.clone() };
        let ports: BTreeSet<_> = wildcards.overlapping(&on_any_port).chain([rule]).flat_map(|it| &it.ports).collect();
        if is_wildcard(rule) && ports.len() > 1 {
            let (target, count) = (&rule.target, ports.len());
            return Err(format!(
                "harden-runner opens one port for a wildcard, and {target} needs {count}; list the names"
            ));
        }
        endpoints.extend(ports.iter().map(|port| format!("\n      {}:{port}", starred(&rule.target))));
    }
    let list = if endpoints.is_empty() { "\"\"".into() } else { format!(">{endpoints}") };
    let step = "- uses: step-security/harden-runner@v2\n  with:\n    egress-policy: block\n";
    Ok(format!("{}{step}    allowed-endpoints: {list}\n{FIREWALL_CHECK}", plan.header))
}
