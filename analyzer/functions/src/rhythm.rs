//! Whether calls come at a steady interval.

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Float64Type, TimestampNanosecondType};
use serde::Serialize;

use crate::scalar::{Function, FunctionDoc, struct_array, struct_of, time_type};

const DOC: FunctionDoc = FunctionDoc {
    syntax: "rhythm(array_agg(time), max_jitter, min_share, min_seconds, min_calls)",
    about: "Gives `{calls, seconds, interval_seconds, share}` for the longest stretch of `min_calls` or more that keeps a rhythm: its \
            median interval is `min_seconds` or more, and `min_share` of its intervals are within `max_jitter` of that, as a share \
            of it. A stretch that does not start at the first time must keep every interval within half that jitter. Times within \
            two seconds of each other are one call.",
};

const SAME_CALL_SECONDS: f64 = 2.0;

#[derive(Debug, Default, PartialEq, Serialize)]
struct Rhythm {
    calls: usize,
    seconds: f64,
    interval_seconds: Option<f64>,
    share: Option<f64>,
}

struct Tolerance {
    max_jitter: f64,
    min_share: f64,
    min_seconds: f64,
    min_calls: f64,
}

pub(crate) fn function() -> Function {
    let number = DataType::Float64;
    let returns = struct_of(&[
        ("calls", DataType::Int64),
        ("seconds", number.clone()),
        ("interval_seconds", number.clone()),
        ("share", number.clone()),
    ]);
    let arguments = [DataType::new_list(time_type(), true), number.clone(), number.clone(), number.clone(), number];
    Function::new(DOC, &arguments, returns.clone(), move |columns| {
        let rhythms = columns[0].as_list::<i32>().iter().enumerate().map(|(row, times)| {
            let [max_jitter, min_share, min_seconds, min_calls] =
                [1, 2, 3, 4].map(|at| columns[at].as_primitive::<Float64Type>().value(row));
            let times = times.iter().flat_map(|it| it.as_primitive::<TimestampNanosecondType>()).flatten();
            longest_rhythm(times.collect(), &Tolerance { max_jitter, min_share, min_seconds, min_calls })
        });
        struct_array(&returns, &rhythms.collect::<Vec<_>>())
    })
}

/// `times` are in nanoseconds.
fn longest_rhythm(mut times: Vec<i64>, tolerance: &Tolerance) -> Rhythm {
    times.sort_unstable();
    let intervals = times.windows(2).map(|pair| pair[1].abs_diff(pair[0]) as f64 / 1e9);
    let intervals: Vec<f64> = intervals.filter(|seconds| *seconds > SAME_CALL_SECONDS).collect();
    // Any long series has some stretch that looks steady by chance, so one that starts later is held to more.
    let (mut stretches, mut rest) = (vec![&intervals[..]], &intervals[..]);
    while let [first, ..] = rest {
        let (mut least, mut most) = (*first, *first);
        let is_steady = |interval: &&f64| {
            (least, most) = (least.min(**interval), most.max(**interval));
            most - least <= tolerance.max_jitter * least.midpoint(most)
        };
        let (steady, after) = rest.split_at(rest.iter().take_while(is_steady).count().max(1));
        stretches.push(steady);
        rest = after;
    }
    let rhythms = stretches.into_iter().map(|stretch| longest_start(stretch, tolerance));
    rhythms.max_by(|a, b| a.seconds.total_cmp(&b.seconds)).unwrap_or_default()
}

/// Of the stretches that start with the first interval. Later calls cannot shorten it.
fn longest_start(intervals: &[f64], tolerance: &Tolerance) -> Rhythm {
    let (mut longest, mut sorted, mut seconds) = (Rhythm::default(), Vec::<f64>::new(), 0.0);
    for interval in intervals.iter().copied() {
        sorted.insert(sorted.partition_point(|known| *known <= interval), interval);
        seconds += interval;
        let median = sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2]);
        let jitter = tolerance.max_jitter * median;
        let too_short = sorted.partition_point(|it| *it < median - jitter);
        let steady = sorted[too_short..].partition_point(|it| *it <= median + jitter);
        let share = steady as f64 / sorted.len() as f64;
        let calls = sorted.len() + 1;
        if median >= tolerance.min_seconds && share >= tolerance.min_share && calls as f64 >= tolerance.min_calls {
            longest = Rhythm { calls, seconds, interval_seconds: Some(median), share: Some(share) };
        }
    }
    longest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn noise_before_or_after_a_steady_stretch_does_not_hide_it_and_is_no_rhythm() {
        let tolerance = Tolerance { max_jitter: 0.3, min_share: 0.8, min_seconds: 5.0, min_calls: 10.0 };
        let interval = |seconds: Vec<i64>| {
            longest_rhythm(seconds.iter().map(|second| second * 1_000_000_000).collect(), &tolerance).interval_seconds
        };
        let noise = |start: i64| (0..60).map(move |call| start + call / 4 * 600 + [0, 7, 200, 245][call as usize % 4]);
        let steady = || (0..15).map(|call| 10_000 + call * 30);
        assert_eq!(interval(steady().chain(noise(20_000)).collect()), Some(30.0));
        assert_eq!(interval(noise(0).chain(steady()).collect()), Some(30.0));
        assert_eq!(interval(noise(0).collect()), None);
    }
}
