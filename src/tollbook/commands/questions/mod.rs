//! The commands that answer one question each. Their queries are those of the console's pages.

mod changes;
mod findings;
mod host;
mod run;

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};
use tollbook_engine::findings::{Standing, by_case};
use tollbook_engine::{Check, Engine, races};
use tollbook_report::questions::Top;
use tollbook_text::{counted, format_bytes, grouped};
use tollbook_writer::{Home, Progress};

use super::print_findings::FindingPrinter;
use crate::arguments::{AsOf, Cluster, Places};
use crate::rows::Output;
use crate::shared::print;
use crate::terminal::TERMINAL;
pub(super) use changes::ShowChanges;
pub(super) use findings::ListFindings;
pub(super) use host::ShowHost;
pub(super) use run::{ListCredentials, ShowRun};

/// The rows of a list that are printed for people, unless `--limit` is given.
const SHOWN_ROWS: usize = 15;

/// The flags that every question takes.
#[derive(clap::Args)]
struct Question {
    /// How to print the answer
    #[arg(long, value_enum, default_value = "table")]
    format: AnswerFormat,

    /// The most rows of each list [default: 15, or all in JSON]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,

    #[command(flatten)]
    as_of: AsOf,
}

/// An answer has several lists, so it has no CSV.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum AnswerFormat {
    Table,
    Json,
}

impl Question {
    fn home(&self, places: &Places) -> Result<Home> {
        self.as_of.apply(places.together(&Cluster::default())?)
    }

    fn is_json(&self) -> bool {
        self.format == AnswerFormat::Json
    }

    fn limit(&self) -> usize {
        self.limit.unwrap_or(if self.is_json() { usize::MAX } else { SHOWN_ROWS })
    }

    /// Prints the cases that need attention under a heading that counts them all.
    fn print_findings(&self, printer: &FindingPrinter, title: &str, findings: &[Standing]) -> Result<()> {
        let open: Vec<Standing> = findings.iter().copied().filter(|it| it.status.needs_attention()).collect();
        let cases = by_case(&open, |it| it.finding).len();
        let counts = match (open.len(), findings.len() - open.len()) {
            (0, 0) => "none recorded".into(),
            (open, 0) => format!("{} open", grouped(open as u64)),
            (open, settled) => {
                format!("{} open, {} closed or suppressed", grouped(open as u64), grouped(settled as u64))
            }
        };
        heading(&format!("{title}: {counts}"))?;
        printer.print_first_cases(&open, self.limit())?;
        print_unshown(cases.saturating_sub(self.limit()) as u64, "more case")
    }
}

/// Asks again if a snapshot replaces a file meanwhile. Returns the engine that answered.
async fn ask<T>(home: &Home, question: impl AsyncFn(&Engine) -> tollbook_engine::Result<T>) -> Result<(Engine, T)> {
    let (engine, answer) = races::retry_async(async || {
        let engine = home.engine(Check::Size)?;
        let answer = question(&engine).await?;
        anyhow::Ok((engine, answer))
    })
    .await?;
    engine.warnings().iter().for_each(|warning| TERMINAL.warn(warning));
    Ok((engine, answer))
}

/// Prints an answer as one object, with lists of findings under the given names.
fn print_json(answer: &impl Serialize, printer: &FindingPrinter, findings: &[(&str, &[Standing])]) -> Result<()> {
    let mut answer = json!(answer);
    for (name, findings) in findings {
        answer[name] = printer.rows(findings)?.into();
    }
    print::json(&answer, true)
}

fn heading(text: &str) -> Result<()> {
    print::line("").and_then(|()| print::line(text))
}

/// Prints a table under a heading, unless it is empty. `cells` gives a value for each of `columns`.
fn print_top<T, const N: usize>(
    title: &str,
    top: &Top<T>,
    columns: [&str; N],
    cells: impl Fn(&T) -> [Value; N],
) -> Result<()> {
    if top.total == 0 {
        return Ok(());
    }
    heading(&format!("{title}: {}", grouped(top.total)))?;
    let row = |it| Value::Object(columns.into_iter().map(str::to_owned).zip(cells(it)).collect());
    Output::default().values(&columns, top.rows.iter().map(row))?;
    print_unshown(top.total - top.rows.len() as u64, "more row")
}

fn print_unshown(count: u64, noun: &str) -> Result<()> {
    if count == 0 {
        Ok(())
    } else {
        print::line(format!("And {}, which a higher --limit shows.", counted(count, noun)))
    }
}

fn size(bytes: Option<f64>) -> String {
    bytes.map_or("unknown".into(), format_bytes)
}

fn minute(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M").to_string()
}

/// A cell for a name that may be unknown.
fn name(text: Option<&String>) -> Value {
    text.map_or("–", String::as_str).into()
}
