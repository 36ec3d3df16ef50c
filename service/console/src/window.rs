//! The days that a page sums traffic over.

use anyhow::Result;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tollbook_engine::{Engine, Parameters, Period};
use tollbook_queries::console as sql;
use tollbook_report::rollups::contacts_in;

const DAY: SignedDuration = SignedDuration::from_hours(24);
/// A page waits for the sums over up to this many days. Longer ones are computed in the background.
const SHORT_DAYS: u16 = 31;

/// Whole days in UTC, since a session ends with its day.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Window {
    /// `None` means all of history.
    pub days: Option<u16>,
    /// The last day. `None` means the day of the newest event.
    pub until: Option<Date>,
}

impl Window {
    pub(crate) const WEEK: Self = Self { days: Some(7), until: None };
    pub(crate) const ALL: Self = Self { days: None, until: None };

    pub(crate) fn ending(self, time: Timestamp) -> Self {
        Self { until: Some(date_of(time)), ..self }
    }

    pub(crate) fn is_short(self) -> bool {
        self.days.is_some_and(|days| days <= SHORT_DAYS)
    }

    /// Both ends are set.
    pub(crate) async fn period(self, engine: &Engine) -> Result<Period> {
        let events = match self.days.and(self.until) {
            Some(_) => Period::default(),
            None => engine.rows(sql::SPAN, &Parameters::new()).await?.pop().unwrap_or_default(),
        };
        let midnight = |day: Date| TimeZone::UTC.to_timestamp(day.at(0, 0, 0, 0));
        let last = midnight(self.until.unwrap_or_else(|| date_of(events.until.unwrap_or_else(Timestamp::now))))?;
        let since = match self.days {
            Some(days) => last.checked_sub(DAY * (i32::from(days) - 1))?,
            None => midnight(date_of(events.since.unwrap_or(last)))?.min(last),
        };
        Ok(Period { since: Some(since), until: Some(last.checked_add(DAY)?) })
    }
}

/// The first day and the last, for the templates' `days`.
pub(crate) fn days_of(period: Period) -> Value {
    json!([period.since, period.until.and_then(|until| until.checked_sub(DAY).ok())])
}

/// An engine whose `contacts` and `sessions` cost only what `period` holds.
pub(crate) async fn bounded(engine: &Engine, period: Period) -> Result<Engine> {
    Ok(match engine.may_reattribute().await? {
        true => engine.attributed_where("time >= $since AND time < $until", &period.parameters()).await?,
        false => contacts_in(engine, period).await?,
    })
}

fn date_of(time: Timestamp) -> Date {
    TimeZone::UTC.to_datetime(time).date()
}
