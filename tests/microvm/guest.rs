//! A real Linux 6.1 under QEMU, with BusyBox and a script for its init. `.ci/guest` unpacks what it needs.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::support::{Running, eventually, files_below};

const BEFORE_SCRIPT: &str = "#!/bin/busybox sh
/bin/busybox --install -s /bin
export PATH=/bin
mkdir -p /proc /sys /dev /tmp
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
for module in /modules/*.ko; do insmod $module; done
ip link set lo up
sh /script
echo \"the script ended with status $?\"
poweroff -f
";

pub(crate) struct Guest {
    /// The initramfs, in the format that the kernel calls newc.
    archive: Vec<u8>,
    tap: Option<String>,
}

impl Guest {
    /// `script` runs as root in BusyBox's shell, with `/proc`, `/sys` and `/dev` mounted and the loopback up.
    pub(crate) fn new(script: &str) -> Self {
        let guest = Self { archive: Vec::new(), tap: None }.file("init", BEFORE_SCRIPT).file("script", script);
        let guest = guest.file("bin/busybox", fs::read(unpacked().join("busybox")).unwrap());
        files_below(&unpacked().join("modules")).iter().fold(guest, |guest, module| {
            guest.file(&format!("modules/{}", module.file_name().unwrap().display()), fs::read(module).unwrap())
        })
    }

    /// Adds an executable file, and the folders above it.
    pub(crate) fn file(mut self, path: &str, bytes: impl AsRef<[u8]>) -> Self {
        let path = path.trim_start_matches('/');
        path.match_indices('/').for_each(|(end, _)| self.entry(&path[..end], 0o040_755, &[]));
        self.entry(path, 0o100_755, bytes.as_ref());
        self
    }

    /// Gives it an `eth0` behind this tap, which is made already in the calling thread's network namespace.
    pub(crate) fn behind(self, tap: &str) -> Self {
        Self { tap: Some(tap.into()), ..self }
    }

    /// Boots it, and gives what it wrote to its console. Its script must succeed.
    pub(crate) fn run(mut self) -> String {
        self.entry("TRAILER!!!", 0, &[]);
        let folder = tempfile::tempdir().unwrap();
        let (initramfs, console) = (folder.path().join("initramfs"), folder.path().join("console"));
        fs::write(&initramfs, &self.archive).unwrap();
        // Unpacking takes the archive's size twice over.
        let megabytes = 256 + 3 * (self.archive.len() >> 20);
        let mut qemu = Command::new(unpacked().join("qemu"));
        qemu.args([
            "-accel",
            "tcg",
            "-cpu",
            "max",
            "-nodefaults",
            "-no-reboot",
            "-display",
            "none",
            "-serial",
            "stdio",
        ]);
        qemu.args(["-m", &megabytes.to_string(), "-append", "console=ttyS0 quiet panic=-1"]);
        qemu.arg("-kernel").arg(unpacked().join("vmlinuz")).arg("-initrd").arg(initramfs);
        if let Some(tap) = &self.tap {
            qemu.args(["-netdev", &format!("tap,id=net,ifname={tap},script=no,downscript=no")]);
            qemu.args(["-device", "virtio-net-pci,netdev=net,romfile="]);
        }
        let output = File::create(&console).unwrap();
        qemu.stdin(Stdio::null()).stderr(output.try_clone().unwrap()).stdout(output);
        let mut qemu = Running(qemu.spawn().unwrap());
        eventually("the guest to power off", || qemu.0.try_wait().unwrap());
        let console = String::from_utf8_lossy(&fs::read(console).unwrap()).replace('\r', "");
        assert!(console.contains("the script ended with status 0"), "{console}");
        console
    }

    fn entry(&mut self, name: &str, mode: usize, bytes: &[u8]) {
        // The inode, mode, owner, group, links, time, size, four device numbers, name's size and checksum.
        let fields = [self.archive.len(), mode, 0, 0, 1, 0, bytes.len(), 0, 0, 0, 0, name.len() + 1, 0];
        let header = format!("070701{}{name}\0", fields.map(|field| format!("{field:08x}")).concat());
        for part in [header.as_bytes(), bytes] {
            self.archive.extend_from_slice(part);
            self.archive.resize(self.archive.len().next_multiple_of(4), 0);
        }
    }
}

fn unpacked() -> PathBuf {
    let folder =
        std::env::var("TOLLBOOK_TEST_GUEST").expect("TOLLBOOK_TEST_GUEST names the folder that .ci/guest filled");
    Path::new(&folder).into()
}
