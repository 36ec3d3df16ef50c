//! The layouts are those of published feeds. The values are made up.

use super::Feed;

/// Each indicator, with its note in brackets.
fn listed(feed: &Feed) -> Vec<String> {
    let shown = |it: &super::Entry| format!("{} [{}]", it.indicator, it.note).replace(" []", "");
    feed.entries.iter().map(shown).collect()
}

#[track_caller]
fn assert_reads(text: &str, expected: &[&str]) -> Feed {
    let feed = Feed::parse(text, &[]).unwrap();
    assert_eq!(feed.bad_lines, []);
    assert_eq!(listed(&feed), expected);
    feed
}

#[test]
fn plain_lists_lose_their_comments_and_keep_their_notes() {
    assert_reads(
        "; DROP List\n192.0.2.0/24 ; SBL1\n\n198.51.100.0/25;SBL2\n",
        &["192.0.2.0/24 [SBL1]", "198.51.100.0/25"],
    );
    assert_reads("# IP\tnumber of lists\n192.0.2.1\t9\n192.0.2.2\t8\n", &["192.0.2.1", "192.0.2.2"]);
    assert_reads("[Adblock Plus]\n! Title\n||bad.example^\n", &["bad.example"]);
    assert_reads(
        "# domains\na.example, b.example\nc [.] example # a kit\n",
        &["a.example", "b.example", "c.example [a kit]"],
    );
    assert_reads("http://a.example/x,y\nhxxp://b[.]example/#top\n", &["a.example/x,y", "b.example"]);
    assert_reads("192.0.2.0\t192.0.2.255\t24\t31\n192.0.2.4 - 192.0.2.5\n", &["192.0.2.0/24", "192.0.2.4/31"]);
}

#[test]
fn a_hosts_file_gives_its_blocked_names_and_not_its_own() {
    let own = "127.0.0.1 localhost localhost.localdomain\n255.255.255.255 broadcasthost\nff02::1 ip6-allnodes\n0.0.0.0 0.0.0.0\n";
    let blocked = "0.0.0.0 a.example b.example\n127.0.0.1\tc.example # ads\n";
    assert_reads(&format!("{own}{blocked}"), &["a.example", "b.example", "c.example [ads]"]);
}

#[test]
fn a_header_in_a_comment_keeps_the_link_to_the_report_from_being_listed() {
    let urlhaus = "####\n# A dump, as CSV #\n# id,dateadded,url,threat,urlhaus_link\n\
                   \"1\",\"2026-03-01 10:00:00\",\"http://bad.example/a,b.sh\",\"malware_download\",\"https://feed.example/url/1/\"\n";
    assert_eq!(assert_reads(urlhaus, &["bad.example/a,b.sh [malware_download]"]).columns, ["url"]);

    let threatfox = "# \"ioc_id\",\"tags\",\"ioc_value\",\"ioc_type\",\"malware_printable\"\n\
                     \"1\", \"a,b\", \"192.0.2.7:443\", \"ip:port\", \"Some Bot\"\n\
                     \"2\", \"None\", \"abababababababababababababababab\", \"md5_hash\", \"None\"\n# Number of entries: 2\n";
    assert_eq!(assert_reads(threatfox, &["192.0.2.7 [Some Bot]"]).other_kinds, 1);
    assert_reads("#ip,ioc\n192.0.2.7,Possible C2\n", &["192.0.2.7"]);
}

#[test]
fn tables_are_read_with_any_delimiter_with_a_title_and_with_no_header() {
    let expected = ["a.example [kit]", "192.0.2.1 [kit]", "192.0.2.2"];
    for delimiter in [",", ";", "\t", "|"] {
        let table = "March,,\n\nDomain,IP Address,Comment\na[.]example,192.0.2.1,kit\n,,\n,192.0.2.2,\n";
        assert_reads(&table.replace(',', delimiter), &expected);
    }
    assert_reads("domain\na.example\n", &["a.example"]);
    assert_reads(
        "7,a.example,kit,https://feed.example/7\n8,b.example,kit,https://feed.example/8\n",
        &["a.example", "b.example"],
    );
    assert_reads("url,domain\nhttps://github.com/a/b,github.com\n", &["github.com/a/b"]);
    assert_reads("Start\tEnd\tNetblock\n192.0.2.0\t192.0.2.127\t25\n", &["192.0.2.0/25"]);
    let misp = "type,value,comment\nfilename,setup.zip,\ndomain|ip,a.example|192.0.2.1,\"two\nlines\"\nip-dst|port,192.0.2.2|80,\n";
    assert_reads(misp, &["a.example [two lines]", "192.0.2.1 [two lines]", "192.0.2.2"]);
}

#[test]
fn columns_can_be_chosen_by_name_or_number() {
    let read =
        |column: &str| Feed::parse("seen from,C2\n192.0.2.1,a.example\n", &[column.into()]).map(|it| listed(&it));
    assert_eq!((read("c2"), read("2")), (Ok(vec!["a.example".into()]), Ok(vec!["a.example".into()])));
    assert_eq!(read("host"), Err("it has no header with the column host".into()));
    assert_eq!(read("3"), Err("its column 3 has no indicators".into()));
}

#[test]
fn every_line_that_is_left_out_is_named() {
    let numbers = |text: &str| Vec::from_iter(Feed::parse(text, &[]).unwrap().bad_lines.iter().map(|it| it.number));
    assert_eq!(numbers("a.example\n\nsee b.example for more\n10.0.0.0/8\nc.example\nd.example\n"), [3, 4]);
    assert_eq!(numbers("id,host\n# note\n\n1,a..example\n2,\n3,b.example\n"), [4, 5]);
    let unclosed = Feed::parse("host,note\na.example,ok\nb.example,\"open\nc.example,lost\n", &[]).unwrap();
    assert_eq!(unclosed.bad_lines[0].number, 3);
    assert!(unclosed.bad_lines[0].cause.contains("up to 4"), "{:?}", unclosed.bad_lines);
}

#[test]
fn rows_that_misp_marks_as_context_are_counted_and_not_listed() {
    let misp = "type,value,to_ids\ndomain,a.example,1\nhostname,github.com,0\ndomain,b.example,FALSE\ndomain,d.example,0.0\ndomain,c.example,\n";
    assert_eq!(assert_reads(misp, &["a.example", "c.example"]).context_rows, 3);
}
