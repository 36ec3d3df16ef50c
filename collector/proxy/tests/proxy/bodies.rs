//! Secrets in bodies, however those are packed and cut.

use std::io::{Read, Write};

use flate2::Compression;
use flate2::write::{DeflateEncoder, ZlibEncoder};
use tollbook_schemas::{Kind, SecretClass};

use crate::support::*;

fn padded(secret: &str) -> Vec<u8> {
    format!("{0} {secret} {0}", "some ordinary words ".repeat(40)).into()
}

fn zlib(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
}

fn zip(bytes: &[u8]) -> Vec<u8> {
    let header = [&b"PK\x03\x04\x14\0\x08\0\x08\0"[..], &[0; 16], b"\x04\0\0\0.env"].concat();
    let mut encoder = DeflateEncoder::new(header, Compression::default());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
}

fn form(file: &[u8]) -> Vec<u8> {
    [b"--x\r\nContent-Disposition: form-data; name=\"f\"; filename=\"f\"\r\n\r\n", file, b"\r\n--x--\r\n"].concat()
}

/// A client's frame, with a mask.
fn frame(first_byte: u8, payload: &[u8]) -> Vec<u8> {
    let (mask, length) = ([1, 2, 3, 4], (payload.len() as u16).to_be_bytes());
    let masked = payload.iter().zip(mask.iter().cycle()).map(|(byte, key)| byte ^ key);
    let length = if payload.len() < 126 { vec![0x80 | length[1]] } else { vec![0xfe, length[0], length[1]] };
    [first_byte].into_iter().chain(length).chain(mask).chain(masked).collect()
}

#[test]
fn a_secret_is_found_in_each_kind_of_compression_and_container_also_when_sent_a_byte_at_a_time() {
    let (lab, secret) = (Lab::new(), token("packed"));
    let text = padded(&secret);
    let mut brotli = Vec::new();
    brotli::CompressorReader::new(&text[..], 4096, 5, 22).read_to_end(&mut brotli).unwrap();
    for (encoding, body, steps) in [
        ("identity", form(&text), ""),
        ("gzip", gzip(&text), " gzip"),
        ("deflate", zlib(&text), " zlib"),
        ("zstd", zstd::encode_all(&text[..], 3).unwrap(), " zstd"),
        ("br", brotli, " brotli"),
        ("identity", form(&gzip(&text)), " gzip"),
        ("gzip", gzip(&form(&zip(&text))), " gzip deflate"),
        ("identity", [&b"PACK x^ "[..], &noise("gap", 99), &zlib(b"first"), b"\x35", &zlib(&text)].concat(), " zlib"),
    ] {
        let header = format!("Content-Encoding: {encoding}\r\n");
        let (_, event) = lab.send("POST /", &header, &body);
        let expected = [format!("body {}{steps}", fingerprint(&secret))];
        assert_eq!(secrets(&event), expected, "{encoding}{steps}");
        assert_eq!(lab.site.take_request().unwrap().body(), &body);

        let mut stream = lab.connect();
        let head = format!("POST /bytes/0 HTTP/1.1\r\nHost: localhost\r\n{header}Transfer-Encoding: chunked\r\n\r\n");
        let chunks = body.iter().flat_map(|byte| [b'1', b'\r', b'\n', *byte, b'\r', b'\n']);
        stream.write_all(&head.bytes().chain(chunks).chain(*b"0\r\n\r\n").collect::<Vec<_>>()).unwrap();
        read_until(&mut stream, "\r\n\r\n");
        assert_eq!(secrets(&lab.event()), expected, "{encoding}{steps}, in chunks");
    }
}

#[test]
fn every_secret_of_a_long_body_is_listed_once_and_its_size_is_no_finding() {
    let lab = Lab::new();
    // They are so far apart that some are cut by the edge of the scanner's window.
    let tokens: Vec<String> = (0..200).map(|number| token(&number.to_string())).collect();
    let piece = |token: &String| [&noise(token, (6 << 10) - 43)[..], b" ", token.as_bytes(), b" "].concat();
    let body: Vec<u8> = [0; 100].into_iter().chain(tokens.iter().flat_map(piece)).collect();
    let events = [vec![lab.send("POST /bytes/0", "", &body).1], lab.finish()].concat();
    assert_eq!(
        Vec::from_iter(events.iter().flat_map(secrets)),
        Vec::from_iter(tokens.iter().map(|token| format!("body {}", fingerprint(token))))
    );
}

#[test]
fn long_json_with_escapes_of_many_kinds_is_scanned_in_full() {
    let (lab, secret) = (Lab::new(), token("history"));
    let turns = ["a%252520b", r"a\\\\\\\\n", &data_encoding::BASE64.encode(secret.as_bytes())];
    let (_, event) = lab.send("POST /", "", turns.join(&" word ".repeat(1000)).as_bytes());
    assert_eq!(secrets(&event), [format!("body {} base64", fingerprint(&secret))]);
}

#[test]
fn a_body_that_cannot_be_scanned_is_passed_on_and_listed_as_unscanned() {
    let bomb = zstd::encode_all(std::io::repeat(0).take(1 << 20), 1).unwrap().repeat(8 << 10);
    let nested = (0..5).fold(padded(&token("deep")), |inner, _| gzip(&inner));
    for (encoding, body, kind) in
        [("zstd", gzip(&bomb), "too_big"), ("gzip", nested, "too_deep"), ("lz4", vec![1], "too_unusual")]
    {
        let lab = Lab::new();
        let (reply, first) = lab.send("POST /bytes/0", &format!("Content-Encoding: {encoding}\r\n"), &body);
        assert!(reply.starts_with("HTTP/1.1 200"));
        let listed = [first].into_iter().chain(lab.finish()).flat_map(|event| event.secrets);
        assert_eq!(Vec::from_iter(listed.map(|it| (it.class, it.kind))), [(SecretClass::Unscanned, kind.into())]);
    }
}

#[test]
fn a_websocket_passes_unchanged_and_its_secrets_are_recorded_while_it_is_open() {
    let (lab, [split, compressed, late]) = (Lab::new(), ["split", "compressed", "late"].map(token));
    let mut stream = lab.connect();
    write!(stream, "GET /socket?a=1 HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
        .unwrap();
    assert!(read_until(&mut stream, "\r\n\r\n").starts_with("HTTP/1.1 101"));
    let mut encoder = DeflateEncoder::new(Vec::new(), Compression::default());
    let mut deflated = |text: &[u8]| {
        encoder.write_all(text).and_then(|()| encoder.flush()).unwrap();
        std::mem::take(encoder.get_mut()).strip_suffix(&[0, 0, 0xff, 0xff]).unwrap().to_vec()
    };
    let mut send = |frames: &[Vec<u8>]| {
        let (sent, mut echoed) = (frames.concat(), frames.concat());
        echoed.fill(0);
        stream.write_all(&sent).and_then(|()| stream.read_exact(&mut echoed)).unwrap();
        assert_eq!(sent, echoed);
        sent.len() as i64
    };
    let (front, back) = split.as_bytes().split_at(21);
    send(&[frame(0x01, front), frame(0x89, b"ping"), frame(0x80, back), frame(0xc1, &deflated(&padded(&compressed)))]);
    let first = lab.event();
    assert_eq!((first.kind, first.status, first.detail.as_deref()), (Kind::Http, Some(101), Some("websocket")));
    assert_eq!(secrets(&first), [split, compressed].map(|it| format!("body {}", fingerprint(&it))));

    let sent = send(&[frame(0xc1, &deflated(&padded(&late)))]);
    let later = lab.event();
    assert_eq!((later.kind, later.bytes_out, later.bytes_in), (Kind::Connection, Some(sent), Some(sent)));
    assert_eq!(secrets(&later), [format!("body {}", fingerprint(&late))]);
    assert_eq!((later.path.as_deref(), later.query), (Some("/socket"), None));
}

#[test]
fn an_env_file_is_found_as_it_is_and_a_script_with_no_credential_is_not() {
    let lab = Lab::new();
    let file = format!("# settings\nREGION=north\n\nexport DB_PASSWORD={}\nDEBUG=1\n", &token("env")[4..20]);
    let json = serde_json::json!({"name": ".env", "file": file[file.find("export").unwrap()..]}).to_string();
    for body in [file.clone().into(), form(file.as_bytes()), gzip(file.as_bytes()), json.into()] {
        let kinds = Vec::from_iter(lab.send("POST /", "", &body).1.secrets.into_iter().map(|secret| secret.kind));
        assert_eq!(kinds, ["env_file"]);
    }
    assert_eq!(lab.send("POST /", "", b"#!/bin/sh\nREGION=north\nDB_PASSWORD=$1\nmake\n").1.secrets, []);
}
