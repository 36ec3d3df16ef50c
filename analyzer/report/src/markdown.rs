//! Untrusted text in Markdown.

/// Escapes all that Markdown acts on. Renderers link a bare host or address even then, so each is put in a code span, from
/// which it can be copied and searched for.
pub(crate) fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for piece in text.split_inclusive(|c| !is_in_address(c)) {
        let (word, end) = piece.split_at(piece.trim_end_matches(|c| !is_in_address(c)).len());
        let address = word.trim_end_matches(['.', ':']);
        let rest = if may_become_link(address) {
            escaped.extend(["`", address, "`"]);
            &word[address.len()..]
        } else {
            word
        };
        for c in rest.chars().chain(end.chars()) {
            match c {
                // An escaped backtick would still count towards a code span beside it.
                '`' => escaped.push_str("&#96;"),
                _ if "\\*_[]()<>|#~&!$".contains(c) => escaped.extend(['\\', c]),
                _ => escaped.push(c),
            }
        }
    }
    escaped
}

/// None of these ends a code span or a table's cell.
fn is_in_address(c: char) -> bool {
    !c.is_whitespace() && (!c.is_ascii_punctuation() || ".:/@_-+%=".contains(c))
}

fn may_become_link(word: &str) -> bool {
    let is_number_or_time =
        word.chars().all(|c| c.is_ascii_digit() || ".:%-".contains(c)) && word.matches('.').count() < 2;
    // Browsers read the last three as dots.
    let has_separator = word.contains(['@', ':', '.', '\u{3002}', '\u{ff0e}', '\u{ff61}']) || word.contains("//");
    (has_separator && !is_number_or_time) || word.to_ascii_lowercase().ends_with("www")
}

#[cfg(test)]
mod tests {
    use super::escape;

    #[test]
    fn hosts_and_addresses_become_code_and_all_other_markup_is_escaped() {
        for (text, expected) in [
            ("sent to a_b.evil.test.", "sent to `a_b.evil.test`."),
            ("[a](http://evil.test/x) @here x@y.test", r"\[a\]\(`http://evil.test/x`\) `@here` `x@y.test`"),
            ("`a.test`|<b>", r"&#96;`a.test`&#96;\|\<b\>"),
            (r"\a.test www.(x) 192.0.2.7", r"\\`a.test` `www`.\(x\) `192.0.2.7`"),
            ("Why: 1.5 MB at 10:02:03, 0.5% of drop_site.", r"Why: 1.5 MB at 10:02:03, 0.5% of drop\_site."),
        ] {
            assert_eq!(escape(text), expected);
        }
    }
}
