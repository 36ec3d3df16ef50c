//! A query that would keep the parser or the planner busy is refused, and an ordinary long one is not.

use serde_json::json;

use crate::support::{Site, request};

/// `count` copies of `term`, in which `#` is the copy's number.
fn chain(term: &str, count: usize, separator: &str) -> String {
    (0..count).map(|n| term.replace('#', &n.to_string())).collect::<Vec<_>>().join(separator)
}

/// `form` around itself at `@`, `depth` times.
fn nest(form: &str, depth: usize, innermost: &str) -> String {
    (0..depth).fold(innermost.into(), |inner, _| form.replace('@', &inner))
}

/// Parts of `WITH`, each of which names the one before as `@`.
fn parts(body: &str, count: usize) -> String {
    let part = |n: usize| format!(", t{n} AS {}", body.replace('@', &format!("t{}", n - 1)));
    format!(
        "WITH t0 AS (SELECT seq AS x FROM events){} SELECT * FROM t{count}",
        (1..=count).map(part).collect::<String>()
    )
}

fn of_events(expression: String) -> String {
    format!("SELECT {expression} AS v FROM events")
}

#[test]
fn endless_chains_deep_nesting_and_parts_that_double_are_refused_with_their_limit() {
    let site = Site::new();
    for (query, limit) in [
        (format!("SELECT {}", chain("1", 9000, "+")), "256 terms in one chain"),
        (format!("EXPLAIN SELECT {}", chain("1", 9000, "+")), "256 terms in one chain"),
        (of_events(chain("host", 9000, "||")), "256 terms in one chain"),
        (of_events(format!("seq{}", "::int".repeat(9000))), "256 terms in one chain"),
        (of_events(chain("seq = #", 4000, " OR ")), "1000 conditions"),
        (of_events(chain("seq <> #", 4000, " AND ")), "1000 conditions"),
        (chain("SELECT #", 4000, " UNION ALL "), "500 queries"),
        (format!("SELECT 1 FROM {}", chain("events t#", 500, " CROSS JOIN ")), "64 tables"),
        (of_events(chain("(SELECT #)", 200, " + ")), "64 tables"),
        (format!("SELECT {}", chain("#", 2001, ", ")), "2000 columns"),
        (of_events(chain("sum(seq) OVER (ORDER BY seq + #)", 101, " + ")), "100 different windows"),
        (format!("SELECT 1 FROM events GROUP BY CUBE ({})", chain("seq + #", 40, ", ")), "8 columns"),
        (of_events(nest("CAST(@ AS int)", 100, "seq")), "16 levels"),
        (of_events(nest("CASE WHEN true THEN @ END", 40, "a mistake")), "16 levels"),
        (of_events(nest("NOT (@)", 100, "true")), "16 levels"),
        (of_events(nest("CAST(@ AS int)", 14, &chain("1", 200, " + "))), "256 tokens inside 14 levels"),
        (of_events(nest("coalesce(@, 1)", 40, "pid")), "100000 terms"),
        (of_events(nest("(@ BETWEEN true AND true)", 20, "pid > 1")), "100000 terms"),
        (of_events(nest("(SELECT @)", 20, "1")), "4000 steps"),
        (parts("(SELECT * FROM @ UNION ALL SELECT * FROM @)", 40), "4000 steps"),
        (parts("(SELECT a.x FROM @ a, @ b)", 40), "64 tables"),
        (parts("(SELECT x + x AS x FROM @)", 40), "200000 terms"),
        (parts("MATERIALIZED (SELECT x FROM @)", 1000), "256 parts"),
        (format!("SELECT '{}'", "x".repeat(1 << 20)), "1048576 bytes"),
    ] {
        site.pipe(&["sql", "-"], query).exits(2).says(&format!("the query has over {limit}"));
    }
}

#[test]
fn ordinary_large_queries_are_answered() {
    let site = Site::with([request(0, "r", "https://host-7.example/")]);
    for (query, answer) in [
        (of_events(format!("host IN ({})", chain("'host-#.example'", 9000, ", "))), json!(true)),
        (of_events(chain("host = 'host-#.example'", 400, " OR ")), json!(true)),
        (of_events(format!("CASE {} END", chain("WHEN host = 'host-#.example' THEN #", 1000, " "))), json!(7)),
        (of_events(nest("CASE WHEN host = '' THEN 0 ELSE @ END", 30, "7")), json!(7)),
        (format!("SELECT {} AS v", chain("1", 256, "+")), json!(256)),
        (format!("SELECT count(*) AS v FROM (VALUES {})", chain("(#)", 4000, ", ")), json!(4000)),
        (format!("SELECT count(*) AS v FROM ({})", chain("(SELECT #)", 100, " UNION ALL ")), json!(100)),
        (parts("MATERIALIZED (SELECT max(x) AS x FROM (SELECT * FROM @ UNION ALL SELECT * FROM @))", 20), json!(1)),
    ] {
        let printed = site.pipe(&["sql", "-", "--format", "csv"], query).ok().out;
        assert_eq!(printed.lines().nth(1), Some(answer.to_string().as_str()));
    }
}
