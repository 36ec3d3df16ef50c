//! Reading the ledger for a destination's pending alerts and reports.

use anyhow::Result;
use jiff::Timestamp;
use serde_json::json;
use tollbook_engine::Store;
use tollbook_engine::findings::{FindingStore, Standing, by_case};
use tollbook_ledger::Class;
use tollbook_schemas::{Finding, Record, SealedReport, Status, SuppressionLifted, Triage};

use super::{Alert, Closing, Entry, Payload, SealedAt, State};
use crate::destination::Destination;
use crate::message::message_id;

/// A case that has had an alert gets another once its findings have multiplied by this.
const SPREAD: u64 = 4;

impl State {
    /// For a new or re-enabled destination, skips everything that was sealed before `since`.
    pub(crate) fn switch_on(&mut self, destination: &Destination, store: &Store, since: Timestamp) -> Result<()> {
        let ledger = store.ledger();
        let key = Some(ledger.keys().first().to_string());
        if self.ledger != key || self.is_off {
            let first_new = ledger.first_block_since(since)?;
            self.next_seq = first_new.map_or(ledger.record_count(), |block| block.header().seqs().start);
        } else if self.threshold == destination.threshold {
            return Ok(());
        }
        let (book, now) = (store.findings()?, Timestamp::now());
        let is_history = |it: &&Finding| book.seq_of(&it.id).is_some_and(|seq| seq < self.next_seq);
        let history: Vec<&Finding> = alerting(book, destination, now).map(|it| it.finding).filter(is_history).collect();
        self.announce(&history, book);
        self.note_next_expiry(book, now);
        (self.ledger, self.is_off, self.threshold) = (key, false, destination.threshold);
        Ok(())
    }

    /// Queues what has been sealed since the last call.
    pub(crate) fn queue_pending(&mut self, destination: &Destination, store: &Store) -> Result<()> {
        let (ledger, first) = (store.ledger(), self.next_seq);
        let (mut reports, mut may_alert, mut next_seq) =
            (Vec::new(), self.next_expiry.is_some_and(|it| it <= Timestamp::now()), first);
        for block in ledger.blocks_since(first, Class::Notes).chain(ledger.blocks_since(first, Class::Permanent)) {
            let block = &block?;
            // Advance only past these blocks. Others come many times a second, and are not worth rewriting the state.
            next_seq = next_seq.max(block.header().seqs().end);
            for record in ledger.read(block)?.records() {
                if let Some(finding) = record.parse::<Finding>(Finding::TYPE)? {
                    may_alert |= destination.alerts_on(&finding);
                } else if let Some(sealed) = record.parse::<SealedReport>(SealedReport::TYPE)? {
                    reports.extend(sealed.deliver.contains(&destination.name).then_some((record.seq, sealed)));
                }
                // Either can open a finding that was hidden when it was recorded.
                may_alert |= [Triage::TYPE, SuppressionLifted::TYPE].contains(&record.type_name);
            }
        }
        if may_alert && destination.takes_alerts() {
            let (book, now) = (store.findings()?, Timestamp::now());
            for case in by_case(alerting(book, destination, now), |it| it.finding) {
                let fresh: Vec<&Finding> =
                    case.iter().map(|it| it.finding).filter(|it| self.is_unannounced(it, book)).collect();
                if let Some(alert) = self.alert_for(&case, &fresh, book) {
                    self.add_waiting(alert);
                }
                self.announce(&fresh, book);
            }
            self.note_next_expiry(book, now);
            self.waiting.sort_by_key(|alert| alert.severity);
        }
        reports.into_iter().for_each(|(seq, sealed)| self.queue(Payload::Report(SealedAt { seq, sealed })));
        self.next_seq = next_seq;
        Ok(())
    }

    pub(crate) fn queue(&mut self, payload: Payload) {
        let subject = match &payload {
            Payload::Alerts(alerts) => json!(alerts).to_string(),
            Payload::Report(report) => format!("report {}", report.seq),
            Payload::Failure(failed) => format!("failure {} {}", failed.name, failed.time),
        };
        let (id, now) = (message_id(&[self.ledger.as_deref().unwrap_or_default(), &subject]), Timestamp::now());
        self.entries.push(Entry { id, payload, queued: now, due: now, failures: 0, cause: None, reached: Vec::new() });
    }

    /// A changed case raises an alert if nobody is handling it, if it is more severe than announced, or if it has spread far.
    fn alert_for(&mut self, case: &[Standing], fresh: &[&Finding], book: &FindingStore) -> Option<Alert> {
        let worst = fresh.iter().min_by_key(|it| (std::cmp::Reverse((it.severity, it.has_left())), it.first_time))?;
        let is_in_hand = |it: &&Standing| it.status != Status::Confirmed && !self.has_reopened(it.finding, book);
        let known = case.iter().filter(is_in_hand);
        let known: Vec<_> =
            known.filter_map(|it| Some((*self.announced.get(&it.finding.id)?, it.finding.has_left()))).collect();
        let is_worse = Some(&(worst.severity, worst.has_left())) > known.iter().max();
        let case_findings = case.len() as u64;
        let last_told = self.alerted_cases.entry(worst.case_id.clone()).or_insert(known.len() as u64);
        if !is_worse && case_findings < SPREAD * *last_told {
            return None;
        }
        *last_told = case_findings;
        let (finding, case_id) = (worst.id.clone(), worst.case_id.clone());
        Some(Alert { severity: worst.severity, finding, closing: closing(worst, book), case_id, case_findings })
    }

    /// A case that gets worse while its alert waits is announced once.
    fn add_waiting(&mut self, alert: Alert) {
        match self.waiting.iter_mut().find(|it| it.case_id == alert.case_id || it.finding == alert.finding) {
            Some(earlier) if earlier.severity > alert.severity => earlier.case_findings = alert.case_findings,
            Some(earlier) => *earlier = alert,
            None => self.waiting.push(alert),
        }
    }

    fn is_unannounced(&self, finding: &Finding, book: &FindingStore) -> bool {
        self.announced.get(&finding.id).is_none_or(|announced| finding.severity > *announced)
            || self.has_reopened(finding, book)
    }

    /// Whether the finding has grown since it was closed, and that has not been announced.
    fn has_reopened(&self, finding: &Finding, book: &FindingStore) -> bool {
        closing(finding, book).is_some_and(|closing| self.reopened.get(&finding.id) != Some(&closing))
    }

    fn announce(&mut self, findings: &[&Finding], book: &FindingStore) {
        self.announced.extend(findings.iter().map(|it| (it.id.clone(), it.severity)));
        self.reopened.extend(findings.iter().filter_map(|it| Some((it.id.clone(), closing(it, book)?))));
    }

    fn note_next_expiry(&mut self, book: &FindingStore, now: Timestamp) {
        self.next_expiry = book.suppressions().values().map(|it| it.expires).filter(|it| *it > now).min();
    }
}

/// For a finding that needs attention, the closing that it has outgrown. Nobody watches a finding that they closed.
fn closing(finding: &Finding, book: &FindingStore) -> Option<Closing> {
    book.triage(&finding.id).filter(|it| it.status == Status::Closed).map(|it| (it.evidence_count, it.severity))
}

impl Destination {
    fn alerts_on(&self, finding: &Finding) -> bool {
        self.threshold.is_some_and(|threshold| finding.severity >= threshold)
    }
}

fn alerting<'b>(
    book: &'b FindingStore,
    destination: &'b Destination,
    now: Timestamp,
) -> impl Iterator<Item = Standing<'b>> {
    let severe = book.findings().filter(|it| destination.alerts_on(it));
    severe.map(move |it| book.standing(it, now)).filter(|it| it.status.needs_attention())
}
