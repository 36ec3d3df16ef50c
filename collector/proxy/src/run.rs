//! The proxy of one command, with an authority and a password that no other run has.

use std::ffi::OsString;
use std::fs::Permissions;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use data_encoding::HEXLOWER;
use rcgen::KeyPair;
use tempfile::NamedTempFile;
use tollbook_schemas::{Event, HostPattern};
use tollbook_secrets::Scanner;

use crate::authority::Authority;
use crate::environment::{self, Variables};
use crate::random_bytes;
use crate::record::Run;
use crate::route::Routes;
use crate::server::{OnConnect, Server, ServerSettings};

const USER: &str = "tollbook";

/// What a [`RunProxy`] needs.
pub struct RunSettings {
    pub scanner: Arc<Scanner>,
    /// Hosts whose TLS is passed on unread, for clients that pin a certificate.
    pub tunnelled: Vec<HostPattern>,
    /// A folder that the command can read. The certificates that it is to trust are there while the proxy runs.
    pub bundle_folder: PathBuf,
    /// The caller's environment, which names the proxy to chain to and the roots to trust.
    pub variables: Variables,
    /// Runs at the start of each thread that opens connections.
    pub on_thread_start: Arc<dyn Fn() + Send + Sync>,
    pub on_connect: Option<OnConnect>,
}

/// A recording proxy on a loopback port. It has its own threads.
pub struct RunProxy {
    server: Server,
    address: SocketAddr,
    password: String,
    bundle: NamedTempFile,
}

impl RunSettings {
    /// Takes this process's environment, and tunnels no host.
    pub fn new(scanner: Arc<Scanner>, bundle_folder: PathBuf) -> Self {
        let variables = std::env::vars_os().collect();
        Self {
            scanner,
            tunnelled: Vec::new(),
            bundle_folder,
            variables,
            on_thread_start: Arc::new(|| ()),
            on_connect: None,
        }
    }
}

impl RunProxy {
    /// `emit` gets each event, on one thread, with its URL not yet masked. While it blocks, new requests come to wait.
    pub fn start(settings: RunSettings, emit: impl FnMut(Event<'static>) + Send + 'static) -> Result<Self> {
        let RunSettings { scanner, tunnelled, bundle_folder, variables, on_thread_start, on_connect } = settings;
        let authority = Authority::new(KeyPair::generate()?)?;
        let roots = environment::trusted_roots(&variables);
        let write_bundle = || {
            let file = tempfile::Builder::new().prefix("tollbook-").suffix(".pem").tempfile_in(&bundle_folder)?;
            std::io::Write::write_all(
                &mut file.as_file(),
                environment::bundle(authority.certificate_pem(), &roots).as_bytes(),
            )?;
            file.as_file().set_permissions(Permissions::from_mode(0o644)).map(|()| file)
        };
        let bundle =
            write_bundle().with_context(|| format!("cannot write the certificates to {}", bundle_folder.display()))?;

        let password = HEXLOWER.encode(&random_bytes::<16>()?);
        let run = Arc::new(Run::new(None, scanner.key().fingerprint(password.as_bytes()), true));
        // Hashes are compared in constant time.
        let expected = blake3::hash(password.as_bytes());
        let authenticate = move |user: &str, password: &str| {
            (user == USER && blake3::hash(password.as_bytes()) == expected).then(|| run.clone())
        };

        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context("cannot open a port for the proxy")?;
        let address = listener.local_addr()?;
        let settings = ServerSettings {
            authority,
            routes: Routes::of_caller(&variables, roots)?,
            tunnelled,
            authenticate: Box::new(authenticate),

            scanner: Arc::new(move || scanner.clone()),
            on_thread_start,
            on_connect,
        };
        Ok(Self { server: Server::start(listener, settings, Box::new(emit))?, address, password, bundle })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The variables to set for the command.
    pub fn environment(&self) -> Vec<(String, OsString)> {
        environment::client_variables(
            &format!("http://{USER}:{}@{}", self.password, self.address),
            "",
            self.bundle.path(),
        )
    }

    /// Closes every connection, and returns once what was still open has been emitted.
    pub fn finish(self) {
        drop(self.server);
    }
}
