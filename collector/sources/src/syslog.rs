//! Syslog over TCP (RFC 6587, either framing) and UDP. TCP pushes back; what UDP loses is sealed as a gap.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::JoinSet;
use tollbook_formats::MAX_LINE_BYTES;
use tollbook_listener::{MeteredStream, Pool, Share, back_off_after};

use crate::downtime::LossySource;
use crate::encode::{Encoder, Gap};
use crate::mixed_formats::{FormatSplitter, SplitLines};
use crate::sink::{Idempotency, Submission};
use crate::source::{Common, Shared, Source};

/// The memory for messages that wait for the sealer, counting each one's length and overhead.
const QUEUE_BYTES: usize = 32 << 20;
const OVERHEAD_BYTES: usize = 64;
const BATCH_BYTES: usize = 1 << 20;
/// Nobody waits for an answer, so commits can be few.
const BATCH_TIME: Duration = Duration::from_millis(500);
const MAX_CONNECTIONS: usize = 256;
/// A sender learns of a closed connection only by losing a message to it.
const IDLE_TIME: Duration = Duration::from_hours(1);
/// At a stop, a socket that is quiet for this long is taken to be drained.
const QUIET_TIME: Duration = Duration::from_millis(200);
const DRAIN_TIME: Duration = Duration::from_secs(5);

/// The protocol and the address that a syslog source listens on.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Transport {
    Tcp(SocketAddr),
    Udp(SocketAddr),
}

pub(super) struct SyslogSource {
    socket: Socket,
    source: Common,
    number: usize,
    shared: Arc<Shared>,
}

enum Socket {
    Tcp(TcpListener),
    Udp(UdpSocket),
}

type Message = (Vec<u8>, OwnedSemaphorePermit);

#[derive(Clone)]
struct Receiver {
    messages: mpsc::UnboundedSender<Message>,
    room: Arc<Semaphore>,
    dropped: Arc<AtomicU64>,
    number: usize,
    shared: Arc<Shared>,
}

impl std::fmt::Display for Transport {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Tcp(address) => write!(f, "tcp://{address}"),
            Self::Udp(address) => write!(f, "udp://{address}"),
        }
    }
}

impl Source for SyslogSource {
    fn start(self: Box<Self>, tasks: &mut JoinSet<()>) -> Result<()> {
        tasks.spawn(self.run());
        Ok(())
    }
}

impl SyslogSource {
    pub(super) fn bind(shared: Arc<Shared>, source: Common, transport: Transport) -> Result<Self> {
        let bound = match transport {
            Transport::Udp(address) => std::net::UdpSocket::bind(address).and_then(|socket| {
                socket.set_nonblocking(true)?;
                Ok((Transport::Udp(socket.local_addr()?), Socket::Udp(socket.try_into()?)))
            }),
            Transport::Tcp(address) => {
                tollbook_listener::bind(address).and_then(|it| Ok((Transport::Tcp(it.local_addr()?), Socket::Tcp(it))))
            }
        };
        let (place, socket) = bound.with_context(|| format!("cannot listen on {}", source.place))?;
        Ok(Self { socket, number: shared.status.add_source(&source.name, place.to_string()), source, shared })
    }

    async fn run(self) {
        let Self { socket, source, number, shared } = self;
        let (messages, received) = mpsc::unbounded_channel();
        let receiver =
            Receiver { messages, room: Arc::new(Semaphore::new(QUEUE_BYTES)), dropped: Arc::default(), number, shared };
        let inode =
            if let Socket::Udp(socket) = &socket { rustix::fs::fstat(socket).ok().map(|it| it.st_ino) } else { None };
        let batcher =
            Batcher { source, number, shared: receiver.shared.clone(), dropped: receiver.dropped.clone(), inode };
        let mut sealed = tokio::task::spawn_blocking(move || batcher.run(received));
        // The socket outlives the batcher, which reads the kernel's count of its drops.
        let receive = async {
            match &socket {
                Socket::Tcp(listener) => receiver.accept(listener).await,
                Socket::Udp(socket) => receiver.receive(socket).await,
            }
        };
        tokio::select! {
            () = receive => drop(sealed.await),
            _ = &mut sealed => {}
        }
    }
}

impl Receiver {
    async fn accept(self, listener: &TcpListener) {
        let (mut connections, places) = (JoinSet::new(), Pool::new(MAX_CONNECTIONS));
        while let Some(accepted) = self.unless_quiet_at_stop(listener.accept()).await {
            while connections.try_join_next().is_some() {}
            match accepted {
                Ok((stream, _)) => match places.admit().await {
                    Some(share) => drop(connections.spawn(self.clone().read(stream, share))),
                    None => self.count_refusal(),
                },
                Err(cause) => back_off_after(&cause).await,
            }
        }
        if tokio::time::timeout(DRAIN_TIME, async { while connections.join_next().await.is_some() {} }).await.is_err() {
            // Senders that never went quiet are cut off, and each loses at least one message.
            self.dropped.fetch_add(connections.len() as u64, Ordering::Relaxed);
        }
    }

    async fn read(self, stream: TcpStream, share: Share) {
        let (mut stream, mut has_delivered) = (BufReader::new(MeteredStream::new(stream, &share)), false);
        loop {
            let mut message = Vec::new();
            let frame = tokio::time::timeout(IDLE_TIME, next_frame(&mut stream, &mut message));
            let read = share.wait_for_peer(self.unless_quiet_at_stop(frame)).await;
            // A partial frame is kept too.
            if let Ok(room) = self.room.clone().acquire_many_owned(weight(&message)).await {
                drop(self.messages.send((message, room)));
            }
            if read.is_err() {
                self.count_refusal();
                // A sender that was evicted learns of it by losing its next message.
                self.dropped.fetch_add(has_delivered.into(), Ordering::Relaxed);
            }
            if !matches!(read, Ok(Some(Ok(Ok(true))))) {
                return;
            }
            has_delivered = true;
            share.set_established(true);
            share.clear_lag();
        }
    }

    fn count_refusal(&self) {
        self.shared.status.source(self.number, |status| status.refused += 1);
    }

    async fn receive(self, socket: &UdpSocket) {
        let (mut buffer, mut deadline) = (vec![0; 1 << 16], None);
        while let Some(received) = self.unless_quiet_at_stop(socket.recv(&mut buffer)).await {
            // A program that sends straight to UDP may put several lines in a datagram. A syslog message has a priority.
            let message = match &buffer[..received.unwrap_or(0)] {
                message @ [b'<', ..] => on_one_line(message),
                lines => lines.to_vec(),
            };
            match self.room.clone().try_acquire_many_owned(weight(&message)) {
                Ok(room) => drop(self.messages.send((message, room))),
                Err(_) => drop(self.dropped.fetch_add(1, Ordering::Relaxed)),
            }
            if self.shared.is_stopping() && deadline.get_or_insert_with(std::time::Instant::now).elapsed() > DRAIN_TIME
            {
                return;
            }
        }
    }

    async fn unless_quiet_at_stop<T>(&self, next: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            next = next => Some(next),
            () = async { self.shared.stopped().await; tokio::time::sleep(QUIET_TIME).await } => None,
        }
    }
}

fn weight(message: &[u8]) -> u32 {
    (message.len() + OVERHEAD_BYTES) as u32
}

/// Escapes line breaks, with which a client of the sender could forge a second message.
fn on_one_line(message: &[u8]) -> Vec<u8> {
    message.trim_ascii_end().split(|byte| *byte == b'\n').collect::<Vec<_>>().join(&b"#012"[..])
}

/// Reads `LENGTH <PRI>…`, or else up to a newline. An over-long message is truncated. Returns false at the end of the stream.
async fn next_frame(stream: &mut (impl AsyncBufRead + Unpin), message: &mut Vec<u8>) -> io::Result<bool> {
    const MAX_KEPT_BYTES: u64 = MAX_LINE_BYTES as u64 + 2;
    while message.len() < 9
        && let Some(digit) = stream.fill_buf().await?.first().copied().filter(u8::is_ascii_digit)
    {
        message.push(digit);
        stream.consume(1);
    }
    let length = std::str::from_utf8(message).ok().and_then(|digits| digits.parse::<u64>().ok());
    if let Some(length) = length
        && stream.fill_buf().await?.starts_with(b" ")
    {
        message.push(b' ');
        stream.consume(1);
        if stream.fill_buf().await?.starts_with(b"<") {
            message.clear();
            let read = (&mut *stream).take(length.min(MAX_KEPT_BYTES)).read_to_end(message).await;
            *message = on_one_line(message);
            tokio::io::copy(&mut stream.take(length.saturating_sub(MAX_KEPT_BYTES)), &mut tokio::io::sink()).await?;
            return read.map(|_| true);
        }
    }
    let (mut read, mut excess) = ((&mut *stream).take(MAX_KEPT_BYTES).read_until(b'\n', message).await?, Vec::new());
    while read > 0 && !message.ends_with(b"\n") && !excess.ends_with(b"\n") {
        excess.clear();
        read = (&mut *stream).take(1 << 16).read_until(b'\n', &mut excess).await?;
    }
    Ok(read > 0)
}

struct Batcher {
    source: Common,
    number: usize,
    shared: Arc<Shared>,
    dropped: Arc<AtomicU64>,
    /// The inode of a UDP socket.
    inode: Option<u64>,
}

impl Batcher {
    fn run(self, mut messages: mpsc::UnboundedReceiver<Message>) {
        let (Common { name, options, .. }, shared) = (&self.source, &*self.shared);
        let lossy = LossySource {
            source: name.clone(),
            node: options.labels.node.clone(),
            certain_loss: self.inode.map(|_| "tollbook was not listening, and UDP is not sent again".into()),
        };
        while lossy.clone().announce(shared).is_err() {
            std::thread::sleep(BATCH_TIME);
        }
        let mut splitter =
            FormatSplitter::new(&self.source, options.labels.clone(), &self.source.place, &shared.scanner());
        let (mut counted, mut counted_at) = (0, Timestamp::now());
        loop {
            let (is_last, mut text, mut room) = (messages.is_closed(), Vec::new(), Vec::new());
            while text.len() < BATCH_BYTES
                && let Ok((message, permit)) = messages.try_recv()
            {
                text.extend(message.into_iter().chain([b'\n']));
                room.push(permit);
            }
            let (now, lost) = (
                Timestamp::now(),
                self.dropped.load(Ordering::Relaxed) + self.inode.and_then(kernel_drops).unwrap_or(0),
            );
            let gap = (lost > counted).then(|| Gap {
                source: name.clone(),
                node: options.labels.node.clone(),
                since: counted_at,
                dropped: Some(lost - counted),
                detail: "syslog messages came faster than they could be sealed, or on too many connections".into(),
                ..Gap::default()
            });
            (counted, counted_at) = (counted.max(lost), now);
            shared.status.source(self.number, |status| status.dropped = counted);
            let split = splitter.split(&text);
            while (!split.is_empty() || gap.is_some()) && self.seal(&split, gap.as_ref()).is_err() {
                std::thread::sleep(BATCH_TIME);
            }
            match text.len() {
                BATCH_BYTES.. => {}
                _ if is_last => return,
                _ => std::thread::sleep(if shared.is_stopping() { QUIET_TIME } else { BATCH_TIME }),
            }
        }
    }

    fn seal(&self, split: &SplitLines, gap: Option<&Gap>) -> Result<()> {
        anyhow::ensure!(self.shared.status.paused().is_none(), "paused");
        let masked_by = self.shared.scanner();
        let (idempotency, mut encoder) = (Idempotency::Digests(Box::new(split.read(&masked_by)?)), Encoder::new());
        gap.iter().try_for_each(|gap| gap.add_to(&mut encoder, &masked_by))?;
        let submission = Submission { source: Some(self.number), records: encoder.finish()?, masked_by, idempotency };
        Ok(self.shared.seal(submission)?)
    }
}

/// How many datagrams the kernel has dropped because the socket's buffer was full.
fn kernel_drops(inode: u64) -> Option<u64> {
    ["/proc/net/udp", "/proc/net/udp6"].into_iter().filter_map(|path| std::fs::read_to_string(path).ok()).find_map(
        |table| {
            let own = table.lines().find(|row| row.split_ascii_whitespace().nth(9) == Some(&inode.to_string()))?;
            own.split_ascii_whitespace().last()?.parse().ok()
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn both_framings_can_share_a_connection_and_a_long_line_costs_only_itself() {
        let long = "x".repeat(3 * MAX_LINE_BYTES);
        let sent =
            format!("<13>a\n7 <13>b\nc1770000000.1 5 x\n12 no priority\n{long}\n{} <{long}<13>last", long.len() + 1);
        let (mut stream, mut frames, mut more) = (BufReader::with_capacity(7, sent.as_bytes()), Vec::new(), true);
        while more {
            let mut message = Vec::new();
            more = next_frame(&mut stream, &mut message).await.unwrap();
            assert!(message.len() <= MAX_LINE_BYTES + 2);
            frames.push(String::from_utf8_lossy(&message[..message.len().min(16)]).trim().to_owned());
        }
        let cut = ["x".repeat(16), format!("<{}", "x".repeat(15))];
        assert_eq!(frames, ["<13>a", "<13>b#012c", "1770000000.1 5 x", "12 no priority", &cut[0], &cut[1], "<13>last"]);
    }
}
