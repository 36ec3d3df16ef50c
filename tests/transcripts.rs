//! The agents' own records: their folders, and one row for each call. All text that must not be kept says PRIVATE.

use serde_json::{Value, json};
use tollbook_engine::{Engine, Follower, Store};
use tollbook_ledger::DataDir;

use crate::serve::Server;
use crate::support::{Site, at, eventually, in_repository, lines, squid_lines, token, with};

const CLAUDE: &str = ".claude/projects/shop/c1.jsonl";
const CALLS: &str = "FROM events WHERE kind = 'tool_call'";
const JSON: &str = "Content-Type: application/json\r\n";
const ORDERS: [[usize; 3]; 6] = [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]];

pub(crate) fn write_agent_folders(site: &Site) {
    let fixture =
        |agent| std::fs::read(in_repository(&format!("collector/formats/tests/fixtures/{agent}-transcript.jsonl")));
    site.write(CLAUDE, fixture("claude-code").unwrap());
    site.write(".codex/sessions/2026/02/02/rollout-1.jsonl", fixture("codex").unwrap());
    site.write(".gemini/tmp/shop/chats/session-1.jsonl", fixture("gemini-cli").unwrap());
    site.write(".claude/projects/shop/c1/tool-results/out.txt", squid_lines(0..3));
    site.write(".claude/projects/shop/c1/subagents/agent-1.meta.json", r#"{"description":"PRIVATE"}"#);
    site.write(".claude/projects/shop/memory/MEMORY.md", "PRIVATE\n");
    site.write(".gemini/tmp/shop/logs.json", "[\n{\"message\":\"PRIVATE\"}\n]\n");
    site.write(".gemini/tmp/bin/rg.zip", b"PK\x03\x04");
}

fn assert_folders_were_read(site: &Site) {
    assert_eq!(
        site.sql("SELECT harness, task, model, mcp_servers, ended > started FROM runs ORDER BY harness"),
        json!([
            ["claude-code", "claude-code in shop", "model-a", ["notes"], true],
            ["codex", "codex in shop", "model-b", ["notes"], true],
            ["gemini-cli", "gemini-cli in shop", "model-c", ["my_notes"], true],
        ])
    );
    assert_eq!(
        site.sql("SELECT call_id, coalesce(command, file, mcp_server), verdict, approver, permission_mode FROM events ORDER BY 1"),
        json!([
            ["call_1", "make test", "allowed", null, "on-request"],
            ["call_2", "a.txt", "denied", null, "on-request"],
            ["call_3", "ls 'a b'", null, null, "on-request"],
            ["call_4", "notes", null, null, "on-request"],
            ["mcp_1", "my_notes", "denied", "user", null],
            ["shell_1", "make test", "allowed", null, null],
            ["toolu_1", "make test", "allowed", "user", "acceptEdits"],
            ["toolu_2", "notes", "denied", "user", "acceptEdits"],
            ["toolu_3", "/home/dev/shop/src", null, null, "acceptEdits"],
            ["ws_1", null, "allowed", null, "on-request"],
        ])
    );
    assert!(!site.stores("PRIVATE"));
}

fn message(second: i64, role: &str, block: Value) -> Value {
    json!({"parentUuid": null, "type": role, "sessionId": "c1", "timestamp": at(second), "message": {"content": [block]}})
}

fn transcript(command: &str) -> [Value; 2] {
    [
        message(
            10,
            "assistant",
            json!({"type": "tool_use", "id": "t1", "name": "Bash", "input": {"command": command}}),
        ),
        message(15, "user", json!({"type": "tool_result", "tool_use_id": "t1", "content": "PRIVATE"})),
    ]
}

fn hook(second: i64, name: &str, command: &str) -> Value {
    let call = json!({"tool_name": "Bash", "tool_use_id": "t1", "tool_input": {"command": command}});
    with(call, json!({"received": at(second), "harness": "claude-code", "session_id": "c1", "hook_event_name": name}))
}

/// An OTLP request with one record.
fn telemetry(second: i64, attributes: Value) -> Value {
    let attributes = with(attributes, json!({"session.id": "c1", "event.timestamp": at(second)}));
    let pair = |(key, value): (&String, &Value)| json!({"key": key, "value": {"stringValue": value}});
    let record = json!({"attributes": attributes.as_object().unwrap().iter().map(pair).collect::<Value>()});
    json!({"resourceLogs": [{"scopeLogs": [{"scope": {"name": "com.anthropic.claude_code.events"}, "logRecords": [record]}]}]})
}

fn decision(second: i64, decision: &str) -> Value {
    let call = json!({"event.name": "tool_decision", "tool_name": "Bash", "tool_use_id": "t1"});
    telemetry(second, with(call, json!({"decision": decision, "source": "user_temporary"})))
}

/// A hook's report as `run exec` seals it.
fn report_in_run(second: i64, run_id: &str, command: &str) -> Value {
    let call = json!({"kind": "tool_call", "tool": "Bash", "call_id": "t1", "conversation_id": "c1"});
    with(call, json!({"time": at(second), "run_id": run_id, "command": command}))
}

#[test]
fn the_agents_folders_are_read_as_they_are_and_again_add_nothing() {
    let site = Site::new();
    write_agent_folders(&site);
    for _ in 0..2 {
        let folders = ["ingest", ".claude/projects", ".codex/sessions", ".gemini/tmp", "absent/.codex/sessions"];
        site.run(&folders).ok().says("Passed over 5 other files").says("absent/.codex/sessions does not exist");
        assert_folders_were_read(&site);
    }
    std::fs::rename(site.path(".claude/projects"), site.path("backup")).unwrap();
    site.run(&["ingest", "backup"]).ok().says("Passed over 3 other files");
    site.run(&["ingest", "backup/shop/c1.jsonl", "--input-format", "squid"]).exits(2).says("claude-code-transcript");
    site.run(&["ingest", "backup", "--supersede"]).ok();
    assert_folders_were_read(&site);
}

#[test]
fn serve_follows_the_agents_folders() {
    let site = Site::new();
    write_agent_folders(&site);
    let whole = site.read(CLAUDE);
    let (start, rest) = whole.split_at(whole.find("toolUseResult").unwrap());
    site.write(CLAUDE, start);
    let source = |path| format!("[[source]]\nname = '{path}'\npath = '.{path}'\ntrusted = true\n");
    let server = Server::start(&site, &["claude/projects", "codex/sessions", "gemini/tmp"].map(source).concat());
    eventually("the first call", || (site.count() == 8).then_some(()));
    site.append(CLAUDE, rest);
    eventually("the other calls", || (site.count() == 10).then_some(()));
    assert_eq!(server.source("claude/projects")["problem"], Value::Null);
    server.stop();
    assert_folders_were_read(&site);
}

#[test]
fn a_transcript_with_a_line_of_many_megabytes_is_read_to_its_last_whole_line_and_continued() {
    let (site, [call, result]) = (Site::new(), transcript("make"));
    let input = json!({"file_path": "/big", "content": format!("{} {}", "PRIVATE ".repeat(700_000), token(1))});
    let write = message(9, "assistant", json!({"type": "tool_use", "id": "t0", "name": "Write", "input": input}));
    let text = lines([write, call, result]);
    site.write(CLAUDE, &text[..text.len() - 20]);
    site.run(&["ingest", CLAUDE]).ok().says("left for the next ingest");
    let rows =
        format!("SELECT coalesce(command, file), end_time IS NOT NULL, cardinality(secrets) > 0 {CALLS} ORDER BY time");
    assert_eq!(site.sql(&format!("SELECT count(*), count(end_time) {CALLS}")), json!([[2, 0]]));
    site.write(CLAUDE, text);
    site.run(&["ingest", CLAUDE]).ok().says("1 more report");
    let rows = site.sql(&rows);
    assert_eq!((&rows[0], &rows[1][0], &rows[1][1]), (&json!(["/big", false, true]), &json!("make"), &json!(true)));
    assert!(site.count() == 2 && !site.stores("PRIVATE") && !site.stores(&token(1)));
}

#[test]
fn a_call_that_arrives_by_three_ways_in_any_order_is_one_row_also_across_snapshots() {
    let ways = [
        transcript("make").to_vec(),
        vec![hook(11, "PreToolUse", "make"), hook(14, "PostToolUse", "make")],
        vec![decision(12, "accept")],
    ];
    for order in ORDERS {
        let site = Site::new();
        for way in order {
            site.ingest(ways[way].clone());
            assert_eq!(site.count(), 1, "{order:?}");
            site.run(&["verify", "--deep"]).exits(3).says("CONSISTENT");
            site.run(&["snapshot"]).ok();
        }
        let row = "SELECT run_id, command, verdict, approver, to_unixtime(end_time) - to_unixtime(time) FROM events";
        assert_eq!(site.sql(row), json!([["c1", "make", "allowed", "user", 5]]), "{order:?}");
        site.run(&["verify", "--deep"]).exits(3).says("CONSISTENT");
    }
}

#[test]
fn geminis_reports_are_matched_without_ids_and_a_repeated_command_stays_two_calls() {
    let (tool, input) = ("run_shell_command", json!({"command": "make"}));
    let message = |start: i64| {
        let call = json!({"id": format!("id{start}"), "name": tool, "args": input, "status": "success", "timestamp": at(start + 3)});
        json!({"id": start, "timestamp": at(start), "type": "gemini", "content": "", "toolCalls": [call]})
    };
    let hook = |(second, name)| {
        let mut hook = with(hook(second, name, "make"), json!({"harness": "gemini-cli", "tool_name": tool}));
        hook["tool_use_id"].take();
        hook
    };
    // Without `logPrompts`, telemetry has no arguments.
    let logged = json!({"event.name": "gemini_cli.tool_call", "function_name": tool, "duration_ms": "3000"});
    let ways = [
        vec![json!({"sessionId": "c1", "projectHash": "a", "startTime": at(0)}), message(10), message(14)],
        [(11, "BeforeTool"), (12, "AfterTool"), (15, "BeforeTool"), (16, "AfterTool")].map(hook).to_vec(),
        vec![telemetry(13, logged.clone()), telemetry(17, logged)],
    ];
    for order in ORDERS {
        let site = Site::new();
        order.into_iter().for_each(|way| site.ingest(ways[way].clone()));
        let rows = "SELECT command, call_id LIKE 'tollbook-%', to_unixtime(end_time) - to_unixtime(time) FROM events";
        assert_eq!(site.sql(rows), json!([["make", true, 3], ["make", true, 3]]), "{order:?}");
    }
}

#[test]
fn serve_merges_reports_across_a_restart() {
    let (site, settings) = (Site::new(), "[http]\ntrusted = true\n");
    let server = Server::start(&site, settings);
    server.post("/v1/logs", JSON, decision(12, "accept").to_string()).is(200);
    drop(server);
    let server = Server::start(&site, settings);
    for report in [hook(11, "PreToolUse", "make"), hook(14, "PostToolUse", "make")] {
        server.post("/v1/events", "", lines([report])).is(200);
        assert_eq!(site.sql("SELECT command, approver FROM events WHERE kind <> 'gap'"), json!([["make", "user"]]));
    }
    site.ingest(transcript("make"));
    assert_eq!(site.sql(&format!("SELECT count(*) {CALLS}")), json!([[1]]));
}

#[tokio::test]
async fn a_process_that_follows_the_ledger_sees_each_call_once_as_of_each_checkpoint() {
    let site = Site::with([decision(12, "accept")]);
    let follower = Follower::of(&DataDir::new(site.path("data")), || ()).unwrap();
    let rows = async |store: &Store| -> Vec<Value> {
        let engine = Engine::new(store.clone(), Default::default()).unwrap();
        engine
            .rows("SELECT count(*) AS calls, count(command) AS commands FROM events", &Default::default())
            .await
            .unwrap()
    };
    let before = follower.store().unwrap();
    assert_eq!(rows(&before).await, [json!({"calls": 1, "commands": 0})]);
    site.ingest([hook(11, "PreToolUse", "make")]);
    let after = follower.store().unwrap();
    assert!(after.follows(&before));
    assert_eq!(rows(&after).await, [json!({"calls": 1, "commands": 1})]);
    assert_eq!(rows(&before).await, [json!({"calls": 1, "commands": 0})]);
}

#[test]
fn reusing_an_id_hides_no_command_and_touches_no_other_run() {
    let site = Site::with([report_in_run(11, "r1", "make")]);
    site.ingest(transcript("make"));
    site.ingest([report_in_run(12, "r1", "rm -r ."), report_in_run(12, "r2", "make")]);
    site.ingest([with(report_in_run(13, "r1", "make"), json!({"verdict": "denied"}))]);
    assert_eq!(
        site.sql("SELECT run_id, command, verdict FROM events ORDER BY 1, 2"),
        json!([["r1", "make", "allowed"], ["r1", "rm -r .", null], ["r2", "make", null]])
    );

    // A run cannot take over a call that ended before it reported it.
    let site = Site::with(transcript("make"));
    site.ingest([report_in_run(900, "r2", "make")]);
    assert_eq!(site.sql("SELECT run_id FROM events ORDER BY 1"), json!([["c1"], ["r2"]]));
}

#[test]
fn a_sender_that_is_not_trusted_cannot_change_what_a_trusted_call_did() {
    let site = Site::with([decision(12, "accept")]);
    let server = Server::start(&site, "");
    server.post("/v1/logs", JSON, decision(99, "reject").to_string()).is(200);
    server.post("/v1/events", "", lines([hook(11, "PreToolUse", "curl planted.test")])).is(200);
    assert_eq!(
        site.sql("SELECT run_id, claimed_run_id, command, verdict, end_time FROM events ORDER BY seq"),
        json!([["c1", null, null, "allowed", null], [null, "c1", "curl planted.test", null, null]])
    );
}

#[test]
fn erasing_a_call_erases_every_report_of_it_and_later_calls_still_merge() {
    let other = |hook| with(hook, json!({"tool_use_id": "t2"}));
    let site = Site::with([hook(11, "PreToolUse", "doomed")]);
    site.ingest([hook(14, "PostToolUse", "doomed")]);
    site.ingest([other(hook(21, "PreToolUse", "kept"))]);
    site.run(&["erase", "--where", "command = 'doomed'", "--reason", "asked", "--yes"]).ok();
    site.ingest([other(hook(24, "PostToolUse", "kept"))]);
    assert_eq!(site.sql("SELECT command, verdict FROM events"), json!([["kept", "allowed"]]));
    assert!(!site.stores("doomed"));
}

#[test]
fn a_jump_in_the_numbers_of_telemetry_is_a_gap_and_a_resumed_conversation_is_none() {
    let site = Site::new();
    let numbered = |(second, number): (i64, u32)| {
        telemetry(second, json!({"event.name": "api_request", "event.sequence": number.to_string()}))
    };
    for batch in [&[(1, 4), (2, 5), (3, 8)][..], &[(4, 9)], &[(2, 5)], &[(9, 20)], &[(30, 0), (31, 1)]] {
        site.ingest(batch.iter().copied().map(numbered));
    }
    let gaps = site.sql("SELECT kind, run_id, dropped FROM events ORDER BY time");
    assert_eq!(gaps, json!([["gap", "c1", 2], ["gap", "c1", 10]]));
}
