//! Bars over time, measured in percent so that a template can draw them at any width.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tollbook_engine::{Parameter, Parameters};
use tollbook_text::{format_bytes, grouped};

const MAX_BARS: i64 = 96;
const MAX_TICKS: i64 = 8;
const DAY: i64 = 86_400;
const STEPS: [i64; 16] = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21_600, 43_200];

/// A stretch of time in equal steps.
#[derive(Clone, Copy)]
pub(crate) struct Axis {
    start: i64,
    step: i64,
    bars: i64,
}

#[derive(Clone, Copy)]
pub(crate) enum Measure {
    Bytes,
    Count,
}

impl Axis {
    /// `last` is included.
    pub(crate) fn new(first: Timestamp, last: Timestamp) -> Self {
        let (first, last) = (first.as_second(), last.as_second());
        let step = round_step((last - first) / MAX_BARS + 1);
        let start = first - first.rem_euclid(step);
        Self { start, step, bars: (last - start) / step + 1 }
    }

    /// Gives `$step`, for `date_bin`.
    pub(crate) fn bind(self, parameters: &mut Parameters) {
        parameters.insert("step".into(), Parameter::Text(format!("{} seconds", self.step)));
    }

    /// Each point is a step's start, its value, and how much of that is to stand out.
    pub(crate) fn chart(self, measure: Measure, points: impl Iterator<Item = (Timestamp, f64, f64)>) -> Value {
        let points: Vec<_> = points.filter(|(_, value, _)| *value > 0.0).collect();
        let Some(top) = points.iter().map(|(_, value, _)| *value).reduce(f64::max) else { return Value::Null };
        let label = |value: f64| match measure {
            Measure::Bytes => format_bytes(value),
            Measure::Count => grouped(value as u64),
        };
        let length = self.bars * self.step;
        let x = |second: i64| percent((second - self.start) as f64 / length as f64);
        // However small, something is not drawn as nothing.
        let height = |value: f64| if value > 0.0 { percent(value / top).max(1.5) } else { 0.0 };
        let bars = points.iter().map(|(start, value, marked)| {
            json!({
                "x": x(start.as_second()), "height": height(*value), "marked_height": height(*marked),
                "start": start, "value": label(*value), "marked": label(*marked),
            })
        });
        let every = round_step(length / MAX_TICKS + 1);
        let layout = if every >= DAY {
            "%b %-d"
        } else if length > DAY {
            "%b %-d %H:%M"
        } else if every >= 60 {
            "%H:%M"
        } else {
            "%H:%M:%S"
        };
        let ticks =
            (self.start + (-self.start).rem_euclid(every)..self.start + length * 23 / 25 + 1).step_by(every as usize);
        let ticks = ticks.filter_map(|at| Some((x(at), Timestamp::from_second(at).ok()?.strftime(layout).to_string())));
        json!({
            "bars": bars.collect::<Value>(), "width": percent(0.8 / self.bars as f64), "top": label(top),
            "ticks": ticks.collect::<Vec<_>>(), "step": format!("{:#}", SignedDuration::from_secs(self.step)),
        })
    }
}

fn round_step(least: i64) -> i64 {
    STEPS.into_iter().find(|step| *step >= least).unwrap_or((least + DAY - 1) / DAY * DAY)
}

fn percent(share: f64) -> f64 {
    (share * 10_000.0).round() / 100.0
}
