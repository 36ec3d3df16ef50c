//! A report as HTML, Markdown or JSON. Every value is escaped on its way into a page.

use std::collections::HashSet;
use std::path::Path;

use jiff::Timestamp;
use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, Value};
use serde::Serialize;
use tollbook_engine::findings::Corroboration;
use tollbook_engine::{Error, Result};
use tollbook_schemas::{ReportFormat as Format, Severity, Status};
use tollbook_text::{counted, format_bytes, grouped, printable};

use crate::chart::{self, Chart};
use crate::findings::{Change, Reported};
use crate::report::Report;
use crate::{coverage, markdown};

/// A list shows at most this many cases, and counts the rest. Urgent cases are always shown.
const MAX_SHOWN_CASES: usize = 200;
const MAX_NAMED_ACTORS: usize = 10;

/// The findings of these rules are shown as advice on the allowlist.
const ADVISING_RULES: [&str; 2] = ["broad_allowlist", "stale_rule"];

/// The values that the templates read.
#[derive(Serialize)]
struct Page<'r> {
    report: &'r Report,
    counts: Vec<(Severity, usize)>,
    open_cases: usize,
    /// The confirmed cases, and then the critical ones.
    urgent: Shown<'r>,
    confirmed_cases: usize,
    fresh: Shown<'r>,
    continuing: Shown<'r>,
    closed: Shown<'r>,
    advice: Shown<'r>,
    settled: usize,
    bucket: String,
    uploads_chart: Option<Chart>,
    requests_chart: Option<Chart>,
}

/// The cases that a list shows, and how many it has in all.
#[derive(Serialize)]
struct Shown<'r> {
    cases: Vec<ShownCase<'r>>,
    count: usize,
}

#[derive(Serialize)]
struct ShownCase<'r> {
    /// Its most urgent finding.
    #[serde(flatten)]
    lead: &'r Reported,
    findings: usize,
    new_findings: usize,
    confirmed_findings: usize,
    /// The first few actors. `actor_count` counts them all.
    actors: Vec<&'r str>,
    actor_count: usize,
    /// The other rules that report the lead finding's actor.
    other_rules: Vec<&'r str>,
    /// The lead finding's person, repository and credential.
    facts: Vec<(&'static str, String)>,
}

/// The format that a file's name asks for.
pub fn format_of(path: &Path) -> Result<Format> {
    match path.extension().map(|extension| extension.to_string_lossy().to_lowercase()).as_deref() {
        Some("html" | "htm") => Ok(Format::Html),
        Some("md" | "markdown") => Ok(Format::Markdown),
        Some("json") => Ok(Format::Json),
        _ => Err(Error::Invalid(format!(
            "{} must end in .html, .md or .json, which chooses the report's format",
            path.display()
        ))),
    }
}

impl Report {
    /// The report as the text of a file.
    pub fn render(&self, format: Format) -> Result<String> {
        let rendered = match format {
            Format::Json => {
                serde_json::to_string_pretty(self).map(|json| json + "\n").map_err(|cause| cause.to_string())
            }
            Format::Html => {
                self.fill(include_str!("templates/report.html"), escape_html).map_err(|cause| format!("{cause:#}"))
            }
            Format::Markdown => {
                self.fill(include_str!("templates/report.md"), markdown::escape).map_err(|cause| format!("{cause:#}"))
            }
        };
        rendered.map_err(|cause| Error::Invalid(format!("cannot render the report: {cause}")))
    }

    fn fill(&self, template: &str, escape: fn(&str) -> String) -> Result<String, minijinja::Error> {
        let mut pages = Environment::new();
        pages.set_auto_escape_callback(|_| AutoEscape::None);
        pages.set_formatter(move |out, _, value| {
            let text = if value.is_none() { String::new() } else { value.to_string() };
            Ok(out.write_str(&if value.is_safe() { text } else { escape(&printable(&text)) })?)
        });
        pages.add_filter("grouped", |number: u64| grouped(number));
        pages.add_filter("counted", |number: u64, noun: &str| counted(number, noun));
        pages.add_filter("bytes", |bytes: Option<i64>| {
            bytes.map_or("unknown".into(), |bytes| format_bytes(bytes as f64))
        });
        pages.add_filter(
            "of",
            |part: u64, whole: u64| if whole == 0 { "–".into() } else { coverage::percent(part, whole) },
        );
        pages.add_filter("time", |time: &str| {
            time.parse::<Timestamp>().map_or(time.into(), |time| time.strftime("%Y-%m-%d %H:%M:%S").to_string())
        });

        // For a command in a Markdown code span, where nothing is escaped.
        pages.add_filter("verbatim", |code: &str| Value::from_safe_string(printable(code).into_owned()));
        pages.add_template("chart.html", chart::TEMPLATE)?;

        let (advice, others): (Vec<_>, Vec<_>) =
            cases(self.open_findings()).partition(|it| ADVISING_RULES.contains(&it.lead.finding.rule.as_str()));
        let (mut urgent, others): (Vec<_>, Vec<_>) = others.into_iter().partition(ShownCase::is_urgent);
        urgent.sort_by_key(|it| it.confirmed_findings == 0);
        let (fresh, continuing): (Vec<_>, Vec<_>) =
            others.into_iter().partition(|it| it.new_findings > 0 || self.name.is_none());
        let closed = cases(self.findings.iter().filter(|it| it.change == Some(Change::Closed))).collect();
        let page = Page {
            report: self,
            counts: self.counts(),
            open_cases: cases(self.open_findings()).count(),
            confirmed_cases: urgent.iter().filter(|it| it.confirmed_findings > 0).count(),
            urgent: shown(urgent),
            fresh: shown(fresh),
            continuing: shown(continuing),
            closed: shown(closed),
            advice: shown(advice),
            settled: self.findings.iter().filter(|it| it.settled.is_some() && it.change.is_none()).count(),
            bucket: format!("{:#}", jiff::SignedDuration::from_secs(self.traffic.bucket_seconds)),
            uploads_chart: self.traffic.uploads_chart(),
            requests_chart: self.traffic.requests_chart(),
        };
        pages.render_str(template, Value::from(Serde(page)))
    }
}

impl ShownCase<'_> {
    fn is_urgent(&self) -> bool {
        let Reported { finding, status, .. } = self.lead;
        self.confirmed_findings > 0 || (finding.severity == Severity::Critical && status.needs_attention())
    }
}

/// Groups findings into cases, keeping their order but for the cases of one story, which come together.
fn cases<'r>(findings: impl Iterator<Item = &'r Reported>) -> impl Iterator<Item = ShownCase<'r>> {
    let findings: Vec<_> = findings.collect();
    let corroboration = Corroboration::of(findings.iter().copied().map(|it| (&it.finding, it.status)));
    let stories = corroboration.stories(findings, |&it| (&it.finding, it.status));
    stories.into_iter().flatten().map(move |members| {
        let other_rules = corroboration.other_rules(&members[0].finding, members[0].status);
        let mut seen = HashSet::new();
        let actors = members.iter().filter_map(|it| it.finding.actor.as_deref()).filter(|actor| seen.insert(*actor));
        let mut actors: Vec<&str> = actors.collect();
        actors.truncate(MAX_NAMED_ACTORS);
        let new_findings = members.iter().filter(|it| it.change == Some(Change::New)).count();
        ShownCase {
            lead: members[0],
            findings: members.len(),
            new_findings,
            confirmed_findings: members.iter().filter(|it| it.status == Status::Confirmed).count(),
            actors,
            actor_count: seen.len(),
            other_rules,
            facts: members[0].briefing.facts(),
        }
    })
}

fn shown(mut cases: Vec<ShownCase<'_>>) -> Shown<'_> {
    let count = cases.len();
    cases.truncate(MAX_SHOWN_CASES.max(cases.iter().take_while(|it| it.is_urgent()).count()));
    Shown { cases, count }
}

fn escape_html(text: &str) -> String {
    minijinja::HtmlEscape(text).to_string()
}
