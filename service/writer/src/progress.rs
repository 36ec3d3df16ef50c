//! Progress and warnings from long-running work.

/// What progress is counted in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Bytes,
    Items,
}

/// Takes the progress and the warnings of long work.
pub trait Progress: Sync {
    /// A new piece of work begins. `total` is `None` if its size is unknown.
    fn start(&self, label: &str, total: Option<u64>, unit: Unit);
    /// `amount` more of the current work is done.
    fn advance(&self, amount: u64);
    /// Something that the user should know, and that does not stop the work.
    fn warn(&self, message: &str);

    /// Shows that `done` of `all` items are done.
    fn show(&self, label: &str, done: u64, all: u64) {
        self.start(label, Some(all), Unit::Items);
        self.advance(done);
    }
}

/// Shows nothing.
pub struct Silent;

impl Progress for Silent {
    fn start(&self, _: &str, _: Option<u64>, _: Unit) {}
    fn advance(&self, _: u64) {}
    fn warn(&self, _: &str) {}
}

/// Sends warnings to the log, and shows no progress.
pub struct Log;

impl Progress for Log {
    fn start(&self, _: &str, _: Option<u64>, _: Unit) {}

    fn advance(&self, _: u64) {}

    fn warn(&self, message: &str) {
        tracing::warn!("{}", tollbook_text::printable(message));
    }
}
