mod counting;
mod functions;
mod integrity;
mod limits;
mod own_files;
mod screen;

use std::fs;
use std::process::Stdio;

use serde_json::json;

use crate::support::{Ran, Site, TOLLBOOK, at, request, squid_lines, with};

fn two_events() -> Site {
    Site::with([request(0, "r1", "https://a.test/?x=1"), request(1, "r2", "https://b.test/")])
}

#[test]
fn sql_sees_snapshots_and_the_tail_alike_and_snapshots_can_be_deleted_and_rebuilt() {
    let site = two_events();
    site.run(&["snapshot"]).ok();
    site.ingest([request(2, "r3", "https://c.test/")]);
    let everything = || site.sql("SELECT * FROM events ORDER BY seq");
    let mixed = everything();
    assert_eq!(mixed.as_array().unwrap().len(), 3);
    site.run(&["snapshot"]).ok();
    assert_eq!(everything(), mixed);
    fs::remove_dir_all(site.path("data/snapshots")).unwrap();
    assert_eq!(everything(), mixed);
    site.run(&["snapshot"]).ok().says("3 events written now");
    site.run(&["verify", "--deep"]).exits(3);
}

#[test]
fn frequent_snapshots_are_merged_into_few_files() {
    let site = Site::new();
    for second in 0..8 {
        site.ingest([request(second, "r", "https://a.test/")]);
        site.run(&["snapshot"]).ok();
    }
    assert_eq!((site.files("data/snapshots").len(), site.count()), (1, json!(8)));
}

#[test]
fn sql_only_reads_and_only_its_own_tables() {
    let site = two_events();
    site.write("other.csv", "a\n1\n");
    for query in [
        "DROP TABLE events",
        "INSERT INTO events (seq) VALUES (9)",
        "COPY events TO 'out.csv'",
        "EXPLAIN ANALYZE COPY events TO 'out.csv'",
        "CREATE EXTERNAL TABLE t STORED AS CSV LOCATION 'other.csv'",
        "SELECT * INTO t FROM events",
        "SET datafusion.execution.batch_size = 1",
        "SELECT * FROM 'other.csv'",
        "SELECT 1; SELECT 2",
    ] {
        site.run(&["sql", query]).exits(2);
    }
    assert!(!site.path("out.csv").exists());
    site.run(&["sql", "SELECT * FROM event"]).exits(2).says("did you mean events?");
}

#[test]
fn reading_commands_need_no_keys_and_write_nothing() {
    let site = two_events();
    fs::remove_dir_all(site.path("keys")).unwrap();
    let stored = || site.files("data").into_iter().map(|path| (fs::read(&path).unwrap(), path)).collect::<Vec<_>>();
    let before = stored();
    for command in [
        &["sql", "SELECT * FROM runs"][..],
        &["checkpoint"],
        &["detect", "--dry-run", "--rule", "beacon"],
        &["evidence", "--run", "r1", "-o", "e"],
    ] {
        site.run(command).ok();
    }
    site.run(&["verify"]).exits(3);
    assert!(stored() == before && !site.path("keys").exists());
}

#[test]
fn hostile_text_stays_text_in_every_format() {
    let hostile = "=cmd|'x'!A1,\"\n\x1b[2J\u{9b}\u{202e}";
    let site = Site::with([with(request(0, "r", "https://a.test/"), json!({"process": hostile}))]);
    let print =
        |format| site.run(&["sql", "SELECT process, pid, time, -1 AS n FROM events", "--format", format]).ok().out;
    let cell = r#""'=cmd|'x'!A1,""
\u{1b}[2J\u{9b}\u{202e}""#;
    assert_eq!(print("csv"), format!("process,pid,time,n\n{cell},,{},-1\n", at(0)));
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&print("jsonl")).unwrap(),
        json!({"process": hostile, "pid": null, "time": at(0), "n": -1})
    );
    for format in ["table", "json"] {
        assert!(!print(format).contains(['\x1b', '\u{9b}', '\u{202e}']), "{format}");
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    let site = Site::new();
    site.pipe(&["ingest", "-"], squid_lines(0..2000)).ok();
    for command in [&["sql", "SELECT * FROM events", "--format", "csv"][..], &["checkpoint"], &["hunt", "list"]] {
        let mut child =
            site.command(TOLLBOOK).args(command).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        drop(child.stdout.take());
        assert_eq!(Ran::from(child.wait_with_output().unwrap()).ok().err, "");
    }
}

#[test]
fn sliding_totals_gives_what_a_range_frame_does() {
    let query = "SELECT count(*), count(*) FILTER (WHERE own['count'] = n AND (own['sum'] IS NOT DISTINCT FROM total)
                                                     AND (own['min'] IS NOT DISTINCT FROM lowest))
        FROM (
            SELECT sliding_totals(amount, place, 4) OVER (PARTITION BY part ORDER BY place) AS own,
                   count(amount) OVER frame AS n, sum(amount) OVER frame AS total, min(amount) OVER frame AS lowest
            FROM (SELECT value % 3 AS part, value * value % 211 AS place, nullif(value * 7 % 5, 2) AS amount FROM range(300))
            WINDOW frame AS (PARTITION BY part ORDER BY place RANGE 4 PRECEDING)
        )";
    assert_eq!(Site::new().sql(query), json!([[300, 300]]));
}

#[test]
fn the_added_functions_give_what_their_reference_says() {
    let query = "SELECT url_host('https://A.test:1/x'), query_param('a=1&b%5B%5D=x%20y', 'b[]'), registrable_domain('a.b.example.co.uk'),
        in_cidr('0x0a080001', '10.8.0.0/16'), host_matches('a.b.test', '*.test'), entropy('abab'), decode_text('68656c6c6f20776f726c64'),
        decode_steps('aGVsbG8gd29ybGQ%3D'), is_private_ip('example.com'), format_bytes(48211000), shell_quote('a b'), url_host(NULL)";
    let expected = json!([[
        "a.test",
        "x y",
        "example.co.uk",
        true,
        true,
        1.0,
        "hello world",
        "percent, base64",
        false,
        "48.2 MB",
        "'a b'",
        null
    ]]);
    assert_eq!(Site::new().sql(query), expected);
}

#[test]
fn every_hunt_runs_and_a_parameter_is_never_read_as_sql() {
    let site = two_events();
    let hunts = site.json(&["hunt", "list"]);
    assert!(hunts.len() >= 12);
    for hunt in &hunts {
        let required = hunt["parameters"]
            .as_str()
            .unwrap()
            .split(' ')
            .filter_map(|it| Some(format!("{}=r1", it.strip_suffix("=…")?)));
        let arguments: Vec<String> =
            ["hunt".into(), hunt["name"].as_str().unwrap().into()].into_iter().chain(required).collect();
        site.run(&arguments.iter().map(String::as_str).collect::<Vec<_>>()).ok();
    }
    assert_eq!(site.json(&["hunt", "timeline", "run=r1"])[0]["what"], "GET /?x=1");
    site.run(&["hunt", "timeline", "run=x' OR '1'='1"]).exits(2).says("there is no run");
    site.run(&["hunt", "timeline"]).exits(2).says("run=… must be given");
}

#[test]
fn the_shell_runs_a_script_and_describes_tables() {
    let script = ".format csv\nSELECT count(*)\n  AS n FROM events;\n.describe events\nSELECT nope;\nSELECT 7 AS last";
    two_events()
        .pipe(&["sql"], script)
        .exits(2)
        .says("n\n2\n")
        .says("bytes_out,integer,Bytes from the sandbox")
        .says("last\n7\n");
}

#[test]
fn earliest_and_latest_go_by_time_and_then_by_number_and_leave_out_nulls() {
    let rows =
        "(VALUES ('a', 1, 20), ('a', 3, 10), ('a', 2, 10), ('a', 4, NULL), ('b', 9, NULL)) AS t(name, seq, second)";
    let picks = "earliest(seq, to_timestamp(second)), latest(seq, to_timestamp(second)), latest(seq, to_timestamp(second)) FILTER (WHERE second < 20)";
    let site = Site::new();
    assert_eq!(site.sql(&format!("SELECT {picks} FROM {rows}")), json!([[2, 1, 3]]));
    assert_eq!(
        site.sql(&format!("SELECT name, {picks} FROM {rows} GROUP BY 1 ORDER BY 1")),
        json!([["a", 2, 1, 3], ["b", null, null, null]])
    );
}

#[test]
fn a_query_plans_with_only_the_snapshot_files_that_could_have_its_rows() {
    let site = Site::new();
    // Each file is smaller than the last, so none is merged, and each has ids on both sides of the others' middle ones.
    for (day, count) in [(0, 8), (1, 5), (2, 3)] {
        let runs = ["a".to_owned(), format!("m{day}")].into_iter().chain(std::iter::repeat("z".into()));
        site.ingest((0..count).zip(runs).map(|(second, run)| request(day * 86_400 + second, &run, "http://a.test/")));
        site.run(&["snapshot"]).ok();
    }
    for (condition, rows, files) in [
        ("true", 16, 3),
        ("run_id = 'm1'", 1, 1),
        ("run_id IN ('m0', 'm2')", 2, 2),
        ("run_id = 'm'", 0, 0),
        ("run_id <> 'm1'", 15, 3),
        ("run_id = 'm1' OR path = '/'", 16, 3),
        ("time >= '2026-03-03T00:00:04Z'", 4, 2),
        ("seq <= 8", 8, 1),
        ("layer = 'ebpf'", 0, 0),
    ] {
        let sql = format!("SELECT seq FROM events WHERE {condition}");
        let planned = site.sql(&format!("EXPLAIN {sql}")).to_string().matches(".parquet").count();
        assert_eq!((site.sql(&sql).as_array().unwrap().len(), planned), (rows, files), "{condition}");
    }
}

#[test]
fn a_join_that_does_not_fit_in_memory_names_the_setting_unless_it_can_be_run_again_by_sorting() {
    let site = Site::new();
    fs::write(site.path("data/tollbook.toml"), "sql.memory = '1 MB'").unwrap();
    let join = "SELECT count(*) FROM range(1000000) AS a JOIN range(1000000) AS b ON a.value = b.value";
    site.run(&["sql", join]).exits(2).says("more memory than `sql.memory` allows");
    let materialized = format!("WITH joined AS MATERIALIZED ({join}) SELECT * FROM joined");
    assert_eq!(site.sql(&materialized), json!([[1_000_000]]));
}

#[test]
fn a_join_with_no_equality_that_runs_out_of_memory_says_so_and_one_in_a_recursion_runs_each_round() {
    let site = Site::new();
    fs::write(site.path("data/tollbook.toml"), "sql.memory = '1 MB'").unwrap();
    let join = "SELECT count(*)
                FROM (SELECT a.value % 3 AS n FROM range(1000000) AS a JOIN range(1000000) AS b USING (value) GROUP BY 1) AS few
                JOIN range(5000000) AS many ON n > many.value";
    site.run(&["sql", join]).exits(2).says("more memory than `sql.memory` allows");
    assert_eq!(site.sql(&format!("WITH joined AS MATERIALIZED ({join}) SELECT * FROM joined")), json!([[3]]));

    let rising = "WITH RECURSIVE chains AS (
                      SELECT 0 AS n UNION ALL SELECT value FROM chains JOIN range(4) ON value > n
                  ) SELECT count(*) FROM chains";
    assert_eq!(site.sql(rising), json!([[8]]));
}
