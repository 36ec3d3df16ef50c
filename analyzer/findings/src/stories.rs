//! Cases of several rules about one run, which together say more than each does alone.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use tollbook_schemas::{Finding, Severity, Status};

use crate::cases::{Standing, by_case, is_pressing, lead_order, urgency};

/// For each actor, the rules that have a finding about it at `medium` or above which needs attention.
pub struct Corroboration<'f>(HashMap<&'f str, BTreeSet<&'f str>>);

impl<'f> Corroboration<'f> {
    pub fn of(findings: impl IntoIterator<Item = (&'f Finding, Status)>) -> Self {
        let mut rules = HashMap::<_, BTreeSet<_>>::new();
        for (finding, status) in findings {
            if let Some(actor) = finding.actor.as_deref().filter(|_| is_telling(finding, status)) {
                rules.entry(actor).or_default().insert(finding.rule.as_str());
            }
        }
        Self(rules)
    }

    pub fn among(findings: &[Standing<'f>]) -> Self {
        Self::of(findings.iter().map(|it| (it.finding, it.status)))
    }

    /// The other rules that report the actor of this finding.
    pub fn other_rules(&self, finding: &Finding, status: Status) -> Vec<&'f str> {
        let rules = finding.actor.as_deref().filter(|_| is_telling(finding, status)).and_then(|it| self.0.get(it));
        rules.into_iter().flatten().copied().filter(|rule| *rule != finding.rule).collect()
    }

    /// A sort key: as [`urgency`], but a `medium` finding that another rule corroborates ranks as `high`. Among equals, the more
    /// rules the sooner, and then the more severe.
    pub fn rank(&self, finding: &Finding, status: Status) -> impl Ord + use<> {
        let others = self.other_rules(finding, status).len();
        let severity = if others > 0 { finding.severity.max(Severity::High) } else { finding.severity };
        (urgency(severity, status), Reverse((others, finding.severity)))
    }

    /// Groups findings, which are in order of rank, into cases with their lead finding first, and those into stories. A story is
    /// the corroborated cases that one actor leads, by severity and then in order of time, or else a single case. It takes the
    /// place of its first case. A critical or confirmed case stands alone, so that no lesser one comes before another such.
    pub fn stories<T>(
        &self,
        findings: impl IntoIterator<Item = T>,
        of: impl Fn(&T) -> (&'f Finding, Status),
    ) -> Vec<Vec<Vec<T>>> {
        let (mut places, mut stories) = (HashMap::new(), Vec::<Vec<Vec<T>>>::new());
        for mut case in by_case(findings, |it| of(it).0) {
            // The most severe leads, as everywhere. Among equals, the one that most rules corroborate.
            case.sort_by_cached_key(|it| {
                let (finding, status) = of(it);
                (urgency(finding.severity, status), self.rank(finding, status), lead_order(finding, status))
            });
            let (lead, status) = of(&case[0]);
            let actor = lead
                .actor
                .as_deref()
                .filter(|_| !is_pressing(lead, status) && !self.other_rules(lead, status).is_empty());
            let place = actor.map_or(stories.len(), |actor| *places.entry(actor).or_insert(stories.len()));
            stories.resize_with(stories.len().max(place + 1), Vec::new);
            stories[place].push(case);
        }
        stories
            .iter_mut()
            .for_each(|story| story.sort_by_key(|case| (Reverse(of(&case[0]).0.severity), of(&case[0]).0.first_time)));
        stories
    }
}

fn is_telling(finding: &Finding, status: Status) -> bool {
    status.needs_attention() && finding.severity >= Severity::Medium
}
