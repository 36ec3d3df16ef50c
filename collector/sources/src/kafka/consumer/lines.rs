//! A topic of log lines, as a shipper such as Vector or Fluent Bit fills it.

use std::borrow::Cow;
use std::collections::BTreeMap;

use anyhow::Result;
use rayon::prelude::*;
use serde::Deserialize;
use serde::de::IgnoredAny;
use tollbook_secrets::Scanner;

use super::Message;
use super::round::Round;
use crate::mixed_formats::{FormatSplitter, SplitLines};
use crate::source::Common;

/// How many bytes one worker parses at a time.
const PIECE_BYTES: usize = 1 << 20;

/// The reader of a plain topic. Each partition is a separate log.
pub(super) struct LineTopic {
    source: Common,
    partitions: BTreeMap<i32, FormatSplitter>,
}

/// What a shipper puts around a line when it writes JSON.
#[derive(Deserialize)]
struct Envelope {
    message: Option<String>,
    log: Option<String>,
    /// Set by Vector.
    source_type: Option<IgnoredAny>,
    /// Set by Fluent Bit.
    #[serde(rename = "@timestamp")]
    timestamp: Option<IgnoredAny>,
    /// An OCSF event has a `message` of its own.
    class_uid: Option<IgnoredAny>,
}

impl LineTopic {
    pub(super) fn new(source: &Common) -> Self {
        Self { source: source.clone(), partitions: BTreeMap::new() }
    }

    pub(super) fn split(&mut self, messages: &[Message], scanner: &Scanner) -> Vec<SplitLines> {
        let mut pieces: BTreeMap<i32, Vec<Vec<u8>>> = BTreeMap::new();
        for message in messages {
            let own = pieces.entry(message.partition).or_default();
            if own.last().is_none_or(|piece| piece.len() >= PIECE_BYTES) {
                own.push(Vec::new());
            }
            if let Some(piece) = own.last_mut() {
                piece.extend_from_slice(&unwrapped(&message.value));
                piece.push(b'\n');
            }
        }
        let (source, mut split) = (&self.source, Vec::new());
        for (partition, pieces) in pieces {
            let splitter = self.partitions.entry(partition).or_insert_with(|| {
                FormatSplitter::new(
                    source,
                    source.options.labels.clone(),
                    &format!("{}/{partition}", source.place),
                    scanner,
                )
            });
            split.extend(pieces.iter().map(|piece| splitter.split(piece)));
        }
        split
    }
}

impl Round<'_> {
    pub(super) fn add_lines(&mut self, split: &[SplitLines]) -> Result<()> {
        self.lines = split.par_iter().map(|piece| piece.read(&self.scanner)).collect::<Result<_>>()?;
        Ok(())
    }
}

fn unwrapped(value: &[u8]) -> Cow<'_, [u8]> {
    let envelope = value.starts_with(b"{").then(|| serde_json::from_slice::<Envelope>(value).ok()).flatten();
    let envelope = envelope.filter(|it| (it.source_type.is_some() || it.timestamp.is_some()) && it.class_uid.is_none());
    envelope.and_then(|it| it.log.or(it.message)).map_or(value.into(), |line| line.into_bytes().into())
}
