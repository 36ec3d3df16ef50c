//! A `[[report]]` table of `tollbook.toml`: a series of reports, when they are due, and who gets them.

use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Deserialize;
use tollbook_config::ConfigFile;
use tollbook_ledger::VerifierKey;

use crate::destination::check_name;

/// One `[[report]]`, as it is written.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReportTable {
    pub(crate) name: String,
    schedule: Option<String>,
    timezone: Option<String>,
    deliver: Option<Vec<String>>,
    key: Option<VerifierKey>,
    #[serde(default)]
    checkpoints: Vec<PathBuf>,
}

/// Reports of one name, each of which starts where the last ended.
pub struct Series {
    pub name: String,
    /// The names of its destinations.
    pub deliver: Vec<String>,
    /// What the ledger is verified against, besides the witnesses.
    pub key: Option<VerifierKey>,
    pub checkpoints: Vec<PathBuf>,
    pub schedule: Option<Schedule>,
}

/// A cron expression in a time zone.
#[derive(Clone)]
pub struct Schedule {
    cron: Cron,
    zone: TimeZone,
}

impl ReportTable {
    pub(crate) fn named(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// `known` are the names of all destinations.
    pub(crate) fn series(&self, file: &ConfigFile, known: &[String]) -> Result<Series> {
        check_name(&self.name)?;
        let deliver = self.deliver.clone().unwrap_or_else(|| known.to_vec());
        if let Some(unknown) = deliver.iter().find(|name| !known.contains(name)) {
            return Err(anyhow!("no [[deliver]] is named {unknown:?}"));
        }
        ensure!(self.schedule.is_some() || self.timezone.is_none(), "`timezone` needs a `schedule`");
        ensure!(self.schedule.is_none() || !deliver.is_empty(), "it has no destination; add a [[deliver]]");
        Ok(Series {
            name: self.name.clone(),
            deliver,
            key: self.key.clone(),
            checkpoints: self.checkpoints.iter().map(|path| file.resolve(path)).collect(),
            schedule: self.schedule.as_ref().map(|cron| Schedule::new(cron, self.timezone.as_deref())).transpose()?,
        })
    }
}

impl Schedule {
    fn new(expression: &str, zone: Option<&str>) -> Result<Self> {
        // As in cron, a list of hours means fixed times, which daylight saving neither skips nor repeats.
        let cron = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).build().parse(expression);
        let cron =
            cron.map_err(|cause| anyhow!("{expression:?} is not a cron expression such as \"0 8 * * MON\": {cause}"))?;
        let named =
            |name| TimeZone::get(name).map_err(|_| anyhow!("{name:?} is not a time zone such as Europe/Berlin"));
        let schedule = Self { cron, zone: zone.map_or(Ok(TimeZone::UTC), named)? };
        ensure!(schedule.next_after(Timestamp::now()).is_some(), "the schedule {expression:?} is never due");
        Ok(schedule)
    }

    /// The first time after `time` at which a report is due.
    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let whole_second = Timestamp::from_second(time.as_second()).ok()?;
        let next = self.cron.find_next_occurrence(&whole_second.to_zoned_datetime(self.zone.clone()), false);
        next.ok().map(|next| next.timestamp())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn next_three(expression: &str, after: &str) -> Vec<String> {
        let schedule = Schedule::new(expression, Some("Europe/Berlin")).unwrap();
        let times = std::iter::successors(after.parse().ok(), |time| schedule.next_after(*time));
        times.skip(1).take(3).map(|time| time.strftime("%d %H:%M").to_string()).collect()
    }

    #[test]
    fn a_change_of_the_clocks_neither_skips_nor_repeats_a_report() {
        assert_eq!(next_three("0 8 * * *", "2026-03-28T00:00:00Z"), ["28 07:00", "29 06:00", "30 06:00"]);
        // 02:30 does not happen on 29 March, and happens twice on 25 October.
        assert_eq!(next_three("30 2 * * *", "2026-03-28T00:00:00Z"), ["28 01:30", "29 01:00", "30 00:30"]);
        assert_eq!(next_three("30 2,14 * * *", "2026-10-25T00:00:00Z"), ["25 00:30", "25 13:30", "26 01:30"]);
        assert_eq!(next_three("0 * * * *", "2026-10-24T23:59:59.5Z"), ["25 00:00", "25 01:00", "25 02:00"]);
    }
}
