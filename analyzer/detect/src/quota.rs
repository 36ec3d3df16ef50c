//! Decides which keys get a finding of their own. Each actor has a quota, so its flood cannot displace others' findings.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use tollbook_engine::Result;
use tollbook_schemas::Severity;

use crate::rule::Rule;
use crate::rule_rows::{Key, RuleRows, number, text, texts};

/// The quota that all the rows with no actor share.
const WITHOUT_ACTOR: usize = 50_000;

/// A row's `seq` and time. A sandbox can choose a time, but cannot put a record before one that is sealed.
type Arrival = (i64, i64);

pub(crate) struct Quotas<'r> {
    rule: &'r Rule,
    quotas: HashMap<Kind, FirstKeys>,
}

/// What one quota is for. Noise of one kind does not use up the places for another.
#[derive(PartialEq, Eq, Hash)]
struct Kind {
    actor: Option<String>,
    severity: Severity,
    has_left: bool,
    signal_and_secret: Key,
}

/// The digests of the keys that arrived first.
#[derive(Default)]
struct FirstKeys {
    arrivals: HashMap<u64, Arrival>,
    in_order: BTreeSet<(Arrival, u64)>,
}

/// The keys that are within a quota.
pub(crate) struct Admitted {
    keys: HashSet<u64>,
}

impl<'r> Quotas<'r> {
    pub(crate) fn new(rule: &'r Rule) -> Self {
        Self { rule, quotas: HashMap::new() }
    }

    pub(crate) fn add(&mut self, rows: &RuleRows) -> Result<()> {
        let kinds = [texts(&rows.batch, "signal")?, texts(&rows.batch, "secret")?];
        for row in (0..rows.len()).filter(|row| !rows.is_flood(*row)) {
            let actor = rows.actor(row);
            let most = actor.map_or(WITHOUT_ACTOR, |_| self.rule.max_per_actor);
            let arrival = (number(&rows.seq, row).unwrap_or(i64::MAX), rows.time(row)?);
            let quota = self.quotas.entry(Kind {
                actor: actor.map(str::to_owned),
                severity: rows.severity(row)?,
                has_left: rows.has_left(row),
                signal_and_secret: kinds.iter().map(|column| text(column, row).map(str::to_owned)).collect(),
            });
            quota.or_default().add(digest(&rows.key(row)), arrival, most);
        }
        Ok(())
    }

    pub(crate) fn finish(self) -> Admitted {
        let keys = self.quotas.into_values().flat_map(|quota| quota.arrivals.into_keys()).collect();
        Admitted { keys }
    }
}

impl FirstKeys {
    fn add(&mut self, key: u64, arrival: Arrival, most: usize) {
        match self.arrivals.get(&key) {
            Some(known) if *known <= arrival => return,
            Some(known) => drop(self.in_order.remove(&(*known, key))),
            None => {}
        }
        self.arrivals.insert(key, arrival);
        self.in_order.insert((arrival, key));
        if self.in_order.len() > most
            && let Some((_, last)) = self.in_order.pop_last()
        {
            self.arrivals.remove(&last);
        }
    }
}

impl Admitted {
    pub(crate) fn contains(&self, key: &Key) -> bool {
        self.keys.contains(&digest(key))
    }
}

/// A hash that is the same in every process, since it breaks ties. Keys that collide both get a finding.
pub(crate) fn digest(key: &Key) -> u64 {
    FixedState::default().hash_one(key)
}
