//! Escaping the control characters in text that is sent to a client.

use std::borrow::Cow;

use tollbook_text::is_unprintable;

/// A NUL would end the text in most clients, and `psql -A` passes escapes straight to the terminal.
pub(crate) fn without_controls(text: &str) -> Cow<'_, str> {
    escaped(text, |c| c.escape_default().collect())
}

pub(crate) fn escaped(text: &str, escape: impl Fn(char) -> String) -> Cow<'_, str> {
    let is_unsafe = |c| is_unprintable(c) && !matches!(c, '\n' | '\t');
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut safe = String::with_capacity(text.len());
    text.chars().for_each(|c| if is_unsafe(c) { safe += &escape(c) } else { safe.push(c) });
    safe.into()
}
