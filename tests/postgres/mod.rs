//! The PostgreSQL endpoint: with real clients here, and byte by byte in `protocol`.

mod protocol;

use std::process::Command;

use serde_json::{Value, json};

use crate::serve::Server;
use crate::support::{Ran, Site, TOLLBOOK, in_repository, request, run_start, token, with};

/// It would take hours.
const ENDLESS: &str = "SELECT max(value % 7) FROM generate_series(1, 9000000000000)";
/// The first query of the catalog plans every view, which is slow in a debug build.
const PATIENT: &str = "[sql]\ntimeout = '5m'\n";
const HOSTILE: &str = "a\0b\x1b]0;title\x07\u{9b}2J\u{202e}";

struct Endpoint {
    port: String,
    server: Server,
    site: Site,
}

fn password(name: &str) -> String {
    blake3::hash(name.as_bytes()).to_string()
}

fn tokens(site: &Site) -> String {
    let table = |(name, scope)| {
        site.write(name, password(name));
        format!("[[token]]\nname = '{name}'\nfile = '{name}'\nscopes = ['{scope}']\n")
    };
    [("dev-17", "reader"), ("sender", "events")].map(table).concat()
}

fn site() -> Site {
    let site = Site::with([
        run_start(0, "r1", json!({"task": "fix-tests", "skills": ["a b", "c\"d", "NULL", "", "e\0"]})),
        with(request(0, "r1", "https://a.test/x"), json!({"time": "2026-03-02T00:00:01.123456789Z", "bytes_out": 10})),
        with(request(70, "r1", &format!("https://b.test/?k={}", token(1))), json!({"bytes_out": 20})),
        with(request(80, "r1", "https://b.test/it's"), json!({"user_agent": HOSTILE})),
    ]);
    site.run(&["detect"]).ok();
    site
}

impl Endpoint {
    /// `more` is what follows `listen` in the configuration.
    fn start(site: Site, more: &str) -> Self {
        let server = Server::start(&site, &format!("{}[postgres]\nlisten = 0\n{more}", tokens(&site)));
        let address = |line| serde_json::from_str::<Value>(line).unwrap()["postgres"].as_str().map(str::to_owned);
        let address = site.read("serve.log").lines().find_map(address).unwrap();
        Self { port: address.strip_prefix("127.0.0.1:").unwrap().into(), server, site }
    }

    fn client(&self, program: &str) -> Command {
        let mut command = self.site.command(program);
        command.envs([("PGHOST", "127.0.0.1"), ("PGPORT", &self.port), ("PGPASSWORD", &password("dev-17"))]);
        command.envs([("PGUSER", "anyone"), ("PGDATABASE", "tollbook"), ("PGGSSENCMODE", "disable")]);
        command
    }

    fn psql_with(&self, environment: &[(&str, &str)], sql: &str) -> Ran {
        let mut psql = self.client("psql");
        psql.envs(environment.iter().copied()).args(["-XAtw", "-v", "VERBOSITY=verbose", "-c", sql]);
        psql.output().expect("psql is installed").into()
    }

    fn psql(&self, sql: &str) -> Ran {
        self.psql_with(&[], sql)
    }

    fn python(&self, script: &str) {
        let mut python = self.client("python3");
        python.arg(in_repository("tests/postgres").join(script)).env("ENDLESS", ENDLESS);
        Ran::from(python.output().unwrap()).ok().says("passed");
    }
}

#[test]
fn it_does_not_start_without_a_token_nor_beyond_loopback_without_tls() {
    let site = Site::new();
    let serve = |configuration: String| {
        site.write("tollbook.toml", configuration);
        site.run_program(TOLLBOOK, &["serve", "--config", "tollbook.toml", "--listen", "0"]).exits(2)
    };
    serve("[postgres]\nlisten = 0\n[console]\nenabled = false\n".into())
        .says("tollbook.toml:2:")
        .says("needs a [[token]]");
    serve(format!("[postgres]\nlisten = '192.0.2.1:5432'\n{}", tokens(&site))).says("needs `tls` under [postgres]");
}

#[test]
#[ignore = "needs psql"]
fn psql_queries_lists_and_describes_and_its_terminal_gets_only_text() {
    let endpoint = Endpoint::start(site(), "");
    let out = |sql| endpoint.psql(sql).ok().out;
    assert_eq!(
        out("SELECT host, count(*) FROM events GROUP BY 1 ORDER BY 1; SELECT 1, 1"),
        "a.test|1\nb.test|2\n1|1\n"
    );
    assert_eq!(
        out("SELECT time, time::text FROM events ORDER BY seq LIMIT 1"),
        "2026-03-02 00:00:01.123456+00|2026-03-02T00:00:01.123456789Z\n"
    );
    assert_eq!(out("SELECT max(user_agent) FROM events"), "a\\u{0}b\\u{1b}]0;title\\u{7}\\u{9b}2J\\u{202e}\n");
    let quoted = endpoint.psql("SELECT CAST(user_agent AS INT) FROM events").exits(1).says("22P02").says("\\u{1b}");
    assert!(!quoted.err.contains('\x1b'));
    assert!(out("\\dt").contains("public|events|table") && out("\\dt").contains("public|traffic|table"));
    assert!(out("\\d events").contains("\ntime|timestamp with time zone|"));
    assert!(out("\\d+ findings").contains("\nevidence_count|bigint|"));
    assert!(out("\\dt+").contains("public|events|table"));
    assert!(out("\\dn").contains("public|") && out("SHOW TABLES").contains("\nfindings\n"));
    assert_eq!(out("SELECT current_user, current_database()"), "dev-17|tollbook\n");

    endpoint.site.ingest([request(90, "r1", "https://c.test/")]);
    assert_eq!(out("SELECT count(*) FROM events"), "4\n");
    // The catalog's rewrites would make this NULL.
    assert_eq!(out("SELECT (SELECT count(*) FROM events WHERE events.run_id = r.run_id) AS pg_x FROM runs r"), "4\n");
    endpoint.psql("SELECT (SELECT count(*) FROM events e WHERE e.host = c.relname) FROM pg_class c").exits(1);
}

#[test]
#[ignore = "needs psql"]
fn with_tls_configured_only_a_readers_token_over_tls_signs_in() {
    let (site, made) = (site(), rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());
    site.write("cert.pem", made.cert.pem());
    site.write("key.pem", made.signing_key.serialize_pem());
    let endpoint = Endpoint::start(site, "tls = { certificate = 'cert.pem', key = 'key.pem' }");
    let verified = [("PGSSLMODE", "verify-full"), ("PGSSLROOTCERT", "cert.pem")];
    assert_eq!(endpoint.psql_with(&verified, "SELECT count(*) FROM events").ok().out, "3\n");
    endpoint.psql_with(&[("PGSSLMODE", "disable")], "SELECT 1").exits(2).says("needs TLS");
    for wrong in ["sender", "stranger"].map(password) {
        endpoint.psql_with(&[("PGPASSWORD", &wrong)], "SELECT 1").exits(2).says("the password is not a token");
        assert!(!endpoint.site.read("serve.log").contains(&wrong));
    }
}

/// Written after Grafana's source. Grafana itself is not run.
#[test]
#[ignore = "needs psql"]
fn queries_like_those_of_grafanas_editor_and_macros_are_answered() {
    let endpoint = Endpoint::start(site(), "");
    let out = |sql: &str| endpoint.psql(sql).ok().out;
    assert_eq!(out("SELECT current_setting('server_version_num')::int/100 as version"), "1500\n");
    assert_eq!(out("SELECT extversion FROM pg_extension WHERE extname = 'timescaledb'"), "");
    let path = "string_to_array(current_setting('search_path'),',')";
    let is_on_path = format!(
        "quote_ident(table_schema) IN (SELECT CASE WHEN trim(s[i]) = '\"$user\"' THEN user ELSE trim(s[i]) END
         FROM generate_series(array_lower({path},1), array_upper({path},1)) as i, {path} s)"
    );
    let tables = out(&format!(
        "SELECT CASE WHEN {is_on_path} THEN quote_ident(table_name) ELSE table_schema || '.' || table_name END AS \"table\"
         FROM information_schema.tables WHERE quote_ident(table_schema) NOT IN ('information_schema', 'pg_catalog')
         ORDER BY CASE WHEN {is_on_path} THEN 0 ELSE 1 END, 1"
    ));
    assert!(tables.starts_with("access_log\n") && tables.contains("\nevents\n"), "{tables}");
    for table in ["'budgets'", "'public.budgets'"] {
        let columns = format!(
            "SELECT quote_ident(column_name) AS \"column\", data_type AS \"type\" FROM information_schema.columns
             WHERE CASE WHEN array_length(parse_ident({table}),1) = 2
             THEN quote_ident(table_schema) = (parse_ident({table}))[1] AND quote_ident(table_name) = (parse_ident({table}))[2]
             ELSE quote_ident(table_name) = {table} AND {is_on_path} END"
        );
        assert_eq!(out(&columns), "task|text\nbytes|bigint\n");
    }
    let series = "SELECT floor(extract(epoch from \"time\")/60)*60 AS \"time\", sum(bytes_out) FROM events
                  WHERE \"time\" BETWEEN '2026-03-02T00:00:00.5Z' AND '2026-03-02T00:01:15Z' GROUP BY 1 ORDER BY 1";
    let numbers: Vec<f64> = out(series).split_terminator(['|', '\n']).map(|it| it.parse().unwrap()).collect();
    assert_eq!(numbers, [1_772_409_600.0, 10.0, 1_772_409_660.0, 20.0]);
}

#[test]
#[ignore = "needs psql"]
fn a_client_lists_and_joins_lookup_tables_and_cannot_name_a_file() {
    let site = site();
    site.write("owners.csv", "host,owner\na.test,web\n");
    let file = site.path("owners.csv");
    let endpoint = Endpoint::start(site, &format!("{PATIENT}[tables]\nowners = {file:?}"));
    let out = |sql| endpoint.psql(sql).ok().out;
    assert_eq!(out("SELECT owner, '{\"a\": 1}'->>'a' FROM events JOIN owners USING (host)"), "web|1\n");
    assert!(out("\\dt").contains("public|owners|table"));
    endpoint.site.write("owners.csv", "host,team\na.test,data\n");
    assert_eq!(out("SELECT column_name FROM information_schema.columns WHERE table_name = 'owners'"), "host\nteam\n");
    endpoint.psql(&format!("SELECT * FROM '{}'", file.display())).exits(1).says("there is no table");
}

#[test]
#[ignore = "needs psycopg"]
fn psycopg_binds_and_reads_every_type_in_text_and_binary_and_cancels() {
    Endpoint::start(site(), "").python("with_psycopg.py");
}

#[test]
#[ignore = "needs pandas and SQLAlchemy"]
fn pandas_reads_through_sqlalchemy() {
    Endpoint::start(site(), "").python("with_pandas.py");
}

#[test]
#[ignore = "needs Java and PostgreSQL's JDBC driver"]
fn the_jdbc_driver_binds_dates_and_its_metadata_calls_are_answered() {
    let endpoint = Endpoint::start(site(), PATIENT);
    let mut java = endpoint.client("java");
    java.args(["-XX:TieredStopAtLevel=1", "-cp", "/usr/share/java/postgresql.jar"]);
    Ran::from(java.arg(in_repository("tests/postgres/WithJdbc.java")).output().unwrap()).ok().says("passed");
}
