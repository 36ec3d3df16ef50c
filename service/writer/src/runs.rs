//! Sealing a few records at a time, with or without `serve`: a run's start, phases and end, and what `run exec` sees.

use anyhow::Result;
use tollbook_schemas::{Event, RunRecord};
use tollbook_secrets::Scanner;
use tollbook_sources::{DigestIndex, Encoded, encode_events, encode_run_record};

use crate::home::Home;
use crate::progress::Progress;
use crate::socket_client::{self, Request};

/// An orchestrator starts many runs at once, and with no `serve` they take turns at the lock.
const ATTEMPTS: usize = 5;

impl Home {
    /// Seals a run record. Returns its `seq` once it is durable.
    pub fn declare_run(&self, record: &RunRecord, progress: &dyn Progress) -> Result<u64> {
        let line = serde_json::to_string(&RunRecord { declared_by: None, ..record.clone() })?;
        let request = Request::Declare { line: line.clone(), by: record.declared_by.clone() };
        let seq =
            self.submit(&request, |scanner| encode_run_record(&line, record.declared_by.clone(), scanner), progress)?;
        if !self.is_served()? {
            self.cosign(progress);
        }
        Ok(seq)
    }

    /// Seals all the events or none. Together they must fit in one request on the socket.
    pub(crate) fn observe(&self, events: &[Event], progress: &dyn Progress) -> Result<()> {
        let lines = events.iter().map(serde_json::to_string).collect::<Result<Vec<_>, _>>()?;
        self.submit(&Request::Observe(lines), |scanner| encode_events(events, scanner), progress).map(drop)
    }

    /// Sends `ask` to `serve`. With no `serve`, `prepare` builds the same submission here.
    fn submit(
        &self,
        ask: &Request,
        prepare: impl Fn(&Scanner) -> Result<Encoded>,
        progress: &dyn Progress,
    ) -> Result<u64> {
        let mut attempts = 1..=ATTEMPTS;
        loop {
            if let Some((seq, _)) = socket_client::ask(&self.data, ask)? {
                return Ok(seq);
            }
            let mut ledger = match self.open(progress) {
                Err(error)
                    if matches!(error.downcast_ref(), Some(tollbook_ledger::Error::Locked(_)))
                        && attempts.next().is_some() =>
                {
                    continue;
                }
                opened => opened?,
            };
            let scanner = self.scanner()?;
            let (seqs, _) = prepare(&scanner)?.append(&mut ledger.writer, &mut DigestIndex::for_serve(), &scanner)?;
            ledger.writer.commit()?;
            return Ok(seqs.start);
        }
    }
}

pub(crate) fn seal_observations(lines: &[String], scanner: &Scanner) -> Result<Encoded> {
    encode_events(&lines.iter().map(|line| serde_json::from_str(line)).collect::<Result<Vec<Event>, _>>()?, scanner)
}
