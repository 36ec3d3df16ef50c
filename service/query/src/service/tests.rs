use futures::TryStreamExt;
use serde_json::{Value, json};
use tollbook_ledger::{DataDir, KeysDir, Ranges};

use super::*;
use tollbook_sources::ReadOptions;
use tollbook_writer::ingest::Prepared;
use tollbook_writer::removal::{Erasure, Selection};
use tollbook_writer::{Settings, Silent};

struct Fixture {
    folder: tempfile::TempDir,
    queries: Arc<QueryService>,
}

impl Fixture {
    fn new(sql_table: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name);
        let config = Settings { sql: toml::from_str(sql_table).unwrap(), ..Settings::default() };
        let home = Home::new(DataDir::new(path("data")), KeysDir::new(path("keys")), config);
        home.init("test.example/log").unwrap();
        Self { queries: QueryService::new(home, None).unwrap(), folder }
    }

    fn ingest(&self, name: &str, lines: &[Value]) {
        let (home, path) = (self.queries.home(), self.folder.path().join(name));
        std::fs::write(&path, lines.iter().map(|line| format!("{line}\n")).collect::<String>()).unwrap();
        home.open(&Silent).unwrap().ingest(Prepared::new(home, &[path], &ReadOptions::default()).unwrap()).unwrap();
    }

    fn snapshot(&self) {
        self.queries.home().snapshot(false, &Silent).unwrap();
    }

    async fn engine(&self) -> Arc<Engine> {
        self.queries.run(|engine| async { Ok(engine) }).await.unwrap()
    }

    /// Returns the number of rows.
    async fn ask(&self, sql: &str) -> Result<usize> {
        let sql = sql.to_owned();
        let count = |engine: Arc<Engine>| async move {
            let rows = engine.query(&sql, &Default::default()).await?;
            Ok(rows.try_fold(0, |sum, batch| async move { Ok(sum + batch.num_rows()) }).await?)
        };
        self.queries.run(count).await
    }
}

fn request(second: u32) -> Value {
    let (time, url) = (format!("2026-03-02T00:00:{second:02}Z"), format!("http://a.test/{second}"));
    json!({"time": time, "kind": "http", "src_ip": "10.0.0.7", "url": url})
}

async fn paths(engine: &Engine) -> String {
    let sql = "SELECT string_agg(concat(run_id, path), ' ' ORDER BY time) AS paths FROM events";
    engine.rows::<Value>(sql, &Default::default()).await.unwrap()[0]["paths"].as_str().unwrap().into()
}

#[tokio::test]
async fn each_question_sees_new_events_and_late_runs_and_no_snapshot_or_erasure_trips_one() {
    let fixture = Fixture::new("");
    fixture.ingest("a", &[request(1)]);
    fixture.ingest("b", &[request(2), request(4)]);
    fixture.snapshot();
    fixture.ingest("c", &[request(5)]);
    let early = fixture.engine().await;
    assert_eq!(paths(&early).await, "/1 /2 /4 /5");

    let start = json!({"time": "2026-03-02T00:00:03Z", "kind": "run_start", "run_id": "r", "bind": {"ip": "10.0.0.7"}});
    fixture.ingest("d", &[start]);
    assert_eq!(paths(&*fixture.engine().await).await, "/1 /2 r/4 r/5");
    assert_eq!(fixture.ask("SELECT * FROM declared_runs WHERE ended IS NULL").await.unwrap(), 1);
    fixture.ingest("e", &[json!({"time": "2026-03-02T00:00:05Z", "kind": "run_end", "run_id": "r"}), request(6)]);
    assert_eq!(fixture.ask("SELECT * FROM declared_runs WHERE ended IS NULL").await.unwrap(), 0);
    fixture.snapshot();
    assert_eq!(paths(&early).await, "/1 /2 /4 /5");

    fixture.ingest("f", &[request(7)]);
    let unused = fixture.engine().await;
    let selection = Selection { seqs: Ranges::default(), run: None, condition: Some("path IN ('/2', '/7')".into()) };
    let erasure = Erasure::plan(&*fixture.engine().await, selection).await.unwrap();
    fixture.queries.home().open(&Silent).unwrap().erase(erasure, "tester", "a test").unwrap();
    assert_eq!(paths(&unused).await, "/1 r/4 r/5 /6");
    assert_eq!(paths(&*fixture.engine().await).await, "/1 r/4 r/5 /6");
}

#[tokio::test]
async fn a_snapshot_file_that_is_changed_while_it_is_open_gives_no_answer_until_it_is_repaired() {
    let fixture = Fixture::new("");
    fixture.ingest("a", &[request(1), request(2), request(3)]);
    fixture.snapshot();
    let sql = "SELECT * FROM events WHERE host = 'a.test'";
    assert_eq!(fixture.ask(sql).await.unwrap(), 3);

    let path = tollbook_ledger::durable::list(&fixture.queries.home().data.snapshots()).unwrap().remove(0);
    let host = std::fs::read(&path).unwrap().windows(6).position(|bytes| bytes == b"a.test").unwrap();
    let file = std::fs::OpenOptions::new().write(true).open(&path).unwrap();
    std::os::unix::fs::FileExt::write_all_at(&file, b"b", host as u64).unwrap();
    let refusal = fixture.ask(sql).await.unwrap_err();
    assert!(format!("{refusal:#}").contains("does not match the hash in its manifest"), "{refusal:#}");

    fixture.queries.home().snapshot(true, &Silent).unwrap();
    assert_eq!(fixture.ask(sql).await.unwrap(), 3);
}

#[tokio::test]
async fn a_query_that_would_never_end_is_stopped_and_gives_up_its_place() {
    let fixture = Fixture::new("timeout = '1s'");
    let endless = [
        "SELECT sum(value) FROM generate_series(1, 1000000000000000)",
        "SELECT sum(a.value + b.value) FROM generate_series(1, 300000) AS a, generate_series(1, 300000000) AS b",
        "WITH RECURSIVE up AS (SELECT 1 AS n UNION ALL SELECT n + 1 FROM up) SELECT max(n) FROM up",
        "SELECT count(*) FROM range(300000) AS a JOIN range(300000000) AS b ON a.value + b.value < 0",
    ];
    for (sql, answer) in endless.iter().zip(futures::future::join_all(endless.map(|sql| fixture.ask(sql))).await) {
        assert_eq!(Limit::of(&answer.unwrap_err()), Some(Limit::Time), "{sql}");
    }
    let all_places = fixture.queries.slots.acquire_many(MAX_QUERIES as u32);
    drop(tokio::time::timeout(Duration::from_mins(2), all_places).await.unwrap());
    let running = || fixture.queries.threads.tasks();
    for _ in (0..1200).take_while(|_| running() > 0) {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    assert_eq!(running(), 0);
}

#[tokio::test]
async fn a_query_that_would_take_all_the_memory_is_refused_and_a_mistake_or_a_panic_is_told_apart() {
    let fixture = Fixture::new("memory = '16 MB'\ntimeout = '10m'");
    let chain = |step: &str| {
        let steps: String =
            (1..=40).map(|n| format!(", t{n} AS ({})", step.replace("LAST", &format!("t{}", n - 1)))).collect();
        format!("WITH t0 AS (SELECT 'aa' AS x){steps} SELECT * FROM t40")
    };
    let greedy = [
        "SELECT repeat('x', 2000000000)",
        "SELECT repeat('x', 1000000 + value) FROM range(100000)",
        "SELECT repeat('x', 1000000), value FROM range(100000)",
        "SELECT lpad('x', 1000000000, 'y')",
        "SELECT range(10000000000)",
        "SELECT generate_series(TIMESTAMP '2000-01-01', TIMESTAMP '2100-01-01', INTERVAL '1 second')",
        "SELECT list_repeat(1, 10000000000)",
        "SELECT array_resize([1], 10000000000)",
        "SELECT replace(repeat('x', 60000), 'x', repeat('y', 60000))",
        "SELECT arrow_cast(NULL, 'FixedSizeBinary(2000000000)') FROM range(10000)",
        "SELECT approx_percentile_cont(value, 0.5, 1000000000000) FROM range(10)",
        "SELECT array_agg(value) OVER () FROM range(1000000)",
        "SELECT count(*) OVER (), value FROM range(10000000000)",
        "SELECT * FROM (SELECT array_agg(value) FROM range(500000)), range(100000)",
        "SELECT (SELECT array_agg(value) FROM range(500000)), value FROM range(100000)",
        "SELECT array_agg(value) FROM range(10000000000)",
        "WITH RECURSIVE up AS (SELECT 'a' AS x UNION ALL SELECT x || x FROM up) SELECT length(x) FROM up",
    ];
    for sql in greedy {
        let error = fixture.ask(sql).await.expect_err(sql);
        assert_eq!(Limit::of(&error), Some(Limit::Memory), "{sql}: {error:#}");
    }
    let too_large = [
        format!("SELECT 1 FROM events GROUP BY host, CUBE ({})", ["path"; 40].join(", ")),
        format!("SELECT {}", ["1"; 3000].join("+")),
        chain("SELECT x || x AS x FROM LAST"),
        chain("SELECT * FROM LAST UNION ALL SELECT * FROM LAST"),
    ];
    for sql in too_large {
        let error = fixture.ask(&sql).await.expect_err(&sql);
        assert!(error.to_string().starts_with("the query has over"), "{sql}: {error:#}");
    }
    let hosts: Vec<_> = (0..8000).map(|n| format!("'host-{n}.of-a-long-list.example'")).collect();
    assert_eq!(fixture.ask(&format!("SELECT * FROM events WHERE host IN ({})", hosts.join(","))).await.unwrap(), 0);
    let deep = format!("SELECT {}1{}", "(".repeat(5000), ")".repeat(5000));
    for mistaken in ["SELECT nothing FROM events", &deep] {
        assert_eq!(Limit::of(&fixture.ask(mistaken).await.unwrap_err()), None);
    }
    let panics = fixture.queries.run::<(), _>(|_| async { panic!("on purpose") }).await;
    assert_eq!(Limit::of(&panics.unwrap_err()), None);

    let spills =
        "WITH many AS MATERIALIZED (SELECT value FROM range(1500000)) SELECT * FROM many WHERE value % 1000 = 0";
    assert_eq!(fixture.ask(spills).await.unwrap(), 1500);
    let grouped = "SELECT value % 3, max(value) FROM range(10) GROUP BY 1 ORDER BY 2 DESC LIMIT 100000000000";
    assert_eq!(fixture.ask(grouped).await.unwrap(), 3);
}

#[tokio::test]
async fn a_page_is_answered_while_users_queries_hold_all_their_places() {
    let fixture = Fixture::new("timeout = '10m'");
    let (started, mut has_started) = tokio::sync::mpsc::unbounded_channel();
    let stuck = futures::future::join_all((0..MAX_QUERIES).map(|_| {
        let started = started.clone();
        fixture.queries.run_untrusted::<(), _>(move |_| async move {
            started.send(())?;
            std::future::pending().await
        })
    }));
    let page = async {
        for _ in 0..MAX_USER_QUERIES {
            has_started.recv().await;
        }
        fixture.ask("SELECT 1").await
    };
    tokio::select! {
        _ = stuck => panic!("a query that never ends ended"),
        rows = page => assert_eq!(rows.unwrap(), 1),
    }
    assert!(has_started.is_empty());
}

#[tokio::test]
async fn the_shipped_views_and_rules_are_within_the_limits() {
    let fixture = Fixture::new("timeout = '10m'");
    fixture.ingest("a", &[request(1)]);
    for (view, _) in tollbook_queries::VIEWS {
        fixture.ask(&format!("SELECT * FROM {view}")).await.unwrap();
    }
    let rules = fixture.queries.home().settings.rules(&[]).unwrap();
    let run = |engine: Arc<Engine>| async move {
        for rule in &rules.rules {
            tollbook_detect::run(&engine, rule).await?;
        }
        Ok(())
    };
    fixture.queries.run(run).await.unwrap();
}
