use jiff::Timestamp;

use super::*;
use crate::support::{flip_byte, request};

#[test]
fn after_downtime_one_report_covers_the_gap_and_its_files_verify() {
    let (site, receiver) = (Site::with([request(0, "r", "https://a.test/")]), Receiver::healthy());
    let destinations = receiver.as_webhook(&site, "siem") + "[[deliver]]\nname = 'files'\nfolder = 'out'\n";
    let every = |schedule: &str| format!("{destinations}[[report]]\nname = 'often'\nschedule = '{schedule}'\n");
    site.write("tollbook.toml", every("0 0 1 1 *"));
    configured(&site, &["report", "--seal"]).ok();
    site.ingest([request(1, "r", "https://b.test/"), request(2, "r", "https://b.test/")]);

    // Three times pass while `serve` is down, and the next is a day away.
    let second = |after: i64| Timestamp::from_second(Timestamp::now().as_second() + after).unwrap();
    let times = eventually("room in a minute", || {
        Some([1, 2, 3].map(second)).filter(|times| times[0].as_second() / 60 == times[2].as_second() / 60)
    });
    let schedule = format!("{}-{} * * *", times[0].strftime("%-S"), times[2].strftime("%-S %-M %-H"));
    eventually("them to pass", || (Timestamp::now() > times[2]).then_some(()));
    let server = Server::start(&site, &every(&schedule));
    let reports = receiver.taken(2);
    let next: Timestamp = eventually("the next to be planned", || {
        server.get("/v1/status", "").json()["next_reports"]["often"].as_str()?.parse().ok()
    });
    assert!(next > second(3600));
    let files = eventually("the files", || {
        Some(site.files("out")).filter(|it| it.len() == 6 && it.iter().all(|path| path.extension().unwrap() != "new"))
    });
    server.stop();

    let [first, made_up] = [0, 1].map(|number| &reports[number]["data"]["report"]);
    assert_eq!(json!([made_up["since"], made_up["counts"]["events"]]), json!([first["until"], 2]));
    site.write("posted.json", reports[1]["data"]["files"][0]["content"].as_str().unwrap());
    for file in files.iter().chain([&site.path("posted.json")]) {
        site.run(&["verify", "--key", "vkey", "--report", file.to_str().unwrap()]).ok();
    }
}

#[test]
fn a_scheduled_report_that_fails_is_an_alert() {
    let (site, receiver) = (Site::with([request(0, "r", "https://a.test/")]), Receiver::healthy());
    site.write("data/ledger/stray", "x");
    let configuration = receiver.as_webhook(&site, "siem") + "[[report]]\nname = 'often'\nschedule = '* * * * * *'\n";
    let _server = Server::start(&site, &configuration);
    let alert = receiver.taken(1).remove(0);
    assert_eq!(json!([alert["type"], alert["data"]["name"]]), json!(["report.failed", "often"]));
    assert!(alert["data"]["cause"].as_str().unwrap().contains("fails verification"));
    configured(&site, &["status"]).ok().says("FAILING     report often");

    std::fs::remove_file(site.path("data/ledger/stray")).unwrap();
    let report = receiver.taken(2).remove(1);
    assert_eq!(json!([report["type"], report["data"]["report"]["counts"]["events"]]), json!(["report.sealed", 1]));
}

#[test]
fn the_alert_goes_out_also_when_the_ledger_cannot_be_opened() {
    let (site, receiver) = (Site::new(), Receiver::healthy());
    site.write("tollbook.toml", receiver.as_webhook(&site, "siem"));
    flip_byte(&site.path("data/ledger/00000000000000000000.segment"), |_| 30);
    configured(&site, &["report", "--seal"]).exits(1);
    assert_eq!(receiver.taken(1)[0]["type"], "report.failed");
}

#[test]
fn a_report_says_when_serve_was_down_and_its_summary_in_slack_is_defanged() {
    let (site, receiver) = (Site::with([marked("r1", "medium", HOSTILE)]), Receiver::healthy());
    site.write("rules/marked.sql", RULE);
    drop(Server::start(&site, ""));
    Server::start(&site, &(slack::as_slack(&site, &receiver) + "[detect]\nrules = ['rules']")).stop();
    configured(&site, &["report", "--seal", "-o", "r.md"]).ok();
    let report = site.read("r.md");
    assert!(report.contains("serve ended abruptly after") && report.contains("serve was stopped at"), "{report}");
    let message = receiver.taken(1).remove(0);
    assert_eq!(message["text"], "Tollbook: report default, 1 new finding");
    assert_defanged(&message.to_string());
}
