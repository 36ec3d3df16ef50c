//! Detecting a file's dialect: by its content, and failing that by its name.

use std::net::IpAddr;
use std::path::Path;

use super::importer::list_lines;
use super::{Diagnostic, Dialect};

/// Words that only one dialect uses. A workflow can quote any of the others, so it comes first.
const MARKS: [(Dialect, &[&str]); 6] = [
    (
        Dialect::HardenRunner,
        &["allowed-endpoints:", "allowed-endpoints\"", "egress-policy:", "step-security/harden-runner"],
    ),
    (Dialect::Cilium, &["CiliumNetworkPolicy", "CiliumClusterwideNetworkPolicy"]),
    (Dialect::Awf, &["allowDomains", "blockDomains"]),
    (Dialect::ClaudeCode, &["\"allowedDomains\"", "\"deniedDomains\"", "\"sandbox\":", "WebFetch(domain:"]),
    (Dialect::Codex, &["[network_proxy", "[features.network_proxy", "network_proxy =", "[permissions", "\"domains\":"]),
    (Dialect::Smokescreen, &["allowed_domains:", "global_allow_list:", "global_deny_list:", "services:"]),
];

pub(super) fn dialect_of(file: &Path, text: &str) -> Result<Dialect, Diagnostic> {
    let lines: Vec<&str> = list_lines(text).map(|(_, line)| line).collect();
    if lines.iter().any(|line| ["[[allow]]", "[[deny]]"].contains(line)) {
        return Err(Diagnostic::general("it is a Tollbook policy already; `tollbook policy apply` takes it as it is"));
    }
    let is_marked = |marks: &[&str]| lines.iter().any(|line| marks.iter().any(|mark| line.contains(mark)));
    let found = super::squid::is_configuration(text)
        .then_some(Dialect::Squid)
        .or_else(|| MARKS.iter().find(|(_, marks)| is_marked(marks)).map(|(dialect, _)| *dialect))
        .or_else(|| by_entries(&lines))
        .or_else(|| by_name(file));
    found.ok_or_else(|| {
        Diagnostic::general(
            "cannot tell its dialect, and tools read the same names differently; \
             give --from squid, codex, claude-code, sandbox-runtime, cilium, smokescreen, awf or harden-runner",
        )
    })
}

/// Detects the dialect of a plain list from its entries.
fn by_entries(lines: &[&str]) -> Option<Dialect> {
    let entries = || lines.iter().flat_map(|line| line.split_whitespace());
    let is_address = |entry: &str| entry.parse::<IpAddr>().is_ok();
    let has_port =
        |entry: &str| !is_address(entry) && entry.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    if entries().any(|entry| entry.contains(['{', '=', '"', '<']) || entry.ends_with(':')) {
        None
    } else if entries()
        .any(|entry| entry.contains(',') || entry.starts_with("https://") || entry.starts_with("http://"))
    {
        Some(Dialect::Awf)
    } else if entries().any(has_port) {
        Some(Dialect::HardenRunner)
    } else {
        entries().any(|entry| entry.starts_with('.') || is_address(entry)).then_some(Dialect::Squid)
    }
}

/// By the name of the file, or else of its folder.
fn by_name(file: &Path) -> Option<Dialect> {
    file.iter().rev().take(2).find_map(|part| {
        let words = format!("-{}-", part.to_string_lossy().to_lowercase().replace(['.', '_', ' '], "-"));
        Dialect::NAMES.iter().find(|(name, _)| words.contains(&format!("-{name}-"))).map(|(_, dialect)| *dialect)
    })
}
