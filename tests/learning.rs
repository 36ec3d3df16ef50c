//! What `policy learn` marks for review, and what it offers in place of a list of hosts.

use serde_json::{Value, json};
use tollbook_policy::{Matcher, Request};
use tollbook_schemas::policy::Policy;

use crate::support::{Site, at, request, run_start, with};

pub(crate) const DAY: i64 = 86_400;

/// Ten runs of `research`, which each read a site of their own, and ten of `fix`, which work on `shop/web` and fetch a library.
/// The last of `fix` also pushes to a stranger's repository.
pub(crate) fn browsing_and_cloning() -> Vec<Value> {
    let runs = |n: i64| {
        let (research, fix, start) = (format!("w{n}"), format!("f{n}"), n * 600);
        let call = |run: &str, method: &str, url: &str| with(request(start + 1, run, url), json!({"method": method}));
        let mut events = vec![
            run_start(start, &research, json!({"task": "research", "browsing": true})),
            call(&research, "CONNECT", &format!("site{n}.test:443")),
            call(&research, "GET", &format!("https://site{n}.test/guide")),
            call(&research, "POST", "https://llm.test/v1/messages"),
            run_start(start, &fix, json!({"task": "fix", "repo": "https://github.com/Shop/web.git"})),
            call(&fix, "CONNECT", "github.com:443"),
            call(&fix, "GET", "https://github.com/shop/web.git/info/refs?service=git-receive-pack"),
            call(&fix, "POST", "https://github.com/shop/web.git/git-receive-pack"),
            call(&fix, "POST", "https://github.com/vendor/lib.git/git-upload-pack"),
            call(&fix, "GET", &format!("https://api.github.com/repos/shop/web/pulls/{n}")),
        ];
        events.extend((n == 9).then(|| call(&fix, "POST", "https://github.com/stranger/x.git/git-receive-pack")));
        events
    };
    (0..10).flat_map(runs).collect()
}

/// Whether the policy allows each `METHOD host/path` on port 443.
fn allows<const N: usize>(toml: &str, task: &str, requests: [&str; N]) -> [bool; N] {
    let matcher = Matcher::new(&Policy::from_toml(toml).unwrap());
    requests.map(|text| {
        let (method, url) = text.split_once(' ').unwrap();
        let (host, path) = url.split_at(url.find('/').unwrap());
        let (host, method, path, task) = (Some(host), Some(method), Some(path), Some(task));
        matcher.decide(&Request { host, port: Some(443), method, path, task, ..Request::default() }).allowed
    })
}

/// The comment above the rule for `host`, whether that is left out or not.
fn comment_on<'t>(toml: &'t str, host: &str) -> &'t str {
    toml.split("\n\n").find(|rule| rule.contains(&format!("host = \"{host}\""))).expect(toml).lines().next().unwrap()
}

#[test]
fn a_host_of_one_person_or_with_open_high_findings_of_any_rule_is_never_allowed_unmarked() {
    let run = |n: i64| {
        let (id, person) = (format!("r{n}"), format!("dev-{}", n % 3));
        let mut urls =
            vec!["https://common.test/", if n == 1 { "https://shared.test/odd" } else { "https://shared.test/" }];
        urls.extend(if n % 3 == 0 { &["https://own.test/", "https://notes.test/odd"][..] } else { &[] });
        let start = run_start(n * 600, &id, json!({"task": "t", "person": person}));
        [start].into_iter().chain(urls.into_iter().map(move |url| request(n * 600 + 1, &id, url)))
    };
    let site = Site::with((0..12).flat_map(run));
    // Its findings name no host: their events do.
    let rule = "/*\nid = 'odd_path'\nseverity = 'high'\nkey = ['actor']\ndescription = 'Odd.'\nnext_steps = 'Look.'\n*/\n\
                SELECT seq, time, run_id, actor, 'Odd.' AS summary FROM traffic WHERE path = '/odd'";
    site.write("data/mine/odd_path.sql", rule);
    site.write("data/tollbook.toml", "[detect]\nrules = ['mine']\n");

    let learned = site.run(&["policy", "learn"]).ok().says("left out with open high findings: notes.test.").out;
    assert!(comment_on(&learned, "common.test").starts_with("# 12 of 12 runs"), "{learned}");
    for (host, start, end) in [
        ("own.test", "# REVIEW: 4 of 12 runs", "; only dev-0 uses it"),
        ("shared.test", "# REVIEW: 12 of 12 runs", "; open high findings of odd_path"),
        ("notes.test", "# REVIEW, left out: 4 of", "; open high findings of odd_path; only dev-0 uses it"),
    ] {
        assert!(
            comment_on(&learned, host).starts_with(start) && comment_on(&learned, host).ends_with(end),
            "{learned}"
        );
    }
    assert_eq!(allows(&learned, "t", ["GET shared.test/", "GET own.test/", "GET notes.test/"]), [true, true, false]);

    for finding in site.findings("odd_path") {
        site.run(&["triage", "close", finding["id"].as_str().unwrap(), "--harmless", "--note", "ours"]).ok();
    }
    let learned = site.run(&["policy", "learn"]).ok().out;
    assert!(!learned.contains("open high") && allows(&learned, "t", ["GET notes.test/"]) == [true], "{learned}");
}

#[test]
fn a_task_that_browses_is_told_what_a_list_breaks_and_can_read_anywhere_and_write_to_named_hosts() {
    let site = Site::with(browsing_and_cloning());
    let requests = ["GET new.test/", "POST new.test/", "POST llm.test/x", "GET 10.0.0.1/", "GET 169.254.169.254/"];
    let list = site.run(&["policy", "learn"]).ok();
    let list = list
        .says("This task browses the web. A list of hosts would have broken 100% of runs (2 of the newest 2).")
        .says("That would have broken 0% of runs (0 of the newest 2). Add --read-anywhere");
    assert_eq!(allows(&list.out, "research", requests), [false, false, true, false, false]);

    let open = site.run(&["policy", "learn", "--read-anywhere"]).ok().says("data can still leave in URLs").out;
    assert_eq!(allows(&open, "research", requests), [true, false, true, false, false]);
    assert_eq!(allows(&open, "fix", requests), [false; 5]);
    let refused = site.run(&["policy", "learn", "--read-anywhere", "--task", "fix"]).exits(2);
    assert_eq!(refused.says("--read-anywhere would change nothing").out, "");
}

#[test]
fn a_code_host_can_be_narrowed_to_the_tasks_repositories_and_replay_agrees_with_the_breakage() {
    let site = Site::with(browsing_and_cloning());
    let requests = [
        "POST github.com/shop/web.git/git-receive-pack",
        "GET api.github.com/repos/shop/web/issues/7",
        "POST github.com/vendor/lib.git/git-upload-pack",
        "POST github.com/vendor/lib.git/git-receive-pack",
        "POST github.com/stranger/x.git/git-receive-pack",
        "GET api.github.com/repos/shop/web-secrets/issues/7",
        "GET api.github.com/repos/shop/web/../../stranger/x",
    ];
    let learn = |more: &[&str]| site.run(&[&["policy", "learn", "--task", "fix"], more].concat()).ok();
    let wide = learn(&[]).says("allow every repository on api.github.com, github.com").says("Add --own-repositories");
    assert_eq!(allows(&wide.out, "fix", requests), [true; 7]);

    let narrow = learn(&["--own-repositories"])
        .says("Breakage: 1 of 2 newer runs")
        .says("outside the task's own repositories: github.com/vendor/lib.git/git-upload-pack.");
    assert_eq!(allows(&narrow.out, "fix", requests), [true, true, true, false, false, false, false]);
    site.write("narrow.toml", narrow.out);
    site.run(&["policy", "replay", "narrow.toml", "--task", "fix"]).ok().says("blocked 1 of 51 requests");
}

#[test]
fn a_firewalls_record_of_connections_to_the_proxy_is_neither_learned_nor_replayed() {
    for proxy_port in [3128, 9999] {
        let run = |n: i64| {
            let (id, start) = (format!("r{n}"), n * 600);
            let connection = |second: i64, address: &str, port: u16| {
                json!({"time": at(start + second), "kind": "connection", "layer": "network", "run_id": id,
                       "dst_ip": address, "dst_port": port, "verdict": "allowed"})
            };
            let logged = with(request(start + 1, &id, "https://a.test/"), json!({"layer": "proxy"}));
            let declared = run_start(start, &id, json!({"task": "t"}));
            [declared, connection(1, "10.0.0.2", proxy_port), logged, connection(30, "10.0.0.7", 5432)]
        };
        let site = Site::with((0..3).flat_map(run));
        for table in ["requests", "request_contacts"] {
            let judged = site.sql(&format!("SELECT DISTINCT coalesce(host, dst_ip) FROM {table} ORDER BY 1"));
            assert_eq!(judged, json!([["10.0.0.7"], ["a.test"]]));
        }
        site.write("data/tollbook.toml", "[settings.proxy_bypass]\ndirect = '10.0.0.7'\n");
        let learned = site.run(&["policy", "learn"]).ok().out;
        assert!(learned.contains("10.0.0.7/32") && !learned.contains("10.0.0.2"), "{learned}");
        site.write("learned.toml", &learned);
        assert!(site.json(&["policy", "replay", "learned.toml"]).is_empty());
    }
}
