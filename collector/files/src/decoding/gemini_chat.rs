//! The transcripts of older versions of Gemini CLI, each one indented JSON document, as the lines that newer versions write.

use std::io::{self, Read};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Bytes, Lines};

const MAX_BYTES: u64 = 256 << 20;

pub(super) struct Chat(pub Bytes);

/// Without `lastUpdated`, so that the first line stays the same as the conversation grows.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Document<'a> {
    session_id: &'a str,
    project_hash: &'a str,
    start_time: &'a str,
    #[serde(borrow, skip_serializing)]
    messages: Vec<&'a RawValue>,
}

impl Chat {
    /// `start` is the start of the text.
    pub(super) fn recognises(start: &[u8]) -> bool {
        let mut lines = start.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.is_empty());
        lines.next() == Some(b"{")
            && ["\"sessionId\":", "\"projectHash\":"]
                .iter()
                .all(|key| lines.next().is_some_and(|it| it.starts_with(key.as_bytes())))
    }
}

impl Lines for Chat {
    fn write_more(&mut self, out: &mut Vec<u8>) -> io::Result<bool> {
        let mut text = Vec::new();
        self.0.by_ref().take(MAX_BYTES).read_to_end(&mut text)?;
        let flawed =
            |_| io::Error::other("it is a transcript of Gemini CLI that is cut short, malformed or over 256 MiB");
        let document: Document = serde_json::from_slice(&text).map_err(flawed)?;
        serde_json::to_writer(&mut *out, &document)?;
        for message in document.messages {
            out.push(b'\n');
            out.extend(message.get().lines().flat_map(|line| line.trim_ascii().bytes()));
        }
        out.push(b'\n');
        Ok(false)
    }
}
