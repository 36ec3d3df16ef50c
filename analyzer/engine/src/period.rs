//! A range of time, for choosing events and findings.

use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};
use serde::{Deserialize, Serialize};
use tollbook_schemas::{Finding, time};

use crate::statement::{Parameter, Parameters};

/// A range of time, without its end. `None` leaves that side open.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Period {
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

impl Period {
    /// Whether the finding's span of time overlaps the period.
    pub fn overlaps(&self, finding: &Finding) -> bool {
        self.since.is_none_or(|since| finding.last_time >= since)
            && self.until.is_none_or(|until| finding.first_time < until)
    }

    /// Whether `time` is in the period.
    pub fn contains(&self, time: Timestamp) -> bool {
        self.since.is_none_or(|since| time >= since) && self.until.is_none_or(|until| time < until)
    }

    /// `$since` and `$until`.
    pub fn parameters(&self) -> Parameters {
        [
            ("since".into(), Parameter::time(self.since.unwrap_or(Timestamp::MIN))),
            ("until".into(), Parameter::time(self.until.unwrap_or(Timestamp::MAX))),
        ]
        .into()
    }
}

/// A time as someone typed it, or a length of time such as `7d`, which is before now if `direction` is -1 and after it if 1.
pub fn relative_time(text: &str, direction: i64) -> Result<Timestamp, String> {
    let Ok(span) = text.parse::<Span>() else { return time::parse(text, Some(&TimeZone::UTC)) };
    let moved = Timestamp::now().to_zoned_datetime(TimeZone::UTC).checked_add(span.abs() * direction);
    time::in_range(moved.map_err(|cause| cause.to_string())?.timestamp())
}
