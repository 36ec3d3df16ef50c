//! The proxy that many runs share, with an authority that is stored and a proxy user for each run.

use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use hashlink::LinkedHashMap;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rcgen::KeyPair;
use tollbook_formats::value_origins::BloomFilter;
use tollbook_schemas::{Event, HostPattern};
use tollbook_secrets::Scanner;

use crate::authority::Authority;
use crate::environment::{self, Variables};
use crate::guard::PrivateDestination;
use crate::locked;
use crate::record::Run;
use crate::route::Routes;
use crate::server::{Server, ServerSettings};

const KEY_FILE: &str = "proxy-authority.key";

/// How many runs have their values remembered at once.
const MAX_TRACKED_RUNS: usize = 64;
/// A sandbox's own loopback is not the proxy's.
const SANDBOX_LOOPBACK: &str = "localhost,127.0.0.1,::1";

/// The key of the authority, from which the password of each run is derived too.
pub struct FleetKey {
    authority: KeyPair,
    passwords: [u8; 32],
}

/// What a [`FleetProxy`] needs.
pub struct FleetSettings {
    pub listen: SocketAddr,
    pub key: FleetKey,
    /// The URL of the proxy through which everything goes, and which decides what may be reached.
    pub next_proxy: Option<String>,
    /// With no next proxy, the only destinations outside the public internet that may be reached.
    pub allow_private: Vec<PrivateDestination>,
    /// Hosts whose TLS is passed on unread, for clients that pin a certificate.
    pub tunnelled: Vec<HostPattern>,
    /// The environment that names the roots to trust. Its proxy variables are not read.
    pub variables: Variables,
    /// Called for each request, since the scanner changes when a secret is registered.
    pub scanner: Arc<dyn Fn() -> Arc<Scanner> + Send + Sync>,
}

/// A recording proxy for sandboxes. Dropping it closes every connection, and waits until all has been emitted.
pub struct FleetProxy {
    _server: Server,
    address: SocketAddr,
}

/// The runs that have connected lately, the latest last.
#[derive(Default)]
struct Runs {
    recent: LinkedHashMap<String, Arc<Run>>,
    /// Runs of which something that they sent is not remembered. No reply may explain their values any more.
    untracked: BloomFilter,
}

impl FleetKey {
    /// Reads the key in the keys folder, and creates it there first if need be.
    pub fn open(keys: &Path) -> Result<Self> {
        let path = keys.join(KEY_FILE);
        if !path.exists() {
            create_key(keys, &path).with_context(|| format!("cannot create {}", path.display()))?;
        }
        let pem = std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let authority = KeyPair::from_pem(&pem).with_context(|| format!("{} is not a private key", path.display()))?;
        Ok(Self {
            passwords: blake3::derive_key("tollbook 2026 passwords of proxy users", authority.serialized_der()),
            authority,
        })
    }

    /// What a sandbox must trust, as PEM: the authority's certificate, and then the roots that `variables` name.
    pub fn certificates(self, variables: &Variables) -> Result<String> {
        Ok(environment::bundle(
            Authority::new(self.authority)?.certificate_pem(),
            &environment::trusted_roots(variables),
        ))
    }

    /// The variables for a run's sandbox, which reaches the proxy at `address` and has the certificates in `bundle`.
    pub fn environment(&self, run_id: &str, address: &str, bundle: &Path) -> Vec<(String, OsString)> {
        let user = utf8_percent_encode(run_id, const { &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.') });
        let url = format!("http://{user}:{}@{address}", password_of(&self.passwords, run_id).to_hex());
        environment::client_variables(&url, SANDBOX_LOOPBACK, bundle)
    }
}

impl FleetProxy {
    /// `emit` is as for [`crate::RunProxy::start`]. Each event has its run as `proxy_user`.
    pub fn start(settings: FleetSettings, emit: impl FnMut(Event<'static>) + Send + 'static) -> Result<Self> {
        let FleetSettings { listen, key, next_proxy, allow_private, tunnelled, variables, scanner } = settings;
        let routes = Routes::of_fleet(next_proxy.as_deref(), allow_private, environment::trusted_roots(&variables))?;
        let (runs, fingerprints) = (Mutex::new(Runs::default()), scanner().key().clone());
        let authenticate = move |user: &str, password: &str| {
            // Hashes are compared in constant time.
            let is_right = blake3::Hash::from_hex(password).ok()? == password_of(&key.passwords, user);
            is_right.then(|| locked(&runs).get(user, fingerprints.fingerprint(password.as_bytes())))
        };
        let listener = TcpListener::bind(listen).with_context(|| format!("cannot listen on {listen}"))?;
        let address = listener.local_addr()?;
        let settings = ServerSettings {
            authority: Authority::new(key.authority)?,
            routes,
            tunnelled,
            authenticate: Box::new(authenticate),

            scanner,
            on_thread_start: Arc::new(|| ()),
            on_connect: None,
        };
        Ok(Self { _server: Server::start(listener, settings, Box::new(emit))?, address })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Runs {
    fn get(&mut self, user: &str, password_fingerprint: String) -> Arc<Run> {
        if let Some(run) = self.recent.to_back(user) {
            return run.clone();
        }
        while self.recent.len() >= MAX_TRACKED_RUNS
            && let Some((idle, _)) = self.recent.iter().find(|(_, run)| Arc::strong_count(run) == 1)
        {
            let idle = idle.clone();
            self.recent.remove(&idle);
            self.untracked.insert(idle.as_bytes());
        }
        let is_tracked = self.recent.len() < MAX_TRACKED_RUNS && !self.untracked.contains(user.as_bytes());
        let run = Arc::new(Run::new(Some(user.into()), password_fingerprint, is_tracked));
        self.recent.insert(user.into(), run.clone());
        run
    }
}

fn password_of(key: &[u8; 32], run_id: &str) -> blake3::Hash {
    blake3::keyed_hash(key, run_id.as_bytes())
}

/// Only its owner can read a temporary file. A key that another process has just made is not replaced.
fn create_key(folder: &Path, path: &Path) -> Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(KeyPair::generate()?.serialize_pem().as_bytes())?;
    draft.as_file().sync_all()?;
    match draft.persist_noclobber(path) {
        Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(failure.error.into()),
        _ => Ok(std::fs::File::open(folder)?.sync_all()?),
    }
}
