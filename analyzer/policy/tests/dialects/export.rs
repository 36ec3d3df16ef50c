//! What is exported, what is refused, and what is said about it.

use serde_json::{Value, json};
use tollbook_policy::dialects::{self, Dialect, ExportOptions, Exported, Refusal};
use tollbook_schemas::policy::{Effect, Policy, Rule, Target};

use crate::{IMPORTABLE, assert_remark, exactly, rules_of, try_import};

/// Each of `rules` is an effect and the keys of one rule, and has its place in the list as its line.
pub(crate) fn policy(rules: &[&str]) -> Policy {
    let rule = |(line, text): (u64, &&str)| {
        let (effect, keys) = text.split_once(' ').unwrap();
        Rule { line: Some(line), ..Policy::from_toml(&format!("{effect} = [{{ {keys} }}]")).unwrap().rules.remove(0) }
    };
    Policy { rules: (1..).zip(rules).map(rule).collect() }
}

pub(crate) fn export(rules: &[&str], dialect: Dialect) -> Result<Exported, Refusal> {
    dialects::export(&policy(rules), dialect, &exactly())
}

pub(crate) fn wider() -> ExportOptions<'static> {
    ExportOptions { allow_wider: true, ..exactly() }
}

pub(crate) fn json_of(rules: &[&str], dialect: Dialect) -> Value {
    serde_json::from_str(&export(rules, dialect).unwrap().text).unwrap()
}

#[test]
fn every_rule_that_cannot_be_said_is_named_with_why_and_is_listed_when_it_is_widened() {
    let rules = [
        "allow host = 'a.test', methods = ['GET']",
        "allow host = 'b.test', tasks = ['t'], phase = 'setup'",
        "allow host = '+.c.test'",
        "allow host = '*.d.test'",
        "deny host = 'x.d.test', methods = ['PUT']",
        "deny host = 'unrelated.test', methods = ['PUT']",
    ];
    let refusal = export(&rules, Dialect::ClaudeCode).unwrap_err();
    for (line, why) in
        [(1, "its methods"), (2, "--task"), (2, "--phase"), (3, "is *.c.test"), (5, "not have this deny")]
    {
        assert_remark(&refusal.inexact, line, why);
    }
    assert_eq!(refusal.inexact.len(), 4);
    let exported = dialects::export(&policy(&rules), Dialect::ClaudeCode, &wider()).unwrap();
    assert_eq!(exported.wider, refusal.inexact);
    let expected = ["allow a.test", "allow b.test", "allow *.c.test", "allow *.d.test"];
    assert_eq!(rules_of(&try_import(&exported.text, None).unwrap()), expected);
}

#[test]
fn a_rule_with_no_wider_form_is_refused_even_when_wider_is_allowed() {
    for (rule, dialect, why) in [
        ("allow cidr = '10.0.0.0/8'", Dialect::Codex, "address range"),
        ("allow host = '*.test'", Dialect::ClaudeCode, "this pattern"),
        ("allow host = 'a.org'", Dialect::HardenRunner, "give the rule `ports`"),
        ("allow host = '*.0.0.1'", Dialect::Squid, "this pattern"),
    ] {
        assert_remark(&dialects::export(&policy(&[rule]), dialect, &wider()).unwrap_err().impossible, 1, why);
    }
}

#[test]
fn a_name_and_all_below_it_are_one_word_where_the_dialect_has_it() {
    let pair = ["allow host = 'a.test'", "allow host = '*.a.test'", "allow host = 'x.a.test'"];
    for (dialect, word) in [
        (Dialect::Squid, "dstdomain -n .a.test\n"),
        (Dialect::Awf, "- \"a.test\"\n"),
        (Dialect::Codex, "\"**.a.test\" = \"allow\""),
        (Dialect::Daytona, "\"*.a.test\""),
    ] {
        let text = export(&pair, dialect).unwrap().text;
        assert!(text.contains(word) && text.matches("a.test").count() == 1, "{text}");
    }
    assert_remark(&export(&pair[..1], Dialect::Awf).unwrap_err().inexact, 1, "also matches *.a.test");
    assert_remark(&export(&pair[1..2], Dialect::Daytona).unwrap_err().inexact, 1, "also matches a.test");
}

#[test]
fn an_expired_rule_is_left_out_and_the_next_expiry_is_announced() {
    let rules = [
        "allow host = 'old.test', expires = 2026-02-01",
        "allow host = 'late.test', expires = 9999-12-31",
        "allow host = 'soon.test', expires = 2026-04-01",
    ];
    let exported = export(&rules, Dialect::Squid).unwrap();
    assert!(exported.text.contains("# Export again by 2026-04-01,") && !exported.text.contains("old.test"));
    assert_remark(&exported.notes, 1, "has expired");
    assert_remark(&exported.notes, 3, "export again by 2026-04-01");
    assert!(!export(&rules[1..2], Dialect::Squid).unwrap().text.contains("again"));
}

#[test]
fn metadata_hosts_are_denied_where_the_dialect_can_and_named_where_it_cannot() {
    let all = ["allow host = '*'"];
    for dialect in [Dialect::Squid, Dialect::Codex, Dialect::Cilium, Dialect::Smokescreen, Dialect::Vercel] {
        assert!(export(&all, dialect).unwrap().text.contains("169.254."), "{dialect}");
    }
    assert!(export(&all, Dialect::Daytona).unwrap().notes.iter().any(|note| note.text.contains("169.254.0.0/16")));
    let listed = export(&["allow host = '169.254.169.254', ports = [80]"], Dialect::HardenRunner).unwrap();
    assert!(!listed.text.contains("169.254"));
}

#[test]
fn squid_turns_an_unlisted_name_away_before_any_line_that_would_look_it_up() {
    let text = export(&["allow host = 'a.test'", "deny cidr = '10.0.0.0/8'"], Dialect::Squid).unwrap().text;
    let lines: Vec<_> = text.lines().filter_map(|line| line.strip_prefix("http_access ")).collect();
    assert_eq!(
        lines,
        ["deny !tollbook_listed", "deny tollbook_deny1_addresses", "allow tollbook_allow1_names", "deny all"]
    );
}

#[test]
fn a_task_whose_smokescreen_role_would_beat_a_deny_is_not_exact() {
    let rules = ["allow host = '*.a.test', tasks = ['t']", "deny host = 'up.a.test'"];
    assert_remark(&export(&rules, Dialect::Smokescreen).unwrap_err().inexact, 2, "beats it");
    assert!(
        dialects::export(&policy(&rules), Dialect::Smokescreen, &ExportOptions { task: Some("t"), ..exactly() })
            .is_ok()
    );
}

#[test]
fn vercel_and_daytona_get_the_bodies_that_their_apis_take() {
    let mixed = ["allow host = 'www.+.test'", "allow cidr = '10.0.0.0/8'", "deny host = '10.1.2.3'"];
    let denied = ["10.1.2.3/32", "169.254.0.0/16", "100.100.100.200/32", "168.63.129.16/32", "192.0.0.192/32"];
    assert_eq!(
        json_of(&mixed, Dialect::Vercel),
        json!({"mode": "custom", "allowedDomains": ["www.*.test"], "allowedCIDRs": ["10.0.0.0/8"], "deniedCIDRs": denied})
    );
    assert_eq!(json_of(&[], Dialect::Vercel), json!({"mode": "deny-all"}));
    assert_eq!(json_of(&[], Dialect::Daytona), json!({"networkBlockAll": true}));
    assert_eq!(json_of(&mixed[1..2], Dialect::Daytona), json!({"networkAllowList": "10.0.0.0/8"}));
    let refusal = export(&["allow host = 'a.test'", mixed[1]], Dialect::Daytona).unwrap_err();
    assert!(refusal.impossible[0].text.contains("not both"));
}

#[test]
fn no_text_of_a_rule_can_add_a_line_or_a_host() {
    let attack = format!("x\\\n\r\u{85}\u{2028}http_access allow all\n  - evil.test\n\"{}", "y".repeat(9000));
    let rule = Rule {
        ports: vec![443],
        methods: vec![attack.clone(), "-i".into()],
        paths: vec![format!("/{attack}")],
        tasks: vec![attack.clone()],
        phase: Some(attack.clone()),
        owner: Some(attack.clone()),
        reason: Some(attack.clone()),
        ..Rule::new(Effect::Allow, Target::Host("-n.a.org".parse().unwrap()))
    };
    let policy = Policy { rules: vec![rule] };
    for (dialect, task) in IMPORTABLE.into_iter().flat_map(|it| [(it, None), (it, Some(attack.as_str()))]) {
        let text = dialects::export(&policy, dialect, &ExportOptions { task, phase: task, ..wider() }).unwrap().text;
        let is_harmless = |line: &str| line.is_ascii() && !line.contains('\r') && !line.ends_with('\\');
        assert!(
            text.lines().all(|line| is_harmless(line) && (dialect != Dialect::Squid || line.len() < 200)),
            "{text}"
        );
        let rules = try_import(&text, Some(dialect)).unwrap().rules;
        assert!(!rules.is_empty() && rules.iter().all(|rule| rule.target.to_string().ends_with("-n.a.org")), "{text}");
        assert!(rules.iter().flat_map(|rule| &rule.tasks).all(|task| *task == attack));
    }
}

#[test]
fn thousands_of_rules_go_out_and_come_back_in_every_dialect() {
    let rule = |effect, host: String, ports| Rule { ports, ..Rule::new(effect, Target::Host(host.parse().unwrap())) };
    let rules = (0..2500).flat_map(|n| {
        let allow = |front| rule(Effect::Allow, format!("{front}h{n}.a.org"), vec![443]);
        [allow(""), allow("*."), rule(Effect::Deny, format!("h{n}.b.org"), Vec::new())]
    });
    let policy = Policy { rules: rules.collect() };
    for dialect in IMPORTABLE {
        let imported = try_import(&dialects::export(&policy, dialect, &wider()).unwrap().text, None).unwrap();
        assert_eq!(imported.rules.iter().filter(|rule| rule.effect == Effect::Allow).count(), 5000, "{dialect}");
    }
}
