//! One finding, with its first events.

use anyhow::Result;
use jiff::Timestamp;
use serde_json::{Value, json};
use tollbook_engine::findings::{Standing, target_of};
use tollbook_engine::{Check, Engine, Store};
use tollbook_ledger::{Class, Ledger, Ranges};
use tollbook_report::story::calls_behind;
use tollbook_report::unicode_name;
use tollbook_schemas::{Event, Finding, Record};
use tollbook_text::counted;
use tollbook_writer::Home;

use super::print_findings::FindingPrinter;
use crate::rows::{Format, Output};
use crate::shared::print;
use crate::{DONE, wrap};

const SHOWN_EVENTS: usize = 10;
const SHOWN_STORY: usize = 20;
const MAX_WHAT_CHARS: usize = 200;

/// Show one recorded finding in full, or a case with its most urgent finding
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tollbook finding 3f2b8c1e")]
pub(super) struct Show {
    /// The id of a finding or a case, or the start of it
    id: String,

    #[command(flatten)]
    output: Output,
}

impl Show {
    pub(super) async fn run(self, home: &Home) -> Result<u8> {
        let store = Store::open(&home.data)?;
        let book = store.findings()?;
        let now = Timestamp::now();
        let standing = book.standing(book.find_lead(&self.id, now)?, now);
        let Standing { finding, status, resolution, triage } = standing;
        let (case, is_case) = (book.case(&finding.case_id, now), book.find_case(&self.id)?.is_some());
        let rules = home.settings.readable_rules()?;
        let printer = FindingPrinter::new(home, &store, &rules);
        if self.output.format != Format::Table {
            let findings = if is_case { &case[..] } else { std::slice::from_ref(&standing) };
            return printer.print(findings, self.output).map(|()| DONE);
        }
        print::line(format!("{} {} {}", finding.severity.as_str().to_uppercase(), finding.rule, finding.id))?;
        wrap::paragraph("", &finding.summary)?;
        let briefing = printer.briefings(&[standing])?.of(finding);
        let cited = |(origin, seqs): (&str, Vec<u64>)| match Ranges::from_iter(seqs) {
            seqs if origin == store.ledger().origin() => seqs.to_string(),
            seqs => format!("{seqs} of {origin}"),
        };
        let seqs = finding.evidence_by_ledger().into_iter().map(cited).collect::<Vec<_>>().join("; ");
        let own = json!({
            "case": format!("{} ({})", finding.case_id, counted(case.len() as u64, "finding")),
            "status": status, "resolution": resolution, "triaged_by": triage.map(|it| &it.by), "note": triage.map(|it| &it.note), "run": finding.run_id, "task": finding.task,
            "host": finding.host, "reads as": finding.host.as_deref().and_then(unicode_name),
            "first_time": finding.first_time, "last_time": finding.last_time, "events": finding.evidence_count,
            "seq": (!seqs.is_empty()).then_some(seqs),
        });
        print::line("")?;
        briefing.facts().iter().try_for_each(|(label, value)| wrap::field(label, value))?;
        briefing.link.iter().try_for_each(|link| wrap::field("page", link))?;
        for (name, value) in
            own.as_object().into_iter().flatten().chain(&finding.details).filter(|(_, value)| !value.is_null())
        {
            match value.as_str() {
                // A command stays on one line, so that it can be pasted.
                Some(command) if command.starts_with("tollbook ") => print::line(format!("  {name:<19} {command}"))?,
                text => wrap::field(name, &text.map_or_else(|| value.to_string(), str::to_owned))?,
            }
        }
        print_events(store.ledger(), finding, self.output)?;
        let engine = Engine::new(store.clone(), home.settings.engine_options(Check::Size)?)?;
        print_calls(store.ledger(), finding, calls_behind(&engine, finding).await?)?;
        if is_case {
            print_case(&case, self.output)?;
        }
        print_story(finding, book.findings().map(|it| book.standing(it, now)))?;
        if let Ok(rule) = rules.get(&finding.rule) {
            print::line("")?;
            wrap::advice("Next: ", &briefing.next_steps)?;
            if !rule.attack.is_empty() {
                print::line(format!("ATT&CK: {}", rule.attack.join(", ")))?;
            }
        }
        Ok(DONE)
    }
}

/// Prints the findings of the same run or session that need attention, if there are others.
fn print_story<'b>(finding: &Finding, all: impl Iterator<Item = Standing<'b>>) -> Result<()> {
    let Some(actor) = &finding.actor else { return Ok(()) };
    let own = all.filter(|it| it.finding.actor == finding.actor && it.status.needs_attention());
    let mut story: Vec<&Finding> = own.map(|it| it.finding).collect();
    if story.iter().all(|it| it.id == finding.id) {
        return Ok(());
    }
    story.sort_by_key(|it| (it.first_time, &it.id));
    print::line("")?;
    print::line(format!("{actor} has {}, in order of time:", counted(story.len() as u64, "open finding")))?;
    story.into_iter().take(SHOWN_STORY).try_for_each(|Finding { first_time, severity, id, rule, summary, .. }| {
        let margin = format!("  {}  {:<8}  {id}  ", first_time.strftime("%H:%M:%S"), severity.as_str());
        wrap::paragraph(&margin, &format!("{rule}: {summary}"))
    })
}

fn print_case(case: &[Standing], output: Output) -> Result<()> {
    let rows = case.iter().map(|Standing { finding, status, resolution, .. }| {
        json!({
            "finding": finding.id, "severity": finding.severity, "status": resolution.map_or(status.as_str(), |it| it.as_str()),
            "actor": finding.actor, "task": finding.task, "host": finding.host, "first_time": finding.first_time,
            "rule": finding.rule, "target": target_of(finding), "events": finding.evidence_count, "size": finding.size(),
        })
    });
    print::line("")?;
    let columns =
        ["finding", "severity", "status", "actor", "task", "rule", "host", "target", "first_time", "events", "size"];
    output.values(&columns, rows)
}

/// Prints a finding's events from the ledger, not from a snapshot.
fn print_events(ledger: &Ledger, finding: &Finding, output: Output) -> Result<()> {
    let (seqs, mut rows) = (finding.evidence_in(ledger.origin()).take(SHOWN_EVENTS).collect::<Ranges>(), Vec::new());
    ledger.for_each_record(Class::Events, &seqs, |record| {
        if let Some(mut event) = record.parse::<Event>(Event::TYPE)? {
            finding.withhold_pieces(&mut event);
            rows.push(row(record.seq, &event));
        }
        Ok(())
    })?;
    if rows.is_empty() {
        return Ok(());
    }
    let (shown, all) = (rows.len() as u64, finding.evidence_count);
    print::line("")?;
    output.values(&["seq", "time", "kind", "destination", "what", "verdict", "bytes_out"], rows)?;
    if shown < all {
        let more =
            format!("`tollbook evidence --finding {} -o FILE` saves up to {}", finding.id, Finding::MAX_EVIDENCE);
        print::line(format!("{shown} of {}. {more}.", counted(all, "event")))?;
    }
    Ok(())
}

/// Prints the tool calls with these `seq`s.
fn print_calls(ledger: &Ledger, finding: &Finding, seqs: Vec<u64>) -> Result<()> {
    let mut lines = Vec::new();
    ledger.for_each_record(Class::Events, &seqs.into_iter().take(SHOWN_EVENTS).collect(), |record| {
        if let Some(mut call) = record.parse::<Event>(Event::TYPE)? {
            finding.withhold_pieces(&mut call);
            let [tool, id, host] =
                [&call.tool, &call.call_id, &call.host].map(|text| text.as_deref().unwrap_or_default());
            lines.push(format!("  {tool} {id} (seq {}): {host}{}", record.seq, what(&call)));
        }
        Ok(())
    })?;
    if !lines.is_empty() {
        print::line("")?;
        print::line(format!("Caused by {}:", counted(lines.len() as u64, "tool call")))?;
    }
    lines.into_iter().try_for_each(print::line)
}

fn what(event: &Event) -> String {
    let query = event.query.as_deref().filter(|query| !query.is_empty()).map(|query| format!("?{query}"));
    let target = format!("{}{}", event.path.as_deref().unwrap_or_default(), query.unwrap_or_default());
    let parts = [
        event.method.as_deref(),
        Some(&target),
        event.command.as_deref().or(event.process.as_deref()).or(event.file.as_deref()),
    ];
    let mut what = parts.into_iter().flatten().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ");
    if let Some((end, _)) = what.char_indices().nth(MAX_WHAT_CHARS) {
        what.replace_range(end.., "…");
    }
    what
}

fn row(seq: u64, event: &Event) -> Value {
    json!({
        "seq": seq, "time": event.time, "kind": event.kind, "destination": event.host.as_ref().or(event.dst_ip.as_ref()),
        "what": what(event), "verdict": event.verdict, "bytes_out": event.bytes_out,
    })
}
