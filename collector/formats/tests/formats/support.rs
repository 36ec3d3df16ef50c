//! Reading bytes as `ingest` does, without a ledger.

use std::io::{Cursor, Read};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use jiff::tz::TimeZone;
use serde_json::{Value, json};
use tollbook_formats::formats::{Options, Year};
use tollbook_formats::{Item, Labels, ParserState, Reader};
use tollbook_secrets::{FingerprintKey, Formats, Scanner};

static SCANNER: LazyLock<Scanner> =
    LazyLock::new(|| Scanner::new(FingerprintKey::new([7; 32]), Formats::load("").unwrap(), Vec::new()).unwrap());

/// A log's format, and what its lines became: a record, or for a skipped line a string.
#[derive(Debug, PartialEq)]
pub(crate) struct Log {
    pub format: &'static str,
    pub items: Vec<Value>,
}

impl Log {
    /// The events' values for `columns`, which are separated by spaces.
    pub(crate) fn rows(&self, columns: &str) -> Value {
        let events = self.items.iter().filter(|item| item.is_object());
        events.map(|event| columns.split(' ').map(|name| event[name].clone()).collect::<Value>()).collect()
    }

    /// How many events there are of a kind, or lines skipped for a reason.
    pub(crate) fn count(&self, what: &str) -> usize {
        self.items.iter().filter(|item| *item == what || item["kind"] == what).count()
    }
}

pub(crate) fn in_2026() -> Options {
    Options { zone: Some(TimeZone::UTC), year: Some(Year::Given(2026)), ..Options::default() }
}

pub(crate) fn named(format: &str) -> Options {
    Options { format: Some(format.into()), ..in_2026() }
}

#[track_caller]
pub(crate) fn read(bytes: impl AsRef<[u8]>) -> Log {
    try_read(bytes, &in_2026()).unwrap()
}

/// Reads a line for each of `objects`, which has the members of `common` that it lacks.
#[track_caller]
pub(crate) fn read_objects(common: &Value, objects: impl IntoIterator<Item = Value>) -> Log {
    let line = |object: Value| {
        let members = [common, &object].into_iter().flat_map(|it| it.as_object().unwrap().clone());
        format!("{}\n", Value::Object(members.collect()))
    };
    read(objects.into_iter().map(line).collect::<String>())
}

pub(crate) fn try_read(bytes: impl AsRef<[u8]>, options: &Options) -> Result<Log, String> {
    let text = decoded(bytes)?;
    let reader = reader(&text, options)?;
    let text = reader.normalize(&mut ParserState::default(), text);
    Ok(Log { format: reader.format().name(), items: items(&reader, &text) })
}

pub(crate) fn decoded(bytes: impl AsRef<[u8]>) -> Result<Vec<u8>, String> {
    let mut text = Vec::new();
    let opened = tollbook_files::decode(Box::new(Cursor::new(bytes.as_ref().to_vec())));
    opened.and_then(|(mut lines, _)| lines.read_to_end(&mut text)).map_err(|cause| cause.to_string())?;
    Ok(text)
}

pub(crate) fn reader(sample: &[u8], options: &Options) -> Result<Reader, String> {
    Reader::detect(sample, options, Labels::default()).map_err(|refusal| refusal.cause)
}

pub(crate) fn items(reader: &Reader, text: &[u8]) -> Vec<Value> {
    let mut items = Vec::new();
    let read = reader.read(&SCANNER, text, |_, item| {
        let mut item = match item {
            Item::Event(event) => serde_json::to_value(event)?,
            Item::Run(run) => serde_json::to_value(run)?,
            Item::Skipped(what) => json!(what),
            Item::Numbered(_, number) => json!(format!("number {number}")),
        };
        item.as_object_mut().and_then(|record| record.shift_remove("source"));
        items.push(item);
        Ok::<_, serde_json::Error>(())
    });
    read.map(|()| items).unwrap()
}

pub(crate) fn fixture(name: &str) -> String {
    std::fs::read_to_string(fixture_path(name)).unwrap()
}

pub(crate) fn fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

/// Each fixture's name, its format, and its lines.
pub(crate) fn fixtures() -> Vec<(String, String, String)> {
    let entries = fixture_path("").read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_file());
    let mut all: Vec<_> = entries
        .map(|path| {
            let [name, format] =
                [path.file_name(), path.file_stem()].map(|part| part.unwrap().to_str().unwrap().to_owned());
            let lines = String::from_utf8(decoded(fixture(&name)).unwrap()).unwrap();
            (name, format, lines)
        })
        .collect();
    all.sort();
    all
}

/// Made up, in the shape of an AWS access key.
pub(crate) fn credential() -> String {
    format!("AKIA{}", &data_encoding::BASE32_NOPAD.encode(blake3::hash(b"made up").as_bytes())[..16])
}

pub(crate) fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut packed = Vec::new();
    flate2::read::GzEncoder::new(bytes.as_ref(), flate2::Compression::fast()).read_to_end(&mut packed).unwrap();
    packed
}
