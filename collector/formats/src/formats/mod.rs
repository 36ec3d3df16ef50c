//! The log formats, one file each, and the [`Format`] trait that they implement.

pub(crate) mod agent_hook;
mod clock;
mod cloud_hypervisor;
mod codex;
mod common_fields;
mod conntrack;
mod envoy;
mod firecracker;
mod gh_aw;
mod har;
mod hubble;
mod iron_proxy;
mod json;
mod native;
mod netfilter;
mod ocsf;
mod otlp;
mod pipelock;
mod plain;
mod prefix;
mod recognition;
mod resolvers;
mod smokescreen;
mod squid;
mod suricata;
mod table;
mod tetragon;
mod transcript;
mod ulogd;
mod vpc_flow;
mod wrappers;
mod written_time;
mod zeek;

use std::borrow::Cow;

use jiff::Timestamp;
use jiff::tz::TimeZone;
pub use tollbook_harness::transcript::{is_in_agent_folder, is_private};
use tollbook_harness::{Agent, Entry, ToolCall};
pub use tollbook_schemas::time::Year;
use tollbook_schemas::{Event, Flag, Kind, Layer, RunRecord};

use crate::ParserState;
pub(crate) use recognition::{Search, recognise};
pub use recognition::{Unreadable, detect, is_beside_transcripts};
use table::without_columns;
pub use transcript::is_transcript;
pub(crate) use wrappers::{Line, Wrapper};

/// Every format, with its name and the constructor of its variants. If two parse a log equally well, the earlier
/// wins, so permissive ones come last.
const FORMATS: &[(&str, Variants)] = &[
    ("native", |options, _| Ok(vec![Box::new(native::Native { zone: options.zone.clone() })])),
    ("squid", squid::variants),
    ("gh-aw-firewall", |options, _| gh_aw::variants(options)),
    ("otlp", |options, _| otlp::variants(options)),
    (agent_hook::NAME, |_, _| Ok(vec![Box::new(agent_hook::AgentHook)])),
    (transcript::name(Agent::ClaudeCode), |_, sample| transcript::variants(Agent::ClaudeCode, sample)),
    (transcript::name(Agent::Codex), |_, sample| transcript::variants(Agent::Codex, sample)),
    (transcript::name(Agent::GeminiCli), |_, sample| transcript::variants(Agent::GeminiCli, sample)),
    ("tetragon", |options, _| Ok(vec![Box::new(tetragon::Tetragon { monitored: options.monitored_policies.clone() })])),
    ("firecracker", |_, _| Ok(vec![Box::new(firecracker::Firecracker)])),
    ("envoy", |options, _| envoy::FORMAT.variants(options)),
    ("smokescreen", |options, _| smokescreen::FORMAT.variants(options)),
    ("har", |options, _| har::FORMAT.variants(options)),
    ("codex", |options, _| codex::FORMAT.variants(options)),
    ("iron-proxy", |options, _| iron_proxy::FORMAT.variants(options)),
    ("pipelock", |options, _| Ok(vec![Box::new(pipelock::Pipelock { zone: options.zone.clone() })])),
    ("ocsf", |options, sample| Ok(vec![Box::new(ocsf::Ocsf::new(options, sample))])),
    ("hubble", |options, _| hubble::FORMAT.variants(options)),
    ("cloud-hypervisor", |options, _| Ok(vec![Box::new(cloud_hypervisor::Counters { zone: options.zone.clone() })])),
    ("ulogd", |options, _| ulogd::FORMAT.variants(options)),
    ("zeek", |options, sample| Ok(vec![Box::new(zeek::Zeek::new(options, sample))])),
    ("aws-vpc-flow", |options, sample| Ok(vec![Box::new(vpc_flow::VpcFlow::new(options, sample)?)])),
    ("suricata", |options, sample| Ok(vec![Box::new(suricata::Suricata::new(options, sample))])),
    ("route53-resolver", |options, _| resolvers::route53::FORMAT.variants(options)),
    ("coredns", |options, sample| resolvers::coredns::FORMAT.variants(options, sample)),
    ("dnsmasq", |options, sample| resolvers::dnsmasq::FORMAT.variants(options, sample)),
    ("conntrack", |options, _| conntrack::FORMAT.variants(options)),
    ("netfilter", |options, sample| Ok(vec![Box::new(netfilter::Netfilter::new(options, sample))])),
];

/// Builds the variants of a format that a log could be in, from the options and the start of the log.
type Variants = fn(&Options, &[u8]) -> Result<Vec<Box<dyn Format>>, String>;

/// A parser for the lines of one kind of log.
pub trait Format: Send + Sync {
    /// The name that `--input-format` takes.
    fn name(&self) -> &'static str;

    /// The name and variant, for messages.
    fn description(&self) -> String {
        self.name().into()
    }

    fn layer(&self) -> Option<Layer>;

    /// What this source cannot see, a sentence each.
    fn blind_spots(&self) -> Vec<&'static str>;

    /// Reads one line, not yet masked, into `out`. The error names the cause.
    fn parse<'a>(&self, line: &'a str, out: &mut Vec<Parsed<'a>>) -> Result<(), String>;

    /// Whether a line belongs to this format, even if it cannot be parsed.
    fn claims(&self, _line: &str) -> bool {
        false
    }

    /// Whether a line that is neither parsed nor claimed is one of the program's own messages, which share the log.
    fn is_diagnostic(&self, _line: &str) -> bool {
        false
    }

    /// Whether no other program writes such messages, so that they alone show a log to be in this format.
    fn has_distinct_diagnostics(&self) -> bool {
        false
    }

    /// What the summary calls those lines.
    fn diagnostics(&self) -> &'static str {
        "messages that are not about traffic"
    }

    /// A longer line is recorded as unparsed.
    fn max_line_bytes(&self) -> usize {
        crate::MAX_LINE_BYTES
    }

    /// Whether [`Self::parse`] wants lines with their syslog prefix left on.
    fn reads_prefix(&self) -> bool {
        false
    }

    /// Whether a line is typical of this variant. It breaks ties between variants that can all parse the line.
    fn prefers(&self, _line: &str) -> bool {
        false
    }

    /// Why the lines are skipped that a wrapper says are from the file at `path`, if they are.
    fn skips_file(&self, _path: &str) -> Option<&'static str> {
        None
    }

    /// See [`Reader::normalize`](crate::Reader::normalize).
    fn normalize(&self, _carry: &mut ParserState, text: Vec<u8>) -> Vec<u8> {
        text
    }
}

/// What a format makes of a line, before masking.
pub enum Parsed<'a> {
    /// `scan_only` holds headers and bodies, each with its place. They are scanned for secrets and then dropped.
    Event {
        event: Event<'a>,
        scan_only: Vec<(&'static str, Cow<'a, str>)>,
    },
    Run(Box<RunRecord>),
    /// A run record that an agent's own records imply. From a source that is not trusted, it is skipped.
    Conversation(Box<RunRecord>),
    /// See [`Item::Numbered`](crate::Item::Numbered).
    Numbered(Event<'a>, u64),
    Skipped(&'static str),
}

/// What the user said about how to read a log.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub format: Option<String>,
    /// A Squid `logformat`, or the `${field}` list of a VPC flow log.
    pub logformat: Option<String>,
    /// For times that have no offset.
    pub zone: Option<TimeZone>,
    /// For syslog times that have no year.
    pub year: Option<Year>,
    /// The Tetragon policies that run in monitor mode, which its events do not say. `*` is all.
    pub monitored_policies: Vec<String>,
    /// Without its folder. `None` if the log is not a file.
    pub file_name: Option<String>,
}

impl<'a> Parsed<'a> {
    pub fn event(event: Event<'a>) -> Self {
        Self::Event { event, scan_only: Vec::new() }
    }

    /// `None` for a skipped line, and for an event whose line has no time.
    pub(crate) fn time(&self) -> Option<Timestamp> {
        match self {
            Self::Event { event, .. } => (!event.flags.contains(&Flag::TimeEstimated)).then_some(event.time),
            Self::Run(run) | Self::Conversation(run) => Some(run.time),
            Self::Numbered(..) | Self::Skipped(_) => None,
        }
    }

    /// Gives an event with no time of its own the time of the prefix or record that carried its line.
    fn date(&mut self, carried: impl FnOnce() -> Option<Timestamp>) {
        if let (None, Self::Event { event, .. }) = (self.time(), self)
            && let Some(time) = carried()
        {
            event.time = time;
            event.flags.retain(|flag| *flag != Flag::TimeEstimated);
        }
    }
}

impl From<Entry> for Parsed<'_> {
    fn from(entry: Entry) -> Self {
        match entry {
            Entry::Call(call) => {
                let (event, scan_only) = call_event(call);
                Self::Event { event, scan_only }
            }
            Entry::Mode(event) => Self::event(event),
            Entry::Run(run) => Self::Conversation(run),
            Entry::Numbered(gap, number) => Self::Numbered(gap, number),
        }
    }
}

/// A call's event with the columns of its URL, and the text to scan with it.
pub(crate) fn call_event(call: ToolCall) -> (Event<'static>, Vec<(&'static str, Cow<'static, str>)>) {
    let ToolCall { mut event, url, scan_only, .. } = call;
    url.inspect(|url| crate::url::set_owned_url(&mut event, url));
    (event, scan_only.into_iter().map(|(place, text)| (place, text.into())).collect())
}

/// The names that `--input-format` takes, apart from `pcap`.
pub fn names() -> impl Iterator<Item = &'static str> {
    FORMATS.iter().map(|(name, _)| *name)
}

/// Reads a line, with or without the prefix that syslog or a container runtime put before it.
fn parse_line<'a>(format: &dyn Format, line: &'a str, out: &mut Vec<Parsed<'a>>) -> Result<(), String> {
    if format.reads_prefix() {
        return format.parse(line, out);
    }
    let mut first_cause = None;
    for message in prefix::unwrapped(line) {
        match format.parse(message, out) {
            Ok(()) => {
                out.iter_mut().for_each(|parsed| parsed.date(|| prefix::time(line)));
                return Ok(());
            }
            Err(cause) => first_cause = first_cause.or(Some(cause)),
        }
        out.clear();
    }
    Err(first_cause.unwrap_or_default())
}

/// The event for a line that cannot be parsed. Agents' records hold prompts, so only their outline is kept.
fn unparsed<'a>(format: &dyn Format, line: &'a str, cause: String) -> Parsed<'a> {
    let record = prefix::unwrapped(line).find(|message| otlp::is_otlp(message));
    match (format.name(), record) {
        ("otlp", _) => otlp::outline::unparsed(record.unwrap_or(line), cause),
        (name, Some(record)) => otlp::outline::unparsed(record, format!("it is OTLP, and was read as {name}")),
        ("codex", None) => otlp::outline::unparsed(line, otlp::outline::without_values(&cause)),
        (_, None) if reads_agents(format) => otlp::outline::unparsed(line, cause),
        (name, None) if is_private(line) => otlp::outline::unparsed(line, misread_as(name)),
        _ => {
            let mut event = Event::new(Timestamp::default(), Kind::Unparsed, format.layer());
            (event.raw, event.detail) = (Some(without_columns(line).into()), Some(cause.into()));
            event.flag(Flag::TimeEstimated);
            Parsed::event(event)
        }
    }
}

/// Whether it is a format of agents' own records, whose errors quote nothing.
fn reads_agents(format: &dyn Format) -> bool {
    format.name() == agent_hook::NAME || is_transcript(format.name())
}

fn misread_as(format: &str) -> String {
    format!("it is an agent's own record, and was read as {format}")
}

/// Whether a line that `format` cannot parse is one of the program's own messages.
fn is_diagnostic(format: &dyn Format, line: &str) -> bool {
    !claims(format, line) && prefix::unwrapped(line).any(|message| format.is_diagnostic(message))
}

fn claims(format: &dyn Format, line: &str) -> bool {
    prefix::unwrapped(line).any(|message| format.claims(message))
}
