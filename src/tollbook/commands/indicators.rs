use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use jiff::Timestamp;
use serde_json::json;
use tollbook_detect::detect;
use tollbook_engine::{Check, Period, races};
use tollbook_indicators::{BadLine, Feed};
use tollbook_schemas::Severity;
use tollbook_text::{counted, grouped, read_user_file};
use tollbook_writer::{Home, INDICATOR_RULE, ListChange, Progress};

use super::detect::{record, unless_broken};
use super::print_findings::FindingPrinter;
use super::writing;
use crate::arguments::{By, Places};
use crate::rows::Output;
use crate::shared::print;
use crate::terminal::TERMINAL;
use crate::{CHECK_FAILED, DONE};

const MAX_FEED_BYTES: u64 = 256 << 20;
const SHOWN_BAD_LINES: usize = 50;

/// Threat feeds: names, addresses, ranges and URLs that no sandbox should contact
#[derive(clap::Subcommand)]
pub(super) enum Indicators {
    /// Seal a list, in place of any with its name, and report the past traffic that matches it
    #[command(after_help = "Examples:
  tollbook indicators add feed.csv
  gunzip < hosts.gz | tollbook indicators add - --name blocked-hosts")]
    Add {
        /// CSV, a plain list or a hosts file; `-` is standard input
        file: PathBuf,
        /// What findings will call the list [default: the file's name, without its extension]
        #[arg(long, required_if_eq("file", "-"))]
        name: Option<String>,
        /// A column to read, by its name or its number from 1; may be repeated [default: recognised]
        #[arg(long, value_name = "COLUMN")]
        column: Vec<String>,
        /// Exit with 1 if a match of this severity or above needs attention
        #[arg(long, value_name = "SEVERITY")]
        fail_on: Option<Severity>,
        #[command(flatten)]
        by: By,
        #[command(flatten)]
        output: Output,
    },

    /// List the lists in force. The SQL table `indicators` has their entries
    #[command(after_help = "Example:\n  tollbook indicators list")]
    List(Output),

    /// Stop matching a list, and withdraw its findings that nobody has triaged
    #[command(after_help = "Example:\n  tollbook indicators remove feed")]
    Remove {
        name: String,
        #[command(flatten)]
        by: By,
    },
}

impl Indicators {
    pub(super) async fn run(self, places: &Places) -> Result<u8> {
        match self {
            Self::Add { file, name, column, fail_on, by, output } => {
                let (home, feed) = (places.home()?, read(&file, &column)?);
                let (list, change) =
                    writing(&home, |transaction| transaction.add_indicators(name.as_deref(), &file, feed, &by.name()))?;
                let (name, count) = (&list.name, counted(list.count, "indicator"));
                print::note(match change {
                    ListChange::Added => format!("Added the list {name}, with {count}."),
                    ListChange::Replaced(old) => {
                        format!("Replaced the list {name}: it has {count}, and had {}.", grouped(old))
                    }
                    ListChange::Unchanged => format!("The list {name} is unchanged, with {count}."),
                });
                match_past_traffic(&home, Some(output), fail_on).await
            }
            Self::List(output) => {
                let lists = places.readable()?.engine(Check::Size)?.store().indicator_lists()?.lists;
                let rows = lists.iter().map(|list| &list.sealed).map(
                    |it| json!({"name": it.name, "indicators": it.count, "added": it.added, "by": it.by, "file": it.file}),
                );
                output.values(&["name", "indicators", "added", "by", "file"], rows).map(|()| DONE)
            }
            Self::Remove { name, by } => {
                let home = places.home()?;
                let list = writing(&home, |transaction| transaction.remove_indicators(&name, &by.name()))?;
                print::note(format!("Removed the list {name}, with {}.", counted(list.count, "indicator")));
                match_past_traffic(&home, None, None).await
            }
        }
    }
}

/// Reads a feed, and says what it leaves out.
fn read(file: &Path, columns: &[String]) -> Result<Feed> {
    let text = read_user_file(if file == "-" { Path::new("/dev/stdin") } else { file }, MAX_FEED_BYTES)?;
    let file = file.display();
    let feed = Feed::parse(&text, columns).map_err(|cause| anyhow!("cannot read {file}: {cause}"))?;
    for BadLine { number, cause } in feed.bad_lines.iter().take(SHOWN_BAD_LINES) {
        TERMINAL.warn(&format!("{file}:{number}: {cause}"));
    }
    if !feed.columns.is_empty() {
        print::note(format!("Columns read: {}. --column chooses others.", feed.columns.join(", ")));
    }
    if !feed.bad_lines.is_empty() {
        print::note(format!("Left out {}.", counted(feed.bad_lines.len() as u64, "bad line")));
    }
    if feed.other_kinds > 0 {
        print::note(format!(
            "Left out {} of other kinds, such as files' hashes.",
            counted(feed.other_kinds, "indicator")
        ));
    }
    if feed.context_rows > 0 {
        print::note(format!("Left out {} of context, with `to_ids` off.", counted(feed.context_rows, "row")));
    }
    ensure!(!feed.entries.is_empty(), "{file} has no name, address, range or URL, so nothing was changed");
    Ok(feed)
}

/// Runs the rule over all the events, and records what has changed. With an `output`, it prints the findings.
async fn match_past_traffic(home: &Home, output: Option<Output>, fail_on: Option<Severity>) -> Result<u8> {
    let mut rules = home.settings.rules(&[])?;
    if rules.is_off(INDICATOR_RULE) {
        TERMINAL.warn(&format!("the rule {INDICATOR_RULE} is switched off, so no traffic is matched"));
        return Ok(DONE);
    }
    rules.rules.retain(|rule| rule.id == INDICATOR_RULE);
    let (engine, detected) = races::retry_async(async || {
        let engine = home.engine(Check::Size)?;
        let detected = detect(&engine, &rules, &|done, all| TERMINAL.show("match", done, all)).await?;
        anyhow::Ok((engine, detected))
    })
    .await?;
    TERMINAL.clear();
    let (book, now) = (engine.store().findings()?, Timestamp::now());
    let findings: Vec<_> = detected.findings.iter().map(|it| book.standing_of_fresh(it, now)).collect();
    if let Some(output) = output {
        FindingPrinter::new(home, engine.store(), &rules).print_open(&findings, output)?;
        print::note(format!("{} in past traffic, from all lists.", counted(findings.len() as u64, "finding")));
    }
    record(home, |transaction| {
        transaction.record_findings_as_of(detected.as_of, &detected.findings, &detected.ran, Period::default())
    })?;
    let mut open = findings.iter().filter(|it| it.status.needs_attention());
    let fails = fail_on.is_some_and(|limit| open.any(|it| it.finding.severity >= limit));
    Ok(unless_broken(&detected.broken, if fails { CHECK_FAILED } else { DONE }))
}
