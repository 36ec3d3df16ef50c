//! Deciding a request. Only the rules for its host, and for its task or run, are looked at.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::OnceLock;

use jiff::Timestamp;
use tollbook_schemas::policy::{Effect, Policy, PolicyVersion, Rule, Target};

use crate::Breadth;
use crate::index::{Bucket, Index};
use tollbook_schemas::{address, normalize_path};

/// What is known of a request. `None` means unknown.
#[derive(Clone, Copy, Debug, Default)]
pub struct Request<'a> {
    pub time: Timestamp,
    /// Normalised.
    pub host: Option<&'a str>,
    pub address: Option<&'a str>,
    pub port: Option<u16>,
    pub method: Option<&'a str>,
    pub path: Option<&'a str>,
    pub phase: Option<&'a str>,
    pub task: Option<&'a str>,
    pub run_id: Option<&'a str>,
}

/// A policy's answer to one request.
#[derive(Clone, Copy, Debug)]
pub struct Decision<'m> {
    pub allowed: bool,
    /// The deny rule, or else the narrowest allow rule, that matched.
    pub rule: Option<&'m NamedRule>,
    /// Whether the answer could differ if more of the request were known.
    pub unchecked: bool,
    /// Whether it is a metadata or link-local address, which no rule can allow.
    pub always_denied: bool,
}

/// A rule with its [`rule_id`].
#[derive(Debug)]
pub struct NamedRule {
    pub id: String,
    pub rule: Rule,
}

/// A policy, compiled for deciding requests.
pub struct Matcher {
    /// Narrowest first.
    rules: Vec<NamedRule>,
    allows: Index,
    denies: Index,
    /// When its rules expire, in order.
    expiries: Vec<Timestamp>,
}

/// The rules for one host and address.
pub struct Destination<'m> {
    rules: &'m [NamedRule],
    allows: Vec<&'m Bucket>,
    denies: Vec<&'m Bucket>,
    names_paths: bool,
    always_denied: bool,
}

/// Every version of a policy. Each is compiled when it is first needed.
#[derive(Default)]
pub struct History(Vec<(Timestamp, u64, Policy, OnceLock<Matcher>)>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    No,
    /// The rule is for certain runs or phases, and the request's are unknown.
    UnknownRun,
    /// All that can be seen matches, but a tunnel or the source hides the rest.
    Hidden,
    Yes,
}

/// A rule's id. It depends only on the conditions, not on the notes, the expiry or the version.
pub fn rule_id(rule: &Rule) -> String {
    blake3::hash(rule.conditions().to_toml().as_bytes()).to_hex()[..12].to_owned()
}

impl FromIterator<(Timestamp, u64, Policy)> for History {
    fn from_iter<I: IntoIterator<Item = (Timestamp, u64, Policy)>>(versions: I) -> Self {
        Self(versions.into_iter().map(|(since, version, policy)| (since, version, policy, OnceLock::new())).collect())
    }
}

impl Decision<'_> {
    /// Whether the request would be denied whatever allow rules were added.
    pub fn is_forbidden(&self) -> bool {
        self.always_denied || (!self.allowed && self.rule.is_some())
    }
}

impl History {
    /// Oldest first.
    pub fn new(versions: impl IntoIterator<Item = PolicyVersion>) -> Self {
        versions.into_iter().map(|it| (it.since, it.version, it.policy)).collect()
    }

    /// One policy that has always been in force.
    pub fn only(policy: Policy) -> Self {
        Self(vec![(Timestamp::MIN, 0, policy, OnceLock::new())])
    }

    /// Each version with when it came into force, as [`FromIterator`] takes them.
    pub fn versions(&self) -> impl Iterator<Item = (Timestamp, u64, &Policy)> {
        self.0.iter().map(|(since, version, policy, _)| (*since, *version, policy))
    }

    /// The newest version that had come into force by `time`.
    pub fn at(&self, time: Timestamp) -> Option<(u64, &Matcher)> {
        let (_, version, policy, matcher) = self.0.iter().rfind(|(since, ..)| *since <= time)?;
        Some((*version, matcher.get_or_init(|| Matcher::new(policy))))
    }

    /// When the version in force at `time` came into force, or one of its rules last expired. It has decided alike ever since.
    pub fn unchanged_since(&self, time: Timestamp) -> Option<Timestamp> {
        let (since, ..) = self.0.iter().rfind(|(since, ..)| *since <= time)?;
        let expiries = &self.at(time)?.1.expiries;
        expiries[..expiries.partition_point(|end| *end <= time)].last().max(Some(since)).copied()
    }
}

impl Matcher {
    pub fn new(policy: &Policy) -> Self {
        let mut rules: Vec<_> =
            policy.rules.iter().map(|rule| NamedRule { id: rule_id(rule), rule: rule.clone() }).collect();
        rules.sort_by_cached_key(|NamedRule { rule, .. }| {
            let reach = match &rule.target {
                Target::Host(pattern) => pattern.fixed_suffix().len(),
                Target::Cidr(range) => range.prefix_len().into(),
            };
            let open = [
                rule.runs.is_empty(),
                rule.tasks.is_empty(),
                rule.phase.is_none(),
                rule.paths.is_empty(),
                rule.methods.is_empty(),
                rule.ports.is_empty(),
            ];
            (Breadth::of(&rule.target), Reverse(reach), open)
        });
        let index =
            |effect| Index::new(rules.iter().map(|it| &it.rule).enumerate().filter(|(_, it)| it.effect == effect));
        let mut expiries: Vec<_> = policy.rules.iter().filter_map(|rule| rule.expires).collect();
        expiries.sort_unstable();
        Self { allows: index(Effect::Allow), denies: index(Effect::Deny), expiries, rules }
    }

    pub fn decide(&self, request: &Request) -> Decision<'_> {
        self.destination(request).decide(request)
    }

    /// Looks up the request's host and address, for all the requests that share them.
    pub fn destination(&self, request: &Request) -> Destination<'_> {
        let addresses = addresses_of(request);
        let forbidden = |address: &IpAddr| address::is_metadata_address(*address) || address::is_link_local(*address);
        let always_denied = addresses.iter().flatten().any(forbidden) || request.host.is_some_and(address::is_metadata);
        let [allows, denies] = [&self.allows, &self.denies]
            .map(|index| index.buckets(request.destination(), addresses).collect::<Vec<_>>());
        let names_paths = allows.iter().chain(&denies).any(|bucket| bucket.names_paths);
        Destination { rules: &self.rules, allows, denies, names_paths, always_denied }
    }

    /// The rules whose host or range matches the request, whatever their other conditions. Narrowest first.
    pub(crate) fn targeting(&self, request: &Request) -> Vec<&NamedRule> {
        let buckets = self.destination(request).buckets();
        let found: BTreeSet<usize> = buckets.flat_map(|bucket| bucket.all()).collect();
        found.into_iter().map(|at| &self.rules[at]).collect()
    }

    /// The subset of [`Self::targeting`] that could match for certain. The path is not normalised.
    pub(crate) fn candidates(&self, request: &Request) -> impl Iterator<Item = &NamedRule> {
        let buckets = self.destination(request).buckets();
        let found: BTreeSet<usize> = buckets.flat_map(|bucket| bucket.candidates(request)).collect();
        found.into_iter().map(|at| &self.rules[at])
    }
}

impl<'m> Destination<'m> {
    /// Whether any rule for this destination names paths.
    pub fn names_paths(&self) -> bool {
        self.names_paths
    }

    /// Decides a request to this destination.
    pub fn decide(&self, request: &Request) -> Decision<'m> {
        if self.always_denied {
            return Decision { allowed: false, rule: None, unchecked: false, always_denied: true };
        }
        let path = request.path.filter(|_| self.names_paths).map(normalize_path);
        let request = &Request { path: path.as_deref(), ..*request };
        let (allowed, rule, unchecked) = match (self.best(&self.allows, request), self.best(&self.denies, request)) {
            (_, (Fit::Yes, at)) => (false, Some(at.0), false),
            ((fit @ (Fit::Yes | Fit::Hidden), at), (doubt, _)) => {
                (true, Some(at.0), fit == Fit::Hidden || doubt != Fit::No)
            }
            ((fit, _), _) => (false, None, fit == Fit::UnknownRun || request.host.is_none()),
        };
        Decision { allowed, rule: rule.map(|at| &self.rules[at]), unchecked, always_denied: false }
    }

    fn buckets(self) -> impl Iterator<Item = &'m Bucket> {
        self.allows.into_iter().chain(self.denies)
    }

    /// The best fit, and the narrowest rule that has it.
    fn best(&self, buckets: &[&Bucket], request: &Request) -> (Fit, Reverse<usize>) {
        let fitted = |at: usize| (fit(&self.rules[at].rule, request), Reverse(at));
        let mut best = (Fit::No, Reverse(0));
        for bucket in buckets {
            best = bucket.candidates(request).map(fitted).fold(best, Ord::max);
            // In each group, stop at the first rule that reaches the best fit possible for that group.
            for rule in bucket.for_hidden_path(request) {
                if best.0 >= Fit::Hidden {
                    break;
                }
                best = best.max(fitted(rule));
            }
            if best.0 == Fit::No {
                best = bucket.for_unknown_run(request).map(fitted).find(|(fit, _)| *fit != Fit::No).unwrap_or(best);
            }
        }
        best
    }
}

impl Request<'_> {
    /// The host, or failing that the address.
    pub(crate) fn destination(&self) -> &str {
        self.host.or(self.address).unwrap_or_default()
    }
}

/// Whether everything that the target matches is denied, whatever a policy says.
pub(crate) fn is_always_denied(target: &Target) -> bool {
    match (target.range(), target) {
        (Some(range), _) => {
            (range.network() == range.broadcast() && address::is_metadata_address(range.addr()))
                || (address::is_link_local(range.network()) && address::is_link_local(range.broadcast()))
        }
        (None, Target::Host(pattern)) => pattern.is_exact() && address::is_metadata(pattern.as_str()),
        (None, Target::Cidr(_)) => false,
    }
}

fn addresses_of(request: &Request) -> [Option<IpAddr>; 2] {
    [request.host.and_then(address::parse_ip), request.address.and_then(|address| address.parse().ok())]
}

fn fit(rule: &Rule, request: &Request) -> Fit {
    fits(rule, request).into_iter().min().unwrap_or(Fit::No)
}

/// The keys of a rule that the request does not match, or that depend on something unknown about its run.
pub(crate) fn unmet(rule: &Rule, request: &Request) -> Vec<&'static str> {
    let keys = ["expires", "tasks", "runs", "phase", "methods", "ports", "paths"].into_iter();
    let path = request.path.map(normalize_path);
    keys.zip(fits(rule, &Request { path: path.as_deref(), ..*request }))
        .filter(|(_, fit)| *fit < Fit::Hidden)
        .map(|(key, _)| key)
        .collect()
}

/// In the order of the keys in [`unmet`]. The path is normalised.
fn fits(rule: &Rule, request: &Request) -> [Fit; 7] {
    fn check<T>(is_open: bool, value: Option<T>, unknown: Fit, matches: impl FnOnce(T) -> bool) -> Fit {
        match value {
            _ if is_open => Fit::Yes,
            None => unknown,
            Some(value) => {
                if matches(value) {
                    Fit::Yes
                } else {
                    Fit::No
                }
            }
        }
    }
    let listed = |list: &[String], value: Option<&str>, unknown| {
        check(list.is_empty(), value, unknown, |value| list.iter().any(|it| it == value))
    };
    let method =
        request.method.filter(|method| *method != "CONNECT" || rule.methods.iter().any(|named| named == "CONNECT"));
    [
        if rule.expires.is_some_and(|end| end <= request.time) { Fit::No } else { Fit::Yes },
        listed(&rule.tasks, request.task, Fit::UnknownRun),
        listed(&rule.runs, request.run_id, Fit::UnknownRun),
        check(rule.phase.is_none(), request.phase, Fit::UnknownRun, |phase| {
            rule.phase.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(phase))
        }),
        listed(&rule.methods, method, Fit::Hidden),
        check(rule.ports.is_empty(), request.port, Fit::Hidden, |port| rule.ports.contains(&port)),
        check(rule.paths.is_empty(), request.path, Fit::Hidden, |path| rule.allows_path(path)),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    const POLICY: &str = r#"
        allow = [
            { host = "*.example.com" },
            { host = "api.test", methods = ["GET"], paths = ["/v1/*"], ports = [443] },
            { host = "setup.test", phase = "setup", tasks = ["build"] },
            { host = "old.test", expires = 1970-01-01 },
            { cidr = "10.8.0.0/16" },
            { cidr = "169.254.0.0/16" },
        ]
        deny = [{ host = "upload.example.com" }, { host = "a.example.com", methods = ["POST"] }]
    "#;

    #[test]
    fn each_condition_decides_as_the_policy_says() {
        let matcher = Matcher::new(&Policy::from_toml(POLICY).unwrap());
        let to = |host| Request {
            host: Some(host),
            port: Some(443),
            method: Some("GET"),
            path: Some("/v1/x"),
            ..Request::default()
        };
        let tunnel = |host| Request { method: Some("CONNECT"), path: None, ..to(host) };
        for (request, allowed, unchecked) in [
            (to("a.b.example.com"), true, false),
            (to("example.com"), false, false),
            (to("upload.example.com"), false, false),
            (to("api.test"), true, false),
            (Request { method: Some("POST"), ..to("api.test") }, false, false),
            (Request { path: Some("/v1/%2e%2e/admin"), ..to("api.test") }, false, false),
            (Request { port: Some(80), ..tunnel("api.test") }, false, false),
            (tunnel("api.test"), true, true),
            (tunnel("a.example.com"), true, true),
            (Request { phase: Some("setup"), task: Some("build"), ..to("setup.test") }, true, false),
            (Request { phase: Some("execution"), task: Some("build"), ..to("setup.test") }, false, false),
            (to("setup.test"), false, true),
            (to("old.test"), false, false),
            (Request { address: Some("10.8.3.4"), ..to("internal.test") }, true, false),
            (to("0xa9fea9fe"), false, false),
        ] {
            let decision = matcher.decide(&request);
            assert_eq!((decision.allowed, decision.unchecked), (allowed, unchecked), "{request:?}");
        }
    }
}
