//! Plain topics of log lines, and the settings that reach librdkafka.

use serde_json::json;

use super::broker::{Tansu, mock, publish};
use super::port;
use crate::serve::Server;
use crate::support::{Site, eventually, squid_lines, token};

const EACH_ONCE: &str = "SELECT count(*), count(DISTINCT path) FROM events WHERE kind = 'http'";

fn read(site: &Site, address: &str) -> Server {
    Server::start(
        site,
        &format!("[detect]\nwatch = false\n[kafka]\nbrokers = '{address}'\n[[source]]\nname = 'logs'\ntopic = 'squid'"),
    )
}

#[test]
#[ignore = "needs Tansu, SeaweedFS and curl"]
fn lines_bare_or_in_a_shippers_json_are_sealed_once_across_kills() {
    let (tansu, site) = (Tansu::new("squid", 2), Site::new());
    let wrapped = |(number, line): (usize, &str)| match number % 3 {
        0 => line.replace("/0 ", &format!("/0?t={} ", token(1))),
        1 => json!({"file": "/var/log/squid/access.log", "host": "gw", "message": line, "source_type": "file"})
            .to_string(),
        _ => json!({"@timestamp": 1_770_000_000.5, "log": line}).to_string(),
    };
    for round in 0..4 {
        let server = read(&site, &tansu.address());
        let lines = squid_lines(round * 1000..round * 1000 + 1000);
        publish(&tansu.address(), "squid", round as i32 % 2, lines.lines().enumerate().map(wrapped));
        server.wait_for_events("logs", 1);
    }
    let server = read(&site, &tansu.address());
    eventually("the rest", || (site.count().as_u64()? >= 4000).then_some(()));
    server.stop();
    assert_eq!(json!([site.sql(EACH_ONCE), site.count()]), json!([[[4000, 4000]], 4000]));
    assert!(!site.stores(&token(1)));
}

#[test]
fn messages_that_expired_unread_and_a_broker_that_lost_its_log_are_gaps() {
    let (broker, site) = (mock(&[("squid", 1)]), Site::new());
    let address = broker.bootstrap_servers();
    publish(&address, "squid", 0, squid_lines(0..10).lines());
    read(&site, &address).wait_for_events("logs", 10);
    // The mock keeps only the last few megabytes.
    for number in 10..30 {
        publish(&address, "squid", 0, [squid_lines(number..number + 1) + &" ".repeat(600_000)]);
    }
    let server = read(&site, &address);
    eventually("the rest", || (server.source("logs")["lag_messages"] == 0).then_some(()));
    drop(server);
    let expired = 30 - site.sql(EACH_ONCE)[0][0].as_u64().unwrap();
    let gaps = "SELECT detail FROM events WHERE kind = 'gap' ORDER BY seq";
    assert_eq!(
        site.sql(gaps),
        json!([[format!("{expired} messages of partition 0 of squid expired unread, from offset 10")]])
    );

    let fresh = mock(&[("squid", 1)]);
    publish(&fresh.bootstrap_servers(), "squid", 0, squid_lines(30..32).lines());
    read(&site, &fresh.bootstrap_servers()).wait_for_events("logs", 2);
    assert!(site.sql(gaps)[1][0].as_str().unwrap().contains("the broker has lost messages"));

    // This one has grown past the ledger's place before it is seen.
    let longer = mock(&[("squid", 1)]);
    publish(&longer.bootstrap_servers(), "squid", 0, squid_lines(32..40).lines());
    read(&site, &longer.bootstrap_servers()).wait_for_events("logs", 8);
    assert!(site.sql(gaps)[2][0].as_str().unwrap().contains("the broker has lost messages"));
    assert_eq!(site.sql(EACH_ONCE), json!([[40 - expired, 40 - expired]]));
}

#[test]
fn mistakes_in_the_settings_are_named_and_tls_and_sasl_are_built_in() {
    let site = Site::new();
    let address = format!("127.0.0.1:{}", port());
    let (kafka, source) = (format!("[kafka]\nbrokers = '{address}'\n"), "[[source]]\nname = 'logs'\ntopic = 'squid'\n");
    for (configuration, words) in [
        (source.to_owned(), "`brokers` under [kafka]"),
        (format!("{kafka}settings.sasl.pasword = 'hunter2'\n{source}"), "refuses `sasl.pasword`"),
        (format!("{kafka}settings.'enable.auto.commit' = true\n{source}"), "cannot be changed"),
        (
            format!("{kafka}settings.sasl.password = {{ env = 'TOLLBOOK_NOT_SET' }}\n{source}"),
            "TOLLBOOK_NOT_SET is not set",
        ),
        (format!("{kafka}[[source]]\ntopic = 'a/b'"), "not a valid topic name"),
        (format!("{kafka}[[source]]\nbatches = 'a'\ntrusted = true"), "only `name` and `partitions`"),
        (format!("{kafka}{source}[[source]]\ntopic = 'squid'\npartitions = [1]"), "an earlier source reads"),
    ] {
        site.write("tollbook.toml", configuration);
        let ran = site.run(&["serve", "--config", "tollbook.toml", "--listen", "0"]).exits(2).says(words);
        assert!(!ran.err.contains("hunter2"), "{}", ran.err);
    }
    site.run(&["collect", "--dir", "elsewhere"]).exits(2).says("collector init");

    site.write("password", "hunter2\r\n");
    let secure = "[kafka.settings]\n'security.protocol' = 'SASL_SSL'\nsasl.mechanism = 'SCRAM-SHA-512'\nsasl.username = 'u'\n\
                  sasl.password = { file = 'password' }\n";
    let server = Server::start(&site, &format!("{kafka}{secure}{source}"));
    let problem = eventually("a problem", || server.source("logs")["problem"].as_str().map(str::to_owned));
    assert!(problem.contains(&format!("sasl_ssl://{address}")) && problem.contains("Connection refused"), "{problem}");
    server.stop();
}
