//! From batches to blocks. Agents run on a collector's host, so each record is parsed and checked.

use anyhow::Result;
use jiff::Timestamp;
use rayon::prelude::*;
use tollbook_formats::{Item, UNTRUSTED_RUN, mask_event, mask_text};
use tollbook_ledger::Ranges;
use tollbook_schemas::{Enrollment, Event, Flag, Kind, Record, RunRecord, SecretClass, time};
use tollbook_secrets::Scanner;

use crate::encode::{Encoded, Encoder};
use crate::kafka::batch::Batch;

/// What the `detail` of a refused batch's event starts with. `collector_silent` looks for it.
pub(super) const REFUSED: &str = "a batch was refused";
/// Small batches share a block, and large rounds are shared among the cores.
const GROUP_RECORDS: u64 = 8192;

pub(super) struct Accepted<'b> {
    pub batch: &'b Batch,
    /// The batch's records that are not sealed yet.
    pub numbers: Ranges,
    pub enrollment: Enrollment,
}

pub(super) fn seal(taken: &[Accepted], scanner: &Scanner) -> Result<Vec<Encoded>> {
    let mut records = 0;
    let is_full = |taken: &Accepted| {
        records = taken.numbers.count() + if records >= GROUP_RECORDS { 0 } else { records };
        records >= GROUP_RECORDS
    };
    let seal_group = |group: &[Accepted]| {
        let mut encoder = Encoder::new();
        group.iter().try_for_each(|taken| taken.add_to(&mut encoder, scanner))?;
        encoder.finish()
    };
    taken.split_inclusive(is_full).collect::<Vec<_>>().into_par_iter().map(seal_group).collect()
}

impl Accepted<'_> {
    fn add_to(&self, encoder: &mut Encoder, scanner: &Scanner) -> Result<()> {
        let text = match self.batch.text() {
            Ok(text) => text,
            Err(cause) => return self.keep_unparsed("", &format!("{REFUSED}: {cause}"), encoder, scanner),
        };
        let text = String::from_utf8_lossy(&text);
        for (_, line) in
            self.batch.header.numbers().zip(text.split('\n')).filter(|(number, _)| self.numbers.contains(*number))
        {
            let added = match line.split_once(' ').unwrap_or_default() {
                (Event::TYPE, json) => self.event(json, scanner).map(|event| encoder.add(0, Item::Event(&event))),
                (RunRecord::TYPE, json) => self.run(json, scanner).map(|run| encoder.add(0, Item::Run(&run))),
                _ => Err("its collector sent a type of record that this version does not know".into()),
            };
            added.unwrap_or_else(|cause| self.keep_unparsed(line, &cause, encoder, scanner))?;
        }
        Ok(())
    }

    fn event<'a>(&'a self, json: &'a str, scanner: &Scanner) -> Result<Event<'a>, String> {
        let mut event: Event =
            serde_json::from_str(json).map_err(|cause| format!("its collector sent a malformed event: {cause}"))?;
        [event.time].into_iter().chain(event.end_time).try_for_each(|at| time::in_range(at).map(drop))?;
        apply_registered(&mut event, scanner);
        if !self.enrollment.declares_runs {
            (event.claimed_run_id, event.phase) = (event.run_id.take().or(event.claimed_run_id.take()), None);
        }
        self.label(&mut event);
        Ok(event)
    }

    fn run(&self, json: &str, scanner: &Scanner) -> Result<RunRecord, String> {
        let mut run: RunRecord = serde_json::from_str(json)
            .map_err(|cause| format!("its collector sent a malformed run record: {cause}"))?;
        time::in_range(run.time)?;
        if !self.enrollment.declares_runs {
            return Err(UNTRUSTED_RUN.into());
        }
        run.texts_mut()
            .filter(|text| holds_registered(text, scanner))
            .for_each(|text| *text = mask_text(scanner, text));
        run.attributes.node = self.enrollment.node.clone().or(run.attributes.node.take());
        Ok(run)
    }

    /// Events carry their collector's name, so that one collector cannot impersonate another.
    fn label<'a>(&'a self, event: &mut Event<'a>) {
        let name = &self.enrollment.name;
        event.source = Some(event.source.take().map_or(name.into(), |source| format!("{name}/{source}").into()));
        event.node = self.enrollment.node.as_deref().map(Into::into).or(event.node.take());
    }

    fn keep_unparsed(&self, line: &str, cause: &str, encoder: &mut Encoder, scanner: &Scanner) -> Result<()> {
        let mut event = Event::new(Timestamp::now(), Kind::Unparsed, None);
        (event.raw, event.detail) = (Some(line.into()).filter(|_| !line.is_empty()), Some(cause.into()));
        event.flag(Flag::TimeEstimated);
        mask_event(scanner, &mut event, &[]);
        self.label(&mut event);
        encoder.add(0, Item::Event(&event))
    }
}

fn holds_registered(text: &str, scanner: &Scanner) -> bool {
    !scanner.registered().is_empty() && scanner.scan(text, None).iter().any(|hit| hit.class == SecretClass::Registered)
}

/// Masks secrets that are registered only on the sealer, because their fragments are not safe on a sandbox's host.
fn apply_registered(event: &mut Event, scanner: &Scanner) {
    if scanner.registered().is_empty() {
        return;
    }
    // The collector may have masked it as a vendor's credential, which gives the same fingerprint.
    for secret in &mut event.secrets {
        if let Some(known) = scanner.registered().iter().find(|known| known.fingerprint == secret.fingerprint) {
            let is_expected = event.host.as_deref().is_some_and(|host| known.hosts.iter().any(|it| it.matches(host)));
            (secret.kind, secret.class, secret.expected) = (known.name.clone(), known.class, Some(is_expected));
        }
    }
    tollbook_formats::mask_registered(scanner, event);
}
