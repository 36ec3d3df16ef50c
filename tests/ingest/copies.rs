//! A copy of sealed lines adds nothing, however it was cut and by whichever way it comes, and no real line is lost to that.

use std::ops::Range;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use crate::serve::Server;
use crate::support::{Ran, Site, eventually, gzip, lines, request, run_start, squid_lines};

const EACH_ONCE: &str = "SELECT count(*), count(DISTINCT path) FROM events";

fn ingest(site: &Site, text: impl AsRef<[u8]>, options: &[&str]) -> Ran {
    site.pipe(&[&["ingest", "-"], options].concat(), text).ok()
}

fn line(second: u32, path: &str) -> String {
    squid_lines(second..second + 1).replace(&format!("/{second} "), &format!("/{path} "))
}

fn erase(site: &Site, condition: &str) {
    site.run(&["erase", "--where", condition, "--reason", "private", "--yes"]).ok();
}

#[test]
fn a_copy_adds_only_its_new_lines_however_it_was_cut_joined_or_saved() {
    let (site, a, b) = (Site::new(), squid_lines(0..40), squid_lines(40..70));
    site.write("a", &a);
    site.write("b", &b);
    site.write("both", format!("{a}{b}"));
    site.run(&["ingest", "a", "b", "both"]).ok().says("both: squid (native), 0 events, 70 lines ingested before");
    let mixed_ends: String =
        a.lines().zip(["\r\n", "\n", " \t\n"].iter().cycle()).flat_map(|(line, end)| [line, end]).collect();
    for (copy, summary) in [
        (format!("{b}{a}{a}"), "0 events, 110 lines"),
        (squid_lines(35..40), "0 events, 5 lines"),
        (squid_lines(68..70).trim_end().into(), "0 events, 2 lines"),
        (squid_lines(0..42), "0 events, 42 lines"),
        (format!("\n{a}"), "0 events, 40 lines"),
        (mixed_ends, "0 events, 40 lines"),
        (squid_lines(60..100), "30 events, 10 lines"),
        (squid_lines(100..103) + &squid_lines(20..25) + &squid_lines(103..105), "5 events, 5 lines"),
    ] {
        let ran = ingest(&site, gzip(copy), &[]).says(&format!(", {summary} ingested before"));
        assert_eq!(ran.err, "");
    }
    assert_eq!(site.sql(EACH_ONCE), json!([[105, 105]]));
    site.keep_checkpoint("end");
    site.verify("end").ok();
}

#[test]
fn an_overlap_is_exact_in_logs_of_many_chunks_with_thousands_of_lines_to_a_second() {
    let site = Site::new();
    let busy = |numbers: Range<u32>| numbers.map(|n| line(n / 4000, &n.to_string())).collect::<String>();
    ingest(&site, busy(10_001..25_000), &[]);
    ingest(&site, busy(0..30_000), &[]).says("15,001 events, 14,999 lines ingested before");
    assert_eq!(site.sql(EACH_ONCE), json!([[30_000, 30_000]]));
}

#[test]
fn equal_lines_stay_within_a_log_across_a_rotation_and_from_two_proxies() {
    let (site, burst) = (Site::new(), line(9, "x") + &line(9, "y"));
    // Two workers that write in turn can repeat even a stretch.
    let first = squid_lines(0..6).repeat(2) + &burst.repeat(3);
    let (rotated, just_rotated) = (burst.repeat(2) + &line(10, "z"), burst.clone());
    let other_proxy = [line(0, "o"), squid_lines(1..2), line(2, "o"), squid_lines(3..5), line(5, "o")].concat();
    for (log, events) in [(first, 18), (just_rotated, 2), (other_proxy, 6), (squid_lines(2..3), 1)] {
        ingest(&site, log, &[]).says(&format!("(native), {events} event"));
    }
    // It has grown from the file that was read just after the rotation.
    ingest(&site, rotated, &[]).says("3 events, 2 lines ingested before");
    assert_eq!(site.count(), 30);
}

#[test]
fn a_health_check_that_two_proxies_log_at_the_same_seconds_stays() {
    let (site, checks) = (Site::new(), [10, 20, 30].map(|second| line(second, "health")).concat());
    for proxy in ["one", "two"] {
        ingest(&site, line(0, proxy) + &checks, &[]).says("4 events");
    }
}

#[test]
fn copies_within_one_second_of_a_busy_log_are_known_and_keep_erased_text_out() {
    let (site, busy) =
        (Site::new(), |numbers: Range<u32>| numbers.map(|n| line(0, &n.to_string())).collect::<String>());
    ingest(&site, busy(0..30), &[]);
    erase(&site, "path = '/10'");
    for (part, summary) in [(0..15, "0 events"), (20..30, "0 events"), (18..40, "10 events")] {
        ingest(&site, busy(part), &[]).says(&format!(", {summary}"));
    }
    assert!(site.sql(EACH_ONCE) == json!([[39, 39]]) && !site.stores("\"/10\""));
}

#[test]
fn lines_of_another_node_run_or_source_stay() {
    for option in ["--node", "--run", "--source"] {
        let site = Site::new();
        ingest(&site, squid_lines(0..20), &[option, "one"]);
        ingest(&site, squid_lines(5..20), &[option, "two"]).says("15 events");
        ingest(&site, squid_lines(6..20), &[option, "two"]).says("0 events");
        ingest(&site, squid_lines(1..20), &[]).says("0 events");
        assert_eq!(site.count(), 35);
    }
    let site = Site::new();
    for node in ["one", "two", "two"] {
        ingest(&site, squid_lines(0..20), &["--node", node]);
    }
    site.pipe(&["ingest", "-", "--supersede"], squid_lines(0..20)).exits(2).says("several nodes or runs");
    ingest(&site, squid_lines(0..20), &["--supersede", "--node=two", "--source=again"]);
    let rows = site.sql("SELECT node, source, count(*) FROM events GROUP BY 1, 2 ORDER BY 1");
    assert_eq!(rows, json!([["one", "squid", 20], ["two", "again", 20]]));
}

#[test]
fn erased_text_stays_out_also_without_the_cache_after_pruning_and_in_a_continuing_ledger() {
    let site = Site::new();
    ingest(&site, squid_lines(0..40), &[]);
    erase(&site, "path = '/10'");
    ingest(&site, squid_lines(0..15), &[]).says("0 events, 15 lines ingested before");
    assert_eq!(site.count(), 39);
    std::fs::remove_dir_all(site.path("data/cache")).unwrap();
    ingest(&site, squid_lines(9..12), &[]).says("0 events");
    site.write("data/cache/digests", "damaged");
    ingest(&site, squid_lines(8..12), &[]).says("0 events");
    let saved = std::fs::read(site.path("data/cache/digests")).unwrap();
    let (hash, summary) = saved.split_at(32);
    let mut summary: serde_json::Value = serde_json::from_slice(summary).unwrap();
    assert_ne!(std::mem::replace(&mut summary["segments"]["0"]["times"], json!([])), json!([]));
    site.write("data/cache/digests", [hash, summary.to_string().as_bytes()].concat());
    ingest(&site, squid_lines(8..13), &[]).says("0 events");

    site.run(&["prune", "--before", &jiff::Timestamp::now().to_string(), "--yes"]).ok();
    ingest(&site, squid_lines(7..12), &[]).says("0 events");
    site.run(&["init", "--origin", "test.example/next", "--continues", "data", "--dir", "next"]).ok();
    ingest(&site, squid_lines(6..12), &["--dir", "next"]).says("0 events");
    assert!(!site.stores("\"/10\""));
}

#[test]
fn a_start_of_a_log_that_has_no_digests_is_refused_once_some_of_that_log_is_erased() {
    let flow = |port| {
        format!(
            "[DESTROY] tcp 6 src=10.0.0.5 dst=192.0.2.7 sport={port} dport=443 src=192.0.2.7 dst=10.0.0.5 sport=443 dport={port}\n"
        )
    };
    let (site, untimed) = (Site::new(), |ports: Range<u32>| ports.map(flow).collect::<String>());
    ingest(&site, untimed(1000..1020), &[]).says("20 events");
    ingest(&site, untimed(1000..1002), &[]).says("lines from 1 on are now there twice");
    erase(&site, "src_port = 1010");
    site.pipe(&["ingest", "-"], untimed(1000..1015)).exits(2).says("could bring their text back");
    ingest(&site, untimed(1000..1021), &[]).says("1 event, 1 time estimated, 20 lines ingested before");
    assert_eq!(site.sql("SELECT count(*) FROM events WHERE src_port = 1010"), json!([[0]]));
}

#[test]
fn superseding_reads_again_the_lines_that_a_file_added_and_no_others() {
    let site = Site::new();
    for part in [0..20, 10..30, 12..18] {
        ingest(&site, squid_lines(part), &[]);
    }
    ingest(&site, squid_lines(10..30), &["--supersede", "--source=second"]).says("10 events");
    ingest(&site, squid_lines(0..20), &["--supersede"]).says("20 events");
    site.pipe(&["ingest", "-", "--supersede"], squid_lines(12..18)).exits(2).says("from other files");
    assert_eq!(site.sql(EACH_ONCE), json!([[30, 30]]));
    assert_eq!(site.sql("SELECT min(path), count(*) FROM events WHERE source = 'second'"), json!([["/20", 10]]));
}

#[test]
fn a_supersession_that_stops_short_is_completed_by_a_plain_reading() {
    let (site, text) = (Site::new(), squid_lines(0..20) + "cut off");
    ingest(&site, &text, &[]).says("1 unparsed line");
    site.write("log", &text);
    site.run(&["ingest", "log", "--supersede"]).ok().says("21 earlier records superseded").says("left for the next");
    ingest(&site, &text, &[]).says("1 unparsed line, 20 lines ingested before");
    assert_eq!(site.count(), 21);
}

#[test]
fn a_last_line_that_grew_is_sealed_whole_and_recognised_whole() {
    let (site, text) = (Site::new(), squid_lines(0..10));
    for grown in [text[..text.len() - 5].to_owned(), text.trim_end().into(), format!("{}  \n", text.trim_end())] {
        site.write("log", grown);
        site.run(&["ingest", "log"]).ok();
    }
    ingest(&site, squid_lines(5..10), &[]).says("0 events");
    assert_eq!(site.sql(EACH_ONCE), json!([[10, 10]]));
}

#[test]
fn the_same_lines_by_ingest_http_a_followed_file_and_a_fifo_are_sealed_once() {
    let site = Site::new();
    site.run_program("mkfifo", &["pipe"]).ok();
    ingest(&site, squid_lines(0..20), &[]);
    let server = Server::start(&site, "[[source]]\npath = 'log'\n[[source]]\npath = 'pipe'");
    let reply = server.post("/v1/events", "", squid_lines(10..30)).is(200).json();
    assert_eq!(json!([reply["events"], reply["known"], reply["duplicate"]]), json!([10, 10, false]));
    let own = site.sql("SELECT min(seq), max(seq) FROM events WHERE path LIKE '/2_'");
    assert_eq!(own, json!([[reply["first_seq"], reply["last_seq"]]]));
    for number in 30..35 {
        server.post("/v1/events", "", squid_lines(number..number + 1)).is(200);
    }
    ingest(&site, squid_lines(25..40), &[]).says("5 events, 10 lines ingested before");
    site.write("log", squid_lines(15..50));
    server.wait_for_events("log", 10);
    for (part, events) in [(45..60, 10), (52..70, 20)] {
        site.write("pipe", squid_lines(part));
        server.wait_for_events("pipe", events);
    }
    eventually("the count", || {
        server.get("/metrics", "").text().contains("known_lines_total{source=\"log\"} 25").then_some(())
    });
    server.stop();
    assert_eq!(site.sql(EACH_ONCE), json!([[70, 70]]));
}

#[test]
fn a_request_that_is_sent_again_is_sealed_once_unless_its_key_or_its_node_says_that_it_is_another() {
    let site = Site::new();
    let record = |name: &str| json!({"timeUnixNano": "1770000010000000001", "body": {"stringValue": name}});
    let export = |records| json!({"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]}).to_string();
    let send = |server: &Server, body: &str| {
        let reply = server.post("/v1/logs", "Content-Type: application/json\r\n", body).is(200);
        reply.header("tollbook-seq").unwrap().to_owned()
    };
    let requests = [
        export(vec![record(line(10, "a").trim())]),
        export(vec![record("unknown"); 2]),
        export(vec![json!({"body": {"stringValue": "untimed"}})]),
    ];
    let server = Server::start(&site, "");
    let first = requests.each_ref().map(|body| send(&server, body));
    drop(server);
    let server = Server::start(&site, "");
    assert_eq!(requests.each_ref().map(|body| send(&server, body)), first);
    assert_eq!(site.count(), 4);

    for (target, headers, is_duplicate) in [
        ("/v1/events", "", false),
        ("/v1/events", "", true),
        ("/v1/events?node=other", "", false),
        ("/v1/events", "Idempotency-Key: new\r\n", false),
    ] {
        assert_eq!(server.post(target, headers, line(20, "b")).is(200).json()["duplicate"], is_duplicate);
    }
    assert_eq!(site.count(), 7);
}

#[test]
fn lines_that_a_sandbox_sends_ahead_of_its_proxy_cannot_stand_in_for_ones_that_say_more() {
    let site = Site::new();
    let server = Server::start(&site, "");
    let named = lines((0..9).map(|second| request(second, "r1", "https://a.test/")));
    let hiding_the_host = "%25ts.%2503tu+%256tr+%25>a+%25Ss/%2503>Hs+%25<st+%25rm+%25{A}>h+%25[un+%25Sh/%25<a+%25mt";
    let hiding_the_host =
        hiding_the_host.replace('>', "%3E").replace('<', "%3C").replace('{', "%7B").replace('}', "%7D");
    server.post("/v1/events", "", &named).is(200);
    server.post("/v1/events", "", squid_lines(0..9)).is(200);
    let reply = server.post(&format!("/v1/events?logformat={hiding_the_host}"), "", squid_lines(10..19)).is(200);
    assert_eq!(reply.json()["events"], 9);
    ingest(&site, lines([run_start(0, "r1", json!({}))]) + &named, &[]).says("9 events");
    ingest(&site, squid_lines(0..9), &["--run", "r2"]).says("9 events");
    ingest(&site, squid_lines(10..19), &[]).says("9 events");
}

/// Where a cut falls within a second, or a part is very short, its lines are in doubt. Otherwise there is none.
#[test]
fn random_cuts_of_a_log_full_of_equal_lines_lose_none_and_repeat_none_that_is_beyond_doubt() {
    for seed in 0..8 {
        let (mut random, site, is_in_doubt) = (StdRng::seed_from_u64(seed), Site::new(), seed % 2 == 1);
        let mut second = 0;
        let mut next = || {
            second += u32::from(random.random_bool(0.4));
            (second, ["a", "b"][random.random_range(0..2)])
        };
        let log: Vec<(u32, &str)> = (0..400).map(|_| next()).collect();
        let mut is_given = vec![false; log.len()];
        for _ in 0..10 {
            // Without doubt, a part shares nothing with an earlier one, or at least five seconds.
            let (step, most) = if is_in_doubt { (1, 60) } else { (10, 4) };
            let place = |at: usize| if is_in_doubt { at } else { log.partition_point(|line| (line.0 as usize) < at) };
            let from = step * random.random_range(0..if is_in_doubt { 390 } else { 12 });
            let part = place(from)..place(from + step * random.random_range(1..=most)).min(log.len());
            // One file that holds the start of another is taken for the same file, grown.
            if log[part.start].0 == log[part.end - 1].0 {
                continue;
            }
            let mut text = ["", "\n"][random.random_range(0..2)].to_owned();
            for (second, path) in &log[part.clone()] {
                text += &line(*second, path).replace('\n', ["\n", "\r\n", "  \n", "\n\n"][random.random_range(0..4)]);
            }
            ingest(&site, if random.random_bool(0.5) { text.trim_end() } else { &text }, &[]);
            is_given[part].fill(true);
        }
        let mut expected = std::collections::BTreeMap::<(u32, &str), u64>::new();
        log.iter()
            .zip(&is_given)
            .filter(|(_, is_given)| **is_given)
            .for_each(|(it, _)| *expected.entry(*it).or_default() += 1);
        let rows = site.sql("SELECT count(*) FROM events GROUP BY end_time, path ORDER BY end_time, path");
        let sealed: Vec<u64> = rows.as_array().unwrap().iter().map(|row| row[0].as_u64().unwrap()).collect();
        let expected: Vec<u64> = expected.into_values().collect();
        assert_eq!(sealed.len(), expected.len(), "seed {seed}");
        assert!(sealed.iter().zip(&expected).all(|(sealed, real)| sealed >= real), "seed {seed} lost a line");
        assert!(is_in_doubt || sealed == expected, "seed {seed} repeated a line");
    }
}
