//! A fragment for a squid.conf to `include`: the denies, the allows, and `deny all`.

use std::net::Ipv4Addr;

use ipnet::IpNet;
use tollbook_schemas::policy::{Effect, Rule, Target};

use super::DOT_SEGMENTS;
use crate::dialects::grammar::{Condition, Grammar, Plan, Spelling};
use crate::dialects::overlap::{self, Shape};
use crate::dialects::plan::{grouped, paired};
use crate::dialects::{Diagnostic, regex};

/// Squid reads an overlong line as two. Even as a regular expression, a value of this length stays well short of that.
const MAX_VALUE_BYTES: usize = 300;

pub(in crate::dialects) const GRAMMAR: Grammar = Grammar {
    spelling: |_, _| Spelling::Exact,
    can_express,
    resolves: |_| true,
    needs_ports: false,
    gaps,
    caveats,
    write,
};

/// An `acl` line for each value, so that no line grows with the policy.
#[derive(Default)]
pub(super) struct Acls(pub String);

fn can_express(rule: &Rule, condition: Condition) -> bool {
    let is_word = |text: &str| text.len() <= MAX_VALUE_BYTES && text.bytes().all(|byte| byte.is_ascii_graphic());
    match condition {
        Condition::Ports => true,
        // A dash in front would make it an option.
        Condition::Methods => rule.methods.iter().all(|it| is_word(it) && it.starts_with(char::is_alphabetic)),
        // Squid decodes a path before it matches it.
        Condition::Paths => rule.paths.iter().all(|path| is_word(path) && !path.contains('%')),
        Condition::Phase | Condition::Tasks | Condition::Runs => false,
    }
}

/// A rule that limits what may be done on every host limits nothing if any tunnel passes it unread.
fn gaps(plan: &Plan) -> Vec<Diagnostic> {
    let opens_every_tunnel = |rule: &&Rule| {
        let is_limited = !rule.methods.is_empty() || !rule.paths.is_empty();
        overlap::is_everything(&rule.target) && is_limited && !rule.methods.iter().any(|method| method == "CONNECT")
    };
    let why = "unless Squid decrypts HTTPS, a tunnel can send anything to any host (--ssl-bump says that it does)";
    plan.allows
        .iter()
        .filter(|_| !plan.ssl_bump)
        .filter(opens_every_tunnel)
        .map(|it| Diagnostic::about(it, why))
        .collect()
}

fn caveats(plan: &Plan) -> Vec<&'static str> {
    let paths = "where a rule has paths, Squid decodes every escape first, and refuses a path with `.` or `..` in it";
    let lookups = "to match the address rules, Squid looks up every name that it is asked for, even one that it denies";
    let tunnels = "Squid checks the paths of HTTPS requests only where `ssl_bump` decrypts them";
    let caveats = [
        (!plan.ssl_bump && plan.rules().any(|rule| !rule.paths.is_empty())).then_some(tunnels),
        plan.rules().any(|rule| !rule.paths.is_empty()).then_some(paths),
        plan.allows.iter().any(|rule| rule.target.range().is_some()).then_some(lookups),
    ];
    caveats.into_iter().flatten().collect()
}

fn write(plan: &Plan) -> Result<String, String> {
    Ok(format!("{}{}http_access deny all\n", plan.header, section(plan, "tollbook", None)))
}

/// A plan's ACLs, whose names start with `prefix`, and its `http_access` lines, which hold only for the ACL `clients`.
pub(super) fn section(plan: &Plan, prefix: &str, clients: Option<&str>) -> String {
    if plan.allows.is_empty() {
        return String::new();
    }
    let clients = clients.map(|acl| format!(" {acl}")).unwrap_or_default();
    let (mut acls, mut lines, mut allowed_hosts) = (Acls::default(), String::new(), Vec::new());
    for (effect, rules) in [(Effect::Deny, &plan.denies), (Effect::Allow, &plan.allows)] {
        for (number, group) in (1..).zip(grouped(rules)) {
            let name = format!("{prefix}_{effect}{number}");
            acls.0.push('\n');
            let hosts = acls.hosts(&name, &group);
            for conditions in acls.conditions(&name, &group[0]) {
                lines.extend(hosts.iter().map(|hosts| format!("http_access {effect}{clients} {hosts}{conditions}\n")));
            }
            allowed_hosts.extend(hosts.into_iter().filter(|_| effect == Effect::Allow));
        }
    }
    // A `dst` ACL looks the name up, and a lookup can carry data out. So unlisted names are denied before any `dst` ACL.
    let is_by_name = |rule: &Rule| rule.target.range().is_none() && !overlap::is_everything(&rule.target);
    if plan.allows.iter().all(is_by_name) {
        acls.0.push('\n');
        acls.define(format!("{prefix}_listed"), "any-of", allowed_hosts);
        lines.insert_str(0, &format!("http_access deny{clients} !{prefix}_listed\n"));
    }
    format!("{}\n{lines}", acls.0)
}

/// Splits ranges that Squid would misread: it takes `0.0.0.0/0` for every address, and a wide IPv6 range includes IPv4.
pub(super) fn safe_parts(range: IpNet) -> Vec<IpNet> {
    match range {
        IpNet::V4(_) => range.subnets(range.prefix_len().max(1)).into_iter().flatten().collect(),
        IpNet::V6(_) => {
            overlap::without(range, &[IpNet::new_assert(Ipv4Addr::UNSPECIFIED.to_ipv6_mapped().into(), 96)])
        }
    }
}

impl Acls {
    /// Writes an ACL and returns its name, unless it has no values.
    pub(super) fn define(
        &mut self,
        name: String,
        kind: &str,
        values: impl IntoIterator<Item = String>,
    ) -> Option<String> {
        let before = self.0.len();
        self.0.extend(values.into_iter().map(|value| format!("acl {name} {kind} {value}\n")));
        (self.0.len() > before).then_some(name)
    }

    /// The ACLs of which a host must match one. Squid warns about redundant values, but a plan has none.
    fn hosts(&mut self, name: &str, rules: &[Rule]) -> Vec<String> {
        let (mut names, mut patterns, mut addresses) = (Vec::new(), Vec::new(), Vec::new());
        for entry in paired(rules) {
            match (overlap::shape(&entry.rule.target), &entry.rule.target) {
                (Shape::Everything, _) => return vec!["all".into()],
                (Shape::Name(name), _) if entry.and_below => names.push(format!(".{name}")),
                (Shape::Name(name), _) if !name.starts_with('-') => names.push(name.into()),
                (Shape::Address(address), _) => addresses.push(address.to_string()),
                (_, Target::Cidr(range)) => addresses.extend(safe_parts(*range).iter().map(IpNet::to_string)),
                (_, Target::Host(pattern)) => patterns.push(regex::of_host(pattern)),
            }
        }
        // Without `-n`, whoever runs an address's reverse DNS could give it an allowed name.
        let defined = [
            self.define(format!("{name}_names"), "dstdomain -n", names),
            self.define(format!("{name}_patterns"), "dstdom_regex -n", patterns),
            self.define(format!("{name}_addresses"), "dst", addresses),
        ];
        defined.into_iter().flatten().collect()
    }

    /// The rest of each `http_access` line that the rule needs.
    fn conditions(&mut self, name: &str, rule: &Rule) -> Vec<String> {
        let mut term = |sign: &str, part: &str, kind: &str, values: Vec<String>| {
            self.define(format!("{name}_{part}"), kind, values).map(|name| format!(" {sign}{name}")).unwrap_or_default()
        };
        let ports = term("", "ports", "port", rule.ports.iter().map(u16::to_string).collect());
        let (mut methods, tunnel) = (rule.methods.clone(), "CONNECT".to_owned());
        // A tunnel hides its methods and paths, so it passes an allow on host and port alone.
        if rule.effect == Effect::Allow && rule.paths.is_empty() && !methods.is_empty() && !methods.contains(&tunnel) {
            methods.push(tunnel.clone());
        }
        let request = format!("{ports}{}", term("", "methods", "method", methods));
        let mut paths: Vec<String> = rule.paths.iter().map(|path| regex::of_path(path)).collect();
        match rule.effect {
            _ if paths.is_empty() => vec![request],
            Effect::Deny => {
                paths.push(DOT_SEGMENTS.into());
                vec![request + &term("", "paths", "urlpath_regex", paths)]
            }
            Effect::Allow => {
                let paths = term("", "paths", "urlpath_regex", paths);
                let no_dots = term("!", "dots", "urlpath_regex", vec![DOT_SEGMENTS.into()]);
                vec![format!("{request}{paths}{no_dots}"), ports + &term("", "tunnel", "method", vec![tunnel])]
            }
        }
    }
}
