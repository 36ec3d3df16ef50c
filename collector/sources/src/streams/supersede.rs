//! Reading a file again, to replace an earlier reading.

use anyhow::{Result, ensure};
use tollbook_files::{Overlap, Position, Rereading, Stream};
use tollbook_ledger::{Ledger, Ranges};
use tollbook_schemas::Supersession;

use super::{KnownStreams, Replaced, is_any_erased};

impl KnownStreams {
    /// Every record that came from the file.
    pub fn earlier_reading(&self, ledger: &Ledger, file: &str, reason: &str) -> Result<Replaced> {
        let overlaps = self.streams.iter().any(|(.., it)| match it.overlap {
            Overlap::Holds => false,
            Overlap::OlderCopy => true,
            Overlap::Differs => it.shared.is_some(),
        });
        ensure!(!overlaps, "part of it was ingested as a longer or another file; supersede the whole of that file");
        let held: Vec<_> = self.streams.iter().filter(|(.., it)| it.overlap == Overlap::Holds).collect();
        ensure!(!held.is_empty(), "it has not been ingested, so there is nothing to supersede; leave out --supersede");
        let is_one_log = held.iter().all(|(_, one, _)| held.iter().all(|(_, other, _)| one.could_be(other)));
        ensure!(is_one_log, "it was ingested for several nodes or runs; say with --node or --run which to supersede");
        let streams: Vec<String> = held.iter().map(|(name, ..)| name.clone()).collect();

        let (mut seqs, mut copied, mut last_line) = (Ranges::default(), Ranges::default(), 0);
        for value in ledger.cursor_history(&streams)? {
            let stream: Stream = serde_json::from_value(value)?;
            let interrupted = stream.rereading.unwrap_or_default();
            seqs.add_all(&stream.added.into());
            copied.add_all(&[stream.copied, interrupted.copied].concat().into());
            last_line =
                stream.positions.last().map_or(0, Position::last_line).max(interrupted.last_line).max(last_line);
        }
        ensure!(!seqs.is_empty() || copied.is_empty(), "its lines were all ingested from other files; supersede those");
        ensure!(
            !is_any_erased(ledger, &seqs),
            "some of its records were erased, and to read it again would bring their text back"
        );
        let supersession = Supersession { seqs: seqs.into(), file: file.into(), reason: reason.into(), by: None };
        Ok(Replaced { supersession, streams, rereading: Some(Rereading { last_line, copied: copied.into() }) })
    }
}
