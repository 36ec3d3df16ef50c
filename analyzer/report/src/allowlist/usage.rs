//! The traffic that a policy may be learned from.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use futures::TryStreamExt;
use serde::Deserialize;
use tollbook_engine::{Engine, Parameter, Parameters, Result};
use tollbook_policy::learn::{Observed, Offer, Reported, RunAttributes, Settings, Usage};
use tollbook_queries::allowlist as sql;
use tollbook_schemas::Finding;
use tollbook_schemas::address::parse_ip;
use tollbook_schemas::policy::Policy;
use tollbook_schemas::time::from_nanos;

use super::Selection;
use super::findings::{ReportedHost, reported_hosts, tainted_actors};
use super::repositories::Repositories;
use super::stretches::{Detail, Stretch};
use super::tally::{Kind, Sum, Tally};
use crate::rollups::with_runs_of;

/// The traffic of the runs that have no tainting finding.
pub struct CleanTraffic {
    pub observed: Observed,
    /// The runs that were left out because of their findings.
    pub tainted: Vec<String>,
}

/// The selected requests, summed as a policy decides them, and the hosts among them that are code hosts.
pub(super) struct SummedTraffic {
    pub tally: Tally,
    code_hosts: BTreeSet<String>,
}

#[derive(Deserialize)]
struct CodeHost {
    code_host: String,
}

/// A row of `run_attributes.sql`.
#[derive(Deserialize)]
struct DeclaredRun {
    run_id: String,
    task: Option<String>,
    person: Option<String>,
    repo: Option<String>,
    browsing: bool,
}

/// Collects the traffic to learn from. `fresh` is what the rules find now, so that the result does not depend on when
/// `detect` last ran.
pub async fn observe(
    engine: &Engine,
    fresh: &[Finding],
    settings: &Settings,
    selection: &Selection,
) -> Result<CleanTraffic> {
    let denies = Policy { rules: settings.denies.clone() };
    let summed = SummedTraffic::of(engine, fresh, denies, selection, Detail::AllProcesses.for_offers(settings)).await?;
    summed.clean(engine, fresh, selection).await
}

impl Detail {
    /// This, or more if an accepted offer needs more.
    pub(super) fn for_offers(self, settings: &Settings) -> Self {
        if settings.accepted.contains(&Offer::OwnRepositories) { Self::ProcessesAndPaths } else { self }
    }
}

impl SummedTraffic {
    pub(super) async fn of(
        engine: &Engine,
        fresh: &[Finding],
        policy: Policy,
        selection: &Selection,
        detail: Detail,
    ) -> Result<Self> {
        let engine = &engine.with_policy(policy.clone())?;
        let mut tally = Tally::new(tainted_actors(engine, fresh).await?.into_iter());
        engine.define_from_query("names", sql::NAMES, &selection.parameters()).await?;
        engine.define_from_query("code_hosts", sql::CODE_HOSTS, &selection.parameters()).await?;
        for stretch in Stretch::all(engine, selection, &policy, detail).await? {
            let mut query = stretch.query(engine, selection, sql::USAGE).await?;
            query.parameters.insert("with_paths".into(), Parameter::Flag(detail == Detail::ProcessesAndPaths));
            let mut batches = query.engine.query(&query.sql, &query.parameters).await?;
            while let Some(rows) = batches.try_next().await? {
                tally.add(&rows)?;
            }
        }
        let code_hosts: Vec<CodeHost> = engine.rows("SELECT code_host FROM code_hosts", &Parameters::new()).await?;
        Ok(Self { tally, code_hosts: code_hosts.into_iter().map(|it| it.code_host).collect() })
    }

    /// Leaves out the tainted runs, and adds what is known of the others and of their hosts.
    pub(super) async fn clean(self, engine: &Engine, fresh: &[Finding], selection: &Selection) -> Result<CleanTraffic> {
        let Self { mut tally, code_hosts } = self;
        let sums = std::mem::take(&mut tally.sums);
        // Misdated requests are learned from only if there are no others.
        let misdated = sums.iter().all(|sum| sum.kind.misdated);
        let (mut number_at, mut number_of, mut tainted) = (vec![0; tally.actor_count()], HashMap::new(), Vec::new());
        for (number, (name, place)) in (0u32..).zip(tally.actors_in_order(misdated)) {
            number_at[place as usize] = number;
            number_of.insert(name, number);
            tainted.extend(tally.is_tainted(place).then(|| name.to_owned()));
        }
        tainted.sort_unstable();

        let mut runs = vec![RunAttributes::default(); number_of.len()];
        let mut repositories = Repositories::new(engine);
        let declare = |DeclaredRun { run_id, task, person, repo, browsing }| {
            if let Some(number) = number_of.get(run_id.as_str()) {
                runs[*number as usize] = RunAttributes { person, browsing };
                repo.iter().for_each(|repo| repositories.declare(task.clone(), repo));
            }
        };
        let declared = with_runs_of(engine, selection.period).await?;
        declared.each_row(sql::RUN_ATTRIBUTES, &selection.parameters(), declare).await?;

        let usage = |Sum { kind, last_time, actors, .. }| {
            let mut runs: Vec<u32> = actors.into_iter().map(|place| number_at[place as usize]).collect();
            runs.sort_unstable();
            runs.dedup();
            let path = repositories.path_of(&kind);
            let private_address = kind.private_address.as_deref().and_then(parse_ip);
            let Kind { task, phase, host, name, port, method, process, denied, forbidden, .. } = kind;
            let (host, last_use) = (name.unwrap_or(host), from_nanos(last_time));
            Usage { task, phase, host, port, method, path, private_address, process, denied, forbidden, runs, last_use }
        };
        let clean = sums.into_iter().filter(|sum| !sum.is_tainted && sum.kind.misdated == misdated);
        let usage: Vec<Usage> = clean.map(usage).collect();
        let reported = by_used_host(&usage, &reported_hosts(engine, fresh).await?, &number_of);
        Ok(CleanTraffic { observed: Observed { usage, runs, reported, code_hosts }, tainted })
    }
}

/// What is reported of each host in `usage`, under its own name or under a wildcard.
fn by_used_host(
    usage: &[Usage],
    reports: &[ReportedHost],
    number_of: &HashMap<&str, u32>,
) -> BTreeMap<String, Reported> {
    let mut by_name: HashMap<&str, Vec<&ReportedHost>> = HashMap::new();
    reports.iter().for_each(|it| by_name.entry(it.host.trim_start_matches('*')).or_default().push(it));
    let mut reported: BTreeMap<String, Reported> = BTreeMap::new();
    for host in usage.iter().map(|it| it.host.as_str()).collect::<BTreeSet<_>>() {
        let names = [host].into_iter().chain(host.match_indices('.').map(|(dot, _)| &host[dot..]));
        for report in names.filter_map(|name| by_name.get(name)).flatten() {
            let entry = reported.entry(host.to_owned()).or_default();
            entry.rules.insert(report.rule.clone());
            entry.runs.extend(report.actor.as_deref().and_then(|actor| number_of.get(actor)));
        }
    }
    reported
}
