//! The server's side of the socket in the data folder.

use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tollbook_ledger::{DataDir, durable};
use tollbook_secrets::Scanner;

use super::Shared;
use super::submission::{Once, Refusal, Submission};
use crate::ingest::Sealed;
use crate::runs;
use crate::socket::{Ask, SOCKET_NAME, at_socket};

/// Room for a whole batch of a sensor's events, or for the longest command line, with every character escaped.
const MAX_ASK_BYTES: u64 = 64 << 20;

pub(super) fn bind(data: &DataDir) -> Result<UnixListener> {
    let path = data.root().join(SOCKET_NAME);
    durable::remove(&path)?;
    let listener = at_socket(data, |path| UnixListener::bind(path));
    let listener = listener.with_context(|| format!("cannot create {}", path.display()))?;
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o600))?;
    Ok(listener)
}

pub(super) async fn serve(listener: UnixListener, shared: Arc<Shared>) {
    let mut connections = tokio::task::JoinSet::new();
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(connections.spawn(converse(stream, shared.clone()))),
            Err(cause) => tollbook_listener::back_off_after(&cause).await,
        }
        while connections.try_join_next().is_some() {}
    }
}

async fn converse(stream: UnixStream, shared: Arc<Shared>) -> Result<()> {
    // The socket's mode is set only after it is bound.
    let (peer, own) = (stream.peer_cred()?.uid(), UnixStream::pair()?.0.peer_cred()?.uid());
    anyhow::ensure!(peer == own || peer == 0, "another user");
    let (mut stream, mut line) = (BufReader::new(stream), String::new());
    (&mut stream).take(MAX_ASK_BYTES).read_line(&mut line).await?;
    let mut lease = None;
    let answer: Result<Value, String> = match serde_json::from_str(&line)? {
        Ask::Status => Ok(json!(shared.board.read())),
        Ask::Private => shared.home.private().map(|it| json!(it)).map_err(|cause| shared.told(&cause)),
        Ask::Declare(line) => seal(&shared, |scanner| runs::seal_declaration(&line, scanner)).await,
        Ask::Observe(events) => seal(&shared, |scanner| runs::seal_observations(&events, scanner)).await,
        Ask::Lease => {
            lease = Some((shared.upkeep.lock().await, shared.queue.lend().await?));
            Ok(Value::Null)
        }
    };
    stream.write_all(format!("{}\n", json!(answer)).as_bytes()).await?;
    if lease.is_some() {
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
    }
    Ok(())
}

/// Gives the first `seq`.
async fn seal(shared: &Shared, prepare: impl Fn(&Scanner) -> Result<Sealed>) -> Result<Value, String> {
    loop {
        let masked_by = shared.scanner();
        let sealed = prepare(&masked_by).map_err(|cause| shared.told(&cause))?;
        match shared.queue.seal(Submission { source: None, sealed, masked_by, once: Once::Nothing }).await {
            Err(Refusal::Outdated) => {}
            answer => return answer.map(|it| it.seqs.start.into()).map_err(|cause| shared.told(&cause.into())),
        }
    }
}
