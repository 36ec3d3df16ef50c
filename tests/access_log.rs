//! Who looked: queries and downloads are sealed wherever the process can write. `postgres::` has those of SQL clients.

use serde_json::{Value, json};

use crate::console::{Console, with_a_leak};
use crate::serve::Server;
use crate::support::{Ran, Site, TOLLBOOK, VERIFIER, copy_tree, eventually, token};

const LOG: &str = "SELECT accessed_by, interface, kind, request, parameters FROM access_log ORDER BY seq";

fn logged(site: &Site, count: usize) -> Value {
    eventually("the accesses to be sealed", || Some(site.sql(LOG)).filter(|log| log.as_array().unwrap().len() >= count))
}

#[test]
fn queries_and_downloads_are_sealed_masked_and_can_be_erased() {
    let (site, finding) = with_a_leak();
    let console = Console::start(&site, &["--by", "dev-17"]);
    assert!(site.read("console.log").contains("are sealed"));
    console.page("/findings");
    console.page(&format!("/sql.csv?q=SELECT+'{}'", token(2)));
    console.page("/sql.csv?hunt=timeline&p.run=leaky");
    console.page(&format!("/evidence?finding={finding}"));
    console.get("/sql?q=SELECT+private_matter").is(400);
    let log = logged(&site, 4);
    assert!(log[0][3].as_str().unwrap().starts_with("SELECT '") && !site.stores(&token(2)));
    assert_eq!(
        log.as_array().unwrap()[1..],
        [
            json!(["dev-17", "console", "download", "hunt timeline", ["run=leaky", "unfold=false"]]),
            json!(["dev-17", "console", "download", "evidence", [format!("finding={finding}")]]),
            json!(["dev-17", "console", "query", "SELECT private_matter", null]),
        ]
    );

    let seq = site.sql("SELECT max(seq) FROM access_log")[0][0].to_string();
    site.run(&["erase", "--seq", &seq, "--reason", "private", "--yes"]).ok().says("1 access record");
    assert!(!site.stores("private_matter"));
    assert_eq!(site.sql("SELECT count(*) FROM access_log"), json!([[3]]));
    site.keep_checkpoint("kept");
    site.run_program(VERIFIER, &["data", "--deep", "--key", "vkey", "--checkpoint", "kept"]).ok();
}

#[test]
fn serve_seals_the_last_accesses_when_it_stops_and_in_few_blocks() {
    let site = Site::new();
    let server = Server::start(&site, "sql.timeout = '10m'\n[console]\nlisten = 0\n");
    let console = Console::at(site.run(&["console", "--link"]).ok().out.trim().into());
    (0..40).for_each(|seq| _ = console.get(&format!("/evidence?seq={seq}")));
    server.stop();
    let log = site.sql("SELECT min(accessed_by), count(*), count(DISTINCT received) FROM access_log");
    assert_eq!((&log[0][0], &log[0][1]), (&json!("operator"), &json!(40)));
    assert!(log[0][2].as_u64().unwrap() < 40);
}

#[test]
fn a_console_by_itself_seals_them_when_it_is_stopped() {
    let site = Site::new();
    let console = Console::start(&site, &[]);
    console.get("/evidence?run=r1");
    console.stop();
    assert_eq!(site.sql("SELECT parameters FROM access_log"), json!([[["run=r1"]]]));
}

#[test]
fn a_console_over_a_copy_writes_nothing_even_where_the_keys_are() {
    let site = Site::new();
    copy_tree(&site.path("data"), &site.path("copy"));
    for keys in ["keys", "no-keys"] {
        let console = Console::start(&site, &["--dir", "copy", "--keys", keys]);
        assert!(site.read("console.log").contains("are not logged"));
        console.page("/sql.csv?q=SELECT+1");
        console.stop();
        assert_eq!(site.read("copy/ledger/checkpoint"), site.read("data/ledger/checkpoint"));
    }
}

#[test]
fn triage_with_no_login_name_is_sealed_under_the_accounts() {
    let (site, finding) = with_a_leak();
    let mut triage = site.command(TOLLBOOK);
    ["TOLLBOOK_USER", "SUDO_USER", "LOGNAME"].iter().for_each(|name| _ = triage.env_remove(name));
    Ran::from(triage.env("USER", "").args(["triage", "confirm", &finding]).output().unwrap()).ok();
    let account = site.run_program("sh", &["-c", "id -un 2> /dev/null | grep -v '^[0-9]*$' || echo uid $(id -u)"]).out;
    assert_eq!(site.sql("SELECT triaged_by FROM findings WHERE status = 'confirmed'"), json!([[account.trim()]]));
}
