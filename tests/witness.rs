//! The client against the real server, both on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;

use crate::fleet::bucket::Seaweed;
use crate::serve::post;
use crate::support::{Running, Site, TOLLBOOK, VERIFIER, request};

pub(crate) struct Witness {
    pub key: String,
    pub address: String,
    _process: Running,
}

impl Witness {
    /// Its state and key are in `home`, so that it can be started again.
    pub(crate) fn start(home: &Site, name: &str, ledger: &Site) -> Self {
        let arguments = ["witness", "--name", name, "--state", name, "--listen", "127.0.0.1:0", "--ledger"];
        let mut command = home.command(TOLLBOOK);
        let mut process = Running(
            command
                .args(arguments)
                .arg(ledger.path("vkey"))
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()
                .unwrap(),
        );
        let key = BufReader::new(process.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let announced = BufReader::new(process.0.stderr.take().unwrap()).lines().next().unwrap().unwrap();
        Self { key, address: announced.strip_prefix("Listening on http://").unwrap().into(), _process: process }
    }

    pub(crate) fn setting(&self) -> String {
        format!("[[witness]]\nurl = \"http://{}\"\nkey = \"{}\"\n", self.address, self.key)
    }

    /// Its setting, by way of a front that has only the route that the specification requires. The front answers a
    /// checkpoint of the same size and another root with 409, as the specification's first version does.
    fn setting_without_get(&self) -> String {
        let (front, upstream) = (TcpListener::bind("127.0.0.1:0").unwrap(), self.address.clone());
        let setting = self.setting().replace(&self.address, &front.local_addr().unwrap().to_string());
        std::thread::spawn(move || {
            for client in front.incoming().flatten() {
                let mut reader = BufReader::new(&client);
                let head: Vec<_> = (&mut reader).lines().map(Result::unwrap).take_while(|it| !it.is_empty()).collect();
                let length =
                    head.iter().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
                let request = std::io::read_to_string(reader.take(length.unwrap_or(0))).unwrap();
                let reply = head[0].starts_with("POST /add-checkpoint ").then(|| {
                    let reply = post(&upstream, "/add-checkpoint", "", request.as_bytes()).unwrap();
                    let has_proof = request.lines().nth(1) != Some("");
                    if reply.status == 422 && !has_proof { (409, String::new()) } else { (reply.status, reply.text()) }
                });
                let (status, body) = reply.unwrap_or((404, String::new()));
                write!(
                    &client,
                    "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
                    body.len()
                )
                .unwrap();
            }
        });
        setting
    }

    fn cosign(&self, site: &Site) -> crate::support::Ran {
        site.run(&["cosign", "--url", &format!("http://{}", self.address), "--witness", &self.key])
    }

    fn post(&self, body: &str) -> String {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        write!(
            stream,
            "POST /add-checkpoint HTTP/1.1\r\nHost: w\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        )
        .unwrap();
        std::io::read_to_string(stream).unwrap()
    }
}

#[test]
fn configured_witnesses_cosign_each_write_also_after_a_rotation_and_a_quorum_can_be_demanded() {
    let (site, home) = (Site::new(), Site::empty());
    let [first, second] = ["w1.test", "w2.test"].map(|name| Witness::start(&home, name, &site));
    site.write("data/tollbook.toml", first.setting());
    site.ingest([request(0, "r", "https://a.test/")]);
    site.run(&["key", "rotate"]).ok();
    site.keep_checkpoint("kept");
    let demand = |quorum| {
        ["--key", "vkey", "--checkpoint", "kept", "--witness", &first.key, "--witness", &second.key, "--quorum", quorum]
    };
    let verify = |quorum| site.run(&[&["verify"], &demand(quorum)[..]].concat());
    verify("1").ok().says("witness w1.test cosigned the first 5 blocks");
    verify("2").exits(1).says("1 of the witnesses cosigned");

    second.cosign(&site).ok();
    verify("2").ok();
    site.run(&["evidence", "--run", "r", "-o", "e.json"]).ok();
    site.run_program(VERIFIER, &[&["e.json"], &demand("2")[..]].concat()).ok().says("w2.test cosigned");
}

#[test]
fn a_fork_is_refused_after_a_restart_and_both_checkpoints_are_kept() {
    let (site, home) = (Site::new(), Site::empty());
    let fork = site.copy();
    site.ingest([request(0, "r", "https://true.test/")]);
    fork.ingest([request(0, "r", "https://forged.test/")]);
    Witness::start(&home, "w.test", &site).cosign(&site).ok();

    let witness = Witness::start(&home, "w.test", &site);
    witness.cosign(&fork).exits(1).says("another history");
    let kept = |name| home.files("w.test").into_iter().find(|path| path.ends_with(name)).unwrap();
    site.verify(kept("cosigned").to_str().unwrap()).ok();
    site.verify(kept("refused").to_str().unwrap()).exits(1).says("rewritten or forked");
    fork.ingest([request(1, "r", "https://forged.test/")]);
    witness.cosign(&fork).exits(1).says("another history");
}

#[test]
fn a_backup_restored_with_its_keys_is_stopped_by_a_witness() {
    let site = Site::new();
    let witness = Witness::start(&site, "w.test", &site);
    site.write("data/tollbook.toml", witness.setting());
    let backup = site.copy();
    site.ingest([request(0, "r", "https://a.test/")]);
    backup.run(&["key", "rotate"]).exits(2).says("known to witness w.test");
}

#[test]
fn a_witness_without_the_optional_get_stops_a_backup_and_a_fork_of_any_length() {
    let site = Site::new();
    let witness = Witness::start(&site, "w.test", &site);
    let (backup, as_long, longer) = (site.copy(), site.copy(), site.copy());
    as_long.ingest([request(0, "r", "https://forged.test/")]);
    (0..2).for_each(|second| longer.ingest([request(second, "r", "https://forged.test/")]));
    let setting = witness.setting_without_get();
    site.write("data/tollbook.toml", &setting);
    site.ingest([request(0, "r", "https://a.test/")]);
    for copy in [backup, as_long, longer] {
        copy.write("data/tollbook.toml", &setting);
        let before = copy.run(&["checkpoint"]).out;
        copy.run(&["key", "rotate"]).exits(2).says("known to witness w.test");
        copy.run(&["cosign"]).exits(1);
        assert_eq!(copy.run(&["checkpoint"]).out, before);
    }

    // The true ledger goes on, also when it has lost the cosignatures and is ahead of the witness.
    std::fs::remove_dir_all(site.path("data/cosigned")).unwrap();
    site.write("unwitnessed.toml", "");
    site.pipe(&["ingest", "-", "--config", "unwitnessed.toml"], request(1, "r", "https://a.test/").to_string()).ok();
    let sealed = site.run(&["report", "--seal", "-o", "report.json"]).ok();
    assert!(!sealed.err.contains("witness"), "{}", sealed.err);
}

#[test]
#[ignore = "needs SeaweedFS and curl"]
fn a_witness_without_the_optional_get_stops_the_restoring_of_an_archive_that_is_behind() {
    let weed = Seaweed::start();
    weed.create("audit", &[]);
    let site = Site::new().with_variables(weed.variables());
    let witness = Witness::start(&site, "w.test", &site);
    site.write("witnessed.toml", witness.setting_without_get());
    site.run(&["archive", "s3://audit/east", "--config", "witnessed.toml"]).ok();
    let backup = site.copy().with_variables(weed.variables());
    let restore =
        |dir| backup.run(&["restore", "s3://audit/east", "--same-origin", "--config", "witnessed.toml", "--dir", dir]);
    restore("whole").ok();
    site.run(&["key", "rotate", "--config", "witnessed.toml"]).ok();
    witness.cosign(&site).ok();
    restore("behind").exits(2).says("witness w.test has seen more than the archive has");
}

#[test]
fn a_witness_that_is_away_stops_no_write_and_is_tried_again() {
    let site = Site::new();
    let witness = Witness::start(&site, "w.test", &site);
    // Answers 503 to the first four requests, and passes the later ones on.
    let flaky = TcpListener::bind("127.0.0.1:0").unwrap();
    site.write(
        "data/tollbook.toml",
        witness.setting().replace(&witness.address, &flaky.local_addr().unwrap().to_string()),
    );
    let upstream = witness.address.clone();
    std::thread::spawn(move || {
        for (number, mut client) in flaky.incoming().flatten().enumerate() {
            if number < 4 {
                let _ = client
                    .read(&mut [0; 4096])
                    .and_then(|_| client.write_all(b"HTTP/1.1 503 Busy\r\nContent-Length: 0\r\n\r\n"));
                continue;
            }
            let server = TcpStream::connect(&upstream).unwrap();
            for (mut from, mut to) in [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)] {
                std::thread::spawn(move || std::io::copy(&mut from, &mut to));
            }
        }
    });
    site.pipe(&["ingest", "-"], request(0, "r", "https://a.test/").to_string()).ok().says("has not cosigned");
    site.run(&["cosign"]).ok().says("w.test cosigned 6 blocks");
}

#[test]
fn the_server_answers_with_the_statuses_of_the_specification() {
    let (site, stranger) = (Site::new(), Site::new());
    let witness = Witness::start(&site, "w.test", &site);
    let (own, hash) = (site.run(&["checkpoint"]).out, format!("{}=\n", "A".repeat(43)));
    for (body, status, ending) in [
        ("nonsense".to_owned(), 400, ""),
        (format!("old 2\n\n{own}"), 400, ""),
        (format!("old 0\n\n{}", own.replace("test.example", "other.example")), 404, ""),
        (format!("old 0\n\n{}", stranger.run(&["checkpoint"]).out), 403, ""),
        (format!("old 0\n{hash}\n{own}"), 422, ""),
        (format!("old 0\n\n{own}"), 200, "=\n"),
        (format!("old 0\n\n{own}"), 409, "\r\n\r\n1\n"),
    ] {
        let reply = witness.post(&body);
        assert!(reply.starts_with(&format!("HTTP/1.1 {status}")) && reply.ends_with(ending), "{body}\n{reply}");
        assert_eq!(reply.contains("content-type: text/x.tlog.size"), status == 409);
    }
}
