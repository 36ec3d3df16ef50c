//! Codex's network proxy, whose `domains` are in a permissions profile and in `[features.network_proxy]`.
//!
//! The two lists of its older layout are imported too, though Codex now ignores them.

use std::collections::BTreeSet;

use tollbook_schemas::policy::{Effect, Rule, Target};

use super::Diagnostic;
use super::document::{self, Node};
use super::grammar::{Grammar, Plan, Spelling, quoted, starred};
use super::importer::{Importer, and_below, endpoint, model};
use super::overlap::{self, Shape};
use super::plan::paired;

pub(super) const GRAMMAR: Grammar = Grammar {
    spelling: |effect, shape| match shape {
        Shape::Everything => Spelling::exact_if(effect == Effect::Allow),
        Shape::Name(_) | Shape::Below(_) | Shape::Address(_) => Spelling::Exact,
        Shape::Glob(pattern) => Spelling::across_dots(pattern),
        Shape::Range(_) => Spelling::None,
    },
    can_express: |_, _| false,
    resolves: |_| false,
    needs_ports: false,
    gaps: |_| Vec::new(),
    caveats: |_| {
        vec![
            "--dangerously-bypass-approvals-and-sandbox and --sandbox replace this profile; \
             `allowed_sandbox_modes` in /etc/codex/requirements.toml forbids full access",
            "Codex refuses names that resolve to private addresses unless `allow_local_binding` is set",
        ]
    },
    write,
};

/// What `mode = "limited"` lets through.
const LIMITED_METHODS: [&str; 3] = ["GET", "HEAD", "OPTIONS"];

/// No command starts in a profile that grants no files, and without `network_proxy` the domains are ignored. An
/// approval would let a command past the list, and the web search runs on the model's side, outside the proxy.
const SETTINGS: &str = r#"default_permissions = "workspace"
approval_policy = "never"
web_search = "disabled"

[features]
network_proxy = true

[permissions.workspace]
extends = ":workspace"

[permissions.workspace.network]
enabled = true

[permissions.workspace.network.domains]
"#;

pub(super) fn read(text: &str, importer: &mut Importer) -> Result<(), Diagnostic> {
    let is_config_file = !text.trim_start().starts_with('{');
    let root = if is_config_file { document::toml(text) } else { document::yaml(text) }?;
    let feature = root.get("features").and_then(|it| it.get("network_proxy"));
    let feature_table = feature.filter(|it| it.text().is_err());
    let permissions = root.get("permissions");
    let older = [root.get("network_proxy"), root.get("network"), permissions.and_then(|it| it.get("network"))];
    let profiles = profiles_in_use(&root, importer)?;
    if profiles.is_empty() && feature_table.is_none() && older.iter().all(Option::is_none) {
        let name = root.text_at("default_permissions")?.map_or("NAME".into(), quoted);
        return Err(Diagnostic::general(format!(
            "it has no [permissions.{name}.network], and no [features.network_proxy]"
        )));
    }

    let is_proxy_on = feature.is_some_and(|it| it.get("enabled").unwrap_or(it).text() == Ok("true"));
    if is_config_file && !is_proxy_on {
        let text =
            "`features.network_proxy` is not on, so Codex enforces no list of domains; imported as if it were on";
        importer.remark(Diagnostic { line: feature.map(|it| it.line), ..Diagnostic::general(text) });
    }
    for Profile { name, networks } in &profiles {
        let tasks = importer.tasks_for(name, profiles.len());
        if let Some(setting) = last_setting(networks, "enabled").filter(|it| it.text() == Ok("false")) {
            let text = "the profile's network is off; its list is imported as if it were on";
            importer.widen(Diagnostic::at(setting.line, text));
        }
        read_layers(&[networks, feature_table.as_slice()].concat(), &tasks, importer)?;
    }
    if profiles.is_empty() {
        read_layers(feature_table.as_slice(), &[], importer)?;
    }
    for network in older.into_iter().flatten() {
        if is_config_file {
            importer.note(network.line, "Codex now ignores this older layout; it is imported as if it were enforced");
        } else if let Some(setting) = network.get("enabled").filter(|it| it.text() == Ok("false")) {
            importer.note(setting.line, "the proxy is off; its list is imported as if it were on");
        }
        read_layers(&Vec::from_iter([network].into_iter().chain(network.get("policy"))), &[], importer)?;
    }
    Ok(())
}

/// A permissions profile with the `network` tables of those that it extends, and last its own.
struct Profile<'a> {
    name: &'a str,
    networks: Vec<&'a Node>,
}

/// The default profile, or each one if there is no default.
fn profiles_in_use<'a>(root: &'a Node, importer: &mut Importer) -> Result<Vec<Profile<'a>>, Diagnostic> {
    let Some(permissions) = root.get("permissions") else { return Ok(Vec::new()) };
    let default = root.text_at("default_permissions")?;
    let (mut profiles, mut inherited) = (Vec::new(), BTreeSet::new());
    for (name, profile) in permissions.entries()?.iter().filter(|(name, _)| default.is_none_or(|it| it == name)) {
        let (mut names, mut networks) = (BTreeSet::from([name.as_str()]), Vec::from_iter(profile.get("network")));
        let mut child = profile;
        // The built-in profiles, whose names start with a colon, list no domains.
        while let Some(parent) = child.text_at("extends")?.filter(|parent| !parent.starts_with(':')) {
            importer.count(child.line, permissions.entries()?.len())?;
            if !names.insert(parent) {
                return Err(child.error(format!("the profile {parent:?} extends itself")));
            }
            let Some(found) = permissions.get(parent) else {
                let text = format!("what the profile {parent:?} allows and denies is left out: it is not in this file");
                importer.lose_deny(child.line, model(Effect::Deny), text);
                break;
            };
            networks.extend(found.get("network"));
            child = found;
        }
        networks.reverse();
        inherited.extend(names);
        profiles.extend((!networks.is_empty()).then_some(Profile { name, networks }));
    }
    for (name, profile) in permissions.entries()?.iter().filter(|(name, _)| !inherited.contains(name.as_str())) {
        if let Some((network, default)) = profile.get("network").zip(default) {
            importer
                .note(network.line, format!("the profile {name:?} is left out: `default_permissions` is {default:?}"));
        }
    }
    Ok(profiles)
}

fn last_setting<'a>(layers: &[&'a Node], key: &str) -> Option<&'a Node> {
    layers.iter().rev().find_map(|layer| layer.get(key))
}

/// A later layer overrides an earlier one's settings, and its verdict on the same pattern.
fn read_layers(layers: &[&Node], tasks: &[String], importer: &mut Importer) -> Result<(), Diagnostic> {
    let mut allow = Rule { tasks: tasks.into(), ..model(Effect::Allow) };
    let deny = Rule { effect: Effect::Deny, ..allow.clone() };
    if let Some(mode) = last_setting(layers, "mode").filter(|it| it.text() == Ok("limited")) {
        allow.methods = LIMITED_METHODS.map(String::from).into();
        importer.note(mode.line, "limited mode reads or refuses each tunnel; the policy lets tunnels pass");
    }
    for key in ["allow_local_binding", "unix_sockets", "allow_unix_sockets", "mitm"] {
        if let Some(setting) = last_setting(layers, key).filter(|it| it.text() != Ok("false")) {
            importer.note(setting.line, format!("`{key}` is left out: a policy has no equivalent"));
        }
    }
    layers.iter().for_each(|layer| importer.lose_conditions(layer, &["mitm_hooks"]));
    let mut overridden = BTreeSet::new();
    for layer in layers.iter().rev() {
        for (key, model) in [("allowed_domains", &allow), ("denied_domains", &deny)] {
            layer
                .list_at(key)?
                .iter()
                .try_for_each(|entry| read_pattern(entry.line, entry.text()?, model, importer))?;
        }
        let domains = layer.get("domains").map(Node::entries).transpose()?.unwrap_or_default();
        importer.count(layer.line, domains.len())?;
        for (text, verdict) in domains.iter().filter(|(text, _)| !overridden.contains(&text.to_lowercase())) {
            match verdict.text().map(str::to_ascii_lowercase).as_deref() {
                Ok("allow") => read_pattern(verdict.line, text, &allow, importer)?,
                Ok("deny") => read_pattern(verdict.line, text, &deny, importer)?,
                _ => {
                    return Err(verdict.error(format!("{text:?} must be a quoted name, set to \"allow\" or \"deny\"")));
                }
            }
        }
        overridden.extend(domains.iter().map(|(text, _)| text.to_lowercase()));
    }
    Ok(())
}

fn read_pattern(line: u64, text: &str, model: &Rule, importer: &mut Importer) -> Result<(), Diagnostic> {
    let (host, port) = endpoint(line, text.trim())?;
    if port.is_some() {
        importer.note(line, format!("Codex ignores the port in {text}, and so does the policy"));
    }
    if host.contains(['?', '{', '%']) || (host.contains('[') && !host.contains(':')) {
        let remark = format!("{text} is left out: no pattern of a policy matches the same");
        match model.effect {
            Effect::Allow => importer.note(line, remark),
            Effect::Deny => importer.lose_deny(line, Rule { target: around(host), ..model.clone() }, remark),
        }
        return Ok(());
    }
    let targets = match host.strip_prefix("**.") {
        Some(name) => and_below(importer.glob_across_dots(line, name, model)?),
        None => vec![importer.glob_across_dots(line, host, model)?],
    };
    importer.add_each(line, model, targets)
}

/// The names below the labels that a pattern ends in, or every host.
fn around(pattern: &str) -> Target {
    let end = pattern.rsplit(['*', '?', '}', ']', '%']).next().unwrap_or_default();
    end.split_once('.').and_then(|(_, suffix)| overlap::below(suffix)).unwrap_or_else(overlap::everything)
}

fn write(plan: &Plan) -> Result<String, String> {
    let mut text = format!("{}{SETTINGS}", plan.header);
    // A TOML key can appear only once. Two of a policy's patterns can have the same spelling here, and then the deny wins.
    let mut written = BTreeSet::new();
    for (effect, rules) in [(Effect::Deny, &plan.denies), (Effect::Allow, &plan.allows)] {
        let new = patterns(rules).into_iter().filter(|pattern| written.insert(pattern.clone()));
        text.extend(new.map(|pattern| format!("{pattern} = \"{effect}\"\n")));
    }
    Ok(text)
}

fn patterns(rules: &[Rule]) -> Vec<String> {
    let front = |and_below| if and_below { "**." } else { "" };
    paired(rules).iter().map(|it| quoted(&format!("{}{}", front(it.and_below), starred(&it.rule.target)))).collect()
}
