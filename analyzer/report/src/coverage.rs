//! How much could be seen, and what to turn on to see more. "No findings" means nothing without it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tollbook_detect::{Need, Rule};
use tollbook_engine::{Engine, Parameter, Parameters, Period, Result};
use tollbook_functions::layer_rank;
use tollbook_queries::reports as sql;
use tollbook_schemas::time::{EARLIEST_PLAUSIBLE, from_nanos};
use tollbook_text::{counted, grouped};

use crate::blind_spots::{BlindRules, TunnelledHost, remedy_for};
use crate::rollups::{ACTIVITY, CONTACTS, HTTPS_HOSTS, count, with_runs_of};
use crate::scope::Scope;

/// The summary names at most this many sources with a wrong clock.
const NAMED_CLOCKS: usize = 3;
const BROWSING_LIMIT: &str =
    "only credentials, values that decode to a file, and amounts far above browsing are looked for";

/// What the sources could see in a period.
#[derive(Serialize)]
pub struct Coverage {
    pub sources: Vec<SourceCoverage>,
    pub events: u64,
    /// The first and last event. Misdated events count only if there are no others.
    pub first_event: Option<Timestamp>,
    pub last_event: Option<Timestamp>,
    /// Runs that made requests with `browsing` set.
    pub browsing_runs: u64,
    /// The one layer whose bytes the charts add up.
    pub upload_layer: Option<String>,
    /// The coverage in one line.
    pub summary: String,
    pub advice: Vec<Advice>,
    /// These two are filled only by [`Self::for_rules`] and in reports. They are also in `advice`.
    pub blind_rules: Vec<BlindRules>,
    pub tunnelled_hosts: Vec<TunnelledHost>,
    #[serde(skip)]
    has_policy: bool,
}

/// Counts of one source's events at one layer.
#[derive(Serialize, Deserialize)]
pub struct SourceCoverage {
    pub source: Option<String>,
    pub layer: Option<String>,
    pub first_event: Timestamp,
    pub last_event: Timestamp,
    pub events: u64,
    pub unparsed: u64,
    pub gaps: u64,
    pub with_run: u64,
    pub requests: u64,
    pub tunnels: u64,
    pub with_query: u64,
    /// Requests whose path was seen and whose query was not.
    pub stripped: u64,
    pub transfers: u64,
    pub with_upload_size: u64,
    pub lookups: u64,
    pub executions: u64,
    pub tool_calls: u64,
    /// Requests from a source that reads their headers and bodies.
    pub with_headers: u64,
    /// Events in which something was masked.
    pub masked: u64,
    /// Events whose start is not misdated.
    pub with_plausible_time: u64,
    /// Events whose start or end is misdated, and the range of those times.
    pub misdated: u64,
    pub first_misdated: Option<Timestamp>,
    pub last_misdated: Option<Timestamp>,
}

/// A blind spot, and how to remove it.
#[derive(Serialize)]
pub struct Advice {
    pub blind_spot: String,
    pub remedy: &'static str,
    /// Lines to paste, if the remedy is a setting.
    pub setting: Option<String>,
}

impl Coverage {
    /// Counts the events in `period`.
    pub async fn of(engine: &Engine, period: Period) -> Result<Self> {
        Self::within(engine, &Scope::Period(period)).await
    }

    /// As [`Self::of`], and names the rules that lack a source and the hosts that were tunnelled.
    pub async fn for_rules(engine: &Engine, period: Period, rules: &[Rule]) -> Result<Self> {
        let mut coverage = Self::of(engine, period).await?;
        coverage.name_blind_spots(engine, &Scope::Period(period), rules).await.map(|()| coverage)
    }

    pub(crate) async fn name_blind_spots(&mut self, engine: &Engine, scope: &Scope, rules: &[Rule]) -> Result<()> {
        if self.sources.iter().any(|it| it.tunnels > 0) {
            let covered = scope.engine(engine, HTTPS_HOSTS).await?;
            self.tunnelled_hosts = covered.rows(sql::TUNNELLED_HOSTS, &Parameters::new()).await?;
        }
        self.blind_rules = BlindRules::among(rules, |need| self.events == 0 || self.has(need));
        let advice = self.blind_spots().map(|(blind_spot, remedy)| Advice { blind_spot, remedy, setting: None });
        self.advice.splice(..0, advice.collect::<Vec<_>>());
        Ok(())
    }

    /// A sentence and a remedy for each entry of `blind_rules`, and for `tunnelled_hosts`.
    pub fn blind_spots(&self) -> impl Iterator<Item = (String, &'static str)> {
        self.blind_rules
            .iter()
            .map(|it| (it.to_string(), it.remedy))
            .chain(TunnelledHost::describe(&self.tunnelled_hosts))
    }

    fn has(&self, need: Need) -> bool {
        let any = |count: fn(&SourceCoverage) -> u64| self.sources.iter().any(|source| count(source) > 0);
        let (has_proxy, has_sensor) = has_proxy_and_sensor(&self.sources);
        match need {
            Need::Traffic => any(|it| it.transfers),
            Need::Urls => any(|it| it.with_query),
            Need::Bodies => any(|it| it.with_headers),
            Need::UploadSizes => any(|it| it.with_upload_size),
            // A log that does not say its layer may be a proxy's.
            Need::Proxy => has_proxy || any(|it| if it.layer.is_none() { it.requests } else { 0 }),
            Need::Sensor => has_sensor && any(|it| if it.layer.as_deref() == Some("proxy") { 0 } else { it.transfers }),
            // Behind a proxy the sensor of `run exec` may have no lookup to report.
            Need::Lookups => any(|it| it.lookups + if it.source.as_deref() == Some("ebpf") { it.transfers } else { 0 }),
            Need::Executions => any(|it| it.executions) && self.has(Need::Sensor),
            Need::ToolCalls => any(|it| it.tool_calls),
            Need::Commands => any(|it| it.executions + it.tool_calls),
            Need::Policy => self.has_policy,
        }
    }

    pub(crate) async fn within(engine: &Engine, scope: &Scope) -> Result<Self> {
        let mut parameters = scope.parameters();
        parameters.insert("earliest_plausible".into(), Parameter::time(from_nanos(EARLIEST_PLAUSIBLE)));
        let may_be_covered = "seq >= $first_seq AND (time >= $since OR time < $earliest_plausible)";
        // Stored rows know neither which events follow `first_seq`, nor the runs that connections give to requests.
        let attributed = match scope.first_seq() > 0 || engine.may_reattribute().await? {
            true => Some(engine.attributed_where(may_be_covered, &parameters).await?),
            false => None,
        };
        let attributed = attributed.as_ref().unwrap_or(engine);
        let sql = format!("WITH covered AS ({})\n{}", ACTIVITY.rows_in(scope.event_times(), 0)?, sql::COVERAGE);
        let sources: Vec<SourceCoverage> = attributed.rows(&sql, &parameters).await?;
        let total = |count: fn(&SourceCoverage) -> u64| sources.iter().map(count).sum::<u64>();
        let upload_layer = best_layer(&sources, |it| it.with_upload_size > 0).map(str::to_owned);
        let events = total(|it| it.events);
        let all_misdated = total(|it| it.with_plausible_time) == 0;
        let dated = || sources.iter().filter(|it| all_misdated || it.with_plausible_time > 0);
        let first_event = dated().map(|it| it.first_event).min();
        let last_event = dated().map(|it| it.last_event).max();
        let missing_layer = match has_proxy_and_sensor(&sources) {
            (false, true) => "; no proxy's log, so traffic that skips a proxy cannot be identified",
            (true, false) => "; no kernel, VMM or firewall events, so traffic that skips the proxy cannot be seen",
            _ => "",
        };
        let mut summary = format!(
            "{}; {}; {}; {}; {}, {}{missing_layer}",
            counted(events, "event"),
            share_with(total(|it| it.with_run), events, "event", "a known run"),
            share_with(total(|it| it.with_query), total(|it| it.requests), "request", "a visible query"),
            share_with(total(|it| it.with_upload_size), total(|it| it.transfers), "transfer", "an upload size"),
            counted(total(|it| it.unparsed), "unparsed line"),
            counted(total(|it| it.gaps), "gap"),
        );
        let in_force_from = engine.store().policies()?.iter().map(|sealed| sealed.version.since).min();
        let has_policy = in_force_from.is_some_and(|from| Some(from) <= last_event);
        let mut advice = advise(&sources, has_policy);
        if let Some(clocks) = wrong_clocks(engine, &sources, scope.period())? {
            summary += &format!("; misdated: {clocks}");
            advice.push(Advice {
                blind_spot: format!(
                    "Misdated: {clocks}. They are searched for leaks, but left out of charts, silences and allowlist advice \
                     unless all events are misdated."
                ),
                remedy: "Check the source's clock and time zone.",
                setting: Some("tollbook sql \"SELECT * FROM coverage WHERE misdated > 0\"".into()),
            });
        }
        let browsing_runs = browsing_runs(attributed, scope.event_times()).await?;
        if browsing_runs > 0 {
            let runs = counted(browsing_runs, "browsing run");
            summary += &format!("; in the URLs of {runs}, {BROWSING_LIMIT}");
            advice.push(Advice {
                blind_spot: format!("In the URLs of {runs}, {BROWSING_LIMIT}."),
                remedy: "Set `browsing` only on runs that must browse the web, and give those no secrets.",
                setting: None,
            });
        }
        let (blind_rules, tunnelled_hosts) = Default::default();
        Ok(Self {
            sources,
            events,
            first_event,
            last_event,
            browsing_runs,
            upload_layer,
            summary,
            advice,
            blind_rules,
            tunnelled_hosts,
            has_policy,
        })
    }

    /// The one layer whose requests are counted.
    pub fn request_layer(&self) -> Option<&str> {
        best_layer(&self.sources, |it| it.transfers > 0)
    }

    /// If the fleet has both a proxy and sensors, adds advice about the runs that only one of them saw.
    pub(crate) async fn compare_layers(&mut self, engine: &Engine, scope: &Scope) -> Result<()> {
        #[derive(Deserialize)]
        struct LayerCounts {
            runs: u64,
            only_proxy: u64,
            only_sensor: u64,
        }
        if has_proxy_and_sensor(&self.sources) != (true, true) {
            return Ok(());
        }
        let covered = scope.engine(engine, CONTACTS).await?;
        for counts in covered.rows::<LayerCounts>(sql::RUNS_BY_LAYER, &Parameters::new()).await? {
            let halves = [
                (counts.only_proxy, "the proxy", "Check that a sensor covers every node and kind of sandbox."),
                (counts.only_sensor, "a sensor", "If they use a proxy, check that its log is collected."),
            ];
            self.advice.extend(halves.into_iter().filter(|(runs, ..)| *runs > 0).map(|(runs, by, remedy)| {
                let (runs, all) = (grouped(runs), counted(counts.runs, "run"));
                let blind_spot = format!("Only {by} saw {runs} of {all}, so proxy_bypass cannot judge them.");
                Advice { blind_spot, remedy, setting: None }
            }));
        }
        Ok(())
    }
}

fn best_layer(sources: &[SourceCoverage], qualifies: fn(&&SourceCoverage) -> bool) -> Option<&str> {
    let layers = sources.iter().filter(qualifies).map(|it| it.layer.as_deref().unwrap_or("unknown"));
    layers.min_by_key(|layer| layer_rank(layer))
}

/// Describes the misdated events and run records, by source and with their dates. `None` if there are none.
fn wrong_clocks(engine: &Engine, sources: &[SourceCoverage], period: Period) -> Result<Option<String>> {
    let mut clocks = Vec::new();
    for layers in sources.chunk_by(|a, b| a.source == b.source) {
        let times = layers.iter().flat_map(|it| [it.first_misdated, it.last_misdated]).flatten();
        let events = counted(layers.iter().map(|it| it.misdated).sum(), "event");
        let source = layers[0].source.as_deref().unwrap_or("an unnamed source");
        clocks.extend(date_range(times).map(|dates| format!("{events} from {source} ({dates})")));
    }
    if clocks.len() > NAMED_CLOCKS {
        let others = clocks.split_off(NAMED_CLOCKS).len() as u64;
        clocks.push(format!("events from {}", counted(others, "more source")));
    }
    let times = misdated_run_times(engine, period)?;
    let records = counted(times.len() as u64, "run record");
    clocks.extend(date_range(times.into_iter()).map(|dates| format!("{records} ({dates})")));
    Ok((!clocks.is_empty()).then(|| clocks.join(", ")))
}

fn date_range(times: impl Iterator<Item = Timestamp> + Clone) -> Option<String> {
    let [first, last] = [times.clone().min()?, times.max()?].map(|time| time.strftime("%Y-%m-%d %H:%M").to_string());
    Some(if first == last { first } else { format!("{first} to {last}") })
}

/// The times of the misdated run records that were sealed in the period.
fn misdated_run_times(engine: &Engine, period: Period) -> Result<Vec<Timestamp>> {
    let mut times = Vec::new();
    for member in engine.store().members() {
        times.extend(member.misdated_run_records(period)?.iter().map(|it| it.time));
    }
    Ok(times)
}

async fn browsing_runs(engine: &Engine, period: Period) -> Result<u64> {
    let engine = &with_runs_of(engine, period).await?;
    let (browsing, parameters) = (sql::BROWSING_RUNS, period.parameters());
    if count(engine, &format!("SELECT count(*) AS count FROM ({browsing} LIMIT 1)"), &parameters).await? == 0 {
        return Ok(0);
    }
    let sql = format!(
        "SELECT count(DISTINCT run_id) AS count FROM ({browsing}) AS runs JOIN ({}) AS covered USING (run_id) WHERE kind = 'http'",
        CONTACTS.rows_in(period, 0)?
    );
    count(engine, &sql, &parameters).await
}

/// Whether there are events from a proxy, and whether there are any from a sensor or a firewall.
fn has_proxy_and_sensor(sources: &[SourceCoverage]) -> (bool, bool) {
    let has = |layer: &str| sources.iter().any(|source| source.layer.as_deref() == Some(layer));
    (has("proxy"), ["ebpf", "vmm", "network"].into_iter().any(has))
}

fn share_with(part: u64, whole: u64, noun: &str, property: &str) -> String {
    match (part, whole) {
        (_, 0) => format!("no {noun}s"),
        (0, _) => format!("no {noun} has {property}"),
        _ => format!("{} of {noun}s have {property}", percent(part, whole)),
    }
}

/// A percentage that is never rounded to 0 or 100.
pub(crate) fn percent(part: u64, whole: u64) -> String {
    match (part, whole) {
        (0, _) => "0%".into(),
        _ if part >= whole => "100%".into(),
        _ => format!("{}%", ((part as f64 / whole as f64 * 100.0).round() as u64).clamp(1, 99)),
    }
}

fn advise(sources: &[SourceCoverage], has_policy: bool) -> Vec<Advice> {
    let total = |count: fn(&SourceCoverage) -> u64| sources.iter().map(count).sum::<u64>();
    let lacks = |layer: &str| !sources.iter().any(|source| source.layer.as_deref() == Some(layer));
    let of = |part: u64, whole: u64, noun: &str| format!("{} of {}", grouped(part), counted(whole, noun));
    let (events, requests, stripped, tunnels) =
        (total(|it| it.events), total(|it| it.requests), total(|it| it.stripped), total(|it| it.tunnels));
    if events == 0 {
        return vec![Advice {
            blind_spot: "There are no events.".into(),
            remedy: "Add a log with `tollbook ingest FILE`.",
            setting: None,
        }];
    }
    let unsized_requests = total(|it| it.requests.saturating_sub(it.with_upload_size));
    let without_run = events - total(|it| it.with_run);
    let logformat = format!(
        "logformat tollbook {}\naccess_log daemon:/var/log/squid/tollbook.log tollbook",
        tollbook_schemas::RECOMMENDED_SQUID_LOGFORMAT
    );
    let mut advice = Vec::new();
    let mut add = |applies: bool, blind_spot: String, remedy, setting: Option<&str>| {
        advice.extend(applies.then(|| Advice { blind_spot, remedy, setting: setting.map(str::to_owned) }));
    };
    add(
        stripped > 0,
        format!(
            "The query string was withheld from {}, so leaks in it cannot be seen.",
            of(stripped, requests, "request")
        ),
        "In Squid, log %>ru in place of %ru, or set this.",
        Some("strip_query_terms off"),
    );
    add(
        unsized_requests > 0,
        format!(
            "The upload size of {} is unknown, so large uploads cannot be seen.",
            of(unsized_requests, requests, "request")
        ),
        "In Squid, log %>st. This layout has it and full URLs, and Tollbook recognises it.",
        Some(&logformat),
    );
    add(
        tunnels > 0,
        format!(
            "{} went through a TLS tunnel, which shows only a host, a port and sizes.",
            of(tunnels, requests, "request")
        ),
        "To see paths and queries, use `tollbook run exec --inspect`, or have the proxy inspect TLS (ssl_bump in Squid).",
        None,
    );
    add(
        without_run * 10 > events,
        format!(
            "No run is known for {}, so they are grouped by client address and idle time, and no task or person can be named.",
            of(without_run, events, "event")
        ),
        "Have the orchestrator write a run_start and a run_end record for each sandbox, and ingest them.",
        Some(
            r#"{"time":"2026-03-02T10:00:00Z","kind":"run_start","run_id":"r1","task":"fix-tests","bind":{"ip":"10.0.0.7"}}"#,
        ),
    );
    add(
        !has_policy,
        "No policy was in force for these events, so broad, stale and unenforced rules cannot be found.".into(),
        "Apply the allowlist, dated from when it came into force.",
        Some("tollbook policy apply policy.toml --since 2026-03-01"),
    );
    add(
        has_proxy_and_sensor(sources) == (false, true),
        "There is no proxy's log, so traffic that skips a proxy cannot be identified.".into(),
        "If the sandboxes use a proxy, ingest its log.",
        None,
    );
    add(
        lacks("ebpf"),
        "There are no kernel events, so processes, command lines and connections that skip the proxy cannot be seen."
            .into(),
        "Give serve this source, or start each sandbox with `tollbook run exec`. Tetragon's JSON export will do too.",
        Some("[[source]]\nname = \"kernel\"\ncgroups_under = \"/sandboxes.slice\""),
    );
    add(
        lacks("ebpf") && lacks("vmm") && lacks("network"),
        "Nothing counts bytes outside the proxy.".into(),
        "For microVMs, give serve this source, or ingest Firecracker's metrics.",
        Some("[[source]]\nname = \"taps\"\ninterface = \"tap*\""),
    );
    add(
        total(|it| it.lookups) == 0,
        "There are no DNS events, so leaks through lookups cannot be seen.".into(),
        "A source with `cgroups_under` or `interface` sees them. Or ingest the resolver's queries as native dns events.",
        None,
    );
    add(
        total(|it| it.tool_calls) == 0,
        "There are no tool calls, so a finding cannot be tied to the step of the agent that caused it.".into(),
        remedy_for(Need::ToolCalls),
        None,
    );
    add(
        total(|it| it.unparsed) > 0,
        format!("{} could not be read.", counted(total(|it| it.unparsed), "line")),
        "List them, each with its cause.",
        Some("tollbook hunt unparsed"),
    );
    advice
}
