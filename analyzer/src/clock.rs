//! Which times cannot be right. A misdated event is stored and judged like any other, but it never decides what is newest,
//! oldest or recent.

/// 2001-01-01, in nanoseconds. Clocks that lose their setting restart in 1970, 1980 or 2000.
pub(crate) const EARLIEST_PLAUSIBLE: i64 = 978_307_200_000_000_000;
/// How far a source's clock may be ahead of the ledger's. It is less than the shortest silence that `collector_silent` reports.
const MAX_SKEW: i64 = 15 * 60 * 1_000_000_000;

/// Whether a record that was sealed at `received` cannot be from `time`. Both are in nanoseconds. An old log is not misdated,
/// however late it is sealed.
pub(crate) fn is_misdated(time: i64, received: i64) -> bool {
    time < EARLIEST_PLAUSIBLE || time > received.saturating_add(MAX_SKEW)
}
