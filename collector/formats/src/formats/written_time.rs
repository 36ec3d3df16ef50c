//! Finding the time in the text before a message. Each logger puts its own in its own place.

const MONTHS: [&str; 12] = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];
const WEEKDAYS: [&str; 7] = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];
/// Any other word in capitals after a time may be a host's name or a rule's.
#[rustfmt::skip]
const ZONES: [&str; 24] = [
    "WET", "WEST", "BST", "CET", "CEST", "EET", "EEST", "MSK", "IST", "HKT", "JST", "KST", "AEST", "AEDT", "NZST", "NZDT",
    "EST", "EDT", "CST", "CDT", "MST", "MDT", "PST", "PDT",
];
const TIME_KEYS: [&str; 3] = ["time=", "ts=", "timestamp="];
/// A shorter word is no time with something joined to it.
const MIN_JOINED_BYTES: usize = 10;
/// No machine has been up for as many seconds as this has digits.
const EPOCH_DIGITS: usize = 10;

/// A time as it is written, between the text before it and the text after it.
pub(super) struct WrittenTime<'a> {
    pub before: &'a str,
    pub text: &'a str,
    pub after: &'a str,
}

impl WrittenTime<'_> {
    /// Whether nothing comes before it but its weekday or a syslog priority.
    pub(super) fn is_first(&self) -> bool {
        let before = self.before.trim_end_matches([' ', ',']);
        before.is_empty() || WEEKDAYS.contains(&before) || (before.starts_with('<') && !self.before.contains(' '))
    }
}

/// Whether a time is syslog's `Feb  2 03:00:08`.
pub(super) fn is_yearless(time: &str) -> bool {
    time.get(..3).is_some_and(is_month) && time.split_ascii_whitespace().count() == 3
}

/// The first time of day with the date and the zone around it, or else a leading time that is all one number.
pub(super) fn find(front: &str) -> Option<WrittenTime<'_>> {
    // A syslog priority runs straight into the time, and `dmesg` puts its time in brackets.
    let mut words = front.split([' ', '\t', '[', ']', '(', ')', '|', '>']).map(bare).filter(|word| !word.is_empty());
    let (mut seen, mut number) = (Vec::with_capacity(4), None);
    let clock = words.by_ref().find(|word| {
        number = number.or(Some(*word).filter(|word| seen.len() < 2 && (is_epoch(word) || is_compact(word))));
        seen.push(*word);
        has_clock(word)
    });
    let span = clock.and_then(|clock| with_date_and_zone(&seen[..seen.len() - 1], clock, words));
    let (first, last) = span.or(number.map(|word| (word, word)))?;
    let offset = |word: &str| word.as_ptr().addr() - front.as_ptr().addr();
    let (start, end) = (offset(first), offset(last) + last.trim_end_matches([':', ',']).len());
    let after = front[end..].trim_start_matches([']', ')', '|', ':', ',']).trim_start();
    Some(WrittenTime { before: &front[..start], text: &front[start..end], after })
}

/// The first and last words of the time. `None` if there is no date.
fn with_date_and_zone<'a>(
    before: &[&'a str],
    clock: &'a str,
    mut after: impl Iterator<Item = &'a str>,
) -> Option<(&'a str, &'a str)> {
    let date_words = match before {
        _ if clock.find(':') > Some(2) => 0,
        [.., date] if is_numeric_date(date) => 1,
        [.., month, _, year] if is_month(month) && is_year(year) => 3,
        [.., day, month, year] if is_month(month) && is_year(year) && day.parse::<u8>().is_ok() => 3,
        [.., year, month, _] if is_month(month) && is_year(year) => 3,
        [.., month, _] if is_month(month) => 2,
        _ => return None,
    };
    let (earlier, date) = before.split_at(before.len() - date_words);
    let weekday = earlier.last().filter(|word| WEEKDAYS.contains(&word.trim_end_matches(',')));
    let lacks_year = date_words == 2;

    let (mut last, mut next) = (clock, after.next());
    if let Some(half) = next.filter(|word| matches!(*word, "AM" | "PM")) {
        (last, next) = (half, after.next());
    }
    // After a weekday, as `date` and `journalctl -o short-full` write it, a word in capitals is the zone's abbreviation.
    let is_abbreviation = |word: &str| {
        (weekday.is_some() && word.bytes().all(|byte| byte.is_ascii_uppercase()))
            || (!lacks_year && ZONES.contains(&word))
    };
    if let Some(zone) = next.filter(|word| is_offset(word) || is_abbreviation(word)) {
        (last, next) = (zone, after.next());
    }
    last = next.filter(|word| lacks_year && is_year(word)).unwrap_or(last);
    // A weekday adds nothing, and only some spellings may have one.
    Some((date.first().copied().unwrap_or(clock), last))
}

/// Some locales write it in lower case.
fn is_month(word: &str) -> bool {
    MONTHS.iter().any(|month| month.eq_ignore_ascii_case(word))
}

/// A word without the name before it, as in `time=…`, and without the fields that commas join to it.
fn bare(word: &str) -> &str {
    if word.len() < MIN_JOINED_BYTES {
        return word;
    }
    let word = TIME_KEYS.iter().find_map(|key| word.strip_prefix(key)).unwrap_or(word);
    // A comma before a digit starts the fraction of a second.
    let ends_field = |pair: &[u8]| pair[0] == b',' && !pair[1].is_ascii_digit();
    &word[..word.as_bytes().windows(2).position(ends_field).unwrap_or(word.len())]
}

fn has_clock(word: &str) -> bool {
    let is_clock =
        |it: &[u8]| matches!(it, [b'0'..=b'9', b':', b'0'..=b'5', b'0'..=b'9', b':', b'0'..=b'6', b'0'..=b'9']);
    // A host may be given by its IPv6 address.
    word.starts_with(|c: char| c.is_ascii_digit()) && word.as_bytes().windows(7).any(is_clock) && !word.contains("::")
}

fn is_numeric_date(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_digit()) && word.split(['-', '/', '.']).count() == 3
}

fn is_year(word: &str) -> bool {
    word.len() == 4 && word.parse::<u16>().is_ok_and(|year| (1970..2200).contains(&year))
}

fn is_offset(word: &str) -> bool {
    matches!(word.as_bytes(), b"UTC" | b"GMT" | [b'+' | b'-', b'0'..=b'9', b'0'..=b'9', ..])
}

/// ISO 8601 without separators, as in `20260202T030007Z`.
fn is_compact(word: &str) -> bool {
    let digits = |range| word.get(range).is_some_and(|part: &str| part.bytes().all(|byte| byte.is_ascii_digit()));
    word.get(8..9) == Some("T") && digits(0..8) && digits(9..15)
}

fn is_epoch(word: &str) -> bool {
    let whole = word.split('.').next().unwrap_or_default();
    whole.len() >= EPOCH_DIGITS && word.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
}
