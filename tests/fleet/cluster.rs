//! Ballista. All but the first need `--features ballista`, and are for `.ci/full`.

use super::bucket::Seaweed;
use super::{assert_same, findings, listening, port, simulate};
use crate::support::{Running, Site, TOLLBOOK, eventually, request};

struct Cluster {
    url: String,
    scheduler: Running,
    executors: Vec<Running>,
}

impl Cluster {
    fn start(site: &Site, executors: usize) -> Self {
        let node = |arguments: &[&str], port: u16| {
            let mut command = site.command(TOLLBOOK);
            listening(
                site,
                command.arg("cluster").args(arguments).args(["--listen", &port.to_string()]),
                "cluster.log",
                port,
            )
        };
        let own = port();
        let (url, scheduler) = (format!("http://127.0.0.1:{own}"), node(&["scheduler"], own));
        let executor = |number| {
            site.write(&format!("executor-{number}/.keep"), "");
            node(
                &["executor", "--scheduler", &url, "--cores", "2", "--work-dir", &format!("executor-{number}")],
                port(),
            )
        };
        Self { executors: (0..executors).map(executor).collect(), url, scheduler }
    }
}

#[test]
fn a_scheduler_that_is_not_there_is_an_error_and_no_answer() {
    let (site, url) = (Site::with([request(0, "r", "https://a.test/")]), format!("http://127.0.0.1:{}", port()));
    let cause = if cfg!(feature = "ballista") { "cannot reach the cluster" } else { "--features ballista" };
    for command in [&["sql", "SELECT count(*) FROM events"][..], &["detect"], &["report", "-o", "r.md"]] {
        assert_eq!(site.run(&[command, &["--cluster", &url]].concat()).exits(2).says(cause).out, "");
    }
}

#[test]
#[ignore = "needs the feature ballista, and SeaweedFS"]
fn long_every_detection_finds_the_same_on_two_executors_from_a_folder_and_from_s3() {
    let weed = Seaweed::start();
    weed.create("audit", &[]);
    let site =
        Site::new().with_variables([weed.variables(), vec![("TOLLBOOK_CLUSTER_PARTITIONS", "4".into())]].concat());
    let logs = simulate(&site);
    let [squid, tetragon, runs, policy] =
        [&logs.squid, &logs.tetragon, &logs.runs, &logs.policy].map(|path| path.to_str().unwrap());
    site.run(&["policy", "apply", policy, "--since", &logs.start.to_string()]).ok();
    site.run(&["ingest", squid, runs]).ok();
    site.run(&["snapshot"]).ok();
    // These are in no snapshot, and travel with each query.
    site.run(&["ingest", tetragon, "--no-snapshot"]).ok();
    let (cluster, locally) = (Cluster::start(&site, 2), findings(&site, &[]));
    assert!(locally.len() >= 5);
    assert_same(&findings(&site, &["--cluster", &cluster.url]), &locally);
    assert!((0..2).all(|number| site.files(&format!("executor-{number}")).len() > 1), "an executor did no work");

    site.run(&["snapshot"]).ok();
    site.run(&["archive", "s3://audit/a"]).ok();
    assert_same(&findings(&site, &["--cluster", &cluster.url, "--dir", "s3://audit/a"]), &locally);
    site.run(&["report", "-o", "r.html", "--rule", "beacon", "--cluster", &cluster.url]).ok();
    for sql in [
        "SELECT allowed, count(*) FROM decisions GROUP BY 1 ORDER BY 1",
        "SELECT count(*), count(seq) FROM declared_runs LEFT JOIN events ON bytes_out > 3000 * length(task) AND time < started",
        "SELECT count(*), count(seq), count(task) FROM declared_runs FULL JOIN events ON bytes_out > 3000 * length(task) AND time < started",
        "SELECT count(*) FROM events WHERE host NOT IN (SELECT host FROM events WHERE verdict = 'denied' AND host IS NOT NULL)",
        "SELECT count(*) FROM declared_runs WHERE run_id NOT IN (SELECT run_id FROM events WHERE verdict = 'denied' AND run_id IS NOT NULL)",
        "SELECT count(*) FROM declared_runs LEFT JOIN events USING (run_id) WHERE coalesce(bytes_out, 0) < (SELECT avg(bytes_out) FROM events)",
        "SELECT max(n), max(d) FROM (SELECT count(*) FILTER (WHERE verdict = 'denied') OVER (PARTITION BY run_id) AS n, \
         count(DISTINCT host) OVER (PARTITION BY run_id) AS d FROM events)",
        "SELECT count(DISTINCT last) FROM (SELECT lag(query) IGNORE NULLS OVER (PARTITION BY run_id ORDER BY seq) AS last FROM events)",
        "SELECT count(*) FROM (SELECT host, process FROM events INTERSECT SELECT host, process FROM events WHERE kind = 'http')",
        "SELECT kind, layer, count(*), string_agg(DISTINCT method, ',' ORDER BY method) FROM events GROUP BY ROLLUP (kind, layer) ORDER BY 1, 2, 3",
        "SELECT count(*) FROM (SELECT 1 FROM events WHERE kind = 'http' LIMIT 7)",
        "SELECT time, host FROM events ORDER BY time DESC, seq LIMIT 3 OFFSET 2",
    ] {
        assert_eq!(site.json(&["sql", sql, "--cluster", &cluster.url]), site.json(&["sql", sql]), "{sql}");
    }
}

/// One small file is one partition, which is where a plan takes the most for granted.
#[test]
#[ignore = "needs the feature ballista"]
fn long_joins_and_groups_give_the_local_answer_however_many_tasks_there_are() {
    let line = |n| request(n, &format!("r{}", n % 40), &format!("https://h{}.test/", n % 7));
    let site = Site::with((0..120).map(line));
    site.run(&["snapshot"]).ok();
    let cluster = Cluster::start(&site, 2);
    let (few, pairs) =
        ("(VALUES ('r1'), ('r2'), ('r7'), ('none')) AS few (run_id)", "(SELECT DISTINCT host, run_id FROM events)");
    let queries = [
        format!("SELECT count(*), count(seq) FROM {few} LEFT JOIN events USING (run_id)"),
        format!("SELECT count(*), count(seq) FROM {few} FULL JOIN events USING (run_id)"),
        format!("SELECT run_id, seq FROM {few} LEFT JOIN events USING (run_id) ORDER BY 1, 2"),
        format!("SELECT count(*) FROM {few} WHERE run_id IN (SELECT run_id FROM events)"),
        format!(
            "SELECT max(n) FROM (SELECT row_number() OVER (ORDER BY seq) AS n FROM {few} LEFT JOIN events USING (run_id))"
        ),
        format!(
            "SELECT host, count(*) FROM {pairs} WHERE run_id NOT IN (SELECT run_id FROM events WHERE seq < 20 GROUP BY 1) GROUP BY 1 ORDER BY 1"
        ),
        format!(
            "SELECT few.run_id, count(*), count(host) FROM {few} LEFT JOIN {pairs} AS pairs ON pairs.run_id < few.run_id GROUP BY 1 ORDER BY 1"
        ),
        format!(
            "SELECT count(*), sum(n) FROM (SELECT run_id, count(*) AS n FROM {pairs} GROUP BY 1) AS a JOIN {pairs} AS b USING (run_id)"
        ),
        "SELECT a.seq, b.seq FROM events a JOIN events b ON a.run_id = b.run_id AND b.seq % 50 = 0 ORDER BY 2 DESC, 1"
            .into(),
    ];
    for sql in &queries {
        let locally = site.json(&["sql", sql]);
        for partitions in ["2", "3", "16", "20"] {
            let mut command = site.command(TOLLBOOK);
            command.args(["sql", sql, "--format", "json", "--cluster", &cluster.url]);
            let ran = command.env("TOLLBOOK_CLUSTER_PARTITIONS", partitions).output().unwrap();
            let there = serde_json::from_slice::<Vec<serde_json::Value>>(&ran.stdout).ok();
            assert_eq!(there.as_ref(), Some(&locally), "{partitions}: {sql}: {}", String::from_utf8_lossy(&ran.stderr));
        }
    }
    let deep = (0..15).fold("SELECT seq FROM events".to_owned(), |inner, _| {
        format!("SELECT max(seq) + 1 AS seq FROM ({inner}) GROUP BY seq % 1000")
    });
    site.run(&["sql", &deep, "--cluster", &cluster.url]).exits(2).says("too deep to send to a cluster");
}

#[test]
#[ignore = "needs the feature ballista"]
fn long_every_case_of_every_rule_finds_the_same_on_two_executors() {
    let site = Site::empty().with_variables(vec![("TOLLBOOK_CLUSTER_PARTITIONS", "3".into())]);
    let cluster = Cluster::start(&site, 2);
    site.run(&["detect", "test", "--cluster", &cluster.url]).ok().says(" 0 failed");
}

#[test]
#[ignore = "needs the feature ballista"]
fn long_a_cluster_that_loses_its_executors_or_its_scheduler_gives_an_error_and_does_not_hang() {
    let site = Site::with((0..1000).map(|second| request(second, "r", "https://a.test/")));
    site.run(&["snapshot"]).ok();
    let endless = "SELECT count(*) FROM events a, events b, events c, events d WHERE a.seq + b.seq + c.seq + d.seq < 0";
    let idle = Cluster::start(&site, 0);
    site.run(&["sql", endless, "--cluster", &idle.url]).exits(2).says("does it have an executor?");
    for loses_scheduler in [false, true] {
        let mut cluster = Cluster::start(&site, 1);
        let (url, before) = (cluster.url.clone(), site.files("executor-0").len());
        let ran = std::thread::scope(|scope| {
            let query = scope.spawn(|| site.run(&["sql", endless, "--cluster", &url]));
            eventually("the query to start", || (site.files("executor-0").len() > before + 1).then_some(()));
            if loses_scheduler { &mut cluster.scheduler } else { &mut cluster.executors[0] }.0.kill().unwrap();
            query.join().unwrap()
        });
        assert_eq!(ran.exits(2).says("the cluster").out, "");
    }
}

#[test]
#[ignore = "needs the feature ballista"]
fn long_an_executor_refuses_a_snapshot_file_that_was_changed_after_it_last_read_it() {
    let site = Site::with([request(0, "r", "https://a.test/")]);
    site.run(&["snapshot"]).ok();
    let cluster = Cluster::start(&site, 1);
    let hosts = || site.run(&["sql", "SELECT host FROM events", "--cluster", &cluster.url]);
    hosts().ok().says("a.test");
    crate::support::flip_byte(&site.files("data/snapshots")[0], |_| 10);
    hosts().exits(1).says("does not match the hash in its manifest");
}
