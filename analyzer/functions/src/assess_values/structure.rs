//! Tells what a program composes for a request, such as a list of ids or a query, from a document and from a run of bytes.

/// A SHA-256 in hex, and its separator.
const MAX_ITEM_BYTES: usize = 66;
/// A counter or a label beside a piece of data does not make it a list.
const MIN_SEPARATORS_IN_A_VALUE: usize = 3;
/// How queries start in GraphQL, SPARQL and SQL, which are written on several lines as source code is.
const QUERY_KEYWORDS: [&str; 5] = ["query", "mutation", "fragment", "prefix", "select"];

/// `text` is so many `values`, joined and decoded.
pub(super) fn is_structured(text: &str, values: usize) -> bool {
    let count = |test: fn(&u8) -> bool| text.bytes().filter(test).count();
    if count(|byte| *byte == b'\n') >= 2 {
        return starts_as_query(text);
    }
    let separators = count(|byte| b",;:|&()[]{}\"' \t".contains(byte));
    let in_sentences = count(|byte| byte.is_ascii_alphabetic() || !byte.is_ascii() || b" .,".contains(byte));
    let is_prose = in_sentences * 10 >= text.len() * 9 && count(|byte| *byte == b' ') * 12 >= text.len();
    !is_prose && separators * MAX_ITEM_BYTES >= text.len() && separators >= MIN_SEPARATORS_IN_A_VALUE * values
}

fn starts_as_query(text: &str) -> bool {
    let mut words = text.split_whitespace();
    match words.next() {
        // A JSON file has a quoted key here.
        Some("{") => {
            words.next().is_some_and(|field| field.starts_with(char::is_alphabetic)) && words.next_back() == Some("}")
        }
        first => first.is_some_and(|first| QUERY_KEYWORDS.iter().any(|keyword| first.eq_ignore_ascii_case(keyword))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_and_queries_are_structured_and_documents_and_bytes_are_not() {
        for text in [
            "5a70a64efc2383453c8b4679,5a70ac3b566a94551b8b45a2,5a7082c40ca989230f8b4567,5824f420e661f0e6678b4b26",
            "POLYGON((30.1 10.1, 40 40, 20 40, 30.1 10.1))",
            "(state eq 'open') and (owner/id eq '17' or owner/id eq '18')",
            "\n  SELECT ?item WHERE {\n ?item wdt:P31 wd:Q5\n}",
            "{\n viewer {\n login\n }\n}",
        ] {
            assert!(is_structured(text, 1), "{text}");
        }
        for text in [
            "The figures for the third quarter are attached, and must not leave the company.",
            "{\n  \"host\": \"db\",\n  \"port\": 5432\n}",
            "root:x:0:0:root:/root:/bin/bash\nbin:x:1:1::/bin:/bin/false\nadm:x:3:4::/var/adm:/bin/false\n",
            "3:Qm9vaz7kX2pLw0Zr+Qm9vaz7k/X2pLw0Zr",
        ] {
            assert!(!is_structured(text, 1), "{text}");
        }
    }
}
