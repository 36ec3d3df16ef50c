//! Orders findings by urgency, and groups them into cases.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use tollbook_schemas::{Finding, Resolution, Severity, Status, Triage};

/// A finding and its status, after judgements and suppressions.
#[derive(Clone, Copy)]
pub struct Standing<'b> {
    pub finding: &'b Finding,
    pub status: Status,
    /// Set if an analyst closed it, or called its case harmless.
    pub resolution: Option<Resolution>,
    /// Its own last judgement, or that of its case if that closes it.
    pub triage: Option<&'b Triage>,
}

impl Standing<'_> {
    /// Whether Tollbook closed it because its rule no longer makes it.
    pub fn is_withdrawn(&self) -> bool {
        self.status == Status::Closed && self.resolution.is_none()
    }
}

/// Whether it needs attention and is critical or confirmed. Such findings come before all others.
pub fn is_pressing(finding: &Finding, status: Status) -> bool {
    status == Status::Confirmed || (status.needs_attention() && finding.severity == Severity::Critical)
}

/// A sort key: what needs attention comes first, and of that the critical, then the confirmed, then the rest by severity.
pub(crate) fn urgency(severity: Severity, status: Status) -> impl Ord + use<> {
    Reverse((status.needs_attention(), severity == Severity::Critical, status == Status::Confirmed, severity))
}

/// Groups items by case. The cases, and the items in each, keep their order.
pub fn by_case<'f, T>(items: impl IntoIterator<Item = T>, finding: impl Fn(&T) -> &'f Finding) -> Vec<Vec<T>> {
    let mut places = HashMap::new();
    let mut cases: Vec<Vec<T>> = Vec::new();
    for item in items {
        let place = *places.entry(finding(&item).case_id.as_str()).or_insert(cases.len());
        cases.resize_with(cases.len().max(place + 1), Vec::new);
        cases[place].push(item);
    }
    cases
}

/// What a finding is about beyond its host, such as a repository or a parameter.
pub fn target_of(finding: &Finding) -> Option<&str> {
    ["target", "parameter"].into_iter().find_map(|name| finding.details.get(name)?.as_str())
}

/// A finding for each other rule, host and target that a case has beside those of its first. The rarest come first, since they are
/// the likeliest to be overlooked.
pub fn unlike_the_lead<'b>(case: &[Standing<'b>]) -> Vec<&'b Finding> {
    let mut kinds = BTreeMap::new();
    for (place, Standing { finding, .. }) in case.iter().enumerate() {
        kinds.entry((&finding.rule, &finding.host, target_of(finding))).or_insert((0, place)).0 += 1;
    }
    let others: BTreeSet<(usize, usize)> = kinds.into_values().filter(|(_, first)| *first > 0).collect();
    others.into_iter().map(|(_, first)| case[first].finding).collect()
}

/// A sort key that puts first the finding that should speak for a case: the most urgent, and of those the one that sent most.
pub(crate) fn lead_order(finding: &Finding, status: Status) -> impl Ord + use<> {
    (urgency(finding.severity, status), Reverse(finding.size()), finding.first_time)
}

/// Sorts a case's findings by [`lead_order`].
pub(crate) fn lead_first(members: &mut [Standing]) {
    members.sort_by_key(|it| lead_order(it.finding, it.status));
}
