//! The socket of a running `serve`, and what other commands ask through it: a line of JSON each way.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write as _};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tollbook_ledger::DataDir;

use crate::change_set::{LockScope, Write};
use crate::service_paths::SOCKET;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Request {
    /// Begins a transaction, which lasts until the connection closes. The answer is false if `serve` is paused.
    Begin(LockScope),
    /// `serve` releases the ledger until the connection closes, for a command that changes its files or its keys.
    Lease,
    Status,
    /// Where `serve` keeps its keys and secrets, for `run exec` to hide them.
    Private,
    /// Seals a run record, given as a native line.
    Declare {
        line: String,
        by: Option<String>,
    },
    /// Seals a sensor's events, each given as its record before masking.
    Observe(Vec<String>),
}

/// What follows [`Request::Begin`] on the same connection.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum TransactionRequest {
    /// The cursors with this prefix.
    Cursors(String),
    Commit(Write),
}

pub(crate) struct Connection(BufReader<UnixStream>);

/// `None` if nothing serves this ledger.
pub(crate) fn connect(data: &DataDir) -> Result<Option<Connection>> {
    match at_socket(data, |path| UnixStream::connect(path)).map(|stream| Connection(BufReader::new(stream))) {
        Err(cause) if matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused) => Ok(None),
        connected => {
            Ok(Some(connected.context("cannot reach `tollbook serve`; run this as the user that it runs as")?))
        }
    }
}

/// Returns the answer and its connection, or `None` if `serve` is not running or stopped meanwhile.
pub(crate) fn ask<T: DeserializeOwned>(data: &DataDir, request: &Request) -> Result<Option<(T, Connection)>> {
    let Some(mut connection) = connect(data)? else { return Ok(None) };
    Ok(connection.ask(request)?.map(|answer| (answer, connection)))
}

impl Connection {
    /// `None` if `serve` stopped before it answered.
    pub(crate) fn ask<T: DeserializeOwned>(&mut self, request: &impl Serialize) -> Result<Option<T>> {
        let mut line = String::new();
        let sent = self.0.get_mut().write_all(format!("{}\n", serde_json::to_string(request)?).as_bytes());
        if sent.and_then(|()| self.0.read_line(&mut line)).is_err() || !line.ends_with('\n') {
            return Ok(None);
        }
        let answer: Result<T, String> =
            serde_json::from_str(&line).context("`tollbook serve` is another version; restart it")?;
        answer.map(Some).map_err(|cause| anyhow!("`tollbook serve` answers: {cause}"))
    }
}

/// A socket's path can have only about 100 bytes, so a longer one is reached through its folder's descriptor.
pub(crate) fn at_socket<T>(data: &DataDir, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let path = data.root().join(SOCKET);
    if path.as_os_str().len() < 100 {
        return act(&path);
    }
    let folder = File::open(data.root())?;
    act(&PathBuf::from(format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd())))
}
