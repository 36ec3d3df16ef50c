//! The rules that lack a source, and the hosts whose requests could not be read, each with the step that would mend it.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use tollbook_detect::{Need, Rule};

/// The rules that need one thing which the events lack.
#[derive(Serialize)]
pub struct BlindRules {
    pub lacks: Need,
    pub rules: Vec<String>,
    /// Those of `rules` that still find some things from another source.
    pub in_part: Vec<String>,
    pub remedy: &'static str,
}

/// A host that was reached through a TLS tunnel.
#[derive(Serialize, Deserialize)]
pub struct TunnelledHost {
    pub host: String,
    pub tunnels: u64,
    /// Whether a client would not accept the recording proxy's certificate.
    pub refused_certificate: bool,
    /// How many such hosts there are, of which only the busiest are listed.
    #[serde(skip_serializing)]
    total: usize,
}

impl BlindRules {
    pub(crate) fn among(rules: &[Rule], is_met: impl Fn(Need) -> bool) -> Vec<Self> {
        let mut blind = BTreeMap::<Need, Self>::new();
        for rule in rules {
            for lacks in rule.needs.iter().copied().filter(|need| !is_met(*need)) {
                let none = Self { lacks, rules: Vec::new(), in_part: Vec::new(), remedy: remedy_for(lacks) };
                let entry = blind.entry(lacks).or_insert(none);
                entry.rules.push(rule.id.clone());
                entry.in_part.extend(rule.falls_back_on.iter().any(|other| is_met(*other)).then(|| rule.id.clone()));
            }
        }
        blind.into_values().collect()
    }
}

impl fmt::Display for BlindRules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lacking = match self.lacks {
            Need::Traffic => "requests or connections",
            Need::Urls => "the URLs of requests",
            Need::Bodies => "the headers and bodies of requests",
            Need::UploadSizes => "upload sizes",
            Need::Proxy => "a proxy's log",
            Need::Sensor => "connections from a kernel, a VMM or a firewall",
            Need::Lookups => "DNS lookups",
            Need::Executions => "the kernel's record of executions",
            Need::ToolCalls => "tool calls",
            Need::Commands => "command lines",
            Need::Policy => "a policy",
        };
        let named = |id: &String| if self.in_part.contains(id) { format!("{id} (in part)") } else { id.clone() };
        write!(f, "Blind without {lacking}: {}.", self.rules.iter().map(named).collect::<Vec<_>>().join(", "))
    }
}

impl TunnelledHost {
    /// A sentence that lists `hosts`, and a remedy. `None` if there are none.
    pub(crate) fn describe(hosts: &[Self]) -> Option<(String, &'static str)> {
        let unlisted = hosts.first()?.total - hosts.len();
        let name = |it: &Self| {
            format!("{}{}", it.host, if it.refused_certificate { " (the client refused the certificate)" } else { "" })
        };
        let names = hosts.iter().map(name).chain((unlisted > 0).then(|| format!("and {unlisted} more")));
        let names = names.collect::<Vec<_>>().join(", ");
        let remedy = "Send them through a proxy that inspects TLS and that their clients trust.";
        Some((format!("Tunnelled, so that only sizes were seen: {names}."), remedy))
    }
}

pub(crate) fn remedy_for(need: Need) -> &'static str {
    match need {
        Need::Traffic | Need::Urls | Need::Bodies | Need::UploadSizes | Need::Proxy => {
            "Start the agent with `tollbook run exec --inspect`."
        }
        Need::Sensor | Need::Lookups | Need::Executions => {
            "Start the agent with `sudo tollbook run exec`, for the eBPF sensor."
        }
        Need::ToolCalls | Need::Commands => "Add the agent's hooks with `tollbook connect`.",
        Need::Policy => "Apply the allowlist with `tollbook policy apply`.",
    }
}
