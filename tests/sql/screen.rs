//! Tables on a screen of 120 columns.

use serde_json::json;

use crate::support::{Site, request, with};

#[test]
fn a_wide_table_fits_the_screen_and_splits_no_number() {
    let event = with(request(0, "r1", "https://a.test/some/path?x=1"), json!({"bytes_out": 912_345_678_901u64}));
    let site = Site::with([event]).with_variables(vec![("COLUMNS", "120".into())]);
    let shown = |arguments: &[&str]| {
        let out = site.run(arguments).ok().out;
        assert!(out.lines().all(|line| line.chars().count() <= 120), "{out}");
        assert!(out.contains(" 912345678901 ") && out.contains(" 2026-03-02T00:00:00Z "), "{out}");
        out
    };
    let all = shown(&["sql", "SELECT * FROM events"]);
    assert!(all.contains("│ row 1 ") && all.contains("│ bytes_out ") && !all.contains("user_agent"), "{all}");
    let wrapped = shown(&["sql", "SELECT time, repeat('some words ', 30) AS text, user_agent, bytes_out FROM events"]);
    assert!(
        wrapped.contains("┆ bytes_out ") && wrapped.ends_with("Not shown: 1 column with only NULL.\n"),
        "{wrapped}"
    );
    assert!(shown(&["sql", "SELECT time, user_agent, bytes_out FROM events"]).contains("┆ NULL "));
    let timeline = shown(&["hunt", "timeline", "run=r1"]);
    assert!(timeline.contains("┆ destination ") && timeline.contains("┆ /some/path?x=1 "), "{timeline}");
    site.run(&["sql", "SELECT * FROM events", "--format", "csv"]).ok().says(",user_agent,");
}
