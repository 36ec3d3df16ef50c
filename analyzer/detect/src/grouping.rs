//! Groups a rule's rows, one for each event, into findings.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};

use arrow::array::{Array, AsArray, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::{DataType, Int64Type};
use serde_json::{Map, Value};
use tollbook_engine::findings::{FindingStore, case_id, finding_id};
use tollbook_engine::{LEDGER_SPAN, Result, batches};
use tollbook_ledger::Ranges;
use tollbook_schemas::time::from_nanos;
use tollbook_schemas::{Finding, RecordId, Severity};
use tollbook_text::counted;

use crate::profile::{ProfileBuilder, ProfileColumns};
use crate::quota::{Admitted, digest};
use crate::rule::{Rule, Watch};
use crate::rule_rows::{Key, RuleRows, lists, number, numbers, times};

const MAX_TEXT_CHARS: usize = 2000;
/// This many ranges fit in one command-line argument. After they are erased, the rule finds the rest.
const MAX_ERASED_RANGES: usize = 4000;
/// The `signal` of the finding that summarises what is over an actor's quota.
const FLOOD: &str = "flood";

pub(crate) struct Grouping<'r> {
    rule: &'r Rule,
    admitted: Admitted,
    recorded: &'r FindingStore,
    /// The ledgers' origins, in the order of their `seq` offsets.
    origins: Vec<&'r str>,
    groups: HashMap<GroupKey, Group>,
}

/// What one finding is about.
#[derive(Clone, PartialEq, Eq, Hash)]
enum GroupKey {
    Key(Key),
    /// All of an actor's rows that exceed its quota.
    Flood(Option<String>),
}

#[derive(Default)]
struct Group {
    lead: Option<Lead>,
    lead_row: Map<String, Value>,
    /// The first and last time, in nanoseconds.
    times: Option<(i64, i64)>,
    seqs: HashSet<i64>,
    /// The time and `seq` of the events that it cites.
    earliest: BTreeSet<(i64, i64)>,
    /// The records that hold the leak unmasked.
    to_erase: BTreeSet<u64>,
    profile: ProfileBuilder,
    /// For a flood, the digests of the keys that it summarises.
    summarised: HashSet<u64>,
}

/// The sort key that chooses a finding's lead row, which supplies its summary and details. The least wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Lead {
    severity: Reverse<Severity>,
    rank: i64,
    time: i64,
    seq: Option<i64>,
    /// Breaks ties between the rows that one event adds to a flood.
    key_digest: u64,
}

impl<'r> Grouping<'r> {
    pub(crate) fn new(rule: &'r Rule, admitted: Admitted, recorded: &'r FindingStore, origins: Vec<&'r str>) -> Self {
        Self { rule, admitted, recorded, origins, groups: HashMap::new() }
    }

    pub(crate) fn add(&mut self, rows: &RuleRows) -> Result<()> {
        let (ranks, ends) = (numbers(&rows.batch, "_rank")?, times(&rows.batch, "_until")?);
        let (to_erase, profiled) = (lists(&rows.batch, "_erase", DataType::Int64)?, ProfileColumns::new(&rows.batch)?);
        let mut new_leads = HashMap::new();
        for row in 0..rows.len() {
            let (key, time, seq) = (rows.key(row), rows.time(row)?, number(&rows.seq, row));
            let (severity, rank) = (Reverse(rows.severity(row)?), number(&ranks, row).unwrap_or(0));
            let lead = Lead { severity, rank, time, seq, key_digest: digest(&key) };
            // A recorded finding stays separate, even if later rows have filled the quota.
            let has_own_finding = self.admitted.contains(&key) || self.recorded.recorded(&self.id(&key)).is_some();
            let group_key =
                if has_own_finding { GroupKey::Key(key) } else { GroupKey::Flood(rows.actor(row).map(str::to_owned)) };
            if self.groups.get(&group_key).and_then(|group| group.lead).is_none_or(|known| lead < known) {
                new_leads.insert(group_key.clone(), row as u32);
            }
            let group = self.groups.entry(group_key).or_default();
            group.add(lead, number(&ends, row));
            group.profile.add(&profiled, row, rows.has_left(row));
            group.summarised.extend((!has_own_finding).then_some(lead.key_digest));
            if to_erase.is_valid(row) {
                let seqs = to_erase.value(row);
                let seqs = seqs.as_primitive::<Int64Type>().iter().filter_map(|seq| u64::try_from(seq?).ok());
                group.to_erase.extend(seqs);
            }
        }
        let leads = take_record_batch(&rows.batch, &UInt32Array::from_iter_values(new_leads.values().copied()))?;
        for (group_key, row) in new_leads.into_keys().zip(batches::deserialize(&leads)?) {
            self.groups.entry(group_key).or_default().lead_row = row;
        }
        Ok(())
    }

    pub(crate) fn finish(mut self) -> Vec<Finding> {
        let groups = std::mem::take(&mut self.groups);
        groups.into_iter().filter_map(|(group_key, group)| self.finding(&group_key, group)).collect()
    }

    fn id(&self, key: &Key) -> String {
        match key.split_last().filter(|_| self.rule.per_host) {
            Some((host, key)) => self.recorded.id_for_host(&self.rule.id, key, host.as_deref()),
            None => finding_id(&self.rule.id, key),
        }
    }

    fn finding(&self, group_key: &GroupKey, group: Group) -> Option<Finding> {
        let (lead, (first, last)) = group.lead.zip(group.times)?;
        let mut row = group.lead_row;
        row.values_mut().for_each(shorten);
        let mut text = |name: &str| match row.shift_remove(name)? {
            Value::String(text) => Some(text),
            Value::Null => None,
            other => Some(other.to_string()),
        };
        let [run_id, task, host, summary, credential, ..] =
            ["run_id", "task", "host", "summary", "_credential", "origin", "seq", "time", "severity"].map(&mut text);
        row.retain(|name, value| !value.is_null() && !name.starts_with('_'));
        let id = match group_key {
            GroupKey::Key(key) => self.id(key),
            GroupKey::Flood(actor) => finding_id(&format!("{} {FLOOD}", self.rule.id), std::slice::from_ref(actor)),
        };
        row.extend(erase_commands(&id, &group.to_erase, &self.origins));
        // Advice on the allowlist cites a sample that changes daily, which must not reopen it.
        let newest =
            if self.rule.watch == Watch::Review { Vec::new() } else { self.newest_in_each_ledger(&group.seqs) };
        let mut finding = Finding {
            id,
            rule: self.rule.id.clone(),
            severity: lead.severity.0,
            run_id,
            task,
            host,
            first_time: from_nanos(first),
            last_time: from_nanos(last),
            summary: summary.unwrap_or_else(|| self.rule.description.clone()),
            details: row,
            evidence: group.earliest.iter().filter_map(|(_, seq)| self.record_id(*seq)).collect(),
            evidence_count: group.seqs.len() as u64,
            case_id: String::new(),
            actor: None,
            profile: Some(group.profile.finish(credential, newest)),
        };
        finding.actor = finding.run_or_session();
        let mut case_key = self.rule.case_key.as_deref();
        if let GroupKey::Flood(actor) = group_key {
            describe_flood(&mut finding, actor.as_deref(), group.summarised.len() as u64);
            case_key = None;
        }
        finding.case_id = case_id(&finding, case_key);
        Some(finding)
    }

    fn record_id(&self, seq: i64) -> Option<RecordId> {
        let origin = self.origins.get((seq as u64 / LEDGER_SPAN) as usize)?;
        Some(RecordId { origin: (*origin).into(), seq: seq as u64 % LEDGER_SPAN })
    }

    fn newest_in_each_ledger(&self, seqs: &HashSet<i64>) -> Vec<RecordId> {
        let newest = |ledger| seqs.iter().copied().filter(|seq| *seq as u64 / LEDGER_SPAN == ledger).max();
        (0..self.origins.len() as u64).filter_map(|ledger| self.record_id(newest(ledger)?)).collect()
    }
}

impl Group {
    fn add(&mut self, row: Lead, until: Option<i64>) {
        self.lead = Some(self.lead.map_or(row, |lead| lead.min(row)));
        let (first, last) = self.times.unwrap_or((row.time, row.time));
        self.times = Some((first.min(row.time), last.max(row.time).max(until.unwrap_or(row.time))));
        if let Some(seq) = row.seq.filter(|seq| *seq >= 0 && self.seqs.insert(*seq)) {
            self.earliest.insert((row.time, seq));
            if self.earliest.len() > Finding::MAX_EVIDENCE {
                self.earliest.pop_last();
            }
        }
    }
}

/// Turns a finding that was built from the worst row into a summary of the whole flood.
fn describe_flood(finding: &mut Finding, actor: Option<&str>, summarised: u64) {
    if finding.is_mixed("host") {
        finding.host = None;
    }
    let whose = actor.map_or("There are".into(), |actor| format!("{actor} has"));
    finding.summary = format!(
        "{whose} too many findings to list, so this one stands for {}. The worst: {}",
        counted(summarised, "finding"),
        finding.summary
    );
    finding.details.shift_remove("parameter");
    finding.details.insert("signal".into(), FLOOD.into());
    finding.details.insert("summarised".into(), summarised.into());
    // Nobody has read each of its rows, so judging one flood must not cover another.
    if let Some(profile) = &mut finding.profile {
        profile.traits.insert(finding.id.clone());
    }
}

/// An `erase` command for each ledger that has any of `seqs`. The first ledger is the one that records the finding.
fn erase_commands(id: &str, seqs: &BTreeSet<u64>, origins: &[&str]) -> Vec<(String, Value)> {
    let command = |(number, origin): (u64, &&str)| {
        let own: Ranges =
            seqs.range(number * LEDGER_SPAN..(number + 1) * LEDGER_SPAN).map(|seq| seq % LEDGER_SPAN).collect();
        let ranges: Vec<_> = own.runs().take(MAX_ERASED_RANGES).map(|run| Ranges::from(run).to_string()).collect();
        let name = if number == 0 { Finding::ERASE.into() } else { format!("{} in {origin}", Finding::ERASE) };
        let command = format!("tollbook erase --seq {} --reason 'the leak in finding {id}'", ranges.join(","));
        (!own.is_empty()).then(|| (name, command.into()))
    };
    (0..).zip(origins).filter_map(command).collect()
}

/// Truncates text and lists, since an agent controls the length of a host or a parameter's name.
fn shorten(value: &mut Value) {
    match value {
        Value::String(text) => {
            if let Some((end, _)) = text.char_indices().nth(MAX_TEXT_CHARS) {
                text.replace_range(end.., "…");
            }
        }
        Value::Array(items) => {
            items.truncate(Finding::MAX_EVIDENCE);
            items.iter_mut().for_each(shorten);
        }
        _ => {}
    }
}
