//! A segment's index: a copy of the parts that every query reads, so that a query need not fetch the whole segment.

use std::ops::Range;

use bytes::{Buf, Bytes};

/// Each part with its offset in the segment, in order.
#[derive(Debug, Default)]
pub(crate) struct Index(Vec<(u64, Bytes)>);

impl Index {
    /// For each part, its offset and its length as big-endian numbers of 8 and 4 bytes, and then its bytes.
    pub(crate) fn encode(segment: &[u8], parts: impl Iterator<Item = Range<u64>>) -> Vec<u8> {
        let mut encoded = Vec::new();
        for part in parts {
            let bytes = &segment[part.start as usize..part.end as usize];
            encoded.extend(part.start.to_be_bytes());
            encoded.extend((bytes.len() as u32).to_be_bytes());
            encoded.extend(bytes);
        }
        encoded
    }

    /// Stops at the first malformed part. Later parts are then read from the segment.
    pub(crate) fn decode(mut encoded: Bytes) -> Self {
        let next = || {
            let (offset, len) = (encoded.try_get_u64().ok()?, encoded.try_get_u32().ok()? as usize);
            (len <= encoded.len()).then(|| (offset, encoded.split_to(len)))
        };
        Self(std::iter::from_fn(next).collect())
    }

    pub(crate) fn get(&self, offset: u64, len: usize) -> Option<&[u8]> {
        let (start, bytes) = self.0.get(self.0.partition_point(|(start, _)| *start <= offset).checked_sub(1)?)?;
        bytes.get(usize::try_from(offset.checked_sub(*start)?).ok()?..)?.get(..len)
    }
}

#[cfg(test)]
mod tests {
    use super::Index;

    #[test]
    fn an_index_answers_for_what_lies_wholly_in_one_part_however_it_was_cut() {
        let encoded = Index::encode(b"abcdefghij", [0..3, 6..9].into_iter());
        let index = Index::decode(encoded.clone().into());
        assert_eq!(
            [(1, 2), (2, 2), (4, 1), (6, 3)].map(|(at, len)| index.get(at, len)),
            [Some(&b"bc"[..]), None, None, Some(b"ghi")]
        );
        assert!((0..encoded.len()).all(|end| Index::decode(encoded[..end].to_vec().into()).get(6, 3).is_none()));
    }
}
