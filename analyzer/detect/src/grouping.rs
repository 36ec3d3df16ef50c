//! Groups a rule's rows, one for each event, into findings.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use arrow::array::{Array, AsArray, UInt32Array};
use arrow::compute::{filter_record_batch, take_record_batch};
use arrow::datatypes::{DataType, Int64Type};
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tollbook_engine::findings::{FindingStore, case_id, finding_id, named_case_id};
use tollbook_engine::{LEDGER_SPAN, Materialized, Result, Store, batches};
use tollbook_ledger::Ranges;
use tollbook_schemas::time::from_nanos;
use tollbook_schemas::{Finding, RecordId, Severity};
use tollbook_text::counted;

use crate::profile::{ProfileBuilder, ProfileColumns};
use crate::quota::{Admitted, Quotas, digest};
use crate::rule::{Rule, Subject};
use crate::rule_rows::{Key, RuleRows, lists, number, numbers, subjects, times};

const MAX_TEXT_CHARS: usize = 2000;
/// This many ranges fit in one command-line argument. After they are erased, the rule finds the rest.
const MAX_ERASED_RANGES: usize = 4000;
/// The `signal` of the finding that summarises what is over an actor's quota.
const FLOOD: &str = "flood";

/// A rule's findings so far. Those from the rows of separate actors can be merged.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Groups(HashMap<GroupKey, Group>);

/// What one finding is about.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum GroupKey {
    Key(Key),
    /// All of an actor's rows that exceed its quota.
    Flood(Option<String>),
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Group {
    lead: Option<Lead>,
    /// As a JSON object.
    lead_row: String,
    /// The first and last time, in nanoseconds.
    times: Option<(i64, i64)>,
    events: u64,
    /// The highest `seq` of each ledger.
    newest: BTreeMap<u64, i64>,
    /// The time and `seq` of the events that it cites.
    earliest: BTreeSet<(i64, i64)>,
    /// The `seq`s of its other events in the first ledger.
    further: Vec<u64>,
    /// The records that hold the leak unmasked.
    to_erase: BTreeSet<u64>,
    profile: ProfileBuilder,
    /// For a flood, the digests of the keys that it summarises.
    summarised: HashSet<u64>,
}

/// Makes one rule's rows into groups, and its groups into findings.
pub(crate) struct Grouping<'r> {
    rule: &'r Rule,
    recorded: &'r FindingStore,
    /// The ledgers' origins, in the order of their `seq` offsets.
    origins: Vec<&'r str>,
}

/// The sort key that chooses a finding's lead row, which supplies its summary and details. The least wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Lead {
    severity: Reverse<Severity>,
    rank: i64,
    time: i64,
    seq: Option<i64>,
    /// Breaks ties between the rows that one event adds to a flood.
    key_digest: u64,
}

impl Groups {
    pub(crate) fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|(key, group)| self.0.entry(key).or_default().merge(group));
    }
}

impl<'r> Grouping<'r> {
    pub(crate) fn new(rule: &'r Rule, store: &'r Store) -> Result<Self> {
        let origins = store.members().map(|member| member.ledger().origin()).collect();
        Ok(Self { rule, recorded: store.findings()?, origins })
    }

    /// Groups the rows of `results` whose actor is wanted.
    pub(crate) async fn group(
        &self,
        results: &[Materialized],
        is_wanted: impl Fn(Option<&str>) -> bool,
    ) -> Result<Groups> {
        let mut quotas = Quotas::new(self.rule);
        self.each_batch(results, &is_wanted, |rows| quotas.add(rows)).await?;
        let (admitted, mut groups, mut seqs) = (quotas.finish(), Groups::default(), HashMap::new());
        self.each_batch(results, &is_wanted, |rows| self.add(rows, &admitted, &mut groups, &mut seqs)).await?;
        Ok(groups)
    }

    async fn each_batch(
        &self,
        results: &[Materialized],
        is_wanted: &impl Fn(Option<&str>) -> bool,
        mut visit: impl FnMut(&RuleRows) -> Result<()>,
    ) -> Result<()> {
        for result in results {
            let mut batches = result.rows().await?;
            while let Some(batch) = batches.try_next().await? {
                let wanted: Vec<bool> = subjects(&batch)?.iter().map(is_wanted).collect();
                visit(&RuleRows::new(self.rule, filter_record_batch(&batch, &wanted.into())?)?)?;
            }
        }
        Ok(())
    }

    /// `seqs` has the events that each group has counted.
    fn add(
        &self,
        rows: &RuleRows,
        admitted: &Admitted,
        groups: &mut Groups,
        seqs: &mut HashMap<GroupKey, HashSet<i64>>,
    ) -> Result<()> {
        let (ranks, ends) = (numbers(&rows.batch, "_rank")?, times(&rows.batch, "_until")?);
        let (to_erase, profiled) = (lists(&rows.batch, "_erase", DataType::Int64)?, ProfileColumns::new(&rows.batch)?);
        let mut new_leads = HashMap::new();
        for row in 0..rows.len() {
            let (key, time, seq) = (rows.key(row), rows.time(row)?, number(&rows.seq, row));
            let (severity, rank) = (Reverse(rows.severity(row)?), number(&ranks, row).unwrap_or(0));
            let lead = Lead { severity, rank, time, seq, key_digest: digest(&key) };
            // A recorded finding stays separate, even if later rows have filled the quota.
            let has_own_finding = admitted.contains(&key) || self.recorded.recorded(&self.id(&key)).is_some();
            let group_key =
                if has_own_finding { GroupKey::Key(key) } else { GroupKey::Flood(rows.actor(row).map(str::to_owned)) };
            let new_seq = seq.filter(|seq| *seq >= 0 && seqs.entry(group_key.clone()).or_default().insert(*seq));
            if groups.0.get(&group_key).and_then(|group| group.lead).is_none_or(|known| lead < known) {
                new_leads.insert(group_key.clone(), row as u32);
            }
            let group = groups.0.entry(group_key).or_default();
            group.add(lead, (time, number(&ends, row).map_or(time, |end| end.max(time))));
            if let Some(seq) = new_seq {
                group.events += 1;
                group.cite([(time, seq)], [seq]);
            }
            group.profile.add(&profiled, row, rows.has_left(row));
            group.summarised.extend((!has_own_finding).then_some(lead.key_digest));
            if to_erase.is_valid(row) {
                let seqs = to_erase.value(row);
                let seqs = seqs.as_primitive::<Int64Type>().iter().filter_map(|seq| u64::try_from(seq?).ok());
                group.to_erase.extend(seqs);
            }
        }
        let leads = take_record_batch(&rows.batch, &UInt32Array::from_iter_values(new_leads.values().copied()))?;
        for (group_key, mut row) in new_leads.into_keys().zip(batches::deserialize::<Map<String, Value>>(&leads)?) {
            row.values_mut().for_each(shorten);
            groups.0.entry(group_key).or_default().lead_row = Value::Object(row).to_string();
        }
        Ok(())
    }

    pub(crate) fn findings(&self, groups: Groups) -> Vec<Finding> {
        groups.0.into_iter().filter_map(|(group_key, group)| self.finding(&group_key, group)).collect()
    }

    /// The ids that `groups` will have.
    pub(crate) fn ids(&self, groups: &Groups) -> Vec<String> {
        groups.0.keys().map(|group_key| self.group_id(group_key)).collect()
    }

    fn group_id(&self, group_key: &GroupKey) -> String {
        match group_key {
            GroupKey::Key(key) => self.id(key),
            GroupKey::Flood(actor) => finding_id(&format!("{} {FLOOD}", self.rule.id), std::slice::from_ref(actor)),
        }
    }

    fn id(&self, key: &Key) -> String {
        match key.split_last().filter(|_| self.rule.per_host) {
            Some((host, key)) => self.recorded.id_for_host(&self.rule.id, key, host.as_deref()),
            None => finding_id(&self.rule.id, key),
        }
    }

    fn finding(&self, group_key: &GroupKey, group: Group) -> Option<Finding> {
        let (lead, (first, last)) = group.lead.zip(group.times)?;
        let mut row: Map<String, Value> = serde_json::from_str(&group.lead_row).ok()?;
        let mut text = |name: &str| match row.shift_remove(name)? {
            Value::String(text) => Some(text),
            Value::Null => None,
            other => Some(other.to_string()),
        };
        let [run_id, task, host, summary, credential, case_name, ..] =
            ["run_id", "task", "host", "summary", "_credential", "_case", "origin", "seq", "time", "severity"]
                .map(&mut text);
        row.retain(|name, value| !value.is_null() && !name.starts_with('_'));
        let id = self.group_id(group_key);
        row.extend(erase_commands(&id, &group.to_erase, &self.origins));
        // Advice on the allowlist cites a sample that changes daily, which must not reopen it.
        let newest = group.newest.values().filter(|_| self.rule.subject != Subject::Allowlist);
        let newest = newest.filter_map(|seq| self.record_id(*seq)).collect();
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
            evidence_count: group.events,
            case_id: String::new(),
            actor: None,
            profile: Some(group.profile.finish(credential, newest)),
            further_events: lowest(group.further).into(),
        };
        finding.actor = finding.run_or_session();
        finding.case_id = match (group_key, case_name) {
            (GroupKey::Flood(actor), _) => {
                describe_flood(&mut finding, actor.as_deref(), group.summarised.len() as u64);
                case_id(&finding, None)
            }
            (_, Some(name)) => named_case_id(&name),
            (_, None) => case_id(&finding, self.rule.case_key.as_deref()),
        };
        Some(finding)
    }

    fn record_id(&self, seq: i64) -> Option<RecordId> {
        let origin = self.origins.get((seq as u64 / LEDGER_SPAN) as usize)?;
        Some(RecordId { origin: (*origin).into(), seq: seq as u64 % LEDGER_SPAN })
    }
}

impl Group {
    fn add(&mut self, lead: Lead, (first, last): (i64, i64)) {
        self.lead = Some(self.lead.map_or(lead, |known| known.min(lead)));
        self.times = Some(self.times.map_or((first, last), |known| (known.0.min(first), known.1.max(last))));
    }

    fn cite(&mut self, earliest: impl IntoIterator<Item = (i64, i64)>, newest: impl IntoIterator<Item = i64>) {
        self.earliest.extend(earliest);
        while self.earliest.len() > Finding::MAX_EVIDENCE {
            self.further.extend(self.earliest.pop_last().map(|(_, seq)| seq as u64).filter(|seq| *seq < LEDGER_SPAN));
        }
        if self.further.len() > 2 * Finding::MAX_FURTHER_EVENTS {
            self.further = lowest(std::mem::take(&mut self.further));
        }
        for seq in newest {
            self.newest.entry(seq as u64 / LEDGER_SPAN).and_modify(|known| *known = seq.max(*known)).or_insert(seq);
        }
    }

    fn merge(&mut self, other: Self) {
        let Some((lead, times)) = other.lead.zip(other.times) else { return };
        if self.lead.is_none_or(|known| lead < known) {
            self.lead_row = other.lead_row;
        }
        self.add(lead, times);
        self.events += other.events;
        self.further.extend(other.further);
        self.cite(other.earliest, other.newest.into_values());
        self.to_erase.extend(other.to_erase);
        self.profile.merge(&other.profile);
        self.summarised.extend(other.summarised);
    }
}

/// As many of `seqs` as a finding can list, in order.
fn lowest(mut seqs: Vec<u64>) -> Vec<u64> {
    seqs.sort_unstable();
    seqs.dedup();
    seqs.truncate(Finding::MAX_FURTHER_EVENTS);
    seqs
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
