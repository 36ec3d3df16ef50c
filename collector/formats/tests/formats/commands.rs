//! Command lines keep what was run, and lose the content that they carry.

use proptest::prelude::*;
use serde_json::{Value, json};
use tollbook_text::shell_join;

use crate::support::{named, try_read};

fn event(line: &str, format: &str) -> Value {
    // A log with no readable line is refused. This line reads in both formats.
    let readable = r#"{"process_exit":{},"kind":"exec","time":"2026-02-02T03:00:00Z"}"#;
    try_read(format!("{readable}\n{line}\n"), &named(format)).unwrap().items.remove(1)
}

fn exec(command: impl Into<Value>) -> Value {
    event(&json!({"time": "2026-02-02T03:00:00Z", "kind": "exec", "command": command.into()}).to_string(), "native")
}

fn stored(command: impl Into<Value>) -> String {
    exec(command)["command"].as_str().unwrap().to_owned()
}

/// In each case, what is between `«` and `»` must become its size.
#[track_caller]
fn check(cases: &[&str]) {
    for case in cases {
        let parts = case.split(['«', '»']).enumerate();
        let expected: String = parts
            .map(|(at, it)| if at % 2 == 0 { it.into() } else { format!("[omitted:{} bytes]", it.len()) })
            .collect();
        assert_eq!(stored(case.replace(['«', '»'], "")), expected);
        assert_eq!(stored(expected.as_str()), expected, "masking again changes it");
    }
}

#[test]
fn an_argument_of_several_lines_becomes_its_size_unless_it_is_a_program() {
    check(&["git commit -m '«Fix it\n\nIt was private.»' --no-verify", "python3 -c 'import os\nos.sync()'"]);
}

#[test]
fn here_documents_here_strings_and_patches_become_their_sizes() {
    check(&[
        "cat <<EOF > a.txt\n«it's\nprivate é»\nEOF\ncurl a.test",
        "cat <<-'end' <<\"B\" | sh\n«\tone»\n\tend\n«two\n B»\nB",
        "# don't\ngit commit -m \"$(cat <<'EOF'\n«say \"why\" :)»\nEOF\n)\" && git push",
        "cat > a <<EOF\n«cut sho»",
        "bash -lc 'cat > a <<EOF\n«cut sho»",
        "ssh box 'cat <<eof\n«private»\neof'",
        "unknown-wrapper 'cat <<EOF\n«private»\nEOF'",
        "jq . <<< '«private words»' 2>&1",
        "apply_patch '«*** Begin Patch\n+a\n*** End Patch»'",
        "/opt/codex --codex-run-as-apply-patch '«*** Begin Patch\n+cut»",
    ]);
}

#[test]
fn an_agents_prompts_become_their_sizes_and_its_settings_stay() {
    check(&[
        "claude --dangerously-skip-permissions -p '«fix it»' --model opus --allowedTools 'Bash(git *) Edit' > out",
        "claude --append-system-prompt '«be brief»' --system-prompt=«terse» --permission-mode=plan -r 12ab «hello»",
        "/home/a/.local/share/claude/versions/2.1.3 --new-flag -- '«-x»'",
        "sudo -u claude env A=1 timeout 60 npx -y @anthropic-ai/claude-code@latest '«- fix it»'",
        "node /usr/lib/node_modules/@openai/codex/bin/codex.js exec --json -p work -c a=1 '«fix it»'",
        "codex -c 'developer_instructions=«be brief»' --config=instructions=«x» exec resume --last «go»",
        "/usr/bin/node --max-old-space-size=4096 /usr/bin/gemini --yolo -i '«fix it»' '--prompt=«and this»'",
        "cd a && bash -c 'gemini -y \"«fix it»\"; ls'",
        "docker run --rm image claude '«fix it»'",
        "tollbook run exec --id r -- codex '«fix it»'",
        "wrapper claude -p «update the words that #12 lost»",
        "echo '«fix it»' | claude -p",
    ]);
}

#[test]
fn shifts_and_mentions_of_an_agent_are_kept() {
    check(&[
        "echo $((1 << n))\n((x <<= 2))\nls",
        "python3 -c 'print(1 << 2)\nprint(a << B)\nprint(3)'",
        "python3 -c print(1 << 2)\nprint(3)",
        "grep -r claude src; sudo -u codex rm -r /x; git commit -m 'claude wrote this'",
        "npm install -g @openai/codex left-pad; cat /home/claude/notes a",
        "claude mcp add files -- npx server; codex sandbox -- curl a.test",
        "grep '*** Begin Patch' a '<<EOF'\nls",
    ]);
}

#[test]
fn content_is_found_under_the_quoting_that_agents_and_sources_add() {
    let (body, command) = ("it's \"private\" $x", "cat > a <<'EOF'\nBODY\nEOF\ncurl a.test");
    let command = command.replace("BODY", body);
    let claude = format!("source /a/.claude/s.sh && eval '{}' < /dev/null && pwd", command.replace('\'', "'\"'\"'"));
    let sandboxed = shell_join(["bash", "-c", &claude]);
    let tetragon = |arguments: String| {
        let exec = json!({"process": {"binary": "/bin/bash", "arguments": arguments}});
        event(&json!({"process_exec": exec, "time": "2026-02-02T03:00:00Z"}).to_string(), "tetragon")
    };
    for event in [
        exec(json!(["bash", "-lc", command])),
        exec(json!(["/bin/bash", "-c", "-l", claude])),
        exec(json!(["bwrap", "--", "/bin/sh", "-c", sandboxed])),
        exec(format!("bash -c {claude}")),
        tetragon(format!("-lc \"{command}\"")),
        tetragon(format!("-c -l \"{claude}\"")),
    ] {
        let stored = event["command"].as_str().unwrap();
        assert!(stored.contains(&format!("\n[omitted:{} bytes]\nEOF\ncurl a.test", body.len())), "{stored}");
    }
    assert_eq!(tetragon(r#"-d "{"a": 1}" -H "b: c" d"#.into())["command"], r#"/bin/bash -d '{"a": 1}' -H 'b: c' d"#);
}

#[test]
fn secrets_are_listed_in_what_is_omitted_and_masked_under_quoting() {
    let token = format!("ghp_{}", "aB3dE6gH9jK2".repeat(3));
    let event = exec(format!("cat <<EOF\n{}{token}\nEOF\nls", "x ".repeat(100_000)));
    assert_eq!(event["command"], "cat <<EOF\n[omitted:200040 bytes]\nEOF\nls");
    assert_eq!((&event["secrets"][0]["kind"], &event["flags"]), (&json!("github_token"), &Value::Null));

    for words in [
        json!(["mysql", "-u", "root", "-pZq8!hunter"]),
        json!(["curl", "-ume:Zq8!hunter", "a.test"]),
        json!(["tool", "--password", "Zq8'hunter"]),
        json!(["env", "PGPASSWORD=Zq8'hunter", "psql"]),
        json!(["sh", "-c", "tool --password 'Zq8 hunter' && curl -u 'me:Zq8hunter' a.test"]),
        json!(["sh", "-c", shell_join(["sh", "-c", "export API_KEY='Zq8hunter'"])]),
    ] {
        let stored = stored(words);
        assert!(stored.contains("[masked:") && !stored.contains("Zq8") && !stored.contains("hunter"), "{stored}");
    }
}

#[test]
fn commands_in_extra_fields_and_in_unreadable_lines_lose_their_content_too() {
    let document = "cat <<EOF\nprivate \"words\"\nEOF";
    let fields = json!({"time": "2026-02-02T03:00:00Z", "kind": "exec", "argv": ["claude", "-p", "private words"],
        "input": json!({"cmd": "codex exec 'private words'"}).to_string(), "note": document, "last": "kept"});
    let extra: Value = serde_json::from_str(event(&fields.to_string(), "native")["extra"].as_str().unwrap()).unwrap();
    assert!(!extra.to_string().contains("private") && extra["last"] == "kept", "{extra}");

    for (binary, arguments) in [("/bin/sh", format!("-c \"{document}\"")), ("/bin/claude", "-p private".into())] {
        let line = json!({"process_exec": {"process": {"binary": binary, "arguments": arguments}}}).to_string();
        let line = line.replace('<', "\\u003c");
        for line in [&line, &line[..line.find("private").unwrap() + 7]] {
            let event = event(line, "tetragon").to_string();
            assert!(event.contains("unparsed") && event.contains("[omitted:") && !event.contains("private"), "{event}");
        }
    }
}

#[test]
fn long_hostile_commands_are_read_to_their_end() {
    for piece in ["$(", "\"$(eval ", "<<A ", "<<A\n", "((", "eval ", "claude ", "<<", "'<<A\n' ", "*** Begin Patch\n"] {
        assert!(stored(format!("claude; {}", piece.repeat(200_000 / piece.len()))).starts_with("claude; "));
    }
}

proptest! {
    #[test]
    fn no_mix_of_quotes_and_operators_lets_a_prompt_or_a_document_through(
        noise in r#"(['"\\$()<>|;&# é\n]|<<|EOF |claude |sh -c |\\u003c){0,24}"#,
    ) {
        exec(noise.as_str());
        event(&format!("{{\"cmd\":\"{}", noise.replace('\n', "\\n")), "native");
        let content = format!("private {noise} private");
        for script in [shell_join(["claude", "-p", &content]), format!("cat <<'END'\n{content}\nEND")] {
            let stored = stored(json!(["bash", "-c", script]));
            prop_assert!(!stored.contains("private"), "{}", stored);
        }
    }
}
