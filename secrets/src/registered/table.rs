//! A multimap from 32-bit hashes that is filled once, and takes little more memory than its entries.

/// The filter has 2^20 bits or more, so that a few secrets set almost none of them.
const MIN_FILTER_BITS: u32 = 20;

/// Push all entries, then [`Self::sort`], then [`Self::get`].
pub(super) struct Table<T> {
    entries: Vec<(u32, T)>,
    /// One bit for each prefix of a hash. Most lookups end here.
    filter: Vec<u64>,
    /// For each word of the filter, where its entries start.
    starts: Vec<u32>,
    /// How many of a hash's low bits the filter ignores.
    shift: u32,
}

impl<T> Table<T> {
    pub(super) fn new() -> Self {
        Self { entries: Vec::new(), filter: Vec::new(), starts: Vec::new(), shift: 0 }
    }

    pub(super) fn push(&mut self, hash: u32, value: T) {
        self.entries.push((hash, value));
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn sort(&mut self) {
        if self.entries.is_empty() {
            return;
        }
        self.entries.shrink_to_fit();
        self.entries.sort_unstable_by_key(|(hash, _)| *hash);
        // From 8 to 16 bits for each entry.
        let bits = (self.entries.len().ilog2() + 4).clamp(MIN_FILTER_BITS, u32::BITS);
        self.shift = u32::BITS - bits;
        self.filter = vec![0; 1 << (bits - 6)];
        self.starts = vec![0; self.filter.len()];
        for (number, (hash, _)) in self.entries.iter().enumerate().rev() {
            let bit = (hash >> self.shift) as usize;
            self.filter[bit / 64] |= 1 << (bit % 64);
            self.starts[bit / 64] = number as u32;
        }
    }

    /// False for nearly every hash that has no entry.
    #[inline]
    pub(super) fn may_have(&self, hash: u32) -> bool {
        let bit = (hash >> self.shift) as usize;
        self.filter[bit / 64] & 1 << (bit % 64) != 0
    }

    #[inline]
    pub(super) fn get(&self, hash: u32) -> &[(u32, T)] {
        if !self.may_have(hash) {
            return &[];
        }
        let nearby = &self.entries[self.starts[(hash >> self.shift) as usize / 64] as usize..];
        let rest = &nearby[nearby.iter().take_while(|(other, _)| *other < hash).count()..];
        &rest[..rest.iter().take_while(|(other, _)| *other == hash).count()]
    }

    #[cfg(test)]
    pub(super) fn heap_bytes(&self) -> usize {
        self.entries.capacity() * size_of::<(u32, T)>() + size_of_val(&self.filter[..]) + size_of_val(&self.starts[..])
    }
}

/// A cheap hash of two words: the top half of their folded product.
#[inline]
pub(super) fn mix(a: u64, b: u64) -> u32 {
    let product = u128::from(a) * u128::from(b);
    ((product as u64 ^ (product >> 64) as u64) >> 32) as u32
}

/// The first eight bytes.
#[inline]
pub(super) fn word(bytes: &[u8]) -> u64 {
    bytes.first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes))
}
