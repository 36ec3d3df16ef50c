//! Checked evidence as text for a person.

use serde_json::Value;
use tollbook_ledger::evidence::{EvidenceReport, ProvedRecord, Subject};
use tollbook_ledger::verify::Verdict;
use tollbook_text::counted;

/// The fields that a timeline leaves out. `--format json` has them all.
const UNSHOWN: [&str; 8] = ["time", "end_time", "kind", "source", "secrets", "evidence", "details", "src_port"];
const MAX_VALUE_CHARS: usize = 400;

pub(crate) fn describe(checked: &EvidenceReport) -> Vec<String> {
    match &checked.checkpoint {
        Some(checkpoint) => proved(checked, checkpoint),
        None => ["DAMAGED: this evidence proves nothing".into()]
            .into_iter()
            .chain(checked.problems.iter().map(|it| format!("  {it}")))
            .collect(),
    }
}

fn proved(checked: &EvidenceReport, checkpoint: &tollbook_ledger::Checkpoint) -> Vec<String> {
    let count = counted(checked.records.len() as u64, "record");
    let mut lines = vec![match checked.verdict {
        Verdict::Intact => format!("PROVED: {count} in the ledger {}, as signed under your key", checkpoint.origin),
        _ => format!(
            "CONSISTENT but unanchored: {count} under a key that came in the same file; pass --key, or anyone could have made this"
        ),
    }];
    lines.extend(checked.subject.iter().map(|subject| match subject {
        Subject::Run(id) => format!("  label    run {id}"),
        Subject::Finding(id) => format!("  label    finding {id}"),
        Subject::Seq(seqs) => format!("  label    seq {seqs}"),
    }));
    lines.extend(checked.key.iter().map(|key| format!("  key      {key}")));
    lines.push(format!("  signed   {}, with the root {}", counted(checkpoint.size, "block"), checkpoint.root));
    lines.extend(checked.cosigned.iter().map(|it| {
        format!("  witness  {} cosigned the first {} at {:.0}", it.witness, counted(it.blocks, "block"), it.time)
    }));

    let mut records: Vec<&ProvedRecord> = checked.records.iter().collect();
    records.sort_by_key(|record| (record.time(), record.seq));
    lines.extend(["".into(), "Timeline".into()]);
    lines.extend(records.iter().map(|record| entry(record)));

    lines.extend(["", "What this does not prove"].map(String::from));
    lines.push(
        "  - That nothing was left out. The maker chose these records, and others may exist or have been erased."
            .into(),
    );
    lines.push("  - That the sources told the truth, or that the label is right. Compare the run's records with each event yourself.".into());
    lines.push("  - The times. They are by the sources' clocks and the operator's.".into());
    let covered = checked.anchored_blocks.max(checked.witnessed_blocks.unwrap_or(0));
    let uncovered = checked.records.iter().filter(|record| record.block >= covered).count();
    if uncovered > 0 {
        lines.push(format!(
            "  - That whoever holds the key, or a retired one, did not make up {} afterwards. A checkpoint that you kept (--checkpoint) or a witness (--witness) would.",
            counted(uncovered as u64, "record")
        ));
    }
    lines
}

fn entry(record: &ProvedRecord) -> String {
    let fields = record.record.as_object().into_iter().flatten().filter(|(name, _)| !UNSHOWN.contains(&name.as_str()));
    let fields = fields.map(|(name, value)| {
        // Quote a value that could be mistaken for more than one field.
        let text = match value {
            Value::String(text) if !text.is_empty() && !text.contains([' ', '"']) => text.clone(),
            other => other.to_string(),
        };
        let shown: String = text.chars().take(MAX_VALUE_CHARS).collect();
        format!(" {name}={shown}{}", if shown.len() < text.len() { "…" } else { "" })
    });
    let kind = record.record["kind"].as_str().unwrap_or(&record.type_name);
    format!("  {:.3}  seq {}  {kind}{}", record.time(), record.seq, fields.collect::<String>())
}
