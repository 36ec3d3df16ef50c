//! Reading the ledger for what a destination is owed.

use std::collections::HashSet;

use anyhow::Result;
use jiff::Timestamp;
use serde_json::json;
use tollbook_analyzer::Store;
use tollbook_analyzer::detect::Casebook;
use tollbook_ledger::Class;
use tollbook_schemas::{Finding, Record, SealedReport, Status, SuppressionLifted, Triage};

use super::outbox::{Alert, Cargo, Closing, Parcel, SealedAt, State};
use super::{Destination, message_id};

impl State {
    /// For a destination that is new, or back, all that was sealed before `since` is history, and is never sent.
    pub(super) fn switch_on(&mut self, destination: &Destination, store: &Store, since: Timestamp) -> Result<()> {
        let ledger = store.ledger();
        let key = Some(ledger.keys().first().to_string());
        if self.ledger != key || self.is_off {
            let first_new = ledger.blocks().iter().rev().take_while(|block| block.header().time() >= since).last();
            self.next_seq = first_new.map_or(ledger.record_count(), |block| block.header().seqs().start);
        } else if self.threshold == destination.threshold {
            return Ok(());
        }
        let (book, now) = (Casebook::read(store)?, Timestamp::now());
        let is_history = |it: &&Finding| book.find(&it.id).is_ok_and(|(seq, _)| seq < self.next_seq);
        let history: Vec<&Finding> = alerting(&book, destination, now).filter(is_history).collect();
        self.announce(&history, &book, now);
        (self.ledger, self.is_off, self.threshold) = (key, false, destination.threshold);
        Ok(())
    }

    /// Queues what has been sealed since the last call.
    pub(super) fn take_news(&mut self, destination: &Destination, store: &Store) -> Result<()> {
        let (ledger, first) = (store.ledger(), self.next_seq);
        let unread = ledger.blocks().partition_point(|block| block.header().seqs().start < first);
        let (mut reports, mut may_alert, mut next_seq) =
            (Vec::new(), self.next_expiry.is_some_and(|it| it <= Timestamp::now()), first);
        for block in &ledger.blocks()[unread..] {
            if !matches!(block.header().class(), Some(Class::Notes | Class::Permanent)) {
                continue;
            }
            // Not past the other blocks, which come many times a second and are not worth a write.
            next_seq = block.header().seqs().end;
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
            let (book, now) = (Casebook::read(store)?, Timestamp::now());
            let news: Vec<&Finding> = alerting(&book, destination, now).filter(|it| self.is_news(it, &book)).collect();
            // One that has risen while it waited is told once, at its new severity.
            self.announce(&news, &book, now);
            let ids: HashSet<&String> = news.iter().map(|it| &it.id).collect();
            self.waiting.retain(|alert| !ids.contains(&alert.finding));
            let alert =
                |it: &&Finding| Alert { severity: it.severity, finding: it.id.clone(), closing: closing(it, &book) };
            self.waiting.extend(news.iter().map(alert));
            self.waiting.sort_by_key(|alert| alert.severity);
        }
        reports.into_iter().for_each(|(seq, sealed)| self.queue(Cargo::Report(SealedAt { seq, sealed })));
        self.next_seq = next_seq;
        Ok(())
    }

    pub(super) fn queue(&mut self, cargo: Cargo) {
        let subject = match &cargo {
            Cargo::Alerts(alerts) => json!(alerts).to_string(),
            Cargo::Report(report) => format!("report {}", report.seq),
            Cargo::Failure(failed) => format!("failure {} {}", failed.name, failed.time),
        };
        let (id, now) = (message_id(&[self.ledger.as_deref().unwrap_or_default(), &subject]), Timestamp::now());
        self.parcels.push(Parcel { id, cargo, queued: now, due: now, failures: 0, cause: None, reached: Vec::new() });
    }

    fn is_news(&self, finding: &Finding, book: &Casebook) -> bool {
        self.announced.get(&finding.id).is_none_or(|announced| finding.severity > *announced)
            || closing(finding, book).is_some_and(|closing| self.reopened.get(&finding.id) != Some(&closing))
    }

    fn announce(&mut self, findings: &[&Finding], book: &Casebook, now: Timestamp) {
        self.announced.extend(findings.iter().map(|it| (it.id.clone(), it.severity)));
        self.reopened.extend(findings.iter().filter_map(|it| Some((it.id.clone(), closing(it, book)?))));
        self.next_expiry = book.suppressions().values().map(|it| it.expires).filter(|it| *it > now).min();
    }
}

/// Of a finding that needs attention: the closing that it has outgrown. Nobody is watching a finding that they closed.
fn closing(finding: &Finding, book: &Casebook) -> Option<Closing> {
    book.triage(&finding.id).filter(|it| it.status == Status::Closed).map(|it| (it.evidence_count, it.severity))
}

impl Destination {
    fn alerts_on(&self, finding: &Finding) -> bool {
        self.threshold.is_some_and(|threshold| finding.severity >= threshold)
    }
}

fn alerting<'b>(book: &'b Casebook, destination: &'b Destination, now: Timestamp) -> impl Iterator<Item = &'b Finding> {
    book.findings().filter(move |it| destination.alerts_on(it) && book.status(it, now).needs_attention())
}
