//! What syslog and container runtimes put before a program's own line.

use jiff::Timestamp;

const MONTHS: [&str; 12] =
    ["Jan ", "Feb ", "Mar ", "Apr ", "May ", "Jun ", "Jul ", "Aug ", "Sep ", "Oct ", "Nov ", "Dec "];
/// The most words in a syslog header: a time, a host and a tag.
const MAX_HEADER_WORDS: usize = 6;

/// The line with each prefix removed, innermost first. A program may add its own time inside its container's prefix.
pub(super) fn unwrapped(line: &str) -> impl Iterator<Item = &str> {
    let once = strip(line);
    // What was taken for a host and a tag may be the program's own words, as in `TIME [INFO] reload: done`.
    let after_time = once.and_then(|once| {
        let (_, rest) = line.split_once(' ').filter(|_| starts_with_date(line))?;
        (rest.len() > once.len() && !rest.starts_with("std")).then_some(rest)
    });
    [once.and_then(strip), once, after_time, Some(line)].into_iter().flatten()
}

/// A line without any prefix.
pub(super) fn message(line: &str) -> &str {
    unwrapped(line).next().unwrap_or(line)
}

/// The time of the innermost prefix that has an offset.
pub(super) fn time(line: &str) -> Option<Timestamp> {
    unwrapped(line).find_map(|line| tollbook_schemas::time::parse(split_time(line)?.0, None).ok())
}

/// The message after the prefix, if the line has one.
pub(super) fn strip(line: &str) -> Option<&str> {
    let after_priority = after_priority(line);
    let header = after_priority.unwrap_or(line);
    if let Some(rest) = after_priority.and_then(|_| header.strip_prefix("1 ")) {
        return rfc5424_message(rest);
    }
    let after_iso_time = starts_with_date(header).then(|| header.split_once(' ')).flatten().map(|(_, rest)| rest);
    if let Some(rest) = after_iso_time {
        let cri = rest.strip_prefix("stdout F ").or(rest.strip_prefix("stderr F "));
        if cri.is_some() {
            return cri;
        }
    }
    if !(after_iso_time.is_some() || after_priority.is_some() || starts_with_month(header)) {
        return None;
    }
    let is_header =
        |tagged: &str| tagged.split_ascii_whitespace().count() <= MAX_HEADER_WORDS && !tagged.contains(['"', '{']);
    let tagged = header.split_once(": ").filter(|(tagged, _)| is_header(tagged)).map(|(_, message)| message);
    // `docker logs -t`, `kubectl logs --timestamps` and CloudWatch's exports put only a time.
    tagged.or(after_iso_time).map(str::trim_start)
}

/// The prefix's time as it is written, and all that follows it.
pub(super) fn split_time(line: &str) -> Option<(&str, &str)> {
    let header = after_priority(line).map_or(line, |rest| rest.strip_prefix("1 ").unwrap_or(rest));
    let last_word_from = match header {
        _ if starts_with_date(header) => 0,
        _ if starts_with_month(header) => header.find(':')?,
        _ => return None,
    };
    let (time, rest) = header.split_at(last_word_from + header[last_word_from..].find(' ')?);
    Some((time, rest.trim_start()))
}

fn starts_with_month(text: &str) -> bool {
    text.get(..4).is_some_and(|start| MONTHS.contains(&start))
}

fn starts_with_date(text: &str) -> bool {
    matches!(text.as_bytes(), [b'0'..=b'9', _, _, _, b'-', _, _, b'-', _, _, b'T', ..])
}

fn after_priority(line: &str) -> Option<&str> {
    let (priority, rest) = line.strip_prefix('<')?.split_once('>')?;
    priority.parse::<u8>().is_ok().then_some(rest)
}

/// After the time, host, program, process and message id comes `-` or bracketed structured data.
fn rfc5424_message(header: &str) -> Option<&str> {
    let rest = header.splitn(6, ' ').nth(5)?;
    let message = rest.strip_prefix("- ").or_else(|| {
        let end = rest.match_indices("] ").find(|(at, _)| !rest[..*at].ends_with('\\'))?;
        Some(&rest[end.0 + 2..])
    });
    Some(message?.trim_start_matches('\u{feff}').trim_start())
}

#[cfg(test)]
mod tests {
    use super::strip;

    #[test]
    fn each_kind_of_prefix_is_taken_off_and_a_bare_line_is_left() {
        for prefix in [
            "Feb  2 03:00:08 gw squid[12]: ",
            "<134>Feb  2 03:00:08 gw (squid-1): ",
            "2026-02-02T03:00:08.123+01:00 gw squid[12]: ",
            "<134>1 2026-02-02T03:00:08Z gw squid 12 - - ",
            "<134>1 2026-02-02T03:00:08Z gw squid 12 - [a b=\"c\\] d\"] ",
            "2026-02-02T03:00:08.123456789Z stdout F ",
        ] {
            assert_eq!(strip(&format!("{prefix}x: y")), Some("x: y"), "{prefix}");
        }
        assert_eq!(strip(r#"2026-02-02T03:00:08Z {"x": "y"}"#), Some(r#"{"x": "y"}"#));
        assert_eq!(strip("1770000000.100 0 10.0.0.5 x: y"), None);
    }
}
