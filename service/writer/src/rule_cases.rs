//! Running a rule's own cases, each through real ingestion into a ledger of its own.

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use tollbook_detect::{Case, Rule};
use tollbook_engine::{Engine, Lookup, Lookups, Options, Store};
use tollbook_indicators::{BadLine, Feed};
use tollbook_ledger::{DataDir, KeysDir};
use tollbook_schemas::SecretClass;
use tollbook_schemas::policy::Policy;

use crate::home::Home;
use crate::ingest::Prepared;
use crate::progress::Silent;
use crate::settings::Settings;

/// 2026-03-02T00:00:00Z, which `${time:0}` stands for.
const START_SECOND: i64 = 1_772_409_600;
const MAX_REPEATS: u64 = 100_000;
const MAX_RANDOM_CHARS: usize = 100_000;
const SECRET_CHARS: usize = 32;
const ALPHANUMERIC: &[u8] = b"0123456789abcdefABCDEFGHIJKLMNOPQRSTUVWXYZghijklmnopqrstuvwxyz";

/// The error says what was expected and what came out. With a scheduler's URL, the cluster must find the same.
pub async fn run_case(rule: &Rule, case: &Case, lookups: &Lookups, cluster: Option<&str>) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let home = home_for(case, folder.path())?;
    let run = async |cluster: Option<&str>| {
        let options =
            Options { budgets: case.budgets.clone(), cluster: cluster.map(Into::into), ..options_for([case], lookups) };
        let mut findings = tollbook_detect::run(&Engine::new(Store::open(&home.data)?, options)?, rule).await?;
        findings.sort_by(|a, b| a.id.cmp(&b.id));
        anyhow::Ok(findings)
    };
    let findings = run(None).await?;
    if cluster.is_some() {
        home.snapshot(false, &Silent)?;
        let there = run(cluster).await?;
        ensure!(
            there == findings,
            "the cluster found {}, and not {}",
            serde_json::json!(there),
            serde_json::json!(findings)
        );
    }
    match (findings.iter().max_by_key(|finding| finding.severity), case.fires) {
        (None, true) => bail!("it did not fire"),
        (Some(top), false) => bail!("it fired at {}: {}", top.severity, top.summary),
        (Some(top), true) if case.severity.is_some_and(|wanted| wanted != top.severity) => {
            bail!("it fired at {}: {}", top.severity, top.summary)
        }
        _ => Ok(()),
    }
}

/// Passes if the rule runs at all, on a ledger with no events.
pub async fn check_runs(rule: &Rule, lookups: &Lookups) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let engine = Engine::new(new_home(folder.path())?.store()?, options_for(&rule.cases, lookups))?;
    // With no events there are no suspects, and a query that is skipped would not be checked.
    let mut whole = rule.clone();
    whole.only_if = None;
    whole.signals.iter_mut().for_each(|signal| signal.suspects = None);
    for rule in [rule, &whole] {
        tollbook_detect::run(&engine, rule).await?;
    }
    Ok(())
}

/// Passes if the rule's plan can be sent to another machine.
pub async fn check_portable(rule: &Rule, lookups: &Lookups) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let engine = Engine::new(new_home(folder.path())?.store()?, options_for(&rule.cases, lookups))?;
    let engine = engine.for_checking_portability()?.with_views(&rule.id, &rule.all_views());
    for signal in &rule.signals {
        let checked = engine.run_once("", &signal.sql, &rule.parameters).await;
        checked.map_err(|error| anyhow::Error::msg(signal.blame(&error)))?;
    }
    Ok(())
}

/// The cases' own tables hide the configured ones.
fn options_for<'c>(cases: impl IntoIterator<Item = &'c Case>, configured: &Lookups) -> Options {
    let own = cases.into_iter().flat_map(|case| &case.tables);
    let own = own.map(|(name, text)| (name.as_str().into(), Lookup::of_text(name.as_str(), text)));
    Options { lookups: configured.clone().into_iter().chain(own).collect(), ..Options::default() }
}

fn new_home(folder: &std::path::Path) -> Result<Home> {
    let home = Home::new(DataDir::new(folder.join("data")), KeysDir::new(folder.join("keys")), Settings::default());
    home.init("case")?;
    Ok(home)
}

fn home_for(case: &Case, folder: &std::path::Path) -> Result<Home> {
    let (home, log) = (new_home(folder)?, folder.join("events"));
    if case.events.contains("${secret") {
        home.open(&Silent)?.add_secret("canary", secret().as_bytes(), SecretClass::Registered, Vec::new(), "case")?;
    }
    if let Some(policy) = &case.policy {
        home.begin(&Silent)?.apply_policy(
            Policy::from_toml(policy).context("its policy")?,
            "case",
            Some(Timestamp::UNIX_EPOCH),
            None,
            "case",
        )?;
    }
    if let Some(indicators) = &case.indicators {
        let feed = Feed::parse(indicators, &[]).map_err(anyhow::Error::msg).context("its indicators")?;
        if let Some(BadLine { number, cause }) = feed.bad_lines.first() {
            bail!("indicator {number}: {cause}");
        }
        home.begin(&Silent)?.add_indicators(Some("case"), "case".as_ref(), feed, "case")?;
    }
    let events = expand(&case.events)?;
    std::fs::write(&log, &events)?;
    // An unparsed line is a mistake in the case, unless the case is about unparsed lines.
    let is_mistake =
        |line: u64| events.lines().nth(line as usize - 1).is_none_or(|it| !it.contains(r#""kind":"unparsed""#));
    for outcome in home.open(&Silent)?.ingest(Prepared::new(&home, &[log], &Default::default())?)? {
        if let Some((line, cause)) = outcome.counts.unparsed_lines.iter().find(|(line, _)| is_mistake(*line)) {
            bail!("event {line}: {cause}");
        }
    }
    Ok(home)
}

/// `N x LINE` repeats a line, and `${…}` is filled in. The same text always gives the same events.
fn expand(events: &str) -> Result<String> {
    let mut text = String::new();
    for line in events.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let repeated = line.split_once(" x ").and_then(|(count, line)| Some((count.parse::<u64>().ok()?, line)));
        let (count, line) = repeated.unwrap_or((1, line));
        ensure!(count <= MAX_REPEATS, "a line can be repeated {MAX_REPEATS} times at most");
        for n in 0..count {
            let mut parts = line.split("${");
            text.extend(parts.next());
            for part in parts {
                let (shorthand, rest) = part.split_once('}').context("a `${` has no `}`")?;
                let filled = fill(shorthand, n, text.len())
                    .with_context(|| format!("${{{shorthand}}} is not a shorthand that a case can use"))?;
                text.extend([&filled, rest]);
            }
            text.push('\n');
        }
    }
    Ok(text)
}

fn fill(shorthand: &str, n: u64, offset: usize) -> Option<String> {
    let length = |text: &str| text.parse().ok().filter(|length| *length <= MAX_RANDOM_CHARS);
    Some(match shorthand.split_once([':', '%']).unwrap_or((shorthand, "")) {
        ("n", "") => n.to_string(),
        ("n", modulus) => n.checked_rem(modulus.parse().ok()?)?.to_string(),
        ("time", seconds) => {
            let (start, step) = seconds.split_once('+').unwrap_or((seconds, "0"));
            let seconds = i64::from(start.parse::<i32>().ok()?) + n as i64 * i64::from(step.parse::<i32>().ok()?);
            Timestamp::from_second(START_SECOND + seconds).ok()?.to_string()
        }
        ("random", chars) => random(offset, length(chars)?, ALPHANUMERIC),
        ("hex", chars) => random(offset, length(chars)?, &ALPHANUMERIC[..16]),
        ("secret", chars) => secret().get(..length(chars).unwrap_or(SECRET_CHARS))?.to_owned(),
        _ => return None,
    })
}

fn secret() -> String {
    random(usize::MAX, SECRET_CHARS, ALPHANUMERIC)
}

fn random(seed: usize, length: usize, alphabet: &[u8]) -> String {
    let mut bytes = vec![0; length];
    blake3::Hasher::new().update(&(seed as u64).to_be_bytes()).finalize_xof().fill(&mut bytes);
    bytes.into_iter().map(|byte| char::from(alphabet[usize::from(byte) % alphabet.len()])).collect()
}
