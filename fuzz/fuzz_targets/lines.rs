//! Any bytes as a log, through decoding, detection, parsing and masking, and then as a format that it may not be in.
//! With `FORMAT` set, as that format alone, which is many times faster.
#![no_main]

use std::io::{Cursor, Read};
use std::sync::LazyLock;

use jiff::tz::TimeZone;
use tollbook_formats::formats::{self, Options, Year};
use tollbook_formats::{ParserState, Labels, Reader, mask_text};
use tollbook_secrets::{FingerprintKey, Formats, Scanner};

static SCANNER: LazyLock<Scanner> =
    LazyLock::new(|| Scanner::new(FingerprintKey::new([7; 32]), Formats::load("").unwrap(), Vec::new()).unwrap());

static ONLY: LazyLock<Option<String>> = LazyLock::new(|| std::env::var("FORMAT").ok());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let options = Options { year: Some(Year::Given(2026)), zone: Some(TimeZone::UTC), ..Options::default() };
    let mut lines = Vec::new();
    let _ = tollbook_files::decode(Box::new(Cursor::new(bytes.to_vec())))
        .and_then(|(decoded, _)| decoded.take(1 << 20).read_to_end(&mut lines));
    if ONLY.is_some() {
        return read(&lines, &lines, &Options { format: ONLY.clone(), ..options });
    }

    let text = String::from_utf8_lossy(bytes);
    let _ = (mask_text(&SCANNER, &text), SCANNER.scan_host(&text, None), tollbook_secrets::decode_layers(bytes));
    // A first line that starts like a logformat is taken as one.
    let logformat = text.lines().next().filter(|line| line.starts_with(['%', '$'])).map(str::to_owned);
    read(&lines, &lines, &Options { logformat, ..options.clone() });
    // With no sample, a named format cannot be refused.
    let format = formats::names().nth(bytes.len() % formats::names().count()).map(str::to_owned);
    read(&lines, b"", &Options { format, ..options });
});

fn read(lines: &[u8], sample: &[u8], options: &Options) {
    let Ok(reader) = Reader::detect(sample, options, Labels::default()) else { return };
    let passed = reader.normalize(&mut ParserState::default(), lines.to_vec());
    assert_eq!(passed.split(|byte| *byte == b'\n').count(), lines.split(|byte| *byte == b'\n').count());
    reader.read(&SCANNER, &passed, |_, _| Ok::<_, ()>(())).unwrap();
}
