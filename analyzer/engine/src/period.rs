//! A range of time, for choosing events and findings.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tollbook_schemas::Finding;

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
