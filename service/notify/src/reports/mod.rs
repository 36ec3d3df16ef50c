//! Making the next report of a series, and sealing its hash.

mod schedule;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use jiff::Timestamp;
use tollbook_detect::{Detected, detect};
use tollbook_engine::{Check, Engine, Period, Store, races};
use tollbook_formats::mask_text;
use tollbook_ledger::verify::{Options, TrustAnchors};
use tollbook_ledger::{Class, DataDir, Hash, Ledger, WitnessPolicy, durable};
use tollbook_report::{Previous, Report, Scope, Verified, later_changes};
use tollbook_schemas::{Record, ReportFile, ReportFormat, SealedReport};
use tollbook_writer::service_paths::{SCHEDULES, wait_for_lock};
use tollbook_writer::{Home, LockScope, Progress, Queue, Transaction};

use crate::destination::Destination;
use crate::outbox::{Failed, Outbox};
use crate::worker::DeliveryWorker;
pub use schedule::{ReportTable, Schedule, Series};

/// Each series has a cursor that lists the findings open in its last report. Pruning leaves cursors alone.
const OPEN_CURSOR_PREFIX: &str = "report/";
/// Planning a query recurses once for each operator in it.
const STACK_BYTES: usize = 256 << 20;

struct Draft {
    report: Report,
    detected: Detected,
    files: Vec<(ReportFormat, String)>,
}

/// Makes the next report, seals it, and puts it in its destinations' outboxes. Returns it with its record's `seq`.
///
/// `save` gets the report first, and if it fails nothing is sealed. `queue` is given inside `serve`.
pub fn seal(
    home: &Home,
    queue: Option<&Queue>,
    series: &Series,
    destinations: &[Destination],
    progress: &dyn Progress,
    save: &dyn Fn(&Report) -> Result<()>,
) -> Result<(u64, Report)> {
    home.data.read_checkpoint()?;
    let _one_at_a_time = wait_for_lock(&folder(&home.data).join("lock"))?;
    races::retry(|is_last| {
        let store = Store::open(&home.data)?;
        destinations.iter().try_for_each(|it| DeliveryWorker::new(&home.data, it).switch_on(&store, None))?;
        let before = removals_and_snapshot(&store);
        drop(store);
        let draft = in_background(|| draft(home, series, progress));
        let is_flawed = !draft.as_ref().is_ok_and(|draft| draft.detected.broken.is_empty());
        if is_flawed && !is_last && removals_and_snapshot(&Store::open(&home.data)?) != before {
            bail!(tollbook_ledger::Error::Changed);
        }
        let draft = draft?;
        let mut transaction = Transaction::begin(home, queue, LockScope::Records, progress)?;
        let store = Store::open(&home.data)?;
        // The report could quote what has just been erased.
        if store.ledger().orders().len() != before.0 {
            bail!(tollbook_ledger::Error::Changed);
        }
        save(&draft.report)?;
        record_fresh_findings(&mut transaction, &store, &draft)?;
        let seq = seal_report(home, &mut transaction, series, destinations, &draft)?;
        transaction.close();
        Ok((seq, draft.report))
    })
}

/// Tells the report's own destinations, and all that take alerts, that it failed.
pub fn raise_failure(
    home: &Home,
    series: &Series,
    destinations: &[Destination],
    cause: &anyhow::Error,
    progress: &dyn Progress,
) {
    let cause = match home.scanner() {
        Ok(scanner) => mask_text(&scanner, &format!("{cause:#}")),
        Err(unmasked) => format!("{unmasked:#}"),
    };
    let now = Timestamp::now();
    for destination in destinations.iter().filter(|it| it.takes_alerts() || series.goes_to(it)) {
        if let Err(cause) =
            DeliveryWorker::new(&home.data, destination).queue_failure(&Failed::report(&series.name, now), &cause)
        {
            progress.warn(&format!("cannot tell {} that the report failed: {cause:#}", destination.name()));
        }
    }
}

/// The newest sealed report of that name.
pub fn last(ledger: &Ledger, name: &str) -> Result<Option<SealedReport>> {
    for block in ledger.blocks_of(Class::Permanent).rev() {
        for record in ledger.read(&block?)?.records() {
            if let Some(report) = record.parse::<SealedReport>(SealedReport::TYPE)?.filter(|it| it.name == name) {
                return Ok(Some(report));
            }
        }
    }
    Ok(None)
}

/// Whether any process is making a report, which a snapshot would disturb.
pub fn is_under_way(data: &DataDir) -> bool {
    matches!(durable::lock(&folder(data).join("lock")), Err(tollbook_ledger::Error::Locked(_)))
}

/// The folder for the reports' lock and the schedules' start times.
pub fn folder(data: &DataDir) -> PathBuf {
    data.root().join(SCHEDULES)
}

impl Series {
    fn goes_to(&self, destination: &Destination) -> bool {
        self.deliver.iter().any(|name| name == destination.name())
    }

    fn verify_options(&self, home: &Home, progress: &dyn Progress) -> Result<Options> {
        let anchors = TrustAnchors {
            keys: self.key.iter().cloned().collect(),
            checkpoint_files: self.checkpoints.clone(),
            witnesses: WitnessPolicy::optional(home.settings.witnesses.iter().map(|witness| witness.key.clone())),
        };
        let mut options = anchors.for_one()?;
        tollbook_witness::add_anchors(&mut options, &home.data, &home.settings.witnesses, |text| progress.warn(text));
        Ok(options)
    }
}

async fn draft(home: &Home, series: &Series, progress: &dyn Progress) -> Result<Draft> {
    let anchors = series.verify_options(home, progress)?;
    let integrity = tollbook_writer::verify(&home.data, &anchors, progress)?;
    if let Some(damage) = integrity.damage.first() {
        return Err(tollbook_ledger::Error::Damaged(format!("the ledger fails verification: {damage}")).into());
    }
    let now = Timestamp::now();
    let (engine, rules): (Engine, _) = (home.engine(Check::Size)?, home.settings.rules(&[])?);
    let previous = previous(engine.store().ledger(), &series.name)?;
    let until = previous.as_ref().map_or(now, |previous| now.max(previous.sealed.until));
    let detected = detect(&engine, &rules, &|done, all| progress.show("detect", done, all)).await?;
    let witnesses = home.settings.witnesses.iter().map(|witness| witness.key.name().to_owned()).collect();
    let scope = Scope::Series { name: series.name.clone(), until, previous };
    let later_changes = later_changes(&home.data, &anchors.checkpoints, engine.options()).await?;
    let verified = Verified { integrity, others: Vec::new(), witnesses, later_changes };
    let report =
        Report::new(&engine, &rules, &detected, verified, &scope, home.settings.console_url.as_deref()).await?;
    let files = ReportFormat::ALL.iter().map(|format| Ok((*format, report.render(*format)?)));
    Ok(Draft { files: files.collect::<Result<_>>()?, report, detected })
}

fn previous(ledger: &Ledger, name: &str) -> Result<Option<Box<Previous>>> {
    let Some(sealed) = last(ledger, name)? else { return Ok(None) };
    let open = ledger.cursors()?.remove(&format!("{OPEN_CURSOR_PREFIX}{name}"));
    let open: BTreeSet<String> = open.map(serde_json::from_value).transpose()?.unwrap_or_default();
    Ok(Some(Box::new(Previous { sealed, open })))
}

/// The number of removals, and the position of the newest snapshot.
fn removals_and_snapshot(store: &Store) -> (usize, Option<u64>) {
    (store.ledger().orders().len(), store.manifest().map(|(as_of, _)| *as_of))
}

/// Runs `work` on low-priority threads, and turns a panic into an error.
fn in_background<T: Send, F: Future<Output = Result<T>>>(work: impl FnOnce() -> F + Send) -> Result<T> {
    let run = || {
        tollbook_sensors::lower_thread_priority();
        tokio::runtime::Builder::new_multi_thread()
            .thread_stack_size(STACK_BYTES)
            .enable_all()
            .build()?
            .block_on(work())
    };
    // Start Rayon's pool first: its threads inherit the priority of their first user, and collection needs them too.
    rayon::current_num_threads();
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, run);
        thread.context("cannot start a thread")?.join().map_err(|_| anyhow!("it crashed; the log has the details"))?
    })
}

/// Records findings as `detect` would, so that the report's ids can be looked up. Newer recorded findings are left alone.
fn record_fresh_findings(
    transaction: &mut Transaction,
    store: &Store,
    Draft { report, detected, .. }: &Draft,
) -> Result<()> {
    let book = store.findings()?;
    let is_newer = |id: &str| book.find(id).is_ok_and(|(seq, _)| seq >= report.next_seq);
    let fresh: Vec<_> = detected.findings.iter().filter(|it| !is_newer(&it.id)).cloned().collect();
    let complete = if book.findings().any(|it| is_newer(&it.id)) { &[] } else { &detected.ran[..] };
    transaction.record_findings(&fresh, complete, Period::default()).map(drop)
}

fn seal_report(
    home: &Home,
    transaction: &mut Transaction,
    series: &Series,
    destinations: &[Destination],
    draft: &Draft,
) -> Result<u64> {
    let Draft { report, files, .. } = draft;
    let hashed = |(format, content): &(ReportFormat, String)| ReportFile {
        format: *format,
        bytes: content.len() as u64,
        hash: Hash::of(content.as_bytes()).to_string(),
    };
    let sealed = SealedReport {
        name: series.name.clone(),
        since: report.period.since,
        until: report.period.until.unwrap_or(report.generated),
        first_seq: report.first_seq,
        next_seq: report.next_seq,
        confidence: report.trust.confidence,
        counts: report.totals,
        files: files.iter().map(hashed).collect(),
        deliver: series.deliver.clone(),
    };
    // Store the copies first, so that every sealed report can be sent.
    for destination in destinations.iter().filter(|it| series.goes_to(it)) {
        Outbox::keep_report(&home.data, destination, &sealed, files)?;
    }
    let open: Vec<&str> = report.open_findings().map(|it| it.finding.id.as_str()).collect();
    transaction.set_cursor(format!("{OPEN_CURSOR_PREFIX}{}", series.name), &open);
    transaction.seal(&sealed)
}
