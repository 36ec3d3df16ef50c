//! A task's page, against `policy learn`.

use serde_json::json;

use super::{Console, assert_shows};
use crate::learning::{DAY, browsing_and_cloning};
use crate::support::{Site, request, run_start};

#[test]
fn whatever_days_are_chosen_the_page_and_its_download_keep_a_rule_that_was_last_used_ten_days_ago() {
    let run = |day: i64| {
        let (id, host) = (format!("r{day}"), if day % 5 == 0 && day <= 10 { "mirror.test" } else { "a.test" });
        [run_start(day * DAY, &id, json!({"task": "t"})), request(day * DAY + 1, &id, &format!("https://{host}/"))]
    };
    let site = Site::with((1..=20).flat_map(run));
    site.write("policy.toml", "allow = [{host = 'a.test'}, {host = 'mirror.test'}]");
    site.run(&["policy", "apply", "policy.toml", "--since", "2020-01-01"]).ok();
    let basis = "2 of 20 runs, last used 2026-03-12 00:00 UTC";
    let learned = site.run(&["policy", "learn", "--task", "t"]).ok().says(basis).out;
    let console = Console::start(&site, &[]);
    for query in ["name=t", "name=t&days=7"] {
        let shown = ["allow mirror.test host 2 2 1 GET 2026-03-12 00:00", basis];
        assert!(!assert_shows(&console, &format!("/task?{query}"), &shown).contains("unused"));
        assert_eq!(console.get(&format!("/task.toml?{query}")).is(200).text(), learned);
    }
}

#[test]
fn the_page_makes_the_offers_of_the_command_and_downloads_what_their_flags_print() {
    let site = Site::with(browsing_and_cloning());
    let console = Console::start(&site, &[]);
    for (task, offer, offered, accepted) in [
        (
            "research",
            "read-anywhere",
            "would have broken 100% of runs",
            "+ allow * ports 80,443 methods GET,HEAD,OPTIONS",
        ),
        ("fix", "own-repositories", "allow every repository on api.github.com, github.com", "paths /repos/shop/web/*"),
    ] {
        let page = format!("/task?name={task}");
        assert_shows(&console, &page, &[offered, "Propose that"]);
        console.page(&page).says(&format!("{offer}=yes"));
        assert!(
            !assert_shows(&console, &format!("{page}&{offer}=yes"), &[accepted, "review"]).contains("Propose that")
        );
        let learned = site.run(&["policy", "learn", "--task", task, &format!("--{offer}")]).ok().out;
        assert_eq!(console.get(&format!("/task.toml?name={task}&{offer}=yes")).is(200).text(), learned);
    }
}
