//! Tells words and slugs from random text, so that `flask-admin-dashboard-template` is not taken for a token.

/// For each letter from `a` to `z`, the letters that commonly follow it in English words and in the names of software.
/// They make up about 96% of the pairs in such text, and 38% of the pairs in random text.
const COMMON_FOLLOWERS: [&str; 26] = [
    "bcdfgiklmnprstuvwy",
    "aeilorsuy",
    "acehiklorstu",
    "adegiorsu",
    "abcdefgilmnpqrstvwxy",
    "aefilortu",
    "aehinorsu",
    "aeiortu",
    "abcdefglmnoprstvxz",
    "e",
    "eis",
    "adeilostuy",
    "abeimopsu",
    "acdefgiklnoprstuvy",
    "abcdfgiklmnoprstuvwx",
    "aeiloprstu",
    "u",
    "acdegiklmnorstuvy",
    "acehiklopstuwy",
    "acdehiloprstuy",
    "abcdeilmnprst",
    "aei",
    "aehinors",
    "ept",
    "npst",
    "e",
];
/// Words gain about 0.7 a character, and random text loses about 1.1.
const LEAST_SCORE_OF_WORDS: i32 = 8;
/// A substring whose score falls by this much is random, however many words surround it.
const LOSS_OF_RANDOM_STRETCH: i32 = 24;

pub(super) fn reads_as_words(text: &[u8]) -> bool {
    let (mut score, mut highest) = (0, 0);
    for pair in text.windows(2) {
        score += pair_score(pair[0], pair[1]);
        highest = highest.max(score);
        if highest - score >= LOSS_OF_RANDOM_STRETCH {
            return false;
        }
    }
    score >= LEAST_SCORE_OF_WORDS
}

/// Whether `text` starts with a lower-case word and a hyphen or an underscore.
pub(super) fn starts_as_slug(text: &[u8]) -> bool {
    let letters = text.iter().take_while(|byte| byte.is_ascii_lowercase()).count();
    letters >= 2 && matches!(text.get(letters), Some(b'-' | b'_'))
}

fn pair_score(first: u8, second: u8) -> i32 {
    match (first, second) {
        (b'-' | b'_', letter) | (letter, b'-' | b'_') if letter.is_ascii_alphabetic() => 1,
        (b'a'..=b'z', b'A'..=b'Z') => -1,
        _ if first.is_ascii_alphabetic() && second.is_ascii_alphabetic() => {
            let followers = COMMON_FOLLOWERS[usize::from(first.to_ascii_lowercase() - b'a')];
            if followers.as_bytes().contains(&second.to_ascii_lowercase()) { 1 } else { -2 }
        }
        (b'0'..=b'9', letter) | (letter, b'0'..=b'9') if letter.is_ascii_alphabetic() => -2,
        _ => 0,
    }
}
