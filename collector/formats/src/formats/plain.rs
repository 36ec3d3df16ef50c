//! The usual kind of format, in which each line stands alone and gives one record.

use jiff::tz::TimeZone;
use tollbook_schemas::Layer;

use super::{Format, Options, Parsed};

pub(super) type Read = Result<Parsed<'static>, String>;

pub(super) struct Plain {
    pub name: &'static str,
    pub layer: Layer,
    pub blind_spots: &'static [&'static str],
    /// A cheap test for the format's typical text. Only a line that passes it is parsed.
    pub claims: fn(&str) -> bool,
    pub is_diagnostic: fn(&str) -> bool,
    pub read: fn(&str, Option<&TimeZone>) -> Read,
}

struct Zoned {
    format: &'static Plain,
    zone: Option<TimeZone>,
}

impl Plain {
    pub(super) fn variants(&'static self, options: &Options) -> Result<Vec<Box<dyn Format>>, String> {
        Ok(vec![Box::new(Zoned { format: self, zone: options.zone.clone() })])
    }
}

impl Format for Zoned {
    fn name(&self) -> &'static str {
        self.format.name
    }

    fn layer(&self) -> Option<Layer> {
        Some(self.format.layer)
    }

    fn blind_spots(&self) -> Vec<&'static str> {
        self.format.blind_spots.to_vec()
    }

    fn claims(&self, line: &str) -> bool {
        (self.format.claims)(line)
    }

    fn is_diagnostic(&self, line: &str) -> bool {
        (self.format.is_diagnostic)(line)
    }

    fn parse<'a>(&self, line: &'a str, out: &mut Vec<Parsed<'a>>) -> Result<(), String> {
        if !self.claims(line) {
            return Err(format!("it does not look like a record in the {} format", self.format.name));
        }
        out.push((self.format.read)(line, self.zone.as_ref())?);
        Ok(())
    }
}
