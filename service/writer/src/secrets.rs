//! Registered secrets: kept with the keys, noted in the ledger, and looked for in past traffic.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use tollbook_detect::SECRET_SCAN;
use tollbook_engine::findings::case_id;
use tollbook_engine::{Period, Store};
use tollbook_ledger::durable::{self, Access};
use tollbook_ledger::{Class, Ranges, StoredBlock};
use tollbook_schemas::{
    Event, Finding, HostPattern, Profile, Record, RecordId, Registration, SecretClass, Severity, Verdict,
};
use tollbook_secrets::{Registered, Scanner};

use crate::keys;
use crate::keys::registered_secrets;
use crate::open_ledger::OpenLedger;
use crate::progress::Unit;
use crate::transaction::Transaction;

/// What a scan of past traffic found.
pub struct SecretScan {
    pub findings: Vec<Finding>,
    /// The records that hold a registered secret unmasked.
    pub to_erase: Ranges,
}

/// One registered secret in one past event.
struct Occurrence {
    seq: u64,
    time: jiff::Timestamp,
    name: String,
    run_id: Option<String>,
    host: Option<String>,
    place: String,
    decoding: String,
    /// Whether the request was allowed out. `None` if the secret was in no request, as on a command line.
    has_left: Option<bool>,
    expected: bool,
    is_stored: bool,
}

impl OpenLedger<'_> {
    /// Registers a secret. Returns its fingerprint.
    pub fn add_secret(
        &mut self,
        name: &str,
        secret: &[u8],
        class: SecretClass,
        hosts: Vec<HostPattern>,
        by: &str,
    ) -> Result<String> {
        let is_secret = !self.home.scanner()?.scan(name, None).is_empty() || name.as_bytes() == secret;
        ensure!(!is_secret, "that name is itself a secret; give a plain name, and the secret on standard input");
        let key = keys::fingerprint_key(&self.home.keys)?;
        let secret = Registered::new(name, secret, class, hosts, &key, &self.home.settings.formats()?)
            .map_err(anyhow::Error::msg)?;
        for known in registered_secrets(&self.home.keys)? {
            let is_same = |what, same: bool| {
                if same {
                    Err(anyhow::anyhow!("{} is registered with that {what} already; remove it first", known.name))
                } else {
                    Ok(())
                }
            };
            is_same("name", known.name.eq_ignore_ascii_case(name))?;
            is_same("value", known.fingerprint == secret.fingerprint)?;
        }
        durable::create_dir(&self.home.keys.root().join("secrets"), Access::OwnerOnly)?;
        self.note_registration(&secret, false, by)?;
        durable::replace(&self.secret_path(name), &serde_json::to_vec(&secret)?, Access::OwnerOnly)?;
        Ok(secret.fingerprint)
    }

    /// Deletes a registered secret, and records that.
    pub fn remove_secret(&mut self, name: &str, by: &str) -> Result<()> {
        let secret = registered_secrets(&self.home.keys)?.into_iter().find(|known| known.name == name);
        self.note_registration(&secret.with_context(|| format!("no secret is registered as {name:?}"))?, true, by)?;
        Ok(durable::remove(&self.secret_path(name))?)
    }

    fn note_registration(&mut self, secret: &Registered, removed: bool, by: &str) -> Result<u64> {
        let Registered { name, class, fingerprint, hosts, .. } = secret.clone();
        self.seal(Class::Notes, &Registration { name, class, fingerprint, hosts, removed, by: by.into() })
    }

    fn secret_path(&self, name: &str) -> PathBuf {
        self.home.keys.root().join("secrets").join(format!("{name}.json"))
    }
}

impl Transaction<'_> {
    /// Searches every event for the registered secrets, or for the one named. Records a finding for each run and each host to
    /// which it wrongly sent one.
    pub fn scan_secrets(&mut self, name: Option<&str>) -> Result<SecretScan> {
        let mut wanted = registered_secrets(&self.home.keys)?;
        wanted.retain(|secret| secret.class == SecretClass::Registered && name.is_none_or(|name| secret.name == name));
        ensure!(!wanted.is_empty(), "no such secret is registered; `tollbook secrets add NAME` registers one");
        let scanner =
            Scanner::new(keys::fingerprint_key(&self.home.keys)?, self.home.settings.formats()?, wanted.clone())
                .map_err(anyhow::Error::msg)?;
        let store = Store::open(&self.home.data)?;
        let (ledger, progress) = (store.ledger(), self.progress);
        progress.start("scan", Some(ledger.checkpoint().size), Unit::Items);
        let mut occurrences: Vec<Occurrence> = Vec::new();
        for numbers in ledger.segments() {
            let blocks: Vec<_> = ledger.blocks_in(numbers.clone(), Some(Class::Events)).collect::<Result<_, _>>()?;
            let found = blocks
                .par_iter()
                .map(|block| scan_block(&store, block, &scanner, &wanted).inspect(|_| progress.advance(1)));
            occurrences.extend(found.collect::<Result<Vec<_>>>()?.into_iter().flatten());
            progress.advance(numbers.end - numbers.start - blocks.len() as u64);
        }
        let mut runs = BTreeMap::new();
        let seqs: Ranges = occurrences.iter().map(|it| it.seq).collect();
        store.each_event_with_run(&seqs, |stored, run| runs.extend(run.map(|run| (stored.seq, run.to_owned()))))?;
        occurrences.iter_mut().for_each(|it| it.run_id = runs.get(&it.seq).cloned());

        let mut cases: BTreeMap<_, Vec<&Occurrence>> = BTreeMap::new();
        for it in occurrences.iter().filter(|it| !it.expected) {
            cases.entry(([Some(it.name.clone()), it.run_id.clone()], it.host.clone())).or_default().push(it);
        }
        let book = store.findings()?;
        let findings = cases
            .into_iter()
            .map(|((key, host), events)| finding(&store, book.id_for_host(SECRET_SCAN, &key, host.as_deref()), events));
        let findings = findings.collect::<Result<Vec<_>>>()?;
        self.record_findings(&findings, &[], Period::default())?;
        let mut to_erase: Ranges = occurrences.iter().filter(|it| it.is_stored).map(|it| it.seq).collect();
        // Run records, findings and notes can hold it too.
        for block in [Class::Runs, Class::Notes].into_iter().flat_map(|class| ledger.blocks_of(class)) {
            for record in ledger.read(&block?)?.records() {
                let hits = scanner.scan(&String::from_utf8_lossy(record.json.unwrap_or_default()), None);
                if hits.iter().any(|hit| hit.class == SecretClass::Registered) {
                    to_erase.insert(record.seq..record.seq + 1);
                }
            }
        }
        Ok(SecretScan { findings, to_erase })
    }
}

/// Leaves each occurrence without its run.
fn scan_block(store: &Store, block: &StoredBlock, scanner: &Scanner, wanted: &[Registered]) -> Result<Vec<Occurrence>> {
    let mut occurrences = Vec::new();
    for record in store.ledger().read(block)?.records() {
        let Some(mut event) = record.parse::<Event>(Event::TYPE)? else { continue };
        let masked_before = std::mem::take(&mut event.secrets);
        tollbook_formats::mask_registered(scanner, &mut event);
        // A secret that was masked earlier as a vendor's credential has the same fingerprint.
        let earlier =
            masked_before.iter().filter(|secret| secret.class != SecretClass::Registered).map(|secret| (secret, false));
        for (secret, is_stored) in event.secrets.iter().map(|secret| (secret, true)).chain(earlier) {
            let Some(known) = wanted.iter().find(|known| known.fingerprint == secret.fingerprint) else { continue };
            occurrences.push(Occurrence {
                seq: record.seq,
                time: event.time,
                name: known.name.clone(),
                run_id: None,
                host: event.host.as_deref().map(str::to_owned),
                place: secret.place.clone(),
                decoding: secret.decoding.join(", "),
                has_left: (event.host.is_some() || event.dst_ip.is_some())
                    .then_some(event.verdict != Some(Verdict::Denied)),
                expected: if is_stored {
                    secret.expected == Some(true)
                } else {
                    event.host.as_deref().is_some_and(|host| known.hosts.iter().any(|it| it.matches(host)))
                },
                is_stored,
            });
        }
    }
    Ok(occurrences)
}

fn finding(store: &Store, id: String, mut case: Vec<&Occurrence>) -> Result<Finding> {
    case.sort_by_key(|it| (it.time, it.seq));
    case.dedup_by_key(|it| it.seq);
    let (first, last) = case.first().zip(case.last()).context("a case has events")?;
    // The finding describes the first request that was allowed, or else the first that was denied.
    let lead = case.iter().min_by_key(|it| std::cmp::Reverse(it.has_left)).unwrap_or(first);
    let run = lead.run_id.as_ref().map(|id| store.ask_runs(|runs| runs.run(id))).transpose()?.flatten();
    let details = serde_json::json!({"secret": lead.name, "parameter": lead.place, "decoding": lead.decoding, "has_left": lead.has_left});
    let fate = match (lead.has_left, lead.host.as_deref().unwrap_or("an address")) {
        (Some(true), host) => format!("It left for {host}"),
        (Some(false), host) => format!("It was denied on its way to {host}"),
        (None, _) => "No request is known to have carried it".into(),
    };
    let record_id = |it: &&Occurrence| RecordId { origin: store.ledger().origin().into(), seq: it.seq };
    let newest = case.iter().max_by_key(|it| it.seq).map(record_id).into_iter().collect();
    let further = case.iter().skip(Finding::MAX_EVIDENCE).take(Finding::MAX_FURTHER_EVENTS);
    let mut further: Vec<u64> = further.map(|it| it.seq).collect();
    further.sort_unstable();
    let finding = Finding {
        id,
        rule: SECRET_SCAN.into(),
        severity: Severity::Critical,
        run_id: first.run_id.clone(),
        task: run.and_then(|run| run.attributes.task),
        host: lead.host.clone(),
        first_time: first.time,
        last_time: last.time,
        summary: format!(
            "The secret {}, or part of it, is in {} of {} from before it was registered. {fate} ({}).",
            lead.name,
            tollbook_text::counted(case.len() as u64, "event"),
            lead.run_id.as_deref().unwrap_or("clients with no run"),
            lead.place,
        ),
        details: details.as_object().cloned().unwrap_or_default(),
        evidence: case.iter().take(Finding::MAX_EVIDENCE).map(record_id).collect(),
        evidence_count: case.len() as u64,
        case_id: String::new(),
        actor: first.run_id.clone(),
        profile: Some(Profile { newest, ..Profile::default() }),
        further_events: further.into(),
    };
    Ok(Finding { case_id: case_id(&finding, None), ..finding })
}
