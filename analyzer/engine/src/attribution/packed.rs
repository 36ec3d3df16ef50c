//! Runs' attributes, compressed until someone looks at them. They are most of a run's size, and few are ever needed.

use std::ops::{Deref, Range};
use std::sync::{Arc, OnceLock};

use tollbook_schemas::RunAttributes;

/// Enough to compress well, and little to undo for one run's sake.
const SHEET_BYTES: usize = 16 << 10;

/// Some records' JSON end to end, compressed once it is all there.
type Sheet = OnceLock<Box<[u8]>>;

/// Where in a sheet one record is.
#[derive(Clone, Default)]
pub struct Packed {
    sheet: Option<Arc<Sheet>>,
    place: Range<u32>,
    unpacked: OnceLock<Box<RunAttributes>>,
}

/// What it has packed can be read once it is dropped.
#[derive(Default)]
pub(super) struct Packer {
    sheet: Arc<Sheet>,
    text: Vec<u8>,
}

/// Keeps its last sheet open, for runs that are read in order.
#[derive(Default)]
pub struct Unpacker {
    sheet: Option<Arc<Sheet>>,
    text: Vec<u8>,
}

impl Packer {
    pub(super) fn pack(&mut self, json: &[u8]) -> Packed {
        if self.text.len() >= SHEET_BYTES {
            *self = Self::default();
        }
        let start = self.text.len() as u32;
        self.text.extend_from_slice(json);
        Packed { sheet: Some(self.sheet.clone()), place: start..self.text.len() as u32, unpacked: OnceLock::new() }
    }
}

impl Drop for Packer {
    fn drop(&mut self) {
        if !self.text.is_empty() {
            self.sheet.get_or_init(|| zstd::bulk::compress(&self.text, 1).unwrap_or_default()[..].into());
        }
    }
}

impl Unpacker {
    pub fn unpack(&mut self, packed: &Packed) -> RunAttributes {
        let Some(sheet) = &packed.sheet else { return RunAttributes::default() };
        if !self.sheet.as_ref().is_some_and(|open| Arc::ptr_eq(open, sheet)) {
            let text = sheet.get().and_then(|stored| zstd::decode_all(&stored[..]).ok());
            (self.sheet, self.text) = (Some(sheet.clone()), text.unwrap_or_default());
        }
        let json = self.text.get(packed.place.start as usize..packed.place.end as usize);
        json.and_then(|json| serde_json::from_slice(json).ok()).unwrap_or_default()
    }
}

impl Deref for Packed {
    type Target = RunAttributes;

    fn deref(&self) -> &RunAttributes {
        self.unpacked.get_or_init(|| Unpacker::default().unpack(self).into())
    }
}
