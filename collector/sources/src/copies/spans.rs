//! The approximate time ranges of a set of lines.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use tollbook_files::copies::Line;

/// Times that are closer than this are in one span.
const MIN_GAP_MS: i64 = 60_000;
const SPANS_AROUND: usize = 8;

/// Sorted pairs of first and last millisecond since 1970. With several spans, one stray time does not stretch a batch over
/// everything in between.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Spans(Vec<[i64; 2]>);

impl Spans {
    pub(super) fn of_lines(lines: &[Line], most: usize) -> Self {
        Self::covering(lines.iter().filter_map(|line| Some([line.time?.as_millisecond(); 2])), most)
    }

    /// A few spans that hold each of `parts`, and `margin` on both sides of it.
    pub(super) fn around(parts: impl Iterator<Item = [Timestamp; 2]>, margin: SignedDuration) -> Self {
        let margin = margin.as_millis() as i64;
        Self::covering(
            parts.map(|[from, to]| [from.as_millisecond() - margin, to.as_millisecond() + margin]),
            SPANS_AROUND,
        )
    }

    /// At most `most` spans that hold all of `parts`, with the longest gaps left out.
    pub(super) fn covering(parts: impl Iterator<Item = [i64; 2]>, most: usize) -> Self {
        let mut parts: Vec<[i64; 2]> = parts.collect();
        parts.sort_unstable();
        let spans = joined(parts, MIN_GAP_MS);
        let mut gaps: Vec<i64> = spans.windows(2).map(|pair| pair[1][0] - pair[0][1]).collect();
        gaps.sort_unstable();
        match gaps.len().checked_sub(most) {
            Some(longest_closed) => Self(joined(spans, gaps[longest_closed])),
            None => Self(spans),
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = [i64; 2]> {
        self.0.iter().copied()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn overlaps(&self, other: &Self) -> bool {
        self.iter().any(|own| other.iter().any(|other| own[0] <= other[1] && other[0] <= own[1]))
    }

    /// The milliseconds between the nearest two spans.
    pub(super) fn distance(&self, other: &Self) -> Option<i64> {
        self.iter()
            .flat_map(|own| other.iter().map(move |other| (own[0] - other[1]).max(other[0] - own[1]).max(0)))
            .min()
    }

    pub(super) fn milliseconds(&self) -> i64 {
        self.iter().map(|[first, last]| last - first).sum()
    }
}

/// `parts` are sorted.
fn joined(mut parts: Vec<[i64; 2]>, longest_gap: i64) -> Vec<[i64; 2]> {
    parts.dedup_by(|next, span| {
        let is_near = next[0] - span[1] <= longest_gap;
        if is_near {
            span[1] = span[1].max(next[1]);
        }
        is_near
    });
    parts.shrink_to_fit();
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_gaps_are_the_ones_left_out() {
        let hours = |hours: &[[i64; 2]]| hours.iter().map(|span| span.map(|hour| hour * 3_600_000)).collect::<Vec<_>>();
        let parts = hours(&[[900, 900], [0, 4], [1, 2], [5, 5], [20, 21]]);
        assert_eq!(Spans::covering(parts.iter().copied(), 4).0, hours(&[[0, 4], [5, 5], [20, 21], [900, 900]]));
        assert_eq!(Spans::covering(parts.iter().copied(), 2).0, hours(&[[0, 21], [900, 900]]));
    }
}
