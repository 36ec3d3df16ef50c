//! The SQL shell: history, completion, and descriptions of tables and functions.

use std::collections::BTreeSet;
use std::io::IsTerminal;

use anyhow::{Result, bail};
use clap::ValueEnum;
use rustyline::completion::Completer;
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{CompletionType, Editor, Helper, Highlighter, Hinter, Validator};
use serde_json::json;
use tollbook_engine::{Check, table_names};
use tollbook_functions::function_docs;
use tollbook_ledger::durable::{self, Access};
use tollbook_text::counted;
use tollbook_writer::Home;

use super::print_rows::print_query;
use crate::rows::{Format, Output};
use crate::shared::print;
use crate::{COULD_NOT_RUN, DONE};

const HELP: &str = "End a query with `;`. Tab completes, and Ctrl-C cancels.
  .tables             what each table holds
  .describe TABLE     its columns
  .functions          the functions that Tollbook adds
  .format FORMAT      table, csv, json or jsonl
  .quit
";
const WORDS: &str = ".tables .describe .functions .format .help .quit SELECT DISTINCT FROM WHERE GROUP ORDER HAVING LIMIT JOIN INTERVAL \
                     BETWEEN FILTER EXPLAIN";

#[derive(Helper, Highlighter, Hinter, Validator)]
struct Names(BTreeSet<String>);

/// Without a terminal it reads a script, and fails if any part of that does.
pub(super) async fn run(home: &Home, check: Check, mut output: Output) -> Result<u8> {
    let is_interactive = std::io::stdin().is_terminal();
    let mut editor = Editor::<Names, FileHistory>::with_config(
        rustyline::Config::builder().completion_type(CompletionType::List).build(),
    )?;
    editor.set_helper(Some(Names::all(home)?));
    // A query can hold a secret that is being looked for, so history lives with the keys.
    let history = home.keys.root().join("sql-history");
    let origin = home.engine(check)?.store().ledger().origin().to_owned();
    if is_interactive {
        let _none_yet = editor.load_history(&history);
        print::note(format!("Read-only SQL over {origin}. `.help` lists the commands."));
    }
    let (mut pending, mut status) = (String::new(), DONE);
    loop {
        let prompt = if !is_interactive {
            ""
        } else if pending.is_empty() {
            "tollbook> "
        } else {
            "       -> "
        };
        let (line, is_last) = match editor.readline(prompt) {
            Ok(line) => (line, false),
            Err(ReadlineError::Interrupted) => {
                pending.clear();
                continue;
            }
            Err(ReadlineError::Eof) => (String::new(), true),
            Err(error) => return Err(error.into()),
        };
        pending.extend([&line, "\n"]);
        let entry = pending.trim().to_owned();
        let is_command = entry.starts_with(['.', '\\']) || matches!(entry.as_str(), "exit" | "quit" | "help");
        if matches!(entry.trim_start_matches(['.', '\\']), "q" | "quit" | "exit")
            || (is_last && (is_interactive || entry.is_empty()))
        {
            return Ok(if is_interactive { DONE } else { status });
        }
        if !(is_command || is_last || entry.is_empty() || entry.ends_with(';')) {
            continue;
        }
        pending.clear();
        if is_interactive
            && editor.add_history_entry(&entry)?
            && durable::create_dir(home.keys.root(), Access::OwnerOnly).is_ok()
        {
            let _read_only_home = editor.append_history(&history);
        }
        let done = match () {
            () if entry.is_empty() => Ok(()),
            () if is_command => command(home, &entry, &mut output).await,
            () => query(home, check, &entry, output, is_interactive).await,
        };
        if let Err(error) = done {
            print::error(&error);
            status = COULD_NOT_RUN;
        }
    }
}

async fn query(home: &Home, check: Check, sql: &str, output: Output, is_interactive: bool) -> Result<()> {
    let started = std::time::Instant::now();
    tokio::select! {
        rows = print_query(home, check, sql, output) => {
            let rows = rows?;
            if is_interactive {
                print::note(format!("{} in {:.2} s", counted(rows, "row"), started.elapsed().as_secs_f64()));
            }
            Ok(())
        }
        _ = tokio::signal::ctrl_c(), if is_interactive => bail!("cancelled"),
    }
}

async fn command(home: &Home, entry: &str, output: &mut Output) -> Result<()> {
    match entry.trim_start_matches(['.', '\\']).trim_end_matches(';').split_whitespace().collect::<Vec<_>>()[..] {
        ["help" | "?"] => print::out(HELP),
        ["tables" | "d" | "dt"] => {
            let shipped = table_names()?.into_iter().map(|(table, about)| json!({"table": table, "about": about}));
            let own = home.settings.tables.iter().map(
                |(name, file)| json!({"table": name.as_str(), "about": format!("The rows of {}.", file.display())}),
            );
            output.values(&["table", "about"], shipped.chain(own))
        }
        ["describe" | "d", table] if home.settings.tables.contains_key(table) => {
            let columns = home.engine(Check::Size)?.columns(table).await?.into_iter();
            output.values(&["column", "type"], columns.map(|(column, kind)| json!({"column": column, "type": kind})))
        }
        ["describe" | "d", table] => {
            let columns = home.engine(Check::Size)?.describe(table).await?.columns.into_iter();
            output.values(
                &["column", "type", "about"],
                columns.map(|(column, kind, about)| json!({"column": column, "type": kind, "about": about})),
            )
        }
        ["functions" | "df"] => output.values(
            &["function", "about"],
            function_docs().iter().map(|doc| json!({"function": doc.syntax, "about": doc.about})),
        ),
        ["format", name] => {
            Format::from_str(name, true).map(|format| output.format = format).map_err(anyhow::Error::msg)
        }
        _ => bail!("there is no command {entry:?}; `.help` lists them"),
    }
}

impl Names {
    fn all(home: &Home) -> Result<Self> {
        let functions = function_docs().into_iter().filter_map(|doc| doc.syntax.split_inclusive('(').next());
        let tables = table_names()?.into_iter().map(|(name, _)| name);
        Ok(Self(
            WORDS
                .split_whitespace()
                .chain(functions)
                .chain(tables)
                .chain(home.settings.tables.keys().map(|name| name.as_str()))
                .map(str::to_owned)
                .chain(tollbook_engine::column_names()?)
                .collect(),
        ))
    }
}

impl Completer for Names {
    type Candidate = String;

    fn complete(&self, line: &str, at: usize, _: &rustyline::Context<'_>) -> rustyline::Result<(usize, Vec<String>)> {
        let before = line[..at].trim_end_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
        let start = if before == "." { 0 } else { before.len() };
        let typed = line[start..at].to_lowercase();
        Ok((
            start,
            self.0
                .iter()
                .filter(|name| !typed.is_empty() && name.to_lowercase().starts_with(&typed))
                .cloned()
                .collect(),
        ))
    }
}
