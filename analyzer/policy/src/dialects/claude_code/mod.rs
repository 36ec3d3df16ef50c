//! Claude Code's settings. Its sandbox confines commands only, so [`fetches`] confines the tools that connect by themselves.

mod fetches;

use serde_json::json;
use tollbook_schemas::policy::Effect;

use super::document::{self, Node};
use super::grammar::{Grammar, Plan};
use super::importer::Importer;
use super::{Diagnostic, sandbox_runtime};

pub(super) const GRAMMAR: Grammar = Grammar {
    // The hook that checks fetches does not resolve names.
    resolves: |_| false,
    gaps: fetches::gaps,
    caveats: |plan| {
        let own = vec![
            "give this file to `claude --settings`, or install it as managed settings, so that no project overrides it",
            "MCP servers and hooks run outside Claude Code's sandbox",
        ];
        [own, sandbox_runtime::caveats(plan)].concat()
    },
    write,
    ..sandbox_runtime::GRAMMAR
};

/// Claude Code ignores `strictAllowlist` in a project's settings, so there this hook refuses every prompt.
const PLACEMENT_HOOK: &str = include_str!("placement_hook.sh");

/// Also reads sandbox-runtime's file, which is the `sandbox` section alone.
pub(super) fn read(text: &str, importer: &mut Importer) -> Result<(), Diagnostic> {
    let root = document::yaml(text)?;
    let sandbox = root.get("sandbox").unwrap_or(&root);
    let (network, permissions) = (sandbox.get("network"), root.get("permissions"));
    if network.is_none() && permissions.is_none() {
        return Err(root.error("it has neither `sandbox.network` nor `network`"));
    }
    if root.get("network").is_none() {
        note_bypasses(&root, sandbox, importer)?;
    }
    if let Some(network) = network {
        sandbox_runtime::read_network(network, importer)?;
    }
    let Some(permissions) = permissions else { return Ok(()) };
    // Claude Code hands these to its sandbox too.
    for effect in [Effect::Allow, Effect::Deny] {
        for entry in permissions.list_at(effect.as_str())? {
            if let Some(domain) = entry.text()?.strip_prefix("WebFetch(domain:").and_then(|it| it.strip_suffix(')')) {
                sandbox_runtime::read_entry(entry.line, domain, effect, importer)?;
            }
        }
    }
    Ok(())
}

/// Notes the settings under which Claude Code reaches more than its lists allow.
fn note_bypasses(root: &Node, sandbox: &Node, importer: &mut Importer) -> Result<(), Diagnostic> {
    let network = sandbox.get("network").unwrap_or(sandbox);
    for (section, key, needed, otherwise) in [
        (sandbox, "enabled", "true", "the sandbox is off"),
        (sandbox, "failIfUnavailable", "true", "commands run unconfined where the sandbox cannot start"),
        (sandbox, "allowUnsandboxedCommands", "false", "a command can ask to run outside the sandbox"),
        (network, "strictAllowlist", "true", "an unattended run reaches every host"),
    ] {
        if section.text_at(key)? != Some(needed) {
            let line = section.get(key).unwrap_or(section).line;
            importer.note(line, format!("`{key}` is not {needed}, so {otherwise}; the policy allows only the list"));
        }
    }
    if let Some(commands) = sandbox.list_at("excludedCommands")?.first() {
        importer.note(commands.line, "`excludedCommands` run outside the sandbox; the policy holds for them too");
    }
    if root.get("hooks").and_then(|hooks| hooks.get("PreToolUse")).is_none() {
        importer.remark(Diagnostic::general(
            "an unattended run can fetch unlisted hosts with WebFetch; the policy denies them",
        ));
    }
    Ok(())
}

fn write(plan: &Plan) -> Result<String, String> {
    let mut network = sandbox_runtime::network(plan);
    network["allowManagedDomainsOnly"] = true.into();
    let run = |script: &str| json!([{"type": "command", "command": script}]);
    let settings = json!({
        "sandbox": {"enabled": true, "failIfUnavailable": true, "allowUnsandboxedCommands": false, "network": network},
        "permissions": fetches::permissions(plan),
        "disableAllHooks": false,
        "hooks": {
            "PreToolUse": [{"matcher": fetches::TOOLS, "hooks": run(&fetches::hook(plan)?)}],
            "UserPromptSubmit": [{"hooks": run(PLACEMENT_HOOK)}],
        },
    });
    Ok(format!("{settings:#}\n"))
}
