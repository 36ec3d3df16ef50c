//! Bar charts over time, as SVG. They hold numbers and dates, and never text from events.

use jiff::Timestamp;
use plotters::prelude::*;

use crate::traffic::{Bucket, Usual};

/// The page's style sheet replaces these by value, so that charts follow light, dark and print.
const TEXT: RGBColor = RGBColor(0x5b, 0x64, 0x70);
const GRID: RGBColor = RGBColor(0xdd, 0xe1, 0xe6);
const COLOURS: [RGBColor; 2] = [RGBColor(0x3b, 0x6e, 0xa8), RGBColor(0xc2, 0x41, 0x0c)];
const USUAL_RANGE: RGBColor = RGBColor(0xcf, 0xd6, 0xde);
const USUAL: RGBColor = RGBColor(0x1b, 0x20, 0x27);
const DAY: i64 = 86_400;

/// Each bucket's two values are stacked, in front of what is `usual`. `None` if there is nothing to draw.
pub(crate) fn bars(
    buckets: &[Bucket],
    usual: &[Usual],
    step: i64,
    values: impl Fn(&Bucket) -> [f64; 2],
    label: impl Fn(f64) -> String,
) -> Option<String> {
    let (first, last) = (buckets.first()?.start.as_second(), buckets.last()?.start.as_second());
    let top = buckets.iter().map(|bucket| values(bucket).iter().sum()).reduce(f64::max).filter(|top| *top > 0.0)?;
    let top = usual.iter().map(|it| it.upper as f64).fold(top, f64::max);
    let span = (last - first + step).max(12 * step);
    let time_format = if span > 2 * DAY {
        "%b %d"
    } else if span > 600 {
        "%H:%M"
    } else {
        "%H:%M:%S"
    };
    let time_label =
        |second: &i64| Timestamp::from_second(*second).unwrap_or_default().strftime(time_format).to_string();
    let round_steps = [2, 15, 60, 300, 900, 1800, 3600, 3 * 3600, 6 * 3600, DAY, 2 * DAY, 7 * DAY];
    let fitting = round_steps.into_iter().filter(|tick| span <= 2 * DAY || *tick >= DAY).find(|tick| span / tick <= 8);
    let tick = fitting.unwrap_or(span / 8 / DAY * DAY);
    let ticks: Vec<i64> =
        (first.div_euclid(tick)..=(first + span) / tick).map(|n| n * tick).filter(|at| *at >= first).collect();

    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, (920, 210)).into_drawing_area();
        let mut chart = ChartBuilder::on(&area);
        chart.margin(8).margin_right(30).x_label_area_size(26).y_label_area_size(72);
        let mut chart =
            chart.build_cartesian_2d((first..first + span).with_key_points(ticks), 0.0..(top * 1.05).max(4.0)).ok()?;
        let mut mesh = chart.configure_mesh();
        mesh.disable_x_mesh().y_labels(5).max_light_lines(0).bold_line_style(GRID).axis_style(GRID);
        mesh.label_style(("sans-serif", 15).into_font().color(&TEXT))
            .x_label_formatter(&time_label)
            .y_label_formatter(&|value| label(*value))
            .draw()
            .ok()?;
        let ends = |it: &Usual| (it.start.as_second(), it.start.as_second() + step);
        let range =
            |it: &Usual| Rectangle::new([(ends(it).0, 0.0), (ends(it).1, it.upper as f64)], USUAL_RANGE.filled());
        chart.draw_series(usual.iter().filter(|it| it.upper > 0).map(range)).ok()?;
        for bucket in buckets {
            let ([lower, upper], start) = (values(bucket), bucket.start.as_second());
            let parts =
                [(0.0, lower), (lower, lower + upper)].into_iter().zip(COLOURS).filter(|((from, to), _)| to > from);
            let rectangles = parts.map(|((from, to), colour)| {
                let mut bar = Rectangle::new([(start, from), (start + step, to)], colour.filled());
                bar.set_margin(0, 0, 1, 1);
                bar
            });
            chart.draw_series(rectangles).ok()?;
        }
        let medians = usual.iter().flat_map(|it| [(ends(it).0, it.median as f64), (ends(it).1, it.median as f64)]);
        chart.draw_series([PathElement::new(medians.collect::<Vec<_>>(), USUAL)]).ok()?;
        area.present().ok()?;
    }
    Some(svg)
}
