//! A verdict together with what has changed since the reviewer's checkpoints.

use std::fmt;

use serde::Serialize;
use tollbook_changes::LaterChanges;
use tollbook_ledger::SignedCheckpoint;
use tollbook_ledger::verify::{Options, Report, Verdict};

/// Without the list, a pass would say that nothing has changed.
pub(crate) const NOT_COMPARED: &str =
    "the ledger's bytes verify, but what has changed since the checkpoint cannot be told";

#[derive(Serialize)]
pub(crate) struct WithChanges<'a, V> {
    #[serde(flatten)]
    pub verdict: &'a V,
    pub later_changes: &'a [LaterChanges],
}

/// The checkpoints to compare with the present. A ledger that is damaged, or of a newer format, has none.
pub(crate) fn to_compare<'o>(report: &Report, options: &'o Options) -> &'o [(String, SignedCheckpoint)] {
    let is_readable = match report.verdict {
        Verdict::Intact | Verdict::Unanchored => true,
        Verdict::CouldNotCheck => report.newer_format.is_none(),
        Verdict::Damaged => false,
    };
    if is_readable { &options.checkpoints } else { &[] }
}

impl<V: fmt::Display> fmt::Display for WithChanges<'_, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut verdict = self.verdict.to_string();
        if let Some(flag) = self.later_changes.iter().find_map(LaterChanges::flag) {
            verdict = verdict.replacen('\n', &format!(", but {flag} in meaning since the checkpoint: see below\n"), 1);
        }
        f.write_str(&verdict)?;
        self.later_changes.iter().try_for_each(|since| since.fmt(f))
    }
}
