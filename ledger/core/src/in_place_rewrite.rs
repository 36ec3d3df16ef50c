//! A segment that is being rewritten on a disk with no room for a second copy of it.
//!
//! The new file grows in `rewriting/` while the old one's space is freed from the front. At every moment the start of
//! the new file, followed by the rest of the old one, is a valid segment. The new file's name says where the two meet.

use std::path::{Path, PathBuf};

use crate::error::Result;
use crate::layout::segment_first_block;
use crate::{DataDir, durable};

#[derive(Clone, Copy, Default)]
pub(crate) struct Splice {
    /// How many bytes of the new file count.
    pub head_bytes: u64,
    /// The offset in the old file of the bytes that follow them.
    pub tail_start: u64,
}

impl Splice {
    /// `None` unless `path` is a segment whose rewriting is under way or was interrupted.
    pub(crate) fn find(dir: &DataDir, path: &Path) -> Result<Option<Self>> {
        let Some(segment) = file_name(path).filter(|name| segment_first_block(name).is_some()) else { return Ok(None) };
        let parse = |head: &PathBuf| {
            let (head_bytes, tail_start) =
                file_name(head)?.strip_prefix(segment)?.strip_prefix('.')?.split_once('.')?;
            Some(Self { head_bytes: head_bytes.parse().ok()?, tail_start: tail_start.parse().ok()? })
        };
        Ok(durable::list(&dir.rewriting())?.iter().find_map(parse))
    }

    pub(crate) fn head_path(self, dir: &DataDir, segment: &Path) -> PathBuf {
        let segment = file_name(segment).unwrap_or_default();
        dir.rewriting().join(format!("{segment}.{}.{}", self.head_bytes, self.tail_start))
    }
}

fn file_name(path: &Path) -> Option<&str> {
    path.file_name()?.to_str()
}
