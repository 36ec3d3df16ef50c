//! Reading log files: decompression, chunks of whole lines, and how far each file has been read.
//!
//! [`copies`] finds lines that were ingested before. [`tollbook_formats`] says what the lines mean.

pub mod capture;
pub mod copies;
mod decoding;
mod file;
mod position;
mod tail;

pub use decoding::decode;
pub use file::{Chunks, LogFile, SAMPLE_BYTES};
pub use position::{Chunk, Comparison, Overlap, Position, Rereading, Start, Stream, Unfinished};
pub use tail::{Anchor, Step, Tail};
