//! Formatting, subtracting and rounding times, as DuckDB and PostgreSQL do. Each works in the time's own zone.

mod strftime;
mod template;
mod to_char;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, TimestampNanosecondArray};
use arrow::datatypes::{
    DataType, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit, TimestampNanosecondType,
};
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, exec_err};
use jiff::civil::{DateTime, datetime};
use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span, ZonedDateTime};
use tollbook_schemas::time::{from_nanos, nanos};

use crate::scalar::{Function, FunctionDoc, TEXT, TIME_IN_ITS_ZONE, time_type};
pub(crate) use to_char::{DOC as TO_CHAR, ToChar};

const DATE_DIFF: FunctionDoc = FunctionDoc {
    syntax: "date_diff(unit, start, end)",
    about: "How many boundaries of a `year`, `quarter`, `month`, `day`, `hour`, `minute`, `second`, `millisecond` or `microsecond` \
            lie between two times, as in DuckDB. A `week` is seven of those days.",
};
const TIME_BUCKET: FunctionDoc = FunctionDoc {
    syntax: "time_bucket(interval, time[, origin])",
    about: "The start of the interval that a time is in, as in DuckDB. Weeks start on Monday.",
};

const EPOCH: DateTime = datetime(1970, 1, 1, 0, 0, 0, 0);
const FIRST_MONTH: DateTime = datetime(2000, 1, 1, 0, 0, 0, 0);
const FIRST_MONDAY: DateTime = datetime(2000, 1, 3, 0, 0, 0, 0);
const SECOND: i128 = 1_000_000_000;
const DAY: i128 = 86_400 * SECOND;

pub(crate) fn functions() -> [Function; 3] {
    let difference =
        Function::new(DATE_DIFF, &[TEXT, TIME_IN_ITS_ZONE, TIME_IN_ITS_ZONE], DataType::Int64, |columns| {
            let rows = columns[0].as_string_view().iter().zip(zoned(&columns[1])?.zip(zoned(&columns[2])?));
            let counts = rows.map(|(unit, (start, end))| {
                unit.zip(start.zip(end)).map(|(unit, (start, end))| date_diff(unit, &start, &end)).transpose()
            });
            Ok(Arc::new(counts.collect::<Result<Int64Array>>()?))
        });
    let arguments = [DataType::Interval(IntervalUnit::MonthDayNano), TIME_IN_ITS_ZONE, TIME_IN_ITS_ZONE];
    let bucket = Function::new(TIME_BUCKET, &arguments, time_type(), |columns| {
        let mut origins = columns.get(2).map(zoned).transpose()?;
        let rows = columns[0].as_primitive::<IntervalMonthDayNanoType>().iter().zip(zoned(&columns[1])?);
        let starts = rows.map(|(width, time)| {
            let origin = match &mut origins {
                Some(origins) => origins.next().flatten().map(|origin| origin.datetime()),
                None => width.map(|width| if width.months == 0 { FIRST_MONDAY } else { FIRST_MONTH }),
            };
            width.zip(time).zip(origin).map(|((width, time), origin)| time_bucket(width, &time, origin)).transpose()
        });
        Ok(Arc::new(starts.collect::<Result<TimestampNanosecondArray>>()?.with_timezone("UTC")))
    });
    [difference, bucket.with_optional(1), strftime::function()]
}

/// The rows of a column of nanosecond timestamps. One with no zone is in UTC.
fn zoned(times: &ArrayRef) -> Result<impl Iterator<Item = Option<ZonedDateTime>> + use<'_>> {
    let zone = match times.data_type() {
        DataType::Timestamp(_, Some(zone)) if &**zone != "UTC" => {
            DateTimeParser::new().parse_time_zone(&**zone).map_err(failed)?
        }
        _ => TimeZone::UTC,
    };
    let times = times.as_primitive::<TimestampNanosecondType>().iter();
    Ok(times.map(move |time| Some(from_nanos(time?).to_zoned_datetime(zone.clone()))))
}

fn failed(cause: impl std::fmt::Display) -> DataFusionError {
    exec_datafusion_err!("{cause}")
}

fn month_number(time: DateTime) -> i128 {
    i128::from(time.year()) * 12 + i128::from(time.month() - 1)
}

fn date_diff(unit: &str, start: &ZonedDateTime, end: &ZonedDateTime) -> Result<i64> {
    let crossed =
        |number: fn(&ZonedDateTime) -> i128, step| number(end).div_euclid(step) - number(start).div_euclid(step);
    let months = |step| crossed(|time| month_number(time.datetime()), step);
    let days = || crossed(|time| time.datetime().duration_since(EPOCH).as_nanos(), DAY);
    let ticks = |step| crossed(|time| time.timestamp().as_nanosecond(), step);
    let unit = unit.to_ascii_lowercase();
    Ok(match unit.strip_suffix('s').unwrap_or(&unit) {
        "year" => months(12),
        "quarter" => months(3),
        "month" => months(1),
        "week" => days() / 7,
        "day" => days(),
        "hour" => ticks(3600 * SECOND),
        "minute" => ticks(60 * SECOND),
        "second" => ticks(SECOND),
        "millisecond" => ticks(1_000_000),
        "microsecond" => ticks(1000),
        _ => return exec_err!("{unit:?} is not a unit such as year, month, week, day, hour, minute or second"),
    } as i64)
}

fn time_bucket(width: IntervalMonthDayNano, time: &ZonedDateTime, origin: DateTime) -> Result<i64> {
    let local = time.datetime();
    let start = match (i128::from(width.months), i128::from(width.days) * DAY + i128::from(width.nanoseconds)) {
        (0, length @ 1..) => {
            let into_bucket = local.duration_since(origin).as_nanos().rem_euclid(length);
            let into_bucket = SignedDuration::from_nanos(into_bucket.try_into().map_err(failed)?);
            // Going back from the instant keeps apart the two hours that share a name when clocks go back.
            if length < DAY {
                return Ok(nanos(time.timestamp().checked_sub(into_bucket).map_err(failed)?));
            }
            local.checked_sub(into_bucket)
        }
        (months @ 1.., 0) => {
            let into_bucket = (month_number(local) - month_number(origin)).rem_euclid(months);
            let first = local.first_of_month().start_of_day();
            Span::new().try_months(into_bucket as i64).and_then(|months| first.checked_sub(months))
        }
        _ => return exec_err!("the interval must be positive, and either of months or of days and shorter units"),
    };
    start.and_then(|start| time.time_zone().to_timestamp(start)).map(nanos).map_err(failed)
}
