//! The checksums that some vendors put in their tokens.

use serde::Deserialize;

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Checksum {
    /// The last six characters are the CRC-32 of the rest after the prefix, in base 62. GitHub and npm.
    Crc32Base62,
    /// The last eight are the little-endian CRC-32, in hex, of all before the last `_`. Grafana.
    Crc32Hex,
    /// The last seven are the CRC-32 of all before them, in base 36. GitLab's routable tokens.
    Crc32Base36,
}

impl Checksum {
    /// Whether the token's checksum is valid. `None` if it has none.
    pub(crate) fn holds(self, token: &[u8], prefix_len: usize) -> Option<bool> {
        let check = |skipped: usize, digits: usize, gap: usize, write: &dyn Fn(u32) -> Vec<u8>| {
            let (covered, written) = token.split_at_checked(token.len().checked_sub(digits)?)?;
            Some(write(crc32fast::hash(covered.get(skipped..covered.len().checked_sub(gap)?)?)) == written)
        };
        let holds = match self {
            // GitHub's installation tokens end in a JWT's signature instead.
            Self::Crc32Base62 if token.contains(&b'.') => return None,
            Self::Crc32Base62 => check(prefix_len, 6, 0, &|sum| in_base(sum, BASE62, 6)),
            Self::Crc32Hex => check(0, 8, 1, &|sum| format!("{:08x}", sum.swap_bytes()).into_bytes()),
            Self::Crc32Base36 => check(0, 7, 0, &|sum| in_base(sum, &BASE62[..36], 7).to_ascii_lowercase()),
        };
        Some(holds == Some(true))
    }
}

const BASE62: &[u8] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

fn in_base(number: u32, digits: &[u8], width: u32) -> Vec<u8> {
    let base = digits.len() as u64;
    (0..width).rev().map(|place| digits[(u64::from(number) / base.pow(place) % base) as usize]).collect()
}
