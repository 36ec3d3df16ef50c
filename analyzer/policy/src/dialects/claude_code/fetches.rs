//! Confines the tools that connect from Claude Code's own process: WebFetch, and the WebSockets of Monitor.
//!
//! Permission rules cannot do it alone. They have no ports, a deny of the whole tool beats every allow, and an unattended
//! run allows whatever no rule denies. So a hook checks each URL against the lists.

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde_json::{Value, json};
use tollbook_schemas::policy::{Policy, Rule};

use crate::dialects::Diagnostic;
use crate::dialects::grammar::{Plan, starred};
use crate::dialects::overlap::{self, Index, Shape};
use crate::dialects::sandbox_runtime::entries;
use crate::{Matcher, Request};

pub(super) const TOOLS: &str = "WebFetch|Monitor";

/// The hook script. It refuses any URL whose host and port it cannot parse with certainty.
const HOOK: &str = include_str!("fetch_hook.sh");

/// Linux takes 128 KiB in one argument, and Claude Code goes ahead when a hook cannot start.
const MAX_HOOK_BYTES: usize = 120_000;

const HTTPS_PORT: u16 = 443;

/// A redirect that leaves the allowlist. WebFetch follows one that adds or drops `www.` without running the hook again.
struct Redirect {
    from: String,
    to: String,
    port: u16,
    /// An `ask` rule stops the redirect, but also direct fetches, so it suits only a host that is closed to HTTPS.
    can_be_stopped: bool,
}

pub(super) fn hook(plan: &Plan) -> Result<String, String> {
    let allows = Index::from_iter(plan.allows.clone());
    let denies = plan.denies.iter().filter(|deny| allows.overlaps(deny));
    let branches = case_branch(denies, "") + &case_branch(plan.allows.iter(), "listed=yes ");
    match HOOK.replace("@BRANCHES@", &branches) {
        hook if hook.len() <= MAX_HOOK_BYTES => Ok(hook),
        hook => Err(format!(
            "claude-code takes a hook of {MAX_HOOK_BYTES} bytes to check fetches, and these rules need {}; try --task",
            hook.len()
        )),
    }
}

/// A rule with ports gets no permission rule, which the sandbox would apply to every port.
pub(super) fn permissions(plan: &Plan) -> Value {
    let permission = |host: &str| format!("WebFetch(domain:{host})");
    let list = |rules: &[Rule]| -> Vec<String> {
        let on_any_port = rules.iter().filter(|rule| rule.ports.is_empty() && is_fetchable(rule));
        on_any_port.map(|rule| permission(&starred(&rule.target))).collect()
    };
    let stopped = redirects(plan).into_iter().filter(|redirect| redirect.can_be_stopped);
    // WebSearch runs on the model's side, where no list applies.
    let deny = [vec!["WebSearch".to_owned()], list(&plan.denies)].concat();
    json!({"allow": list(&plan.allows), "ask": Vec::from_iter(stopped.map(|it| permission(&it.to))), "deny": deny})
}

pub(super) fn gaps(plan: &Plan) -> Vec<Diagnostic> {
    let open = redirects(plan).into_iter().filter(|redirect| !redirect.can_be_stopped);
    let remark = |Redirect { from, to, port, .. }| {
        Diagnostic::general(format!(
            "WebFetch follows a redirect from {from}:{port} to {to}:{port}; give both the same ports"
        ))
    };
    open.map(remark).collect()
}

/// The hook refuses every IPv6 address, whose brackets a shell pattern would misread.
fn is_fetchable(rule: &Rule) -> bool {
    !matches!(overlap::shape(&rule.target), Shape::Address(IpAddr::V6(_)))
}

/// A branch of a shell `case` over `host:port`, or nothing if there are no rules.
fn case_branch<'a>(rules: impl Iterator<Item = &'a Rule>, command: &str) -> String {
    let with_port = |entry: String| if entry.contains(':') { entry } else { entry + ":*" };
    let patterns: Vec<_> = rules.filter(|rule| is_fetchable(rule)).flat_map(entries).map(with_port).collect();
    if patterns.is_empty() { String::new() } else { format!("  {}) {command};;\n", patterns.join("|")) }
}

fn redirects(plan: &Plan) -> Vec<Redirect> {
    let matcher = Matcher::new(&Policy { rules: plan.rules().cloned().collect() });
    let allows = |host: &str, port| {
        matcher.decide(&Request { host: Some(host), port: Some(port), ..Request::default() }).allowed
    };
    // One port that no rule names stands for all such ports.
    let mut ports: BTreeSet<u16> = plan.rules().flat_map(|rule| rule.ports.clone()).chain([HTTPS_PORT]).collect();
    ports.extend((1..=u16::MAX).rev().find(|port| !ports.contains(port)));

    let bare_names = plan.rules().filter_map(|rule| match overlap::shape(&rule.target) {
        Shape::Name(name) => Some(name.strip_prefix("www.").unwrap_or(name)),
        Shape::Below(name) => Some(name),
        _ => None,
    });
    let both_ways = |bare: &str| [(bare.to_owned(), format!("www.{bare}")), (format!("www.{bare}"), bare.to_owned())];
    let leaving = |(from, to): (String, String)| {
        let port = *ports.iter().find(|port| allows(&from, **port) && !allows(&to, **port))?;
        Some(Redirect { can_be_stopped: !allows(&to, HTTPS_PORT), from, to, port })
    };
    bare_names.collect::<BTreeSet<_>>().into_iter().flat_map(both_ways).filter_map(leaving).collect()
}
