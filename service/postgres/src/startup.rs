//! From a new connection to a session: TLS, the token, and requests to cancel.

use std::net::SocketAddr;
use std::sync::Arc;

use pgwire::messages::response::SslResponse;
use pgwire::messages::startup::{Authentication, BackendKeyData, NegotiateProtocolVersion, SecretKey};
use tokio::net::TcpStream;

use crate::endpoint::{Endpoint, Slot};
use crate::failure::{Failure, NOT_SUPPORTED, PROTOCOL_VIOLATION, Result};
use crate::session::Session;
use crate::session_commands::Variables;
use crate::wire::{Fields, Wire};

/// The longest message before signing in.
const MAX_STARTUP_BYTES: usize = 8 << 10;
const VERSION_3: i32 = 3 << 16;
const CANCEL_REQUEST: i32 = 80_877_102;
const TLS_REQUEST: i32 = 80_877_103;
const KERBEROS_REQUEST: i32 = 80_877_104;

enum Opening {
    WantsTls,
    Cancelled,
    SignedIn(Slot, Variables),
}

pub(crate) async fn start_session(stream: TcpStream, peer: SocketAddr, endpoint: Arc<Endpoint>) -> Option<Session> {
    let _only_a_matter_of_speed = stream.set_nodelay(true);
    let mut wire = Wire::new(stream, endpoint.idle);
    let mut opening = open(&mut wire, peer, &endpoint, endpoint.tls.is_some()).await;
    if let (Ok(Opening::WantsTls), Some(tls)) = (&opening, &endpoint.tls) {
        wire = Wire::new(tls.accept(wire.stream).await.ok()?, endpoint.idle);
        opening = open(&mut wire, peer, &endpoint, false).await;
    }
    match opening {
        Ok(Opening::SignedIn(slot, variables)) => return Some(Session::new(wire, slot, variables)),
        Ok(_) => {}
        Err(failure) => wire.close(&failure.into_fatal()).await,
    }
    None
}

async fn open(wire: &mut Wire, peer: SocketAddr, endpoint: &Arc<Endpoint>, needs_tls: bool) -> Result<Opening> {
    // A client may ask for each kind of encryption before it starts.
    for _ in 0..3 {
        let message = wire.receive_untagged(MAX_STARTUP_BYTES).await?;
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
            // A cancel request is accepted without TLS, as libpq before 17 sends it.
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
    let mut requested = Vec::new();
    while let name = startup.text()?
        && !name.is_empty()
    {
        requested.push((name, startup.text()?));
    }
    let extensions: Vec<_> = requested.iter().map(|it| it.0.to_owned()).filter(|it| it.starts_with("_pq_.")).collect();
    if version != VERSION_3 || !extensions.is_empty() {
        wire.put(NegotiateProtocolVersion::new(VERSION_3, extensions))?;
    }
    wire.put(Authentication::CleartextPassword)?;
    wire.flush().await?;
    let (tag, password) = wire.receive(MAX_STARTUP_BYTES).await?;
    let token = Fields(&password).text().ok().filter(|_| tag == b'p');
    let Some(person) = token.and_then(|token| endpoint.accounts.identify(token)) else {
        // Do not log the user name, which could be a token entered by mistake.
        tracing::warn!(%peer, "a SQL client gave a wrong token");
        return Err(Failure::fatal("28P01", "the password is not a token with the scope reader or analyst"));
    };
    let slot = Slot::take(endpoint, &person.name).await?;
    wire.share = Some(slot.share.clone());
    tracing::info!(%peer, token = person.name, "a SQL client signed in");
    wire.put(Authentication::Ok)?;
    wire.put(BackendKeyData::new(slot.key.0, SecretKey::I32(slot.key.1)))?;
    Ok(Opening::SignedIn(slot, Variables::new(&person.name, &requested)))
}
