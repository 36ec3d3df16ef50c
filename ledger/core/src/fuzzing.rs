//! Ways in for a fuzzer, which cannot get past a hash by itself.

use crate::control::{self, ControlState, Cursors};
use crate::header::{CODEC_ZSTD, MAGIC};
use crate::{Body, Header};

/// Reads `text` as the decompressed body of a block that a key holder signed, in either form.
pub fn read_as_body(text: &[u8]) {
    let (Some(mut header), Ok(stored)) =
        (Header::parse(&[&MAGIC[..], &[0; Header::LEN - 4]].concat()), zstd::bulk::compress(text, 1))
    else {
        return;
    };
    let lines = text.iter().filter(|byte| **byte == b'\n').count() as u32;
    for (rewritten, count) in [(false, lines.saturating_sub(1)), (true, lines)] {
        (header.codec, header.count) = (CODEC_ZSTD, count);
        let Ok(body) = Body::decode(&header, &stored, rewritten) else { continue };
        let _ = (ControlState::default().read(&header, &body), control::apply_cursors(&mut Cursors::new(), &body));
        let root = body.root();
        let erased = body.without(&(0..1).into()).ok().and_then(|stored| Body::decode(&header, &stored, true).ok());
        assert_eq!(erased.map(|body| body.root()), Some(root));
    }
}
