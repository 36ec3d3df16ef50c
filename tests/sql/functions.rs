//! The functions and operators that analysts know from DuckDB and PostgreSQL.

use serde_json::{Value, json};

use crate::support::{Site, request, with};

/// The templates' texts are PostgreSQL 15's.
#[test]
fn to_char_fills_postgresqls_templates_and_still_takes_percent_patterns() {
    let site = Site::with([with(request(0, "r1", "https://a.test/"), json!({"time": "2027-01-03T15:04:05.067891Z"}))]);
    let cases = [
        ("time, 'YYYY-MM-DD'", "2027-01-03"),
        ("time, 'yyyy-mm-dd\"T\"hh24:mi:ss.ms US FF2 OF TZ'", "2027-01-03T15:04:05.067 067891 06 +00 UTC"),
        ("time, 'Day|FMDay|DY|Month|mon|FMDDth|HH12 am|FMHH'", "Sunday   |Sunday|SUN|January  |jan|3rd|03 pm|3"),
        (
            "time, 'IYYY IW ID IDDD D DDD W WW Q CC J RM Y,YYY SSSS'",
            "2026 53 7 371 1 003 1 01 1 21 2461409 I    2,027 54245",
        ),
        ("time AT TIME ZONE 'Asia/Tokyo', 'DD HH24:MI'", "04 00:04"),
        ("time::date, 'DD Mon YY'", "03 Jan 27"),
        ("time - '2027-01-01T00:00:00Z'::timestamptz, 'DD HH24:MI:SS'", "02 15:04:05"),
        ("time, '%Y-%m-%d MM'", "2027-01-03 MM"),
        ("time, CASE WHEN seq > 0 THEN 'YYYY' ELSE '%Y' END", "2027"),
    ];
    let calls = cases.iter().enumerate().map(|(at, (arguments, _))| format!("to_char({arguments}) AS c{at}"));
    let query = format!("SELECT {} FROM events", calls.collect::<Vec<_>>().join(", "));
    assert_eq!(site.sql(&query)[0], json!(cases.map(|(_, text)| text)));
}

#[test]
fn a_bad_constant_is_refused_even_where_no_row_reaches_it() {
    let site = Site::with([request(0, "r1", "https://a.test/")]);
    for (call, cause) in [
        ("in_cidr(dst_ip, '10.0.0.0/33')", "is not an address range"),
        (
            "in_cidr(dst_ip, CASE WHEN seq > 9 THEN '10.0.0.0/' || '99' ELSE '10.0.0.0/8' END)",
            "is not an address range",
        ),
        ("host_matches(host, 'a.test/x')", "must be a name alone"),
        ("regexp_matches(host, '(')", "unclosed group"),
        ("host ~ '('", "unclosed group"),
        ("date_trunc('fortnight', time) > time", "fortnight"),
        ("date_diff('fortnight', time, time) > 0", "is not a unit"),
        ("time_bucket(INTERVAL '0 days', time) > time", "must be positive"),
        ("strftime(time, '%K') > ''", "does not know"),
    ] {
        site.run(&["sql", &format!("SELECT CASE WHEN host = 'b.test' THEN {call} END FROM events")])
            .exits(2)
            .says(cause);
    }
}

#[test]
fn a_pattern_from_a_row_never_fails_a_query_and_a_bad_one_gives_null() {
    let query = "SELECT CASE WHEN n > 0 THEN in_cidr('10.0.0.5', p) END AS a, CASE WHEN n > 0 THEN host_matches('a.test', p) END AS b
                 FROM (VALUES (0, ''), (1, '10.0.0.0/8'), (2, '*.test'), (3, '10.0.0.5')) t (n, p) ORDER BY n";
    assert_eq!(Site::new().sql(query), json!([[null, null], [true, null], [null, true], [true, false]]));
}

#[test]
fn json_operators_bind_more_tightly_than_comparisons() {
    let extra = json!({"team": "web", "limits": {"sizes": [5, 70]}});
    let site = Site::with([with(request(0, "r1", "https://a.test/"), extra), request(1, "r2", "https://b.test/")]);
    let query = "SELECT extra->>'team', 'team ' || extra::jsonb->>'team' || '!' AS joined, extra->'limits'->'sizes' AS sizes,
                        (extra #>> '{limits,sizes,1}')::int + 1 AS next, extra->>'$.limits.sizes[0]' AS first, extra ? 'other' AS other
                 FROM events WHERE extra->>'team' = 'web' AND 'web' = extra->>'team' AND extra->>'x' IS NULL";
    let row = json!({"extra->>'team'": "web", "joined": "team web!", "sizes": "[5,70]", "next": 71, "first": "5", "other": false});
    assert_eq!(site.json(&["sql", query]), [row]);
    let unspaced =
        "SELECT extra#>'{limits,sizes}', e.extra::jsonb#>>'{team}' FROM events AS e WHERE extra#>>'{team}'='web'";
    assert_eq!(site.sql(unspaced), json!([["[5,70]", "web"]]));
    let grouped = "SELECT extra->>'team', count(*) FROM events GROUP BY extra->>'team' ORDER BY extra->>'team'";
    assert_eq!(site.sql(grouped), json!([["web", 1], [null, 1]]));
}

#[test]
fn severities_sort_and_compare_from_low_to_critical() {
    let site = Site::new();
    let sql = |query: &str| {
        site.sql(&format!(
            "WITH f (g, severity) AS (VALUES (1, 'high'), (1, 'low'), (2, 'critical'), (2, 'medium')) {query}"
        ))
    };
    let sorted =
        sql("SELECT severity AS s, row_number() OVER (ORDER BY severity), severity >= 'high' FROM f ORDER BY s DESC");
    assert_eq!(sorted, json!([["critical", 4, true], ["high", 3, true], ["medium", 2, false], ["low", 1, false]]));
    let worst = sql("SELECT max(severity) AS worst, min(severity) FROM f GROUP BY g ORDER BY worst");
    assert_eq!(worst, json!([["high", "low"], ["critical", "medium"]]));
    assert_eq!(site.sql("SELECT max(severity) FROM (VALUES (9), (10)) t (severity)"), json!([[10]]));
}

#[test]
fn an_error_is_in_the_terms_of_the_query() {
    let site = Site::with([request(0, "r1", "https://a.test/")]);
    for (query, message) in [
        ("SELECT host FROM events WHERE", "syntax error: Expected: an expression, found: EOF"),
        ("SELECT 'a", "syntax error: Unterminated string literal at line 1, column 8"),
        ("SELECT hots FROM events", "there is no column \"hots\" (did you mean host?)"),
        ("SELECT 1 FROM events WHERE host = \"a.test\"", "there is no column \"a.test\"; text goes in single quotes"),
        ("SELECT run_id FROM events, declared_runs", "more than one table has a column run_id"),
        ("SELECT host, count(*) FROM events", "events.host must be in GROUP BY, or inside an aggregate"),
        ("SELECT in_cidr(host) FROM events", "usage: in_cidr(host, range)\n"),
        ("SELECT lower(time, 1) FROM events", "lower cannot take (timestamp, integer)"),
        ("SELECT (SELECT max(seq) FROM events b WHERE b.time < a.time) FROM events a", "a subquery cannot be used"),
    ] {
        site.run(&["sql", query]).exits(2).says(&format!("error: {message}"));
    }
}

#[test]
#[ignore = "needs duckdb"]
fn duckdbs_functions_give_duckdbs_answers() {
    let units = "year quarter month week day hour minute second millisecond microsecond".split(' ');
    let widths = ["7 minutes", "5 hours", "1 day", "1 week", "2 weeks", "1 month", "5 months", "1 year"];
    let patterns = "%a %A %b %B %c %d %-d %f %g %G %H %-H %I %j %m %M %n %p %S %u %U %V %w %W %x %X %y %Y %z %%";
    let mut columns = vec![format!("strftime(t, '{patterns}')")];
    columns.extend(units.map(|unit| format!("date_diff('{unit}', TIMESTAMP '2026-03-01 23:59:30.5', t)")));
    columns.extend(widths.map(|width| format!("strftime(time_bucket(INTERVAL '{width}', t), '%c')")));
    columns.extend(
        [
            "strftime(time_bucket(INTERVAL '1 day', t, TIMESTAMP '2026-01-01 06:00:00'), '%c')",
            "regexp_matches(name, 'b+')",
            "regexp_matches(name, '^B', 'i')",
            "arg_max(name, size) OVER (ORDER BY t)",
            "count_if(size > 2) OVER (ORDER BY t ROWS 1 PRECEDING)::bigint",
            "(SELECT arg_max(name, size) || arg_min(name, t) || max_by(name, t) || count_if(size > 2) FROM sample)",
            "(SELECT count_if(size > 2)::bigint FROM sample WHERE size IS NULL)",
        ]
        .map(String::from),
    );
    let columns: Vec<_> = columns.iter().enumerate().map(|(at, column)| format!("{column} AS c{at}")).collect();
    let query = format!(
        "WITH sample (t, name, size) AS (VALUES (TIMESTAMP '1999-12-31 23:59:59.999999', 'abc', 3), (TIMESTAMP '2026-02-22 00:00:00', NULL, 9),
             (TIMESTAMP '2026-03-02 00:00:01.25', 'bb', 5), (TIMESTAMP '2026-03-08 12:30:00', 'Bc', NULL), (TIMESTAMP '2027-01-03 05:04:03', 'z', 1))
         SELECT {} FROM sample ORDER BY t",
        columns.join(", ")
    );
    let site = Site::new();
    let theirs: Vec<Value> =
        serde_json::from_str(&site.run_program("duckdb", &["-json", "-c", &query]).ok().out).unwrap();
    assert_eq!(site.json(&["sql", &query]), theirs);
}
