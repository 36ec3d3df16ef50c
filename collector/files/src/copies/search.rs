//! Finding runs of lines that both a window and a sealed log contain, and deciding which of them are copies.

use std::ops::Range;

use foldhash::{HashMap, HashMapExt};
use jiff::Timestamp;

use super::{Digest, Line, Window, count_instants};

/// The distinct times that a match needs to be a copy, if it touches an end of its input or another copy.
const INSTANTS_AT_AN_EDGE: usize = 2;
/// The same for a match between new lines, where two proxies may have logged the same client.
const INSTANTS_AMONG_NEW_LINES: usize = 3;
/// The same for a match with its own log's earlier lines, which buffered workers may have written in turn.
const INSTANTS_IN_OWN_LOG: usize = 5;
/// The same for one request that recurs at whole seconds, as a health check does on every proxy.
pub(super) const INSTANTS_OF_A_RECURRING_REQUEST: usize = 8;
/// This many distinct requests in the same order are a copy, even within one instant.
const SUBJECTS_IN_A_BURST: usize = 8;
/// How many occurrences of one anchor are tried. A log that is ordered by time has each anchor once.
const PLACES_OF_AN_ANCHOR: usize = 4;
/// Crafted lines can match again and again. After this many comparisons per line, the remaining lines count as new.
const COMPARISONS_A_LINE: usize = 16;
const FILTER_BITS_A_LINE: usize = 32;

/// The lines of one log that were sealed at about the window's time, in order.
pub struct SealedLog<'d> {
    pub digests: &'d [Digest],
    pub first_time: Timestamp,
    pub last_time: Timestamp,
    /// Whether the window's lines come from the same file or stream.
    pub is_own: bool,
}

/// Compares one window with sealed logs, and marks the window's lines that are copies.
pub struct Search<'w> {
    window: &'w mut Window,
    /// A bit for each digest in the window, which rules out nearly all other digests with one memory load.
    filter: Vec<u64>,
    /// Matches that count as copies only if they touch an edge.
    short_stretches: Vec<Range<usize>>,
}

/// Whether a match with a sealed log counts as a copy.
#[derive(PartialEq)]
enum MatchVerdict {
    Copy,
    CopyAtAnEdge,
    Coincidence,
}

/// Two adjacent lines that differ. Every match that can be a copy contains one.
type Anchor = [Digest; 2];

impl<'w> Search<'w> {
    pub fn new(window: &'w mut Window) -> Self {
        let mut filter = vec![0; (window.lines.len() * FILTER_BITS_A_LINE / 64).next_power_of_two()];
        for line in &window.lines {
            let (word, bit) = filter_place(&filter, &line.digest);
            filter[word] |= bit;
        }
        Self { window, filter, short_stretches: Vec::new() }
    }

    /// Marks the lines that are copies of a part of `log`.
    pub fn compare(&mut self, log: &SealedLog) {
        let mut places: HashMap<Anchor, Vec<usize>> = HashMap::new();
        for (place, pair) in log.digests.windows(2).enumerate() {
            if self.may_hold(&pair[0]) && self.may_hold(&pair[1]) {
                let known = places.entry([pair[0], pair[1]]).or_default();
                known.extend((known.len() < PLACES_OF_AN_ANCHOR).then_some(place));
            }
        }
        if places.is_empty() {
            return;
        }
        if self.is_one_instant_of(log) {
            self.window.is_known.fill(true);
        }
        let Window { lines, is_known, has_start, has_end, .. } = &mut *self.window;
        // For each offset between the two logs, the end of the last match at that offset.
        let mut judged_until: HashMap<usize, usize> = HashMap::new();
        let (mut copied_until, mut comparisons) = (0, 0);
        for (at, anchor) in anchors(lines) {
            if at + 1 < copied_until {
                continue;
            }
            for place in places.get(&anchor).into_iter().flatten() {
                let until = judged_until.entry(place.wrapping_sub(at)).or_default();
                if at < *until {
                    continue;
                }
                let stretch = stretch_around(lines, at, log.digests, *place);
                *until = stretch.end;
                comparisons += stretch.len();
                let is_whole_input = *has_start && *has_end && stretch.len() == lines.len();
                match judge(&lines[stretch.clone()], log.is_own, is_whole_input) {
                    MatchVerdict::Copy => {
                        copied_until = copied_until.max(stretch.end);
                        is_known[stretch].fill(true);
                    }
                    MatchVerdict::CopyAtAnEdge => self.short_stretches.push(stretch),
                    MatchVerdict::Coincidence => {}
                }
            }
            if comparisons > COMPARISONS_A_LINE * lines.len() {
                break;
            }
        }
    }

    /// Decides the short matches, now that the long ones are known.
    pub fn finish(mut self) {
        let Window { is_known, has_start, has_end, .. } = self.window;
        self.short_stretches.sort_by_key(|stretch| stretch.start);
        for stretch in self.short_stretches.iter().chain(self.short_stretches.iter().rev()) {
            let follows_edge = stretch.start.checked_sub(1).map_or(*has_start, |before| is_known[before]);
            let precedes_edge = is_known.get(stretch.end).copied().unwrap_or(*has_end);
            if follows_edge || precedes_edge {
                is_known[stretch.clone()].fill(true);
            }
        }
    }

    fn may_hold(&self, digest: &Digest) -> bool {
        let (word, bit) = filter_place(&self.filter, digest);
        self.filter[word] & bit != 0
    }

    /// Whether the whole input is one instant copied from `log`. That needs `log` to reach a later time, so that the
    /// input cannot be its continuation, and either to have all the lines of that instant or to start with these.
    fn is_one_instant_of(&self, log: &SealedLog) -> bool {
        let Window { lines, has_start, has_end, .. } = &*self.window;
        let mut timed = lines.iter().filter(|line| line.time.is_some());
        let Some(Line { digest, time: Some(time), .. }) = timed.next() else { return false };
        let is_whole_instant = *has_start && *has_end && count_instants(lines.iter(), 2).0 == 1;
        // A log's times are kept to the millisecond.
        let [first, own, last] = [log.first_time, *time, log.last_time].map(Timestamp::as_millisecond);
        if !is_whole_instant || log.is_own || last <= own || timed.all(|line| line.digest == *digest) {
            return false;
        }
        let wanted: Vec<u8> = lines.iter().flat_map(|line| line.digest).collect();
        memchr::memmem::find(log.digests.as_flattened(), &wanted).is_some_and(|place| place == 0 || first < own)
    }
}

fn judge(stretch: &[Line], is_own_log: bool, is_whole_input: bool) -> MatchVerdict {
    let (instants, _) = count_instants(stretch.iter(), INSTANTS_OF_A_RECURRING_REQUEST);
    let mut subjects = Vec::with_capacity(SUBJECTS_IN_A_BURST);
    for line in stretch.iter().filter(|line| line.time.is_some()) {
        if subjects.len() < SUBJECTS_IN_A_BURST && !subjects.contains(&line.subject) {
            subjects.push(line.subject);
        }
    }
    let has_fractions = stretch.iter().any(|line| line.time.is_some_and(|time| time.subsec_nanosecond() != 0));
    let is_recurring = subjects.len() == 1 && !has_fractions;
    let needed = match () {
        () if is_own_log => INSTANTS_IN_OWN_LOG,
        () if subjects.len() == SUBJECTS_IN_A_BURST => 1,
        () if is_recurring && !is_whole_input => INSTANTS_OF_A_RECURRING_REQUEST,
        () => INSTANTS_AMONG_NEW_LINES,
    };
    match () {
        () if instants >= needed => MatchVerdict::Copy,
        () if instants >= INSTANTS_AT_AN_EDGE && !is_own_log && !is_recurring => MatchVerdict::CopyAtAnEdge,
        () => MatchVerdict::Coincidence,
    }
}

/// The anchors in `lines`, each with the index of its first line.
fn anchors(lines: &[Line]) -> impl Iterator<Item = (usize, Anchor)> {
    lines.windows(2).map(|pair| [pair[0].digest, pair[1].digest]).enumerate().filter(|(_, [first, next])| first != next)
}

/// The lines around `at` that are equal to those around `place`.
fn stretch_around(lines: &[Line], at: usize, sealed: &[Digest], place: usize) -> Range<usize> {
    let is_equal = |(line, digest): &(&Line, &Digest)| line.digest == **digest;
    let before = lines[..at].iter().rev().zip(sealed[..place].iter().rev()).take_while(is_equal).count();
    at - before..at + lines[at..].iter().zip(&sealed[place..]).take_while(is_equal).count()
}

/// A digest's word and bit in `filter`, whose length is a power of two.
fn filter_place(filter: &[u64], digest: &Digest) -> (usize, u64) {
    let number = u32::from_le_bytes([digest[0], digest[1], digest[2], digest[3]]) as usize;
    (number & (filter.len() - 1), 1 << (digest[4] % 64))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn line(second: i64, content: u8) -> Line {
        let hash = blake3::hash(&[&second.to_be_bytes()[..], &[content]].concat());
        Line {
            digest: *hash.as_bytes().first_chunk().unwrap(),
            time: Timestamp::from_second(second).ok(),
            subject: content.into(),
        }
    }

    /// Each word is a letter for the content and a digit for the second.
    fn log(words: &str) -> Vec<Line> {
        words.split(' ').map(|word| line(word[1..].parse().unwrap(), word.as_bytes()[0])).collect()
    }

    fn known(sealed: &[Line], new: &[Line], batch_len: usize, is_own: bool) -> Vec<bool> {
        let digests: Vec<Digest> = sealed.iter().map(|line| line.digest).collect();
        let times = || sealed.iter().filter_map(|line| line.time);
        let (first_time, last_time) = (times().min().unwrap(), times().max().unwrap());
        let (mut window, mut known) = (Window::at_start(), Vec::new());
        for batch in new.chunks(batch_len) {
            window.move_to(batch, &new[known.len() + batch.len()..], true);
            let mut search = Search::new(&mut window);
            search.compare(&SealedLog { digests: &digests, first_time, last_time, is_own });
            search.finish();
            known.extend(window.known());
        }
        known
    }

    #[test]
    fn a_stretch_needs_more_instants_the_likelier_it_is_to_be_a_coincidence() {
        for (sealed, new, is_own, expected) in [
            ("a1 b2 c3", "b2", false, "."),
            ("a1 b2 c2", "b2 c2 d3", false, "..."),
            ("a1 b2 c2", "b2 c2", false, ".."),
            ("a1 b2 c2 d3", "b2 c2", false, "KK"),
            ("a1 a1 b2", "a1 a1", false, ".."),
            ("a1 b2 c3", "b2 c3 d4", false, "KK."),
            ("a1 b2 c3", "z0 a1 b2", false, ".KK"),
            ("a1 b2 c3", "z0 a1 b2 y3", false, "...."),
            ("a1 b2 c3", "z0 a1 b2 c3 y3", false, ".KKK."),
            ("a1 b2 c3", "c3 b2 a1", false, "..."),
            ("u0 h1 h2", "v0 h1 h2", false, "..."),
            ("u0 h4 h5", "h4 h5 v6", false, "..."),
            ("u0 h1 h2 h3 h4 h5 h6 h7", "v0 h1 h2 h3 h4 h5 h6 h7", false, "........"),
            ("u0 h1 h2 h3 h4 h5 h6 h7 h8", "v0 h1 h2 h3 h4 h5 h6 h7 h8", false, ".KKKKKKKK"),
            ("u0 h1 h2 h3", "h1 h2 h3", false, "KKK"),
            ("a1 b1 c1 d1 e1 f1 g1 h1", "b1 c1 d1 e1 f1 g1 h1 z1", false, "........"),
            ("a1 b1 c1 d1 e1 f1 g1 h1 i1", "b1 c1 d1 e1 f1 g1 h1 i1 z1", false, "KKKKKKKK."),
            ("a1 b1 c1 d1 e1 f1 g1 h1", "a1 b1 c1 d1 e1 f1 g1 h1", true, "........"),
            ("a1 b2 c3 d4 e5", "a1 b2 c3 d4", true, "...."),
            ("a1 b2 c3 d4 e5", "a1 b2 c3 d4 e5 e5", true, "KKKKK."),
        ] {
            let found = known(&log(sealed), &log(new), 100, is_own);
            let found: String = found.iter().map(|is_known| if *is_known { 'K' } else { '.' }).collect();
            assert_eq!(found, expected, "{new} after {sealed}");
        }
    }

    proptest! {
        #[test]
        fn two_parts_of_a_log_share_exactly_their_overlap_wherever_the_batches_end(
            steps in prop::collection::vec((prop::bool::weighted(0.3), 0..2u8), 60),
            sealed in (0..30usize, 1..30usize),
            new in (0..30usize, 1..30usize),
            batch_len in 1..40usize,
        ) {
            let mut second = 0;
            let whole = steps.iter().map(|(ticks, content)| {
                second += i64::from(*ticks);
                line(second, *content)
            });
            let whole: Vec<Line> = whole.collect();
            let (sealed, new) = (sealed.0..sealed.0 + sealed.1, new.0..new.0 + new.1);
            let instants = |part: Range<usize>| count_instants(whole.get(part).unwrap_or_default().iter(), 8).0;
            prop_assume!(instants(new.clone()) >= 2);
            let overlap = sealed.start.max(new.start)..sealed.end.min(new.end);
            let shared = whole.get(overlap.clone()).unwrap_or_default();
            let is_recurring = shared.iter().all(|line| line.subject == shared[0].subject);
            let needed = match (is_recurring, new.start < sealed.start && sealed.end < new.end) {
                (true, _) if overlap != new => 8,
                (true, _) | (false, true) => 3,
                (false, false) => 2,
            };
            let is_decidable = instants(overlap) >= needed;
            let expected: Vec<bool> = new.clone().map(|at| is_decidable && sealed.contains(&at)).collect();
            prop_assert_eq!(known(&whole[sealed], &whole[new], batch_len, false), expected);
        }
    }
}
