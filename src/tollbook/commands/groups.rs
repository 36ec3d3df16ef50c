//! The list of commands in `tollbook --help`, grouped by job.

use clap::error::ErrorKind;
use clap::{Command, CommandFactory, Parser};

use super::Cli;

const GROUPS: &[(&str, &[&str])] = &[
    ("Start", &["demo", "init"]),
    ("Record", &["run", "ingest", "serve", "status", "connect", "hook"]),
    ("Investigate", &["changes", "findings", "finding", "host", "sql", "hunt", "console"]),
    ("Detect and respond", &["detect", "triage", "suppress", "secrets", "indicators", "policy"]),
    ("Report", &["report", "export"]),
    ("Prove", &["checkpoint", "verify", "evidence", "cosign", "witness"]),
    ("Maintain the ledger", &["snapshot", "key", "erase", "prune", "archive", "restore"]),
    ("Run on many machines", &["collect", "collector", "partition", "cluster"]),
    ("Get help", &["help", "man", "completions"]),
];

/// Parses the process's arguments, or prints help or an error and exits.
pub(crate) fn parse_arguments() -> Cli {
    Cli::try_parse().unwrap_or_else(|error| match error.kind() {
        // The groups are laid out only when help is asked for, so other calls do not pay for them.
        ErrorKind::DisplayHelp | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => {
            with_grouped_help().try_get_matches().err().unwrap_or(error).exit()
        }
        _ => error.exit(),
    })
}

/// Clap has one heading for all commands, so its list is hidden and the template has one list for each group.
fn with_grouped_help() -> Command {
    let mut complete = Cli::command();
    complete.build();
    let lists: String = GROUPS.iter().map(|(heading, names)| list(&complete, heading, names) + "\n").collect();
    let usage = complete.render_usage();
    let template = format!("{{about}}\n\n{}\n\n{lists}{{all-args}}{{after-help}}", usage.ansi());
    Cli::command().mut_subcommands(|command| command.hide(true)).help_template(template)
}

/// One group, which clap styles and wraps to the terminal.
fn list(complete: &Command, heading: &'static str, names: &[&'static str]) -> String {
    let entry =
        |name: &&'static str| Some(Command::new(name).about(complete.find_subcommand(name)?.get_about()?.clone()));
    let mut group = Command::new("tollbook")
        .subcommands(names.iter().filter_map(entry))
        .subcommand_help_heading(heading)
        .disable_help_flag(true)
        .disable_help_subcommand(true)
        .help_template("{all-args}");
    group.render_help().ansi().to_string()
}
