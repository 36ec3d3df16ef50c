//! Looking at files as a sandbox's process sees them: those that it executes, and its hosts file.
//!
//! A file counts as the sandbox's own work if it changed after the sandbox was first seen. The kernel stamps that time,
//! and no process can set it back.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::net::IpAddr;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};

use super::executions::Execution;

/// Files are stamped by a coarse clock, which can be two timer ticks behind.
const STAMP_LAG: SignedDuration = SignedDuration::from_millis(20);
const MAX_HOSTS_BYTES: u64 = 1 << 20;
/// How many of a process's descriptors are searched for a script that has been deleted.
const MAX_DESCRIPTORS: usize = 32;
/// As in the rule `download_execute`, without their versions.
const INTERPRETERS: [&str; 13] =
    ["sh", "bash", "dash", "zsh", "ksh", "python", "node", "deno", "bun", "perl", "ruby", "php", "pwsh"];

/// A process's root folder.
pub(super) struct Root(File);

/// The first name of each address in a hosts file.
#[derive(Default)]
pub(super) struct Hosts {
    pub names: HashMap<IpAddr, String>,
    pub version: Option<Version>,
}

/// A file's device, inode and time of change.
pub(super) type Version = (u64, u64, Timestamp);

impl Root {
    /// `pid` is a number, or `thread-self`.
    pub(super) fn of(pid: impl std::fmt::Display) -> io::Result<Self> {
        File::open(format!("/proc/{pid}/root")).map(Self)
    }

    /// Its hosts file, unless that is the version `known` or has changed `since` then.
    pub(super) fn hosts(&self, since: Option<Timestamp>, known: Option<Version>) -> Option<Hosts> {
        let (file, found) = self.find(Path::new("/etc/hosts"))?;
        let version = Some((found.dev(), found.ino(), changed(&found)));
        if version == known || since.is_some_and(|since| latest(changed(&found)) >= since) {
            return None;
        }
        let (opened, mut text) = (File::open(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()?, Vec::new());
        opened.take(MAX_HOSTS_BYTES).read_to_end(&mut text).ok()?;
        let is_unchanged = file.metadata().is_ok_and(|now| changed(&now) == changed(&found));
        is_unchanged.then(|| Hosts { names: parse_hosts(&String::from_utf8_lossy(&text)), version })
    }

    /// The program and its script, if they were written `since` then, each with the latest time that this can have been.
    pub(super) fn writes(
        &self,
        execution: &Execution,
        parent: Option<u32>,
        since: Timestamp,
    ) -> Vec<(PathBuf, Timestamp)> {
        // A program can leave its folder, or exit, before it is looked at.
        let folders = [Some(execution.pid), parent].map(|pid| fs::read_link(format!("/proc/{}/cwd", pid?)).ok());
        let find = |given: &Path| {
            let bases = folders.iter().flatten().map(PathBuf::as_path).chain(given.is_absolute().then_some(given));
            bases.map(|base| base.join(given).components().collect::<PathBuf>()).find_map(|path| {
                let found = self.find(&path).map(|(_, found)| found).or_else(|| still_open(execution, &path))?;
                Some((path, found))
            })
        };
        let files = [find(&execution.file), script_arguments(execution).map(Path::new).find_map(find)];
        files.into_iter().flatten().filter_map(|(path, found)| Some((path, written(&found, since)?))).collect()
    }

    /// Finds a regular file without opening it for reading. No link leads out of the root.
    fn find(&self, path: &Path) -> Option<(File, Metadata)> {
        let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC).resolve(ResolveFlag::RESOLVE_IN_ROOT);
        let file = File::from(openat2(&self.0, path, how).ok()?);
        let found = file.metadata().ok().filter(Metadata::is_file)?;
        Some((file, found))
    }
}

/// The arguments that may name an interpreter's script. The first may be a subcommand, or a flag's value.
fn script_arguments(execution: &Execution) -> impl Iterator<Item = &String> {
    let name = execution.name();
    let is_interpreter = INTERPRETERS.contains(&name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'));
    let gives_code = |word: &&String| word.starts_with('-') && !word.starts_with("--") && word.ends_with(['c', 'm']);
    let arguments = execution.arguments.iter().skip(1).take_while(move |word| is_interpreter && !gives_code(word));
    arguments.filter(|word| !word.starts_with('-')).take(2)
}

/// A file that has been deleted, or that never had a name, while the process runs or reads it.
fn still_open(execution: &Execution, path: &Path) -> Option<Metadata> {
    let process = PathBuf::from(format!("/proc/{}", execution.pid));
    if path == execution.file && (path.starts_with("/proc") || path.starts_with("/dev/fd")) {
        return fs::metadata(process.join("exe")).ok().filter(|found| found.nlink() == 0);
    }
    let descriptors = fs::read_dir(process.join("fd")).into_iter().flatten().flatten().take(MAX_DESCRIPTORS);
    let deleted = PathBuf::from(format!("{} (deleted)", path.display()));
    let mut links = [process.join("exe")].into_iter().chain(descriptors.map(|entry| entry.path()));
    fs::metadata(links.find(|link| fs::read_link(link).is_ok_and(|target| target == deleted))?).ok()
}

/// A time of modification can be set, as `tar` and `curl -R` do. It is believed only within the file's life.
fn written(found: &Metadata, since: Timestamp) -> Option<Timestamp> {
    let time = |time: io::Result<std::time::SystemTime>| Timestamp::try_from(time.ok()?).ok();
    let life = time(found.created()).unwrap_or(since)..=changed(found);
    let written = time(found.modified()).filter(|modified| life.contains(modified)).unwrap_or(changed(found));
    Some(latest(written)).filter(|written| *written >= since)
}

fn changed(found: &Metadata) -> Timestamp {
    Timestamp::new(found.ctime(), found.ctime_nsec() as i32).unwrap_or(Timestamp::MAX)
}

fn latest(stamp: Timestamp) -> Timestamp {
    stamp.checked_add(STAMP_LAG).unwrap_or(stamp)
}

/// Loopback is left out. Many names lead there, and the file cannot tell which was meant.
fn parse_hosts(text: &str) -> HashMap<IpAddr, String> {
    let entry = |line: &str| {
        let mut words = line.split('#').next()?.split_whitespace();
        let address = words.next()?.parse::<IpAddr>().ok()?.to_canonical();
        (!address.is_loopback() && !address.is_unspecified()).then_some((address, words.next()?.to_owned()))
    };
    text.lines().rev().filter_map(entry).collect()
}
