//! Typing a page's commands into a shell, as its reader would.

use std::collections::VecDeque;
use std::fs::File;
use std::path::Path;
use std::process::Command;

use crate::support::{Ran, Running, Site, TOLLBOOK, eventually, in_repository};

/// These run until they are stopped, and print this once they are ready.
const SERVERS: [(&str, &str); 5] = [
    ("tollbook serve", "\"ready\""),
    ("tollbook collect ", "\"ready\""),
    ("tollbook console --dir", "http://"),
    ("tollbook console --triage", "http://"),
    ("tollbook witness", "http://"),
];

/// Its site is the reader's home and working folder, and stands in for `/var` and `/etc`.
pub(super) struct Page<'s> {
    site: &'s Site,
    name: &'static str,
    commands: VecDeque<String>,
    replacements: Vec<(String, String)>,
    servers: Vec<Running>,
}

/// The text of each block in that language.
pub(super) fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = std::fs::read_to_string(in_repository(page)).unwrap();
    text.split(&format!("```{language}\n")).skip(1).map(|rest| rest.split("```").next().unwrap().to_owned()).collect()
}

/// Without the variables that other tests set, so that the defaults are what is tried.
pub(super) fn shell(site: &Site, script: &str) -> Command {
    let binaries = Path::new(TOLLBOOK).parent().unwrap().display();
    let mut shell = site.command("bash");
    shell.args(["-o", "pipefail", "-c", script]).env("HOME", site.path(""));
    shell.env("PATH", format!("{binaries}:{}", std::env::var("PATH").unwrap()));
    ["TOLLBOOK_DIR", "TOLLBOOK_KEYS", "XDG_CONFIG_HOME"].iter().for_each(|name| _ = shell.env_remove(name));
    shell
}

impl<'s> Page<'s> {
    pub(super) fn open(site: &'s Site, name: &'static str) -> Self {
        let (mut commands, mut command) = (VecDeque::new(), String::new());
        for line in blocks(name, "sh").concat().lines().filter(|line| !line.is_empty()) {
            command += &format!("{line}\n");
            let is_whole = !line.ends_with('\\') && shlex::split(&command).is_some();
            commands.extend(is_whole.then(|| std::mem::take(&mut command)));
        }
        let under_site = ["/var/", "/etc/"].map(|root| (root.into(), format!("{}/", site.path(&root[1..4]).display())));
        Self { site, name, commands, replacements: under_site.into(), servers: Vec::new() }
    }

    /// For what the reader is to fill in, and for addresses, which must be on loopback and free.
    pub(super) fn with(&mut self, written: &str, typed: impl ToString) -> &mut Self {
        self.replacements.push((written.into(), typed.to_string()));
        self
    }

    pub(super) fn filled_in(&self, text: &str) -> String {
        self.replacements.iter().fold(text.to_owned(), |text, (written, typed)| text.replace(written, typed))
    }

    /// Runs each command up to the first that has `text`, and gives what that one printed. All must succeed.
    #[track_caller]
    pub(super) fn through(&mut self, text: &str) -> Ran {
        loop {
            let command = self.commands.pop_front().unwrap_or_else(|| panic!("{} has no more {text:?}", self.name));
            let ran = self.run(&self.filled_in(&command));
            assert_eq!(ran.status, Some(0), "{command}{}{}", ran.out, ran.err);
            if command.contains(text) {
                return ran;
            }
        }
    }

    /// Passes over the next command, which starts with `text`. Each call says why.
    #[track_caller]
    pub(super) fn skip(&mut self, text: &str) {
        let command = self.commands.pop_front().unwrap_or_default();
        assert!(command.trim_start().starts_with(text), "the next command of {} is {command}", self.name);
    }

    pub(super) fn stop_servers(&mut self) {
        self.servers.clear();
    }

    pub(super) fn run(&mut self, command: &str) -> Ran {
        let Some((_, ready)) = SERVERS.iter().find(|(start, _)| command.starts_with(start)) else {
            return shell(self.site, command).output().unwrap().into();
        };
        let log = format!("server-{}.log", self.servers.len());
        let file = File::create(self.site.path(&log)).unwrap();
        let mut shell = shell(self.site, &format!("exec {}", command.trim_end().trim_end_matches('&')));
        let mut server = Running(shell.stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap());
        let out = eventually(command, || {
            assert!(server.0.try_wait().unwrap().is_none(), "{command}{}", self.site.read(&log));
            Some(self.site.read(&log)).filter(|log| log.contains(ready))
        });
        self.servers.push(server);
        Ran { status: Some(0), out, err: String::new() }
    }
}

/// So that a command which is added to a page cannot go untried.
impl Drop for Page<'_> {
    fn drop(&mut self) {
        assert!(std::thread::panicking() || self.commands.is_empty(), "not run, of {}: {:?}", self.name, self.commands);
    }
}
