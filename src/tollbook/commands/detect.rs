use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde_json::json;
use tollbook_detect::{Detected, Override, RuleSet};
use tollbook_engine::findings::{Standing, by_case};
use tollbook_engine::{Engine, races};
use tollbook_ledger::verify;
use tollbook_query::Analysis;
use tollbook_report::Coverage;
use tollbook_schemas::Severity;
use tollbook_text::counted;
use tollbook_writer::{Home, NewFindings, Progress, Recorded, Transaction, rule_cases};

use super::print_findings::FindingPrinter;
use super::writing;
use crate::arguments::{AsOf, Between, Cluster, Places, assignment};
use crate::rows::{Format, Output};
use crate::shared::print;
use crate::terminal::TERMINAL;
use crate::{CHECK_FAILED, COULD_NOT_RUN, DONE};

/// Run the detections, print their findings, and record the new and changed ones
#[derive(clap::Args)]
#[command(
    args_conflicts_with_subcommands = true,
    after_help = "Examples:
  tollbook detect --since 24h --fail-on high
  tollbook detect --new
  tollbook detect --rule beacon --set beacon.min_calls=5 --dry-run"
)]
pub(super) struct Detect {
    #[command(subcommand)]
    action: Option<Action>,

    #[command(flatten)]
    between: Between,

    /// Go on from the last `--new`, at the cost of what has changed, and print only the news. Run this one every hour
    #[arg(long, conflicts_with_all = ["since", "until", "dry_run", "only", "set"])]
    new: bool,

    /// Exit with 1 if a finding of this severity or above needs attention
    #[arg(long, value_name = "SEVERITY")]
    fail_on: Option<Severity>,

    /// Record nothing. This needs no key and no write access
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    as_of: AsOf,

    #[command(flatten)]
    cluster: Cluster,

    #[command(flatten)]
    rules: Rules,

    #[command(flatten)]
    output: Output,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Run each rule's own should-fire and should-not-fire cases. With --cluster, whose executors must see the
    /// temporary folder, also require the same findings there
    #[command(after_help = "Example:\n  tollbook detect test --rules my-rules/ --rule my_rule")]
    Test {
        #[command(flatten)]
        rules: Rules,
        #[command(flatten)]
        cluster: Cluster,
    },

    /// List the rules and their settings
    #[command(after_help = "Example:\n  tollbook detect list")]
    List {
        #[command(flatten)]
        rules: Rules,
        #[command(flatten)]
        output: Output,
    },
}

#[derive(clap::Args)]
pub(super) struct Rules {
    /// A folder of your own .sql rules; may be repeated
    #[arg(long = "rules", value_name = "DIR")]
    folders: Vec<PathBuf>,

    /// Only this rule; may be repeated
    #[arg(long = "rule", value_name = "ID")]
    only: Vec<String>,

    /// Change a setting for this run; may be repeated
    #[arg(long, value_name = "RULE.NAME=VALUE", value_parser = assignment)]
    set: Vec<(String, String)>,
}

impl Detect {
    pub(super) async fn run(self, places: &Places) -> Result<u8> {
        ensure!(
            self.dry_run || self.as_of.files.is_empty(),
            "--as-of needs --dry-run: findings of the past are not recorded"
        );
        let home = &self.as_of.apply(places.together(&self.cluster)?)?;
        match self.action {
            Some(Action::Test { rules, cluster }) => {
                return test(&rules.load(home)?, &home.settings.lookups(), cluster.cluster.as_deref()).await;
            }
            Some(Action::List { rules, output }) => return list(&rules.load(home)?, output),
            None => {}
        }
        if self.new {
            return self.judge_what_is_new(home).await;
        }
        let period = self.between.period()?;
        let Analysis { engine, rules, detected, .. } = analyse(home, self.rules.load(home)?, &[]).await?;
        let book = engine.store().findings()?;
        let mut findings = detected.current_findings(book, &rules, Timestamp::now());
        let is_wanted = |rule: &String| self.rules.only.is_empty() || self.rules.only.contains(rule);
        findings.retain(|it| period.overlaps(it.finding) && is_wanted(&it.finding.rule));
        let status = self.print(home, &engine, findings, &rules, detected.ran.len())?;
        print_coverage("Coverage", &Coverage::for_rules(&engine, period, &rules.rules).await?);
        let status = unless_broken(&detected.broken, status);
        if !self.dry_run && home.data.remote().is_some() {
            print::note("Nothing was recorded: findings go into the first --dir, which is an archive.");
        } else if !self.dry_run && home.data.is_read_only_copy() {
            print::note(
                "Nothing was recorded: findings go into the first --dir, which is a copy that cannot be written.",
            );
        } else if !self.dry_run {
            // With changed settings, a missing finding proves nothing, so none is withdrawn.
            let complete = if self.rules.set.is_empty() { &detected.ran[..] } else { &[] };
            record(home, |transaction| {
                transaction.record_findings_as_of(detected.as_of, &detected.findings, complete, period)
            })?;
        }
        Ok(status)
    }

    async fn judge_what_is_new(&self, home: &Home) -> Result<u8> {
        let rules = self.rules.load(home)?;
        let mut found = races::retry_async(async || NewFindings::of(home, &rules, &TERMINAL).await).await?;
        print_caveats(&rules, &found.engine);
        let engine = found.engine.clone();
        let book = engine.store().findings()?;
        let findings = found.news()?.into_iter().map(|it| book.standing_of_fresh(it, Timestamp::now()));
        let status = self.print(home, &engine, findings.collect(), &rules, found.detected.ran.len())?;
        match found.coverage(&rules).await? {
            Some(coverage) => print_coverage("Coverage of what is new", &coverage),
            None => print::note("No event is new."),
        }
        let status = unless_broken(&[&rules.broken[..], &found.detected.broken].concat(), status);
        record(home, |transaction| transaction.record_new_findings(&mut found)).map(|()| status)
    }

    /// Prints the findings. Returns the exit status.
    fn print(&self, home: &Home, engine: &Engine, findings: Vec<Standing>, rules: &RuleSet, ran: usize) -> Result<u8> {
        let printer =
            FindingPrinter { overrides: Some(&rules.overrides), ..FindingPrinter::new(home, engine.store(), rules) };
        printer.print_open(&findings, self.output)?;
        let open: Vec<_> = findings.iter().filter(|it| it.status.needs_attention()).map(|it| it.finding).collect();
        let cases = by_case(&open, |finding| finding).len();
        let cases = if cases < open.len() { format!(", in {}", counted(cases as u64, "case")) } else { String::new() };
        let settled = findings.len() - open.len();
        let settled = if settled > 0 { format!(", and {settled} closed or suppressed") } else { String::new() };
        let (count, rules) = (counted(open.len() as u64, "finding"), counted(ran as u64, "rule"));
        print::note(format!("{count} from {rules}{cases}{settled}."));
        if !open.is_empty() && self.output.format == Format::Table {
            print::note("`tollbook finding ID` shows one in full, with its next steps.");
        }
        let fails = self.fail_on.is_some_and(|limit| open.iter().any(|finding| finding.severity >= limit));
        Ok(if fails { CHECK_FAILED } else { DONE })
    }
}

fn print_coverage(title: &str, coverage: &Coverage) {
    print::note(format!("{title}: {}.", coverage.summary));
    coverage.blind_spots().for_each(|(blind_spot, remedy)| print::note(format!("  {blind_spot} {remedy}")));
}

pub(super) fn record(home: &Home, work: impl FnOnce(&mut Transaction) -> Result<Recorded>) -> Result<()> {
    let Recorded { new, changed, withdrawn } =
        writing(home, work).context("the findings were not recorded (--dry-run only prints them)")?;
    print::note(format!("Recorded {new} new, {changed} changed and {withdrawn} withdrawn."));
    Ok(())
}

/// Prints to standard error, whatever the output format.
pub(super) fn print_overrides(overrides: &[Override]) {
    overrides.iter().for_each(|change| print::note(change.to_string()));
}

/// Prints what is wrong with each rule that is broken.
pub(super) fn unless_broken(broken: &[String], status: u8) -> u8 {
    broken.iter().for_each(|cause| print::error(&anyhow::Error::msg(cause.clone())));
    if broken.is_empty() { status } else { COULD_NOT_RUN }
}

impl Rules {
    pub(super) fn load(&self, home: &Home) -> Result<RuleSet> {
        let mut rules = home.settings.rules(&self.folders)?;
        for (name, value) in &self.set {
            let (id, name) = name.split_once('.').context("--set takes RULE.NAME=VALUE")?;
            rules.set(id, name, value.clone(), "--set")?;
        }
        if !self.only.is_empty() {
            // The requested rule may be the one whose file is broken, and then that is the error to show.
            let unknown = self.only.iter().find_map(|id| rules.get(id).err());
            unknown.filter(|_| rules.broken.is_empty()).map_or(Ok(()), Err)?;
            rules.switch_off(|id| !self.only.iter().any(|only| only == id), "--rule");
        }
        Ok(rules)
    }
}

/// Runs an [`Analysis`], and prints its progress and its warnings.
pub(super) async fn analyse(home: &Home, rules: RuleSet, anchors: &[verify::Options]) -> Result<Analysis> {
    let analysis = Analysis::of(home, rules, anchors, &TERMINAL).await?;
    print_caveats(&analysis.rules, &analysis.engine);
    Ok(analysis)
}

/// As [`analyse`], but goes on from the savepoints of `detect --new` or `serve` if there are any.
pub(super) async fn resume_or_analyse(home: &Home, rules: RuleSet) -> Result<(Engine, Detected)> {
    let Some((engine, detected)) = races::retry_async(async || home.resume_detection(&rules, &TERMINAL).await).await?
    else {
        return analyse(home, rules, &[]).await.map(|analysis| (analysis.engine, analysis.detected));
    };
    print_caveats(&rules, &engine);
    Ok((engine, detected))
}

fn print_caveats(rules: &RuleSet, engine: &Engine) {
    TERMINAL.clear();
    print_overrides(&rules.overrides);
    engine.warnings().iter().for_each(|warning| TERMINAL.warn(warning));
}

fn list(rules: &RuleSet, output: Output) -> Result<u8> {
    let rows = rules.rules.iter().map(|rule| {
        let settings: Vec<String> = rule.parameters.iter().map(|(name, value)| format!("{name}={value}")).collect();
        json!({"id": rule.id, "severity": rule.severity, "description": rule.description, "settings": settings.join(" "), "attack": rule.attack.join(" ")})
    });
    output.values(&["id", "severity", "description", "settings", "attack"], rows)?;
    print_overrides(&rules.overrides);
    Ok(unless_broken(&rules.broken, DONE))
}

async fn test(rules: &RuleSet, lookups: &tollbook_engine::Lookups, cluster: Option<&str>) -> Result<u8> {
    let (mut passed, mut failed, mut broken) = (0, 0, rules.broken.clone());
    for rule in &rules.rules {
        if let Err(cause) = rule_cases::check_runs(rule, lookups).await {
            broken.push(format!("{cause:#}"));
            continue;
        }
        if let Err(cause) = rule_cases::check_portable(rule, lookups).await {
            TERMINAL.warn(&format!("{} could not be sent to a cluster: {cause:#}", rule.id));
        }
        if [true, false].iter().any(|fires| !rule.cases.iter().any(|case| case.fires == *fires)) {
            TERMINAL.warn(&format!("{} should have a case that fires and one that does not", rule.id));
        }
        for case in &rule.cases {
            let outcome = rule_cases::run_case(rule, case, lookups, cluster).await;
            *if outcome.is_ok() { &mut passed } else { &mut failed } += 1;
            print::line(match outcome {
                Ok(()) => format!("ok      {}: {}", rule.id, case.name),
                Err(cause) => format!("FAILED  {}: {}: {cause:#}", rule.id, case.name),
            })?;
        }
    }
    let status = unless_broken(&broken, if failed > 0 { CHECK_FAILED } else { DONE });
    print::line(format!("{passed} passed, {failed} failed")).map(|()| status)
}
