//! Whether calls come at a steady interval.

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Float64Type, TimestampNanosecondType};
use serde::Serialize;

use crate::scalar::{Function, FunctionDoc, struct_array, struct_of, time_type};

const DOC: FunctionDoc = FunctionDoc {
    syntax: "rhythm(array_agg(time), max_jitter, min_share, min_seconds)",
    about: "Gives `{calls, seconds, interval_seconds, share}` for the longest stretch, from the first time on, that keeps a rhythm: \
            its median interval is `min_seconds` or more, and `min_share` of its intervals are within `max_jitter` of that, as a \
            share of it. Times within two seconds of each other are one call. Later calls cannot shorten the stretch.",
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
}

pub(crate) fn function() -> Function {
    let number = DataType::Float64;
    let gives = struct_of(&[
        ("calls", DataType::Int64),
        ("seconds", number.clone()),
        ("interval_seconds", number.clone()),
        ("share", number.clone()),
    ]);
    let takes = [DataType::new_list(time_type(), true), number.clone(), number.clone(), number];
    Function::new(DOC, &takes, gives.clone(), move |columns| {
        let rhythms = columns[0].as_list::<i32>().iter().enumerate().map(|(row, times)| {
            let [max_jitter, min_share, min_seconds] =
                [1, 2, 3].map(|at| columns[at].as_primitive::<Float64Type>().value(row));
            let times = times.iter().flat_map(|it| it.as_primitive::<TimestampNanosecondType>()).flatten();
            longest_rhythm(times.collect(), &Tolerance { max_jitter, min_share, min_seconds })
        });
        struct_array(&gives, &rhythms.collect::<Vec<_>>())
    })
}

/// `times` are in nanoseconds.
fn longest_rhythm(mut times: Vec<i64>, tolerance: &Tolerance) -> Rhythm {
    times.sort_unstable();
    let intervals = times.windows(2).map(|pair| pair[1].abs_diff(pair[0]) as f64 / 1e9);
    let (mut longest, mut sorted, mut seconds) = (Rhythm::default(), Vec::<f64>::new(), 0.0);
    for interval in intervals.filter(|seconds| *seconds > SAME_CALL_SECONDS) {
        sorted.insert(sorted.partition_point(|known| *known <= interval), interval);
        seconds += interval;
        let median = sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2]);
        let jitter = tolerance.max_jitter * median;
        let too_short = sorted.partition_point(|it| *it < median - jitter);
        let steady = sorted[too_short..].partition_point(|it| *it <= median + jitter);
        let share = steady as f64 / sorted.len() as f64;
        if median >= tolerance.min_seconds && share >= tolerance.min_share {
            longest = Rhythm { calls: sorted.len() + 1, seconds, interval_seconds: Some(median), share: Some(share) };
        }
    }
    longest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn noise_after_a_steady_stretch_does_not_hide_it() {
        let steady = (0..20).map(|call| call * 60);
        let noise = (0..200).map(|call| 1200 + call * 3 + call * call);
        let times = steady.chain(noise).map(|second| second * 1_000_000_000).collect();
        let found = longest_rhythm(times, &Tolerance { max_jitter: 0.3, min_share: 0.8, min_seconds: 5.0 });
        assert!((21..=27).contains(&found.calls) && found.interval_seconds == Some(60.0), "{found:?}");
    }
}
