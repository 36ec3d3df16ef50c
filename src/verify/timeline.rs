//! Checked evidence as text for a person.

use serde_json::Value;
use tollbook_evidence::{Committed, EvidenceReport, ProvedRecord, Subject};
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
        Verdict::Damaged => format!("FAILED --require-complete: the signature covers {count}, but there may be more"),
        _ => format!(
            "CONSISTENT but unanchored: {count} under a key that came in the same file; pass --key, or anyone could have made this"
        ),
    }];
    match checked.commitment.as_ref().filter(|_| checked.complete) {
        Some(committed) => lines.push(complete(committed)),
        None => lines.extend(checked.reservations.iter().map(|reason| format!("Not proved complete: {reason}"))),
    }
    lines.extend(checked.subject.iter().map(|subject| match subject {
        Subject::Run(id) => format!("  label    run {id}"),
        Subject::Finding(id) => format!("  label    finding {id}"),
        Subject::Seq(seqs) => format!("  label    seq {seqs}"),
    }));
    lines.extend(checked.key.iter().map(|key| format!("  key      {key}")));
    lines.push(format!("  signed   {}, with the root {}", counted(checkpoint.size, "block"), checkpoint.root));
    lines.extend(checked.commitment.iter().flat_map(|committed| listed(committed, checkpoint.size)));
    lines.extend(finding_events(&checked.records));
    lines.extend(checked.cosigned.iter().map(|it| {
        format!("  witness  {} cosigned the first {} at {:.0}", it.witness, counted(it.blocks, "block"), it.time)
    }));

    let mut records: Vec<&ProvedRecord> = checked.records.iter().collect();
    records.sort_by_key(|record| (record.time(), record.seq));
    lines.extend(["".into(), "Timeline".into()]);
    lines.extend(records.iter().map(|record| entry(record)));

    lines.extend(["", "What this does not prove"].map(String::from));
    lines.push(match &checked.commitment {
        Some(Committed { seq, .. }) => format!(
            "  - That the commitment is true. If it is not, record {seq} is a signed lie, which `tollbook verify --deep` exposes."
        ),
        None => "  - That nothing was left out. The maker chose these records, and others may exist or have been erased.".into(),
    });
    lines.push("  - That the sources told the truth, or that the label is right. Compare the run's records with each event yourself.".into());
    if checked.commitment.is_some() {
        lines.push("  - That no backdated run took events from this one before the commitment. `tollbook verify` with an earlier checkpoint lists those.".into());
    }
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

fn complete(Committed { as_of, until, erased, .. }: &Committed) -> String {
    let but = if erased.is_empty() {
        String::new()
    } else {
        format!(", but for {} erased", counted(erased.count(), "record"))
    };
    format!("COMPLETE up to seq {}, sealed at {until:.0}: the file holds all of the run's records{but}", as_of - 1)
}

/// What the commitment says, and what it does not cover. `blocks` is the size of the evidence's checkpoint.
fn listed(committed: &Committed, blocks: u64) -> Vec<String> {
    let Committed { seq, as_of, erased, erased_from_ledger, pruned_before, .. } = committed;
    let mut lines =
        vec![format!("  listed   exactly these records up to seq {}, by the commitment at seq {seq}", as_of - 1)];
    if committed.covered_blocks < blocks {
        let later = counted(blocks - committed.covered_blocks, "later block");
        lines.push(format!("  newer    {later} may add records to the run, or move some to it"));
    }
    if *erased_from_ledger > 0 {
        let own = if erased.is_empty() { "none".into() } else { format!("{} (seq {erased})", erased.count()) };
        lines.push(format!("  erased   {own} of the run's records, of {erased_from_ledger} in the whole ledger"));
    }
    if *pruned_before > 0 {
        lines.push(format!("  pruned   records before seq {pruned_before}; any that were the run's are not counted"));
    }
    lines
}

fn finding_events(records: &[ProvedRecord]) -> Option<String> {
    let all = records.iter().find(|record| record.type_name == "finding")?.record["evidence_count"].as_u64()?;
    let held = records.iter().filter(|record| record.type_name == "event").count();
    Some(match all.saturating_sub(held as u64) {
        0 => format!("  events   {held} in the file; the finding has {all}"),
        missing => {
            format!("  events   MISSING {missing} of the finding's {all}: left out, removed, or in another ledger")
        }
    })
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
