//! The events that reopened a closed finding.

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;
use tollbook_engine::findings::Standing;
use tollbook_ledger::Ranges;
use tollbook_schemas::{Severity, Status};

use super::records::{self, ShownEvent};
use crate::app::App;
use crate::finding_lists::Cases;

const SHOWN: usize = 20;

/// What a finding has gained since it was closed.
#[derive(Serialize)]
pub(super) struct Reopened {
    closed: Timestamp,
    /// Its severity then.
    severity: Severity,
    /// The first of its events that were sealed after those which were judged, and how many there are.
    events: Vec<ShownEvent>,
    count: u64,
}

impl Reopened {
    /// `None` unless the finding's last judgement closed it, and it is no longer closed.
    pub(super) async fn of(app: &App, cases: &Cases, standing: Standing<'_>) -> Result<Option<Self>> {
        let last = cases.history.get(&standing.finding.id).and_then(|history| history.last());
        let was_outgrown = |status| status == Status::Closed && standing.status != Status::Closed;
        let Some((closed, triage)) = last.filter(|(_, triage)| was_outgrown(triage.status)).cloned() else {
            return Ok(None);
        };
        let (finding, lists) = (standing.finding.clone(), cases.book.event_lists().clone());
        let read = app.queries.run(move |engine| async move {
            let ledger = engine.store().ledger();
            let mut seqs = lists.further_events(ledger, &finding)?;
            seqs.add_all(&finding.evidence_in(ledger.origin()).collect());
            let judged = triage.profile.iter().flat_map(|it| &it.newest).find(|it| it.origin == ledger.origin());
            // A judgement of 0.1.0 says only how many events it saw.
            let nth_judged = || seqs.runs().flatten().take(triage.evidence_count as usize).last();
            let first_new = judged.map(|it| it.seq).or_else(nth_judged).map_or(0, |last| last + 1);
            let new = seqs.without(&Ranges::from(0..first_new));
            let shown: Vec<u64> = new.runs().flatten().take(SHOWN).collect();
            let events = records::read(ledger, &shown, |event| finding.withhold_pieces(event))?;
            Ok(Some(Self { closed, severity: triage.severity, events, count: new.count() }))
        });
        read.await
    }
}
