//! The ways in which a secret can be written, and which pieces of them identify it.
//!
//! A *fragment* is any 12 characters of a spelling. An *anchor* is the 8 characters that start at a multiple of 5, so each
//! fragment holds exactly one. Only anchors are indexed, and a match of one is checked against the secret itself.

use std::ops::Range;

use crate::decode::Step;

/// Shorter fragments turn up in ordinary URLs by chance.
pub(crate) const FRAGMENT_LEN: usize = 12;
pub(super) const ANCHOR_LEN: usize = 8;
const ANCHOR_STRIDE: usize = FRAGMENT_LEN - ANCHOR_LEN + 1;
pub(super) const STEPS: [Option<Step>; 4] = [None, Some(Step::Base64), Some(Step::Base32), Some(Step::Hex)];

const BASE64: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
const BASE32: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567";
const HEX: &[u8] = b"0123456789ABCDEF";

/// A piece cut from encoded text is too short to decode, so the encodings are searched for too, at every alignment.
pub(super) const SPELLINGS: [Spelling; 10] = {
    let plain = Spelling { step: 0, bits: 8, alphabet: &[], skipped: 0, may_be_lower: true, swaps: &[(b' ', b'+')] };
    let url_safe = &[(b'+', b'-'), (b'/', b'_')];
    let base64 = Spelling { step: 1, bits: 6, alphabet: BASE64, skipped: 0, may_be_lower: false, swaps: url_safe };
    let base32 = Spelling { step: 2, bits: 5, alphabet: BASE32, swaps: &[], ..plain };
    let hex = Spelling { step: 3, bits: 4, alphabet: HEX, ..base32 };
    [
        plain,
        base64,
        Spelling { skipped: 1, ..base64 },
        Spelling { skipped: 2, ..base64 },
        base32,
        Spelling { skipped: 1, ..base32 },
        Spelling { skipped: 2, ..base32 },
        Spelling { skipped: 3, ..base32 },
        Spelling { skipped: 4, ..base32 },
        hex,
    ]
};

/// A fragment that was found in a text.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Fragment {
    pub(super) at: usize,
    pub(super) secret: usize,
    /// An index into [`STEPS`].
    pub(super) step: u8,
}

#[derive(Clone, Copy)]
pub(super) struct Spelling {
    /// An index into [`STEPS`].
    pub(super) step: u8,
    /// How much of the secret one character holds.
    bits: usize,
    /// Empty if the secret is written as it is.
    alphabet: &'static [u8],
    /// How many of the secret's bytes are left off the front, to shift its alignment.
    skipped: usize,
    /// Whether it may also be written in lower case.
    may_be_lower: bool,
    /// It may also be written with the second of each of these characters for the first.
    swaps: &'static [(u8, u8)],
}

/// A secret, or the part of it that is needed.
pub(super) struct Plaintext<'a> {
    pub(super) bytes: &'a [u8],
    /// Where `bytes` start in the secret.
    pub(super) offset: usize,
    /// Of the whole secret.
    pub(super) len: usize,
    /// The bytes that it shares with others of its kind. These ranges do not overlap.
    pub(super) public: &'a [Range<usize>],
    /// A placeholder counts only whole, so every fragment of it is wanted, and none of its other spellings.
    pub(super) whole_only: bool,
}

impl Spelling {
    pub(super) fn swapped<const N: usize>(&self, characters: [u8; N]) -> [u8; N] {
        self.swaps.iter().fold(characters, |all, (from, to)| all.map(|it| if it == *from { *to } else { it }))
    }

    /// The bytes of a secret of `len` bytes that the fragments around an anchor are made from.
    pub(super) fn bytes_around(&self, anchor: usize, len: usize) -> Range<usize> {
        let starts = self.fragments_around(anchor, len);
        self.secret_bytes(starts.start..starts.end - 1 + FRAGMENT_LEN, len)
    }

    /// Where the fragments that hold an anchor start.
    fn fragments_around(&self, anchor: usize, len: usize) -> Range<usize> {
        let start = anchor * ANCHOR_STRIDE;
        start.saturating_sub(ANCHOR_STRIDE - 1)
            ..(start + 1).min((self.characters(len) + 1).saturating_sub(FRAGMENT_LEN))
    }

    fn characters(&self, len: usize) -> usize {
        (len.saturating_sub(self.skipped) * 8).div_ceil(self.bits)
    }

    fn secret_bytes(&self, characters: Range<usize>, len: usize) -> Range<usize> {
        self.skipped + characters.start * self.bits / 8
            ..len.min(self.skipped + (characters.end * self.bits).div_ceil(8))
    }
}

impl Plaintext<'_> {
    /// The number and the characters of each anchor that lies in a distinctive fragment.
    pub(super) fn anchors(&self, spelling: &Spelling) -> impl Iterator<Item = (usize, [u8; ANCHOR_LEN])> {
        let characters = if self.whole_only && spelling.step != 0 { 0 } else { spelling.characters(self.len) };
        (0..characters.div_ceil(ANCHOR_STRIDE))
            .filter(|anchor| spelling.fragments_around(*anchor, self.len).any(|at| self.is_distinctive(spelling, at)))
            .map(|anchor| (anchor, self.spell(spelling, anchor * ANCHOR_STRIDE)))
    }

    /// Where `text` has the fragments around an anchor, given that it may have the anchor at `anchor_at`.
    pub(super) fn fragments_in(
        &self,
        spelling: &Spelling,
        anchor: usize,
        text: &[u8],
        anchor_at: usize,
    ) -> impl Iterator<Item = usize> {
        spelling.fragments_around(anchor, self.len).filter_map(move |start| {
            let at = anchor_at.checked_sub(anchor * ANCHOR_STRIDE - start)?;
            let sent: [u8; FRAGMENT_LEN] = *text[at..].first_chunk()?;
            let fragment = self.spell(spelling, start);
            let is_lower = spelling.may_be_lower && fragment.map(|it| it.to_ascii_lowercase()) == sent;
            let is_variant = !self.whole_only && (is_lower || spelling.swapped(fragment) == sent);
            ((fragment == sent || is_variant) && self.is_distinctive(spelling, start)).then_some(at)
        })
    }

    /// At most 12 characters, from the one at `start`.
    fn spell<const N: usize>(&self, spelling: &Spelling, start: usize) -> [u8; N] {
        let first_bit = (spelling.skipped * 8 + start * spelling.bits) - self.offset * 8;
        let rest = &self.bytes[first_bit / 8..];
        let bytes =
            rest.first_chunk().copied().unwrap_or_else(|| std::array::from_fn(|at| *rest.get(at).unwrap_or(&0)));
        let mut bits = u128::from_be_bytes(bytes) << (first_bit % 8);
        std::array::from_fn(|_| {
            let value = ((bits >> 120) as u8) >> (8 - spelling.bits);
            bits <<= spelling.bits;
            spelling.alphabet.get(usize::from(value)).copied().unwrap_or(value)
        })
    }

    /// Whether a fragment identifies the secret: six of its bytes are not public, and four are different.
    fn is_distinctive(&self, spelling: &Spelling, start: usize) -> bool {
        let covered = spelling.secret_bytes(start..start + FRAGMENT_LEN, self.len);
        let overlap = |public: &Range<usize>| (public.start.max(covered.start)..public.end.min(covered.end)).len();
        let own = covered.len().saturating_sub(self.public.iter().map(overlap).sum());
        let bytes = &self.bytes[covered.start - self.offset..covered.end - self.offset];
        let mut distinct = (0..bytes.len()).filter(|at| bytes[..*at].iter().all(|earlier| *earlier != bytes[*at]));
        self.whole_only || own >= FRAGMENT_LEN / 2 && distinct.nth(3).is_some()
    }
}
