//! Sets of ports, which in Squid are ranges and can be negated.

use crate::dialects::importer::MAX_LISTED_PORTS;

/// Ranges that include both ends, in any order. Port 0 is no port.
#[derive(Clone, Default)]
pub(super) struct Ports(Vec<(u16, u16)>);

impl Ports {
    pub(super) fn all() -> Self {
        Self(vec![(1, u16::MAX)])
    }

    pub(super) fn with(mut self, port: u16) -> Self {
        self.0.push((port, port));
        self
    }

    /// `443` or `1025-65535`.
    pub(super) fn add(&mut self, text: &str) -> Option<()> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        self.0.push(Some((first.parse().ok()?, last.parse().ok()?)).filter(|(first, last)| first <= last)?);
        Some(())
    }

    pub(super) fn ranges(&self) -> usize {
        self.0.len()
    }

    /// The complement, as sorted ranges that do not touch.
    pub(super) fn others(&self) -> Self {
        let mut ranges = self.0.clone();
        ranges.sort_unstable();
        let (mut gaps, mut next) = (Vec::new(), Some(1));
        for (first, last) in ranges {
            gaps.extend(next.filter(|next| *next < first).map(|next| (next, first - 1)));
            next = next.zip(last.checked_add(1)).map(|(next, after)| next.max(after));
        }
        gaps.extend(next.map(|next| (next, u16::MAX)));
        Self(gaps)
    }

    pub(super) fn and(&self, other: &Self) -> Self {
        Self([self.others().0, other.others().0].concat()).others()
    }

    pub(super) fn is_all(&self) -> bool {
        self.others().0.is_empty()
    }

    /// The ports as a rule lists them, where empty means any. `None` if there are too many.
    pub(super) fn listed(&self) -> Option<Vec<u16>> {
        if self.is_all() {
            return Some(Vec::new());
        }
        let each = self.others().others().0.into_iter().flat_map(|(first, last)| first..=last);
        Some(each.take(MAX_LISTED_PORTS + 1).collect::<Vec<_>>()).filter(|ports| ports.len() <= MAX_LISTED_PORTS)
    }
}
