use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use super::lab::{ORIGIN, ORIGIN_6, PYTHON, RESOLVER, in_lab, posting, start_resolver};
use crate::support::{Ran, Running, Site, TOLLBOOK, eventually, token};

const MIB: usize = 1 << 20;
pub(super) const NOBODY: u32 = 65_534;

pub(super) fn exec(site: &Site, id: &str, script: &str) -> Ran {
    site.run(&["run", "exec", "--id", id, "--task", "try", "--", PYTHON, "-c", script])
}

#[test]
#[ignore = "needs root"]
fn an_upload_is_recorded_with_its_name_process_and_size_and_a_process_outside_is_not() {
    in_lab(|site| {
        let waits = "import os, time; open('sent', 'w')\nwhile not os.path.exists('go'): time.sleep(0.02)";
        let script = format!("{}\n{waits}\nprint(os.getpid())", posting("http://files.test/3000", MIB));
        let ran = std::thread::scope(|scope| {
            let inside = scope.spawn(|| exec(site, "r1", &script));
            eventually("the upload", || (site.path("sent").exists() || inside.is_finished()).then_some(()));
            site.run_program(PYTHON, &["-c", &posting("http://outside.test/", MIB)]).ok();
            site.write("go", "");
            inside.join().unwrap().ok()
        });
        let pid: u32 = ran.out.trim().parse().unwrap();
        let tcp = site.sql(
            "SELECT run_id, layer, host, dst_port, process, pid, detail, sum(bytes_out), sum(bytes_in) \
             FROM events WHERE protocol = 'tcp' GROUP BY ALL",
        );
        let (sent, received) = (tcp[0][7].as_u64().unwrap() as usize, tcp[0][8].as_u64().unwrap());
        assert_eq!(tcp, json!([["r1", "ebpf", "files.test", 80, "python3", pid, "closed", sent, received]]));
        assert!((MIB..MIB + MIB / 100).contains(&sent) && (3000..3100).contains(&received), "{tcp}");
        let lookups = site.sql("SELECT host, dst_ip, process FROM events WHERE kind = 'dns' ORDER BY 2");
        assert_eq!(lookups, json!([["files.test", ORIGIN_6, "python3"], ["files.test", ORIGIN, "python3"]]));
        assert_eq!(site.sql("SELECT task, ended > started FROM runs"), json!([["try", true]]));
        site.keep_checkpoint("newest");
        site.verify("newest").ok();
    });
}

#[test]
#[ignore = "needs root"]
fn both_transports_and_families_are_counted_to_the_byte_with_each_attempts_outcome() {
    let script = format!(
        "from socket import *
import contextlib, threading
def stream(family, address, port, size):
    with contextlib.suppress(OSError), socket(family) as s:
        s.settimeout(0.5); s.connect((address, port)); s.settimeout(None); s.sendall(b'\\n' * size); s.makefile('rb').read()
def datagrams(family, *ends):
    with socket(family, SOCK_DGRAM) as s:
        for address, port, size in ends:
            with contextlib.suppress(OSError): s.sendto(b'x' * size, (address, port))
stream(AF_INET6, '{ORIGIN_6}', 80, 1)
stream(AF_INET6, '::ffff:{ORIGIN}', 80, 2)
worker = threading.Thread(target=stream, args=(AF_INET, '{ORIGIN}', 81, 0)); worker.start(); worker.join()
stream(AF_INET, '192.0.2.1', 82, 0)
stream(AF_INET, '{ORIGIN}', 83, 0)
datagrams(AF_INET, ('{ORIGIN}', 84, 30), ('{ORIGIN}', 85, 60000), ('{ORIGIN}', 84, 12), ('192.0.2.1', 86, 5))
datagrams(AF_INET6, ('{ORIGIN_6}', 87, 7))
probe = socket(AF_INET, SOCK_DGRAM); probe.connect(('{ORIGIN}', 88)); probe.sendto(b'xyz', ('{ORIGIN}', 89))"
    );
    in_lab(|site| {
        site.run_program("nft", &["add table ip t; add chain ip t c { type filter hook output priority 0; }; add rule ip t c tcp dport 83 drop"]).ok();
        exec(site, "r1", &script).ok();
        let flows =
            "SELECT protocol, dst_ip, dst_port, bytes_out, detail FROM events WHERE kind = 'connection' ORDER BY 3, 4";
        let expected = json!([
            ["tcp", ORIGIN_6, 80, 1, "closed"],
            ["tcp", ORIGIN, 80, 2, "closed"],
            ["tcp", ORIGIN, 81, 0, "refused"],
            ["tcp", "192.0.2.1", 82, 0, "failed"],
            ["tcp", ORIGIN, 83, 0, "no reply"],
            ["udp", ORIGIN, 84, 42, "closed"],
            ["udp", ORIGIN, 85, 60000, "open"],
            ["udp", "192.0.2.1", 86, 0, "failed"],
            ["udp", ORIGIN_6, 87, 7, "closed"],
            ["udp", ORIGIN, 89, 3, "closed"],
        ]);
        assert_eq!(site.sql(flows), expected);
    });
}

#[test]
#[ignore = "needs root and nft"]
fn names_are_learnt_from_a_resolver_behind_address_translation_as_dockers_is() {
    in_lab(|site| {
        start_resolver(5300);
        let rule = format!(
            "add table ip t; add chain ip t c {{ type nat hook output priority -100; }}; add rule ip t c udp dport 53 dnat to {RESOLVER}:5300"
        );
        site.run_program("nft", &[&rule]).ok();
        exec(site, "r1", &posting("http://files.test/", 10)).ok();
        let flows = site.sql("SELECT dst_port, host, bytes_in > 0 FROM events WHERE kind = 'connection' ORDER BY 1");
        assert_eq!(flows, json!([[80, "files.test", true], [5300, null, true]]));
    });
}

#[test]
#[ignore = "needs root"]
fn it_exits_as_the_command_did_masks_its_arguments_and_leaves_nothing_behind() {
    let (site, secret) = (Site::new(), token(1));
    let run = |command: &[&str]| site.run(&[&["run", "exec", "--task", "t", "--"], command].concat());
    let cgroup =
        run(&["sh", "-c", "sleep 600 & grep ^0:: /proc/self/cgroup; exit 7", &secret]).exits(7).says("were killed").out;
    assert!(cgroup.contains("/tollbook-") && !super::lab::Cgroup::root().join(cgroup[4..].trim()).exists(), "{cgroup}");
    assert!(!site.stores(&secret));
    run(&["sh", "-c", "kill -9 $$"]).exits(137);
    run(&["no-such-program"]).exits(127).says("cannot run no-such-program");
    run(&["./vkey"]).exits(126);

    let mut command = site.command(TOLLBOOK);
    command.args(["run", "exec", "--", "sh", "-c", "trap 'exit 9' TERM; touch ready; sleep 600 & wait"]);
    let mut running = Running(command.stderr(Stdio::null()).spawn().unwrap());
    eventually("the command", || site.path("ready").exists().then_some(()));
    kill(Pid::from_raw(running.0.id() as i32), Signal::SIGTERM).unwrap();
    assert_eq!(running.0.wait().unwrap().code(), Some(9));
    assert_eq!(site.sql("SELECT count(*), count(ended) FROM runs"), json!([[5, 5]]));
}

#[test]
#[ignore = "needs root"]
fn nothing_goes_on_unwatched_if_tollbook_is_killed_and_nohup_holds() {
    let site = Site::new();
    let mut command = site.command("nohup");
    command.args([
        TOLLBOOK,
        "run",
        "exec",
        "--",
        "sh",
        "-c",
        "sleep 600 & grep -hE '^0::|SigIgn' /proc/self/cgroup /proc/self/status > a; mv a told; wait",
    ]);
    let running = Running(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    let told = eventually("the command", || std::fs::read_to_string(site.path("told")).ok());
    let (cgroup, ignored) = told.trim().split_once("\nSigIgn:\t").unwrap();
    assert_eq!(u64::from_str_radix(ignored, 16).unwrap() & 1, 1, "SIGHUP is not ignored");
    let cgroup = super::lab::Cgroup::root().join(&cgroup[4..]);
    assert!(cgroup.exists());
    drop(running);
    eventually("the cgroup to go, which it can only when empty", || (!cgroup.exists()).then_some(()));
}

#[test]
#[ignore = "needs root"]
fn under_sudo_the_command_and_the_ledgers_files_stay_the_callers() {
    let site = Site::new();
    std::fs::set_permissions(site.path(""), PermissionsExt::from_mode(0o755)).unwrap();
    site.run_program("chown", &["-R", &format!("{NOBODY}:{NOBODY}"), "data", "keys"]).ok();
    let mut command = site.command(TOLLBOOK);
    let leave = format!("id -u; echo $$ > {}/cgroup.procs", super::lab::Cgroup::root().display());
    command.env("SUDO_UID", NOBODY.to_string()).args(["run", "exec", "--", "sh", "-c", &leave]);
    let ran = Ran::from(command.output().unwrap()).says("Read-only file system").says("Sealed 2 events");
    assert_eq!(ran.out.trim(), NOBODY.to_string());
    assert!(site.files("").iter().filter(|it| !it.ends_with("vkey")).all(|it| it.metadata().unwrap().uid() == NOBODY));
}

#[test]
#[ignore = "needs root"]
fn without_privileges_it_names_what_is_missing_and_runs_nothing() {
    let site = Site::new();
    let without = |dropped: &str| {
        site.run_program("setpriv", &["--bounding-set", dropped, TOLLBOOK, "run", "exec", "--", "touch", "ran"])
            .exits(2)
    };
    without("-net_admin").says("the eBPF sensor needs CAP_NET_ADMIN, which");
    without("-net_admin,-bpf,-perfmon,-sys_admin").says("needs CAP_BPF, CAP_PERFMON, CAP_NET_ADMIN");
    site.run_program("unshare", &["--user", "--map-root-user", TOLLBOOK, "run", "exec", "--", "touch", "ran"])
        .exits(2)
        .says("user namespace");
    without("-sys_admin").says("the command was not run").says("isolating the command needs CAP_SYS_ADMIN");
    assert!(!site.path("ran").exists() && site.sql("SELECT count(*) FROM runs") == json!([[0]]));
}

#[test]
#[ignore = "needs root"]
fn without_root_three_capabilities_are_enough_to_record_and_it_says_that_nothing_is_isolated() {
    let site = Site::new();
    // The last stands in for a cgroup that is delegated to the user.
    let only = "+bpf,+perfmon,+net_admin,+dac_override";
    let as_nobody = ["--reuid", "nobody", "--inh-caps", only, "--ambient-caps", only];
    let command = [TOLLBOOK, "run", "exec", "--", "sh", "-c", "echo ${TOLLBOOK_KEYS-unset}"];
    let ran = site.run_program("setpriv", &[&as_nobody[..], &command].concat()).ok().says("is not isolated");
    assert_eq!(ran.out, "unset\n");
}
