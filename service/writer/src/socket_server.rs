//! The server's side of the socket in the data folder.

use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::block_in_place;
use tollbook_ledger::{DataDir, durable};
use tollbook_secrets::Scanner;
use tollbook_sources::{Encoded, Idempotency, Refusal, Sink, Submission, encode_run_record};

use crate::home::Home;
use crate::queue::{Queue, Turn};
use crate::socket_client::{Request, TransactionRequest, at_socket};
use crate::{runs, service_paths};

/// Room for a whole batch of a sensor's events, or for the longest command line, with every character escaped.
const MAX_REQUEST_BYTES: u64 = 64 << 20;

/// Takes the requests of other processes to the queue.
pub struct SocketServer {
    pub home: Home,
    pub queue: Queue,
    pub collection: Arc<tollbook_sources::Shared>,
}

impl SocketServer {
    /// Creates the socket, and returns the task that answers on it for ever.
    pub fn listen(self) -> Result<impl Future<Output = ()>> {
        bind(&self.home.data).map(|listener| accept(listener, Arc::new(self)))
    }
}

fn bind(data: &DataDir) -> Result<UnixListener> {
    let path = data.root().join(service_paths::SOCKET);
    durable::remove(&path)?;
    let listener = at_socket(data, |path| UnixListener::bind(path));
    let listener = listener.with_context(|| format!("cannot create {}", path.display()))?;
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o600))?;
    Ok(listener)
}

async fn accept(listener: UnixListener, server: Arc<SocketServer>) {
    let mut connections = tokio::task::JoinSet::new();
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(connections.spawn(answer_connection(stream, server.clone()))),
            Err(cause) => tollbook_listener::back_off_after(&cause).await,
        }
        while connections.try_join_next().is_some() {}
    }
}

async fn answer_connection(stream: UnixStream, server: Arc<SocketServer>) -> Result<()> {
    // Check the peer, since the socket's mode is set only after it is bound.
    let (peer, own) = (stream.peer_cred()?.uid(), UnixStream::pair()?.0.peer_cred()?.uid());
    anyhow::ensure!(peer == own || peer == 0, "another user");
    let (mut stream, mut line) = (BufReader::new(stream), String::new());
    (&mut stream).take(MAX_REQUEST_BYTES).read_line(&mut line).await?;
    let answer = match serde_json::from_str(&line)? {
        Request::Status => Ok(json!(server.collection.status.read())),
        Request::Private => server.home.private().map(|it| json!(it)),
        Request::Declare { line, by } => seal(&server, |scanner| encode_run_record(&line, by.clone(), scanner)).await,
        Request::Observe(events) => seal(&server, |scanner| runs::seal_observations(&events, scanner)).await,
        Request::Begin(scope) => match block_in_place(|| server.queue.begin(scope)) {
            Some(turn) => return transact(stream, &turn, &server).await,
            None => Ok(false.into()),
        },
        Request::Lease => {
            let _lease = block_in_place(|| server.queue.lease())?;
            reply(&mut stream, Ok(Value::Null), &server).await?;
            return Ok(tokio::io::copy(&mut stream, &mut tokio::io::sink()).await.map(drop)?);
        }
    };
    reply(&mut stream, answer, &server).await
}

/// Carries out another process's transaction, until it closes the connection.
async fn transact(mut stream: BufReader<UnixStream>, turn: &Turn, server: &SocketServer) -> Result<()> {
    let mut answer = Ok(true.into());
    loop {
        reply(&mut stream, answer, server).await?;
        let mut line = String::new();
        if stream.read_line(&mut line).await? == 0 {
            return Ok(());
        }
        answer = block_in_place(|| match serde_json::from_str(&line)? {
            TransactionRequest::Cursors(prefix) => Ok(json!(turn.cursors(&prefix)?)),
            TransactionRequest::Commit(write) => Ok(json!(turn.commit(write)?)),
        });
    }
}

async fn reply(stream: &mut BufReader<UnixStream>, answer: Result<Value>, server: &SocketServer) -> Result<()> {
    let answer = answer.map_err(|cause| server.collection.describe(&cause));
    Ok(stream.write_all(format!("{}\n", json!(answer)).as_bytes()).await?)
}

/// Returns the first record's `seq`.
async fn seal(server: &SocketServer, prepare: impl Fn(&Scanner) -> Result<Encoded>) -> Result<Value> {
    loop {
        let masked_by = server.queue.scanner();
        let records = prepare(&masked_by)?;
        match server
            .queue
            .submit_or_give_up(Submission { source: None, records, masked_by, idempotency: Idempotency::None })
            .await
        {
            Err(Refusal::Outdated) => {}
            answer => return Ok(answer?.seqs.start.into()),
        }
    }
}
