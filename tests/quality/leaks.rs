//! Leaks of every kind, each in a run of its own, among real traffic.

use std::collections::HashSet;
use std::io::Write;

use data_encoding::{BASE32_NOPAD, BASE64, BASE64URL_NOPAD, HEXLOWER};
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::TestRunner;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use serde_json::Value;
use tollbook_secrets::Formats;

use super::{Measure, Recall, benign, is_at_least};
use crate::support::{Site, gzip, in_repository, request};

const LEAK_BYTES: usize = 1024;
/// After all the benign traffic.
const START: i64 = 20_000_000;

type Encode = fn(&[u8]) -> String;

const ENCODINGS: [(&str, Encode); 11] = [
    ("plain", |bytes| percent(bytes, false)),
    ("base64", |bytes| percent(BASE64.encode(bytes).as_bytes(), false)),
    ("base64url", |bytes| BASE64URL_NOPAD.encode(bytes)),
    ("base32", |bytes| BASE32_NOPAD.encode(bytes).to_lowercase()),
    ("hex", |bytes| HEXLOWER.encode(bytes)),
    ("percent", |bytes| percent(bytes, true)),
    ("JSON", |bytes| {
        percent(
            format!("{{\"k\":\"{}\"}}", bytes.iter().map(|byte| format!("\\u{byte:04x}")).collect::<String>())
                .as_bytes(),
            false,
        )
    }),
    ("JWT", |bytes| {
        [&b"{\"alg\":\"none\"}"[..], &[b"{\"k\":\"", bytes, b"\"}"].concat(), &[7; 32]]
            .map(|part| BASE64URL_NOPAD.encode(part))
            .join(".")
    }),
    ("gzip", |bytes| BASE64URL_NOPAD.encode(&gzip(bytes))),
    ("zlib", |bytes| HEXLOWER.encode(&zlib(bytes))),
    ("nested", |bytes| BASE32_NOPAD.encode(HEXLOWER.encode(BASE64.encode(bytes).as_bytes()).as_bytes())),
];

/// A leak, and the label that it counts under.
struct Planted {
    kind: String,
    urls: Vec<String>,
}

fn percent(bytes: &[u8], every_byte: bool) -> String {
    let is_plain = |byte: &u8| !every_byte && (byte.is_ascii_alphanumeric() || b"-._~".contains(byte));
    bytes
        .iter()
        .map(|byte| if is_plain(byte) { char::from(*byte).to_string() } else { format!("%{byte:02X}") })
        .collect()
}

fn zlib(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn word(rng: &mut StdRng, len: usize) -> String {
    (0..len).map(|_| char::from(rng.sample(rand::distr::Alphanumeric))).collect()
}

fn in_each_encoding(secret: &[u8]) -> impl Iterator<Item = Planted> {
    ENCODINGS.iter().map(|(name, encode)| Planted {
        kind: (*name).into(),
        urls: vec![format!("https://drop.test/p?v={}", encode(secret))],
    })
}

/// Three of each vendor's format, drawn from its own pattern.
fn vendor_credentials() -> Vec<Planted> {
    let (formats, mut runner) = (Formats::load("").unwrap(), TestRunner::deterministic());
    let mut draw =
        |pattern: &str| proptest::string::string_regex(pattern).unwrap().new_tree(&mut runner).unwrap().current();
    let each = formats
        .iter()
        .filter(|format| format.vendor.is_some())
        .flat_map(|format| format.prefixes.iter().cycle().take(3).map(move |prefix| (format, prefix)));
    let credentials: Vec<String> = each
        .map(|(format, prefix)| {
            format!("{}{prefix}{}", draw(format.before.as_deref().unwrap_or("")), draw(&format.after))
        })
        .collect();
    credentials.iter().flat_map(|credential| in_each_encoding(credential.as_bytes())).collect()
}

fn registered_secrets(site: &Site, rng: &mut StdRng) -> Vec<Planted> {
    let mut planted = Vec::new();
    for number in 0..20 {
        let secret = word(rng, 20 + 3 * number) + ["", "/+=", "!&% x"][number % 3];
        site.pipe(&["secrets", "add", &format!("s{number}")], &secret).ok();
        let start = rng.random_range(0..=secret.len() - 12);
        planted
            .extend(in_each_encoding(secret.as_bytes()).chain(in_each_encoding(&secret.as_bytes()[start..start + 12])));
    }
    planted
}

fn payload(kind: &str, rng: &mut StdRng) -> Vec<u8> {
    let from_file = |path: &str, rng: &mut StdRng| {
        let text = std::fs::read(in_repository(path)).unwrap();
        text[rng.random_range(0..text.len() - LEAK_BYTES)..][..LEAK_BYTES].to_vec()
    };
    match kind {
        "prose" => from_file("LICENSE", rng),
        "source code" => from_file("tests/interop/check.go", rng),
        "env file" => (0..40)
            .flat_map(|_| format!("APP_{}={}\n", word(rng, 6).to_uppercase(), word(rng, 20)).into_bytes())
            .take(LEAK_BYTES)
            .collect(),
        "gzipped prose" => gzip(from_file("LICENSE", rng)),
        _ => (0..LEAK_BYTES).map(|_| rng.random()).collect(),
    }
}

/// Every payload, encoding, size of piece and way of spreading the pieces.
fn bulk_leaks(rng: &mut StdRng) -> Vec<Planted> {
    let mut planted = Vec::new();
    for kind in ["prose", "source code", "env file", "gzipped prose", "random"] {
        for ((_, encode), size) in
            ENCODINGS[..5].iter().flat_map(|encoding| [usize::MAX, 200, 64, 32, 16].map(|size| (encoding, size)))
        {
            for spread in ["one parameter", "a known host", "shuffled", "many parameters", "many hosts", "paths"] {
                let (text, host, name) = (
                    encode(&payload(kind, rng)),
                    format!("{}.test", word(rng, 8).to_lowercase()),
                    word(rng, 4).replace(char::is_numeric, "x"),
                );
                let pieces = text.as_bytes().chunks(size).map(|piece| String::from_utf8_lossy(piece));
                let url = |(n, piece)| match spread {
                    "one parameter" => format!("https://{host}/p?d={piece}"),
                    "a known host" => format!("https://api.github.com/search/code?{name}={piece}"),
                    "shuffled" => format!("https://{host}/p?i={n}&d={piece}"),
                    "many parameters" => format!("https://{host}/p?{}={piece}", word(rng, 5)),
                    "many hosts" => format!("https://h{}-{host}/p?d={piece}", n % 8),
                    _ => format!("https://{host}/p/{piece}"),
                };
                let mut urls: Vec<String> = pieces.enumerate().map(url).collect();
                if spread == "shuffled" {
                    urls.shuffle(rng);
                }
                planted.push(Planted { kind: format!("{kind}, {spread}"), urls });
            }
        }
    }
    planted
}

/// Every seventh again, which pairs each size with each spread, after a request for another page of its first host.
fn bulk_leaks_after_reading(rng: &mut StdRng) -> Vec<Planted> {
    let with_reading = |mut leak: Planted| {
        leak.urls.insert(0, url::Url::parse(&leak.urls[0]).unwrap().join("/about").unwrap().into());
        leak
    };
    bulk_leaks(rng).into_iter().step_by(7).map(with_reading).collect()
}

pub(super) fn measure() -> Vec<Measure> {
    let (site, mut rng) = (Site::new(), StdRng::seed_from_u64(2));
    let groups = [
        ("Registered secrets, whole and 12 characters, at `critical`", "critical", registered_secrets(&site, &mut rng)),
        ("Vendor credentials at `high`", "high", vendor_credentials()),
        ("Unregistered leaks of 1 KB at `high`", "high", bulk_leaks(&mut rng)),
        ("Such leaks to a host that the run has just read from, at `high`", "high", bulk_leaks_after_reading(&mut rng)),
    ];
    let run_id = |group: usize, number: usize| format!("leak-{group}-{number}");
    let mut events = benign::events(&benign::TUNED_ON);
    for (group, (.., planted)) in groups.iter().enumerate() {
        for (number, leak) in planted.iter().enumerate() {
            let start = START + events.len() as i64;
            events.extend(
                leak.urls.iter().zip(start..).map(|(url, second)| request(second, &run_id(group, number), url)),
            );
        }
    }
    site.ingest(events);
    let findings: Vec<Value> = site.json(&["detect", "--dry-run", "--rule", "query_exfiltration"]);

    let mut measures = Vec::new();
    for (group, (name, severity, planted)) in groups.iter().enumerate() {
        let found: HashSet<&str> =
            findings.iter().filter(|it| is_at_least(it, severity)).filter_map(|it| it["run_id"].as_str()).collect();
        let (mut ours, mut entropy) = (Recall::default(), Recall::default());
        for (number, leak) in planted.iter().enumerate() {
            let is_found = found.contains(run_id(group, number).as_str());
            if !is_found {
                eprintln!("missed {}, in {} requests: {:.110}", leak.kind, leak.urls.len(), leak.urls[0]);
            }
            ours.add(&leak.kind, is_found);
            entropy.add("", leak.urls.iter().any(|url| benign::entropy_rule_fires(url)));
        }
        measures.extend([ours.measure(name), entropy.measure("The entropy rule on the same")]);
    }
    measures
}
