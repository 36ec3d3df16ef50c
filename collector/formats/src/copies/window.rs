//! The lines that are being judged, with their neighbours, so that it makes no difference where a log is cut into batches.

use std::ops::Range;

use super::search::INSTANTS_OF_A_RECURRING_REQUEST;
use super::{Line, count_instants};

/// On each side of a batch.
const MAX_NEIGHBOURS: usize = 1 << 16;

/// It moves through one reading of a log, a batch at a time.
#[derive(Default)]
pub struct Window {
    pub(super) lines: Vec<Line>,
    /// For each line, whether it is known to be a copy.
    pub(super) is_known: Vec<bool>,
    batch: Range<usize>,
    /// Whether the first line is the first of a file or a request.
    pub(super) has_start: bool,
    /// Whether the last line is the last of one.
    pub(super) has_end: bool,
}

impl Window {
    /// For a file or a request. The default is for a stream, which is joined in its middle.
    pub fn at_start() -> Self {
        Self { has_start: true, ..Self::default() }
    }

    /// For a file that is read on after `sealed`.
    pub fn after(sealed: Vec<Line>) -> Self {
        Self { is_known: vec![true; sealed.len()], batch: 0..sealed.len(), lines: sealed, ..Self::default() }
    }

    /// `following` are any lines after `batch` that have been read already. `has_end` says that there are no others.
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

    /// Gives back the memory of all but the lines that the next batch needs.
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

/// How many of `lines` it takes to decide any stretch that reaches into them.
fn neighbours<'l>(lines: impl Iterator<Item = &'l Line>) -> usize {
    count_instants(lines.take(MAX_NEIGHBOURS), INSTANTS_OF_A_RECURRING_REQUEST).1
}
