//! Shell completions and man pages, made from the commands' own help.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Command, CommandFactory};

use super::Cli;
use crate::DONE;
use crate::shared::print;

/// Print the script that completes commands and flags in a shell
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tollbook completions bash > ~/.local/share/bash-completion/completions/tollbook
  tollbook completions fish > ~/.config/fish/completions/tollbook.fish")]
pub(super) struct Completions {
    shell: clap_complete::Shell,
}

/// Print the man page, or write one for each command
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tollbook man | man -l -\n  tollbook man --into ~/.local/share/man/man1")]
pub(super) struct Man {
    /// The folder to write them all to
    #[arg(long, value_name = "DIR")]
    into: Option<PathBuf>,
}

impl Completions {
    pub(super) fn run(self) -> Result<u8> {
        // Use a buffer, since the generator panics on a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "tollbook", &mut script);
        print::out(String::from_utf8(script)?).map(|()| DONE)
    }
}

impl Man {
    pub(super) fn run(self) -> Result<u8> {
        let mut command = Cli::command().disable_help_subcommand(true);
        command.build();
        let Some(folder) = self.into else {
            let mut page = Vec::new();
            page_of(&command).render(&mut page)?;
            return print::out(String::from_utf8(page)?).map(|()| DONE);
        };
        let written = std::fs::create_dir_all(&folder).and_then(|()| write_pages(&command, &folder));
        written.with_context(|| format!("cannot write to {}", folder.display())).map(|()| DONE)
    }
}

fn page_of(command: &Command) -> clap_mangen::Man {
    clap_mangen::Man::new(command.clone()).source(concat!("tollbook ", env!("CARGO_PKG_VERSION")))
}

fn write_pages(command: &Command, folder: &Path) -> std::io::Result<()> {
    page_of(command).generate_to(folder)?;
    command.get_subcommands().filter(|inner| !inner.is_hide_set()).try_for_each(|inner| write_pages(inner, folder))
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    /// The `tollbook` command lines in a help text, without shell syntax.
    fn examples(help: &str) -> Vec<Vec<String>> {
        let call = |line: &str| -> Vec<String> {
            let words = shlex::split(line).unwrap().into_iter().skip_while(|word| word != "tollbook");
            words.take_while(|word| !["<", ">", ">>", "|"].contains(&word.as_str())).collect()
        };
        let help = help.replace("\\\n", "");
        help.lines().filter(|line| line.starts_with("  ") && line.contains("tollbook ")).map(call).collect()
    }

    fn check(command: &Command, path: &[&str]) {
        let examples = examples(&command.get_after_help().map(ToString::to_string).unwrap_or_default());
        let is_own = |example: &Vec<String>| path.iter().zip(example).all(|(name, word)| name == word);
        assert!(examples.iter().any(is_own), "{path:?} has no example");
        for example in examples {
            // An example names key files that are not here.
            let fault = Cli::try_parse_from(&example).err().filter(|it| !it.to_string().contains("key: No such file"));
            assert!(fault.is_none(), "{example:?}: {}", fault.unwrap());
        }
        command.get_subcommands().for_each(|inner| check(inner, &[path, &[inner.get_name()]].concat()));
    }

    #[test]
    fn every_command_has_an_example_and_every_example_is_a_sound_call() {
        check(&Cli::command(), &["tollbook"]);
    }
}
