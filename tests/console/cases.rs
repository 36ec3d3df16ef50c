//! Cases in the queue, and judging them from a page that may be stale.

use serde_json::json;

use super::{Console, encoded};
use crate::silencing::runs;
use crate::support::{Site, token};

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
