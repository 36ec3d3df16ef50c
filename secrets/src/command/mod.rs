//! Finding the parts of a command line that are content and are not stored: here-documents, patches and agents' prompts.

mod agents;
mod in_json;
mod shell;
mod unquoted;

use std::sync::LazyLock;

use regex::Regex;
use tollbook_schemas::SecretClass;

use crate::hit::Hit;
use crate::mask::Omission;
use crate::scan::Scanner;
use unquoted::{Omissions, Unquoted};

/// Text with none of these has nothing to omit.
static MAY_HOLD_CONTENT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\n|<<|\\u003[cC]|claude|codex|gemini|apply_?patch|Begin Patch").expect("it is valid")
});

impl Scanner {
    /// The secrets in a shell command, also in words that nested quoting splits, and what to omit from it.
    pub fn scan_command(&self, command: &str, destination: Option<&str>) -> (Vec<Hit>, Vec<Omission>) {
        let mut hits = self.scan(command, destination);
        if !MAY_HOLD_CONTENT.is_match(command) && ![r"'\'", r#"'"'"#, r#"\""#].iter().any(|it| command.contains(it)) {
            return (hits, Vec::new());
        }
        let (mut omissions, mut inner) = (Omissions::default(), Vec::new());
        shell::parse(&Unquoted::whole(command), 0, &mut omissions, &mut |word| {
            let found = self.scan(word.as_str(), destination);
            inner.extend(found.into_iter().map(|hit| Hit { range: word.origin(hit.range.clone()), ..hit }));
        });
        if !inner.is_empty() {
            hits.append(&mut inner);
            // In `--password '\''x'\''`, what follows the flag at first sight is only quoting.
            hits.retain(|hit| command[hit.range.clone()].contains(|c| !matches!(c, '\'' | '"' | '\\')));
            hits.sort_by_key(|hit| (hit.range.start, std::cmp::Reverse(hit.range.end)));
            hits.dedup_by(|later, earlier| {
                let is_same = later.fingerprint == earlier.fingerprint || later.class == SecretClass::Named;
                is_same && later.range.end <= earlier.range.end
            });
        }
        (hits, omissions.finish(command))
    }
}

/// What to omit from the command lines in a JSON record, which may be malformed or cut short.
pub fn omissions_in_record(record: &str) -> Vec<Omission> {
    let mut omissions = Omissions::default();
    if MAY_HOLD_CONTENT.is_match(record) {
        in_json::parse(&Unquoted::whole(record), 0, &mut omissions);
    }
    omissions.finish(record)
}
