//! What one partition's earlier rows say of the next.

use std::collections::hash_map::Entry;
use std::collections::{HashSet, VecDeque};
use std::num::NonZeroU64;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Float64Array, Int64Array, StringViewArray, StructArray};
use arrow::datatypes::Field;
use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;

use crate::definitions::quantile;

const MAX_VOTERS: usize = 500;
const MIN_RUNS_TO_HOLD_OUT: usize = 5;
const SHIFT_SPAN: u64 = 20;
const SHIFT_RUNS: usize = 10;
const SHIFT_PEOPLE: usize = 3;
/// What a row at or under a streak's level takes off its score. Half of ordinary rows are, so chance seldom gets far.
const STREAK_MISS: i64 = 5;
/// A streak ends when its score has fallen this far from its best.
const MAX_STREAK_FALL: i64 = 3 * STREAK_MISS;
/// Peers that all send the same would otherwise make any difference infinitely surprising.
const MIN_LOG_SPREAD: f64 = 0.1;
/// The interquartile range of a normal distribution, in standard deviations.
const IQR_IN_SIGMAS: f64 = 1.349;

/// A hash of a name. `None` is someone unknown, who counts as a new person each time.
type Person = Option<NonZeroU64>;

/// The arguments of `baseline`, already cast to its types.
pub(super) struct Arguments {
    votes: BooleanArray,
    people: StringViewArray,
    /// The value, and then the limits that make an outlier.
    numbers: [Option<Float64Array>; 5],
}

#[derive(Clone, Copy, Default)]
pub(super) struct Comparison {
    runs: usize,
    people: usize,
    median: Option<f64>,
    p99: Option<f64>,
    z: Option<f64>,
    shifted: bool,
    outlier: bool,
    earlier: u64,
    first: Option<f64>,
    streak: i64,
    streak_excess: f64,
}

/// Consecutive rows that are nearly all over one level. The first of them fixes the level, so that they cannot raise it.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Streak {
    level: f64,
    score: i64,
    best_score: i64,
    /// The sum of the rows' differences from the level.
    excess: f64,
}

/// A row that has been compared, as later rows see it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Peer {
    value: Option<f64>,
    person: Person,
    votes: bool,
    is_outlier: bool,
    /// The level of a streak that starts at this row.
    level: Option<f64>,
}

/// The earlier rows of one partition.
#[derive(Default)]
pub(super) struct Peers {
    rows: u64,
    first: Option<f64>,
    streak: Option<Streak>,
    voters: VecDeque<(f64, Person)>,
    /// The recent outliers, with their row numbers.
    held_out: VecDeque<(u64, Person)>,
    sorted: Vec<f64>,
    by_person: foldhash::HashMap<Person, usize>,
}

/// [`Peers`] in little room.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct PackedPeers {
    rows: u64,
    first: Option<f64>,
    streak: Option<Streak>,
    /// Each with how many times it is repeated.
    voters: Box<[(f64, Person, u16)]>,
    held_out: Box<[(u64, Person)]>,
}

impl Arguments {
    pub(super) fn new(columns: &[ArrayRef]) -> Self {
        Self {
            votes: columns[1].as_boolean().clone(),
            people: columns[2].as_string_view().clone(),
            numbers: [0, 3, 4, 5, 6].map(|at| columns.get(at).map(|column| column.as_primitive().clone())),
        }
    }
}

impl Streak {
    /// `None` if `value` ends it.
    fn with(self, value: f64) -> Option<Self> {
        let score = self.score + if value > self.level { 1 } else { -STREAK_MISS };
        let best_score = self.best_score.max(score);
        let excess = self.excess + value - self.level;
        (score > 0 && best_score - score < MAX_STREAK_FALL).then_some(Self { score, best_score, excess, ..self })
    }
}

impl Comparison {
    pub(super) fn array(rows: &[Self]) -> ArrayRef {
        let count = |get: fn(&Self) -> i64| Arc::new(Int64Array::from_iter_values(rows.iter().map(get))) as ArrayRef;
        let number = |get: fn(&Self) -> Option<f64>| Arc::new(rows.iter().map(get).collect::<Float64Array>()) as _;
        let flag = |get: fn(&Self) -> bool| Arc::new(BooleanArray::from(Vec::from_iter(rows.iter().map(get)))) as _;
        let columns = [
            ("runs", count(|it| it.runs as i64)),
            ("people", count(|it| it.people as i64)),
            ("median", number(|it| it.median)),
            ("p99", number(|it| it.p99)),
            ("z", number(|it| it.z)),
            ("shifted", flag(|it| it.shifted)),
            ("outlier", flag(|it| it.outlier)),
            ("earlier", count(|it| it.earlier as i64)),
            ("first", number(|it| it.first)),
            ("streak", count(|it| it.streak)),
            ("streak_excess", number(|it| Some(it.streak_excess))),
        ];
        let named = columns.map(|(name, column)| (Field::new(name, column.data_type().clone(), true).into(), column));
        Arc::new(StructArray::from(named.to_vec()))
    }
}

impl Peers {
    /// Compares one row with these, without adding it.
    pub(super) fn compare(&self, arguments: &Arguments, row: usize) -> (Comparison, Peer) {
        let number =
            |column: &Option<Float64Array>| column.as_ref().filter(|it| it.is_valid(row)).map(|it| it.value(row));
        let [value, factor, floor, steady_factor, z] = arguments.numbers.each_ref().map(number);
        let vote = arguments.votes.is_valid(row).then(|| arguments.votes.value(row));
        let name = arguments.people.is_valid(row).then(|| arguments.people.value(row));
        let person = name.and_then(|name| NonZeroU64::new(SipHasher13::new().hash(name.as_bytes())));

        let first = if self.rows == 0 { value } else { self.first };
        let mut this = Comparison { earlier: self.rows, first, ..self.describe(value) };
        let is_over = |factor: Option<f64>| factor.zip(this.p99).is_some_and(|(it, p99)| value > Some(it * p99));
        this.outlier = vote.is_none()
            && this.runs >= MIN_RUNS_TO_HOLD_OUT
            && value > floor.or(Some(0.0))
            && (is_over(factor) || (is_over(steady_factor) && this.z > z));
        if this.outlier && self.held_out.len() + 1 >= SHIFT_RUNS {
            let outliers = self.held_out.iter().copied().chain([(self.rows, person)]);
            this.shifted =
                outliers.map(|(row, person)| person.ok_or(row)).collect::<HashSet<_>>().len() >= SHIFT_PEOPLE;
        }
        let level = floor.map(|floor| floor.max(this.median.unwrap_or(floor)));
        let peer = Peer { value, person, votes: !this.outlier && vote != Some(false), is_outlier: this.outlier, level };
        if let Some(streak) = self.streak_with(peer).filter(|it| value > Some(it.level)) {
            this.streak = streak.score;
            this.streak_excess = streak.excess;
        }
        (this, peer)
    }

    /// The streak that `peer` continues or starts.
    fn streak_with(&self, peer: Peer) -> Option<Streak> {
        let value = peer.value?;
        let fresh = peer.level.map(|level| Streak { level, score: 0, best_score: 0, excess: 0.0 });
        self.streak.into_iter().chain(fresh).find_map(|streak| streak.with(value))
    }

    fn describe(&self, value: Option<f64>) -> Comparison {
        if self.sorted.is_empty() {
            return Comparison::default();
        }
        let quantile = |share| quantile(&self.sorted, share);
        let log_of_ratio = |a: f64, b: f64| if a == b { 0.0 } else { ((1.0 + a.max(0.0)) / (1.0 + b.max(0.0))).ln() };
        let spread = || (log_of_ratio(quantile(0.75), quantile(0.25)) / IQR_IN_SIGMAS).max(MIN_LOG_SPREAD);
        let unknown = self.by_person.get(&None).copied().unwrap_or(0);
        Comparison {
            runs: self.sorted.len(),
            people: self.by_person.len() + unknown.saturating_sub(1),
            median: Some(quantile(0.5)),
            p99: Some(quantile(0.99)),
            z: value.map(|value| log_of_ratio(value, quantile(0.5)) / spread()),
            ..Comparison::default()
        }
    }

    pub(super) fn add(&mut self, peer: Peer) {
        if self.rows == 0 {
            self.first = peer.value;
        }
        self.streak = self.streak_with(peer);
        self.held_out.extend(peer.is_outlier.then_some((self.rows, peer.person)));
        self.rows += 1;
        self.held_out.pop_front_if(|(row, _)| *row + SHIFT_SPAN <= self.rows);
        let Some(value) = peer.value.filter(|_| peer.votes) else { return };
        let oldest = self.voters.pop_front_if(|_| self.sorted.len() == MAX_VOTERS);
        self.voters.push_back((value, peer.person));
        match oldest {
            Some((oldest, _)) => replace_in_sorted(&mut self.sorted, oldest, value),
            None => self.sorted.insert(place_in(&self.sorted, value), value),
        }
        let leaver = oldest.map(|(_, person)| person);
        if leaver != Some(peer.person) {
            *self.by_person.entry(peer.person).or_default() += 1;
            if let Some(Entry::Occupied(mut votes)) = leaver.map(|person| self.by_person.entry(person)) {
                *votes.get_mut() -= 1;
                if *votes.get() == 0 {
                    votes.remove();
                }
            }
        }
    }

    pub(super) fn packed(&mut self) -> PackedPeers {
        let repeats = self.voters.make_contiguous().chunk_by(|a, b| a == b);
        let voters = repeats.map(|same| (same[0].0, same[0].1, same.len() as u16)).collect();
        let held_out = self.held_out.iter().copied().collect();
        PackedPeers { rows: self.rows, first: self.first, streak: self.streak, voters, held_out }
    }
}

fn place_in(sorted: &[f64], value: f64) -> usize {
    sorted.partition_point(|known| known.total_cmp(&value).is_lt())
}

/// Moves only the values between the two.
fn replace_in_sorted(sorted: &mut [f64], old: f64, new: f64) {
    if old == new {
        return;
    }
    let (from, to) = (place_in(sorted, old), place_in(sorted, new));
    if from < to {
        sorted.copy_within(from + 1..to, from);
        sorted[to - 1] = new;
    } else {
        sorted.copy_within(to..from, to + 1);
        sorted[to] = new;
    }
}

impl From<&PackedPeers> for Peers {
    fn from(packed: &PackedPeers) -> Self {
        let held_out = packed.held_out.iter().copied().collect();
        let mut peers =
            Self { rows: packed.rows, first: packed.first, streak: packed.streak, held_out, ..Self::default() };
        for (value, person, repeats) in &packed.voters {
            peers.voters.extend(std::iter::repeat_n((*value, *person), usize::from(*repeats)));
            *peers.by_person.entry(*person).or_default() += usize::from(*repeats);
        }
        peers.sorted = peers.voters.iter().map(|(value, _)| *value).collect();
        peers.sorted.sort_unstable_by(f64::total_cmp);
        peers
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replacing_a_value_gives_what_sorting_again_would() {
        let before = [1.0, 3.0, 3.0, 5.0, 7.0];
        for (at, new) in (0..before.len()).flat_map(|at| (0..9).map(move |new| (at, f64::from(new)))) {
            let (mut replaced, mut sorted) = (before, before);
            replace_in_sorted(&mut replaced, before[at], new);
            sorted[at] = new;
            sorted.sort_by(f64::total_cmp);
            assert_eq!(replaced, sorted);
        }
    }

    /// Each value's score and excess, with a floor of 10.
    fn streaks(values: &[f64]) -> Vec<(i64, f64)> {
        let constant = |number: Option<f64>| Arc::new(Float64Array::from(vec![number; values.len()])) as ArrayRef;
        let arguments = Arguments::new(&[
            Arc::new(Float64Array::from(values.to_vec())),
            Arc::new(BooleanArray::from(vec![true; values.len()])),
            Arc::new(StringViewArray::from(vec!["one"; values.len()])),
            constant(None),
            constant(Some(10.0)),
        ]);
        let mut peers = Peers::default();
        let compare = |row| {
            let (comparison, peer) = peers.compare(&arguments, row);
            peers.add(peer);
            (comparison.streak, comparison.streak_excess)
        };
        (0..values.len()).map(compare).collect()
    }

    #[test]
    fn a_streak_starts_over_the_floor_and_the_median_and_keeps_its_first_level() {
        // The floor of 10 is the level of the first streak, and the median of 11 that of the second.
        assert_eq!(
            streaks(&[4.0, 20.0, 30.0, 11.0, 10.0, 11.0, 12.0]),
            [(0, 0.0), (1, 10.0), (2, 30.0), (3, 31.0), (0, 0.0), (0, 0.0), (1, 1.0)]
        );
    }

    #[test]
    fn a_long_streak_outlasts_two_small_rows_and_ends_at_three() {
        let after = |small_rows| streaks(&[vec![20.0; 30], vec![9.0; small_rows], vec![20.0]].concat()).pop();
        assert_eq!([after(2), after(3)], [Some((21, 308.0)), Some((0, 0.0))]);
    }
}
