//! `policy import` and `policy export`, and a real Squid that enforces an export.

use std::process::Stdio;

use tollbook_policy::{Matcher, Request};
use tollbook_schemas::policy::Policy;

use crate::squid::Squid;
use crate::support::{Ran, Site, in_repository, test_data};

const POLICY: &str = r#"[[allow]]
host = "pypi.test"
methods = ["GET"]
phase = "setup"

[[allow]]
host = "api.test"
tasks = ["fix-tests"]
"#;

#[test]
fn lists_are_imported_without_a_ledger_however_they_were_saved_and_can_be_applied() {
    let site = Site::empty();
    let utf16: Vec<u8> = "\u{feff}.Bücher.Example.\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    site.write("etc/wide.txt", utf16);
    site.write("etc/conf.d/ok.conf", "acl ok dstdomain \"wide.txt\"\r\nhttp_access allow ok\r\n");
    site.write("etc/proxy", "include conf.d/*.conf\r\nhttp_access deny all\r\n");
    let imported = site.pipe(&["policy", "import", "etc/proxy", "-"], "api.test:443 169.254.169.254:80\n").ok();
    let rules = Policy::from_toml(&imported.out).unwrap().rules;
    assert_eq!(
        rules.iter().map(ToString::to_string).collect::<Vec<_>>(),
        ["allow xn--bcher-kva.example", "allow *.xn--bcher-kva.example", "allow api.test ports 443"]
    );
    assert!(imported.err.contains("etc/proxy: squid, 2 rules\n") && imported.err.contains("always denied"));
    assert!(!site.path("data").exists());
    Site::new().pipe(&["policy", "apply", "-"], imported.out).ok().says("3 rules");
}

#[test]
fn an_import_that_allows_more_than_its_source_is_refused_unless_that_is_asked_for() {
    let site = Site::empty();
    site.write("squid.conf", "acl odd url_regex secret\nhttp_access deny odd\nhttp_access allow all\n");
    let refused = site.run(&["policy", "import", "squid.conf"]).exits(2).says("squid.conf:2: ").says("--allow-wider");
    assert_eq!(refused.out, "");
    let widened = site.run(&["policy", "import", "squid.conf", "--allow-wider"]).ok().says("wider: squid.conf:2: ");
    assert_eq!(Policy::from_toml(&widened.out).unwrap().rules[0].to_string(), "allow *");
}

/// Runs `policy VERB` on one of the made-up files in `fixtures/allowlists`.
fn convert(verb: &str, file: &str, more: &[&str]) -> Ran {
    let path = in_repository("tests/fixtures/allowlists").join(file);
    Site::empty().run(&[&["policy", verb, path.to_str().unwrap()], more].concat())
}

#[test]
fn each_tools_file_imports_as_what_it_allows() {
    let by_server_name =
        ["allow example.com", "allow *.example.com", "allow example.org ports 443", "allow *.example.org ports 443"];
    for (file, rules) in [
        ("policy-squid-sni.conf", &by_server_name[..]),
        ("awf-address.yaml", &["allow pkg.example.org", "allow *.pkg.example.org", "allow 203.0.113.9"]),
        ("codex-both-tables.config.toml", &["allow *", "allow pkg.example.org"]),
        ("codex-feature-table.config.toml", &["allow pkg.example.org"]),
        ("codex-no-proxy.config.toml", &["allow pkg.example.org"]),
    ] {
        let imported = convert("import", file, &[]).ok();
        let found = Vec::from_iter(Policy::from_toml(&imported.out).unwrap().rules.iter().map(ToString::to_string));
        assert_eq!(found, rules, "{file}");
        assert_eq!(imported.err.contains("`features.network_proxy` is not on"), file.contains("no-proxy"), "{file}");
    }
}

#[test]
fn each_policy_exports_as_the_tool_enforces_it_or_is_refused() {
    let export = |name: &str, dialect| convert("export", &format!("{name}.policy.toml"), &["--to", dialect]);
    let network = |name| {
        let settings: serde_json::Value = serde_json::from_str(&export(name, "claude-code").ok().out).unwrap();
        let network = &settings["sandbox"]["network"];
        serde_json::json!([network["strictAllowlist"], network["allowedDomains"]])
    };
    assert_eq!(network("port-443"), serde_json::json!([true, ["pkg.example.org:443"]]));
    assert_eq!(network("deny-everything"), serde_json::json!([true, []]));
    export("one-host", "codex").ok().says("network_proxy = true").says("\"pkg.example.org\" = \"allow\"");
    export("harden-address", "harden-runner").exits(2).says("203.0.113.9").says("mirror.corp.internal");
    export("range-only", "vercel").exits(2).says("through DNS");
}

#[test]
fn a_mistake_in_any_file_gives_its_place_and_prints_no_policy() {
    let site = Site::empty();
    site.write("good", ".a.test\n");
    site.write("bad", ".b.test\n\nc.test/\u{1b}[2J\n");
    let refused = site.run(&["policy", "import", "good", "bad"]).exits(2).says("bad:3: ");
    assert!(refused.out.is_empty() && !refused.err.contains('\u{1b}'));
    site.run(&["policy", "import", "good", "--from", "sqiud"]).exits(2).says("did you mean squid?");
    site.run(&["policy", "import", "good", "--from", "vercel"]).exits(2).says("can only be exported");
}

#[test]
fn an_inexact_export_prints_nothing_until_flags_settle_or_widen_each_rule() {
    let site = Site::empty();
    let export = |more: &[&str]| site.pipe(&[&["policy", "export", "-", "--to", "codex"], more].concat(), POLICY);
    let refused = export(&[]).exits(2).says("-:1: allow pypi.test").says("-:6: allow api.test").says("--task settles");
    assert_eq!(refused.out, "");

    let settled = export(&["--task", "fix-tests", "--phase", "execution"]).ok();
    assert!(settled.out.ends_with("domains]\n\"api.test\" = \"allow\"\n") && !settled.err.contains("wider"));
    let widened = export(&["--task", "other", "--phase", "setup", "--allow-wider"]).ok();
    assert!(widened.out.ends_with("domains]\n\"pypi.test\" = \"allow\"\n"));
    widened
        .says("wider: -:1: allow pypi.test methods GET: codex cannot express its methods")
        .says("no rule names the task");
}

#[test]
fn asking_for_the_removed_codex_layout_names_the_dialect_to_use() {
    let refused = Site::empty().pipe(&["policy", "export", "-", "--to", "codex-legacy"], POLICY);
    assert_eq!(refused.exits(2).says("Codex ignores that layout").says("use codex").out, "");
}

#[test]
fn without_a_file_the_newest_sealed_version_is_exported() {
    let site = Site::new();
    let export = || site.run(&["policy", "export", "--to", "claude-code"]);
    export().exits(2).says("holds no policy");
    for text in [POLICY, "allow = [{ host = \"new.test\" }]"] {
        site.write("policy.toml", text);
        site.run(&["policy", "apply", "policy.toml"]).ok();
    }
    let settings: serde_json::Value = serde_json::from_str(&export().ok().out).unwrap();
    assert_eq!(settings["sandbox"]["network"]["allowedDomains"], serde_json::json!(["new.test"]));
}

#[test]
#[ignore = "needs TOLLBOOK_TEST_DATA"]
fn a_real_squid_list_is_flagged_for_its_shared_tenant_wildcards() {
    let (site, list) = (Site::empty(), test_data("allowlists/squid/uc-cdis__web_wildcard_whitelist.txt"));
    site.write("policy.toml", site.run(&["policy", "import", list.to_str().unwrap()]).ok().out);
    let linted = site.run(&["policy", "lint", "policy.toml", "--format", "json"]);
    let rows: Vec<serde_json::Value> = serde_json::from_str(&linted.out).expect(&linted.err);
    for rule in ["allow *.amazonaws.com", "allow *.blob.core.windows.net", "allow *.cloudfront.net"] {
        assert!(rows.iter().any(|row| row["check"] == "shared_tenant" && row["rule"] == rule), "{rule}");
    }
}

/// Has a Squid enforce the export of `policy`, and compares its answers with the policy's own.
fn assert_enforced(policy: impl Fn(u16) -> String) {
    let (site, origin_port) = (Site::empty(), crate::squid::start_origin());
    let policy = policy(origin_port);
    site.write("squid/export.conf", site.pipe(&["policy", "export", "-", "--to", "squid"], &policy).ok().out);
    let squid =
        Squid::start(&site, &format!("include {}", site.path("squid/export.conf").display()), Some(origin_port));
    let mut parse = site.command("squid");
    let parsed = parse.args(["-k", "parse", "-f", "squid/squid.conf"]).stdout(Stdio::null()).output().unwrap();
    let said = String::from_utf8_lossy(&parsed.stderr);
    assert!(said.contains("http_access deny all") && !said.contains("WARNING") && !said.contains("ERROR"), "{said}");

    let matcher = Matcher::new(&Policy::from_toml(&policy).unwrap());
    let names = ["origin", "a.origin", "up.origin", "b.a.origin", "mirror", "api-1.mirror", "a.api-1.mirror", "new"];
    let calls = [("GET", "/v1/a.b?q=/up"), ("POST", "/v1/x"), ("GET", "/up"), ("GET", "/v1/../up"), ("PUT", "/upx")];
    let mut verdicts = [0, 0];
    for host in names.map(|name| format!("{name}.test")).into_iter().chain(["127.0.0.1".into()]) {
        let plain = calls.map(|(method, url)| (method, url.split('?').next(), squid.request(method, &host, url, 0).0));
        for (method, path, status) in plain.into_iter().chain([("CONNECT", None, squid.tunnel(&host, 0).0)]) {
            let (host, address, port, method) = (Some(&*host), Some("127.0.0.1"), Some(origin_port), Some(method));
            let request = Request { host, address, port, method, path, ..Request::default() };
            let allowed = matcher.decide(&request).allowed;
            assert_eq!(status, if allowed { 200 } else { 403 }, "{request:?}\n{}", site.read("squid/export.conf"));
            verdicts[usize::from(allowed)] += 1;
        }
    }
    assert!(verdicts.iter().all(|count| *count > 5), "{verdicts:?}");
}

#[test]
#[ignore = "needs squid"]
fn a_real_squid_enforces_an_export_of_overlapping_names_methods_and_paths_as_the_policy_decides() {
    assert_enforced(|port| {
        format!(
            r#"allow = [
                {{ host = "origin.test" }}, {{ host = "*.origin.test" }}, {{ host = "a.origin.test" }},
                {{ host = "*.a.origin.test" }}, {{ host = "ORIGIN.test." }}, {{ host = "-i" }},
                {{ host = "mirror.test", methods = ["GET"], ports = [{port}] }},
                {{ host = "api-*.mirror.test", methods = ["GET"], paths = ["/v1/*", "/${{a}}(#)[\\"] }},
                {{ host = "new.test", ports = [1] }},
            ]
            deny = [
                {{ host = "up.origin.test" }}, {{ host = "+.a.origin.test", methods = ["POST", "CONNECT"] }},
                {{ host = "origin.test", paths = ["/up"] }}, {{ cidr = "10.0.0.0/8" }}, {{ cidr = "10.1.0.0/16" }},
            ]"#
        )
    });
}

#[test]
#[ignore = "needs squid"]
fn a_real_squid_enforces_an_export_of_address_ranges_as_the_policy_decides() {
    assert_enforced(|_| {
        r#"allow = [{ cidr = "0.0.0.0/0", methods = ["GET"] }, { cidr = "::/0" }, { host = "*.origin.test" }]
           deny = [{ host = "new.test" }, { cidr = "127.0.0.0/8", methods = ["PUT"] }]"#
            .into()
    });
}
