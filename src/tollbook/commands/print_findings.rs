//! Printing a list of findings: a paragraph for each case, or a row for each finding.

use anyhow::Result;
use serde_json::{Value, json};
use tollbook_detect::{Override, RuleSet};
use tollbook_engine::Store;
use tollbook_engine::findings::{Corroboration, Standing, unlike_the_lead};
use tollbook_report::{Briefing, Briefings};
use tollbook_schemas::{Finding, Status};
use tollbook_text::counted;
use tollbook_writer::Home;

use crate::rows::{Format, Output};
use crate::shared::print;
use crate::wrap;

/// How many of a case's other kinds of finding are quoted under its lead.
const SHOWN_VARIANTS: usize = 3;
const COLUMNS: [&str; 24] = [
    "id",
    "rule",
    "severity",
    "status",
    "run_id",
    "task",
    "host",
    "first_time",
    "last_time",
    "summary",
    "details",
    "evidence",
    "evidence_count",
    "overrides",
    "case_id",
    "actor",
    "resolution",
    "person",
    "repo",
    "credential",
    "run_credentials",
    "recorded",
    "link",
    "next_steps",
];

/// Prints the findings of one store.
pub(super) struct FindingPrinter<'a> {
    pub home: &'a Home,
    pub store: &'a Store,
    pub rules: &'a RuleSet,
    /// Known only for findings that have just been made.
    pub overrides: Option<&'a [Override]>,
    /// The findings that a filter left out. They still corroborate those that are printed.
    pub filtered_out: &'a [Standing<'a>],
}

/// As [`FindingPrinter::print_open`], with the configured rules.
pub(super) fn print_findings(home: &Home, findings: &[Standing], output: Output) -> Result<()> {
    FindingPrinter::new(home, &home.store()?, &home.settings.readable_rules()?).print_open(findings, output)
}

impl<'a> FindingPrinter<'a> {
    pub(super) fn new(home: &'a Home, store: &'a Store, rules: &'a RuleSet) -> Self {
        Self { home, store, rules, overrides: None, filtered_out: &[] }
    }

    /// For people, the cases that need attention. For programs, every finding, with its status.
    pub(super) fn print_open(&self, findings: &[Standing], output: Output) -> Result<()> {
        let is_shown = |it: &Standing| output.format != Format::Table || it.status.needs_attention();
        self.print(&findings.iter().copied().filter(is_shown).collect::<Vec<_>>(), output)
    }

    pub(super) fn print(&self, findings: &[Standing], output: Output) -> Result<()> {
        match output.format {
            Format::Table => self.print_first_cases(findings, usize::MAX),
            _ => output.values(&COLUMNS, self.rows(findings)?),
        }
    }

    /// Each finding as a JSON object, with its status and its briefing.
    pub(super) fn rows(&self, findings: &[Standing]) -> Result<Vec<Value>> {
        let briefings = self.briefings(findings)?;
        let row = |Standing { finding, status, resolution, .. }: &Standing| {
            let mut row = briefings.of(finding).added_to(finding);
            row["status"] = json!(status);
            row["resolution"] = json!(resolution);
            row["overrides"] = json!(self.overrides.map(|all| overrides_of(&finding.rule, all)));
            row
        };
        Ok(findings.iter().map(row).collect())
    }

    /// The most urgent come first.
    pub(super) fn print_first_cases(&self, findings: &[Standing], mut limit: usize) -> Result<()> {
        let briefings = self.briefings(findings)?;
        let corroboration =
            Corroboration::of(findings.iter().chain(self.filtered_out).map(|it| (it.finding, it.status)));
        let mut ranked = findings.to_vec();
        ranked.sort_by_cached_key(|it| corroboration.rank(it.finding, it.status));
        for mut story in corroboration.stories(ranked, |it| (it.finding, it.status)) {
            story.truncate(limit);
            limit -= story.len();
            let is_told_as_one = story.len() > 1;
            if is_told_as_one {
                let Standing { finding, status, .. } = story[0][0];
                let (actor, rules) = (finding.actor.as_deref(), corroboration.other_rules(finding, status).len() + 1);
                let heading = format!("{rules} rules report {}, which ranks it higher:", actor.unwrap_or_default());
                wrap::paragraph("", &heading)?;
            }
            let indent = if is_told_as_one { "  " } else { "" };
            story.iter().try_for_each(|case| print_case(case, &briefings.of(case[0].finding), indent))?;
        }
        Ok(())
    }

    pub(super) fn briefings(&self, findings: &[Standing]) -> Result<Briefings<'a>> {
        let console_url = self.home.settings.console_url.as_deref();
        Ok(Briefings::load(self.store, findings.iter().map(|it| it.finding), self.rules, console_url)?)
    }
}

/// `person dev-17 · repository acme/shop`, or `None` if nothing of the kind is known.
pub(super) fn facts_line(briefing: &Briefing) -> Option<String> {
    let facts: Vec<String> = briefing.facts().iter().map(|(label, value)| format!("{label} {value}")).collect();
    (!facts.is_empty()).then(|| facts.join(" · "))
}

/// The first finding of `case` speaks for it.
fn print_case(case: &[Standing], briefing: &Briefing, indent: &str) -> Result<()> {
    let Standing { finding, status, resolution, .. } = case[0];
    let Finding { id, rule, case_id, summary, .. } = finding;
    let status = match resolution {
        Some(resolution) => format!("  ({resolution})"),
        None if status == Status::Open => String::new(),
        None => format!("  ({status})"),
    };
    let (severity, time) = (finding.severity.as_str().to_uppercase(), finding.first_time.strftime("%Y-%m-%d %H:%M"));
    print::line(format!("{indent}{severity:<8}  {id}  {time}  {rule}{status}"))?;
    let margin = format!("{indent}          ");
    wrap::paragraph(&margin, summary)?;
    facts_line(briefing).map_or(Ok(()), |facts| wrap::paragraph(&margin, &facts))?;
    for other in unlike_the_lead(case).into_iter().take(SHOWN_VARIANTS) {
        wrap::paragraph(&margin, &format!("Also: {}", other.summary))?;
    }
    if case.len() > 1 {
        let others = counted(case.len() as u64 - 1, "more finding");
        wrap::advice(&margin, &format!("And {others} in case {case_id}. `tollbook finding {case_id}` lists them."))?;
    }
    briefing.link.as_ref().map_or(Ok(()), |link| print::line(format!("{margin}{link}")))
}

fn overrides_of(rule: &str, overrides: &[Override]) -> Value {
    overrides.iter().filter(|it| it.rules.iter().any(|id| id == rule)).map(|it| json!(it)).collect()
}
