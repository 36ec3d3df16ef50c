//! Archives in SeaweedFS.

use std::fs;

use serde_json::json;

use super::bucket::Seaweed;
use crate::serve::Server;
use crate::support::{Site, VERIFIER, at, eventually, lines, request, run_start, squid_lines, token};

const ARCHIVE: &str = "s3://audit/east";
const PATHS: &str = "SELECT count(*), count(DISTINCT path), count(run_id) FROM events WHERE kind = 'http'";

/// Its snapshot has 2,001 of its 2,011 events, and it has one leak.
fn site_with_traffic(weed: &Seaweed) -> Site {
    let site = Site::new().with_variables(weed.variables());
    site.write("access.log", squid_lines(0..2000));
    site.run(&["ingest", "access.log", "--no-snapshot"]).ok();
    site.ingest([run_start(0, "r", json!({})), request(1, "r", &format!("https://drop.test/doomed?t={}", token(1)))]);
    site.run(&["snapshot"]).ok();
    site.append("access.log", squid_lines(2000..2010));
    site.run(&["ingest", "access.log", "--no-snapshot"]).ok();
    site
}

fn from(site: &Site, dir: &str, sql: &str) -> serde_json::Value {
    site.json(&["sql", sql, "--dir", dir])[0].as_object().unwrap().values().cloned().collect()
}

#[test]
#[ignore = "needs SeaweedFS and curl"]
fn an_archive_outlives_its_machine_and_a_restored_copy_signs_no_fork() {
    let weed = Seaweed::start();
    weed.create("audit", &[]);
    let site = site_with_traffic(&weed);
    site.write("policy.toml", "[[allow]]\nhost = 'a.test'");
    site.run(&["policy", "apply", "policy.toml"]).ok();
    site.run(&["archive", ARCHIVE]).ok();
    site.keep_checkpoint("kept");
    site.run(&["archive"]).ok().says("0 objects written");
    let stale_keys = site.copy();
    // These are signed, and never archived.
    site.append("access.log", squid_lines(2010..2020));
    site.run(&["ingest", "access.log"]).ok();
    site.keep_checkpoint("later");
    fs::remove_dir_all(site.path("data")).unwrap();

    let verify =
        |checkpoint| site.run(&["verify", "--dir", ARCHIVE, "--deep", "--key", "vkey", "--checkpoint", checkpoint]);
    verify("kept").ok().says("2,011 events, 1 snapshot file");
    verify("later").exits(1).says("cut off");
    assert_eq!(from(&site, ARCHIVE, PATHS), json!([2011, 2011, 1]));
    assert_eq!(from(&site, ARCHIVE, "SELECT sum(events) FROM contacts"), json!([2011]));
    site.run(&["sql", "EXPLAIN SELECT host FROM contacts", "--format", "json", "--dir", ARCHIVE])
        .ok()
        .says("tables/contacts-");
    site.run(&["detect", "--dir", ARCHIVE, "--rule", "query_exfiltration"])
        .ok()
        .says("drop.test")
        .says("Nothing was recorded");
    site.run(&["evidence", "--dir", ARCHIVE, "--run", "r", "-o", "evidence.json"]).ok();
    site.run_program(VERIFIER, &["evidence.json", "--key", "vkey"]).ok();
    site.run(&["ingest", "access.log", "--dir", ARCHIVE]).exits(2).says("is an archive");

    site.run(&["restore", ARCHIVE, "--same-origin"]).exits(2).says("these keys signed");
    site.run(&["restore", ARCHIVE, "--dir", "old", "--key", "vkey", "--checkpoint", "kept"]).ok().says("INTACT");
    // Not even with a copy of the keys that knows of nothing later.
    let keys = stale_keys.path("keys");
    site.run(&["ingest", "access.log", "--dir", "old", "--keys", keys.to_str().unwrap()])
        .exits(2)
        .says("second history");
    site.run(&["init", "--origin", "test.example/second", "--continues", "old"]).ok();
    site.run(&["ingest", "access.log"]).ok();
    let both = site.json(&["sql", PATHS, "--dir", "data", "--dir", ARCHIVE]);
    assert_eq!(both[0].as_object().unwrap().values().collect::<Vec<_>>(), [2021, 2021, 1]);
    assert_eq!(
        site.sql("SELECT (SELECT source FROM events WHERE kind = 'gap'), (SELECT host FROM policy_rules)"),
        json!([["restore", "a.test"]])
    );
    site.run(&["archive", ARCHIVE]).exits(2).says("holds the ledger \"test.example/log\"");

    // A copy that went its own way cannot take the archive with it.
    let fork = stale_keys.with_variables(weed.variables());
    let other = fork.copy().with_variables(weed.variables());
    for (copy, run) in [(&fork, "one"), (&other, "two")] {
        copy.ingest([request(5, run, "https://a.test/")]);
    }
    fork.run(&["archive"]).ok();
    other.run(&["archive"]).exits(2).says("second history");
    fs::remove_dir_all(fork.path("data")).unwrap();
    fork.run(&["restore", ARCHIVE, "--same-origin"]).ok();
    fork.ingest([request(6, "three", "https://a.test/")]);
    fork.run(&["archive"]).ok();
    fork.run(&["verify", "--dir", ARCHIVE, "--key", "vkey", "--checkpoint", "kept"]).ok().says("2,013 events");
}

#[test]
#[ignore = "needs SeaweedFS and curl"]
fn a_changed_or_missing_object_is_caught_and_a_dead_bucket_is_not_called_damage() {
    let mut weed = Seaweed::start();
    weed.create("audit", &[]);
    let site = site_with_traffic(&weed);
    let archived = |prefix: &str, suffix: &str| {
        let address = format!("s3://audit/{prefix}");
        site.run(&["archive", &address]).ok();
        (address, weed.keys("audit", suffix).into_iter().find(|key| key.contains(prefix)).unwrap())
    };
    let verify = |address: &str| site.run(&["verify", "--dir", address, "--key", "vkey"]);

    let (address, key) = archived("first", ".segment");
    verify(&address).exits(3);
    weed.change_a_byte(&key);
    verify(&address).exits(1).says(".segment, block");
    site.run(&["restore", &address, "--dir", "copy"]).exits(1).says("nothing was restored");
    assert!(!site.path("copy/ledger").exists());

    let (address, key) = archived("second", ".parquet");
    weed.change_a_byte(&key);
    verify(&address).exits(1).says("does not match the hash in its manifest");
    site.run(&["archive", &address]).exits(1).says("someone has written over 1 object");
    site.run(&["sql", PATHS, "--dir", &address]).ok().says("2011").says("the ledger was read instead");
    weed.request("DELETE", &key, &[], b"");
    verify(&address).exits(1).says("is in the manifest and is missing");
    assert_eq!(from(&site, &address, PATHS), json!([2011, 2011, 1]));
    site.run(&["archive", &address]).ok().says("was sent again");
    verify(&address).exits(3);

    let (address, key) = archived("hinted", ".tree");
    weed.change_a_byte(&key);
    assert_eq!(from(&site, &address, PATHS), json!([2011, 2011, 1]));
    weed.request("DELETE", &key, &[], b"");
    assert_eq!(from(&site, &address, PATHS), json!([2011, 2011, 1]));
    site.run(&["archive", &address]).ok().says(".tree had gone from the bucket");

    // The catalog is not signed, so whoever changes an object can also make the catalog agree.
    let (address, key) = archived("agreed", ".parquet");
    let catalog = archived("agreed", ".json").1;
    weed.change_a_byte(&key);
    let mut listed: serde_json::Value = serde_json::from_slice(&weed.request("GET", &catalog, &[], b"").1).unwrap();
    let listing = String::from_utf8(weed.request("GET", "audit?prefix=agreed%2Fsnapshots%2F", &[], b"").1).unwrap();
    let etag = listing.split_once("<ETag>").unwrap().1.split_once("</ETag>").unwrap().0;
    listed["snapshots"][key.rsplit('/').next().unwrap()]["etag"] =
        json!(etag.replace("&#34;", "").replace("&quot;", "").trim_matches('"'));
    weed.request("PUT", &catalog, &[], listed.to_string().as_bytes());
    site.run(&["sql", "SELECT * FROM events", "--dir", &address])
        .exits(1)
        .says("does not match the hash in its manifest");

    let (address, key) = archived("third", ".index");
    weed.change_a_byte(&key);
    verify(&address).exits(1).says(".index was changed");
    assert_eq!(from(&site, &address, PATHS), json!([2011, 2011, 1]));

    let (_, oldest) = archived("fourth", ".json");
    let fork = site.copy().with_variables(weed.variables());
    fork.ingest([request(8, "r", "https://b.test/")]);
    site.ingest([request(9, "r", "https://a.test/")]);
    let (address, newest) = archived("fourth", ".json");
    weed.request("DELETE", &newest, &[], b"");
    verify(&address).exits(1).says("rolled back");
    site.run(&["sql", PATHS, "--dir", &address]).ok().says("rolled back");
    fork.run(&["restore", &address, "--dir", "back", "--same-origin"]).exits(1).says("rolled back");
    weed.request("DELETE", &oldest, &[], b"");
    verify(&address).exits(1).says("its catalogs are gone");
    fork.run(&["archive", &address]).exits(2).says("second history");
    site.run(&["archive", &address]).ok();
    site.run(&["verify", "--dir", "s3://audit/nothing", "--dir", &address]).exits(2).says("2,012 events");

    site.run(&["sql", PATHS, "--dir", "s3://audit/nothing"]).exits(2).says("nothing has been archived");
    let mut wrong = site.command(crate::support::TOLLBOOK);
    let wrong: crate::support::Ran =
        wrong.env("AWS_SECRET_ACCESS_KEY", "x").args(["verify", "--dir", &address]).output().unwrap().into();
    wrong.exits(2).says("SignatureDoesNotMatch");
    weed.process.0.kill().and_then(|()| weed.process.0.wait()).unwrap();
    verify(&address).exits(2).says("Connection refused");
    site.run(&["erase", "--run", "r", "--reason", "asked", "--yes"])
        .exits(2)
        .says("Erased")
        .says("an archive may still hold it");
    site.run(&["erase", "--run", "r", "--reason", "asked", "--yes"]).exits(2).says("an archive may still hold it");
}

#[test]
#[ignore = "needs SeaweedFS and curl"]
fn an_erasure_reaches_every_version_and_lists_those_under_a_lock() {
    let weed = Seaweed::start();
    ["plain", "versioned"].iter().for_each(|bucket| weed.create(bucket, &[]));
    let versioning = b"<VersioningConfiguration><Status>Enabled</Status></VersioningConfiguration>";
    assert_eq!(weed.request("PUT", "versioned?versioning=", &[], versioning).0, 200);
    weed.create("locked", &["x-amz-bucket-object-lock-enabled: true"]);
    let lock = "<ObjectLockConfiguration><ObjectLockEnabled>Enabled</ObjectLockEnabled><Rule><DefaultRetention>\
                <Mode>COMPLIANCE</Mode><Days>1</Days></DefaultRetention></Rule></ObjectLockConfiguration>";
    assert_eq!(weed.request("PUT", "locked?object-lock=", &[], lock.as_bytes()).0, 200);
    let (site, buckets) = (site_with_traffic(&weed), ["plain", "versioned", "locked"]);
    buckets.iter().for_each(|bucket| drop(site.run(&["archive", &format!("s3://{bucket}/a")]).ok()));
    assert_eq!(buckets.map(|bucket| weed.stores(bucket, "/doomed")), [true; 3]);

    // Behind a delete marker, no listing of keys shows it.
    weed.keys("versioned", ".parquet").iter().for_each(|key| drop(weed.request("DELETE", key, &[], b"")));
    site.run(&["archive", "s3://versioned/a"]).ok().says("was sent again");

    // A lock keeps a version, and lets its key be written over.
    weed.change_a_byte(&weed.keys("locked", ".segment")[0]);
    site.run(&["verify", "--dir", "s3://locked/a"]).exits(1).says("which is still there");
    let catalog = &weed.keys("locked", ".json")[0];
    let sound = weed.request("GET", catalog, &[], b"").1;
    weed.request("PUT", catalog, &[], b"{}");
    site.run(&["restore", "s3://locked/a", "--dir", "copy", "--key", "vkey"]).ok().says("2,011 events");
    site.run(&["detect", "--dir", "copy", "--rule", "direct_ip"]).ok().says("Nothing was recorded");
    site.write("used/snapshots/mine", "");
    site.run(&["restore", "s3://locked/a", "--dir", "used"]).exits(2).says("is in the way");
    weed.request("PUT", catalog, &[], &sound);

    let erased =
        site.run(&["erase", "--run", "r", "--reason", "asked", "--yes"]).ok().says("locked  s3://locked/a/segments/");
    assert!(
        erased.out.contains("s3://locked/a/snapshots/") && !erased.out.contains("locked  s3://versioned"),
        "{}",
        erased.out
    );
    assert_eq!(buckets.map(|bucket| weed.stores(bucket, "/doomed")), [false, false, true]);
    for bucket in buckets {
        site.run(&["verify", "--deep", "--dir", &format!("s3://{bucket}/a")]).exits(3).says("2,010 events");
    }
    site.run(&["archive", "s3://locked/a", "--forget"]).ok();
    assert!(!site.run(&["prune", "--older-than", "0s", "--yes"]).ok().out.contains("locked"));
    assert_eq!(buckets.map(|bucket| weed.stores(bucket, "a.test")), [false, false, true]);
    site.run(&["verify", "--dir", "s3://versioned/a"]).exits(3).says("0 events");
}

#[test]
#[ignore = "needs SeaweedFS and curl"]
fn serve_archives_on_a_schedule_and_says_when_it_cannot() {
    let weed = Seaweed::start();
    weed.create("audit", &[]);
    let site = Site::new().with_variables(weed.variables());
    let server = Server::start(
        &site,
        &format!("[serve]\nsnapshot_every = '300ms'\n[archive]\nto = '{ARCHIVE}'\nevery = '500ms'"),
    );
    for second in 1..=3 {
        server.post("/v1/events", "", lines([json!({"time": at(second), "kind": "exec"})])).is(200);
        let archived =
            || site.run(&["sql", "SELECT count(*) AS n FROM events", "--dir", ARCHIVE, "--format", "csv"]).out;
        eventually("the event to be archived", || (archived() == format!("n\n{second}\n")).then_some(()));
    }
    eventually("it to verify", || (site.run(&["verify", "--deep", "--dir", ARCHIVE]).status == Some(3)).then_some(()));
    drop(weed);
    eventually("the failure to show", || server.get("/v1/status", "").json()["failing"]["archive"].as_str().map(drop));
    server.post("/v1/events", "", lines([json!({"time": at(9), "kind": "exec"})])).is(200);
    server.stop();
}

#[test]
#[ignore = "needs SeaweedFS and curl"]
fn retention_reaches_an_archive_that_is_not_in_the_configuration() {
    let weed = Seaweed::start();
    weed.create("audit", &[]);
    let site = site_with_traffic(&weed);
    site.run(&["archive", ARCHIVE]).ok();
    let server = Server::start(&site, "[serve]\nretention = '1s'\nprune_every = '300ms'");
    let is_empty = || site.run(&["verify", "--dir", ARCHIVE]).out.contains(" 0 events");
    eventually("the archive to be pruned", || is_empty().then_some(()));
    server.stop();
    assert!(!weed.stores("audit", "/doomed"));
}

#[test]
fn an_address_with_no_credentials_or_a_wrong_form_is_refused_before_any_request() {
    let site = Site::new();
    site.run(&["archive", ARCHIVE]).exits(2).says("AWS_ACCESS_KEY_ID");
    site.run(&["verify", "--dir", ARCHIVE]).exits(2).says("AWS_ACCESS_KEY_ID");
    site.run(&["archive", "audit/east"]).exits(2).says("s3://bucket/prefix");
    site.run(&["archive"]).exits(2).says("no address");
    site.run(&["init", "--origin", "o", "--dir", ARCHIVE]).exits(2).says("is an archive");
}
