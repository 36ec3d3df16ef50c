//! Progress bars and warnings, on standard error. A bar is drawn only on a terminal.

use std::sync::{Mutex, PoisonError};

use indicatif::{ProgressBar, ProgressStyle};
use tollbook_writer::{Progress, Unit};

use crate::shared::print;

pub(crate) static TERMINAL: Terminal = Terminal(Mutex::new(None));

pub(crate) struct Terminal(Mutex<Option<ProgressBar>>);

impl Terminal {
    /// Takes the bar away, before anything else is printed.
    pub(crate) fn clear(&self) {
        self.bar().take().inspect(|bar| bar.finish_and_clear());
    }

    fn bar(&self) -> std::sync::MutexGuard<'_, Option<ProgressBar>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Progress for Terminal {
    fn start(&self, label: &str, total: Option<u64>, unit: Unit) {
        self.clear();
        let template = match (total, unit) {
            (None, _) => "{msg} {spinner} {elapsed}",
            (Some(_), Unit::Bytes) => "{msg} {wide_bar} {decimal_bytes}/{decimal_total_bytes}, {eta} left",
            (Some(_), Unit::Items) => "{msg} {wide_bar} {human_pos}/{human_len}",
        };
        let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
        *self.bar() = Some(
            total
                .map_or_else(ProgressBar::no_length, ProgressBar::new)
                .with_style(style)
                .with_message(label.to_owned()),
        );
    }

    fn advance(&self, amount: u64) {
        self.bar().as_ref().inspect(|bar| bar.inc(amount));
    }

    fn warn(&self, message: &str) {
        let say = || print::note(format!("warning: {message}"));
        match self.bar().as_ref() {
            Some(bar) => bar.suspend(say),
            None => say(),
        }
    }
}
