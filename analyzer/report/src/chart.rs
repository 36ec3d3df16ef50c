//! Bar charts over time, for reports and the console. They hold only numbers and dates, never text from events.
//!
//! Positions are percentages, so that [`TEMPLATE`] can draw a chart at any width.

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use tollbook_engine::{Parameter, Parameters};
use tollbook_text::{format_bytes, grouped};

/// Draws the [`Chart`] in `it` as SVG. It also reads `label`, and `marked`, which names the highlighted part of a bar.
pub const TEMPLATE: &str = include_str!("templates/chart.html");

const MIN_BARS: i64 = 12;
const MAX_BARS: i64 = 96;
const MAX_TICKS: i64 = 8;
const DAY: i64 = 86_400;
const BAR_SECONDS: [i64; 9] = [1, 10, 60, 300, 900, 3600, 7200, 21_600, 43_200];
const TICK_SECONDS: [i64; 14] = [2, 5, 10, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21_600, 43_200];

/// A stretch of time in equal steps.
#[derive(Clone, Copy)]
pub struct Axis {
    start: i64,
    pub(crate) step: i64,
    bars: i64,
}

/// What a chart's values are.
#[derive(Clone, Copy)]
pub enum Measure {
    Bytes,
    Count,
}

/// The value of the step that begins at `start`, and how much of it to highlight.
pub struct Point {
    pub start: Timestamp,
    pub value: f64,
    pub marked: f64,
}

/// The bytes uploaded in one bar's hours on earlier days.
#[derive(Serialize)]
pub struct UploadBaseline {
    pub start: Timestamp,
    pub median: i64,
    /// The second highest of those days, so that one incident does not raise the baseline.
    pub upper: i64,
}

/// A chart that is laid out for [`TEMPLATE`].
#[derive(Serialize)]
pub struct Chart {
    bars: Vec<Bar>,
    /// Each band's position, height, and the height of its median.
    baseline: Vec<[f64; 3]>,
    /// The width of one step.
    width: f64,
    top: String,
    step: String,
    ticks: Vec<(f64, String)>,
}

#[derive(Serialize)]
struct Bar {
    x: f64,
    height: f64,
    marked_height: f64,
    start: Timestamp,
    value: String,
    marked: String,
}

impl Axis {
    /// From `first` to `last`, inclusive.
    pub fn new(first: Timestamp, last: Timestamp) -> Self {
        let (first, last) = (first.as_second(), last.as_second());
        let step = round_up((last - first) / MAX_BARS + 1, &BAR_SECONDS);
        let start = first - first.rem_euclid(step);
        Self { start, step, bars: MIN_BARS.max((last - start) / step + 1) }
    }

    /// Sets `$step`, for `date_bin`.
    pub fn bind(self, parameters: &mut Parameters) {
        parameters.insert("step".into(), Parameter::Text(format!("{} seconds", self.step)));
    }

    /// Lays out bars in front of `baseline`. `None` if every value is zero.
    pub fn chart(
        self,
        measure: Measure,
        points: impl Iterator<Item = Point>,
        baseline: &[UploadBaseline],
    ) -> Option<Chart> {
        let points: Vec<_> = points.filter(|it| it.value > 0.0).collect();
        let top = points.iter().map(|it| it.value).reduce(f64::max)?;
        let top = baseline.iter().map(|it| it.upper as f64).fold(top, f64::max);
        let label = |value: f64| match measure {
            Measure::Bytes => format_bytes(value),
            Measure::Count => grouped(value as u64),
        };
        // The smallest value is still visible.
        let height = |value: f64| if value > 0.0 { percent(value / top).max(1.5) } else { 0.0 };
        let bar = |Point { start, value, marked }| Bar {
            x: self.x(start),
            height: height(value),
            marked_height: height(marked),
            start,
            value: label(value),
            marked: label(marked),
        };
        let band = |it: &UploadBaseline| [self.x(it.start), height(it.upper as f64), height(it.median as f64)];
        Some(Chart {
            bars: points.into_iter().map(bar).collect(),
            baseline: baseline.iter().map(band).collect(),
            width: percent(1.0 / self.bars as f64),
            top: label(top),
            step: format!("{:#}", SignedDuration::from_secs(self.step)),
            ticks: self.ticks(),
        })
    }

    fn x(self, time: Timestamp) -> f64 {
        percent((time.as_second() - self.start) as f64 / (self.bars * self.step) as f64)
    }

    fn ticks(self) -> Vec<(f64, String)> {
        let length = self.bars * self.step;
        let every = round_up(length / MAX_TICKS + 1, &TICK_SECONDS);
        let layout = match every {
            DAY.. => "%b %-d",
            _ if length > DAY => "%b %-d %H:%M",
            60.. => "%H:%M",
            _ => "%H:%M:%S",
        };
        // The last label needs room to its right.
        let seconds = self.start + (-self.start).rem_euclid(every)..=self.start + length * 23 / 25;
        let times = seconds.step_by(every as usize).filter_map(|second| Timestamp::from_second(second).ok());
        times.map(|time| (self.x(time), time.strftime(layout).to_string())).collect()
    }
}

/// The first of `choices` that is at least `seconds`, or else whole days.
fn round_up(seconds: i64, choices: &[i64]) -> i64 {
    choices.iter().copied().find(|choice| *choice >= seconds).unwrap_or((seconds + DAY - 1) / DAY * DAY)
}

fn percent(share: f64) -> f64 {
    (share * 10_000.0).round() / 100.0
}
