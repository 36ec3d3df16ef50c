//! A URL's path: the one spelling in which rules and requests are compared, and those of model APIs.

use std::borrow::Cow;

const MODEL_API_ENDINGS: [&str; 10] = [
    "/v1/messages",
    "/v1/messages/count_tokens",
    "/responses",
    "/responses/compact",
    "/chat/completions",
    ":generateContent",
    ":streamGenerateContent",
    ":countTokens",
    ":rawPredict",
    ":streamRawPredict",
];
/// These are common words, so they count only after `/model/`.
const BEDROCK_ENDINGS: [&str; 5] =
    ["/invoke", "/invoke-with-response-stream", "/converse", "/converse-stream", "/count-tokens"];

/// Whether it is the path of a call to a model in Anthropic's, OpenAI's, Google's or Bedrock's API.
pub fn is_model_api(path: &str) -> bool {
    let ends_with_any = |endings: &[&str]| endings.iter().any(|ending| path.ends_with(ending));
    ends_with_any(&MODEL_API_ENDINGS) || (ends_with_any(&BEDROCK_ENDINGS) && path.contains("/model/"))
}

/// Normalises a path as a server would, so that `/allowed/../secret` does not match `/allowed/*`, and `//admin` equals
/// `/admin`. A literal `*` becomes `%2A`, since in a rule it is a wildcard.
pub fn normalize_path(path: &str) -> Cow<'_, str> {
    let is_plain = !path.contains(['%', '*']) && !path.contains("/.") && !path.contains("//");
    if is_plain { path.into() } else { normalize_glob(&path.replace('*', "%2A")).into() }
}

/// The same for a rule's path.
pub(crate) fn normalize_glob(glob: &str) -> String {
    let (mut segments, mut ends_as_folder) = (Vec::new(), false);
    for segment in glob.split('/').skip(1).map(normalize_escapes) {
        ends_as_folder = matches!(&*segment, "" | "." | "..");
        match &*segment {
            ".." => drop(segments.pop()),
            "" | "." => {}
            _ => segments.push(segment),
        }
    }
    segments.extend(ends_as_folder.then(String::new));
    format!("/{}", segments.join("/"))
}

/// Decodes only characters that never need an escape: `%2F` is not a slash.
fn normalize_escapes(segment: &str) -> String {
    let mut parts = segment.split('%');
    let mut normal = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let digits = part.get(..2).filter(|digits| digits.bytes().all(|digit| digit.is_ascii_hexdigit()));
        match digits.and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
            Some(byte) if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) => normal.push(byte.into()),
            Some(byte) => normal += &format!("%{byte:02X}"),
            None => normal += "%25",
        }
        normal += &part[digits.map_or(0, str::len)..];
    }
    normal
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_to_bedrock_is_a_model_call_and_another_invoke_is_not() {
        assert!(is_model_api("/model/us.vendor.name-v1:0/invoke-with-response-stream"));
        assert!(is_model_api("/gateway/model/name/converse"));
        assert!(!is_model_api("/functions/export/invoke"));
        assert!(!is_model_api("/model/name/upload"));
    }

    #[test]
    fn each_spelling_of_a_path_comes_to_the_same_and_stays_there() {
        for (sent, normal) in [
            ("/v1/%2e%2E/admin", "/admin"),
            ("//admin//1/", "/admin/1/"),
            ("/%7Eu/a%2fb", "/~u/a%2Fb"),
            ("/a/*", "/a/%2A"),
            ("/a/b/..", "/a/"),
            ("/../..", "/"),
            ("/100%/%é/%%32e", "/100%25/%25é/%252e"),
        ] {
            assert_eq!([normalize_path(sent), normalize_path(normal)], [normal; 2]);
        }
    }
}
