//! Against a mock of the API socket, which answers as Cloud Hypervisor's source does.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::time::Duration;

use serde_json::json;
use tollbook_sensors::Sensor;
use tollbook_sensors::cloud_hypervisor::Counters;

type Row = (String, Option<i64>, Option<i64>);

/// Gives each reply once, and keeps its connections open until the last.
fn vmm(folder: &Path, name: &str, replies: Vec<String>) {
    let _may_be_absent = std::fs::remove_file(folder.join(name));
    let listener = UnixListener::bind(folder.join(name)).unwrap();
    std::thread::spawn(move || {
        let answer = |reply: String| {
            let mut stream = listener.accept().unwrap().0;
            let request: Vec<_> =
                BufReader::new(&stream).lines().map(Result::unwrap).take_while(|it| !it.is_empty()).collect();
            assert_eq!(request[0], "GET /api/v1/vm.counters HTTP/1.1");
            stream.write_all(reply.as_bytes()).map(|()| stream)
        };
        let _open: Vec<_> = replies.into_iter().map(answer).collect();
    });
}

fn reply(status: u16, body: &str) -> String {
    format!("HTTP/1.1 {status} \r\nConnection: keep-alive\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

fn totals(sent: i64, received: i64) -> String {
    let net = json!({"rx_bytes": received, "rx_frames": 1, "tx_bytes": sent, "tx_frames": 1});
    reply(200, &json!({"_disk0": {"read_bytes": 9, "write_bytes": 9, "write_ops": 1}, "_net1": net}).to_string())
}

fn watch(folder: &Path) -> Counters {
    let run_of = |path: &Path| Some(path.file_name()?.to_str()?.into());
    Counters::new(&format!("{}/*", folder.display()), run_of, Duration::from_millis(1)).unwrap()
}

fn read(counters: &mut Counters) -> Vec<Row> {
    let mut seen = Vec::new();
    counters.poll(Duration::from_secs(1), &mut seen).unwrap();
    seen.into_iter().map(|event| (event.run_id.unwrap().into(), event.bytes_out, event.bytes_in)).collect()
}

fn row(run: &str, sent: i64, received: i64) -> Row {
    (run.into(), Some(sent), Some(received))
}

#[test]
fn totals_become_deltas_and_only_a_vm_that_started_later_is_counted_from_zero() {
    let folder = tempfile::tempdir().unwrap();
    vmm(folder.path(), "old", vec![totals(500, 900), totals(520, 900), totals(520, 900), totals(7, 8)]);
    let mut counters = watch(folder.path());
    vmm(folder.path(), "new", vec![reply(500, r#"["Error from API","VM is not running"]"#), totals(30, 40)]);
    assert_eq!((read(&mut counters), counters.problem()), (vec![("old".into(), None, None)], None));
    assert_eq!(read(&mut counters), [row("new", 30, 40), row("old", 20, 0)]);
    assert_eq!(read(&mut counters), []);
    // One is replaced by a VM with greater totals, and the other is rebooted.
    vmm(folder.path(), "new", vec![totals(100, 200)]);
    assert_eq!(read(&mut counters), [row("new", 100, 200), row("old", 7, 8)]);
}

#[test]
fn a_vmm_that_hangs_or_talks_nonsense_is_named_and_loses_no_bytes() {
    let folder = tempfile::tempdir().unwrap();
    let mut counters = watch(folder.path());
    let failures = [
        (String::new(), "it does not answer"),
        (reply(200, "{"), "its reply is not JSON"),
        (reply(404, ""), "it answers with status 404"),
        (reply(200, &" ".repeat(300_000)), "its reply is over 256 KiB"),
    ];
    vmm(folder.path(), "bad", failures.iter().map(|it| it.0.clone()).chain([totals(70, 0)]).collect());
    vmm(folder.path(), "good", (1..=5).map(|sent| totals(sent, 0)).collect());
    for (_, cause) in failures {
        assert_eq!(read(&mut counters), [row("good", 1, 0)]);
        assert!(counters.problem().unwrap().ends_with(&format!("/bad: {cause}")), "{:?}", counters.problem());
    }
    assert_eq!((read(&mut counters), counters.problem()), (vec![row("bad", 70, 0), row("good", 1, 0)], None));
}
