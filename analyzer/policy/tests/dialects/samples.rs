//! Allowlists in real use, and what each tool's documentation says its wildcards match.

use std::path::{Path, PathBuf};

use tollbook_policy::dialects::{self, Dialect, Imported};
use tollbook_policy::{Matcher, Request};

use crate::{as_policy, try_import};

fn allowlists() -> PathBuf {
    Path::new(&std::env::var("TOLLBOOK_TEST_DATA").expect("TOLLBOOK_TEST_DATA names the public test data"))
        .join("allowlists")
}

fn allows(imported: &Imported, task: &str, host: &str) -> bool {
    let request = Request { host: Some(host), port: Some(443), task: Some(task), ..Request::default() };
    Matcher::new(&as_policy(imported)).decide(&request).allowed
}

/// The least file of the dialect that allows `pattern`.
fn file_with(dialect: Dialect, pattern: &str) -> String {
    match dialect {
        Dialect::Codex => format!("[permissions.p.network.domains]\n\"{pattern}\" = \"allow\""),
        Dialect::ClaudeCode | Dialect::SandboxRuntime => {
            format!(r#"{{"network": {{"allowedDomains": ["{pattern}"]}}}}"#)
        }
        Dialect::Cilium => {
            format!("kind: CiliumNetworkPolicy\nspec: {{egress: [{{toFQDNs: [{{matchPattern: '{pattern}'}}]}}]}}")
        }
        Dialect::Smokescreen => format!("version: v1\ndefault: {{action: enforce, allowed_domains: ['{pattern}']}}"),
        _ => pattern.into(),
    }
}

#[test]
#[ignore = "needs TOLLBOOK_TEST_DATA"]
fn each_dialects_wildcards_match_what_the_table_says() {
    let table = std::fs::read_to_string(allowlists().join("wildcard-semantics.tsv")).unwrap();
    let rows: Vec<Vec<&str>> = table.lines().map(|row| row.split('\t').collect()).collect();
    assert!(rows.len() > 16);
    for row in &rows[1..] {
        let dialect = row[0].parse().unwrap();
        let imported = try_import(&file_with(dialect, row[1]), Some(dialect)).unwrap();
        let matched: Vec<_> =
            rows[0][2..].iter().map(|host| if allows(&imported, "any", host) { "1" } else { "0" }).collect();
        assert_eq!(matched, row[2..], "{row:?}");
    }
}

#[test]
#[ignore = "needs TOLLBOOK_TEST_DATA"]
fn every_real_list_is_known_by_its_content_and_decides_as_it_reads() {
    // The file, a task, a host that it allows, and one that it does not.
    let expected = [
        ("awf/github__gh-aw-firewall.tsv", "auth-doctor-updater", "x.ai.google.dev", "adoptium.net"),
        ("cilium/JJGadgets__Biohazard.yaml", "any", "a.b.nvidia.com", "a.b.plex.tv"),
        ("claude-code/apache__magpie.settings.json", "any", "static.crates.io", "crates.io"),
        ("codex/openai__codex.readme-example-older.toml", "any", "api.openai.com", "evil.example"),
        ("codex/openai__codex.readme-example.toml", "any", "::1", "openai.com"),
        ("harden-runner/Azure__karpenter-provider-azure.yaml", "e2e", "x.azurecr.io", "coveralls.io"),
        ("harden-runner/step-security__harden-runner.yaml", "runs-on", "goreleaser.com", "codecov.io"),
        ("smokescreen/stripe__sample_config.yaml", "dummy-glob", "a.example.com", "example1.com"),
        (
            "smokescreen/stripe__sample_config_with_global.yaml",
            "enforce-dummy-srv",
            "badexample1.com",
            "conflictingexample.com",
        ),
        ("squid/uc-cdis__web_whitelist.txt", "any", "10.16.0.149", "10.16.0.150"),
        ("squid/uc-cdis__web_wildcard_whitelist.txt", "any", "agdr.org.nz", "org.nz"),
    ];
    let folders = allowlists().read_dir().unwrap().filter_map(|entry| entry.unwrap().path().read_dir().ok());
    assert_eq!(folders.flatten().count(), expected.len());
    for (file, task, allowed, denied) in expected {
        let text = std::fs::read_to_string(allowlists().join(file)).unwrap();
        let imported = try_import(&text, None).unwrap_or_else(|mistake| panic!("{}", mistake.placed_in(file)));
        assert_eq!(Some(imported.dialect.to_string().as_str()), file.split('/').next());
        assert_eq!(imported.wider, [], "{file}");
        assert_eq!([allowed, denied].map(|host| allows(&imported, task, host)), [true, false], "{file}");
        let for_task = dialects::ExportOptions { task: Some(task), ..crate::exactly() };
        let again = dialects::export(&as_policy(&imported), imported.dialect, &for_task);
        assert!(again.is_ok(), "{file} cannot be expressed in its own dialect: {again:?}");
    }
}
