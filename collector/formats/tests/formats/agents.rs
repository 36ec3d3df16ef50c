//! The agents' own records. In their fixtures, all text that must not be kept says PRIVATE.

use serde_json::{Value, json};
use tollbook_formats::{ParserState, formats};

use crate::support::{credential, fixture, in_2026, items, named, read, reader, try_read};

const FIXTURES: [&str; 4] =
    ["agent-hook.jsonl", "claude-code-transcript.jsonl", "codex-transcript.jsonl", "gemini-cli-transcript.jsonl"];

#[track_caller]
fn assert_nothing_private(kept: impl ToString) {
    let text = kept.to_string();
    assert!(!text.contains("PRIV"), "{text:.2000}");
}

/// A line of the `otlp` format, with private text wherever an agent may put it.
fn telemetry(scope: &str, name: &str, mut attributes: Value) -> String {
    let common =
        json!({"event.name": name, "session.id": "c1", "conversation.id": "c1", "user.email": "dev-17@corp.example"});
    attributes.as_object_mut().unwrap().extend(common.as_object().unwrap().clone());
    (attributes["prompt"], attributes["output"], attributes["error"]) =
        ("PRIVATE".into(), "PRIVATE".into(), "PRIVATE".into());
    let resource = json!({"process.command_args": ["-p", "PRIVATE"]});
    let record = json!({"timeUnixNano": "1770001210000000000", "body": "PRIVATE", "attributes": attributes, "scope": scope, "resource": resource});
    format!("{record}\n")
}

#[test]
fn no_private_text_is_kept_of_a_whole_or_cut_line_in_any_format() {
    for name in FIXTURES {
        let text = fixture(name);
        assert_nothing_private(json!(read(&text).items));
        let cut = |line: &str| [line.len() / 2, line.len() - 3].map(|end| format!("{}\n", &line[..end])).concat();
        let own = reader(text.as_bytes(), &in_2026()).unwrap();
        let ends: String = text.lines().map(|line| format!("{}\n", &line[line.len() / 2..])).collect();
        assert_nothing_private(json!(items(&own, ends.as_bytes())));
        // What the agents write today has a mark of its format; a type of record that is new may have none.
        let known = text.lines().filter(|line| !line.contains("_new_") && !line.contains("somethingNew"));
        let damaged: String = known.map(|line| format!("{line}\n{}", cut(line))).collect();
        for format in formats::names() {
            assert_nothing_private(json!(items(&reader(b"", &named(format)).unwrap(), damaged.as_bytes())));
            assert_nothing_private(try_read(&text, &named(format)).map_or_else(Value::from, |log| json!(log.items)));
        }
    }
}

#[test]
fn a_secret_in_text_that_is_dropped_is_reported_with_where_it_went() {
    let log = read(fixture("codex-transcript.jsonl").replace("PRIVATE", &credential()));
    let places = log.items.iter().filter_map(|item| item["secrets"][0]["place"].as_str());
    assert_eq!(places.collect::<Vec<_>>(), ["tool_input", "tool_input", "mcp_arguments", "search"]);
    assert!(!json!(log.items).to_string().contains(&credential()));
}

#[test]
fn a_transcripts_saved_state_holds_no_text_but_a_uuid_and_a_mode() {
    let text = fixture("claude-code-transcript.jsonl");
    let hostile = ["acceptEdits", "00000000-0000-4000-8000-0000000000c1", "model-a", "notes"];
    let text = hostile.iter().fold(text, |text, word| text.replace(word, &credential()));
    let mut state = ParserState::default();
    reader(text.as_bytes(), &in_2026()).unwrap().normalize(&mut state, text.into());
    assert!(!state.is_empty() && !json!(state).to_string().contains(&credential()));
}

#[test]
fn transcripts_that_are_joined_keep_their_own_conversations() {
    for name in &FIXTURES[1..] {
        let (first, second) = (fixture(name), fixture(name).replace("-4000-", "-4001-"));
        assert_eq!(read(format!("{first}{second}")).items, [read(first).items, read(second).items].concat(), "{name}");
    }
}

#[test]
fn an_older_gemini_transcript_is_one_document_and_reads_the_same() {
    let lines = fixture("gemini-cli-transcript.jsonl");
    let mut records = lines.lines().map(|line| line.parse::<Value>().unwrap());
    let mut document = records.next().unwrap();
    document["messages"] = records.collect();
    assert_eq!(read(format!("{document:#}")), read(lines));
}

#[test]
fn telemetry_gives_calls_with_their_approvals_modes_and_servers() {
    let claude = |name, attributes| telemetry("com.anthropic.claude_code.events", name, attributes);
    let parameters = json!({"mcp_server_name": "notes", "mcp_tool_name": "add"}).to_string();
    let cut = json!({"url": "https://a.example/x?a=1&token=half…[900 chars]", "prompt": "PRIVATE"}).to_string();
    let lines = [
        claude(
            "tool_decision",
            json!({"tool_name": "mcp_tool", "tool_use_id": "t1", "decision": "reject", "source": "user_reject", "permission_mode": "plan", "tool_parameters": parameters}),
        ),
        claude(
            "tool_result",
            json!({"tool_name": "WebFetch", "tool_use_id": "t2", "success": "true", "tool_input": cut}),
        ),
        claude("permission_mode_changed", json!({"to_mode": "bypassPermissions"})),
        telemetry(
            "",
            "codex.tool_decision",
            json!({"tool_name": "exec_command", "call_id": "t3", "decision": "approved_for_session", "source": "User"}),
        ),
        telemetry(
            "",
            "codex.tool_result",
            json!({"tool_name": "exec_command", "call_id": "t3", "success": "false", "arguments": "{\"cmd\":\"ls\"}"}),
        ),
        telemetry(
            "",
            "gemini_cli.tool_call",
            json!({"function_name": "mcp_notes_add", "mcp_server_name": "notes", "decision": "accept", "success": true, "function_args": "{\"text\":\"PRIVATE\"}"}),
        ),
    ];
    let log = read(lines.concat());
    assert_nothing_private(json!(log.items));
    assert_eq!(
        log.rows("kind call_id tool verdict approver permission_mode mcp_server command query"),
        json!([
            ["tool_call", "t1", "mcp__notes__add", "denied", "user", "plan", "notes", null, null],
            ["tool_call", "t2", "WebFetch", "allowed", null, null, null, null, "a=1"],
            ["approval", null, null, null, null, "bypassPermissions", null, null, null],
            ["tool_call", "t3", "exec_command", "allowed", "user", null, null, null, null],
            ["tool_call", "t3", "exec_command", null, null, null, null, "ls", null],
            ["tool_call", null, "mcp_notes_add", "allowed", null, null, "notes", null, null],
        ])
    );
}

#[test]
fn telemetry_starts_a_run_only_from_a_trusted_source() {
    let line = telemetry("", "codex.conversation_starts", json!({"model": "m", "mcp_servers": "a, b"}));
    let live = |is_trusted| items(&reader(line.as_bytes(), &in_2026()).unwrap().live(is_trusted), line.as_bytes());
    let run = &live(true)[0];
    assert_eq!(
        json!([run["run_id"], run["person"], run["mcp_servers"]]),
        json!(["c1", "dev-17@corp.example", ["a", "b"]])
    );
    assert_eq!(live(false), [tollbook_formats::UNTRUSTED_RUN]);
}
