//! Cases in the queue, and judging them from a page that may be stale.

use serde_json::json;

use super::{Console, assert_shows, encoded};
use crate::silencing::runs;
use crate::support::{Site, request, token, with};

const STATUSES: &str = "SELECT status, resolution FROM findings ORDER BY run_id";

fn leaks(numbers: std::ops::Range<usize>) -> Vec<serde_json::Value> {
    runs(numbers, "t", |run| run.get_each("t", [token(1)]))
}

/// The form that the queue sends with all its rows selected.
fn all_rows(html: &str) -> String {
    let values = |name: &'static str| {
        let inputs = html.split(&format!("name=\"{name}\" value=\"")).skip(1).collect::<Vec<_>>();
        inputs.into_iter().map(move |rest| format!("{name}={}", encoded(rest.split_once('"').unwrap().0)))
    };
    values("id").chain(values("shown")).collect::<Vec<_>>().join("&")
}

#[test]
fn a_case_is_one_row_and_a_stale_close_spares_a_confirmation_and_a_new_run() {
    let site = Site::with(leaks(0..3));
    let findings = site.findings("query_exfiltration");
    let console = Console::start(&site, &["--triage"]);
    let queue = console.page("/findings").says("3 findings in 3 runs").text();
    assert_eq!(queue.matches("name=\"id\"").count(), 1);
    let members = console.page(&format!("/findings?case={}", findings[0]["case_id"].as_str().unwrap())).text();
    assert_eq!(members.matches("name=\"id\"").count(), 3);

    site.run(&["triage", "confirm", findings[1]["id"].as_str().unwrap(), "--by", "colleague"]).ok();
    site.ingest(leaks(3..4));
    site.findings("query_exfiltration");
    let (resolved, confirmed, open) =
        (json!(["closed", "resolved"]), json!(["confirmed", null]), json!(["open", null]));
    for page in [&queue, &members] {
        let reply = console.post("/triage", &format!("{}&status=closed&next=/findings", all_rows(page))).is(303);
        console.page(reply.header("location").unwrap()).says("left as they are");
        assert_eq!(site.sql(STATUSES), json!([resolved, confirmed, resolved, open]));
    }
}

#[test]
fn a_case_called_harmless_in_the_console_covers_a_later_run_and_its_page_says_who_said_so() {
    let site = Site::with(leaks(0..1));
    site.findings("query_exfiltration");
    let console = Console::start(&site, &["--triage"]);
    console.post("/triage", &format!("{}&status=harmless", all_rows(&console.page("/findings").text()))).is(303);
    site.ingest(leaks(1..2));
    let later = site.findings("query_exfiltration").remove(1);
    assert_eq!(site.sql(STATUSES), json!([["closed", "harmless"], ["closed", "harmless"]]));
    console.page(&format!("/findings/{}", later["id"].as_str().unwrap())).says("called its case harmless");
}

#[test]
fn a_bulk_action_says_what_it_did_and_the_overview_puts_new_and_unjudged_cases_first() {
    let leak = |second, host: &str| request(second, host, &format!("https://{host}.test/?t={}", token(1)));
    let site = Site::with([leak(1, "a"), leak(2, "b")]);
    site.findings("query_exfiltration");
    let console = Console::start(&site, &["--triage"]);
    let form = format!("{}&status=confirmed&next=/findings", all_rows(&console.page("/findings").text()));
    let reply = console.post("/triage", &form).is(303);
    assert_shows(&console, reply.header("location").unwrap(), &["Confirmed 2 findings in 2 cases."]);

    site.ingest([leak(4, "unjudged")]);
    site.findings("query_exfiltration");
    let overview = console.page("/").text();
    let live = overview.split_once("data-source=\"").unwrap().1.split_once('"').unwrap().0;
    site.ingest([leak(3, "arrived")]);
    site.findings("query_exfiltration");
    let words = assert_shows(&console, live, &["1 new since this page was opened", "2 not yet judged"]);
    assert!(["arrived.test", "unjudged.test", " a.test"].map(|host| words.find(host).unwrap()).is_sorted());
}

#[test]
fn a_tile_counts_the_findings_of_its_list_and_the_overview_keeps_a_confirmed_case() {
    let leak = |second, host: &str| request(second, host, &format!("https://{host}.test/?t={}", token(1)));
    let site =
        Site::with((0..7).map(|n| leak(n, &format!("h{n}"))).chain([with(leak(8, "h1"), json!({"run_id": "again"}))]));
    let findings = site.findings("query_exfiltration");
    let confirmed = findings.iter().find(|it| it["host"] == "h0.test").unwrap();
    site.run(&["triage", "confirm", confirmed["id"].as_str().unwrap()]).ok();
    let console = Console::start(&site, &[]);
    assert_shows(&console, "/", &["high 8 findings in 7 cases", "confirmed"]);
    assert_shows(&console, "/findings?severity=high", &["Findings 8 in 7 cases"]);
    assert_shows(&console, "/findings?q=again", &["Findings 1 in 1 case", "also has 1 finding outside the filters"]);
}

#[test]
fn the_event_that_reopened_a_finding_is_on_its_page_also_beyond_those_that_it_cites() {
    let leak = |second, path: &str| request(second, "r", &format!("https://drop.test/{path}?t={}", token(1)));
    let site = Site::with((0..101).map(|second| leak(second, "judged")));
    let id = site.findings("query_exfiltration")[0]["id"].as_str().unwrap().to_owned();
    site.run(&["triage", "close", &id]).ok();
    site.ingest([leak(200, "later")]);
    site.findings("query_exfiltration");
    let console = Console::start(&site, &[]);
    assert_shows(&console, &format!("/findings/{id}"), &["Reopened by 1 new event", "drop.test /later"]);
}
