//! Transactions: read and compute outside the writer, then hand it only the append.

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tollbook_ledger::control::Cursors;
use tollbook_ledger::{Error, Ledger, Ranges};
use tollbook_schemas::Record;
use tollbook_sources::Refusal;

use crate::change_set::{Committed, LockScope, Write};
use crate::home::Home;
use crate::open_ledger::OpenLedger;
use crate::progress::Progress;
use crate::queue::{Queue, Turn};
use crate::snapshot::{self, Purpose, Snapshotted};
use crate::socket_client::{self, Connection, Request, TransactionRequest};

/// The way to append anything but events.
///
/// Until it is dropped, no other transaction of its scope runs and nothing is erased, so what it reads of the ledger
/// stays true. Collection goes on meanwhile.
pub struct Transaction<'a> {
    pub(crate) home: &'a Home,
    pub(crate) progress: &'a dyn Progress,
    /// What the next commit will write.
    pub(crate) pending: Write,
    route: Route<'a>,
}

/// How a transaction reaches the writer.
enum Route<'a> {
    /// From inside `serve`.
    Queue(Turn),
    /// From another process, to the same queue.
    Socket(Connection),
    /// `serve` is not running or is paused, so this thread is the writer.
    Direct(Box<OpenLedger<'a>>),
}

impl Home {
    /// Begins a command's transaction on findings, triage, policy, reports or enrollments.
    pub fn begin<'a>(&'a self, progress: &'a dyn Progress) -> Result<Transaction<'a>> {
        Transaction::begin(self, None, LockScope::Records, progress)
    }

    /// Brings the Parquet files up to date. With `repair`, every file is hashed and stray files are removed.
    pub fn snapshot(&self, repair: bool, progress: &dyn Progress) -> Result<Snapshotted> {
        let mut transaction = Transaction::begin(self, None, LockScope::Snapshots, progress)?;
        transaction.snapshot(repair).inspect(|_| transaction.close())
    }
}

impl<'a> Transaction<'a> {
    /// Waits for earlier transactions of the same scope. `queue` is given inside `serve`.
    pub fn begin(home: &'a Home, queue: Option<&Queue>, scope: LockScope, progress: &'a dyn Progress) -> Result<Self> {
        home.check_is_writable()?;
        let route = match queue {
            Some(queue) => match queue.begin(scope) {
                Some(turn) => Route::Queue(turn),
                None => Route::Direct(queue.open_to_prune(home, &Ranges::default(), progress)?.into()),
            },
            None => match socket_client::ask(&home.data, &Request::Begin(scope))? {
                Some((true, connection)) => {
                    // With another keys folder, text would be masked without this ledger's registered secrets.
                    ensure!(home.keys.signs(&Ledger::open(&home.data)?), Error::NoSigningKey(home.keys.root().into()));
                    Route::Socket(connection)
                }
                _ => Route::Direct(home.open(progress)?.into()),
            },
        };
        Ok(Self { home, progress, pending: Write::default(), route })
    }

    /// Ends the transaction, and only then asks the witnesses to cosign, so that they hold up no other.
    pub fn close(self) {
        drop(self.route);
        self.home.cosign(self.progress);
    }

    /// The committed cursors whose names start with `prefix`.
    pub fn cursors(&mut self, prefix: &str) -> Result<Cursors> {
        match &mut self.route {
            Route::Queue(turn) => turn.cursors(prefix),
            Route::Socket(connection) => connection.ask(&TransactionRequest::Cursors(prefix.into()))?.context(STOPPED),
            Route::Direct(ledger) => Ok(ledger.writer.cursors_with_prefix(prefix)),
        }
    }

    /// Reads a cursor. If a source changes it before the next commit, that commit fails with [`Refusal::Outdated`].
    pub(crate) fn cursor<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>> {
        let value = self.cursors(name)?.remove(name);
        self.pending.cursors.expected.insert(name.into(), value.clone());
        Ok(value.map(serde_json::from_value).transpose()?)
    }

    /// Sets a cursor in the next commit.
    pub fn set_cursor(&mut self, name: String, value: &impl Serialize) {
        self.pending.cursors.new.insert(name, serde_json::json!(value));
    }

    /// Makes all that is pending durable and signed.
    pub(crate) fn commit(&mut self) -> Result<Committed> {
        let write = std::mem::take(&mut self.pending);
        let committed = match &mut self.route {
            Route::Queue(turn) => turn.commit(write)?,
            Route::Socket(connection) => connection.ask(&TransactionRequest::Commit(write))?.context(STOPPED)?,
            Route::Direct(ledger) => ledger.apply(write.encode()?)?,
        };
        Ok(committed.ok_or(Refusal::Outdated)?)
    }

    /// Adds one record, commits, and returns the record's `seq`.
    pub fn seal<R: Record + Serialize>(&mut self, record: &R) -> Result<u64> {
        self.pending.add([record])?;
        Ok(self.commit()?.first_seq)
    }

    /// The scope must be [`LockScope::Snapshots`].
    pub fn snapshot(&mut self, repair: bool) -> Result<Snapshotted> {
        self.snapshot_for(if repair { Purpose::Repair } else { Purpose::Update })
    }

    pub(crate) fn snapshot_for(&mut self, purpose: Purpose) -> Result<Snapshotted> {
        snapshot::refresh(&self.home.data, purpose, self.progress, |write| {
            self.pending = write;
            self.commit().map(drop)
        })
    }
}

const STOPPED: &str = "`tollbook serve` stopped before it answered; if the change is not there, run the command again";
