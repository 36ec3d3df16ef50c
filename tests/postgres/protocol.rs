//! What no well-behaved client sends, and the limits, with messages made by hand.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;

use super::{ENDLESS, Endpoint, password, site};
use crate::support::{eventually, token};

const STARTUP: &[u8] = b"\0\x03\0\0user\0anyone\0\0";

struct Client(TcpStream);

impl Client {
    fn connect(endpoint: &Endpoint) -> Self {
        let stream = TcpStream::connect(format!("127.0.0.1:{}", endpoint.port)).unwrap();
        // Only to keep a failure from hanging.
        stream.set_read_timeout(Some(std::time::Duration::from_mins(2))).unwrap();
        Self(stream)
    }

    /// With the session's key, or else why there is none.
    fn try_sign_in(endpoint: &Endpoint) -> Result<(Self, Vec<u8>), String> {
        let mut client = Self::connect(endpoint);
        client.send("", STARTUP).send("p", format!("{}\0", password("dev-17")));
        let messages = client.until_ready();
        let key = messages.iter().find(|(tag, _)| *tag == b'K');
        key.map(|(_, key)| (client, key.clone())).ok_or_else(|| outline(&messages))
    }

    fn sign_in(endpoint: &Endpoint) -> Self {
        Self::try_sign_in(endpoint).unwrap().0
    }

    fn send(&mut self, tag: &str, body: impl AsRef<[u8]>) -> &mut Self {
        let length = (body.as_ref().len() as u32 + 4).to_be_bytes();
        self.0.write_all(&[tag.as_bytes(), &length, body.as_ref()].concat()).unwrap();
        self
    }

    fn receive(&mut self) -> Option<(u8, Vec<u8>)> {
        let mut head = [0; 5];
        self.0.read_exact(&mut head).ok()?;
        let mut body = vec![0; u32::from_be_bytes(head[1..].try_into().unwrap()) as usize - 4];
        self.0.read_exact(&mut body).ok().map(|()| (head[0], body))
    }

    /// Or until the connection ends.
    fn until_ready(&mut self) -> Vec<(u8, Vec<u8>)> {
        std::iter::from_fn(|| self.receive()).take_while(|(tag, _)| *tag != b'Z').collect()
    }

    fn reply(&mut self) -> String {
        outline(&self.until_ready())
    }

    fn query(&mut self, sql: &str) -> String {
        self.send("Q", format!("{sql}\0")).reply()
    }

    fn sync(&mut self) -> String {
        self.send("S", "").reply()
    }
}

/// Each message's tag; for an error, its SQLSTATE in brackets.
fn outline(messages: &[(u8, Vec<u8>)]) -> String {
    let one = |(tag, body): &(u8, Vec<u8>)| match tag {
        b'E' => {
            let code = body.split(|byte| *byte == 0).find_map(|field| field.strip_prefix(b"C"));
            format!("[{}]", String::from_utf8_lossy(code.unwrap()))
        }
        _ => char::from(*tag).to_string(),
    };
    messages.iter().map(one).collect()
}

#[test]
fn nothing_writes_or_reads_a_file_and_each_error_has_its_code() {
    let endpoint = Endpoint::start(site(), "");
    endpoint.site.write("private.csv", "a\n1\n");
    let mut client = Client::sign_in(&endpoint);
    for (sql, code) in [
        ("COPY events TO 'out.csv'", "25006"),
        ("EXPLAIN ANALYZE COPY (SELECT 1) TO 'out.csv'", "25006"),
        ("EXPLAIN ANALYZE COPY (SELECT oid FROM pg_class) TO 'out.csv'", "0A000"),
        ("CREATE EXTERNAL TABLE t STORED AS CSV LOCATION 'private.csv'", "25006"),
        ("EXPLAIN ANALYZE CREATE EXTERNAL TABLE t STORED AS CSV LOCATION 'private.csv'", "25006"),
        ("EXPLAIN ANALYZE INSERT INTO budgets VALUES ('t', 1)", "25006"),
        ("SELECT 1 AS a INTO t", "25006"),
        ("SELECT oid INTO t FROM pg_class", "25006"),
        ("DELETE FROM events", "25006"),
        ("SELECT * FROM 'private.csv'", "42P01"),
        ("SELECT * FROM pg_class, 'private.csv'", "42P01"),
        ("SET datafusion.runtime.temp_directory = '.'", "42704"),
        ("EXPLAIN ANALYZE SET datafusion.execution.batch_size = 1", "25006"),
        ("SET TIME ZONE 'Asia/Tokyo'", "55P02"),
        ("SELECT hots FROM events", "42703"),
        ("SELECT no_such(1)", "42883"),
        ("SELECT 1 / 0", "22012"),
        ("SELECT 'unclosed", "42601"),
        ("SELEC 1", "42601"),
        ("SELECT $1", "42P02"),
        ("DECLARE c CURSOR FOR SELECT 1", "0A000"),
        (&format!("SELECT 1{}", "+1".repeat(20_000)), "54001"),
    ] {
        assert_eq!(client.query(sql).trim_start_matches('T'), format!("[{code}]"), "{sql:.100}");
    }
    assert!(!endpoint.site.path("out.csv").exists());
    assert_eq!(client.query("SELECT 1; SELEC; SELECT 2"), "TDC[42601]");
    assert_eq!(client.query(&format!("SELECT 1{} FROM pg_am LIMIT 1", "+1".repeat(200))), "TDC");
}

#[test]
fn the_chatter_of_drivers_is_answered() {
    let endpoint = Endpoint::start(site(), "");
    let mut client = Client::sign_in(&endpoint);
    for (sql, reply) in [
        ("", "I"),
        ("-- ping", "I"),
        (";", "I"),
        ("BEGIN READ ONLY; SAVEPOINT a; ROLLBACK TO a; RELEASE a; COMMIT", "CCCCC"),
        ("BEGIN ISOLATION LEVEL SERIALIZABLE; ROLLBACK", "NCC"),
        ("SET application_name = 'notebook'", "CS"),
        ("SET extra_float_digits = -1; SET DateStyle TO 'ISO'; SET search_path TO \"$user\", public", "CCC"),
        ("SHOW TRANSACTION ISOLATION LEVEL; SELECT pg_catalog.version()", "TDCTDC"),
        ("DEALLOCATE ALL; DISCARD ALL", "CCS"),
    ] {
        assert_eq!(client.query(sql), reply, "{sql}");
    }
}

#[test]
fn a_portal_gives_its_rows_in_parts_and_a_broken_message_is_an_error() {
    let endpoint = Endpoint::start(site(), "");
    let mut client = Client::sign_in(&endpoint);
    client.send("P", "s\0SELECT host FROM events WHERE seq >= $1 LIMIT $2\0\0\0").send("D", "Ss\0").send("S", "");
    let described = client.until_ready();
    assert_eq!((outline(&described).as_str(), &described[1].1[..]), ("1tT", &[0, 2, 0, 0, 0, 20, 0, 0, 0, 20][..]));
    let (bind, two_rows) = ("\0s\0\0\0\0\x02\0\0\0\x010\0\0\0\x019\0\0", "\0\0\0\0\x02");
    assert_eq!(client.send("B", bind).send("E", two_rows).send("E", two_rows).sync(), "2DDsDC");
    assert_eq!(client.send("E", two_rows).sync(), "[34000]");
    for length in 0..bind.len() {
        assert_eq!(client.send("B", &bind[..length]).send("E", two_rows).sync(), "[08P01]");
    }
    assert_eq!(client.send("B", "\0s\0\0\x01\0\x01\0\x02\0\0\0\x010\0\0\0\x019\0\0").sync(), "[22P03]");
    assert_eq!(client.send("Q", b"SELECT '\xff'\0").reply(), "[22021]");
    assert_eq!(client.send("C", "Ss\0").send("B", bind).sync(), "3[26000]");
    assert_eq!(client.send("?", "").reply(), "[08P01]");
    assert!(client.receive().is_none() && !endpoint.site.read("serve.log").contains("panicked"));
}

#[test]
fn each_query_is_sealed_under_its_tokens_name_with_its_parameters_masked() {
    let endpoint = Endpoint::start(site(), "");
    let (mut client, secret) = (Client::sign_in(&endpoint), token(2));
    assert_eq!(client.query("SELECT 1; SELECT nothing"), "TDC[42703]");
    assert_eq!(client.query("DELETE FROM events"), "[25006]");
    assert_eq!(client.send("P", "\0SELEC 1\0\0\0").sync(), "[42601]");
    client.send("P", "\0SELECT host FROM events WHERE query = $1\0\0\0");
    client.send("B", format!("\0\0\0\0\0\x01\0\0\0{}{secret}\0\0", char::from(secret.len() as u8)));
    assert_eq!(client.send("E", "\0\0\0\0\0").sync(), "12C");
    let Endpoint { server, site, .. } = endpoint;
    server.stop();
    assert_eq!(
        site.sql("SELECT accessed_by, interface, request, left(parameters[1], 3) FROM access_log ORDER BY seq"),
        json!([
            ["dev-17", "postgres", "SELECT 1", null],
            ["dev-17", "postgres", "SELECT nothing", null],
            ["dev-17", "postgres", "DELETE FROM events", null],
            ["dev-17", "postgres", "SELEC 1", null],
            ["dev-17", "postgres", "SELECT host FROM events WHERE query = $1", "$1="],
        ])
    );
    assert!(!site.stores(&secret));
}

#[test]
fn a_stranger_gets_no_query_no_big_message_and_no_lasting_place() {
    let endpoint = Endpoint::start(site(), "max_connections = 1");
    assert_eq!(Client::connect(&endpoint).send("", STARTUP).send("Q", "SELECT 1\0").reply(), "R[28P01]");
    assert_eq!(Client::connect(&endpoint).send("", [0; 9000]).reply(), "[54000]");
    assert_eq!(Client::connect(&endpoint).send("", STARTUP).send("p", [1; 9000]).reply(), "R[54000]");
    assert_eq!(Client::connect(&endpoint).send("", &STARTUP[..9]).reply(), "[08P01]");
    let mut silent: Vec<_> = (0..70).map(|_| Client::connect(&endpoint)).collect();
    let mut first = Client::sign_in(&endpoint);
    assert_eq!(silent[0].0.read(&mut [0]).unwrap(), 0);
    assert_eq!(Client::try_sign_in(&endpoint).err().unwrap(), "R[53300]");

    // A client that goes away in the middle of a query gives its place up.
    first.send("Q", format!("{ENDLESS}\0"));
    drop(first);
    let mut second = eventually("a place", || Client::try_sign_in(&endpoint).ok()).0;
    assert_eq!(second.send("Q", vec![b' '; 300_000]).reply(), "[54000]");
    endpoint.server.stop();
}

#[test]
fn silence_ends_a_connection_before_and_after_signing_in() {
    let endpoint = Endpoint::start(site(), "idle = '2s'");
    let mut stranger = Client::connect(&endpoint);
    assert_eq!(Client::sign_in(&endpoint).reply(), "[57P05]");
    assert_eq!(stranger.0.read(&mut [0]).unwrap(), 0);
}

#[test]
fn only_its_own_key_cancels_a_query_even_when_every_place_is_taken() {
    let endpoint = Endpoint::start(site(), "max_connections = 1\n[sql]\ntimeout = '1h'");
    let (mut client, key) = Client::try_sign_in(&endpoint).unwrap();
    let cancel = |key: &[u8]| Client::connect(&endpoint).send("", [&80_877_102u32.to_be_bytes(), key].concat()).reply();
    let mut wrong = key.clone();
    wrong[7] ^= 1;
    // It cannot end until it has been read.
    client.send("Q", "SELECT repeat('x', 1000) FROM generate_series(1, 50000)\0").receive();
    cancel(&wrong);
    assert!(client.reply().ends_with("DC"));
    client.send("Q", format!("{ENDLESS}\0"));
    let has_reply = |client: &Client| {
        client.0.set_nonblocking(true).unwrap();
        let found = client.0.peek(&mut [0]).ok();
        client.0.set_nonblocking(false).map(|()| found).unwrap()
    };
    eventually("the cancelling", || cancel(&key).is_empty().then(|| has_reply(&client))?);
    assert!(client.reply().ends_with("[57014]"));
    assert_eq!(client.query("SELECT 1"), "TDC");
    assert!(client.query(&format!("SET statement_timeout = 50; {ENDLESS}")).ends_with("[57014]"));
}

#[test]
fn too_many_rows_or_too_much_time_is_an_error_and_never_a_shorter_answer() {
    let endpoint = Endpoint::start(site(), "[sql]\nmax_rows = 2\ntimeout = '5s'");
    let mut client = Client::sign_in(&endpoint);
    assert_eq!(client.query("SELECT * FROM generate_series(1, 2)"), "TDDC");
    assert!(client.query("SELECT * FROM generate_series(1, 3)").ends_with("[54000]"));
    assert!(client.query(ENDLESS).ends_with("[57014]"));
}

#[test]
fn a_session_that_stalls_in_a_message_gives_its_place_up_and_an_idle_one_does_not() {
    let endpoint = Endpoint::start(site(), "max_connections = 2");
    let (mut idle, mut stalled) = (Client::sign_in(&endpoint), Client::sign_in(&endpoint));
    stalled.0.write_all(b"Q\0\0\x01\0SELECT").unwrap();
    let mut third = eventually("a place", || Client::try_sign_in(&endpoint).ok()).0;
    assert_eq!(stalled.reply(), "[53300]");
    assert_eq!(Client::try_sign_in(&endpoint).err().unwrap(), "R[53300]");
    assert!([&mut idle, &mut third].iter_mut().all(|client| client.query("SELECT 1").ends_with('C')));
}
