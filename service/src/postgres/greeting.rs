//! From a new connection to a session: TLS, the token, and requests to cancel.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};

use pgwire::messages::response::SslResponse;
use pgwire::messages::startup::{Authentication, BackendKeyData, NegotiateProtocolVersion, SecretKey};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tollbook_listener::Share;

use super::Endpoint;
use super::chatter::Variables;
use super::failure::{Failure, INTERNAL, NOT_SUPPORTED, PROTOCOL_VIOLATION, Result};
use super::session::Session;
use super::wire::{Fields, Wire};

/// The longest message before signing in.
const MAX_STRANGER_BYTES: usize = 8 << 10;
const VERSION_3: i32 = 3 << 16;
const CANCEL_REQUEST: i32 = 80_877_102;
const TLS_REQUEST: i32 = 80_877_103;
const KERBEROS_REQUEST: i32 = 80_877_104;

/// A session's number and its secret. Both are random.
type CancelKey = (i32, i32);

#[derive(Default)]
pub(super) struct Cancels(Mutex<HashMap<CancelKey, watch::Sender<()>>>);

/// A session's place among the connections.
pub(super) struct Place {
    pub endpoint: Arc<Endpoint>,
    /// Changes at each request to cancel.
    pub cancelled: watch::Receiver<()>,
    key: CancelKey,
    share: Share,
}

enum Opening {
    WantsTls,
    Cancelled,
    SignedIn(Place, Variables),
}

pub(super) async fn greet(stream: TcpStream, peer: SocketAddr, endpoint: Arc<Endpoint>) -> Option<Session> {
    let _only_a_matter_of_speed = stream.set_nodelay(true);
    let mut wire = Wire::new(stream, endpoint.idle);
    let mut opening = open(&mut wire, peer, &endpoint, endpoint.tls.is_some()).await;
    if let (Ok(Opening::WantsTls), Some(tls)) = (&opening, &endpoint.tls) {
        wire = Wire::new(tls.accept(wire.stream).await.ok()?, endpoint.idle);
        opening = open(&mut wire, peer, &endpoint, false).await;
    }
    match opening {
        Ok(Opening::SignedIn(place, variables)) => return Some(Session::new(wire, place, variables)),
        Ok(_) => {}
        Err(failure) => wire.close(&failure.into_fatal()).await,
    }
    None
}

async fn open(wire: &mut Wire, peer: SocketAddr, endpoint: &Arc<Endpoint>, needs_tls: bool) -> Result<Opening> {
    // A client may ask for each kind of encryption before it starts.
    for _ in 0..3 {
        let message = wire.receive_untagged(MAX_STRANGER_BYTES).await?;
        let mut fields = Fields(&message);
        match fields.i32()? {
            TLS_REQUEST if needs_tls => {
                wire.put(SslResponse::Accept)?;
                return wire.flush().await.map(|()| Opening::WantsTls);
            }
            TLS_REQUEST | KERBEROS_REQUEST => {
                wire.put(SslResponse::Refuse)?;
                wire.flush().await?;
            }
            // Taken without TLS, as libpq before 17 sends it.
            CANCEL_REQUEST => {
                endpoint.cancels.all().get(&(fields.i32()?, fields.i32()?)).map(|session| session.send(()));
                return Ok(Opening::Cancelled);
            }
            _ if needs_tls => return Err(Failure::fatal("28000", "this endpoint needs TLS: use sslmode=verify-full")),
            version if version >> 16 == 3 => return sign_in(wire, peer, endpoint, version, fields).await,
            _ => return Err(Failure::fatal(NOT_SUPPORTED, "only version 3 of PostgreSQL's protocol is spoken")),
        }
    }
    Err(Failure::fatal(PROTOCOL_VIOLATION, "expected a startup message"))
}

async fn sign_in(
    wire: &mut Wire,
    peer: SocketAddr,
    endpoint: &Arc<Endpoint>,
    version: i32,
    mut startup: Fields<'_>,
) -> Result<Opening> {
    let mut wishes = Vec::new();
    while let name = startup.text()?
        && !name.is_empty()
    {
        wishes.push((name, startup.text()?));
    }
    let extensions: Vec<_> = wishes.iter().map(|it| it.0.to_owned()).filter(|it| it.starts_with("_pq_.")).collect();
    if version != VERSION_3 || !extensions.is_empty() {
        wire.put(NegotiateProtocolVersion::new(VERSION_3, extensions))?;
    }
    wire.put(Authentication::CleartextPassword)?;
    wire.flush().await?;
    let (tag, password) = wire.receive(MAX_STRANGER_BYTES).await?;
    let token = Fields(&password).text().ok().filter(|_| tag == b'p');
    let Some(person) = token.and_then(|token| endpoint.accounts.identify(token)) else {
        // Not the user name, where a token could have been put by mistake.
        tracing::warn!(%peer, "a SQL client gave a wrong token");
        return Err(Failure::fatal("28P01", "the password is not a token with the scope reader or analyst"));
    };
    let place = Place::take(endpoint).await?;
    wire.share = Some(place.share.clone());
    tracing::info!(%peer, token = person.name, "a SQL client signed in");
    wire.put(Authentication::Ok)?;
    wire.put(BackendKeyData::new(place.key.0, SecretKey::I32(place.key.1)))?;
    Ok(Opening::SignedIn(place, Variables::new(&person.name, &wishes)))
}

impl Place {
    async fn take(endpoint: &Arc<Endpoint>) -> Result<Self> {
        let share = endpoint.places.join();
        if !share.take(1).await {
            return Err(Failure::fatal("53300", "too many connections: see `max_connections` under [postgres]"));
        }
        let random = getrandom::u64().map_err(|cause| Failure::fatal(INTERNAL, cause.to_string()))?;
        let (key, (cancel, cancelled)) = (((random >> 33) as i32, random as i32), watch::channel(()));
        endpoint.cancels.all().insert(key, cancel);
        Ok(Self { endpoint: endpoint.clone(), cancelled, key, share })
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.endpoint.cancels.all().remove(&self.key);
    }
}

impl Cancels {
    fn all(&self) -> MutexGuard<'_, HashMap<CancelKey, watch::Sender<()>>> {
        crate::locked(&self.0)
    }
}
