//! From collectors through Kafka into ledgers.

use std::ops::Range;

use serde_json::{Value, json};
use tollbook_ledger::{Hash, Note, SigningKey};

use super::broker::{Tansu, messages, mock, publish};
use crate::serve::Server;
use crate::support::{Site, TOLLBOOK, copy_tree, eventually, flip_byte, lines, request, run_start, squid_lines, token};

const TOPIC: &str = "tollbook";

struct Host {
    site: Site,
    key: String,
}

impl Host {
    /// It follows `access.log`. `kafka` is the rest of that table.
    fn new(name: &str, sealer: &Site, address: &str, kafka: &str) -> Self {
        let site = Site::empty();
        site.write("keys/fingerprint.key", sealer.read("keys/fingerprint.key"));
        site.write("access.log", "");
        let source = "[[source]]\nname = 'proxy'\npath = 'access.log'";
        site.write(
            "tollbook.toml",
            format!("[http]\ntrusted = true\n{source}\n[kafka]\nbrokers = '{address}'\n{kafka}"),
        );
        Self { key: site.run(&["collector", "init", name]).ok().out.trim().into(), site }
    }

    fn start(&self) -> Server {
        Server::launch(&self.site, self.site.command(TOLLBOOK), "collect")
    }

    fn log(&self, numbers: Range<u32>) {
        self.site.append("access.log", squid_lines(numbers));
    }

    /// Runs it until these lines are published.
    fn publish(&self, numbers: Range<u32>) {
        let collector = self.start();
        self.log(numbers.clone());
        collector.wait_for_events("proxy", numbers.len() as u64);
        collector.stop();
        assert_eq!(self.status()["spool_bytes"], 0, "{}", self.site.read("serve.log"));
    }

    fn status(&self) -> Value {
        serde_json::from_str(&self.site.run(&["status", "--format", "json"]).ok().out).unwrap()
    }

    /// Signed as `docs/kafka.md` says, and not by the product's code.
    fn batch(&self, partition: i32, first: u64, records: &[&str]) -> Vec<u8> {
        let key =
            SigningKey::from_private_text(&std::fs::read_to_string(&self.site.files("keys/collectors")[0]).unwrap())
                .unwrap();
        let payload =
            zstd::encode_all(records.iter().map(|record| format!("{record}\n")).collect::<String>().as_bytes(), 1)
                .unwrap();
        let heading = json!({
            "key": self.key, "stream": "by-hand", "topic": TOPIC, "partition": partition, "first": first, "count": records.len(),
            "acknowledged": 0, "sent": jiff::Timestamp::now(), "fingerprints": "", "payload": Hash::of(&payload),
        });
        [Note::signed(format!("tollbook batch v1\n{heading}\n"), &key).to_string().as_bytes(), &[0], &payload].concat()
    }
}

fn seal(site: &Site, address: &str, source: &str) -> Server {
    let kafka = format!("[kafka]\nbrokers = '{address}'\n[[source]]\nname = 'fleet'\nbatches = '{TOPIC}'\n{source}");
    Server::start(site, &format!("[detect]\nwatch = false\n{kafka}"))
}

fn second_ledger(first: &Site) -> Site {
    let site = Site::empty();
    site.write("keys/fingerprint.key", first.read("keys/fingerprint.key"));
    site.run(&["init", "--origin", "test.example/second"]).ok();
    site
}

#[track_caller]
fn wait_for(site: &Site, sql: &str, rows: Value) {
    let mut last = Value::Null;
    let has_come = (0..400).any(|_| {
        std::thread::sleep(std::time::Duration::from_millis(if last.is_null() { 0 } else { 300 }));
        last = site.sql(sql);
        last == rows
    });
    assert!(has_come, "{last} is not {rows}\n{}", site.read("serve.log"));
}

const BY_SOURCE: &str =
    "SELECT source, count(*), count(DISTINCT path) FROM events WHERE kind = 'http' GROUP BY 1 ORDER BY 1";
const LOSSES: &str = "SELECT source, dropped, detail FROM events WHERE kind IN ('gap', 'unparsed') ORDER BY seq";

#[test]
#[ignore = "needs Tansu, SeaweedFS and curl"]
fn three_collectors_and_two_sealers_seal_each_event_once_through_kills_and_report_what_is_forged_or_withheld() {
    let mut tansu = Tansu::new(TOPIC, 2);
    let (address, east) = (tansu.address(), Site::new());
    let west = second_ledger(&east);
    let hosts = [("a", 0), ("b", 0), ("c", 1)]
        .map(|(name, partition)| Host::new(name, &east, &address, &format!("partition = {partition}")));
    east.run(&["collector", "enroll", &hosts[0].key, &hosts[1].key]).ok();
    west.run(&["collector", "enroll", &hosts[2].key]).ok();
    let (mut first, second) = (seal(&east, &address, "partitions = [0]"), seal(&west, &address, "partitions = [1]"));
    let mut collectors = hosts.each_ref().map(|host| Some(host.start()));

    let mut logged = 0;
    let mut log_for_a_while = || {
        for _ in 0..10 {
            hosts.iter().for_each(|host| host.log(logged..logged + 100));
            logged += 100;
            std::thread::sleep(std::time::Duration::from_millis(150));
        }
    };
    log_for_a_while();
    collectors[0] = None;
    log_for_a_while();
    collectors[0] = Some(hosts[0].start());
    drop(first);
    log_for_a_while();
    first = seal(&east, &address, "partitions = [0]");
    tansu.kill();
    log_for_a_while();
    eventually("the collector to say so", || hosts[1].status()["collect"]["failing"]["publishing"].as_str().map(drop));
    eventually("the sealer to say so", || second.source("fleet")["problem"].as_str()?.contains(&address).then_some(()));
    // This one goes down with batches in its spool.
    collectors[2] = None;
    collectors[2] = Some(hosts[2].start());
    tansu.start();
    log_for_a_while();
    wait_for(&east, BY_SOURCE, json!([["a/proxy", 5000, 5000], ["b/proxy", 5000, 5000]]));
    wait_for(&west, BY_SOURCE, json!([["c/proxy", 5000, 5000]]));
    collectors.into_iter().flatten().for_each(Server::stop);
    assert_eq!(json!([east.sql(LOSSES), west.sql(LOSSES)]), json!([[], []]));

    // A man in the middle takes what c publishes, and passes on all but its first events.
    let (own, intercepted) = (hosts[2].site.read("tollbook.toml"), mock(&[(TOPIC, 2)]));
    hosts[2].site.write("tollbook.toml", own.replace(&address, &intercepted.bootstrap_servers()));
    hosts[2].publish(5000..5007);
    let withheld = messages(&intercepted.bootstrap_servers(), TOPIC, 1);
    hosts[2].site.write("tollbook.toml", own);
    hosts[2].publish(5007..5010);
    let genuine = messages(&address, TOPIC, 0).into_iter().max_by_key(Vec::len).unwrap();
    let mut forged = genuine.clone();
    *forged.last_mut().unwrap() ^= 1;
    publish(&address, TOPIC, 0, [&forged, &genuine]);
    hosts[0].publish(5000..5001);
    wait_for(&east, BY_SOURCE, json!([["a/proxy", 5001, 5001], ["b/proxy", 5000, 5000]]));
    wait_for(&west, BY_SOURCE, json!([["c/proxy", 5003, 5003]]));
    assert_eq!(west.sql(LOSSES), json!([["c", 7, "7 records that it published never came: numbers 5000-5006"]]));
    let both = ["--dir", "data", "--dir", west.path("data").to_str().unwrap()].map(str::to_owned);
    let both = both.each_ref().map(String::as_str);
    east.run(&[&["detect", "--rule", "collector_silent"], &both[..]].concat())
        .ok()
        .says("it is forged or changed")
        .says("7 records");

    publish(&address, TOPIC, 1, withheld);
    wait_for(&west, BY_SOURCE, json!([["c/proxy", 5010, 5010]]));
    [first, second].into_iter().for_each(Server::stop);
    east.run(&[&["verify", "--deep"], &both[..]].concat()).exits(3);
}

#[test]
fn only_enrolled_collectors_are_believed_and_one_that_is_enrolled_late_loses_nothing() {
    let (broker, site) = (mock(&[(TOPIC, 2)]), Site::new());
    let address = broker.bootstrap_servers();
    let (host, impostor) =
        (Host::new("a", &site, &address, "partition = 0"), Host::new("a", &site, &address, "partition = 0"));
    let sealer = seal(&site, &address, "");
    let refusals = "SELECT DISTINCT substr(detail, 22) FROM events WHERE kind = 'unparsed' ORDER BY 1";
    host.publish(0..5);
    wait_for(&site, refusals, json!([["a is not enrolled"]]));
    site.run(&["collector", "enroll", &host.key]).ok();
    site.run(&["collector", "enroll", &impostor.key]).exits(2).says("revoke that first");
    wait_for(&site, BY_SOURCE, json!([["a/proxy", 5, 5]]));

    let genuine = messages(&address, TOPIC, 0);
    impostor.publish(100..105);
    publish(&address, TOPIC, 1, &genuine);
    publish(
        &address,
        TOPIC,
        0,
        [&b"\xff"[..], b"", token(1).as_bytes()].into_iter().chain(genuine.iter().map(Vec::as_slice)),
    );
    host.publish(5..6);
    wait_for(&site, BY_SOURCE, json!([["a/proxy", 6, 6]]));
    let listed = &site.json(&["collector", "list"])[0];
    assert_eq!(json!([listed["records"], listed["missing"], listed["same_fingerprint_key"]]), json!([6, 0, true]));
    site.run(&["collector", "revoke", "a"]).ok();
    host.publish(6..7);
    let causes = [
        ["a is not enrolled"],
        ["a signed it for another topic or partition"],
        ["a was revoked"],
        ["it is forged, or the key has changed: a is enrolled with another"],
        ["it is no batch"],
    ];
    wait_for(&site, refusals, json!(causes));
    assert_eq!(site.sql(BY_SOURCE), json!([["a/proxy", 6, 6]]));

    site.run(&["collector", "enroll", &host.key]).ok();
    host.publish(7..8);
    wait_for(&site, BY_SOURCE, json!([["a/proxy", 8, 8]]));
    sealer.stop();
    assert_eq!(site.sql("SELECT detail FROM events WHERE kind = 'gap'"), json!([]));
    assert!(!site.stores(&token(1)));
}

#[test]
fn a_collector_that_is_taken_over_cannot_break_the_ledger_or_speak_for_another_node() {
    let (broker, site) = (mock(&[(TOPIC, 1)]), Site::new());
    let address = broker.bootstrap_servers();
    let host = Host::new("a", &site, &address, "");
    site.run(&["collector", "enroll", &host.key, "--node", "n1", "--no-runs"]).ok();
    let records = [
        r#"event {"time":"2026-03-02T00:00:00Z","kind":"http","source":"b/proxy","node":"n2","run_id":"victim"}"#,
        r#"run {"time":"2026-03-02T00:00:00Z","kind":"run_end","run_id":"victim"}"#,
        r#"event {"time":"9999-01-01T00:00:00Z","kind":"http"}"#,
        r#"event {"kind":7}"#,
        r#"triage {"finding":"f","status":"closed"}"#,
    ];
    publish(&address, TOPIC, 0, [host.batch(0, 0, &records), host.batch(0, 1 << 61, &[])]);
    let _sealer = seal(&site, &address, "");
    let sql =
        "SELECT kind, source, node, run_id, claimed_run_id, count(*) FROM events GROUP BY 1, 2, 3, 4, 5 ORDER BY 1";
    let rows = json!([
        ["gap", "a", "n1", null, null, 1],
        ["http", "a/b/proxy", "n1", null, "victim", 1],
        ["unparsed", "a", "n1", null, null, 4]
    ]);
    wait_for(&site, sql, rows);
    site.run(&["detect", "--rule", "collector_silent"]).ok();
}

#[test]
fn secrets_are_masked_on_the_host_and_those_that_only_the_sealer_knows_are_masked_there() {
    let (broker, site, canary) = (mock(&[(TOPIC, 1)]), Site::new(), Hash::of(b"canary").to_hex());
    let address = broker.bootstrap_servers();
    let host = Host::new("a", &site, &address, "");
    site.run(&["collector", "enroll", &host.key]).ok();
    site.pipe(&["secrets", "add", "plain"], &canary).ok();
    site.pipe(&["secrets", "add", "shaped"], token(2)).ok();
    let (_sealer, collector) = (seal(&site, &address, ""), host.start());
    host.site.run(&["run", "start", "r", "--task", "fix-tests", "--time", "2026-03-01"]).ok();
    let urls = [token(1), token(2), canary.clone()].map(|secret| format!("https://drop.test/?t={secret}"));
    let mut huge = request(9, "r", "https://huge.test/");
    ["command", "file", "tool"].iter().for_each(|field| huge[field] = json!("\u{1}".repeat(55_000)));
    let events = (0..).zip(&urls).map(|(second, url)| request(second, "r", url));
    collector.post("/v1/events", "", lines(events.chain([huge, run_start(0, "second", json!({}))]))).is(200);
    wait_for(
        &site,
        "SELECT class FROM event_secrets ORDER BY time",
        json!([["credential"], ["registered"], ["registered"]]),
    );
    assert_eq!(
        site.sql("SELECT task, flags FROM events JOIN runs USING (run_id) WHERE host = 'huge.test'"),
        json!([["fix-tests", "truncated"]])
    );
    let topic = Site::empty();
    topic.write("data/messages", messages(&address, TOPIC, 0).concat());
    assert_eq!(
        [&topic, &host.site, &site].map(|it| [it.stores("drop.test"), it.stores(&token(1))]),
        [[true, false]; 3]
    );
    assert!(!site.stores(&canary));
    host.site.run(&["sql", "SELECT 1"]).exits(2);
    host.site.run(&["ingest", "access.log"]).exits(2).says("a collector's folder");
}

#[test]
fn a_full_spool_holds_back_its_sources_and_empties_when_the_broker_returns() {
    let (broker, site) = (mock(&[(TOPIC, 1)]), Site::new());
    let host = Host::new("a", &site, &broker.bootstrap_servers(), "max_spool = '1 MiB'");
    site.run(&["collector", "enroll", &host.key]).ok();
    broker.broker_down(1).unwrap();
    let mut collector = host.start();
    let noise = |n: u32| {
        (0..1000).map(|part| Hash::of(format!("{n} {part}").as_bytes()).to_hex()).collect::<Vec<_>>().join("/")
    };
    let send = |collector: &Server, n| {
        collector.post("/v1/events", "", lines([request(0, "r", &format!("https://a.test/{}", noise(n)))]))
    };
    let taken = (0..100).take_while(|n| send(&collector, *n).status == 200).count();
    send(&collector, 100).is(503).says("the spool is full");
    let spooled =
        || host.site.files("data/spool").iter().map(|path| path.metadata().map_or(0, |it| it.len())).sum::<u64>();
    assert!((1 << 20..1_200_000).contains(&spooled()), "{}", spooled());
    host.log(0..10);
    collector.stop();
    collector = host.start();

    broker.broker_up(1).unwrap();
    let _sealer = seal(&site, &broker.bootstrap_servers(), "");
    wait_for(&site, BY_SOURCE, json!([["a/native", taken, taken], ["a/proxy", 10, 10]]));
    send(&collector, 100).is(200);
    eventually("the spool to shrink", || (spooled() < 200_000).then_some(()));
}

#[test]
fn a_damaged_spool_and_a_lost_one_are_gaps() {
    let (broker, site) = (mock(&[(TOPIC, 1)]), Site::new());
    let host = Host::new("a", &site, &broker.bootstrap_servers(), "");
    site.run(&["collector", "enroll", &host.key]).ok();
    host.site.run(&["run", "start", "damaged"]).ok();
    flip_byte(&host.site.files("data/spool")[0], |len| len - 3);
    host.publish(0..3);
    std::fs::remove_dir_all(host.site.path("data")).unwrap();
    assert_eq!(host.site.run(&["collector", "init", "a"]).ok().out.trim(), host.key);
    host.site.write("access.log", "");
    host.publish(3..5);
    let _sealer = seal(&site, &broker.bootstrap_servers(), "");
    wait_for(&site, BY_SOURCE, json!([["a/proxy", 5, 5]]));
    let gaps = site.sql(
        "SELECT source, detail LIKE '%new spool%', detail LIKE '%damaged' FROM events WHERE kind = 'gap' ORDER BY 1",
    );
    assert_eq!(gaps, json!([["a", true, false], ["a/spool", false, true]]));
}

#[test]
fn a_host_that_is_rolled_back_is_a_gap_and_its_new_events_are_no_replays() {
    let (broker, site) = (mock(&[(TOPIC, 1)]), Site::new());
    let address = broker.bootstrap_servers();
    let host = Host::new("a", &site, &address, "");
    site.run(&["collector", "enroll", &host.key]).ok();
    host.publish(0..3);
    copy_tree(&host.site.path("data"), &host.site.path("saved"));
    host.publish(3..9);
    let before = messages(&address, TOPIC, 0);
    std::fs::remove_dir_all(host.site.path("data")).unwrap();
    std::fs::rename(host.site.path("saved"), host.site.path("data")).unwrap();
    host.site.write("access.log", squid_lines(0..3));
    host.publish(20..22);
    publish(&address, TOPIC, 0, before);
    host.publish(22..23);
    let _sealer = seal(&site, &address, "");
    wait_for(&site, BY_SOURCE, json!([["a/proxy", 12, 12]]));
    assert_eq!(site.sql("SELECT detail LIKE '%back from 9 to 3%' FROM events WHERE kind = 'gap'"), json!([[true]]));
}

#[test]
fn a_partition_without_a_leader_is_named_and_holds_up_no_other() {
    let (broker, site) = (mock(&[(TOPIC, 2)]), Site::new());
    let host = Host::new("a", &site, &broker.bootstrap_servers(), "partition = 0");
    site.run(&["collector", "enroll", &host.key]).ok();
    broker.partition_leader(TOPIC, 1, None).unwrap();
    host.publish(0..3);
    let sealer = seal(&site, &broker.bootstrap_servers(), "");
    wait_for(&site, BY_SOURCE, json!([["a/proxy", 3, 3]]));
    eventually("the problem", || sealer.source("fleet")["problem"].as_str()?.contains("1 has no leader").then_some(()));
}

#[test]
fn a_partition_moves_between_ledgers_with_nothing_lost_or_doubled_and_is_never_read_by_two() {
    let (broker, east) = (mock(&[(TOPIC, 1)]), Site::new());
    let (address, west) = (broker.bootstrap_servers(), second_ledger(&east));
    let host = Host::new("a", &east, &address, "");
    [&east, &west].iter().for_each(|site| drop(site.run(&["collector", "enroll", &host.key]).ok()));
    let _first = seal(&east, &address, "");
    host.publish(0..10);
    wait_for(&east, BY_SOURCE, json!([["a/proxy", 10, 10]]));
    let second = seal(&west, &address, "");
    eventually("the second to hold back", || {
        second.source("fleet")["problem"].as_str()?.contains("test.example/log reads it").then_some(())
    });

    west.write("handover.json", east.run(&["partition", "release", TOPIC, "0"]).ok().out);
    let sealed_in_the_first = messages(&address, TOPIC, 0);
    host.publish(10..15);
    west.run(&["partition", "adopt", "handover.json"]).ok();
    publish(&address, TOPIC, 0, sealed_in_the_first);
    host.publish(15..16);
    wait_for(&west, BY_SOURCE, json!([["a/proxy", 6, 6]]));
    west.run(&["partition", "adopt", "handover.json"]).exits(2).says("already reads");
    assert_eq!(
        json!([east.sql(BY_SOURCE), east.sql(LOSSES), west.sql(LOSSES)]),
        json!([[["a/proxy", 10, 10]], [], []])
    );
}
