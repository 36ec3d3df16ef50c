use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::json;

use super::exec::exec;
use super::lab::{Cgroup, ORIGIN, in_lab, posting};
use crate::serve::Server;
use crate::support::{Running, Site, eventually};

pub(super) fn watching(site: &Site, key: &str, cgroup: &Cgroup) -> Server {
    Server::start(site, &format!("[[source]]\nname = 'kernel'\nnode = 'n1'\n{key} = {:?}", cgroup.0))
}

#[test]
#[ignore = "needs root and bpftool"]
fn containers_that_appear_under_a_parent_are_told_apart_and_stopping_detaches() {
    in_lab(|site| {
        let (outer, id) = (Cgroup::new(site), "ab".repeat(32));
        let (parent, stranger) = (outer.child("sandboxes.slice"), outer.child("stranger"));
        let server = watching(site, "cgroups_under", &parent);
        site.run(&["run", "start", "r1", "--container", &id[..12]]).ok();
        parent.child(&format!("docker-{id}.scope")).run(&posting("http://one.test/", 10));
        // Its neighbour's lookup must not name its connection.
        parent.child("plain").child("inner").run(&posting(&format!("http://{ORIGIN}/"), 10));
        stranger.run(&posting("http://stranger.test/", 10));
        exec(site, "r2", &posting("http://two.test/", 10)).ok();
        assert!(parent.programs() > 0);
        server.stop();
        assert_eq!(parent.programs(), 0);

        let flows =
            "SELECT source, node, run_id, left(container, 9), host FROM events WHERE protocol = 'tcp' ORDER BY time";
        let expected = json!([
            ["kernel", "n1", "r1", &id[..9], "one.test"],
            ["kernel", "n1", null, "plain", null],
            ["ebpf", null, "r2", "tollbook-", "two.test"],
        ]);
        assert_eq!(site.sql(flows), expected);

        let server = watching(site, "cgroup", &parent);
        assert_eq!(site.sql("SELECT source FROM events WHERE kind = 'gap'"), json!([["kernel"]]));
        drop(server);
        eventually("the kernel to detach a killed sensor", || (parent.programs() == 0).then_some(()));
    });
}

#[test]
#[ignore = "needs root"]
fn a_connection_is_counted_while_it_is_open_even_if_it_is_older_than_the_sensor() {
    in_lab(|site| {
        let cgroup = Cgroup::new(site);
        let script = format!(
            "import socket, sys\nconnect = lambda: socket.create_connection(('{ORIGIN}', 80))\nboth = [connect()]\nprint(flush=True)\n\
             for line in sys.stdin:\n    both += [connect()][:2 - len(both)] if len(both) < 2 else []\n    [s.sendall(b'x' * int(line)) for s in both]"
        );
        let mut client = Running(cgroup.python(&script).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        BufReader::new(client.0.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        let server = watching(site, "cgroup", &cgroup);
        let mut sizes = client.0.stdin.take().unwrap();
        writeln!(sizes, "5000").unwrap();
        server.wait_for_events("kernel", 2);
        let reports = "SELECT kind, bytes_out, count(*) FROM events WHERE bytes_out > 0 GROUP BY 1, 2 ORDER BY 1";
        assert_eq!(site.sql("SELECT DISTINCT detail FROM events"), json!([["open"]]));
        assert_eq!(site.sql(reports), json!([["connection", 5000, 2]]));

        writeln!(sizes, "300").unwrap();
        drop(sizes);
        assert!(client.0.wait().unwrap().success());
        server.stop();
        assert_eq!(site.sql(reports), json!([["connection", 5000, 2], ["counter", 300, 2]]));
    });
}

#[test]
#[ignore = "needs root"]
fn what_a_full_ring_loses_is_a_gap_with_its_count() {
    const ATTEMPTS: u64 = 50_000;
    in_lab(|site| {
        let cgroup = Cgroup::new(site);
        let server = watching(site, "cgroup", &cgroup);
        server.signal("STOP");
        cgroup.run(&format!("import socket\nfor _ in range({ATTEMPTS}): socket.socket().connect_ex(('{ORIGIN}', 81))"));
        server.signal("CONT");
        eventually("the gap", || (server.source("kernel")["dropped"].as_u64()? > 0).then_some(()));
        server.stop();
        let counts = site.sql(
            "SELECT count(*) FILTER (WHERE detail = 'refused'), sum(dropped) FILTER (WHERE layer = 'ebpf') FROM events",
        );
        let [recorded, dropped] = [0, 1].map(|column| counts[0][column].as_u64().unwrap());
        assert!(dropped > 0 && recorded + dropped == ATTEMPTS, "{counts}");
    });
}

#[test]
#[ignore = "needs root and bpftool"]
fn a_cgroup_that_is_made_anew_is_watched_again_after_a_gap() {
    in_lab(|site| {
        let cgroup = Cgroup::new(site);
        let server = watching(site, "cgroup", &cgroup);
        drop(cgroup);
        eventually("the problem", || server.source("kernel")["problem"].as_str()?.contains("is gone").then_some(()));
        let cgroup = Cgroup::new(site);
        server.wait_for_events("kernel", 1);
        cgroup.run(&posting(&format!("http://{ORIGIN}/"), 10));
        server.stop();
        assert_eq!(site.sql("SELECT kind FROM events ORDER BY time"), json!([["gap"], ["exec"], ["connection"]]));
    });
}

#[test]
#[ignore = "needs a cgroup2 file system"]
fn the_whole_machine_and_what_is_no_cgroup_are_refused() {
    let site = Site::new();
    // Without privileges, a guard that failed could not attach anything either.
    let serve = |source: &str| {
        site.write("tollbook.toml", format!("[[source]]\n{source}"));
        let arguments =
            ["--bounding-set", "-all", crate::support::TOLLBOOK, "serve", "--config", "tollbook.toml", "--listen", "0"];
        site.run_program("setpriv", &arguments).exits(2).says("tollbook.toml:1")
    };
    serve("cgroup = '/'").says("is the whole machine");
    serve(&format!("cgroups_under = {:?}", Cgroup::root().join("."))).says("is the whole machine");
    serve("cgroup = '/tmp'").says("there is no version 2 cgroup /tmp");
    serve("cgroup = 'a'\ninterface = 'b'").says("needs one of");
    serve("cgroup = 'a'\nformat = 'squid'").says("reads no log");
}
