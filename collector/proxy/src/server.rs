//! The proxy's threads, and accepting connections within a limit.

use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Result;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tollbook_listener::{MeteredStream, Pool, back_off_after};
use tollbook_schemas::HostPattern;

use crate::authority::Authority;
use crate::connection::{Authenticate, Connection, Proxy};
use crate::record::{CurrentScanner, Emit, Recorder};
use crate::route::Routes;

/// Past this, the connection that has been idle or slow for longest is closed.
const MAX_CONNECTIONS: usize = 512;
/// Threads that resolve names, or scan a large body while another takes over their connections.
const MAX_BLOCKING_THREADS: usize = 32;
const MAX_WORKER_THREADS: usize = 4;
/// How long open exchanges, and then threads, have to end when the proxy stops.
const STOPPING_TIME: Duration = Duration::from_secs(1);

pub(crate) struct ServerSettings {
    pub authority: Authority,
    pub routes: Routes,
    pub tunnelled: Vec<HostPattern>,
    pub authenticate: Authenticate,
    pub scanner: CurrentScanner,
    pub on_thread_start: Arc<dyn Fn() + Send + Sync>,
    pub on_connect: Option<OnConnect>,
}

/// Gets a new client's address and the proxy's. It may block, and the client's first request waits for it.
pub type OnConnect = Arc<dyn Fn(SocketAddr, SocketAddr) + Send + Sync>;

/// A running proxy.
pub(crate) struct Server {
    runtime: Runtime,
    recorder: Arc<Recorder>,
    emitting: JoinHandle<()>,
}

impl Server {
    pub(crate) fn start(listener: std::net::TcpListener, settings: ServerSettings, emit: Emit) -> Result<Self> {
        let ServerSettings { authority, routes, tunnelled, authenticate, scanner, on_thread_start, on_connect } =
            settings;
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(std::thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKER_THREADS))
            .max_blocking_threads(MAX_BLOCKING_THREADS)
            .thread_name("proxy")
            .on_thread_start(move || on_thread_start())
            .enable_all()
            .build()?;
        listener.set_nonblocking(true)?;
        let listener = {
            let _inside = runtime.enter();
            TcpListener::from_std(listener)?
        };
        let (recorder, emitting) = Recorder::start(scanner, emit)?;
        let proxy = Proxy { authority, routes: routes.into(), tunnelled, authenticate, recorder: recorder.clone() };
        runtime.spawn(accept(listener, proxy.into(), on_connect));
        Ok(Self { runtime, recorder, emitting })
    }

    pub(crate) fn stop(self) {
        self.recorder.wait_until_idle(STOPPING_TIME);
        self.runtime.shutdown_timeout(STOPPING_TIME);
        self.recorder.stop();
        drop(self.emitting.join());
    }
}

async fn accept(listener: TcpListener, proxy: Arc<Proxy>, on_connect: Option<OnConnect>) {
    let pool = Pool::new(MAX_CONNECTIONS);
    loop {
        match listener.accept().await {
            Ok((stream, address)) => {
                let Some(share) = pool.admit().await else { continue };
                let _best_effort = stream.set_nodelay(true);
                let (told, proxy) = (on_connect.clone().zip(stream.local_addr().ok()), proxy.clone());
                tokio::spawn(async move {
                    if let Some((on_connect, own)) = told {
                        drop(tokio::task::spawn_blocking(move || on_connect(address, own)).await);
                    }
                    let stream = Box::new(MeteredStream::new(stream, &share));
                    Connection { proxy, address, share }.serve(stream);
                });
            }
            Err(cause) => back_off_after(&cause).await,
        }
    }
}
