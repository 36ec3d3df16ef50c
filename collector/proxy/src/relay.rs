//! Passing bytes both ways unchanged, for tunnels and WebSockets.

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::Stream;
use crate::record::Recording;
use crate::scan::Frames;

const BUFFER_BYTES: usize = 32 << 10;

/// What a client sends, which decides how it is scanned.
pub(crate) enum Payload {
    Encrypted,
    WebSocket,
    /// Another protocol. Its bytes are scanned as a body.
    Unknown,
}

/// Runs until both sides have closed, or one fails.
pub(crate) async fn relay(client: Stream, server: Stream, payload: Payload, recording: &Recording) {
    let (from_client, to_client) = tokio::io::split(client);
    let (from_server, to_server) = tokio::io::split(server);
    let mut frames = Frames::default();
    let sent = copy(from_client, to_server, |bytes| {
        recording.count_sent(bytes.len());
        match payload {
            Payload::Encrypted => {}
            Payload::WebSocket => frames.feed(bytes, &mut recording.scan()),
            Payload::Unknown => recording.scan().body(bytes),
        }
    });
    let received = copy(from_server, to_client, |bytes| recording.count_received(bytes.len()));
    drop(tokio::try_join!(sent, received));
}

async fn copy(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    mut observe: impl FnMut(&[u8]),
) -> std::io::Result<()> {
    let mut buffer = Vec::with_capacity(BUFFER_BYTES);
    // Many TLS peers close without notice. What is on its way to them must still arrive, so that is only an end.
    while let Ok(1..) = from.read_buf(&mut buffer).await {
        observe(&buffer);
        to.write_all(&buffer).await?;
        to.flush().await?;
        buffer.clear();
    }
    to.shutdown().await
}
