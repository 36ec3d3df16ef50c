//! Lays out rows for people. A table that is too wide for the screen loses its empty columns, then wraps its text, then
//! loses its frame, and at last shows each row as a list.

use comfy_table::{Cell, CellAlignment, ColumnConstraint, Table, TableComponent, Width, presets};
use textwrap::core::display_width;
use tollbook_query::cells::{is_number, text_of};
use tollbook_text::{counted, printable};

/// This is tried before any column that has values is left out.
const ROOMY: Style = Style { text_width: 28, has_frame: true, splits_times_and_names: false };
const TIGHT: Style = Style { text_width: 16, has_frame: false, splits_times_and_names: false };
/// If this is too wide, rows are shown as lists.
const TIGHTEST: Style = Style { text_width: 10, has_frame: false, splits_times_and_names: true };
const LIST: Style = Style { has_frame: true, ..TIGHT };
/// The hex digits in a finding's id or a fingerprint.
const ID_WIDTH: usize = 16;
/// Enough for a decimal of 38 digits.
const MAX_NUMBER_WIDTH: usize = 40;
const PADDING: usize = 2;
const NULL: &str = "null";

/// How far a table is squeezed.
#[derive(Clone, Copy)]
struct Style {
    /// Text is wrapped to no less than this.
    text_width: usize,
    has_frame: bool,
    /// Whether a time may go under its date, and a column's name may break at `_`.
    splits_times_and_names: bool,
}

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
    let Some(screen) = screen_width().filter(|screen| ROOMY.total(columns.iter().map(Column::full_width)) > *screen)
    else {
        return grid(&columns, &[], ROOMY);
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
    let fits = |columns: &[Column], style: Style| style.total(columns.iter().map(|it| it.least_width(style))) <= screen;
    for optional in optional {
        if !fits(&kept, ROOMY) {
            hidden.extend(kept.extract_if(.., |it| shown(it.name) == *optional).map(|it| shown(it.name)));
        }
    }
    if let Some(style) = [ROOMY, TIGHT, TIGHTEST].into_iter().find(|style| fits(&kept, *style)) {
        let note =
            (!hidden.is_empty()).then(|| textwrap::fill(&format!("\nNot shown: {}.", hidden.join(", ")), screen));
        return wrapped_grid(&kept, screen, style) + &note.unwrap_or_default();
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
    wrapped_grid(&[Column { name: &title, cells: names }, Column { name: "value", cells: values }], screen, LIST)
}

/// Gives each column its least width, and shares the rest of the screen among those that can use it.
fn wrapped_grid(columns: &[Column], screen: usize, style: Style) -> String {
    // A time that is split has no use for more room.
    let useful_width =
        |column: &Column| match style.splits_times_and_names && column.cells.iter().any(|json| is_time(&shown(json))) {
            true => column.least_width(style),
            false => column.full_width(),
        };
    let full: Vec<usize> = columns.iter().map(useful_width).collect();
    let mut widths: Vec<usize> = columns.iter().map(|column| column.least_width(style)).collect();
    for _ in style.total(widths.iter().copied())..screen {
        let wrapped = widths.iter_mut().zip(&full).filter(|(width, full)| **width < **full);
        let Some(narrowest) = wrapped.map(|(width, _)| width).min() else { break };
        *narrowest += 1;
    }
    grid(columns, &widths, style)
}

fn grid(columns: &[Column], widths: &[usize], style: Style) -> String {
    let mut table = Table::new();
    table.set_header(columns.iter().map(|column| style.cell(shown(column.name), '_')));
    for row in 0..columns.first().map_or(0, |column| column.cells.len()) {
        table.add_row(columns.iter().map(|column| column.cells[row]).map(|json| {
            let text = shown(json);
            let delimiter = if is_time(&text) { 'T' } else { ' ' };
            let alignment = if is_number(json) { CellAlignment::Right } else { CellAlignment::Left };
            style.cell(text, delimiter).set_alignment(alignment)
        }));
    }
    if style.has_frame {
        table.load_preset(presets::UTF8_FULL_CONDENSED);
    } else {
        table.load_preset(presets::NOTHING).set_style(TableComponent::HeaderLines, '─');
        table.column_iter_mut().for_each(|column| _ = column.set_padding((0, PADDING as u16)));
    }
    let fixed = |width: &usize| ColumnConstraint::Absolute(Width::Fixed((width + PADDING) as u16));
    table.set_constraints(widths.iter().map(fixed)).trim_fmt()
}

impl Style {
    /// The width of a table, with its padding and frame.
    fn total(self, widths: impl Iterator<Item = usize>) -> usize {
        let border = usize::from(self.has_frame);
        border + widths.map(|width| width + PADDING + border).sum::<usize>()
    }

    /// A cell that wraps at `delimiter` if times and names are split, and otherwise at spaces.
    fn cell(self, text: String, delimiter: char) -> Cell {
        Cell::new(text).set_delimiter(if self.splits_times_and_names { delimiter } else { ' ' })
    }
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

    /// Its width with text wrapped as far as `style` allows. Numbers, ids and the parts of times stay whole, also inside text.
    fn least_width(&self, style: Style) -> usize {
        let of_text = |text: &str| {
            let whole = text.split(' ').filter(|word| stays_whole(word));
            whole.map(str::len).fold(display_width(text).min(style.text_width), usize::max)
        };
        let of_parts = |text: String, delimiter: Option<char>| match delimiter.filter(|_| style.splits_times_and_names)
        {
            Some(delimiter) => text.split(delimiter).map(of_text).max().unwrap_or(0),
            None => of_text(&text),
        };
        let of_cell = |json: &&str| {
            let text = shown(json);
            let delimiter = is_time(&text).then_some('T');
            of_parts(text, delimiter)
        };
        self.cells.iter().map(of_cell).fold(of_parts(shown(self.name), Some('_')), usize::max)
    }
}

/// Whether it is a number, a time or an id.
fn stays_whole(word: &str) -> bool {
    let is_number_or_time = word.bytes().all(|byte| byte.is_ascii_digit() || b"+-.,:eTZ".contains(&byte));
    let is_id = word.len() == ID_WIDTH && word.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_id || (is_number_or_time && word.len() <= MAX_NUMBER_WIDTH)
}

fn is_time(text: &str) -> bool {
    text.contains('T') && text.parse::<jiff::Timestamp>().is_ok()
}
