//! A whole document becomes lines.

use serde_json::{Value, json};
use tollbook_files::copies::Digester;
use tollbook_files::{LogFile, Position, Start, Stream};
use tollbook_formats::Item;
use tollbook_schemas::{Event, Kind};

use crate::support::{credential, decoded, fixture, read};

fn archive(request: Value, response: Value) -> String {
    let mut entry = json!({"startedDateTime": "2026-02-02T03:00:00Z", "request": request, "response": response});
    (entry["request"]["method"], entry["request"]["url"]) = ("POST".into(), "https://a.example/up".into());
    json!({"log": {"entries": [entry], "version": "1.2"}}).to_string()
}

#[test]
fn an_archive_reads_the_same_indented_or_not_and_joined_to_another() {
    let indented = fixture("har.har");
    let compact = indented.parse::<Value>().unwrap().to_string();
    assert_eq!(decoded(&compact), decoded(&indented));
    assert_eq!(decoded(format!("{compact}\u{feff}{indented}")).unwrap(), decoded(&compact).unwrap().repeat(2));
}

#[test]
fn an_empty_archive_after_a_byte_order_mark_has_no_lines() {
    assert_eq!(decoded("\u{feff}{\"log\":{\"version\":\"1.2\",\"entries\":[]}}"), Ok(Vec::new()));
}

#[test]
fn an_archive_that_breaks_off_or_has_no_entries_is_an_error_and_other_json_is_left_alone() {
    let whole = fixture("har.har");
    assert!(decoded(&whole[..whole.len() / 2]).unwrap_err().contains("is truncated"));
    assert!(decoded("{\"log\":{\"version\":\"1.2\"}}").unwrap_err().contains("no `entries`"));
    assert!(decoded(whole + "junk").unwrap_err().contains("other text"));
    let other = "{\"log\":{\"level\":\"info\"},\"kind\":\"http\",\"time\":1770000000}\n";
    assert_eq!(decoded(other), Ok(other.into()));
}

#[test]
fn what_was_sent_is_scanned_and_not_kept_and_what_came_back_is_neither() {
    let headers = json!([{"name": "Authorization", "value": format!("Bearer {}", "a1B2".repeat(6))}]);
    let request = json!({"headers": headers, "postData": {"text": credential(), "params": [{"value": credential()}]}});
    let log = read(archive(request, json!({"content": {"text": credential().repeat(200_000)}})));
    let places: Vec<&Value> = log.items[0]["secrets"].as_array().unwrap().iter().map(|it| &it["place"]).collect();
    assert_eq!(places, ["header", "body"]);
    assert_eq!(log.rows("kind flags"), json!([["http", null]]));
    assert!(!log.items[0].to_string().contains("a1B2"));
}

#[test]
fn an_upload_too_large_for_a_line_keeps_its_row_wherever_the_cut_falls() {
    for shift in 0..6 {
        let body = format!("{}{}", "x".repeat(shift), "\u{1}".repeat(200_000));
        let request = json!({"postData": {"text": body, "params": [{"value": body}]}, "headersSize": 1, "bodySize": 9});
        assert_eq!(
            read(archive(request, json!({}))).rows("kind bytes_out flags"),
            json!([["http", 10, ["truncated"]]])
        );
    }
}

#[test]
fn a_value_is_from_a_reply_only_if_that_had_ended_and_was_no_echo() {
    let entry = |second: u32, lasted: u32, query: &str, reply: &str| {
        let content =
            json!({"mimeType": "application/json", "text": json!({"next": format!("a/{reply}")}).to_string()});
        json!({
            "startedDateTime": format!("2026-02-02T03:00:{second:02}Z"), "time": lasted * 1000,
            "request": {"method": "GET", "url": format!("https://a.example/list?{query}")},
            "response": {"headers": [{"name": "Link", "value": format!("<?page=linked-{second:02}>")}], "content": content},
        })
    };
    let entries = [
        entry(0, 1, "own=sent-first", "cursor-one"),
        entry(1, 9, "after=cursor-one&page=linked-00", "sent-meanwhile"),
        entry(2, 1, "own=sent-meanwhile", "sent-first"),
        entry(20, 1, "a=sent-first&b=sent-meanwhile&page=linked-01", "cursor-two"),
    ];
    let log = read(json!({"log": {"entries": entries}}).to_string());
    assert_eq!(log.rows("from_reply"), json!([[""], ["query:after,query:page"], [""], ["query:page"]]));
    assert_eq!(read(archive(json!({}), json!({}))).rows("from_reply"), json!([[null]]));
}

#[test]
fn an_entry_has_one_digest_whether_or_not_earlier_replies_explain_its_values() {
    let entry = r#"{"startedDateTime":"2026-02-02T03:00:00Z","request":{}"#;
    let text = format!("{entry}}}\n{entry},\"_fromReply\":\"path:1\"}}\n{entry},\"time\":1}}\n");
    let mut digester = Digester::new(&[1; 32], "har", text.as_bytes());
    let event = Event::new(jiff::Timestamp::UNIX_EPOCH, Kind::Http, None);
    let [plain, explained, other] = [0, 1, 2].map(|line| digester.line(line, &Item::Event(&event)).unwrap().digest);
    assert!(plain == explained && plain != other);
}

#[test]
fn an_archive_that_the_first_release_read_is_known_although_its_entries_now_have_from_reply() {
    let archive = |reply: &str| {
        let entry = |second: u32| {
            let request = json!({"url": format!("https://a.example/?c=cursor-{second:02}")});
            let content = json!({"mimeType": "text/plain", "text": reply});
            json!({"startedDateTime": format!("2026-02-02T03:00:0{second}Z"), "request": request, "response": {"content": content}})
        };
        json!({"log": {"entries": [entry(0), entry(1)]}}).to_string()
    };
    // That release dropped the replies unread.
    let (key, then, now) = ([1; 32], decoded(archive("")).unwrap(), decoded(archive("cursor-01")).unwrap());
    let hash = blake3::keyed_hash(&key, &then).to_hex()[..32].to_owned();
    let end = Position { bytes: then.len() as u64, lines: 2, hash, ..Position::default() };
    let stream = Stream { positions: vec![end], opening: Start::of(&then, &key).unwrap().opening, ..Stream::default() };

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, archive("cursor-01")).unwrap();
    let found = LogFile::open(file.path()).unwrap().compare(&key, &Start::of(&now, &key).unwrap(), &[&stream]);
    assert!(now.len() > then.len());
    assert_eq!(found.unwrap()[0].shared.as_ref().map(|shared| shared.bytes), Some(now.len() as u64));
}
