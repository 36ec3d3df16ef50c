//! `ingest --dry-run`: parses the start of each file, and writes nothing.

use anyhow::Result;
use serde_json::{Value, json};
use tollbook_files::Position;
use tollbook_formats::{Item, ParserState};
use tollbook_sources::Counts;

use super::Prepared;

const SHOWN_ROWS: usize = 10;

/// What `ingest --dry-run` shows of one file.
#[derive(Default)]
pub struct Preview {
    pub file: String,
    pub format: String,
    pub blind_spots: Vec<&'static str>,
    /// The first records, masked.
    pub rows: Vec<Value>,
    /// The counts for the first 4 MiB.
    pub counts: Counts,
}

impl Prepared {
    /// Parses the start of each file.
    pub fn preview(self) -> Result<Vec<Preview>> {
        let scanner = &self.scanner;
        let preview = |mut input: super::Input| {
            let mut preview = Preview { file: input.name, format: "empty".into(), ..Preview::default() };
            let Some((reader, _)) = input.reader else { return Ok(preview) };
            (preview.format, preview.blind_spots) = (reader.description(), reader.format().blind_spots());
            let sample = input.file.sample()?;
            let text = match &input.capture {
                Some(capture) => {
                    let first = capture.read(&sample[..], &[0; 32], &Position::default())?.next();
                    first.transpose()?.map(|chunk| chunk.text).unwrap_or_default()
                }
                None => reader.normalize(&mut ParserState::default(), sample),
            };
            reader.read(scanner, &text, |index, item| {
                preview.counts.count(index + 1, &item);
                match item {
                    _ if preview.rows.len() == SHOWN_ROWS => {}
                    Item::Event(event) => preview.rows.push(json!(event)),
                    Item::Run(run) => preview.rows.push(json!(run)),
                    Item::Skipped(_) | Item::Numbered(..) => {}
                }
                anyhow::Ok(())
            })?;
            Ok(preview)
        };
        self.inputs.into_iter().map(preview).collect()
    }
}
