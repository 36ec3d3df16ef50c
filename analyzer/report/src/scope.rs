//! What a report is about: a stretch of time, or all that was sealed since the last of its series.

use std::collections::BTreeSet;

use jiff::Timestamp;
use tollbook_engine::{Engine, Parameter, Parameters, Period, Result};
use tollbook_schemas::SealedReport;

use crate::rollups::{Rollup, count};

/// Which events a report covers.
pub enum Scope {
    Period(Period),
    /// All that was sealed since the last report. It goes by `seq`, so each event is in exactly one report, however late it is.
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

impl Scope {
    pub(crate) fn name(&self) -> Option<&str> {
        match self {
            Self::Period(_) => None,
            Self::Series { name, .. } => Some(name),
        }
    }

    pub(crate) fn previous(&self) -> Option<&Previous> {
        match self {
            Self::Period(_) => None,
            Self::Series { previous, .. } => previous.as_deref(),
        }
    }

    pub(crate) fn period(&self) -> Period {
        match self {
            Self::Period(period) => *period,
            Self::Series { until, .. } => {
                Period { since: self.previous().map(|it| it.sealed.until), until: Some(*until) }
            }
        }
    }

    /// The range of its events' times. A series has no bounds.
    pub(crate) fn event_times(&self) -> Period {
        match self {
            Self::Period(period) => *period,
            Self::Series { .. } => Period::default(),
        }
    }

    pub(crate) fn first_seq(&self) -> u64 {
        self.previous().map_or(0, |it| it.sealed.next_seq)
    }

    /// `$since`, `$until` and `$first_seq`, which together choose its events.
    pub(crate) fn parameters(&self) -> Parameters {
        let mut parameters = self.event_times().parameters();
        parameters.insert("first_seq".into(), Parameter::Whole(self.first_seq() as i64));
        parameters
    }

    /// An engine in which `rollup` has only its events.
    pub(crate) async fn engine(&self, engine: &Engine, rollup: Rollup) -> Result<Engine> {
        rollup.engine(engine, self.event_times(), self.first_seq()).await
    }

    /// Counts the events that were sealed since the last report but are dated before it.
    pub(crate) async fn late_events(&self, engine: &Engine) -> Result<u64> {
        let Some(previous) = self.previous() else { return Ok(0) };
        let mut parameters = self.parameters();
        parameters.insert("until".into(), Parameter::time(previous.sealed.until));
        count(engine, "SELECT count(*) AS count FROM events WHERE seq >= $first_seq AND time < $until", &parameters)
            .await
    }
}
