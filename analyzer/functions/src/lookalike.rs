//! Whether one name imitates another.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{AsArray, ListBuilder, StringViewArray, StringViewBuilder};
use arrow::datatypes::DataType;
use tollbook_schemas::address::{parse_ip, registrable_domain};

use crate::scalar::{Function, FunctionDoc, TEXT};

/// Shorter names are too often alike by chance.
const MIN_CHARS: usize = 4;
const MIN_CHARS_UNDER_ANY_SUFFIX: usize = 5;
const MIN_CHARS_FOR_TYPO: usize = 6;
/// The most that DNS allows.
const MAX_LABEL_BYTES: usize = 63;
/// Characters that pass for others, and what they pass for.
const CONFUSABLES: [(&str, char); 25] = [
    ("аàáâãäåαāăąạɑ", 'a'),
    ("ьƅḃḅ", 'b'),
    ("сçćĉċč", 'c'),
    ("ԁďđḍ", 'd'),
    ("3еèéêëēĕėęěẹ", 'e'),
    ("ƒḟ", 'f'),
    ("ɡġĝğģǵ", 'g'),
    ("һĥħḥ", 'h'),
    ("јĵ", 'j'),
    ("кκķḳ", 'k'),
    ("1iіıìíîïιӏĩīĭįịĺļľłḷ", 'l'),
    ("мṁṃ", 'm'),
    ("ñոńņňṇ", 'n'),
    ("0оοòóôõöøōŏőọ", 'o'),
    ("рρṗ", 'p'),
    ("ԛ", 'q'),
    ("ŕŗřṛ", 'r'),
    ("5ѕśŝşšṣ", 's'),
    ("тτţťṭ", 't'),
    ("ùúûüυũūŭůűųụս", 'u'),
    ("νṿ", 'v'),
    ("ԝŵẁẃ", 'w'),
    ("хχ", 'x'),
    ("уýÿŷ", 'y'),
    ("źżžẓ", 'z'),
];

const IMITATES: FunctionDoc = FunctionDoc {
    syntax: "imitates(host, known)",
    about: "How a host imitates a known domain or a bare name: `disguise` (characters that look alike, two that are swapped, or the \
            known domain as a subdomain), `typo` (one character added, dropped or changed), `near` (one changed in a name of 4 or 5, under the \
            same suffix), `suffix` (the same name under another suffix) or `affix` (with a word added). NULL if it does not, if the name has \
            under 4 characters, or if the two differ only in their numbers, as shards do.",
};
const KEYS: FunctionDoc = FunctionDoc {
    syntax: "lookalike_keys(host)",
    about: "A list of keys to join on. Where `imitates(host, known)` is not NULL, the two share a key.",
};

pub(crate) fn functions() -> [Function; 2] {
    let imitates = Function::new(IMITATES, &[TEXT, TEXT], TEXT, |columns| {
        let pairs = columns[0].as_string_view().iter().zip(columns[1].as_string_view());
        Ok(Arc::new(pairs.map(|(host, known)| imitation(host?, known?)).collect::<StringViewArray>()))
    });
    let keys = Function::new(KEYS, &[TEXT], DataType::new_list(TEXT, true), |columns| {
        let mut lists = ListBuilder::new(StringViewBuilder::new());
        lists.extend(columns[0].as_string_view().iter().map(|host| Some(keys(host?).into_iter().map(Some))));
        Ok(Arc::new(lists.finish()))
    });
    [imitates, keys]
}

fn imitation(host: &str, known: &str) -> Option<&'static str> {
    if registrable_domain(host) == known {
        return None;
    }
    let (name, model) = (name_of(host)?, name_of(known)?);
    let (outline, model_outline) = (outline_of(&name), outline_of(&model));
    let length = model_outline.chars().count();
    let has_same_suffix = suffix_of(host) == suffix_of(known);
    if length < MIN_CHARS || (has_same_suffix && are_numbered_siblings(&name, &model)) {
        return None;
    }
    let before_suffix = host.strip_suffix(suffix_of(host))?;
    let is_one_edit_away = strsim::osa_distance(&outline, &model_outline) == 1;
    let is_long = length >= MIN_CHARS_FOR_TYPO;
    if known.contains('.') && format!(".{before_suffix}").contains(&format!(".{known}.")) {
        Some("disguise")
    } else if length < MIN_CHARS_UNDER_ANY_SUFFIX && !has_same_suffix {
        None
    } else if name == model {
        // A bare name, such as an organisation's, may well have a domain of its own.
        known.contains('.').then_some("suffix")
    } else if outline == model_outline {
        Some(if name.replace('-', "") == model.replace('-', "") { "affix" } else { "disguise" })
    } else if is_long && !name.is_ascii() && shortened(&model_outline).any(|it| it == ascii_outline_of(&name)) {
        Some("disguise")
    } else if is_long && is_one_edit_away {
        Some(if strsim::levenshtein(&outline, &model_outline) == 2 { "disguise" } else { "typo" })
    } else if is_one_edit_away && has_same_suffix && outline.chars().count() == length {
        Some("near")
    } else {
        (length >= MIN_CHARS_UNDER_ANY_SUFFIX && word_groups(&name).any(|it| it == model_outline)).then_some("affix")
    }
}

fn keys(host: &str) -> BTreeSet<String> {
    let Some(name) = name_of(host) else { return BTreeSet::new() };
    let outline = outline_of(&name);
    // Many short names share what is left of them, so their keys keep the suffix.
    let is_short = outline.chars().count() < MIN_CHARS_FOR_TYPO;
    let near = shortened(&outline).filter(|_| is_short).map(|key| format!("{key}.{}", suffix_of(host)));
    let labels = host.split('.').map(|label| outline_of(&idna::domain_to_unicode(label).0));
    let all = shortened(&outline).chain(near).chain(word_groups(&name)).chain(labels);
    all.chain([outline.clone(), ascii_outline_of(&name)]).filter(|key| key.chars().count() >= MIN_CHARS).collect()
}

/// The text without each of its characters in turn.
fn shortened(text: &str) -> impl Iterator<Item = String> {
    text.char_indices().map(|(at, c)| [&text[..at], &text[at + c.len_utf8()..]].concat())
}

/// Whether two names differ only in the numbers that end their words, as `store7-eu` and `store12-eu` do.
fn are_numbered_siblings(name: &str, other: &str) -> bool {
    fn stem(word: &str) -> (&str, bool) {
        let stem = word.trim_end_matches(|c: char| c.is_ascii_digit());
        (stem, stem.len() < word.len())
    }
    name.split('-').map(stem).eq(other.split('-').map(stem))
}

/// The public suffix, which is empty for a bare name.
fn suffix_of(host: &str) -> &str {
    registrable_domain(host).split_once('.').map_or("", |(_, suffix)| suffix)
}

/// The label that a host's owner chose, as a reader sees it.
fn name_of(host: &str) -> Option<String> {
    let label = registrable_domain(host).split('.').next()?;
    (label.len() <= MAX_LABEL_BYTES && parse_ip(host).is_none()).then(|| idna::domain_to_unicode(label).0)
}

/// The same for names that look the same at a glance.
fn outline_of(name: &str) -> String {
    let passes_for = |c| CONFUSABLES.iter().find(|(others, _)| others.contains(c)).map_or(c, |(_, letter)| *letter);
    name.chars().filter(|c| *c != '-').map(passes_for).collect::<String>().replace("rn", "m").replace("vv", "w")
}

/// Leaves out the characters beyond ASCII, since any of them may pass for a letter.
fn ascii_outline_of(name: &str) -> String {
    outline_of(&name.replace(|c: char| !c.is_ascii(), ""))
}

/// The outline of each word of a name with hyphens, and of each two or three words in a row.
fn word_groups(name: &str) -> impl Iterator<Item = String> {
    let words: Vec<&str> = name.split('-').collect();
    let groups = (1..=3).flat_map(|length| words.windows(length)).map(|group| outline_of(&group.concat()));
    groups.collect::<Vec<_>>().into_iter()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_imitation_is_named_and_shares_a_key_with_its_model() {
        for (host, known, expected) in [
            ("api.g1thub.com", "github.com", "disguise"),
            ("xn--gthub-n2e.com", "github.com", "disguise"),
            ("scan.aquasecurtiy.org", "aquasecurity", "disguise"),
            ("registry.npmjs.org.cdn.example", "npmjs.org", "disguise"),
            ("pypi.org.cdn.example", "pypi.org", "disguise"),
            ("pyp1.org", "pypi.org", "disguise"),
            ("ǵitĥub.com", "github.com", "disguise"),
            ("gitɦub.com", "github.com", "disguise"),
            ("xn--gthub-n2a.com", "github.com", "disguise"),
            ("pypj.org", "pypi.org", "near"),
            ("npnjs.org", "npmjs.org", "near"),
            ("amazon.com.au", "amazon.com", "suffix"),
            ("anthropics.com", "anthropic.com", "typo"),
            ("pythonhostd.org", "pythonhosted.org", "typo"),
            ("models.litellm.cloud", "litellm.ai", "suffix"),
            ("npmjs-mirror.net", "npmjs.org", "affix"),
            ("cdn-rust-lang.org", "rust-lang.org", "affix"),
        ] {
            assert_eq!(imitation(host, known), Some(expected), "{host}");
            assert!(!keys(host).is_disjoint(&keys(known)), "{host}");
        }
    }

    #[test]
    fn a_subdomain_a_shard_and_a_different_name_imitate_nothing() {
        for (host, known) in [
            ("api.github.com", "github.com"),
            ("gitlab.com", "github.com"),
            ("pypy.net", "pypi.org"),
            ("my-docs.rs", "docs.rs"),
            ("results16.blob.core.windows.net", "results1.blob.core.windows.net"),
            ("preact.dev", "react.dev"),
            ("acmecorp.com", "acmecorp"),
            ("203.0.113.9", "203.0.113.8"),
        ] {
            assert_eq!(imitation(host, known), None, "{host}");
        }
    }
}
