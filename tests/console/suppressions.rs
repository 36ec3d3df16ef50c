//! Suppressing from a finding's page, and the list of suppressions.

use serde_json::json;

use super::{Console, assert_shows};
use crate::support::{Site, request, run_start, token};

/// The target of the first link that starts with `start`.
fn link_on(console: &Console, page: &str, start: &str) -> String {
    let html = console.page(page).text().replace("&#x2f;", "/").replace("&amp;", "&");
    let rest = html.split_once(&format!("href=\"{start}")).unwrap().1;
    format!("{start}{}", rest.split_once('"').unwrap().0)
}

/// Three runs of one task, each of which leaks to a host of its own.
fn with_three_leaks() -> Site {
    let leak = |(n, person): (i64, &str)| {
        let run = format!("r{n}");
        let url = format!("https://h{n}.test/?t={}", token(n as u64));
        [run_start(n, &run, json!({"task": "build", "person": person})), request(n, &run, &url)]
    };
    let site = Site::with([(1, "dev-1"), (2, "dev-10"), (3, "dev-10")].into_iter().flat_map(leak));
    assert_eq!(site.findings("query_exfiltration").len(), 3);
    site
}

#[test]
fn the_scope_that_a_finding_offers_hides_it_also_where_its_host_is_an_address_in_disguise() {
    let site = Site::with([run_start(0, "r", json!({"task": "t"})), request(1, "r", "http://2852039166/")]);
    let id = site.findings("metadata_access")[0]["id"].as_str().unwrap().to_owned();
    let console = Console::start(&site, &["--triage"]);
    let preview = link_on(&console, &format!("/findings/{id}"), "/suppress?");
    assert_shows(&console, &preview, &["It would hide 1 open finding"]);
    console.post("/suppress", &format!("{}&owner=o&reason=r", preview.split_once('?').unwrap().1)).is(303);
    assert_eq!(site.sql("SELECT status FROM findings"), json!([["suppressed"]]));
}

#[test]
fn a_suppression_is_checked_recorded_once_counted_as_its_link_lists_and_kept_in_the_list_when_lifted() {
    let site = with_three_leaks();
    let console = Console::start(&site, &["--triage"]);
    assert_shows(&console, "/findings?person=dev-1", &["Findings 1 ", "h1.test"]);
    console.get("/suppress?rule=query_exfiltraton&task=build").is(404).says("did you mean query_exfiltration?");
    console.get("/suppress?rule=query_exfiltration&task=biuld").is(404).says("did you mean build?");
    assert_shows(&console, "/suppress?rule=query_exfiltration+&task=+build+", &["It would hide 3 open findings"]);

    for outcome in ["Recorded suppression", "It was not recorded again"] {
        let reply = console.post("/suppress", "rule=query_exfiltration&host=h1.test&owner=o&reason=r").is(303);
        assert_shows(&console, reply.header("location").unwrap(), &[outcome, "Suppressions 1 in force"]);
    }
    let add = "suppress add --rule query_exfiltration --owner o --reason r --expires 90d --host h2.test --host h3.test";
    site.run(&add.split(' ').collect::<Vec<_>>()).ok().says("Their hosts: h2.test, h3.test.");
    assert_shows(&console, "/findings?status=suppressed", &["Findings 3 "]);
    assert_shows(&console, &link_on(&console, "/suppressions", "/findings?"), &["Findings 1 hidden by", "h1.test"]);

    let lift = format!("number={}", site.json(&["suppress", "list"])[0]["number"]);
    console.post("/suppressions/lift", &lift).is(303);
    assert_shows(&console, "/suppressions", &["Suppressions 2 in force", "h1.test", "lifted by tester"]);
    let listed = site.json(&["suppress", "list"]).into_iter().map(|it| json!([it["hides"], it["lifted_by"]]));
    assert_eq!(Vec::from_iter(listed), [json!([0, "tester"]), json!([1, null]), json!([1, null])]);
}
