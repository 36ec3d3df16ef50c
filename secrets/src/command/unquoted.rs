//! Text with its quoting removed, which remembers where each byte came from.

use std::ops::Range;

use memchr::memmem;

use crate::mask::{OMITTED_END, OMITTED_START, Omission};

/// How many levels of quoting and substitution are read. Whatever lies deeper is omitted whole.
pub(super) const MAX_DEPTH: usize = 12;

#[derive(Default)]
pub(super) struct Unquoted {
    pub bytes: Vec<u8>,
    /// For each byte, the range of the original text that stands for it.
    origins: Vec<(u32, u32)>,
}

impl Unquoted {
    pub(super) fn whole(text: &str) -> Self {
        Self { bytes: text.into(), origins: (0..text.len() as u32).map(|at| (at, at + 1)).collect() }
    }

    /// Adds the byte that `range` of `outer` stands for.
    pub(super) fn push(&mut self, byte: u8, outer: &Self, range: Range<usize>) {
        self.bytes.push(byte);
        self.origins.push((outer.origins[range.start].0, outer.origins[range.end - 1].1));
    }

    /// Only ASCII is ever removed or replaced, so the bytes stay UTF-8.
    pub(super) fn as_str(&self) -> &str {
        str::from_utf8(&self.bytes).unwrap_or_default()
    }

    pub(super) fn origin(&self, range: Range<usize>) -> Range<usize> {
        let ends = self.origins.get(range).and_then(|all| all.first().zip(all.last()));
        ends.map_or(0..0, |(first, last)| first.0 as usize..last.1 as usize)
    }

    /// Whether quoting stood between its bytes, so that the original text does not hold it in one piece.
    pub(super) fn is_split(&self) -> bool {
        self.origin(0..self.bytes.len()).len() > self.bytes.len()
    }
}

#[derive(Default)]
pub(super) struct Omissions(Vec<Omission>);

impl Omissions {
    pub(super) fn add(&mut self, text: &Unquoted, range: Range<usize>) {
        if !range.is_empty() {
            self.0.push(Omission { bytes: range.len(), range: text.origin(range) });
        }
    }

    pub(super) fn add_whole(&mut self, text: &Unquoted) {
        self.add(text, 0..text.bytes.len());
    }

    /// Adds the patches in Codex's format. One that is cut short runs to the end.
    pub(super) fn add_patches(&mut self, text: &Unquoted) {
        const END: &[u8] = b"\n*** End Patch";
        let mut at = 0;
        while let Some(start) = memmem::find(&text.bytes[at..], b"*** Begin Patch\n").map(|found| at + found) {
            at = memmem::find(&text.bytes[start..], END).map_or(text.bytes.len(), |found| start + found + END.len());
            self.add(text, start..at);
        }
    }

    /// Adds the here-documents in text that may not be a script, or whose quoting is unknown. Only a delimiter in
    /// capitals counts. One that never comes counts only if the text `may_be_cut`.
    pub(super) fn add_likely_documents(&mut self, text: &Unquoted, may_be_cut: bool) {
        let (all, mut at) = (text.as_str(), 0);
        while let Some(found) = all[at..].find("<<") {
            at += found + 2;
            let name = all[at..].trim_start_matches(['-', ' ', '\'', '"', '\\']);
            let is_in_name = |c: char| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_';
            let name = &name[..name.find(|c| !is_in_name(c)).unwrap_or(name.len())];
            if !name.starts_with(|c: char| c.is_ascii_uppercase()) {
                continue;
            }
            let Some(line_end) = all[at..].find('\n').map(|found| at + found) else { return };
            let is_last = |newline: &usize| {
                let rest = all[newline + 1..].trim_start_matches('\t').strip_prefix(name);
                rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['\n', '\'', '"']))
            };
            let end = memchr::memchr_iter(b'\n', &text.bytes[line_end..]).map(|it| line_end + it).find(is_last);
            let Some(end) = end.or(may_be_cut.then_some(all.len())) else { return };
            self.add(text, line_end + 1..end);
            at = end;
        }
    }

    /// Sorts them, joins those that overlap or are one blank apart, and drops those that are a marker already.
    pub(super) fn finish(mut self, original: &str) -> Vec<Omission> {
        self.0.sort_by_key(|it| (it.range.start, std::cmp::Reverse(it.range.end)));
        self.0.dedup_by(|later, earlier| {
            let end = earlier.range.end;
            let is_next_word = original.get(end..later.range.start) == Some(" ");
            if is_next_word {
                (earlier.range.end, earlier.bytes) = (later.range.end, earlier.bytes + 1 + later.bytes);
            } else if later.range.start < end && end < later.range.end {
                (earlier.range.end, earlier.bytes) = (later.range.end, earlier.bytes + later.range.end - end);
            }
            is_next_word || later.range.start < end
        });
        let size = |it: &Omission| {
            original[it.range.clone()].strip_prefix(OMITTED_START)?.strip_suffix(OMITTED_END)?.parse::<u32>().ok()
        };
        self.0.retain(|it| size(it).is_none());
        self.0
    }
}
