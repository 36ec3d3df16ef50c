//! The times from which detection can go on.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tollbook_schemas::time::HOUR;

use super::blobs::{BlobName, Blobs};
use super::kept::KeptParts;

/// All that is known of the actors that ended before a time.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Savepoint {
    pub at: i64,
    /// A change at or before this time could affect those actors, or the rows that later ones have in baselines before `at`.
    pub reach: i64,
    pub state: Option<BlobName>,
    pub kept: KeptParts,
    /// Why a rule failed on an earlier part, by its id.
    pub failures: BTreeMap<String, String>,
}

/// The start of the ledger.
impl Default for Savepoint {
    fn default() -> Self {
        Self { at: i64::MIN, reach: i64::MIN, state: None, kept: KeptParts::default(), failures: BTreeMap::new() }
    }
}

impl Savepoint {
    pub(super) fn blobs(&self) -> impl Iterator<Item = BlobName> {
        self.state.into_iter().chain(self.kept.blobs())
    }

    /// Its state. `None` if any of its blobs is missing or changed.
    pub(super) fn read<S: Default + serde::de::DeserializeOwned>(&self, blobs: &mut Blobs) -> Option<S> {
        self.kept.blobs().try_for_each(|name| blobs.hold(name).map(drop))?;
        if self.at == i64::MIN { Some(S::default()) } else { blobs.value(self.state?) }
    }
}

/// Keeps savepoints further apart the older they are, so that going back a time costs at most a few times that time.
pub(super) fn thin(savepoints: &mut Vec<Savepoint>, keeps_older: bool) {
    let Some(newest) = savepoints.last().map(|it| it.at) else { return };
    for place in (0..savepoints.len() - 1).rev() {
        let (before, after) = (place.checked_sub(1).map(|earlier| savepoints[earlier].at), savepoints[place + 1].at);
        let is_needless = before.is_some_and(|before| after - before <= (3 * (newest - after)).max(HOUR));
        if is_needless || !keeps_older {
            savepoints.remove(place);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_year_of_hourly_savepoints_leaves_few_and_none_is_far_from_any_time() {
        let (mut savepoints, now) = (Vec::new(), 8760 * HOUR);
        for hour in 0..=8760 {
            savepoints.push(Savepoint { at: hour * HOUR, ..Savepoint::default() });
            thin(&mut savepoints, true);
        }
        assert!(savepoints.len() <= 14, "{}", savepoints.len());
        for time in (0..8760).map(|hour| hour * HOUR) {
            let from = savepoints.iter().rfind(|it| it.at <= time).unwrap().at;
            assert!(now - from <= 4 * (now - time), "{} hours back", (now - time) / HOUR);
        }
    }
}
