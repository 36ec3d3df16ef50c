//! GitHub's gh-aw-firewall: Squid, logging each request both as text and as JSON.

use jiff::tz::TimeZone;
use tollbook_schemas::{Event, Flag, Kind, Layer};

use super::json::{Fields, has_keys};
use super::squid::{self, CUT_AT, Outcome};
use super::{Format, Options, Parsed, common_fields};
use crate::url;

const LOGFORMAT: &str = "%ts.%03tu %>a:%>p %{Host}>h %<a:%<p %rv %rm %>Hs %Ss:%Sh %ru \"%{User-Agent}>h\"";

struct Firewall {
    text: Box<dyn Format>,
    zone: Option<TimeZone>,
}

pub(super) fn variants(options: &Options) -> Result<Vec<Box<dyn Format>>, String> {
    Ok(vec![Box::new(Firewall { text: squid::with_logformat(LOGFORMAT)?, zone: options.zone.clone() })])
}

impl Format for Firewall {
    fn name(&self) -> &'static str {
        "gh-aw-firewall"
    }

    fn layer(&self) -> Option<Layer> {
        Some(Layer::Proxy)
    }

    fn blind_spots(&self) -> Vec<&'static str> {
        vec![
            "sizes and durations",
            "query strings, and paths inside TLS tunnels",
            "traffic that does not go through the proxy: that is in the kernel's log",
        ]
    }

    fn claims(&self, line: &str) -> bool {
        has_keys(line, &["\"decision\"", "\"dest\"", "\"client\""])
    }

    fn is_diagnostic(&self, line: &str) -> bool {
        self.text.is_diagnostic(line)
    }

    fn has_distinct_diagnostics(&self) -> bool {
        true
    }

    fn parse<'a>(&self, line: &'a str, out: &mut Vec<Parsed<'a>>) -> Result<(), String> {
        if !self.claims(line) {
            return self.text.parse(line, out);
        }
        let mut event;
        match Fields::parse(line) {
            // The URL comes last, so that is where an old Squid cuts the record.
            Err(cause) if (CUT_AT - 1..=CUT_AT + 1).contains(&line.len()) => {
                let mended = Fields::parse(&format!("{}\"}}", line.trim_end_matches('\\')));
                event = self.audit_record(mended.map_err(|_| cause)?)?;
                event.raw = Some(line.into());
                event.flag(Flag::Cut);
            }
            fields => event = self.audit_record(fields?)?,
        }
        out.push(Parsed::event(event));
        Ok(())
    }
}

impl Firewall {
    fn audit_record(&self, mut fields: Fields) -> Result<Event<'static>, String> {
        let time = fields.required_time(fields.spelling(["timestamp", "ts"]), self.zone.as_ref())?;
        let mut event = Event::new(time, Kind::Http, self.layer());
        (event.end_time, event.status) = (Some(time), fields.nonzero("status")?);
        let mut text = |name| fields.text(name).map(|text| text.filter(|text| text != "-"));
        let (target, host, server, tag) = (text("url")?, text("host")?, text("dest")?, text("decision")?);
        let malformed = target.clone().filter(|target| target.starts_with("error:"));
        if malformed.is_none() {
            event.method = text("method")?;
            url::set_owned_request(&mut event, host.as_deref(), target.as_deref());
        }
        // Squid strips a query, and leaves its question mark.
        event.query.take_if(|query| query.is_empty() && target.is_some_and(|target| target.ends_with('?')));
        event.src_ip = common_fields::socket(text("client")?.as_deref()).0;
        // Squid puts no brackets around an IPv6 address.
        event.dst_ip = common_fields::socket(server.as_deref().and_then(|server| Some(server.rsplit_once(':')?.0))).0;
        let (reached_out, is_malformed) = (Some(event.dst_ip.is_some()), malformed.is_some());
        event.verdict =
            Outcome { tag: tag.as_deref(), malformed: is_malformed, reached_out, refused: false }.verdict(event.status);
        event.detail = malformed.or(tag);
        Ok(event)
    }
}
