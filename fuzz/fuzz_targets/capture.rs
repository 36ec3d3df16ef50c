//! Any bytes as pcap or pcapng. Every event can be read back, and a second reading adds nothing.
#![no_main]

use tollbook_formats::formats::Format;
use tollbook_files::capture::{Capture, Options};
use tollbook_files::Position;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (key, mut position) = ([7; 32], Position::default());
    let Ok(Some((capture, _))) = Capture::recognise(bytes, &key, &Options::default()) else { return };
    for chunk in capture.read(bytes, &key, &Position::default()).unwrap().flatten() {
        for line in str::from_utf8(&chunk.text).unwrap().lines().filter(|line| !line.is_empty()) {
            capture.parse(line, &mut Vec::new()).unwrap();
        }
        position = chunk.end;
    }
    assert_eq!(capture.read(bytes, &key, &position).unwrap().flatten().count(), 0);
});
