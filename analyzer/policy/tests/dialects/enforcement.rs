//! An export is enforced as written, or is refused. The real agents are run by the end-to-end tests.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tollbook_policy::dialects::{self, Dialect};

use crate::export::{export, json_of, policy, wider};
use crate::{assert_remark, try_import};

/// What the exported hook decides about a call of one of Claude Code's tools, if anything.
fn hook_decision(settings: &Value, tool: &str, input: Value) -> Option<String> {
    let script = settings["hooks"]["PreToolUse"][0]["hooks"][0]["command"].as_str().unwrap();
    let mut shell =
        Command::new("sh").args(["-c", script]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    writeln!(shell.stdin.take().unwrap(), "{}", json!({"tool_name": tool, "tool_input": input})).unwrap();
    let output = shell.wait_with_output().unwrap();
    assert!(output.status.success());
    let reply: Value = (!output.stdout.is_empty()).then(|| serde_json::from_slice(&output.stdout).unwrap())?;
    reply["hookSpecificOutput"]["permissionDecision"].as_str().map(String::from)
}

#[test]
fn the_claude_code_hook_allows_a_url_only_if_its_host_and_port_are_plainly_listed() {
    let rules = [
        "allow host = 'a.test'",
        "allow host = '*.b.test', ports = [443]",
        "allow host = 'plain.test', ports = [80]",
        "allow host = '2001:db8::1'",
        "deny host = 'no.b.test'",
        "deny host = '*', ports = [22]",
    ];
    let settings = json_of(&rules, Dialect::ClaudeCode);
    let fetch =
        |url: &str| hook_decision(&settings, "WebFetch", json!({"url": url, "prompt": r#""url":"https://a.test/""#}));
    for url in ["https://a.test", "https://A.Test:8443/é?q", "https://x.y.b.test/#top", "http://x.b.test/"] {
        assert_eq!(fetch(url).as_deref(), Some("allow"), "{url}");
    }
    for url in [
        "https://other.test/a.test",
        "https://other.test/?u=https://a.test/",
        "https://a.test.other.test/",
        "https://a.test@other.test/",
        "https://a.test:443@other.test/",
        "https://other.test\\.b.test/",
        "https://other.test#.b.test/",
        "https://b.test/",
        "https://x.b.test:8443/",
        "https://NO.b.test/",
        "https://no.b.test./",
        "https://n%6f.b.test/",
        "https://a.test:22/",
        "https://a.test:022/",
        "http://plain.test:80/",
        "https://1/",
        "",
    ] {
        assert_eq!(fetch(url).as_deref(), Some("deny"), "{url}");
    }

    let monitor = |input| hook_decision(&settings, "Monitor", input);
    assert_eq!(monitor(json!({"command": "tail -f log"})), None);
    assert_eq!(monitor(json!({"ws": {"url": "ws://plain.test/"}})), None);
    assert_eq!(monitor(json!({"ws": {"url": "ws://x.b.test/"}})).as_deref(), Some("deny"));
    assert_eq!(monitor(json!({"ws": {"url": "wss://other.test/"}, "url": "wss://a.test/"})).as_deref(), Some("deny"));

    let nothing = json_of(&[], Dialect::ClaudeCode);
    assert_eq!(hook_decision(&nothing, "WebFetch", json!({"url": "https://a.test/"})).as_deref(), Some("deny"));
}

#[test]
fn claude_code_gets_no_permission_rule_that_would_open_more_ports_and_one_for_each_unlisted_www_redirect() {
    let rules = ["allow host = 'a.test', ports = [443]", "allow host = '*.b.test'"];
    let expected = json!({
        "allow": ["WebFetch(domain:*.b.test)"],
        "ask": ["WebFetch(domain:www.a.test)", "WebFetch(domain:b.test)"],
        "deny": ["WebSearch"],
    });
    assert_eq!(json_of(&rules, Dialect::ClaudeCode)["permissions"], expected);

    let unequal = ["allow host = 'a.test', ports = [443, 8443]", "allow host = 'www.a.test', ports = [443]"];
    assert!(export(&unequal, Dialect::ClaudeCode).unwrap_err().inexact[0].text.contains("to www.a.test:8443"));
}

#[test]
fn a_list_too_long_for_the_claude_code_hook_is_refused() {
    let rules = Vec::from_iter((0..600).map(|n| format!("allow host = '{}h{n}.test'", "long-label.".repeat(20))));
    let refusal = export(&Vec::from_iter(rules.iter().map(String::as_str)), Dialect::ClaudeCode).unwrap_err();
    assert!(refusal.impossible[0].text.contains("120000 bytes"));
}

#[test]
fn importing_an_agents_export_finds_no_way_around_it() {
    for dialect in [Dialect::Codex, Dialect::ClaudeCode, Dialect::SandboxRuntime] {
        let exported = export(&["allow host = 'a.test'"], dialect).unwrap();
        assert_eq!(try_import(&exported.text, None).unwrap().notes, [], "{dialect}");
    }
}

#[test]
fn an_entry_that_the_tool_would_not_enforce_is_refused_even_when_wider_is_allowed() {
    for (host, dialect, why) in [
        ("192.0.2.7", Dialect::HardenRunner, "firewall down"),
        ("db.internal", Dialect::HardenRunner, "firewall down"),
        ("printer.local", Dialect::HardenRunner, "firewall down"),
        ("nas.home.arpa", Dialect::HardenRunner, "firewall down"),
        ("build", Dialect::HardenRunner, "firewall down"),
        ("*.corp.internal", Dialect::HardenRunner, "only public names"),
        ("api-*.corp.internal", Dialect::HardenRunner, "only public names"),
        ("localhost", Dialect::Awf, "outside the sandbox"),
        ("2001:db8::1", Dialect::Smokescreen, "IPv6"),
        ("a_b.example.com", Dialect::Daytona, "this name"),
        ("intranet", Dialect::Daytona, "this name"),
    ] {
        let policy = policy(&[&format!("allow host = '{host}', ports = [443]")]);
        assert_remark(&dialects::export(&policy, dialect, &wider()).unwrap_err().impossible, 1, why);
    }
}

#[test]
fn a_rule_that_the_tool_enforces_with_a_gap_is_exported_only_as_wider() {
    for (rules, dialect, why) in [
        (&["allow cidr = '10.0.0.0/8'"][..], Dialect::Vercel, "through DNS"),
        (&["allow host = '10.0.0.1'"], Dialect::Awf, "through DNS"),
        (&["allow host = '*.a.test', ports = [443]"], Dialect::Awf, "ports 80 and 443"),
        (&["deny host = '*.x.a.test'", "allow host = 'a.test'", "allow host = '*.a.test'"], Dialect::Awf, "underscore"),
        (&["deny host = '192.0.2.7'", "allow host = 'a.test'"], Dialect::Codex, "resolve to this address"),
        (&["deny host = '192.0.2.7'", "allow host = 'a.test'"], Dialect::ClaudeCode, "resolve to this address"),
        (&["deny host = '192.0.2.7'", "allow host = 'a.test'"], Dialect::Smokescreen, "resolve to this address"),
    ] {
        assert_remark(&export(rules, dialect).unwrap_err().inexact, 1, why);
        assert_remark(&dialects::export(&policy(rules), dialect, &wider()).unwrap().wider, 1, why);
    }
}

#[test]
fn a_harden_runner_wildcard_has_one_port_which_the_names_below_it_repeat() {
    let wildcard = "allow host = '*.example.com', ports = [443]";
    let text = export(&[wildcard, "allow host = 'a.example.com', ports = [80]"], Dialect::HardenRunner).unwrap().text;
    assert!(text.contains(" a.example.com:80\n") && text.contains(" a.example.com:443\n"), "{text}");
    for other in ["allow host = '*.example.com', ports = [80]", "allow host = '*.a.example.com', ports = [80]"] {
        let refusal = export(&[wildcard, other], Dialect::HardenRunner).unwrap_err();
        assert!(refusal.impossible[0].text.contains("one port for a wildcard"));
    }
}

#[test]
fn cilium_lets_pods_look_up_only_the_allowed_names_and_the_clusters_own() {
    let lookups = |rules: &[&str]| {
        let policy: Value = serde_saphyr::from_str(&export(rules, Dialect::Cilium).unwrap().text).unwrap();
        policy["spec"]["egress"][0]["toPorts"][0]["rules"]["dns"].clone()
    };
    assert_eq!(
        lookups(&["allow host = 'a.test'", "allow host = '*.b.test'", "allow cidr = '10.0.0.0/8'"]),
        json!([{"matchName": "a.test"}, {"matchPattern": "**.b.test"}, {"matchPattern": "**.cluster.local"}])
    );
    assert_eq!(lookups(&["allow host = '*'"])[0], json!({"matchPattern": "*"}));
}
