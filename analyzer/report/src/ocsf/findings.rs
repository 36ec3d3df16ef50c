//! A Detection Finding for each time that a finding was recorded or triaged, as it stood then.

use serde_json::{Value, json};
use tollbook_engine::findings::{Change, FindingStore, Standing};
use tollbook_engine::{Result, Run, Store};
use tollbook_ledger::StoredBlock;
use tollbook_schemas::{Finding, Record, Severity, Status};

use super::object::{self, FINDING, known, merged};
use super::{Sealed, Selection};

/// The findings and triage as of the last record read.
#[derive(Default)]
pub(super) struct FindingHistory(FindingStore);

impl FindingHistory {
    pub(super) fn changes_in(&mut self, store: &Store, block: &StoredBlock, wanted: &Selection) -> Result<Vec<String>> {
        let (body, mut ids, mut lines) = (store.ledger().read(block)?, Vec::new(), Vec::new());
        for record in body.records().filter(|record| record.seq >= wanted.first_seq) {
            ids.extend(record.parse::<Finding>(Finding::TYPE)?.and_then(|finding| finding.run_id));
        }
        // These are loaded together. The run of a finding that is only triaged here is loaded alone.
        let loaded = store.ask_runs(|runs| runs.with_ids(ids.iter().map(String::as_str)))?;
        let run_with = |id: &String| {
            loaded.run(id).map_or_else(|| store.ask_runs(|runs| runs.run(id)), |run| Ok(Some(run.clone())))
        };
        for record in body.records() {
            if let Some((id, change)) = self.0.apply(store.ledger().origin(), record)?
                && let Some(finding) = self.0.recorded(&id)
                && record.seq >= wanted.first_seq
                && wanted.period.overlaps(finding)
            {
                let run = finding.run_id.as_ref().map(run_with).transpose()?.flatten();
                lines.push(self.line(finding, change, Sealed::at(store, block, record.seq), run.as_ref()));
            }
        }
        Ok(lines)
    }

    fn line(&self, finding: &Finding, change: Change, sealed: Sealed, run: Option<&Run>) -> String {
        let Standing { status, resolution, triage, .. } = self.0.standing(finding, sealed.time);
        let activity = match change {
            Change::Made => (1, "Create"),
            Change::Updated => (2, "Update"),
            Change::Closed => (3, "Close"),
        };
        let (status_id, status_name) = match status {
            Status::Open => (1, "New"),
            Status::Acknowledged | Status::Confirmed => (2, "In Progress"),
            Status::Suppressed => (3, "Suppressed"),
            Status::Closed => (4, "Resolved"),
        };
        let (severity_id, severity) = match finding.severity {
            Severity::Low => (2, "Low"),
            Severity::Medium => (3, "Medium"),
            Severity::High => (4, "High"),
            Severity::Critical => (5, "Critical"),
        };
        let run_id = finding.run_id.as_deref();
        let (first, last) = (finding.first_time.as_millisecond(), finding.last_time.as_millisecond());
        let related = finding.evidence.iter().map(|record| json!({"uid": object::uid(&record.origin, record.seq)}));
        let own = known! {
            "time": sealed.time.as_millisecond(),
            "start_time": first,
            "end_time": last,
            "severity_id": severity_id,
            "severity": severity,
            "status_id": status_id,
            "status": status_name,
            "status_detail": status.as_str(),
            "is_alert": status.needs_attention(),
            "message": finding.summary.as_str(),
            "comment": triage.and_then(|triage| triage.note.as_deref()),
            "metadata": object::metadata(sealed, run_id, Value::Null),
            "actor": object::actor(run_id, run, Value::Null),
            "finding_info": known! {
                "uid": finding.id.as_str(),
                "title": finding.rule.as_str(),
                "desc": finding.summary.as_str(),
                "analytic": json!({"uid": finding.rule, "name": finding.rule, "type_id": 1, "type": "Rule"}),
                "first_seen_time": first,
                "last_seen_time": last,
                "related_events": related.collect::<Value>(),
                "related_events_count": finding.evidence_count,
            },
            "evidences": finding.host.as_ref().map(|host| json!([{"dst_endpoint": {"hostname": host}}])),
            "unmapped": known! {
                "task": finding.task.as_deref(),
                "case_id": finding.case_id.as_str(),
                "resolution": resolution.map(|it| it.as_str()),
                "details": finding.details.clone(),
                "triaged_by": triage.map(|triage| triage.by.as_str()),
                "run": object::rest_of_run(run),
            },
        };
        merged([object::classification(FINDING, activity), own], []).to_string()
    }
}
