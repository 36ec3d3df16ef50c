//! What differs between two policies, and which version made each difference.

use std::collections::{BTreeMap, HashMap};

use tollbook_schemas::policy::{Policy, PolicyVersion, Rule};

/// One difference between two policies. A rule is identified by its conditions, so new ports mean a removal and an addition.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change<'p> {
    Added(&'p Rule),
    Removed(&'p Rule),
    /// Its owner, reason or expiry changed.
    Changed {
        from: &'p Rule,
        to: &'p Rule,
    },
}

/// The differences between two policies: removals first, and then the rest in the order of the new file.
pub fn changes<'p>(old: &'p Policy, new: &'p Policy) -> Vec<Change<'p>> {
    let mut unmatched: BTreeMap<Rule, Vec<&Rule>> = BTreeMap::new();
    old.rules.iter().for_each(|rule| unmatched.entry(rule.conditions()).or_default().push(rule));
    let mut take = |rule: &Rule, wanted: &dyn Fn(&Rule) -> bool| {
        let twins = unmatched.get_mut(&rule.conditions())?;
        twins.iter().position(|twin| wanted(twin)).map(|at| twins.remove(at))
    };
    let differing: Vec<&Rule> =
        new.rules.iter().filter(|rule| take(rule, &|twin| notes(twin) == notes(rule)).is_none()).collect();
    let rest: Vec<Change> = differing
        .into_iter()
        .map(|to| take(to, &|_| true).map_or(Change::Added(to), |from| Change::Changed { from, to }))
        .collect();
    let mut removed: Vec<&Rule> = unmatched.into_values().flatten().collect();
    removed.sort_by_key(|rule| rule.line);
    removed.into_iter().map(Change::Removed).chain(rest).collect()
}

/// For each rule's conditions, the last of `versions` that made a change which `counts`. `before` precedes them all.
pub fn last_changed<'v>(
    before: &Policy,
    versions: &'v [PolicyVersion],
    counts: impl Fn(&Change) -> bool,
) -> HashMap<String, &'v PolicyVersion> {
    let (mut last, mut previous) = (HashMap::new(), before);
    for version in versions {
        let made = changes(previous, &version.policy).into_iter().filter(&counts);
        last.extend(made.map(|change| (crate::rule_id(change.rule()), version)));
        previous = &version.policy;
    }
    last
}

impl<'p> Change<'p> {
    /// The rule as it is now, or as it was before its removal.
    pub fn rule(&self) -> &'p Rule {
        match self {
            Self::Added(rule) | Self::Removed(rule) | Self::Changed { to: rule, .. } => rule,
        }
    }

    pub fn as_str(&self) -> &'static str {
        match self {
            Self::Added(_) => "added",
            Self::Removed(_) => "removed",
            Self::Changed { .. } => "changed",
        }
    }

    /// What a changed rule had before, such as `expires 2027-03-01T00:00:00Z`.
    pub fn was(&self) -> Option<String> {
        let Self::Changed { from, to } = self else { return None };
        let differing = notes(from).into_iter().zip(notes(to)).filter(|(old, new)| old != new);
        let parts =
            differing.map(|((key, old), _)| old.map_or_else(|| format!("no {key}"), |old| format!("{key} {old}")));
        Some(parts.collect::<Vec<_>>().join(", "))
    }
}

fn notes(rule: &Rule) -> [(&'static str, Option<String>); 3] {
    [("owner", rule.owner.clone()), ("reason", rule.reason.clone()), ("expires", rule.expires.map(|it| it.to_string()))]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn order_is_no_change_and_a_new_end_date_is_one() {
        let policy = |rules: &str| Policy::from_toml(&format!("allow = [{rules}]")).unwrap();
        let old = policy(r#"{host="a.test"}, {host="b.test", expires=2027-01-01}, {host="c.test"}, {host="a.test"}"#);
        let new = policy(r#"{host="d.test"}, {host="B.test.", owner="x"}, {host="c.test"}, {host="a.test"}"#);
        let told: Vec<_> =
            changes(&old, &new).iter().map(|it| format!("{} {} {:?}", it.as_str(), it.rule(), it.was())).collect();
        assert_eq!(
            told,
            [
                "removed allow a.test None",
                "added allow d.test None",
                "changed allow b.test Some(\"no owner, expires 2027-01-01T00:00:00Z\")"
            ]
        );
    }
}
