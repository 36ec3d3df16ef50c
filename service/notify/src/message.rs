//! What a message says: as JSON for programs, and as defanged text for people.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use tollbook_ledger::Hash;
use tollbook_report::{Briefing, Change, Trust, next_steps};
use tollbook_schemas::{Confidence, Finding, ReportFormat, SealedReport, Severity, Status};
use tollbook_text::{counted, grouped, printable};

/// The most characters quoted of any text that an agent can choose.
const MAX_QUOTED_CHARS: usize = 500;
const MAX_NAME_CHARS: usize = 80;
/// A larger file would get an e-mail or a request refused whole.
const MAX_SENT_FILE_BYTES: usize = 5 << 20;

pub(crate) struct Message {
    pub id: String,
    pub origin: String,
    pub time: Timestamp,
    pub content: Content,
}

pub(crate) enum Content {
    /// The most severe first. Only digests, for people, have more than one.
    Findings(Vec<Alerted>),
    /// A report. It has no excerpt and no files if an erasure or a pruning has removed them.
    Report {
        seq: u64,
        sealed: Box<SealedReport>,
        excerpt: Option<ReportExcerpt>,
        files: Vec<File>,
    },
    Failure {
        report: String,
        cause: String,
    },
    RuleFailure {
        rule: String,
        cause: String,
    },
    Test,
}

/// The lead finding of a case.
pub(crate) struct Alerted {
    pub finding: Finding,
    pub briefing: Briefing,
    /// How many of the case's findings need attention.
    pub case_findings: u64,
}

/// A part of a message for people.
pub(crate) struct Paragraph {
    /// Defanged.
    pub text: String,
    /// A page of the console. It holds no text from events.
    pub link: Option<String>,
}

pub(crate) struct File {
    pub name: String,
    pub format: ReportFormat,
    pub content: String,
}

/// What a message quotes of a JSON report.
#[derive(Deserialize)]
pub(crate) struct ReportExcerpt {
    trust: Trust,
    findings: Vec<Quoted>,
}

#[derive(Deserialize)]
struct Quoted {
    id: String,
    #[serde(default)]
    case_id: Option<String>,
    rule: String,
    severity: Severity,
    summary: String,
    status: Status,
    change: Option<Change>,
    #[serde(flatten)]
    briefing: Briefing,
}

impl From<String> for Paragraph {
    fn from(text: String) -> Self {
        Self { text, link: None }
    }
}

impl File {
    pub(crate) fn is_sendable(&self) -> bool {
        self.content.len() <= MAX_SENT_FILE_BYTES
    }
}

impl Message {
    pub(crate) fn kind(&self) -> &'static str {
        match self.content {
            Content::Findings(_) => "finding.alerted",
            Content::Report { .. } => "report.sealed",
            Content::Failure { .. } => "report.failed",
            Content::RuleFailure { .. } => "rule.failed",
            Content::Test => "delivery.test",
        }
    }

    pub(crate) fn files(&self) -> &[File] {
        if let Content::Report { files, .. } = &self.content { files } else { &[] }
    }

    /// The message as JSON. Its text is exact, and the receiver must escape it.
    pub(crate) fn json(&self) -> Value {
        let mut data = match &self.content {
            Content::Findings(findings) => {
                let first = findings.first();
                json!({"finding": first.map(|it| it.briefing.added_to(&it.finding)), "case_findings": first.map(|it| it.case_findings)})
            }
            Content::Report { seq, sealed, excerpt, files } => {
                let described = |file: &File| json!({"name": file.name, "format": file.format, "content": file.is_sendable().then_some(&file.content)});
                let files: Vec<Value> = files.iter().map(described).collect();
                json!({"seq": seq, "report": sealed, "files": files, "text_removed": excerpt.is_none()})
            }
            Content::Failure { report, cause } => json!({"name": report, "cause": cause}),
            Content::RuleFailure { rule, cause } => json!({"rule": rule, "cause": cause}),
            Content::Test => json!({}),
        };
        data["origin"] = json!(self.origin);
        json!({"type": self.kind(), "id": self.id, "timestamp": self.time, "data": data})
    }

    /// One line, with no text from events in it.
    pub(crate) fn title(&self) -> String {
        let title = match &self.content {
            Content::Findings(findings) => match &findings[..] {
                [Alerted { finding, case_findings, .. }] => {
                    let severity = finding.severity.as_str().to_uppercase();
                    match case_findings {
                        1 => format!("{severity} finding, {}", finding.rule),
                        count => format!("{severity} case of {}, {}", counted(*count, "finding"), finding.rule),
                    }
                }
                all => {
                    let severities = tally(all.iter().map(|it| std::cmp::Reverse(it.finding.severity)), |it| it.0);
                    let is_plain = all.iter().all(|it| it.case_findings == 1);
                    format!("{} ({severities})", counted(all.len() as u64, if is_plain { "finding" } else { "case" }))
                }
            },
            Content::Report { sealed, .. } => {
                let warning = if sealed.confidence == Confidence::Impaired { ", data impaired" } else { "" };
                format!("report {}, {}{warning}", sealed.name, counted(sealed.counts.new_findings, "new finding"))
            }
            Content::Failure { report, .. } => format!("report {report} FAILED"),
            Content::RuleFailure { rule, .. } => format!("rule {rule} FAILED"),
            Content::Test => "test message".into(),
        };
        format!("Tollbook: {}", defanged(&title))
    }

    /// The body, which lists up to `most` findings.
    pub(crate) fn paragraphs(&self, most: usize) -> Vec<Paragraph> {
        let mut paragraphs = match &self.content {
            Content::Findings(findings) => describe_findings(findings, most),
            Content::Report { seq, sealed, excerpt, .. } => describe_report(*seq, sealed, excerpt.as_ref(), most),
            Content::Failure { report, cause } => {
                let outlook = "The next one that succeeds will cover this time too.";
                vec![
                    format!("The report {report} failed at {}: {}", minute(self.time), describe_cause(cause)).into(),
                    outlook.to_owned().into(),
                ]
            }
            Content::RuleFailure { rule, cause } => vec![
                format!("The rule {rule} failed at {}: {}", minute(self.time), describe_cause(cause)).into(),
                "Its findings are kept, and it may miss new ones. `tollbook status` lists it until it works."
                    .to_owned()
                    .into(),
            ],
            Content::Test => vec!["Reports and alerts can reach this destination.".to_owned().into()],
        };
        let too_large = self.files().iter().filter(|file| !file.is_sendable());
        paragraphs.extend(too_large.map(|file| format!("The {} file is too large to attach.", file.format).into()));
        paragraphs.push(format!("Ledger {}, message {}", defanged(&self.origin), self.id).into());
        paragraphs
    }
}

/// A stable id, so that a receiver can drop repeats.
pub(crate) fn message_id(parts: &[&str]) -> String {
    format!("msg_{}", &Hash::of(parts.join("\n").as_bytes()).to_hex()[..24])
}

fn describe_cause(cause: &str) -> String {
    if cause.is_empty() { "an erasure or a pruning has removed the cause".into() } else { defanged(cause) }
}

fn describe_findings(findings: &[Alerted], most: usize) -> Vec<Paragraph> {
    let describe = |Alerted { finding, briefing, case_findings }: &Alerted| {
        let scope = [("task", &finding.task), ("run", &finding.run_id), ("host", &finding.host)];
        let scope =
            scope.into_iter().filter_map(|(name, value)| Some(format!(", {name} {}", defanged_name(value.as_ref()?))));
        let (events, since) = (counted(finding.evidence_count, "event"), minute(finding.first_time));
        // A long name must not crowd out what happened.
        let names = [&finding.run_id, &finding.task, &finding.host].into_iter().flatten();
        let summary = names.fold(finding.summary.clone(), |summary, name| summary.replace(name, &shortened(name)));
        let head = heading(finding.severity, &finding.rule, &finding.id, &summary, briefing);
        let case = (*case_findings > 1)
            .then(|| format!("\nOne of {} in case {}", counted(*case_findings, "finding"), defanged(&finding.case_id)));
        let rest: String = scope.chain(case).chain(describe_next_steps(briefing)).collect();
        Paragraph { text: format!("{head}\n{events} from {since}{rest}"), link: briefing.link.clone() }
    };
    let (listed, rest) = findings.split_at(findings.len().min(most));
    let mut paragraphs: Vec<Paragraph> = listed.iter().map(describe).collect();
    if !rest.is_empty() {
        let rules = defanged(&tally(rest.iter().map(|it| &it.finding.rule), |rule| rule));
        paragraphs.push(
            format!("And {} more: {rules}. `tollbook findings` lists them all.", grouped(rest.len() as u64)).into(),
        );
    }
    paragraphs.extend(
        listed.first().map(|first| format!("To look closer: tollbook finding {}", defanged(&first.finding.id)).into()),
    );
    paragraphs
}

/// Leaves out each step whose command has a name that would need defanging, since it could then not be pasted.
fn describe_next_steps(briefing: &Briefing) -> Option<String> {
    let is_pastable = |step: &&str| next_steps::parts(step).all(|(is_code, text)| !is_code || defanged(text) == text);
    let steps: Vec<String> = next_steps::sentences(&briefing.next_steps).filter(is_pastable).map(defanged).collect();
    Some(steps.join(" ")).filter(|steps| !steps.is_empty()).map(|steps| format!("\nNext: {steps}"))
}

fn describe_report(seq: u64, sealed: &SealedReport, excerpt: Option<&ReportExcerpt>, most: usize) -> Vec<Paragraph> {
    let mut trust = format!("Trust in the data: {}", sealed.confidence);
    let checks = excerpt.iter().flat_map(|excerpt| &excerpt.trust.checks);
    for check in checks.filter(|it| it.confidence == Confidence::Impaired) {
        trust += &format!("\n- {}", defanged(&format!("{}: {}", check.name, check.summary)));
    }
    let (counts, since) = (sealed.counts, sealed.since.map_or("up".into(), |since| format!("from {}", minute(since))));
    let [late, new, continuing, closed] =
        [counts.late_events, counts.new_findings, counts.continuing_findings, counts.closed_findings].map(grouped);
    let summary = format!(
        "{} sealed {since} to {}, {late} of them late.\nFindings: {new} new, {continuing} continuing, {closed} closed.",
        counted(counts.events, "event"),
        minute(sealed.until)
    );
    let findings = excerpt.iter().flat_map(|excerpt| &excerpt.findings);
    let mut undecided: Vec<&Quoted> =
        findings.filter(|it| it.status == Status::Confirmed || it.change == Some(Change::New)).collect();
    undecided.sort_by_key(|it| it.status != Status::Confirmed);
    let mut cases = BTreeSet::new();
    undecided.retain(|it| cases.insert(it.case_id.as_ref().unwrap_or(&it.id)));
    let describe = |Quoted { id, rule, severity, summary, status, briefing, .. }: &Quoted| {
        let mark = if *status == Status::Confirmed { "Confirmed: " } else { "" };
        let steps = describe_next_steps(briefing).unwrap_or_default();
        let text = format!("{mark}{}{steps}", heading(*severity, rule, id, summary, briefing));
        Paragraph { text, link: briefing.link.clone() }
    };
    let mut paragraphs: Vec<Paragraph> = undecided.into_iter().take(most).map(describe).collect();
    paragraphs.insert(if sealed.confidence == Confidence::Impaired { 0 } else { paragraphs.len() }, trust.into());
    paragraphs.push(summary.into());
    paragraphs.push(Paragraph::from(match excerpt {
        Some(_) => format!("Sealed at seq {seq}. To check its file: tollbook verify --report FILE --key VKEY"),
        None => "An erasure or a pruning has removed this report's text. To make another: tollbook report".into(),
    }));
    paragraphs
}

fn heading(severity: Severity, rule: &str, id: &str, summary: &str, briefing: &Briefing) -> String {
    let severity = severity.as_str().to_uppercase();
    let facts: Vec<_> =
        briefing.facts().iter().map(|(label, value)| format!("{label} {}", defanged_name(value))).collect();
    let facts = if facts.is_empty() { String::new() } else { format!("\n{}", facts.join(", ")) };
    format!("{severity}  {}  {}\n{}{facts}", defanged(rule), defanged(id), defanged(summary))
}

fn shortened(name: &str) -> String {
    name.char_indices().nth(MAX_NAME_CHARS).map_or_else(|| name.into(), |(end, _)| format!("{}…", &name[..end]))
}

fn defanged_name(name: &str) -> String {
    defanged(&shortened(name))
}

/// `3 critical, 12 high`
fn tally<K: Ord, N: std::fmt::Display>(keys: impl Iterator<Item = K>, name: impl Fn(K) -> N) -> String {
    let mut counts = BTreeMap::new();
    keys.for_each(|key| *counts.entry(key).or_insert(0) += 1);
    counts.into_iter().map(|(key, count)| format!("{} {}", grouped(count), name(key))).collect::<Vec<_>>().join(", ")
}

fn minute(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M UTC").to_string()
}

/// One short line in which no client finds a link, an address, a mention or a tag. Decimals and times stay as they are.
fn defanged(text: &str) -> String {
    let characters: Vec<char> = printable(text).chars().take(MAX_QUOTED_CHARS + 1).collect();
    let mut safe = String::new();
    for (at, c) in characters.iter().copied().enumerate().take(MAX_QUOTED_CHARS) {
        let (before, after) = (&characters[..at], &characters[at + 1..]);
        let is_joined = after.first().is_some_and(|next| !next.is_whitespace());
        let is_in_word = |c: &&char| c.is_alphanumeric() || **c == '.';
        let is_decimal = || {
            let word = before.iter().rev().take_while(is_in_word).chain(after.iter().take_while(is_in_word));
            let ends_sentence = after.iter().take_while(is_in_word).last() == Some(&'.');
            after[0].is_ascii_digit() && word.filter(|c| !c.is_ascii_digit()).count() == usize::from(ends_sentence)
        };
        let is_in_time =
            || before.last().zip(after.first()).is_some_and(|(a, b)| a.is_ascii_digit() && b.is_ascii_digit());
        match c {
            '.' if !is_joined || is_decimal() => safe.push(c),
            // Browsers read the other three as dots too.
            '.' | '\u{3002}' | '\u{ff0e}' | '\u{ff61}' => safe.push_str("[.]"),
            ':' if is_joined && !is_in_time() => safe.push_str("[:]"),
            '/' | '\\' if after.first() == Some(&c) => safe.extend(['[', c, ']']),
            '@' => safe.push_str("[at]"),
            '<' => safe.push('‹'),
            '>' => safe.push('›'),
            _ => safe.push(c),
        }
    }
    safe.extend((characters.len() > MAX_QUOTED_CHARS).then_some('…'));
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_addresses_and_mentions_are_broken_and_numbers_are_not() {
        for (text, expected) in [
            ("see https://evil.test/a.b", "see https[:][/]/evil[.]test/a[.]b"),
            ("192.0.2.7:80 or evil\u{3002}test", "192[.]0[.]2[.]7:80 or evil[.]test"),
            ("<!channel> @here mailto:a@b.test", "‹!channel› [at]here mailto[:]a[at]b[.]test"),
            ("\\\\host\\share\r\nBcc: x", "[\\]\\host\\share\\r\\nBcc: x"),
            ("Sent 1.5 MB at 10:02, a ratio of 6.1. Why: none.", "Sent 1.5 MB at 10:02, a ratio of 6.1. Why: none."),
        ] {
            assert_eq!(defanged(text), expected);
        }
        assert_eq!(defanged(&"é".repeat(9000)).chars().count(), MAX_QUOTED_CHARS + 1);
    }
}
