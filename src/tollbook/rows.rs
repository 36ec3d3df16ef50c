//! Printing rows as a table, CSV, JSON or JSON Lines, escaped so that text from events is never interpreted.

use std::io::{self, BufWriter, IsTerminal, Stdout, Write};

use anyhow::Result;
use futures::TryStreamExt;
use serde_json::Value;
use tollbook_query::cells::{csv_line, each_row};

use crate::shared::print::safe_json;
use crate::table;

/// A table is laid out this many rows at a time, so that a large result needs no more memory than a small one.
const PAGE_ROWS: usize = 1000;

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    #[default]
    Table,
    Csv,
    Json,
    Jsonl,
}

#[derive(Clone, Copy, Default, clap::Args)]
pub(crate) struct Output {
    /// How to print rows
    #[arg(long, value_enum, default_value = "table")]
    pub format: Format,
}

struct Printer {
    format: Format,
    columns: Vec<String>,
    out: BufWriter<Stdout>,
    page: Vec<Vec<String>>,
    /// The columns that a table on a narrow screen can do without.
    optional: Vec<String>,
    rows: u64,
    to_terminal: bool,
}

impl Output {
    /// Prints the named fields of each row.
    pub(crate) fn values(self, columns: &[&str], rows: impl IntoIterator<Item = Value>) -> Result<()> {
        let print = || {
            let mut printer = Printer::new(self.format, columns.iter().copied())?;
            for row in rows {
                printer.row(&columns.iter().map(|column| row[column].to_string()).collect::<Vec<_>>())?;
            }
            Ok(printer.finish()?)
        };
        unless_closed(print()).map(drop)
    }

    /// Prints a query's result as it is computed. Returns the number of rows.
    pub(crate) async fn query(self, rows: tollbook_engine::Rows) -> Result<u64> {
        self.query_with_optional(rows, &[]).await
    }

    /// As [`Self::query`]. A table on a narrow screen may leave out the columns in `optional`.
    pub(crate) async fn query_with_optional(self, mut rows: tollbook_engine::Rows, optional: &[String]) -> Result<u64> {
        let schema = rows.schema();
        let print = async {
            // Most errors come with the first batch, and should not follow a header.
            let mut next = rows.try_next().await.map_err(tollbook_engine::Error::from)?;
            let mut printer = Printer::new(self.format, schema.fields().iter().map(|field| field.name().as_str()))?;
            printer.optional = optional.to_vec();
            while let Some(batch) = next {
                each_row(&batch, |cells| Ok(printer.row(cells)?))?;
                next = rows.try_next().await.map_err(tollbook_engine::Error::from)?;
            }
            Ok(printer.finish()?)
        };
        unless_closed(print.await)
    }
}

impl Printer {
    fn new<'c>(format: Format, names: impl Iterator<Item = &'c str>) -> io::Result<Self> {
        let mut columns: Vec<String> = Vec::new();
        for name in names {
            // A join can give two columns one name, and JSON would keep only the last.
            let mut free = std::iter::once(name.to_owned()).chain((2..).map(|copy| format!("{name}_{copy}")));
            columns.extend(free.find(|name| !columns.contains(name)));
        }
        let header: Vec<String> = columns.iter().map(|name| Value::from(name.as_str()).to_string()).collect();
        let (out, to_terminal) = (BufWriter::with_capacity(64 * 1024, io::stdout()), io::stdout().is_terminal());
        let mut printer =
            Self { format, columns: header.clone(), out, page: Vec::new(), optional: Vec::new(), rows: 0, to_terminal };
        if format == Format::Csv {
            printer.csv(&header)?;
        }
        Ok(printer)
    }

    /// Each cell is JSON.
    fn row(&mut self, cells: &[String]) -> io::Result<()> {
        self.rows += 1;
        match self.format {
            Format::Csv => self.csv(cells),
            Format::Table => {
                self.page.push(cells.to_vec());
                if self.page.len() == PAGE_ROWS { self.table() } else { Ok(()) }
            }
            Format::Json | Format::Jsonl => {
                let is_array = self.format == Format::Json;
                self.out.write_all(if !is_array {
                    b"{"
                } else if self.rows == 1 {
                    b"[\n{"
                } else {
                    b",\n{"
                })?;
                for (at, (name, cell)) in self.columns.iter().zip(cells).enumerate() {
                    write!(self.out, "{}{}:{}", if at == 0 { "" } else { "," }, safe_json(name), safe_json(cell))?;
                }
                self.out.write_all(if is_array { b"}" } else { b"}\n" })
            }
        }
    }

    fn finish(mut self) -> io::Result<u64> {
        match self.format {
            Format::Json => self.out.write_all(if self.rows == 0 { b"[]\n" } else { b"\n]\n" })?,
            Format::Table if !self.page.is_empty() || self.rows == 0 => self.table()?,
            _ => {}
        }
        self.out.flush().map(|()| self.rows)
    }

    fn csv(&mut self, cells: &[String]) -> io::Result<()> {
        self.out.write_all(&csv_line(cells, self.to_terminal)?)
    }

    fn table(&mut self) -> io::Result<()> {
        let text = table::layout(&self.columns, &std::mem::take(&mut self.page), self.rows, &self.optional);
        writeln!(self.out, "{text}")
    }
}

/// A closed pipe, as with `| head`, is not an error.
fn unless_closed(printed: Result<u64>) -> Result<u64> {
    match printed {
        Err(error)
            if error.downcast_ref::<io::Error>().is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe) =>
        {
            Ok(0)
        }
        other => other,
    }
}
