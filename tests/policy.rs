//! The allowlist's life: applying, learning, replaying, explaining and linting.

use serde_json::{Value, json};
use tollbook_schemas::policy::Policy;

use crate::squid::Squid;
use crate::support::{Site, at, request, run_start, token, with};

/// Ten builds an hour apart: wheels in setup, then a model's API through a tunnel.
fn builds() -> Vec<Value> {
    let build = |n: i64| {
        let (run, start) = (format!("b{n}"), n * 3600);
        [
            run_start(start, &run, json!({"task": "build", "phase": "setup"})),
            with(
                request(start + 1, &run, "https://PyPI.org./simple/"),
                json!({"process": "pip", "dst_ip": "192.0.2.7"}),
            ),
            json!({"time": at(start + 2), "kind": "run_phase", "run_id": run, "phase": "execution"}),
            with(request(start + 3, &run, "llm.test:443"), json!({"method": "CONNECT", "process": "agent"})),
        ]
    };
    (0..10).flat_map(build).collect()
}

fn rules(text: &str) -> Vec<String> {
    Policy::from_toml(text).unwrap().rules.iter().map(ToString::to_string).collect()
}

fn columns(rows: &[Value], names: &[&str]) -> Value {
    rows.iter().map(|row| names.iter().map(|name| row[name].clone()).collect::<Value>()).collect()
}

fn apply(site: &Site, text: &str, second: i64, by: &str) {
    site.write("policy.toml", text);
    site.run(&["policy", "apply", "policy.toml", "--since", &at(second), "--by", by]).ok();
}

#[test]
fn learning_leaves_out_denials_and_leaking_runs_and_replay_agrees_with_its_breakage() {
    let mut events = builds();
    for (n, run) in [(1, "x1"), (2, "x2")] {
        events.push(run_start(n * 100, run, json!({"task": "build"})));
        events.push(request(n * 100 + 1, run, &format!("https://drop.test/?k={}", token(n as u64))));
        events.push(with(request(n * 3600 + 9, &format!("b{n}"), "https://no.test/"), json!({"verdict": "denied"})));
        let seen_by_firewall =
            json!({"kind": "connection", "url": null, "method": null, "dst_ip": "192.0.2.7", "dst_port": 443});
        events.push(with(request(n * 3600 + 1, &format!("b{n}"), ""), seen_by_firewall));
    }
    events.push(with(request(3 * 3600 + 9, "b3", "https://rare.test/"), json!({"process": "curl"})));
    events.push(with(request(9 * 3600 + 9, "b9", "https://new.test/"), json!({"process": "npm"})));
    events.extend([run_start(0, "o", json!({"task": "other"})), request(1, "o", "https://other.test/")]);
    let site = Site::with(events);

    let learned = site.run(&["policy", "learn", "--task", "build"]).ok();
    let learned = learned
        .says("learned from 8 runs")
        .says("Breakage: 1 of 2 newer runs (50.0%) would have had a request blocked, to new.test.")
        .says("left out as rare or new: new.test, rare.test.")
        .says("Left out 2 runs with a leak or bypass finding: x1, x2.")
        .says("# 10 of 10 runs, last used 2026-03-02 09:00 UTC, by pip\n[[allow]]");
    assert_eq!(
        rules(&learned.out),
        [
            "allow pypi.org ports 443 methods GET phase setup tasks build",
            "allow llm.test ports 443 phase execution tasks build"
        ]
    );

    site.write("learned.toml", learned.out);
    let blocked = site.json(&["policy", "replay", "learned.toml", "--task", "build"]);
    let unknown = "its run or host is unknown";
    assert_eq!(
        columns(&blocked, &["host", "run_id", "process", "reason"]),
        json!([
            ["192.0.2.7", "b1", null, unknown],
            ["192.0.2.7", "b2", null, unknown],
            ["drop.test", "x1", null, "no rule allows it"],
            ["drop.test", "x2", null, "no rule allows it"],
            ["new.test", "b9", "npm", "no rule allows it"],
            ["rare.test", "b3", "curl", "no rule allows it"],
        ])
    );
    let newer = ["policy", "replay", "learned.toml", "--fail-if-blocked", "--since", &at(8 * 3600)];
    site.run(&newer).exits(1).says("blocked 1 of 5 requests, to 1 host, in 1 of 2 runs");
    site.run(&["policy", "replay", "learned.toml", "--task", "biuld"]).exits(2).says("did you mean build?");
    assert_eq!(rules(&site.run(&["policy", "learn", "--min-runs=1", "--holdout=0"]).ok().out).len(), 5);
}

#[test]
fn a_tunnel_service_that_several_runs_used_is_not_learned() {
    let tunnel = |n: i64| {
        let fields = json!({"method": "CONNECT", "url": null, "host": "a-b.trycloudflare.com", "dst_port": 443});
        with(request(n * 3600 + 9, &format!("b{n}"), ""), fields)
    };
    let site = Site::with(builds().into_iter().chain((1..4).map(tunnel)));
    let learned =
        site.run(&["policy", "learn"]).ok().says("Left out 3 runs with a leak or bypass finding: b1, b2, b3.");
    assert!(rules(&learned.out).iter().all(|rule| !rule.contains("trycloudflare")), "{}", learned.out);
}

#[test]
fn learning_goes_on_from_savepoints_and_leaves_out_the_leaks_before_and_after_them() {
    let leak = |second, run: &str| {
        let url = format!("https://drop.test/?k={}", token(second as u64));
        [run_start(second, run, json!({"task": "build"})), request(second + 1, run, &url)]
    };
    let site = Site::with(builds().into_iter().chain(leak(100, "early")));
    site.run(&["detect", "--new"]).ok();
    site.ingest(leak(10 * 3600, "late"));
    let savepoints = std::fs::read(site.path("data/cache/detect")).unwrap();
    let resumed =
        site.run(&["policy", "learn"]).ok().says("Left out 2 runs with a leak or bypass finding: early, late.");
    assert_eq!(std::fs::read(site.path("data/cache/detect")).unwrap(), savepoints);

    // Only a pass from the start verifies the whole folder first.
    site.write("data/ledger/stray", "");
    assert_eq!(site.run(&["policy", "learn"]).ok().out, resumed.out);
    std::fs::remove_file(site.path("data/cache/detect")).unwrap();
    site.run(&["policy", "learn"]).exits(1).says("fails verification");
    std::fs::remove_file(site.path("data/ledger/stray")).unwrap();
    assert_eq!(site.run(&["policy", "learn"]).ok().out, resumed.out);
}

#[test]
fn the_command_in_a_broad_allowlist_finding_makes_a_list_that_ends_the_finding() {
    let site = Site::with(builds());
    apply(&site, "allow = [{ host = 'pypi.org' }, { host = 'llm.test' }, { host = '*.amazonaws.com' }]", -60, "a");
    let finding = site.findings("broad_allowlist").remove(0);
    let command: Vec<&str> = finding["details"]["command"].as_str().unwrap().split(' ').skip(1).collect();
    apply(&site, &site.run(&command).ok().out, -30, "a");
    assert_eq!(site.json(&["detect", "--rule", "broad_allowlist", "--rule", "policy_not_enforced"]), [Value::Null; 0]);
}

#[test]
fn a_rule_that_was_added_lately_is_judged_once_enough_runs_have_had_it() {
    for (added, findings) in [(4 * 3600, 1), (7 * 3600, 0)] {
        let (site, fitting) = (Site::with(builds()), "allow = [{ host = 'pypi.org' }, { host = 'llm.test' }");
        apply(&site, &format!("{fitting}]"), -60, "a");
        apply(&site, &format!("{fitting}, {{ host = '*.amazonaws.com' }}]"), added, "a");
        assert_eq!(site.findings("broad_allowlist").len(), findings);
    }
}

#[test]
fn a_report_clears_only_the_tasks_that_had_enough_runs_under_the_policy() {
    let advice = |site: &Site, rule: &str| {
        site.run(&["report", "-o", "r.md", "--rule", rule]).ok();
        site.read("r.md").split("## Allowlist advice").nth(1).unwrap().trim().lines().next().unwrap().to_owned()
    };
    let (site, fitting) = (Site::with(builds()), "allow = [{ host = 'pypi.org' }, { host = 'llm.test' }]");
    let lately = site.copy();
    apply(&lately, fitting, 7 * 3600, "a");
    assert!(advice(&lately, "broad_allowlist").starts_with("No task was judged. That takes 5 runs"));
    apply(&site, fitting, -60, "a");
    assert!(advice(&site, "broad_allowlist").starts_with("1 task had enough runs to be judged"));
    assert!(advice(&site, "stale_rule").starts_with("No task was judged, because"));
}

#[test]
fn what_a_kept_deny_rule_stops_is_not_learned_and_counts_as_breakage() {
    let site = Site::with(builds());
    apply(&site, "deny = [{ cidr = '192.0.2.0/24' }]", -60, "a");
    let learned = site.run(&["policy", "learn"]).ok().says("Breakage: 2 of 2 newer runs");
    assert_eq!(rules(&learned.out), ["allow llm.test ports 443 phase execution tasks build", "deny 192.0.2.0/24"]);
}

#[test]
fn log_and_diff_say_who_changed_what_and_when() {
    let site = Site::new();
    site.run(&["policy", "diff"]).exits(2).says("holds no policy");
    apply(&site, "allow = [{ host = 'a.test' }, { host = 'b.test' }]", 0, "first");
    apply(&site, "allow = [{ host = 'a.test' }, { host = 'c.test' }]", 60, "second");
    apply(&site, "allow = [{ host = 'c.test', owner = 'x' }, { host = 'a.test', expires = 2030-01-01 }]", 120, "third");
    assert_eq!(
        columns(&site.json(&["policy", "log"])[2..], &["version", "by", "since", "change", "rule", "was"]),
        json!([
            [2, "second", at(60), "removed", "allow b.test", null],
            [2, "second", at(60), "added", "allow c.test", null],
            [3, "third", at(120), "changed", "allow c.test", "no owner"],
            [3, "third", at(120), "changed", "allow a.test", "no expires"],
        ])
    );
    assert_eq!(
        columns(&site.json(&["policy", "diff", "1", "3"]), &["change", "rule", "by"]),
        json!([
            ["removed", "allow b.test", "second"],
            ["added", "allow c.test", "second"],
            ["changed", "allow a.test", "third"]
        ])
    );
    assert_eq!(site.json(&["policy", "diff"]).len(), 2);
    site.run(&["policy", "diff", "policy.toml"]).ok().says("0 changes from version 3 to policy.toml");
    site.run(&["policy", "diff", "1", "9"]).exits(2).says("there is no version 9");
}

#[test]
fn a_policy_reads_the_same_however_it_was_saved_and_a_mistake_applies_nothing() {
    let site = Site::new();
    apply(&site, "[[allow]]\nhost = 'xn--bcher-kva.example'\n", 0, "a");
    site.write("saved.toml", "\u{feff}[[allow]]\r\nhost = 'BÜCHER.example.'\r\n");
    site.run(&["policy", "apply", "saved.toml"]).ok().says("Nothing changed");
    site.write("wrong.toml", "[[allow]]\nhost = 'new.test'\n\n[[allow]]\nhost = 'b.test'\nmethod = ['GET']\n");
    for command in ["apply", "replay", "lint", "diff"] {
        site.run(&["policy", command, "wrong.toml"]).exits(2).says("wrong.toml:6: unknown field `method`");
    }
    site.write("empty.toml", "");
    site.run(&["policy", "apply", "empty.toml"]).exits(2).says("it is empty");
    site.run(&["policy", "apply", "saved.toml", "--since", "2199-01-01"]).exits(2).says("in the future");
    assert_eq!(site.sql("SELECT version, host FROM policy_rules"), json!([[1, "xn--bcher-kva.example"]]));
}

#[test]
fn explain_uses_the_version_then_in_force_and_its_exception_works() {
    let site = Site::with(builds());
    let first = "[[allow]]\nhost = 'pypi.org'\nphase = 'setup'\n\n[[deny]]\nhost = '*.bad.test'\n";
    apply(&site, first, -60, "first");
    apply(&site, &format!("{first}[[allow]]\nhost = 'llm.test'\n"), 3600, "second");
    let explain = |arguments: &[&str]| site.json(&[&["policy", "explain"], arguments].concat());
    let tunnels = site.sql("SELECT seq FROM events WHERE host = 'llm.test' ORDER BY time");
    let decided = [0, 1].map(|at| explain(&["--seq", &tunnels[at][0].to_string()]).remove(0));
    assert_eq!(
        columns(&decided, &["allowed", "version", "rule"]),
        json!([[false, 1, null], [true, 2, "allow llm.test"]])
    );
    assert_eq!(
        columns(&explain(&["x.BAD.test"]), &["rule", "line", "exception"]),
        json!([["deny *.bad.test", 5, null]])
    );

    let asked = ["https://pypi.org/simple/six/?x=1", "--run", "b1", "--phase", "execution"];
    site.run(&[&["policy", "explain"], &asked[..]].concat())
        .ok()
        .says("Denied by version 2")
        .says("Near miss, for its phase");
    let exception = explain(&asked)[0]["exception"].as_str().unwrap().to_owned();
    assert_eq!(
        rules(&exception),
        ["allow pypi.org ports 443 methods GET paths /simple/six/ phase execution tasks build runs b1"]
    );
    site.write("exception.toml", exception);
    let again =
        |more: &[&str]| explain(&[&asked[..], &["--policy", "exception.toml"], more].concat())[0]["allowed"].clone();
    assert_eq!([again(&[]), again(&["--at", "2199-01-01"])], [true, false]);
}

#[test]
fn lint_finds_a_rule_that_came_right_after_its_denial_and_passes_a_sound_list() {
    let denied = |second, url| with(request(second, "r1", url), json!({"verdict": "denied"}));
    let site = Site::with([denied(0, "https://slow.test/"), denied(900_000, "https://quick.test/")]);
    let rule = |host| format!("[[allow]]\nhost = '{host}'\nphase = 'setup'\nowner = 'a'\nexpires = 2199-01-01\n");
    apply(&site, &rule("base.test"), -60, "first");
    assert_eq!(site.json(&["policy", "lint", "--fail-on", "low"]), [Value::Null; 0]);
    apply(
        &site,
        &["base.test", "slow.test", "quick.test"].map(rule).join("").replace("phase = 'setup'\n", ""),
        900_300,
        "second",
    );
    assert_eq!(
        columns(&site.json(&["policy", "lint"]), &["check", "rule"]),
        json!([["both_phases", null], ["after_denial", "allow quick.test"]])
    );
    site.run(&["policy", "lint", "--fail-on", "medium"]).exits(1).says("second in version 2 5m after run r1's request");

    let bare = Site::empty();
    bare.write("list.toml", "allow = [{ host = 'a.test', phase = 'setup' }]");
    assert_eq!(columns(&bare.json(&["policy", "lint", "list.toml"]), &["check"]), json!([["no_owner"], ["no_expiry"]]));
}

#[test]
#[ignore = "needs squid"]
fn a_list_learned_from_a_real_squid_lets_the_same_work_through_it_and_nothing_new() {
    let site = Site::new();
    let work = |squid: &Squid| {
        [
            squid.request("GET", "origin.test", "/simple/six/", 0).0,
            squid.request("POST", "origin.test", "/upload", 100).0,
            squid.tunnel("mirror.test", 100).0,
        ]
    };
    let logging = Squid::start(&site, "http_access allow all", None);
    assert_eq!(work(&logging), [200; 3]);
    Squid::wait_for_lines(&site, 3);
    let origin_port = logging.origin_port;
    drop(logging);

    site.run(&["ingest", "squid/access.log"]).ok();
    site.write("learned.toml", site.run(&["policy", "learn"]).ok().out);
    site.write("learned.conf", site.run(&["policy", "export", "learned.toml", "--to", "squid"]).ok().out);
    let enforcing = Squid::start(&site, &format!("include {}", site.path("learned.conf").display()), Some(origin_port));
    assert_eq!(work(&enforcing), [200; 3]);
    let new =
        [("GET", "new.test"), ("PUT", "origin.test")].map(|(method, host)| enforcing.request(method, host, "/", 0).0);
    assert_eq!((new, enforcing.tunnel("new.test", 0).0), ([403; 2], 403));
}
