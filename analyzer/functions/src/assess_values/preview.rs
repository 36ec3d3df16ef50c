//! What a finding may show of a leak.

/// The start of the text, with everything hidden that is not a plain word or a variable's name.
pub(super) fn preview(text: &str) -> String {
    let mut shown = String::new();
    for line in text.lines().take(8) {
        let (front, assigned) = line.find(['=', ':']).map_or((line, ""), |at| (&line[..at], &line[at..=at]));
        for word in front.split_whitespace().take(8) {
            let letters = word.trim_matches(|c: char| c.is_ascii_punctuation());
            let is_word = letters.len() <= 10 && letters.chars().skip(1).all(|c| c.is_lowercase());
            let is_name = !assigned.is_empty()
                && word.len() <= 32
                && word.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_');
            shown.extend([if shown.is_empty() { "" } else { " " }, if is_word || is_name { word } else { "•••" }]);
        }
        shown.extend([assigned, if assigned.is_empty() { "" } else { "•••" }]);
    }
    shown.chars().take(60).chain(['…']).collect()
}

/// The first variables of an env file, without their values.
pub(super) fn variable_names(text: &str) -> String {
    let is_name = |name: &&str| name.len() <= 32 && name.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_');
    let names = text.lines().filter_map(|line| Some(line.trim_start_matches("export ").split_once('=')?.0));
    names.filter(is_name).take(4).map(|name| format!("{name}=••• ")).chain(["…".into()]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_preview_shows_names_and_words_and_never_values() {
        assert_eq!(
            preview("DB_PASSWORD=hunter2\nhost: internal\nsee x9Kq2mPz now"),
            "DB_PASSWORD=••• host:••• see ••• now…"
        );
    }
}
