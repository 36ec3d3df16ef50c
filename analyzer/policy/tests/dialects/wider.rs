//! An import allows no more than its source, or lists where it does.

use tollbook_policy::dialects::Imported;
use tollbook_policy::{Matcher, Request};

use crate::{as_policy, assert_remark, rules_of, try_import};

/// Its lines end at line 12.
const ACLS: &str = "acl site dstdomain .a.test\nacl up dstdomain up.a.test\nacl other dstdomain b.test\n\
                    acl tls port 443\nacl office src 10.0.0.0/8\nacl odd url_regex x\nacl day time 09:00-17:00\n\
                    acl some dstdom_regex ^c\\.test$ evil\nacl named ssl::server_name .a.test\n\
                    acl one at_step SslBump1\nacl two at_step SslBump2\nacl three at_step SslBump3\n";

fn squid(accesses: &[&str], bumps: &[&str]) -> Imported {
    let accesses = accesses.iter().chain(&["deny all"]).map(|line| format!("http_access {line}\n"));
    let lines: String = accesses.chain(bumps.iter().map(|line| format!("ssl_bump {line}\n"))).collect();
    try_import(&format!("{ACLS}{lines}"), None).unwrap()
}

fn cilium(section: &str) -> Imported {
    try_import(&format!("kind: CiliumNetworkPolicy\nspec: {{{section}}}"), None).unwrap()
}

#[track_caller]
fn assert_rules(imported: &Imported, rules: &[&str]) {
    assert_eq!(rules_of(imported), rules);
    assert_eq!(imported.wider, []);
}

#[test]
fn only_the_names_that_ssl_bump_lets_through_are_allowed_on_tls_ports() {
    for bumps in [
        &["peek one", "splice named", "terminate all"][..],
        &["peek one all", "peek two named", "splice three named", "terminate two all"],
        &["peek one", "terminate !named", "splice all"],
        &["peek one", "bump named", "terminate all"],
        &["splice office", "peek one", "splice named", "terminate all"],
    ] {
        assert_rules(&squid(&["allow tls"], bumps), &["allow a.test ports 443", "allow *.a.test ports 443"]);
        for everything in ["allow all", "allow office"] {
            assert_rules(&squid(&[everything], bumps), &["allow a.test", "allow *.a.test", "allow * ports 80"]);
        }
        assert_rules(&squid(&["allow up", "allow other"], bumps), &["allow up.a.test", "allow b.test ports 80"]);
    }
}

#[test]
fn the_names_that_ssl_bump_terminates_are_denied() {
    let imported = squid(&["allow tls"], &["peek one", "terminate up", "splice named", "terminate all"]);
    assert_rules(&imported, &["allow a.test ports 443", "allow *.a.test ports 443", "deny up.a.test ports 443"]);
    assert_rules(&squid(&["allow tls"], &["terminate other"]), &["allow * ports 443", "deny b.test ports 443"]);
}

#[test]
fn a_tunnel_that_is_only_opened_to_be_decrypted_allows_no_host() {
    assert_rules(&squid(&["allow CONNECT tls", "allow other"], &["peek one", "bump all"]), &["allow b.test"]);
}

#[test]
fn a_server_name_in_http_access_is_a_host() {
    assert_rules(&squid(&["deny !named", "allow all"], &[]), &["allow a.test", "allow *.a.test"]);
}

#[test]
fn the_stock_limit_on_tunnels_holds_in_the_policy() {
    let imported = squid(&["deny CONNECT !tls", "allow localhost", "allow other"], &[]);
    assert_rules(&imported, &["deny * ports 80 methods CONNECT", "allow b.test ports 80,443"]);
}

#[test]
fn an_allow_that_squid_gives_no_tunnel_gives_none_in_the_policy() {
    let imported = try_import("acl b dstdomain b.test\nacl get method GET\nhttp_access allow b get\n", None).unwrap();
    let matcher = Matcher::new(&as_policy(&imported));
    let allows = |method| {
        matcher
            .decide(&Request { host: Some("b.test"), port: Some(80), method: Some(method), ..Request::default() })
            .allowed
    };
    assert_eq!([allows("GET"), allows("CONNECT")], [true, false]);
}

#[test]
fn each_restriction_of_squids_that_is_lost_is_listed_at_its_line() {
    let cases: [(&[&str], &[&str], u64, &str); 10] = [
        (&["deny odd", "allow site"], &[], 13, "cannot express the ACL odd"),
        (&["deny !day", "allow site"], &[], 13, "cannot express the ACL day"),
        (&["deny office up", "allow site"], &[], 13, "cannot express the ACL office"),
        (&["deny some", "allow all"], &[], 13, "only a part of the ACL some"),
        (&["allow !some"], &[], 13, "only a part of the ACL some"),
        (&["deny site !up", "allow all"], &[], 13, "left out there"),
        (&["allow site !tls"], &[], 13, "cannot list all the ports"),
        (&["allow site day"], &[], 13, "always holds"),
        (&["allow office site", "allow other"], &[], 13, "holds for every run"),
        (&["allow tls"], &["terminate some", "splice all"], 15, "all of the ACL some"),
    ];
    for (accesses, bumps, line, text) in cases {
        assert_remark(&squid(accesses, bumps).wider, line, text);
    }
    for (text, cause) in [
        ("url_rewrite_program /usr/bin/squidGuard\nhttp_access allow all", "can refuse requests"),
        ("if 1 = 2\nhttp_access allow all\nendif", "whether or not its `if` holds"),
    ] {
        assert!(try_import(text, None).unwrap().wider[0].text.contains(cause), "{text}");
    }
}

#[test]
fn a_lost_deny_that_no_allow_reaches_and_one_condition_on_all_clients_widen_nothing() {
    for accesses in [
        &["deny office up", "allow other"][..],
        &["allow other", "deny odd"],
        &["deny site !up", "allow up"],
        &["deny !office", "allow site"],
        &["allow office site", "allow office other"],
        &["allow some"],
    ] {
        assert_eq!(squid(accesses, &[]).wider, [], "{accesses:?}");
    }
}

#[test]
fn ciliums_server_names_narrow_a_rule_and_an_icmp_rule_allows_no_host() {
    let ports = "toPorts: [{ports: [{port: '443'}], serverNames: [x.a.test, b.test]}]";
    assert_rules(&cilium(&format!("egress: [{{{ports}}}]")), &["allow x.a.test ports 443", "allow b.test ports 443"]);
    let below = cilium(&format!("egress: [{{toFQDNs: [{{matchPattern: '*.a.test'}}], {ports}}}]"));
    assert_rules(&below, &["allow x.a.test ports 443"]);
    assert_rules(&cilium("egress: [{toEntities: [world], icmps: [{fields: [{type: 8}]}]}]"), &[]);
}

#[test]
fn each_restriction_of_ciliums_that_is_lost_is_listed() {
    let world = |ports: &str| format!("egress: [{{toEntities: [world], toPorts: [{ports}]}}]");
    let deny = |rule: &str| format!("{}, egressDeny: [{rule}]", world(""));
    for (section, text) in [
        (world("{ports: [{port: '1024', endPort: 60000}]}"), "too many to list"),
        (world("{ports: [{port: '80'}], rules: {http: [{host: a.test}]}}"), "the condition `host`"),
        (world("{ports: [{port: '53'}], rules: {dns: [{matchName: a.test}]}}"), "the condition `dns`"),
        (deny("{toCIDRSet: [{cidrGroupRef: bad}]}"), "group of ranges"),
        (deny("{toEntities: [host]}"), "the entity"),
        (deny("{toPorts: [{ports: [{port: smtp}]}]}"), "the port"),
    ] {
        assert_remark(&cilium(&section).wider, 2, text);
    }
    let beside_a_name = cilium("egress: [{toFQDNs: [{matchName: a.test}]}], egressDeny: [{toEntities: [host]}]");
    assert_rules(&beside_a_name, &["allow a.test"]);
}

#[test]
fn a_cilium_deny_for_a_whole_namespace_holds_for_each_task() {
    let policy =
        |name, spec| format!("kind: CiliumNetworkPolicy\nmetadata: {{name: {name}, namespace: n}}\nspec: {{{spec}}}\n");
    let allow = policy("build", "endpointSelector: {matchLabels: {app: b}}, egress: [{toEntities: [world]}]");
    let deny = policy("guard", "endpointSelector: {}, egressDeny: [{toCIDR: [192.0.2.0/24]}]");
    let imported = try_import(&format!("{allow}---\n{deny}"), None).unwrap();
    assert_rules(&imported, &["allow * tasks build", "deny 192.0.2.0/24"]);
}

#[test]
fn a_deny_whose_pattern_matches_more_than_a_policys_can_widens_only_an_allow_that_reaches_the_rest() {
    let codex = |allowed: &str, denied: &str| {
        let text = format!("[permissions.p.network.domains]\n'{allowed}' = 'allow'\n'{denied}' = 'deny'");
        try_import(&text, None).unwrap().wider
    };
    assert_remark(&codex("*.a.test", "up-*.a.test"), 3, "also matches dots");
    assert_remark(&codex("*.a.test", "up?.a.test"), 3, "left out");
    assert_eq!([codex("api.a.test", "up-*.a.test"), codex("*.b.test", "up?.a.test")], [[], []]);
    let awf = try_import("network:\n  allowDomains: [a.test]\n  blockDomains: ['up-*.a.test']", None).unwrap();
    assert_remark(&awf.wider, 3, "also matches dots");
}

#[test]
fn a_list_that_is_switched_off_or_overridden_for_some_is_listed() {
    for (text, cause) in [
        ("[permissions.p.network]\nenabled = false\ndomains = {'a.test' = 'allow'}", "network is off"),
        (
            "version: v1\nservices: [{name: s, action: enforce, allowed_domains: [x.a.test]}]\n\
             default: {action: enforce}\nglobal_allow_list: ['*.a.test']\nglobal_deny_list: [x.a.test]",
            "only for the tasks it names",
        ),
    ] {
        let wider = try_import(text, None).unwrap().wider;
        assert!(wider.iter().any(|it| it.text.contains(cause)), "{text}: {wider:?}");
    }
}

#[test]
fn a_cilium_name_that_its_dns_rule_does_not_let_pods_look_up_is_listed() {
    let wider = |lookups: &str| {
        let dns =
            format!("{{toEndpoints: [{{}}], toPorts: [{{ports: [{{port: '53'}}], rules: {{dns: [{lookups}]}}}}]}}");
        cilium(&format!("egress: [{dns}, {{toFQDNs: [{{matchPattern: '*.a.test'}}]}}]")).wider
    };
    assert_remark(&wider("{matchName: x.a.test}"), 2, "do not let pods look up");
    assert_eq!([wider("{matchPattern: '*'}"), wider("{matchPattern: '*.a.test'}")], [[], []]);
}

#[test]
fn never_direct_refuses_requests_unless_there_is_a_peer() {
    let wider =
        |peer| try_import(&format!("http_access allow all\nnever_direct allow all\n{peer}"), None).unwrap().wider;
    assert_remark(&wider(""), 2, "no `cache_peer`");
    assert_eq!(wider("cache_peer up.test parent 3128 0"), []);
}
