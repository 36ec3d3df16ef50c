//! One configuration for all tasks, in which a client's address or proxy user chooses the rules.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use ipnet::IpNet;
use tollbook_schemas::policy::{Policy, Target};

use super::write::{Acls, safe_parts, section};
use crate::dialects::grammar::Plan;
use crate::dialects::plan::HEADER;
use crate::dialects::{Diagnostic, Dialect, ExportOptions, Exported, Refusal};
use crate::lint::PHASES;

const MAX_USER_BYTES: usize = 100;

/// Which clients get which task's rules. Any other client is denied everything.
#[derive(Clone, Debug, Default)]
pub struct Clients {
    /// Each with a task's name, or with `TASK.PHASE`.
    pub named: Vec<(String, Client)>,
    /// Whether each other task of the policy gets the proxy user of its own name.
    pub by_proxy_user: bool,
}

/// How Squid recognises a task's sandboxes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Client {
    Range(IpNet),
    /// A name, or with a final `*` every name that starts so.
    ProxyUser(String),
}

/// A task, or one phase of it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Scope {
    task: String,
    phase: Option<String>,
}

/// Writes the rules of every task that has a client.
pub fn export_for_clients(policy: &Policy, clients: &Clients, options: &ExportOptions) -> Result<Exported, Refusal> {
    let mut whole = Plan::default();
    let assigned = clients.assign(policy, options, &mut whole);
    // Ranges come first, so that their clients are never asked for a password.
    let mut sections: BTreeMap<(bool, &Scope), Vec<&Client>> = BTreeMap::new();
    for (scope, client) in &assigned {
        sections.entry((matches!(client, Client::ProxyUser(_)), scope)).or_default().push(client);
    }
    let mut text = HEADER.to_owned();
    for (number, ((_, scope), clients)) in (1..).zip(sections) {
        let options =
            ExportOptions { task: Some(&scope.task), phase: scope.phase.as_deref().or(options.phase), ..*options };
        let plan = Plan::new(policy, Dialect::Squid, &options);
        let prefix = format!("tollbook{number}");
        let (acl, definition) = client_acl(&prefix, &clients);
        let comments = plan.header.trim_start_matches(HEADER);
        // If a deny ended in a `proxy_auth` ACL, Squid would ask for the password again.
        text += &format!("\n{comments}{definition}{}http_access deny {acl} all\n", section(&plan, &prefix, Some(&acl)));
        whole.wider.extend(plan.wider);
        whole.impossible.extend(plan.impossible);
        whole.notes.extend(plan.notes);
    }
    for diagnostics in [&mut whole.wider, &mut whole.impossible, &mut whole.notes] {
        diagnostics.sort();
        diagnostics.dedup();
    }
    whole.finish(Ok(text + "\n# Any other client.\nhttp_access deny all\n"), options)
}

impl Client {
    /// An address range, or one address.
    pub fn range(text: &str) -> Result<Self, String> {
        Target::cidr(text)?.range().map(Self::Range).ok_or_else(|| format!("{text:?} is not an address range"))
    }

    pub fn proxy_user(text: &str) -> Result<Self, String> {
        let fixed = text.strip_suffix('*').unwrap_or(text);
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-@+/".contains(c);
        match (1..=MAX_USER_BYTES).contains(&fixed.len()) && fixed.chars().all(is_plain) {
            true => Ok(Self::ProxyUser(text.into())),
            false => {
                Err(format!("{text:?} cannot be a proxy user: use letters, digits and ._-@+/, and perhaps a final *"))
            }
        }
    }

    /// Whether one client could be both. Squid can be set to ignore the case of users' names.
    fn overlaps(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Range(one), Self::Range(other)) => one.contains(other) || other.contains(one),
            (Self::ProxyUser(one), Self::ProxyUser(other)) => {
                let [one, other] = [one, other].map(|name| name.to_ascii_lowercase());
                let takes_in =
                    |wide: &str, name: &str| wide.strip_suffix('*').is_some_and(|start| name.starts_with(start));
                one == other || takes_in(&one, &other) || takes_in(&other, &one)
            }
            _ => false,
        }
    }
}

impl Clients {
    /// The tasks that `named` names.
    pub fn tasks(&self, policy: &Policy) -> Vec<String> {
        self.named.iter().map(|(name, _)| Scope::named(name, policy).task).collect()
    }

    /// Each client with its scope. What is wrong, or left out, goes to `whole`.
    fn assign(&self, policy: &Policy, options: &ExportOptions, whole: &mut Plan) -> Vec<(Scope, Client)> {
        let named = self.named.iter().map(|(name, client)| (Scope::named(name, policy), client.clone()));
        let mut assigned: Vec<_> = named.collect();
        let mut others: BTreeSet<&String> = policy.rules.iter().flat_map(|rule| &rule.tasks).collect();
        for (Scope { task, .. }, _) in assigned.iter().filter(|(scope, _)| !others.contains(&scope.task)) {
            let of_known_task = task.rsplit_once('.').filter(|(start, _)| others.iter().any(|known| *known == start));
            whole.impossible.extend(
                of_known_task
                    .map(|(known, phase)| Diagnostic::general(format!("the task {known:?} has no phase {phase:?}"))),
            );
        }
        others.retain(|task| assigned.iter().all(|(scope, _)| scope.task != **task));
        for task in others {
            if !self.by_proxy_user {
                whole.notes.push(Diagnostic::general(format!("the task {task:?} has no client, so it is left out")));
                continue;
            }
            for scope in Scope::all_of(task, policy, options) {
                // Squid lowers the case of a user's name unless it is told not to.
                match Client::proxy_user(&scope.to_string().to_ascii_lowercase()).ok().filter(|_| !task.contains('*')) {
                    Some(user) => assigned.push((scope, user)),
                    None => whole.impossible.push(Diagnostic::general(format!(
                        "the task {task:?} cannot be a user's name; give it a user with --proxy-user"
                    ))),
                }
            }
        }
        if assigned.is_empty() && whole.impossible.is_empty() {
            whole.impossible.push(Diagnostic::general("no rule names a task, so leave out --by-proxy-user"));
        }
        for (at, (scope, client)) in assigned.iter().enumerate() {
            let clash = assigned[..at].iter().find(|(own, other)| own != scope && other.overlaps(client));
            whole.impossible.extend(clash.map(|(other_scope, other)| {
                Diagnostic::general(format!(
                    "{other} of {other_scope} overlaps {client} of {scope}; a client has one task"
                ))
            }));
        }
        let users = assigned.iter().filter(|(_, client)| matches!(client, Client::ProxyUser(_)));
        let users = users.map(|(_, user)| user.to_string()).collect::<Vec<_>>().join(", ");
        let advice = format!("put your `auth_param` lines before the include; the proxy users are {users}");
        whole.notes.extend((!users.is_empty()).then(|| Diagnostic::general(advice)));
        assigned
    }
}

impl Scope {
    /// A name is `TASK.PHASE` if it is no task of the policy, and ends in a known phase.
    fn named(name: &str, policy: &Policy) -> Self {
        let is_task = policy.rules.iter().any(|rule| rule.tasks.iter().any(|task| task == name));
        let phases = || policy.rules.iter().filter_map(|rule| rule.phase.as_deref()).chain(PHASES);
        match name.rsplit_once('.').filter(|(_, last)| !is_task && phases().any(|it| it.eq_ignore_ascii_case(last))) {
            Some((task, phase)) => Self { task: task.into(), phase: Some(phase.to_ascii_lowercase()) },
            None => Self { task: name.into(), phase: None },
        }
    }

    /// The whole task, or each of its phases if its rules differ by phase.
    fn all_of(task: &String, policy: &Policy, options: &ExportOptions) -> Vec<Self> {
        let own = policy.rules.iter().filter(|rule| rule.tasks.is_empty() || rule.tasks.contains(task));
        let mut phases: BTreeSet<String> =
            own.filter_map(|rule| Some(rule.phase.as_ref()?.to_ascii_lowercase())).collect();
        if phases.is_empty() || options.phase.is_some() {
            return vec![Self { task: task.clone(), phase: None }];
        }
        phases.extend(PHASES.map(String::from));
        phases.into_iter().map(|phase| Self { task: task.clone(), phase: Some(phase) }).collect()
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.task)?;
        self.phase.iter().try_for_each(|phase| write!(f, ".{phase}"))
    }
}

impl fmt::Display for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Range(range) => range.fmt(f),
            Self::ProxyUser(name) => name.fmt(f),
        }
    }
}

/// The name of an ACL that matches `clients`, which are all of one kind, and the lines that define it.
fn client_acl(prefix: &str, clients: &[&Client]) -> (String, String) {
    let (mut ranges, mut users) = (Vec::new(), BTreeSet::new());
    for client in clients {
        match client {
            Client::Range(range) => ranges.push(*range),
            // As a regex, no name can be taken for an option or for the keyword `REQUIRED`.
            Client::ProxyUser(name) => {
                users.insert(format!("^{}$", name.replace('.', r"\.").replace('+', r"\+").replace('*', ".*")));
            }
        }
    }
    let (mut acls, name) = (Acls::default(), format!("{prefix}_clients"));
    let ranges = IpNet::aggregate(&ranges).into_iter().flat_map(safe_parts);
    acls.define(name.clone(), "src", ranges.map(|range| range.to_string()));
    acls.define(name.clone(), "proxy_auth_regex", users);
    (name, acls.0)
}
