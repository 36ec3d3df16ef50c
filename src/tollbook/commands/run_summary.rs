//! Prints what one run did.

use tollbook_report::next_steps::command_for;
use tollbook_text::{counted, format_bytes};
use tollbook_writer::RunSummary;

use crate::shared::print;

const SHOWN_FINDINGS: usize = 10;

/// Prints to standard error, since standard output is the command's.
pub(super) fn print(run_id: &str, summary: &RunSummary) {
    let size = |bytes: Option<i64>| bytes.map_or("unknown".into(), |bytes| format_bytes(bytes as f64));
    let width = summary.hosts.iter().map(|it| it.host.len()).max().unwrap_or(0);
    print::note(format!("Reached {}.", counted(summary.host_count as u64, "host")));
    for it in &summary.hosts {
        let (requests, sent, received) = (counted(it.requests, "request"), size(it.bytes_out), size(it.bytes_in));
        print::note(format!("  {:<width$}  {requests}, {sent} sent, {received} received", it.host));
    }
    if summary.host_count > summary.hosts.len() {
        print::note(format!("  and {} more", summary.host_count - summary.hosts.len()));
    }
    print::note(format!("{}.", counted(summary.findings.len() as u64, "finding")));
    for finding in summary.findings.iter().take(SHOWN_FINDINGS) {
        print::note(format!("  {:<8}  {}  {}", finding.severity.as_str().to_uppercase(), finding.id, finding.summary));
    }
    if let Some(worst) = summary.findings.first() {
        print::note(format!("To see one in full: tollbook finding {}", worst.id));
        print::note(format!("To see what to rotate: {}", command_for("run credentials", run_id)));
    }
}
