//! A rule's `next_steps`, with one finding's values filled into its commands.
//!
//! Commands are between backticks. No filled value has a backtick or a control character, so the result can still be split at them.

use std::borrow::Cow;

use tollbook_schemas::Finding;
use tollbook_text::{is_unprintable, shell_quote};

/// A longer value would bury the advice.
const MAX_VALUE_BYTES: usize = 256;

/// Fills in `RUN`, `TASK`, `HOST`, `FINGERPRINT` and `FINDING`. A sentence that needs a value which the finding lacks is left out.
pub(crate) fn filled(template: &str, finding: &Finding) -> String {
    let sentence = |sentence: &str| {
        let part = |(is_code, text): (bool, &str)| match is_code && text.starts_with("tollbook ") {
            true => filled_command(text, finding),
            false => Some(text.to_owned()),
        };
        Some(parts(sentence).map(part).collect::<Option<Vec<_>>>()?.join("`"))
    };
    let template = template.trim().replace('\n', " ");
    sentences(&template).filter_map(sentence).collect::<Vec<_>>().join(" ")
}

/// Splits after each full stop that is followed by a space and is not in a command.
pub fn sentences(text: &str) -> impl Iterator<Item = &str> {
    let (mut is_code, mut previous) = (false, ' ');
    text.split(move |c: char| {
        is_code ^= c == '`';
        std::mem::replace(&mut previous, c) == '.' && c == ' ' && !is_code
    })
}

/// The pieces between backticks, each after whether it is code.
pub fn parts(text: &str) -> impl Iterator<Item = (bool, &str)> {
    [false, true].into_iter().cycle().zip(text.split('`'))
}

/// `tollbook COMMAND VALUE`, safe to paste into a shell.
pub fn command_for(command: &str, value: &str) -> String {
    format!("tollbook {command} {}", positional(value))
}

fn filled_command(command: &str, finding: &Finding) -> Option<String> {
    let word = |word: &str| {
        let (name, placeholder) = word.split_at(word.find('=').map_or(0, |at| at + 1));
        let value = match placeholder {
            "RUN" => finding.actor.as_deref(),
            "TASK" => finding.task.as_deref(),
            "HOST" => finding.host.as_deref(),
            "FINGERPRINT" => finding.fingerprint(),
            "FINDING" => Some(finding.id.as_str()),
            _ => return Some(word.to_owned()),
        };
        let value = value.filter(|value| value.len() <= MAX_VALUE_BYTES)?;
        Some(if name.is_empty() { positional(value) } else { format!("{name}{}", quoted(value)) })
    };
    Some(command.split(' ').map(word).collect::<Option<Vec<_>>>()?.join(" "))
}

/// A value that starts with a dash must not be read as a flag.
fn positional(value: &str) -> String {
    format!("{}{}", if value.starts_with('-') { "-- " } else { "" }, quoted(value))
}

/// One word of a shell command. What a page or a terminal would not show exactly is written as `$'\xNN'`.
fn quoted(value: &str) -> Cow<'_, str> {
    if !value.contains(|c| is_unprintable(c) || matches!(c, '`' | '\\')) && !value.contains("  ") {
        return shell_quote(value);
    }
    let byte = |byte: u8| if byte.is_ascii_alphanumeric() { char::from(byte).into() } else { format!("\\x{byte:02x}") };
    format!("$'{}'", value.bytes().map(byte).collect::<String>()).into()
}
