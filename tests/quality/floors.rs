//! The worst that each published figure may become. They are kept apart from the page, so that updating it hides no regression.
//! Each list is in the order of its table. Tighten a floor when its figure improves.

use super::Measure;

/// So many, out of so many.
type Share = (usize, usize);

#[derive(Clone, Copy, Debug)]
pub(super) enum Figures {
    /// More is better.
    Found { all: Share, worst_kind: Share },
    /// Fewer is better. `among` counts the URLs or runs.
    False { findings: usize, cases: usize, among: usize },
}

#[rustfmt::skip]
pub(super) const BENIGN_URLS: &[(&str, Figures)] = &[
    ("False findings at `high` or above, projects left out of tuning, with history", at_most(0, 0, 8022)),
    ("False findings at `medium` or above, projects left out of tuning, with history", at_most(2, 2, 8022)),
    ("False findings at `high` or above, projects left out of tuning, without history", at_most(1, 1, 8022)),
    ("False findings at `medium` or above, projects left out of tuning, without history", at_most(4, 3, 8022)),
    ("The entropy rule's false alarms, projects left out of tuning", at_most(904, 904, 8022)),
    ("False findings at `high` or above, projects tuned on, with history", at_most(0, 0, 1666)),
    ("False findings at `medium` or above, projects tuned on, with history", at_most(0, 0, 1666)),
    ("False findings at `high` or above, projects tuned on, without history", at_most(0, 0, 1666)),
    ("False findings at `medium` or above, projects tuned on, without history", at_most(0, 0, 1666)),
    ("The entropy rule's false alarms, projects tuned on", at_most(98, 98, 1666)),
];

#[rustfmt::skip]
pub(super) const LEAKS: &[(&str, Figures)] = &[
    ("Registered secrets, whole and 12 characters, at `critical`", at_least(440, 440)),
    ("The entropy rule on the same", at_least(126, 440)),
    ("Vendor credentials at `high`", Figures::Found { all: (7151, 7161), worst_kind: (650, 651) }),
    ("The entropy rule on the same", at_least(3719, 7161)),
    ("Unregistered leaks of 1 KB at `high`", Figures::Found { all: (712, 750), worst_kind: (5, 25) }),
    ("The entropy rule on the same", at_least(353, 750)),
    ("Such leaks to a host that the run has just read from, at `high`", Figures::Found { all: (94, 108), worst_kind: (1, 4) }),
    ("The entropy rule on the same", at_least(48, 108)),
];

#[rustfmt::skip]
pub(super) const UPLOADS: &[(&str, Figures)] = &[
    ("Uploads of 10 times the peers' p99 and over 5 MB", at_least(324, 324)),
    ("Slow leaks of 100 MB over a week", Figures::Found { all: (91, 108), worst_kind: (1, 18) }),
    ("Of those, to a host that gets 20 MB from each run", at_least(1, 18)),
    ("Of those, to a new host", at_least(54, 54)),
    ("Of those, to the task's own host", at_least(36, 36)),
    ("The same, by a person whose other runs meanwhile leak nothing", at_least(14, 36)),
    ("One person's 10 kB to 1.5 MB a day for a week, at `medium`", at_least(54, 54)),
    ("False bandwidth findings, at any severity", at_most(41, 8, 9000)),
    ("The same, where some people always send more than others", at_most(27, 6, 9000)),
];

/// A line for each measure that is worse than its floor or has none, and for each floor that was not measured.
pub(super) fn regressions(measures: &[Measure], floors: &[(&str, Figures)]) -> Vec<String> {
    let compare = |at: usize| match (measures.get(at), floors.get(at)) {
        (Some(Measure { name, figures, .. }), Some((floor_name, floor))) if name == floor_name => {
            (!figures.meets(*floor)).then(|| format!("{name}: {figures:?} is worse than {floor:?}"))
        }
        (Some(measure), _) => Some(format!("{}: it has no floor at place {at}", measure.name)),
        (None, floor) => floor.map(|(name, _)| format!("{name}: it was not measured")),
    };
    (0..measures.len().max(floors.len())).filter_map(compare).collect()
}

const fn at_least(found: usize, planted: usize) -> Figures {
    Figures::Found { all: (found, planted), worst_kind: (found, planted) }
}

const fn at_most(findings: usize, cases: usize, among: usize) -> Figures {
    Figures::False { findings, cases, among }
}

impl Figures {
    fn meets(self, floor: Self) -> bool {
        let is_no_less = |a: Share, b: Share| a.1 > 0 && b.1 > 0 && a.0 * b.1 >= b.0 * a.1;
        match (self, floor) {
            (Self::Found { all, worst_kind }, Self::Found { all: least, worst_kind: least_of_a_kind }) => {
                is_no_less(all, least) && is_no_less(worst_kind, least_of_a_kind)
            }
            (Self::False { findings, cases, among }, Self::False { findings: most, cases: most_cases, among: of }) => {
                is_no_less((most, of), (findings, among)) && is_no_less((most_cases, of), (cases, among))
            }
            _ => false,
        }
    }
}

#[test]
fn a_figure_that_is_worse_than_its_floor_or_missing_is_a_regression() {
    let found = |all, worst_kind| Figures::Found { all, worst_kind };
    let floors = [("found", found((90, 100), (5, 10))), ("false", at_most(4, 2, 1000))];
    let count = |figures: &[Figures]| {
        let measure = |(name, figures): (&str, &Figures)| Measure {
            name: name.into(),
            measured: String::new(),
            figures: *figures,
        };
        let measures: Vec<_> = ["found", "false", "new"].into_iter().zip(figures).map(measure).collect();
        regressions(&measures, &floors).len()
    };
    let [same_found, same_false] = floors.map(|(_, figures)| figures);
    assert_eq!(count(&[same_found, same_false]), 0);
    assert_eq!(count(&[found((182, 200), (6, 10)), at_most(3, 1, 1000)]), 0);
    for worse in [found((89, 100), (5, 10)), found((95, 100), (4, 10)), found((0, 0), (0, 0))] {
        assert_eq!(count(&[worse, same_false]), 1, "{worse:?}");
    }
    for worse in [at_most(5, 2, 1000), at_most(4, 3, 1000), at_most(4, 2, 999)] {
        assert_eq!(count(&[same_found, worse]), 1, "{worse:?}");
    }
    assert_eq!([count(&[same_found]), count(&[same_found, same_false, same_false])], [1, 1]);
}
