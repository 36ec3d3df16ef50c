//! Host patterns and path globs as regular expressions, and back for those that are simple enough.

use tollbook_schemas::HostPattern;
use tollbook_schemas::policy::Target;

use super::importer;

const SPECIAL: &str = r"\.+*?()|[]{}^$";

pub(super) fn of_host(pattern: &HostPattern) -> String {
    let (start, rest) = pattern.as_str().strip_prefix("*.").map_or(("^", pattern.as_str()), |rest| (r"^.+\.", rest));
    format!("{start}{}$", rest.replace('.', r"\.").replace('+', "[^.]+").replace('*', "[^.]*"))
}

/// Squid matches it against the path and the query together.
pub(super) fn of_path(glob: &str) -> String {
    let piece = |c: char| match c {
        '*' => "[^?]*".into(),
        // Escaped, these would be operators in some regex libraries; `${` starts a macro in squid.conf.
        '$' | '{' | '}' => format!("[{c}]"),
        ']' => "]".into(),
        _ if SPECIAL.contains(c) => format!("\\{c}"),
        _ => c.to_string(),
    };
    format!(r"^{}(\?|$)", glob.chars().map(piece).collect::<String>())
}

pub(super) fn to_hosts(regex: &str) -> Option<Vec<Target>> {
    let body = regex.strip_suffix('$')?;
    let after = |starts: &[&str]| starts.iter().find_map(|start| body.strip_prefix(start));
    let read = |front: &str, body: &str| {
        let text = format!("{front}{}", glob(body, &[("[^.]+", "+"), ("[^.]*", "*")])?);
        // One label in front is `+`; `*.` there would mean any depth.
        let text =
            text.strip_prefix("*.").filter(|_| front.is_empty()).map_or(text.clone(), |rest| format!("+.{rest}"));
        text.parse().ok().filter(|_| text != "*").map(Target::Host)
    };
    if let Some(name) = after(&[r"(^|\.)", r"(\.|^)", r"^(.*\.)?", r"^(.+\.)?"]) {
        return read("", name).map(importer::and_below);
    }
    match after(&[r"^.+\.", r"^.*\.", r".+\.", r".*\.", r"\."]) {
        Some(name) => read("*.", name),
        None => read("", body.strip_prefix('^')?),
    }
    .map(|target| vec![target])
}

/// For a regex that is searched for in the path and query.
pub(super) fn to_path(regex: &str) -> Option<String> {
    let body = regex.strip_prefix('^')?;
    match body.strip_suffix(r"(\?|$)") {
        Some(whole) => to_whole_path(whole),
        None => to_whole_path(&format!("{}.*", body.trim_end_matches(".*"))),
    }
}

/// For a regex that has to match all of the path.
pub(super) fn to_whole_path(regex: &str) -> Option<String> {
    let path = glob(
        regex,
        &[("[^?]*", "*"), (".*", "*"), ("[$]", "$"), ("[{]", "{"), ("[}]", "}"), ("]", "]"), (r"\+", "+")],
    )?;
    (path.starts_with('/') && path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'?')).then_some(path)
}

/// `None` if it holds anything but literal text and the given pieces.
fn glob(mut regex: &str, pieces: &[(&str, &str)]) -> Option<String> {
    let mut glob = String::new();
    while !regex.is_empty() {
        if let Some((piece, meaning)) = pieces.iter().find(|(piece, _)| regex.starts_with(piece)) {
            glob += meaning;
            regex = &regex[piece.len()..];
            continue;
        }
        let mut rest = regex.chars();
        glob.push(match rest.next()? {
            '\\' => rest.next().filter(|c| c.is_ascii_punctuation() && !"*+".contains(*c))?,
            plain => Some(plain).filter(|c| !SPECIAL.contains(*c))?,
        });
        regex = rest.as_str();
    }
    Some(glob)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_pattern_and_its_regex_match_the_same_names() {
        for text in ["*.a.test", "+.a.test", "api-*.a.test", "x.+.a.test", "*.b*.test", "-n"] {
            let pattern: HostPattern = text.parse().unwrap();
            let compiled = ::regex::Regex::new(&of_host(&pattern)).unwrap();
            for host in ["a.test", "b.a.test", "x.b.a.test", "api-1.a.test", "api-1.b.a.test", "x.bb.test", "-n"] {
                assert_eq!(compiled.is_match(host), pattern.matches(host), "{text} and {host}");
            }
            assert_eq!(to_hosts(&of_host(&pattern)), Some(vec![Target::Host(pattern)]));
        }
    }

    #[test]
    fn a_path_reads_back_whatever_punctuation_it_holds() {
        let path = r##"/a.b/*/${x}(y)|[z]^+\"#'"##;
        assert_eq!(to_path(&of_path(path)).as_deref(), Some(path));
    }

    #[test]
    fn a_regex_that_means_more_than_a_pattern_can_is_not_read_as_one() {
        for regex in [r"example\.com", r"example\.com$", r"^example.com$", r"^(a|b)\.test$", r"^a\d\.test$", r"^[^.]*$"]
        {
            assert_eq!(to_hosts(regex), None, "{regex}");
        }
    }
}
