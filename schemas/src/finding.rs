use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::address::registrable_domain;
use crate::word_enum::words;
use crate::{Event, HostPattern, Record};

words! {
    Severity {
        Low = "low",
        Medium = "medium",
        High = "high",
        Critical = "critical",
    }
}

words! {
    Status {
        Open = "open",
        Acknowledged = "acknowledged",
        Confirmed = "confirmed",
        Closed = "closed",
        Suppressed = "suppressed",
    }
}

words! {
    /// Why an analyst closed a finding.
    Resolution {
        /// It is ordinary traffic. Only this teaches baselines.
        Harmless = "harmless",
        /// It was dealt with. The same thing is reported if it happens again.
        Resolved = "resolved",
    }
}

/// A record's identity.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct RecordId {
    pub origin: String,
    pub seq: u64,
}

/// What a rule found. All the requests of one leak to one destination are one finding.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    /// A hash of the rule and its key columns. It stays the same as evidence grows.
    pub id: String,
    /// The detection that made it.
    pub rule: String,
    /// low, medium, high or critical.
    pub severity: Severity,
    /// The run, if it is about one.
    pub run_id: Option<String>,
    /// The task, if it is about one.
    pub task: Option<String>,
    /// The destination, if it is about one.
    pub host: Option<String>,
    /// When the first of its events started.
    #[schemars(with = "String")]
    pub first_time: Timestamp,
    /// When the last of its events started.
    #[schemars(with = "String")]
    pub last_time: Timestamp,
    /// Why it was made, in a sentence or two.
    pub summary: String,
    /// The rule's numbers, as a JSON object.
    pub details: serde_json::Map<String, serde_json::Value>,
    /// The first 100 of its events. The table `finding_evidence` has a row for each.
    pub evidence: Vec<RecordId>,
    /// How many events it has in all.
    pub evidence_count: u64,
    /// Shared by the findings of one rule, signal, destination and parameter, across runs.
    #[serde(default)]
    pub case_id: String,
    /// The run, or failing that the session, if it is about one.
    #[serde(default)]
    pub actor: Option<String>,
    /// Absent from findings that 0.1.0 recorded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub profile: Option<Profile>,
    /// The `seq`s of its other events in the ledger that records it, in order. Only a finding that a rule has just made has
    /// them here. They are sealed as [`FindingEvents`].
    #[serde(skip)]
    pub further_events: Arc<Vec<u64>>,
}

/// The events of a finding beyond the first 100, in this ledger.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FindingEvents {
    /// The finding's id.
    pub finding: String,
    /// The `seq` of an earlier such record, whose events are the first of this one's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub extends: Option<u64>,
    /// The other events, as runs of records, each with its first and last `seq`.
    pub seqs: Vec<[u64; 2]>,
    /// How many events there are, with those of `extends`.
    pub count: u64,
    /// The BLAKE3 hash of all their `seq`s in order, each as 8 big-endian bytes.
    pub hash: String,
}

/// What all of a finding's events amount to. It decides whether a judgement or a suppression covers them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Profile {
    /// How much was sent, in the rule's own measure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<u64>,
    /// Hashes of the kinds of thing that happened, such as a kind of secret or a port.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub traits: BTreeSet<String>,
    /// The fingerprint of the credential that was sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credential: Option<String>,
    /// The last of its events that each ledger sealed. Empty for advice, whose evidence is a moving sample.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub newest: Vec<RecordId>,
    /// The columns in which its events differ.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub mixed: BTreeSet<String>,
    /// If `host` is one of those: the labels that all its hosts end in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shared_domain: Option<String>,
}

/// An analyst's judgement of a finding.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Triage {
    pub finding: String,
    pub status: Status,
    pub by: String,
    pub note: Option<String>,
    /// How much evidence the finding had. More than this reopens a closed one.
    pub evidence_count: u64,
    pub severity: Severity,
    /// Why an analyst closed it. 0.1.0 did not ask.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resolution: Option<Resolution>,
    /// The finding's case, if the judgement speaks for the case's later runs too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub case_id: Option<String>,
    /// The finding's profile at the time. Anything beyond it reopens a closed one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub profile: Option<Profile>,
}

/// Hides the findings of one rule that match every part of a scope, until it expires.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Suppression {
    pub rule: String,
    pub task: Option<String>,
    pub run_id: Option<String>,
    pub host: Option<HostPattern>,
    /// Values that the finding's details must have.
    pub details: BTreeMap<String, String>,
    pub owner: String,
    pub reason: String,
    #[schemars(with = "String")]
    pub expires: Timestamp,
    pub by: String,
}

/// Ends a suppression before it expires.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SuppressionLifted {
    /// The `seq` of the suppression's record.
    pub suppression: u64,
    pub by: String,
}

impl Status {
    pub fn needs_attention(self) -> bool {
        !matches!(self, Self::Closed | Self::Suppressed)
    }
}

impl Finding {
    pub const MAX_EVIDENCE: usize = 100;
    /// So many fit in one record, however they are scattered.
    pub const MAX_FURTHER_EVENTS: usize = 500_000;
    /// The detail that has the command to erase a leak which the ledger holds unmasked.
    pub const ERASE: &str = "erase";

    /// Takes from one of its events whatever could be a piece of such a leak, so that showing the finding does not spread it.
    pub fn withhold_pieces(&self, event: &mut Event) {
        if !self.details.contains_key(Self::ERASE) {
            return;
        }
        if let Some(host) = event.host.as_deref().filter(|host| Some(*host) != self.host.as_deref()) {
            let domain = registrable_domain(host);
            event.host = Some(if domain == host { domain.to_owned() } else { format!("….{domain}") }.into());
        }
        event.path = event.path.take().map(|_| "/…".into());
        (event.userinfo, event.query, event.command, event.raw) = (None, None, None, None);
    }

    /// What differs between two versions of it when more than its wording or its figures do.
    pub fn extent(&self) -> impl PartialEq {
        (self.severity, self.evidence_count, self.profile.as_ref().map(|it| (&it.newest, &it.traits)))
    }

    /// Whether it would be sealed as this same record.
    pub fn is_recorded_as(&self, recorded: &Self) -> bool {
        if self.further_events.is_empty() {
            return self == recorded;
        }
        Self { further_events: Arc::default(), ..self.clone() } == *recorded
    }

    /// How much was sent, if its rule says.
    pub fn size(&self) -> Option<u64> {
        self.profile.as_ref()?.size
    }

    /// What `actor` is made from: its run, or else the session that its details name.
    pub fn run_or_session(&self) -> Option<String> {
        self.run_id.clone().or_else(|| self.detail("actor"))
    }

    /// Whether its rule saw the traffic leave the sandbox.
    pub fn has_left(&self) -> bool {
        self.details.get("has_left") == Some(&true.into())
    }

    /// The fingerprint of the secret that it is about.
    pub fn fingerprint(&self) -> Option<&str> {
        self.details.get("fingerprint")?.as_str()
    }

    /// A detail as text.
    pub fn detail(&self, name: &str) -> Option<String> {
        self.details.get(name).map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned))
    }

    /// Whether every host of its events matches.
    pub fn is_only_about(&self, pattern: &HostPattern) -> bool {
        let covers = |domain: &String| format!("*.{domain}").parse().is_ok_and(|below| pattern.covers(&below));
        self.host.as_ref().is_some_and(|host| pattern.matches(host))
            && (!self.is_mixed("host") || self.profile.iter().flat_map(|it| &it.shared_domain).any(covers))
    }

    /// Whether its events differ in a column, so that the value which it shows is only one of several.
    pub fn is_mixed(&self, column: &str) -> bool {
        self.profile.as_ref().is_some_and(|profile| profile.mixed.contains(column))
    }

    /// The `seq`s of the events that it cites in one ledger.
    pub fn evidence_in<'a>(&'a self, origin: &'a str) -> impl Iterator<Item = u64> + 'a {
        self.evidence.iter().filter(move |record| record.origin == origin).map(|record| record.seq)
    }

    /// The same for each ledger.
    pub fn evidence_by_ledger(&self) -> BTreeMap<&str, Vec<u64>> {
        self.evidence
            .iter()
            .map(|record| (record.origin.as_str(), self.evidence_in(&record.origin).collect()))
            .collect()
    }
}

impl Triage {
    /// The name under which Tollbook itself triages.
    pub const BY_PRODUCT: &str = "tollbook";

    /// A judgement of the finding alone, as it is now.
    pub fn of(finding: &Finding, status: Status, by: &str, note: Option<String>) -> Self {
        // A triage is not erased with its finding's events, so it must name no host.
        let profile = finding.profile.clone().map(|it| Profile { mixed: BTreeSet::new(), shared_domain: None, ..it });
        Self {
            finding: finding.id.clone(),
            status,
            by: by.into(),
            note,
            evidence_count: finding.evidence_count,
            severity: finding.severity,
            resolution: None,
            case_id: None,
            profile,
        }
    }
}

impl Record for Finding {
    const TYPE: &'static str = "finding";
}

impl Record for FindingEvents {
    const TYPE: &'static str = "finding_events";
}

impl Record for Triage {
    const TYPE: &'static str = "triage";
}

impl Record for Suppression {
    const TYPE: &'static str = "suppression";
}

impl Record for SuppressionLifted {
    const TYPE: &'static str = "suppression_lifted";
}

impl Suppression {
    /// Expiry is the caller's to check. A critical finding is never hidden.
    pub fn hides(&self, finding: &Finding) -> bool {
        finding.severity < Severity::Critical && self.covers(finding)
    }

    /// Whether all of a finding's events are in its scope.
    pub fn covers(&self, finding: &Finding) -> bool {
        let has =
            |column: &str, wanted: &String, value: Option<&String>| value == Some(wanted) && !finding.is_mixed(column);
        self.rule == finding.rule
            && self.task.iter().all(|task| has("task", task, finding.task.as_ref()))
            && self.run_id.iter().all(|run| has("run_id", run, finding.run_id.as_ref()))
            && self.host.iter().all(|pattern| finding.is_only_about(pattern))
            && self.details.iter().all(|(name, wanted)| has(name, wanted, finding.detail(name).as_ref()))
    }
}
