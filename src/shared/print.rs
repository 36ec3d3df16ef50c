//! Printing that survives a closed pipe, and keeps a terminal safe from the text in events.

use std::io::{self, Write};

use anyhow::{Context, Result};
use tollbook_text::{is_unprintable, printable};

/// Writes data that is already safe to show. A reader that has gone away is no error.
pub(crate) fn out(text: impl AsRef<str>) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_ref().as_bytes()).and_then(|()| stdout.flush()) {
        Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

/// Writes one line of data.
pub(crate) fn line(text: impl AsRef<str>) -> Result<()> {
    out(format!("{}\n", printable(text.as_ref())))
}

/// Writes one line of progress or warning.
pub(crate) fn note(text: impl AsRef<str>) {
    let _nowhere_to_report = writeln!(io::stderr(), "{}", printable(text.as_ref()));
}

pub(crate) fn error(error: &anyhow::Error) {
    // SQL errors can span lines. Indenting them keeps a line from being mistaken for a separate message.
    for (number, text) in format!("{error:#}").trim_end().lines().enumerate() {
        note(format!("{}{}", if number == 0 { "error: " } else { "       " }, text.replace('\t', "  ")));
    }
}

pub(crate) fn json(value: &impl serde::Serialize, pretty: bool) -> Result<()> {
    let text = if pretty { serde_json::to_string_pretty(value) } else { serde_json::to_string(value) }?;
    out(format!("{}\n", safe_json(&text)))
}

/// The same JSON value, with escapes for the characters that JSON allows but a terminal acts on.
pub(crate) fn safe_json(json: &str) -> std::borrow::Cow<'_, str> {
    if json.bytes().all(|byte| byte < 0x7f) {
        return json.into();
    }
    let mut safe = String::with_capacity(json.len());
    for c in json.chars() {
        if c > ' ' && is_unprintable(c) {
            safe.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        } else {
            safe.push(c);
        }
    }
    safe.into()
}
