//! A task or run that is mistyped.

use serde_json::json;

use crate::support::{Site, request, run_start};

#[test]
fn a_mistyped_task_or_run_is_an_error_that_suggests_the_near_name_in_every_command() {
    let site = Site::with([
        run_start(0, "nightly-7", json!({"task": "fix-tests"})),
        request(1, "nightly-7", "https://a.test/"),
        request(2, "undeclared", "https://a.test/"),
    ]);
    site.write("p.toml", "allow = [{host = 'a.test'}, {host = 'b.test', tasks = ['release']}]");
    let suppress = "suppress add --rule beacon --owner o --reason r --expires 1d";
    let run = |line: &str| site.run(&line.split(' ').collect::<Vec<_>>());
    for (line, meant) in [
        ("hunt timeline run=nigthly-7", "nightly-7"),
        ("evidence -o e.json --run undeclard", "undeclared"),
        ("erase --reason asked --yes --run Nightly-7", "nightly-7"),
        (&format!("{suppress} --run nightly7"), "nightly-7"),
        (&format!("{suppress} --task fix-test"), "fix-tests"),
        ("policy learn --task FIX-TESTS", "fix-tests"),
        ("policy replay p.toml --task fix_tests", "fix-tests"),
        ("policy explain a.test --policy p.toml --task fix-test", "fix-tests"),
        ("policy explain a.test --policy p.toml --run nightly7", "nightly-7"),
        ("policy export p.toml --to squid --task relaese", "release"),
    ] {
        run(line).exits(2).says(&format!("did you mean {meant}?"));
    }
    run("hunt timeline run=nothing-like-it").exits(2).says("there is no run \"nothing-like-it\" in the ledger");
    run("policy export p.toml --to squid --task yet-to-run").ok().says("a.test");
    assert_eq!((site.count(), site.json(&["suppress", "list"]).len()), (json!(2), 0));
}
