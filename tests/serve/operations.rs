//! Starting and stopping, other commands while it runs, a disk that fails, and what it does on a schedule.

use serde_json::json;
use tollbook_ledger::{Class, DataDir, Ledger};
use tollbook_schemas::{Heartbeat, ServeState};

use super::{Server, assert_each_once};
use crate::support::{Site, TOLLBOOK, at, eventually, in_repository, lines, request, squid_lines};
use crate::witness::Witness;

#[test]
fn a_bad_configuration_is_refused_with_its_line_before_anything_starts() {
    let site = Site::new();
    site.keep_checkpoint("before");
    site.write("short", "guessable");
    for (text, message) in [
        ("[[source]]\npath = 'a'\nfomat = 'squid'", "3: unknown field `fomat`"),
        ("\n[[source]]\npath = 'a'\nformat = 'sqid'", "2: there is no input format"),
        ("[[source]]\npath = 'a'\ntcp = 514", "1: a source needs one of"),
        ("[[source]]\nudp = 'gw:514'", "2: \"gw:514\" is not a port"),
        ("[[source]]\npath = 'a'\n[[source]]\npath = 'a'", "3: a source or a token is already named"),
        ("[serve]\nretention = 400", "2: 400 is not a length of time"),
        ("[http]\nlisten = '192.0.2.1:4318'", "2: to listen on 192.0.2.1:4318, beyond loopback, needs `tls`"),
        ("[http]\ngrpc_listen = '192.0.2.1:4317'", "2: to listen on 192.0.2.1:4317, beyond loopback, needs `tls`"),
        ("[http]\ntls = { certificate = 'short', key = 'short' }", "2: short holds no certificate"),
        (
            "[[token]]\nname = 't'\nfile = 'short'\nscopes = ['events']",
            "1: the token \"t\": it must be one word of at least 16",
        ),
        ("[[token]]\nname = 't'\nenv = 'X'\nscopes = ['admin']", "4: unknown variant `admin`"),
    ] {
        site.write("bad.toml", format!("\u{feff}{}", text.replace('\n', "\r\n")));
        site.run(&["serve", "--config", "bad.toml"]).exits(2).says(&format!("bad.toml:{message}"));
    }
    assert_eq!(site.run(&["checkpoint"]).out, site.read("before"));
}

#[test]
fn the_documented_configuration_is_accepted() {
    let (site, page) = (Site::new(), std::fs::read_to_string(in_repository("docs/serve.md")).unwrap());
    let examples: Vec<&str> = page.split("```toml\n").skip(1).map(|rest| rest.split_once("```").unwrap().0).collect();
    assert!(examples.len() > 1);
    for example in examples {
        site.write("example.toml", example);
        site.run(&["status", "--config", "example.toml"]).ok().says("not running");
    }
}

#[test]
fn commands_that_write_work_while_it_runs_and_a_new_secret_is_masked_at_once() {
    let site = Site::new();
    let server = Server::start(&site, "[http]\ntrusted = true");
    site.run(&["serve", "--listen", "0"]).exits(2).says("another `tollbook serve`");
    site.run(&["run", "start", "r1", "--task", "t", "--ip", "10.0.0.5", "--time", "2026-01-01"]).ok();
    site.run(&["run", "phase", "r1", "execution", "--time", "2026-01-02"]).ok();
    server.post("/v1/events", "", squid_lines(0..5)).is(200);
    site.pipe(&["ingest", "-"], squid_lines(5..10)).ok();
    let canary = blake3::hash(b"canary").to_hex();
    site.pipe(&["secrets", "add", "canary"], canary.as_str()).ok();
    server
        .post("/v1/events", "", lines([request(0, "r2", &format!("https://b.test/?v={canary}"))]))
        .is(200)
        .says("\"masked\":1");
    for command in [
        &["key", "rotate"][..],
        &["detect"],
        &["snapshot"],
        &["erase", "--where", "host = 'b.test'", "--reason", "x", "--yes"],
    ] {
        site.run(command).ok();
    }
    server.post("/v1/events", "", squid_lines(10..15)).is(200);

    let status: serde_json::Value = serde_json::from_str(&site.run(&["status", "--format", "json"]).ok().out).unwrap();
    assert_eq!([&status["serve"]["sources"][0]["events"], &status["serve"]["paused"]], [&json!(11), &json!(null)]);
    server.get("/metrics", "").is(200).says("tollbook_events_total{source=\"http\"} 11\n").says("tollbook_paused 0\n");
    server.stop();
    site.run(&["run", "end", "r1", "--time", &at(0)]).ok();
    assert_eq!(site.sql("SELECT DISTINCT run_id, phase FROM events"), json!([["r1", "execution"]]));
    assert!(!site.stores(&canary) && !site.stores("b.test"));
    assert_each_once(&site, 15);
}

#[test]
fn a_request_that_is_refused_while_a_command_holds_the_ledger_is_never_sealed() {
    let site = Site::new();
    let server = Server::start(&site, "");
    let (data, keys) = (DataDir::new(site.path("data")), tollbook_ledger::KeysDir::new(site.path("keys")));
    let home = tollbook_writer::Home::new(data, keys, Default::default());
    let session = home.open(&tollbook_writer::Silent).unwrap();
    server.post("/v1/events", "", squid_lines(0..5)).is(503);
    eventually("ill health", || (server.get("/healthz", "").status == 503).then_some(()));
    site.run(&["status"]).ok().says("PAUSED: another command holds the ledger");
    drop(session);
    eventually("acceptance", || (server.post("/v1/events", "", squid_lines(0..5)).status == 200).then_some(()));
    assert_each_once(&site, 5);
}

#[test]
fn a_disk_that_is_nearly_full_pushes_back_and_files_wait() {
    let (site, source) = (Site::new(), "[[source]]\nname = 'log'\npath = 'access.log'\n");
    site.write("access.log", squid_lines(0..5));
    let server = Server::start(&site, &format!("[serve]\nmin_free = '900000TB'\n{source}"));
    server.post("/v1/events", "", squid_lines(5..6)).is(503).says("free");
    server.get("/healthz", "").is(503);
    eventually("the lag", || (server.source("log")["lag_bytes"] == site.read("access.log").len()).then_some(()));
    drop(server);
    Server::start(&site, source).stop();
    assert_each_once(&site, 5);
}

#[test]
#[ignore = "needs strace"]
fn a_failed_write_or_sync_is_a_503_and_it_carries_on_with_nothing_lost_or_doubled() {
    for fault in ["fdatasync:error=EIO:when=4+4", "fsync:error=ENOSPC:when=12+25"] {
        let site = Site::new();
        site.write("tollbook.toml", "[[source]]\nname = 'log'\npath = 'access.log'\n");
        site.write("access.log", "");
        let mut command = site.command("strace");
        command.args(["-fD", "-o", "trace", "-e", "trace=fdatasync,fsync", "-e", &format!("inject={fault}"), TOLLBOOK]);
        let (server, mut refusals) = (Server::under(&site, command), 0);
        for round in 0..8 {
            site.append("access.log", squid_lines(10 * round..10 * round + 5));
            eventually("acceptance", || {
                let key = format!("Idempotency-Key: {round}\r\n");
                let reply = server.post("/v1/events", &key, squid_lines(10 * round + 5..10 * round + 10));
                refusals += u32::from(reply.status != 200);
                (reply.status != 503).then(|| reply.is(200))
            });
        }
        drop(server);
        assert!(refusals > 0, "{fault}");
        eventually("the lock", || (site.run(&["ingest", "access.log"]).status == Some(0)).then_some(()));
        assert_each_once(&site, 80);
    }
}

#[test]
fn snapshots_stay_current_and_few_and_heartbeats_are_sealed() {
    let site = Site::new();
    let server = Server::start(&site, "[serve]\nsnapshot_every = '1ms'\nheartbeat_every = '500ms'");
    let snapshotted = || {
        let store = tollbook_engine::Store::open(&DataDir::new(site.path("data"))).unwrap();
        store.manifest().map_or((0, 0), |(_, it)| (it.files.iter().map(|file| file.rows).sum(), it.files.len()))
    };
    for count in 1..=15 {
        server.post("/v1/events", "", squid_lines(count - 1..count)).is(200);
        eventually("a snapshot", || (snapshotted().0 == u64::from(count)).then_some(()));
    }
    server.stop();
    assert_eq!((snapshotted().1, site.files("data/snapshots").len()), (4, 4));
    assert_each_once(&site, 15);
    let ledger = Ledger::open(&DataDir::new(site.path("data"))).unwrap();
    let beats = ledger.collect::<Heartbeat>(Class::Notes, "heartbeat").unwrap();
    let mut states: Vec<ServeState> = beats.iter().map(|(.., beat)| beat.state).collect();
    states.dedup();
    assert_eq!(states, ServeState::ALL);
}

#[test]
fn it_prunes_and_gets_cosigned_on_its_schedule() {
    let (site, home) = (Site::new(), Site::empty());
    let witness = Witness::start(&home, "witness.test", &site);
    let schedule = "[serve]\nretention = '1s'\nprune_every = '300ms'\ncosign_every = '100ms'\n";
    let server = Server::start(&site, &format!("{schedule}{}", witness.setting()));
    server.post("/v1/events", "", squid_lines(0..5)).is(200);
    eventually("pruning", || site.read("serve.log").contains("\"events\":5").then_some(()));
    assert_eq!(site.count(), 0);
    let cosigned = || std::fs::read_to_string(site.files("data/cosigned").first()?).ok();
    let is_newest = |note: &String| note.starts_with(&site.run(&["checkpoint"]).out);
    site.write("cosigned", eventually("a cosignature", || cosigned().filter(is_newest)));
    site.run(&["verify", "--key", "vkey", "--checkpoint", "cosigned", "--witness", &witness.key]).ok();
    server.stop();
    assert!(!site.stores("a.test"));
}
