//! Printing prose at the terminal's width. Into a pipe, each paragraph stays one line, for `grep`.

use anyhow::Result;
use textwrap::core::{Word, display_width};
use textwrap::wrap_algorithms::wrap_first_fit;
use tollbook_text::printable;

use crate::shared::print;

/// In a terminal that leaves less than this beside the margin, lines run over.
const MIN_TEXT_COLUMNS: usize = 20;

/// Prints `text` after `margin`, and indents its further lines as far. No word is split, so that a name can be copied.
pub(crate) fn paragraph(margin: &str, text: &str) -> Result<()> {
    print_words(margin, printable(text).split_inclusive(' '))
}

/// As [`paragraph`], and a command between backticks stays on one line.
pub(crate) fn advice(margin: &str, text: &str) -> Result<()> {
    let mut is_code = false;
    let ends_word = move |c: char| {
        is_code ^= c == '`';
        c == ' ' && !is_code
    };
    print_words(margin, printable(text).split_inclusive(ends_word))
}

/// Prints a label and its value, as one line of a list of facts.
pub(crate) fn field(label: &str, value: &str) -> Result<()> {
    paragraph(&format!("  {:<19} ", printable(label)), value)
}

fn print_words<'t>(margin: &str, words: impl Iterator<Item = &'t str>) -> Result<()> {
    let (words, indent): (Vec<Word>, _) = (words.map(Word::from).collect(), " ".repeat(display_width(margin)));
    let columns = crate::table::screen_width().unwrap_or(usize::MAX);
    let room = columns.saturating_sub(indent.len()).max(MIN_TEXT_COLUMNS);
    for (number, line) in wrap_first_fit(&words, &[room as f64]).into_iter().enumerate() {
        let text: String = line.iter().flat_map(|it| [it.word, it.whitespace]).collect();
        print::line(format!("{}{}", if number == 0 { margin } else { &indent }, text.trim_end()))?;
    }
    Ok(())
}
