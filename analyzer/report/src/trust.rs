//! Whether a report's data can be relied on, as a list of checks.

use std::collections::BTreeSet;
use std::path::Path;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use tollbook_changes::LaterChanges;
use tollbook_detect::{Detected, Override};
use tollbook_engine::{Engine, Parameter, Period, Result};
use tollbook_ledger::verify::{self, Verdict};
use tollbook_ledger::{Class, Ledger};
use tollbook_queries::reports as sql;
use tollbook_schemas::Confidence::{self, Good, Impaired, Limited};
use tollbook_schemas::{Finding, Heartbeat, Record, ServeState};
use tollbook_text::{counted, grouped};

use crate::coverage::{Coverage, SourceCoverage, percent};
use crate::scope::Scope;

const WITNESSES: &str = "Witnesses";
const SILENCE_RULE: &str = "collector_silent";
/// A block that has waited longer than this for a cosignature means that the witness is not being reached.
const MAX_WITNESS_LAG: SignedDuration = SignedDuration::from_mins(15);
/// A source is taken to be retired if it sent nothing in this time, and nothing in the last report.
const RETIRED_AFTER: SignedDuration = SignedDuration::from_hours(7 * 24);
const MAX_DETAILS: usize = 12;

/// What verification found, and the names of the witnesses that should have cosigned.
pub struct Verified {
    pub integrity: verify::Report,
    /// The results for the other ledgers, in their order.
    pub others: Vec<verify::Report>,
    pub witnesses: Vec<String>,
    /// What has changed since each checkpoint that a ledger was verified against.
    pub later_changes: Vec<LaterChanges>,
}

/// Whether a report's data can be relied on.
#[derive(Serialize, Deserialize)]
pub struct Trust {
    /// The worst of the checks.
    pub confidence: Confidence,
    pub checks: Vec<TrustCheck>,
}

/// One line of that assessment, such as Verification or Gaps.
#[derive(Serialize, Deserialize)]
pub struct TrustCheck {
    pub name: String,
    pub confidence: Confidence,
    pub summary: String,
    pub details: Vec<String>,
}

#[derive(Deserialize)]
struct SilentSource {
    source: String,
    last_event: Timestamp,
}

#[derive(Deserialize)]
struct Loss {
    source: Option<String>,
    gaps: u64,
    dropped: Option<u64>,
    first_time: Timestamp,
    last_time: Timestamp,
}

impl Trust {
    pub(crate) async fn assess(
        engine: &Engine,
        scope: &Scope,
        verified: &Verified,
        coverage: &Coverage,
        detected: &Detected,
        overrides: &[Override],
    ) -> Result<Self> {
        let (mut checks, reports) = (Vec::new(), [&verified.integrity].into_iter().chain(&verified.others));
        for (integrity, ledger) in reports.zip(engine.store().members().map(|member| member.ledger())) {
            let mut own = [verification(integrity, scope), witnesses(integrity, &verified.witnesses, ledger)];
            own.iter_mut()
                .filter(|_| !verified.others.is_empty())
                .for_each(|it| it.name += &format!(" of {}", ledger.origin()));
            checks.extend(own);
        }
        let changed = verified.later_changes.iter().filter(|since| !since.changes.is_empty());
        checks.extend(changed.map(|since| later_changes(since, engine.store().is_as_of())));
        checks.extend([
            collectors(engine, scope, coverage, detected).await?,
            gaps(engine, scope, coverage).await?,
            visibility(coverage),
            rules(detected, overrides),
        ]);
        Ok(Self { confidence: checks.iter().map(|check| check.confidence).max().unwrap_or(Good), checks })
    }

    /// Lowers the witness checks because `file` came with the data: whoever made the copy could have made up its witnesses.
    pub fn distrust_witnesses_named_in(&mut self, file: &Path) {
        for check in self.checks.iter_mut().filter(|it| it.name.starts_with(WITNESSES) && it.confidence == Good) {
            check.confidence = Limited;
            check.summary += &format!(
                " Their keys come from {}, inside the data, so nothing shows that they are independent. Give --config a file of your own.",
                file.display()
            );
            self.confidence = self.confidence.max(Limited);
        }
    }
}

fn check(name: &str, confidence: Confidence, summary: String, mut details: Vec<String>) -> TrustCheck {
    if details.len() > MAX_DETAILS {
        let more = details.split_off(MAX_DETAILS - 1).len();
        details.push(format!("And {} more.", grouped(more as u64)));
    }
    TrustCheck { name: name.into(), confidence, summary, details }
}

fn verification(integrity: &verify::Report, scope: &Scope) -> TrustCheck {
    let confidence = match integrity.verdict {
        Verdict::Intact => Good,
        Verdict::Unanchored => Limited,
        Verdict::Damaged | Verdict::CouldNotCheck => Impaired,
    };
    let [records, files] = [counted(integrity.records, "record"), counted(integrity.snapshot_files, "snapshot file")];
    let summary = match confidence {
        Impaired => format!("{}.", integrity.headline()),
        _ => format!("{}. {records} and {files} match their signed hashes.", integrity.headline()),
    };
    // The witnesses have a check of their own, and earlier reports have told of earlier removals.
    let mut rest = integrity.clone();
    rest.cosigned.clear();
    rest.orders.retain(|order| order.seq >= scope.first_seq());
    let remarks = integrity.damage.iter().map(ToString::to_string).chain(rest.remarks());
    check("Verification", confidence, summary, remarks.map(|remark| format!("Note: {remark}.")).collect())
}

fn later_changes(since: &LaterChanges, is_as_of: bool) -> TrustCheck {
    let advice = match is_as_of {
        true => "This report leaves out whatever was sealed after its own checkpoint",
        false => "This report has them; make it with --as-of to leave them out",
    };
    let details = since.changes.iter().map(|change| format!("Changed: {}.", change.summary)).collect();
    check("Later changes", Limited, format!("{}. {advice}.", since.headline()), details)
}

fn witnesses(integrity: &verify::Report, names: &[String], ledger: &Ledger) -> TrustCheck {
    if names.is_empty() {
        let summary = "None is configured, so no second party vouches for this history.";
        return check(WITNESSES, Limited, summary.into(), Vec::new());
    }
    let judge = |name: &String| {
        let Some(cosigned) = integrity.cosigned.iter().find(|it| it.witness == *name) else {
            return (false, format!("{name} has cosigned nothing."));
        };
        let waiting_since = ledger.block(cosigned.blocks).ok().flatten().map(|block| block.header().time());
        let late = waiting_since.filter(|since| Timestamp::now().duration_since(*since) > MAX_WITNESS_LAG);
        let lag = late.map_or(String::new(), |since| format!(", but nothing sealed since {}", minute(since)));
        let blocks = counted(cosigned.blocks, "block");
        (late.is_none(), format!("{name} cosigned the first {blocks} at {}{lag}.", minute(cosigned.time)))
    };
    let (are_current, details): (Vec<bool>, Vec<String>) = names.iter().map(judge).unzip();
    let current = are_current.iter().filter(|is_current| **is_current).count();
    let confidence = if current == details.len() { Good } else { Impaired };
    check(WITNESSES, confidence, format!("{current} of {} up to date.", details.len()), details)
}

async fn collectors(engine: &Engine, scope: &Scope, coverage: &Coverage, detected: &Detected) -> Result<TrustCheck> {
    // Whether or not anyone has closed the finding, the data is missing.
    let covered = Period { since: coverage.first_event, until: scope.event_times().until };
    let is_silence =
        |it: &&Finding| it.rule == SILENCE_RULE && it.details.get("signal").is_some_and(|signal| signal == "silent");
    let silences = detected.findings.iter().filter(is_silence).filter(|it| coverage.events > 0 && covered.overlaps(it));
    let mut troubles: Vec<String> = silences.map(|finding| finding.summary.clone()).collect();
    // The rule compares sources with each other, so it misses all of them stopping at once.
    if let Some(previous) = scope.previous() {
        let mut parameters = scope.parameters();
        parameters.insert("previous_seq".into(), Parameter::Whole(previous.sealed.first_seq as i64));
        parameters.insert("lately".into(), Parameter::time(Timestamp::now() - RETIRED_AFTER));
        let silent: Vec<SilentSource> = engine.rows(sql::SILENT_SOURCES, &parameters).await?;
        troubles.extend(silent.iter().map(|it| {
            format!("{} sent nothing for this report. Its last event was at {}.", it.source, minute(it.last_event))
        }));
    }
    let (mut stops, is_alone) = (Vec::new(), engine.store().members().count() == 1);
    for ledger in engine.store().members().map(|member| member.ledger()) {
        let (problems, own_stops) = serve_history(ledger, scope)?;
        let named = |text: String| if is_alone { text } else { format!("{}: {text}", ledger.origin()) };
        troubles.extend(problems.into_iter().map(named));
        stops.extend(own_stops.into_iter().map(named));
    }

    let mut sources: Vec<_> = coverage.sources.iter().map(|it| &it.source).collect();
    sources.dedup();
    let heard = format!("{} sent events", counted(sources.len() as u64, "source"));
    let (confidence, summary) = if coverage.events == 0 {
        (Impaired, "No source sent any event.".into())
    } else if !troubles.is_empty() {
        (Impaired, format!("{heard}, with {}.", counted(troubles.len() as u64, "interruption")))
    } else if !detected.ran.iter().any(|rule| rule == SILENCE_RULE) {
        (Limited, format!("{heard}. The rule {SILENCE_RULE} did not run, so one could have stopped unseen."))
    } else {
        (if stops.is_empty() { Good } else { Limited }, format!("{heard}, and none fell silent."))
    };
    Ok(check("Collectors", confidence, summary, [troubles, stops].concat()))
}

/// Reads the heartbeats. Returns the sources' problems at the last one, and the times when `serve` was down.
fn serve_history(ledger: &Ledger, scope: &Scope) -> Result<(Vec<String>, Vec<String>)> {
    let period = scope.period();
    let (mut problems, mut stops, mut restarted) = (None, Vec::new(), None);
    for block in ledger.blocks_of(Class::Notes).rev() {
        let block = &block?;
        let time = block.header().time();
        if period.until.is_some_and(|until| time >= until) {
            continue;
        }
        let is_covered = period.since.is_none_or(|since| time >= since);
        if !is_covered && restarted.is_none() {
            break;
        }
        for record in ledger.read(block)?.records() {
            let Some(beat) = record.parse::<Heartbeat>(Heartbeat::TYPE)? else { continue };
            let how = if beat.state == ServeState::Stopped { "was stopped at" } else { "ended abruptly after" };
            match restarted.take() {
                Some(back) => stops.push(format!("serve {how} {}, and was back at {}.", minute(time), minute(back))),
                None if problems.is_none() && beat.state == ServeState::Stopped => {
                    stops.push(format!("serve {how} {}.", minute(time)));
                }
                None => {}
            }
            restarted = (is_covered && beat.state == ServeState::Started).then_some(time);
            let described = |(source, problem): (String, Option<String>)| Some(format!("{source}: {}.", problem?));
            problems.get_or_insert_with(|| beat.sources.into_iter().filter_map(described).collect());
        }
    }
    stops.reverse();
    Ok((problems.unwrap_or_default(), stops))
}

async fn gaps(engine: &Engine, scope: &Scope, coverage: &Coverage) -> Result<TrustCheck> {
    let losses: Vec<Loss> = engine.rows(sql::GAPS, &scope.parameters()).await?;
    let (gaps, unparsed) = (total(coverage, |it| it.gaps), total(coverage, |it| it.unparsed));
    let described = |loss: &Loss| {
        let dropped = loss.dropped.map_or(String::new(), |it| format!(", of at least {}", counted(it, "event")));
        let (source, gaps) = (loss.source.as_deref().unwrap_or("A source"), counted(loss.gaps, "gap"));
        format!("{source} reported {gaps} from {} to {}{dropped}.", minute(loss.first_time), minute(loss.last_time))
    };
    let confidence = match (gaps, unparsed) {
        (0, 0) => Good,
        (0, _) => Limited,
        _ => Impaired,
    };
    let summary = format!("{} reported, and {} could not be read.", counted(gaps, "gap"), counted(unparsed, "line"));
    Ok(check("Gaps", confidence, summary, losses.iter().map(described).collect()))
}

fn visibility(coverage: &Coverage) -> TrustCheck {
    let (with_query, requests) = (total(coverage, |it| it.with_query), total(coverage, |it| it.requests));
    let (with_size, transfers) = (total(coverage, |it| it.with_upload_size), total(coverage, |it| it.transfers));
    let share = |what: &str, part: u64, whole: u64, noun: &str| match whole {
        0 => format!("There were no {noun}s."),
        _ => format!("The {what} was visible in {} of {}.", percent(part, whole), counted(whole, noun)),
    };
    let shares =
        [share("query", with_query, requests, "request"), share("upload size", with_size, transfers, "transfer")];
    let is_whole = requests > 0 && with_query == requests && with_size == transfers;
    check("Visibility", if is_whole { Good } else { Limited }, shares.join(" "), Vec::new())
}

fn rules(detected: &Detected, overrides: &[Override]) -> TrustCheck {
    let altered: BTreeSet<_> = overrides.iter().filter(|it| it.alters_a_rule()).flat_map(|it| &it.rules).collect();
    let mut summary = format!("{} ran", counted(detected.ran.len() as u64, "rule"));
    summary += &match detected.broken.len() {
        0 => ".".into(),
        broken => format!(", and {broken} could not."),
    };
    if !altered.is_empty() {
        summary += &format!(
            " Findings may be missing, with {} off, replaced or retuned.",
            counted(altered.len() as u64, "rule")
        );
    }
    let confidence = match () {
        () if !detected.broken.is_empty() || detected.ran.is_empty() => Impaired,
        () if !altered.is_empty() => Limited,
        () => Good,
    };
    let mut check = check("Detections", confidence, summary, detected.broken.clone());
    // Overrides are never truncated, or harmless ones could hide the one that matters.
    check.details.extend(overrides.iter().map(ToString::to_string));
    check
}

fn total(coverage: &Coverage, count: fn(&SourceCoverage) -> u64) -> u64 {
    coverage.sources.iter().map(count).sum()
}

fn minute(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M").to_string()
}
