//! Squid's access log, in its built-in layouts or any `logformat`.

mod cache_log;
mod code;
mod layout;
mod transaction;

use tollbook_schemas::{Flag, Layer, RECOMMENDED_SQUID_LOGFORMAT};

use super::clock::Clock;
use super::{Format, Options, Parsed, prefix};
use crate::framing::records;
use code::Code;
use layout::Layout;
pub(super) use transaction::Outcome;

/// The known layouts. Squid writes the last three with special code, which escapes less than a `logformat` would.
/// `%_` stands for a column that is not used.
const KNOWN: [(&str, &str, bool); 4] = [
    ("recommended", RECOMMENDED_SQUID_LOGFORMAT, false),
    ("native", "%ts.%03tu %6tr %>a %Ss/%03>Hs %<st %rm %ru %[un %Sh/%<a %mt", true),
    ("combined", "%>a %_ %[un [%tl] \"%rm %ru %_\" %>Hs %<st \"%{Referer}>h\" \"%{User-Agent}>h\" %Ss:%Sh", true),
    ("common", "%>a %_ %[un [%tl] \"%rm %ru %_\" %>Hs %<st %Ss:%Sh", true),
];

/// Before version 6, Squid cuts a record at this many bytes.
pub(super) const CUT_AT: usize = 8191;
/// How many of a log's first lines are searched for columns that its layout lacks.
const SAMPLED_LINES: usize = 50;

struct Squid {
    variety: &'static str,
    /// The likeliest first. The others parse a log whose layout changed part way through.
    layouts: Vec<Layout>,
    /// Whether the log has columns after the layout's last. Only the operator knows what they hold.
    has_more_columns: bool,
    clock: Clock,
}

pub(super) fn variants(options: &Options, sample: &[u8]) -> Result<Vec<Box<dyn Format>>, String> {
    let squid = |variety, layouts: Vec<Layout>| -> Box<dyn Format> {
        let has_more_columns =
            records(sample).take(SAMPLED_LINES).any(|it| layouts[0].leaves_columns_of(prefix::message(&it.text)));
        Box::new(Squid { variety, layouts, has_more_columns, clock: Clock::of_log(options, sample) })
    };
    let known =
        KNOWN.iter().map(|(_, text, built_in)| Layout::compile(text, *built_in)).collect::<Result<Vec<_>, _>>()?;
    let Some(text) = options.logformat.as_deref().map(str::trim) else {
        return Ok(KNOWN
            .iter()
            .zip(&known)
            .map(|((variety, ..), own)| squid(variety, [std::slice::from_ref(own), &known].concat()))
            .collect());
    };
    // People paste the whole line from squid.conf, or give a built-in layout's name.
    let text = text
        .strip_prefix("logformat ")
        .and_then(|rest| rest.trim_start().split_once(char::is_whitespace))
        .map_or(text, |(_, it)| it.trim());
    let name = [("squid", "native"), ("tollbook", "recommended")]
        .iter()
        .find(|(name, _)| *name == text)
        .map_or(text, |(_, ours)| ours);
    Ok(vec![match KNOWN.iter().zip(known).find(|((variety, ..), _)| *variety == name) {
        Some(((variety, ..), layout)) => squid(variety, vec![layout]),
        None => squid("custom", custom(text).map_err(|cause| format!("--logformat: {cause}"))?),
    }])
}

/// Squid copies `\"` to the log with its backslash. Someone who quoted the layout for a shell means the quote alone.
fn custom(text: &str) -> Result<Vec<Layout>, String> {
    let as_logged = text.contains("\\\"").then(|| text.replace("\\\"", "\\\\\""));
    as_logged.as_deref().into_iter().chain([text]).map(|text| Layout::compile(text, false)).collect()
}

/// For a product that ships Squid with a `logformat` of its own.
pub(super) fn with_logformat(text: &str) -> Result<Box<dyn Format>, String> {
    let layouts = vec![Layout::compile(text, false)?];
    Ok(Box::new(Squid { variety: "custom", layouts, has_more_columns: false, clock: Clock::default() }))
}

impl Format for Squid {
    fn name(&self) -> &'static str {
        "squid"
    }

    fn description(&self) -> String {
        let more = if self.has_more_columns { ", with more columns that are read only with --logformat" } else { "" };
        format!("squid ({}{more})", self.variety)
    }

    fn layer(&self) -> Option<Layer> {
        Some(Layer::Proxy)
    }

    fn blind_spots(&self) -> Vec<&'static str> {
        let lacks = |code| !self.layouts[0].has(code);
        let spots = [
            (lacks(Code::RequestBytes), "upload sizes: add %>st to the logformat"),
            (lacks(Code::ClientUrl), "query strings, unless strip_query_terms is off: log %>ru in place of %ru"),
            (true, "paths and queries inside TLS tunnels, and tunnels that are still open"),
        ];
        spots.into_iter().filter_map(|(blind, spot)| blind.then_some(spot)).collect()
    }

    fn is_diagnostic(&self, line: &str) -> bool {
        cache_log::is_message(line)
    }

    fn has_distinct_diagnostics(&self) -> bool {
        true
    }

    fn prefers(&self, line: &str) -> bool {
        self.layouts[0].split(line, false).is_ok()
    }

    fn parse<'a>(&self, line: &'a str, out: &mut Vec<Parsed<'a>>) -> Result<(), String> {
        if line.len() < CUT_AT - 1 {
            out.push(self.record(line, false)?);
            return Ok(());
        }
        // When a built-in layout cuts a record it loses the newline, so the next record follows a NUL. A tool may have
        // turned that NUL into a space. A client can send spaces too, so splitting at a space is tried last.
        let mut parts: Vec<&str> = line.split('\0').collect();
        if parts.len() == 1 {
            match (self.record(line, false), line.split_at_checked(CUT_AT)) {
                (Ok(record), _) => {
                    out.push(record);
                    return Ok(());
                }
                (Err(_), Some((cut, rest))) if rest.starts_with(' ') => parts = vec![cut, rest.trim_start()],
                (Err(cause), _) if line.len() > CUT_AT + 1 => return Err(cause),
                (Err(_), _) => {}
            }
        }
        parts.retain(|part| !part.is_empty());
        for (at, part) in parts.iter().enumerate() {
            let is_cut = at + 1 < parts.len() || part.len() >= CUT_AT - 1;
            let mut record = self.record(part, is_cut)?;
            if let Parsed::Event { event, .. } = &mut record {
                event.raw = Some((*part).into());
                [(is_cut, Flag::Cut), (at > 0, Flag::Joined)]
                    .into_iter()
                    .filter(|(is, _)| *is)
                    .for_each(|(_, flag)| event.flag(flag));
            }
            out.push(record);
        }
        Ok(())
    }
}

impl Squid {
    fn record<'a>(&self, line: &'a str, is_cut: bool) -> Result<Parsed<'a>, String> {
        let read = |layout: &Layout| transaction::read(layout, &layout.split(line, is_cut)?, &self.clock);
        read(&self.layouts[0])
            .or_else(|cause| self.layouts[1..].iter().find_map(|layout| read(layout).ok()).ok_or(cause))
    }
}
