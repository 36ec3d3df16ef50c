use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// A set of block or record numbers, held as sorted ranges. In JSON a range is `[first, last]`, both included.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<[u64; 2]>", into = "Vec<[u64; 2]>")]
pub struct Ranges(Vec<Range<u64>>);

impl Ranges {
    /// Takes constant time when runs come in ascending order.
    pub fn insert(&mut self, run: Range<u64>) {
        if run.is_empty() {
            return;
        }
        if self.0.last().is_none_or(|last| last.end < run.start) {
            return self.0.push(run);
        }
        let from = self.0.partition_point(|known| known.end < run.start);
        let to = self.0.partition_point(|known| known.start <= run.end);
        let merged = self.0[from..to].iter().fold(run, |all, known| all.start.min(known.start)..all.end.max(known.end));
        self.0.splice(from..to, [merged]);
    }

    pub fn add_all(&mut self, other: &Self) {
        other.runs().for_each(|run| self.insert(run));
    }

    pub fn contains(&self, number: u64) -> bool {
        self.overlaps(&(number..number.saturating_add(1)))
    }

    pub fn overlaps(&self, run: &Range<u64>) -> bool {
        self.within(run).next().is_some()
    }

    /// The parts of this set that lie in `bounds`.
    pub fn within(&self, bounds: &Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let from = self.0.partition_point(|known| known.end <= bounds.start);
        let clipped = self.0[from..].iter().map(|known| known.start.max(bounds.start)..known.end.min(bounds.end));
        clipped.take_while(|run| !run.is_empty())
    }

    pub fn without(&self, other: &Self) -> Self {
        let mut rest = Self::default();
        for run in self.runs() {
            let mut start = run.start;
            for hole in other.within(&run) {
                rest.insert(start..hole.start);
                start = hole.end;
            }
            rest.insert(start..run.end);
        }
        rest
    }

    pub fn intersection(&self, other: &Self) -> Self {
        self.without(&self.without(other))
    }

    pub fn runs(&self) -> impl Iterator<Item = Range<u64>> {
        self.0.iter().cloned()
    }

    pub fn count(&self) -> u64 {
        self.runs().map(|run| run.end - run.start).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromIterator<Range<u64>> for Ranges {
    fn from_iter<I: IntoIterator<Item = Range<u64>>>(runs: I) -> Self {
        let mut runs: Vec<_> = runs.into_iter().collect();
        runs.sort_unstable_by_key(|run| run.start);
        let mut all = Self::default();
        runs.into_iter().for_each(|run| all.insert(run));
        all
    }
}

impl FromIterator<u64> for Ranges {
    fn from_iter<I: IntoIterator<Item = u64>>(numbers: I) -> Self {
        numbers.into_iter().map(|number| number..number.saturating_add(1)).collect()
    }
}

impl From<Range<u64>> for Ranges {
    fn from(run: Range<u64>) -> Self {
        std::iter::once(run).collect()
    }
}

impl From<Vec<[u64; 2]>> for Ranges {
    fn from(pairs: Vec<[u64; 2]>) -> Self {
        pairs.into_iter().map(|[first, last]| first..last.saturating_add(1)).collect()
    }
}

impl From<Ranges> for Vec<[u64; 2]> {
    fn from(ranges: Ranges) -> Self {
        ranges.runs().map(|run| [run.start, run.end - 1]).collect()
    }
}

/// `3, 7-9`, cut short after a few runs.
impl fmt::Display for Ranges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 8;
        for (at, run) in self.runs().take(SHOWN).enumerate() {
            write!(f, "{}{}", if at == 0 { "" } else { ", " }, run.start)?;
            if run.end - run.start > 1 {
                write!(f, "-{}", run.end - 1)?;
            }
        }
        match self.0.len().saturating_sub(SHOWN) {
            0 => Ok(()),
            more => write!(f, " and {more} more ranges"),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn ranges_behave_as_a_set_does(
            runs in prop::collection::vec((0..60u64, 0..8u64), 0..12),
            removed in prop::collection::btree_set(0..70u64, 0..30),
        ) {
            let (mut ranges, mut set) = (Ranges::default(), BTreeSet::new());
            for (start, len) in runs {
                ranges.insert(start..start + len);
                set.extend(start..start + len);
            }
            prop_assert!((0..80).all(|number| ranges.contains(number) == set.contains(&number)));
            let rest = ranges.without(&removed.iter().copied().collect());
            prop_assert_eq!(rest, set.difference(&removed).copied().collect());
        }
    }
}
