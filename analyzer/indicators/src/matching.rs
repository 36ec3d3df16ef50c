//! Matching destinations. Each becomes the few lines that would list it, and those are looked up in order, a part at a time.

use std::collections::BTreeSet;

use ipnet::IpNet;
use jiff::Timestamp;
use serde::Serialize;
use tollbook_ledger::Result;
use tollbook_schemas::address::parse_ip;
use tollbook_schemas::{IndicatorPart, normalize_host};

use crate::contents::entries_with;
use crate::indicator::{Kind, MAX_NAME_BYTES, spelling};
use crate::lists::{List, Lists};
use crate::shared_hosts::is_shared;

/// A destination and an indicator that it matches: a row of the table `indicator_matches`.
#[derive(Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Match {
    pub destination: String,
    pub indicator: String,
    pub kind: Kind,
    /// For a URL, what a request must also have.
    pub path: Option<String>,
    pub query: Option<String>,
    pub list: String,
    pub note: Option<String>,
}

/// A row of the table `indicators`.
#[derive(Serialize)]
pub struct Row<'p> {
    indicator: &'p str,
    kind: Kind,
    list: &'p str,
    note: Option<&'p str>,
    added: Timestamp,
}

impl Lists {
    /// Every match, list by list. The order of `destinations` makes no difference.
    pub fn matches(&self, destinations: &[&str]) -> Result<Vec<Match>> {
        let mut matches = Vec::new();
        for list in &self.lists {
            list.add_matches(destinations, &mut matches)?;
        }
        Ok(matches)
    }
}

impl List {
    /// The rows of the table `indicators` for one of its parts.
    pub fn rows<'p>(&'p self, part: &'p IndicatorPart) -> Vec<Row<'p>> {
        let (list, added) = (self.sealed.name.as_str(), self.sealed.added);
        let row = |(indicator, note)| Row { indicator, kind: Kind::of(indicator), list, note, added };
        crate::contents::entries(part).map(row).collect()
    }

    fn add_matches(&self, destinations: &[&str], matches: &mut Vec<Match>) -> Result<()> {
        let firsts = &self.sealed.parts;
        let mut lookups = Vec::new();
        for destination in destinations {
            for prefix in line_prefixes(destination, &self.sealed.prefix_lengths) {
                let before = firsts.partition_point(|first| *first <= prefix);
                let more = firsts[before..].iter().take_while(|first| first.starts_with(&prefix)).count();
                lookups.extend(
                    (before.saturating_sub(1)..before + more).map(|place| (place, prefix.clone(), *destination)),
                );
            }
        }
        lookups.sort_unstable();
        let mut url_hosts = BTreeSet::new();
        for of_part in lookups.chunk_by(|a, b| a.0 == b.0) {
            let part = self.part(of_part[0].0)?;
            for (_, prefix, destination) in of_part {
                for (indicator, note) in entries_with(&part, prefix) {
                    let found = |indicator: &str, kind| Match {
                        destination: destination.to_string(),
                        indicator: indicator.into(),
                        kind,
                        path: None,
                        query: None,
                        list: self.sealed.name.clone(),
                        note: note.map(Into::into),
                    };
                    match (prefix.strip_suffix('/'), Kind::of(indicator)) {
                        (None, kind) => matches.push(found(indicator, kind)),
                        (Some(host), Kind::Url) => {
                            let mut target = indicator[host.len()..].splitn(2, '?').map(str::to_owned);
                            matches.push(Match {
                                path: target.next(),
                                query: target.next(),
                                ..found(indicator, Kind::Url)
                            });
                            if url_hosts.insert(*destination) && !is_shared(host) {
                                matches.push(found(host, Kind::UrlHost));
                            }
                        }
                        // A range starts as the URLs of its first address do.
                        (Some(_), _) => {}
                    }
                }
            }
        }
        Ok(())
    }
}

/// How the lines start that would list a destination: as itself, by a name above it or a range around it, or in a URL.
fn line_prefixes(destination: &str, prefix_lengths: &[u8]) -> Vec<String> {
    let (host, mut whole): (String, Vec<String>) = match parse_ip(destination) {
        Some(address) => {
            let ranges = prefix_lengths.iter().filter_map(|length| IpNet::new(address, *length).ok());
            (address.to_string(), ranges.chain([address.into()]).map(spelling).collect())
        }
        None => {
            let name = normalize_host(destination);
            let above = std::iter::successors(Some(&*name), |name| Some(name.split_once('.')?.1));
            let above =
                above.filter(|name| name.len() <= MAX_NAME_BYTES && name.contains('.')).map(str::to_owned).collect();
            (name.to_string(), above)
        }
    };
    whole.dedup();
    whole.iter_mut().for_each(|indicator| indicator.push('\t'));
    whole.push(host + "/");
    whole
}
