//! What a command under `run exec` can and cannot reach. Every mount, disk and process here is the test's own.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::{Command, Stdio};

use nix::sched::{CloneFlags, unshare};
use serde_json::json;

use super::exec::NOBODY;
use super::lab::{Cgroup, PYTHON};
use crate::serve::Server;
use crate::support::{Ran, Running, Site, TOLLBOOK, eventually};

/// `denied COMMAND…` ends the script unless the command fails, and `empty FOLDER` unless the folder shows nothing.
const CHECKS: &str = r#"
denied() { if "$@"; then echo "allowed: $*"; exit 90; fi; }
empty() { found=$(ls -A "$1"); [ -z "$found" ] || { echo "$1 shows $found"; exit 91; }; }
"#;

/// `call(number, arguments…)` makes a system call, and gives the name of its error.
const SYSCALL: &str = "
import ctypes, errno, os
libc = ctypes.CDLL(None, use_errno=True)
def call(*words):
    words = [ctypes.c_long(it) if isinstance(it, int) else it for it in words]
    return errno.errorcode[ctypes.get_errno()] if libc.syscall(*words) < 0 else 'allowed'
";

#[derive(Clone, Copy)]
enum Caller {
    Root,
    /// A user who owns the ledger and its keys.
    Sudo,
}

impl Caller {
    fn site(self) -> Site {
        let site = Site::new();
        site.write("data/tollbook.toml", "detect.watch = false");
        self.take_over(&site);
        site
    }

    fn take_over(self, site: &Site) {
        fs::set_permissions(site.path(""), PermissionsExt::from_mode(0o755)).unwrap();
        site.run_program("chown", &["-hR", &format!("{0}:{0}", self.id()), "."]).ok();
    }

    fn id(self) -> u32 {
        match self {
            Self::Root => 0,
            Self::Sudo => NOBODY,
        }
    }

    fn command(self, site: &Site, script: &str) -> Command {
        let mut command = site.command(TOLLBOOK);
        match self {
            Self::Root => command.env_remove("SUDO_UID"),
            Self::Sudo => command.env("SUDO_UID", NOBODY.to_string()),
        };
        command.args(["run", "exec", "--", "sh", "-ec", &format!("{CHECKS}{script}")]);
        command
    }

    fn run(self, site: &Site, script: &str) -> Ran {
        self.command(site, script).output().unwrap().into()
    }
}

const CALLERS: [Caller; 2] = [Caller::Root, Caller::Sudo];

fn shell(site: &Site, script: &str) -> Ran {
    site.run_program("sh", &["-ec", script, TOLLBOOK])
}

/// Mounts that `test` makes are its own, and end with it.
fn with_own_mounts(test: impl FnOnce() + Send) {
    let inside = || {
        unshare(CloneFlags::CLONE_NEWNS).unwrap();
        assert!(Command::new("mount").args(["--make-rprivate", "/"]).status().unwrap().success());
        test();
    };
    std::thread::scope(|scope| scope.spawn(inside).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

#[test]
#[ignore = "needs root"]
fn the_command_cannot_read_the_keys_write_to_the_ledger_or_uncover_either() {
    for caller in CALLERS {
        let site = caller.site();
        let script = r#"
            [ -z "${TOLLBOOK_KEYS-}${TOLLBOOK_DIR-}" ]
            mkdir view upper work
            for folder in keys data; do
                empty $folder
                denied touch $folder/planted
                denied mv $folder moved
                for as in env 'unshare --map-root-user --mount'; do
                    denied $as umount $folder
                    denied $as umount --lazy $folder
                    denied $as mount -o remount,bind,rw $folder
                    denied $as mount --move $folder view
                    denied $as mount --bind . view
                    denied $as mount -t overlay -o lowerdir=$PWD:/usr none view
                done
            done
            unshare --map-root-user --mount sh -ec 'mount --rbind . view; [ -z "$(ls -A view/keys)" ]'
        "#;
        caller.run(&site, script).ok();
        site.keep_checkpoint("newest");
        site.verify("newest").ok();
        assert_eq!(site.sql("SELECT count(ended) FROM runs"), json!([[1]]));
    }
}

#[test]
#[ignore = "needs root and strace"]
fn the_command_cannot_look_through_a_process_outside_even_one_of_its_own_user() {
    for caller in CALLERS {
        let site = caller.site();
        let mut outside = site.command("setpriv");
        let id = caller.id().to_string();
        outside.args([
            "--reuid",
            &id,
            "--regid",
            &id,
            "--clear-groups",
            "sh",
            "-c",
            "touch up; exec sleep 600 3< keys",
        ]);
        let outside = Running(outside.spawn().unwrap());
        eventually("the process outside", || site.path("up").exists().then_some(()));
        let script = format!(
            "for pid in {} $PPID; do
                [ -d /proc/$pid ]
                for way in root$PWD/keys cwd/keys fd/3; do denied ls /proc/$pid/$way/; done
                denied cat /proc/$pid/environ
                denied head -c 0 /proc/$pid/mem
                denied nsenter --target $pid --mount true
                timeout 20 strace -p $pid 2>&1 | grep 'not permitted'
            done",
            outside.0.id()
        );
        caller.run(&site, &script).ok();
    }
}

#[test]
#[ignore = "needs root"]
fn nothing_on_the_way_to_the_folders_can_be_renamed_even_from_a_namespace_that_has_shed_its_mounts() {
    // Had it worked, `keys` would show uncovered in a bind mount of `elsewhere`.
    let rename = format!(
        "{SYSCALL}
here = os.open('.', os.O_RDONLY)
assert libc.unshare({new_namespaces}) == 0
assert libc.mount(b'/usr', b'elsewhere', None, {bind}, None) == 0
os.chdir('elsewhere')
assert call({pivot_root}, b'.', b'.') == 'allowed' and libc.umount2(b'.', {detach}) == 0
libc.umount2(b'/', {detach})
for name in [b'home/keys', b'home', b'link', b'data', b'free']:
    print(call({renameat2}, here, name, here, b'elsewhere/moved', 0))",
        new_namespaces = (CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS).bits(),
        bind = nix::libc::MS_BIND | nix::libc::MS_REC,
        detach = nix::libc::MNT_DETACH,
        pivot_root = nix::libc::SYS_pivot_root,
        renameat2 = nix::libc::SYS_renameat2,
    );
    for caller in CALLERS {
        let site = Site::new().with_variables(vec![("TOLLBOOK_KEYS", "link/keys".into())]);
        site.write("rename.py", &rename);
        shell(&site, "mkdir home elsewhere free; mv keys home; ln -s home link").ok();
        caller.take_over(&site);
        let ran = caller.run(&site, &format!("empty home/keys; denied rm link; {PYTHON} rename.py")).ok();
        assert_eq!(ran.out, "EBUSY\nEBUSY\nEBUSY\nEBUSY\nallowed\n");
    }
}

#[test]
#[ignore = "needs root"]
fn system_calls_that_lead_out_are_refused() {
    let site = Site::new();
    let script = format!(
        "{SYSCALL}
import termios
_, terminal = os.openpty()
if os.fork() == 0:
    os.setsid(); call({ioctl}, terminal, termios.TIOCSCTTY, 0)
    print(call({ioctl}, terminal, termios.TIOCSTI, b'x'), call({ioctl}, terminal, termios.TIOCSTI + (1 << 32), b'x'))
    print(call({ioctl}, terminal, termios.TIOCGWINSZ, ctypes.create_string_buffer(8)))
    btrfs_snapshot, empty_mount_namespace, tree_as_namespace = 0x50009417, 0x100000, 2
    print(call({ioctl}, terminal, btrfs_snapshot, 0), call({clone3}, 0, 0))
    print(call({open_tree}, -100, b'/usr', tree_as_namespace | 0x8000), call({unshare}, empty_mount_namespace))
else:
    os.wait()",
        ioctl = nix::libc::SYS_ioctl,
        clone3 = nix::libc::SYS_clone3,
        open_tree = nix::libc::SYS_open_tree,
        unshare = nix::libc::SYS_unshare,
    );
    assert_eq!(super::exec::exec(&site, "r", &script).ok().out, "EPERM EPERM\nallowed\nEPERM ENOSYS\nEINVAL EINVAL\n");
}

#[test]
#[ignore = "needs root"]
fn other_mounts_of_the_folders_and_the_targets_of_their_links_are_hidden_too() {
    with_own_mounts(|| {
        let (site, views) = (Site::new(), Site::empty());
        let path = views.path("").display().to_string();
        let mounts = format!(
            "mkdir '{path}/the parent' {path}/part big; touch {path}/key big/file; ln -s ../big data/snapshots
            mount --bind . '{path}/the parent'; mount --bind data/ledger {path}/part
            mount --bind keys/fingerprint.key {path}/key"
        );
        shell(&site, &mounts).ok();
        let script = format!(
            "empty big; cd {path}; [ -s 'the parent/vkey' ]
            empty 'the parent/keys'; empty 'the parent/data'; empty part; [ ! -s key ]"
        );
        let ran = Caller::Root.run(&site, &script);
        shell(&site, &format!("umount {path}/*")).ok();
        ran.ok();
    });
}

#[test]
#[ignore = "needs root, loop devices and mkfs.ext4"]
fn the_disk_under_the_keys_stays_closed_even_after_tollbook_is_killed() {
    with_own_mounts(|| {
        let site = Site::empty().with_variables(vec![("TOLLBOOK_KEYS", "disk/keys".into())]);
        let setup = "truncate -s 8M image; mkfs.ext4 -q image; mkdir disk; mount -o loop image disk
            \"$0\" init --origin test.example/log > vkey; findmnt -no SOURCE disk";
        let device = shell(&site, setup).ok().out.trim().to_owned();
        let script = format!(
            "[ ! -s image ]; denied head -c 1 {device}; denied mknod node b $(stat -c '%Hr %Lr' {device})
            (
                set +e; kill -9 $(pgrep -P $PPID | grep -vx $$) $PPID
                while [ -d /proc/$PPID ]; do sleep 0.1; done
                {{ grep ^0:: /proc/self/cgroup; head -c 1 {device}; }} > draft 2>&1; mv draft told
            ) &
            wait"
        );
        let status = Caller::Root.command(&site, &script).stdout(Stdio::null()).stderr(Stdio::null()).status().unwrap();
        assert_eq!(status.code(), None, "it was to be killed");
        let told = eventually("the command's survivor", || fs::read_to_string(site.path("told")).ok());
        drop(Cgroup(Cgroup::root().join(&told.lines().next().unwrap()[4..])));
        shell(&site, "umount disk").ok();
        assert!(told.contains("Operation not permitted"), "{told}");
    });
}

#[test]
#[ignore = "needs root"]
fn a_root_command_cannot_change_the_kernel_or_leave_its_cgroup() {
    let site = Site::new();
    let outside = Cgroup::new(&site);
    // The sysctl is of a namespace of the command's own, in case the write is allowed.
    let script = format!(
        r#"denied sh -c 'echo $$ > {cgroup}/cgroup.procs'
        denied mount -o remount,bind,rw {root}
        denied test -w /sys/kernel
        mkdir fresh; denied unshare --net --mount sh -c 'mount -t sysfs none fresh && test -w fresh/kernel'
        cat /proc/sys/kernel/domainname
        for fresh_proc in '' '--pid --fork --mount-proc'; do
            unshare --uts $fresh_proc sh -c '/bin/echo x > /proc/sys/kernel/domainname' 2>&1 | grep 'not permitted'
        done
        unshare --net sh -c 'echo 1 > /proc/sys/net/ipv4/ip_forward'"#,
        cgroup = outside.0.display(),
        root = Cgroup::root().display(),
    );
    Caller::Root.run(&site, &script).ok();
}

#[test]
#[ignore = "needs root"]
fn no_inherited_descriptor_or_working_directory_leads_into_the_folders() {
    let site = Site::new();
    let script = r#"echo passed | "$0" run exec -- sh -c 'cat <&5; cat <&6; ls /dev/fd/3/keys; cat <&4' \
        3< . 4< keys/fingerprint.key 5<&0 6< vkey"#;
    assert_eq!(shell(&site, script).out, format!("passed\n{}", site.read("vkey")));

    shell(&site, r#""$0" run exec -- touch ran < ."#).exits(2).says("standard input is");
    shell(&site, r#"cd data/ledger; "$0" --dir .. --keys ../../keys run exec -- touch ../../ran"#)
        .exits(2)
        .says("the working directory is in");
    assert!(!site.path("ran").exists() && site.sql("SELECT count(*) FROM runs") == json!([[1]]));
}

#[test]
#[ignore = "needs root"]
fn the_control_socket_the_configuration_and_its_secrets_are_hidden_even_if_only_serve_knows_them() {
    let site = Site::new().with_variables(vec![("SENDER", "s".repeat(40)), ("OTHER", "kept".into())]);
    site.write("reader.token", "r".repeat(40));
    let tokens = "[[token]]\nname = 'a'\nenv = 'SENDER'\nscopes = ['events']\n\
                  [[token]]\nname = 'b'\nfile = 'reader.token'\nscopes = ['read']\n";
    let server = Server::start(&site, tokens);
    let script = "empty keys; [ ! -e data/serve.sock ]; echo x > tollbook.toml; cat tollbook.toml reader.token
        echo ${SENDER-unset} $OTHER";
    let run = |name, value| Ran::from(Caller::Root.command(&site, script).env(name, value).output().unwrap()).ok().out;
    assert_eq!(run("TOLLBOOK_KEYS", "absent"), "unset kept\n");
    drop(server);
    assert_eq!(run("TOLLBOOK_CONFIG", "tollbook.toml"), "unset kept\n");
    assert_eq!(site.read("tollbook.toml"), tokens);
}

#[test]
#[ignore = "needs root and dpkg"]
fn a_root_command_still_installs_packages_changes_users_and_has_the_callers_umask_and_terminal() {
    let site = Caller::Root.site();
    site.write("package/DEBIAN/control", "Package: p\nVersion: 1\nArchitecture: all\nMaintainer: m\nDescription: d\n");
    site.write("package/opt/tool", "");
    let script = format!(
        r#"umask; touch made; chown {NOBODY} package/opt/tool; chmod 4755 package/opt/tool
        mkdir -p root/var/lib/dpkg; dpkg-deb --build package p.deb > /dev/null
        dpkg --root root --log /dev/null --install p.deb > /dev/null
        setpriv --reuid {NOBODY} id -u
        script -qec 'stty size > /dev/null < /dev/tty && echo terminal' /dev/null"#
    );
    site.write("work.sh", script);
    assert_eq!(shell(&site, r#"umask 002; "$0" run exec -- sh -e work.sh"#).ok().out, "0002\n65534\nterminal\r\n");
    let (made, tool) = (site.path("made").metadata().unwrap(), site.path("root/opt/tool").metadata().unwrap());
    assert_eq!([made.uid(), made.mode() & 0o7777, tool.uid(), tool.mode() & 0o7777], [0, 0o664, NOBODY, 0o4755]);
}

#[test]
#[ignore = "needs root and bubblewrap"]
fn bubblewrap_sandboxes_work_inside_and_see_no_more() {
    let common = "--new-session --die-with-parent --ro-bind / / --dev /dev --bind $PWD $PWD --ro-bind vkey $PWD/vkey \
                  --unshare-pid --unshare-net --proc /proc";
    let inner = "echo $$; ls -A keys; echo x > /dev/null; touch made; ! touch vkey 2> /dev/null";
    for caller in CALLERS {
        for more in
            ["", "--unshare-user", "--unshare-user --cap-drop ALL", "--unshare-all --unshare-user --disable-userns"]
        {
            let site = caller.site();
            assert_eq!(caller.run(&site, &format!("bwrap {common} {more} sh -ec '{inner}'")).ok().out, "2\n", "{more}");
            assert_eq!(site.path("made").metadata().unwrap().uid(), caller.id());
        }
    }
}
