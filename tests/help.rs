//! `tollbook --help`, and the man pages and completions that are made from the same definitions.

use crate::support::{Site, TOLLBOOK};

/// Each heading of the list of commands, with the names under it.
fn groups(help: &str) -> Vec<(&str, Vec<&str>)> {
    let sections = help.split("\n\n").skip(2).take_while(|section| !section.starts_with("Options:"));
    let groups = sections.map(|section| {
        let (heading, entries) = section.split_once(":\n").unwrap();
        let first_lines = entries.lines().filter(|line| !line.starts_with("   "));
        (heading, first_lines.map(|line| line.split_whitespace().next().unwrap()).collect())
    });
    groups.collect()
}

#[test]
fn every_command_is_in_exactly_one_group_of_the_help_and_has_a_man_page_and_a_completion() {
    let site = Site::empty();
    let refusal = site.run(&["--dir", "data"]).exits(2).err;
    let (_, known) = refusal.split_once("[subcommands: ").unwrap();
    let mut known: Vec<_> = known.split_once(']').unwrap().0.split(", ").collect();

    let help = site.run(&["--help"]).ok().says("Usage: tollbook [OPTIONS] <COMMAND>\n").says("--dir <DIR>").out;
    let groups = groups(&help);
    assert_eq!(groups[0], ("Start", vec!["demo", "init"]));
    let mut listed: Vec<_> = groups.into_iter().flat_map(|(_, names)| names).collect();
    listed.sort();
    known.sort();
    assert_eq!(listed, known, "each command belongs in GROUPS, in src/tollbook/commands/groups.rs");

    site.run(&["man", "--into", "man"]).ok();
    let (index, completions) = (site.read("man/tollbook.1"), site.run(&["completions", "fish"]).ok().out);
    for name in known.into_iter().filter(|name| *name != "help") {
        assert!(index.contains(&format!("tollbook\\-{name}(1)")), "{name}");
        assert!(site.path(&format!("man/tollbook-{name}.1")).exists(), "{name}");
        assert!(completions.contains(&format!("-a \"{name}\"")), "{name}");
    }
}

#[test]
fn every_way_to_ask_for_help_gives_the_groups_and_a_command_keeps_its_own_help() {
    let site = Site::empty();
    let help = site.run(&["--help"]).ok().out;
    assert!(!help.contains('\x1b'), "a pipe gets no colours");
    assert_eq!(site.run(&["-h"]).ok().out, help);
    assert_eq!(site.run(&["help"]).ok().out, help);
    assert_eq!(groups(&site.run_program("env", &["-i", TOLLBOOK]).exits(2).err), groups(&help));

    site.run(&["help", "run"]).ok().says("Usage: tollbook run").says("Commands:\n").says("  exec ");
    site.run(&["run", "exec", "--help"]).ok().says("--inspect");
    site.run(&["ingets"]).exits(2).says("'ingest'");
}
