//! DuckDB's `strftime`.

use std::sync::Arc;

use arrow::array::{AsArray, StringViewArray};
use datafusion::common::{Result, exec_err};

use super::{failed, zoned};
use crate::scalar::{Function, FunctionDoc, TEXT, TIME_IN_ITS_ZONE};

const DOC: FunctionDoc = FunctionDoc {
    syntax: "strftime(time, format)",
    about: "A time as text, by DuckDB's patterns, such as `%Y-%m-%d %H:%M`.",
};

pub(super) fn function() -> Function {
    Function::new(DOC, &[TIME_IN_ITS_ZONE, TEXT], TEXT, |columns| {
        let texts = zoned(&columns[0])?.zip(columns[1].as_string_view()).map(|(time, format)| {
            let Some((time, format)) = time.zip(format) else { return Ok(None) };
            jiff::fmt::strtime::format(for_jiff(format)?, &time).map(Some).map_err(failed)
        });
        Ok(Arc::new(texts.collect::<Result<StringViewArray>>()?))
    })
}

/// Respells the patterns that mean something else to jiff.
fn for_jiff(format: &str) -> Result<String> {
    let (mut respelled, mut chars) = (String::new(), format.chars());
    while let Some(c) = chars.next() {
        respelled.push(c);
        if c != '%' {
            continue;
        }
        match chars.next() {
            Some('f') => respelled += "6f",
            Some('g') => respelled += "3f",
            Some('n') => respelled += "9f",
            Some('c') => respelled += "F %T",
            Some('x') => respelled += "F",
            Some('X') => respelled += "T",
            Some('z') => respelled += ":::z",
            Some('-') if let Some(unpadded) = chars.next().filter(|it| "dmyHIMSj".contains(*it)) => {
                respelled.extend(['-', unpadded]);
            }
            Some(same) if "%aAbBdFGhHIjmMpSTuUVwWyYZ".contains(same) => respelled.push(same),
            _ => return exec_err!("{format:?} has a pattern that strftime does not know"),
        }
    }
    Ok(respelled)
}
