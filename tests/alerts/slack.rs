//! Against a mock, which answers as Slack documents.

use super::*;

pub(super) fn as_slack(site: &Site, receiver: &Receiver) -> String {
    site.write("slack.url", format!("{}\n", receiver.url));
    "[[deliver]]\nname = 'chat'\nslack = { file = 'slack.url' }\nretry = ['200ms']\n".into()
}

#[test]
fn hundreds_of_hostile_findings_are_one_plain_message_within_slacks_limits() {
    let (site, receiver) =
        (Site::new(), Receiver::start(&[("429 Slow\r\nRetry-After: 1", "rate_limited"), ("200 OK", "ok")]));
    let server = serve(&site, &as_slack(&site, &receiver));
    let long = HOSTILE.repeat(30);
    record(&site, (0..300).map(|n| marked(&format!("r{n}"), if n == 150 { "critical" } else { "high" }, &long)));
    let message = receiver.taken(1).remove(0);
    eventually("nothing to wait", || (standing(&site, 0)["waiting"] == 0).then_some(()));
    server.stop();
    assert_eq!(receiver.seen().len(), 2);
    assert_eq!(message["text"], "Tollbook: 300 findings (1 critical, 299 high)");

    let blocks = message["blocks"].as_array().unwrap();
    let texts: Vec<&str> = blocks.iter().map(|block| block["text"]["text"].as_str().unwrap()).collect();
    assert!(blocks.len() <= 50 && blocks.iter().all(|block| block["text"]["type"] == "plain_text"));
    assert!(texts.iter().all(|text| (1..=3000).contains(&text.len())) && texts[1].starts_with("CRITICAL"));
    assert!(texts.iter().any(|text| text.starts_with("And 290 more")));
    assert_defanged(&texts.join("\n"));
    assert!(!site.stores("a-secret-path") && !site.read("serve.log").contains("a-secret-path"));
}

#[test]
fn an_alert_names_the_person_links_to_its_page_and_gives_only_commands_that_can_be_pasted() {
    let (site, receiver) = (Site::new(), Receiver::healthy());
    let run = json!({"person": "dev-17", "repo": "acme/shop", "credentials": ["deploy-key"]});
    site.ingest([crate::support::run_start(0, "r1", run)]);
    site.write("rules/marked.sql", RULE);
    let settings = "[console]\nurl = 'https://tollbook.example.com'\n[detect]\nwatch = false\nrules = ['rules']\n";
    let _server = serve(&site, &(as_slack(&site, &receiver) + settings));
    record(&site, [crate::support::with(marked("r1", "high", "x"), json!({"host": "evil.test"}))]);
    let blocks = receiver.taken(1).remove(0)["blocks"].take();
    let (text, id) = (blocks[1]["text"]["text"].as_str().unwrap(), site.sql("SELECT id FROM findings")[0][0].take());
    assert!(text.contains("\nperson dev-17, repository acme/shop, run's credentials deploy-key\n"), "{text}");
    assert!(text.ends_with("\nNext: See `tollbook run show r1`."), "{text}");
    let link = format!("<https://tollbook.example.com/findings/{}|Open in the console>", id.as_str().unwrap());
    assert_eq!(blocks[2]["text"], json!({"type": "mrkdwn", "text": link}));
}

#[test]
fn a_stream_of_findings_is_paced_and_a_refused_message_is_not_repeated() {
    let (site, receiver) = (Site::new(), Receiver::start(&[("400 Bad", "invalid_payload"), ("200 OK", "ok")]));
    let _server = serve(&site, &(as_slack(&site, &receiver) + "digest_every = '1h'\n"));
    for n in 1..=3 {
        record(&site, [marked(&format!("r{n}"), "high", "x")]);
        eventually("a message", || (receiver.seen().len() == n).then_some(()));
    }
    for n in 4..=5 {
        record(&site, [marked(&format!("r{n}"), "high", "x")]);
    }
    eventually("two to wait", || (standing(&site, 0)["waiting"] == 2).then_some(()));
    assert_eq!(receiver.seen().len(), 3);
    configured(&site, &["status"]).ok().says("it answered 400, invalid_payload").says("1 abandoned");
}
