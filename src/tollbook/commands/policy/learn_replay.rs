//! `policy learn` and `policy replay`.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use tollbook_engine::{Check, Engine};
use tollbook_policy::learn::{Offer, Settings, learn};
use tollbook_report::NameKind;
use tollbook_report::allowlist::{self, HOLDOUT, MIN_RUNS, Selection};
use tollbook_schemas::policy::Effect;
use tollbook_text::{counted, grouped};
use tollbook_writer::{Home, Progress};

use super::file;
use crate::arguments::{Between, time_ahead};
use crate::commands::detect::resume_or_analyse;
use crate::rows::Output;
use crate::shared::print;
use crate::terminal::TERMINAL;
use crate::{CHECK_FAILED, DONE};

/// Print a policy that allows what the runs were seen to need, and say what it would break
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  tollbook policy learn --task fix-tests --owner platform --expires 90d > fix-tests.toml"
)]
pub(crate) struct Learn {
    #[command(flatten)]
    traffic: Traffic,

    /// Leave out, for review, what fewer runs than this did. A task of under 5 runs keeps everything
    #[arg(long, value_name = "N", default_value_t = MIN_RUNS, value_parser = clap::value_parser!(u32).range(1..))]
    min_runs: u32,

    /// The share of each task's runs, the newest, on which to measure breakage instead of learning
    #[arg(long, value_name = "PERCENT", default_value_t = HOLDOUT, value_parser = clap::value_parser!(u8).range(0..=80))]
    holdout: u8,

    /// Let a task that browses read from any public host, and write only to named ones. The proxy must see methods
    #[arg(long)]
    read_anywhere: bool,

    /// Allow a code host only for the repositories that the task uses. The proxy must see paths
    #[arg(long)]
    own_repositories: bool,

    /// The owner of every rule
    #[arg(long, value_name = "NAME")]
    owner: Option<String>,

    /// When every rule ends: a time, or a length of time such as 90d
    #[arg(long, value_name = "T", value_parser = time_ahead)]
    expires: Option<Timestamp>,
}

/// Name the runs, hosts and processes that a policy would have blocked
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tollbook policy replay fix-tests.toml --task fix-tests --since 30d")]
pub(crate) struct Replay {
    /// The policy, in TOML; `-` is standard input
    file: PathBuf,

    #[command(flatten)]
    traffic: Traffic,

    /// Exit with 1 if it would have blocked anything
    #[arg(long)]
    fail_if_blocked: bool,

    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
struct Traffic {
    /// Only this task's runs
    #[arg(long, value_name = "TASK")]
    task: Option<String>,

    #[command(flatten)]
    between: Between,
}

impl Learn {
    pub(super) async fn run(self, home: &Home) -> Result<u8> {
        let (selection, rules) = (self.traffic.selection()?, home.settings.rules(&[])?);
        let (engine, detected) = resume_or_analyse(home, rules).await?;
        if let Some(cause) = detected.broken.first() {
            bail!("cannot tell which runs leaked, and so which to learn from: {cause}");
        }
        let offers = [(self.read_anywhere, Offer::ReadAnywhere), (self.own_repositories, Offer::OwnRepositories)];
        let settings = Settings {
            min_runs: self.min_runs as usize,
            holdout: self.holdout,
            owner: self.owner,
            expires: self.expires.map(file::whole_seconds),
            denies: selection.rules_in_force(&engine, Effect::Deny)?,
            accepted: offers.into_iter().filter_map(|(is_accepted, offer)| is_accepted.then_some(offer)).collect(),
        };
        let traffic = allowlist::observe(&engine, &detected.findings, &settings, &selection).await?;
        let (learned, tainted) = (learn(&traffic.observed, &settings), traffic.about_tainted());
        if learned.tasks.is_empty() {
            match tainted {
                Some(tainted) => {
                    bail!("there is no traffic to learn from. {tainted} A run counts once its findings are closed.")
                }
                None => bail!("there is no allowed traffic to learn from{}", task_hint(&engine, &selection).await?),
            }
        }
        if let Some(offer) = settings.accepted.iter().find(|it| !learned.tasks.iter().any(|task| task.follows(**it))) {
            let lacking = match offer {
                Offer::ReadAnywhere => "browses, needs more than a list of hosts, and has methods that the proxy sees",
                Offer::OwnRepositories => "uses a code host whose paths the proxy sees",
            };
            bail!("{} would change nothing: it is for a task that {lacking}", offer.flag());
        }
        print::out(learned.to_toml(&selection.preface(&engine, &traffic)))?;
        let remarks = learned.tasks.iter().flat_map(|task| task.summary().into_iter().chain(task.offers_with_flags()));
        remarks.chain(tainted).for_each(print::note);
        Ok(DONE)
    }
}

impl Replay {
    pub(super) async fn run(self, home: &Home) -> Result<u8> {
        let (policy, selection) = (file::read(&self.file)?, self.traffic.selection()?);
        let expired =
            policy.rules.iter().filter(|rule| rule.expires.is_some_and(|end| end <= Timestamp::now())).count();
        let engine = home.engine(Check::Size)?;
        let replay = allowlist::Replay::new(&engine, policy, &selection).await?;
        let totals = &replay.totals;
        // "Nothing blocked" must not be the answer to a misspelt task.
        ensure!(totals.runs > 0, "there is no traffic to replay{}", task_hint(&engine, &selection).await?);
        replay.warnings().iter().for_each(|warning| TERMINAL.warn(warning));
        self.output.query(replay.blocked().await?).await?;

        print::note(format!(
            "It would have blocked {} of {}, to {}, in {} of {}.",
            grouped(totals.blocked),
            counted(totals.requests, "request"),
            counted(totals.hosts, "host"),
            grouped(totals.runs_blocked),
            counted(totals.runs, "run"),
        ));
        for (count, noun, what) in [
            (totals.possibly_blocked, "request", "Blocked because the run or the host's name is unknown"),
            (totals.unchecked, "request", "Allowed without a full check, as inside a tunnel"),
            (totals.newly_allowed, "request", "Denied at the time, and allowed by this policy"),
            (expired as u64, "rule", "Expired by now, and counted for the traffic before that"),
        ] {
            if count > 0 {
                print::note(format!("{what}: {}.", counted(count, noun)));
            }
        }
        Ok(if self.fail_if_blocked && totals.blocked > 0 { CHECK_FAILED } else { DONE })
    }
}

impl Traffic {
    fn selection(&self) -> Result<Selection> {
        Ok(Selection { period: self.between.period()?, task: self.task.clone() })
    }
}

/// The end of the error that there is no traffic. Fails if that is because there is no such task.
async fn task_hint(engine: &Engine, selection: &Selection) -> Result<String> {
    let Some(task) = &selection.task else { return Ok(String::new()) };
    NameKind::Task.check(engine, task).await?;
    Ok(format!(" for the task {task:?}"))
}
