use hmac::{Hmac, KeyInit, Mac};

use super::*;

fn alerts(bodies: &[Value]) -> Value {
    bodies.iter().map(|body| json!([body["data"]["finding"]["run_id"], body["data"]["finding"]["severity"]])).collect()
}

#[test]
fn a_webhook_that_fails_at_first_gets_a_signed_alert_under_one_id_across_a_kill() {
    let (site, receiver) = (Site::new(), Receiver::start(&[("500 Broken", "")]));
    let configuration = receiver.as_webhook(&site, "siem");
    let server = serve(&site, &configuration);
    record(&site, [marked("r1", "high", "quoted text")]);
    eventually("a second attempt", || (receiver.seen().len() >= 2).then_some(()));
    configured(&site, &["status"]).ok().says("FAILING     delivery to siem: it answered 500 (1 waiting");
    assert!(!site.read("data/outbox/siem/state.json").contains("quoted text"));
    drop(server);

    // This one is sealed while nothing is there to see it.
    record(&site, [marked("r2", "critical", "more")]);
    receiver.recover();
    let _server = serve(&site, &configuration);
    assert_eq!(alerts(&receiver.taken(2)), json!([["r2", "critical"], ["r1", "high"]]));
    let mut ids = std::collections::BTreeSet::new();
    for seen in receiver.seen() {
        let [id, time, signature] =
            ["webhook-id", "webhook-timestamp", "webhook-signature"].map(|name| header(&seen.head, name).unwrap());
        let mac = Hmac::<sha2::Sha256>::new_from_slice(&signing_key()).unwrap();
        let mac = mac.chain_update(format!("{id}.{time}.{}", seen.body)).finalize().into_bytes();
        assert_eq!(signature, format!("v1,{}", BASE64.encode(&mac)));
        ids.insert(id.to_owned());
    }
    assert_eq!(ids.len(), 2);
    eventually("the failure to clear", || (standing(&site, 0)["problem"].is_null()).then_some(()));
    let secret = BASE64.encode(&signing_key());
    assert!(!site.stores(&secret) && !site.read("serve.log").contains(&secret));
}

#[test]
fn a_finding_is_an_alert_once_for_each_severity_and_history_and_hidden_ones_are_not() {
    let (site, receiver) = (Site::new(), Receiver::healthy());
    // It takes connections and never answers.
    let dead = TcpListener::bind("127.0.0.1:0").unwrap();
    let silent =
        receiver.as_webhook(&site, "dead").replace(&receiver.url, &format!("http://{}", dead.local_addr().unwrap()));
    record(&site, [marked("old", "critical", "history")]);
    let configuration = silent + &receiver.as_webhook(&site, "siem");
    let server = serve(&site, &configuration);
    site.run(&["run", "start", "hidden"]).ok();
    let suppress = ["suppress", "add", "--rule", "marked", "--run", "hidden", "--owner", "o", "--reason", "r"];
    site.write("data/tollbook.toml", "[detect]\nrules = ['../rules']");
    site.run(&[&suppress[..], &["--expires", "1d"]].concat()).ok();
    site.write("data/tollbook.toml", "");

    record(&site, [marked("a", "high", "1"), marked("b", "medium", "1"), marked("hidden", "high", "1")]);
    receiver.taken(1);
    record(&site, [marked("a", "high", "2"), marked("old", "critical", "2"), marked("b", "high", "2")]);
    receiver.taken(2);
    record(&site, [marked("a", "critical", "3")]);
    receiver.taken(3);
    eventually("the outbox to be saved", || (standing(&site, 1)["waiting"] == 0).then_some(()));
    server.stop();

    // What is sealed while a destination is switched off is history too.
    serve(&site, "").stop();
    record(&site, [marked("meanwhile", "high", "1")]);
    let _server = serve(&site, &configuration);
    record(&site, [marked("last", "high", "1")]);
    assert_eq!(alerts(&receiver.taken(4)), json!([["a", "high"], ["b", "high"], ["a", "critical"], ["last", "high"]]));
}

#[test]
fn retry_after_is_kept_a_redirect_is_not_followed_and_gone_stops_all_until_redeliver() {
    let script = [
        ("503 Busy\r\nRetry-After: 2", ""),
        ("307 Elsewhere\r\nLocation: /elsewhere", ""),
        ("410 Gone", "/services/a-secret-path is gone"),
    ];
    let (site, receiver) = (Site::new(), Receiver::start(&script));
    let server = serve(&site, &receiver.as_webhook(&site, "siem"));
    record(&site, [marked("r1", "high", "1")]);
    eventually("410", || standing(&site, 0)["problem"].as_str()?.contains("410").then_some(()));
    record(&site, [marked("r2", "high", "1")]);
    eventually("the second to wait", || (standing(&site, 0)["waiting"] == 2).then_some(()));
    let seen = receiver.seen();
    assert!(seen.len() == 3 && seen.iter().all(|it| it.head.starts_with("POST /services/")));
    assert!(seen[1].time - seen[0].time >= std::time::Duration::from_secs(2));
    server.stop();
    assert!(!site.stores("a-secret-path") && !site.read("serve.log").contains("a-secret-path"));

    receiver.recover();
    configured(&site, &["report", "--redeliver"]).ok().says("Delivered 2 messages to siem");
}

#[test]
fn an_erasure_reaches_a_report_that_waits_and_the_rest_of_it_is_still_sent() {
    let (site, receiver) = (Site::with([crate::report::leak("doomed", 1)]), Receiver::start(&[("500 Broken", "")]));
    site.write("tollbook.toml", receiver.as_webhook(&site, "siem") + "give_up_after = '1ms'\n");
    configured(&site, &["report", "--seal"]).exits(2).says("Sealed the report").says("given up: it answered 500");
    let holds = |path: &std::path::PathBuf| std::fs::read_to_string(path).unwrap().contains("drop-doomed");
    assert!(site.files("data/outbox").iter().any(holds));
    site.run(&["erase", "--run", "doomed", "--reason", "asked", "--yes"]).ok();
    assert!(!site.stores("drop-doomed"));

    receiver.recover();
    configured(&site, &["report", "--redeliver", "siem"]).ok();
    let [report] = &receiver.taken(1)[..] else { panic!("the erased finding was sent") };
    assert_eq!(json!([report["type"], report["data"]["text_removed"]]), json!(["report.sealed", true]));
}

#[test]
fn a_leak_that_is_posted_to_serve_reaches_the_webhook_with_no_other_command() {
    let (site, receiver) = (Site::new(), Receiver::healthy());
    let server = serve(&site, &format!("[http]\ntrusted = true\n{}", receiver.as_webhook(&site, "siem")));
    let leak = crate::support::with(crate::report::leak("r1", 1), json!({"time": jiff::Timestamp::now()}));
    server.post("/v1/events", "", crate::support::lines([leak])).is(200);
    let alert = receiver.taken(1).remove(0);
    assert_eq!(
        json!([alert["type"], alert["data"]["finding"]["rule"]]),
        json!(["finding.alerted", "query_exfiltration"])
    );
    assert!(!alert.to_string().contains(&crate::support::token(1)));
}

#[test]
fn a_closed_finding_that_grows_and_one_whose_suppression_ends_are_alerts() {
    let (site, receiver) = (Site::new(), Receiver::healthy());
    let _server = serve(&site, &receiver.as_webhook(&site, "siem"));
    record(&site, [marked("grows", "high", "1")]);
    let id = receiver.taken(1)[0]["data"]["finding"]["id"].as_str().unwrap().to_owned();
    site.run(&["triage", "close", &id]).ok();
    record(&site, [marked("grows", "high", "2")]);
    receiver.taken(2);

    site.write("data/tollbook.toml", "[detect]\nrules = ['../rules']");
    site.run(&["run", "start", "hidden"]).ok();
    let suppress = ["suppress", "add", "--rule", "marked", "--run", "hidden", "--owner", "o", "--reason", "r"];
    site.run(&[&suppress[..], &["--expires", "8s"]].concat()).ok();
    site.write("data/tollbook.toml", "");
    record(&site, [marked("grows", "high", "3"), marked("hidden", "high", "1")]);
    assert_eq!(alerts(&receiver.taken(3)), json!([["grows", "high"], ["grows", "high"], ["hidden", "high"]]));
}
