//! Whether one name imitates another.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{AsArray, ListBuilder, StringViewArray, StringViewBuilder};
use arrow::datatypes::DataType;
use tollbook_schemas::address::{parse_ip, registrable_domain};

use crate::scalar::{Function, FunctionDoc, TEXT};

/// Shorter names are too often alike by chance.
const MIN_CHARS: usize = 5;
const MIN_CHARS_FOR_TYPO: usize = 6;
/// The most that DNS allows.
const MAX_LABEL_BYTES: usize = 63;
/// Characters that pass for others, and what they pass for.
const CONFUSABLES: [(&str, char); 19] = [
    ("аàáâãäåα", 'a'),
    ("ьƅ", 'b'),
    ("сç", 'c'),
    ("ԁ", 'd'),
    ("3еèéêëē", 'e'),
    ("ɡġ", 'g'),
    ("һ", 'h'),
    ("ј", 'j'),
    ("кκ", 'k'),
    ("1iіıìíîïιӏ", 'l'),
    ("ñո", 'n'),
    ("0оοòóôõöø", 'o'),
    ("рρ", 'p'),
    ("5ѕś", 's'),
    ("тτ", 't'),
    ("ùúûüυ", 'u'),
    ("ν", 'v'),
    ("хχ", 'x'),
    ("уý", 'y'),
];

const IMITATES: FunctionDoc = FunctionDoc {
    syntax: "imitates(host, known)",
    about: "How a host imitates a known domain or a bare name: `disguise` (characters that look alike, two that are swapped, or the \
            known domain as a subdomain), `typo` (one character added, dropped or changed), `suffix` (the same name under another \
            suffix) or `affix` (with a word added). NULL if it does not, or if the name has under 5 characters.",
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
    if model_outline.chars().count() < MIN_CHARS {
        return None;
    }
    let is_long = model_outline.chars().count() >= MIN_CHARS_FOR_TYPO;
    let is_one_edit_away = is_long && strsim::osa_distance(&outline, &model_outline) == 1;
    if known.contains('.') && format!(".{host}").contains(&format!(".{known}.")) {
        Some("disguise")
    } else if name == model {
        // A bare name, such as an organisation's, may well have a domain of its own.
        known.contains('.').then_some("suffix")
    } else if outline == model_outline {
        Some(if name.replace('-', "") == model.replace('-', "") { "affix" } else { "disguise" })
    } else if is_one_edit_away {
        Some(if strsim::levenshtein(&outline, &model_outline) == 2 { "disguise" } else { "typo" })
    } else {
        word_groups(&name).any(|group| group == model_outline).then_some("affix")
    }
}

fn keys(host: &str) -> BTreeSet<String> {
    let Some(name) = name_of(host) else { return BTreeSet::new() };
    let outline = outline_of(&name);
    let shortened = outline.char_indices().map(|(at, c)| [&outline[..at], &outline[at + c.len_utf8()..]].concat());
    let labels = host.split('.').map(|label| outline_of(&idna::domain_to_unicode(label).0));
    let all = shortened.chain(word_groups(&name)).chain(labels).chain([outline.clone()]);
    all.filter(|key| key.chars().count() >= MIN_CHARS).collect()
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
    fn a_subdomain_a_short_name_and_a_different_name_imitate_nothing() {
        for (host, known) in [
            ("api.github.com", "github.com"),
            ("gitlab.com", "github.com"),
            ("pypy.org", "pypi.org"),
            ("preact.dev", "react.dev"),
            ("acmecorp.com", "acmecorp"),
            ("203.0.113.9", "203.0.113.8"),
        ] {
            assert_eq!(imitation(host, known), None, "{host}");
        }
    }
}
