//! The settings that make each agent run Tollbook's hook and export its telemetry.

use serde_json::{Value, json};

use crate::agent::Agent;

/// The hook ends by itself long before this.
const TIMEOUT_SECONDS: u32 = 5;

/// The agent's settings file. `hook` is a shell command, and `collector` the base URL for OTLP over HTTP.
pub fn text(agent: Agent, hook: &str, collector: Option<&str>) -> String {
    let hooks = |events: &[&str], timeout: u32| -> Value {
        let handlers = json!([{"hooks": [{"type": "command", "command": hook, "timeout": timeout}]}]);
        events.iter().map(|event| (*event, handlers.clone())).collect()
    };
    match agent {
        Agent::ClaudeCode => {
            let events = ["SessionStart", "PreToolUse", "PostToolUse", "PostToolUseFailure", "SessionEnd"];
            let mut settings = json!({"hooks": hooks(&events, TIMEOUT_SECONDS)});
            if let Some(collector) = collector {
                settings["env"] = json!({
                    "CLAUDE_CODE_ENABLE_TELEMETRY": "1",
                    "OTEL_LOGS_EXPORTER": "otlp",
                    "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
                    "OTEL_EXPORTER_OTLP_ENDPOINT": collector,
                });
            }
            format!("{settings:#}")
        }
        Agent::Codex => {
            // A JSON string is also a TOML string.
            let handler = format!("{{ type = \"command\", command = {}, timeout = {TIMEOUT_SECONDS} }}", json!(hook));
            let table = |event| format!("[[hooks.{event}]]\nhooks = [{handler}]\n");
            let telemetry = collector.map(|collector| {
                let endpoint = json!(format!("{collector}/v1/logs"));
                format!("[otel.exporter.otlp-http]\nendpoint = {endpoint}\nprotocol = \"binary\"\n")
            });
            let tables = ["SessionStart", "PreToolUse", "PostToolUse"].map(table).into_iter().chain(telemetry);
            tables.collect::<Vec<_>>().join("\n")
        }
        Agent::GeminiCli => {
            let events = ["SessionStart", "BeforeTool", "AfterTool", "SessionEnd"];
            let mut settings = json!({"hooks": hooks(&events, TIMEOUT_SECONDS * 1000)});
            if let Some(collector) = collector {
                settings["telemetry"] =
                    json!({"enabled": true, "otlpProtocol": "http", "otlpEndpoint": collector, "logPrompts": false});
            }
            format!("{settings:#}")
        }
    }
}

/// Where the settings go.
pub fn instructions(agent: Agent) -> &'static str {
    match agent {
        Agent::ClaudeCode => "Merge this into ~/.claude/settings.json, or save it and pass `claude --settings FILE`.",
        Agent::Codex => {
            "Add this to ~/.codex/config.toml and trust it with /hooks in Codex, or add it to /etc/codex/config.toml, \
             which needs no review."
        }
        Agent::GeminiCli => {
            "Merge this into ~/.gemini/settings.json, or into /etc/gemini-cli/settings.json for everyone."
        }
    }
}
