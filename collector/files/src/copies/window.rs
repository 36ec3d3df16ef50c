//! A batch of lines with its neighbours, so that deduplication does not depend on where a log is cut into batches.

use std::ops::Range;

use super::search::INSTANTS_OF_A_RECURRING_REQUEST;
use super::{Line, count_instants};

/// The most neighbouring lines kept on each side of a batch.
const MAX_NEIGHBOURS: usize = 1 << 16;

/// A sliding window over one reading of a log, which advances a batch at a time.
#[derive(Default)]
pub struct Window {
    pub(super) lines: Vec<Line>,
    /// For each line, whether it is known to be a copy.
    pub(super) is_known: Vec<bool>,
    batch: Range<usize>,
    /// Whether the first line is the first of a file or a request.
    pub(super) has_start: bool,
    /// Whether the last line is the last of a file or a request.
    pub(super) has_end: bool,
}

impl Window {
    /// A window at the start of a file or a request. `default` is for a stream, whose start is not known.
    pub fn at_start() -> Self {
        Self { has_start: true, ..Self::default() }
    }

    /// A window for a file whose reading resumes after the lines `sealed`.
    pub fn after(sealed: Vec<Line>) -> Self {
        Self { is_known: vec![true; sealed.len()], batch: 0..sealed.len(), lines: sealed, ..Self::default() }
    }

    /// Advances to `batch`. `following` are the lines already read after it; `has_end` says that the input ends there.
    pub fn move_to(&mut self, batch: &[Line], following: &[Line], has_end: bool) {
        let behind = neighbours(self.lines[..self.batch.end].iter().rev());
        let kept = self.batch.end - behind..self.batch.end;
        let ahead = neighbours(following.iter());
        self.has_start &= kept.start == 0;
        self.has_end = has_end && ahead == following.len();
        self.lines = [&self.lines[kept.clone()], batch, &following[..ahead]].concat();
        self.is_known = self.is_known[kept].to_vec();
        self.is_known.resize(self.lines.len(), false);
        self.batch = behind..behind + batch.len();
    }

    /// Frees all but the lines that the next batch needs.
    pub fn shrink(&mut self) {
        self.move_to(&[], &[], false);
    }

    /// The batch's lines and their neighbours.
    pub fn lines(&self) -> &[Line] {
        &self.lines
    }

    /// For each line of the batch, whether a [`super::Search`] has found it to be a copy.
    pub fn known(&self) -> &[bool] {
        &self.is_known[self.batch.clone()]
    }
}

/// How many of `lines` are needed to decide any match that extends into them.
fn neighbours<'l>(lines: impl Iterator<Item = &'l Line>) -> usize {
    count_instants(lines.take(MAX_NEIGHBOURS), INSTANTS_OF_A_RECURRING_REQUEST).1
}
