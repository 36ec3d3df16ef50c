//! Against aiosmtpd, with Python's own parser reading the mail.

use std::process::Stdio;

use super::*;
use crate::support::{Running, TOLLBOOK, in_repository, token};

/// Gives the server, and a destination for it that lacks `ca` and `to`.
fn smtpd(site: &Site, mode: &str) -> (Running, String) {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    site.write("cert.pem", made.cert.pem());
    site.write("key.pem", made.signing_key.serialize_pem());
    site.write("expected-password", &token(7)[4..]);
    site.write("password", format!("{}\n", &token(7)[4..]));
    let mut command = site.command("python3");
    command.args(["-W", "ignore"]).arg(in_repository("tests/alerts/smtpd.py")).arg(mode).stdout(Stdio::piped());
    let mut server = Running(command.spawn().unwrap());
    let port = BufReader::new(server.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let destination = format!(
        "[[deliver]]\nname = 'mail'\nsmtp = '127.0.0.1:{port}'\nfrom = 'Tollbook <audit@a.test>'\nretry = ['200ms']\n\
         user = 'tollbook'\npassword = {{ file = 'password' }}\n"
    );
    (server, destination)
}

fn inbox(site: &Site) -> Vec<Value> {
    site.files("inbox").iter().map(|path| serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()).collect()
}

#[test]
#[ignore = "needs Python's aiosmtpd"]
fn a_real_smtp_server_gets_a_deferred_alert_again_and_a_report_that_verifies() {
    let site = Site::new();
    let (_smtpd, destination) = smtpd(&site, "starttls");
    let server = serve(&site, &(destination + "ca = 'cert.pem'\nto = ['soc@a.test', 'lead@a.test']\n"));
    record(&site, [marked("r1", "critical", HOSTILE)]);
    let mails = eventually("three attempts", || Some(inbox(&site)).filter(|mails| mails.len() == 3));
    let attempts: Value = mails.iter().map(|mail| json!([mail["to"][0], mail["was_taken"]])).collect();
    assert_eq!(attempts, json!([["soc@a.test", false], ["lead@a.test", true], ["soc@a.test", true]]));
    assert!(mails.iter().all(|mail| mail["message-id"] == mails[0]["message-id"] && mail["bcc"].is_null()));
    assert_eq!(mails[0]["subject"], "Tollbook: CRITICAL finding, marked");
    assert_defanged(mails[0]["text"].as_str().unwrap());

    // Beside `serve`, one of the two sends it, and only one.
    configured(&site, &["report", "--seal"]).ok();
    server.stop();
    let mails = inbox(&site);
    assert!(mails.len() == 5 && mails[4]["text"].as_str().unwrap().contains("Trust in the data: "), "{mails:?}");
    site.run(&["verify", "--report", "attached.html", "--key", "vkey"]).ok();
    assert!(!site.stores(&token(7)[4..]) && !site.read("serve.log").contains(&token(7)[4..]));
}

#[test]
#[ignore = "needs Python's aiosmtpd"]
fn mail_needs_a_trusted_certificate_and_the_password_and_one_unknown_recipient_stops_no_other() {
    let site = Site::new();
    let (_smtpd, destination) = smtpd(&site, "implicit");
    let tried = |rest: &str, action: &str| {
        site.write("tollbook.toml", format!("{destination}tls = 'implicit'\n{rest}"));
        configured(&site, &["report", action])
    };
    let usual = "ca = 'cert.pem'\nto = ['soc@a.test']";
    tried("to = ['soc@a.test']", "--test-delivery").exits(2).says("certificate");
    tried(usual, "--test-delivery").exits(2).says("451").says("try again later");
    tried(usual, "--test-delivery").ok().says("ok      mail");
    tried("ca = 'cert.pem'\nto = ['nobody@a.test', 'soc@a.test']", "--seal")
        .exits(2)
        .says("nobody@a.test: it answered 550");
    assert_eq!(json!([inbox(&site).len(), standing(&site, 0)["abandoned"]]), json!([3, 1]));
    site.write("password", "wrong");
    tried(usual, "--test-delivery").exits(2).says("signing in: it answered 535");

    let site = Site::new();
    let (_smtpd, destination) = smtpd(&site, "none");
    site.write("tollbook.toml", destination + usual);
    configured(&site, &["report", "--test-delivery", "mail"]).exits(2).says("STARTTLS is not supported");
    assert!(inbox(&site).is_empty());
}

#[test]
#[ignore = "needs Python's aiosmtpd, and unshare to name the host"]
fn the_greeting_has_the_configured_name_or_the_hosts_or_the_senders_domain() {
    let site = Site::new();
    let (_smtpd, destination) = smtpd(&site, "starttls");
    let script = r#"hostname "$1" && exec "$0" report --test-delivery --config tollbook.toml"#;
    let deliver = |hostname: &str, setting: &str| {
        site.write("tollbook.toml", format!("{destination}ca = 'cert.pem'\nto = ['soc@a.test']\n{setting}"));
        site.run_program("unshare", &["--map-root-user", "--uts", "sh", "-c", script, TOLLBOOK, hostname])
    };
    deliver("gw.b.test", "").says("451");
    deliver("localhost", "").ok();
    deliver("gw.b.test", "ehlo = 'audit.c.test'").ok();
    deliver("gw.b.test", "ehlo = 'two words'").exits(2).says("`ehlo` is a host name");
    let names: Value = inbox(&site).iter().map(|mail| mail["ehlo"].clone()).collect();
    assert_eq!(names, json!(["gw.b.test", "a.test", "audit.c.test"]));
}
