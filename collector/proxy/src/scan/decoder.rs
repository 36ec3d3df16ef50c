//! Decompressing a stream piece by piece, within a limit on memory that all streams share.

use std::sync::Arc;

use brotli_decompressor::{BrotliDecompressStream, BrotliResult, BrotliState, StandardAlloc};
use flate2::{Decompress, FlushDecompress, Status};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use zstd::stream::raw::{DParameter, Operation};

const OUTPUT_BYTES: usize = 16 << 10;
const MAX_HISTORY_BYTES: usize = 48 << 20;
/// 16 MiB, which is Brotli's largest history and twice what HTTP allows zstd.
const MAX_HISTORY_LOG: u32 = 24;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Compression {
    Gzip,
    Zlib,
    /// With no header, as in a zip file or a WebSocket.
    Deflate,
    Zstd,
    Brotli,
}

pub(super) struct UnknownEncoding;

/// The memory in which decoders keep their latest output.
#[derive(Clone)]
pub(super) struct Budget(Arc<Semaphore>);

pub(super) struct Decoder {
    state: State,
    budget: Budget,
    history: OwnedSemaphorePermit,
}

enum State {
    Deflate(Decompress),
    Zstd(zstd::stream::raw::Decoder<'static>),
    Brotli(Box<BrotliState<StandardAlloc, StandardAlloc, StandardAlloc>>),
}

pub(super) enum Outcome {
    WantsMore,
    /// The stream ended after this many bytes of the input.
    Ended {
        used: usize,
    },
    /// It is not such a stream, which showed after this many bytes of the input.
    Corrupt {
        used: usize,
    },
    /// The receiver wanted no more, or the budget is spent.
    Stopped,
}

struct Step {
    used: usize,
    written: usize,
    /// `None` if the input is corrupt.
    has_ended: Option<bool>,
}

impl Compression {
    pub(super) fn of_content(encoding: &str) -> Result<Option<Self>, UnknownEncoding> {
        let lower = encoding.to_ascii_lowercase();
        let mut names =
            lower.split(',').map(str::trim).filter(|it| !["", "identity", "aws-chunked", "utf-8"].contains(it));
        match (names.next(), names.next()) {
            (None, _) => Ok(None),
            (Some("gzip" | "x-gzip"), None) => Ok(Some(Self::Gzip)),
            (Some("deflate"), None) => Ok(Some(Self::Zlib)),
            (Some("zstd"), None) => Ok(Some(Self::Zstd)),
            (Some("br"), None) => Ok(Some(Self::Brotli)),
            _ => Err(UnknownEncoding),
        }
    }

    /// Its name among a secret's decoding steps.
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Zlib => "zlib",
            Self::Deflate => "deflate",
            Self::Zstd => "zstd",
            Self::Brotli => "brotli",
        }
    }
}

impl Default for Budget {
    fn default() -> Self {
        Self(Semaphore::new(MAX_HISTORY_BYTES).into())
    }
}

impl Decoder {
    pub(super) fn new(compression: Compression, budget: &Budget) -> Option<Self> {
        let state = match compression {
            Compression::Gzip => State::Deflate(Decompress::new_gzip(15)),
            Compression::Zlib => State::Deflate(Decompress::new(true)),
            Compression::Deflate => State::Deflate(Decompress::new(false)),
            Compression::Zstd => {
                let mut decoder = zstd::stream::raw::Decoder::new().ok()?;
                decoder.set_parameter(DParameter::WindowLogMax(MAX_HISTORY_LOG)).ok()?;
                State::Zstd(decoder)
            }
            Compression::Brotli => {
                let heap = StandardAlloc::default;
                State::Brotli(BrotliState::new_strict(heap(), heap(), heap()).into())
            }
        };
        Some(Self { state, budget: budget.clone(), history: budget.0.clone().try_acquire_many_owned(0).ok()? })
    }

    /// Gives `receive` all that `input` decodes to, for as long as it returns true.
    pub(super) fn feed(&mut self, input: &[u8], receive: &mut dyn FnMut(&[u8]) -> bool) -> Outcome {
        let (mut output, mut used) = ([0; OUTPUT_BYTES], 0);
        loop {
            let step = self.state.step(&input[used..], &mut output);
            used += step.used;
            if step.written > 0 && !(self.reserve(step.written) && receive(&output[..step.written])) {
                return Outcome::Stopped;
            }
            match step.has_ended {
                None => return Outcome::Corrupt { used },
                Some(true) => return Outcome::Ended { used },
                Some(false)
                    if step.written < OUTPUT_BYTES && (used == input.len() || step.used + step.written == 0) =>
                {
                    return Outcome::WantsMore;
                }
                Some(false) => {}
            }
        }
    }

    /// A decoder's history takes up memory only as it is written. Deflate's is too small to count.
    fn reserve(&mut self, written: usize) -> bool {
        let needed = written.min((1 << MAX_HISTORY_LOG) - self.history.num_permits());
        matches!(self.state, State::Deflate(_))
            || self.budget.0.clone().try_acquire_many_owned(needed as u32).map(|more| self.history.merge(more)).is_ok()
    }
}

impl State {
    fn step(&mut self, input: &[u8], output: &mut [u8]) -> Step {
        match self {
            Self::Deflate(inflater) => {
                let (read_before, written_before) = (inflater.total_in(), inflater.total_out());
                let status = inflater.decompress(input, output, FlushDecompress::None);
                Step {
                    used: (inflater.total_in() - read_before) as usize,
                    written: (inflater.total_out() - written_before) as usize,
                    has_ended: status.ok().map(|status| status == Status::StreamEnd),
                }
            }
            Self::Zstd(decoder) => match decoder.run_on_buffers(input, output) {
                Ok(it) => Step { used: it.bytes_read, written: it.bytes_written, has_ended: Some(it.remaining == 0) },
                Err(_) => Step { used: 0, written: 0, has_ended: None },
            },
            Self::Brotli(state) => {
                let (mut used, mut written) = (0, 0);
                let (unread, room) = (&mut input.len(), &mut output.len());
                let has_ended =
                    match BrotliDecompressStream(unread, &mut used, input, room, &mut written, output, &mut 0, state) {
                        BrotliResult::ResultFailure => None,
                        result => Some(matches!(result, BrotliResult::ResultSuccess)),
                    };
                Step { used, written, has_ended }
            }
        }
    }
}
