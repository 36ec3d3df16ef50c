//! What all connections share, and each session's slot among them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tollbook_listener::{Pool, Share};
use tollbook_query::{Accounts, QueryService};

use crate::failure::{Failure, INTERNAL, Result};

pub(crate) struct Endpoint {
    pub queries: Arc<QueryService>,
    pub accounts: Arc<Accounts>,
    pub tls: Option<TlsAcceptor>,
    pub idle: Duration,
    pub slots: Pool,
    pub cancels: Cancels,
}

/// A session's number and its secret. Both are random.
type CancelKey = (i32, i32);

#[derive(Default)]
pub(crate) struct Cancels(Mutex<HashMap<CancelKey, watch::Sender<()>>>);

/// A session's slot among the connections.
pub(crate) struct Slot {
    pub endpoint: Arc<Endpoint>,
    /// The name of the token that it signed in with.
    pub token_name: String,
    /// Changes at each request to cancel.
    pub cancelled: watch::Receiver<()>,
    pub key: CancelKey,
    pub share: Share,
}

impl Slot {
    pub(crate) async fn take(endpoint: &Arc<Endpoint>, token_name: &str) -> Result<Self> {
        let share = endpoint.slots.join();
        if !share.take(1).await {
            return Err(Failure::fatal("53300", "too many connections: see `max_connections` under [postgres]"));
        }
        let random = getrandom::u64().map_err(|cause| Failure::fatal(INTERNAL, cause.to_string()))?;
        let (key, (cancel, cancelled)) = (((random >> 33) as i32, random as i32), watch::channel(()));
        endpoint.cancels.all().insert(key, cancel);
        Ok(Self { endpoint: endpoint.clone(), token_name: token_name.into(), cancelled, key, share })
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.endpoint.cancels.all().remove(&self.key);
    }
}

impl Cancels {
    pub(crate) fn all(&self) -> MutexGuard<'_, HashMap<CancelKey, watch::Sender<()>>> {
        self.0.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }
}
