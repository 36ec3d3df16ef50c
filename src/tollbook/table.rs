//! Lays out rows for people. A table that is too wide for the screen loses its empty columns, then wraps its text, and
//! at last shows each row as a list.

use comfy_table::{Cell, CellAlignment, ColumnConstraint, Table, Width, presets};
use textwrap::core::display_width;
use tollbook_query::cells::{is_number, text_of};
use tollbook_text::{counted, printable};

/// Text is wrapped to this width before any column that has values is left out.
const ROOMY_TEXT: usize = 28;
/// If wrapping text to this width is not enough, rows are shown as lists.
const TIGHT_TEXT: usize = 16;
/// Enough for a decimal of 38 digits.
const MAX_NUMBER_WIDTH: usize = 40;
const PADDING: usize = 2;
const NULL: &str = "null";

/// A column's name and cells, as JSON.
#[derive(Clone)]
struct Column<'r> {
    name: &'r str,
    cells: Vec<&'r str>,
}

/// `COLUMNS` if it is set, or else the terminal's width. `None` in a pipe, where nothing is wrapped or left out.
pub(crate) fn screen_width() -> Option<usize> {
    let set = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
    set.or_else(|| Table::new().width()).map(usize::from).filter(|width| *width > 0)
}

/// The names and cells are JSON. `last_row` is the number of the last of `rows`, from 1. The columns in `optional` are left
/// out, in that order, if the table then fits.
pub(crate) fn layout(names: &[String], rows: &[Vec<String>], last_row: u64, optional: &[String]) -> String {
    let column = |(at, name): (usize, _)| Column { name, cells: rows.iter().map(|row| row[at].as_str()).collect() };
    let mut columns: Vec<Column> = names.iter().map(String::as_str).enumerate().map(column).collect();
    let Some(screen) = screen_width().filter(|screen| total(columns.iter().map(Column::full_width)) > *screen) else {
        return grid(&columns, &[]);
    };
    if columns.iter().all(Column::is_empty) {
        let names = columns.iter().map(|column| shown(column.name)).collect::<Vec<_>>().join(", ");
        return textwrap::fill(&format!("{}, with no value in {names}.", counted(rows.len() as u64, "row")), screen);
    }
    columns.retain(|column| !column.is_empty());
    let mut hidden = Vec::from_iter(
        (columns.len() < names.len())
            .then(|| format!("{} with only NULL", counted((names.len() - columns.len()) as u64, "column"))),
    );
    let mut kept = columns.clone();
    let fits = |columns: &[Column], text| total(columns.iter().map(|it| it.least_width(text))) <= screen;
    for optional in optional {
        if !fits(&kept, ROOMY_TEXT) {
            hidden.extend(kept.extract_if(.., |it| shown(it.name) == *optional).map(|it| shown(it.name)));
        }
    }
    if fits(&kept, TIGHT_TEXT) {
        let note =
            (!hidden.is_empty()).then(|| textwrap::fill(&format!("\nNot shown: {}.", hidden.join(", ")), screen));
        return wrapped_grid(&kept, screen) + &note.unwrap_or_default();
    }
    let first_row = last_row + 1 - rows.len() as u64;
    let lists = (0..rows.len()).map(|row| list(&columns, row, first_row + row as u64, screen));
    format!("{}\nNULL values are not shown.", lists.collect::<Vec<_>>().join("\n"))
}

/// One row, with a line for each of its values.
fn list(columns: &[Column], row: usize, number: u64, screen: usize) -> String {
    let filled = columns.iter().map(|column| (column.name, column.cells[row])).filter(|(_, cell)| *cell != NULL);
    let (names, values): (_, Vec<_>) = filled.unzip();
    // As text, numbers are aligned with the other values.
    let values: Vec<String> =
        values.into_iter().map(|it| if is_number(it) { format!("\"{it}\"") } else { it.into() }).collect();
    let (title, values) = (format!("row {number}"), values.iter().map(String::as_str).collect());
    wrapped_grid(&[Column { name: &title, cells: names }, Column { name: "value", cells: values }], screen)
}

/// Gives each column its least width, and shares the rest of the screen among those that can use it.
fn wrapped_grid(columns: &[Column], screen: usize) -> String {
    let full: Vec<usize> = columns.iter().map(Column::full_width).collect();
    let mut widths: Vec<usize> = columns.iter().map(|column| column.least_width(TIGHT_TEXT)).collect();
    for _ in total(widths.iter().copied())..screen {
        let wrapped = widths.iter_mut().zip(&full).filter(|(width, full)| **width < **full);
        let Some(narrowest) = wrapped.map(|(width, _)| width).min() else { break };
        *narrowest += 1;
    }
    grid(columns, &widths)
}

fn grid(columns: &[Column], widths: &[usize]) -> String {
    let mut table = Table::new();
    table.load_preset(presets::UTF8_FULL_CONDENSED).set_header(columns.iter().map(|column| shown(column.name)));
    for row in 0..columns.first().map_or(0, |column| column.cells.len()) {
        table.add_row(columns.iter().map(|column| column.cells[row]).map(|json| {
            Cell::new(shown(json)).set_alignment(if is_number(json) {
                CellAlignment::Right
            } else {
                CellAlignment::Left
            })
        }));
    }
    let fixed = |width: &usize| ColumnConstraint::Absolute(Width::Fixed((width + PADDING) as u16));
    table.set_constraints(widths.iter().map(fixed)).to_string()
}

/// The width of a table, with its borders.
fn total(widths: impl Iterator<Item = usize>) -> usize {
    1 + widths.map(|width| width + PADDING + 1).sum::<usize>()
}

fn shown(json: &str) -> String {
    if json == NULL { "NULL".into() } else { printable(&text_of(json)).into_owned() }
}

impl Column<'_> {
    fn is_empty(&self) -> bool {
        self.cells.iter().all(|cell| *cell == NULL)
    }

    fn full_width(&self) -> usize {
        self.cells.iter().chain([&self.name]).map(|json| display_width(&shown(json))).max().unwrap_or(0)
    }

    /// Its width with text wrapped to `text_width`. Numbers and times stay whole, also inside text.
    fn least_width(&self, text_width: usize) -> usize {
        let of_cell = |json: &&str| {
            let text = shown(json);
            let whole = text.split(' ').filter(|word| word.len() <= MAX_NUMBER_WIDTH && is_number_or_time(word));
            whole.map(str::len).fold(display_width(&text).min(text_width), usize::max)
        };
        self.cells.iter().chain([&self.name]).map(of_cell).max().unwrap_or(0)
    }
}

fn is_number_or_time(word: &str) -> bool {
    word.bytes().all(|byte| byte.is_ascii_digit() || b"+-.,:eTZ".contains(&byte))
}
