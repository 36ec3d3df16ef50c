//! Taps, captures and VMMs.

mod captures;
pub(crate) mod guest;
mod live;
pub(crate) mod namespace;
