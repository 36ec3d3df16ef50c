//! Which findings an analyst's decision applies to, and the records that say so.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;
use tollbook_engine::Result;
use tollbook_engine::findings::{FindingStore, Standing};
use tollbook_schemas::{Finding, RecordId, Resolution, Status, Triage};

/// What an analyst decided.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    Acknowledge,
    Confirm,
    Close(Resolution),
    Reopen,
}

/// A decision on some findings or cases.
pub struct TriageRequest {
    /// The ids of findings and cases, or prefixes of them.
    pub ids: Vec<String>,
    /// For each id, the first `seq` that the analyst's page did not show. Without an entry, they are assumed to have seen all.
    pub shown: HashMap<String, u64>,
    pub decision: Decision,
    pub note: Option<String>,
    pub by: String,
}

/// The records to append for a request, and the findings that it skips.
#[derive(Default)]
pub struct TriagePlan {
    pub records: Vec<Triage>,
    /// The ids of the findings that are left as they are.
    pub skipped: Vec<(String, Skipped)>,
}

/// Why a decision was not applied to a finding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Skipped {
    JudgedMeanwhile,
    GrewMeanwhile,
    /// A confirmed finding can be called harmless only by its own id, not by its case's.
    Confirmed,
    /// The analyst may have looked at its case before it was recorded.
    LaterAndWorse,
}

impl Decision {
    /// The status that the decision gives a finding.
    pub fn status(self) -> Status {
        match self {
            Self::Acknowledge => Status::Acknowledged,
            Self::Confirm => Status::Confirmed,
            Self::Close(_) => Status::Closed,
            Self::Reopen => Status::Open,
        }
    }
}

impl TriageRequest {
    /// Works out the records to append to the ledger named `origin`. Fails unless every id is found.
    pub fn plan(&self, store: &FindingStore, origin: &str) -> Result<TriagePlan> {
        let (mut plan, mut planned) = (TriagePlan::default(), BTreeSet::new());
        let resolution = if let Decision::Close(resolution) = self.decision { Some(resolution) } else { None };
        for id in &self.ids {
            let (findings, case_id) = match store.find_case(id)? {
                Some(case_id) => self.choose_in_case(store, case_id, &mut plan),
                None => (vec![store.find(id)?.1], None),
            };
            let page = RecordId { origin: origin.into(), seq: self.shown.get(id).copied().unwrap_or(u64::MAX) };
            // Without a page's position, nothing says which findings the analyst saw.
            let may_have_missed_later = resolution == Some(Resolution::Harmless) && !self.shown.contains_key(id);
            let worse = if may_have_missed_later { store.later_and_worse(&findings) } else { Vec::new() };
            let worse: BTreeSet<&String> = worse.iter().map(|it| &it.id).collect();
            for finding in findings.into_iter().filter(|it| planned.insert(&it.id)) {
                // Confirming hides nothing, so it applies even to a finding that has changed.
                if self.decision != Decision::Confirm && store.was_judged_since(&finding.id, &page) {
                    plan.skipped.push((finding.id.clone(), Skipped::JudgedMeanwhile));
                } else if resolution.is_some() && store.has_grown_since(&finding.id, page.seq) {
                    plan.skipped.push((finding.id.clone(), Skipped::GrewMeanwhile));
                } else if worse.contains(&finding.id) {
                    plan.skipped.push((finding.id.clone(), Skipped::LaterAndWorse));
                } else {
                    let triage = Triage::of(finding, self.decision.status(), &self.by, self.note.clone());
                    plan.records.push(Triage { resolution, case_id: case_id.map(str::to_owned), ..triage });
                }
            }
        }
        Ok(plan)
    }

    /// The findings to judge, and the case's id if the decision also applies to its later runs.
    fn choose_in_case<'b>(
        &self,
        store: &'b FindingStore,
        case_id: &'b str,
        plan: &mut TriagePlan,
    ) -> (Vec<&'b Finding>, Option<&'b str>) {
        let members = store.case(case_id, Timestamp::now());
        let those = |is_chosen: &dyn Fn(&Standing) -> bool| -> Vec<&'b Finding> {
            members.iter().filter(|it| is_chosen(it)).map(|it| it.finding).collect()
        };
        // Settled findings are judged again only if the case has no others.
        let is_settled = !members.iter().any(|it| it.status.needs_attention());
        let is_pending = |it: &Standing| it.status.needs_attention() || (is_settled && !it.is_withdrawn());
        match self.decision {
            Decision::Acknowledge => (those(&|it| is_pending(it) && it.status != Status::Confirmed), None),
            Decision::Confirm => (those(&is_pending), None),
            Decision::Reopen => (those(&|it| !it.is_withdrawn()), Some(case_id)),
            Decision::Close(Resolution::Resolved) => (those(&is_pending), is_settled.then_some(case_id)),
            Decision::Close(Resolution::Harmless) => {
                let confirmed = those(&|it| is_pending(it) && store.was_confirmed(&it.finding.id));
                plan.skipped.extend(confirmed.iter().map(|it| (it.id.clone(), Skipped::Confirmed)));
                let others = those(&|it| is_pending(it) && !store.was_confirmed(&it.finding.id));
                (others, confirmed.is_empty().then_some(case_id))
            }
        }
    }
}

impl std::fmt::Display for Skipped {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::JudgedMeanwhile => "someone judged it after it was shown",
            Self::LaterAndWorse => {
                "it came later and is markedly worse than the others; if it is harmless too, run this again"
            }
            Self::GrewMeanwhile => "it has evidence that was not shown",
            Self::Confirmed => {
                "it was confirmed, so the case's later runs are not covered; to overrule that, give its own id"
            }
        })
    }
}
