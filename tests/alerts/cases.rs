//! A case is one alert, and so is a rule that fails.

use serde_json::{Value, json};

use super::{Receiver, marked, record, serve};
use crate::support::{Site, eventually, lines, request, with};

fn to_one_host(numbers: std::ops::Range<u32>, severity: &str) -> Vec<Value> {
    numbers.map(|n| with(marked(&format!("r{n}"), severity, "s"), json!({"host": "drop.test"}))).collect()
}

#[test]
fn a_case_alerts_once_and_again_when_it_spreads_gets_worse_or_returns() {
    let (site, receiver) = (Site::new(), Receiver::healthy());
    let server =
        serve(&site, &format!("{}alerts = 'high'\n[detect]\nwatch = false", receiver.as_webhook(&site, "siem")));
    let told = |count| {
        let brief = |it: &Value| json!([it["data"]["finding"]["severity"], it["data"]["case_findings"]]);
        receiver.taken(count).iter().map(brief).collect::<Value>()
    };
    record(&site, to_one_host(0..3, "high"));
    assert_eq!(told(1), json!([["high", 3]]));
    record(&site, to_one_host(3..6, "high"));
    record(&site, to_one_host(6..12, "high"));
    assert_eq!(told(2), json!([["high", 3], ["high", 12]]));
    record(&site, to_one_host(12..13, "critical"));
    assert_eq!(told(3)[2], json!(["critical", 13]));
    site.run(&["triage", "close", receiver.taken(1)[0]["data"]["finding"]["case_id"].as_str().unwrap()]).ok();
    record(&site, to_one_host(13..14, "high"));
    assert_eq!(told(4)[3], json!(["high", 1]));
    server.stop();
}

#[test]
fn a_rule_that_fails_in_a_pass_is_an_alert_and_stays_in_the_status_through_later_passes() {
    let (site, receiver) = (Site::new(), Receiver::healthy());
    let header = "id = 'own'\nseverity = 'low'\nkey = ['actor']\nwatch = 'actors'\ndescription = 'd'\nnext_steps = 'n'";
    site.write(
        "rules/own.sql",
        format!("/*\n{header}\n*/\nSELECT seq, time, actor, CAST(query AS INT) AS number FROM traffic"),
    );
    let shipped = site.json(&["detect", "list"]).iter().map(|rule| rule["id"].clone()).collect::<Value>();
    let detect = format!("[detect]\nevery = '100ms'\nreview_every = '1d'\nrules = ['rules']\ndisabled = {shipped}");
    let server = serve(
        &site,
        &format!("{}alerts = 'high'\n[http]\ntrusted = true\n{detect}", receiver.as_webhook(&site, "siem")),
    );
    let send = |run: &str, query: &str| {
        server.post("/v1/events", "", lines([request(0, run, &format!("http://a.test/?{query}"))])).is(200)
    };
    let wait_for_findings = |count: u64| {
        let open = || site.sql("SELECT count(*) FROM findings WHERE status = 'open'");
        eventually("the findings", || (open() == json!([[count]])).then_some(()));
    };
    send("before", "1");
    wait_for_findings(1);
    send("poisoned", "one");
    let alert = receiver.taken(1).remove(0);
    assert_eq!((&alert["type"], &alert["data"]["rule"]), (&json!("rule.failed"), &json!("own")));
    send("after", "2");
    wait_for_findings(2);
    super::configured(&site, &["status"]).says("rule own").says("own.sql");
    assert_eq!(receiver.seen().len(), 1);
    server.stop();
}
