//! Executions, the writes behind them, and names from hosts files.

use std::time::Duration;

use serde_json::{Value, json};

use super::exec::exec;
use super::lab::{Cgroup, ORIGIN, PYTHON, in_lab, posting};
use super::serve::watching;
use crate::support::{Site, TOLLBOOK, eventually, token};

/// Longer than the time within which a file's change cannot be told from a sandbox's start.
const STAMP_TIME: Duration = Duration::from_millis(50);

/// Python that becomes a shell, which runs `script`.
fn shell(script: &str) -> String {
    format!("import os; os.execv('/bin/bash', ['bash', '-ec', {script:?}])")
}

#[test]
#[ignore = "needs root"]
fn each_execution_has_its_masked_arguments_and_its_nearest_executed_ancestor() {
    in_lab(|site| {
        let (cgroup, secret) = (Cgroup::new(site), token(1));
        let server = watching(site, "cgroup", &cgroup);
        let threaded = format!(
            "import ctypes, socket, threading\ndef work(): ctypes.CDLL(None).prctl(15, b'worker'); socket.create_connection(('{ORIGIN}', 80))\n\
             threading.Thread(target=work).start()"
        );
        site.write("threaded.py", threaded);
        std::thread::sleep(STAMP_TIME);
        let script = format!(
            "echo $$; ( (/bin/echo 'a b' '' {secret} > /dev/null; :); :); (: > /dev/tcp/127.0.0.1/80; :)\n\
             /bin/sh -c '/bin/cat > /dev/null <<EOF\nprivate\nEOF'; /bin/true \"$(printf 'word %.0s' {{1..20000}})\" \"$(printf 'more %.0s' {{1..20000}})\" last; {PYTHON} {}; :",
            site.path("threaded.py").display()
        );
        let pid: u32 = cgroup
            .run(&format!(
                "import os\nos.environ['PRIVATE'] = 'unsaid'[::-1]\n{}",
                shell(&script).replace("private", "priv\" \"ate")
            ))
            .out
            .trim()
            .parse()
            .unwrap();
        site.run_program("/bin/echo", &["outside"]).ok();
        server.stop();

        let rows = |columns: &str, kind: &str| {
            site.sql(&format!("SELECT {columns} FROM events WHERE kind = '{kind}' ORDER BY time"))
        };
        let expected = json!([
            ["python3", PYTHON, true, null],
            ["bash", "/bin/bash", true, null],
            ["echo", "/bin/echo", false, true],
            ["sh", "/bin/sh", false, true],
            ["cat", "/bin/cat", false, false],
            ["true", "/bin/true", false, true],
            ["python3", PYTHON, false, true],
        ]);
        assert_eq!(rows(&format!("process, file, pid = {pid}, parent_pid = {pid}"), "exec"), expected);
        let commands = rows("command, flags", "exec");
        let command = |at: usize| commands[at][0].as_str().unwrap();
        assert!(command(2).starts_with("/bin/echo 'a b' '' [masked:github_token:"), "{}", command(2));
        assert_eq!(command(3), "/bin/sh -c '/bin/cat > /dev/null <<EOF\n[omitted:7 bytes]\nEOF'");
        assert!(command(5).starts_with("/bin/true 'word word ") && commands[5][1] == "cut,truncated");
        assert!(!site.stores(&secret) && !site.stores("private") && !site.stores("diasnu"));

        let flows =
            rows(&format!("dst_ip, process, pid <> {pid}, parent_pid, src_port > 0, detail <> 'open'"), "connection");
        assert_eq!(
            flows,
            json!([["127.0.0.1", "bash", true, pid, true, true], [ORIGIN, "python3", true, pid, true, true]])
        );
        assert_eq!(site.sql("SELECT count(*) FROM events WHERE kind IN ('file_write', 'gap')"), json!([[0]]));
    });
}

#[test]
#[ignore = "needs root"]
fn every_brief_process_has_its_own_arguments() {
    in_lab(|site| {
        exec(site, "r1", &shell("for n in {1..500}; do /bin/true $n & done; wait")).ok();
        let counts =
            "SELECT count(*), count(DISTINCT command), count(DISTINCT parent_pid) FROM events WHERE process = 'true'";
        assert_eq!(site.sql(counts), json!([[500, 500, 1]]));
    });
}

#[test]
#[ignore = "needs root and curl"]
fn what_is_downloaded_and_executed_is_found_and_other_writes_are_not_recorded() {
    in_lab(|site| {
        let calls = |host: &str| format!("curl -s --noproxy '*' http://{host}/1");
        site.write("old.sh", calls("old.test"));
        std::thread::sleep(STAMP_TIME);
        let script = format!(
            "curl -s --noproxy '*' http://files.test/10; mkdir out; for n in {{1..2000}}; do : > out/$n.o; done
             cp /usr/bin/curl out/helper; touch -d 2001-01-01 out/helper
             for n in 1 2; do out/helper -s --noproxy '*' http://one.test/1; done
             echo \"rm 'my x.sh'; sleep 1; {}\" > 'my x.sh'; sh -e 'my x.sh'
             sh old.sh; cat out/1.o",
            calls("two.test")
        );
        exec(site, "r1", &shell(&script)).ok();
        let writes = site.sql("SELECT file FROM events WHERE kind = 'file_write' ORDER BY time");
        assert_eq!(writes, json!([[site.path("out/helper")], [site.path("my x.sh")]]));
        let mut hosts: Vec<Value> = site.findings("download_execute").iter().map(|it| it["host"].clone()).collect();
        hosts.sort_by_key(Value::to_string);
        assert_eq!(hosts, ["one.test", "two.test"]);
    });
}

#[test]
#[ignore = "needs root"]
fn a_name_from_the_hosts_file_is_no_direct_ip_unless_the_sandbox_wrote_it() {
    in_lab(|site| {
        site.write("hosts", format!("127.0.0.1 localhost\n{ORIGIN} Files.test files # the origin\n"));
        site.run_program("sh", &["-ec", "mount --bind hosts /etc/hosts; ip address add 203.0.113.10/32 dev lo"]).ok();
        let writes = "open('/etc/hosts', 'a').write('203.0.113.10 pypi.org\\n'); import os; os.system('sleep 0.1')";
        exec(
            site,
            "r1",
            &format!("{writes}\n{}\n{}", posting("http://files.test/", 1), posting("http://pypi.org/", 1)),
        )
        .ok();
        let flows = site.sql("SELECT dst_ip, host FROM events WHERE kind = 'connection' ORDER BY time");
        assert_eq!(flows, json!([[ORIGIN, "files.test"], ["203.0.113.10", null]]));
        let found: Vec<Value> = site.findings("direct_ip").iter().map(|it| it["host"].clone()).collect();
        assert_eq!(found, ["203.0.113.10"]);
    });
}

#[test]
#[ignore = "needs root"]
fn a_container_has_its_own_executions_hosts_file_and_written_files() {
    in_lab(|site| {
        let parent = Cgroup::new(site);
        let server = watching(site, "cgroups_under", &parent);
        site.write("hosts", format!("{ORIGIN} db.test\n"));
        std::thread::sleep(STAMP_TIME);
        let inside = "mount --bind $0 /etc/hosts; mount -t tmpfs none /mnt; cp /bin/sleep /mnt/new; /mnt/new 1; : > /dev/tcp/db.test/80";
        let script = format!("exec unshare --mount bash -ec '{inside}' {}", site.path("hosts").display());
        parent.child("box").child("inner").run(&shell(&script));
        server.stop();
        let rows = site.sql(
            "SELECT kind, container, coalesce(host, file) FROM events WHERE kind <> 'exec' OR process = 'new' ORDER BY time",
        );
        assert_eq!(
            rows,
            json!([["file_write", "box", "/mnt/new"], ["exec", "box", "/mnt/new"], ["connection", "box", "db.test"]])
        );
    });
}

#[test]
#[ignore = "needs root"]
fn executions_that_a_full_ring_loses_are_a_gap_with_their_count() {
    in_lab(|site| {
        let cgroup = Cgroup::new(site);
        let server = watching(site, "cgroup", &cgroup);
        server.signal("STOP");
        cgroup.run("import os\nos.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\nfor _ in range(400): os.spawnl(os.P_WAIT, '/bin' + '/' * 3000 + 'true', 'true')");
        server.signal("CONT");
        eventually("the gap", || (server.source("kernel")["dropped"].as_u64()? > 0).then_some(()));
        server.stop();
        let counts = site.sql(
            "SELECT count(*) FILTER (WHERE kind = 'exec'), sum(dropped) FILTER (WHERE detail LIKE '% executions were not recorded%') FROM events",
        );
        let [recorded, dropped] = [0, 1].map(|column| counts[0][column].as_u64().unwrap());
        assert!(dropped > 0 && recorded + dropped == 401, "{counts}");
    });
}

#[test]
#[ignore = "needs root and strace"]
fn where_executions_cannot_be_seen_traffic_is_recorded_and_a_gap_says_what_would_mend_that() {
    in_lab(|site: &Site| {
        let refusing = ["-f", "-o", "/dev/null", "-e", "inject=perf_event_open:error=EACCES"];
        let command = [TOLLBOOK, "run", "exec", "--", PYTHON, "-c", &posting("http://files.test/", 1)];
        site.run_program("strace", &[&refusing[..], &command].concat()).ok();
        assert_eq!(
            site.sql("SELECT host, process FROM events WHERE protocol = 'tcp'"),
            json!([["files.test", "python3"]])
        );
        let gaps = site.sql(
            "SELECT detail LIKE 'executions are not recorded: %; run as root, or %' FROM events WHERE kind = 'gap'",
        );
        assert_eq!(gaps, json!([[true]]));
    });
}

#[test]
#[ignore = "needs root and curl"]
fn behind_the_recording_proxy_a_fetched_script_that_calls_out_is_found_and_is_no_bypass() {
    in_lab(|site| {
        let script =
            "curl -so /dev/null http://files.test/10; echo 'curl -s http://one.test/1; exit' > job.sh; sh job.sh";
        let exec = [TOLLBOOK, "run", "exec", "--inspect", "--", "sh", "-c", script];
        let clean = ["-i", "PATH=/usr/bin:/bin", "TOLLBOOK_DIR=data", "TOLLBOOK_KEYS=keys"];
        site.run_program("env", &[&clean[..], &exec].concat()).ok();
        let found = site.sql("SELECT rule, severity, host FROM findings");
        assert_eq!(found, json!([["download_execute", "high", "one.test"]]));
    });
}
