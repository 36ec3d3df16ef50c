//! Reading the times of prefixes and wrappers, which may lack a year or a zone.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use tollbook_schemas::time;

use super::{Options, Year, written_time};
use crate::framing::records;

#[derive(Clone, Default)]
pub(super) struct Clock {
    zone: Option<TimeZone>,
    year: Option<Year>,
    /// The log's first time, as it is written.
    first: Option<String>,
}

impl Clock {
    pub(super) fn new(options: &Options, first: Option<&str>) -> Self {
        Self { zone: options.zone.clone(), year: options.year, first: first.map(str::to_owned) }
    }

    /// For the log that starts with `sample`.
    pub(super) fn of_log(options: &Options, sample: &[u8]) -> Self {
        let first = records(sample).next();
        Self::new(options, first.as_ref().and_then(|first| Some(written_time::find(&first.text)?.text)))
    }

    /// The error names the option that the time needs.
    pub(super) fn read(&self, written: &str) -> Result<Timestamp, String> {
        self.read_in(written, self.zone())
    }

    /// As [`Self::read`], for a time whose zone may be known to be another than the log's.
    pub(super) fn read_in(&self, written: &str, zone: Option<&TimeZone>) -> Result<Timestamp, String> {
        match written_time::is_yearless(written) {
            true => time::parse_yearless(written, self.first.as_deref(), self.year, zone),
            false => time::parse(written, zone),
        }
    }

    pub(super) fn zone(&self) -> Option<&TimeZone> {
        self.zone.as_ref()
    }
}
