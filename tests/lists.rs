//! The lists of drop sites and operations, extended by a user's files.

use serde_json::{Value, json};

use crate::support::{Site, request, with};

fn post(second: i64, run: &str, url: &str) -> Value {
    with(request(second, run, url), json!({"method": "POST"}))
}

#[test]
fn a_users_drop_site_is_found_in_past_events_and_listed_as_an_override() {
    let site = Site::with([post(0, "r", "https://in.catcher.test/x"), post(9000, "later", "https://a.test/")]);
    assert_eq!(site.json(&["detect", "--new"]).len(), 0);
    site.write("data/sites.csv", "\u{feff}URL,Kind\r\ncatcher.test,request catcher\r\n");
    site.write("data/tollbook.toml", "detect.drop_sites = ['sites.csv']");
    site.run(&["detect", "--new"])
        .ok()
        .says("r sent data to in.catcher.test (request catcher)")
        .says("with the rows of sites.csv");
    assert_eq!(site.sql("SELECT kind FROM drop_sites WHERE url = 'catcher.test'"), json!([["request catcher"]]));
}

#[test]
fn a_users_operation_gives_a_write_its_target() {
    let usual = (0..25).map(|n| post(n * 600, &format!("r{n}"), "https://store.test/spaces/ours/items"));
    let site = Site::with(usual.chain([post(90_000, "x", "https://store.test/spaces/theirs/items")]));
    assert_eq!(site.findings("unusual_operation").len(), 0);
    site.write(
        "data/api.csv",
        "service,operation,risk,methods,url\nstore,add an item,routine,POST,store.test/spaces/{bucket:*}/**\n",
    );
    site.write("data/tollbook.toml", "detect.operations = ['api.csv']");
    let found = site.findings("unusual_operation");
    assert_eq!(
        Vec::from_iter(found.iter().map(|it| (&it["actor"], &it["details"]["target"]))),
        [(&json!("x"), &json!("theirs"))]
    );
}

#[test]
fn a_broken_list_stops_detection_with_its_line_and_does_not_stop_ingestion() {
    let site = Site::new();
    site.write("data/api.csv", "service,operation,risk,url\nstore,add,risky,store.test/x\n");
    site.write("data/tollbook.toml", "detect.operations = ['api.csv']");
    site.ingest([post(0, "r", "https://a.test/")]);
    site.run(&["detect"]).exits(2).says("api.csv:2: unknown variant `risky`");
}
