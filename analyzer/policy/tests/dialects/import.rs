//! Each dialect's files, as people write them.

use std::path::Path;

use tollbook_policy::dialects::{self, Dialect, Imported};

use crate::{InMemory, assert_remark, rules_of, try_import};

fn import(text: &str) -> Imported {
    try_import(text, None).unwrap()
}

#[test]
fn codex_is_read_from_the_profile_in_use_with_its_mode() {
    let imported = import(
        "default_permissions = \"ci\"\n[permissions.ci.network]\nmode = \"limited\"\n[permissions.ci.network.domains]\n\
         \"**.Bücher.example.\" = \"allow\"\n\"api?.a.test\" = \"allow\"\n\"up-*.a.test\" = \"deny\"\n\
         [permissions.open.network.domains]\n\"*\" = \"allow\"\n",
    );
    let allows = ["", "*."].map(|front| format!("allow {front}xn--bcher-kva.example methods GET,HEAD,OPTIONS"));
    assert_eq!(rules_of(&imported), [&allows[0], &allows[1], "deny up-*.a.test"]);
    for (line, text) in [(3, "tunnel"), (6, "left out"), (7, "also matches dots"), (8, "\"open\" is left out")] {
        assert_remark(&imported.notes, line, text);
    }
}

#[test]
fn a_codex_profile_overrides_its_parent_and_the_proxy_feature_overrides_both() {
    let imported = import(
        r#"default_permissions = "child"
        features.network_proxy = { enabled = true, domains = { "c.test" = "deny", "d.test" = "allow" } }
        [permissions.parent]
        extends = ":workspace"
        network = { enabled = true, domains = { "a.test" = "allow", "b.test" = "deny", "c.test" = "allow" } }
        [permissions.child]
        extends = "parent"
        network.domains = { "b.test" = "allow" }"#,
    );
    assert_eq!(rules_of(&imported), ["deny c.test", "allow d.test", "allow b.test", "allow a.test"]);
    assert_eq!(imported.notes, []);
}

#[test]
fn a_codex_list_that_codex_does_not_enforce_is_imported_with_a_note() {
    for (text, note) in [
        ("[permissions.p.network.domains]\n'a.test' = 'allow'", "`features.network_proxy` is not on"),
        ("[features.network_proxy.domains]\n'a.test' = 'allow'", "`features.network_proxy` is not on"),
        ("[network_proxy.policy]\nallowed_domains = ['a.test']", "ignores this older layout"),
    ] {
        let imported = import(text);
        assert_eq!(rules_of(&imported), ["allow a.test"]);
        assert!(imported.notes.iter().any(|it| it.text.contains(note)), "{:?}", imported.notes);
    }
}

#[test]
fn a_default_codex_profile_that_is_not_in_the_file_is_named() {
    let mistake = try_import("default_permissions = 'CI'\n[permissions.ci.network]", None).unwrap_err();
    assert!(mistake.text.contains(r#"no [permissions."CI".network]"#), "{mistake:?}");
}

#[test]
fn each_claude_code_setting_that_leaves_the_network_open_is_named() {
    let imported = import(r#"{"sandbox": {"enabled": true, "network": {"allowedDomains": ["a.test:443"]}}}"#);
    assert_eq!(rules_of(&imported), ["allow a.test ports 443"]);
    for setting in ["strictAllowlist", "failIfUnavailable", "allowUnsandboxedCommands", "WebFetch"] {
        assert!(imported.notes.iter().any(|note| note.text.contains(setting)), "{setting}");
    }
}

#[test]
fn claude_code_is_read_with_its_web_fetch_rules() {
    let imported = import(
        "{\n\t\"permissions\": {\"allow\": [\"Bash(ls)\", \"WebFetch(domain:b.test)\"]},\n\t\"sandbox\": {\"network\": {\n\
         \t\t\"allowedDomains\": [\"*.a.test\"], \"deniedDomains\": [\"up.a.test\"],\n\t\t\"deniedDomain\": [\"x.test\"]}}\n}",
    );
    assert_eq!(rules_of(&imported), ["allow *.a.test", "deny up.a.test", "allow b.test"]);
    assert_remark(&imported.notes, 5, "was `deniedDomains` meant?");
}

#[test]
fn cilium_policies_for_different_pods_become_different_tasks() {
    let imported = import(
        "kind: CiliumNetworkPolicy
metadata: {name: build}
spec:
  endpointSelector: {matchLabels: {app: build}}
  egress:
    - toCIDRSet: [{cidr: 10.0.0.0/8, except: [10.64.0.0/10]}]
    - toFQDNs: [{matchPattern: '*.a.test'}]
      toPorts:
        - ports: [{port: '8080', endPort: 8081}]
          rules: {http: [{method: GET|HEAD, path: /v1/.*}, {path: '/v[23]'}]}
    - toEndpoints: [{matchLabels: {app: db}}]
---
kind: CiliumClusterwideNetworkPolicy
metadata: {name: all}
spec:
  endpointSelector: {}
  egressDeny: [{toPorts: [{ports: [{port: 25, protocol: TCP}]}]}]
",
    );
    let http = "allow +.a.test ports 8080,8081 methods GET,HEAD paths /v1/* tasks build";
    let ranges = ["allow 10.0.0.0/10 tasks build", "allow 10.128.0.0/9 tasks build"];
    assert_eq!(rules_of(&imported), [ranges[0], ranges[1], http, "deny * ports 25"]);
    for (line, text) in [(10, "regular expression"), (11, "`toEndpoints` is left out"), (17, "TCP from UDP")] {
        assert_remark(&imported.notes, line, text);
    }
}

#[test]
fn a_smokescreen_roles_own_list_beats_the_global_denies_and_its_action_does_not() {
    let imported = import(
        "version: v1
services:
  - {name: strict, action: enforce, allowed_domains: [bad.test, x.worse.test]}
  - {name: loose, action: report, allowed_domains: [y.worse.test]}
global_allow_list: [good.test, bad.test]
global_deny_list: [bad.test, '*.worse.test']
",
    );
    let expected = [
        "allow bad.test tasks strict",
        "allow x.worse.test tasks strict",
        "allow * tasks loose",
        "allow y.worse.test tasks loose",
        "allow good.test tasks loose,strict",
        "deny bad.test tasks loose",
        "deny *.worse.test tasks loose",
    ];
    assert_eq!(rules_of(&imported), expected);
    assert_remark(&imported.notes, 6, "`allow y.worse.test tasks loose` beats this deny");
}

#[test]
fn an_awf_name_brings_all_below_it_and_a_scheme_is_a_port() {
    let imported = import("# ours\nhttps://a.test/, *.b.test\n");
    assert_eq!(rules_of(&imported), ["allow a.test ports 443", "allow *.a.test ports 443", "allow *.b.test"]);
}

#[test]
fn an_awf_address_is_allowed_only_in_ipv4_and_without_a_scheme() {
    let imported = import("10.0.0.1\nhttps://10.0.0.2\n2001:db8::1\n");
    assert_eq!(rules_of(&imported), ["allow 10.0.0.1"]);
    assert_remark(&imported.notes, 2, "left out");
    assert_remark(&imported.notes, 3, "left out");
}

#[test]
fn a_harden_runner_entry_that_takes_the_firewall_down_is_named() {
    let imported = import("pypi.org:443\n10.0.0.1:443\ndb.internal:5432\n");
    let lines = imported.notes.iter().filter(|note| note.text.contains("firewall down")).map(|note| note.line);
    assert_eq!(Vec::from_iter(lines), [Some(2), Some(3)]);
}

#[test]
fn each_job_of_a_workflow_keeps_its_own_endpoints() {
    let imported = import(
        "on: push
jobs:
  build:
    steps:
      - uses: step-security/harden-runner@v2
        with:
          egress-policy: audit
          allowed-endpoints: >
            a.test:443 a.test:80 ${{ vars.HOST }}:443
            169.254.169.254:80
      - run: make
  docs:
    steps:
      - uses: step-security/harden-runner@v2
        with: {allowed-endpoints: '*.b.test'}
",
    );
    assert_eq!(rules_of(&imported), ["allow a.test ports 80,443 tasks build", "allow *.b.test ports 443 tasks docs"]);
    assert_remark(&imported.notes, 7, "as if it blocked");
    assert_remark(&imported.notes, 10, "always denied");
    assert!(imported.notes.iter().any(|note| note.text.contains("`vars.HOST`")));
}

#[test]
fn plain_names_are_told_by_the_files_name_or_not_at_all() {
    let told = |file| dialects::import(Path::new(file), "a.test\n", None, &InMemory(&[])).map(|it| it.dialect);
    assert_eq!(told("/etc/squid/allowed.txt"), Ok(Dialect::Squid));
    assert_eq!(told("awf_domains.txt"), Ok(Dialect::Awf));
    assert!(told("lawful.txt").unwrap_err().text.contains("--from"));
}

#[test]
fn a_mistake_is_given_with_its_line_and_cause() {
    for (text, line, cause) in [
        (".a.test\nb.test c.test\n", 2, "not a host name"),
        ("acl a dstdomain a.test\nhttp_access allow b\n", 2, "no `acl` line defines \"b\""),
        ("file\tdomains\nci.yml\ta.test,b.test\n", 1, "with no header"),
        ("acl a port 70000\n", 1, "not a port"),
        ("a.test:443\nb.test:https\n", 2, "not a host with a port"),
        ("[permissions.p.network.domains]\n\"a.test\" = \"yes\"\n", 2, "\"allow\" or \"deny\""),
        ("[permissions.a]\nextends = \"b\"\n[permissions.b]\nextends = \"a\"\n", 3, "extends itself"),
        ("[network_proxy.policy]\nallowed_domains = [\n", 2, "unclosed"),
        ("{\"network\": {\n\"allowedDomains\": \"a.test\"}}", 2, "must be a list"),
        ("{\"network\": {\"allowedDomains\": [\n\"+.a.test\"]}}", 2, "not a host name"),
        ("version: v1\nservices:\n  - name: a\n    action: block\n", 4, "enforce, report or open"),
        ("version: v1\nservices: []\nservices: []\n", 3, "duplicate"),
        ("kind: CiliumNetworkPolicy\nspec:\n  egress:\n    - toCIDR: [10.0.0/8]\n", 4, "not an address range"),
    ] {
        assert_remark(&[try_import(text, None).unwrap_err()], line, cause);
    }
}

#[test]
fn an_empty_file_is_a_mistake_and_not_a_list_that_allows_nothing() {
    assert_eq!(try_import(" \n", Some(Dialect::Squid)).unwrap_err().text, "it is empty");
}

#[test]
fn documents_that_explode_or_nest_without_end_are_refused() {
    let levels: String = (0..40).map(|n| format!("a{}: &a{0} [*a{n}, *a{n}, *a{n}]\n", n + 1)).collect();
    let nested = |open: &str| open.repeat(100_000);
    for (text, dialect, cause) in [
        (format!("a0: &a0 x\n{levels}"), Dialect::Cilium, "too large"),
        (format!("a: {}", nested("[")), Dialect::Smokescreen, "recursion limit"),
        (format!("a = {}", nested("{b = ")), Dialect::Codex, "recurs"),
    ] {
        let mistake = try_import(&text, Some(dialect)).unwrap_err();
        assert!(mistake.text.contains(cause), "{mistake:?}");
    }
}
