//! A map that is cheap to copy and then change a little.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::quality::RandomState;

const SHARDS: usize = 64;

/// Changing a clone copies only one shard.
#[derive(Clone)]
pub(crate) struct SharedMap<V> {
    hasher: RandomState,
    /// Empty until the first key is added.
    shards: Vec<Arc<HashMap<Arc<str>, V, RandomState>>>,
}

impl<V> Default for SharedMap<V> {
    fn default() -> Self {
        Self { hasher: RandomState::default(), shards: Vec::new() }
    }
}

impl<V: Clone> SharedMap<V> {
    pub(crate) fn get(&self, key: &str) -> Option<&V> {
        self.shards.first().and_then(|_| self.shards[self.shard_of(key)].get(key))
    }

    pub(crate) fn entry(&mut self, key: &str) -> Entry<'_, Arc<str>, V> {
        self.shards.resize_with(SHARDS, Arc::default);
        let at = self.shard_of(key);
        Arc::make_mut(&mut self.shards[at]).entry(key.into())
    }

    fn shard_of(&self, key: &str) -> usize {
        self.hasher.hash_one(key) as usize % SHARDS
    }
}
