//! The query logs of DNS resolvers. Each lookup gives a `dns` event.

pub(super) mod coredns;
pub(super) mod dnsmasq;
pub(super) mod route53;

use tollbook_schemas::Layer;

use super::clock::Clock;
use super::plain::Read;
use super::{Format, Options, Parsed, prefix};

const OTHER_RESOLVERS: &str = "lookups sent to another resolver, or over HTTPS";

/// A resolver that logs text with no time, and leaves the time to syslog or a container runtime.
pub(super) struct Resolver {
    name: &'static str,
    blind_spots: &'static [&'static str],
    /// Whether a message, without its prefix, records a lookup.
    claims: fn(&str) -> bool,
    is_diagnostic: fn(&str) -> bool,
    has_distinct_diagnostics: bool,
    read: fn(&str) -> Read,
}

struct Dated {
    resolver: &'static Resolver,
    clock: Clock,
}

impl Resolver {
    pub(super) fn variants(&'static self, options: &Options, sample: &[u8]) -> Result<Vec<Box<dyn Format>>, String> {
        Ok(vec![Box::new(Dated { resolver: self, clock: Clock::of_log(options, sample) })])
    }
}

impl Dated {
    /// The outermost that fits, since a client can put what looks like a prefix in the name that it looks up.
    fn message<'a>(&self, line: &'a str) -> Option<&'a str> {
        let after_time = prefix::split_time(line).map(|(_, rest)| rest);
        prefix::unwrapped(line).chain(after_time).filter(|it| (self.resolver.claims)(it)).max_by_key(|it| it.len())
    }
}

impl Format for Dated {
    fn name(&self) -> &'static str {
        self.resolver.name
    }

    fn layer(&self) -> Option<Layer> {
        Some(Layer::Network)
    }

    fn blind_spots(&self) -> Vec<&'static str> {
        self.resolver.blind_spots.to_vec()
    }

    fn claims(&self, line: &str) -> bool {
        self.message(line).is_some()
    }

    fn is_diagnostic(&self, line: &str) -> bool {
        (self.resolver.is_diagnostic)(line)
    }

    fn has_distinct_diagnostics(&self) -> bool {
        self.resolver.has_distinct_diagnostics
    }

    fn reads_prefix(&self) -> bool {
        true
    }

    fn parse<'a>(&self, line: &'a str, out: &mut Vec<Parsed<'a>>) -> Result<(), String> {
        let message = self.message(line).ok_or_else(|| format!("it is not a lookup that {} logged", self.name()))?;
        let mut parsed = (self.resolver.read)(message)?;
        if parsed.time().is_none() {
            // The innermost time that can be read. If there is none, the error names the option that would help.
            let prefixed = prefix::unwrapped(line).filter(|it| it.len() > message.len());
            let times = prefixed.filter_map(prefix::split_time).map(|(written, _)| self.clock.read(written));
            let time = times.min_by_key(Result::is_err).transpose()?;
            parsed.date(|| time);
        }
        out.push(parsed);
        Ok(())
    }
}
