//! Any bytes as the body of an OTLP request, in both encodings.
#![no_main]

use std::sync::LazyLock;

use tollbook_otlp::{Encoding, to_lines};
use tollbook_formats::{Labels, Reader, formats};
use tollbook_secrets::{FingerprintKey, Formats, Scanner};

const LIMIT: usize = 1 << 16;

static SCANNER: LazyLock<Scanner> =
    LazyLock::new(|| Scanner::new(FingerprintKey::new([7; 32]), Formats::load("").unwrap(), Vec::new()).unwrap());
static READER: LazyLock<Reader> = LazyLock::new(|| {
    let options = formats::Options { format: Some("otlp".into()), ..Default::default() };
    Reader::new(formats::detect(b"", &options).unwrap(), Labels::default(), b"")
});

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    for lines in
        [Encoding::Protobuf, Encoding::Json].into_iter().filter_map(|encoding| to_lines(body, encoding, LIMIT).ok())
    {
        assert!(lines.len() <= LIMIT);
        let mut unseen = vec![true; lines.iter().filter(|byte| **byte == b'\n').count()];
        READER.read(&SCANNER, &lines, |index, _| Ok::<_, ()>(unseen[index as usize] = false)).unwrap();
        assert!(!unseen.contains(&true), "a record was dropped");
    }
});
