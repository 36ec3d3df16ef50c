//! PostgreSQL's templates for times, such as `YYYY-MM-DD`: "Data Type Formatting Functions" in its manual.

use datafusion::common::{Result, exec_datafusion_err};
use jiff::ZonedDateTime;

use super::{DAY, EPOCH, SECOND};

/// Each comes before those that it starts with. A pattern is in upper or lower case, and a name may also be capitalised.
const PATTERNS: &str = "A.D. A.M. AD AM B.C. BC CC DAY DDD DD DY D FF1 FF2 FF3 FF4 FF5 FF6 FX HH24 HH12 HH IDDD ID IW IYYY IYY IY I J MI \
                        MM MONTH MON MS OF P.M. PM Q RM SSSSS SSSS SS TZH TZM TZ US WW W Y,YYY YYYY YYY YY Y";
const CAPITALISED: [&str; 4] = ["Day", "Dy", "Month", "Mon"];
const ROMAN_MONTHS: [&str; 12] = ["I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X", "XI", "XII"];
const JULIAN_DAY_OF_EPOCH: i64 = 2_440_588;

pub(super) enum Value {
    Time {
        time: ZonedDateTime,
        has_zone: bool,
    },
    /// In nanoseconds. A time of day is one too.
    Duration(i64),
}

#[derive(Default)]
pub(super) struct Template(Vec<Piece>);

enum Piece {
    Literal(char),
    Field(Field),
}

struct Field {
    pattern: &'static str,
    case: Case,
    /// False after `FM`, and after `TM`, whose language is English here.
    is_padded: bool,
    /// The case of a following `TH`.
    ordinal: Option<Case>,
}

#[derive(Clone, Copy)]
enum Case {
    Upper,
    Lower,
    Capitalised,
}

/// What a pattern stands for, and the width that it is padded to.
enum Part {
    Number(i64, usize),
    Name(String, usize),
}

use Part::{Name, Number};

impl Template {
    pub(super) fn parse(mut rest: &str) -> Self {
        let (mut pieces, mut is_quoted) = (Vec::new(), false);
        loop {
            if !is_quoted && let Some(field) = Field::take(&mut rest) {
                pieces.push(Piece::Field(field));
                continue;
            }
            let mut chars = rest.chars();
            match chars.next() {
                None => return Self(pieces),
                Some('"') => is_quoted = !is_quoted,
                Some('\\') if is_quoted || rest.starts_with("\\\"") => {
                    pieces.push(Piece::Literal(chars.next().unwrap_or('\\')));
                }
                Some(c) => pieces.push(Piece::Literal(c)),
            }
            rest = chars.as_str();
        }
    }

    pub(super) fn fill(&self, value: &Value) -> Result<String> {
        let mut text = String::new();
        for piece in &self.0 {
            match piece {
                Piece::Literal(c) => text.push(*c),
                Piece::Field(field) => text += &field.fill(value)?,
            }
        }
        Ok(text)
    }
}

impl Field {
    /// Removes the field at the start of `text`, if there is one.
    fn take(text: &mut &str) -> Option<Self> {
        let mut rest = *text;
        let is_padded = take(&mut rest, "FM").or_else(|| take(&mut rest, "TM")).is_none();
        let (pattern, case) = PATTERNS.split(' ').find_map(|pattern| Some((pattern, take(&mut rest, pattern)?)))?;
        let ordinal = take(&mut rest, "TH");
        *text = rest;
        Some(Self { pattern, case, is_padded, ordinal })
    }

    fn fill(&self, value: &Value) -> Result<String> {
        let part = match value {
            Value::Duration(nanos) if self.pattern == "DD" => Some(Number((i128::from(*nanos) / DAY) as i64, 2)),
            Value::Duration(nanos) => of_clock(self.pattern, i128::from(*nanos) % DAY),
            Value::Time { time, has_zone } => {
                let since_midnight = time.datetime().duration_since(time.datetime().start_of_day()).as_nanos();
                of_clock(self.pattern, since_midnight).or_else(|| of_calendar(self.pattern, time, *has_zone))
            }
        };
        let unknown = || exec_datafusion_err!("{} has no meaning for a length of time or a time of day", self.pattern);
        let is_fraction = matches!(self.pattern, "MS" | "US") || self.pattern.starts_with("FF");
        let padded = |width| if self.is_padded || is_fraction { width } else { 0 };
        Ok(match part.ok_or_else(unknown)? {
            Name(name, width) => format!("{:1$}", self.case.apply(&name), padded(width)),
            Number(number, width) => {
                let suffix = self.ordinal.map(|case| case.apply(ordinal_suffix(number))).unwrap_or_default();
                format!("{}{:02$}{suffix}", if number < 0 { "-" } else { "" }, number.abs(), padded(width))
            }
        })
    }
}

impl Case {
    fn apply(self, name: &str) -> String {
        match self {
            Self::Upper => name.to_uppercase(),
            Self::Lower => name.to_lowercase(),
            Self::Capitalised => name.into(),
        }
    }
}

/// Removes `pattern` from the start of `text`, and returns the case that it was written in.
fn take(text: &mut &str, pattern: &str) -> Option<Case> {
    let (written, rest) = text.split_at_checked(pattern.len()).filter(|(it, _)| it.eq_ignore_ascii_case(pattern))?;
    let case = match () {
        () if written == pattern => Case::Upper,
        () if written == pattern.to_lowercase() => Case::Lower,
        () if CAPITALISED.contains(&written) => Case::Capitalised,
        () => return None,
    };
    *text = rest;
    Some(case)
}

fn ordinal_suffix(number: i64) -> &'static str {
    match (number.abs() % 100 / 10, number.abs() % 10) {
        (1, _) | (_, 0 | 4..) => "th",
        (_, 1) => "st",
        (_, 2) => "nd",
        _ => "rd",
    }
}

fn of_clock(pattern: &str, nanos: i128) -> Option<Part> {
    let (seconds, fraction) = ((nanos / SECOND) as i64, (nanos % SECOND) as i64);
    let hour = seconds / 3600;
    let digits = |count: u32| Number(fraction / 10i64.pow(9 - count), count as usize);
    Some(match pattern {
        "HH24" => Number(hour, 2),
        "HH12" | "HH" => Number(if hour % 12 == 0 { 12 } else { hour % 12 }, 2),
        "MI" => Number(seconds / 60 % 60, 2),
        "SS" => Number(seconds % 60, 2),
        "SSSS" | "SSSSS" => Number(seconds, 0),
        "MS" => digits(3),
        "US" => digits(6),
        "AM" | "PM" => Name(if hour < 12 { "AM" } else { "PM" }.into(), 0),
        "A.M." | "P.M." => Name(if hour < 12 { "A.M." } else { "P.M." }.into(), 0),
        "FX" => Name(String::new(), 0),
        _ => digits(pattern.strip_prefix("FF")?.parse().ok()?),
    })
}

/// A timestamp's year is from 1677 to 2262.
fn of_calendar(pattern: &str, time: &ZonedDateTime, has_zone: bool) -> Option<Part> {
    let (year, month, day) = (i64::from(time.year()), i64::from(time.month()), i64::from(time.day()));
    let (day_of_year, iso) = (i64::from(time.day_of_year()), time.date().iso_week_date());
    let (iso_week, iso_day) = (i64::from(iso.week()), i64::from(iso.weekday().to_monday_one_offset()));
    let last_digits = |year: i64| Number(year % 10i64.pow(pattern.len() as u32), pattern.len());
    let name = |format: &str, width| Name(time.strftime(format).to_string(), width);
    Some(match pattern {
        "YYYY" | "YYY" | "YY" | "Y" => last_digits(year),
        "IYYY" | "IYY" | "IY" | "I" => last_digits(iso.year().into()),
        "Y,YYY" => Name(tollbook_text::grouped(year as u64), 0),
        "CC" => Number((year + 99) / 100, 2),
        "AD" | "BC" => Name("AD".into(), 0),
        "A.D." | "B.C." => Name("A.D.".into(), 0),
        "Q" => Number((month + 2) / 3, 0),
        "MM" => Number(month, 2),
        "MONTH" => name("%B", 9),
        "MON" => name("%b", 0),
        "RM" => Name(ROMAN_MONTHS[month as usize - 1].into(), 4),
        "WW" => Number((day_of_year + 6) / 7, 2),
        "IW" => Number(iso_week, 2),
        "W" => Number((day + 6) / 7, 0),
        "DDD" => Number(day_of_year, 3),
        "IDDD" => Number((iso_week - 1) * 7 + iso_day, 3),
        "DD" => Number(day, 2),
        "D" => Number(iso_day % 7 + 1, 0),
        "ID" => Number(iso_day, 0),
        "DAY" => name("%A", 9),
        "DY" => name("%a", 0),
        "J" => Number(JULIAN_DAY_OF_EPOCH + time.datetime().duration_since(EPOCH).as_nanos().div_euclid(DAY) as i64, 0),
        "TZ" => name(if has_zone { "%Z" } else { "" }, 0),
        "OF" => name("%:::z", 0),
        "TZH" => Name(time.strftime("%z").to_string().chars().take(3).collect(), 0),
        "TZM" => Number(i64::from(time.offset().seconds().abs()) / 60 % 60, 2),
        _ => return None,
    })
}
