//! Export, then import, then the same requests against both.

use std::cell::Cell;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tollbook_policy::dialects::{self, Dialect, ExportOptions};
use tollbook_policy::{Matcher, Request};
use tollbook_schemas::policy::{Effect, Policy, Rule, Target};

use crate::{IMPORTABLE, as_policy, exactly, try_import};

const CASES: u32 = 256;

/// Each is what a few rules share: a name may come with all below it.
const COMMON_TARGETS: [&str; 8] = [
    "a.org",
    "*.a.org",
    "a.org *.a.org",
    "x.a.org",
    "x.a.org *.x.a.org",
    "*.x.a.org",
    "b.org *.b.org",
    "api-1.b.org *.api-1.b.org",
];
const RARE_TARGETS: [&str; 13] = [
    "*",
    "+.a.org",
    "api-*.b.org",
    "y.+.a.org",
    "y.x*.a.org",
    "*.+.a.org",
    "*.internal",
    "10.1.2.3",
    "10.0.0.0/8",
    "10.1.0.0/16",
    "0.0.0.0/0",
    "2001:db8::/32",
    "169.254.169.254",
];
/// A host, and the address that it resolved to.
const HOSTS: [(&str, Option<&str>); 15] = [
    ("a.org", None),
    ("x.a.org", None),
    ("x.a.org", Some("10.1.2.3")),
    ("z.a.org", Some("10.9.9.9")),
    ("y.x.a.org", None),
    ("y.z.a.org", None),
    ("b.org", None),
    ("api-1.b.org", None),
    ("api-1.x.b.org", None),
    ("other.org", None),
    ("metadata.google.internal", None),
    ("10.1.2.3", None),
    ("10.9.9.9", None),
    ("2001:db8::1", None),
    ("169.254.169.254", None),
];

/// Mostly left out, so that dialects with few conditions get policies that they can say.
fn seldom<T: Clone + Default + std::fmt::Debug + 'static>(values: Vec<T>) -> impl Strategy<Value = T> {
    prop_oneof![7 => Just(T::default()), 1 => select(values)]
}

fn words(lists: &[&str]) -> impl Strategy<Value = Vec<String>> + use<> {
    seldom(lists.iter().map(|list| list.split(' ').map(String::from).collect()).collect())
}

fn rules(dialect: Dialect) -> impl Strategy<Value = Vec<Rule>> {
    let targets = prop_oneof![3 => select(&COMMON_TARGETS[..]), 1 => select(&RARE_TARGETS[..])];
    let lists = (words(&["GET", "GET POST", "CONNECT"]), words(&["/v1/*", "/v1/x /up"]), words(&["one", "one two"]));
    let ports = seldom(vec![vec![443], vec![80, 443], vec![8080]]);
    let phase = seldom(vec![Some("setup".to_owned())]);
    let expires = seldom(["2026-01-01T00:00:00Z", "2027-01-01T00:00:00Z"].map(|it| it.parse().ok()).into());
    (prop::bool::weighted(0.3), targets, lists, ports, phase, expires).prop_map(
        move |(is_deny, targets, (methods, paths, tasks), ports, phase, expires)| {
            let ports =
                if ports.is_empty() && dialect == Dialect::HardenRunner && !is_deny { vec![443] } else { ports };
            let rule = |text: &str| Rule {
                ports: ports.clone(),
                methods: methods.clone(),
                paths: paths.clone(),
                tasks: tasks.clone(),
                phase: phase.clone(),
                expires,
                ..Rule::new(
                    if is_deny { Effect::Deny } else { Effect::Allow },
                    text.parse().map(Target::Host).or_else(|_| Target::cidr(text)).unwrap(),
                )
            };
            targets.split(' ').map(rule).collect()
        },
    )
}

fn requests<'a>(options: &ExportOptions<'a>) -> Vec<Request<'a>> {
    let tasks = options.task.map_or(vec!["one", "two", "three"], |task| vec![task]);
    let phases = options.phase.map_or(vec!["setup", "execution"], |phase| vec![phase]);
    let calls = [("CONNECT", None), ("GET", Some("/v1/x")), ("GET", Some("/up")), ("PUT", Some("/v1/y"))];
    let mut requests = Vec::new();
    for ((host, address), port) in HOSTS.into_iter().flat_map(|host| [80, 443, 8080].map(|port| (host, port))) {
        for (task, (method, path)) in tasks.iter().flat_map(|task| calls.map(|call| (*task, call))) {
            let (host, port, method, task) = (Some(host), Some(port), Some(method), Some(task));
            let request = Request { time: options.now, host, address, port, method, path, task, ..Request::default() };
            requests.extend(phases.iter().map(|phase| Request { phase: Some(phase), ..request }));
        }
    }
    requests
}

/// Gives how many policies were exported exactly and allow something, and how many only wider.
fn check(dialect: Dialect) -> (u32, u32) {
    let (exact, wider) = (Cell::new(0), Cell::new(0));
    let policies = prop::collection::vec(rules(dialect), 1..6).prop_map(|rules| Policy { rules: rules.concat() });
    let scopes = (prop::option::weighted(0.6, select(&["one", "two"][..])), prop::option::weighted(0.7, Just("setup")));
    let config = Config { cases: CASES, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() };
    let outcome = TestRunner::new(config).run(&(policies, scopes), |(policy, (task, phase))| {
        let options = ExportOptions { task, phase, ..exactly() };
        let is_exact = dialects::export(&policy, dialect, &options).is_ok();
        let Ok(exported) = dialects::export(&policy, dialect, &ExportOptions { allow_wider: true, ..options }) else {
            prop_assert!(!is_exact);
            return Ok(());
        };
        prop_assert_eq!(is_exact, exported.wider.is_empty());
        let imported = try_import(&exported.text, None).map_err(|it| TestCaseError::fail(format!("{it:?}")))?;
        prop_assert!(!is_exact || imported.wider.is_empty(), "{:?}\n{}", imported.wider, exported.text);
        let (before, after) = (Matcher::new(&policy), Matcher::new(&as_policy(&imported)));
        let mut allows_any = false;
        for request in requests(&options) {
            let (before, after) = (before.decide(&request).allowed, after.decide(&request).allowed);
            // Tools that do not resolve names say so in a note, and cannot be held to it.
            let is_excused =
                request.address.is_some() && exported.notes.iter().any(|it| it.text.contains("behind a name"));
            prop_assert!(before == after || (after && !is_exact) || is_excused, "{request:?}\n{}", exported.text);
            allows_any |= before;
        }
        let count = if is_exact { &exact } else { &wider };
        count.set(count.get() + u32::from(allows_any));
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{dialect}: {failure}"));
    (exact.get(), wider.get())
}

#[test]
fn export_then_import_decides_every_request_as_before_and_a_wider_export_denies_nothing_new() {
    for dialect in IMPORTABLE {
        let (exact, wider) = check(dialect);
        assert!(exact > CASES / 8 && wider > CASES / 25, "{dialect}: only {exact} exact and {wider} wider of {CASES}");
    }
}
