//! The eBPF sensor, on the real kernel, in cgroups and network namespaces that the tests make.

mod bypass;
mod exec;
mod isolation;
pub(crate) mod lab;
mod processes;
mod serve;

use std::fs;

use crate::microvm::guest::Guest;
use crate::support::{Site, TOLLBOOK, in_repository};

#[test]
#[ignore = "needs clang-14, llvm-14 and libbpf-dev"]
fn the_embedded_objects_are_what_their_sources_compile_to() {
    let site = Site::empty();
    site.run_program(in_repository("collector/sensors/bpf/build").to_str().unwrap(), &["."]).ok();
    for name in ["arguments.o", "flows.o", "guards.o"] {
        let is_same =
            fs::read(site.path(name)).unwrap() == fs::read(in_repository("collector/sensors/bpf").join(name)).unwrap();
        assert!(is_same, "{name} differs; run collector/sensors/bpf/build");
    }
}

#[test]
#[ignore = "needs QEMU and a kernel, from .ci/guest"]
fn it_counts_flows_and_records_executions_on_linux_6_1() {
    let site = Site::empty();
    site.run_program("strip", &[TOLLBOOK, "-o", "tollbook"]).ok();
    let script = "set -e; uname -r; mount -t cgroup2 none /sys/fs/cgroup; cd /tmp; export TOLLBOOK_KEYS=/tmp/keys
        echo +pids > /sys/fs/cgroup/cgroup.subtree_control
        mkdir site; echo hello > site/index.html; httpd -p 127.0.0.1:80 -h site
        tollbook init --origin guest.test; echo 'detect.watch = false' > tollbook-data/tollbook.toml
        tollbook run exec --id r -- wget -q -O - --header \"X: $(yes | head -c 4000 | tr -d '\\n')\" http://127.0.0.1/
        tollbook run exec -- sh -c 'umount keys; mv /tmp /moved; echo x > /proc/sys/kernel/core_pattern; echo keys: $(ls -A keys).'
        tollbook run exec -- sh -c 'mkdir new; cp /bin/busybox new/sleep; new/sleep 1; true'
        tollbook sql --format csv \"SELECT kind, file, command, parent_pid > 0 FROM events WHERE file LIKE '%new/sleep' ORDER BY time\"
        echo pattern: $(cat /proc/sys/kernel/core_pattern); ls -d /tmp/keys/ledgers
        tollbook sql --format csv \"SELECT process, dst_port, bytes_out / 1000 FROM events WHERE kind = 'connection'\"";
    let guest = Guest::new(script).file("bin/tollbook", fs::read(site.path("tollbook")).unwrap());
    let libraries = site.run_program("ldd", &[TOLLBOOK]).ok().out;
    let libraries = libraries.split_whitespace().filter(|word| word.starts_with('/'));
    let console = libraries.fold(guest, |guest, path| guest.file(path, fs::read(path).unwrap())).run();
    assert!(console.contains("6.1.") && console.contains("\nwget,80,2\n"), "{console}");
    assert!(console.contains("\nfile_write,/tmp/new/sleep,,\nexec,new/sleep,new/sleep 1,true\n"), "{console}");
    assert!(console.contains("keys: .") && console.contains("pattern: core"), "{console}");
}
