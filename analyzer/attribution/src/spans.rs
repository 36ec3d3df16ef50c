//! Sets of instants.

/// Ranges with both ends included, in order and without overlaps.
#[derive(Clone, Default)]
pub(crate) struct Spans(Vec<(i64, i64)>);

pub(crate) const ALL_TIME: (i64, i64) = (i64::MIN, i64::MAX);

impl Spans {
    /// Its earliest instant from `first` to `last`.
    pub(crate) fn first_within(&self, (first, last): (i64, i64)) -> Option<i64> {
        let (start, _) = self.0.get(self.0.partition_point(|(_, end)| *end < first))?;
        (*start <= last).then_some(first.max(*start))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (i64, i64)> {
        self.0.iter().copied()
    }

    pub(crate) fn overlaps(&self, span: (i64, i64)) -> bool {
        self.first_within(span).is_some()
    }
}

impl FromIterator<(i64, i64)> for Spans {
    fn from_iter<I: IntoIterator<Item = (i64, i64)>>(spans: I) -> Self {
        let mut spans: Vec<_> = spans.into_iter().filter(|(first, last)| first <= last).collect();
        spans.sort_unstable();
        spans.dedup_by(|later, earlier| {
            let overlaps = later.0 <= earlier.1;
            if overlaps {
                earlier.1 = earlier.1.max(later.1);
            }
            overlaps
        });
        spans.shrink_to_fit();
        Self(spans)
    }
}
