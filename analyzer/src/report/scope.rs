//! What a report is about: a stretch of time, or all that was sealed since the last of its series.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tollbook_schemas::time::nanos;
use tollbook_schemas::{Finding, SealedReport};

use crate::engine::Engine;
use crate::error::Result;
use crate::statement::{Parameter, Parameters, time_for_sql};

/// The times that a report or a list of findings is about. The end is not included.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Period {
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

pub enum Scope {
    Period(Period),
    /// It goes by `seq` and not by time, so each event is in one report of the series however late it comes.
    Series {
        name: String,
        until: Timestamp,
        previous: Option<Box<Previous>>,
    },
}

/// The last report of a series.
pub struct Previous {
    pub sealed: SealedReport,
    /// The ids of the findings that needed attention in it.
    pub open: BTreeSet<String>,
}

impl Period {
    pub fn overlaps(&self, finding: &Finding) -> bool {
        self.since.is_none_or(|since| finding.last_time >= since)
            && self.until.is_none_or(|until| finding.first_time < until)
    }

    pub(super) fn contains(&self, time: Timestamp) -> bool {
        self.since.is_none_or(|since| time >= since) && self.until.is_none_or(|until| time < until)
    }

    /// `$since` and `$until`.
    pub fn parameters(&self) -> Parameters {
        [
            ("since".into(), time_parameter(self.since.unwrap_or(Timestamp::MIN))),
            ("until".into(), time_parameter(self.until.unwrap_or(Timestamp::MAX))),
        ]
        .into()
    }
}

impl Scope {
    pub(super) fn name(&self) -> Option<&str> {
        match self {
            Self::Period(_) => None,
            Self::Series { name, .. } => Some(name),
        }
    }

    pub(super) fn previous(&self) -> Option<&Previous> {
        match self {
            Self::Period(_) => None,
            Self::Series { previous, .. } => previous.as_deref(),
        }
    }

    pub(super) fn period(&self) -> Period {
        match self {
            Self::Period(period) => *period,
            Self::Series { until, .. } => {
                Period { since: self.previous().map(|it| it.sealed.until), until: Some(*until) }
            }
        }
    }

    /// The times that its events may have.
    pub(super) fn event_times(&self) -> Period {
        match self {
            Self::Period(period) => *period,
            Self::Series { .. } => Period::default(),
        }
    }

    pub(super) fn first_seq(&self) -> u64 {
        self.previous().map_or(0, |it| it.sealed.next_seq)
    }

    /// `$since`, `$until` and `$first_seq`, which together choose its events.
    pub(super) fn parameters(&self) -> Parameters {
        let mut parameters = self.event_times().parameters();
        parameters.insert("first_seq".into(), Parameter::Whole(self.first_seq() as i64));
        parameters
    }

    /// Those sealed since the last report, and dated before it.
    pub(super) async fn late_events(&self, engine: &Engine) -> Result<u64> {
        #[derive(Deserialize)]
        struct Count {
            events: u64,
        }
        let Some(previous) = self.previous() else { return Ok(0) };
        let mut parameters = self.parameters();
        parameters.insert("until".into(), time_parameter(previous.sealed.until));
        let sql = "SELECT count(*) AS events FROM events WHERE seq >= $first_seq AND time < $until";
        Ok(engine.rows::<Count>(sql, &parameters).await?.first().map_or(0, |count| count.events))
    }
}

pub(super) fn time_parameter(time: Timestamp) -> Parameter {
    Parameter::Text(time_for_sql(nanos(time)).to_string())
}
