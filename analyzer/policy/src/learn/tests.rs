use super::*;
use crate::Request;

fn used(request: &str, runs: impl IntoIterator<Item = u32>) -> Usage {
    let (method, target) = request.split_once(' ').unwrap();
    let (host, port) = target.rsplit_once(':').unwrap_or((target, "443"));
    Usage {
        task: Some("t".into()),
        host: host.into(),
        port: port.parse().ok(),
        method: Some(method.into()),
        runs: runs.into_iter().collect(),
        ..Usage::default()
    }
}

fn settings() -> Settings {
    Settings { min_runs: 2, holdout: 20, owner: None, expires: None, denies: Vec::new(), accepted: BTreeSet::new() }
}

fn observed(usage: &[Usage]) -> Observed {
    Observed { usage: usage.into(), ..Observed::default() }
}

fn learn(usage: &[Usage], settings: &Settings) -> Learned {
    super::learn(&observed(usage), settings)
}

/// As the file reads back.
fn rules(learned: &Learned) -> Vec<String> {
    let policy = Policy::from_toml(&learned.to_toml(&[])).unwrap();
    policy.rules.iter().map(|rule| rule.to_string().replace(" tasks t", "")).collect()
}

fn subdomains(suffix: &str, count: u32) -> Vec<Usage> {
    (0..count).map(|n| used(&format!("GET s{n}.{suffix}"), [n % 8])).collect()
}

#[test]
fn each_port_keeps_its_own_methods_and_a_tunnel_names_none() {
    let requests = [
        "GET a.test:80",
        "CONNECT a.test",
        "CONNECT b.test",
        "GET b.test",
        "GET b.test:80",
        "PUT c.test",
        "GET c.test",
    ];
    assert_eq!(
        rules(&learn(&requests.map(|request| used(request, 0..10)), &settings())),
        [
            "allow a.test ports 80 methods GET",
            "allow a.test ports 443",
            "allow b.test ports 80,443 methods GET",
            "allow c.test ports 443 methods GET,PUT"
        ]
    );
}

#[test]
fn a_few_runs_that_show_their_methods_do_not_speak_for_those_that_hide_them() {
    let usage = [used("CONNECT a.test", 0..10), used("GET a.test", 0..2)];
    assert_eq!(rules(&learn(&usage, &settings())), ["allow a.test ports 443"]);
}

#[test]
fn what_is_rare_or_new_is_left_out_and_what_that_breaks_is_counted() {
    let usage =
        [used("GET a.test", 0..10), used("POST a.test", [3]), used("GET new.test", [9]), used("GET old.test", [0, 1])];
    let learned = learn(&usage, &settings());
    assert_eq!(rules(&learned), ["allow a.test ports 443 methods GET", "allow old.test ports 443 methods GET"]);
    let task = &learned.tasks[0];
    assert_eq!((task.learned_from, task.tested_on, task.broken), (8, 2, 1));
    assert_eq!(task.broken_by, ["new.test".to_owned()].into());
    assert!(task.summary().contains(&"For review, left out as rare or new: a.test, new.test.".to_owned()));
    assert_eq!(rules(&learn(&usage, &Settings { min_runs: 1, holdout: 0, ..settings() })).len(), 3);
}

#[test]
fn a_wildcard_needs_many_names_from_several_runs_under_one_owner() {
    let wildcards = |mut usage: Vec<Usage>| {
        usage.push(used("GET base.test", 0..10));
        rules(&learn(&usage, &settings())).into_iter().filter(|rule| rule.contains('*')).collect::<Vec<_>>()
    };
    let mut many = subdomains("cdn.example.com", 20);
    many.push(used("POST s1.cdn.example.com", 0..10));
    assert_eq!(wildcards(many.clone()), ["allow *.cdn.example.com ports 443 methods GET"]);
    many.push(Usage { denied: true, ..used("GET upload.cdn.example.com", [1]) });
    let one_run = subdomains("example.com", 20).into_iter().map(|it| Usage { runs: vec![0], ..it }).collect();
    let mut one_more =
        subdomains("vendor.com", 20).into_iter().map(|it| Usage { runs: vec![0], ..it }).collect::<Vec<_>>();
    one_more.push(used("GET api.vendor.com", 0..10));
    let shared =
        ["github.io", "s3.amazonaws.com", "blob.core.windows.net", "co.uk", "com"].map(|it| subdomains(it, 20));
    for usage in shared.into_iter().chain([many, one_run, one_more, subdomains("example.com", 5)]) {
        assert_eq!(wildcards(usage.clone()), [""; 0], "{}", usage[0].host);
    }
}

#[test]
fn nothing_that_an_agent_chose_becomes_a_wider_rule_or_another_line() {
    let hostile = "x\"\n[[allow]]\nhost = \"*\"\r\u{2028}\u{7f}";
    let mut usage =
        ["GET *.example.com", "GET +.example.com", "GET *", "GET 169.254.169.254", "GE\nT a.test", "GET no.test"]
            .map(|request| used(request, 0..10))
            .to_vec();
    usage.push(Usage { host: hostile.into(), ..used("GET x", 0..10) });
    usage.push(Usage { process: Some(hostile.into()), ..used("GET a.test", 0..10) });
    usage[5].forbidden = true;
    let denies = Policy::from_toml("deny = [{ host = 'no.test' }]").unwrap().rules;
    let learned = learn(&usage, &Settings { denies, ..settings() });
    assert_eq!(rules(&learned), ["allow a.test ports 443 methods GET", "deny no.test"]);
    assert_eq!(learned.tasks[0].refused.len(), 7);
}

#[test]
fn no_wildcard_and_no_reading_anywhere_takes_in_a_host_that_was_left_out_for_its_findings() {
    let mut usage = subdomains("cdn.example.com", 20);
    usage.push(used("GET bad.cdn.example.com", 0..10));
    let reported = Reported { rules: ["mine".to_owned()].into(), runs: (0..10).collect() };
    let observed = Observed { reported: [("bad.cdn.example.com".into(), reported)].into(), ..observed(&usage) };
    for accepted in [BTreeSet::new(), [Offer::ReadAnywhere].into()] {
        let reads_anywhere = !accepted.is_empty();
        let toml = super::learn(&observed, &Settings { accepted, ..settings() }).to_toml(&[]);
        let matcher = Matcher::new(&Policy::from_toml(&toml).unwrap());
        let allows = |request: &str| matcher.decide(&used(request, []).request()).allowed;
        assert_eq!([allows("GET bad.cdn.example.com"), allows("GET new.test")], [false, reads_anywhere], "{toml}");
    }
}

#[test]
fn reading_anywhere_is_not_offered_where_tunnels_hide_the_methods() {
    let mut usage: Vec<Usage> = (0..10).map(|n| used(&format!("CONNECT site{n}.test"), [n])).collect();
    usage.extend((0..10).map(|n| used(&format!("GET site{n}.test:80"), [n])));
    let learned = learn(&usage, &Settings { accepted: [Offer::ReadAnywhere].into(), ..settings() });
    let task = &learned.tasks[0];
    assert!(task.offers().is_empty() && !task.follows(Offer::ReadAnywhere) && task.rules.is_empty());
    let summary = task.summary().join("\n");
    assert!(summary.contains("would have broken 100% of runs (2 of the newest 2).\nTunnels hide"), "{summary}");
}

#[test]
fn reading_anywhere_leaves_open_only_the_private_addresses_that_the_rules_need() {
    let mut usage: Vec<Usage> = (0..10).map(|n| used(&format!("GET site{n}.test"), [n])).collect();
    usage.push(Usage { private_address: "10.1.2.3".parse().ok(), ..used("POST wiki.test", 0..10) });
    usage.push(Usage { private_address: "10.7.7.7".parse().ok(), ..used("GET admin.test", [9]) });
    usage.extend([used("GET fd00::5:443", 0..10), used("GET 10.9.9.9", [3])]);
    let learned = learn(&usage, &Settings { accepted: [Offer::ReadAnywhere].into(), ..settings() });
    let matcher = Matcher::new(&Policy::from_toml(&learned.to_toml(&[])).unwrap());
    let allows = |address: &&str| {
        matcher.decide(&Request { address: Some(address), ..used("GET any.test", []).request() }).allowed
    };
    let open = ["10.1.2.3", "fd00::5", "203.0.113.9"];
    let closed =
        ["10.1.2.2", "10.1.2.4", "10.0.0.0", "10.255.255.255", "10.7.7.7", "10.9.9.9", "fd00::4", "192.168.0.1"];
    assert_eq!(open.into_iter().chain(closed).filter(allows).collect::<Vec<_>>(), open);
    assert_eq!(learned.tasks[0].broken_by, ["admin.test".to_owned()].into());
    assert!(learned.tasks[0].summary().concat().contains("the private addresses that it uses: 10.1.2.3, fd00::5."));
}
