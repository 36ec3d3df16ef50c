//! The words that people type to narrow a list.

use regex::Regex;

/// From this length on, hex digits with a letter among them are taken for the start of an id.
const MIN_ID_PREFIX: usize = 4;

/// A regular expression that finds `words` in a text, in any case. A number at either end must match whole, so `dev-1` does
/// not find `dev-10`.
pub(crate) fn pattern(words: &str) -> String {
    let is_hex_id = |token: Option<&str>| {
        token.is_some_and(|token| {
            token.len() >= MIN_ID_PREFIX
                && token.chars().all(|c| c.is_ascii_hexdigit())
                && token.contains(|c: char| c.is_ascii_alphabetic())
        })
    };
    let (is_digit, tokens) = (|c: char| c.is_ascii_digit(), || words.split(|c: char| !c.is_alphanumeric()));
    let before = if words.starts_with(is_digit) && !is_hex_id(tokens().next()) { "(^|[^0-9])" } else { "" };
    let after = if words.ends_with(is_digit) && !is_hex_id(tokens().next_back()) { "([^0-9]|$)" } else { "" };
    format!("(?i){before}{}{after}", regex::escape(words))
}

/// The words of a search, all of which must be found.
pub(crate) struct Search(Vec<(String, Regex)>);

impl Search {
    pub(crate) fn new(typed: &str) -> Result<Self, regex::Error> {
        let word = |word: &str| Regex::new(&pattern(word)).map(|regex| (word.to_lowercase(), regex));
        typed.split_whitespace().map(word).collect::<Result<_, _>>().map(Self)
    }

    /// Whether each word starts one of `ids`, or is in one of `texts`.
    pub(crate) fn matches(&self, ids: &[&str], texts: &[Option<&str>]) -> bool {
        self.0.iter().all(|(word, regex)| {
            ids.iter().any(|id| id.starts_with(word)) || texts.iter().flatten().any(|text| regex.is_match(text))
        })
    }

    /// Each word's regular expression, for SQL.
    pub(crate) fn patterns(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(_, regex)| regex.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_matched_whole_and_the_start_of_an_id_is_not() {
        let finds = |typed: &str, text: &str| Search::new(typed).unwrap().matches(&[], &[Some(text)]);
        assert!(finds("DEV-1", "by dev-1.") && finds("dev-", "dev-10") && finds("run-3f21", "run-3f219c"));
        assert!(!finds("dev-1", "dev-10") && !finds("10.0.0.1", "110.0.0.1") && !finds("a.c", "abc"));
    }
}
