//! Which files are taken for a log, and what is said of those that are not.

use crate::support::{fixture, fixtures, in_2026, named, read, try_read};
use tollbook_formats::formats;

#[test]
fn a_file_of_another_kind_is_refused_with_both_formats_named() {
    for (name, format, lines) in fixtures() {
        for other in formats::names().filter(|other| *other != format) {
            let cause = try_read(&lines, &named(other)).err().unwrap_or_else(|| panic!("{name} was read as {other}"));
            assert!(
                cause.contains(&format!("it is in the format {format}")) && cause.contains(other),
                "{name}: {cause}"
            );
        }
    }
    assert!(try_read("{\"a\":1}\n", &named("codex-transcript")).unwrap_err().contains("not a known type of record"));
}

#[test]
fn squids_own_messages_are_skipped_however_many_come_first() {
    let start_up =
        "2026/02/02 02:39:22 kid1| Accepting connections\n    listening port: 3128\n2026/02/02 02:39:23| Ready\n";
    let requests = fixture("squid.log");
    for times in [1, 30, 300] {
        let log = read(start_up.repeat(times) + &requests);
        assert_eq!(log.items[3 * times..], read(&requests).items);
        assert_eq!(log.count("messages that are not about traffic"), 3 * times);
    }
    assert!(try_read(start_up, &in_2026()).unwrap_err().contains("no known format"));
}

#[test]
fn unknown_text_before_a_log_is_kept_but_a_few_records_amid_text_are_no_log() {
    let (requests, script) = (fixture("squid.log"), "Creating certificates\n".repeat(80));
    assert_eq!(read(script.clone() + &requests).count("unparsed"), 80 + read(&requests).count("unparsed"));
    assert!(try_read(format!("{script}{requests}{script}"), &in_2026()).unwrap_err().contains("no known format"));
}

#[test]
fn a_zeek_log_with_no_times_is_skipped() {
    let log = read(format!("#separator \\x09\n#fields\tname\n{}", "base/init.zeek\n".repeat(300)));
    assert_eq!(log.count("Zeek logs other than conn, dns, http and ssl"), 300);
}
