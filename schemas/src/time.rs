//! Reading the usual spellings of an instant.

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

/// Times are stored as 64 bits of nanoseconds, and SQL must be able to add a window to any of them.
const LATEST_SECOND: i64 = 7_258_118_400;

/// In nanoseconds, as are the next three.
pub const SECOND: i64 = 1_000_000_000;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;

/// 2001-01-01, in nanoseconds. Clocks that lose their setting restart in 1970, 1980 or 2000.
pub const EARLIEST_PLAUSIBLE: i64 = 978_307_200_000_000_000;
/// How far a source's clock may be ahead of the ledger's. It is less than the shortest silence that `collector_silent` reports.
const MAX_SKEW: i64 = 15 * MINUTE;

/// Spellings that are not ISO 8601 and still leave no doubt of the day: the year comes first, or the month has a name.
const SPELLINGS: [&str; 17] = [
    "%Y/%m/%d %H:%M:%S%.f",
    "%d/%b/%Y:%H:%M:%S%.f",
    "%a %b %e %H:%M:%S%.f %Y",
    "%b %e %Y %H:%M:%S%.f",
    "%b %e %H:%M:%S%.f %Y",
    "%Y %b %e %H:%M:%S%.f",
    "%e %b %Y %H:%M:%S%.f",
    "%d-%b-%Y %H:%M:%S%.f",
    "%b %e, %Y @ %H:%M:%S%.f",
    "%Y-%m-%d %I:%M:%S%.f %p",
    "%b %e %Y %I:%M:%S%.f %p",
    "%a %b %e %I:%M:%S%.f %p %Y",
    "%b %e %I:%M:%S%.f %p %Y",
    "%a %e %b %Y %I:%M:%S%.f %p",
    "%e %b %Y %I:%M:%S%.f %p",
    "%Y-%m-%d_%H:%M:%S%.f",
    "%Y:%m:%d-%H:%M:%S%.f",
];

/// The year of times that have none, as in old syslog.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Year {
    /// Whichever puts the time in the last twelve months.
    Current,
    Given(i16),
}

/// Whether `time` cannot be right for a record sealed at `received`. Both are in nanoseconds. An old log is not misdated.
///
/// A misdated event is stored and judged like any other, but never decides what is newest, oldest or recent.
pub fn is_misdated(time: i64, received: i64) -> bool {
    time < EARLIEST_PLAUSIBLE || time > received.saturating_add(MAX_SKEW)
}

/// Reads RFC 3339, with `T` or a space; RFC 2822; the common log format; what Go and `date` print; or epoch seconds,
/// milliseconds, microseconds or nanoseconds, told apart by size. A time with no offset is read in `zone`, and is an
/// error without one.
pub fn parse(text: &str, zone: Option<&TimeZone>) -> Result<Timestamp, String> {
    let text = text.trim();
    in_range(match epoch(text).or_else(|| text.parse().ok()).or_else(|| with_offset(text)) {
        Some(time) => time,
        None => match local(text) {
            Some(local) => in_zone(local, zone)?,
            None => with_abbreviation(text, zone).unwrap_or_else(|| {
                Err(format!("the time {text:?} is ambiguous or malformed; use RFC 3339 or epoch seconds"))
            })?,
        },
    })
}

/// Parses `Feb  2 03:00:08`. A given year is that of the log's `first` time, and the log may run into the next year.
pub fn parse_yearless(
    text: &str,
    first: Option<&str>,
    year: Option<Year>,
    zone: Option<&TimeZone>,
) -> Result<Timestamp, String> {
    // A leap year, in which every day exists.
    let in_any_year = |text: &str| DateTime::strptime("%Y %b %e %H:%M:%S%.f", format!("2000 {text}")).ok();
    let local = in_any_year(text).ok_or_else(|| format!("the time {text:?} is malformed"))?;
    let year = match year {
        // Lines are a little out of order, so the month before the first is still the same year.
        Some(Year::Given(year)) => {
            year + i16::from(first.and_then(in_any_year).is_some_and(|first| local.month() < first.month() - 1))
        }
        // Two days allow for any zone, and for a clock that is ahead.
        Some(Year::Current) => {
            let latest = TimeZone::UTC.to_datetime(Timestamp::now()).saturating_add(SignedDuration::from_hours(48));
            latest.year() - i16::from((local.month(), local.day()) > (latest.month(), latest.day()))
        }
        None if zone.is_some() => return Err(format!("the time {text:?} has no year; pass --year")),
        None => return Err(format!("the time {text:?} has no year and no zone; pass --year and --timezone")),
    };
    let local = local.with().year(year).build().map_err(|_| format!("there is no {text:?} in {year}; check --year"))?;
    in_range(in_zone(local, zone)?)
}

impl std::str::FromStr for Year {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse() {
            Ok(year @ 1970..2200) => Ok(Self::Given(year)),
            _ if text == "current" => Ok(Self::Current),
            _ => Err(format!("{text:?} is neither a year from 1970 to 2199 nor `current`")),
        }
    }
}

/// A local time as an instant, unless its zone is unknown or the clocks changed over it.
pub fn in_zone(local: DateTime, zone: Option<&TimeZone>) -> Result<Timestamp, String> {
    let zone =
        zone.ok_or_else(|| format!("the time \"{local}\" has no zone; add Z or an offset, or pass --timezone"))?;
    let time = zone.to_ambiguous_timestamp(local).unambiguous();
    time.map_err(|_| format!("the time \"{local}\" falls in a change of the clocks, so it needs an offset"))
}

/// Refuses a time outside the years 1970 to 2200.
pub fn in_range(time: Timestamp) -> Result<Timestamp, String> {
    let fits = time >= Timestamp::UNIX_EPOCH && time.as_second() < LATEST_SECOND;
    if fits { Ok(time) } else { Err(format!("the time {time} is not between 1970 and 2200")) }
}

/// The nanoseconds that Arrow stores.
pub fn nanos(time: Timestamp) -> i64 {
    time.as_nanosecond().clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

pub fn from_nanos(nanos: i64) -> Timestamp {
    Timestamp::new(nanos / 1_000_000_000, (nanos % 1_000_000_000) as i32).unwrap_or_default()
}

/// Rounds a time down to a multiple of `step`. Both are in nanoseconds.
pub fn floor(time: i64, step: i64) -> i64 {
    time.saturating_sub(time.rem_euclid(step))
}

fn local(text: &str) -> Option<DateTime> {
    // `%Y` would take the 03 of 03/02/26 for a year.
    let spelled = |format: &&str| DateTime::strptime(format, text).ok().filter(|local| local.year() >= 1000);
    text.parse().ok().or_else(|| SPELLINGS.iter().find_map(spelled))
}

/// An offset, `UTC` or `GMT` as a word of its own.
fn with_offset(text: &str) -> Option<Timestamp> {
    let rfc2822 = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text);
    rfc2822.ok().or_else(|| {
        let words: Vec<&str> = text.split(' ').collect();
        let at = words.iter().position(|word| matches!(*word, "UTC" | "GMT") || word.starts_with(['+', '-']))?;
        let offset = if words[at].starts_with(['+', '-']) { words[at] } else { "Z" };
        // `date` puts the year after the zone, and Go the zone's name after its offset.
        let year = match words[at + 1..] {
            [] => None,
            [year] if year.len() == 4 && year.bytes().all(|byte| byte.is_ascii_digit()) => Some(year),
            [name] if name.bytes().all(|byte| byte.is_ascii_uppercase()) => None,
            _ => return None,
        };
        let local = local(&[&words[..at], year.as_slice()].concat().join(" "))?;
        format!("{local}{offset}").parse().ok()
    })
}

/// A zone's abbreviation, such as `CST`, stands for several zones, so it is read only in a given zone that uses it.
fn with_abbreviation(text: &str, zone: Option<&TimeZone>) -> Option<Result<Timestamp, String>> {
    let is_abbreviation = |word: &&str| word.len() > 2 && word.bytes().all(|byte| byte.is_ascii_uppercase());
    let (names, others): (Vec<&str>, Vec<&str>) = text.split(' ').partition(is_abbreviation);
    let (&[name], Some(local)) = (&names[..], local(&others.join(" "))) else { return None };
    let in_given_zone = zone.and_then(|zone| {
        let both = [zone.to_ambiguous_timestamp(local).earlier(), zone.to_ambiguous_timestamp(local).later()];
        both.into_iter().flatten().find(|time| zone.to_offset_info(*time).abbreviation() == name)
    });
    Some(in_given_zone.ok_or_else(|| format!("the time {text:?} needs a zone that uses {name}; pass --timezone")))
}

/// Parses an epoch time without a float, which would lose nanoseconds. Up to eight digits could be a date, and are refused.
fn epoch(text: &str) -> Option<Timestamp> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    if !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let decimals = match whole.len() {
        9..=10 => 9,
        12..=13 => 6,
        15..=16 => 3,
        18..=19 => 0,
        _ => return None,
    };
    // Nineteen digits at most, which fit.
    let (fraction, more) = (&fraction[..fraction.len().min(decimals)], |sum, digit| sum * 10 + u64::from(digit - b'0'));
    let nanos = whole.bytes().chain(fraction.bytes()).fold(0, more) * 10u64.pow((decimals - fraction.len()) as u32);
    Timestamp::new((nanos / 1_000_000_000) as i64, (nanos % 1_000_000_000) as i32).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_spellings_give_the_same_instant() {
        let expected: Timestamp = "2026-02-02T02:40:00Z".parse().unwrap();
        for text in [
            "2026-02-02T03:40:00+01:00",
            "2026-02-02 02:40:00z",
            "2026-02-02 03:40:00 +0100",
            "2026-02-02 02:40:00 UTC",
            "Mon, 02 Feb 2026 02:40:00 GMT",
            "01/Feb/2026:21:40:00 -0500",
            "2026-02-02 03:40:00.000 +0100 CET",
            "2026-02-02T02:40:00,000+00:00",
            "2026/02/02 02:40:00 UTC",
            "Mon Feb  2 02:40:00 UTC 2026",
            "1770000000",
            "1770000000.000",
            "1770000000000",
            "1770000000000000",
            "1770000000000000000",
        ] {
            assert_eq!(parse(text, None), Ok(expected), "{text}");
        }
        assert_eq!(nanos(parse("1770000010000000001", None).unwrap()), 1_770_000_010_000_000_001);
    }

    #[test]
    fn a_time_that_could_mean_two_instants_is_refused_with_the_way_out() {
        assert!(parse("2026-02-02T02:40:00", None).unwrap_err().contains("--timezone"));
        for text in ["03/02/26", "03/02/26 02:40:00 UTC", "2026-02-02 02:40:00 CST", "20260202", "20260202024000"] {
            assert!(parse(text, None).is_err(), "{text}");
        }
        let zone = TimeZone::fixed(jiff::tz::offset(2));
        assert_eq!(parse("2026-02-02 04:40:00", Some(&zone)), parse("1770000000", None));
    }

    #[test]
    fn a_time_with_no_year_takes_the_one_given_and_runs_on_past_new_year() {
        let read = |text, year| parse_yearless(text, Some("Dec 31 23:00:00"), year, Some(&TimeZone::UTC));
        assert!(read("Jan  1 00:00:01", None).unwrap_err().contains("--year"));
        assert_eq!(read("Dec 31 23:59:59", Some(Year::Given(2025))), parse("2025-12-31T23:59:59Z", None));
        assert_eq!(read("Jan  1 00:00:01", Some(Year::Given(2025))), parse("2026-01-01T00:00:01Z", None));
        assert!(read("Feb 29 00:00:00", Some(Year::Given(2025))).unwrap_err().contains("in 2026"));
        let months_ago = Timestamp::from_second(Timestamp::now().as_second() - 300 * 86_400).unwrap();
        let text = months_ago.strftime("%b %e %H:%M:%S").to_string();
        assert_eq!(parse_yearless(&text, None, Some(Year::Current), Some(&TimeZone::UTC)), Ok(months_ago));
    }
}
