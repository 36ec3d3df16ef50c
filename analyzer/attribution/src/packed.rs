//! Runs' attributes, compressed until someone looks at them. They are most of a run's size, and few are ever needed.

use std::ops::{Deref, Range};
use std::sync::{Arc, OnceLock};

use tollbook_schemas::RunAttributes;

/// Large enough to compress well, and small enough to decompress for a single run.
const PAGE_BYTES: usize = 16 << 10;

/// The JSON of several records, concatenated and compressed when the page is full.
type Page = OnceLock<Box<[u8]>>;

/// The position of one run's attributes in a page. Dereferencing it decompresses them.
#[derive(Clone, Default)]
pub struct Packed {
    page: Option<Arc<Page>>,
    place: Range<u32>,
    unpacked: OnceLock<Box<RunAttributes>>,
}

/// Fills pages. A page becomes readable when it is full or the packer is dropped.
#[derive(Default)]
pub(crate) struct Packer {
    page: Arc<Page>,
    text: Vec<u8>,
}

/// Decompresses runs' attributes. It caches the last page, which suits runs that are read in order.
#[derive(Default)]
pub struct Unpacker {
    page: Option<Arc<Page>>,
    text: Vec<u8>,
}

impl Packer {
    pub(crate) fn pack(&mut self, json: &[u8]) -> Packed {
        if self.text.len() >= PAGE_BYTES {
            *self = Self::default();
        }
        let start = self.text.len() as u32;
        self.text.extend_from_slice(json);
        Packed { page: Some(self.page.clone()), place: start..self.text.len() as u32, unpacked: OnceLock::new() }
    }
}

impl Drop for Packer {
    fn drop(&mut self) {
        if !self.text.is_empty() {
            self.page.get_or_init(|| zstd::bulk::compress(&self.text, 1).unwrap_or_default()[..].into());
        }
    }
}

impl Unpacker {
    /// The attributes, without caching them in the run.
    pub fn unpack(&mut self, packed: &Packed) -> RunAttributes {
        let Some(page) = &packed.page else {
            return packed.unpacked.get().map(|it| RunAttributes::clone(it)).unwrap_or_default();
        };
        if !self.page.as_ref().is_some_and(|open| Arc::ptr_eq(open, page)) {
            let text = page.get().and_then(|stored| zstd::decode_all(&stored[..]).ok());
            (self.page, self.text) = (Some(page.clone()), text.unwrap_or_default());
        }
        let json = self.text.get(packed.place.start as usize..packed.place.end as usize);
        json.and_then(|json| serde_json::from_slice(json).ok()).unwrap_or_default()
    }
}

impl From<RunAttributes> for Packed {
    fn from(attributes: RunAttributes) -> Self {
        Self { unpacked: Box::new(attributes).into(), ..Self::default() }
    }
}

impl Deref for Packed {
    type Target = RunAttributes;

    fn deref(&self) -> &RunAttributes {
        self.unpacked.get_or_init(|| Unpacker::default().unpack(self).into())
    }
}
